// SPDX-License-Identifier: GPL-2.0-or-later

//! The kernel's ways of being called back: at a function's entry, around a function, and at a
//! tracepoint.
//!
//! Each registration owns its context. Dropping it unregisters, waits for running handlers, and
//! only then lets go of the context. That takes up to a tenth of a second, so one registration
//! serves many functions or tracepoints. No handler may sleep.

use super::glue;
use core::ptr::NonNull;
use kernel::{
    bindings,
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

/// Handlers at the entries of functions, which get the first four arguments.
///
/// # Invariants
///
/// `probe` is from `iotracer_entry_probe_new`, with `_context` as its context, and has not been freed.
pub(super) struct EntryProbe<C> {
    probe: *mut glue::EntryProbe,
    _context: Arc<C>,
}

impl<C: Send + Sync> EntryProbe<C> {
    /// Hooks nothing yet.
    pub(super) fn new(context: Arc<C>) -> Result<Self> {
        // SAFETY: The context lives as long as the probe.
        let probe = unsafe { glue::iotracer_entry_probe_new(Arc::as_ptr(&context).cast()) };
        // INVARIANT: Unless it is an error, it is a new probe with that context.
        Ok(Self { probe: from_err_ptr(probe)?, _context: context })
    }

    /// Adds one more of at most 32 functions. It is hooked once the probe has been started.
    ///
    /// # Safety
    ///
    /// `handler` must be sound to call with a pointer to a `C` and the arguments of the function at
    /// `address`.
    pub(super) unsafe fn add(&mut self, address: usize, handler: glue::EntryHandler) -> Result {
        // SAFETY: The probe is valid, `&mut` keeps other changes out, and the caller vouches for
        // `handler`.
        to_result(unsafe { glue::iotracer_entry_probe_add(self.probe, address, handler) })
    }

    /// Hooks the functions that have been added, if it has not yet. That is as quick for all as for one.
    pub(super) fn start(&mut self) -> Result {
        // SAFETY: The probe is valid, and `&mut` keeps other changes out.
        to_result(unsafe { glue::iotracer_entry_probe_start(self.probe) })
    }

    /// Unhooks the function at `address`, if it is hooked.
    pub(super) fn remove(&mut self, address: usize) {
        // SAFETY: The probe is valid, and `&mut` keeps other changes out.
        unsafe { glue::iotracer_entry_probe_remove(self.probe, address) };
    }
}

impl<C> Drop for EntryProbe<C> {
    fn drop(&mut self) {
        // SAFETY: The probe is valid. ftrace waits for the handlers of an allocated
        // `ftrace_ops` before it returns from unregistering it.
        unsafe { glue::iotracer_entry_probe_free(self.probe) };
    }
}

// SAFETY: ftrace has a mutex, so any thread may change or unregister the probe. The context is `Send`.
unsafe impl<C: Send + Sync> Send for EntryProbe<C> {}

/// `MAX_FPROBE_DATA_SIZE`: the most that a [`CallProbe`] can keep from an entry to its return.
pub(super) const MAX_DATA_BYTES: usize = 15 * size_of::<usize>();

/// A function for a [`CallProbe`] to hook.
pub(super) struct CallTarget<C> {
    pub(super) function: usize,
    pub(super) begin: glue::BeginHandler,
    /// It is a `read_iter` or a `write_iter`, whose calls may be redirected.
    pub(super) may_redirect: bool,
    pub(super) context: C,
}

/// Handlers for the beginning and the end of some functions' calls.
///
/// A function is redirected where it can be, which is much cheaper, and else gets an fprobe.
///
/// # Invariants
///
/// Each probe that there is has been registered with pointers to the contexts in `targets`, which
/// therefore never changes.
pub(super) struct CallProbe<C> {
    redirect: Option<NonNull<glue::RedirectProbe>>,
    fprobe: Option<NonNull<glue::CallProbe>>,
    targets: KVec<CallTarget<C>>,
}

impl<C: Send + Sync> CallProbe<C> {
    /// Registers the handlers. `begin` need not run for a call that `filter` turns down. `end` runs
    /// only if `begin` returned true, and not if the probe is dropped in between. They share
    /// `data_size` bytes, aligned like a `u64`. The first targets are found soonest.
    ///
    /// # Safety
    ///
    /// A target's `begin`, and `end`, must be sound to call with a pointer to its context for its
    /// function. `end` must cope with the data, perhaps none, of a probe that was here in memory
    /// before. If the target `may_redirect`, its function must have the prototype of `read_iter`,
    /// `filter` must be sound to call for it, and its `begin` must not use the registers.
    pub(super) unsafe fn new(
        targets: KVec<CallTarget<C>>,
        data_size: usize,
        filter: glue::FilterHandler,
        end: glue::EndHandler,
    ) -> Result<Self> {
        // INVARIANT: Moving this does not move the contexts.
        let mut probe = Self { redirect: None, fprobe: None, targets };
        let raw = probe.raw_targets(|target| target.may_redirect)?;
        // SAFETY: `raw` has so many targets, which are copied. The caller vouches for the handlers and
        // for the prototype, and the contexts stay in their allocation as long as the probe lives.
        let redirect = from_err_ptr(unsafe {
            glue::iotracer_redirect_probe_new(raw.as_ptr(), raw.len(), data_size, filter, end)
        });
        probe.redirect = redirect.ok().and_then(NonNull::new);

        let raw = probe.raw_targets(|target| !target.may_redirect || probe.redirect.is_none())?;
        if !raw.is_empty() {
            // SAFETY: `raw` has so many targets, which are copied. The caller vouches for `begin` and
            // `end`, and the contexts outlive the fprobe.
            probe.fprobe = NonNull::new(from_err_ptr(unsafe {
                glue::iotracer_call_probe_new(raw.as_ptr(), raw.len(), data_size, end)
            })?);
        }
        Ok(probe)
    }

    fn raw_targets(
        &self,
        wanted: impl Fn(&CallTarget<C>) -> bool,
    ) -> Result<KVec<glue::CallTarget>> {
        let mut raw = KVec::new();
        for target in self.targets.iter().filter(|target| wanted(target)) {
            let (address, context) = (target.function, (&raw const target.context).cast());
            raw.push(glue::CallTarget { address, begin: target.begin, context }, GFP_KERNEL)?;
        }
        Ok(raw)
    }

    /// The functions that are hooked.
    pub(super) fn functions(&self) -> impl Iterator<Item = usize> + '_ {
        self.targets.iter().map(|target| target.function)
    }

    /// The calls that the kernel had no room to follow.
    pub(super) fn missed(&self) -> u64 {
        // SAFETY: The fprobe is registered.
        self.fprobe.map_or(0, |it| unsafe { glue::iotracer_call_probe_missed(it.as_ptr()) as u64 })
    }
}

