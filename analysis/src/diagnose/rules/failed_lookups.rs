//! `failed-lookups`: a program mostly asks for names that do not exist, as in a search along a path.

use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{
        Cost, Finding,
        call::FileCall,
        rule::{Blamed, Rule},
    },
    events::path_text,
    report::Report,
};
use iotracer_display::units::printable;
use iotracer_trace::{Names, Op, Operation, TaskId};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::json;
use std::{cmp::Reverse, hash::BuildHasher};

const MIN_FAILURES: u64 = 200;
const ENOENT: u32 = 2;
const ENOTDIR: u32 = 20;

/// Programs are kept by the hash of their name, since a build runs the same one many times.
#[derive(Default)]
pub(super) struct FailedLookups {
    programs: BoundedMap<u64, Lookups>,
    /// By program and path.
    missing: BoundedMap<(u64, usize), Failures>,
}

#[derive(Default)]
struct Lookups {
    /// One of the program's threads.
    task: TaskId,
    all: u64,
    failed: u64,
    failed_ns: u64,
}

#[derive(Default)]
struct Failures(u64);

impl Weight for Lookups {
    fn weight(&self) -> u64 {
        self.failed
    }
}

impl Weight for Failures {
    fn weight(&self) -> u64 {
        self.0
    }
}

impl Rule for FailedLookups {
    const NAME: &str = "failed-lookups";
    const ADVICE: &str = "Shorten the list of directories that is searched, or put the one that has \
        the files first. If the same name is asked for again and again, remember the answer, or wait \
        for the file with inotify.";
    const BLAMES: Blamed = Blamed::Commonest(&[Op::Open, Op::Stat, Op::Named]);

    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        if !matches!(call.operation(), Operation::Open | Operation::Stat | Operation::Access) {
            return;
        }
        let Some(task) = call.task_id() else { return };
        let program = FxBuildHasher.hash_one(call.names.thread(task).map(|(.., comm)| comm));
        let lookups = self.programs.entry(program);
        (lookups.task, lookups.all) = (task, lookups.all + 1);
        if matches!(call.errno(), Some(ENOENT | ENOTDIR)) {
            lookups.failed += 1;
            lookups.failed_ns = lookups.failed_ns.saturating_add(call.duration_ns);
            self.missing.entry((program, call.path)).0 += 1;
        }
    }

    fn has_evicted(&self) -> bool {
        self.programs.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        let mut commonest = FxHashMap::default();
        for ((program, path), Failures(count)) in self.missing.into_iter() {
            let best = commonest.entry(program).or_insert((count, Reverse(path)));
            *best = (*best).max((count, Reverse(path)));
        }
        self.programs.into_iter().filter_map(move |(program, lookups)| {
            let Lookups { task, all, failed, failed_ns } = lookups;
            let &(repeats, Reverse(path)) = commonest.get(&program)?;
            let comm = printable(names.thread(task)?.2);
            (failed >= MIN_FAILURES && 2 * failed >= all).then(|| {
                Self::finding(
                    path_text(path, names),
                    format!(
                        "{failed} of the {all} times that {comm} asked for a file, there was none. \
                         No name was missed more often than this one."
                    ),
                    json!({
                        "lookups": all,
                        "failed_lookups": failed,
                        "of_this_name": repeats,
                        "time_in_failed_lookups_ns": failed_ns,
                    }),
                    Cost::time(failed_ns),
                )
            })
        })
    }
}
