// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks of a recording. Each hands over at once to [`crate::common::hooks`].

use super::{
    capture::{Capture, Held},
    completions::{Completion, CompletionObserver, Completions},
    file_probe::is_adapter,
    glue::{self, BeginHandler, EntryHandler},
    hooks::{explain, hook},
    io::{Kiocb, OpenFile, operation_offset},
    modules::{ModuleNotifier, ModuleReference},
    monotonic_ns,
    probe::{CallProbe, CallTarget, EntryProbe, TracepointProbe, find_function, function_name},
};
use crate::common::hooks::{
    Kernel, bios,
    calls::{self, Moved, Pending},
    facts::{KI_POS, types},
    files,
    filesystems::Filesystem,
    kernel::{Function, INODE_FREED, SUBMIT_BIO},
    mounts,
    sites::{CACHE_MISS, DIRECT_BIO, JOURNAL_WAITS, MOUNT_USED, Place, Scope, Site},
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
    site: Site,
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
        let tracepoints: [(_, EntryHandler, _); 6] = [
            (c"block_bio_complete", bio_ended, true),
            (c"block_rq_complete", request_done, true),
            (c"block_rq_issue", request_issued, true),
            (c"sched_process_free", task_freed, true),
            (c"sched_process_fork", task_forked, true),
            (c"io_uring_complete", result_posted, cfg!(CONFIG_IO_URING)),
        ];
        for (name, handler, _) in tracepoints.into_iter().filter(|&(_, _, wanted)| wanted) {
            // SAFETY: Each handler is written for the words that `probes.c` gives it.
            unsafe { recording.tracepoints.add(name, handler) }.map_err(|e| explain(name, e))?;
        }
        let entries: [(_, EntryHandler); 5] = [
            (INODE_FREED, inode_freed),
            (CACHE_MISS, cache_missed),
            (DIRECT_BIO, direct_bio_made),
            (MOUNT_USED, mount_used),
            (SUBMIT_BIO, bio_submitted),
        ];
        for (function, handler) in entries {
            // SAFETY: Each handler is written for its function.
            unsafe { recording.hook_entry(function, handler) }?;
        }
        let mut targets = KVec::new();
        for &site in Site::ALL.iter().filter(|site| site.scope() <= scope) {
            match site.place() {
                Place::Core(name) if site == Site::Close => {
                    // SAFETY: The handler only peeks.
                    unsafe { recording.hook_entry(Function { module: c"", name }, closed) }?;
                }
                Place::Core(name) => {
                    let function = find_function(name).map_err(|error| explain(name, error))?;
                    recording.add_target(&mut targets, site, function, None)?;
                }
                Place::Operation(_) => {}
            }
        }
        recording.hook_calls(targets).map_err(|error| explain(c"the VFS's functions", error))?;
        Ok(recording)
    }

    pub(crate) fn capture(&self) -> &Capture {
        &self.capture
    }

    /// The functions that are to be hooked of the `struct file_operations` that may be at `table`.
    fn wanted_of(&self, table: u64) -> impl Iterator<Item = (Site, usize)> + '_ {
        let sites = Site::ALL.iter().filter(|site| site.scope() <= self.scope);
        sites.filter_map(move |&site| {
            let place = table.wrapping_add(operation_offset(site)? as u64);
            let function = self.capture().peek(place, 8) as usize;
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
        self.hook_filesystem(targets, superblock.magic())
    }

    /// Hooks a filesystem's functions by their names, unless they are hooked already.
    pub(crate) fn cover_filesystem(&mut self, filesystem: &Filesystem) -> Result {
        let mut targets = KVec::new();
        for &(site, names) in filesystem.functions {
            // The module must stay from before its function is looked up.
            let module = ModuleReference::of_filesystem(filesystem.types.first().ok_or(EINVAL)?)?;
            let mut functions = names.iter().filter_map(|name| find_function(name).ok());
            if let Some(function) = (site.scope() <= self.scope).then(|| functions.next()).flatten()
            {
                self.add_target(&mut targets, site, function, Some(module))?;
            }
        }
        self.hook_filesystem(targets, filesystem.magic)
    }

    fn hook_filesystem(&mut self, targets: KVec<CallTarget<Context>>, magic: u64) -> Result {
        let keeps_module = targets.iter().any(|target| target.context.site == Site::Sync);
        self.hook_calls(targets).map_err(|error| explain(c"the filesystem's operations", error))?;
        for (its_magic, function) in JOURNAL_WAITS {
            let is_new = !self.entry_names.contains(&function.name);
            if keeps_module && its_magic == magic && is_new && find_function(function.name).is_ok()
            {
                // SAFETY: The handler uses no argument.
                unsafe { self.hook_entry(function, journal_awaited) }?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `handler` must be sound to call with a pointer to a `Capture` and `function`'s arguments.
    unsafe fn hook_entry(&mut self, function: Function, handler: EntryHandler) -> Result {
        self.entry_names.reserve(1, GFP_KERNEL)?;
        // SAFETY: The caller vouches for `handler`.
        unsafe { hook(&mut self.entries, function, handler) }?;
        Ok(self.entry_names.push(function.name, GFP_KERNEL)?)
    }

    /// Adds `function`, which serves `site`, to `targets`, unless it is there or hooked already.
    fn add_target(
        &self,
        targets: &mut KVec<CallTarget<Context>>,
        site: Site,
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
        let kiocb = unsafe { Held::at(kiocb.raw() as usize) };
        calls::on_complete(self, kiocb, result as u64, uring);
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
        unsafe { (&*context.cast::<Context>(), Held::at(kiocb), Held::at(iter)) };
    let address = || frame_address(registers, data);
    let pending = calls::on_iter(&*context.capture, context.site, address(), held, iter);
    if pending.is_some() {
        let (address, &Context { site, stamp, .. }) = (address(), context);
        let kiocb = if site == Site::Write { kiocb } else { 0 };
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
    let moved = matches!(site, Site::Rename | Site::Link).then(|| Moved::of(k, site, argument));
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
        k.number(unsafe { Held::<types::Kiocb>::at(frame.kiocb) }, KI_POS)
    } else {
        0
    };
    if let Some(pending) = frame.pending {
        calls::on_return(k, pending, frame.address, result as u64, position);
    }
}

/// Declares handlers whose first argument is their `Capture`. `held` marks the argument, if there
/// is one, that is a structure which stays in use while the handler runs.
macro_rules! handlers {
    ($(fn $name:ident($k:ident, $($argument:ident: $type:ty),*) $(held $held:ident)? $body:block)*) => {$(
        /// # Safety
        ///
        /// `capture` points to a `Capture`, and the rest are the arguments of the function or
        /// tracepoint that [`Recording`] attaches this to.
        unsafe extern "C" fn $name(capture: *const c_void, $($argument: $type),*) {
            // SAFETY: As required above.
            let $k = unsafe { &*capture.cast::<Capture>() };
            $(
                // SAFETY: As required above.
                let $held = unsafe { Held::at($held) };
            )?
            $body
        }
    )*};
}

handlers! {
    fn bio_submitted(k, bio: usize, _second: usize, _fourth: usize) held bio {
        bios::on_submit(k, bio);
    }
    fn inode_freed(k, inode: usize, _second: usize, _fourth: usize) held inode {
        files::on_inode_freed(k, inode);
    }
    fn cache_missed(k, readahead: usize, _second: usize, _fourth: usize) {
        calls::on_cache_miss(k, readahead as u64);
    }
    fn direct_bio_made(k, _first: usize, _second: usize, offset: usize) {
        calls::on_direct_bio(k, offset as u64);
    }
    fn mount_used(k, mount: usize, _second: usize, _fourth: usize) {
        mounts::on_mount_used(k, mount as u64);
    }
    fn journal_awaited(k, _first: usize, _second: usize, _fourth: usize) {
        calls::on_journal_wait(k);
    }
    fn closed(k, file: usize, _second: usize, _fourth: usize) {
        calls::on_call(k, Site::Close, &raw const file as u64, |_| file as u64);
    }
    fn request_issued(k, request: usize, _second: usize, _third: usize) held request {
        bios::on_issue(k, request);
    }
    fn request_done(k, request: usize, status: usize, bytes: usize) held request {
        bios::on_done(k, request, status as u8, bytes as u32);
    }
    fn bio_ended(k, queue: usize, bio: usize, _third: usize) held bio {
        bios::on_completion_traced(k, queue as u64, bio);
    }
    fn task_forked(k, _parent: usize, child: usize, _third: usize) held child {
        calls::on_fork(k, child);
    }
    fn task_freed(k, task: usize, _second: usize, _third: usize) held task {
        calls::on_task_freed(k, task);
    }
    fn result_posted(k, _ring: usize, request: usize, _cqe: usize) {
        calls::on_posted(k, request as u64);
    }
}
