//! From events, in one pass, to a report.

mod accesses;
mod actors;
mod amplification;
mod details;
mod dirty;
mod files;
mod finish;
mod functions;
pub(crate) mod model;
mod pages;
mod readahead;
mod rings;
pub(crate) mod text;
pub(crate) mod waits;

use crate::events::{elapsed_ns, is_io};
use actors::{Actors, Who};
use anyhow::Result;
use dirty::DirtyPages;
use files::Files;
use functions::{Functions, Stack};
use iotracer_trace::{
    Cause, Event, Field, Flags, Level, Names, Op,
    input::{Input, Summary},
    open_events::OpenEvents,
};
pub use model::Report;
use model::{Overhead, Unfinished};
use rustc_hash::FxHashMap;
pub use text::Grouping;
use waits::{BioTimes, Inside, Latencies, Slowest, Split, Waits};

#[derive(Default)]
struct Analysis {
    events: u64,
    files: Files,
    actors: Actors,
    /// By the number of a device's name.
    devices: FxHashMap<u64, Overhead>,
    open: OpenEvents<Open>,
    /// The oldest first.
    unfinished: Vec<Unfinished>,
    times: Times,
    functions: Functions,
    rings: rings::Rings,
}

/// An event whose children may still come.
struct Open {
    /// There is one for a call.
    op: Option<Op>,
    is_on_file: bool,
    is_pending: bool,
    span_ns: (u64, u64),
    task: Option<u64>,
    stack: Stack,
    /// The pages that it asked for.
    asked: (u64, u64),
    waits: Waits,
    inside: Option<Box<Inside>>,
    /// All of it, if it may be among the slowest.
    event: Option<Box<Event>>,
}

/// Whose latency an event's is.
#[derive(Clone, Copy)]
enum Kind {
    Call,
    /// A bio of one of the files, or of a call on one.
    Bio,
    /// Any other bio, such as one of the journal for a file that is not selected.
    UnrelatedBio,
}

/// What is known once a call or a bio has ended.
#[derive(Default)]
struct Times {
    /// By kind and operation.
    latencies: [[Option<Box<Latencies>>; Op::ALL.len()]; 3],
    syncs: FxHashMap<Op, Inside>,
    /// Of calls and of their bios.
    slowest: [Slowest<(Event, Split, Stack)>; 2],
}

/// Reads all of `input`. `also` gets each event as the report does: a bio that writes data back is
/// under the name that the data was written to.
#[inline]
pub(crate) fn analyse(
    input: Input,
    mut also: impl FnMut(&Event, &Names),
) -> Result<(Report, Summary)> {
    let (mut analysis, mut dirty) = (Analysis::default(), DirtyPages::default());
    let rename = |event: &Event, names: &Names, is_selected| dirty.add(event, names, is_selected);
    let summary = input.read_renamed(rename, |event, names| {
        analysis.add(event, names);
        also(event, names);
        Ok(())
    })?;
    Ok((analysis.finish(&dirty.finish(&summary.names), &summary), summary))
}

impl Report {
    /// Reads all of `input`.
    ///
    /// # Errors
    ///
    /// Fails if it cannot be read, or is a log with a malformed line. A damaged trace is no error: it
    /// is read as far as it is sound, and the report has a caveat.
    pub fn from_input(input: Input) -> Result<Self> {
        Ok(analyse(input, |_, _| {})?.0)
    }
}

/// Whether an event is a write that returns only once its data is durable.
#[inline]
fn is_synchronous_write(event: &Event, names: &Names) -> bool {
    event.op == Op::Write && names.flags(event).contains(Flags::O_DSYNC)
}

/// How often a bio makes its device flush its cache. Not every trace has the count.
#[inline]
fn flushes(bio: &Event, names: &Names) -> u64 {
    let asks = || {
        bio.op == Op::Flush
            || (bio.op != Op::Read && names.flags(bio).contains(Flags::REQ_PREFLUSH))
    };
    bio.get(Field::Count).unwrap_or_else(|| asks().into())
}

impl Times {
    #[inline]
    fn of(&mut self, kind: Kind, op: Op) -> &mut Latencies {
        self.latencies[kind as usize][op as usize].get_or_insert_with(|| Box::new(Latencies::new()))
    }

    #[inline]
    fn end_call(&mut self, call: &mut Open) {
        let Some(op) = call.op else { return };
        let duration_ns = call.span_ns.1 - call.span_ns.0;
        let split = call.waits.split(duration_ns);
        self.of(Kind::Call, op).add(duration_ns, split, call.is_pending);
        if let Some(event) = call.event.take() {
            self.slowest[0].offer(duration_ns, (*event, split, call.stack));
        }
        if let Some(inside) = call.inside.take() {
            self.syncs.entry(op).or_default().add_sync(&inside, duration_ns);
        }
    }

    #[inline]
    fn add_bio(&mut self, kind: Kind, bio: &Event, split: Split, stack: Stack) {
        if bio.get(Field::Errno).is_some() {
            self.of(kind, bio.op).errors += 1;
        }
        if let Some(duration_ns) = elapsed_ns(bio) {
            self.of(kind, bio.op).add(duration_ns, split, bio.pending_ns().is_some());
            // A function's own bio need not be for a file.
            let is_related = matches!(kind, Kind::Bio) || stack != Stack::default();
            if is_related && self.slowest[1].wants(duration_ns) {
                self.slowest[1].offer(duration_ns, (*bio, split, stack));
            }
        }
    }
}

