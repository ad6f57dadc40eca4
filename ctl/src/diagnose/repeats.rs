//! `repeated-sequence`: the same calls again and again, on a file that has not changed.

use super::{Call, Cost, Finding, path_of};
use crate::units::count;
use iotracer_trace::{Field, Names, Op};
use rustc_hash::FxHashMap;
use serde_json::json;

/// The longest run that is recognised. It is a power of two.
const LONGEST: usize = 16;
const LEAST_ROUNDS: u64 = 20;
/// The histories begin anew when so many processes and files have one.
const MOST_HISTORIES: usize = 1 << 15;

/// What a call did: its operation, offset and size.
type Step = (Op, u64, u64);

#[derive(Default)]
pub(super) struct Repeats {
    /// By file and process.
    histories: FxHashMap<(usize, u32), Box<History>>,
    /// By file: how often it has changed.
    changes: FxHashMap<usize, u64>,
    /// By file: the longest repetition.
    worst: FxHashMap<usize, Repetition>,
}

struct History {
    changes: u64,
    /// The last calls, the latest at `count` less one.
    steps: [Step; LONGEST],
    count: usize,
    /// By period less one: how many calls on end have been like the one a period before, and their time.
    runs: [(u64, u64); LONGEST],
}

struct Repetition {
    name: u64,
    pid: u32,
    calls: u64,
    time_ns: u64,
    sequence: Vec<Op>,
}

impl Repeats {
    pub(super) fn add(&mut self, call: &Call<'_>) {
        let (op, size) = (call.event.op, call.event.size());
        let changes = self.changes.entry(call.file).or_default();
        let is_change = match op {
            Op::Write => size > 0,
            Op::Fault => call.has_flag(b"WRITE"),
            Op::Truncate
            | Op::Fallocate
            | Op::Rename
            | Op::Unlink
            | Op::Link
            | Op::SetXattr
            | Op::RemoveXattr => true,
            _ => false,
        };
        *changes += u64::from(is_change);
        // What changes a directory, and so makes its sync worthwhile, is on other files.
        let is_directory = call
            .names
            .file(call.event)
            .is_some_and(|f| f.kind == iotracer_trace::FileKind::Directory);
        if is_change || op == Op::Fault || is_directory || call.event.get(Field::Errno) == Some(11)
        {
            return;
        }

        if self.histories.len() == MOST_HISTORIES {
            self.histories.clear();
        }
        let fresh = || History {
            changes: *changes,
            steps: [(Op::Named, 0, 0); LONGEST],
            count: 0,
            runs: [(0, 0); LONGEST],
        };
        let history =
            self.histories.entry((call.file, call.pid)).or_insert_with(|| Box::new(fresh()));
        if history.changes != *changes {
            (history.changes, history.count, history.runs) = (*changes, 0, [(0, 0); LONGEST]);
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
        match self.worst.get_mut(&call.file) {
            Some(worst) if worst.calls >= calls => {}
            Some(worst) if worst.calls + 1 == calls && worst.sequence.len() == period => {
                (worst.calls, worst.time_ns) = (calls, time_ns);
            }
            _ => {
                let steps = (history.count - period..history.count)
                    .map(|index| history.steps[index % LONGEST].0);
                let worst = Repetition {
                    name: call.name,
                    pid: call.pid,
                    calls,
                    time_ns,
                    sequence: steps.collect(),
                };
                self.worst.insert(call.file, worst);
            }
        }
    }

    pub(super) fn findings(self, names: &Names) -> impl Iterator<Item = Finding> {
        self.worst.into_values().map(|Repetition { name, pid, calls, time_ns, sequence }| {
            let rounds = calls / sequence.len() as u64 + 1;
            let sequence = sequence.iter().map(|op| op.name()).collect::<Vec<_>>().join(", ");
            Finding {
                rule: "repeated-sequence",
                path: path_of(name, names),
                summary: format!("Process {pid} did the same {} times ({sequence}) while the file did not change.", count(rounds)),
                evidence: json!({ "pid": pid, "sequence": sequence, "rounds": rounds, "needless_calls": calls }),
                cost: Cost::time(time_ns),
                advice: "Keep the result, and use inotify to hear when the file changes.",
            }
        })
    }
}
