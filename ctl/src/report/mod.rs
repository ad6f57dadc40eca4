//! From events, in one pass, to a report.

mod accesses;
mod finish;
mod functions;
pub(crate) mod html;
pub(crate) mod model;
mod readahead;
mod rings;
pub(crate) mod text;
mod waits;

use crate::open_events::OpenEvents;
use functions::{Functions, Stack};
use iotracer_common::event::SECTOR_BYTES;
use iotracer_trace::{Cache, Cause, Event, Field, Level, Names, Op};
use model::{Actor, File, Overhead};
use readahead::pages;
use rustc_hash::FxHashMap;
pub(crate) use waits::histogram;
use waits::{BioTimes, Inside, Latencies, Slowest, Split, Waits};

/// The most stretches of readahead that are remembered. Beyond that a file's count as unused.
const MOST_STRETCHES: usize = 1 << 19;
/// What one fault maps of the pages around it that are cached.
const FAULT_AROUND: u64 = 64 << 10;

#[derive(Default)]
pub(crate) struct Analysis {
    events: u64,
    /// By identity.
    files: Vec<File>,
    /// By the number of a task.
    tasks: Vec<Actor>,
    /// By process: the writeback of what it dirtied.
    origins: FxHashMap<u64, model::Traffic>,
    /// By the number of a device's name.
    devices: FxHashMap<u64, Overhead>,
    open: OpenEvents<Open>,
    times: Times,
    functions: Functions,
    rings: rings::Rings,
    stretches: usize,
}

/// An event whose children may still come.
struct Open {
    /// There is one for a call.
    op: Option<Op>,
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

/// What is known once a call or a bio has ended.
#[derive(Default)]
struct Times {
    /// Of calls and then of bios, by operation.
    latencies: [Vec<Option<Latencies>>; 2],
    syncs: FxHashMap<Op, Inside>,
    slowest: [Slowest<(Event, Split, Stack)>; 2],
}

#[inline]
fn slot<T: Default>(all: &mut Vec<T>, index: usize) -> &mut T {
    if index >= all.len() {
        all.resize_with(index + 1, T::default);
    }
    &mut all[index]
}

impl Times {
    #[inline]
    fn of(&mut self, level: Level, op: Op) -> &mut Latencies {
        slot(&mut self.latencies[level as usize], op as usize).get_or_insert_with(Latencies::new)
    }

    #[inline]
    fn end_call(&mut self, call: &mut Open) {
        let Some(op) = call.op else { return };
        let duration_ns = call.span_ns.1 - call.span_ns.0;
        let split = call.waits.split(duration_ns);
        self.of(Level::Vfs, op).add(duration_ns, split);
        if let Some(event) = call.event.take() {
            self.slowest[0].offer(duration_ns, (*event, split, call.stack));
        }
        if let Some(inside) = call.inside.take() {
            self.syncs.entry(op).or_default().add_sync(&inside, duration_ns);
        }
    }
}

#[inline]
pub(crate) fn has_flag(event: &Event, names: &Names, flag: &[u8]) -> bool {
    names
        .text(event, Field::Flags)
        .is_some_and(|flags| flags.split(|&byte| byte == b'|').any(|f| f == flag))
}

/// Whether an event is a write that returns only once its data is durable.
#[inline]
fn is_synchronous_write(event: &Event, names: &Names) -> bool {
    event.op == Op::Write && has_flag(event, names, b"O_DSYNC")
}

impl Analysis {
    #[inline]
    pub(crate) fn add(&mut self, event: &Event, names: &Names) {
        self.events += u64::from(event.level != Level::Meta);
        self.open.sweep(event.time_ns, |call| self.times.end_call(call));
        match event.level {
            Level::Vfs => self.add_call(event, names),
            Level::Blk => self.add_bio(event, names),
            Level::User | Level::Uring => self.add_upper(event, names),
            Level::Meta => {}
        }
    }

