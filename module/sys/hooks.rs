// SPDX-License-Identifier: GPL-2.0-or-later

//! Attaches the table of probe points, for the file tree or for a recording.
//!
//! [`Hooks`] finds each row's symbols and registers a [probe](super::probe) on them. When one fires,
//! [`handlers`](super::handlers) passes it on to the tree's or the recording's [`Handlers`].

use super::{
    completions::{self, Completions},
    fs::{FileOperations, operation_at},
    glue::EntryHandler,
    handlers::{Context, Handlers, Target, close, event_handler},
    modules::{ModuleNotifier, ModuleReference},
    probe::{CallProbe, EntryProbe, TracepointProbe},
    symbols::{Symbols, function_name, is_same_function},
};
use crate::common::{
    abi::{CallKind, Completion, Magic, Scope},
    hooks::probes::{Attach, Group, Need, Probe, ProbePoint, TABLE, filesystems::Filesystem},
};
use kernel::{bindings, prelude::*, sync::Arc};

/// Attached hooks. Dropping this detaches them, and waits for the handlers that are running.
pub(crate) struct Hooks<H> {
    entries: EntryProbe<H>,
    /// What `entries` has, and keeps loaded. So this is dropped after it.
    entry_symbols: KVec<(&'static CStr, Option<ModuleReference>)>,
    calls: KVec<CallProbe<Context<H>>>,
    tracepoints: TracepointProbe<H>,
    _modules: ModuleNotifier<Completions<H>>,
    completions: Arc<Completions<H>>,
    handlers: Arc<H>,
    scope: Scope,
}

/// A way to keep the module loaded that has a symbol, unless that is the core kernel.
type Owner<'a> = &'a dyn Fn() -> Result<Option<ModuleReference>>;

const CORE_KERNEL: Owner<'static> = &|| Ok(None);

impl<H: Handlers> Hooks<H> {
    /// Attaches the hooks that do not depend on a filesystem: the events that `handlers` wants, and
    /// the calls in `scope`.
    pub(crate) fn new(handlers: Arc<H>, scope: Scope) -> Result<Self> {
        let completions = Completions::new(handlers.clone())?;
        let mut hooks = Self {
            entries: EntryProbe::new(handlers.clone())?,
            entry_symbols: KVec::new(),
            calls: KVec::new(),
            tracepoints: TracepointProbe::new(handlers.clone()),
            // Listening first leaves no moment in which a module could arrive unnoticed.
            _modules: ModuleNotifier::new(completions.clone())?,
            completions,
            handlers,
            scope,
        };
        let (symbols, failure) = (&mut Symbols::default(), |e| explain(c"asynchronous I/O", e));
        hooks.completions.attach(symbols, |_| true).map_err(failure)?;
        hooks.attach_events(|group| filesystem_of(group).is_none(), symbols, CORE_KERNEL)?;

        let mut targets = KVec::new();
        for point in TABLE.iter().filter(|point| point.attach == Attach::Function) {
            match point.call_in(scope) {
                Some(CallKind::Close) => {
                    // SAFETY: `close` takes any argument, since its handler only makes probe reads.
                    unsafe { hooks.attach_row(point, close::<H>, symbols, CORE_KERNEL) }?;
                }
                Some(kind) => {
                    for name in point.symbols.iter().map(|symbol| symbol.name) {
                        let function = match symbols.find(name) {
                            Ok(function) => function,
                            Err(error) if error != ENOMEM && point.need != Need::Required => {
                                continue;
                            }
                            Err(error) => return Err(explain(name, error)),
                        };
                        // SAFETY: This is the function that the row names, in the core kernel.
                        unsafe { hooks.plan(&mut targets, kind, function, None) }?;
                    }
                }
                None => {}
            }
        }
        hooks.entries.start().map_err(|error| explain(c"the block layer's functions", error))?;
        hooks.attach_calls(targets).map_err(|error| explain(c"the VFS's functions", error))?;
        Ok(hooks)
    }

    pub(crate) fn handlers(&self) -> &H {
        &self.handlers
    }

    /// Hooks one kind of file's operations, unless they are hooked already.
    pub(crate) fn attach_operations(&mut self, operations: FileOperations<'_>) -> Result {
        let (superblock, mut targets) = (operations.superblock(), KVec::new());
        for (kind, function) in self.wanted_of(operations.address()) {
            let module = superblock.module()?;
            // SAFETY: The function is the member for `kind` of a real table, and by that table's
            // invariant the module keeps it loaded.
            unsafe { self.plan(&mut targets, kind, function, Some(module)) }?;
        }
        self.attach_operation_calls(targets)?;
        let owner = || superblock.module().map(Some);
        self.attach_own_events(superblock.magic(), &mut Symbols::default(), &owner)
    }

