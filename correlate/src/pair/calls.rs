//! The calls that a thread is in: a shadow of its kernel stack.
//!
//! Not every call is an event. Its [`Role`] is settled when it begins:
//!
//! ```text
//! write_iter ─────────────────────────────►   Own: an event
//!    fsync ────────►                          Part: the end of an O_DSYNC write
//!                      fault on the buffer ►  Own
//! splice_read ────────────────────────────►   Own, until a read carries it out; then Part
//!    read_iter ────►                          Own
//! read_iter ► -EAGAIN ... read_iter ──────►   Attempt, twice: one event, see `transfers`
//! ```
//!
//! A page fault is up to three calls, one after another. Between them it is a [`PausedFault`]:
//!
//! ```text
//! map_pages ─ not cached ─► paused ─► fault ─ a store, or a retry ─► paused ─► page_mkwrite
//!     └─► over                │         └─► over                       │           └─► over
//!                             └── any other call, or a timeout: over ──┘
//! ```

use crate::{
    emit::{Emitter, Span, calls::FAULT_FLAG_WRITE},
    range::ByteRange,
};
use iotracer_common::{
    abi::{Begin, BvecPosition, CallFlags, CallKind, FileKey, Return},
    tree::frame::Frame,
};
use iotracer_trace::Sink;

// `vm_fault_t`.
const VM_FAULT_ERROR: u32 = 0x873;
const VM_FAULT_NOPAGE: u32 = 0x100;
const VM_FAULT_RETRY: u32 = 0x400;
/// A fault whose next stage has not come after so long has none.
const FAULT_TIMEOUT_NS: u64 = 100_000_000;

/// What a call is to its event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Its return ends the event, or a stage of it if that is a fault.
    Own,
    /// It is an attempt of a transfer, which its kiocb finds.
    Attempt { is_uring: bool },
    /// It is part of another call's event, or of none.
    Part,
}

/// What a call, or all the attempts or stages of one event, do to a file.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub span: Span,
    /// The file that the user sees, which for one below an overlay is the overlay's.
    pub file: FileKey,
    pub offset: u64,
    pub length: u64,
    pub time_ns: u64,
    pub pid: u32,
    pub flags: CallFlags,
    pub writes: bool,
    /// A page was not in the page cache.
    pub has_missed: bool,
    /// What was not cached may have come from where no bio of the file shows it: from the device
    /// in a bio of the filesystem's, or from the inode.
    pub has_hidden_fill: bool,
    /// Its thread has submitted a bio meanwhile.
    pub has_bios: bool,
}

impl Access {
    #[inline(always)]
    pub(crate) fn is_direct(&self) -> bool {
        self.flags.contains(CallFlags::DIRECT)
    }

    #[inline(always)]
    pub(crate) fn appends(&self) -> bool {
        self.writes && self.flags.contains(CallFlags::APPEND)
    }

    /// It has moved data, and returned. An append learns only now where.
    #[inline(always)]
    pub(crate) fn settle(&mut self, returned: &Return) {
        if self.appends() {
            self.offset = returned.position.wrapping_sub(returned.result);
        }
    }

    #[inline(always)]
    pub(crate) fn range(&self) -> ByteRange {
        ByteRange::at(self.offset, self.length)
    }
}

/// How far the bios of a direct call have come in its file.
#[derive(Clone, Copy)]
pub(crate) struct DirectCursor {
    pub next_offset: u64,
    /// The last one's vector and position in it, and its offset.
    pub last: Option<((u64, BvecPosition), u64)>,
}

/// A call that has not returned.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub kind: CallKind,
    pub role: Role,
    pub access: Access,
    pub cursor: DirectCursor,
    /// The address of its open file.
    pub handle: u64,
    /// The address of its kiocb, if it is a read or write.
    pub kiocb: u64,
    pub(super) frame: u64,
    /// The calls that were taken for parts of it. If it had returned unseen, they were not.
    pub(super) hidden: u64,
    detail: u32,
}

