// SPDX-License-Identifier: GPL-2.0-or-later

//! The instructions that the loader [completes](iotracer_common::abi::relocation).
//!
//! An operand of inline assembly must be a `const`, which an index is only after inlining. So there is
//! an instruction for every index, and the optimizer keeps the one that is meant.

use core::arch::asm;
use iotracer_common::{
    abi::relocation::{IMMEDIATE, INDICES, OFFSET, ROLE},
    hooks::layout::Layout,
};

const _: () = assert!(INDICES == 12 * 16 && Layout::UNKNOWN.0.len() <= ROLE);

/// Calls `$function::<INDEX>` for the value of `$index`.
macro_rules! with_index {
    ($index:expr, $function:ident $arguments:tt) => {
        with_index!(@rows $index, $function $arguments, 0 1 2 3 4 5 6 7 8 9 10 11)
    };
    (@rows $index:expr, $function:ident $arguments:tt, $($row:literal)*) => {
        match $index / 16 {
            $($row => with_index!(@columns $index, $function $arguments, $row,
                0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15),)*
            _ => 0,
        }
    };
    (@columns $index:expr, $function:ident $arguments:tt, $row:literal, $($column:literal)*) => {
        match $index % 16 {
            $($column => $function::<$row, $column> $arguments,)*
            _ => 0,
        }
    };
}

#[inline(always)]
fn immediate<const ROW: u64, const COLUMN: u64>() -> u64 {
    let value;
    // SAFETY: It only sets the register. It is not `pure`, so that the compiler does not keep the
    // value on the stack, where there is little room.
    unsafe {
        asm!("{} = {} ll", out(reg) value, const IMMEDIATE + 16 * ROW + COLUMN, options(nomem, nostack));
    }
    value
}

/// The number with that index.
#[inline(always)]
pub fn number(index: usize) -> u64 {
    with_index!(index, immediate())
}

macro_rules! loads {
    ($($name:ident: $instruction:literal),*) => {$(
        #[inline(always)]
        fn $name<const ROW: i16, const COLUMN: i16>(base: *const u8) -> u64 {
            let value;
            // SAFETY: The verifier checks that the structure has a field there.
            unsafe {
                asm!(
                    $instruction,
                    lateout(reg) value,
                    in(reg) base,
                    const -(OFFSET + 16 * ROW + COLUMN),
                    options(readonly, nostack),
                );
            }
            value
        }
    )*};
}

loads!(
    load_u8: "{} = *(u8 *)({} - {})",
    load_u16: "{} = *(u16 *)({} - {})",
    load_u32: "{} = *(u32 *)({} - {})",
    load_u64: "{} = *(u64 *)({} - {})"
);

/// Loads 1, 2, 4 or 8 bytes at the offset that has that index.
#[inline(always)]
pub fn load(base: *const u8, index: usize, bytes: u8) -> u64 {
    match bytes {
        1 => with_index!(index, load_u8(base)),
        2 => with_index!(index, load_u16(base)),
        4 => with_index!(index, load_u32(base)),
        _ => with_index!(index, load_u64(base)),
    }
}
