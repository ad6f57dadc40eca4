//! `periodic-stall`: a thread keeps leaving its log for a checkpoint, during which nothing commits.
//!
//! ```text
//! the log    w w w w w w w w w w r r r r     w w w w w w w w w w r r r r     w w w
//! elsewhere                       w w w w s                       w w w w s
//!            |----- steady -----|-- stall --|
//! ```
//!
//! Between two writes to a file, its thread may write elsewhere and either sync that or read the
//! file back. That is an excursion. It is a stall if it follows many writes without one, and holds
//! the thread up for much longer than one of those.

use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{
        Cost, Finding,
        call::FileCall,
        rule::{Blamed, MAX_FINDINGS, Rule},
    },
    events::{IoTotals, MAX_BURST_GAP_NS, path_text},
    report::Report,
};
use iotracer_display::units::{bytes, count, duration, printable};
use iotracer_trace::{Names, Op, TaskId};
use serde_json::json;

const MIN_STALLS: u64 = 2;
/// The writes to the log that come before a stall.
const MIN_STEADY_WRITES: u64 = 20;
/// A stall is so many times as long as one of those takes, with all that goes with it.
const MIN_SLOWDOWN: u64 = 3;
/// With more syncs, it is elsewhere that the thread commits.
const MAX_STALL_SYNCS: u64 = 8;
/// The files of one thread that are remembered.
const MAX_FILES: usize = 6;
const MAX_THREADS: usize = 1 << 13;

#[derive(Default)]
pub(super) struct PeriodicStall {
    threads: BoundedMap<TaskId, Thread, MAX_THREADS>,
    /// By the path of the log.
    stalls: BoundedMap<usize, Stalls, MAX_FINDINGS>,
}

/// What a thread has done so far.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// The time in calls and between those that are back to back.
    busy_ns: u64,
    calls: u64,
    writes: u64,
    bytes: u64,
    syncs: u64,
}

#[derive(Default)]
struct Thread {
    progress: Progress,
    end_ns: u64,
    /// Those that it has written, the latest first.
    files: Vec<Written>,
}

#[derive(Clone, Copy, Default)]
struct Written {
    inode: usize,
    path: usize,
    /// The writes since the last excursion, and the clock and the busy time at the first of them.
    steady_writes: u64,
    since_ns: u64,
    since_busy_ns: u64,
    /// The thread's progress after the last write, with the syncs of this file since then.
    last: Progress,
    last_ns: u64,
    is_read_back: bool,
}

#[derive(Default)]
struct Stalls {
    all: IoTotals,
    calls: u64,
    longest_ns: u64,
    /// When the first and the last began.
    first_ns: u64,
    last_ns: u64,
    task: TaskId,
    /// The path that the last one wrote last.
    target: usize,
}

impl Weight for Thread {
    fn weight(&self) -> u64 {
        self.progress.writes
    }
}

impl Weight for Stalls {
    fn weight(&self) -> u64 {
        self.all.time_ns
    }
}

impl Written {
    /// What the thread has done since it wrote this, if that was an excursion.
    fn excursion(&self, now: Progress) -> Option<Progress> {
        let (writes, syncs) = (now.writes - self.last.writes, now.syncs - self.last.syncs);
        (writes > 0 && (syncs > 0 || self.is_read_back)).then(|| Progress {
            busy_ns: now.busy_ns - self.last.busy_ns,
            calls: now.calls - self.last.calls,
            bytes: now.bytes - self.last.bytes,
            writes,
            syncs,
        })
    }

    /// Whether an excursion that ends at `now_ns` was a stall.
    fn is_stalled_by(&self, away: Progress, now_ns: u64) -> bool {
        let is_main_work = self.steady_writes > away.writes
            || self.last_ns.saturating_sub(self.since_ns) > now_ns.saturating_sub(self.last_ns);
        self.steady_writes >= MIN_STEADY_WRITES
            && is_main_work
            && away.syncs <= MAX_STALL_SYNCS
            && away.busy_ns / MIN_SLOWDOWN
                > (self.last.busy_ns - self.since_busy_ns) / self.steady_writes
    }
}

