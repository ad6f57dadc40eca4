// SPDX-License-Identifier: GPL-2.0-or-later

//! Matching a call's return with its entry.

use crate::kernel::{BPF, Cell, Context, scalar};
use iotracer_common::{
    abi::{CallKind, ring::Loss},
    hooks::{
        Arguments, Memory,
        calls::{self, Moved, Pending},
        layout::KI_POS,
        ring,
        set::Set,
        types::Kiocb,
    },
};

/// The frames of the calls whose return is awaited, plus 1 if the call is busy. The programs at a
/// call's entry and return get their arguments at the same place on the stack.
// SAFETY: A set is all `Cell`s, which may be 0.
static FRAMES: Set<Cell, 4, { 1 << 14 }> = unsafe { core::mem::zeroed() };

#[inline(always)]
fn take(frame: u64) -> Option<Pending> {
    FRAMES.take(frame).map(|entry| Pending { busy: entry & 1 != 0 })
}

/// Runs the hook at a call's entry, and sees to it that the return is passed on if it wants that.
#[inline(always)]
pub fn enter(context: &Context, kind: CallKind) {
    let frame = scalar(context.0 as u64);
    if kind.has_return()
        && let Some(skipped) = take(frame)
    {
        calls::abandon(BPF, skipped);
    }
    if let Some(pending) = calls::on_entry(BPF, kind, frame, context)
        && kind.has_return()
        && !FRAMES.push(frame | u64::from(pending.busy))
    {
        calls::abandon(BPF, pending);
        ring::lose(BPF, Loss::Table);
    }
}

/// Runs the hooks at a call's return.
#[inline(always)]
pub fn leave(context: &Context, kind: CallKind) {
    if kind.is_rename_or_link() {
        calls::on_moved(BPF, Moved::of(BPF, kind, |index| context.word(index)));
    }
    let frame = scalar(context.0 as u64);
    let Some(pending) = take(frame) else { return };
    let result = context.result().unwrap_or(0);
    // The kiocb of a call that was queued may be gone, but then its position is not used.
    let position =
        if kind == CallKind::Write { BPF.load(context.trusted::<Kiocb>(0), KI_POS) } else { 0 };
    calls::on_return(BPF, pending, frame, result, position);
}
