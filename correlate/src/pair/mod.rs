//! The stage that pairs each beginning with its end, and decides which records are one event.
//!
//! | What | Is found again by | In |
//! |---|---|---|
//! | a call | its thread and its address on the kernel stack | [`calls`] |
//! | an asynchronous read or write | its kiocb | [`transfers`] |
//! | a bio | its vector or its address | [`bios`] |
//! | an io_uring request | its address | [`uring`] |
//! | a function in user space | its thread and its depth | [`functions`] |
//!
//! Any record can be lost. The kernel reuses all of these addresses, so a beginning at an address
//! that is taken shows that an end was lost. The earlier event is then abandoned, never given the
//! later one's end. Only if that beginning is lost too can the two not be told apart.

mod bios;
mod calls;
mod completion_queue;
mod functions;
mod syncs;
mod transfers;
mod uring;

use crate::{
    Resolver,
    emit::{Emitter, Span, calls::is_whole_file},
};
pub(crate) use bios::{BioKey, InflightBio};
use bios::{InflightBios, NowaitBio};
use calls::Nesting;
pub(crate) use calls::{Access, Call, CallStack, Role, has_fault_failed};
pub(crate) use completion_queue::Reaped;
pub(crate) use functions::FunctionStack;
use iotracer_common::{
    abi::{Begin, CallFlags, CallKind, Completion, DevT, FileKey, PidTgid, Return},
    errno::{EAGAIN, EOPNOTSUPP},
};
use iotracer_trace::Sink;
use rustc_hash::FxHashSet;
pub(crate) use syncs::Syncs;
use transfers::Transfers;
use uring::Urings;
pub(crate) use uring::{Actor, KEEP_TIMEOUT_NS, Submitter};

/// What is in flight, but for what belongs to one thread.
#[derive(Default)]
pub(crate) struct Pairer {
    pub transfers: Transfers,
    pub syncs: Syncs,
    pub bios: InflightBios,
    pub urings: Urings,
    /// The last of all, which a synchronous call that is refused has submitted.
    pub last_nowait: NowaitBio,
}

/// Whether a call begins an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    NewEvent,
    /// It is a part, a stage or an attempt of another, or cannot be recorded.
    NoEvent,
}

impl Pairer {
    /// Fits a call in with what its thread and its kiocb are in the middle of, and gives it its
    /// role. `is_named` says that its file is known. [`Pairer::push_call`] must follow.
    #[inline]
    pub(crate) fn place_call(
        &mut self,
        stack: &mut CallStack,
        (begin, call): (&Begin, &mut Call),
        is_named: bool,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) -> Placement {
        if call.kind != CallKind::Close {
            stack.unwind(call, begin.file, |unseen| self.abandon_call(begin.thread, &unseen, emit));
        }
        let mut whole = match stack.nest(call, call.access.file != begin.file, emit) {
            Nesting::NextStage(fault) => {
                call.access = fault;
                return Placement::NoEvent;
            }
            Nesting::PartOf(outer) => Some(outer),
            Nesting::Outermost if is_workers_range_sync(begin) => {
                self.transfers.syncing_write(call.access.file, begin.offset)
            }
            Nesting::Outermost | Nesting::Own => None,
        };
        if whole.is_none() && !is_named {
            emit.count_unpaired(1);
            whole = Some(Span::DROPPED);
        }
        if let Some(whole) = whole {
            (call.role, call.access.span) = (Role::Part, whole.inside());
            // Its completion must not be taken for that of an earlier call with its kiocb.
            if begin.callback != 0 && stack.calls().iter().all(|outer| outer.kiocb != call.kiocb) {
                self.transfers.abandon(call.kiocb, emit);
            }
            return Placement::NoEvent;
        }

        let is_uring = match resolver.completion(begin.callback, call.access.time_ns) {
            Completion::Synchronous | Completion::Unseen => return Placement::NewEvent,
            Completion::Hooked => false,
            Completion::Uring => true,
        };
        call.role = Role::Attempt { is_uring };
        let Some(transfer) = self.transfers.continued_by(begin, call, is_uring) else {
            return Placement::NewEvent;
        };
        call.access = transfer;
        Placement::NoEvent
    }

