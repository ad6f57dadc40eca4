// SPDX-License-Identifier: GPL-2.0-or-later

//! The kernel's three ways of being called back: at a function's entry, around a function, and at
//! a tracepoint.
//!
//! Each registration owns its context. Dropping it unregisters, waits for running handlers, and
//! only then lets go of the context. No handler may sleep.

use super::glue;
use kernel::{
    bindings,
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

/// The address of a kernel function, which may be a few bytes past its first instruction.
pub(super) fn find_function(name: &CStr) -> Result<usize> {
    let mut address = 0;
    // SAFETY: `name` is a C string and `address` is writable.
    to_result(unsafe { glue::iotracer_find_function(name.as_char_ptr(), &mut address) })?;
    Ok(address)
}

/// The name of the function at `address`, padded with NULs.
pub(super) fn function_name<const N: usize>(address: usize) -> [u8; N] {
    let mut name = [0; N];
    // SAFETY: `name` has that size, and the address is only looked up.
    unsafe { glue::iotracer_function_name(address, name.as_mut_ptr(), N) };
    name
}

/// A handler that gets a function's first, second and fourth argument.
///
/// # Invariants
///
/// `probe` is registered, with `_context` as its context.
pub(super) struct EntryProbe<C> {
    probe: *mut glue::EntryProbe,
    _context: Arc<C>,
}

impl<C: Send + Sync> EntryProbe<C> {
    /// Registers `handler`.
    ///
    /// # Safety
    ///
    /// `handler` must be sound to call with a pointer to a `C` and the arguments of the function at
    /// `address`.
    pub(super) unsafe fn new(
        address: usize,
        handler: glue::EntryHandler,
        context: Arc<C>,
    ) -> Result<Self> {
        // SAFETY: The caller vouches for `handler`, and the context lives as long as the probe.
        let probe = from_err_ptr(unsafe {
            glue::iotracer_entry_probe_new(address, handler, Arc::as_ptr(&context).cast())
        })?;
        Ok(Self { probe, _context: context })
    }
}

impl<C> Drop for EntryProbe<C> {
    fn drop(&mut self) {
        // SAFETY: The probe is registered. ftrace waits for the handlers of an allocated
        // `ftrace_ops` before it returns from unregistering it.
        unsafe { glue::iotracer_entry_probe_free(self.probe) };
    }
}

// SAFETY: Any thread may unregister a probe.
unsafe impl<C: Send + Sync> Send for EntryProbe<C> {}

/// Handlers for the beginning and the end of a function's calls.
///
/// # Invariants
///
/// `probe` is registered, with `context` as its context.
pub(super) struct CallProbe<C> {
    probe: *mut glue::CallProbe,
    context: KBox<C>,
}

impl<C: Send + Sync> CallProbe<C> {
    /// Registers the handlers. `end` runs only if `begin` returned true, and not if the probe is
    /// dropped in between. They share `data_size` bytes, aligned like a `u64`.
    ///
    /// # Safety
    ///
    /// The handlers must be sound to call with a pointer to a `C` for the function at `address`.
    /// `end` must cope with the data, perhaps none, of a probe that was here in memory before.
    pub(super) unsafe fn new(
        address: usize,
        data_size: usize,
        (begin, end): (glue::BeginHandler, glue::EndHandler),
        context: C,
    ) -> Result<Self> {
        let context = KBox::new(context, GFP_KERNEL)?;
        let pointer = (&raw const *context).cast();
        // SAFETY: The caller vouches for the handlers, and the context lives as long as the probe.
        let probe = from_err_ptr(unsafe {
            glue::iotracer_call_probe_new(address, data_size, begin, end, pointer)
        })?;
        Ok(Self { probe, context })
    }

    pub(super) fn context(&self) -> &C {
        &self.context
    }

    /// The calls that the kernel had no room to follow.
    pub(super) fn missed(&self) -> u64 {
        // SAFETY: The probe is registered.
        unsafe { glue::iotracer_call_probe_missed(self.probe) as u64 }
    }
}

impl<C> Drop for CallProbe<C> {
    fn drop(&mut self) {
        // SAFETY: The probe is registered. `unregister_fprobe` waits for running handlers.
        unsafe { glue::iotracer_call_probe_free(self.probe) };
    }
}

// SAFETY: Any thread may unregister a probe.
unsafe impl<C: Send + Sync> Send for CallProbe<C> {}

/// A handler on one of the core kernel's tracepoints.
///
/// # Invariants
///
/// `handler` is registered on `tracepoint`, with `context` as its data.
pub(super) struct TracepointProbe<C> {
    tracepoint: *mut bindings::tracepoint,
    handler: *mut c_void,
    context: Arc<C>,
}

impl<C: Send + Sync> TracepointProbe<C> {
    /// Registers `handler`, or fails with `ENOENT` if there is no such tracepoint.
    ///
    /// # Safety
    ///
    /// `handler` must be a C function that takes a pointer to a `C` and then the tracepoint's
    /// arguments.
    pub(super) unsafe fn new(name: &CStr, handler: *mut c_void, context: Arc<C>) -> Result<Self> {
        let tracepoint = find_tracepoint(name).ok_or(ENOENT)?;
        let data = Arc::as_ptr(&context).cast_mut().cast();
        // SAFETY: The caller vouches for `handler`, and the context lives as long as the probe.
        to_result(unsafe { bindings::tracepoint_probe_register(tracepoint, handler, data) })?;
        Ok(Self { tracepoint, handler, context })
    }
}

impl<C> Drop for TracepointProbe<C> {
    fn drop(&mut self) {
        let data = Arc::as_ptr(&self.context).cast_mut().cast();
        // SAFETY: This is the registration that `new` made.
        unsafe {
            bindings::tracepoint_probe_unregister(self.tracepoint, self.handler, data);
            glue::iotracer_tracepoint_synchronize();
        }
    }
}

// SAFETY: Any thread may unregister a probe.
unsafe impl<C: Send + Sync> Send for TracepointProbe<C> {}

fn find_tracepoint(name: &CStr) -> Option<*mut bindings::tracepoint> {
    type Search<'a> = (&'a CStr, Option<*mut bindings::tracepoint>);

    /// # Safety
    ///
    /// `tracepoint` is valid and `search` is the only pointer in use to a `Search`.
    unsafe extern "C" fn compare(tracepoint: *mut bindings::tracepoint, search: *mut c_void) {
        // SAFETY: As required above; a tracepoint's name is a C string.
        let (search, name) =
            unsafe { (&mut *search.cast::<Search<'_>>(), CStr::from_char_ptr((*tracepoint).name)) };
        if name == search.0 {
            search.1 = Some(tracepoint);
        }
    }

    let mut search: Search<'_> = (name, None);
    // SAFETY: `compare` is called only before this returns, with valid tracepoints.
    unsafe { bindings::for_each_kernel_tracepoint(Some(compare), (&raw mut search).cast()) };
    search.1
}
