//! Ranges of bytes in files.

use iotracer_common::abi::FileKey;

/// The bytes from `start` up to `end`. Unlike [`std::ops::Range`], it is `Copy` and `Ord`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ByteRange {
    pub start: u64,
    pub end: u64,
}

/// A range of a file.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extent {
    pub file: FileKey,
    pub range: ByteRange,
}

impl ByteRange {
    /// That of a read of compressed data, whose bio does not say which pages it fills.
    pub(crate) const UNKNOWN: Self = Self { start: 0, end: u64::MAX };

    #[inline(always)]
    pub(crate) fn at(start: u64, length: u64) -> Self {
        Self { start, end: start.saturating_add(length) }
    }

    #[inline(always)]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}