    /// Begins to wait for the end of a call that has been placed, and has its span. `device` is that
    /// of its file's superblock.
    #[inline]
    pub(crate) fn push_call(
        &mut self,
        stack: &mut CallStack,
        (begin, call): (&Begin, &Call),
        placement: Placement,
        device: DevT,
        emit: &mut Emitter<impl Sink>,
    ) {
        match call.role {
            // Its return is not hooked.
            _ if call.kind == CallKind::Close => return emit.release(call.access.span),
            _ if call.is_sync() => self.syncs.begin(begin.thread, call, device),
            Role::Attempt { is_uring } if placement == Placement::NewEvent => {
                self.transfers.begin(begin, call, is_uring, emit);
            }
            _ => {}
        }
        stack.push(*call);
    }

    /// Removes a call that returns, and abandons those inside it. A copy's two sides share a return.
    #[inline]
    pub(crate) fn pop_call(
        &mut self,
        stack: &mut CallStack,
        returned: &Return,
        emit: &mut Emitter<impl Sink>,
    ) -> Option<Call> {
        loop {
            let call = stack.pop_to(returned.frame)?;
            if call.frame == returned.frame {
                if call.is_sync() {
                    self.syncs.end(returned.thread, &call);
                }
                return Some(call);
            }
            self.abandon_call(returned.thread, &call, emit);
        }
    }

    #[cold]
    fn abandon_call(&mut self, thread: PidTgid, call: &Call, emit: &mut Emitter<impl Sink>) {
        self.syncs.end(thread, call);
        emit.count_unpaired(call.hidden);
        // A transfer can still complete.
        if !call.is_attempt() {
            emit.abandon(call.access.span);
        }
    }

    /// Begins to wait for a bio that a thread in those calls submits. Returns the one that had its
    /// key, and so has completed unseen.
    #[inline(always)]
    pub(crate) fn push_bio(&mut self, stack: &CallStack, bio: InflightBio) -> Option<InflightBio> {
        if let Some(nowait) = bio.as_nowait() {
            self.last_nowait = nowait;
            if let Some(attempt) = stack.calls().iter().find(|call| call.is_attempt()) {
                self.transfers.note_nowait_bio(attempt.kiocb, nowait);
            }
        }
        self.bios.insert(bio)
    }

    /// A device that cannot take bios with `REQ_NOWAIT` refuses them without a trace, and then their
    /// call fails. Returns the key of `last` if that `result` of `call` shows it to be such a bio.
    #[cold]
    pub(crate) fn refused_bio(
        &mut self,
        call: Span,
        last: NowaitBio,
        result: i64,
    ) -> Option<BioKey> {
        let is_refusal = result == -i64::from(EAGAIN) || result == -i64::from(EOPNOTSUPP);
        is_refusal.then(|| self.bios.find_refused(last, call))?
    }

    /// Abandons the calls from before `before_ns` whose threads are in none, and the transfers from
    /// before then that have neither a call nor a bio although their file `is_on_device`.
    pub(crate) fn abandon_stale_calls<'a>(
        &mut self,
        before_ns: u64,
        stacks: impl Iterator<Item = (PidTgid, &'a mut CallStack)>,
        is_on_device: impl Fn(FileKey) -> bool,
        resolver: &impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        let mut kiocbs = FxHashSet::default();
        for (thread, stack) in stacks {
            let is_old = stack.calls().last().is_some_and(|call| call.access.time_ns < before_ns);
            if is_old && !resolver.may_be_in_call(thread.tid()) {
                stack.drain().for_each(|call| self.abandon_call(thread, &call, emit));
            }
            kiocbs.extend(stack.calls().iter().filter(|c| c.is_attempt()).map(|call| call.kiocb));
        }
        let owners: FxHashSet<_> = self.bios.owners().collect();
        let is_stale = |kiocb, access: &Access| {
            let is_active = kiocbs.contains(&kiocb) || owners.contains(&access.span.parent);
            access.time_ns < before_ns && is_on_device(access.file) && !is_active
        };
        self.transfers.abandon_if(is_stale, emit);
    }
}

/// Whether a call may be the sync with which a worker finishes an asynchronous `O_DSYNC` write.
#[inline]
fn is_workers_range_sync(begin: &Begin) -> bool {
    begin.kind == CallKind::Sync
        && begin.flags.contains(CallFlags::KERNEL_THREAD)
        && !is_whole_file(begin)
}