impl Call {
    #[inline(always)]
    pub(crate) fn new(time_ns: u64, begin: &Begin, file: FileKey, span: Span) -> Self {
        let &Begin { kind, flags, offset, length, handle, frame, detail, .. } = begin;
        let access = Access {
            span,
            file,
            offset,
            length,
            time_ns,
            pid: begin.thread.tgid(),
            flags,
            writes: kind == CallKind::Write
                || (kind.is_range() && flags.contains(CallFlags::TARGET)),
            has_missed: false,
            has_hidden_fill: false,
            has_bios: false,
        };
        let (cursor, kiocb) = (DirectCursor { next_offset: offset, last: None }, begin.other);
        Self { kind, role: Role::Own, access, cursor, handle, kiocb, frame, hidden: 0, detail }
    }

    /// Whether it is a read or write of any kind.
    #[inline(always)]
    pub(crate) fn moves_data(&self) -> bool {
        self.kind.is_iter() || self.kind.is_range()
    }

    #[inline(always)]
    pub(crate) fn is_sync(&self) -> bool {
        matches!(self.kind, CallKind::Sync | CallKind::SyncRange)
    }

    #[inline(always)]
    pub(crate) fn is_attempt(&self) -> bool {
        matches!(self.role, Role::Attempt { .. })
    }

    #[inline]
    fn as_frame(&self, FileKey(file): FileKey) -> Frame {
        let (writes, kiocb) = (self.access.writes, self.kiocb);
        Frame { address: self.frame, site: self.kind, writes, file, kiocb }
    }
}

/// Whether a stage of a fault has failed, given the register that holds its result.
#[inline]
pub(crate) fn has_fault_failed(register: u64) -> bool {
    register as u32 & VM_FAULT_ERROR != 0
}

/// A fault whose next stage may be still to come.
struct PausedFault {
    access: Access,
    since_ns: u64,
}

/// How a call that begins relates to those that its thread is in.
pub(super) enum Nesting {
    /// It is inside none, and so may still be part of another thread's.
    Outermost,
    /// It is an event of its own all the same.
    Own,
    /// It is the next stage of that fault.
    NextStage(Access),
    PartOf(Span),
}

#[derive(Default)]
pub(crate) struct CallStack {
    /// The innermost last.
    calls: Vec<Call>,
    fault: Option<PausedFault>,
}

