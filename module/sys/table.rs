// SPDX-License-Identifier: GPL-2.0-or-later

//! A fixed-size hash table for hooks, keyed by kernel addresses.
//!
//! Each key has two buckets and goes into the emptier one, which keeps buckets from overflowing
//! until the table is well over half full. A bucket also has a small Bloom filter of its keys, so
//! looking for a key that is not there nearly always takes two loads and no lock.

use super::irq_lock::{IrqLock, new_irq_lock};
use crate::common::tree::pairing::Full;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::prelude::*;

const SLOTS_PER_BUCKET: usize = 8;

/// A table that may hold several values for one key. Values are dropped in atomic context.
pub(crate) struct Table<V> {
    /// Their number is a power of two.
    buckets: Pin<KVBox<[Bucket<V>]>>,
}

#[pin_data]
struct Bucket<V> {
    /// The union of the [`signature`]s of the keys in `slots`. It changes under their lock.
    ///
    /// No C code touches it, so it is Rust's own atomic: the kernel crate's is a call into C.
    filter: AtomicU64,
    #[pin]
    slots: IrqLock<Slots<V>>,
}

struct Slots<V> {
    /// The key of each value, and 0 where there is none.
    keys: [u64; SLOTS_PER_BUCKET],
    values: [Option<V>; SLOTS_PER_BUCKET],
}

/// Mixes an address so that every part of the result depends on it.
fn hash(key: u64) -> u64 {
    let product = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ (product >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn signature(hash: u64) -> u64 {
    (1 << (hash >> 58)) | (1 << ((hash >> 52) & 63))
}

impl<V: Unpin> Table<V> {
    /// A table with `slots` slots, rounded up. Expect it to hold half as many values.
    pub(crate) fn new(slots: usize) -> Result<Self> {
        let bucket = |_| {
            try_pin_init!(Bucket {
                filter: AtomicU64::new(0),
                slots <- new_irq_lock!(Slots {
                    keys: [0; SLOTS_PER_BUCKET],
                    values: [const { None }; SLOTS_PER_BUCKET],
                }),
            })
        };
        let count = slots.div_ceil(SLOTS_PER_BUCKET).next_power_of_two().max(2);
        Ok(Self { buckets: KVBox::pin_slice(bucket, count, GFP_KERNEL)? })
    }

    /// The two buckets, which always differ.
    #[inline(always)]
    fn buckets_of(&self, hash: u64) -> [&Bucket<V>; 2] {
        let first = (hash >> 36) as usize;
        let second = first ^ ((hash >> 20) as usize | 1);
        [first, second].map(|index| &self.buckets[index & (self.buckets.len() - 1)])
    }

    /// False if `key` is certainly not in the table.
    #[inline(always)]
    pub(crate) fn may_contain(&self, key: u64) -> bool {
        let hash = hash(key);
        let [first, second] = self.buckets_of(hash);
        first.may_contain(hash) || second.may_contain(hash)
    }

    pub(crate) fn insert(&self, key: u64, value: V) -> Result<(), Full> {
        let hash = hash(key);
        let mut buckets = self.buckets_of(hash);
        let [first, second] = buckets.map(|bucket| bucket.filter.load(Relaxed).count_ones());
        if first > second {
            buckets.reverse();
        }
        for bucket in buckets {
            let mut slots = bucket.slots.lock();
            if let Some(free) = slots.keys.iter().position(|&key| key == 0) {
                slots.keys[free] = key;
                slots.values[free] = Some(value);
                bucket.filter.store(bucket.filter.load(Relaxed) | signature(hash), Relaxed);
                return Ok(());
            }
        }
        Err(Full)
    }

    /// Calls `visitor`, under a lock, with each value of `key`. It may take the value out.
    #[inline(always)]
    pub(crate) fn visit(&self, key: u64, mut visitor: impl FnMut(&mut Option<V>)) {
        let hash = hash(key);
        let [first, second] = self.buckets_of(hash);
        if first.may_contain(hash) {
            first.visit(|candidate| candidate == key, &mut visitor);
        }
        if second.may_contain(hash) {
            second.visit(|candidate| candidate == key, &mut visitor);
        }
    }

    /// Calls `visitor`, under a lock, with each value of `key`.
    #[inline]
    pub(crate) fn for_each(&self, key: u64, mut visitor: impl FnMut(&mut V)) {
        self.visit(key, |value| value.iter_mut().for_each(&mut visitor));
    }

    /// Drops every value that is `unwanted`, whatever its key.
    pub(crate) fn purge(&self, unwanted: impl Fn(&V) -> bool) {
        for bucket in self.buckets.iter().filter(|bucket| bucket.filter.load(Relaxed) != 0) {
            bucket.visit(|key| key != 0, &mut |value| drop(value.take_if(|value| unwanted(value))));
        }
    }
}

impl<V: Unpin> Bucket<V> {
    #[inline(always)]
    fn may_contain(&self, hash: u64) -> bool {
        self.filter.load(Relaxed) & signature(hash) == signature(hash)
    }

    /// It is kept out of line, so that a hook which finds nothing needs few registers.
    #[inline(never)]
    fn visit(&self, matches: impl Fn(u64) -> bool, visitor: &mut impl FnMut(&mut Option<V>)) {
        let mut slots = self.slots.lock();
        let Slots { keys, values } = &mut *slots;
        let mut removed = false;
        for (key, value) in keys.iter_mut().zip(values).filter(|(key, _)| matches(**key)) {
            visitor(value);
            if value.is_none() {
                *key = 0;
                removed = true;
            }
        }
        if removed {
            let signatures = keys.iter().filter(|&&key| key != 0).map(|&key| signature(hash(key)));
            self.filter.store(signatures.fold(0, |filter, bits| filter | bits), Relaxed);
        }
    }
}