    /// Hooks some filesystems' functions by their names, unless they are hooked already. Several take
    /// little longer than one, to attach and to detach.
    pub(crate) fn attach_filesystems(
        &mut self,
        mut filesystems: impl Iterator<Item = &'static Filesystem> + Clone,
    ) -> Result {
        let (mut targets, symbols) = (KVec::new(), &mut Symbols::default());
        for filesystem in filesystems.clone() {
            for &(kind, names) in filesystem.functions {
                // The module must stay from before its function is looked up.
                let module = module_of(filesystem)?;
                let find = |_| names.iter().find_map(|name| symbols.find(name).ok());
                if let Some(function) = kind.point().call_in(self.scope).and_then(find) {
                    // SAFETY: The table of filesystems lists this function of the module under `kind`.
                    unsafe { self.plan(&mut targets, kind, function, module) }?;
                }
            }
        }
        self.attach_operation_calls(targets)?;
        filesystems.try_for_each(|it| self.attach_own_events(it.magic, symbols, &|| module_of(it)))
    }

    /// Whether all that is wanted of the `struct file_operations` that may be at `table` is hooked.
    pub(crate) fn is_attached(&self, table: u64) -> bool {
        let is_hooked =
            |function| self.hooked_calls().any(|known| is_same_function(known, function));
        self.wanted_of(table).all(|(_, function)| is_hooked(function))
    }

    /// What a `ki_complete` means.
    pub(crate) fn classify(&self, callback: u64) -> Completion {
        self.completions.classify(callback)
    }

    /// The calls, on any file, that the kernel had no room to follow.
    pub(crate) fn skipped(&self) -> u64 {
        self.calls.iter().map(CallProbe::missed).sum()
    }

    /// The name of one of the hooks, padded with NULs.
    pub(crate) fn name<const N: usize>(&self, index: usize) -> Option<[u8; N]> {
        if let Some(name) = self.event_names().nth(index) {
            return Some(core::array::from_fn(|at| name.to_bytes().get(at).copied().unwrap_or(0)));
        }
        let mut functions = Iterator::chain(self.hooked_calls(), self.completions.hooked());
        functions.nth(index - self.event_names().count()).map(function_name)
    }

    /// The name of the kernel's function that has `address` in it, padded with NULs.
    pub(crate) fn function_name<const N: usize>(&self, address: usize) -> [u8; N] {
        function_name(address)
    }

    fn event_names(&self) -> impl Iterator<Item = &'static CStr> + '_ {
        Iterator::chain(self.tracepoints.names(), self.entry_symbols.iter().map(|&(name, _)| name))
    }

    /// Whether any symbol of an event's row is hooked.
    fn has(&self, point: &ProbePoint) -> bool {
        self.event_names().any(|name| point.symbols.iter().any(|symbol| symbol.name == name))
    }

    fn hooked_calls(&self) -> impl Iterator<Item = usize> + '_ {
        self.calls.iter().flat_map(CallProbe::functions)
    }

