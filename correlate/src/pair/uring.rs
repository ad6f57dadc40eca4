//! The URING level: requests, and the slices of a thread's time in which it submits or runs them.
//!
//! A slice is a system call, a round of a polling thread, or a worker's job. A request's state is
//! the [`Route`] that it has taken so far:
//!
//! ```text
//! submitted ─┬─ result within the same batch ──────────► inline
//!            ├─ -EIOCBQUEUED, or a result after that ──► queued ─┐
//!            ├─ poll_arm ──────────────────────────────► poll ───┤
//!            └─ queue_async_work, or a worker's job ───► worker ◄┘
//! ```
//!
//! The hooks can see every ring on the machine. The events of one that is not [kept](Ring::is_kept)
//! are cancelled when they end, or after [`KEEP_TIMEOUT_NS`].

use super::{
    Call,
    completion_queue::{CompletionQueue, Posted},
};
use crate::emit::{
    Emitter, Span,
    uring::{self as events, Source},
};
use iotracer_common::abi::{Begin, PidTgid, Uring, UringStep};
use iotracer_trace::{FileId, Route, Sink, TaskId};
use rustc_hash::FxHashMap;

/// The most requests that are followed at once, and the most rings and results. Beyond that all are abandoned.
const MAX_ENTRIES: usize = 1 << 17;
/// How long an event waits for its ring to touch a watched file.
pub(crate) const KEEP_TIMEOUT_NS: u64 = 250_000_000;

#[derive(Clone, Copy)]
struct Ring {
    number: u64,
    /// It is a followed process's, or has touched a watched file.
    is_kept: bool,
    /// The results posted so far.
    posted: u64,
}

struct Request {
    span: Span,
    /// The address of its ring.
    ring: u64,
    task: TaskId,
    user_data: u64,
    route: Option<Route>,
    /// The thread that submitted it, and which of its batches it was in.
    batch: (PidTgid, u64),
}

/// The requests that a thread has submitted last, of which a link ties the second to the first.
#[derive(Clone, Copy, Default)]
struct Chain {
    /// The address that the last link has named. In 6.1 all of a chain's name its first request.
    first: u64,
    /// The address and the event's id of the request before the last, and of the last.
    last: [(u64, u64); 2],
}

struct Slice {
    span: Span,
    /// What began it.
    step: UringStep,
    /// The ring's address, once it is known, and its count of results then.
    ring: Option<(u64, u64)>,
    submitted: u64,
}

/// What a thread is doing with io_uring.
#[derive(Default)]
pub(crate) struct Submitter {
    /// The innermost last.
    slices: Vec<Slice>,
    /// The address and the span of the request that it is carrying out.
    request: Option<(u64, Span)>,
    /// Counts up at the start and the end of each batch.
    batch: u64,
    /// The address of the ring that it has last had to do with.
    last_ring: u64,
    chain: Chain,
}

impl Chain {
    /// The id of the request that `record` links its own behind, unless a record of either is missing.
    fn link(&mut self, record: &Uring) -> Option<u64> {
        let [(earlier, id), (own, _)] = self.last;
        let fits = own == record.request && [earlier, self.first].contains(&record.value);
        self.first = record.value;
        (fits && id != 0).then_some(id)
    }
}

impl Submitter {
    #[inline(always)]
    pub(crate) fn request(&self) -> Option<Span> {
        self.request.map(|(_, span)| span)
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.slices.is_empty()
    }
}

/// The thread that a record is by.
pub(crate) struct Actor<'a> {
    pub submitter: &'a mut Submitter,
    pub task: TaskId,
    /// The probed function that it is in.
    pub function: Span,
}

/// Rings and requests by their addresses.
#[derive(Default)]
pub(crate) struct Urings {
    rings: FxHashMap<u64, Ring>,
    requests: FxHashMap<u64, Request>,
    /// Those of the rings that are kept, and how many results are in them all.
    queues: FxHashMap<u64, CompletionQueue>,
    unreaped: usize,
    last_number: u64,
}