impl CallStack {
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.fault.is_none()
    }

    /// The innermost last.
    #[inline(always)]
    pub(crate) fn calls(&self) -> &[Call] {
        &self.calls
    }

    #[inline(always)]
    pub(crate) fn calls_mut(&mut self) -> &mut [Call] {
        &mut self.calls
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, call: Call) {
        self.calls.push(call);
    }

    /// Removes the calls that must have returned, since `next` begins on the file `key`.
    #[inline]
    pub(super) fn unwind(&mut self, next: &Call, key: FileKey, abandon: impl FnMut(Call)) {
        let next = next.as_frame(key);
        let is_over = |outer: &Call| outer.as_frame(outer.access.file).is_over_by(&next);
        if let Some(first) = self.calls.iter().position(is_over) {
            self.calls.drain(first..).for_each(abandon);
        }
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Call> {
        self.calls.drain(..)
    }

    /// Fits in a call that begins. `is_layer` says that it is on a file below an overlay.
    #[inline]
    pub(super) fn nest(
        &mut self,
        call: &Call,
        is_layer: bool,
        emit: &mut Emitter<impl Sink>,
    ) -> Nesting {
        let Access { file, offset, writes, .. } = call.access;
        if let Some(PausedFault { access, .. }) = self.fault.take() {
            if call.kind.is_fault() && (access.file, access.offset) == (file, offset) {
                return Nesting::NextStage(access);
            }
            emit.release(access.span);
        }
        let outer = match self.calls.last() {
            _ if call.kind == CallKind::Close && is_layer => return Nesting::PartOf(Span::DROPPED),
            // The filesystem's own function, inside the VFS's.
            Some(outer) if [outer.kind, call.kind] == [CallKind::MakeWritable; 2] => {
                return Nesting::PartOf(outer.access.span);
            }
            _ if call.kind == CallKind::Close || call.kind.is_fault() => return Nesting::Own,
            None => return Nesting::Outermost,
            Some(&outer) => outer,
        };

        let moves_own_data = call.moves_data() && !is_layer;
        let is_same_side = |side: &&mut Call| {
            side.kind.is_range() && (side.access.file, side.access.writes) == (file, writes)
        };
        if moves_own_data
            && (outer.kind.is_range() || outer.role == Role::Part)
            && let Some(side) = self.calls.iter_mut().rfind(is_same_side)
        {
            // The calls that carry a splice or a copy out are the events.
            if std::mem::replace(&mut side.role, Role::Part) != Role::Part {
                emit.cancel(side.access.span);
                side.access.span = call.access.span.inside();
            }
            return Nesting::Own;
        }
        let is_other_side = call.kind.is_range() && outer.frame == call.frame;
        if is_other_side || (moves_own_data && outer.kind.is_range()) {
            return Nesting::Own;
        }
        self.calls.iter_mut().for_each(|outer| outer.hidden += 1);
        Nesting::PartOf(outer.access.span)
    }

    /// The fast path of a return: that of the thread's only call, a read or write that has
    /// moved data.
    #[inline(always)]
    pub(crate) fn plain_io(&mut self, returned: &Return) -> Option<&mut Access> {
        let [call] = &mut self.calls[..] else { return None };
        let is_plain = call.frame == returned.frame
            && call.moves_data()
            && call.role == Role::Own
            && returned.result.cast_signed() > 0;
        is_plain.then_some(&mut call.access)
    }

    /// Removes the call that [`CallStack::plain_io`] has found.
    #[inline(always)]
    pub(crate) fn pop_plain_io(&mut self) {
        self.calls.clear();
    }

    /// Removes the innermost call, if it is at `frame` or deeper.
    #[inline]
    pub(super) fn pop_to(&mut self, frame: u64) -> Option<Call> {
        self.calls.pop_if(|call| call.frame <= frame)
    }

    /// A stage of a fault has returned `register`. Pauses the fault if another stage may follow.
    pub(crate) fn end_fault_stage(
        &mut self,
        time_ns: u64,
        stage: &Call,
        register: u64,
        emit: &mut Emitter<impl Sink>,
    ) {
        let result = register as u32;
        let goes_on = match stage.kind {
            _ if has_fault_failed(register) => false,
            CallKind::MapPages => result & VM_FAULT_NOPAGE == 0,
            CallKind::Fault => result & VM_FAULT_RETRY != 0 || stage.detail & FAULT_FLAG_WRITE != 0,
            _ => false,
        };
        if goes_on {
            self.fault = Some(PausedFault { access: stage.access, since_ns: time_ns });
        } else {
            emit.release(stage.access.span);
        }
    }

    /// Ends a fault that has been paused for too long.
    pub(crate) fn expire_fault(&mut self, now_ns: u64, emit: &mut Emitter<impl Sink>) {
        if let Some(fault) = self.fault.take_if(|fault| now_ns > fault.since_ns + FAULT_TIMEOUT_NS)
        {
            emit.release(fault.access.span);
        }
    }

    /// Takes the count of the calls that were hidden by those that began before `before_ns`.
    pub(crate) fn take_hidden(&mut self, before_ns: u64) -> u64 {
        let suspects = self.calls.iter_mut().filter(|call| call.access.time_ns < before_ns);
        suspects.map(|call| std::mem::take(&mut call.hidden)).sum()
    }
}
