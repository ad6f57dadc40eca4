//! `small-writes`, `sync-per-write` and `rename-without-sync`: how writes and syncs alternate.

use super::{Call, Cost, Finding, path_of};
use crate::units::{bytes, count};
use iotracer_trace::{Event, Field, Names, Op};
use rustc_hash::FxHashMap;
use serde_json::json;

const SMALL_WRITE: u64 = 1024;
const LEAST_SMALL_WRITES: u64 = 200;
const LEAST_SYNCS: u64 = 20;
/// A sync of more is worth its cost.
const SMALL_SYNC: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Writes {
    files: FxHashMap<usize, File>,
    /// By the name that they were given: how many unsynced files, their bytes, and one's old name.
    renames: FxHashMap<Vec<u8>, (u64, u64, u64)>,
}

#[derive(Default)]
struct File {
    name: u64,
    writes: u64,
    /// The handle and the end of the last write, unless a sync has followed it.
    last: Option<(Option<u64>, u64)>,
    /// The small writes that continue another, and their bytes and time.
    joinable: [u64; 3],
    /// The writes and their bytes since the last sync.
    unsynced: (u64, u64),
    written_back: u64,
    syncs: u64,
    /// The syncs of one or two small writes, and their bytes and time.
    small_syncs: [u64; 3],
    /// It was created or emptied during the recording.
    is_new: bool,
}

fn add_to([count, bytes, time_ns]: &mut [u64; 3], size: u64, duration_ns: u64) {
    (*count, *bytes, *time_ns) =
        (*count + 1, bytes.saturating_add(size), time_ns.saturating_add(duration_ns));
}

impl File {
    fn sync(&mut self, duration_ns: u64) {
        if let (1..=2, size @ ..=SMALL_SYNC) = self.unsynced {
            add_to(&mut self.small_syncs, size, duration_ns);
        }
        (self.syncs, self.unsynced, self.written_back, self.last) =
            (self.syncs + 1, (0, 0), 0, None);
    }
}

impl Writes {
    pub(super) fn add_bio(&mut self, file: usize, bio: &Event) {
        if let Some(file) = self
            .files
            .get_mut(&file)
            .filter(|_| bio.op == Op::Write && bio.get(Field::Parent).is_none())
        {
            file.written_back = file.written_back.saturating_add(bio.size());
        }
    }

    pub(super) fn add(&mut self, call: &Call<'_>) {
        let (event, size) = (call.event, call.event.size());
        if event.get(Field::Errno).is_some() || matches!(event.op, Op::Read | Op::Close | Op::Fault)
        {
            return;
        }
        let file = self.files.entry(call.file).or_default();
        file.name = call.name;
        match event.op {
            Op::Open => file.is_new |= call.has_flag(b"CREATED") || call.has_flag(b"O_TRUNC"),
            Op::Write if size > 0 => {
                let handle = event.get(Field::Handle);
                if size < SMALL_WRITE && file.last == Some((handle, call.offset)) {
                    add_to(&mut file.joinable, size, call.duration_ns);
                }
                (file.writes, file.last) =
                    (file.writes + 1, Some((handle, call.offset.wrapping_add(size))));
                file.unsynced = (file.unsynced.0 + 1, file.unsynced.1.saturating_add(size));
                if call.has_flag(b"O_DSYNC") {
                    file.sync(call.duration_ns);
                }
            }
            Op::Fsync | Op::Fdatasync | Op::Msync => file.sync(call.duration_ns),
            // `sync` and `syncfs` are on no file, and show only as writeback.
            Op::Rename if file.is_new && file.unsynced.1 > file.written_back => {
                if let Some(target) =
                    event.get(Field::NewFile).and_then(|name| call.names.file_numbered(name))
                {
                    let (renames, size, from) =
                        self.renames.entry(target.path.clone()).or_default();
                    (*renames, *size, *from) =
                        (*renames + 1, size.saturating_add(file.unsynced.1), call.name);
                }
            }
            _ => {}
        }
    }

    pub(super) fn findings(self, names: &Names) -> Vec<Finding> {
        let mut findings = Vec::new();
        for file in self.files.into_values() {
            let [writes, size, time_ns] = file.joinable;
            if writes >= LEAST_SMALL_WRITES && 2 * writes >= file.writes {
                findings.push(Finding {
                    rule: "small-writes",
                    path: path_of(file.name, names),
                    summary: format!("{} writes of {} on average each continued the one before.", count(writes), bytes(size / writes)),
                    evidence: json!({ "small_writes": writes, "all_writes": file.writes, "bytes": size }),
                    cost: Cost::time(time_ns),
                    advice: "Collect them in a buffer of 64 KiB or so, or use writev.",
                });
            }
            let [syncs, size, time_ns] = file.small_syncs;
            if syncs >= LEAST_SYNCS && 2 * syncs >= file.syncs {
                findings.push(Finding {
                    rule: "sync-per-write",
                    path: path_of(file.name, names),
                    summary: format!("{} syncs each made only one or two writes durable, of {} on average.", count(syncs), bytes(size / syncs)),
                    evidence: json!({ "small_syncs": syncs, "all_syncs": file.syncs, "time_in_syncs_ns": time_ns }),
                    cost: Cost::time(time_ns - time_ns / syncs),
                    advice: "If not every write has to be durable on its own, sync once for a batch: \
                        one transaction for many changes, or group commit.",
                });
            }
        }
        findings.extend(self.renames.into_iter().map(|(path, (renames, size, from))| Finding {
            rule: "rename-without-sync",
            path: crate::units::printable(&path),
            summary: "A new file was renamed to this before its data was synced, so a crash can leave it empty.".into(),
            evidence: json!({ "renames": renames, "from": path_of(from, names), "unsynced_bytes": size }),
            cost: Cost::risk(size),
            advice: "Call fsync on the file before the rename, and on its directory after it.",
        }));
        findings
    }
}
