//! A small direct-mapped cache in front of lookups that every record makes.

const SLOTS: usize = 256;

type Key = (u64, u64);

/// The values of some recent keys. It takes a third of the instructions of a hash map.
pub(crate) struct LookupCache<V> {
    /// Each with the epoch that it was put there in.
    slots: [(u64, Key, V); SLOTS],
    epoch: u64,
}

#[inline(always)]
fn index(key: Key) -> usize {
    ((key.0 ^ key.1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

impl<V: Copy + Default> Default for LookupCache<V> {
    fn default() -> Self {
        Self { slots: [Default::default(); SLOTS], epoch: 1 }
    }
}

impl<V: Copy> LookupCache<V> {
    #[inline(always)]
    pub(crate) fn get(&self, key: Key) -> Option<V> {
        let (epoch, known, value) = &self.slots[index(key)];
        (*epoch == self.epoch && *known == key).then_some(*value)
    }

    pub(crate) fn put(&mut self, key: Key, value: V) -> V {
        self.slots[index(key)] = (self.epoch, key, value);
        value
    }

    pub(crate) fn clear(&mut self) {
        self.epoch += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_its_own_keys_and_goes_when_cleared() {
        let mut cache = LookupCache::default();
        assert_eq!(cache.get((0, 0)), None);
        cache.put((1, 2), 7);
        // These two share a slot.
        assert_eq!((cache.get((1, 2)), cache.get((2, 1))), (Some(7), None));
        cache.clear();
        assert_eq!(cache.get((1, 2)), None);
    }
}
