//! `small-writes`, `sync-per-write` and `rename-without-sync`: how writes and syncs alternate.

use super::{
    Call, Cost, Finding, MAX_FINDINGS,
    habits::{Habits, Tally},
};
use crate::{
    bounded::{Bounded, Weight},
    events::path_text,
};
use iotracer_display::units::{bytes, count};
use iotracer_trace::{Event, Field, Flags, Names, Op};
use serde_json::json;
use std::collections::BTreeMap;

const SMALL_WRITE: u64 = 1024;
const MIN_SMALL_WRITES: u64 = 200;
const MIN_SYNCS: u64 = 20;
/// A sync of more is worth its cost.
const SMALL_SYNC: u64 = 64 << 10;
/// What the name of a database's journal adds to the database's.
const JOURNAL_SUFFIXES: [&str; 4] = ["-journal", "-wal", ".journal", ".wal"];

#[derive(Default)]
pub(super) struct Writes {
    /// By identity.
    files: Bounded<usize, File>,
    habits: Habits<Habit>,
    /// By the path that they were given.
    renames: Bounded<usize, Renames, MAX_FINDINGS>,
}

#[derive(Default)]
struct File {
    /// The handle and the end of the last write, unless a sync has followed it.
    last: Option<(Option<u64>, u64)>,
    /// The writes and their bytes since the last sync.
    unsynced: (u64, u64),
    written_back: u64,
    /// It was created or emptied during the recording, and no rename has put it at risk yet.
    is_new: bool,
}

#[derive(Default)]
struct Habit {
    writes: u64,
    /// The small writes that continue another.
    joinable: Calls,
    syncs: u64,
    /// The syncs of few bytes, which batching would save.
    light_syncs: Calls,
    /// Those of them that cover one or two writes.
    small_syncs: Calls,
}

#[derive(Clone, Copy, Default)]
struct Calls {
    count: u64,
    bytes: u64,
    time_ns: u64,
}

/// The renames of files that were not synced.
#[derive(Default)]
struct Renames {
    count: u64,
    bytes: u64,
    /// The old path of the last.
    from: usize,
}

impl Weight for File {}

impl Weight for Habit {
    fn weight(&self) -> u64 {
        self.joinable.count + self.light_syncs.count
    }
}

impl Weight for Renames {
    fn weight(&self) -> u64 {
        self.bytes
    }
}

impl Calls {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
    }
}

impl Tally for Habit {
    fn merge(&mut self, other: &Self) {
        (self.writes, self.syncs) = (self.writes + other.writes, self.syncs + other.syncs);
        self.joinable.add(other.joinable);
        self.light_syncs.add(other.light_syncs);
        self.small_syncs.add(other.small_syncs);
    }
}

impl Habit {
    fn sync(&mut self, file: &mut File, time_ns: u64) {
        self.syncs += 1;
        if let (writes, bytes @ ..=SMALL_SYNC) = file.unsynced {
            self.light_syncs.add(Calls { count: 1, bytes, time_ns });
            if (1..=2).contains(&writes) {
                self.small_syncs.add(Calls { count: 1, bytes, time_ns });
            }
        }
        (file.unsynced, file.written_back, file.last) = ((0, 0), 0, None);
    }

    fn has_small_writes(&self) -> bool {
        self.joinable.count >= MIN_SMALL_WRITES && 2 * self.joinable.count >= self.writes
    }

    fn syncs_per_write(&self) -> bool {
        self.small_syncs.count >= MIN_SYNCS && 2 * self.small_syncs.count >= self.syncs
    }
}

impl Writes {
    pub(super) fn add_bio(&mut self, file: usize, bio: &Event) {
        if bio.op == Op::Write
            && bio.get(Field::Parent).is_none()
            && let Some(file) = self.files.get(file)
        {
            file.written_back = file.written_back.saturating_add(bio.size());
        }
    }

    pub(super) fn add(&mut self, call: &Call<'_>) {
        let (event, size) = (call.event, call.event.size());
        match event.op {
            _ if event.get(Field::Errno).is_some() => {}
            Op::Open
                if call.flags().contains(Flags::CREATED)
                    || call.flags().contains(Flags::O_TRUNC) =>
            {
                self.files.entry_or_forget(call.file).is_new = true;
            }
            Op::Write if size > 0 => {
                let (file, habit) = (self.files.entry_or_forget(call.file), self.habits.of(call));
                let handle = event.get(Field::Handle);
                if size < SMALL_WRITE && file.last == Some((handle, call.offset)) {
                    habit.joinable.add(Calls { count: 1, bytes: size, time_ns: call.duration_ns });
                }
                habit.writes += 1;
                file.last = Some((handle, call.offset.wrapping_add(size)));
                file.unsynced = (file.unsynced.0 + 1, file.unsynced.1.saturating_add(size));
                if call.flags().contains(Flags::O_DSYNC) {
                    habit.sync(file, call.duration_ns);
                }
            }
            Op::Fsync | Op::Fdatasync | Op::Msync => {
                self.habits.of(call).sync(self.files.entry_or_forget(call.file), call.duration_ns);
            }
            Op::Rename => self.rename(call),
            _ => {}
        }
    }

