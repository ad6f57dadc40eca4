//! Storage for millions of names, without an allocation for each.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{hash::BuildHasher, sync::OnceLock};

/// How many values of an [`Expanded`] are made at once.
const PAGE: usize = 16;
/// An [`Expanded`] drops its values whenever it has grown by so many.
const GENERATION: usize = 1 << 15;

/// Numbers distinct strings from 0, and keeps each once.
#[derive(Clone, Debug, Default)]
pub(super) struct Interner {
    bytes: Vec<u8>,
    /// By number: where the string ends in `bytes`.
    ends: Vec<usize>,
    /// By hash. A string whose hash is taken has the next one that is free.
    numbers: FxHashMap<u32, u32>,
}

/// The owned forms of a list of compact records, made when they are first borrowed.
#[derive(Clone, Debug)]
pub(super) struct Expanded<T>(Vec<OnceLock<Box<[T]>>>);

impl Interner {
    pub(super) fn intern(&mut self, string: &[u8]) -> u32 {
        let mut hash = FxBuildHasher.hash_one(string) as u32;
        while let Some(&number) = self.numbers.get(&hash) {
            if self.get(number) == string {
                return number;
            }
            hash = hash.wrapping_add(1);
        }
        let number = u32::try_from(self.ends.len()).expect("memory runs out before numbers do");
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
        self.numbers.insert(hash, number);
        number
    }

    /// The string that [`Interner::intern`] gave `number` for.
    pub(super) fn get(&self, number: u32) -> &[u8] {
        let index = number as usize;
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    /// Like [`Interner::get`], for any number.
    pub(super) fn find(&self, number: usize) -> Option<&[u8]> {
        (number < self.ends.len()).then(|| self.get(number as u32))
    }
}

impl<T> Default for Expanded<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Expanded<T> {
    /// Follows the list's growth to `length` records. Nothing is borrowed now, so values can go.
    pub(super) fn grow(&mut self, length: usize) {
        let pages = length.div_ceil(PAGE);
        self.0.truncate(if length.is_multiple_of(GENERATION) { 0 } else { pages - 1 });
        self.0.resize_with(pages, OnceLock::new);
    }

    #[inline]
    pub(super) fn get<R>(&self, all: &[R], index: usize, expand: impl Fn(&R) -> T) -> Option<&T> {
        let page = || all[index / PAGE * PAGE..].iter().take(PAGE).map(expand).collect();
        self.0.get(index / PAGE)?.get_or_init(page).get(index % PAGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So many have hashes that collide.
    #[test]
    fn each_string_keeps_its_own_number() {
        let (mut interner, string) = (Interner::default(), |n: u32| format!("{n}:{}", n % 7919));
        for _ in 0..2 {
            assert!((0..300_000).all(|n| interner.intern(string(n).as_bytes()) == n));
        }
        assert_eq!((interner.find(1), interner.find(300_000)), (Some(&b"1:1"[..]), None));
    }

    #[test]
    fn values_follow_a_growing_list_and_do_not_pile_up() {
        let (mut records, mut expanded) = (Vec::new(), Expanded::default());
        for index in 0..GENERATION + 2 * PAGE {
            records.push(index);
            expanded.grow(records.len());
            assert_eq!(expanded.get(&records, index, |n| 2 * n), Some(&(2 * index)));
            assert_eq!(expanded.get(&records, index + 1, |n| 2 * n), None);
        }
        assert_eq!(expanded.0.iter().filter(|page| page.get().is_some()).count(), 3);
        assert_eq!(expanded.get(&records, 5, |n| 2 * n), Some(&10));
    }
}
