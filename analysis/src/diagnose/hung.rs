//! `hung-io`: calls and bios that have not ended, or that stood still for seconds before they did.

use super::{Cost, Finding};
use crate::{
    bounded::{Bounded, Weight},
    events::{elapsed_ns, is_io, path_text},
};
use iotracer_display::units::{count, duration, printable};
use iotracer_trace::{Event, Field, FileKind, Level, Names, open_events::OpenEvents};
use serde_json::json;
use std::cmp::Reverse;

/// What is younger when the trace ends was merely in flight.
const MIN_PENDING_NS: u64 = 1_000_000_000;
/// What has ended must have stood still for so long.
const MIN_STALL_NS: u64 = 5_000_000_000;

#[derive(Default)]
pub(super) struct Hung {
    open: OpenEvents<Option<Wait>>,
    places: Bounded<Place, Tally>,
}

/// What an event waits on: the path or the device's name of that number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Path(usize),
    Device(u64),
}

/// An event that lasts long enough to be hung.
struct Wait {
    place: Place,
    /// Such as `VFS fsync`.
    what: String,
    pid: u32,
    is_bio: bool,
    is_pending: bool,
    span_ns: (u64, u64),
    /// When the last of its children ended, and the longest time so far without one.
    progress_ns: u64,
    stall_ns: u64,
}

#[derive(Default)]
struct Tally {
    unfinished_calls: u64,
    unfinished_bios: u64,
    ended: u64,
    worst: Option<Wait>,
}

impl Wait {
    fn elapsed_ns(&self) -> u64 {
        self.span_ns.1 - self.span_ns.0
    }

    fn gravity(&self) -> (bool, u64) {
        (self.is_pending, self.elapsed_ns())
    }

    fn stand_until(&mut self, time_ns: u64) {
        self.stall_ns = self.stall_ns.max(time_ns.saturating_sub(self.progress_ns));
    }
}

impl Weight for Tally {
    fn weight(&self) -> u64 {
        self.worst.as_ref().map_or(0, Wait::elapsed_ns)
    }
}

fn judge(places: &mut Bounded<Place, Tally>, wait: Option<Wait>) {
    let Some(mut wait) = wait else { return };
    wait.stand_until(wait.span_ns.1);
    if !wait.is_pending && wait.stall_ns < MIN_STALL_NS {
        return;
    }
    let tally = places.entry_or_forget(wait.place);
    *match (wait.is_pending, wait.is_bio) {
        (true, false) => &mut tally.unfinished_calls,
        (true, true) => &mut tally.unfinished_bios,
        (false, _) => &mut tally.ended,
    } += 1;
    if tally.worst.as_ref().is_none_or(|worst| wait.gravity() > worst.gravity()) {
        tally.worst = Some(wait);
    }
}

impl Hung {
    pub(super) fn add(&mut self, event: &Event, names: &Names) {
        let is_pending = event.pending_ns().is_some();
        let is_long =
            elapsed_ns(event) >= Some(if is_pending { MIN_PENDING_NS } else { MIN_STALL_NS });
        let mut parent = event.get(Field::Parent).and_then(|id| self.open.get(id)?.as_mut());
        if let Some(parent) = parent.as_mut().filter(|_| !is_long) {
            parent.stand_until(event.time_ns);
            parent.progress_ns = parent.progress_ns.max(event.end_ns());
        }
        // A FIFO or a terminal waits for its other end.
        if !is_long || !is_io(event) || names.kind(event) == Some(FileKind::Other) {
            return;
        }
        let path = event.get(Field::File).and_then(|name| names.path_number(name)).map(Place::Path);
        let device = Place::Device(event.get(Field::Device).unwrap_or(u64::MAX));
        let wait = Wait {
            place: path.or(parent.map(|parent| parent.place)).unwrap_or(device),
            what: format!("{} {}", event.level.name(), printable(names.op(event))),
            pid: event.get(Field::Task).and_then(|n| names.thread(n)).map_or(0, |(pid, ..)| pid),
            is_bio: event.level == Level::Blk,
            is_pending,
            span_ns: (event.time_ns, event.end_ns()),
            progress_ns: event.time_ns,
            stall_ns: 0,
        };
        self.open.sweep(event.time_ns, |wait| judge(&mut self.places, wait.take()));
        self.open.insert(event.id, event.end_ns(), Some(wait));
    }

    /// Those that have not ended first, and the oldest of them first.
    pub(super) fn findings(mut self, names: &Names) -> Vec<Finding> {
        self.open.drain().for_each(|wait| judge(&mut self.places, wait));
        let with_worst = |(_, mut tally): (_, Tally)| Some((tally.worst.take()?, tally));
        let mut all: Vec<_> = self.places.into_iter().filter_map(with_worst).collect();
        all.sort_by_key(|(worst, _)| Reverse(worst.gravity()));
        all.iter().map(|(worst, tally)| describe(worst, tally, names)).collect()
    }
}

fn describe(worst: &Wait, tally: &Tally, names: &Names) -> Finding {
    let (Wait { what, pid, .. }, elapsed) = (worst, duration(worst.elapsed_ns()));
    let (mut summary, key) = match worst.is_pending {
        true => (
            format!("A {what} of process {pid} had not ended after {elapsed}, when the trace did."),
            "pending_ns",
        ),
        false => {
            (format!("A {what} of process {pid} hung, and ended after {elapsed}."), "duration_ns")
        }
    };
    if let more @ 1.. = tally.unfinished_calls + tally.unfinished_bios + tally.ended - 1 {
        summary += &format!(" {} more of its calls and bios hung.", count(more));
    }
    Finding {
        rule: "hung-io",
        path: match worst.place {
            Place::Path(path) => path_text(path, names),
            Place::Device(name) => {
                format!("/dev/{}", printable(names.text_numbered(name).unwrap_or(b"unknown")))
            }
        },
        summary,
        evidence: json!({
            key: worst.elapsed_ns(), "pid": pid, "at_ns": worst.span_ns.0, "ended_late": tally.ended,
            "unfinished_calls": tally.unfinished_calls, "unfinished_bios": tally.unfinished_bios,
        }),
        cost: Cost::time(worst.elapsed_ns()),
        advice: "If bios hang, look at the device: the kernel's log, a suspended device-mapper table, \
            lost paths, or a cgroup's io.max. If only calls do, /proc/PID/stack shows what they wait \
            for, such as a frozen filesystem, a lock or a server.",
    }
}
