//! Which process dirtied the data that is being written back.

use crate::range::ByteRange;
use iotracer_common::abi::FileKey;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The most ranges that are remembered for all files together. Beyond that an origin is unknown.
const MAX_RANGES: usize = 1 << 18;

/// Who has written to a file's page cache.
#[derive(Default)]
enum Writers {
    #[default]
    Nobody,
    /// One process, somewhere in that range.
    One(u32, ByteRange),
    Several(Ranges),
}

/// By start: the end and the writer of ranges that do not overlap.
#[derive(Default)]
struct Ranges(BTreeMap<u64, (u64, u32)>);

/// What is known of the changes to a file.
#[derive(Default)]
struct Changes {
    writers: Writers,
    /// It has been truncated or allocated, which can dirty a page too.
    is_resized: bool,
    /// The bytes written back that no writer was known for.
    unexplained_bytes: u64,
}

/// A file has an entry from its first change until [`Origins::remove`].
#[derive(Default)]
pub(super) struct Origins {
    by_file: FxHashMap<FileKey, Changes>,
    /// How many ranges all [`Writers::Several`] have.
    ranges: usize,
}

impl Origins {
    /// `is_known` says whether the file is one that will be removed.
    #[inline(always)]
    pub(super) fn note_write(
        &mut self,
        file: FileKey,
        pid: u32,
        range: ByteRange,
        is_known: impl FnOnce() -> bool,
    ) {
        match self.by_file.get_mut(&file).map(|changes| &mut changes.writers) {
            Some(Writers::One(only, all)) if *only == pid => {
                (all.start, all.end) = (all.start.min(range.start), all.end.max(range.end));
            }
            Some(writers) => writers.add(pid, range, &mut self.ranges),
            None if is_known() => self.entry(file).writers = Writers::One(pid, range),
            None => {}
        }
    }

    #[inline(never)]
    fn entry(&mut self, file: FileKey) -> &mut Changes {
        self.by_file.entry(file).or_default()
    }

    pub(super) fn note_resize(&mut self, file: FileKey) {
        self.entry(file).is_resized = true;
    }

    pub(super) fn note_unexplained(&mut self, file: FileKey, bytes: u64) {
        self.entry(file).unexplained_bytes += bytes;
    }

    /// The last process to write the first of these bytes that anyone is known to have written.
    pub(super) fn origin(&self, file: FileKey, range: ByteRange) -> Option<u32> {
        match &self.by_file.get(&file)?.writers {
            Writers::Nobody => None,
            &Writers::One(pid, all) => all.overlaps(range).then_some(pid),
            Writers::Several(Ranges(ranges)) => {
                let ByteRange { start, end } = range;
                let before = ranges.range(..start).next_back().filter(|(_, range)| range.0 > start);
                let first = before.or_else(|| ranges.range(start..end.max(start)).next());
                first.map(|(_, &(_, pid))| pid)
            }
        }
    }

    /// Returns the bytes that were written back to a file which nothing has changed. A write that
    /// was still running during its writeback explains that too, so this is known only at the end.
    pub(super) fn remove(&mut self, file: FileKey) -> u64 {
        let Changes { writers, is_resized, unexplained_bytes } =
            self.by_file.remove(&file).unwrap_or_default();
        match writers {
            Writers::Nobody if !is_resized => return unexplained_bytes,
            Writers::Several(ranges) => self.ranges -= ranges.0.len(),
            _ => {}
        }
        0
    }
}

impl Writers {
    /// Adds a write that does not just extend [`Writers::One`]. `total` counts all files' ranges.
    #[inline(never)]
    fn add(&mut self, pid: u32, range: ByteRange, total: &mut usize) {
        match self {
            Self::Nobody => *self = Self::One(pid, range),
            &mut Self::One(first_pid, first_range) => {
                let mut ranges = Ranges::default();
                ranges.assign(first_pid, first_range, total);
                ranges.assign(pid, range, total);
                *self = Self::Several(ranges);
            }
            Self::Several(ranges) => ranges.assign(pid, range, total),
        }
    }
}

impl Ranges {
    fn assign(&mut self, pid: u32, ByteRange { mut start, end }: ByteRange, total: &mut usize) {
        let of_others = *total - self.0.len();
        if *total >= MAX_RANGES {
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
        *total = of_others + self.0.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_writer_of_each_byte_is_its_origin() {
        const FILE: FileKey = FileKey(4);
        let (mut origins, mut model, mut state) = (Origins::default(), [None; 64], 1u64);
        origins.note_write(FILE, 9, ByteRange::at(0, 1), || true);
        model[0] = Some(9);
        for _ in 0..2000 {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let pid = (state >> 60) as u32 % 3;
            let range = ByteRange::at((state >> 40) % 56, 1 + (state >> 30) % 8);
            origins.note_write(FILE, pid, range, || true);
            model[range.start as usize..range.end as usize].fill(Some(pid));
            let origin = |byte| origins.origin(FILE, ByteRange::at(byte, 1));
            assert!((0..64).map(origin).eq(model));
        }
        origins.remove(FILE);
        assert_eq!(origins.ranges, 0);
    }
}
