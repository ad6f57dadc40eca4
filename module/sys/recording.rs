// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks of a recording. Each hands over at once to [`crate::common::capture`].

use super::{
    capture::{Capture, Held},
    completions::{Completion, CompletionObserver, Completions},
    file_probe::is_adapter,
    glue::{self, BeginHandler, EndHandler, EntryHandler},
    hooks::{explain, hook},
    io::{Kiocb, OpenFile},
    modules::{ModuleNotifier, ModuleReference},
    monotonic_ns,
    probe::{CallProbe, EntryProbe, TracepointProbe, find_function, function_name},
};
use crate::common::{
    capture::{
        Kernel, bios,
        calls::{self, Moved, Pending},
        facts::{KI_POS, types},
        files,
        sites::{CACHE_MISS, DIRECT_BIO, JOURNAL_WAITS, Place, Scope, Site},
    },
    kernel::{Function, INODE_FREED, SUBMIT_BIO},
};
use kernel::{prelude::*, sync::Arc};

/// Attached hooks. Dropping this detaches them.
pub(crate) struct Recording {
    // These go before `calls`, which keep the journals' modules loaded.
    entries: KVec<(&'static CStr, EntryProbe<Capture>)>,
    calls: KVec<CallProbe<Context>>,
    tracepoints: KVec<(&'static CStr, TracepointProbe<Capture>)>,
    _modules: ModuleNotifier<Completions<Capture>>,
    completions: Arc<Completions<Capture>>,
    capture: Arc<Capture>,
    scope: Scope,
}

/// What the handlers around a site need.
struct Context {
    capture: Arc<Capture>,
    site: Site,
    function: usize,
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
            entries: KVec::new(),
            calls: KVec::new(),
            tracepoints: KVec::new(),
            _modules: ModuleNotifier::new(completions.clone())?,
            completions,
            capture,
            scope,
        };
        recording.completions.attach(|_| true).map_err(|e| explain(c"asynchronous I/O", e))?;
        for (name, handler, wanted) in [
            (c"block_bio_complete", bio_ended as *mut c_void, true),
            (c"block_rq_complete", request_done as *mut c_void, true),
            (c"block_rq_issue", request_issued as *mut c_void, true),
            (c"sched_process_free", task_freed as *mut c_void, true),
            (c"sched_process_fork", task_forked as *mut c_void, true),
            (c"io_uring_complete", result_posted as *mut c_void, cfg!(CONFIG_IO_URING)),
        ] {
            if wanted {
                // SAFETY: Each handler has its tracepoint's signature.
                let probe =
                    unsafe { TracepointProbe::new(name, handler, recording.capture.clone()) };
                let probe = probe.map_err(|error| explain(name, error))?;
                recording.tracepoints.push((name, probe), GFP_KERNEL)?;
            }
        }
        let entries: [(_, EntryHandler); 4] = [
            (INODE_FREED, inode_freed),
            (CACHE_MISS, cache_missed),
            (DIRECT_BIO, direct_bio_made),
            (SUBMIT_BIO, bio_submitted),
        ];
        for (function, handler) in entries {
            // SAFETY: Each handler is written for its function.
            unsafe { recording.hook_entry(function, handler) }?;
        }
        for &site in Site::ALL.iter().filter(|site| site.scope() <= scope) {
            match site.place() {
                Place::Core(name) if site == Site::Close => {
                    // SAFETY: The handler only peeks.
                    unsafe { recording.hook_entry(Function { module: c"", name }, closed) }?;
                }
                Place::Core(name) => find_function(name)
                    .and_then(|function| recording.hook_call(site, function, None))
                    .map_err(|error| explain(name, error))?,
                Place::Operation(_) => {}
            }
        }
        Ok(recording)
    }

    pub(crate) fn capture(&self) -> &Capture {
        &self.capture
    }

    /// Hooks the operations of files like this one, unless they are hooked already.
    pub(crate) fn cover(&mut self, file: &OpenFile) -> Result {
        let (superblock, scope) = (file.inode().superblock(), self.scope);
        let mut keeps_module = false;
        for &site in Site::ALL.iter().filter(|site| site.scope() <= scope) {
            if let Some(function) = file.function(site).filter(|&function| !is_adapter(function)) {
                self.hook_call(site, function, Some(superblock.module()?))
                    .map_err(|error| explain(c"the filesystem's operations", error))?;
                keeps_module |= site == Site::Sync;
            }
        }
        for (magic, function) in JOURNAL_WAITS {
            let is_hooked = self.entries.iter().any(|(name, _)| *name == function.name);
            if keeps_module && magic == superblock.magic() && !is_hooked {
                if find_function(function.name).is_err() {
                    continue;
                }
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
        // SAFETY: As required above.
        let probe = unsafe { hook(function, handler, &self.capture) }?;
        Ok(self.entries.push((function.name, probe), GFP_KERNEL)?)
    }

    /// `function` is the one that serves `site`.
    fn hook_call(
        &mut self,
        site: Site,
        function: usize,
        module: Option<ModuleReference>,
    ) -> Result {
        if self.calls.iter().any(|probe| probe.context().function == function) {
            return Ok(());
        }
        let (capture, stamp) = (self.capture.clone(), monotonic_ns());
        let context = Context { capture, site, function, stamp, _module: module };
        let handlers: (BeginHandler, EndHandler) =
            (if site.is_iter() { begin_iter } else { begin }, end);
        // SAFETY: `begin_iter` is only used on functions that take a kiocb and an iterator, and
        // `begin` only peeks. The data has room for a frame, and `end` checks whose frame it is.
        let probe = unsafe { CallProbe::new(function, size_of::<Frame>(), handlers, context) }?;
        Ok(self.calls.push(probe, GFP_KERNEL)?)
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
        let named = self.tracepoints.iter().map(|(name, _)| *name);
        let mut named = Iterator::chain(named, self.entries.iter().map(|(name, _)| *name));
        if let Some(name) = named.nth(index) {
            return Some(core::array::from_fn(|at| name.to_bytes().get(at).copied().unwrap_or(0)));
        }
        let calls = self.calls.iter().map(|probe| probe.context().function);
        let index = index - self.tracepoints.len() - self.entries.len();
        Iterator::chain(calls, self.completions.hooked()).nth(index).map(function_name)
    }
}

impl CompletionObserver for Capture {
    fn call_completes(&self, kiocb: &Kiocb, result: i64, uring: bool) {
        // SAFETY: The view shows that the kiocb is in use.
        let kiocb = unsafe { Held::at(kiocb.raw() as usize) };
        calls::on_complete(self, kiocb, result as u64, uring);
    }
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
    fn journal_awaited(k, _first: usize, _second: usize, _fourth: usize) {
        calls::on_journal_wait(k);
    }
    fn closed(k, file: usize, _second: usize, _fourth: usize) {
        calls::on_call(k, Site::Close, &raw const file as u64, |_| file as u64);
    }
    fn request_issued(k, request: usize) held request {
        bios::on_issue(k, request);
    }
    fn request_done(k, request: usize, status: u8, bytes: c_uint) held request {
        bios::on_done(k, request, status, bytes);
    }
    fn bio_ended(k, _queue: usize, bio: usize) held bio {
        bios::on_ended(k, bio);
    }
    fn task_forked(k, _parent: usize, child: usize) held child {
        calls::on_fork(k, child);
    }
    fn task_freed(k, task: usize) held task {
        calls::on_task_freed(k, task);
    }
    fn result_posted(k, _ring: usize, request: usize, _cqe: usize) {
        calls::on_posted(k, request as u64);
    }
}
