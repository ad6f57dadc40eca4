//! The VFS level: pairing each call's beginning with its end.

use super::{
    Linker, World,
    fields::{op_of, set_error, set_range},
    flags,
    output::{Link, Output},
    transfers::Pending,
};
use iotracer_common::{
    capture::sites::Site,
    event::{Direction, Task},
    raw::{Begin, Complete, Landmark, Return, call, callback, halves, landmark},
    transfer::{Attempt, QUEUED, Transfer},
};
use iotracer_trace::{Field, Level, Op, Sink};

// The results of a fault's stages.
const VM_FAULT_ERROR: u32 = 0x873;
const VM_FAULT_NOPAGE: u32 = 0x100;
const VM_FAULT_RETRY: u32 = 0x400;
/// A fault whose next stage has not come by now has none.
const FAULT_PATIENCE_NS: u64 = 100_000_000;

/// A bio's vector and position in it, and its offset in the file.
type LastBio = ((u64, u64), u64);

/// A call that a thread is in.
#[derive(Clone, Copy)]
pub(super) struct Call {
    frame: u64,
    pub site: Site,
    bits: u32,
    detail: u32,
    handle: u64,
    /// The kiocb by which its transfer is found in [`Linker::transfers`], or 0.
    pub kiocb: u64,
    /// It makes no event of its own.
    pub silent: bool,
    pub access: Access,
    /// The offset of a direct call's next bio, and the last one.
    pub cursor: (u64, Option<LastBio>),
}

/// What a call, or all the attempts of a request, do to a file.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub link: Link,
    /// The key of the file that the user sees.
    pub file: u64,
    pub offset: u64,
    pub length: u64,
    pub time_ns: u64,
    pub pid: u32,
    pub writes: bool,
    pub direct: bool,
    /// A page was not in the cache.
    pub missed: bool,
    /// The device was read for it in a way that shows no file.
    pub read_blindly: bool,
}

/// A fault whose next stage may be still to come.
#[derive(Clone, Copy)]
pub(super) struct Fault {
    access: Access,
    since_ns: u64,
}

/// A sync in progress.
pub(super) struct Sync {
    thread: u64,
    frame: u64,
    pub link: Link,
    pub file: u64,
    pub device: u32,
    pub awaits_journal: bool,
}

impl Call {
    pub(super) fn is_fault(&self) -> bool {
        matches!(self.site, Site::MapPages | Site::Fault | Site::MakeWritable)
    }

    pub(super) fn is_range(&self) -> bool {
        is_range(self.site)
    }

    pub(super) fn moves_data(&self) -> bool {
        self.site as u8 <= Site::Remap as u8
    }
}

fn is_range(site: Site) -> bool {
    matches!(site, Site::SpliceRead | Site::SpliceWrite | Site::Copy | Site::Remap)
}

impl Fault {
    pub(super) fn release(self, out: &mut Output<impl Sink>) {
        out.release(self.access.link);
    }

    pub(super) fn is_over(&self, now_ns: u64) -> bool {
        now_ns > self.since_ns + FAULT_PATIENCE_NS
    }
}

