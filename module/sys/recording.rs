// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks of a recording. Each hands over at once to [`crate::common::hooks`].

use super::{
    capture::{Capture, Trusted},
    completions::{Completion, CompletionObserver, Completions},
    file_probe::is_adapter,
    glue::{self, BeginHandler, EntryHandler},
    hooks::{explain, hook},
    io::{Kiocb, OpenFile, operation_offset},
    modules::{ModuleNotifier, ModuleReference},
    monotonic_ns,
    probe::{CallProbe, CallTarget, EntryProbe, TracepointProbe, find_function, function_name},
};
use crate::common::{
    abi::{CallKind, Magic, Scope},
    hooks::{
        Arguments, Memory,
        calls::{self, Moved, Pending},
        layout::KI_POS,
        probes::{
            Attach, Event, Expected, Group, Probe, Symbol, TABLE, filesystems::Filesystem,
            for_each_probe,
        },
        types,
    },
};
use kernel::{prelude::*, sync::Arc};

/// Attached hooks. Dropping this detaches them.
pub(crate) struct Recording {
    // This goes before `calls`, which keep the journals' modules loaded.
    entries: EntryProbe<Capture>,
    entry_names: KVec<&'static CStr>,
    calls: KVec<CallProbe<Context>>,
    tracepoints: TracepointProbe<Capture>,
    _modules: ModuleNotifier<Completions<Capture>>,
    completions: Arc<Completions<Capture>>,
    capture: Arc<Capture>,
    scope: Scope,
}

/// What the handlers around a site need.
struct Context {
    capture: Arc<Capture>,
    site: CallKind,
    /// When the probe was made, which no earlier probe at the same place in memory shares.
    stamp: u64,
    _module: Option<ModuleReference>,
}

/// What the kernel keeps for us from a call's beginning to its end.
#[repr(C)]
struct Frame {
    stamp: u64,
    address: u64,
    /// The kiocb of a write, or 0.
    kiocb: usize,
    pending: Option<Pending>,
    moved: Option<Moved>,
}

impl Recording {
    /// Attaches the hooks that do not depend on a filesystem.
    pub(crate) fn new(capture: Arc<Capture>, scope: Scope) -> Result<Self> {
        let completions = Completions::new(capture.clone())?;
        let mut recording = Self {
            entries: EntryProbe::new(capture.clone())?,
            entry_names: KVec::new(),
            calls: KVec::new(),
            tracepoints: TracepointProbe::new(capture.clone()),
            _modules: ModuleNotifier::new(completions.clone())?,
            completions,
            capture,
            scope,
        };
        recording.completions.attach(|_| true).map_err(|e| explain(c"asynchronous I/O", e))?;
        let mut targets = KVec::new();
        for point in TABLE.iter().filter(|point| point.attach != Attach::Operation) {
            let [symbol @ Symbol { name, .. }] = *point.symbols else { continue };
            match (point.probe, point.group) {
                (Probe::Event(Event::ResultPosted), _) if !cfg!(CONFIG_IO_URING) => {}
                (Probe::Event(event), Group::Always | Group::Recording | Group::Processes) => {
                    let handler = handler(event).ok_or(EINVAL)?;
                    if point.attach == Attach::Tracepoint {
                        // SAFETY: The handler is the row's, and `probes.c` passes on its arguments.
                        let added = unsafe { recording.tracepoints.add(name, handler) };
                        added.map_err(|error| explain(name, error))?;
                    } else {
                        // SAFETY: The handler and the function are of one row.
                        unsafe { recording.hook_entry(symbol, handler) }?;
                    }
                }
                (Probe::Call(CallKind::Close), Group::Calls(least)) if least <= scope => {
                    // SAFETY: The handler only makes probe reads.
                    unsafe { recording.hook_entry(symbol, closed) }?;
                }
                (Probe::Call(site), Group::Calls(least)) if least <= scope => {
                    let function = find_function(name).map_err(|error| explain(name, error))?;
                    recording.add_target(&mut targets, site, function, None)?;
                }
                _ => {}
            }
        }
        recording.hook_calls(targets).map_err(|error| explain(c"the VFS's functions", error))?;
        Ok(recording)
    }

