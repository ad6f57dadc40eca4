//! An LRU list that tells how deep in it each page is found.

use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// The most pages that it holds.
pub(super) const MAX_PAGES: usize = 1 << 18;
/// When so many uses have had a slot, the slots that still count are moved to the front.
const SLOTS: usize = 4 * MAX_PAGES;
/// How many words of `Slots::bits` a block has, and how many blocks a region.
const FANOUT: usize = 32;

/// Each use takes the next slot, and frees that of the page's last use. A page's depth is then the
/// number of slots after its own that are taken.
#[derive(Default)]
pub(super) struct Lru {
    /// By page: the slot of its last use.
    pages: FxHashMap<u64, u32>,
    slots: Slots,
}

/// A set of slots, with the counts that make it quick to count those after one.
struct Slots {
    next: usize,
    bits: Vec<u64>,
    blocks: Vec<u16>,
    regions: Vec<u32>,
}

impl Default for Slots {
    fn default() -> Self {
        let words = SLOTS / 64;
        let (blocks, regions) = (vec![0; words / FANOUT], vec![0; words / FANOUT / FANOUT]);
        Self { next: 0, bits: vec![0; words], blocks, regions }
    }
}

impl Slots {
    #[inline]
    fn take_next(&mut self) -> u32 {
        let word = self.next / 64;
        self.bits[word] |= 1 << (self.next % 64);
        self.blocks[word / FANOUT] += 1;
        self.regions[word / FANOUT / FANOUT] += 1;
        self.next += 1;
        self.next as u32 - 1
    }

    #[inline]
    fn free(&mut self, slot: u32) {
        let word = slot as usize / 64;
        self.bits[word] &= !(1 << (slot % 64));
        self.blocks[word / FANOUT] -= 1;
        self.regions[word / FANOUT / FANOUT] -= 1;
    }

    /// How many are taken from `slot` on.
    #[inline]
    fn count_from(&self, slot: u32) -> u32 {
        let word = slot as usize / 64;
        let (block, region) = (word / FANOUT, word / FANOUT / FANOUT);
        let words = &self.bits[word + 1..(block + 1) * FANOUT];
        let blocks = &self.blocks[block + 1..(region + 1) * FANOUT];
        (self.bits[word] >> (slot % 64)).count_ones()
            + words.iter().map(|word| word.count_ones()).sum::<u32>()
            + u32::from(blocks.iter().sum::<u16>())
            + self.regions[region + 1..].iter().sum::<u32>()
    }
}

impl Lru {
    pub(super) fn len(&self) -> usize {
        self.pages.len()
    }

    /// Moves a page to the top. Returns the size of the smallest cache that had it, unless it is new.
    #[inline]
    pub(super) fn touch(&mut self, page: u64) -> Option<u32> {
        if self.slots.next == SLOTS {
            self.compact();
        }
        match self.pages.entry(page) {
            Entry::Occupied(mut known) => {
                let depth = self.slots.count_from(*known.get());
                self.slots.free(*known.get());
                known.insert(self.slots.take_next());
                Some(depth)
            }
            Entry::Vacant(new) => {
                new.insert(self.slots.take_next());
                None
            }
        }
    }

    /// Forgets the pages that fail `test`.
    pub(super) fn retain(&mut self, test: impl Fn(u64) -> bool) {
        self.pages.retain(|&page, slot| {
            if !test(page) {
                self.slots.free(*slot);
            }
            test(page)
        });
    }

    #[cold]
    fn compact(&mut self) {
        let (old, mut taken) = (std::mem::take(&mut self.slots), 0);
        let before: Vec<_> = Vec::from_iter(old.bits.iter().map(|word| {
            taken += word.count_ones();
            taken - word.count_ones()
        }));
        for slot in self.pages.values_mut() {
            let word = *slot as usize / 64;
            *slot = before[word] + (old.bits[word] & ((1 << (*slot % 64)) - 1)).count_ones();
            self.slots.take_next();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depths_are_those_of_a_plain_list_also_after_the_slots_have_run_out() {
        let (mut lru, mut list) = (Lru::default(), Vec::new());
        // The oldest page is far behind the rest when it comes again.
        for n in 0..SLOTS as u64 + 5000 {
            let page = if n % 300_000 == 0 { 99 } else { n.wrapping_mul(n >> 3) % 13 };
            let place = list.iter().position(|&known| known == page);
            place.map(|place| list.remove(place));
            list.insert(0, page);
            assert_eq!(lru.touch(page), place.map(|place| place as u32 + 1));
        }
    }
}