impl Thread {
    /// Takes a write before it is counted. Returns the stall that it ends, and that's last path.
    #[inline]
    fn begin_write(&mut self, call: &FileCall<'_>) -> Option<(Progress, usize)> {
        let target = match self.files.first() {
            Some(latest) if latest.inode == call.inode => return None,
            latest => latest.map(|file| file.path),
        };
        let (since_ns, since_busy_ns) = (call.time_ns, self.progress.busy_ns);
        let fresh = Written { inode: call.inode, since_ns, since_busy_ns, ..Written::default() };
        let Some(place) = self.files.iter().position(|file| file.inode == call.inode) else {
            self.files.truncate(MAX_FILES - 1);
            self.files.insert(0, fresh);
            return None;
        };
        self.files[..=place].rotate_right(1);
        let away = self.files[0].excursion(self.progress)?;
        let file = std::mem::replace(&mut self.files[0], fresh);
        Some((away, target?)).filter(|_| file.is_stalled_by(away, call.time_ns))
    }

    #[inline]
    fn count(&mut self, call: &FileCall<'_>) {
        let (progress, end_ns) = (&mut self.progress, call.end_ns().max(self.end_ns));
        let is_back_to_back = call.time_ns <= self.end_ns.saturating_add(MAX_BURST_GAP_NS);
        progress.busy_ns += end_ns - if is_back_to_back { self.end_ns } else { call.time_ns };
        self.end_ns = end_ns;
        progress.calls += 1;
        progress.syncs += u64::from(call.synced);
        if call.wrote_data {
            progress.writes += 1;
            progress.bytes = progress.bytes.saturating_add(call.size());
            let file = &mut self.files[0];
            (file.path, file.last, file.last_ns, file.is_read_back) =
                (call.path, *progress, end_ns, false);
            file.steady_writes += 1;
        } else if let Some(file) = self.files.iter_mut().find(|file| file.inode == call.inode) {
            file.last.syncs += u64::from(call.synced);
            file.is_read_back |= call.op == Op::Read;
        }
    }
}

impl Rule for PeriodicStall {
    const NAME: &str = "periodic-stall";
    const ADVICE: &str = "Have another thread or process do the checkpoints, or make each smaller. \
        In SQLite, set wal_autocheckpoint to 0 and call wal_checkpoint on another connection.";
    const BLAMES: Blamed = Blamed::Slowest;

    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        let Some(task) = call.task_id() else { return };
        let thread =
            if call.wrote_data { Some(self.threads.entry(task)) } else { self.threads.get(task) };
        let Some(thread) = thread else { return };
        if call.wrote_data
            && let Some((away, target)) = thread.begin_write(call)
        {
            let stalls = self.stalls.entry(call.path);
            if stalls.all.count == 0 {
                stalls.first_ns = call.time_ns;
            }
            stalls.all.add(away.bytes, away.busy_ns);
            stalls.calls += away.calls;
            stalls.longest_ns = stalls.longest_ns.max(away.busy_ns);
            (stalls.last_ns, stalls.task, stalls.target) = (call.time_ns, task, target);
        }
        thread.count(call);
    }

    fn has_evicted(&self) -> bool {
        self.threads.has_evicted() || self.stalls.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        self.stalls.into_iter().filter_map(|(log, stalls)| {
            let (IoTotals { count: times, bytes: size, time_ns }, log) = (stalls.all, path_text(log, names));
            // Writing a rollback journal and then the database is a commit, not a checkpoint.
            let target = path_text(stalls.target, names);
            if times < MIN_STALLS || [&log, &target].iter().any(|path| path.ends_with("-journal")) {
                return None;
            }
            let (pid, _, comm) = names.thread(stalls.task)?;
            let period_ns = stalls.last_ns.saturating_sub(stalls.first_ns) / (times - 1);
            let summary = format!(
                "{} times, about every {}, {} (pid {pid}) stopped writing this for {}, to write {} \
                 to {target} in a burst of {} calls. That is a checkpoint, and commits wait for it.",
                count(times),
                duration(period_ns),
                printable(comm),
                duration(time_ns / times),
                bytes(size / times),
                count(stalls.calls / times),
            );
            let evidence = json!({
                "stalls": times,
                "period_ns": period_ns,
                "longest_ns": stalls.longest_ns,
                "written_bytes": size,
                "written_to": target,
            });
            Some(Self::finding(log, summary, evidence, Cost::time(time_ns)))
        })
    }
}
