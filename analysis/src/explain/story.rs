//! One call, from its waits or else its bios to a timeline and a sentence.

use crate::{
    events::{Span, path_text},
    report::{BioTimes, BlockTime},
    waits::{Blame, Blocker, ByKind, Culprit, advice, phrase},
};
use iotracer_display::units::{duration, printable};
use iotracer_trace::{Bio, Call, Cause, Event, Names, View, Wait, WaitKind};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

/// A timeline has the longest so many steps.
const MAX_STEPS: usize = 8;
/// Waits with further culprits count as having none.
const MAX_CAUSES: usize = 64;
/// What takes less than this part of a call is left out of its timeline.
const SHOWN_SHARE: u64 = 200;
/// What takes less than this part of a call is left out of its sentence, and nobody is named for it.
const NAMED_SHARE: u64 = 5;

/// A call whose waits and bios are being read.
pub(crate) struct Story {
    call: Event,
    waits: ByKind,
    causes: BTreeMap<(WaitKind, Culprit), Blame>,
    timeline: Timeline,
    /// These two stand in for waits where a trace has none.
    block_time: BlockTime,
    bios: Timeline,
}

/// In order of time.
#[derive(Default)]
struct Timeline(Vec<Step>);

/// A wait, or several of one kind in a row.
#[derive(Serialize)]
pub(crate) struct Step {
    pub kind: &'static str,
    /// Since the call began.
    pub offset_ns: u64,
    pub duration_ns: u64,
    pub count: u64,
    /// The kernel's function that chose to sleep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
}

#[derive(Serialize)]
pub(crate) struct ExplainedCall {
    pub id: u64,
    pub op: String,
    pub path: Option<String>,
    pub pid: u32,
    /// So far, if it has not ended. Then `pending_ns` is the same.
    pub duration_ns: u64,
    /// It is unknown without waits, or if one has been lost.
    pub cpu_ns: Option<u64>,
    pub waits: ByKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
    pub summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_ns: Option<u64>,
    pub time_ns: u64,
    pub tid: u32,
    pub comm: String,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub timeline: Vec<Step>,
}

impl Timeline {
    /// A step takes in the next of its kind if the gap is at most half as long as that.
    fn add(&mut self, step: Step) {
        let end_ns = |step: &Step| step.offset_ns.saturating_add(step.duration_ns);
        let pid = |step: &Step| step.blocker.as_ref().map(|blocker| blocker.pid);
        let last = self.0.iter_mut().rfind(|it| (it.kind, pid(it)) == (step.kind, pid(&step)));
        match last.filter(|it| step.offset_ns <= end_ns(it).saturating_add(step.duration_ns / 2)) {
            Some(last) => {
                if step.duration_ns > last.duration_ns / last.count && step.function.is_some() {
                    last.function.clone_from(&step.function);
                }
                last.duration_ns = end_ns(last).max(end_ns(&step)) - last.offset_ns;
                last.count += 1;
            }
            None => self.0.push(step),
        }
        if self.0.len() > 8 * MAX_STEPS {
            self.keep(4 * MAX_STEPS);
        }
    }

    /// Keeps so many of the longest.
    fn keep(&mut self, steps: usize) {
        self.0.sort_by_key(|step| Reverse(step.duration_ns));
        self.0.truncate(steps);
        self.0.sort_by_key(|step| step.offset_ns);
    }
}

impl Story {
    pub(crate) fn new(call: Call<'_>) -> Self {
        let (waits, causes, timeline, block_time, bios) = Default::default();
        Self { call: *call.event, waits, causes, timeline, block_time, bios }
    }

    fn step(&self, kind: WaitKind, start_ns: u64, end_ns: u64) -> Step {
        let call = Span::of(&self.call);
        let [start_ns, end_ns] = [start_ns, end_ns].map(|ns| ns.clamp(call.start_ns, call.end_ns));
        let (offset_ns, duration_ns) = (start_ns - call.start_ns, end_ns - start_ns);
        Step { kind: kind.name(), offset_ns, duration_ns, count: 1, function: None, blocker: None }
    }

    pub(crate) fn add_wait(&mut self, wait: Wait<'_>) {
        let mut key = (wait.kind(), Culprit::of(wait));
        if self.causes.len() >= MAX_CAUSES && !self.causes.contains_key(&key) {
            key.1 = Culprit::Nobody;
        }
        self.causes.entry(key).or_default().add(wait);
        self.waits.add(wait.kind(), Span::of(&wait).duration_ns());
        let step = Step {
            function: wait.function().map(printable),
            blocker: wait.blocker().map(|blocker| Blocker::new(blocker, wait.names)),
            ..self.step(wait.kind(), wait.time_ns, wait.end_ns())
        };
        self.timeline.add(step);
    }

