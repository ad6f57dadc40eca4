//! Which process dirtied the data that is being written back.

use std::collections::BTreeMap;

/// The most ranges that are remembered for all files together. Beyond that an origin is unknown.
const MOST_RANGES: usize = 1 << 18;

/// Who has written to a file's page cache.
#[derive(Clone, Default)]
pub(super) enum Writers {
    #[default]
    Nobody,
    /// One process, somewhere from the first offset up to the second.
    One(u32, u64, u64),
    Several(Box<Ranges>),
}

/// By start: the end and the writer of ranges that do not overlap.
#[derive(Clone, Default)]
pub(super) struct Ranges(BTreeMap<u64, (u64, u32)>, Charge);

/// Counts ranges against [`MOST_RANGES`] until it is dropped.
#[derive(Default)]
struct Charge(usize);

thread_local!(static RANGES: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

impl Charge {
    fn set(&mut self, count: usize) {
        RANGES.set(RANGES.get() + count - std::mem::replace(&mut self.0, count));
    }
}

impl Clone for Charge {
    fn clone(&self) -> Self {
        RANGES.set(RANGES.get() + self.0);
        Self(self.0)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Writers {
    #[inline]
    pub(super) fn note(&mut self, pid: u32, start: u64, end: u64) {
        match self {
            Self::Nobody => *self = Self::One(pid, start, end),
            Self::One(only, first, last) if *only == pid => {
                (*first, *last) = (start.min(*first), end.max(*last));
            }
            &mut Self::One(only, first, last) => {
                let mut ranges = Box::<Ranges>::default();
                ranges.assign(only, first, last);
                ranges.assign(pid, start, end);
                *self = Self::Several(ranges);
            }
            Self::Several(ranges) => ranges.assign(pid, start, end),
        }
    }

    /// The last process to write the first of these bytes that anyone is known to have written.
    pub(super) fn origin(&self, start: u64, end: u64) -> Option<u32> {
        match self {
            Self::Nobody => None,
            &Self::One(pid, first, last) => (first < end && start < last).then_some(pid),
            Self::Several(ranges) => {
                let before =
                    ranges.0.range(..start).next_back().filter(|(_, range)| range.0 > start);
                before
                    .or_else(|| ranges.0.range(start..end.max(start)).next())
                    .map(|(_, range)| range.1)
            }
        }
    }
}

impl Ranges {
    fn assign(&mut self, pid: u32, mut start: u64, end: u64) {
        if RANGES.get() >= MOST_RANGES {
            self.0.clear();
        }
        while let Some((&first, &(last, other))) = self.0.range(..end).next_back()
            && (last > start || (last == start && other == pid))
        {
            self.0.remove(&first);
            if last > end {
                self.0.insert(end, (last, other));
            }
            if first < start && other == pid {
                start = first;
            } else if first < start {
                self.0.insert(first, (start, other));
            }
        }
        self.0.insert(start, (end, pid));
        self.1.set(self.0.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_writer_of_each_byte_is_its_origin() {
        let (mut writers, mut model, mut state) = (Writers::default(), [None; 64], 1u64);
        writers.note(9, 0, 1);
        model[0] = Some(9);
        for _ in 0..2000 {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let (pid, start) = ((state >> 60) as u32 % 3, (state >> 40) % 56);
            let end = start + 1 + (state >> 30) % 8;
            writers.note(pid, start, end);
            model[start as usize..end as usize].fill(Some(pid));
            assert!((0..64).all(|byte| writers.origin(byte, byte + 1) == model[byte as usize]));
        }
        drop(writers);
        assert_eq!(RANGES.get(), 0);
    }
}
