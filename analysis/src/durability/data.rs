//! The bytes of one file that a power cut could lose.
//!
//! ```text
//! in flight ── the write ends ─► written ── a sync begins ─► syncing ── it succeeds ─► safe
//!     └── it ends, with O_DSYNC ─► safe                         └── it fails ─► dropped
//! ```
//!
//! After a failure the kernel marks the pages clean, so no later sync writes them. Dropped bytes stay
//! at risk until they are written again.

use rangemap::RangeSet;
use std::ops::Range;

/// All of a file.
pub(super) const WHOLE: Range<u64> = 0..u64::MAX;

#[derive(Default)]
pub(super) struct Data {
    in_flight: Vec<Write>,
    written: Batch,
    /// Each with the start of the first sync that covers it.
    syncing: Vec<(u64, Batch)>,
    dropped: Batch,
    /// The longest exposure that is over.
    longest_ns: u64,
}

pub(super) struct Write {
    pub range: Range<u64>,
    pub start_ns: u64,
    pub end_ns: u64,
    /// Its own bytes are durable when it ends.
    pub is_synchronous: bool,
}

#[derive(Default)]
struct Batch {
    ranges: RangeSet<u64>,
    /// When the first of them was written.
    since_ns: Option<u64>,
}

fn bytes(ranges: &RangeSet<u64>) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

impl Batch {
    fn insert(&mut self, range: Range<u64>, time_ns: u64) {
        self.ranges.insert(range);
        self.since_ns = Some(self.since_ns.map_or(time_ns, |since_ns| since_ns.min(time_ns)));
    }

    fn merge(&mut self, mut other: Self) {
        if self.ranges.len() < other.ranges.len() {
            std::mem::swap(self, &mut other);
        }
        let since_ns = other.since_ns.unwrap_or(u64::MAX);
        other.ranges.into_iter().for_each(|range| self.insert(range, since_ns));
    }

    /// Takes out what is in `range`. It all counts as being as old as the oldest.
    fn split_off(&mut self, range: &Range<u64>) -> Self {
        if *range == WHOLE || self.ranges.is_empty() {
            return std::mem::take(self);
        }
        let clip = |part: &Range<u64>| part.start.max(range.start)..part.end.min(range.end);
        let ranges: RangeSet<_> = self.ranges.overlapping(range).map(clip).collect();
        let since_ns = self.since_ns.filter(|_| !ranges.is_empty());
        self.ranges.remove(range.clone());
        self.since_ns = self.since_ns.filter(|_| !self.ranges.is_empty());
        Self { ranges, since_ns }
    }

    fn age_ns(&self, now_ns: u64) -> u64 {
        self.since_ns.map_or(0, |since_ns| now_ns.saturating_sub(since_ns))
    }
}

impl Data {
    fn batches(&self) -> impl Iterator<Item = &Batch> {
        [&self.written, &self.dropped].into_iter().chain(self.syncing.iter().map(|it| &it.1))
    }

    /// A measure of its memory.
    pub(super) fn ranges(&self) -> usize {
        self.batches().map(|batch| batch.ranges.len()).sum()
    }

    pub(super) fn is_safe(&self) -> bool {
        self.in_flight.is_empty() && self.ranges() == 0
    }

    /// Takes in the writes that have ended by `now_ns`.
    pub(super) fn advance(&mut self, now_ns: u64) {
        while let Some(index) = self.in_flight.iter().position(|write| write.end_ns <= now_ns) {
            let Write { range, start_ns, end_ns, is_synchronous } = self.in_flight.remove(index);
            if is_synchronous {
                self.longest_ns = self.longest_ns.max(end_ns - start_ns);
                self.discard(&range, end_ns);
            } else {
                self.longest_ns =
                    self.longest_ns.max(self.dropped.split_off(&range).age_ns(end_ns));
                self.written.insert(range, start_ns);
            }
        }
    }

