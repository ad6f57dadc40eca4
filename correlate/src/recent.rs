//! A small cache in front of lookups that every record makes.

const SLOTS: usize = 256;

type Key = (u64, u64);

/// The values of some recent keys. It takes a third of the instructions of a hash map.
pub(super) struct Recent<V> {
    /// Each with the era that it was put there in.
    slots: [(u64, Key, V); SLOTS],
    era: u64,
}

#[inline(always)]
fn index(key: Key) -> usize {
    ((key.0 ^ key.1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

impl<V: Copy + Default> Default for Recent<V> {
    fn default() -> Self {
        Self { slots: [Default::default(); SLOTS], era: 1 }
    }
}

impl<V: Copy> Recent<V> {
    #[inline(always)]
    pub(super) fn get(&self, key: Key) -> Option<V> {
        let (era, known, value) = &self.slots[index(key)];
        (*era == self.era && *known == key).then_some(*value)
    }

    pub(super) fn put(&mut self, key: Key, value: V) -> V {
        self.slots[index(key)] = (self.era, key, value);
        value
    }

    pub(super) fn clear(&mut self) {
        self.era += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_its_own_keys_and_goes_when_cleared() {
        let mut recent = Recent::default();
        assert_eq!(recent.get((0, 0)), None);
        recent.put((1, 2), 7);
        // These two share a slot.
        assert_eq!((recent.get((1, 2)), recent.get((2, 1))), (Some(7), None));
        recent.clear();
        assert_eq!(recent.get((1, 2)), None);
    }
}
