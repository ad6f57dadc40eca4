//! `background-contention`: one group of threads is slow whenever another keeps the device busy.
//!
//! The recording is cut into intervals. Each group has its block traffic and its calls' latency in
//! each. For each pair of groups, the one's p99 during the other's bursts is compared with its p99
//! while the other is quiet.

use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{
        Cost, Finding,
        rule::{Blamed, Rule},
    },
    events::{Span, path_text},
    report::Report,
};
use iotracer_display::units::{duration, printable};
use iotracer_trace::{Bio, Call, Cause, Names, Op, TaskId, Typed, View};
use serde_json::json;

/// When the intervals run out, they are doubled in length.
const MAX_INTERVALS: u64 = 512;
const MIN_INTERVAL_NS: u64 = 50_000_000;
/// Threads of further names are left out.
const MAX_GROUPS: usize = 64;
/// An interval's latency histogram has four buckets for each power of two, up to 2^40 ns.
const BUCKETS: usize = 160;
const BUCKETS_PER_DOUBLING: f64 = 4.0;

/// A burst is an interval with so many bytes, and at least a tenth of the group's peak.
const MIN_BURST_BYTES: u64 = 256 << 10;
/// There must be so many quiet intervals, and so many bursts.
const MIN_INTERVALS: usize = 3;
const MIN_QUIET_CALLS: u64 = 100;
const MIN_BURST_CALLS: u64 = 10;
const MIN_FACTOR: u64 = 4;
const MIN_RISE_NS: u64 = 2_000_000;

#[derive(Default)]
pub(super) struct BackgroundContention {
    /// How often the intervals have been doubled in length.
    doublings: u32,
    groups: Vec<Group>,
    members: BoundedMap<TaskId, Membership>,
    /// By inode: the group that last wrote it, to which its writeback is charged.
    writers: BoundedMap<usize, usize>,
}

/// The index of a task's group, if it has one, once that has been looked up.
#[derive(Default)]
struct Membership(Option<Option<usize>>);

/// The threads that have one name, but for digits at its end.
#[derive(Default)]
struct Group {
    name: String,
    intervals: Vec<Interval>,
    /// The path and the duration of its slowest call.
    slowest_path: Option<usize>,
    slowest_ns: u64,
}

/// What a group did in one interval, or in several together.
#[derive(Clone)]
struct Interval {
    /// Of its bios.
    bytes: u64,
    /// Of its calls.
    latencies: [u32; BUCKETS],
    time_ns: u64,
}

impl Weight for Membership {}

impl Default for Interval {
    fn default() -> Self {
        Self { bytes: 0, latencies: [0; BUCKETS], time_ns: 0 }
    }
}

impl Interval {
    fn add_call(&mut self, duration_ns: u64) {
        let bucket = ((duration_ns.max(1) as f64).log2() * BUCKETS_PER_DOUBLING) as usize;
        let calls = &mut self.latencies[bucket.min(BUCKETS - 1)];
        *calls = calls.saturating_add(1);
        self.time_ns = self.time_ns.saturating_add(duration_ns);
    }

    fn merge(mut self, other: &Self) -> Self {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
        for (calls, more) in self.latencies.iter_mut().zip(other.latencies) {
            *calls = calls.saturating_add(more);
        }
        self
    }

    fn calls(&self) -> u64 {
        self.latencies.iter().map(|&calls| u64::from(calls)).sum()
    }

    /// The middle of its bucket.
    fn p99_ns(&self) -> u64 {
        let (allowed, mut slower) = (self.calls() / 100, 0);
        let bucket = self.latencies.iter().rposition(|&calls| {
            slower += u64::from(calls);
            slower > allowed
        });
        2f64.powf((bucket.unwrap_or(0) as f64 + 0.5) / BUCKETS_PER_DOUBLING) as u64
    }
}

impl Group {
    fn bytes(&self, index: usize) -> u64 {
        self.intervals.get(index).map_or(0, |interval| interval.bytes)
    }

    /// The indexes of the wanted intervals in which it made calls, and the sum of those intervals.
    fn select(&self, is_wanted: impl Fn(usize) -> bool) -> (Vec<usize>, Interval) {
        let indexes: Vec<_> = (0..self.intervals.len())
            .filter(|&index| is_wanted(index) && self.intervals[index].time_ns > 0)
            .collect();
        let intervals = indexes.iter().map(|&index| &self.intervals[index]);
        let sum = intervals.fold(Interval::default(), Interval::merge);
        (indexes, sum)
    }
}

/// The index of the group of a thread with that name, which is made if there is room.
fn find_group(groups: &mut Vec<Group>, comm: &str) -> Option<usize> {
    let is_suffix = |c: char| c.is_ascii_digit() || "-_ ".contains(c);
    let name = comm.split('/').next()?.trim_end_matches(is_suffix);
    groups.iter().position(|group| group.name == name).or_else(|| {
        (groups.len() < MAX_GROUPS).then(|| {
            groups.push(Group { name: name.into(), ..Group::default() });
            groups.len() - 1
        })
    })
}

