// SPDX-License-Identifier: GPL-2.0-or-later

//! Reading the kernel's memory at any address.
//!
//! The helper for that takes about 90 instructions. From Linux 6.2 on, `bpf_rdonly_cast` makes a
//! pointer of a number at no cost, and a load through that gives 0 if it faults.

use crate::{kernel::scalar, relocation};
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use core::{ffi::c_void, mem};
use iotracer_common::abi::relocation::{CAST, CAST_TYPE};

#[inline(always)]
fn read_as<T: Into<u64>>(address: u64) -> u64 {
    // The verifier drops the way of reading that is not taken.
    let cast_type = relocation::number(CAST_TYPE) as u32;
    if cast_type != 0 {
        // SAFETY: A call of a number is how a program names a helper, and this is the prototype of
        // what the loader puts in its place.
        let cast =
            unsafe { mem::transmute::<usize, extern "C" fn(u64, u32) -> *const T>(CAST as usize) };
        // SAFETY: The structure has room for a `T`, and the kernel catches a fault.
        return unsafe { cast(address, cast_type).read_volatile() }.into();
    }
    by_helper::<T>(address)
}

#[inline(always)]
fn by_helper<T: Into<u64>>(address: u64) -> u64 {
    let mut value = mem::MaybeUninit::<T>::uninit();
    let (into, size) = (value.as_mut_ptr().cast(), size_of::<T>() as u32);
    // SAFETY: The helper fills all of `value`, with zeroes if the address is bad.
    unsafe {
        bpf_probe_read_kernel(into, size, address as *const c_void);
        value.assume_init().into()
    }
}

/// Declares global functions, which the verifier checks only once for each program.
macro_rules! readers {
    ($($name:ident: $type:ty),*) => {$(
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(address: u64) -> u64 {
            read_as::<$type>(address)
        }
    )*};
}

readers!(read_u8: u8, read_u16: u16, read_u32: u32, read_u64: u64);

/// Reads 1, 2, 4 or 8 bytes, or gives 0.
#[inline(always)]
pub fn read(address: u64, bytes: u8) -> u64 {
    // The compiler knows the range of each result, which the verifier has to be shown.
    match bytes {
        1 => u64::from(scalar(read_u8(address)) as u8),
        2 => u64::from(scalar(read_u16(address)) as u16),
        4 => u64::from(scalar(read_u32(address)) as u32),
        _ => read_u64(address),
    }
}

/// Likewise without a frame of its own, and so always by the helper. The verifier would take long to
/// drop one way of reading in each place.
#[inline(always)]
pub fn inlined(address: u64, bytes: u8) -> u64 {
    match bytes {
        1 => by_helper::<u8>(address),
        2 => by_helper::<u16>(address),
        4 => by_helper::<u32>(address),
        _ => by_helper::<u64>(address),
    }
}
