// SPDX-License-Identifier: GPL-2.0-or-later

//! A watched file's log: a ring of its newest events, and the state that commands change.

use super::{
    command::LogCommand,
    event::{Event, Seconds},
};
use core::{fmt, num::NonZeroU64, ops::DerefMut};

/// The backend's state at the moment of a command.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// How many events the backend has failed to see since it started.
    pub missed: u64,
}

/// A ring of events in storage that the caller provides.
///
/// # Invariants
///
/// The events since the last reset are numbered from 0, and event `n` is stored at index
/// `n % capacity` until it is overwritten. `next` is the index for event number `seen`.
#[derive(Debug)]
pub struct Log<S> {
    events: S,
    next: usize,
    seen: u64,
    resets: u64,
    enabled: bool,
    t0_ns: u64,
    /// I/O that began before this is left out. It is never before `t0_ns`.
    since_ns: u64,
    missed_before: u64,
}

/// A log's state and counters. It displays as the line in `ROOT/<id>/control`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Whether events are let in.
    pub enabled: bool,
    /// The time that lines count from.
    pub t0_ns: u64,
    /// The capacity.
    pub max_events: usize,
    /// The events held.
    pub nb_events: usize,
    /// The events that entered since the last reset.
    pub seen: u64,
    /// How often the log has been emptied.
    pub resets: u64,
    /// What [`Now::missed`] was at the last reset.
    pub missed_before: u64,
}

/// The text of `ROOT/<id>/stats`.
#[derive(Clone, Copy, Debug)]
pub struct Stats {
    /// The log's counters.
    pub status: Status,
    /// How many events the backend has failed to see since it started.
    pub missed: u64,
    /// The file's `st_dev`, as major and minor.
    pub device: (u32, u32),
    /// The file's `st_ino`.
    pub inode: u64,
    /// False once the file has been deleted or its filesystem unmounted.
    pub present: bool,
}

impl<S: DerefMut<Target = [Event]>> Log<S> {
    /// An empty, enabled log that holds as many events as `storage`.
    pub fn new(storage: S, now: Now) -> Self {
        Self {
            events: storage,
            next: 0,
            seen: 0,
            resets: 0,
            enabled: true,
            t0_ns: now.time_ns,
            since_ns: now.time_ns,
            missed_before: now.missed,
        }
    }

    /// Adds an event in place of the oldest, unless the log is stopped or the I/O began too early.
    pub fn push(&mut self, event: &Event) {
        if !self.enabled || event.time_ns < self.since_ns {
            return;
        }
        if let Some(slot) = self.events.get_mut(self.next) {
            *slot = *event;
            self.seen += 1;
            self.next = if self.next + 1 == self.events.len() { 0 } else { self.next + 1 };
        }
    }

    /// Carries out a command.
    pub fn apply(&mut self, command: LogCommand, now: Now) {
        match command {
            LogCommand::Stop => self.enabled = false,
            LogCommand::Start if self.enabled => {}
            LogCommand::Start => {
                self.enabled = true;
                self.since_ns = self.since_ns.max(now.time_ns);
            }
            LogCommand::Reset => self.reset(now),
            LogCommand::TimeReset => {
                self.reset(now);
                self.t0_ns = self.since_ns;
            }
        }
    }

    fn reset(&mut self, now: Now) {
        self.next = 0;
        self.seen = 0;
        self.resets += 1;
        self.since_ns = self.since_ns.max(now.time_ns);
        self.missed_before = now.missed;
    }

    /// The state and counters.
    pub fn status(&self) -> Status {
        let max_events = self.events.len();
        Status {
            enabled: self.enabled,
            t0_ns: self.t0_ns,
            max_events,
            nb_events: usize::try_from(self.seen).map_or(max_events, |seen| seen.min(max_events)),
            seen: self.seen,
            resets: self.resets,
            missed_before: self.missed_before,
        }
    }

    /// The events still held from number `first` on, in order of entry, with times since T0.
    pub fn entries_from(&self, first: u64) -> impl Iterator<Item = Event> + '_ {
        let capacity = capacity_of(&self.events);
        (first.max(self.status().overwritten())..self.seen).map(move |number| {
            let event = self.events[(number % capacity) as usize];
            Event { time_ns: event.time_ns - self.t0_ns, ..event }
        })
    }
}

/// The length of a ring, as a divisor. An empty ring is never indexed, but a division that can
/// panic ends in a call that objtool does not know to be final.
pub(super) fn capacity_of(ring: &[Event]) -> NonZeroU64 {
    NonZeroU64::new(ring.len() as u64).unwrap_or(NonZeroU64::MIN)
}

impl Status {
    /// The events that newer ones have pushed out since the last reset.
    pub fn overwritten(&self) -> u64 {
        self.seen - self.nb_events as u64
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { enabled, t0_ns, max_events, nb_events, .. } = *self;
        writeln!(f, "{} {} {max_events} {nb_events}", u8::from(enabled), Seconds(t0_ns))
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seen {}", self.status.seen)?;
        writeln!(f, "overwritten {}", self.status.overwritten())?;
        writeln!(f, "missed {}", self.missed.saturating_sub(self.status.missed_before))?;
        writeln!(f, "device {}:{}", self.device.0, self.device.1)?;
        writeln!(f, "inode {}", self.inode)?;
        writeln!(f, "present {}", u8::from(self.present))
    }
}
