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
        ring::{
            DATA, HEAD, LOST, Loss, MAX_RECORD_WORDS, POSITION_MASK, STACK_CHUNK,
            STACK_CHUNK_WORDS, TAIL, header,
        },
    },
    cold_path,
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
    /// Copies [`STACK_CHUNK_BYTES`](super::abi::ring::STACK_CHUNK_BYTES) of the running thread's memory at `address` to the data of the
    /// stack chunk at `position`. Returns false if that would fault.
    #[inline(always)]
    fn copy_from_user(&self, _position: u64, _address: u64) -> bool {
        false
    }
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

/// Writes a record that only adds to what is known of events, and must not take their room.
#[inline(always)]
pub(super) fn optional<F: Encode>(k: impl Kernel, record: impl FnOnce() -> F) -> bool {
    write(k, record, 4, None)
}

/// Writes a chunk of the running thread's stack. Returns whether that memory is there, or nothing if
/// the ring has no room to spare.
#[inline(always)]
pub(super) fn copy_stack(k: impl Kernel, address: u64) -> Option<bool> {
    let ring = k.ring()?;
    let position = reserve(k, &ring, STACK_CHUNK_WORDS, 4)?;
    let (slots, is_there) = (ring.record(position), ring.copy_from_user(position, address));
    slots[2].store(k.thread().0);
    slots[3].store(if is_there { address } else { 0 });
    slots[0].xchg(header(position, k.constant(Constant::Salt), STACK_CHUNK, STACK_CHUNK_WORDS));
    Some(is_there)
}

/// Takes the last record out of the ring, if the head is still `head`, the record is of that kind and
/// length, and its time and first two fields pass `test`. Returns whether it has.
///
/// User space changes the head before it reads. So if moving that back succeeds, it has not seen the
/// record. Until then the header is spoiled, lest it pass for that of the next record in this place.
#[inline(always)]
pub(super) fn take_back(
    k: impl Kernel,
    head: u64,
    (kind, words): (u8, usize),
    test: impl FnOnce(u64, [u64; 2]) -> bool,
) -> bool {
    let Some(ring) = k.ring() else { return false };
    let position = head.wrapping_sub(words as u64);
    let (slots, valid) =
        (ring.record(position), header(position, k.constant(Constant::Salt), kind, words));
    // The bits that user space changes come round again, but by then it has moved the tail.
    if ring.control()[HEAD].load() != head
        || ring.control()[TAIL].load() == head & POSITION_MASK
        || !test(slots[1].load(), [slots[2].load(), slots[3].load()])
        || !slots[0].cmpxchg(valid, !valid)
    {
        return false;
    }
    let is_taken = ring.control()[HEAD].cmpxchg(head, position);
    if !is_taken {
        slots[0].cmpxchg(!valid, valid);
    }
    is_taken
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
    let Some(position) = reserve(k, &ring, F::WORDS, eighths) else {
        if let Some(loss) = loss {
            ring.control()[LOST + loss as usize].atomic_add(1);
        }
        return false;
    };
    let slots = ring.record(position);
    record().write(|index, field| slots[index % MAX_RECORD_WORDS].store(field));
    slots[0].xchg(header(position, k.constant(Constant::Salt), F::KIND, F::WORDS));
    true
}

/// Takes so many words if that leaves the ring no more than `eighths` full, and stamps them with the
/// time. Returns their position.
#[inline(always)]
fn reserve(k: impl Kernel, ring: &impl Ring, words: usize, eighths: u64) -> Option<u64> {
    let control = ring.control();
    for _ in 0..ATTEMPTS {
        // A tail that is read first is never ahead of the head.
        let tail = control[TAIL].load();
        let head = control[HEAD].load();
        let next = head.wrapping_add(words as u64);
        if next.wrapping_sub(tail) & POSITION_MASK > (k.constant(Constant::RingMask) >> 3) * eighths
        {
            cold_path();
            break;
        }
        let time_ns = k.now();
        if control[HEAD].cmpxchg(head, next) {
            ring.record(head)[1].store(time_ns);
            return Some(head);
        }
        cold_path();
    }
    None
}
