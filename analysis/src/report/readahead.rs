//! What was read from the device before anyone asked for it, and whether anyone then did.

use super::{breakdown::BioTimes, pages::PAGE_BYTES};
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
    /// How many extents the unused bytes of read calls lie in.
    #[serde(skip)]
    pub unused_extents: u64,
    /// The size of the machine's pages, if a bio has told it.
    #[serde(skip)]
    pub(super) page_bytes: Option<u64>,
    /// By start: what has not been used yet.
    #[serde(skip)]
    unused: BTreeMap<u64, Extent>,
}

/// Consecutive pages that one bio has read ahead.
#[derive(Clone, Copy)]
struct Extent {
    end: u64,
    for_fault: bool,
    bio: BioTimes,
}

/// The start and the end of a part of a file.
pub(super) type ByteRange = (u64, u64);

/// A range, widened to whole pages of the smallest size that there is.
#[inline]
pub(super) fn page_aligned(offset: u64, length: u64) -> ByteRange {
    widened((offset, offset.saturating_add(length)), PAGE_BYTES)
}

#[inline]
fn widened((start, end): ByteRange, page_bytes: u64) -> ByteRange {
    (start & !(page_bytes - 1), end.saturating_add(page_bytes - 1) & !(page_bytes - 1))
}

impl Readahead {
    /// The pages that the machine has to read for a range.
    fn pages_of(&self, range: ByteRange) -> ByteRange {
        let page_bytes = self.page_bytes.filter(|bytes| bytes.is_power_of_two());
        page_bytes.map_or(range, |bytes| widened(range, bytes))
    }

    /// How many extents are being remembered.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.unused.len()
    }

    /// Takes out what lies in a range, and passes the length of each part to `taken`.
    fn take(&mut self, (start, end): ByteRange, mut taken: impl FnMut(&mut Self, u64, Extent)) {
        while let Some((&first, &extent)) = self.unused.range(..end).next_back()
            && extent.end > start
            && start < end
        {
            self.unused.remove(&first);
            if extent.end > end {
                self.unused.insert(end, extent);
            }
            if first < start {
                self.unused.insert(first, Extent { end: start, ..extent });
            }
            taken(self, extent.end.min(end) - first.max(start), extent);
        }
    }

    fn waste(&mut self, bytes: u64, extent: Extent) {
        self.unused_bytes = self.unused_bytes.saturating_add(bytes);
        match extent.for_fault {
            true => self.unused_by_faults = self.unused_by_faults.saturating_add(bytes),
            false => self.unused_extents += 1,
        }
    }

    /// A bio has read `range` for a call that asked for `requested`.
    pub(super) fn fetch(
        &mut self,
        range: ByteRange,
        requested: ByteRange,
        for_fault: bool,
        bio: BioTimes,
    ) {
        // What is read again had been evicted.
        self.take(range, Self::waste);
        let requested = self.pages_of(requested);
        for (start, end) in
            [(range.0, range.1.min(requested.0)), (range.0.max(requested.1), range.1)]
        {
            if start < end {
                self.bytes = self.bytes.saturating_add(end - start);
                self.unused.insert(start, Extent { end, for_fault, bio });
            }
        }
    }

    /// A call uses a range. `read_by` gets the bios that had read it ahead.
    pub(super) fn consume(&mut self, range: ByteRange, mut read_by: impl FnMut(BioTimes)) {
        let mut bios = smallvec::SmallVec::<[BioTimes; 4]>::new();
        self.take(self.pages_of(range), |_, _, extent| bios.push(extent.bio));
        bios.into_iter().rev().for_each(&mut read_by);
    }

    /// Takes in the totals of another file.
    pub(super) fn merge(&mut self, other: &Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.unused_bytes = self.unused_bytes.saturating_add(other.unused_bytes);
        self.unused_by_faults = self.unused_by_faults.saturating_add(other.unused_by_faults);
        self.unused_extents += other.unused_extents;
    }

    /// Counts all that has not been used so far as unused.
    pub(super) fn expire(&mut self) {
        for (start, extent) in std::mem::take(&mut self.unused) {
            self.waste(extent.end - start, extent);
        }
    }
}
