// SPDX-License-Identifier: GPL-2.0-or-later

//! The stand-ins for `sync(2)`, whose function clang leaves out of BTF on x86-64.
//!
//! The call begins by waking the flushers for [`Constant::ReasonSync`] and ends by waiting for the block
//! devices. Nothing else does either, and both are functions of other files, so they are not inlined.

use super::{
    Kernel,
    abi::CallKind,
    calls::{self, Pending},
    layout::Constant,
    ring,
    set::thread_entry,
};

/// The two hooks have no frame in common, but a system call is inside no other call.
const OUTERMOST_FRAME: u64 = u64::MAX;

/// The running thread's `sync`, if its beginning was written and its end has not been seen.
#[inline(always)]
fn take(k: impl Kernel) -> Option<Pending> {
    k.state().syncs.take(thread_entry(k.thread())).map(|_| Pending { busy: false })
}

/// The running thread wakes the flusher threads.
#[inline(always)]
pub fn on_waking_flushers(k: impl Kernel, reason: u32) {
    if u64::from(reason) != k.constant(Constant::ReasonSync) {
        return;
    }
    if let Some(skipped) = take(k) {
        calls::abandon(k, skipped);
    }
    if let Some(pending) = calls::on_call(k, CallKind::SyncAll, OUTERMOST_FRAME, |_| 0) {
        let has_room = k.state().syncs.push(thread_entry(k.thread()));
        ring::expect_room(k, has_room);
        if !has_room {
            calls::abandon(k, pending);
        }
    }
}

/// The running thread has begun to write every block device's cache out, or has waited for that.
#[inline(always)]
pub fn on_devices_synced(k: impl Kernel, has_waited: bool) {
    if let Some(pending) = has_waited.then(|| take(k)).flatten() {
        calls::on_return(k, pending, OUTERMOST_FRAME, 0, 0);
    }
}
