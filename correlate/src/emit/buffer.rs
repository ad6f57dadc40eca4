//! The reorder buffer: events end in any order, and are written in the order in which they began.

use iotracer_trace::{Event, Level, Op, Sink};
use std::collections::{BTreeMap, BTreeSet};

/// How many events can wait for an earlier one to end. It is a power of two.
const MAX_WAITING: usize = 1 << 17;
/// How many of those that were written unfinished are still awaited.
const MAX_LATE: usize = 1 << 16;
/// After so long an event is written unfinished, so that the file keeps up.
const TIMEOUT_NS: u64 = 500_000_000;
/// No event is held for longer.
const MAX_HOLD_NS: u64 = 60_000_000_000;

/// Events by id. Ids count up from [`ReorderBuffer::FIRST_ID`], so 0 is that of no event.
pub(super) struct ReorderBuffer {
    /// A ring whose length is a power of two. It holds the ids from `first` up to `next`.
    slots: Vec<(Event, State)>,
    first: u64,
    next: u64,
    /// By id: those that were written unfinished, and are still open. They are boxed because half of
    /// the tree's room is empty, and so that no second copy is made of those that end.
    late: BTreeMap<u64, Box<Event>>,
    /// The ids of those that are not to be written yet, whether or not they have ended.
    held: BTreeSet<u64>,
    /// Late events that have ended.
    #[expect(clippy::vec_box, reason = "they come boxed")]
    amended: Vec<Box<Event>>,
    /// How many events have been written.
    pub written: u64,
    /// How many there was no room to await.
    pub evicted: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It has begun, and its fields can change.
    Open,
    /// It waits only for earlier events.
    Ended,
    /// It turned out not to have happened, and is skipped.
    Cancelled,
}

const EMPTY: (Event, State) = (Event::new(0, 0, Level::Meta, Op::Named), State::Cancelled);

impl ReorderBuffer {
    /// Exports give 1 to the event that stands for the trace's header.
    const FIRST_ID: u64 = 2;

    pub(super) fn new() -> Self {
        let (first, next, slots) = (Self::FIRST_ID, Self::FIRST_ID, vec![EMPTY; 256]);
        let (late, held, amended) = Default::default();
        Self { slots, first, next, late, held, amended, written: 0, evicted: 0 }
    }

    #[inline(always)]
    fn slot(&mut self, id: u64) -> &mut (Event, State) {
        let mask = self.slots.len() - 1;
        &mut self.slots[id as usize & mask]
    }

    fn late(&mut self, id: u64) -> Option<&mut Event> {
        self.late.get_mut(&id).map(Box::as_mut)
    }

    /// Begins an event. No earlier one may have a later time.
    #[inline(always)]
    pub(super) fn open(
        &mut self,
        time_ns: u64,
        level: Level,
        op: Op,
        sink: &mut impl Sink,
    ) -> &mut Event {
        if self.next - self.first == self.slots.len() as u64 {
            self.make_room(time_ns, sink);
        }
        let id = self.next;
        self.next += 1;
        let (event, state) = self.slot(id);
        *state = State::Open;
        event.reuse(id, time_ns, level, op);
        event
    }

    #[inline(never)]
    fn make_room(&mut self, now_ns: u64, sink: &mut impl Sink) {
        self.write(now_ns.saturating_sub(TIMEOUT_NS), sink);
        if self.next - self.first < self.slots.len() as u64 {
            return;
        }
        if self.slots.len() < MAX_WAITING {
            // An id's slot in the longer ring is one of its two copies.
            self.slots.extend_from_within(..);
        } else {
            self.held.remove(&self.first);
            let before_ns = self.slot(self.first).0.time_ns + 1;
            self.write(before_ns, sink);
        }
    }

    /// An event that has not ended.
    #[inline]
    pub(super) fn get(&mut self, id: u64) -> Option<&mut Event> {
        if id < self.first {
            return self.late(id);
        }
        let (event, state) = self.slot(id);
        (*state == State::Open).then_some(event)
    }

    /// An event that has not been written in its final form, whether or not it has ended.
    pub(super) fn unwritten(&mut self, id: u64) -> Option<&mut Event> {
        if id < self.first { self.late(id) } else { Some(&mut self.slot(id).0) }
    }

    /// Lets an event be written, as the caller leaves it.
    #[inline(always)]
    pub(super) fn end(&mut self, id: u64) -> Option<&mut Event> {
        self.close(id, State::Ended)
    }

    /// Takes an event back, if it is not too late for that.
    pub(super) fn cancel(&mut self, id: u64) {
        self.close(id, State::Cancelled);
    }

    #[inline(always)]
    fn close(&mut self, id: u64, how: State) -> Option<&mut Event> {
        if id < self.first {
            return self.close_late(id);
        }
        let (event, state @ State::Open) = self.slot(id) else { return None };
        *state = how;
        Some(event)
    }

