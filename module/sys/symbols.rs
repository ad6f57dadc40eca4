// SPDX-License-Identifier: GPL-2.0-or-later

//! The kernel's functions, by name and by address.

use super::glue;
use kernel::{error::to_result, prelude::*};

/// Looks functions up. Dropping it takes a grace period, however many it has found.
///
/// # Invariants
///
/// Each pointer is from `iotracer_find_function`, and has not been forgotten.
#[derive(Default)]
pub(super) struct Symbols(KVec<*mut glue::Kprobe>);

impl Symbols {
    /// The address of a function, which may be a few bytes past its first instruction.
    pub(super) fn find(&mut self, name: &'static CStr) -> Result<usize> {
        let (mut address, mut probe) = (0, core::ptr::null_mut());
        // Nothing may fail once there is a probe.
        self.0.reserve(1, GFP_KERNEL)?;
        // SAFETY: `name` is a C string that outlives the probe, and the other two are writable.
        to_result(unsafe {
            glue::iotracer_find_function(name.as_char_ptr(), &mut address, &mut probe)
        })?;
        self.0.push(probe, GFP_KERNEL)?;
        Ok(address)
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        // SAFETY: These are so many probes of the invariant. Without any, it does nothing.
        unsafe { glue::iotracer_forget_functions(self.0.as_mut_ptr(), self.0.len() as c_int) };
    }
}

/// Whether two addresses are one function's. [`Symbols::find`] skips a landing pad for indirect calls.
#[inline(always)]
pub(super) fn is_same_function(one: usize, other: usize) -> bool {
    const LANDING_PAD_BYTES: usize = 4;
    one.abs_diff(other) <= LANDING_PAD_BYTES
}

/// The name of the function at `address`, padded with NULs.
pub(super) fn function_name<const N: usize>(address: usize) -> [u8; N] {
    let mut name = [0; N];
    // SAFETY: `name` has that size, and the address is only looked up.
    unsafe { glue::iotracer_function_name(address, name.as_mut_ptr(), N) };
    name
}
