// SPDX-License-Identifier: GPL-2.0-or-later

//! The state machine that pairs each call with its result, and each direct bio with its call.
//!
//! Both backends drive it: the module from its hooks, on many CPUs at once, and the eBPF backend
//! from the records that it drains. Its inputs are [`Pairing`]'s methods, and its outputs go to a
//! [`Sink`]: an event for a log, or a count of events that it could not follow.
//!
//! # States
//!
//! ```text
//!            ┌──> Synchronous ────────────────── exit ──────────────────────> logged
//!            │
//!            ├──> Range ──────────────────────── exit ──────────────────────> logged
//!   enter ───┤      └── enter, inside it, on the same side ──> Superseded ──> nothing
//!            │
//!            └──> InFlight ──── exit with a result, or complete ────────────> logged
//!                  ^   │                                                        ^
//!            enter │   │ the same, but io_uring was refused or got only a part  │
//!                  │   v                                                        │
//!                 Retrying ──── posted, or enter for something else ────────────┘
//! ```
//!
//! | State | Meaning | Where it is kept |
//! |---|---|---|
//! | Synchronous | The return has the result. Nearly every call is this, and takes no lock | the [`Call`] |
//! | Range | One side of a splice or copy | the [`Call`], and an [`Outer`] by thread |
//! | Superseded | The filesystem does that side by calls of its own, which are the events | the [`Call`] alone |
//! | InFlight | The result may come from another thread or an interrupt, even before the return | a [`Transfer`] by kiocb |
//! | Retrying | io_uring will call again for the rest, or post what it has | the same [`Transfer`] |
//!
//! A call that fails or moves nothing ends in the same way, but has no event.
//!
//! The backend keeps the [`Call`] from the entry to the return. The kernel does that for the module,
//! and a [shadow stack](super::shadow_stack) for the eBPF backend, which can lose returns.
//!
//! # Bios
//!
//! A direct bio's pages are the caller's buffer, so only the submitting thread says whose it is.
//! Therefore a direct call has an [`Outer`] too, in any state. A bio with `REQ_NOWAIT` is held in its
//! call's [`Transfer`] until the attempt ends, because the block layer may refuse it.
//!
//! # Full tables
//!
//! A call that finds no room among the transfers goes on as Synchronous, and is missed only if it
//! then returns as queued. One that finds no room for its [`Outer`] counts as one missed event.

use super::{
    abi::{Begin, CallFlags, CallKind, Completion, PidTgid},
    event::{Direction, Event, Task},
    transfer::{Attempt, QUEUED, Transfer},
};
use core::num::NonZeroU64;

/// A table has no room for a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// Values by key, in storage that the backend provides. A key is never 0.
pub trait Table<V> {
    /// Adds a value. Only a table of [`Outer`]s is given a key that it holds already.
    fn insert(&mut self, key: u64, value: V) -> Result<(), Full>;

    /// Calls `visitor` with each value of `key`, in any order. It may take the value out.
    ///
    /// The visitor touches neither a table nor the [`Sink`], so it can run under a lock.
    fn visit(&mut self, key: u64, visitor: impl FnMut(&mut Option<V>));
}

/// Where the results go.
pub trait Sink {
    /// Takes an event of `file`.
    fn deliver(&mut self, file: u64, event: &Event);
    /// Counts events that could not be followed.
    fn miss(&mut self, events: u64);
}

/// Which of the filesystem's operations a call is.
#[derive(Clone, Copy, Debug)]
enum Operation {
    /// `read_iter` or `write_iter`.
    Iter { kiocb: u64, completion: Completion, nowait: bool },
    /// One side of a splice, a copy or a reflink.
    Range,
}

/// A call on a watched file, as it is at its entry. `D` is whatever the backend needs to recognise
/// the devices that a direct call's bios go to.
#[derive(Clone, Copy, Debug)]
pub struct Entry<D> {
    thread: u64,
    /// It is lower for a call inside another.
    frame: u64,
    operation: Operation,
    pub(super) attempt: Attempt,
    direct: Option<D>,
}

/// A call between its entry and its return.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    attempt: Attempt,
    thread: u64,
    frame: u64,
    /// That of a call which is InFlight.
    kiocb: u64,
    state: State,
    /// It was given an [`Outer`].
    is_outer: bool,
}

/// The one or two sides of a call, in less room than two [`Call`]s. The kernel keeps little for a
/// return.
#[derive(Clone, Copy, Debug)]
pub struct Sides {
    first: Call,
    /// The file and offset of a copy's target, if the first side is its source.
    target: Option<(NonZeroU64, u64)>,
}

/// The state that a call entered. Superseded and Retrying show only in the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Synchronous,
    Range,
    InFlight,
}

