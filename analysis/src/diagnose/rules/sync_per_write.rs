//! `sync-per-write`: nearly each small write is made durable on its own.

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
use iotracer_trace::Names;
use serde_json::json;
use std::collections::BTreeMap;

const MIN_SYNCS: u64 = 20;
/// A sync of more is worth its cost.
const MAX_SYNC_BYTES: u64 = 64 << 10;
/// What the name of a database's journal adds to the database's.
const JOURNAL_SUFFIXES: [&str; 4] = ["-journal", "-wal", ".journal", ".wal"];

#[derive(Default)]
pub(super) struct SyncPerWrite {
    /// By inode.
    unsynced: BoundedMap<usize, Unsynced>,
    syncs: PathCounters<Syncs>,
}

/// What has been written to a file since its last sync.
#[derive(Default)]
struct Unsynced {
    writes: u64,
    bytes: u64,
}

#[derive(Default)]
struct Syncs {
    all: u64,
    /// Those of few bytes, which batching would save.
    batchable: IoTotals,
    /// Those of them that cover one or two writes.
    per_write: IoTotals,
}

impl Weight for Unsynced {}

impl Weight for Syncs {
    fn weight(&self) -> u64 {
        self.batchable.count
    }
}

impl Counters for Syncs {
    fn merge(&mut self, other: &Self) {
        self.all += other.all;
        self.batchable.merge(other.batchable);
        self.per_write.merge(other.per_write);
    }
}

impl Rule for SyncPerWrite {
    const NAME: &str = "sync-per-write";
    const ADVICE: &str = "If not every write has to be durable on its own, sync once for a batch: \
        one transaction for many changes, or group commit.";
    const BLAMES: Blamed = Blamed::Slowest;

    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        let Some(syncs) = self.syncs.add(call) else { return };
        let unsynced = self.unsynced.entry(call.inode);
        if call.wrote_data {
            unsynced.writes += 1;
            unsynced.bytes = unsynced.bytes.saturating_add(call.size());
        }
        if call.synced {
            let Unsynced { writes, bytes } = std::mem::take(unsynced);
            syncs.all += 1;
            if bytes <= MAX_SYNC_BYTES {
                syncs.batchable.add(bytes, call.duration_ns);
                if (1..=2).contains(&writes) {
                    syncs.per_write.add(bytes, call.duration_ns);
                }
            }
        }
    }

    fn has_evicted(&self) -> bool {
        self.unsynced.has_evicted() || self.syncs.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        // By a database's path: its own syncs and those of its journals.
        let mut databases = BTreeMap::<String, BTreeMap<_, _>>::new();
        for (path, syncs) in self.syncs.finish() {
            if syncs.batchable.count >= MIN_SYNCS {
                let path = path_text(path, names);
                let stem = JOURNAL_SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix));
                databases.entry(stem.unwrap_or(&path).into()).or_default().insert(path, syncs);
            }
        }
        databases.into_values().filter_map(|files| check(&files))
    }
}

/// One finding for a file and its journals, by path, since one remedy saves the syncs of all.
fn check(files: &BTreeMap<String, Syncs>) -> Option<Finding> {
    let (path, syncs) = files.iter().find(|(_, syncs)| {
        syncs.per_write.count >= MIN_SYNCS && 2 * syncs.per_write.count >= syncs.all
    })?;
    let (per_write, mut saved) = (syncs.per_write, IoTotals::default());
    files.values().for_each(|syncs| saved.merge(syncs.batchable));

    let mut summary = format!(
        "{} syncs each made only one or two writes durable, of {} on average.",
        count(per_write.count),
        bytes(per_write.bytes / per_write.count)
    );
    let mut evidence = json!({
        "small_syncs": per_write.count,
        "all_syncs": syncs.all,
        "time_in_syncs_ns": saved.time_ns,
    });
    let others: Vec<_> = files.keys().filter(|other| *other != path).map(String::as_str).collect();
    if !others.is_empty() {
        let related = saved.count - syncs.batchable.count;
        summary +=
            &format!(" {} syncs of {} went with them.", count(related), others.join(" and "));
        evidence["related_syncs"] = related.into();
    }
    // The syncs of one round would remain.
    let cost = Cost::time(saved.time_ns - saved.time_ns / per_write.count);
    Some(SyncPerWrite::finding(path.clone(), summary, evidence, cost))
}