    pub(crate) fn add_bio(&mut self, bio: Bio<'_>) {
        if bio.cause() != Some(Cause::Readahead) {
            let (times, call) = (BioTimes::of(bio), Span::of(&self.call));
            self.block_time.add(times, call);
            self.bios.add(self.step(WaitKind::Queue, bio.time_ns, times.issue_ns));
            self.bios.add(self.step(WaitKind::Device, times.issue_ns, times.complete_ns));
        }
    }

    /// The culprit that is to blame for most of a kind of wait, if that is much of the call.
    fn main_cause(&self, kind: WaitKind) -> Option<(&Culprit, &Blame)> {
        let causes =
            self.causes.iter().filter(|(key, _)| key.0 == kind && key.1 != Culprit::Nobody);
        let (key, blame) = causes.max_by_key(|(_, blame)| blame.time_ns)?;
        (blame.time_ns >= self.waits[kind].div_ceil(2)).then_some((&key.1, blame))
    }

    /// `main` are the kinds of wait that the sentence names, and `rest_ns` is what is no wait.
    fn summary(&self, main: &[(WaitKind, u64)], rest_ns: u64, rest: &str) -> String {
        let mut clauses = Vec::from_iter(main.iter().map(|&(kind, time_ns)| {
            let cause = self.main_cause(kind).map(|(culprit, blame)| blame.clause(kind, culprit));
            (
                time_ns,
                format!("waited {} {}", duration(time_ns), phrase(kind)),
                cause.unwrap_or_default(),
            )
        }));
        if clauses.is_empty() || rest_ns >= Span::of(&self.call).duration_ns() / NAMED_SHARE {
            clauses.push((rest_ns, format!("spent {} {rest}", duration(rest_ns)), String::new()));
        }
        clauses.sort_by_key(|clause| Reverse(clause.0));
        let words = clauses.iter().enumerate().map(|(index, (_, what, cause))| {
            // One busy neighbour is often behind several kinds of wait.
            let is_new = clauses[..index].iter().all(|earlier| earlier.2 != *cause);
            format!("{what}{}", if is_new { cause } else { "" })
        });
        words.collect::<Vec<_>>().join(", and ")
    }

    pub(crate) fn finish(mut self, has_waits: bool, names: &Names) -> ExplainedCall {
        let duration_ns = Span::of(&self.call).duration_ns();
        if !has_waits {
            let breakdown = self.block_time.breakdown(duration_ns);
            self.waits.add(WaitKind::Queue, breakdown.queue_ns);
            self.waits.add(WaitKind::Device, breakdown.device_ns);
            self.timeline = std::mem::take(&mut self.bios);
        }
        self.timeline.0.retain(|step| step.duration_ns > duration_ns / SHOWN_SHARE);
        self.timeline.keep(MAX_STEPS);

        let (call, rest_ns) =
            (View::new(&self.call, names), duration_ns.saturating_sub(self.waits.total_ns()));
        let cpu_ns = call.cpu_ns().or(call.pending_ns().filter(|_| has_waits).map(|_| rest_ns));
        let rest = match (cpu_ns, has_waits) {
            (Some(_), _) => "on the CPU",
            (None, true) => "on the CPU or in waits that were lost",
            (None, false) => "above the block layer",
        };
        let mut main = self.waits.ranked();
        let longest_ns = main.first().map_or(0, |kind| kind.1).max(rest_ns);
        main.retain(|kind| kind.1 >= (duration_ns / NAMED_SHARE).min(longest_ns));
        let causes = || main.iter().filter_map(|&(kind, _)| self.main_cause(kind));
        let (pid, tid, comm) = call.task_id().and_then(|id| names.thread(id)).unwrap_or_default();
        let site = call.call_site();
        ExplainedCall {
            id: call.id,
            op: printable(call.op_name()),
            path: call.path_number().map(|path| path_text(path, names)),
            pid,
            duration_ns,
            cpu_ns,
            waits: self.waits,
            blocker: causes().find_map(|(_, blame)| blame.blocker.clone()),
            summary: self.summary(&main, rest_ns, rest),
            limit: causes().find_map(|(culprit, _)| culprit.limit()),
            advice: main.first().map(|&(kind, _)| advice(kind)),
            pending_ns: call.pending_ns(),
            time_ns: call.time_ns,
            tid,
            comm: printable(comm),
            size: call.size(),
            errno: call.errno(),
            stack: site.and_then(|site| names.text_numbered(site.stack.0)).map(printable),
            source: site.and_then(|site| site.source(names)).map(printable),
            timeline: self.timeline.0,
        }
    }
}
