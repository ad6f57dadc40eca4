//! The results that lie in an io_uring's completion queue.
//!
//! A program takes a result by moving the queue's head, of which the kernel hears nothing. So all that
//! is known is the last hook that found the result there, and the first that did not.

use crate::emit::Span;
use iotracer_common::abi::Uring;
use iotracer_trace::TaskId;
use std::collections::VecDeque;

/// A request's result.
#[derive(Clone, Copy)]
pub(crate) struct Posted {
    pub request: Span,
    pub task: TaskId,
    pub user_data: u64,
    pub time_ns: u64,
}

/// A result that has been taken, and for how long at least it lay there.
pub(crate) struct Reaped {
    pub result: Posted,
    pub min_ns: u64,
}

#[derive(Default)]
pub(super) struct CompletionQueue {
    /// The oldest first, each with what the head is once it has been taken.
    results: VecDeque<(u32, Posted)>,
    /// When they were last seen there.
    seen_ns: u64,
}

impl CompletionQueue {
    pub(super) fn len(&self) -> usize {
        self.results.len()
    }

    /// Adds the result that `record` posts, after it has been [observed](Self::observe).
    pub(super) fn post(&mut self, record: &Uring, result: Posted) {
        // The program can write anything to the head.
        let entries = record.cq_entries;
        if (1..=entries).contains(&record.depth) && self.results.len() < entries as usize {
            self.results.push_back((record.cq_head.wrapping_add(record.depth), result));
        }
    }

    /// Removes the results that `record` shows to have been taken.
    pub(super) fn observe(&mut self, time_ns: u64, record: &Uring, mut take: impl FnMut(Reaped)) {
        if record.cq_entries == 0 {
            return;
        }
        while let Some(&(after, result)) = self.results.front()
            && record.cq_head.wrapping_sub(after).cast_signed() >= 0
        {
            self.results.pop_front();
            take(Reaped { result, min_ns: self.seen_ns.saturating_sub(result.time_ns) });
        }
        self.seen_ns = time_ns;
    }
}
