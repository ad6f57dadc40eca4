//! What a rule implements.

use super::{Cost, Finding, call::FileCall, open_files::OpenFile};
use crate::report::Report;
use iotracer_trace::{Names, Op, View};

/// The limit of a rule's map of findings by path, where a single event can make a finding.
pub(super) const MAX_FINDINGS: usize = 1 << 13;

/// Which of the calls on a finding's path are those whose line it names.
#[derive(Clone, Copy)]
pub(super) enum Blamed {
    NoCall,
    /// Those from the place that makes the most calls of these operations.
    Commonest(&'static [Op]),
    /// Those from the place whose calls take the most time.
    Slowest,
}

/// One pattern that `diagnose` looks for.
///
/// A rule overrides the `on_` methods that it needs. They are dispatched statically, so the others
/// cost nothing. Events come in order of their start, each with its duration. State that is kept by
/// file, path or process belongs in a [`BoundedMap`](crate::bounded::BoundedMap).
pub(super) trait Rule: Default {
    /// Its name in the output, such as `small-writes`.
    const NAME: &str;
    /// The remedy, in a sentence or two.
    const ADVICE: &str;
    /// Whether it is sound on a trace that lacks some operations or levels, or is sampled. A rule
    /// that concludes anything from an event's absence is not.
    const RUNS_ON_THINNED_TRACE: bool = false;
    /// Whether it is sound on a seven-field log, which has only reads and writes.
    const RUNS_ON_LOG: bool = false;
    /// Whether it can find anything only in a trace with waits.
    const NEEDS_WAITS: bool = false;
    /// Whose line a finding names, in a trace with stacks.
    const BLAMES: Blamed = Blamed::NoCall;
    /// Whether its findings come before all others, in its own order, whatever they cost.
    const IS_URGENT: bool = false;
    /// A rule from earlier in the list that says more, where it has a finding on the same file or on
    /// that file's journal.
    const YIELDS_TO: Option<&str> = None;

    /// Takes an event of any level.
    fn on_event(&mut self, _event: View<'_>) {}

    /// Takes a VFS call on a known file.
    fn on_call(&mut self, _call: &FileCall<'_>) {}

    /// Takes a close, with what was done through its handle.
    fn on_close(&mut self, _close: &FileCall<'_>, _file: &OpenFile) {}

    /// Whether it has had to evict state, and so may miss findings.
    fn has_evicted(&self) -> bool {
        false
    }

    /// Its findings, each made by [`Rule::finding`].
    fn finish(self, report: &Report, names: &Names) -> impl Iterator<Item = Finding>;

    /// `evidence` is a JSON object. The text shows a member whose name ends in `_ns` as a duration,
    /// and one whose name ends in `bytes` as a size.
    fn finding(path: String, summary: String, evidence: serde_json::Value, cost: Cost) -> Finding {
        let (rule, advice) = (Self::NAME, Self::ADVICE);
        Finding { rule, path, summary, evidence, cost, advice, stack: None, source: None }
    }
}
