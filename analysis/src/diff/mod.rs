//! What has changed between two runs.
//!
//! Each [`Run`] is a report and a diagnosis. [`matching`] groups their files, [`metrics`] compares the
//! groups and the totals, and a [`Budget`] turns a total into a verdict.

mod budget;
mod matching;
mod metrics;

pub use budget::Budget;

use crate::{
    diagnose::{Diagnosis, Finding, diagnose},
    report::{Report, usage::Tally},
};
use anyhow::{Context, Result};
use budget::Verdict;
use iotracer_display::table::{Table, wrap};
use iotracer_trace::input::Input;
use metrics::Change;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Serialize, Serializer};
use std::io::{self, Write};

/// The most lines for one file.
const MAX_FILE_CHANGES: usize = 4;

/// What is known of one input, to compare it with another.
pub struct Run {
    pub(crate) name: String,
    pub(crate) report: Report,
    pub(crate) diagnosis: Diagnosis,
}

/// What has changed between two runs. It serializes as `diff --json`.
#[derive(Serialize)]
pub struct Diff {
    /// All of them, changed or not.
    #[serde(serialize_with = "by_metric")]
    totals: Vec<Change>,
    /// Those that have changed, the most first.
    files: Vec<FileChange>,
    pub(crate) findings: Findings,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    budgets: Vec<Verdict>,
    /// Why either input is not the whole story.
    pub(crate) caveats: Vec<String>,
}

/// A file, or the files of one pattern.
#[derive(Serialize)]
struct FileChange {
    path: String,
    /// How many files each run has of it.
    old_files: usize,
    new_files: usize,
    #[serde(flatten, serialize_with = "by_metric")]
    changes: Vec<Change>,
}

#[derive(Serialize)]
pub(crate) struct Findings {
    pub new: Vec<Finding>,
    pub gone: Vec<Finding>,
}

fn by_metric<S: Serializer>(changes: &[Change], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(changes.iter().map(|change| (&change.metric, change)))
}

/// Those that are more than noise, the largest first.
fn notable(changes: &[Change]) -> Vec<&Change> {
    let mut notable: Vec<_> = changes.iter().filter(|change| change.size() > 0.0).collect();
    notable.sort_by(|a, b| b.factor().total_cmp(&a.factor()).then(b.size().total_cmp(&a.size())));
    notable
}

fn cells(change: &Change) -> [String; 4] {
    let name = change.metric.trim_end_matches("_ns").replace('_', " ");
    [name, change.show(change.old), change.show(change.new), change.relative()]
}

impl Run {
    /// Reads all of `input`.
    ///
    /// # Errors
    ///
    /// Fails where [`Report::from_input`] does.
    pub fn from_input(input: Input) -> Result<Self> {
        let name = input.name.clone();
        diagnose(input, None).map(|(diagnosis, report, _)| Self { name, report, diagnosis })
    }
}

