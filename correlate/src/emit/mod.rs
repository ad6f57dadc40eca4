//! The last stage: making the events that the filter wants, and writing them in order.
//!
//! An event takes its id and its place in the [`buffer`] when it begins, so that its children can
//! name it. The other stages hold a [`Span`] for it, and close it in one of five ways:
//!
//! | Way | The event |
//! |---|---|
//! | [`Emitter::end`] | is written with its duration |
//! | [`Emitter::release`] | is written as it stands |
//! | [`Emitter::abandon`] | is written as it stands, and counted as unpaired |
//! | [`Emitter::cancel`] | did not happen, and is not written |
//! | [`Emitter::withdraw`] | likewise, and readers skip it if it has been written unfinished |
//!
//! [`calls`], [`bios`], [`uring`] and [`waits`] say which fields each level's events have.

pub(crate) mod bios;
mod buffer;
pub(crate) mod calls;
mod definitions;
mod flags;
pub(crate) mod uring;
pub(crate) mod waits;

use crate::Filter;
use buffer::ReorderBuffer;
use definitions::{Definitions, TextKey};
use iotracer_trace::{Event, Level, Op, Sink, TaskId, live::Reference, profile::CUT};

/// A handle to an event, which also carries what its children inherit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    /// The event's id, or 0 if it is left out.
    pub id: u64,
    /// The id that its children get as their parent, or 0.
    pub parent: u64,
    /// Its children are left out with it.
    pub is_dropped: bool,
    /// It, or something above it, has been chosen as a sample.
    is_sampled: bool,
}

impl Span {
    /// What is above the events that have no parent.
    pub(crate) const ROOT: Self = Self { id: 0, parent: 0, is_dropped: false, is_sampled: false };
    pub(crate) const DROPPED: Self = Self { is_dropped: true, ..Self::ROOT };

    /// The span of something that is part of this one, and makes no event.
    #[inline(always)]
    pub(crate) fn inside(self) -> Self {
        Self { id: 0, ..self }
    }
}

pub(crate) struct Emitter<S> {
    pub definitions: Definitions<S>,
    pub filter: Filter,
    buffer: ReorderBuffer,
    /// The clock of the records at time 0.
    start_ns: u64,
    /// No more events begin.
    is_closed: bool,
    /// By level: the operations that are wanted, a bit for each.
    wanted: [u64; Level::ALL.len()],
    /// The requests that the sample has been chosen from.
    requests: u64,
    unpaired: u64,
    /// The `lost` events, and the sum of their counts.
    loss_events: u64,
    lost: u64,
}

impl<S: Sink> Emitter<S> {
    pub(crate) fn new(sink: S, filter: Filter, start_ns: u64) -> Self {
        const { assert!(Op::ALL.len() <= u64::BITS as usize, "`wanted` needs a bit for each op") };
        let ops = Op::ALL.iter().filter(|&&op| op == Op::Named || filter.wants_op(op.name()));
        let ops = ops.fold(0, |all, &op| all | 1 << op as u8);
        Self {
            definitions: Definitions::new(sink),
            buffer: ReorderBuffer::new(),
            start_ns,
            is_closed: false,
            wanted: Level::ALL.map(|level| if filter.wants_level(level) { ops } else { 0 }),
            filter,
            requests: 0,
            unpaired: 0,
            loss_events: 0,
            lost: 0,
        }
    }

    /// From the clock of the records to that of the trace.
    #[inline(always)]
    fn since_start(&self, time_ns: u64) -> u64 {
        time_ns.saturating_sub(self.start_ns)
    }

    /// Decides whether a request is one of the sample, unless it is part of one.
    #[inline(always)]
    pub(crate) fn sample(&mut self, above: Span) -> Span {
        match self.filter.sample {
            Some(every) if !above.is_sampled && !above.is_dropped => {
                self.requests += 1;
                let is_chosen = (self.requests - 1).is_multiple_of(every);
                if is_chosen { Span { is_sampled: true, ..above } } else { Span::DROPPED }
            }
            _ => above,
        }
    }

    /// Begins an event below `above`, and has `fill` give it its fields if it is wanted.
    #[inline(always)]
    fn begin(
        &mut self,
        time_ns: u64,
        (level, op): (Level, Op),
        above: Span,
        fill: impl FnOnce(&mut Event),
    ) -> Span {
        if above.is_dropped || self.is_closed {
            return Span::DROPPED;
        }
        if self.wanted[level as usize] & 1 << op as u8 == 0 {
            return above.inside();
        }
        let time_ns = self.since_start(time_ns);
        let event = self.buffer.open(time_ns, level, op, &mut self.definitions.sink);
        if above.parent != 0 {
            event.set_parent(above.parent);
        }
        fill(event);
        Span { id: event.id, parent: event.id, ..above }
    }

    /// Begins an event whose operation has only a name.
    #[inline]
    fn begin_named(
        &mut self,
        time_ns: u64,
        (level, key, name): (Level, TextKey, &str),
        above: Span,
        fill: impl FnOnce(&mut Event),
    ) -> Span {
        if !self.filter.wants_op(name) {
            return above.inside();
        }
        let name = self.definitions.keyed_text(key, || name.into());
        self.begin(time_ns, (level, Op::Named), above, |event| {
            event.set_op_name(name);
            fill(event);
        })
    }