impl<C> Drop for CallProbe<C> {
    fn drop(&mut self) {
        if let Some(redirect) = self.redirect {
            // SAFETY: It is registered. This waits for running handlers, and lets no more run.
            unsafe { glue::iotracer_redirect_probe_free(redirect.as_ptr()) };
        }
        if let Some(fprobe) = self.fprobe {
            // SAFETY: It is registered. `unregister_fprobe` waits for running handlers.
            unsafe { glue::iotracer_call_probe_free(fprobe.as_ptr()) };
        }
    }
}

// SAFETY: Neither probe is tied to the thread that registered it, and the contexts are `Send`.
unsafe impl<C: Send + Sync> Send for CallProbe<C> {}

/// Waits, when it is dropped, until no task is left in the code of the redirections that have gone.
/// It must be the last thing that the module drops.
pub(crate) struct RedirectBarrier;

impl Drop for RedirectBarrier {
    fn drop(&mut self) {
        // SAFETY: It only waits, and a module is dropped where it may sleep.
        unsafe { glue::iotracer_redirect_synchronize() };
    }
}

/// A handler's place on a tracepoint.
struct Attachment {
    name: &'static CStr,
    tracepoint: *mut bindings::tracepoint,
    thunk: *mut c_void,
    target: KBox<glue::TracepointTarget>,
}