impl<S: Sink, W: World> Linker<S, W> {
    #[inline(always)]
    pub(super) fn begin_call(&mut self, time_ns: u64, begin: &Begin) {
        let Some(site) = Site::of(begin.call) else { return };
        let (detail, bits) = halves(begin.call);
        let thread = self.threads.get(begin.thread);
        thread.describe(
            [begin.comm_start, begin.comm_end, begin.cgroup],
            &mut self.out,
            &mut self.world,
        );
        thread.followed = true;
        let op = op_of(site, begin);
        let mut call = Call {
            frame: begin.frame,
            site,
            bits,
            detail,
            handle: begin.handle,
            kiocb: 0,
            silent: false,
            cursor: (begin.offset, None),
            access: Access {
                link: thread.context(),
                file: begin.file,
                offset: begin.offset,
                length: begin.length,
                time_ns,
                pid: thread.pid(),
                writes: op == Op::Write,
                direct: bits & call::DIRECT != 0,
                missed: false,
                read_blindly: false,
            },
        };
        let (task, is_plain) = (thread.task, thread.calls.is_empty() && thread.fault.is_none());
        let mut name = self.files.get(begin.file).map(|file| (file.name, file.overlay));
        let is_ordinary = is_plain && begin.callback == 0 && site as u8 <= Site::Write as u8;
        let mut attempt = None;
        if !is_ordinary || name.is_none_or(|(_, overlay)| overlay != 0) {
            match self.place_call(&mut call, begin, &mut attempt) {
                Some(own) => name = Some((own, 0)),
                None => {
                    if site != Site::Close {
                        self.push_call(begin.thread, call);
                    }
                    return;
                }
            }
        }

        let handle = (begin.handle != 0)
            .then(|| self.files.handle(begin.handle, begin.file, site == Site::Open));
        let text = flags::of_call(site, bits, detail)
            .map(|kept| self.out.derived((site as u8, kept), || flags::describe_call(site, kept)));
        let moved_to = matches!(site, Site::Rename | Site::Link)
            .then(|| self.files.name_at(begin.other, Some(begin.file), &mut self.out))
            .flatten();
        let above = match call.moves_data() {
            true => self.out.sample(call.access.link),
            false => call.access.link,
        };
        let link = self.out.begin(time_ns, (Level::Vfs, op), above, |event| {
            event.set(Field::Task, task);
            event.set_some(Field::File, name.map(|(name, _)| name));
            event.set_some(Field::Handle, handle);
            event.set_some(Field::Flags, text);
            event.set_some(Field::NewFile, moved_to);
            set_range(event, site, begin);
        });
        call.access.link = link;
        if site == Site::Close {
            self.files.close(begin.handle);
            return self.out.release(link);
        }
        if let Some(attempt) = attempt {
            let (transfer, syncs) = (Transfer::new(attempt), bits & call::DSYNC != 0);
            let pending = Pending {
                transfer,
                access: call.access,
                syncs,
                last_nowait: (0, 0),
                result: QUEUED,
            };
            if let Some(abandoned) = self.transfers.insert(call.kiocb, pending) {
                self.finish_transfer(&abandoned, None);
            }
        }
        self.push_call(begin.thread, call);
    }

    #[inline(always)]
    fn push_call(&mut self, thread: u64, call: Call) {
        if matches!(call.site, Site::Sync | Site::SyncRange) {
            let Access { link, file, .. } = call.access;
            let device = self.files.get(file).map_or(0, |file| file.device);
            self.syncs.push(Sync {
                thread,
                frame: call.frame,
                link,
                file,
                device,
                awaits_journal: false,
            });
        }
        self.threads.get(thread).calls.push(call);
    }

