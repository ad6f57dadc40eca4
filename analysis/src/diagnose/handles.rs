//! `reopen-per-write` and `redundant-open`: what is done between an open and its close.

use super::{Call, Cost, Finding};
use crate::{
    bounded::{Bounded, Weight},
    events::path_text,
};
use iotracer_trace::{Field, Flags, Names, Op};
use rustc_hash::FxHashMap;
use serde_json::json;

const SMALL_WRITE: u64 = 4096;
const LEAST_REOPENS: u64 = 5;
const LEAST_REDUNDANT: u64 = 3;

#[derive(Default)]
pub(super) struct Handles {
    open: Bounded<u64, Session>,
    /// By file and process: how many handles it holds.
    held: FxHashMap<(usize, u32), u32>,
    /// By the path at which it was opened.
    reopens: Bounded<usize, Tally>,
    redundant: Bounded<usize, Tally>,
}

#[derive(Default)]
struct Session {
    holder: (usize, u32),
    path: usize,
    creates: bool,
    /// How long its open took, if that was seen.
    open_ns: Option<u64>,
    held_already: bool,
    small_writes: u64,
    syncs: u64,
    other_io: bool,
}

#[derive(Default)]
struct Tally {
    opens: u64,
    calls: u64,
    open_ns: u64,
    /// If the last session created its file: that file, and what the session added to the last two.
    creation: Option<(usize, u64, u64)>,
}

impl Weight for Session {}

impl Weight for Tally {
    fn weight(&self) -> u64 {
        self.opens
    }
}

/// Counts a handle less, and returns how many its holder still has.
fn release(held: &mut FxHashMap<(usize, u32), u32>, holder: (usize, u32)) -> u32 {
    let others = held.remove(&holder).unwrap_or(1) - 1;
    if others > 0 {
        held.insert(holder, others);
    }
    others
}

impl Handles {
    pub(super) fn add(&mut self, call: &Call<'_>) {
        let (op, has_failed) = (call.event.op, call.event.get(Field::Errno).is_some());
        if op == Op::Rename && !has_failed {
            self.excuse_replacement(call);
        }
        let Some(handle) = call.event.get(Field::Handle) else { return };
        if op == Op::Open && has_failed {
            return;
        }
        let is_new = self.open.get(handle).is_none();
        let session = self.open.entry(handle, |_, old| _ = release(&mut self.held, old.holder));
        if is_new {
            let holder = (call.file, call.pid);
            let held = self.held.entry(holder).or_default();
            *held += 1;
            *session = Session {
                holder,
                path: call.path,
                creates: call.flags().contains(Flags::CREATED),
                open_ns: (op == Op::Open).then_some(call.duration_ns),
                held_already: *held > 1,
                ..Session::default()
            };
        }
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

    /// A file that is written once and then renamed replaces another, and could not be kept open.
    fn excuse_replacement(&mut self, call: &Call<'_>) {
        if let Some(tally) = self.reopens.get(call.path)
            && let Some((_, calls, open_ns)) = tally.creation.take_if(|last| last.0 == call.file)
        {
            (tally.opens, tally.calls) = (tally.opens - 1, tally.calls - calls);
            tally.open_ns = tally.open_ns.saturating_sub(open_ns);
        }
    }

    fn close(&mut self, handle: u64, call: &Call<'_>) {
        let Some(session) = self.open.remove(handle) else { return };
        let others = release(&mut self.held, session.holder);
        let (tallies, calls) = match session {
            Session { other_io: true, .. } | Session { open_ns: None, .. } => return,
            Session { creates: true, .. } if session.path != call.path => return,
            Session { small_writes: 1..=2, .. } => (&mut self.reopens, session.small_writes),
            Session { small_writes: 0, syncs: 1.., .. } if session.held_already || others > 0 => {
                (&mut self.redundant, session.syncs)
            }
            _ => return,
        };
        let (tally, open_ns) =
            (tallies.entry_or_forget(session.path), session.open_ns.unwrap_or(0));
        (tally.opens, tally.calls) = (tally.opens + 1, tally.calls + calls);
        tally.open_ns = tally.open_ns.saturating_add(open_ns);
        tally.creation = session.creates.then_some((call.file, calls, open_ns));
    }

    pub(super) fn has_evicted(&self) -> bool {
        self.open.has_evicted() || self.reopens.has_evicted() || self.redundant.has_evicted()
    }

    pub(super) fn findings(self, names: &Names) -> impl Iterator<Item = Finding> {
        let reopens = self.reopens.into_iter().filter(|(_, tally)| tally.opens >= LEAST_REOPENS).map(|(path, tally)| Finding {
            rule: "reopen-per-write",
            path: path_text(path, names),
            summary: format!("It was opened and closed {} times, each for one or two small writes.", tally.opens),
            evidence: json!({ "opens": tally.opens, "writes": tally.calls, "time_in_opens_ns": tally.open_ns }),
            cost: Cost::time(tally.open_ns),
            advice: "Keep the file open. If it is a log that is rotated, reopen it on a signal.",
        });
        let redundant = self.redundant.into_iter().filter(|(_, tally)| tally.opens >= LEAST_REDUNDANT).map(|(path, tally)| Finding {
            rule: "redundant-open",
            path: path_text(path, names),
            summary: format!("A process that had it open opened it again {} times, only to sync it.", tally.opens),
            evidence: json!({ "opens": tally.opens, "syncs": tally.calls, "time_in_opens_ns": tally.open_ns }),
            cost: Cost::time(tally.open_ns),
            advice: "Sync the descriptor that did the writing. It is also the one that is sure to \
                hear of a write error.",
        });
        reopens.chain(redundant)
    }
}
