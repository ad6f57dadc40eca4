//! `small-writes`: many small writes that each continue the one before, and could be one.

use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{
        Cost, Finding,
        call::FileCall,
        path_counters::{Counters, PathCounters},
        rule::{Blamed, Rule},
    },
    events::{IoTotals, path_text},
    report::Report,
};
use iotracer_display::units::{bytes, count};
use iotracer_trace::{Names, Op};
use serde_json::json;

/// A write is small if it is shorter.
const SMALL_BYTES: u64 = 1024;
const MIN_WRITES: u64 = 200;

#[derive(Default)]
pub(super) struct SmallWrites {
    /// By inode.
    ends: BoundedMap<usize, WriteEnd>,
    writes: PathCounters<Writes>,
}

/// The handle and the end of a file's last write, unless a sync has followed it.
#[derive(Default)]
struct WriteEnd(Option<(Option<u64>, u64)>);

#[derive(Default)]
struct Writes {
    all: u64,
    /// The small ones that continue another.
    mergeable: IoTotals,
}

impl Weight for WriteEnd {}

impl Weight for Writes {
    fn weight(&self) -> u64 {
        self.mergeable.count
    }
}

impl Counters for Writes {
    fn merge(&mut self, other: &Self) {
        self.all += other.all;
        self.mergeable.merge(other.mergeable);
    }
}

impl Rule for SmallWrites {
    const NAME: &str = "small-writes";
    const ADVICE: &str = "Collect them in a buffer of 64 KiB or so, or use writev.";
    const BLAMES: Blamed = Blamed::Commonest(&[Op::Write]);
    const RUNS_ON_LOG: bool = true;

    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        let Some(writes) = self.writes.add(call) else { return };
        let (WriteEnd(end), size) = (self.ends.entry(call.inode), call.size());
        if call.wrote_data {
            writes.all += 1;
            if size < SMALL_BYTES && *end == Some((call.handle(), call.offset)) {
                writes.mergeable.add(size, call.duration_ns);
            }
        }
        *end = (!call.synced).then_some((call.handle(), call.offset.wrapping_add(size)));
    }

    fn has_evicted(&self) -> bool {
        self.ends.has_evicted() || self.writes.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        self.writes.finish().into_iter().filter_map(|(path, writes)| check(path, &writes, names))
    }
}

fn check(path: usize, &Writes { all, mergeable }: &Writes, names: &Names) -> Option<Finding> {
    if mergeable.count < MIN_WRITES || 2 * mergeable.count < all {
        return None;
    }
    let (writes, mean) = (count(mergeable.count), bytes(mergeable.bytes / mergeable.count));
    Some(SmallWrites::finding(
        path_text(path, names),
        format!("{writes} writes of {mean} on average each continued the one before."),
        json!({ "small_writes": mergeable.count, "all_writes": all, "bytes": mergeable.bytes }),
        Cost::time(mergeable.time_ns),
    ))
}
