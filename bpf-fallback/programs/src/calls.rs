// SPDX-License-Identifier: GPL-2.0-or-later

//! What the programs at a call's entry and return do.

use crate::{
    kernel::{BPF, Cell, Context, scalar},
    spares::{claim, is_alone},
};
use core::{ffi::c_void, mem};
use iotracer_common::{
    abi::{
        CallKind,
        relocation::{SESSION_COOKIE, SESSION_IS_RETURN},
    },
    hooks::{
        Arguments,
        calls::{self, Moved},
        returns::Returns,
    },
};

// SAFETY: It is all `Cell`s, which may be 0.
static RETURNS: Returns<Cell> = unsafe { mem::zeroed() };

/// The programs at a call's entry and return get their arguments at the same place on the stack.
#[inline(always)]
fn frame(context: &Context) -> u64 {
    scalar(context.0 as u64)
}

/// A call is entered. Gives true if its return is known to be of no interest.
#[inline(always)]
pub fn enter(context: &Context, kind: CallKind) -> bool {
    claim(frame(context), true) && !RETURNS.enter(BPF, kind, frame(context), context)
}

/// A call returns. `may_have_begun` is false if this program is known to have missed its entry.
#[inline(always)]
pub fn leave(context: &Context, kind: CallKind, may_have_begun: bool) {
    // It does no harm if both copies do this.
    if kind.is_rename_or_link() {
        calls::on_moved(BPF, Moved::of(BPF, kind, |index| context.word(index)));
    }
    if claim(frame(context), may_have_begun) {
        RETURNS.leave(BPF, kind, frame(context), context);
    }
}

/// Calls the kernel's function that the loader puts in the place of that helper.
#[inline(always)]
fn ask<T>(helper: i32, context: &Context) -> T {
    // SAFETY: A call of a number is how a program names a helper, and the verifier checks its use.
    unsafe { mem::transmute::<usize, extern "C" fn(*mut c_void) -> T>(helper as usize)(context.0) }
}

/// A call is entered or returns, in a program that is attached to both. The kernel gives each call a
/// cookie of its own.
#[inline(always)]
pub fn session(context: &Context, kind: CallKind) {
    // The kernel clears the cookie, so that is what it holds if the entry was skipped.
    const MISSED: u64 = 0;
    const ENTERED: u64 = 1;
    const SETTLED: u64 = 2;
    let cookie = || ask::<*mut u64>(SESSION_COOKIE, context);
    if ask::<u64>(SESSION_IS_RETURN, context) == 0 {
        let is_settled = enter(context, kind) && !kind.is_rename_or_link() && is_alone();
        // SAFETY: The cookie is a word in the trampoline's frame, and this program's to write.
        return unsafe { cookie().write_volatile(if is_settled { SETTLED } else { ENTERED }) };
    }
    // SAFETY: The trampoline's frame lasts until after this program.
    match unsafe { cookie().read_volatile() } {
        SETTLED => {}
        cookie => leave(context, kind, cookie != MISSED),
    }
}