    /// Begins an event of the USER level, given the number and name of its function.
    #[inline]
    pub(crate) fn begin_function(
        &mut self,
        time_ns: u64,
        (number, name): (u32, &str),
        above: Span,
        task: TaskId,
    ) -> Span {
        let op = (Level::User, TextKey::FunctionName(number), name);
        self.begin_named(time_ns, op, above, |event| event.set_task(task))
    }

    /// An event that is still open.
    #[inline]
    pub(crate) fn event(&mut self, span: Span) -> Option<&mut Event> {
        self.buffer.get(span.id)
    }

    /// Whether an event is still open, and began before `time_ns`.
    pub(crate) fn is_open_since(&mut self, span: Span, time_ns: u64) -> bool {
        let time_ns = self.since_start(time_ns);
        self.event(span).is_some_and(|event| event.time_ns < time_ns)
    }

    /// Gives an event its duration so far and more fields, and leaves it open.
    #[inline(always)]
    pub(crate) fn update(&mut self, span: Span, time_ns: u64, fill: impl FnOnce(&mut Event)) {
        let time_ns = self.since_start(time_ns);
        if let Some(event) = self.event(span) {
            event.set_duration_ns(time_ns.saturating_sub(event.time_ns));
            fill(event);
        }
    }

    /// Ends an event at `time_ns`.
    #[inline(always)]
    pub(crate) fn end(&mut self, span: Span, time_ns: u64, fill: impl FnOnce(&mut Event)) {
        let time_ns = self.since_start(time_ns);
        if let Some(event) = self.buffer.end(span.id) {
            event.set_duration_ns(time_ns.saturating_sub(event.time_ns));
            fill(event);
        }
    }

    /// Lets an event be written as it stands.
    #[inline]
    pub(crate) fn release(&mut self, span: Span) {
        self.buffer.end(span.id);
    }

    /// Lets an event be written whose end was not seen, and counts that.
    pub(crate) fn abandon(&mut self, span: Span) {
        self.unpaired += u64::from(self.event(span).is_some());
        self.release(span);
    }

    /// Takes back an event that turns out not to have happened.
    pub(crate) fn cancel(&mut self, span: Span) {
        self.buffer.cancel(span.id);
    }

    /// Takes back an event, however old it is.
    pub(crate) fn withdraw(&mut self, span: Span) {
        self.event(span).into_iter().for_each(Event::withdraw);
        self.cancel(span);
    }

    /// Takes an event's parent from it, if it is not too late for that.
    pub(crate) fn orphan(&mut self, span: Span) {
        self.buffer.unwritten(span.id).into_iter().for_each(Event::clear_parent);
    }

    /// Keeps a call from being written until [`Emitter::set_stack`]. If that never comes, its stack
    /// is cut.
    pub(crate) fn await_stack(&mut self, span: Span) {
        let cut = self.definitions.text(CUT.as_bytes());
        self.event(span).into_iter().for_each(|event| event.set_stack(cut));
        self.buffer.hold(span.id);
    }

    pub(crate) fn set_stack(&mut self, id: u64, stack: &[u8], source: Option<&[u8]>) {
        let (stack, source) =
            (self.definitions.text(stack), source.map(|it| self.definitions.text(it)));
        if let Some(event) = self.buffer.take_held(id) {
            event.set_stack(stack);
            event.set_source(source);
        }
    }

    /// Counts events that could not be made for want of a record.
    pub(crate) fn count_unpaired(&mut self, count: u64) {
        self.unpaired += count;
    }

    /// Adds a `lost` event, whatever the filter says.
    pub(crate) fn record_loss(&mut self, time_ns: u64, cause: &str, count: u64) {
        let (cause, time_ns) = (self.definitions.text(cause.as_bytes()), self.since_start(time_ns));
        let event = self.buffer.open(time_ns, Level::Meta, Op::Lost, &mut self.definitions.sink);
        event.set_lost_cause(cause);
        event.set_lost_count(count);
        let id = event.id;
        self.buffer.end(id);
        self.loss_events += 1;
        self.lost += count;
    }

    /// Writes what has ended or is overdue.
    pub(crate) fn advance(&mut self, now_ns: u64) {
        self.buffer.advance(self.since_start(now_ns), &mut self.definitions.sink);
    }

    /// Lets no more events begin. Returns whether some have not ended.
    pub(crate) fn close(&mut self) -> bool {
        self.is_closed = true;
        self.buffer.has_open()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Writes everything, ended or not.
    pub(crate) fn finish(&mut self) {
        self.buffer.finish(&mut self.definitions.sink);
    }

    /// Passes on what the events that are not final refer to, and forgets all texts and blockers.
    pub(crate) fn visit_definitions(&mut self, visit: &mut impl FnMut(Reference)) {
        self.definitions.forget();
        self.buffer.events().flat_map(Event::references).for_each(visit);
    }

    pub(crate) fn unpaired(&self) -> u64 {
        self.unpaired
    }

    pub(crate) fn evicted(&self) -> u64 {
        self.buffer.evicted
    }

    /// How many events have been written, and how many are recorded as lost.
    pub(crate) fn counts(&self) -> (u64, u64) {
        (self.buffer.written.saturating_sub(self.loss_events), self.lost)
    }
}