/// A call that matters to what its thread does inside it: a direct call, or a side of a range.
#[derive(Clone, Copy, Debug)]
pub struct Outer<D> {
    frame: u64,
    file: u64,
    kiocb: u64,
    direction: Direction,
    state: State,
    direct: Option<D>,
}

/// The machine. It has no state but its tables, so a backend may put it together for each input.
#[derive(Debug, Default)]
pub struct Pairing<T, O, S> {
    /// By kiocb: the [`Transfer`]s that are InFlight or Retrying.
    pub transfers: T,
    /// By thread: its [`Outer`] calls.
    pub outer_calls: O,
    /// Where the results go.
    pub sink: S,
}

impl<T: Table<Transfer>, O, S: Sink> Pairing<T, O, S> {
    /// A call begins. What this returns must be given to [`Self::exit`] or [`Self::abandon`].
    #[inline(always)]
    pub fn enter<D>(&mut self, entry: Entry<D>) -> Call
    where
        O: Table<Outer<D>>,
    {
        let Entry { thread, frame, operation, attempt, direct } = entry;
        let Attempt { inode: file, direction, .. } = attempt;
        self.outer_calls.visit(thread, |slot| {
            slot.take_if(|outer| outer.state == State::Range && outer.is_on(file, direction));
        });

        let (state, kiocb) = match operation {
            Operation::Range => (State::Range, 0),
            Operation::Iter { kiocb, completion, nowait } => {
                let needs_transfer = match completion {
                    Completion::Uring | Completion::Hooked => true,
                    Completion::Synchronous => nowait && direct.is_some(),
                    Completion::Unseen => false,
                };
                if needs_transfer && self.begin_attempt(kiocb, attempt).is_ok() {
                    (State::InFlight, kiocb)
                } else {
                    (State::Synchronous, 0)
                }
            }
        };

        let is_outer = (state == State::Range || direct.is_some()) && {
            let outer = Outer { frame, file, kiocb, direction, state, direct };
            self.outer_calls.insert(thread, outer).inspect_err(|Full| self.sink.miss(1)).is_ok()
        };
        Call { attempt, thread, frame, kiocb, state, is_outer }
    }

    /// A call returns `result`. `position` is its kiocb's, if it is a write that moved data.
    #[inline(always)]
    pub fn exit<D>(&mut self, call: &Call, result: i64, position: u64)
    where
        O: Table<Outer<D>>,
    {
        let was_outer = self.take_outer(call);
        match (call.state, result) {
            // It is Superseded, or was counted as missed.
            (State::Range, _) if !was_outer => {}
            // It may have completed already, and then the kiocb can be another call's.
            (State::InFlight, QUEUED) => {}
            (State::InFlight, _) => self.complete(call.kiocb, result, position),
            (State::Synchronous | State::Range, QUEUED) => self.sink.miss(1),
            (State::Synchronous | State::Range, _) => {
                let mut transfer = Transfer::new(call.attempt);
                transfer.end_attempt(result, position);
                self.finish(&transfer);
            }
        }
    }

    /// A call has returned unseen. It is missed, though its transfer may yet complete.
    pub fn abandon<D>(&mut self, call: &Call)
    where
        O: Table<Outer<D>>,
    {
        self.take_outer(call);
        self.sink.miss(1);
    }

    /// Anybody's kiocb completes with `result`. `position` is the kiocb's.
    #[inline]
    pub fn complete(&mut self, kiocb: u64, result: i64, position: u64) {
        let mut ended = None;
        self.transfers.visit(kiocb, |slot| {
            if let Some(transfer) = slot {
                let outcome = transfer.end_attempt(result, position);
                ended = Some((*transfer, outcome));
                slot.take_if(|_| outcome.finished);
            }
        });
        let Some((transfer, outcome)) = &ended else { return };
        if let Some(bio) = &outcome.bio {
            self.sink.deliver(transfer.inode(), bio);
        }
        if outcome.finished {
            self.finish(transfer);
        }
    }

    /// io_uring posts the result of anybody's request, whose kiocb would be at that address.
    #[inline]
    pub fn posted(&mut self, kiocb: u64) {
        let mut posted = None;
        self.transfers.visit(kiocb, |slot| posted = slot.take());
        if let Some(transfer) = &posted {
            self.finish(transfer);
        }
    }