impl Urings {
    pub(crate) fn push(
        &mut self,
        time_ns: u64,
        record: &Uring,
        actor: Actor<'_>,
        emit: &mut Emitter<impl Sink>,
    ) {
        let ring = self.note_ring(record, actor.submitter);
        self.reap(time_ns, record, ring, emit);
        match record.step {
            UringStep::Submit => self.submit(time_ns, record, ring, actor, emit),
            UringStep::Complete if record.request != 0 => {
                self.complete(time_ns, record, record.request, actor.submitter, emit);
            }
            UringStep::Setup
            | UringStep::Register
            | UringStep::Enter
            | UringStep::Batch
            | UringStep::Work => self.begin_slice(time_ns, record, ring, actor, emit),
            UringStep::Leave => self.end_slice(time_ns, record, actor.submitter, emit),
            _ => self.pass_tracepoint(time_ns, record, ring, actor, emit),
        }
    }

    /// Makes an event of each result that the program is now seen to have taken.
    fn reap(
        &mut self,
        time_ns: u64,
        record: &Uring,
        ring: Option<Ring>,
        emit: &mut Emitter<impl Sink>,
    ) {
        let Some(queue) = self.queues.get_mut(&record.ring) else { return };
        self.unreaped -= queue.len();
        queue.observe(time_ns, record, |reaped| {
            events::reap(emit, time_ns, &reaped, source(reaped.result.task, ring));
        });
        if queue.len() == 0 || record.step == UringStep::Create {
            self.queues.remove(&record.ring);
        } else {
            self.unreaped += queue.len();
        }
    }

    fn await_reaping(&mut self, record: &Uring, result: Posted) {
        if self.unreaped == MAX_ENTRIES {
            (self.queues, self.unreaped) = Default::default();
        }
        let queue = self.queues.entry(record.ring).or_default();
        self.unreaped -= queue.len();
        queue.post(record, result);
        self.unreaped += queue.len();
    }

    fn ring(&mut self, address: u64) -> &mut Ring {
        if self.rings.len() == MAX_ENTRIES {
            self.rings.clear();
        }
        self.rings.entry(address).or_insert_with(|| {
            self.last_number += 1;
            Ring { number: self.last_number, is_kept: false, posted: 0 }
        })
    }

    fn is_kept(&self, ring: u64) -> bool {
        self.rings.get(&ring).is_some_and(|ring| ring.is_kept)
    }

    /// Finds a record's ring, and ties the thread to it.
    #[inline]
    fn note_ring(&mut self, record: &Uring, submitter: &mut Submitter) -> Option<Ring> {
        if record.step == UringStep::Create {
            self.rings.remove(&record.ring);
        }
        let ring = (record.ring != 0).then(|| self.ring(record.ring))?;
        // An interrupt is no more this thread's doing than any other's.
        if !matches!(record.step, UringStep::TaskAdd | UringStep::Complete | UringStep::Overflow) {
            ring.is_kept |= record.followed;
            submitter.last_ring = record.ring;
            for slice in &mut submitter.slices {
                slice.ring.get_or_insert((record.ring, ring.posted));
            }
        }
        Some(*ring)
    }

    /// Lets an event be written if its ring is kept, and else cancels it.
    fn settle(&self, span: Span, ring: u64, emit: &mut Emitter<impl Sink>) {
        if self.is_kept(ring) { emit.release(span) } else { emit.cancel(span) }
    }

