//! The way through the stages of who holds the lock on a file that a call waits for.

use crate::{Correlator, Resolver};
use iotracer_common::abi::{Lock, LockKind, LockStep, PidTgid, TaskComm};
use iotracer_trace::Sink;

impl<S: Sink, R: Resolver> Correlator<S, R> {
    /// A thread's request has been queued behind a lock of the process `pid`. The call is blamed on
    /// the first such process, and each of its waits on the latest.
    #[inline(never)]
    pub(crate) fn await_file_lock(&mut self, time_ns: u64, thread: PidTgid, pid: u32) {
        let Self { resolver, threads, waits, emit, .. } = self;
        let holder = PidTgid::new(pid, pid);
        // It may have ended by now, so the name that its own calls have given is better.
        let known = threads.get(holder).task.comm();
        let calls = threads.get(thread).calls.calls();
        let Some(call) = calls.iter().find(|call| call.kind.is_lock()) else { return };
        let comm = known.unwrap_or_else(|| TaskComm::new(&resolver.process_name(pid)));
        if emit.event(call.access.span).is_some_and(|event| event.blocker_id().is_none()) {
            let blocker = emit.definitions.blocker(holder, comm);
            emit.event(call.access.span).into_iter().for_each(|event| event.set_blocker(blocker));
        }
        if let Some(waits) = waits {
            let (step, kind, file) = (LockStep::Awaited, LockKind::Inode, call.access.file);
            // Each waiter may be behind another range's holder.
            let lock = thread.0;
            waits.step_lock(time_ns, &Lock { thread, step, kind, lock, file, holder, comm });
        }
    }

    /// A thread's call that takes a lock has returned.
    pub(crate) fn end_file_lock(&mut self, time_ns: u64, thread: PidTgid) {
        if let Some(waits) = &mut self.waits {
            waits.step_lock(time_ns, &Lock { thread, step: LockStep::Left, ..Lock::default() });
        }
    }
}
