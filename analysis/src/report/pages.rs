//! A set of a file's pages.

use rustc_hash::FxHashMap;
use std::{collections::hash_map::Entry, ops::Range};

pub(super) const PAGE: u64 = 4096;
const WORD: u64 = u64::BITS as u64;

/// A sparse bitmap. No word is 0.
#[derive(Default)]
pub(super) struct Pages(FxHashMap<u64, u64>);

/// The numbers of the pages that a range of bytes touches.
pub(super) fn touched(offset: u64, length: u64) -> Range<u64> {
    offset / PAGE..offset.saturating_add(length).div_ceil(PAGE)
}

/// The numbers of the pages that lie wholly in a range of bytes.
pub(super) fn within(offset: u64, length: u64) -> Range<u64> {
    offset.div_ceil(PAGE)..offset.saturating_add(length) / PAGE
}

fn words(pages: &Range<u64>) -> Range<u64> {
    pages.start / WORD..pages.end.div_ceil(WORD)
}

/// The bits of a word that stand for `pages`.
fn mask(word: u64, pages: &Range<u64>) -> u64 {
    let from =
        |page: u64| u64::MAX.unbounded_shl(page.saturating_sub(word * WORD).min(WORD) as u32);
    from(pages.start) & !from(pages.end)
}

impl Pages {
    /// A measure of its memory.
    pub(super) fn words(&self) -> usize {
        self.0.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.values().map(|word| u64::from(word.count_ones()) * PAGE).sum()
    }

    /// `pages` must not be empty.
    #[inline]
    pub(super) fn insert(&mut self, pages: &Range<u64>) {
        words(pages).for_each(|word| *self.0.entry(word).or_default() |= mask(word, pages));
    }

    /// Returns how many bytes it has removed.
    #[inline]
    pub(super) fn remove(&mut self, pages: &Range<u64>) -> u64 {
        let (words, mut removed) = (words(pages), 0);
        let mut clear = |word: u64, bits: &mut u64| {
            removed += u64::from((*bits & mask(word, pages)).count_ones());
            *bits &= !mask(word, pages);
            *bits != 0
        };
        if words.end.saturating_sub(words.start) > self.0.capacity() as u64 {
            self.0.retain(|&word, bits| clear(word, bits));
        } else {
            for word in words {
                if let Entry::Occupied(mut bits) = self.0.entry(word)
                    && !clear(word, bits.get_mut())
                {
                    bits.remove();
                }
            }
        }
        if self.0.capacity() > 8 * self.0.len() + 16 {
            self.0.shrink_to_fit();
        }
        removed * PAGE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    proptest! {
        #[test]
        fn it_is_a_set(steps in prop::collection::vec((any::<bool>(), 0..600u64, 1..400u64), 0..30)) {
            let (mut pages, mut model) = (Pages::default(), BTreeSet::new());
            for (inserts, start, length) in steps {
                let range = start..start + length;
                if inserts {
                    pages.insert(&range);
                    model.extend(range);
                } else {
                    let removed = range.clone().filter(|page| model.remove(page)).count();
                    prop_assert_eq!(pages.remove(&range), removed as u64 * PAGE);
                }
            }
            prop_assert_eq!(pages.bytes(), model.len() as u64 * PAGE);
            prop_assert_eq!(pages.remove(&within(0, u64::MAX)), model.len() as u64 * PAGE);
            prop_assert_eq!(pages.words(), 0);
        }
    }
}
