//! What the calls of any row have cost, besides their bytes.

use super::model::Traffic;
use iotracer_trace::{Call, Flags, Operation};
use serde::{Serialize, Serializer};

/// Each power of two is split into `2^FINE_BITS` buckets, whose middles are exact to 3%.
const FINE_BITS: u32 = 4;

/// The totals of a process, a directory or any other group.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Tally {
    pub vfs: Traffic,
    pub blk: Traffic,
    pub syncs: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Usage {
    /// The time in calls.
    pub time_ns: u64,
    pub calls: u64,
    #[serde(rename = "p99_ns")]
    pub durations: Durations,
    pub opens: u64,
    /// The files and directories that were made.
    pub creations: u64,
    /// The names that were unlinked.
    pub deletions: u64,
    /// This and the next are of the bios that the calls made or waited for.
    pub journal_bytes: u64,
    pub flushes: u64,
}

/// A histogram that is small enough for each of very many rows. It serializes as its 99th percentile.
#[derive(Clone, Default)]
pub(crate) struct Durations {
    /// The bucket of the first count.
    first: usize,
    counts: Vec<u32>,
    max_ns: u64,
}

impl Tally {
    pub(crate) fn bytes(&self) -> u64 {
        self.vfs.bytes().saturating_add(self.blk.bytes())
    }

    /// What makes it busy: its bytes, and then its time.
    pub(super) fn load(&self) -> (u64, u64) {
        (self.bytes(), self.usage.time_ns)
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.vfs.merge(&other.vfs);
        self.blk.merge(&other.blk);
        self.syncs += other.syncs;
        self.usage.merge(&other.usage);
    }
}

impl Usage {
    /// Counts a call that has taken so long, if that is known.
    #[inline(always)]
    pub(super) fn add_call(&mut self, call: Call<'_>, elapsed_ns: Option<u64>) {
        self.calls += 1;
        if let Some(elapsed_ns) = elapsed_ns {
            self.time_ns = self.time_ns.saturating_add(elapsed_ns);
            self.durations.record(elapsed_ns);
        }
        match call.operation() {
            Operation::Read | Operation::Write => {}
            _ if call.has_failed() => {}
            Operation::Open => {
                self.opens += 1;
                self.creations += u64::from(call.flags().contains(Flags::CREATED));
            }
            Operation::Mkdir | Operation::Symlink => self.creations += 1,
            Operation::Unlink | Operation::Rmdir => self.deletions += 1,
            _ => {}
        }
    }

    pub(super) fn add_commit(&mut self, journal_bytes: u64, flushes: u64) {
        self.journal_bytes = self.journal_bytes.saturating_add(journal_bytes);
        self.flushes = self.flushes.saturating_add(flushes);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
        self.calls += other.calls;
        self.durations.merge(&other.durations);
        self.opens += other.opens;
        self.creations += other.creations;
        self.deletions += other.deletions;
        self.add_commit(other.journal_bytes, other.flushes);
    }
}

impl Durations {
    #[inline(always)]
    fn record(&mut self, value: u64) {
        let shift = (value >> FINE_BITS | 1).ilog2();
        let bucket = ((shift as usize) << FINE_BITS) + (value >> shift) as usize;
        self.max_ns = self.max_ns.max(value);
        match self.counts.get_mut(bucket.wrapping_sub(self.first)) {
            Some(count) => *count = count.saturating_add(1),
            None => self.widen(bucket, bucket + 1)[0] = 1,
        }
    }

    /// Makes room for the buckets from `start` to `end`, and gives their counts.
    #[cold]
    fn widen(&mut self, start: usize, end: usize) -> &mut [u32] {
        if self.counts.is_empty() {
            self.first = start;
        }
        let before = self.first.saturating_sub(start);
        let length = (end - (self.first - before)).max(self.counts.len() + before);
        self.counts.reserve_exact(length - self.counts.len());
        self.counts.resize(length, 0);
        self.counts.rotate_right(before);
        self.first -= before;
        &mut self.counts[start - self.first..end - self.first]
    }

    fn merge(&mut self, other: &Self) {
        if !other.counts.is_empty() {
            let counts = self.widen(other.first, other.first + other.counts.len());
            counts.iter_mut().zip(&other.counts).for_each(|(n, more)| *n = n.saturating_add(*more));
            self.max_ns = self.max_ns.max(other.max_ns);
        }
    }

    /// It is 0 if there are none.
    pub(crate) fn p99_ns(&self) -> u64 {
        let mut slower = self.counts.iter().map(|&count| u64::from(count)).sum::<u64>() / 100;
        let is_reached =
            |&count: &u32| slower.checked_sub(count.into()).map(|n| slower = n).is_none();
        match self.counts.iter().rposition(is_reached) {
            Some(index) if index + 1 < self.counts.len() => {
                let bucket = self.first + index;
                let shift = (bucket >> FINE_BITS).saturating_sub(1);
                (((bucket - (shift << FINE_BITS)) as u64) << shift) + (1 << shift) / 2
            }
            _ => self.max_ns,
        }
    }
}

impl Serialize for Durations {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.p99_ns())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentile_is_close_to_that_of_the_sorted_values_however_they_are_merged() {
        for (count, bits) in [(1, 20), (99, 64), (100, 4), (5000, 12), (5000, 40)] {
            let value = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits) >> (n % 3);
            let (mut values, mut parts) =
                (Vec::from_iter((1..=count).map(value)), <[Durations; 3]>::default());
            values.iter().zip(0..).for_each(|(&value, index)| parts[index % 3].record(value));
            let mut all = Durations::default();
            parts.iter().rev().for_each(|part| all.merge(part));
            values.sort_unstable();
            let exact = values[(values.len() * 99).div_ceil(100) - 1];
            assert!(all.p99_ns().abs_diff(exact) <= exact / 32, "{} {exact}", all.p99_ns());
        }
    }
}
