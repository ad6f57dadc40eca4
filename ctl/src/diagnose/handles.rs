//! `reopen-per-write` and `redundant-open`: what is done between an open and its close.

use super::{Call, Cost, Finding, path_of};
use iotracer_trace::{Field, Names, Op};
use rustc_hash::FxHashMap;
use serde_json::json;

const SMALL_WRITE: u64 = 4096;
const LEAST_REOPENS: u64 = 5;
const LEAST_REDUNDANT: u64 = 3;

#[derive(Default)]
pub(super) struct Handles {
    open: FxHashMap<u64, Session>,
    /// By file and process: how many handles it holds.
    held: FxHashMap<(usize, u32), u32>,
    /// By file.
    reopens: FxHashMap<usize, Tally>,
    redundant: FxHashMap<usize, Tally>,
}

#[derive(Default)]
struct Session {
    holder: (usize, u32),
    /// How long its open took, if that was seen.
    open_ns: Option<u64>,
    held_already: bool,
    small_writes: u64,
    syncs: u64,
    other_io: bool,
}

#[derive(Default)]
struct Tally {
    name: u64,
    opens: u64,
    calls: u64,
    open_ns: u64,
}

impl Handles {
    pub(super) fn add(&mut self, call: &Call<'_>) {
        let (Some(handle), op) = (call.event.get(Field::Handle), call.event.op) else { return };
        if op == Op::Open && call.event.get(Field::Errno).is_some() {
            return;
        }
        let session = self.open.entry(handle).or_insert_with(|| {
            let holder = (call.file, call.pid);
            let held = self.held.entry(holder).or_default();
            *held += 1;
            Session {
                holder,
                open_ns: (op == Op::Open).then_some(call.duration_ns),
                held_already: *held > 1,
                ..Session::default()
            }
        });
        match op {
            Op::Write if call.event.size() <= SMALL_WRITE => session.small_writes += 1,
            Op::Fsync | Op::Fdatasync => session.syncs += 1,
            Op::Read | Op::Write | Op::Fault | Op::Truncate | Op::Fallocate => {
                session.other_io = true;
            }
            Op::Close => self.close(handle, call),
            _ => {}
        }
    }

    fn close(&mut self, handle: u64, call: &Call<'_>) {
        let Some(session) = self.open.remove(&handle) else { return };
        let others = self.held.remove(&session.holder).unwrap_or(1) - 1;
        if others > 0 {
            self.held.insert(session.holder, others);
        }
        let (tallies, calls) = match session {
            Session { other_io: true, .. } | Session { open_ns: None, .. } => return,
            Session { small_writes: 1..=2, .. } => (&mut self.reopens, session.small_writes),
            Session { small_writes: 0, syncs: 1.., .. } if session.held_already || others > 0 => {
                (&mut self.redundant, session.syncs)
            }
            _ => return,
        };
        let tally = tallies.entry(call.file).or_default();
        (tally.name, tally.opens, tally.calls) = (call.name, tally.opens + 1, tally.calls + calls);
        tally.open_ns = tally.open_ns.saturating_add(session.open_ns.unwrap_or(0));
    }

    pub(super) fn findings(self, names: &Names) -> impl Iterator<Item = Finding> {
        let reopens = self.reopens.into_values().filter(|tally| tally.opens >= LEAST_REOPENS).map(|tally| Finding {
            rule: "reopen-per-write",
            path: path_of(tally.name, names),
            summary: format!("It was opened and closed {} times, each for one or two small writes.", tally.opens),
            evidence: json!({ "opens": tally.opens, "writes": tally.calls, "time_in_opens_ns": tally.open_ns }),
            cost: Cost::time(tally.open_ns),
            advice: "Keep the file open. If it is a log that is rotated, reopen it on a signal.",
        });
        let redundant = self.redundant.into_values().filter(|tally| tally.opens >= LEAST_REDUNDANT).map(|tally| Finding {
            rule: "redundant-open",
            path: path_of(tally.name, names),
            summary: format!("A process that had it open opened it again {} times, only to sync it.", tally.opens),
            evidence: json!({ "opens": tally.opens, "syncs": tally.calls, "time_in_opens_ns": tally.open_ns }),
            cost: Cost::time(tally.open_ns),
            advice: "Sync the descriptor that did the writing. It is also the one that is sure to \
                hear of a write error.",
        });
        reopens.chain(redundant)
    }
}
