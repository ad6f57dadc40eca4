//! A direct-mapped table with an overflow map, for entries that come and go quickly.

use rustc_hash::FxHashMap;

const SLOTS: usize = 256;

/// Values by a key other than 0. Each key has a slot, and takes a hash map's time only while another
/// is in that. A value is never moved into a slot or out of it, only left empty for the next key.
pub(crate) struct DirectMap<V> {
    slots: Box<[(u64, V); SLOTS]>,
    others: FxHashMap<u64, V>,
}

#[inline(always)]
fn index(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

impl<V: Default> Default for DirectMap<V> {
    fn default() -> Self {
        let slots = Box::new(std::array::from_fn(|_| Default::default()));
        Self { slots, others: FxHashMap::default() }
    }
}

impl<V: Default> DirectMap<V> {
    #[inline(always)]
    pub(crate) fn get(&mut self, key: u64) -> Option<&mut V> {
        match &mut self.slots[index(key)] {
            (known, value) if *known == key && key != 0 => Some(value),
            _ => self.others.get_mut(&key),
        }
    }

    /// The key's value, which is an empty one if the key is new.
    #[inline(always)]
    pub(crate) fn entry(&mut self, key: u64) -> &mut V {
        let (known, value) = &mut self.slots[index(key)];
        if *known == key || (*known == 0 && !self.others.contains_key(&key)) {
            *known = key;
            return value;
        }
        self.others.entry(key).or_default()
    }

    /// Forgets a key, and has `empty` make its value an empty one.
    #[inline(always)]
    pub(crate) fn release(&mut self, key: u64, empty: impl FnOnce(&mut V)) {
        match &mut self.slots[index(key)] {
            (known, value) if *known == key => {
                *known = 0;
                empty(value);
            }
            _ => drop(self.others.remove(&key)),
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        let in_slots = self.slots.iter().filter(|(key, _)| *key != 0).map(|(_, value)| value);
        in_slots.chain(self.others.values())
    }

    /// How many are in no slot, which is nearly all of them when there are many.
    pub(crate) fn overflow(&self) -> usize {
        self.others.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_whether_or_not_its_slot_was_free() {
        let (mut map, keys) = (DirectMap::<Vec<u64>>::default(), 1..4 * SLOTS as u64);
        assert!(map.get(0).is_none());
        keys.clone().for_each(|key| map.entry(key).push(key));
        for key in keys.clone().filter(|key| key % 2 == 0) {
            map.release(key, Vec::clear);
        }
        for key in keys {
            assert_eq!(map.get(key).is_some(), key % 2 == 1);
            assert_eq!(map.entry(key)[..], [key][..key as usize % 2]);
        }
    }
}
