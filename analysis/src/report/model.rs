//! The report and its rows, as they serialize.

use super::{
    accesses::{Accesses, Totals},
    amplification::{Amplification, ratio},
    functions::Function,
    readahead::Readahead,
    rings::Ring,
    waits::{Inside, Latency, Split},
};
use iotracer_trace::{Cause, DeviceCheck, Event, Header, Op};
use serde::{Serialize, Serializer, ser::SerializeMap};
use std::{collections::BTreeMap, ops::Not};

/// Who did the I/O of an input, and where its time went. It serializes as `report --json`.
#[derive(Serialize)]
pub struct Report {
    /// The oldest first.
    pub(crate) unfinished: Vec<Unfinished>,
    pub(crate) events: u64,
    pub(crate) lost: u64,
    pub(crate) duration_ns: u64,
    /// Why this may not be the whole story.
    pub(crate) caveats: Vec<String>,
    /// There is none for a log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) recording: Option<Header>,
    /// The busiest first, as are the next two. Any sum of folded rows is last.
    pub(crate) files: Vec<File>,
    pub(crate) processes: Vec<Actor>,
    pub(crate) threads: Vec<Actor>,
    /// By device: the filesystem's own traffic.
    pub(crate) devices: BTreeMap<String, Overhead>,
    pub(crate) device_checks: Vec<DeviceCheck>,
    pub(crate) amplification: Amplification,
    /// Of the calls, and of the bios of their files or of themselves.
    pub(crate) latency: Vec<Latency>,
    /// Of all other bios.
    pub(crate) unrelated_latency: Vec<Latency>,
    pub(crate) syncs: Vec<Inside>,
    pub(crate) slowest: Vec<Slow>,
    pub(crate) slowest_bios: Vec<Slow>,
    pub(crate) functions: Vec<Function>,
    pub(crate) rings: Vec<Ring>,
}

#[derive(Default, Serialize)]
pub(crate) struct File {
    /// The one that the files had when the I/O was done.
    pub path: String,
    /// Where the last rename from it led.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renamed_to: Option<String>,
    /// It is no file, but the sum of so many minor paths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folded: Option<u64>,
    /// Its earlier I/O is in that sum.
    #[serde(skip_serializing_if = "Not::not")]
    pub partial: bool,
    /// How many files have had that path in turn. They are added up.
    pub incarnations: u64,
    pub vfs: Accesses,
    pub blk: Accesses,
    pub syncs: u64,
    #[serde(skip_serializing_if = "Caching::is_empty")]
    pub cache: Caching,
    pub readahead: Readahead,
    /// The pages that were still dirty at the end.
    #[serde(skip_serializing_if = "is_zero")]
    pub unwritten_bytes: u64,
    /// BLK bytes for each VFS byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_amplification: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_amplification: Option<f64>,
    /// The bios that read for a write, and their bytes and time.
    #[serde(skip)]
    pub read_for_writes: [u64; 3],
    /// The numbers of `path` and of `renamed_to`.
    #[serde(skip)]
    pub number: usize,
    #[serde(skip)]
    pub(super) next_number: Option<usize>,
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
    /// It is the sum of minor ones.
    #[serde(skip_serializing_if = "Not::not")]
    pub folded: bool,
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
    /// The part of both that calls on the report's files caused.
    pub caused: Traffic,
    /// Those of the device's cache, for whatever bio.
    pub flushes: u64,
}

/// A call, request or bio that had not ended when the trace did.
#[derive(Serialize)]
pub(crate) struct Unfinished {
    pub op: String,
    pub path: Option<String>,
    pub pid: u32,
    pub pending_ns: u64,
    pub id: u64,
    pub level: &'static str,
    pub time_ns: u64,
    pub comm: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
}

/// One slow call or bio.
#[derive(Serialize)]
pub(crate) struct Slow {
    pub id: u64,
    pub time_ns: u64,
    /// So far, if it has not ended. Then `pending_ns` is the same.
    pub duration_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_ns: Option<u64>,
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

pub(super) fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Report {
    /// The rows of files, without the sum of those that were folded.
    pub(crate) fn single_files(&self) -> impl Iterator<Item = &File> {
        self.files.iter().filter(|file| file.folded.is_none())
    }
}

impl File {
    pub(super) fn merge(&mut self, other: &Self) {
        self.vfs.merge(&other.vfs);
        self.blk.merge(&other.blk);
        self.readahead.merge(&other.readahead);
        (self.incarnations, self.syncs) =
            (self.incarnations + other.incarnations, self.syncs + other.syncs);
        let counts = self.cache.0.iter_mut().chain(&mut self.read_for_writes);
        let more = other.cache.0.into_iter().chain(other.read_for_writes);
        counts.zip(more).for_each(|(count, more)| *count = count.saturating_add(more));
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.vfs.traffic.bytes().saturating_add(self.blk.traffic.bytes())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes() == 0 && self.syncs == 0
    }

    /// `is_settled` is as for [`ratio`].
    pub(super) fn set_amplification(&mut self, is_settled: bool) {
        let (vfs, blk) = (self.vfs.traffic, self.blk.traffic);
        self.read_amplification = ratio(vfs.reads.bytes, blk.reads.bytes, 0, true);
        self.write_amplification =
            ratio(vfs.writes.bytes, blk.writes.bytes, self.unwritten_bytes, is_settled);
    }
}

impl Actor {
    /// What makes it busy: its bytes, and then its time.
    pub(super) fn load(&self) -> (u64, u64) {
        (self.vfs.bytes().saturating_add(self.blk.bytes()), self.time_ns)
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.vfs.merge(&other.vfs);
        self.blk.merge(&other.blk);
        self.syncs += other.syncs;
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
    }
}

impl Overhead {
    /// Counts a bio that moves data and is on no file.
    pub(super) fn add(&mut self, bio: &Event, is_caused: bool) {
        let (writes, is_journal) = (bio.op == Op::Write, bio.cause() == Some(Cause::Journal));
        if is_journal { &mut self.journal } else { &mut self.metadata }.add(
            writes,
            bio.size(),
            false,
        );
        if is_caused {
            self.caused.add(writes, bio.size(), false);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.journal.merge(&other.journal);
        self.metadata.merge(&other.metadata);
        self.caused.merge(&other.caused);
        self.flushes = self.flushes.saturating_add(other.flushes);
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