impl BackgroundContention {
    #[inline]
    fn group(&mut self, event: View<'_>) -> Option<usize> {
        let task = event.task_id()?;
        *self.members.entry(task).0.get_or_insert_with(|| {
            let (_, _, comm) = event.names.thread(task)?;
            find_group(&mut self.groups, &printable(comm))
        })
    }

    #[inline]
    fn interval(&mut self, group: usize, time_ns: u64) -> &mut Interval {
        while (time_ns / MIN_INTERVAL_NS) >> self.doublings >= MAX_INTERVALS {
            self.double_intervals();
        }
        let index = ((time_ns / MIN_INTERVAL_NS) >> self.doublings) as usize;
        let intervals = &mut self.groups[group].intervals;
        if index >= intervals.len() {
            intervals.resize_with(index + 1, Interval::default);
        }
        &mut intervals[index]
    }

    #[cold]
    fn double_intervals(&mut self) {
        self.doublings += 1;
        for Group { intervals, .. } in &mut self.groups {
            let sum = |pair: &[Interval]| pair.iter().fold(Interval::default(), Interval::merge);
            *intervals = intervals.chunks(2).map(sum).collect();
        }
    }

    fn add_bio(&mut self, bio: Bio<'_>, inode: usize, mut group: usize) {
        if bio.cause() == Some(Cause::Writeback) {
            group = self.writers.get(inode).map_or(group, |writer| *writer);
        }
        // A bio is in the way of others until it ends.
        let span = Span::of(&bio);
        for time_ns in [span.start_ns, span.middle_ns(), span.end_ns] {
            let interval = self.interval(group, time_ns);
            interval.bytes = interval.bytes.saturating_add(bio.size() / 3);
        }
    }

    fn add_call(&mut self, call: Call<'_>, inode: usize, group: usize, duration_ns: u64) {
        if !matches!(call.op, Op::Read | Op::Write | Op::Fault) && !call.op.is_sync() {
            return;
        }
        if call.op == Op::Write {
            *self.writers.entry(inode) = group;
        }
        self.interval(group, Span::of(&call).middle_ns()).add_call(duration_ns);
        let group = &mut self.groups[group];
        if duration_ns > group.slowest_ns {
            (group.slowest_path, group.slowest_ns) = (call.path_number(), duration_ns);
        }
    }
}

impl Rule for BackgroundContention {
    const NAME: &str = "background-contention";
    const ADVICE: &str = "Limit the rate of the background work (RocksDB: rate_limiter; any \
        process: a cgroup's io.max or io.latency), or give it a device of its own.";
    const BLAMES: Blamed = Blamed::Slowest;
    const RUNS_ON_THINNED_TRACE: bool = true;

    #[inline]
    fn on_event(&mut self, event: View<'_>) {
        let Some((inode, duration_ns)) = event.identity().zip(event.duration_ns()) else { return };
        let Some(group) = self.group(event) else { return };
        match event.typed() {
            Typed::Bio(bio) => self.add_bio(bio, inode, group),
            Typed::Call(call) => self.add_call(call, inode, group, duration_ns),
            _ => {}
        }
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        let mut findings = Vec::new();
        for victim in &self.groups {
            let others = self.groups.iter().filter(|other| other.name != victim.name);
            findings.extend(others.filter_map(|background| check(victim, background, names)));
        }
        findings.into_iter()
    }
}

fn check(victim: &Group, background: &Group, names: &Names) -> Option<Finding> {
    let peak = background.intervals.iter().map(|interval| interval.bytes).max()?;
    // An interval next to a burst may have a part of it.
    let (quiet_indexes, quiet) = victim.select(|index| {
        (index.saturating_sub(1)..=index + 1).all(|near| background.bytes(near) <= peak / 50)
    });
    let (burst_indexes, burst) =
        victim.select(|index| background.bytes(index) >= MIN_BURST_BYTES.max(peak / 10));
    let background_bytes =
        burst_indexes.iter().map(|&index| background.bytes(index)).fold(0, u64::saturating_add);

    let (quiet_ns, burst_ns) = (quiet.p99_ns(), burst.p99_ns());
    let has_samples = quiet_indexes.len().min(burst_indexes.len()) >= MIN_INTERVALS
        && quiet.calls() >= MIN_QUIET_CALLS
        && burst.calls() >= MIN_BURST_CALLS;
    let is_slower = burst_ns >= (MIN_FACTOR * quiet_ns).max(quiet_ns + MIN_RISE_NS);
    if !has_samples || !is_slower || background_bytes <= burst.bytes {
        return None;
    }
    let uncontended_ns = (quiet.time_ns / quiet.calls()).saturating_mul(burst.calls());
    Some(BackgroundContention::finding(
        victim.slowest_path.map(|path| path_text(path, names)).unwrap_or_default(),
        format!(
            "The p99 of {} rose from {} to {} while {} kept the device busy.",
            victim.name,
            duration(quiet_ns),
            duration(burst_ns),
            background.name
        ),
        json!({
            "slowed": victim.name,
            "background": background.name,
            "background_bytes": background_bytes,
            "quiet_p99_ns": quiet_ns,
            "burst_p99_ns": burst_ns,
            "calls_in_bursts": burst.calls(),
        }),
        Cost::time(burst.time_ns.saturating_sub(uncontended_ns)),
    ))
}
