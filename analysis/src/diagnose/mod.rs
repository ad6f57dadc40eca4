//! Finds the patterns that waste time or endanger data.
//!
//! [`Diagnoser`] passes each event to every [`Rule`] of the list in [`rules`]. At the end it asks
//! those that suit the input for their findings, and ranks them.

mod call;
mod call_sites;
mod finding;
mod open_files;
mod path_counters;
mod rule;
mod rules;
mod text;
mod wait_rule;

pub use finding::{Cost, Diagnosis, Finding};

use crate::{
    events::is_thinned,
    report::{Report, analyse},
};
use anyhow::Result;
use call::FileCall;
use call_sites::{CallSites, Lines};
use iotracer_trace::{
    View,
    input::{Input, Summary},
};
use open_files::OpenFiles;
use rule::Rule;
use rules::RuleSet;
use std::{cmp::Reverse, collections::BTreeSet};

/// The state of all rules during a pass over an input.
#[derive(Default)]
struct Diagnoser {
    open_files: OpenFiles,
    call_sites: CallSites,
    rules: RuleSet,
}

/// What the rules have found, as one after the other is finished.
struct Results<'a> {
    report: &'a Report,
    summary: &'a Summary,
    lines: Lines<'a>,
    /// The findings of the rules that are [`Rule::IS_URGENT`], and those of the others.
    urgent: Vec<Finding>,
    ranked: Vec<Finding>,
    /// The names of the rules that suit the input.
    tried: Vec<&'static str>,
    has_evicted: bool,
}

impl Diagnosis {
    /// Reads all of `input`, and tries the rules on it.
    ///
    /// # Errors
    ///
    /// Fails where [`Report::from_input`] does.
    pub fn from_input(input: Input) -> Result<Self> {
        Ok(diagnose(input, None)?.0)
    }
}

/// Makes the diagnosis and the report in one pass. `observer` is as for [`analyse`].
pub(crate) fn diagnose(
    input: Input,
    mut observer: Option<&mut dyn FnMut(View<'_>)>,
) -> Result<(Diagnosis, Report, Summary)> {
    let mut diagnoser = Diagnoser::default();
    let analysed = analyse(input, |event| {
        diagnoser.add(event);
        observer.iter_mut().for_each(|observe| observe(event));
    })?;
    let has_evicted = std::mem::take(&mut diagnoser.open_files).has_evicted();
    let (report, summary) = analysed.finish();
    Ok((diagnoser.finish(has_evicted, &report, &summary), report, summary))
}

impl Diagnoser {
    fn add(&mut self, event: View<'_>) {
        self.rules.on_event(event);
        if let Some(call) = FileCall::new(event) {
            self.call_sites.add(&call);
            self.rules.on_call(&call);
            if let Some(closed) = self.open_files.add(&call) {
                self.rules.on_close(&call, &closed);
            }
        }
    }

    /// `has_evicted` says that open files were forgotten.
    fn finish(self, has_evicted: bool, report: &Report, summary: &Summary) -> Diagnosis {
        let mut results = Results {
            report,
            summary,
            lines: self.call_sites.finish(&summary.names),
            urgent: Vec::new(),
            ranked: Vec::new(),
            tried: Vec::new(),
            has_evicted: has_evicted || report.has_folded_files_or_rings(),
        };
        self.rules.finish(&mut results);
        let caveats = results.caveats();
        results.urgent.extend(rank(results.ranked));
        Diagnosis { findings: results.urgent, caveats }
    }
}

impl Results<'_> {
    fn add<R: Rule>(&mut self, rule: R) {
        self.has_evicted |= rule.has_evicted();
        let is_sound = match self.summary.header.as_ref() {
            None => R::RUNS_ON_LOG,
            header => R::RUNS_ON_THINNED_TRACE || !is_thinned(header),
        };
        if is_sound && (self.report.waits.is_some() || !R::NEEDS_WAITS) {
            self.tried.push(R::NAME);
            let findings = if R::IS_URGENT { &mut self.urgent } else { &mut self.ranked };
            let better = findings.iter().filter(|finding| Some(finding.rule) == R::YIELDS_TO);
            let better = Vec::from_iter(better.map(|finding| finding.path.clone()));
            let is_new = |it: &Finding| {
                !better.iter().any(|path| path.starts_with(&it.path) || it.path.starts_with(path))
            };
            let found = rule.finish(self.report, &self.summary.names).filter(is_new);
            findings.extend(found.map(|finding| self.lines.annotate(finding, R::BLAMES)));
        }
    }

    fn caveats(&self) -> Vec<String> {
        let (header, mut caveats) = (self.summary.header.as_ref(), self.summary.caveats());
        if self.has_evicted {
            caveats.push(
                "Folded: with so many files or processes the rules forgot the least active, and may \
                 miss findings on those. --path narrows the search."
                    .into(),
            );
        }
        if is_thinned(header) {
            let input = if header.is_none() { "A seven-field log" } else { "A thinned trace" };
            caveats.push(format!(
                "{input} lacks events that most rules need. Only these were tried: {}.",
                self.tried.join(", ")
            ));
        }
        caveats
    }
}

/// Sorts findings by their cost, and keeps the costliest of each rule and path: several rings or
/// groups of threads can lead to one path.
fn rank(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_cached_key(|Finding { cost, rule, path, .. }| {
        (Reverse((cost.data_at_risk, cost.time_ns, cost.bytes)), *rule, path.clone())
    });
    let mut seen = BTreeSet::new();
    findings.retain(|finding| seen.insert((finding.rule, finding.path.clone())));
    findings
}
