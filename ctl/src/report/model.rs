//! Everything that `report` says. It serializes as `report --json`.

use super::{
    accesses::{Accesses, Totals},
    functions::Function,
    readahead::Readahead,
    rings::Ring,
    waits::{Inside, Latency, Split},
};
use iotracer_trace::Header;
use serde::{Serialize, Serializer, ser::SerializeMap};
use std::collections::BTreeMap;

#[derive(Serialize)]
pub(crate) struct Report {
    pub events: u64,
    pub lost: u64,
    pub duration_ns: u64,
    /// Why this may not be the whole story.
    pub caveats: Vec<String>,
    /// There is none for a log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<Header>,
    /// The busiest first, as are the next three.
    pub files: Vec<File>,
    pub processes: Vec<Actor>,
    pub threads: Vec<Actor>,
    /// By device: the filesystem's own traffic.
    pub devices: BTreeMap<String, Overhead>,
    pub latency: Vec<Latency>,
    pub syncs: Vec<Inside>,
    pub slowest: Vec<Slow>,
    pub slowest_bios: Vec<Slow>,
    pub functions: Vec<Function>,
    pub rings: Vec<Ring>,
}

#[derive(Default, Serialize)]
pub(crate) struct File {
    /// The last that it had.
    pub path: String,
    /// How many files have had that path in turn. They are added up.
    pub incarnations: u64,
    pub vfs: Accesses,
    pub blk: Accesses,
    pub syncs: u64,
    #[serde(skip_serializing_if = "Caching::is_empty")]
    pub cache: Caching,
    pub readahead: Readahead,
    /// BLK bytes for each VFS byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_amplification: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_amplification: Option<f64>,
    /// The bios that read for a write, and their bytes and time.
    #[serde(skip)]
    pub read_for_writes: [u64; 3],
    /// The number of its last name, and that of its identity.
    #[serde(skip)]
    pub(super) numbers: (u64, usize),
}

/// How many reads were of each [`iotracer_trace::Cache`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Caching(pub [u64; 5]);

/// A process or a thread.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Actor {
    pub pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    pub comm: String,
    pub vfs: Traffic,
    pub blk: Traffic,
    pub syncs: u64,
    /// The time in calls.
    pub time_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub reads: Totals,
    pub writes: Totals,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Overhead {
    pub journal: Traffic,
    pub metadata: Traffic,
    pub flushes: u64,
}

/// One slow call or bio.
#[derive(Serialize)]
pub(crate) struct Slow {
    pub id: u64,
    pub time_ns: u64,
    pub duration_ns: u64,
    pub op: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub size: u64,
    pub pid: u32,
    pub comm: String,
    #[serde(flatten)]
    pub split: Split,
    /// The functions that it was inside, the outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<String>,
}

impl File {
    pub(super) fn merge(&mut self, other: &Self) {
        self.vfs.merge(&other.vfs);
        self.blk.merge(&other.blk);
        self.readahead.merge(&other.readahead);
        (self.incarnations, self.syncs) = (self.incarnations + 1, self.syncs + other.syncs);
        let counts = self.cache.0.iter_mut().chain(&mut self.read_for_writes);
        let more = other.cache.0.into_iter().chain(other.read_for_writes);
        counts.zip(more).for_each(|(count, more)| *count = count.saturating_add(more));
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.vfs.traffic.bytes().saturating_add(self.blk.traffic.bytes())
    }
}

impl Caching {
    fn is_empty(&self) -> bool {
        self.0 == [0; 5]
    }

    /// The hits, and the reads that could have been hits.
    pub(crate) fn hits(&self) -> (u64, u64) {
        (self.0[0], self.0[..4].iter().sum())
    }
}

impl Traffic {
    #[inline]
    pub(super) fn add(&mut self, writes: bool, size: u64, is_sequential: bool) {
        let one = Totals { operations: 1, bytes: size, sequential: is_sequential.into() };
        if writes { &mut self.writes } else { &mut self.reads }.add(one);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.reads.add(other.reads);
        self.writes.add(other.writes);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.reads.bytes.saturating_add(self.writes.bytes)
    }
}

impl Serialize for Caching {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (cache, count) in iotracer_trace::Cache::ALL.iter().zip(self.0) {
            map.serialize_entry(cache.name(), &count)?;
        }
        if let (hits, all @ 1..) = self.hits() {
            map.serialize_entry("hit_ratio", &(hits as f64 / all as f64))?;
        }
        map.end()
    }
}

impl Serialize for Traffic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { reads, writes } = self;
        serializer.collect_map([
            ("read_bytes", reads.bytes),
            ("write_bytes", writes.bytes),
            ("reads", reads.operations),
            ("writes", writes.operations),
            ("sequential_reads", reads.sequential),
            ("sequential_writes", writes.sequential),
            ("random_reads", reads.operations - reads.sequential),
            ("random_writes", writes.operations - writes.sequential),
        ])
    }
}