    fn submit(
        &mut self,
        time_ns: u64,
        record: &Uring,
        ring: Option<Ring>,
        Actor { submitter, task, function }: Actor<'_>,
        emit: &mut Emitter<impl Sink>,
    ) {
        let (above, source) = (emit.sample(function), source(task, ring));
        let span = events::begin(emit, time_ns, record, above, source);
        if self.requests.len() == MAX_ENTRIES {
            self.requests.drain().for_each(|(_, request)| emit.abandon(request.span));
        }
        submitter.request = Some((record.request, span));
        submitter.chain.last = [submitter.chain.last[1], (record.request, span.id)];
        submitter.slices.iter_mut().for_each(|slice| slice.submitted += 1);
        let (user_data, batch) = (record.value, (record.thread, submitter.batch));
        let request = Request { span, ring: record.ring, task, user_data, route: None, batch };
        // A request that succeeds may have been told to post nothing.
        if let Some(earlier) = self.requests.insert(record.request, request) {
            self.settle(earlier.span, earlier.ring, emit);
        }
    }

    /// The result of the request at `address` is posted.
    fn complete(
        &mut self,
        time_ns: u64,
        record: &Uring,
        address: u64,
        submitter: &mut Submitter,
        emit: &mut Emitter<impl Sink>,
    ) {
        self.ring(record.ring).posted += 1;
        let Some(request) = self.requests.remove(&address) else { return };
        submitter.request.take_if(|&mut (own, _)| own == address);
        let is_inline = request.batch == (record.thread, submitter.batch);
        let route = request.route.unwrap_or(if is_inline { Route::Inline } else { Route::Queued });
        events::complete_request(emit, time_ns, request.span, route, record);
        if record.step == UringStep::Complete && self.is_kept(request.ring) {
            let Request { span, task, user_data, .. } = request;
            self.await_reaping(record, Posted { request: span, task, user_data, time_ns });
        }
        self.settle(request.span, request.ring, emit);
    }

    fn begin_slice(
        &mut self,
        time_ns: u64,
        record: &Uring,
        ring: Option<Ring>,
        Actor { submitter, task, function }: Actor<'_>,
        emit: &mut Emitter<impl Sink>,
    ) {
        let mut above = function;
        if record.step == UringStep::Work {
            above = self.requests.get_mut(&record.request).map_or(Span::DROPPED, |request| {
                request.route = Some(Route::Worker);
                request.span
            });
            submitter.request = Some((record.request, above));
        }
        // A batch is an event only where no system call is: on a polling thread.
        let mut span = Span::ROOT;
        if record.step != UringStep::Batch || !submitter.is_busy() {
            span = events::begin(emit, time_ns, record, above, source(task, ring));
            submitter.slices.drain(..).for_each(|unseen| emit.release(unseen.span));
        }
        submitter.batch += 1;
        let ring = ring.map(|ring| (record.ring, ring.posted));
        submitter.slices.push(Slice { span, step: record.step, ring, submitted: 0 });
    }

    fn end_slice(
        &self,
        time_ns: u64,
        record: &Uring,
        submitter: &mut Submitter,
        emit: &mut Emitter<impl Sink>,
    ) {
        let Some(slice) = submitter.slices.pop() else { return };
        (submitter.request, submitter.batch) = (None, submitter.batch + 1);
        let (address, posted_before) = slice.ring.unwrap_or((submitter.last_ring, u64::MAX));
        let ring = self.rings.get(&address);
        emit.update(slice.span, time_ns, |event| {
            event.set_ring(slice.ring.and(ring).map(|ring| ring.number));
            if matches!(slice.step, UringStep::Enter | UringStep::Batch) {
                event.set_count(slice.submitted);
                event.set_completed(ring.map_or(0, |r| r.posted.saturating_sub(posted_before)));
            }
            if slice.step != UringStep::Work {
                events::set_result(event, record.value as i32);
            }
        });
        if record.followed {
            emit.release(slice.span);
        } else {
            self.settle(slice.span, address, emit);
        }
    }

