//! The waits that come before a call: for a frozen filesystem, for a directory's lock, or in a lookup.
//!
//! No hook has seen the file by then, and the event must begin all the same. So it begins as a
//! placeholder, which becomes the call that follows or else is withdrawn with its waits.

use super::{Caller, Waits};
use crate::{
    Resolver,
    emit::{Emitter, Span},
    threads::Thread,
};
use iotracer_common::abi::PidTgid;
use iotracer_trace::{Event, FileKind, FileName, Sink};

/// A prelude whose thread has not waited for so long has lost its last record.
const TIMEOUT_NS: u64 = 1_000_000_000;

pub(super) struct Prelude {
    span: Span,
    /// Its waits that are over. They stay open until the placeholder's fate is known.
    pub waits: Vec<Span>,
    /// When the last of those ended, if it can time out.
    pub last_ns: Option<u64>,
    /// The system has borne out that it is a call which would be recorded.
    is_confirmed: bool,
}

impl Prelude {
    pub(super) fn span(&self) -> Span {
        self.span
    }
}

impl Waits {
    pub(crate) fn begin_prelude(
        &mut self,
        time_ns: u64,
        thread: &Thread,
        emit: &mut Emitter<impl Sink>,
    ) {
        let span = emit.begin_placeholder(time_ns, thread.context(), thread.task.id);
        self.follow_prelude(span, Some(time_ns), thread, emit);
    }

    /// Has a placeholder get a thread's waits. Without a time it is a lookup's, whose end is sure to
    /// be told.
    pub(crate) fn follow_prelude(
        &mut self,
        span: Span,
        time_ns: Option<u64>,
        thread: &Thread,
        emit: &mut Emitter<impl Sink>,
    ) {
        self.drop_prelude(thread.id, emit);
        if span.id != 0 {
            let prelude =
                Prelude { span, waits: Vec::new(), last_ns: time_ns, is_confirmed: false };
            self.sleepers.entry(thread.id).or_default().prelude = Some(prelude);
            self.callers.insert(span.id, Caller::new(span, thread));
        }
    }

    pub(crate) fn drop_prelude(&mut self, thread: PidTgid, emit: &mut Emitter<impl Sink>) {
        let Some(prelude) = self.sleepers.get_mut(&thread).and_then(|it| it.prelude.take()) else {
            return;
        };
        if let Some(caller) = self.callers.remove(&prelude.span.id) {
            caller.withdraw_stretch(emit);
        }
        prelude.waits.into_iter().chain([prelude.span]).for_each(|span| emit.withdraw(span));
    }

    /// A thread's prelude has led to a call, whose event has just begun if it is wanted. Returns the
    /// span that the call has from now on.
    pub(crate) fn adopt_prelude(
        &mut self,
        thread: PidTgid,
        call: Span,
        emit: &mut Emitter<impl Sink>,
    ) -> Span {
        let sleeper = self.sleepers.get(&thread).filter(|_| call.id != 0);
        let Some(prelude) = sleeper.and_then(|sleeper| sleeper.prelude.as_ref()) else {
            self.drop_prelude(thread, emit);
            return call;
        };
        let span = emit.backdate(call, prelude.span);
        self.keep_prelude(thread, span, emit);
        span
    }

    /// A thread's placeholder has become the event `call`.
    pub(crate) fn keep_prelude(
        &mut self,
        thread: PidTgid,
        call: Span,
        emit: &mut Emitter<impl Sink>,
    ) {
        let prelude = self.sleepers.get_mut(&thread).and_then(|sleeper| sleeper.prelude.take());
        let file = emit.event(call).and_then(|call| call.file_id());
        for wait in prelude.into_iter().flat_map(|prelude| prelude.waits) {
            emit.event(wait).into_iter().for_each(|wait| wait.set_file(file));
            emit.release(wait);
        }
    }

    /// Asks what a thread is doing whose prelude goes on and on, so that it can be shown as hanging.
    pub(super) fn confirm_prelude(
        &mut self,
        thread: PidTgid,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        let prelude = self.sleepers.get_mut(&thread).and_then(|sleeper| sleeper.prelude.as_mut());
        let Some(prelude) =
            prelude.filter(|prelude| !prelude.is_confirmed && !emit.is_written(prelude.span))
        else {
            return;
        };
        let Some(call) = resolver.blocked_call(thread).filter(|call| emit.wants_call(call.op))
        else {
            return;
        };
        prelude.is_confirmed = true;
        let name = FileName { identity: String::new(), path: call.path, kind: FileKind::Regular };
        let file = emit.definitions.file(name);
        emit.event(prelude.span).into_iter().for_each(|event: &mut Event| {
            event.op = call.op;
            event.set_file(file);
        });
    }

    /// Withdraws the preludes that will lead to nothing. At the end, that is all but those that hang.
    pub(super) fn expire_preludes(&mut self, now_ns: Option<u64>, emit: &mut Emitter<impl Sink>) {
        let is_over = |prelude: &Prelude| {
            let is_waiting =
                self.callers.get(&prelude.span.id).is_some_and(|it| it.stretch.is_some());
            match now_ns {
                Some(now_ns) => {
                    !is_waiting && prelude.last_ns.is_some_and(|ns| now_ns > ns + TIMEOUT_NS)
                }
                None => !(is_waiting && prelude.is_confirmed),
            }
        };
        let over = self.sleepers.iter().filter(|(_, it)| it.prelude.as_ref().is_some_and(is_over));
        for thread in over.map(|(&thread, _)| thread).collect::<Vec<_>>() {
            self.drop_prelude(thread, emit);
        }
    }
}
