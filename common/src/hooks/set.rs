// SPDX-License-Identifier: GPL-2.0-or-later

//! A set of addresses without a lock.

use super::{AtomicWord, abi::PidTgid, mix};

/// A thread's number in a [`Set`], which ignores the lowest bit in choosing a bucket.
#[inline(always)]
pub(super) fn thread_entry(thread: PidTgid) -> u64 {
    thread.0 << 1
}

/// Numbers other than 0, in `BUCKETS` buckets of `WAYS` each. `BUCKETS` is a power of two.
///
/// Several CPUs may use it at once, as long as only one at a time inserts or takes any one number.
#[repr(C, align(64))]
pub struct Set<W, const WAYS: usize, const BUCKETS: usize>([[W; WAYS]; BUCKETS]);

impl<W: AtomicWord, const WAYS: usize, const BUCKETS: usize> Set<W, WAYS, BUCKETS> {
    #[inline(always)]
    fn index(number: u64) -> usize {
        (mix(number >> 1) >> (64 - BUCKETS.ilog2())) as usize
    }

    #[inline(always)]
    fn bucket(&self, number: u64) -> &[W; WAYS] {
        &self.0[Self::index(number)]
    }

    /// The first slot of a `number` other than 0, of the `WAYS * BUCKETS` that there are.
    #[inline(always)]
    pub fn place(&self, number: u64) -> Option<usize> {
        // The module's compiler would make a call of `position`.
        for (way, slot) in self.bucket(number).iter().enumerate() {
            if slot.load() == number {
                return Some(Self::index(number).wrapping_mul(WAYS).wrapping_add(way));
            }
        }
        None
    }

    /// Takes out the number in a slot.
    #[inline(always)]
    pub fn vacate(&self, place: usize) {
        self.0[place / WAYS % BUCKETS][place % WAYS].store(0);
    }

    /// Whether `number` is in the set.
    #[inline(always)]
    pub fn contains(&self, number: u64) -> bool {
        number != 0 && self.bucket(number).iter().any(|slot| slot.load() == number)
    }

    /// Adds `number`, even if it is there already. Returns false if there is no room.
    #[inline(always)]
    pub fn push(&self, number: u64) -> bool {
        const { assert!(WAYS <= 8) };
        let bucket = self.bucket(number);
        let claim =
            |way: usize| bucket.get(way).is_some_and(|s| s.load() == 0 && s.cmpxchg(0, number));
        // A loop here can come out in a shape that the verifier of 6.1 refuses.
        claim(0) || claim(1) || claim(2) || claim(3) || claim(4) || claim(5) || claim(6) || claim(7)
    }

    /// Adds `number`, unless it is there already. Returns false if there is no room.
    #[inline(always)]
    pub fn insert(&self, number: u64) -> bool {
        self.contains(number) || self.push(number)
    }

    /// Takes out an even `number` other than 0, or the odd one after it, and returns which.
    #[inline(always)]
    pub fn take(&self, number: u64) -> Option<u64> {
        self.bucket(number).iter().find_map(|slot| {
            let found = slot.load();
            (found & !1 == number).then(|| {
                slot.store(0);
                found
            })
        })
    }
}
