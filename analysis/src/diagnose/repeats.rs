//! `repeated-sequence`: the same calls again and again, on a file that has not changed.

use super::{Call, Cost, Finding, MAX_FINDINGS};
use crate::{
    bounded::{Bounded, Weight},
    events::path_text,
};
use iotracer_display::units::count;
use iotracer_trace::{Field, Flags, Names, Op};
use serde_json::json;

/// The longest run that is recognised. It is a power of two.
const LONGEST: usize = 16;
const LEAST_ROUNDS: u64 = 20;
/// The most pairs of a process and a file that have a history.
const MAX_HISTORIES: usize = 1 << 13;

/// What a call did: its operation, offset and size.
type Step = (Op, u64, u64);

#[derive(Default)]
pub(super) struct Repeats {
    /// By file and process.
    histories: Bounded<(usize, u32), History, MAX_HISTORIES>,
    /// By file: the id of its last change.
    changes: Bounded<usize, u64>,
    /// By path.
    repetitions: Bounded<usize, Repetitions, MAX_FINDINGS>,
}

struct History {
    last_change: u64,
    /// The last calls, the latest at `count` less one.
    steps: [Step; LONGEST],
    count: usize,
    /// By period less one: how many calls on end have been like the one a period before, and their time.
    runs: [(u64, u64); LONGEST],
}

/// The longest repetition on each of the files that have had one path.
#[derive(Default)]
struct Repetitions {
    /// The identity of the last file, and its repetition.
    file: usize,
    last: Repetition,
    /// The rounds, calls and time of those on earlier files.
    earlier: [u64; 3],
}

#[derive(Default)]
struct Repetition {
    pid: u32,
    calls: u64,
    time_ns: u64,
    sequence: Vec<Op>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            last_change: 0,
            steps: [(Op::Named, 0, 0); LONGEST],
            count: 0,
            runs: [(0, 0); LONGEST],
        }
    }
}

impl Weight for History {}

impl Weight for Repetitions {
    fn weight(&self) -> u64 {
        self.totals()[1]
    }
}

impl Repetitions {
    /// The rounds, calls and time of all.
    fn totals(&self) -> [u64; 3] {
        let ([rounds, calls, time_ns], last) = (self.earlier, &self.last);
        let more = last.calls.checked_div(last.sequence.len() as u64).map_or(0, |again| again + 1);
        [rounds + more, calls + last.calls, time_ns.saturating_add(last.time_ns)]
    }
}

impl Repeats {
    pub(super) fn add(&mut self, call: &Call<'_>) {
        let (op, size) = (call.event.op, call.event.size());
        let is_change = match op {
            Op::Write => size > 0,
            Op::Fault => call.flags().contains(Flags::WRITE),
            Op::Truncate
            | Op::Fallocate
            | Op::Rename
            | Op::Unlink
            | Op::Link
            | Op::SetXattr
            | Op::RemoveXattr => true,
            _ => false,
        };
        if is_change {
            *self.changes.entry_or_forget(call.file) = call.event.id;
        }
        // What changes a directory, and so makes its sync worthwhile, is on other files.
        let is_directory = call.names.kind(call.event) == Some(iotracer_trace::FileKind::Directory);
        if is_change || op == Op::Fault || is_directory || call.event.get(Field::Errno) == Some(11)
        {
            return;
        }

        let last_change = self.changes.get(call.file).map_or(0, |id| *id);
        let history = self.histories.entry_or_forget((call.file, call.pid));
        if history.last_change != last_change {
            *history = History { last_change, ..History::default() };
        }
        let (step, mut found) = ((op, call.offset, size), None);
        for (period, run) in (1..=history.count).zip(&mut history.runs) {
            let repeats = history.steps[(history.count - period) % LONGEST] == step;
            *run =
                if repeats { (run.0 + 1, run.1.saturating_add(call.duration_ns)) } else { (0, 0) };
            if run.0 >= (LEAST_ROUNDS - 1) * period as u64 {
                found.get_or_insert((period, *run));
            }
        }
        history.steps[history.count % LONGEST] = step;
        history.count += 1;

        let Some((period, (calls, time_ns))) = found else { return };
        let all = self.repetitions.entry_or_forget(call.path);
        if all.file != call.file {
            *all =
                Repetitions { file: call.file, last: Repetition::default(), earlier: all.totals() };
        }
        let worst = &mut all.last;
        if worst.calls + 1 == calls && worst.sequence.len() == period {
            (worst.calls, worst.time_ns) = (calls, time_ns);
        } else if worst.calls < calls {
            let steps = (history.count - period..history.count)
                .map(|index| history.steps[index % LONGEST].0);
            *worst = Repetition { pid: call.pid, calls, time_ns, sequence: steps.collect() };
        }
    }

    pub(super) fn has_evicted(&self) -> bool {
        self.histories.has_evicted() || self.repetitions.has_evicted()
    }

    pub(super) fn findings(self, names: &Names) -> impl Iterator<Item = Finding> {
        self.repetitions.into_iter().map(|(path, all)| {
            let ([rounds, calls, time_ns], Repetition { pid, sequence, .. }) = (all.totals(), all.last);
            let sequence = sequence.iter().map(|op| op.name()).collect::<Vec<_>>().join(", ");
            Finding {
                rule: "repeated-sequence",
                path: path_text(path, names),
                summary: format!("Process {pid} did the same {} times ({sequence}) while the file did not change.", count(rounds)),
                evidence: json!({ "pid": pid, "sequence": sequence, "rounds": rounds, "needless_calls": calls }),
                cost: Cost::time(time_ns),
                advice: "Keep the result, and use inotify to hear when the file changes.",
            }
        })
    }
}
