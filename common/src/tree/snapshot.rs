// SPDX-License-Identifier: GPL-2.0-or-later

//! Reading a log: as a sorted snapshot, or as a stream in order of entry.
//!
//! The module's logs are behind locks that block interrupts, so both readers take only a few
//! events for each time that the caller takes the lock.

use super::{
    event::Event,
    log::{Log, Status, capacity_of},
    sort::sort_by_key,
    text::{self, Text},
};
use core::{fmt::Write, ops::DerefMut};

/// How many events a reader takes from a log at a time.
pub const BATCH: usize = 128;

/// A copy of a log in the making. It follows the log until it has caught up with it, so the result
/// is exactly what the log held during the last [`Copier::step`].
#[derive(Debug)]
pub struct Copier<S> {
    events: S,
    next: u64,
    resets: u64,
}

/// How far a [`Copier`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Step again.
    Behind,
    /// The log holds more than the storage can. Begin again with more.
    Outgrown,
    /// The copy has this many events.
    Done(usize),
}

/// The text of `ROOT/<id>/log` at one moment.
#[derive(Debug)]
pub struct Snapshot<S> {
    events: S,
    length: usize,
    /// The event where the last read ended, and where in the text its line begins.
    cursor: (usize, u64),
}

/// The state of an open `ROOT/<id>/stream`.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    next: u64,
    resets: u64,
}

/// What a [`Stream`] yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    /// The next event.
    Event(Event),
    /// So many events were overwritten before they were read.
    Lost(u64),
    /// The log was emptied.
    Reset,
}

impl<S: DerefMut<Target = [Event]>> Copier<S> {
    /// How many events the storage should hold, allowing for those that arrive meanwhile.
    pub fn storage_for(status: &Status) -> usize {
        status.max_events.min(status.nb_events + status.nb_events / 4 + 32 * BATCH)
    }

    /// Begins a copy into `storage`, which holds at most as many events as the log can.
    pub fn new(storage: S) -> Self {
        Self { events: storage, next: 0, resets: 0 }
    }

    /// Copies up to [`BATCH`] events.
    pub fn step(&mut self, log: &Log<impl DerefMut<Target = [Event]>>) -> Progress {
        let status = log.status();
        if status.nb_events > self.events.len() {
            return Progress::Outgrown;
        }
        if self.resets != status.resets {
            (self.resets, self.next) = (status.resets, 0);
        }
        self.next = self.next.max(status.overwritten());
        let capacity = capacity_of(&self.events);
        for event in log.entries_from(self.next).take(BATCH) {
            self.events[(self.next % capacity) as usize] = event;
            self.next += 1;
        }
        if self.next == status.seen { Progress::Done(status.nb_events) } else { Progress::Behind }
    }

    /// Sorts the `length` events that [`Progress::Done`] announced.
    pub fn finish(mut self, length: usize) -> Snapshot<S> {
        // On a coarse clock, a call still comes before the bio that it causes.
        sort_by_key(&mut self.events[..length], |e| (e.time_ns, e.level, e.address));
        Snapshot { events: self.events, length, cursor: (0, 0) }
    }
}

impl<S: DerefMut<Target = [Event]>> Snapshot<S> {
    /// Fills `buffer` with the text from `offset` on, and returns how many bytes there were.
    pub fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> usize {
        if offset < self.cursor.1 {
            self.cursor = (0, 0);
        }
        let mut filled = 0;
        while let Some(event) = self.events[..self.length].get(self.cursor.0) {
            let line = Item::Event(*event).line();
            let (index, start) = self.cursor;
            let end = start + line.as_bytes().len() as u64;
            let skip = offset + filled as u64 - start;
            filled += text::read_at(line.as_bytes(), skip, &mut buffer[filled..]);
            if offset + (filled as u64) < end {
                break;
            }
            self.cursor = (index + 1, end);
        }
        filled
    }
}

impl Stream {
    /// A stream that begins with the oldest event that the log holds.
    pub fn new(status: &Status) -> Self {
        Self { next: status.overwritten(), resets: status.resets }
    }

    /// The next item, if there is one yet.
    pub fn next(&mut self, log: &Log<impl DerefMut<Target = [Event]>>) -> Option<Item> {
        let status = log.status();
        if self.resets != status.resets {
            *self = Self { next: 0, resets: status.resets };
            return Some(Item::Reset);
        }
        let lost = status.overwritten().saturating_sub(self.next);
        if lost > 0 {
            self.next += lost;
            return Some(Item::Lost(lost));
        }
        let event = log.entries_from(self.next).next()?;
        self.next += 1;
        Some(Item::Event(event))
    }

    /// Fills `buffer` with whole lines from `next`, and returns their length. A buffer under
    /// [`Event::LINE_BYTES`] is too short for any.
    pub fn read(buffer: &mut [u8], mut next: impl FnMut() -> Option<Item>) -> usize {
        let mut filled = 0;
        while buffer.len() - filled >= Event::LINE_BYTES {
            let Some(item) = next() else { break };
            filled += text::read_at(item.line().as_bytes(), 0, &mut buffer[filled..]);
        }
        filled
    }
}

impl Item {
    fn line(&self) -> Text<{ Event::LINE_BYTES }> {
        let mut line = Text::default();
        // The longest line fits, so this cannot fail.
        let _ = match self {
            Self::Event(event) => writeln!(line, "{event}"),
            Self::Lost(count) => writeln!(line, "# lost {count}"),
            Self::Reset => writeln!(line, "# reset"),
        };
        line
    }
}