    /// Its range must not be empty.
    pub(super) fn write(&mut self, write: Write) {
        self.in_flight.push(write);
    }

    /// Nothing in `range`, which must not be empty, can be lost any more.
    pub(super) fn discard(&mut self, range: &Range<u64>, now_ns: u64) {
        let syncing = self.syncing.iter_mut().map(|it| &mut it.1);
        for batch in syncing.chain([&mut self.written, &mut self.dropped]) {
            self.longest_ns = self.longest_ns.max(batch.split_off(range).age_ns(now_ns));
        }
    }

    pub(super) fn begin_sync(&mut self, now_ns: u64) {
        if !self.written.ranges.is_empty() {
            self.syncing.push((now_ns, std::mem::take(&mut self.written)));
        }
    }

    /// Takes out what a sync of `range` that began at `start_ns` covers. The rest waits for the next.
    fn covered(&mut self, start_ns: u64, range: &Range<u64>) -> Batch {
        let (mut covered, mut rest) = (Batch::default(), Batch::default());
        let count = self.syncing.partition_point(|&(sealed_ns, _)| sealed_ns <= start_ns);
        for (_, mut batch) in self.syncing.drain(..count) {
            covered.merge(batch.split_off(range));
            rest.merge(batch);
        }
        if !rest.ranges.is_empty() {
            self.syncing.insert(0, (start_ns, rest));
        }
        covered
    }

    /// Whether a sync that began then has anything to make durable.
    pub(super) fn awaits_sync(&self, start_ns: u64) -> bool {
        self.syncing.first().is_some_and(|it| it.0 <= start_ns && !it.1.ranges.is_empty())
    }

    pub(super) fn end_sync(&mut self, start_ns: u64, range: &Range<u64>, now_ns: u64) {
        self.longest_ns = self.longest_ns.max(self.covered(start_ns, range).age_ns(now_ns));
    }

    /// A sync has ended that did nothing for the data.
    pub(super) fn abandon_sync(&mut self, start_ns: u64) {
        let covered = self.covered(start_ns, &WHOLE);
        if !covered.ranges.is_empty() {
            self.syncing.insert(0, (start_ns, covered));
        }
    }

    pub(super) fn fail_sync(&mut self, start_ns: u64, range: &Range<u64>) {
        let covered = self.covered(start_ns, range);
        self.dropped.merge(covered);
    }

    /// The writeback of `range`, which must not be empty, has failed.
    pub(super) fn fail_writeback(&mut self, range: &Range<u64>) {
        for batch in self.syncing.iter_mut().map(|it| &mut it.1).chain([&mut self.written]) {
            self.dropped.merge(batch.split_off(range));
        }
    }

    pub(super) fn dropped_bytes(&self) -> u64 {
        bytes(&self.dropped.ranges)
    }

    /// Takes the gaps between the written ranges as written too, to save memory.
    pub(super) fn coarsen(&mut self) {
        for batch in self.syncing.iter_mut().map(|it| &mut it.1).chain([&mut self.written]) {
            let hull = batch.ranges.first().zip(batch.ranges.last()).map(|(a, b)| a.start..b.end);
            batch.ranges = hull.into_iter().collect();
        }
    }

    pub(super) fn at_risk_bytes(&self) -> u64 {
        if self.in_flight.is_empty() && self.ranges() == self.written.ranges.len() {
            return bytes(&self.written.ranges);
        }
        let batches = self.batches().flat_map(|batch| batch.ranges.iter());
        bytes(&batches.chain(self.in_flight.iter().map(|write| &write.range)).cloned().collect())
    }

    /// The longest that any byte has been at risk.
    pub(super) fn longest_exposure_ns(&self, now_ns: u64) -> u64 {
        let in_flight = self.in_flight.iter().map(|write| now_ns.saturating_sub(write.start_ns));
        let ages = self.batches().map(|batch| batch.age_ns(now_ns)).chain(in_flight);
        ages.fold(self.longest_ns, u64::max)
    }
}
