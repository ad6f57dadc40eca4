//! `sync-bound`: a thread spends most of its time waiting for its syncs.

use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{
        Cost, Finding,
        call::FileCall,
        rule::{Blamed, MAX_FINDINGS, Rule},
    },
    events::{IoTotals, path_text},
    report::Report,
};
use iotracer_display::units::{count, duration, percent, printable};
use iotracer_trace::{Names, TaskId};
use serde_json::json;
use std::collections::BTreeMap;

const MIN_SYNCS: u64 = 20;
const MIN_SYNC_TIME_NS: u64 = 50_000_000;

#[derive(Default)]
pub(super) struct SyncBound {
    threads: BoundedMap<TaskId, Thread, MAX_FINDINGS>,
    /// The syncs of each thread, by path.
    syncs: BoundedMap<(TaskId, usize), IoTotals, MAX_FINDINGS>,
}

#[derive(Default)]
struct Thread {
    /// When its first call began, and its last ended.
    start_ns: Option<u64>,
    end_ns: u64,
    /// The time in which some sync of it was running.
    syncs: IoTotals,
    synced_until_ns: u64,
}

impl Weight for Thread {
    fn weight(&self) -> u64 {
        self.syncs.time_ns
    }
}

impl Rule for SyncBound {
    const NAME: &str = "sync-bound";
    const ADVICE: &str = "Its speed is that of the disk's flushes. Sync less often by committing \
        more at once, let several threads share each sync, or use a disk with power-loss protection.";
    const BLAMES: Blamed = Blamed::Slowest;
    const YIELDS_TO: Option<&str> = Some("sync-per-write");

    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        let Some(task) = call.task_id() else { return };
        let (thread, end_ns) = (self.threads.entry(task), call.end_ns());
        thread.start_ns.get_or_insert(call.time_ns);
        thread.end_ns = thread.end_ns.max(end_ns);
        if call.synced {
            let added_ns = end_ns.saturating_sub(call.time_ns.max(thread.synced_until_ns));
            thread.syncs.add(0, added_ns);
            thread.synced_until_ns = thread.synced_until_ns.max(end_ns);
            self.syncs.entry((task, call.path)).add(0, added_ns);
        }
    }

    fn has_evicted(&self) -> bool {
        self.threads.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        let mut slowest_paths = BTreeMap::<_, (u64, usize)>::new();
        for ((task, path), syncs) in self.syncs.into_iter() {
            let slowest = slowest_paths.entry(task).or_insert((0, path));
            *slowest = (syncs.time_ns, path).max(*slowest);
        }
        self.threads.into_iter().filter_map(move |(task, Thread { start_ns, end_ns, syncs, .. })| {
            let active_ns = end_ns.saturating_sub(start_ns?);
            if syncs.count < MIN_SYNCS || syncs.time_ns < MIN_SYNC_TIME_NS || syncs.time_ns <= active_ns / 2 {
                return None;
            }
            let ((pid, _, comm), mean_ns) = (names.thread(task)?, syncs.time_ns / syncs.count);
            let summary = format!(
                "{} (pid {pid}) spent {} of its time waiting for {} syncs, of {} each.",
                printable(comm),
                percent(syncs.time_ns, active_ns),
                count(syncs.count),
                duration(mean_ns)
            );
            let evidence =
                json!({ "syncs": syncs.count, "time_in_syncs_ns": syncs.time_ns, "active_ns": active_ns });
            let path = path_text(slowest_paths.get(&task)?.1, names);
            // Half as many syncs would save that.
            Some(Self::finding(path, summary, evidence, Cost::time(syncs.time_ns / 2)))
        })
    }
}
