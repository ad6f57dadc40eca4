//! The bios that fill each file's page cache, from which a read is known to have waited.

use crate::range::{ByteRange, Extent};
use iotracer_common::abi::FileKey;
use iotracer_trace::Cache;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::VecDeque;

/// The most completed fills that are remembered for all files together.
const MAX_COMPLETED: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Fills {
    by_file: FxHashMap<FileKey, FileFills>,
    inflight: usize,
    completed: usize,
    last_completion_ns: u64,
}

#[derive(Default)]
struct FileFills {
    inflight: Vec<ByteRange>,
    /// Each with the time of its completion, the latest last.
    completed: VecDeque<(ByteRange, u64)>,
}

impl Fills {
    pub(super) fn begin(&mut self, Extent { file, range }: Extent) {
        self.by_file.entry(file).or_default().inflight.push(range);
        self.inflight += 1;
    }

    /// `time_ns` is `None` for one that is not known to have taken place.
    pub(super) fn end(&mut self, Extent { file, range }: Extent, time_ns: Option<u64>) {
        let Some(fills) = self.by_file.get_mut(&file) else { return };
        let Some(index) = fills.inflight.iter().position(|&known| known == range) else { return };
        fills.inflight.swap_remove(index);
        self.inflight -= 1;
        if let Some(time_ns) = time_ns {
            fills.completed.push_back((range, time_ns));
            (self.completed, self.last_completion_ns) = (self.completed + 1, time_ns);
        }
    }

    /// Whether the bytes were on their way from the device at any time since `since_ns`: all of
    /// them, some, or none.
    #[inline(always)]
    pub(super) fn classify(&self, file: FileKey, range: ByteRange, since_ns: u64) -> Option<Cache> {
        let is_quiet = self.inflight == 0 && self.last_completion_ns < since_ns;
        if is_quiet { None } else { self.search(file, range, since_ns) }
    }

    #[inline(never)]
    fn search(&self, file: FileKey, read: ByteRange, since_ns: u64) -> Option<Cache> {
        let fills = self.by_file.get(&file)?;
        let completed = fills.completed.iter().rev().take_while(|fill| fill.1 >= since_ns);
        // A read is taken to have waited for compressed data only if that came during it.
        let inflight = fills.inflight.iter().copied().filter(|&range| range != ByteRange::UNKNOWN);
        let ranges = inflight.chain(completed.map(|fill| fill.0));
        let mut ranges: SmallVec<[_; 8]> = ranges.filter(|range| range.overlaps(read)).collect();
        ranges.sort_unstable();
        let extend = |covered: u64, range: &ByteRange| {
            if range.start <= covered { covered.max(range.end) } else { covered }
        };
        let is_covered = ranges.iter().fold(read.start, extend) >= read.end;
        (!ranges.is_empty()).then_some(if is_covered { Cache::Miss } else { Cache::Partial })
    }

    /// Evicts those that completed before the oldest call that could ask about them began.
    pub(super) fn evict(&mut self, oldest_call_ns: impl FnOnce() -> u64) {
        if self.completed == 0 {
            return;
        }
        let before_ns = if self.completed > MAX_COMPLETED { u64::MAX } else { oldest_call_ns() };
        self.by_file.retain(|_, fills| {
            while fills.completed.pop_front_if(|fill| fill.1 < before_ns).is_some() {
                self.completed -= 1;
            }
            !(fills.inflight.is_empty() && fills.completed.is_empty())
        });
    }
}
