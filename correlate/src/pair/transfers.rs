//! The reads and writes that can outlast their call, or take several: those with a `ki_complete`.
//!
//! ```text
//!                 -EIOCBQUEUED           ki_complete
//! ─► attempting ───────────────► queued ─────────────► attempt over ─► over
//!      ▲  └──────────── any other result ──────────────►    │           ▲
//!      │                                                    ▼           │
//!      └── the same kiocb asks for the rest ── short or refused ── result is posted
//!                                              (io_uring only)
//! ```
//!
//! What counts as the rest is decided by [`Transfer`], which the file tree uses too.

use super::{Access, Call, bios::NowaitBio};
use crate::emit::{Emitter, Span};
use iotracer_common::{
    abi::{Begin, CallFlags, Complete, FileKey},
    tree::{
        event::{Direction, Task},
        transfer::{Attempt, QUEUED, Transfer},
    },
};
use iotracer_trace::Sink;
use rustc_hash::FxHashMap;

struct PendingTransfer {
    transfer: Transfer,
    access: Access,
    last_nowait: NowaitBio,
    /// The result of its last attempt that is over, or [`QUEUED`].
    result: i64,
}

/// What [`Transfers::end_attempt`] knows.
pub(crate) struct EndedAttempt {
    /// No other will follow.
    pub is_last: bool,
    pub span: Span,
    pub last_nowait: NowaitBio,
}

/// By the address of their kiocb.
#[derive(Default)]
pub(crate) struct Transfers(FxHashMap<u64, PendingTransfer>);

#[inline]
fn attempt(begin: &Begin, access: &Access, is_uring: bool) -> Attempt {
    Attempt {
        inode: begin.file.0,
        time_ns: access.time_ns,
        task: Task::default(),
        direction: if access.writes { Direction::Write } else { Direction::Read },
        offset: begin.offset,
        requested: begin.length,
        appends: access.appends(),
        uring: is_uring,
    }
}

impl Transfers {
    /// The transfer that a call asks for the rest of, if any.
    #[inline]
    pub(super) fn continued_by(
        &self,
        begin: &Begin,
        call: &Call,
        is_uring: bool,
    ) -> Option<Access> {
        let pending = self.0.get(&call.kiocb)?;
        let next = attempt(begin, &call.access, is_uring);
        pending.transfer.is_continued_by(&next).then_some(pending.access)
    }

    /// Begins one with its first attempt.
    #[inline]
    pub(super) fn begin(
        &mut self,
        begin: &Begin,
        call: &Call,
        is_uring: bool,
        emit: &mut Emitter<impl Sink>,
    ) {
        let pending = PendingTransfer {
            transfer: Transfer::new(attempt(begin, &call.access, is_uring)),
            access: call.access,
            last_nowait: NowaitBio::default(),
            result: QUEUED,
        };
        if let Some(earlier) = self.0.insert(call.kiocb, pending) {
            emit.abandon(earlier.access.span);
        }
    }

    /// The `O_DSYNC` write that a worker's sync of `file` from `offset` on finishes.
    pub(super) fn syncing_write(&self, file: FileKey, offset: u64) -> Option<Span> {
        let writes =
            self.accesses().filter(|a| a.flags.contains(CallFlags::DSYNC) && a.file == file);
        writes.min_by_key(|write| (write.offset != offset, write.time_ns)).map(|write| write.span)
    }

    pub(super) fn note_nowait_bio(&mut self, kiocb: u64, bio: NowaitBio) {
        if let Some(pending) = self.0.get_mut(&kiocb) {
            pending.last_nowait = bio;
        }
    }

    /// Takes over what an attempt has seen. Returns false if its transfer has completed meanwhile.
    #[inline]
    pub(crate) fn note_return(&mut self, call: &Call) -> bool {
        let pending = self.0.get_mut(&call.kiocb).filter(|p| p.access.span == call.access.span);
        let Some(PendingTransfer { access, .. }) = pending else { return false };
        access.has_missed |= call.access.has_missed;
        access.has_hidden_fill |= call.access.has_hidden_fill;
        true
    }

    /// An attempt is over, by its return or by its completion.
    #[inline]
    pub(crate) fn end_attempt(&mut self, end: &Complete) -> Option<EndedAttempt> {
        let pending = self.0.get_mut(&end.kiocb)?;
        pending.result = end.result;
        let is_last = pending.transfer.end_attempt(end.result, end.position).finished;
        Some(EndedAttempt { is_last, span: pending.access.span, last_nowait: pending.last_nowait })
    }

    /// Removes one, and returns it with the result of all its attempts, if any is over.
    #[inline]
    pub(crate) fn end(&mut self, kiocb: u64) -> Option<(Access, Option<i64>)> {
        let PendingTransfer { transfer, access, result, .. } = self.0.remove(&kiocb)?;
        Some(match transfer.event() {
            Some(moved) => {
                (Access { offset: moved.address, ..access }, Some(moved.size.cast_signed()))
            }
            None => (access, (result != QUEUED).then_some(result)),
        })
    }

    /// Abandons the one with that kiocb, if there is one.
    pub(super) fn abandon(&mut self, kiocb: u64, emit: &mut Emitter<impl Sink>) {
        if let Some(pending) = self.0.remove(&kiocb) {
            emit.abandon(pending.access.span);
        }
    }

    /// Abandons those for which `is_stale` holds, given their kiocb.
    pub(super) fn abandon_if(
        &mut self,
        is_stale: impl Fn(u64, &Access) -> bool,
        emit: &mut Emitter<impl Sink>,
    ) {
        for (_, pending) in self.0.extract_if(|&kiocb, pending| is_stale(kiocb, &pending.access)) {
            emit.abandon(pending.access.span);
        }
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.0.values().map(|pending| &pending.access)
    }
}