impl Diff {
    /// Compares two runs, and holds the new one to some budgets.
    ///
    /// # Errors
    ///
    /// Fails if a budget is for a total that one of them lacks.
    pub fn new(old: &Run, new: &Run, budgets: &[Budget]) -> Result<Self> {
        let reports = [&old.report, &new.report];
        let has_log = reports.iter().any(|report| report.recording.is_none());
        let totals = metrics::of_runs(reports, has_log);
        let judge = |budget: &Budget| {
            let change = totals.iter().find(|change| change.metric == budget.metric);
            let lack = || {
                format!(
                    "--budget: {} is not known of both {} and {}",
                    budget.metric, old.name, new.name
                )
            };
            change.map(|change| Verdict::new(budget, change)).with_context(lack)
        };
        let budgets = budgets.iter().map(judge).collect::<Result<_>>()?;

        let rows =
            reports.map(|report| Vec::from_iter(report.files.iter().chain(&report.idle_files)));
        let groups = matching::group([0, 1].map(|run| {
            let recorded = reports[run].recording.as_ref().map_or(&[][..], |header| &header.paths);
            (rows[run].iter().map(|file| &*file.path).collect(), recorded)
        }));
        let (mut files, mut labels) = (Vec::new(), [FxHashMap::default(), FxHashMap::default()]);
        for (label, members) in &groups {
            let mut tallies = <[Tally; 2]>::default();
            for run in [0, 1] {
                for file in members[run].iter().map(|&index| rows[run][index]) {
                    tallies[run].merge(&file.tally());
                    labels[run].insert(&*file.path, &**label);
                }
            }
            let changes = metrics::of_rows(&tallies, has_log);
            if !notable(&changes).is_empty() {
                let [old_files, new_files] = members.each_ref().map(Vec::len);
                files.push(FileChange { path: label.clone(), old_files, new_files, changes });
            }
        }
        let size = |file: &FileChange| file.changes.iter().map(Change::size).sum::<f64>();
        files.sort_by(|a, b| size(b).total_cmp(&size(a)));

        let findings = [&old.diagnosis.findings, &new.diagnosis.findings];
        let key = |run: usize, finding: &Finding| {
            (
                finding.rule,
                labels[run].get(&*finding.path).map_or(finding.path.clone(), |&it| it.into()),
            )
        };
        let [gone, added] = [0, 1].map(|run| {
            let mut seen =
                FxHashSet::from_iter(findings[1 - run].iter().map(|it| key(1 - run, it)));
            findings[run].iter().filter(|it| seen.insert(key(run, it))).cloned().collect()
        });
        let caveats = [old, new].into_iter().flat_map(|run| {
            run.report.limitations().map(move |caveat| format!("{}: {caveat}", run.name))
        });
        Ok(Self {
            totals,
            files,
            findings: Findings { new: added, gone },
            budgets,
            caveats: caveats.collect(),
        })
    }

    /// Whether the new run has passed any budget.
    pub fn is_over_budget(&self) -> bool {
        self.budgets.iter().any(|verdict| verdict.exceeded)
    }

    /// A sentence for each budget.
    pub fn verdicts(&self) -> impl Iterator<Item = String> {
        self.budgets.iter().map(Verdict::describe)
    }

    /// Each with its title. Those that are empty are left out.
    pub(crate) fn tables(&self, limit: usize) -> Vec<(&'static str, Table)> {
        let mut totals = Table::new(&["", "old>", "new>", "change>"]);
        notable(&self.totals).into_iter().for_each(|change| totals.row(cells(change)));

        let mut files = Table::new(&["", "old>", "new>", "change>", "path<"]);
        for file in self.files.iter().take(limit) {
            let mut changes = notable(&file.changes);
            changes.sort_by(|a, b| b.size().total_cmp(&a.size()));
            let mut path = match (file.old_files, file.new_files) {
                (0, 1) => format!("{} (new)", file.path),
                (1, 0) => format!("{} (gone)", file.path),
                (1, 1) => file.path.clone(),
                (old, new) => format!("{} ({old} and {new} files)", file.path),
            };
            for change in changes.into_iter().take(MAX_FILE_CHANGES) {
                files.row([&cells(change)[..], &[std::mem::take(&mut path)]].concat());
            }
        }
        files.note_more(self.files.len().saturating_sub(limit));

        let mut findings = Table::new(&["", "rule", "path<"]);
        for (word, list) in [("new", &self.findings.new), ("gone", &self.findings.gone)] {
            list.iter()
                .take(limit)
                .for_each(|it| findings.row([word.into(), it.rule.into(), it.path.clone()]));
            findings.note_more(findings.more() + list.len().saturating_sub(limit));
        }
        let tables = [("Totals", totals), ("Files", files), ("Findings", findings)];
        tables.into_iter().filter(|(_, table)| !table.is_empty()).collect()
    }

    /// Writes what has changed by more than noise, with at most `limit` files, for a terminal.
    ///
    /// # Errors
    ///
    /// Fails if `out` does.
    pub fn write_text(&self, out: &mut impl Write, limit: usize) -> io::Result<()> {
        self.caveats.iter().try_for_each(|caveat| writeln!(out, "{}", wrap(caveat, "")))?;
        let tables = self.tables(limit);
        if tables.is_empty() {
            writeln!(out, "No change.")?;
        }
        for (index, (title, table)) in tables.iter().enumerate() {
            writeln!(out, "{}{title}", if index + self.caveats.len() > 0 { "\n" } else { "" })?;
            table.write(out, "  ")?;
        }
        if !self.budgets.is_empty() {
            writeln!(out)?;
        }
        self.verdicts().try_for_each(|verdict| writeln!(out, "{verdict}"))
    }
}