/// Handlers on some of the core kernel's tracepoints.
///
/// # Invariants
///
/// Each attachment's `thunk` is registered on its `tracepoint`, with its `target` as the data, whose
/// context is `context`.
pub(super) struct TracepointProbe<C> {
    attachments: KVec<Attachment>,
    context: Arc<C>,
}

impl Attachment {
    fn data(&self) -> *mut c_void {
        (&raw const *self.target).cast_mut().cast()
    }
}

impl<C: Send + Sync> TracepointProbe<C> {
    /// Hooks nothing yet.
    pub(super) fn new(context: Arc<C>) -> Self {
        Self { attachments: KVec::new(), context }
    }

    /// Hooks one more tracepoint. Fails with `ENOENT` unless the kernel and `probes.c` both have it.
    ///
    /// # Safety
    ///
    /// `handler` must be sound to call with a pointer to a `C` and the tracepoint's arguments.
    pub(super) unsafe fn add(
        &mut self,
        name: &'static CStr,
        handler: glue::EntryHandler,
    ) -> Result {
        // SAFETY: `name` is a C string.
        let thunk = unsafe { glue::iotracer_tracepoint_thunk(name.as_char_ptr()) };
        let tracepoint = find_tracepoint(name).filter(|_| !thunk.is_null()).ok_or(ENOENT)?;
        let context = Arc::as_ptr(&self.context).cast();
        let target = KBox::new(glue::TracepointTarget { handler, context }, GFP_KERNEL)?;
        let attachment = Attachment { name, tracepoint, thunk, target };
        // Nothing may fail once it is registered.
        self.attachments.reserve(1, GFP_KERNEL)?;
        // SAFETY: The thunk has the tracepoint's type and takes a target, which lives as long as the
        // registration. The caller vouches for `handler`.
        to_result(unsafe {
            bindings::tracepoint_probe_register(tracepoint, thunk, attachment.data())
        })?;
        Ok(self.attachments.push(attachment, GFP_KERNEL)?)
    }

    /// The tracepoints that are hooked.
    pub(super) fn names(&self) -> impl Iterator<Item = &'static CStr> + '_ {
        self.attachments.iter().map(|attachment| attachment.name)
    }
}

impl<C> Drop for TracepointProbe<C> {
    fn drop(&mut self) {
        for attachment @ &Attachment { tracepoint, thunk, .. } in &self.attachments {
            // SAFETY: This is the registration that `add` made.
            unsafe { bindings::tracepoint_probe_unregister(tracepoint, thunk, attachment.data()) };
        }
        // SAFETY: It only waits, and a probe is dropped where it may sleep.
        unsafe { glue::iotracer_tracepoint_synchronize() };
    }
}

// SAFETY: Tracepoints are static and have a mutex, so any thread may unregister. The context is `Send`.
unsafe impl<C: Send + Sync> Send for TracepointProbe<C> {}

fn find_tracepoint(name: &CStr) -> Option<*mut bindings::tracepoint> {
    type Search<'a> = (&'a CStr, Option<*mut bindings::tracepoint>);

    /// # Safety
    ///
    /// `tracepoint` is valid and `search` is the only pointer in use to a `Search`.
    unsafe extern "C" fn compare(tracepoint: *mut bindings::tracepoint, search: *mut c_void) {
        // SAFETY: `find_tracepoint` has lent its `Search`, and does not touch it meanwhile.
        let search = unsafe { &mut *search.cast::<Search<'_>>() };
        // SAFETY: The core kernel's tracepoints are static, and each one's name is a C string.
        let name = unsafe { CStr::from_char_ptr((*tracepoint).name) };
        if name == search.0 {
            search.1 = Some(tracepoint);
        }
    }

    let mut search: Search<'_> = (name, None);
    // SAFETY: `compare` is called only before this returns, with valid tracepoints.
    unsafe { bindings::for_each_kernel_tracepoint(Some(compare), (&raw mut search).cast()) };
    search.1
}
