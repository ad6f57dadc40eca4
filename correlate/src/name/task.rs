//! What events call a thread.

use crate::{Resolver, emit::Emitter};
use iotracer_common::abi::{PidTgid, TaskComm};
use iotracer_trace::{Sink, TaskId};

/// What a thread's name says that it is for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum TaskKind {
    #[default]
    Other,
    /// One of ext4's journal threads.
    Journal,
}

/// A thread under its present name and cgroup.
#[derive(Default)]
pub(crate) struct Task {
    pub id: TaskId,
    pub kind: TaskKind,
    /// Its name passes the filter.
    pub is_wanted: bool,
    /// It has made a call, so the hooks follow its process.
    pub is_followed: bool,
    /// The name and cgroup that `id` was defined for.
    defined_for: Option<(TaskComm, u64)>,
}

impl Task {
    /// Brings it up to date with what a record says.
    #[inline(always)]
    pub(crate) fn update(
        &mut self,
        (thread, comm, cgroup): (PidTgid, TaskComm, u64),
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        // Every event passes here, so it has one branch for the three words.
        let differs = |(TaskComm(known), known_cgroup): (TaskComm, u64)| {
            (known[0] ^ comm.0[0]) | (known[1] ^ comm.0[1]) | (known_cgroup ^ cgroup) != 0
        };
        if self.defined_for.is_none_or(differs) {
            self.define(thread, comm, cgroup, resolver, emit);
        }
    }

    /// Its name, if a record has given that.
    pub(crate) fn comm(&self) -> Option<TaskComm> {
        self.defined_for.map(|(comm, _)| comm)
    }

    /// The id of its cgroup.
    pub(crate) fn cgroup(&self) -> u64 {
        self.defined_for.map_or(0, |(_, cgroup)| cgroup)
    }

    #[cold]
    fn define(
        &mut self,
        thread: PidTgid,
        comm: TaskComm,
        cgroup: u64,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        self.defined_for = Some((comm, cgroup));
        let comm: Vec<_> = comm.bytes().into_iter().take_while(|&byte| byte != 0).collect();
        self.is_wanted = emit.filter.wants_comm(&comm);
        self.kind = if comm.starts_with(b"jbd2/") { TaskKind::Journal } else { TaskKind::Other };
        let (pid, tid, cgroup) = (thread.tgid(), thread.tid(), resolver.cgroup(cgroup));
        self.id = emit.definitions.task(iotracer_trace::Task { pid, tid, comm, cgroup });
    }
}
