//! The report and its rows, as they serialize.

use super::{
    accesses::{Accesses, Totals},
    amplification::{Amplification, ratio},
    breakdown::{Breakdown, SyncBreakdown},
    bursts::Burst,
    functions::Function,
    groups::GroupRow,
    latency::Latency,
    readahead::Readahead,
    rings::Ring,
    stacks::StackRow,
    timeline::Timeline,
    usage::{Tally, Usage},
    waits::WaitRow,
};
use crate::{
    cache::CacheCurve,
    events::{IoTotals, elapsed_ns, path_text},
};
use iotracer_display::units::{count, printable};
use iotracer_trace::{Bio, Cache, Cause, DeviceCheck, Header, Op, View};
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
    /// The busiest first, as are the next six. Any sum of folded rows is last.
    pub(crate) files: Vec<File>,
    pub(crate) processes: Vec<TaskRow>,
    pub(crate) threads: Vec<TaskRow>,
    pub(crate) cgroups: Vec<TaskRow>,
    pub(crate) directories: Vec<GroupRow>,
    pub(crate) extensions: Vec<GroupRow>,
    pub(crate) commands: Vec<GroupRow>,
    /// By device: the filesystem's own traffic.
    pub(crate) devices: BTreeMap<String, Overhead>,
    pub(crate) device_checks: Vec<DeviceCheck>,
    pub(crate) amplification: Amplification,
    /// Of the calls, and of the bios of their files or of themselves.
    pub(crate) latency: Vec<Latency>,
    /// Of all other bios.
    pub(crate) unrelated_latency: Vec<Latency>,
    pub(crate) syncs: Vec<SyncBreakdown>,
    pub(crate) slowest: Vec<SlowEvent>,
    pub(crate) slowest_bios: Vec<SlowEvent>,
    pub(crate) functions: Vec<Function>,
    pub(crate) rings: Vec<Ring>,
    /// The longest first. Only a trace that was recorded with waits has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waits: Option<Vec<WaitRow>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) stacks: Vec<StackRow>,
    /// The longest first.
    pub(crate) bursts: Vec<Burst>,
    pub(crate) timeline: Timeline,
    #[serde(flatten)]
    pub(crate) cache: Option<CacheCurve>,
    /// The files that calls were made on, but that were not read, written, synced, made or deleted.
    #[serde(skip)]
    pub(crate) idle_files: Vec<File>,
    /// It is of a trace that lacks some kinds of event, or is sampled.
    #[serde(skip)]
    pub(crate) is_thinned: bool,
}

/// The I/O under one path.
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
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(skip_serializing_if = "CacheStats::is_empty")]
    pub cache: CacheStats,
    pub readahead: Readahead,
    /// The pages that were still dirty at the end.
    #[serde(skip_serializing_if = "is_zero")]
    pub unwritten_bytes: u64,
    /// BLK bytes for each VFS byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_amplification: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_amplification: Option<f64>,
    /// The bios that read for a write.
    #[serde(skip)]
    pub reads_for_writes: IoTotals,
    #[serde(skip)]
    pub is_directory: bool,
    /// The numbers of `path` and of `renamed_to`.
    #[serde(skip)]
    pub path_number: usize,
    #[serde(skip)]
    pub(super) renamed_to_number: Option<usize>,
}

/// How many reads were of each [`Cache`].
#[derive(Clone, Copy, Default)]
pub(crate) struct CacheStats(pub [u64; Cache::ALL.len()]);

/// A process, a thread, or a cgroup with the busiest of its threads.
#[derive(Clone, Default, Serialize)]
pub(crate) struct TaskRow {
    pub pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    pub comm: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// That of the cgroup's container or systemd unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(flatten)]
    pub tally: Tally,
    /// It is the sum of minor ones.
    #[serde(skip_serializing_if = "Not::not")]
    pub folded: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub reads: Totals,
    pub writes: Totals,
}

/// The filesystem's own traffic on one device.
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
pub(crate) struct SlowEvent {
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
    pub breakdown: Breakdown,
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

    /// The same for rings.
    pub(crate) fn single_rings(&self) -> impl Iterator<Item = &Ring> {
        self.rings.iter().filter(|ring| !ring.folded)
    }

    pub(crate) fn has_folded_files_or_rings(&self) -> bool {
        self.single_files().count() < self.files.len()
            || self.single_rings().count() < self.rings.len()
    }

