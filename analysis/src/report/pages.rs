//! A set of a file's pages.

use rustc_hash::FxHashMap;
use std::ops::Range;

pub(super) const PAGE_BYTES: u64 = 4096;
const WORD_PAGES: u64 = u64::BITS as u64;

/// The array grows to a word if one in so many of its words would then be in use.
const MIN_DENSITY: usize = 4;
/// It is given up when fewer than one in so many are.
const MIN_KEPT_DENSITY: usize = 16;

/// A bitmap whose memory follows the words that have a bit set.
///
/// The start of a file is an array as far as enough of it is in use, because random writes to a
/// large file would otherwise miss the CPU's cache twice each, in a hash table several times the size.
#[derive(Default)]
pub(super) struct Pages {
    dense: Vec<u64>,
    /// The words beyond `dense`. None is 0.
    sparse: FxHashMap<u64, u64>,
    /// How many words of both are not 0.
    words: usize,
}

/// The numbers of the pages that a range of bytes touches.
pub(super) fn touched(offset: u64, length: u64) -> Range<u64> {
    offset / PAGE_BYTES..offset.saturating_add(length).div_ceil(PAGE_BYTES)
}

/// The numbers of the pages that lie wholly in a range of bytes.
pub(super) fn within(offset: u64, length: u64) -> Range<u64> {
    offset.div_ceil(PAGE_BYTES)..offset.saturating_add(length) / PAGE_BYTES
}

fn words(pages: &Range<u64>) -> Range<u64> {
    pages.start / WORD_PAGES..pages.end.div_ceil(WORD_PAGES)
}

/// The bits of a word that stand for `pages`.
fn mask(word: u64, pages: &Range<u64>) -> u64 {
    let from = |page: u64| {
        u64::MAX.unbounded_shl(page.saturating_sub(word * WORD_PAGES).min(WORD_PAGES) as u32)
    };
    from(pages.start) & !from(pages.end)
}

impl Pages {
    /// A measure of its memory.
    pub(super) fn words(&self) -> usize {
        self.words
    }

    pub(super) fn bytes(&self) -> u64 {
        let words = self.dense.iter().chain(self.sparse.values());
        words.map(|word| u64::from(word.count_ones()) * PAGE_BYTES).sum()
    }

    /// `pages` must not be empty.
    #[inline]
    pub(super) fn insert(&mut self, pages: &Range<u64>) {
        for word in words(pages) {
            let bits = match word < self.dense.len() as u64 {
                true => &mut self.dense[word as usize],
                false => self.word_beyond_dense(word),
            };
            let was_empty = *bits == 0;
            *bits |= mask(word, pages);
            self.words += usize::from(was_empty);
        }
    }

    fn word_beyond_dense(&mut self, word: u64) -> &mut u64 {
        if word >= (MIN_DENSITY * (self.words + 1)) as u64 {
            return self.sparse.entry(word).or_default();
        }
        let added = self.dense.len() as u64..=word;
        self.dense.extend(added.map(|word| self.sparse.remove(&word).unwrap_or(0)));
        self.shrink_sparse();
        &mut self.dense[word as usize]
    }

    /// Returns how many bytes it has removed.
    #[inline]
    pub(super) fn remove(&mut self, pages: &Range<u64>) -> u64 {
        let (words, dense_end, mut removed) = (words(pages), self.dense.len() as u64, 0);
        // Returns whether the word is still in use.
        let mut clear = |word: u64, bits: &mut u64| {
            let cleared = *bits & mask(word, pages);
            *bits ^= cleared;
            removed += u64::from(cleared.count_ones());
            self.words -= usize::from(cleared != 0 && *bits == 0);
            *bits != 0
        };
        for word in words.start..words.end.min(dense_end) {
            clear(word, &mut self.dense[word as usize]);
        }
        let beyond = words.start.max(dense_end)..words.end;
        if beyond.end.saturating_sub(beyond.start) > self.sparse.capacity() as u64 {
            self.sparse.retain(|&word, bits| clear(word, bits));
        } else {
            for word in beyond {
                if self.sparse.get_mut(&word).is_some_and(|bits| !clear(word, bits)) {
                    self.sparse.remove(&word);
                }
            }
        }
        if self.dense.len() > MIN_KEPT_DENSITY * (self.words + 1) {
            let dense = (0..).zip(std::mem::take(&mut self.dense));
            self.sparse.extend(dense.filter(|&(_, bits)| bits != 0));
        }
        self.shrink_sparse();
        removed * PAGE_BYTES
    }

    fn shrink_sparse(&mut self) {
        if self.sparse.capacity() > 8 * self.sparse.len() + 16 {
            self.sparse.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    /// Ranges of up to so many pages, that are inserted or removed.
    fn steps(length: u64) -> impl Strategy<Value = Vec<(bool, u64, u64)>> {
        prop::collection::vec((any::<bool>(), 0..3000u64, 1..length), 0..20)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_is_a_set(steps in prop_oneof![steps(100), steps(1500)]) {
            let (mut pages, mut model) = (Pages::default(), BTreeSet::new());
            for (inserts, start, length) in steps {
                let range = start..start + length;
                if inserts {
                    pages.insert(&range);
                    model.extend(range);
                } else {
                    let removed = range.clone().filter(|page| model.remove(page)).count();
                    prop_assert_eq!(pages.remove(&range), removed as u64 * PAGE_BYTES);
                }
            }
            let words: BTreeSet<_> = model.iter().map(|page| page / 64).collect();
            prop_assert_eq!(pages.words(), words.len());
            prop_assert_eq!(pages.bytes(), model.len() as u64 * PAGE_BYTES);
            prop_assert_eq!(pages.remove(&within(0, u64::MAX)), model.len() as u64 * PAGE_BYTES);
            prop_assert_eq!(pages.words(), 0);
        }
    }

    #[test]
    fn memory_follows_the_pages_that_are_set() {
        let mut pages = Pages::default();
        pages.insert(&(1 << 40..(1 << 40) + 1));
        pages.insert(&(0..64_000));
        assert_eq!((pages.dense.len(), pages.sparse.len()), (1000, 1));
        pages.remove(&(0..63_999));
        assert_eq!((pages.dense.capacity(), pages.sparse.len()), (0, 2));
        assert_eq!(pages.bytes(), 2 * PAGE_BYTES);
    }
}
