// SPDX-License-Identifier: GPL-2.0-or-later

//! The writing end of the rings.
//!
//! A writer can be interrupted or preempted by another on the same ring. It reads the clock between
//! reading the head and moving it, so the records of a ring are in order of time all the same.
//! User space can write to the whole ring, so nothing read from it is trusted as an index.

use super::{
    AtomicWord, Kernel,
    abi::{
        Encode,
        ring::{DATA, HEAD, LOST, Loss, MAX_RECORD_WORDS, POSITION_MASK, TAIL, header},
    },
    layout::Constant,
};

const ATTEMPTS: usize = 4;

/// One CPU's ring.
pub trait Ring {
    /// A shared word.
    type Word: AtomicWord;

    /// The words before the data.
    fn control(&self) -> &[Self::Word; DATA];
    /// The words from `position` on, which is taken modulo the ring's size.
    fn record(&self, position: u64) -> &[Self::Word; MAX_RECORD_WORDS];
}

// A record is made only once it has its place, so that its fields go straight there.

/// Writes the record that begins an event, or counts that event as lost.
#[inline(always)]
pub fn begin<F: Encode>(k: impl Kernel, record: impl FnOnce() -> F) -> bool {
    // The last quarter is kept for the ends of what has begun.
    write(k, record, 6, Some(Loss::Buffer))
}

/// Writes a record that the next event needs. If it fails, that event is the one that is counted.
#[inline(always)]
pub fn describe(k: impl Kernel, record: impl Encode) -> bool {
    write(k, || record, 7, None)
}

/// Writes a record about an event that has begun, or counts it as lost.
#[inline(always)]
pub fn end<F: Encode>(k: impl Kernel, record: impl FnOnce() -> F) {
    write(k, record, 8, Some(Loss::Ending));
}

/// Counts a loss.
#[inline(always)]
pub fn lose(k: impl Kernel, loss: Loss) {
    if let Some(ring) = k.ring() {
        ring.control()[LOST + loss as usize].atomic_add(1);
    }
}

/// Counts a loss unless a table `had_room`.
#[inline(always)]
pub(super) fn expect_room(k: impl Kernel, had_room: bool) {
    if !had_room {
        lose(k, Loss::Table);
    }
}

/// Writes a record if that leaves the ring no more than `eighths` full.
#[inline(always)]
fn write<F: Encode>(
    k: impl Kernel,
    record: impl FnOnce() -> F,
    eighths: u64,
    loss: Option<Loss>,
) -> bool {
    let Some(ring) = k.ring() else { return false };
    let (control, words) = (ring.control(), F::WORDS as u64);
    for _ in 0..ATTEMPTS {
        // A tail that is read first is never ahead of the head.
        let tail = control[TAIL].load();
        let head = control[HEAD].load();
        let next = head.wrapping_add(words);
        if next.wrapping_sub(tail) & POSITION_MASK > (k.constant(Constant::RingMask) >> 3) * eighths
        {
            break;
        }
        let time_ns = k.now();
        if control[HEAD].cmpxchg(head, next) {
            let slots = ring.record(head);
            slots[1].store(time_ns);
            record().write(|index, field| slots[index % MAX_RECORD_WORDS].store(field));
            slots[0].xchg(header(head, k.constant(Constant::Salt), F::KIND, F::WORDS));
            return true;
        }
    }
    if let Some(loss) = loss {
        control[LOST + loss as usize].atomic_add(1);
    }
    false
}