    /// The functions that are to be hooked of the `struct file_operations` that may be at `table`.
    /// The kernel's adapters are not, because they only call `read_iter` or `write_iter`.
    fn wanted_of(&self, table: u64) -> impl Iterator<Item = (CallKind, usize)> + '_ {
        let adapters =
            [bindings::copy_splice_read as usize, bindings::iter_file_splice_write as usize];
        TABLE
            .iter()
            .filter_map(|point| point.call_in(self.scope))
            .filter_map(move |kind| Some((kind, operation_at(table, kind)?)))
            .filter(move |(_, function)| !adapters.contains(function))
    }

    fn attach_operation_calls(&mut self, targets: KVec<Target<H>>) -> Result {
        self.attach_calls(targets).map_err(|error| explain(c"the filesystem's operations", error))
    }

    /// Hooks the events that come with a filesystem.
    fn attach_own_events(
        &mut self,
        magic: Magic,
        symbols: &mut Symbols,
        owner: Owner<'_>,
    ) -> Result {
        self.attach_events(|group| filesystem_of(group) == Some(magic), symbols, owner)
    }

    /// Hooks the wanted events of the groups that are `due`.
    fn attach_events(
        &mut self,
        due: impl Fn(Group) -> bool,
        symbols: &mut Symbols,
        owner: Owner<'_>,
    ) -> Result {
        let handlers = self.handlers.clone();
        for point in TABLE.iter().filter(|point| due(point.group) && handlers.wants(point.group)) {
            let Probe::Event(event) = point.probe else { continue };
            let is_spare = match point.group {
                Group::Instead(Probe::Event(other)) => self.has(other.point()),
                // These are for a function that BTF lacks. kallsyms has it.
                Group::Instead(Probe::Call(_)) => true,
                _ => false,
            };
            if !completions::EVENTS.contains(&event) && !is_spare {
                let handler = event_handler::<H>(event).ok_or(EINVAL)?;
                // SAFETY: The handler is the one that was made for this row.
                unsafe { self.attach_row(point, handler, symbols, owner) }?;
            }
        }
        Ok(())
    }

    /// Attaches `handler` to each of a row's symbols that the kernel has and that is not hooked yet.
    ///
    /// # Safety
    ///
    /// `handler` must be sound to call with a pointer to an `H` and those symbols' arguments.
    unsafe fn attach_row(
        &mut self,
        point: &ProbePoint,
        handler: EntryHandler,
        symbols: &mut Symbols,
        owner: Owner<'_>,
    ) -> Result {
        let mut failure = None;
        for name in point.symbols.iter().map(|symbol| symbol.name) {
            if self.event_names().any(|hooked| hooked == name) {
                continue;
            }
            let added = match point.attach {
                // SAFETY: The caller vouches for `handler` with this tracepoint's arguments.
                Attach::Tracepoint => unsafe { self.tracepoints.add(name, handler) },
                // SAFETY: The caller vouches for `handler` with this function's arguments.
                Attach::Function => unsafe { self.add_entry(name, handler, symbols, owner) },
                Attach::Exit | Attach::Operation => Err(EINVAL),
            };
            match added {
                Ok(()) => {}
                Err(error) if error == ENOENT => failure = Some(name),
                Err(error) => return Err(explain(name, error)),
            }
        }
        match failure {
            Some(name) if point.need == Need::Required && !self.has(point) => {
                Err(explain(name, ENOENT))
            }
            _ => Ok(()),
        }
    }

    /// Fails with `ENOENT` if the kernel has no such function that can be probed.
    ///
    /// # Safety
    ///
    /// `handler` must be sound to call with a pointer to an `H` and that function's arguments.
    unsafe fn add_entry(
        &mut self,
        name: &'static CStr,
        handler: EntryHandler,
        symbols: &mut Symbols,
        owner: Owner<'_>,
    ) -> Result {
        let module = owner()?;
        let address = symbols.find(name).map_err(|e| if e == ENOMEM { e } else { ENOENT })?;
        // Nothing may fail once it is hooked.
        self.entry_symbols.reserve(1, GFP_KERNEL)?;
        // SAFETY: The address is that of the function which the caller vouches for.
        unsafe { self.entries.add(address, handler) }?;
        Ok(self.entry_symbols.push((name, module), GFP_KERNEL)?)
    }

    /// Adds `function` to `targets`, unless it is there or hooked already.
    ///
    /// # Safety
    ///
    /// `function` has the prototype in `kind`'s row, and stays loaded for as long as `module` is held.
    unsafe fn plan(
        &self,
        targets: &mut KVec<Target<H>>,
        kind: CallKind,
        function: usize,
        module: Option<ModuleReference>,
    ) -> Result {
        let mut known = Iterator::chain(self.hooked_calls(), targets.iter().map(Target::function));
        if known.any(|known| is_same_function(known, function)) {
            return Ok(());
        }
        drop(known);
        let (handlers, completions) = (self.handlers.clone(), self.completions.clone());
        // SAFETY: The caller vouches for the function's prototype and for its module.
        let target = unsafe { Target::new(kind, function, module, handlers, completions) };
        Ok(targets.push(target, GFP_KERNEL)?)
    }

    fn attach_calls(&mut self, targets: KVec<Target<H>>) -> Result {
        if !targets.is_empty() {
            self.calls.push(Target::register(targets)?, GFP_KERNEL)?;
        }
        Ok(())
    }
}

/// Keeps a filesystem's module loaded. One that is always built in need not be registered under its name.
fn module_of(filesystem: &Filesystem) -> Result<Option<ModuleReference>> {
    let name = filesystem.types.first().ok_or(EINVAL)?;
    (!filesystem.module.is_empty()).then(|| ModuleReference::of_filesystem(name)).transpose()
}

/// The filesystem that a group's symbols come with.
fn filesystem_of(group: Group) -> Option<Magic> {
    match group {
        Group::Filesystem(magic) => Some(magic),
        Group::Overlay => Some(Magic::OVERLAY),
        _ => None,
    }
}

/// An errno cannot say which hook failed, and `ENOENT` would seem to be about the user's file.
fn explain(what: &CStr, error: Error) -> Error {
    if error == ENOMEM {
        return error;
    }
    pr_err!("cannot hook {what}: {error:?}\n");
    super::error(bindings::EOPNOTSUPP)
}