impl Analysis {
    #[inline]
    fn add(&mut self, event: &Event, names: &Names) {
        self.events += u64::from(event.level != Level::Meta);
        self.open.sweep(event.time_ns, |call| self.times.end_call(call));
        if let Some(pending_ns) = event.pending_ns().filter(|_| is_io(event)) {
            self.unfinished.push(Unfinished::of(event, pending_ns, names));
        }
        match event.level {
            Level::Vfs => self.add_call(event, names),
            Level::Blk => self.add_bio(event, names),
            Level::User | Level::Uring => self.add_upper(event, names),
            Level::Meta => {}
        }
    }

    #[inline]
    fn open(&mut self, event: &Event) -> Open {
        let parent = event.get(Field::Parent).and_then(|id| self.open.get(id));
        Open {
            op: None,
            is_on_file: event.get(Field::File).is_some(),
            is_pending: event.pending_ns().is_some(),
            span_ns: (event.time_ns, event.end_ns()),
            task: event.get(Field::Task),
            stack: parent.map_or(Stack::default(), |parent| parent.stack),
            asked: (0, 0),
            waits: Waits::default(),
            inside: None,
            event: None,
        }
    }

    fn add_upper(&mut self, event: &Event, names: &Names) {
        let (mut open, duration_ns) = (self.open(event), elapsed_ns(event));
        if event.level == Level::User {
            let name = event.get(Field::Name).unwrap_or(u64::MAX);
            open.stack = self.functions.call(open.stack, name, duration_ns.unwrap_or(0));
        } else {
            let parent = event.get(Field::Parent).and_then(|id| self.open.get(id));
            self.rings.add(event, names, parent.map(|parent| parent.span_ns.0));
        }
        // A function that never returned may have called others until the end.
        match duration_ns {
            Some(_) => self.open.insert(event.id, event.end_ns(), open),
            None if event.level == Level::User => self.open.insert(event.id, u64::MAX, open),
            None => {}
        }
    }

    #[inline]
    fn add_call(&mut self, event: &Event, names: &Names) {
        let (mut open, size, op) = (self.open(event), event.size(), event.op);
        let syncs = op.is_sync() || is_synchronous_write(event, names);
        open.asked = files::asked(event);
        let is_sequential =
            self.files.add_call(event, names, syncs, |bio| open.waits.add(bio, open.span_ns));
        if let Some(task) = open.task {
            let actor = self.actors.entry(Who::Task(task));
            actor.syncs += u64::from(syncs);
            actor.time_ns = actor.time_ns.saturating_add(open.span_ns.1 - open.span_ns.0);
            if size > 0 {
                actor.vfs.add(op == Op::Write, size, is_sequential);
            }
        }
        self.functions.charge(open.stack, size, 0, 0);
        if event.get(Field::Errno).is_some() {
            self.times.of(Kind::Call, op).errors += 1;
        }
        if let Some(duration_ns) = elapsed_ns(event) {
            open.op = Some(op);
            open.inside = syncs.then(Box::default);
            open.event = self.times.slowest[0].wants(duration_ns).then(|| Box::new(*event));
            self.open.insert(event.id, open.span_ns.1, open);
        }
    }

    #[inline]
    fn add_bio(&mut self, bio: &Event, names: &Names) {
        let (times, size, cause, writes) =
            (BioTimes::of(bio), bio.size(), bio.cause(), bio.op == Op::Write);
        let (mut task, mut stack, mut call) = (bio.get(Field::Task), Stack::default(), None);
        let (mut is_related, flushes) = (bio.get(Field::File).is_some(), flushes(bio, names));
        if let Some(parent) = bio.get(Field::Parent).and_then(|id| self.open.get(id)) {
            (task, stack, call) =
                (parent.task, parent.stack, parent.op.map(|op| (op, parent.asked)));
            is_related |= parent.is_on_file;
            if cause != Some(Cause::Readahead) {
                parent.waits.add(times, parent.span_ns);
            }
            if let Some(inside) = &mut parent.inside {
                inside.add_bio(bio, flushes);
            }
        }
        let (split, kind) =
            (times.split(), if is_related { Kind::Bio } else { Kind::UnrelatedBio });
        self.functions.charge(stack, 0, size, split.device_ns);
        self.times.add_bio(kind, bio, split, stack);

        let moves_data = size > 0 && bio.op != Op::Discard;
        let on_file = moves_data.then(|| self.files.add_bio(bio, names, call)).flatten();
        if on_file.is_none() || flushes > 0 {
            let device =
                self.devices.entry(bio.get(Field::Device).unwrap_or(u64::MAX)).or_default();
            device.flushes = device.flushes.saturating_add(flushes);
            if moves_data && on_file.is_none() {
                device.add(bio, is_related);
            }
        }
        let origin = bio.get(Field::Origin).filter(|_| call.is_none());
        if let Some((is_sequential, who)) =
            on_file.zip(origin.map(Who::Origin).or(task.map(Who::Task)))
        {
            self.actors.entry(who).blk.add(writes, size, is_sequential);
        }
    }
}
