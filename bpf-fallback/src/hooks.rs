//! The hooks of a tree or a recording: which rows of the table of probe points are attached when.

use crate::{
    btf,
    operations::{Inspector, Symbol},
    programs::{Programs, Runnable, text},
};
use anyhow::{Context, Result};
use iotracer_capture::{Config, Geometry, Rings, backend::Backend};
use iotracer_common::{
    abi::{CallKind, Command, Completion, Magic, Options, Scope, ioctl::Descriptor},
    hooks::probes::{
        self, Attach, Event, Group, Probe, ProbePoint, TABLE, filesystems::FILESYSTEMS,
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
    run_command: Runnable,
    scope: Scope,
    /// The functions in modules that have not been loaded yet.
    awaited: Vec<(&'static ProbePoint, probes::Symbol)>,
    /// By address: the name of each `ki_complete` function that has been seen.
    callbacks: FxHashMap<u64, String>,
}

impl BpfHooks {
    /// Attaches the hooks that do not depend on a filesystem.
    pub fn attach(config: &Config) -> Result<(Self, Rings)> {
        let (programs, rings) = Programs::new(config)?;
        let mut hooks = Self {
            inspector: Inspector::new(&programs)?,
            run_command: programs.runnable("run_command")?,
            programs,
            scope: config.scope,
            awaited: Vec::new(),
            callbacks: FxHashMap::default(),
        };
        let records = config.options.contains(Options::RECORD);
        let is_wanted = |point: &&&ProbePoint| match point.group {
            Group::Always => true,
            Group::Recording | Group::Processes => records,
            Group::Metadata => config.options.contains(Options::METADATA),
            Group::Waits => config.options.contains(Options::WAITS),
            Group::Calls(scope) => {
                records && scope <= config.scope && point.attach != Attach::Operation
            }
            _ => false,
        };
        for &point in TABLE.iter().filter(is_wanted) {
            let absent = hooks.programs.attach_point(point)?.into_iter();
            if !hooks.programs.has(point.probe) {
                hooks.programs.attach_group(Group::Instead(point.probe))?;
            }
            let in_modules = absent.filter(|symbol| !symbol.module.is_empty());
            hooks.awaited.extend(in_modules.map(|symbol| (point, symbol)));
        }
        Ok((hooks, rings))
    }

    /// Fails as [`BpfHooks::attach`] would on a kernel that cannot run the programs, but attaches
    /// nothing.
    pub(crate) fn rehearse() -> Result<()> {
        let geometry = Geometry::new(Some(0))?;
        let config = Config { options: Options::EMPTY, scope: Scope::Data, geometry };
        Programs::new(&config)?.0.runnable("run_command").map(drop)
    }

    /// Hooks a call whose function is in the core kernel, whatever the scope.
    pub(crate) fn attach_call(&mut self, kind: CallKind) -> Result<()> {
        self.programs.attach_point(kind.point()).map(drop)
    }

    /// The functions in a `struct file_operations` that are to be hooked.
    fn wanted_of(&self, table: u64) -> Result<Vec<(&'static ProbePoint, Symbol)>> {
        let mut wanted = Vec::new();
        for &point in TABLE {
            if let (Attach::Operation, [member]) = (point.attach, point.symbols)
                && point.call_in(self.scope).is_some()
                && let Some(symbol) =
                    self.inspector.operation(&self.programs, table, text(member.name))?
                && !ADAPTERS.contains(&&*symbol.name)
            {
                wanted.push((point, symbol));
            }
        }
        Ok(wanted)
    }

    fn attach_own_events(&mut self, magic: Magic) -> Result<()> {
        if self.scope < Scope::Record {
            return Ok(());
        }
        self.programs.attach_group(Group::Filesystem(magic))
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

impl Backend for BpfHooks {
    fn command(&self, command: Command<Descriptor>) -> Result<u64> {
        let command = command.try_map(|file| self.inspector.file(&self.programs, file))?;
        self.programs.command(&self.run_command, command)
    }

    fn attach_file(&mut self, file: BorrowedFd<'_>) -> Result<()> {
        let table = self.inspector.table(&self.programs, file)?;
        for (point, Symbol { name, module }) in self.wanted_of(table)? {
            if !self.programs.attach_symbol(point, &module, &name)? {
                return Err(btf::missing_target(point, &name));
            }
        }
        self.attach_own_events(self.inspector.magic(&self.programs, file)?)
    }

    fn attach_filesystem(&mut self, index: usize) -> Result<()> {
        let filesystem = FILESYSTEMS.get(index).context("there is no such filesystem")?;
        let (module, scope) = (text(filesystem.module), self.scope);
        let calls = filesystem.functions.iter().map(|&(kind, names)| (kind.point(), names));
        for (point, names) in calls.filter(|(point, _)| point.call_in(scope).is_some()) {
            for &name in names {
                if self.programs.attach_symbol(point, module, text(name))? {
                    break;
                }
            }
        }
        self.attach_own_events(filesystem.magic)
    }

    fn is_attached(&self, operations: u64) -> Result<bool> {
        let wanted = self.wanted_of(operations)?;
        Ok(wanted
            .iter()
            .all(|(point, symbol)| self.programs.is_attached(point.probe, &symbol.name)))
    }

    fn catch_up(&mut self) -> Result<()> {
        let is_loaded = |(_, symbol): &mut (_, probes::Symbol)| btf::is_loaded(text(symbol.module));
        for (point, symbol) in self.awaited.extract_if(.., is_loaded) {
            self.programs.attach_symbol(point, text(symbol.module), text(symbol.name))?;
        }
        Ok(())
    }

    fn classify(&mut self, callback: u64, time_ns: u64) -> Completion {
        if callback == 0 {
            return Completion::Synchronous;
        }
        let name = self.callbacks.entry(callback).or_insert_with(|| {
            self.inspector.symbol(&self.programs, callback).map(|s| s.name).unwrap_or_default()
        });
        match self.programs.attached_to(name) {
            Some((probe, since_ns)) if since_ns <= time_ns => {
                let is_uring = probe == Event::AttemptCompleted.point().probe;
                if is_uring { Completion::Uring } else { Completion::Hooked }
            }
            _ => Completion::Unseen,
        }
    }

    fn skipped(&self) -> Result<u64> {
        // An interrupt can find a spinlock taken while these run, which is of no interest.
        let at_locks = [Event::ContentionBegun, Event::ContentionEnded].map(Probe::Event);
        self.programs.recursion_misses(|probe| !at_locks.contains(&probe))
    }

    fn function_name(&self, address: u64) -> Result<String> {
        Ok(self.inspector.symbol(&self.programs, address)?.name)
    }

    fn detach(&mut self) -> Result<()> {
        self.programs.detach();
        Ok(())
    }

    fn names(&self) -> Vec<String> {
        self.programs.targets()
    }
}
