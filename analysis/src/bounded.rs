//! A map whose memory does not follow the number of files or processes in a trace.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{
    cmp::Reverse,
    hash::{BuildHasher, Hash},
};

/// The most entries of a map, unless it names another limit.
const MAX_ENTRIES: usize = 1 << 15;
/// The slots of the lookup cache.
const CACHE_SLOTS: usize = 1 << 11;

/// How much it matters that a value is not evicted. By default only its last use does.
pub(crate) trait Weight {
    fn weight(&self) -> u64 {
        0
    }
}

impl Weight for u64 {}
impl Weight for usize {}

/// When it is full it keeps the quarter of its entries that were used last and the heaviest
/// quarter, and evicts the rest. So a busy file stays, and so does a quiet one that is in use.
pub(crate) struct BoundedMap<K, V, const LIMIT: usize = MAX_ENTRIES> {
    entries: Vec<Entry<K, V>>,
    indexes: FxHashMap<K, u16>,
    /// A direct-mapped cache of `indexes`, since each event makes several lookups. A slot counts only
    /// if the entry at its index has the key, so nothing has to invalidate it.
    cache: Box<[u16; CACHE_SLOTS]>,
    /// Counts the uses of entries.
    clock: u64,
    has_evicted: bool,
}

struct Entry<K, V> {
    key: K,
    last_use: u64,
    value: V,
}

impl<K, V, const LIMIT: usize> Default for BoundedMap<K, V, LIMIT> {
    fn default() -> Self {
        const { assert!(LIMIT <= 1 << u16::BITS) };
        Self {
            entries: Vec::new(),
            indexes: FxHashMap::default(),
            cache: Box::new([0; CACHE_SLOTS]),
            clock: 0,
            has_evicted: false,
        }
    }
}

impl<K: Copy + Eq + Hash, V: Weight, const LIMIT: usize> BoundedMap<K, V, LIMIT> {
    /// The index of `key` if it is cached, or else the slot for it.
    #[inline(always)]
    fn cached(&self, key: K) -> Result<usize, usize> {
        let slot = FxBuildHasher.hash_one(key) as usize % CACHE_SLOTS;
        let index = usize::from(self.cache[slot]);
        match self.entries.get(index) {
            Some(entry) if entry.key == key => Ok(index),
            _ => Err(slot),
        }
    }

    #[inline(never)]
    fn find(&mut self, key: K, slot: usize) -> Option<usize> {
        self.cache[slot] = *self.indexes.get(&key)?;
        Some(self.cache[slot].into())
    }

    #[inline(always)]
    fn touch(&mut self, index: usize) -> &mut V {
        let entry = &mut self.entries[index];
        self.clock += 1;
        entry.last_use = self.clock;
        &mut entry.value
    }

    /// The value of `key`, which counts as a use.
    #[inline(always)]
    pub(crate) fn get(&mut self, key: K) -> Option<&mut V> {
        let index = match self.cached(key) {
            Ok(index) => index,
            Err(slot) => self.find(key, slot)?,
        };
        Some(self.touch(index))
    }

    /// The value of `key`, which does not count as a use.
    pub(crate) fn peek(&self, key: K) -> Option<&V> {
        Some(&self.entries[usize::from(*self.indexes.get(&key)?)].value)
    }

    /// The value of `key`, which is inserted if there is none. What is evicted for it is dropped.
    #[inline(always)]
    pub(crate) fn entry(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.entry_evicting(key, |_, _| {})
    }

    /// Like [`BoundedMap::entry`], but `evicted` gets what is evicted.
    #[inline(always)]
    pub(crate) fn entry_evicting(&mut self, key: K, evicted: impl FnMut(K, V)) -> &mut V
    where
        V: Default,
    {
        let index = match self.cached(key) {
            Ok(index) => index,
            Err(slot) => self.find_or_insert(key, slot, evicted),
        };
        self.touch(index)
    }

    #[inline(never)]
    fn find_or_insert(&mut self, key: K, slot: usize, evicted: impl FnMut(K, V)) -> usize
    where
        V: Default,
    {
        if self.entries.len() >= LIMIT && !self.indexes.contains_key(&key) {
            self.evict(evicted);
        }
        self.cache[slot] = *self.indexes.entry(key).or_insert_with(|| {
            self.entries.push(Entry { key, last_use: 0, value: V::default() });
            (self.entries.len() - 1) as u16
        });
        self.cache[slot].into()
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        let index = self.indexes.remove(&key)?;
        let entry = self.entries.swap_remove(index.into());
        if let Some(moved) = self.entries.get(usize::from(index)) {
            self.indexes.insert(moved.key, index);
        }
        Some(entry.value)
    }

    /// Evicts half of the entries, of which there must be some.
    pub(crate) fn evict(&mut self, mut evicted: impl FnMut(K, V)) {
        let quarter = self.entries.len() / 4;
        self.entries.select_nth_unstable_by_key(quarter, |entry| Reverse(entry.last_use));
        self.entries[quarter..].select_nth_unstable_by_key(quarter, |entry| {
            Reverse((entry.value.weight(), entry.last_use))
        });
        self.entries.drain(2 * quarter..).for_each(|entry| evicted(entry.key, entry.value));
        self.indexes.clear();
        self.indexes.extend(self.entries.iter().map(|entry| entry.key).zip(0..=u16::MAX));
        self.has_evicted = true;
    }

    pub(crate) fn has_evicted(&self) -> bool {
        self.has_evicted
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.entries.iter().map(|entry| (entry.key, &entry.value))
    }

    pub(crate) fn into_iter(self) -> impl Iterator<Item = (K, V)> {
        self.entries.into_iter().map(|entry| (entry.key, entry.value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Bytes(u64);

    impl Weight for Bytes {
        fn weight(&self) -> u64 {
            self.0
        }
    }

    #[test]
    fn the_heavy_and_the_recent_stay_and_nothing_is_lost() {
        let (mut map, mut evicted) = (BoundedMap::<u32, Bytes, 16>::default(), 0);
        let mut add = |key, size| map.entry_evicting(key, |_, old| evicted += old.0).0 += size;
        add(0, 5000);
        for key in 2..1002 {
            add(key, 1000);
            add(1, 1);
        }
        assert_eq!([0, 1].map(|key| map.remove(key).map(|size| size.0)), [Some(5000), Some(1000)]);
        assert!(map.has_evicted() && map.get(1001).is_some() && map.get(2).is_none());
        assert_eq!(evicted + map.into_iter().map(|(_, size)| size.0).sum::<u64>(), 1_000_000);
    }

    #[test]
    fn keys_that_share_a_cache_slot_or_are_moved_keep_their_values() {
        let mut map = BoundedMap::<u64, u64>::default();
        let keys = 0..4 * CACHE_SLOTS as u64;
        keys.clone().for_each(|key| *map.entry(key) = key + 1);
        for key in keys.clone().step_by(3) {
            assert_eq!(map.get(key).copied(), Some(key + 1));
            assert_eq!(map.remove(key), Some(key + 1));
        }
        keys.for_each(|key| assert_eq!(map.get(key).copied(), (key % 3 > 0).then_some(key + 1)));
    }
}
