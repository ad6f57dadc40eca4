//! Links each event to its parent, and passes it to the tables that count it.

use super::{
    amplification::Amplification,
    breakdown::{BioTimes, BlockTime, SyncBreakdown},
    dirty::Unwritten,
    files::{FileTables, Files, requested_range},
    functions::{Functions, Stack},
    latency::{Class, EndedCall, Latencies},
    model::{Overhead, Report, Unfinished},
    readahead::ByteRange,
    rings::Rings,
    stacks,
    tasks::{Owner, TaskTables, Tasks},
    timeline::Timeline,
    waits::{CallWaits, Causes},
};
use crate::events::{Span, elapsed_ns, is_io, is_thinned};
use iotracer_display::units::printable;
use iotracer_trace::{
    Bio, Call, Cause, Event, FileId, Flags, Names, Op, Operation, TaskId, TextId, Typed,
    UringRequest, UserCall, View, Wait, input::Summary, open_events::OpenEvents, profile::Profile,
};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeMap};

#[derive(Default)]
pub(super) struct Collector {
    events: u64,
    in_flight: OpenEvents<InFlight>,
    unfinished: Vec<Unfinished>,
    files: Files,
    tasks: Tasks,
    /// By the name of a device.
    devices: FxHashMap<Option<TextId>, Overhead>,
    latencies: Latencies,
    functions: Functions,
    rings: Rings,
    /// Some call has its CPU time or a wait.
    has_waits: bool,
    causes: Causes,
    profile: Profile,
    timeline: Timeline,
}

/// An event whose children may still come.
struct InFlight {
    /// Only a VFS call has one.
    op: Option<Operation>,
    file: Option<FileId>,
    is_pending: bool,
    span: Span,
    task: Option<TaskId>,
    stack: Stack,
    /// The pages that it asked for.
    requested: ByteRange,
    block_time: BlockTime,
    /// Only a sync has one.
    sync: Option<Box<SyncBreakdown>>,
    /// Only a call that has waited has them.
    waits: Option<Box<CallWaits>>,
    /// A copy, if it may be among the slowest.
    event: Option<Box<Event>>,
}

/// How often a bio makes its device flush its cache. Not every trace has the count.
#[inline]
fn flushes(bio: Bio<'_>) -> u64 {
    let has_preflush = || bio.op != Op::Read && bio.flags().contains(Flags::REQ_PREFLUSH);
    bio.flushes().unwrap_or_else(|| (bio.op == Op::Flush || has_preflush()).into())
}

impl InFlight {
    #[inline]
    fn new(event: &Event, stack: Stack) -> Self {
        Self {
            op: None,
            file: event.file_id(),
            is_pending: event.pending_ns().is_some(),
            span: Span::of(event),
            task: event.task_id(),
            stack,
            requested: ByteRange::default(),
            block_time: BlockTime::default(),
            sync: None,
            waits: None,
            event: None,
        }
    }

    /// Counts a call's latency, once all its bios have been seen.
    #[inline(always)]
    fn complete(&mut self, latencies: &mut Latencies) {
        let Some(op) = self.op else { return };
        let duration_ns = self.span.duration_ns();
        if let Some(waits) = &mut self.waits {
            waits.settle(u64::MAX, self.block_time.busy_until_ns());
        }
        latencies.add_call(EndedCall {
            op,
            duration_ns,
            is_pending: self.is_pending,
            breakdown: self.block_time.breakdown(duration_ns),
            sync: self.sync.as_deref(),
            waits: self.waits.as_ref().map(|waits| &waits.times),
            slow: self.event.as_deref().map(|event| (event, self.stack)),
        });
    }
}

impl Collector {
    pub(super) fn add(&mut self, event: View<'_>) {
        self.in_flight.sweep(event.time_ns, |ended| ended.complete(&mut self.latencies));
        if let Some(pending_ns) = event.pending_ns()
            && is_io(event)
        {
            self.unfinished.push(Unfinished::new(event, pending_ns));
        }
        self.profile.add(event);
        match event.typed() {
            Typed::Call(call) => self.add_call(call),
            Typed::Bio(bio) => self.add_bio(bio),
            Typed::User(function) => self.add_function(function),
            Typed::Uring(request) => self.add_uring(request),
            Typed::Wait(wait) => self.add_wait(wait),
            _ => return,
        }
        self.events += 1;
    }

