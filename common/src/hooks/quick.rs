// SPDX-License-Identifier: GPL-2.0-or-later

//! Dropping the reads and writes that turn out to be quick and to succeed, and the calls by name that
//! turn out to be on no watched file.
//!
//! A call's beginning has to be written at once, since the call may never end. If nothing has followed
//! it in the ring by the call's return, and user space has not looked since, it is taken back.

use super::{
    AtomicWord, Kernel,
    abi::{Begin, Encode, ring::HEAD},
    ring::{self, Ring},
    state::ThreadSlot,
};

/// The running thread is about to write the beginning of a call that may be dropped.
///
/// The head has to be read first. One that is read afterwards may be from after user space has looked,
/// and would then let a record be taken back that has been consumed.
#[inline(always)]
pub(super) fn prepare_begin(k: impl Kernel) {
    if let Some(ring) = k.ring() {
        let head = ring.control()[HEAD].load().wrapping_add(Begin::WORDS as u64);
        ThreadSlot::current(&k).after_begin.store(head);
    }
}

/// The running thread's call at `frame` returns. Gives whether it has been dropped. That of
/// one that `is_by_name` depends on neither its result nor its time.
#[inline(always)]
pub(super) fn take_back(k: impl Kernel, frame: u64, result: u64, is_by_name: bool) -> bool {
    let slot = &ThreadSlot::current(&k).after_begin;
    let head = slot.load();
    slot.store(0);
    // The slot may be another thread's, and the ring another CPU's.
    let is_quick = |time_ns: u64, [thread, own_frame]: [u64; 2]| {
        (thread, own_frame) == (k.thread().0, frame)
            && (is_by_name || k.now().wrapping_sub(time_ns) < k.state().min_duration_ns.load())
    };
    head != 0
        && (is_by_name || (result as i64) >= 0)
        && ring::take_back(k, head, (Begin::KIND, Begin::WORDS), is_quick)
}
