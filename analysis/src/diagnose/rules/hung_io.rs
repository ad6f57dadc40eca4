//! `hung-io`: calls and bios that have not ended, or that stalled for seconds before they did.

use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{
        Cost, Finding,
        rule::{Blamed, Rule},
    },
    events::{Span, elapsed_ns, is_io, path_text},
    report::Report,
};
use iotracer_display::units::{count, duration, printable};
use iotracer_trace::{Bio, FileKind, Names, TextId, View, open_events::OpenEvents};
use serde_json::json;
use std::cmp::Reverse;

/// What is younger when the trace ends was merely in flight.
const MIN_PENDING_NS: u64 = 1_000_000_000;
/// What has ended must have made no progress for so long.
const MIN_STALL_NS: u64 = 5_000_000_000;

#[derive(Default)]
pub(super) struct HungIo {
    /// Each is `None` once it has been counted.
    in_flight: OpenEvents<Option<LongEvent>>,
    hangs: HangsByTarget,
}

/// What an event waits on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Target {
    Path(usize),
    Device(Option<TextId>),
}

/// An event that lasts long enough to be hung.
struct LongEvent {
    target: Target,
    /// Such as `VFS fsync`.
    what: String,
    pid: u32,
    is_bio: bool,
    is_pending: bool,
    span: Span,
    /// When the last of its children ended.
    progress_ns: u64,
    /// The longest time so far in which it had no child in flight.
    stall_ns: u64,
}

#[derive(Default)]
struct Hangs {
    unfinished_calls: u64,
    unfinished_bios: u64,
    ended: u64,
    worst: Option<LongEvent>,
}

#[derive(Default)]
struct HangsByTarget(BoundedMap<Target, Hangs>);

impl LongEvent {
    fn severity(&self) -> (bool, u64) {
        (self.is_pending, self.span.duration_ns())
    }

    fn stall_until(&mut self, time_ns: u64) {
        self.stall_ns = self.stall_ns.max(time_ns.saturating_sub(self.progress_ns));
    }
}

impl Weight for Hangs {
    fn weight(&self) -> u64 {
        self.worst.as_ref().map_or(0, |worst| worst.span.duration_ns())
    }
}

impl HangsByTarget {
    /// Counts an event whose children have all been seen, if it hung.
    fn add(&mut self, event: Option<LongEvent>) {
        let Some(mut event) = event else { return };
        event.stall_until(event.span.end_ns);
        if !event.is_pending && event.stall_ns < MIN_STALL_NS {
            return;
        }
        let hangs = self.0.entry(event.target);
        *match (event.is_pending, event.is_bio) {
            (true, false) => &mut hangs.unfinished_calls,
            (true, true) => &mut hangs.unfinished_bios,
            (false, _) => &mut hangs.ended,
        } += 1;
        if hangs.worst.as_ref().is_none_or(|worst| event.severity() > worst.severity()) {
            hangs.worst = Some(event);
        }
    }
}

impl HungIo {
    #[inline]
    fn parent(&mut self, event: View<'_>) -> Option<&mut LongEvent> {
        self.in_flight.get(event.parent()?)?.as_mut()
    }

    #[cold]
    fn add_long(&mut self, event: View<'_>) {
        // A FIFO or a terminal waits for its other end.
        if !is_io(event) || event.file_kind() == Some(FileKind::Other) {
            return;
        }
        let target = (event.path_number().map(Target::Path))
            .or(self.parent(event).map(|parent| parent.target))
            .unwrap_or(Target::Device(event.as_bio().and_then(Bio::device_id)));
        let long = LongEvent {
            target,
            what: format!("{} {}", event.level.name(), printable(event.op_name())),
            pid: event.pid().unwrap_or(0),
            is_bio: event.as_bio().is_some(),
            is_pending: event.pending_ns().is_some(),
            span: Span::of(&event),
            progress_ns: event.time_ns,
            stall_ns: 0,
        };
        self.in_flight.sweep(event.time_ns, |ended| self.hangs.add(ended.take()));
        self.in_flight.insert(event.id, event.end_ns(), Some(long));
    }
}

impl Rule for HungIo {
    const NAME: &str = "hung-io";
    const ADVICE: &str = "If bios hang, look at the device: the kernel's log, a suspended \
        device-mapper table, lost paths, or a cgroup's io.max. If only calls do, /proc/PID/stack \
        shows what they wait for, such as a frozen filesystem, a lock or a server.";
    const BLAMES: Blamed = Blamed::Slowest;
    const RUNS_ON_THINNED_TRACE: bool = true;
    const IS_URGENT: bool = true;

    #[inline]
    fn on_event(&mut self, event: View<'_>) {
        let min_ns = if event.pending_ns().is_some() { MIN_PENDING_NS } else { MIN_STALL_NS };
        if elapsed_ns(&event) >= Some(min_ns) {
            self.add_long(event);
        } else if let Some(parent) = self.parent(event) {
            parent.stall_until(event.time_ns);
            parent.progress_ns = parent.progress_ns.max(event.end_ns());
        }
    }

    fn has_evicted(&self) -> bool {
        self.hangs.0.has_evicted()
    }

    /// Those that have not ended come first, and the oldest of them first.
    fn finish(mut self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        self.in_flight.drain().for_each(|event| self.hangs.add(event));
        let with_worst = |(_, mut hangs): (_, Hangs)| Some((hangs.worst.take()?, hangs));
        let mut all: Vec<_> = self.hangs.0.into_iter().filter_map(with_worst).collect();
        all.sort_by_key(|(worst, _)| Reverse(worst.severity()));
        all.into_iter().map(|(worst, hangs)| describe(&worst, &hangs, names))
    }
}

fn describe(worst: &LongEvent, hangs: &Hangs, names: &Names) -> Finding {
    let LongEvent { what, pid, span, .. } = worst;
    let elapsed = duration(span.duration_ns());
    let (outcome, key) = match worst.is_pending {
        true => (format!("had not ended after {elapsed}, when the trace did"), "pending_ns"),
        false => (format!("hung, and ended after {elapsed}"), "duration_ns"),
    };
    let mut summary = format!("A {what} of process {pid} {outcome}.");
    if let more @ 1.. = hangs.unfinished_calls + hangs.unfinished_bios + hangs.ended - 1 {
        summary += &format!(" {} more of its calls and bios hung.", count(more));
    }
    let path = match worst.target {
        Target::Path(path) => path_text(path, names),
        Target::Device(name) => {
            let name = name.and_then(|name| names.text_numbered(name.0));
            format!("/dev/{}", printable(name.unwrap_or(b"unknown")))
        }
    };
    let evidence = json!({
        key: span.duration_ns(),
        "pid": pid,
        "at_ns": span.start_ns,
        "ended_late": hangs.ended,
        "unfinished_calls": hangs.unfinished_calls,
        "unfinished_bios": hangs.unfinished_bios,
    });
    HungIo::finding(path, summary, evidence, Cost::time(span.duration_ns()))
}
