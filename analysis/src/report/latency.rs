//! The latency of each operation, the inside of syncs, and the slowest calls and bios.

use super::{
    breakdown::{Breakdown, SyncBreakdown},
    functions::{Functions, Stack},
    model::{SlowEvent, is_zero},
    waits::WaitTimes,
};
use crate::{events::elapsed_ns, histogram::Histogram};
use iotracer_trace::{Bio, Event, Level, Names, Operation, View};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

/// How many of the slowest calls, and of the slowest bios, are kept.
const MAX_SLOWEST: usize = 10;

#[derive(Default)]
pub(super) struct Latencies {
    /// By class, and then by operation.
    distributions: [Vec<Option<Distribution>>; 3],
    syncs: FxHashMap<Operation, SyncBreakdown>,
    slowest_calls: Slowest,
    slowest_bios: Slowest,
}

/// Which rows an event's latency counts in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Call,
    /// A bio of one of the files, or of a call on one.
    Bio,
    /// Any other bio, such as one of the journal for a file that is not selected.
    UnrelatedBio,
}

/// A call whose bios have all been seen.
pub(super) struct EndedCall<'a> {
    pub op: Operation,
    pub duration_ns: u64,
    pub is_pending: bool,
    pub breakdown: Breakdown,
    /// Its bios, if it is a sync.
    pub sync: Option<&'a SyncBreakdown>,
    /// Its waits, if it has any.
    pub waits: Option<&'a WaitTimes>,
    /// The call itself, if [`Latencies::is_slow_call`] said so when it began.
    pub slow: Option<(&'a Event, Stack)>,
}

/// The durations of one operation in one class.
#[derive(Default)]
struct Distribution {
    histogram: Histogram,
    max_ns: u64,
    unfinished: u64,
    errors: u64,
    breakdown: Breakdown,
    waits: WaitTimes,
}

/// A row of the latency table.
#[derive(Serialize)]
pub(crate) struct Latency {
    pub level: &'static str,
    pub op: &'static str,
    pub count: u64,
    /// How many of those had not ended. Each counts with its age.
    #[serde(skip_serializing_if = "is_zero")]
    pub unfinished: u64,
    pub errors: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    #[serde(flatten)]
    pub breakdown: Breakdown,
    #[serde(flatten)]
    pub waits: WaitTimes,
}

/// The slowest events so far, the slowest first.
#[derive(Default)]
struct Slowest(Vec<Candidate>);

struct Candidate {
    duration_ns: u64,
    event: Event,
    breakdown: Breakdown,
    stack: Stack,
}

impl Latencies {
    #[inline]
    fn distribution(&mut self, class: Class, op: Operation) -> &mut Distribution {
        let by_op = &mut self.distributions[class as usize];
        if op as usize >= by_op.len() {
            by_op.resize_with(op as usize + 1, || None);
        }
        by_op[op as usize].get_or_insert_default()
    }

    pub(super) fn add_error(&mut self, class: Class, op: Operation) {
        self.distribution(class, op).errors += 1;
    }

    /// Whether a call that takes so long is among the slowest so far.
    #[inline]
    pub(super) fn is_slow_call(&self, duration_ns: u64) -> bool {
        self.slowest_calls.admits(duration_ns)
    }

    #[inline(always)]
    pub(super) fn add_call(&mut self, call: EndedCall<'_>) {
        let EndedCall { op, duration_ns, breakdown, .. } = call;
        self.distribution(Class::Call, op).add(duration_ns, breakdown, call.is_pending);
        if let Some(waits) = call.waits {
            self.distribution(Class::Call, op).waits.merge(waits);
        }
        if let Some((&event, stack)) = call.slow {
            self.slowest_calls.insert(Candidate { duration_ns, event, breakdown, stack });
        }
        if let Some(sync) = call.sync {
            self.syncs.entry(op).or_default().add_sync(sync, duration_ns);
        }
    }

    #[inline]
    pub(super) fn add_bio(
        &mut self,
        class: Class,
        bio: Bio<'_>,
        breakdown: Breakdown,
        stack: Stack,
    ) {
        if bio.has_failed() {
            self.add_error(class, bio.operation());
        }
        let Some(duration_ns) = elapsed_ns(&bio) else { return };
        self.distribution(class, bio.operation()).add(
            duration_ns,
            breakdown,
            bio.pending_ns().is_some(),
        );
        // A function's own bio need not be for a file.
        if self.slowest_bios.admits(duration_ns)
            && (class == Class::Bio || stack != Stack::default())
        {
            self.slowest_bios.insert(Candidate {
                duration_ns,
                event: *bio.event,
                breakdown,
                stack,
            });
        }
    }

    /// A row for each operation that has been seen in these classes.
    pub(super) fn rows(&self, classes: &[Class]) -> Vec<Latency> {
        let rows = classes.iter().flat_map(|&class| {
            let level = if class == Class::Call { Level::Vfs } else { Level::Blk };
            let by_op = self.distributions[class as usize].iter().zip(0..);
            by_op.filter_map(move |(one, op)| {
                Some(one.as_ref()?.row(level, Operation::numbered(op)?))
            })
        });
        rows.collect()
    }

    /// The operation that took the most time first.
    pub(super) fn syncs(&self) -> Vec<SyncBreakdown> {
        let mut syncs: Vec<_> =
            self.syncs.iter().map(|(op, &all)| SyncBreakdown { op: op.name(), ..all }).collect();
        syncs.sort_by_key(|sync| (Reverse(sync.duration_ns), sync.op));
        syncs
    }

    /// The slowest calls, and the slowest bios.
    pub(super) fn slowest(&self, functions: &Functions, names: &Names) -> [Vec<SlowEvent>; 2] {
        let describe = |Candidate { event, breakdown, stack, .. }: &Candidate| {
            SlowEvent::new(View::new(event, names), *breakdown, functions.chain(*stack, names))
        };
        [&self.slowest_calls, &self.slowest_bios].map(|all| all.0.iter().map(describe).collect())
    }
}

impl Distribution {
    #[inline]
    fn add(&mut self, duration_ns: u64, breakdown: Breakdown, is_pending: bool) {
        self.unfinished += u64::from(is_pending);
        self.max_ns = self.max_ns.max(duration_ns);
        self.breakdown.merge(breakdown);
        self.histogram.record(duration_ns);
    }

    fn row(&self, level: Level, op: Operation) -> Latency {
        let histogram = self.histogram.to_hdr();
        let quantile = |share| histogram.value_at_quantile(share).min(self.max_ns);
        Latency {
            level: level.name(),
            op: op.name(),
            count: histogram.len(),
            unfinished: self.unfinished,
            errors: self.errors,
            p50_ns: quantile(0.5),
            p99_ns: quantile(0.99),
            max_ns: self.max_ns,
            breakdown: self.breakdown,
            waits: self.waits,
        }
    }
}

impl Latency {
    /// Such as `VFS read`. The bios that only flush are some of the flushes, so are not called that.
    pub(crate) fn title(&self) -> String {
        format!(
            "{} {}",
            self.level,
            if self.op == Operation::Flush.name() { "empty" } else { self.op }
        )
    }
}

impl Slowest {
    #[inline]
    fn admits(&self, duration_ns: u64) -> bool {
        self.0.get(MAX_SLOWEST - 1).is_none_or(|fastest| duration_ns > fastest.duration_ns)
    }

    #[cold]
    fn insert(&mut self, candidate: Candidate) {
        let rank = self.0.partition_point(|slower| slower.duration_ns >= candidate.duration_ns);
        self.0.insert(rank, candidate);
        self.0.truncate(MAX_SLOWEST);
    }
}