    /// Any other step, which is an event without a duration.
    fn pass_tracepoint(
        &mut self,
        time_ns: u64,
        record: &Uring,
        ring: Option<Ring>,
        Actor { submitter, task, function }: Actor<'_>,
        emit: &mut Emitter<impl Sink>,
    ) {
        let step = record.step;
        let mut request = self.requests.get_mut(&record.request).map(|request| {
            match step {
                UringStep::QueueWork => request.route = Some(Route::Worker),
                UringStep::PollArm => request.route = request.route.or(Some(Route::Poll)),
                _ => {}
            }
            request.span
        });
        if step == UringStep::Link
            && let Some(event) = request.and_then(|span| emit.event(span))
        {
            event.set_linked_after(submitter.chain.link(record));
        }
        let mut overflowed = None;
        match step {
            // The request is handed on, unless this is the worker that has it.
            UringStep::QueueWork | UringStep::PollArm | UringStep::Defer | UringStep::Link
                if submitter.slices.iter().all(|slice| slice.step != UringStep::Work) =>
            {
                submitter.request = None;
            }
            // These two tracepoints do not have their request's address.
            UringStep::ShortWrite => request = submitter.request(),
            UringStep::Overflow => {
                let is_it = |r: &Request| (r.ring, r.user_data) == (record.ring, record.value);
                if let Some((&address, found)) = self.requests.iter().find(|(_, r)| is_it(r)) {
                    (overflowed, request) = (Some(address), Some(found.span));
                }
            }
            _ => {}
        }
        if ring.map_or_else(|| self.is_kept(submitter.last_ring), |ring| ring.is_kept) {
            let above = request.unwrap_or(function);
            let span = events::begin(emit, time_ns, record, above, source(task, ring));
            emit.release(span);
        }
        match overflowed {
            Some(address) => self.complete(time_ns, record, address, submitter, emit),
            None if step == UringStep::Complete => self.ring(record.ring).posted += 1,
            None => {}
        }
    }

    /// The request that a call on `file` is made for, if any. Its ring is then kept.
    #[inline]
    pub(crate) fn adopt(
        &mut self,
        begin: &Begin,
        call: &Call,
        file: FileId,
        submitter: &Submitter,
        emit: &mut Emitter<impl Sink>,
    ) -> Option<Span> {
        // A read's or write's kiocb is the first thing in its request.
        let address = if call.is_attempt() { call.kiocb } else { submitter.request?.0 };
        let request = self.requests.get(&address)?;
        self.rings.entry(request.ring).and_modify(|ring| ring.is_kept = true);
        events::describe_request(emit, request.span, begin, file);
        Some(request.span)
    }

    /// A call for the request at that address has returned `-EIOCBQUEUED`.
    #[inline]
    pub(crate) fn note_queued(&mut self, address: u64) {
        if let Some(request) = self.requests.get_mut(&address) {
            request.route.get_or_insert(Route::Queued);
        }
    }

    /// Cancels what began before `before_ns` and is still open on rings that are not kept, before
    /// it is written unfinished.
    pub(crate) fn cancel_unkept<'a>(
        &'a mut self,
        before_ns: u64,
        submitters: impl Iterator<Item = &'a mut Submitter>,
        emit: &mut Emitter<impl Sink>,
    ) {
        let is_kept = |ring| self.rings.get(&ring).is_some_and(|ring| ring.is_kept);
        let requests = self.requests.values_mut().map(|request| (request.ring, &mut request.span));
        let slices = submitters.flat_map(|Submitter { slices, last_ring, .. }| {
            slices.iter_mut().map(|s| (s.ring.map_or(*last_ring, |ring| ring.0), &mut s.span))
        });
        for (_, span) in requests.chain(slices).filter(|&(ring, _)| !is_kept(ring)) {
            if emit.is_open_since(*span, before_ns) {
                emit.cancel(std::mem::replace(span, Span::ROOT));
            }
        }
    }
}

#[inline]
fn source(task: TaskId, ring: Option<Ring>) -> Source {
    Source { task, ring: ring.map(|ring| ring.number) }
}
