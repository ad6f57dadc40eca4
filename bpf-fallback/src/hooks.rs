//! The hooks of a tree or a recording: which rows of the table of probe points are attached when.

use crate::{
    attachments::{Attachments, Batch},
    btf,
    operations::{Inspector, Symbol},
    programs::{Programs, Runnable, text},
};
use anyhow::{Context, Result};
use iotracer_capture::{Config, Geometry, Rings, backend::Backend};
use iotracer_common::{
    abi::{CallKind, Command, Completion, Magic, Options, Scope, ioctl::Descriptor},
    hooks::probes::{self, Attach, Event, Group, ProbePoint, TABLE, filesystems::FILESYSTEMS},
};
use rustc_hash::FxHashMap;
use std::os::fd::BorrowedFd;

/// The operations that only call `read_iter` or `write_iter`.
const ADAPTERS: [&str; 3] =
    ["copy_splice_read", "generic_file_splice_read", "iter_file_splice_write"];

/// The eBPF programs of one tree or recording.
pub struct BpfHooks {
    programs: Programs,
    attachments: Attachments,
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
            attachments: Attachments::new(&programs)?,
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
        let mut batch = hooks.attachments.batch(&mut hooks.programs);
        for &point in TABLE.iter().filter(is_wanted) {
            let absent = batch.add_point(point)?.into_iter();
            if !batch.has(point.probe) {
                batch.add_group(Group::Instead(point.probe))?;
            }
            let in_modules = absent.filter(|symbol| !symbol.module.is_empty());
            hooks.awaited.extend(in_modules.map(|symbol| (point, symbol)));
        }
        batch.attach()?;
        Ok((hooks, rings))
    }

    /// Fails as [`BpfHooks::attach`] would on a kernel that cannot run the programs, but attaches
    /// nothing.
    pub(crate) fn rehearse() -> Result<()> {
        let geometry = Geometry::new(Some(0))?;
        let config = Config { options: Options::EMPTY, scope: Scope::Data, geometry };
        Programs::new(&config)?.0.runnable("run_command").map(drop)
    }

    fn batch(&mut self) -> Batch<'_> {
        self.attachments.batch(&mut self.programs)
    }

    /// Hooks a call whose function is in the core kernel, whatever the scope.
    pub(crate) fn attach_call(&mut self, kind: CallKind) -> Result<()> {
        let mut batch = self.batch();
        batch.add_point(kind.point())?;
        batch.attach()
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

    /// Whether the file can be read through `read_iter`, as all but some pseudo-files can.
    pub(crate) fn is_traceable(&self, file: BorrowedFd<'_>) -> Result<bool> {
        let table = self.inspector.table(&self.programs, file)?;
        Ok(self.inspector.operation(&self.programs, table, "read_iter")?.is_some())
    }

    pub(crate) fn filesystem_name(&self, file: BorrowedFd<'_>) -> Result<Vec<u8>> {
        self.inspector.filesystem_name(&self.programs, file)
    }
}

/// Adds the events that come with a filesystem.
fn add_own_events(batch: &mut Batch<'_>, magic: Magic, scope: Scope) -> Result<()> {
    if scope < Scope::Record { Ok(()) } else { batch.add_group(Group::Filesystem(magic)) }
}

impl Backend for BpfHooks {
    fn command(&self, command: Command<Descriptor>) -> Result<u64> {
        let command = command.try_map(|file| self.inspector.file(&self.programs, file))?;
        self.programs.command(&self.run_command, command)
    }

    fn attach_file(&mut self, file: BorrowedFd<'_>) -> Result<()> {
        let table = self.inspector.table(&self.programs, file)?;
        let (wanted, magic) = (self.wanted_of(table)?, self.inspector.magic(&self.programs, file)?);
        let (scope, mut batch) = (self.scope, self.batch());
        for (point, Symbol { name, module }) in wanted {
            if !batch.add_symbol(point, &module, &name)? {
                return Err(btf::missing_target(point, &name));
            }
        }
        add_own_events(&mut batch, magic, scope)?;
        batch.attach()
    }

    fn attach_filesystems(&mut self, indices: &[usize]) -> Result<()> {
        let (scope, mut batch) = (self.scope, self.batch());
        for &index in indices {
            let filesystem = FILESYSTEMS.get(index).context("there is no such filesystem")?;
            let calls = filesystem.functions.iter().map(|&(kind, names)| (kind.point(), names));
            for (point, names) in calls.filter(|(point, _)| point.call_in(scope).is_some()) {
                for &name in names {
                    if batch.add_symbol(point, text(filesystem.module), text(name))? {
                        break;
                    }
                }
            }
            add_own_events(&mut batch, filesystem.magic, scope)?;
        }
        batch.attach()
    }

    fn is_attached(&self, operations: u64) -> Result<bool> {
        let wanted = self.wanted_of(operations)?;
        Ok(wanted
            .iter()
            .all(|(point, symbol)| self.attachments.is_attached(point.probe, &symbol.name)))
    }

    fn catch_up(&mut self) -> Result<()> {
        let is_loaded = |(_, symbol): &mut (_, probes::Symbol)| btf::is_loaded(text(symbol.module));
        let mut batch = self.attachments.batch(&mut self.programs);
        for (point, symbol) in self.awaited.extract_if(.., is_loaded) {
            batch.add_symbol(point, text(symbol.module), text(symbol.name))?;
        }
        batch.attach()?;
        self.attachments.tend_spares(&self.programs)
    }

    fn classify(&mut self, callback: u64, time_ns: u64) -> Completion {
        if callback == 0 {
            return Completion::Synchronous;
        }
        let name = self.callbacks.entry(callback).or_insert_with(|| {
            self.inspector.symbol(&self.programs, callback).map(|s| s.name).unwrap_or_default()
        });
        match self.attachments.attached_to(name) {
            Some((probe, since_ns)) if since_ns <= time_ns => {
                let is_uring = probe == Event::AttemptCompleted.point().probe;
                if is_uring { Completion::Uring } else { Completion::Hooked }
            }
            _ => Completion::Unseen,
        }
    }

    fn skipped(&self) -> Result<u64> {
        self.attachments.skipped(&self.programs)
    }

    fn function_name(&self, address: u64) -> Result<String> {
        Ok(self.inspector.symbol(&self.programs, address)?.name)
    }

    fn detach(&mut self) -> Result<()> {
        self.attachments.detach();
        Ok(())
    }

    fn names(&self) -> Vec<String> {
        self.attachments.targets()
    }
}