    fn open(&mut self, event: &Event) -> Open {
        let parent = event.get(Field::Parent).and_then(|id| self.open.get(id));
        Open {
            op: None,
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
        let (mut open, duration_ns) = (self.open(event), event.get(Field::Duration));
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
        let (offset, writes) = (event.get(Field::Offset).unwrap_or(0), op == Op::Write);
        let syncs = op.is_sync() || is_synchronous_write(event, names);
        let mut is_sequential = false;
        if let Some(identity) = names.identity(event) {
            let file = slot(&mut self.files, identity);
            file.numbers =
                (event.get(Field::NewFile).or(event.get(Field::File)).unwrap_or(0), identity);
            file.syncs += u64::from(syncs);
            if size > 0 {
                is_sequential = file.vfs.add(writes, event.time_ns, offset, size);
            }
            if let Some(cache) = event.cache() {
                file.cache.0[cache as usize] += 1;
            }
            open.asked = match op {
                Op::Fault => {
                    (offset & !(FAULT_AROUND - 1), (offset | (FAULT_AROUND - 1)).saturating_add(1))
                }
                _ => pages(offset, size),
            };
            if file.readahead.len() > 0 && matches!(op, Op::Read | Op::Write | Op::Fault) {
                let (before, waited) = (file.readahead.len(), event.cache() != Some(Cache::Hit));
                file.readahead.consume(open.asked, |bio| {
                    if waited && bio.2 > event.time_ns {
                        open.waits.add(bio, open.span_ns);
                    }
                });
                self.stretches = self.stretches + file.readahead.len() - before;
            }
        }
        if let Some(task) = open.task.filter(|_| names.task(event).is_some()) {
            let actor = slot(&mut self.tasks, task as usize);
            actor.syncs += u64::from(syncs);
            actor.time_ns = actor.time_ns.saturating_add(open.span_ns.1 - open.span_ns.0);
            if size > 0 {
                actor.vfs.add(writes, size, is_sequential);
            }
        }
        self.functions.charge(open.stack, size, 0, 0);
        if event.get(Field::Errno).is_some() {
            self.times.of(Level::Vfs, op).errors += 1;
        }
        if let Some(duration_ns) = event.get(Field::Duration) {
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
        if let Some(parent) = bio.get(Field::Parent).and_then(|id| self.open.get(id)) {
            (task, stack, call) =
                (parent.task, parent.stack, parent.op.map(|op| (op, parent.asked)));
            if cause != Some(Cause::Readahead) {
                parent.waits.add(times, parent.span_ns);
            }
            if let Some(inside) = &mut parent.inside {
                inside.add_bio(bio, bio.op == Op::Flush || has_flag(bio, names, b"REQ_PREFLUSH"));
            }
        }
        let split = times.split();
        self.functions.charge(stack, 0, size, split.device_ns);
        if bio.get(Field::Errno).is_some() {
            self.times.of(Level::Blk, bio.op).errors += 1;
        }
        if let Some(duration_ns) = bio.get(Field::Duration) {
            self.times.of(Level::Blk, bio.op).add(duration_ns, split);
            if self.times.slowest[1].wants(duration_ns) {
                self.times.slowest[1].offer(duration_ns, (*bio, split, stack));
            }
        }

        let moves_data = size > 0 && bio.op != Op::Discard;
        let Some(identity) = names.identity(bio).filter(|_| moves_data) else {
            let overhead =
                self.devices.entry(bio.get(Field::Device).unwrap_or(u64::MAX)).or_default();
            overhead.flushes +=
                u64::from(bio.op == Op::Flush || has_flag(bio, names, b"REQ_PREFLUSH"));
            if moves_data {
                let is_journal = cause == Some(Cause::Journal);
                if is_journal { &mut overhead.journal } else { &mut overhead.metadata }
                    .add(writes, size, false);
            }
            return;
        };
        let file = slot(&mut self.files, identity);
        file.numbers = (bio.get(Field::File).unwrap_or(0), identity);
        let position = bio.get(Field::Sector).unwrap_or(0).wrapping_mul(SECTOR_BYTES);
        let is_sequential = file.blk.add(writes, bio.time_ns, position, size);
        match (bio.get(Field::Origin), task) {
            (Some(pid), _) if call.is_none() => {
                self.origins.entry(pid).or_default().add(writes, size, is_sequential);
            }
            (_, Some(task)) if names.task_numbered(task).is_some() => {
                slot(&mut self.tasks, task as usize).blk.add(writes, size, is_sequential);
            }
            _ => {}
        }
        if let Some(offset) =
            bio.get(Field::Offset).filter(|_| !writes && cause != Some(Cause::Direct))
        {
            let (op, asked) = call.unwrap_or((Op::Readahead, (0, 0)));
            if op == Op::Write {
                let [bios, bytes, time_ns] = file.read_for_writes;
                file.read_for_writes = [
                    bios + 1,
                    bytes.saturating_add(size),
                    time_ns.saturating_add(split.total_ns()),
                ];
            }
            let before = file.readahead.len();
            file.readahead.fetch(
                (offset, offset.saturating_add(size)),
                asked,
                op == Op::Fault,
                times,
            );
            if self.stretches > MOST_STRETCHES {
                file.readahead.give_up();
            }
            self.stretches = self.stretches + file.readahead.len() - before;
        }
    }
}
