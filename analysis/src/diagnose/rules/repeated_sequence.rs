//! `repeated-sequence`: the same calls again and again, on a file that has not changed.

use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{
        Cost, Finding,
        call::FileCall,
        rule::{Blamed, MAX_FINDINGS, Rule},
    },
    events::path_text,
    report::Report,
};
use iotracer_display::units::count;
use iotracer_trace::{FileKind, Flags, Names, Operation};
use serde_json::json;

/// The longest sequence that is recognised. It is a power of two.
const MAX_PERIOD: usize = 16;
const MIN_ROUNDS: u64 = 20;
/// The most pairs of a process and a file that have a history.
const MAX_HISTORIES: usize = 1 << 13;
/// As in a trace, whatever machine reads it.
const EAGAIN: u32 = 11;

/// What a call did: its operation, offset and size.
type Step = (Operation, u64, u64);

#[derive(Default)]
pub(super) struct RepeatedSequence {
    /// By inode and process.
    histories: BoundedMap<(usize, u32), History, MAX_HISTORIES>,
    /// By inode: the id of the last call that changed it.
    changes: BoundedMap<usize, u64>,
    /// By path.
    repetitions: BoundedMap<usize, Repetitions, MAX_FINDINGS>,
}

/// A process's calls on a file since that last changed.
struct History {
    last_change: u64,
    /// A ring of the last calls, the latest at `count` less one.
    steps: [Step; MAX_PERIOD],
    count: usize,
    /// By period less one.
    runs: [Run; MAX_PERIOD],
}

/// The consecutive calls that have each been like the one a period before.
#[derive(Clone, Copy, Default)]
struct Run {
    calls: u64,
    time_ns: u64,
}

/// The longest run on each of the files that have had one path.
#[derive(Default)]
struct Repetitions {
    /// The last of those files, and its run.
    inode: usize,
    last: Repetition,
    /// The sum of those on earlier files.
    earlier: Totals,
}

#[derive(Default)]
struct Repetition {
    pid: u32,
    run: Run,
    sequence: Vec<Operation>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    rounds: u64,
    calls: u64,
    time_ns: u64,
}

impl Default for History {
    fn default() -> Self {
        Self {
            last_change: 0,
            steps: [(Operation::Named, 0, 0); MAX_PERIOD],
            count: 0,
            runs: [Run::default(); MAX_PERIOD],
        }
    }
}

impl Weight for History {}

impl Weight for Repetitions {
    fn weight(&self) -> u64 {
        self.totals().calls
    }
}

impl History {
    /// Returns the shortest period that has had enough rounds, and its run.
    #[inline]
    fn push(&mut self, step: Step, duration_ns: u64) -> Option<(usize, Run)> {
        let mut found = None;
        for (index, run) in self.runs.iter_mut().enumerate().take(self.count) {
            let period = index + 1;
            if self.steps[(self.count - period) % MAX_PERIOD] != step {
                *run = Run::default();
                continue;
            }
            run.calls += 1;
            run.time_ns = run.time_ns.saturating_add(duration_ns);
            if run.calls >= (MIN_ROUNDS - 1) * period as u64 {
                found.get_or_insert((period, *run));
            }
        }
        self.steps[self.count % MAX_PERIOD] = step;
        self.count += 1;
        found
    }

    fn last_ops(&self, period: usize) -> Vec<Operation> {
        (self.count - period..self.count).map(|index| self.steps[index % MAX_PERIOD].0).collect()
    }
}

impl Repetitions {
    fn totals(&self) -> Totals {
        let Repetition { run, sequence, .. } = &self.last;
        let rounds = run.calls.checked_div(sequence.len() as u64).map_or(0, |again| again + 1);
        Totals {
            rounds: self.earlier.rounds + rounds,
            calls: self.earlier.calls + run.calls,
            time_ns: self.earlier.time_ns.saturating_add(run.time_ns),
        }
    }
}

fn changes_file(call: &FileCall<'_>) -> bool {
    match call.operation() {
        Operation::Write => call.size() > 0,
        Operation::Fault => call.flags().contains(Flags::WRITE),
        Operation::Truncate
        | Operation::Fallocate
        | Operation::Rename
        | Operation::Unlink
        | Operation::Link => true,
        Operation::SetXattr | Operation::RemoveXattr => true,
        Operation::Chmod | Operation::Chown | Operation::Utimes | Operation::Symlink => true,
        _ => false,
    }
}

impl Rule for RepeatedSequence {
    const NAME: &str = "repeated-sequence";
    const ADVICE: &str = "Keep the result, and use inotify to hear when the file changes.";
    const BLAMES: Blamed = Blamed::Slowest;
    const RUNS_ON_LOG: bool = true;

    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        if changes_file(call) {
            *self.changes.entry(call.inode) = call.id;
            return;
        }
        // What changes a directory, and so makes its sync worthwhile, is on other files.
        let is_directory = call.file_kind() == Some(FileKind::Directory);
        if is_directory || call.operation() == Operation::Fault || call.errno() == Some(EAGAIN) {
            return;
        }

        let last_change = self.changes.get(call.inode).map_or(0, |id| *id);
        let history = self.histories.entry((call.inode, call.pid));
        if history.last_change != last_change {
            *history = History { last_change, ..History::default() };
        }
        let step = (call.operation(), call.offset, call.size());
        let Some((period, run)) = history.push(step, call.duration_ns) else { return };

        let all = self.repetitions.entry(call.path);
        if all.inode != call.inode {
            let earlier = all.totals();
            *all = Repetitions { inode: call.inode, last: Repetition::default(), earlier };
        }
        let longest = &mut all.last;
        if longest.run.calls + 1 == run.calls && longest.sequence.len() == period {
            longest.run = run;
        } else if longest.run.calls < run.calls {
            *longest = Repetition { pid: call.pid, run, sequence: history.last_ops(period) };
        }
    }

    fn has_evicted(&self) -> bool {
        self.histories.has_evicted() || self.changes.has_evicted() || self.repetitions.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        self.repetitions.into_iter().map(|(path, all)| describe(path_text(path, names), &all))
    }
}

fn describe(path: String, all: &Repetitions) -> Finding {
    let (Totals { rounds, calls, time_ns }, pid) = (all.totals(), all.last.pid);
    let sequence = all.last.sequence.iter().map(|op| op.name()).collect::<Vec<_>>().join(", ");
    RepeatedSequence::finding(
        path,
        format!(
            "Process {pid} did the same {} times ({sequence}) while the file did not change.",
            count(rounds)
        ),
        json!({ "pid": pid, "sequence": sequence, "rounds": rounds, "needless_calls": calls }),
        Cost::time(time_ns),
    )
}
