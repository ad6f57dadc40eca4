// SPDX-License-Identifier: GPL-2.0-or-later

//! A set of addresses without a lock.

use super::{AtomicWord, abi::PidTgid, mix};

/// A thread's number in a [`Set`], which ignores the lowest bit in choosing a bucket.
#[inline(always)]
pub(super) fn thread_entry(thread: PidTgid) -> u64 {
    thread.0 << 1
}

/// What a slot holds once its number has been taken out. One that has never been used holds 0.
const VACATED: u64 = 1;

/// Numbers above 1, in `BUCKETS` buckets of `WAYS` each. `BUCKETS` is a power of two.
///
/// Several CPUs may use it at once, as long as only one at a time inserts or takes any one number.
/// A bucket fills from its first slot, so a search ends at the second if that has never been used.
#[repr(C, align(64))]
pub struct Set<W, const WAYS: usize, const BUCKETS: usize>([[W; WAYS]; BUCKETS]);

impl<W: AtomicWord, const WAYS: usize, const BUCKETS: usize> Set<W, WAYS, BUCKETS> {
    #[inline(always)]
    fn index(number: u64) -> usize {
        (mix(number >> 1) >> (64 - BUCKETS.ilog2())) as usize
    }

    #[inline(always)]
    fn slot(number: u64, way: usize) -> usize {
        Self::index(number).wrapping_mul(WAYS).wrapping_add(way)
    }

    #[inline(always)]
    fn bucket(&self, number: u64) -> &[W; WAYS] {
        &self.0[Self::index(number)]
    }

    /// Passes on the first slot of `number`'s bucket that `matches`: its way, itself and its content.
    #[inline(always)]
    fn find<T>(
        &self,
        number: u64,
        matches: impl Fn(u64) -> bool,
        found: impl FnOnce(usize, &W, u64) -> T,
    ) -> Option<T> {
        // The module's compiler would make a call of an iterator's own search.
        for (way, slot) in self.bucket(number).iter().enumerate() {
            let content = slot.load();
            if matches(content) {
                return Some(found(way, slot, content));
            }
            if way == 1 && content == 0 {
                break;
            }
        }
        None
    }

    /// The first slot of a `number` above 1, of the `WAYS * BUCKETS` that there are.
    #[inline(always)]
    pub fn place(&self, number: u64) -> Option<usize> {
        self.find(number, |content| content == number, |way, _, _| Self::slot(number, way))
    }

    /// Takes out the number in a slot.
    #[inline(always)]
    pub fn vacate(&self, place: usize) {
        self.0[place / WAYS % BUCKETS][place % WAYS].store(VACATED);
    }

    /// Whether `number` is in the set.
    #[inline(always)]
    pub fn contains(&self, number: u64) -> bool {
        number > VACATED && self.find(number, |content| content == number, |_, _, _| ()).is_some()
    }

    /// Adds `number`, even if it is there already. Returns its slot, if there is room.
    #[inline(always)]
    pub fn claim(&self, number: u64) -> Option<usize> {
        const { assert!(WAYS <= 8) };
        let bucket = self.bucket(number);
        // A loop here can come out in a shape that the verifier of 6.1 refuses.
        macro_rules! try_ways {
            ($($way:literal)*) => {$(
                if let Some(slot) = bucket.get($way) {
                    let content = slot.load();
                    if content <= VACATED && slot.cmpxchg(content, number) {
                        return Some(Self::slot(number, $way));
                    }
                }
            )*};
        }
        try_ways!(0 1 2 3 4 5 6 7);
        None
    }

    /// Likewise, but only says whether there was room.
    #[inline(always)]
    pub fn push(&self, number: u64) -> bool {
        self.claim(number).is_some()
    }

    /// Adds `number`, unless it is there already. Returns false if there is no room.
    #[inline(always)]
    pub fn insert(&self, number: u64) -> bool {
        self.contains(number) || self.push(number)
    }

    /// Takes out an even `number` other than 0, or the odd one after it, and returns which.
    #[inline(always)]
    pub fn take(&self, number: u64) -> Option<u64> {
        let take = |_, slot: &W, content| {
            slot.store(VACATED);
            content
        };
        self.find(number, |content| content & !1 == number, take)
    }
}
