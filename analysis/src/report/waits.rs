//! Where the time of calls goes.

use super::model::is_zero;
use crate::histogram::{Histogram, histogram};
use iotracer_trace::{Cause, Event, Field, Op};
use serde::Serialize;

/// How many of the slowest calls and bios are named.
const SLOWEST: usize = 10;

/// The length of the union of intervals that come roughly in order of their start.
#[derive(Clone, Copy, Default)]
struct Cover {
    length_ns: u64,
    until_ns: u64,
}

/// When a bio was queued, given to the device, and done.
#[derive(Clone, Copy)]
pub(super) struct BioTimes(u64, u64, pub u64);

/// The bios that one call has waited for.
#[derive(Clone, Copy, Default)]
pub(super) struct Waits {
    below: Cover,
    in_device: Cover,
}

/// A duration in three parts.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Split {
    /// While none of its bios was in flight: copying, locks, and waiting for others.
    pub above_ns: u64,
    pub queue_ns: u64,
    pub device_ns: u64,
}

/// The durations of one operation at one level.
pub(super) struct Latencies {
    histogram: Histogram,
    most_ns: u64,
    unfinished: u64,
    pub errors: u64,
    pub split: Split,
}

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
    pub split: Split,
    /// By `n`: how many took less than `2^n` ns, and at least half of that.
    #[serde(skip)]
    pub octaves: Vec<u64>,
}

/// One kind of bio inside syncs.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Part {
    pub bios: u64,
    pub bytes: u64,
    pub time_ns: u64,
    #[serde(skip)]
    cover: Cover,
}

/// What is inside the syncs of one kind.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Inside {
    pub op: &'static str,
    pub count: u64,
    pub duration_ns: u64,
    pub data: Part,
    pub journal: Part,
    pub metadata: Part,
    /// Flushes of the device's cache, with the writes that carry one.
    pub flush: Part,
    /// How many flushes those bios made.
    pub flushes: u64,
}

/// The slowest of what has been offered.
pub(super) struct Slowest<T>(Vec<(u64, T)>);

impl Cover {
    #[inline]
    fn add(&mut self, start_ns: u64, end_ns: u64) {
        self.length_ns += end_ns.saturating_sub(start_ns.max(self.until_ns));
        self.until_ns = self.until_ns.max(end_ns);
    }
}

impl BioTimes {
    /// A bio that was never in a request, as a flush is not, counts as being in the device.
    #[inline]
    pub(super) fn of(bio: &Event) -> Self {
        let issued_ns = bio.time_ns.saturating_add(bio.get(Field::Queue).unwrap_or(0));
        Self(bio.time_ns, issued_ns.min(bio.end_ns()), bio.end_ns())
    }

    pub(super) fn split(self) -> Split {
        Split { above_ns: 0, queue_ns: self.1 - self.0, device_ns: self.2 - self.1 }
    }
}

impl Waits {
    /// Counts what of a bio's time lies within the call's.
    #[inline]
    pub(super) fn add(&mut self, bio: BioTimes, (start_ns, end_ns): (u64, u64)) {
        self.below.add(bio.0.max(start_ns), bio.2.min(end_ns));
        self.in_device.add(bio.1.max(start_ns), bio.2.min(end_ns));
    }

    #[inline]
    pub(super) fn split(&self, duration_ns: u64) -> Split {
        let (below_ns, device_ns) = (self.below.length_ns, self.in_device.length_ns);
        Split {
            above_ns: duration_ns.saturating_sub(below_ns),
            queue_ns: below_ns.saturating_sub(device_ns),
            device_ns,
        }
    }
}

impl Split {
    #[inline]
    fn add(&mut self, other: Self) {
        self.above_ns = self.above_ns.saturating_add(other.above_ns);
        self.queue_ns = self.queue_ns.saturating_add(other.queue_ns);
        self.device_ns = self.device_ns.saturating_add(other.device_ns);
    }

    pub(crate) fn total_ns(&self) -> u64 {
        self.above_ns.saturating_add(self.queue_ns).saturating_add(self.device_ns)
    }
}

impl Latencies {
    pub(super) fn new() -> Self {
        Self {
            histogram: histogram(),
            most_ns: 0,
            unfinished: 0,
            errors: 0,
            split: Split::default(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, duration_ns: u64, split: Split, is_pending: bool) {
        self.unfinished += u64::from(is_pending);
        self.histogram.saturating_record(duration_ns);
        self.most_ns = self.most_ns.max(duration_ns);
        self.split.add(split);
    }

    pub(super) fn finish(&self, level: &'static str, op: Op) -> Latency {
        let mut octaves = vec![0; 48];
        for step in self.histogram.iter_recorded() {
            octaves[(step.value_iterated_to().max(1).ilog2() as usize + 1).min(47)] +=
                step.count_at_value();
        }
        let quantile = |share| self.histogram.value_at_quantile(share).min(self.most_ns);
        let (count, errors, split) = (self.histogram.len(), self.errors, self.split);
        let (p50_ns, p99_ns, max_ns) = (quantile(0.5), quantile(0.99), self.most_ns);
        Latency {
            level,
            op: op.name(),
            count,
            unfinished: self.unfinished,
            errors,
            p50_ns,
            p99_ns,
            max_ns,
            split,
            octaves,
        }
    }
}

impl Latency {
    /// Such as `VFS read`. The bios that only flush are some of the flushes, so are not called that.
    pub(crate) fn title(&self) -> String {
        format!("{} {}", self.level, if self.op == Op::Flush.name() { "empty" } else { self.op })
    }
}

impl Inside {
    pub(super) fn add_bio(&mut self, bio: &Event, flushes: u64) {
        self.flushes = self.flushes.saturating_add(flushes);
        let part = match bio.cause() {
            _ if flushes > 0 || bio.op == Op::Flush => &mut self.flush,
            Some(Cause::Journal) => &mut self.journal,
            Some(Cause::Metadata) => &mut self.metadata,
            _ => &mut self.data,
        };
        (part.bios, part.bytes) = (part.bios + 1, part.bytes.saturating_add(bio.size()));
        part.cover.add(bio.time_ns, bio.end_ns());
    }

    /// Adds one sync to the totals.
    pub(super) fn add_sync(&mut self, one: &Self, duration_ns: u64) {
        (self.count, self.duration_ns) =
            (self.count + 1, self.duration_ns.saturating_add(duration_ns));
        self.flushes = self.flushes.saturating_add(one.flushes);
        let totals = [&mut self.data, &mut self.journal, &mut self.metadata, &mut self.flush];
        for (total, part) in
            totals.into_iter().zip([one.data, one.journal, one.metadata, one.flush])
        {
            (total.bios, total.bytes) =
                (total.bios + part.bios, total.bytes.saturating_add(part.bytes));
            total.time_ns = total.time_ns.saturating_add(part.cover.length_ns);
        }
    }
}

impl<T> Default for Slowest<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Slowest<T> {
    /// Whether so slow a thing would be kept, for now.
    #[inline]
    pub(super) fn wants(&self, duration_ns: u64) -> bool {
        self.0.get(SLOWEST - 1).is_none_or(|least| duration_ns > least.0)
    }

    pub(super) fn offer(&mut self, duration_ns: u64, value: T) {
        self.0
            .insert(self.0.partition_point(|slower| slower.0 >= duration_ns), (duration_ns, value));
        self.0.truncate(SLOWEST);
    }

    pub(super) fn into_iter(self) -> impl Iterator<Item = T> {
        self.0.into_iter().map(|entry| entry.1)
    }
}
