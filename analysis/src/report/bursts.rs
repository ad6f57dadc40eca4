//! The runs of calls that a thread makes back to back. Each call may be quick, and the run a stall.

use crate::events::{MAX_BURST_GAP_NS, Span, path_text};
use iotracer_display::{
    table::Table,
    units::{bytes, count, duration, percent, printable},
};
use iotracer_trace::{Call, Names, TaskId};
use serde::Serialize;

/// Fewer calls are no burst.
const MIN_CALLS: u64 = 16;
/// How many of the longest are kept.
const MAX_LONGEST: usize = 10;

/// The calls of a thread since it last paused.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    task: TaskId,
    start_ns: u64,
    end_ns: u64,
    calls: u64,
    bytes: u64,
    in_calls_ns: u64,
    /// The path that leads a majority vote by time, and its lead.
    leader: (Option<usize>, u64),
}

/// The longest first.
#[derive(Default)]
pub(super) struct Bursts(Vec<Run>);

#[derive(Serialize)]
pub(crate) struct Burst {
    pub time_ns: u64,
    pub duration_ns: u64,
    pub calls: u64,
    pub bytes: u64,
    pub in_calls_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
    /// The one that has most of the time in calls, if one has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl Run {
    fn duration_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }
}

impl Bursts {
    /// Continues a thread's `run` with a call, or ends it and begins the next.
    #[inline(always)]
    pub(super) fn add(&mut self, run: &mut Run, task: TaskId, call: Call<'_>, span: Span) {
        if run.calls == 0 || span.start_ns > run.end_ns.saturating_add(MAX_BURST_GAP_NS) {
            self.end(run);
            *run = Run { task, start_ns: span.start_ns, end_ns: span.start_ns, ..Run::default() };
        }
        // Asynchronous calls overlap.
        let added_ns = span.end_ns.saturating_sub(span.start_ns.max(run.end_ns));
        run.end_ns = run.end_ns.max(span.end_ns);
        run.calls += 1;
        run.bytes = run.bytes.saturating_add(call.size());
        run.in_calls_ns += added_ns;
        run.leader = match (call.path_number(), run.leader) {
            (path, (leader, lead)) if path == leader => (leader, lead + added_ns),
            (_, (leader, lead)) if lead > added_ns => (leader, lead - added_ns),
            (path, (_, lead)) => (path, added_ns - lead),
        };
    }

    #[inline]
    pub(super) fn end(&mut self, run: &Run) {
        if run.calls >= MIN_CALLS && run.in_calls_ns > 0 {
            let key = |run: &Run| (u64::MAX - run.duration_ns(), run.start_ns);
            self.0.insert(self.0.partition_point(|longer| key(longer) <= key(run)), *run);
            self.0.truncate(MAX_LONGEST);
        }
    }

    pub(super) fn finish(self, names: &Names) -> Vec<Burst> {
        let describe = |run: Run| {
            let (pid, tid, comm) = names.thread(run.task).unwrap_or_default();
            // A narrow lead does not show a majority.
            let path = run.leader.0.filter(|_| run.leader.1 >= run.in_calls_ns / 4);
            Burst {
                time_ns: run.start_ns,
                duration_ns: run.duration_ns(),
                calls: run.calls,
                bytes: run.bytes,
                in_calls_ns: run.in_calls_ns,
                pid,
                tid,
                comm: printable(comm),
                path: path.map(|path| path_text(path, names)),
            }
        };
        self.0.into_iter().map(describe).collect()
    }
}

pub(super) fn table(bursts: &[Burst], limit: usize) -> Table {
    let mut table =
        Table::new(&["at>", "took>", "in calls>", "calls>", "bytes>", "by", "mostly on<"]);
    for burst in bursts.iter().take(limit) {
        table.row([
            duration(burst.time_ns),
            duration(burst.duration_ns),
            percent(burst.in_calls_ns, burst.duration_ns),
            count(burst.calls),
            bytes(burst.bytes),
            format!("{} {}", burst.comm, burst.tid),
            burst.path.clone().unwrap_or_default(),
        ]);
    }
    table
}
