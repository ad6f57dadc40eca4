//! The USER level: the probed functions that a thread is in.
//!
//! The hooks pair calls with their returns. Each record says how many of the thread's calls it leaves
//! alone, so one that is lost does not confuse the next.

use crate::{
    Resolver,
    emit::{Emitter, Span},
};
use iotracer_common::abi::{User, UserStep};
use iotracer_trace::Sink;

#[derive(Default)]
struct FunctionCall {
    span: Span,
    function: u32,
    stack_pointer: u64,
    /// The call below may have returned unseen before this began, so it cannot share the result.
    follows_blind_jump: bool,
}

/// The innermost last.
#[derive(Default)]
pub(crate) struct FunctionStack(Vec<FunctionCall>);

impl FunctionStack {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub(crate) fn innermost(&self) -> Span {
        self.0.last().map_or(Span::ROOT, |call| call.span)
    }

    /// Ends the calls that a record says are over.
    #[inline]
    pub(crate) fn unwind(
        &mut self,
        time_ns: u64,
        record: &User,
        resolver: &impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        let mut has_result = record.step == UserStep::Returned;
        for call in self.0.drain(self.0.len().min(record.depth.into())..).rev() {
            let is_end_lost = match record.step {
                UserStep::Entered => true,
                UserStep::Returned => call.stack_pointer != record.stack,
                UserStep::Left => false,
            };
            if is_end_lost {
                // The hooks have counted that.
                emit.release(call.span);
                continue;
            }
            let result = has_result.then(|| resolver.function_result(call.function, record.result));
            emit.end(call.span, time_ns, |event| event.set_result(result));
            has_result &= !call.follows_blind_jump;
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, record: &User, span: Span) {
        let &User { function, stack, after_blind_jump, .. } = record;
        // The outer calls are missing if they were lost, or the thread has been evicted meanwhile.
        self.0.resize_with(record.depth.into(), FunctionCall::default);
        let follows_blind_jump = after_blind_jump;
        self.0.push(FunctionCall { span, function, stack_pointer: stack, follows_blind_jump });
    }

    /// The thread has exited inside its calls.
    pub(crate) fn release_all(&mut self, emit: &mut Emitter<impl Sink>) {
        self.0.drain(..).for_each(|call| emit.release(call.span));
    }
}
