//! What is known of each thread, and what it is in the middle of.

use super::{
    MountPath, Resolver,
    calls::{Call, Fault},
    output::{Link, Output},
    uring::Submitter,
    user::Frame,
};
use iotracer_capture::comm;
use iotracer_common::raw::halves;
use iotracer_trace::{Definition, Sink, Task};
use rustc_hash::FxHashMap;

/// Threads that are in the middle of nothing are forgotten when there are so many.
const MOST_IDLE: usize = 1 << 13;
/// The id of the stand-ins, one of which is always the first of all threads.
const NOBODY: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Thread {
    /// The process and thread id.
    pub id: u64,
    /// The name and cgroup that `task` was defined for.
    described: [u64; 3],
    is_described: bool,
    pub task: u64,
    /// Its name passes the filter.
    pub admitted: bool,
    /// It has made a call, so its process is followed.
    pub followed: bool,
    /// It is one of ext4's journal threads.
    pub journals: bool,
    /// It is one of the kernel's workers.
    pub is_worker: bool,
    /// The innermost last.
    pub calls: Vec<Call>,
    pub fault: Option<Fault>,
    /// The functions that it is in, the innermost last.
    pub frames: Vec<Frame>,
    pub submitter: Submitter,
    /// The components of the path that it is announcing, the last first.
    pub path: Vec<Vec<u8>>,
    /// How many records those came in, and whether the last component goes on.
    pub path_records: (u32, bool),
    /// The path by which it has come to the file that it is announcing.
    pub view: Option<MountPath>,
    /// That file's operations, or 0.
    pub operations: u64,
}

/// Most records are by the same thread as the one before, so that is kept at hand.
#[expect(clippy::vec_box, reason = "a thread is swapped with `current` by its pointer")]
pub(super) struct Threads {
    current: Box<Thread>,
    /// The place of `current` in `all`, where a stand-in is meanwhile.
    place: usize,
    all: Vec<Box<Thread>>,
    by_id: FxHashMap<u64, usize>,
}

impl Default for Threads {
    fn default() -> Self {
        let stand_in = || Box::new(Thread { id: NOBODY, ..Thread::default() });
        let by_id = [(NOBODY, 0)].into_iter().collect();
        Self { current: stand_in(), place: 0, all: vec![stand_in()], by_id }
    }
}

impl Threads {
    #[inline(always)]
    pub(super) fn get(&mut self, id: u64) -> &mut Thread {
        if self.current.id != id {
            self.turn_to(id);
        }
        &mut self.current
    }

    #[inline(never)]
    fn turn_to(&mut self, id: u64) {
        std::mem::swap(&mut self.current, &mut self.all[self.place]);
        self.place = *self.by_id.entry(id).or_insert_with(|| {
            self.all.push(Box::new(Thread { id, ..Thread::default() }));
            self.all.len() - 1
        });
        std::mem::swap(&mut self.current, &mut self.all[self.place]);
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.turn_to(NOBODY);
        self.all.iter_mut().map(|thread| &mut **thread)
    }

    pub(super) fn forget_idle(&mut self) {
        if self.all.len() > MOST_IDLE {
            // A thread that is killed inside a function never returns from it.
            let is_full = self.all.len() > 8 * MOST_IDLE;
            self.turn_to(NOBODY);
            self.all.retain(|thread| {
                let is_busy = thread.id == NOBODY
                    || !thread.calls.is_empty()
                    || thread.fault.is_some()
                    || thread.path_records.0 != 0
                    || thread.view.is_some();
                is_busy || (!is_full && (!thread.frames.is_empty() || thread.submitter.is_busy()))
            });
            self.by_id = self.all.iter().enumerate().map(|(index, t)| (t.id, index)).collect();
        }
    }
}

impl Thread {
    /// Brings `task` up to date with a record's name and cgroup.
    #[inline(always)]
    pub(super) fn describe(
        &mut self,
        who: [u64; 3],
        out: &mut Output<impl Sink>,
        resolver: &mut impl Resolver,
    ) {
        if (0..3).any(|at| self.described[at] != who[at]) || !self.is_described {
            self.define(who, out, resolver);
        }
    }

    #[cold]
    fn define(&mut self, who: [u64; 3], out: &mut Output<impl Sink>, resolver: &mut impl Resolver) {
        let ((pid, tid), comm) = (halves(self.id), comm(who[0], who[1]).as_bytes().to_vec());
        self.admitted = out.filter.comms.is_empty() || out.filter.comms.contains(&comm);
        self.journals = comm.starts_with(b"jbd2/");
        self.is_worker = comm.starts_with(b"kworker/");
        self.task =
            out.define(Definition::Task(Task { pid, tid, comm, cgroup: resolver.cgroup(who[2]) }));
        (self.described, self.is_described) = (who, true);
    }

    #[inline(always)]
    pub(super) fn is_outside_calls(&self) -> bool {
        self.calls.is_empty() && self.fault.is_none()
    }

    pub(super) fn pid(&self) -> u32 {
        halves(self.id).0
    }

    /// What a call that this thread makes now is part of, if it is inside no other.
    #[inline]
    pub(super) fn context(&self) -> Link {
        match (self.submitter.request(), self.frames.last()) {
            _ if !self.admitted => Link::DROPPED,
            (Some(request), _) => request,
            (None, Some(frame)) => frame.link,
            (None, None) => Link::default(),
        }
    }
}