    #[inline]
    fn parent(&mut self, event: &Event) -> Option<&mut InFlight> {
        self.in_flight.get(event.parent()?)
    }

    /// The functions that an event is inside.
    #[inline]
    fn stack(&mut self, event: &Event) -> Stack {
        self.parent(event).map_or(Stack::default(), |parent| parent.stack)
    }

    #[inline(never)]
    fn add_function(&mut self, call: UserCall<'_>) {
        let (caller, duration_ns) = (self.stack(&call), elapsed_ns(&call));
        let stack = self.functions.call(caller, call.function_id(), duration_ns.unwrap_or(0));
        // A function that never returned may have called others until the end.
        let end_ns = if duration_ns.is_some() { call.end_ns() } else { u64::MAX };
        self.in_flight.insert(call.id, end_ns, InFlight::new(&call, stack));
    }

    #[inline(never)]
    fn add_uring(&mut self, request: UringRequest<'_>) {
        let parent_start_ns = self.parent(&request).map(|parent| parent.span.start_ns);
        self.rings.add(request, parent_start_ns);
        if elapsed_ns(&request).is_some() {
            let in_flight = InFlight::new(&request, self.stack(&request));
            self.in_flight.insert(request.id, request.end_ns(), in_flight);
        }
    }

    #[inline(never)]
    fn add_wait(&mut self, wait: Wait<'_>) {
        self.has_waits = true;
        self.causes.add(wait);
        if let Some(call) = self.parent(&wait) {
            call.waits.get_or_insert_default().add(wait, call.block_time.busy_until_ns());
        }
    }

    #[inline]
    fn add_call(&mut self, call: Call<'_>) {
        self.has_waits |= call.cpu_ns().is_some();
        let (op, size, span, stack) = (call.op, call.size(), Span::of(&call), self.stack(&call));
        let operation = call.operation();
        let is_sync =
            operation.is_sync() || (op == Op::Write && call.flags().contains(Flags::O_DSYNC));
        let mut block_time = BlockTime::default();
        let is_sequential = self.files.add_call(call, is_sync, |bio| block_time.add(bio, span));
        if let Some(task) = call.task_id() {
            let row = self.tasks.add_call(task, call);
            row.syncs += u64::from(is_sync);
            if size > 0 {
                row.vfs.add(op == Op::Write, size, is_sequential);
            }
        }
        let step = self.timeline.at(span.start_ns);
        step.add_bytes(false, op == Op::Write, size);
        step.max_ns = step.max_ns.max(span.duration_ns());
        self.functions.charge(stack, size, 0, 0);
        if call.has_failed() {
            self.latencies.add_error(Class::Call, operation);
        }
        if let Some(duration_ns) = elapsed_ns(&call) {
            let in_flight = InFlight {
                op: Some(operation),
                requested: requested_range(call),
                block_time,
                sync: is_sync.then(Box::default),
                event: self.latencies.is_slow_call(duration_ns).then(|| Box::new(*call.event)),
                ..InFlight::new(&call, stack)
            };
            self.in_flight.insert(call.id, span.end_ns, in_flight);
        }
    }

