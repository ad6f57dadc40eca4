//! Calls inside other calls, and the stages and attempts that make up one event.

use super::{
    Correlator, Resolver,
    calls::{Call, Fault},
    output::Link,
    transfers::Pending,
};
use iotracer_common::{
    capture::sites::Site,
    event::{Direction, Task},
    raw::{Begin, call, callback},
    transfer::Attempt,
};
use iotracer_trace::Sink;

impl<S: Sink, W: Resolver> Correlator<S, W> {
    /// Fits a call in with what its thread and its kiocb are in the middle of. Returns the number of
    /// its file's name if it is an event of its own, and then `attempt` is set if it has a kiocb.
    #[inline(never)]
    pub(super) fn place_call(
        &mut self,
        call: &mut Call,
        begin: &Begin,
        attempt: &mut Option<Attempt>,
    ) -> Option<u64> {
        let is_over = |outer: &Call| outer.as_frame().is_over_by(&call.as_frame());
        let calls = &mut self.threads.get(begin.thread).calls;
        if let Some(first) = calls.iter().position(is_over).filter(|_| call.site != Site::Close) {
            for unseen in calls.split_off(first) {
                self.abandon_call(begin.thread, &unseen);
            }
        }
        call.access.file = self.files.outer(begin.file).unwrap_or(begin.file);
        let name = match call.site {
            Site::Mkdir => self.files.name_at(begin.file, None, &mut self.out),
            _ => self.files.get(call.access.file).map(|file| file.name),
        };
        let thread = self.threads.get(begin.thread);
        let silence = |call: &mut Call, link: Link| {
            (call.silent, call.access.link) = (true, link.inside());
            None
        };

        let earlier = thread.fault.take();
        let is_same = |fault: &Fault| {
            (fault.access.file, fault.access.offset) == (call.access.file, begin.offset)
        };
        match earlier {
            Some(fault) if call.is_fault() && is_same(&fault) => {
                call.access = fault.access;
                return None;
            }
            Some(fault) => fault.release(&mut self.out),
            None => {}
        }

        let is_below_overlay = call.access.file != begin.file;
        let is_twin = |outer: &&mut Call| {
            (outer.access.file, outer.access.writes) == (call.access.file, call.access.writes)
        };
        if call.is_fault() || call.site == Site::Close {
            if is_below_overlay && !call.is_fault() {
                return None;
            }
        } else if let Some(outer) = thread.calls.last().copied() {
            let range = thread.calls.iter_mut().filter(|outer| outer.is_range()).rfind(is_twin);
            match range {
                // The calls that carry a splice or a copy out are the events.
                Some(range)
                    if call.moves_data()
                        && !is_below_overlay
                        && (outer.is_range() || outer.silent) =>
                {
                    if !std::mem::replace(&mut range.silent, true) {
                        self.out.cancel(range.access.link);
                        range.access.link = call.access.link.inside();
                    }
                }
                _ if call.is_range() && outer.frame == call.frame => {}
                _ if call.moves_data() && outer.is_range() && !is_below_overlay => {}
                _ => {
                    thread.calls.iter_mut().for_each(|outer| outer.silenced += 1);
                    return silence(call, outer.access.link);
                }
            }
        } else if call.site == Site::Sync && call.bits & call::KERNEL_THREAD != 0 {
            // A worker finishes an asynchronous write that syncs.
            let is_partial = begin.length != i64::MAX as u64;
            let is_its = |p: &&Pending| p.syncs && p.access.file == call.access.file && is_partial;
            let writes = self.transfers.values().filter(is_its);
            if let Some(write) =
                writes.min_by_key(|p| (p.access.offset != begin.offset, p.access.time_ns))
            {
                return silence(call, write.access.link);
            }
        }
        let Some(name) = name else {
            self.out.missing += 1;
            return silence(call, Link::DROPPED);
        };

        let completion = self.resolver.completion(begin.callback, call.access.time_ns) as u64;
        if matches!(completion, callback::URING | callback::HOOKED) {
            let next = Attempt {
                inode: begin.file,
                time_ns: call.access.time_ns,
                task: Task::default(),
                direction: if call.access.writes { Direction::Write } else { Direction::Read },
                offset: begin.offset,
                requested: begin.length,
                appends: call.access.writes && call.bits & call::APPEND != 0,
                uring: completion == callback::URING,
            };
            call.kiocb = begin.other;
            let known =
                self.transfers.get(&call.kiocb).filter(|p| p.transfer.is_continued_by(&next));
            if let Some(pending) = known {
                call.access = pending.access;
                return None;
            }
            *attempt = Some(next);
        }
        if let Some(request) = self.adopt_call(call, begin, name) {
            call.access.link = request;
        }
        Some(name)
    }
}
