//! The VFS level: pairing each call's beginning with its end.

use super::{
    Correlator, Resolver,
    fields::{op_of, set_error, set_range},
    flags,
    output::{Link, Output},
    threads::Thread,
    transfers::Pending,
};
use iotracer_common::{
    capture::sites::Site,
    frame::Frame,
    raw::{Begin, Complete, Landmark, Return, call, halves, landmark},
    transfer::{QUEUED, Transfer},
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
    pub frame: u64,
    pub site: Site,
    pub bits: u32,
    detail: u32,
    handle: u64,
    /// As in its record.
    pub other: u64,
    /// The kiocb by which its transfer is found in [`Correlator::transfers`], or 0.
    pub kiocb: u64,
    /// It makes no event of its own.
    pub silent: bool,
    /// The calls that were taken for parts of it. If it had returned unseen, they were not.
    pub silenced: u64,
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
    /// What was not in the cache may have come from where no bio of the file shows it: from the
    /// device, or from the inode.
    pub read_blindly: bool,
    /// Its thread has submitted a bio meanwhile.
    pub has_bios: bool,
}

/// A fault whose next stage may be still to come.
#[derive(Clone, Copy)]
pub(super) struct Fault {
    pub access: Access,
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
    #[inline(always)]
    fn new(site: Site, time_ns: u64, begin: &Begin, thread: &Thread) -> Self {
        let (detail, bits) = halves(begin.call);
        Self {
            frame: begin.frame,
            site,
            bits,
            detail,
            handle: begin.handle,
            other: begin.other,
            kiocb: 0,
            silent: false,
            silenced: 0,
            cursor: (begin.offset, None),
            access: Access {
                link: thread.context(),
                file: begin.file,
                offset: begin.offset,
                length: begin.length,
                time_ns,
                pid: thread.pid(),
                writes: op_of(site, begin) == Op::Write,
                direct: bits & call::DIRECT != 0,
                missed: false,
                read_blindly: false,
                has_bios: false,
            },
        }
    }

    pub(super) fn is_fault(&self) -> bool {
        matches!(self.site, Site::MapPages | Site::Fault | Site::MakeWritable)
    }

    pub(super) fn is_iter(&self) -> bool {
        self.site.is_iter()
    }

    pub(super) fn is_range(&self) -> bool {
        self.site.is_range()
    }

    pub(super) fn as_frame(&self) -> Frame {
        let Access { writes, file, .. } = self.access;
        Frame { address: self.frame, site: self.site, writes, file, kiocb: self.other }
    }

    pub(super) fn moves_data(&self) -> bool {
        self.site as u8 <= Site::Remap as u8
    }

    /// Whether it is a read or write whose event ends with its return.
    #[inline(always)]
    fn is_over_with(&self, returned: &Return) -> bool {
        let is_queued = returned.result.cast_signed() == QUEUED;
        self.moves_data() && self.kiocb == 0 && !self.silent && !is_queued
    }
}

/// Begins a call's event, given the numbers of its file's name, its handle and its new name.
#[inline(always)]
fn open_event(
    out: &mut Output<impl Sink>,
    call: &Call,
    begin: &Begin,
    task: u64,
    [name, handle, moved_to]: [Option<u64>; 3],
) -> Link {
    let &Call { site, bits, detail, access, .. } = call;
    let text = flags::of_call(site, bits, detail).map(
        #[inline(always)]
        |kept| out.derived((site as u8, kept), || flags::describe_call(site, kept)),
    );
    let above = if call.moves_data() { out.sample(access.link) } else { access.link };
    out.begin(
        access.time_ns,
        (Level::Vfs, op_of(site, begin)),
        above,
        #[inline(always)]
        |event| {
            event.set(Field::Task, task);
            event.set_some(Field::File, name);
            event.set_some(Field::Handle, handle);
            event.set_some(Field::Flags, text);
            event.set_some(Field::NewFile, moved_to);
            set_range(event, site, begin);
        },
    )
}

impl Fault {
    pub(super) fn release(self, out: &mut Output<impl Sink>) {
        out.release(self.access.link);
    }

    pub(super) fn is_over(&self, now_ns: u64) -> bool {
        now_ns > self.since_ns + FAULT_PATIENCE_NS
    }
}

impl<S: Sink, W: Resolver> Correlator<S, W> {
    #[inline(never)]
    pub(super) fn begin_call(&mut self, time_ns: u64, begin: &Begin) {
        let thread = self.threads.get(begin.thread);
        thread.describe(
            [begin.comm_start, begin.comm_end, begin.cgroup],
            &mut self.out,
            &mut self.resolver,
        );
        thread.followed = true;
        // Most calls are plain reads and writes of a file that is in use.
        let site = match begin.call as u8 {
            number if number == Site::Read as u8 => Site::Read,
            number if number == Site::Write as u8 => Site::Write,
            _ => return self.begin_other_call(time_ns, begin),
        };
        match self.files.in_use.get((begin.handle, begin.file)) {
            Some((name, handle)) if thread.is_outside_calls() && begin.callback == 0 => {
                let (mut call, task) = (Call::new(site, time_ns, begin, thread), thread.task);
                let numbers = [Some(name), Some(handle), None];
                call.access.link = open_event(&mut self.out, &call, begin, task, numbers);
                thread.calls.push(call);
            }
            _ => self.begin_other_call(time_ns, begin),
        }
    }