    /// Fits a call in with what its thread and its kiocb are in the middle of. Returns the number of
    /// its file's name if it is an event of its own, and then `attempt` is set if it has a kiocb.
    #[inline(never)]
    fn place_call(
        &mut self,
        call: &mut Call,
        begin: &Begin,
        attempt: &mut Option<Attempt>,
    ) -> Option<u64> {
        // A call that is not further up the stack has returned unseen. A copy's sides are level.
        let is_second = call.is_range() && call.access.writes;
        let is_over = |outer: &mut Call| {
            let is_source = is_second && outer.is_range() && !outer.access.writes;
            outer.frame < begin.frame || (outer.frame == begin.frame && !is_source)
        };
        while call.site != Site::Close
            && let Some(unseen) = self.threads.get(begin.thread).calls.pop_if(is_over)
        {
            self.abandon_call(begin.thread, &unseen);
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
                _ => return silence(call, outer.access.link),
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

        let completion = self.world.classify(begin.callback, call.access.time_ns);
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

    fn abandon_call(&mut self, thread: u64, call: &Call) {
        self.syncs.retain(|sync| (sync.thread, sync.frame) != (thread, call.frame));
        if call.kiocb == 0 {
            self.out.give_up(call.access.link);
        }
    }

    #[inline(always)]
    pub(super) fn end_call(&mut self, time_ns: u64, returned: &Return) {
        let Return { thread, frame, result, position } = *returned;
        let result = result.cast_signed();
        while let Some(call) = self.threads.get(thread).calls.pop_if(|call| call.frame <= frame) {
            if call.frame != frame {
                self.abandon_call(thread, &call);
            } else if !call.moves_data() || call.kiocb != 0 || call.silent || result == QUEUED {
                self.end_other_call(time_ns, returned, &call);
            } else {
                let mut access = call.access;
                if access.writes && call.bits & call::APPEND != 0 && result > 0 {
                    access.offset = position.wrapping_sub(result.unsigned_abs());
                }
                if result < 0 && access.direct {
                    self.withdraw_refused(access.link, self.last_nowait, result);
                }
                self.finish_access(&access, result, time_ns);
            }
        }
    }

    #[inline(never)]
    fn end_other_call(&mut self, time_ns: u64, returned: &Return, call: &Call) {
        let (result, link) = (returned.result.cast_signed(), call.access.link);
        if matches!(call.site, Site::Sync | Site::SyncRange) {
            self.syncs.retain(|sync| (sync.thread, sync.frame) != (returned.thread, call.frame));
        }
        if call.kiocb != 0 {
            self.note_attempt(call.kiocb, result == QUEUED);
            if let Some(pending) =
                self.transfers.get_mut(&call.kiocb).filter(|p| p.access.link == link)
            {
                pending.access.missed |= call.access.missed;
                pending.access.read_blindly |= call.access.read_blindly;
                if result != QUEUED {
                    self.end_attempt(
                        time_ns,
                        &Complete {
                            kiocb: call.kiocb,
                            result: returned.result,
                            position: returned.position,
                        },
                    );
                }
            }
            return;
        }
        match call.site {
            _ if call.silent => {}
            _ if call.moves_data() => self.out.give_up(link),
            _ if call.is_fault() => self.end_fault_stage(time_ns, returned, call),
            Site::Seek if result >= 0 => {
                self.out.end(link, time_ns, |event| event.set(Field::Offset, returned.result));
            }
            _ => {
                // These return an `int`, so the upper half of the register means nothing.
                let result = i64::from(result as i32);
                if call.site == Site::Open && result < 0 {
                    self.files.close(call.handle);
                }
                self.out.end(link, time_ns, |event| set_error(event, result));
            }
        }
    }

    fn end_fault_stage(&mut self, time_ns: u64, returned: &Return, call: &Call) {
        let (result, access) = (returned.result as u32, call.access);
        let failed = result & VM_FAULT_ERROR != 0;
        self.out.update(access.link, time_ns, |event| {
            event.set_some(Field::Errno, failed.then_some(libc::EFAULT.unsigned_abs()));
        });
        let goes_on = match call.site {
            Site::MapPages => result & VM_FAULT_NOPAGE == 0,
            Site::Fault => result & VM_FAULT_RETRY != 0 || call.detail & flags::FAULT_WRITE != 0,
            _ => false,
        };
        if call.site == Site::MakeWritable && !failed {
            self.note_writer(&access, access.length);
        }
        if goes_on && !failed {
            self.threads.get(returned.thread).fault = Some(Fault { access, since_ns: time_ns });
        } else {
            self.out.release(access.link);
        }
    }

    pub(super) fn pass_landmark(&mut self, passed: &Landmark) {
        let calls = &mut self.threads.get(passed.thread).calls;
        match passed.landmark {
            landmark::CACHE_MISS => {
                let file = self.files.outer(passed.value);
                let reads = calls.iter_mut().filter(|call| Some(call.access.file) == file);
                reads.for_each(|call| call.access.missed = true);
            }
            landmark::DIRECT_BIO => {
                calls.iter_mut().for_each(|call| call.cursor = (passed.value, None))
            }
            _ => {
                let own = self.syncs.iter_mut().filter(|sync| sync.thread == passed.thread);
                own.for_each(|sync| sync.awaits_journal = true);
            }
        }
    }
}