    /// A thread submits a bio that belongs to the direct call which it is in, if there is one whose
    /// devices the bio `is_for`. Returns whether there is. Only then is `event` called.
    #[inline]
    pub fn direct_bio<D>(
        &mut self,
        thread: PidTgid,
        direction: Direction,
        nowait: bool,
        is_for: impl Fn(&D) -> bool,
        event: impl FnOnce() -> Event,
    ) -> bool
    where
        O: Table<Outer<D>>,
    {
        let mut innermost: Option<(u64, u64, State, u64)> = None;
        self.outer_calls.visit(thread.0, |slot| {
            let Some(outer) = slot else { return };
            // Of a copy's two sides, it is the one that goes the same way.
            if (outer.state != State::Range || outer.direction == direction)
                && outer.direct.as_ref().is_some_and(&is_for)
                && innermost.is_none_or(|(frame, ..)| outer.frame < frame)
            {
                innermost = Some((outer.frame, outer.file, outer.state, outer.kiocb));
            }
        });
        let Some((_, file, state, kiocb)) = innermost else { return false };

        let bio = event();
        let mut due = Some(bio);
        if nowait && state == State::InFlight {
            self.transfers.visit(kiocb, |slot| {
                if let Some(transfer) = slot {
                    due = transfer.hold(bio);
                }
            });
        }
        if let Some(bio) = &due {
            self.sink.deliver(file, bio);
        }
        true
    }

    /// Enters InFlight: from Retrying if `attempt` asks for the rest, and else as a new transfer.
    #[inline(never)]
    fn begin_attempt(&mut self, kiocb: u64, attempt: Attempt) -> Result<(), Full> {
        let (mut previous, mut is_retry) = (None, false);
        self.transfers.visit(kiocb, |slot| {
            previous = slot.take_if(|transfer| !transfer.is_continued_by(&attempt));
            is_retry = slot.is_some();
        });
        if let Some(transfer) = &previous {
            self.finish(transfer);
        }
        if is_retry { Ok(()) } else { self.transfers.insert(kiocb, Transfer::new(attempt)) }
    }

    /// Returns whether the call still had its [`Outer`].
    #[inline(always)]
    fn take_outer<D>(&mut self, call: &Call) -> bool
    where
        O: Table<Outer<D>>,
    {
        let Attempt { inode: file, direction, .. } = call.attempt;
        let is_own =
            |outer: &mut Outer<D>| outer.frame == call.frame && outer.is_on(file, direction);
        let mut taken = false;
        if call.is_outer {
            self.outer_calls.visit(call.thread, |slot| taken |= slot.take_if(is_own).is_some());
        }
        taken
    }

    #[inline(always)]
    fn finish(&mut self, transfer: &Transfer) {
        // The end of its attempt was not seen, so the bio may or may not have been refused.
        if transfer.holds_bio() {
            self.sink.miss(1);
        }
        if let Some(event) = &transfer.event() {
            self.sink.deliver(transfer.inode(), event);
        }
    }
}

impl<D> Entry<D> {
    /// The read, write, splice or copy that `begin` describes. `devices` is asked if it is direct.
    #[inline(always)]
    pub fn new(
        time_ns: u64,
        begin: &Begin,
        completion: Completion,
        devices: impl FnOnce() -> D,
    ) -> Self {
        let Begin { thread, frame, kind, flags, other: kiocb, .. } = *begin;
        let writes = kind == CallKind::Write || flags.contains(CallFlags::TARGET);
        let iter = Operation::Iter { kiocb, completion, nowait: flags.contains(CallFlags::NOWAIT) };
        Self {
            thread: thread.0,
            frame,
            operation: if kind.is_iter() { iter } else { Operation::Range },
            attempt: Attempt {
                inode: begin.file.0,
                time_ns,
                task: Task::new(thread, begin.comm),
                direction: if writes { Direction::Write } else { Direction::Read },
                offset: begin.offset,
                requested: begin.length,
                appends: writes && flags.contains(CallFlags::APPEND),
                uring: completion == Completion::Uring,
            },
            direct: flags.contains(CallFlags::DIRECT).then(devices),
        }
    }
}

impl Call {
    #[inline]
    pub(super) fn attempt(&self) -> &Attempt {
        &self.attempt
    }
}

impl Sides {
    /// Joins what [`Pairing::enter`] gave for a call and, if that is a copy, for its target.
    #[inline(always)]
    pub fn new(first: Option<Call>, target: Option<Call>) -> Option<Self> {
        let Some(first) = first else { return target.map(|first| Self { first, target: None }) };
        // A side that found no room has been counted, and its return would do nothing.
        let target = target.filter(|call| call.is_outer).map(|call| call.attempt);
        let target = target.and_then(|side| Some((NonZeroU64::new(side.inode)?, side.offset)));
        Some(Self { first, target })
    }

    /// Passes each side to `exit`.
    #[inline(always)]
    pub fn for_each(&self, mut exit: impl FnMut(&Call)) {
        exit(&self.first);
        if let Some((file, offset)) = self.target {
            let (inode, direction) = (file.get(), Direction::Write);
            let attempt = Attempt { inode, direction, offset, ..self.first.attempt };
            exit(&Call { attempt, is_outer: true, ..self.first });
        }
    }
}

impl<D> Outer<D> {
    fn is_on(&self, file: u64, direction: Direction) -> bool {
        (self.file, self.direction) == (file, direction)
    }
}