    pub(crate) fn capture(&self) -> &Capture {
        &self.capture
    }

    /// The functions that are to be hooked of the `struct file_operations` that may be at `table`.
    fn wanted_of(&self, table: u64) -> impl Iterator<Item = (CallKind, usize)> + '_ {
        let sites = TABLE.iter().filter_map(|point| point.call_in(self.scope));
        sites.filter_map(move |site| {
            let place = table.wrapping_add(operation_offset(site)? as u64);
            let function = self.capture().probe_read(place, 8) as usize;
            (function != 0 && !is_adapter(function)).then_some((site, function))
        })
    }

    /// Whether all of those are hooked.
    pub(crate) fn is_covered(&self, table: u64) -> bool {
        let is_hooked = |function| self.hooked_calls().any(|known| is_same(known, function));
        self.wanted_of(table).all(|(_, function)| is_hooked(function))
    }

    /// Hooks the operations of files like this one, unless they are hooked already.
    pub(crate) fn cover(&mut self, file: &OpenFile) -> Result {
        let (superblock, mut targets) = (file.inode().superblock(), KVec::new());
        for (site, function) in self.wanted_of(file.operations()) {
            self.add_target(&mut targets, site, function, Some(superblock.module()?))?;
        }
        self.hook_filesystem(targets, Magic(superblock.magic() as u32))
    }

    /// Hooks a filesystem's functions by their names, unless they are hooked already.
    pub(crate) fn cover_filesystem(&mut self, filesystem: &Filesystem) -> Result {
        let mut targets = KVec::new();
        for &(site, names) in filesystem.functions {
            // The module must stay from before its function is looked up.
            let module = ModuleReference::of_filesystem(filesystem.types.first().ok_or(EINVAL)?)?;
            let mut functions = names.iter().filter_map(|name| find_function(name).ok());
            if let Some(function) = site.point().call_in(self.scope).and_then(|_| functions.next())
            {
                self.add_target(&mut targets, site, function, Some(module))?;
            }
        }
        self.hook_filesystem(targets, filesystem.magic)
    }

    fn hook_filesystem(&mut self, targets: KVec<CallTarget<Context>>, magic: Magic) -> Result {
        let keeps_module = targets.iter().any(|target| target.context.site == CallKind::Sync);
        self.hook_calls(targets).map_err(|error| explain(c"the filesystem's operations", error))?;
        for point in
            TABLE.iter().filter(|point| keeps_module && point.group == Group::Journal(magic))
        {
            let Probe::Event(event) = point.probe else { continue };
            for &symbol in point.symbols {
                if !self.entry_names.contains(&symbol.name) && find_function(symbol.name).is_ok() {
                    // SAFETY: The handler and the function are of one row.
                    unsafe { self.hook_entry(symbol, handler(event).ok_or(EINVAL)?) }?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `handler` must be sound to call with a pointer to a `Capture` and `function`'s arguments.
    unsafe fn hook_entry(&mut self, function: Symbol, handler: EntryHandler) -> Result {
        self.entry_names.reserve(1, GFP_KERNEL)?;
        // SAFETY: The caller vouches for `handler`.
        unsafe { hook(&mut self.entries, function, handler) }?;
        Ok(self.entry_names.push(function.name, GFP_KERNEL)?)
    }

    /// Adds `function`, which serves `site`, to `targets`, unless it is there or hooked already.
    fn add_target(
        &self,
        targets: &mut KVec<CallTarget<Context>>,
        site: CallKind,
        function: usize,
        module: Option<ModuleReference>,
    ) -> Result {
        let planned = targets.iter().map(|target| target.function);
        if Iterator::chain(self.hooked_calls(), planned).any(|known| is_same(known, function)) {
            return Ok(());
        }
        let (capture, stamp) = (self.capture.clone(), monotonic_ns());
        let context = Context { capture, site, stamp, _module: module };
        let begin: BeginHandler = if site.is_iter() { begin_iter } else { begin };
        Ok(targets.push(CallTarget { function, begin, context }, GFP_KERNEL)?)
    }

    /// Hooks what [`Self::add_target`] has gathered.
    fn hook_calls(&mut self, targets: KVec<CallTarget<Context>>) -> Result {
        if targets.is_empty() {
            return Ok(());
        }
        // SAFETY: `begin_iter` is only used on functions that take a kiocb and an iterator, and
        // `begin` only peeks. The data has room for a frame, and `end` checks whose frame it is.
        let probe = unsafe { CallProbe::new(targets, size_of::<Frame>(), end) }?;
        Ok(self.calls.push(probe, GFP_KERNEL)?)
    }

    fn hooked_calls(&self) -> impl Iterator<Item = usize> + '_ {
        self.calls.iter().flat_map(CallProbe::functions)
    }

    pub(crate) fn classify(&self, callback: u64) -> Completion {
        self.completions.classify(Some(callback as usize).filter(|&callback| callback != 0))
    }

    /// The calls, on any file, that the kernel had no room to follow.
    pub(crate) fn skipped(&self) -> u64 {
        self.calls.iter().map(CallProbe::missed).sum()
    }

    /// The name of one of the hooks, padded with NULs.
    pub(crate) fn name<const N: usize>(&self, index: usize) -> Option<[u8; N]> {
        let named = || Iterator::chain(self.tracepoints.names(), self.entry_names.iter().copied());
        if let Some(name) = named().nth(index) {
            return Some(core::array::from_fn(|at| name.to_bytes().get(at).copied().unwrap_or(0)));
        }
        let mut functions = Iterator::chain(self.hooked_calls(), self.completions.hooked());
        functions.nth(index - named().count()).map(function_name)
    }
}

impl CompletionObserver for Capture {
    fn call_completes(&self, kiocb: &Kiocb, result: i64, uring: bool) {
        // SAFETY: The view shows that the kiocb is in use.
        let kiocb = unsafe { Trusted::at(kiocb.raw() as usize) };
        calls::on_complete(self, kiocb, result, uring);
    }
}

/// Whether two addresses are one function's. [`find_function`] skips a landing pad for indirect calls.
fn is_same(one: usize, other: usize) -> bool {
    const LANDING_PAD_BYTES: usize = 4;
    one.abs_diff(other) <= LANDING_PAD_BYTES
}

/// A number that is lower for a call inside another. The registers are saved on the stack, but a
/// tail call has the same place there as its caller. Its data is further up in the task's page.
fn frame_address(registers: *mut glue::Registers, data: *mut c_void) -> u64 {
    (registers as u64).wrapping_sub(data as u64 & 0xfff)
}

/// # Safety
///
/// `context` points to a `Context`, `kiocb` and `iter` are the arguments of a call that is beginning,
/// and `data` has room for a frame.
unsafe extern "C" fn begin_iter(
    context: *const c_void,
    registers: *mut glue::Registers,
    data: *mut c_void,
    kiocb: usize,
    iter: usize,
) -> bool {
    // SAFETY: As required above.
    let (context, held, iter) =
        unsafe { (&*context.cast::<Context>(), Trusted::at(kiocb), Trusted::at(iter)) };
    let address = || frame_address(registers, data);
    let pending = calls::on_iter(&*context.capture, context.site, address(), held, iter);
    if pending.is_some() {
        let (address, &Context { site, stamp, .. }) = (address(), context);
        let kiocb = if site == CallKind::Write { kiocb } else { 0 };
        // SAFETY: As required above.
        unsafe {
            data.cast::<Frame>().write(Frame { stamp, address, kiocb, pending, moved: None })
        };
    }
    pending.is_some()
}

/// # Safety
///
/// `context` points to a `Context`, `registers` are those of a call, and `data` has room for a frame.
unsafe extern "C" fn begin(
    context: *const c_void,
    registers: *mut glue::Registers,
    data: *mut c_void,
    _first: usize,
    _second: usize,
) -> bool {
    // SAFETY: As required above.
    let context = unsafe { &*context.cast::<Context>() };
    // SAFETY: As required above. It takes any index.
    let argument = |index| unsafe { glue::iotracer_argument(registers, index as c_uint) as u64 };
    let (k, &Context { site, stamp, .. }) = (&*context.capture, context);
    let address = frame_address(registers, data);
    let pending = calls::on_call(k, site, address, argument);
    let moved = site.is_rename_or_link().then(|| Moved::of(k, site, argument));
    // SAFETY: As required above.
    unsafe { data.cast::<Frame>().write(Frame { stamp, address, kiocb: 0, pending, moved }) };
    pending.is_some() || moved.is_some()
}

/// # Safety
///
/// `context` points to a `Context`, and `data` is null or has at least one `u64`.
unsafe extern "C" fn end(context: *const c_void, result: isize, data: *mut c_void) {
    // SAFETY: As required above.
    let context = unsafe { &*context.cast::<Context>() };
    // SAFETY: As required above.
    if unsafe { data.cast::<u64>().as_ref() } != Some(&context.stamp) {
        return;
    }
    // SAFETY: The stamp shows that a handler of this very probe wrote the frame.
    let (k, frame) = (&*context.capture, unsafe { &*data.cast::<Frame>() });
    if let Some(moved) = frame.moved {
        calls::on_moved(k, moved);
    }
    let position = if frame.kiocb != 0 && result > 0 {
        // SAFETY: A call that returns a count was not queued, so its caller still has the kiocb.
        k.load(unsafe { Trusted::<types::Kiocb>::at(frame.kiocb) }, KI_POS)
    } else {
        0
    };
    if let Some(pending) = frame.pending {
        calls::on_return(k, pending, frame.address, result as u64, position);
    }
}

/// What an [`EntryHandler`] is given of a probe point's arguments.
///
/// # Invariants
///
/// They are those of a function or tracepoint that is running, and go only to its row's handler.
struct EntryArguments([usize; 3]);

impl<'a> Arguments<&'a Capture> for EntryArguments {
    #[inline(always)]
    fn word(&self, index: usize) -> u64 {
        self.0[index.min(2)] as u64
    }

    #[inline(always)]
    fn trusted<T>(&self, index: usize) -> Trusted<'a, T> {
        // SAFETY: The row's handler asks only for what its prototype says is a `T` in use.
        unsafe { Trusted::at(self.0[index.min(2)]) }
    }
}

/// Whether a recording has a handler for `event`. The build fails if that needs an argument which
/// an [`EntryHandler`] is not given.
const fn is_handled(event: Event) -> bool {
    let point = event.point();
    let is_handled = !matches!(point.group, Group::Overlay | Group::Uring | Group::User);
    let (mut index, last) = (2, if matches!(point.attach, Attach::Tracepoint) { 2 } else { 3 });
    while is_handled && index < point.prototype.len() {
        assert!(index == last || matches!(point.prototype[index], Expected::Anything));
        index += 1;
    }
    is_handled
}

macro_rules! handlers {
    ($(Event $event:ident $attach:ident $symbols:tt $prototype:tt;)* ) => {
        /// The handler of a row, which takes a pointer to a `Capture` and that row's arguments.
        fn handler(event: Event) -> Option<EntryHandler> {
            match event {$(
                Event::$event => {
                    unsafe extern "C" fn fire(capture: *const c_void, a: usize, b: usize, c: usize) {
                        // SAFETY: It is registered with a `Capture`, which outlives the registration.
                        let capture = unsafe { &*capture.cast::<Capture>() };
                        Event::$event.fire(capture, &EntryArguments([a, b, c]));
                    }
                    if const { is_handled(Event::$event) } { Some(fire) } else { None }
                }
            )*}
        }
    };
}

for_each_probe!(Event, handlers);

/// # Safety
///
/// `capture` points to a `Capture`.
unsafe extern "C" fn closed(capture: *const c_void, file: usize, _: usize, _: usize) {
    // SAFETY: The caller vouches for `capture`.
    let capture = unsafe { &*capture.cast::<Capture>() };
    calls::on_call(capture, CallKind::Close, &raw const file as u64, |_| file as u64);
}
