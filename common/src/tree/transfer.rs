// SPDX-License-Identifier: GPL-2.0-or-later

//! One read or write as its caller sees it.
//!
//! Usually that is one call into the filesystem. But io_uring first tries without blocking, and
//! calls again with the same kiocb for whatever is left, so a request can take several attempts.

use super::{
    errno::{EAGAIN, EIOCBQUEUED, EOPNOTSUPP},
    event::{Direction, Event, Level, Task},
};

/// The result of an attempt that has not ended yet.
pub const QUEUED: i64 = -(EIOCBQUEUED as i64);

/// What a hook knows when a call begins.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    /// The file: the address of its inode, or the key that the hooks made of that.
    pub inode: u64,
    /// `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The caller.
    pub task: Task,
    /// Read or write.
    pub direction: Direction,
    /// The position asked for.
    pub offset: u64,
    /// The bytes asked for.
    pub requested: u64,
    /// It is a write that the filesystem will put at the end of the file, whatever `offset` says.
    pub appends: bool,
    /// The caller is io_uring.
    pub uring: bool,
}

/// A read or write in progress.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    first: Attempt,
    moved: u64,
    unconfirmed: Option<Event>,
}

/// What the end of an attempt means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The bio given to [`Transfer::hold`], now that it is known to have been queued.
    pub bio: Option<Event>,
    /// Whether the transfer is over. Otherwise io_uring tries again or completes the request.
    pub finished: bool,
}

impl Transfer {
    /// Begins with a first attempt.
    #[inline]
    pub fn new(first: Attempt) -> Self {
        Self { first, moved: 0, unconfirmed: None }
    }

    /// The file, as in [`Attempt::inode`].
    #[inline]
    pub fn inode(&self) -> u64 {
        self.first.inode
    }

    /// Whether `next`, which has the same kiocb, asks for exactly what is left of this transfer.
    #[inline]
    pub fn is_continued_by(&self, next: &Attempt) -> bool {
        let first = &self.first;
        first.uring
            && next.uring
            && (next.inode, next.direction) == (first.inode, first.direction)
            && next.requested == first.requested.saturating_sub(self.moved)
            && (first.appends || next.offset == first.offset.wrapping_add(self.moved))
    }

    /// Keeps a `REQ_NOWAIT` bio back until the attempt ends, because the block layer may refuse it
    /// and get it a second time. Returns the one kept before, if any.
    #[inline]
    pub fn hold(&mut self, bio: Event) -> Option<Event> {
        self.unconfirmed.replace(bio)
    }

    /// Whether a bio is being kept back.
    #[inline]
    pub(super) fn holds_bio(&self) -> bool {
        self.unconfirmed.is_some()
    }

    /// Ends an attempt, given its `result` (not [`QUEUED`]) and the kiocb's position after it.
    #[inline]
    pub fn end_attempt(&mut self, result: i64, position: u64) -> Outcome {
        let refused = result == -i64::from(EAGAIN) || result == -i64::from(EOPNOTSUPP);
        let bytes = u64::try_from(result).unwrap_or(0);
        if bytes > 0 && self.first.appends {
            self.first.offset = position.wrapping_sub(bytes);
        }
        self.moved = self.moved.saturating_add(bytes);
        // The rest of an append need not land behind its first part, so it is a transfer apart.
        let short = bytes > 0 && self.moved < self.first.requested && !self.first.appends;
        Outcome {
            bio: self.unconfirmed.take().filter(|_| !refused),
            finished: !(self.first.uring && (refused || short)),
        }
    }

    /// The transfer's line, unless it moved nothing.
    #[inline]
    pub fn event(&self) -> Option<Event> {
        let Attempt { time_ns, direction, offset, task, .. } = self.first;
        (self.moved > 0).then_some(Event {
            time_ns,
            direction,
            address: offset,
            size: self.moved,
            level: Level::Vfs,
            task,
        })
    }
}
