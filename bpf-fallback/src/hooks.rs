//! Which program goes where.

use crate::{
    btf,
    operations::{Inspector, Symbol},
    programs::{Programs, Runnable},
};
use anyhow::{Context, Result, ensure};
use iotracer_capture::{Geometry, Hooks, Rings, Settings};
use iotracer_common::{
    abi::records::callback,
    hooks::{
        control::Verb,
        filesystems::FILESYSTEMS,
        kernel::{Function, INODE_FREED, OTHER_COMPLETIONS, SUBMIT_BIO, URING_COMPLETIONS},
        option,
        sites::{CACHE_MISS, DIRECT_BIO, JOURNAL_WAITS, MOUNT_USED, Place, Scope, Site},
    },
};
use rustc_hash::FxHashMap;
use std::os::fd::BorrowedFd;

/// The operations that only call `read_iter` or `write_iter`.
const ADAPTERS: [&str; 3] =
    ["copy_splice_read", "generic_file_splice_read", "iter_file_splice_write"];

/// The eBPF programs of one tree or recording.
pub struct BpfHooks {
    programs: Programs,
    inspector: Inspector,
    ask: Runnable,
    scope: Scope,
    /// The programs for functions in modules that have not been loaded yet.
    awaited: Vec<(&'static str, Function)>,
    /// By address: the name of each `ki_complete` function that has been seen.
    callbacks: FxHashMap<u64, String>,
}

fn text(name: &'static std::ffi::CStr) -> &'static str {
    name.to_str().unwrap_or_default()
}

fn entry_program(site: Site) -> String {
    format!("enter_{site:?}").to_lowercase()
}

impl BpfHooks {
    /// Attaches the hooks that do not depend on a filesystem.
    pub fn new(settings: &Settings) -> Result<(Self, Rings)> {
        let (programs, rings) = Programs::new(settings)?;
        let mut hooks = Self {
            inspector: Inspector::new(&programs)?,
            ask: programs.runnable("ask")?,
            programs,
            scope: settings.scope,
            awaited: Vec::new(),
            callbacks: FxHashMap::default(),
        };
        hooks.require("inode_freed", INODE_FREED)?;
        // A kernel without io_uring or AIO has none of their functions, and no such calls.
        hooks.programs.hook_tracepoint("result_posted", "io_uring_complete")?;
        hooks.awaited.extend(URING_COMPLETIONS.map(|function| ("attempt_completed", function)));
        hooks.awaited.extend(OTHER_COMPLETIONS.map(|function| ("call_completed", function)));
        if settings.options & option::RECORD != 0 {
            hooks.hook_recording()?;
        }
        hooks.require("bio_submitted", SUBMIT_BIO)?;
        for (program, function) in std::mem::take(&mut hooks.awaited) {
            let (module, name) = (text(function.module), text(function.name));
            if !hooks.programs.hook_function(program, module, name)? && !module.is_empty() {
                hooks.awaited.push((program, function));
            }
        }
        Ok((hooks, rings))
    }

    /// Fails as [`BpfHooks::new`] would on a kernel that cannot run the programs, but attaches
    /// nothing.
    pub(crate) fn rehearse() -> Result<()> {
        let settings =
            Settings { options: 0, scope: Scope::Data, geometry: Geometry::new(Some(0))? };
        Programs::new(&settings)?.0.runnable("ask").map(drop)
    }

    fn hook_recording(&mut self) -> Result<()> {
        for (program, tracepoint) in [
            ("bio_ended", "block_bio_complete"),
            ("request_done", "block_rq_complete"),
            ("request_issued", "block_rq_issue"),
        ] {
            self.programs.require_tracepoint(program, tracepoint)?;
        }
        self.programs.follow_processes()?;
        self.require("cache_missed", CACHE_MISS)?;
        self.require("mount_used", MOUNT_USED)?;
        self.require("direct_bio_made", DIRECT_BIO)?;
        let scope = self.scope;
        Site::ALL.iter().filter(|site| site.scope() <= scope).try_for_each(|&s| self.hook_core(s))
    }

    fn require(&mut self, program: &str, function: Function) -> Result<()> {
        self.require_named(program, text(function.module), text(function.name))
    }

    fn require_named(&mut self, program: &str, module: &str, name: &str) -> Result<()> {
        let found = self.programs.hook_function(program, module, name)?;
        ensure!(found, "this kernel is not supported: its BTF has no function {name}");
        Ok(())
    }

    /// Hooks a site, if it is in the core kernel.
    pub(crate) fn hook_core(&mut self, site: Site) -> Result<()> {
        match site.place() {
            Place::Core(name) => self.hook_site(site, "", text(name)),
            Place::Operation(_) => Ok(()),
        }
    }

    /// The return is hooked first, so that no call is seen to begin and never to end.
    fn hook_site(&mut self, site: Site, module: &str, name: &str) -> Result<()> {
        let leave = match site {
            Site::Close => None,
            Site::Write => Some("leave_write"),
            Site::Rename => Some("leave_rename"),
            Site::Link => Some("leave_link"),
            _ => Some("leave_call"),
        };
        let enter = entry_program(site);
        leave.into_iter().chain([&*enter]).try_for_each(|p| self.require_named(p, module, name))
    }

    /// The functions in a `struct file_operations` that are to be hooked.
    fn wanted_of(&self, table: u64) -> Result<Vec<(Site, Symbol)>> {
        let mut wanted = Vec::new();
        for &site in Site::ALL {
            if let Place::Operation(member) = site.place()
                && site.scope() <= self.scope
                && let Some(symbol) = self.inspector.operation(&self.programs, table, member)?
                && !ADAPTERS.contains(&&*symbol.name)
            {
                wanted.push((site, symbol));
            }
        }
        Ok(wanted)
    }

    fn hook_journal(&mut self, magic: u64) -> Result<()> {
        for (filesystem, Function { module, name }) in JOURNAL_WAITS {
            if filesystem == magic && self.scope >= Scope::Record {
                self.programs.hook_function("journal_awaited", text(module), text(name))?;
            }
        }
        Ok(())
    }

    /// Whether the file can be read through `read_iter`, as all but some pseudo-files can.
    pub(crate) fn is_traceable(&self, file: BorrowedFd<'_>) -> Result<bool> {
        let table = self.inspector.table(&self.programs, file)?;
        Ok(self.inspector.operation(&self.programs, table, "read_iter")?.is_some())
    }

    pub(crate) fn filesystem_name(&self, file: BorrowedFd<'_>) -> Result<Vec<u8>> {
        self.inspector.filesystem_name(&self.programs, file)
    }
}

impl Hooks for BpfHooks {
    fn ask(&self, verb: Verb, mut subject: u64, value: u64) -> Result<u64> {
        if verb.takes_file() {
            subject = self.inspector.file(&self.programs, subject)?;
        }
        self.programs.ask(&self.ask, &[verb as u64, subject, value])
    }

    fn cover(&mut self, file: BorrowedFd<'_>) -> Result<()> {
        let table = self.inspector.table(&self.programs, file)?;
        for (site, Symbol { name, module }) in self.wanted_of(table)? {
            self.hook_site(site, &module, &name)?;
        }
        self.hook_journal(self.inspector.magic(&self.programs, file)?)
    }

    fn cover_filesystem(&mut self, index: usize) -> Result<()> {
        let filesystem = FILESYSTEMS.get(index).context("there is no such filesystem")?;
        let (module, scope) = (text(filesystem.module), self.scope);
        for &(site, names) in filesystem.functions.iter().filter(|(site, _)| site.scope() <= scope)
        {
            for name in names.iter().map(|&name| text(name)) {
                if self.programs.types.function(module, name)?.is_some() {
                    self.hook_site(site, module, name)?;
                    break;
                }
            }
        }
        self.hook_journal(filesystem.magic)
    }

    fn is_covered(&self, operations: u64) -> Result<bool> {
        let is_hooked = |(site, symbol): &(Site, Symbol)| {
            self.programs.is_attached(&entry_program(*site), &symbol.name)
        };
        Ok(self.wanted_of(operations)?.iter().all(is_hooked))
    }

    fn catch_up(&mut self) -> Result<()> {
        let is_loaded = |(_, function): &mut (_, Function)| btf::is_loaded(text(function.module));
        for (program, function) in self.awaited.extract_if(.., is_loaded) {
            self.programs.hook_function(program, text(function.module), text(function.name))?;
        }
        Ok(())
    }

    fn classify(&mut self, address: u64, time_ns: u64) -> u64 {
        if address == callback::NONE {
            return address;
        }
        let name = self.callbacks.entry(address).or_insert_with(|| {
            self.inspector.symbol(&self.programs, address).map(|s| s.name).unwrap_or_default()
        });
        match self.programs.hooked_since_ns(name) {
            Some(since_ns) if since_ns <= time_ns => {
                let is_uring = URING_COMPLETIONS.iter().any(|function| text(function.name) == name);
                if is_uring { callback::URING } else { callback::HOOKED }
            }
            _ => callback::UNSEEN,
        }
    }

    fn skipped(&self) -> Result<u64> {
        self.programs.recursion_misses()
    }

    fn names(&self) -> Vec<String> {
        self.programs.targets()
    }
}