    fn rename(&mut self, call: &Call<'_>) {
        self.habits.rename(call);
        let target = call.event.get(Field::NewFile).and_then(|name| call.names.path_number(name));
        // `sync` and `syncfs` are on no file, and show only as writeback.
        if let Some((file, target)) = self.files.get(call.file).zip(target)
            && file.is_new
            && file.unsynced.1 > file.written_back
        {
            file.is_new = false;
            let renames = self.renames.entry_or_forget(target);
            (renames.count, renames.from) = (renames.count + 1, call.path);
            renames.bytes = renames.bytes.saturating_add(file.unsynced.1);
        }
    }

    pub(super) fn has_evicted(&self) -> bool {
        self.files.has_evicted() || self.habits.has_evicted() || self.renames.has_evicted()
    }

    pub(super) fn findings(self, names: &Names) -> Vec<Finding> {
        let (habits, mut findings) = (self.habits.finish(), Vec::new());
        // By a database's path: its own habit and those of its journals.
        let mut databases = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (&path, habit) in &habits {
            if habit.has_small_writes() {
                findings.push(small_writes(path_text(path, names), habit));
            }
            if habit.light_syncs.count >= MIN_SYNCS {
                let path = path_text(path, names);
                let stem = JOURNAL_SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix));
                databases.entry(stem.unwrap_or(&path).to_owned()).or_default().insert(path, habit);
            }
        }
        findings.extend(databases.values().filter_map(sync_per_write));
        findings.extend(self.renames.into_iter().map(|(path, renames)| Finding {
            rule: "rename-without-sync",
            path: path_text(path, names),
            summary: "A new file was renamed to this before its data was synced, so a crash can leave it empty.".into(),
            evidence: json!({ "renames": renames.count, "from": path_text(renames.from, names), "unsynced_bytes": renames.bytes }),
            cost: Cost::risk(renames.bytes),
            advice: "Call fsync on the file before the rename, and on its directory after it.",
        }));
        findings
    }
}

fn small_writes(path: String, habit: &Habit) -> Finding {
    let Calls { count: writes, bytes: size, time_ns } = habit.joinable;
    let (all, each) = (count(writes), bytes(size / writes));
    Finding {
        rule: "small-writes",
        path,
        summary: format!("{all} writes of {each} on average each continued the one before."),
        evidence: json!({ "small_writes": writes, "all_writes": habit.writes, "bytes": size }),
        cost: Cost::time(time_ns),
        advice: "Collect them in a buffer of 64 KiB or so, or use writev.",
    }
}

/// One finding for a file and its journals, by path, since one remedy saves the syncs of all.
fn sync_per_write(members: &BTreeMap<String, &Habit>) -> Option<Finding> {
    let (path, habit) = members.iter().find(|(_, habit)| habit.syncs_per_write())?;
    let mut saved = Calls::default();
    members.values().for_each(|member| saved.add(member.light_syncs));
    let Calls { count: syncs, bytes: size, .. } = habit.small_syncs;
    let (all, each) = (count(syncs), bytes(size / syncs));
    let mut summary =
        format!("{all} syncs each made only one or two writes durable, of {each} on average.");
    let mut evidence = json!({ "small_syncs": syncs, "all_syncs": habit.syncs, "time_in_syncs_ns": saved.time_ns });
    let others: Vec<_> =
        members.keys().filter(|other| *other != path).map(String::as_str).collect();
    if !others.is_empty() {
        let more = saved.count - habit.light_syncs.count;
        summary += &format!(" {} syncs of {} went with them.", count(more), others.join(" and "));
        evidence["related_syncs"] = more.into();
    }
    Some(Finding {
        rule: "sync-per-write",
        path: path.clone(),
        summary,
        evidence,
        cost: Cost::time(saved.time_ns - saved.time_ns / syncs),
        advice: "If not every write has to be durable on its own, sync once for a batch: one \
            transaction for many changes, or group commit.",
    })
}