    #[inline(never)]
    fn close_late(&mut self, id: u64) -> Option<&mut Event> {
        self.amended.push(self.late.remove(&id)?);
        self.amended.last_mut().map(Box::as_mut)
    }

    /// Keeps an event, and so all after it, from being written for up to [`MAX_HOLD_NS`].
    pub(super) fn hold(&mut self, id: u64) {
        self.held.extend((id >= self.first).then_some(id));
    }

    /// Undoes [`ReorderBuffer::hold`], and gives the event if it can still change.
    pub(super) fn take_held(&mut self, id: u64) -> Option<&mut Event> {
        if self.held.remove(&id) { Some(&mut self.slot(id).0) } else { self.late(id) }
    }

    pub(super) fn is_written(&self, id: u64) -> bool {
        id < self.first
    }

    /// All that have not been written in their final form.
    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        let waiting =
            (self.first..self.next).map(|id| &self.slots[id as usize % self.slots.len()].0);
        waiting.chain(self.late.values().chain(&self.amended).map(Box::as_ref))
    }

    /// Whether an event has not ended.
    pub(super) fn has_open(&mut self) -> bool {
        !self.late.is_empty() || (self.first..self.next).any(|id| self.slot(id).1 == State::Open)
    }

    /// Writes what has ended or is overdue.
    pub(super) fn advance(&mut self, now_ns: u64, sink: &mut impl Sink) {
        while let Some(&id) = self.held.first()
            && now_ns > self.slot(id).0.time_ns + MAX_HOLD_NS
        {
            self.held.pop_first();
        }
        self.write(now_ns.saturating_sub(TIMEOUT_NS), sink);
    }

    /// Writes events up to the first that is open and began at or after `before_ns`.
    #[inline(never)]
    fn write(&mut self, before_ns: u64, sink: &mut impl Sink) {
        let end = self.held.first().copied().unwrap_or(self.next);
        while self.first < end {
            let mask = self.slots.len() - 1;
            let (event, state) = &self.slots[self.first as usize & mask];
            let is_open = *state == State::Open;
            if is_open && event.time_ns >= before_ns {
                break;
            }
            // Of what hangs, the oldest matter most.
            let is_awaited = is_open && self.late.len() < MAX_LATE;
            if *state != State::Cancelled {
                sink.event(event, is_awaited);
                self.written += 1;
            }
            if is_awaited {
                self.late.insert(event.id, Box::new(*event));
            } else if is_open {
                self.evicted += 1;
            }
            self.first += 1;
        }
        self.amended.drain(..).for_each(|event| sink.amend(&event));
    }

    /// Writes everything. What is still running stays unfinished, which is how a reader knows.
    pub(super) fn finish(&mut self, sink: &mut impl Sink) {
        // A fault between two of its stages has a duration, and is not running.
        let is_running = |event: &Event| event.duration_ns().is_none();
        self.amended
            .extend(std::mem::take(&mut self.late).into_values().filter(|e| !is_running(e)));
        for id in self.first..self.next {
            let (event, state) = self.slot(id);
            if *state != State::Cancelled {
                sink.event(event, *state == State::Open && is_running(event));
                self.written += 1;
            }
        }
        self.first = self.next;
        self.held.clear();
        self.write(0, sink);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotracer_trace::{Header, Reader, Trailer, Writer};

    #[test]
    fn what_is_running_at_the_end_has_its_age() {
        let (mut buffer, mut bytes) = (ReorderBuffer::new(), Vec::new());
        let sink = &mut Writer::new(&mut bytes, &Header::default()).unwrap();
        let [_, slow, abandoned] =
            [1, 2, 3].map(|time_ns| buffer.open(time_ns, Level::Vfs, Op::Read, sink).id);
        buffer.advance(2 * TIMEOUT_NS, sink);
        buffer.end(slow).unwrap().set_duration_ns(7);
        buffer.end(abandoned);
        buffer.open(3 * TIMEOUT_NS, Level::Blk, Op::Read, sink);
        buffer.finish(sink);
        sink.finish(&Trailer { duration_ns: 3 * TIMEOUT_NS + 5, ..Trailer::default() }).unwrap();

        let (mut reader, mut times) = (Reader::new(&bytes[..]).unwrap(), Vec::new());
        let mut take = |event: &Event, _: &_| {
            times.push((event.duration_ns(), event.pending_ns()));
            std::io::Result::Ok(())
        };
        while reader.read_some(&mut take).unwrap() {}
        assert_eq!(
            times,
            [(None, Some(3 * TIMEOUT_NS + 4)), (Some(7), None), (None, None), (None, Some(5))]
        );
    }
}