    /// Adds a caveat for each table whose minor rows were folded.
    pub(super) fn add_folding_caveats(&mut self, has_folded_directories: bool) {
        if let Some(paths) = self.files.last().and_then(|sum| sum.folded) {
            self.caveats.push(format!(
                "Folded: {} minor paths are added up as (other files). Totals are exact, but a path \
                 that was used again has only its later I/O in its own row. --path shows it whole.",
                count(paths)
            ));
        }
        if has_folded_directories {
            self.caveats.push(
                "Folded: minor directories count only in those above them. The root's totals are \
                 exact, but another's row lacks what was folded of it."
                    .into(),
            );
        }
        if self.processes.last().is_some_and(|sum| sum.folded) {
            self.caveats.push(
                "Folded: minor threads are added up as (other threads) and (other processes). Totals \
                 are exact, but a row lacks what was folded of it."
                    .into(),
            );
        }
        if self.rings.last().is_some_and(|sum| sum.folded) {
            self.caveats.push(
                "Folded: minor io_uring rings are added up as (other rings). Totals of requests are \
                 exact, but a row lacks what was folded of it."
                    .into(),
            );
        }
    }
}

fn path_of(event: View<'_>) -> Option<String> {
    event.path_number().map(|path| path_text(path, event.names))
}

/// The process's id and the thread's name.
fn caller(event: View<'_>) -> (u32, String) {
    let (pid, _, comm) = event.task_id().and_then(|id| event.names.thread(id)).unwrap_or_default();
    (pid, printable(comm))
}

impl Unfinished {
    #[cold]
    pub(super) fn new(event: View<'_>, pending_ns: u64) -> Self {
        let ((pid, comm), bio) = (caller(event), event.as_bio());
        Self {
            op: printable(event.op_name()),
            path: path_of(event),
            pid,
            pending_ns,
            id: event.id,
            level: event.level.name(),
            time_ns: event.time_ns,
            comm,
            cause: bio.and_then(Bio::cause).map(Cause::name),
            device: bio.and_then(Bio::device).map(printable),
        }
    }
}

impl SlowEvent {
    pub(super) fn new(event: View<'_>, breakdown: Breakdown, functions: Vec<String>) -> Self {
        let (pid, comm) = caller(event);
        Self {
            id: event.id,
            time_ns: event.time_ns,
            duration_ns: elapsed_ns(&event).unwrap_or(0),
            pending_ns: event.pending_ns(),
            op: event.operation().name(),
            cause: event.as_bio().and_then(Bio::cause).map(Cause::name),
            path: path_of(event),
            size: event.size(),
            pid,
            comm,
            breakdown,
            functions,
        }
    }
}

impl File {
    pub(super) fn merge(&mut self, other: &Self) {
        self.vfs.merge(&other.vfs);
        self.blk.merge(&other.blk);
        self.usage.merge(&other.usage);
        self.readahead.merge(&other.readahead);
        (self.incarnations, self.syncs) =
            (self.incarnations + other.incarnations, self.syncs + other.syncs);
        self.cache.0.iter_mut().zip(other.cache.0).for_each(|(reads, more)| *reads += more);
        self.reads_for_writes.merge(other.reads_for_writes);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.vfs.traffic.bytes().saturating_add(self.blk.traffic.bytes())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes() == 0 && self.syncs + self.usage.creations + self.usage.deletions == 0
    }

    pub(crate) fn tally(&self) -> Tally {
        let (vfs, blk) = (self.vfs.traffic, self.blk.traffic);
        Tally { vfs, blk, syncs: self.syncs, usage: self.usage.clone() }
    }

    /// `is_settled` is as for [`ratio`].
    pub(super) fn set_amplification(&mut self, is_settled: bool) {
        let (vfs, blk) = (self.vfs.traffic, self.blk.traffic);
        self.read_amplification = ratio(vfs.reads.bytes, blk.reads.bytes, 0, true);
        self.write_amplification =
            ratio(vfs.writes.bytes, blk.writes.bytes, self.unwritten_bytes, is_settled);
    }
}

impl Overhead {
    /// Counts a bio that moves data and is on no file.
    pub(super) fn add(&mut self, bio: Bio<'_>, is_caused: bool) {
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

impl CacheStats {
    fn is_empty(&self) -> bool {
        self.0.iter().all(is_zero)
    }

    /// The hits, and the reads that could have been hits.
    pub(crate) fn hits(&self) -> (u64, u64) {
        let all: u64 = self.0.iter().sum();
        (self.0[Cache::Hit as usize], all - self.0[Cache::Direct as usize])
    }
}

impl Traffic {
    #[inline]
    pub(super) fn add(&mut self, writes: bool, size: u64, is_sequential: bool) {
        let one = Totals { operations: 1, bytes: size, sequential: is_sequential.into() };
        if writes { &mut self.writes } else { &mut self.reads }.add(one);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.reads.add(other.reads);
        self.writes.add(other.writes);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.reads.bytes.saturating_add(self.writes.bytes)
    }
}

impl Serialize for CacheStats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (cache, count) in Cache::ALL.iter().zip(self.0) {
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
