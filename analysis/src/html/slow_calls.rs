//! The calls that the page can show as a waterfall: the slowest of all, and of each stretch of time.

use super::cube::CubeData;
use crate::{
    events::{Span, elapsed_ns},
    explain::Story,
};
use iotracer_display::{
    table::shorten,
    units::{bytes, printable},
};
use iotracer_trace::{Call, Event, Names, Typed, View, open_events::OpenEvents};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

const MAX_OVERALL: usize = 100;
/// The most stretches of time, each of which keeps its slowest call.
const MAX_STRETCHES: u64 = 256;
/// A call keeps so many of its longest waits and bios, and of the functions around it.
const MAX_PARTS: usize = 24;
const MAX_FUNCTIONS: usize = 8;
const MAX_LABEL_CHARS: usize = 100;
const MAX_TEXT_CHARS: usize = 600;

#[derive(Default)]
pub(super) struct SlowCalls {
    /// By id.
    calls: BTreeMap<u64, Candidate>,
    /// A call is kept if it takes longer than this, or than the slowest of the latest stretch.
    threshold_ns: u64,
    latest: Option<(u64, u64)>,
    /// A stretch is `2^shift` ns long.
    shift: u32,
    /// The latest end of a call that is kept. No event from after it has such a parent.
    open_until_ns: u64,
    /// The probed functions and io_uring requests in flight.
    functions: OpenEvents<Box<Event>>,
    has_waits: bool,
}

struct Candidate {
    event: Event,
    story: Story,
    /// The functions around it, the outermost first, and then its waits and bios.
    functions: Vec<Part>,
    parts: Vec<Part>,
    more: u64,
}

/// A bar of a waterfall.
#[derive(Serialize)]
struct Part {
    /// A kind of wait, `bio` or `function`.
    kind: &'static str,
    label: String,
    time_ns: u64,
    duration_ns: u64,
    /// How much of a bio's time it was not yet in the device.
    queue_ns: u64,
}

#[derive(Serialize)]
pub(super) struct SlowCall {
    id: u64,
    op: String,
    time_ns: u64,
    duration_ns: u64,
    is_pending: bool,
    bytes: u64,
    /// These two are places in the cube's lists, where a name may be folded.
    file: usize,
    process: usize,
    path: String,
    by: String,
    summary: String,
    stack: Option<String>,
    source: Option<String>,
    functions: Vec<Part>,
    parts: Vec<Part>,
    /// How many shorter waits and bios are left out.
    more: u64,
}

impl Part {
    fn new(event: View<'_>) -> Self {
        let name = printable(event.op_name());
        let (kind, label) = match event.typed() {
            Typed::Wait(wait) => {
                let function = wait.function().map(|it| format!(" in {}", printable(it)));
                let blocker =
                    wait.blocker().map(|it| format!(", for {} {}", printable(it.comm), it.pid));
                (
                    wait.kind().name(),
                    name + &function.unwrap_or_default() + &blocker.unwrap_or_default(),
                )
            }
            Typed::Bio(bio) => {
                let size = if bio.size() > 0 {
                    format!(" of {}", bytes(bio.size()))
                } else {
                    String::new()
                };
                ("bio", format!("{} {name}{size}", bio.cause().map_or("bio", |cause| cause.name())))
            }
            _ => ("function", name),
        };
        Self {
            kind,
            label: shorten(&label, MAX_LABEL_CHARS),
            time_ns: event.time_ns,
            duration_ns: Span::of(&event).duration_ns(),
            queue_ns: event.as_bio().and_then(|bio| bio.queue_ns()).unwrap_or(0),
        }
    }
}

impl Candidate {
    fn add_part(&mut self, event: View<'_>) {
        if self.parts.len() == MAX_PARTS {
            self.more += 1;
            let shortest = self.parts.iter().enumerate().min_by_key(|(_, part)| part.duration_ns);
            match shortest.filter(|it| it.1.duration_ns < Span::of(&event).duration_ns()) {
                Some((index, _)) => _ = self.parts.remove(index),
                None => return,
            }
        }
        self.parts.push(Part::new(event));
    }
}

