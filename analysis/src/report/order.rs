//! The order of the report's rows.

use super::{
    model::Report,
    usage::{Tally, Usage},
};
use std::cmp::Reverse;

/// What rows are sorted by, the largest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// The bytes at both levels.
    #[default]
    Bytes,
    /// The time in calls.
    Time,
    /// The number of calls.
    Calls,
    /// The number of syncs.
    Syncs,
    /// The 99th percentile of the calls' latency.
    P99,
}

impl Order {
    /// A sum of folded rows stays last.
    fn key(self, is_sum: bool, syncs: u64, usage: &Usage) -> (bool, Reverse<u64>) {
        let amount = match self {
            Self::Bytes => 0,
            Self::Time => usage.time_ns,
            Self::Calls => usage.calls,
            Self::Syncs => syncs,
            Self::P99 => usage.durations.p99_ns(),
        };
        (is_sum, Reverse(amount))
    }
}

impl Report {
    /// Sorts rows that are in order of their bytes, which then decide between equals.
    pub(super) fn sort(&mut self, order: Order) {
        if matches!(order, Order::Time | Order::Calls | Order::P99) {
            self.files.append(&mut self.idle_files);
        }
        let key = |is_sum, tally: &Tally| order.key(is_sum, tally.syncs, &tally.usage);
        self.files.sort_by_cached_key(|row| order.key(row.folded.is_some(), row.syncs, &row.usage));
        for rows in [&mut self.processes, &mut self.threads, &mut self.cgroups] {
            rows.sort_by_cached_key(|row| key(row.folded, &row.tally));
        }
        for rows in [&mut self.directories, &mut self.extensions, &mut self.commands] {
            rows.sort_by_cached_key(|row| key(row.folded, &row.tally));
        }
        match order {
            Order::Calls => self.stacks.sort_by_key(|row| Reverse(row.calls)),
            Order::Bytes => self.stacks.sort_by_key(|row| Reverse(row.bytes)),
            _ => {}
        }
    }
}