    #[inline(never)]
    fn begin_other_call(&mut self, time_ns: u64, begin: &Begin) {
        let Some(site) = Site::of(begin.call) else { return };
        let thread = self.threads.get(begin.thread);
        let (mut call, task) = (Call::new(site, time_ns, begin, thread), thread.task);
        let is_plain = call.is_iter() && thread.is_outside_calls() && begin.callback == 0;
        let own = self.files.get(begin.file).filter(|file| is_plain && file.overlay == 0);
        let (own, mut attempt) = (own.map(|file| file.name), None);
        let Some(name) = own.or_else(|| self.place_call(&mut call, begin, &mut attempt)) else {
            let calls = &self.threads.get(begin.thread).calls;
            if call.silent
                && begin.callback != 0
                && calls.iter().all(|outer| outer.other != begin.other)
                && let Some(stale) = self.transfers.remove(&begin.other)
            {
                self.finish_transfer(&stale, None);
            }
            if site != Site::Close {
                self.push_call(begin.thread, call);
            }
            return;
        };

        let handle = (begin.handle != 0)
            .then(|| self.files.handle(begin.handle, begin.file, site == Site::Open));
        if let Some(numbers) = own.zip(handle) {
            self.files.in_use.put((begin.handle, begin.file), numbers);
        }
        let moved_to = matches!(site, Site::Rename | Site::Link)
            .then(|| self.files.name_at(begin.other, Some(begin.file), &mut self.out))
            .flatten();
        let link = open_event(&mut self.out, &call, begin, task, [Some(name), handle, moved_to]);
        call.access.link = link;
        if matches!(site, Site::Truncate | Site::Fallocate) {
            self.files.get(call.access.file).into_iter().for_each(|file| file.is_resized = true);
        }
        if site == Site::Close {
            self.files.close(begin.handle);
            return self.out.release(link);
        }
        if let Some(attempt) = attempt {
            let (transfer, syncs) = (Transfer::new(attempt), call.bits & call::DSYNC != 0);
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

    pub(super) fn abandon_call(&mut self, thread: u64, call: &Call) {
        self.syncs.retain(|sync| (sync.thread, sync.frame) != (thread, call.frame));
        self.out.missing += call.silenced;
        if call.kiocb == 0 {
            self.out.give_up(call.access.link);
        }
    }

    #[inline(always)]
    pub(super) fn end_call(&mut self, time_ns: u64, returned: &Return) {
        let calls = &mut self.threads.get(returned.thread).calls;
        match &calls[..] {
            [call] if call.frame == returned.frame && call.is_over_with(returned) => {
                let (access, bits) = (call.access, call.bits);
                calls.clear();
                self.end_access(time_ns, returned, access, bits);
            }
            _ => self.end_calls(time_ns, returned),
        }
    }

    #[inline(never)]
    fn end_calls(&mut self, time_ns: u64, returned: &Return) {
        let Return { thread, frame, .. } = *returned;
        while let Some(call) = self.threads.get(thread).calls.pop_if(|call| call.frame <= frame) {
            if call.frame != frame {
                self.abandon_call(thread, &call);
            } else if call.is_over_with(returned) {
                self.end_access(time_ns, returned, call.access, call.bits);
            } else {
                self.end_other_call(time_ns, returned, &call);
            }
        }
    }

    #[inline(always)]
    fn end_access(&mut self, time_ns: u64, returned: &Return, mut access: Access, bits: u32) {
        let result = returned.result.cast_signed();
        if access.writes && bits & call::APPEND != 0 && result > 0 {
            access.offset = returned.position.wrapping_sub(returned.result);
        }
        if result < 0 && access.direct {
            self.withdraw_refused(access.link, self.last_nowait, result);
        }
        if result > 0
            && access.direct
            && access.writes
            && !access.has_bios
            && !access.link.dropped
            && let Some(file) = self.files.get(access.file).filter(|file| file.on_device)
        {
            self.gaps.writes_without_bios.add(1, &file.path);
        }
        self.finish_access(&access, result, time_ns);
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
        let thread = self.threads.get(passed.thread);
        match passed.landmark {
            landmark::CACHE_MISS | landmark::MAYBE_INLINE => {
                let file = self.files.outer(passed.value);
                for call in thread.calls.iter_mut().filter(|call| Some(call.access.file) == file) {
                    call.access.missed = true;
                    call.access.read_blindly |= passed.landmark == landmark::MAYBE_INLINE;
                }
            }
            landmark::OPERATIONS => thread.operations = passed.value,
            landmark::OTHER_NAMES => drop(self.gaps.other_names.insert(passed.value as u32)),
            _ => {
                let own = self.syncs.iter_mut().filter(|sync| sync.thread == passed.thread);
                own.for_each(|sync| sync.awaits_journal = true);
            }
        }
    }
}
