//! The table of threads. Each stage has its part of a thread, so that a record costs one lookup.

use crate::{
    emit::Span,
    lookup::Lookup,
    name::{Announcement, Task},
    pair::{CallStack, FunctionStack, Submitter},
};
use iotracer_common::abi::PidTgid;
use rustc_hash::FxHashMap;

/// Threads that are in the middle of nothing are evicted when there are so many.
const MAX_IDLE: usize = 1 << 13;
/// The id of the placeholders, one of which is always the first of all threads.
const NOBODY: PidTgid = PidTgid(u64::MAX);

#[derive(Default)]
pub(crate) struct Thread {
    pub id: PidTgid,
    pub calls: CallStack,
    pub lookup: Option<Lookup>,
    pub functions: FunctionStack,
    pub submitter: Submitter,
    pub task: Task,
    pub announcement: Announcement,
}

impl Thread {
    /// The parent of a call that the thread makes now: its io_uring request, or else its function.
    #[inline(always)]
    pub(crate) fn context(&self) -> Span {
        match self.submitter.request() {
            Some(request) if self.task.is_wanted => request,
            _ => self.function_context(),
        }
    }

    /// The parent of a request that the thread makes now.
    #[inline(always)]
    pub(crate) fn function_context(&self) -> Span {
        if self.task.is_wanted { self.functions.innermost() } else { Span::DROPPED }
    }
}

/// Most records are by the same thread as the one before, so that one is kept at hand.
#[expect(clippy::vec_box, reason = "a thread is swapped with `current` by its pointer")]
pub(crate) struct Threads {
    current: Box<Thread>,
    /// The index of `current` in `all`, where a placeholder is meanwhile.
    index: usize,
    all: Vec<Box<Thread>>,
    by_id: FxHashMap<PidTgid, usize>,
}

impl Default for Threads {
    fn default() -> Self {
        let placeholder = || Box::new(Thread { id: NOBODY, ..Thread::default() });
        let by_id = [(NOBODY, 0)].into_iter().collect();
        Self { current: placeholder(), index: 0, all: vec![placeholder()], by_id }
    }
}

impl Threads {
    #[inline(always)]
    pub(crate) fn get(&mut self, id: PidTgid) -> &mut Thread {
        if self.current.id != id {
            self.switch_to(id);
        }
        &mut self.current
    }

    #[inline(never)]
    fn switch_to(&mut self, id: PidTgid) {
        std::mem::swap(&mut self.current, &mut self.all[self.index]);
        self.index = *self.by_id.entry(id).or_insert_with(|| {
            self.all.push(Box::new(Thread { id, ..Thread::default() }));
            self.all.len() - 1
        });
        std::mem::swap(&mut self.current, &mut self.all[self.index]);
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.switch_to(NOBODY);
        self.all.iter_mut().map(|thread| &mut **thread)
    }

    pub(crate) fn evict_idle(&mut self) {
        if self.all.len() <= MAX_IDLE {
            return;
        }
        // A thread that is killed inside a function never returns from it.
        let has_room = self.all.len() <= 8 * MAX_IDLE;
        self.switch_to(NOBODY);
        self.all.retain(|thread| {
            let is_busy = !thread.calls.is_idle()
                || thread.lookup.is_some()
                || thread.announcement.has_begun();
            let is_above_calls = !thread.functions.is_empty() || thread.submitter.is_busy();
            thread.id == NOBODY || is_busy || (is_above_calls && has_room)
        });
        self.by_id = self.all.iter().enumerate().map(|(index, t)| (t.id, index)).collect();
    }
}
