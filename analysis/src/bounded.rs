//! A map whose memory does not follow the number of files or processes in a trace.

use rustc_hash::FxHashMap;
use std::{cmp::Reverse, hash::Hash};

/// The most entries of a map, unless it names another limit.
pub(crate) const MAX_ENTRIES: usize = 1 << 15;

/// How much it matters that a value stays.
pub(crate) trait Weight {
    fn weight(&self) -> u64 {
        0
    }
}

impl Weight for u64 {}
impl Weight for usize {}

/// When it is full it keeps the quarter of its entries that were used last and the heaviest
/// quarter, and evicts the rest. So a busy file stays, and so does a quiet one that is in use.
pub(crate) struct Bounded<K, V, const LIMIT: usize = MAX_ENTRIES> {
    places: FxHashMap<K, u32>,
    entries: Vec<Entry<K, V>>,
    /// Counts the uses of entries.
    clock: u64,
    has_evicted: bool,
}

struct Entry<K, V> {
    key: K,
    used: u64,
    value: V,
}

impl<K, V, const LIMIT: usize> Default for Bounded<K, V, LIMIT> {
    fn default() -> Self {
        Self { places: FxHashMap::default(), entries: Vec::new(), clock: 0, has_evicted: false }
    }
}

impl<K: Copy + Eq + Hash, V: Weight, const LIMIT: usize> Bounded<K, V, LIMIT> {
    #[inline]
    fn touch(&mut self, place: u32) -> &mut V {
        self.clock += 1;
        let entry = &mut self.entries[place as usize];
        entry.used = self.clock;
        &mut entry.value
    }

    #[inline]
    pub(crate) fn get(&mut self, key: K) -> Option<&mut V> {
        Some(self.touch(*self.places.get(&key)?))
    }

    /// The value of `key`, which is made if there is none. `evicted` gets what makes room for it.
    #[inline]
    pub(crate) fn entry(&mut self, key: K, evicted: impl FnMut(K, V)) -> &mut V
    where
        V: Default,
    {
        let place = self.places.get(&key).copied().unwrap_or_else(|| self.insert(key, evicted));
        self.touch(place)
    }

    /// Like [`Bounded::entry`], where what is evicted is just forgotten.
    #[inline]
    pub(crate) fn entry_or_forget(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.entry(key, |_, _| {})
    }

    #[inline(never)]
    fn insert(&mut self, key: K, evicted: impl FnMut(K, V)) -> u32
    where
        V: Default,
    {
        if self.entries.len() >= LIMIT {
            self.evict(evicted);
        }
        let place = self.entries.len() as u32;
        self.places.insert(key, place);
        self.entries.push(Entry { key, used: 0, value: V::default() });
        place
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        let place = self.places.remove(&key)?;
        let entry = self.entries.swap_remove(place as usize);
        if let Some(moved) = self.entries.get(place as usize) {
            self.places.insert(moved.key, place);
        }
        Some(entry.value)
    }

    /// Evicts half of the entries, of which there must be some.
    pub(crate) fn evict(&mut self, mut evicted: impl FnMut(K, V)) {
        let quarter = self.entries.len() / 4;
        self.entries.select_nth_unstable_by_key(quarter, |entry| Reverse(entry.used));
        self.entries[quarter..].select_nth_unstable_by_key(quarter, |entry| {
            Reverse((entry.value.weight(), entry.used))
        });
        self.entries.drain(2 * quarter..).for_each(|entry| evicted(entry.key, entry.value));
        self.places.clear();
        self.places.extend(self.entries.iter().map(|entry| entry.key).zip(0..));
        self.has_evicted = true;
    }

    pub(crate) fn has_evicted(&self) -> bool {
        self.has_evicted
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
        let (mut map, mut evicted) = (Bounded::<u32, Bytes, 16>::default(), 0);
        let mut add = |key, size| map.entry(key, |_, old| evicted += old.0).0 += size;
        add(0, 5000);
        for key in 2..1002 {
            add(key, 1000);
            add(1, 1);
        }
        assert_eq!([0, 1].map(|key| map.remove(key).map(|size| size.0)), [Some(5000), Some(1000)]);
        assert!(map.has_evicted() && map.get(1001).is_some() && map.get(2).is_none());
        assert_eq!(evicted + map.into_iter().map(|(_, size)| size.0).sum::<u64>(), 1_000_000);
    }
}
