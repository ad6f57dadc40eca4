//! The reads that fill each file's page cache, from which a read call is known to have waited.

use iotracer_trace::Cache;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The most finished reads that are remembered for all files together.
const MOST_FINISHED: usize = 1 << 18;

/// The range of a read of compressed data, which fills nobody knows which pages. A call is taken to
/// have waited for it only if it ends during that call.
pub(super) const UNKNOWN_RANGE: (u64, u64) = (0, u64::MAX);

#[derive(Default)]
pub(super) struct Fills {
    by_file: FxHashMap<u64, OfFile>,
    in_flight: usize,
    finished: usize,
    last_end_ns: u64,
}

#[derive(Default)]
struct OfFile {
    /// Each one's start and end in the file.
    in_flight: Vec<(u64, u64)>,
    /// Those that have ended, and when, the latest last.
    finished: VecDeque<((u64, u64), u64)>,
}

impl Fills {
    pub(super) fn begin(&mut self, file: u64, range: (u64, u64)) {
        self.by_file.entry(file).or_default().in_flight.push(range);
        self.in_flight += 1;
    }

    /// `time_ns` is `None` for a read that never took place.
    pub(super) fn end(&mut self, file: u64, range: (u64, u64), time_ns: Option<u64>) {
        let Some(fills) = self.by_file.get_mut(&file) else { return };
        let Some(index) = fills.in_flight.iter().position(|&known| known == range) else { return };
        fills.in_flight.swap_remove(index);
        self.in_flight -= 1;
        if let Some(time_ns) = time_ns {
            fills.finished.push_back((range, time_ns));
            (self.finished, self.last_end_ns) = (self.finished + 1, time_ns);
        }
    }

    /// Whether the bytes from `start` up to `end` were on their way from the device at any time
    /// since `since_ns`: all of them, some, or none.
    #[inline(always)]
    pub(super) fn classify(&self, file: u64, since_ns: u64, start: u64, end: u64) -> Option<Cache> {
        let is_quiet = self.in_flight == 0 && self.last_end_ns < since_ns;
        if is_quiet { None } else { self.search(file, since_ns, start, end) }
    }

    #[inline(never)]
    fn search(&self, file: u64, since_ns: u64, start: u64, end: u64) -> Option<Cache> {
        let fills = self.by_file.get(&file)?;
        let finished = fills.finished.iter().rev().take_while(|fill| fill.1 >= since_ns);
        let in_flight = fills.in_flight.iter().copied().filter(|&range| range != UNKNOWN_RANGE);
        let ranges = in_flight.chain(finished.map(|fill| fill.0));
        let mut ranges: Vec<_> =
            ranges.filter(|&(first, last)| first < end && start < last).collect();
        ranges.sort_unstable();
        let reach = |reached: u64, &(first, last): &(u64, u64)| {
            if first <= reached { reached.max(last) } else { reached }
        };
        let is_whole = ranges.iter().fold(start, reach) >= end;
        (!ranges.is_empty()).then_some(if is_whole { Cache::Miss } else { Cache::Partial })
    }

    /// Forgets the reads that ended before the oldest call that could ask about them began.
    pub(super) fn forget(&mut self, oldest_call_ns: impl FnOnce() -> u64) {
        if self.finished == 0 {
            return;
        }
        let before_ns = if self.finished > MOST_FINISHED { u64::MAX } else { oldest_call_ns() };
        self.by_file.retain(|_, fills| {
            while fills.finished.pop_front_if(|fill| fill.1 < before_ns).is_some() {
                self.finished -= 1;
            }
            !(fills.in_flight.is_empty() && fills.finished.is_empty())
        });
    }
}
