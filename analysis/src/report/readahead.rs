//! What was read from the device before anyone asked for it, and whether anyone then did.

use super::{pages::PAGE, waits::BioTimes};
use serde::Serialize;
use std::collections::BTreeMap;

/// One file's readahead.
#[derive(Default, Serialize)]
pub(crate) struct Readahead {
    pub bytes: u64,
    pub unused_bytes: u64,
    /// Of the unused bytes, those that were read for a fault. A program can use such pages unseen.
    #[serde(skip)]
    pub unused_by_faults: u64,
    /// How many stretches the unused bytes of read calls lie in.
    #[serde(skip)]
    pub unused_stretches: u64,
    /// By start: what has not been used yet.
    #[serde(skip)]
    waiting: BTreeMap<u64, Stretch>,
}

#[derive(Clone, Copy)]
struct Stretch {
    end: u64,
    for_fault: bool,
    bio: BioTimes,
}

/// A range in whole pages.
pub(super) fn pages(offset: u64, length: u64) -> (u64, u64) {
    (offset & !(PAGE - 1), offset.saturating_add(length).saturating_add(PAGE - 1) & !(PAGE - 1))
}

impl Readahead {
    /// How many stretches are being remembered.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Takes out what lies in a range, and passes each piece's length to `taken`.
    fn take(&mut self, (start, end): (u64, u64), mut taken: impl FnMut(&mut Self, u64, Stretch)) {
        while let Some((&first, &stretch)) = self.waiting.range(..end).next_back()
            && stretch.end > start
            && start < end
        {
            self.waiting.remove(&first);
            if stretch.end > end {
                self.waiting.insert(end, stretch);
            }
            if first < start {
                self.waiting.insert(first, Stretch { end: start, ..stretch });
            }
            taken(self, stretch.end.min(end) - first.max(start), stretch);
        }
    }

    fn waste(&mut self, bytes: u64, stretch: Stretch) {
        self.unused_bytes = self.unused_bytes.saturating_add(bytes);
        match stretch.for_fault {
            true => self.unused_by_faults = self.unused_by_faults.saturating_add(bytes),
            false => self.unused_stretches += 1,
        }
    }

    /// A bio has read `range` for a call that asked for `asked`.
    pub(super) fn fetch(
        &mut self,
        range: (u64, u64),
        asked: (u64, u64),
        for_fault: bool,
        bio: BioTimes,
    ) {
        // What is read again had been evicted.
        self.take(range, Self::waste);
        for (start, end) in [(range.0, range.1.min(asked.0)), (range.0.max(asked.1), range.1)] {
            if start < end {
                self.bytes = self.bytes.saturating_add(end - start);
                self.waiting.insert(start, Stretch { end, for_fault, bio });
            }
        }
    }

    /// A call uses a range. `brought_by` gets the bios that had read it ahead.
    pub(super) fn consume(&mut self, range: (u64, u64), mut brought_by: impl FnMut(BioTimes)) {
        let mut bios = smallvec::SmallVec::<[BioTimes; 4]>::new();
        self.take(range, |_, _, stretch| bios.push(stretch.bio));
        bios.into_iter().rev().for_each(&mut brought_by);
    }

    /// Takes in the totals of another file.
    pub(super) fn merge(&mut self, other: &Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.unused_bytes = self.unused_bytes.saturating_add(other.unused_bytes);
        self.unused_by_faults = self.unused_by_faults.saturating_add(other.unused_by_faults);
        self.unused_stretches += other.unused_stretches;
    }

    /// Counts all that has not been used so far as unused.
    pub(super) fn give_up(&mut self) {
        for (start, stretch) in std::mem::take(&mut self.waiting) {
            self.waste(stretch.end - start, stretch);
        }
    }
}