    #[inline]
    fn add_bio(&mut self, bio: Bio<'_>) {
        let (times, size, flushes) = (BioTimes::of(bio), bio.size(), flushes(bio));
        let (mut task, mut stack, mut call) = (bio.task_id(), Stack::default(), None);
        let mut parent_file = None;
        if let Some(parent) = self.parent(&bio) {
            (task, stack) = (parent.task, parent.stack);
            (call, parent_file) = (parent.op.map(|op| (op, parent.requested)), parent.file);
            if bio.cause() != Some(Cause::Readahead) {
                if let Some(waits) = &mut parent.waits {
                    waits.settle(bio.time_ns, parent.block_time.busy_until_ns());
                }
                parent.block_time.add(times, parent.span);
            }
            if let Some(sync) = &mut parent.sync {
                sync.add_bio(bio, flushes);
            }
        }
        let is_related = bio.file_id().or(parent_file).is_some();
        let class = if is_related { Class::Bio } else { Class::UnrelatedBio };
        self.latencies.add_bio(class, bio, times.breakdown(), stack);
        self.functions.charge(stack, 0, size, times.breakdown().device_ns);

        let moves_data = size > 0 && bio.op != Op::Discard;
        if moves_data {
            self.timeline.at(bio.time_ns).add_bytes(true, bio.op == Op::Write, size);
        }
        let journal_bytes = if bio.cause() == Some(Cause::Journal) { size } else { 0 };
        if call.is_some() && (journal_bytes | flushes) != 0 {
            if let Some(path) = parent_file.and_then(|file| bio.names.path_number(file)) {
                self.files.add_commit(path, bio.names, journal_bytes, flushes);
            }
            if let Some(task) = task {
                self.tasks
                    .row(Owner::Task(task), bio.names)
                    .usage
                    .add_commit(journal_bytes, flushes);
            }
        }
        let on_file = if moves_data { self.files.add_bio(bio, call) } else { None };
        if on_file.is_none() || flushes > 0 {
            let device = self.devices.entry(bio.device_id()).or_default();
            device.flushes = device.flushes.saturating_add(flushes);
            if moves_data && on_file.is_none() {
                device.add(bio, is_related);
            }
        }
        let dirtier = bio.origin_pid().filter(|_| call.is_none()).map(Owner::Process);
        if let Some((is_sequential, owner)) = on_file.zip(dirtier.or(task.map(Owner::Task))) {
            self.tasks.row(owner, bio.names).blk.add(bio.op == Op::Write, size, is_sequential);
        }
    }

    pub(super) fn finish(mut self, unwritten: &Unwritten, summary: &Summary) -> Report {
        let names = &summary.names;
        self.in_flight.drain().for_each(|mut call| call.complete(&mut self.latencies));
        self.unfinished.sort_by_key(|event| Reverse(event.pending_ns));
        let unwritten = (!is_thinned(summary.header.as_ref())).then_some(unwritten);
        let FileTables { files, idle_files, directories, extensions, has_folded_directories } =
            self.files.finish(unwritten, names);
        let TaskTables { processes, threads, cgroups, commands, bursts } = self.tasks.finish(names);
        let devices = by_name(&self.devices, names);
        let [slowest, slowest_bios] = self.latencies.slowest(&self.functions, names);

        let mut report = Report {
            unfinished: self.unfinished,
            events: self.events,
            lost: summary.total_lost(),
            duration_ns: summary.duration_ns,
            caveats: summary.caveats().into_iter().chain(self.profile.caveat(names)).collect(),
            recording: summary.header.clone(),
            amplification: Amplification::new(&files, devices.values(), unwritten),
            files,
            processes,
            threads,
            cgroups,
            directories,
            extensions,
            commands,
            devices,
            device_checks: summary.device_checks.clone(),
            latency: self.latencies.rows(&[Class::Call, Class::Bio]),
            unrelated_latency: self.latencies.rows(&[Class::UnrelatedBio]),
            syncs: self.latencies.syncs(),
            slowest,
            slowest_bios,
            functions: self.functions.finish(names),
            rings: self.rings.finish(),
            waits: self.has_waits.then(|| self.causes.finish()),
            stacks: stacks::rows(&self.profile, names),
            bursts,
            timeline: self.timeline,
            cache: None,
            idle_files,
            is_thinned: summary.header.is_some() && unwritten.is_none(),
        };
        report.add_folding_caveats(has_folded_directories);
        report
    }
}

fn by_name(
    devices: &FxHashMap<Option<TextId>, Overhead>,
    names: &Names,
) -> BTreeMap<String, Overhead> {
    let mut named = BTreeMap::<_, Overhead>::new();
    for (id, overhead) in devices {
        let name = id.and_then(|id| names.text_numbered(id.0)).unwrap_or_default();
        named.entry(printable(name)).or_default().merge(overhead);
    }
    named
}