impl SlowCalls {
    #[inline]
    pub(super) fn add(&mut self, event: View<'_>) {
        match event.typed() {
            Typed::Call(call) => {
                self.has_waits |= call.cpu_ns().is_some();
                let (Some(duration_ns), stretch) = (elapsed_ns(&call), call.time_ns >> self.shift)
                else {
                    return;
                };
                let is_slowest_here =
                    self.latest.is_none_or(|it| it.0 != stretch || it.1 < duration_ns);
                if is_slowest_here {
                    self.latest = Some((stretch, duration_ns));
                }
                if is_slowest_here || duration_ns > self.threshold_ns {
                    self.keep(call);
                }
            }
            Typed::User(_) | Typed::Uring(_) => {
                self.functions.sweep(event.time_ns, |_| {});
                self.functions.insert(event.id, event.end_ns(), Box::new(*event.event));
            }
            _ if event.time_ns > self.open_until_ns => {}
            kind => {
                let Some(call) = event.parent().and_then(|id| self.calls.get_mut(&id)) else {
                    return;
                };
                match kind {
                    Typed::Wait(wait) => call.story.add_wait(wait),
                    Typed::Bio(bio) => call.story.add_bio(bio),
                    _ => return,
                }
                self.has_waits |= event.is_wait();
                call.add_part(event);
            }
        }
    }

    #[cold]
    fn keep(&mut self, call: Call<'_>) {
        let (mut functions, mut parent) = (Vec::new(), call.parent());
        while let Some(function) =
            parent.and_then(|id| self.functions.get(id)).filter(|_| functions.len() < MAX_FUNCTIONS)
        {
            functions.insert(0, Part::new(View::new(function, call.names)));
            parent = function.parent();
        }
        let (event, story) = (*call.event, Story::new(call));
        self.calls
            .insert(call.id, Candidate { event, story, functions, parts: Vec::new(), more: 0 });
        self.open_until_ns = self.open_until_ns.max(call.end_ns());
        if self.calls.len() > 2 * (MAX_OVERALL + MAX_STRETCHES as usize) {
            self.prune();
        }
    }

    /// Drops the calls that are no longer among the slowest. Returns the rest, the slowest first.
    fn prune(&mut self) -> Vec<u64> {
        let times = || self.calls.values().map(|call| call.event.time_ns);
        let length_ns = times().max().zip(times().min()).map_or(0, |(last, first)| last - first);
        self.shift = self.shift.max((length_ns / MAX_STRETCHES).max(1).ilog2() + 1);
        let rank = |call: &Candidate| {
            (Reverse(Span::of(&call.event).duration_ns()), call.event.id, call.event.time_ns)
        };
        let (mut ranked, mut slowest) =
            (Vec::from_iter(self.calls.values().map(rank)), FxHashMap::default());
        ranked.sort_unstable();
        self.threshold_ns = ranked.get(MAX_OVERALL).map_or(0, |call| call.0.0);
        let mut kept = Vec::new();
        for (_, id, time_ns) in ranked {
            if *slowest.entry(time_ns >> self.shift).or_insert(id) == id || kept.len() < MAX_OVERALL
            {
                kept.push(id);
            } else {
                self.calls.remove(&id);
            }
        }
        kept
    }

    /// The slowest first.
    pub(super) fn finish(mut self, cube: &CubeData, names: &Names) -> Vec<SlowCall> {
        let describe = |Candidate { event, story, functions, parts, more }| {
            let (view, call) =
                (View::new(&event, names), Story::finish(story, self.has_waits, names));
            let short = |text: String| shorten(&text, MAX_TEXT_CHARS);
            SlowCall {
                id: call.id,
                op: call.op,
                time_ns: call.time_ns,
                duration_ns: call.duration_ns,
                is_pending: call.pending_ns.is_some(),
                bytes: call.size,
                file: cube.file_index(view.path_number()),
                process: cube.process_index(view.pid()),
                path: short(call.path.unwrap_or_default()),
                by: format!("{} {}", call.comm, call.pid),
                summary: short(call.summary),
                stack: call.stack.map(short),
                source: call.source.map(short),
                functions,
                parts,
                more,
            }
        };
        let mut calls =
            Self { calls: std::mem::take(&mut self.calls), shift: self.shift, ..Self::default() };
        calls.prune().into_iter().filter_map(|id| calls.calls.remove(&id)).map(describe).collect()
    }
}
