//! The WAIT level: the stretches that a call has spent off the CPU.

use crate::{
    FileId, View,
    schema::{Slot, listed},
};
use std::ops::Deref;

listed! {
    /// What a call has waited for. A trace holds its name, so a later one may have others.
    #[non_exhaustive]
    pub WaitKind {
        /// A CPU, also under `cpu.max`.
        Runqueue = "runqueue",
        /// Its own bio, in the device.
        Device = "device",
        /// Its own bio, before the device.
        Queue = "queue",
        /// Its own bio, held by a cgroup's I/O controller.
        Throttle = "throttle",
        /// A commit, room in the log, or a buffer that a commit holds.
        Journal = "journal",
        /// Writeback, because too much is dirty.
        Dirty = "dirty",
        /// The file's or directory's lock.
        InodeLock = "inode-lock",
        /// A page that another task's I/O holds.
        Page = "page",
        /// A frozen filesystem.
        Freeze = "freeze",
        /// Memory.
        Reclaim = "reclaim",
        /// An NFS or FUSE server.
        Server = "server",
        /// Anything else.
        Other = "other",
    }
}

/// A stretch that its parent has spent off the CPU. It has that call's thread and file.
#[derive(Clone, Copy)]
pub struct Wait<'a>(pub(crate) View<'a>);

/// Who is to blame for a [`Wait`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blocker<'a> {
    /// The process.
    pub pid: u32,
    /// The name of its thread.
    pub comm: &'a [u8],
    /// The file whose lock it held, or that most of its traffic was on.
    pub file: Option<FileId>,
    /// What it read meanwhile, if its traffic is to blame.
    pub read_bytes: u64,
    /// What it wrote likewise.
    pub write_bytes: u64,
}

impl<'a> View<'a> {
    /// Who is to blame for a wait, unless that is the caller or not known. For a call that has
    /// waited for a lock on its file, it is who held that.
    pub fn blocker(self) -> Option<Blocker<'a>> {
        let (pid, _, comm) = self.names.thread(self.blocker_id()?)?;
        Some(Blocker {
            pid,
            comm,
            file: self.slot(Slot::BlockerFile).map(FileId),
            read_bytes: self.slot(Slot::BlockerRead).unwrap_or(0),
            write_bytes: self.slot(Slot::BlockerWritten).unwrap_or(0),
        })
    }
}

impl<'a> Deref for Wait<'a> {
    type Target = View<'a>;

    #[inline]
    fn deref(&self) -> &View<'a> {
        &self.0
    }
}

impl<'a> Wait<'a> {
    /// What exports call its level.
    pub const LEVEL: &'static str = "WAIT";

    /// What it was for. A kind that is not known here is [`WaitKind::Other`].
    pub fn kind(self) -> WaitKind {
        let is_it = |kind: &WaitKind| kind.name().as_bytes() == self.op_name();
        WaitKind::ALL.into_iter().find(is_it).unwrap_or(WaitKind::Other)
    }

    /// The kernel's function that chose to sleep.
    pub fn function(self) -> Option<&'a [u8]> {
        self.text_in(Slot::Function)
    }

    /// The cgroup's setting that has held the call back, such as `io.max of /db: 8:0 wbps=1048576`.
    pub fn limit(self) -> Option<&'a [u8]> {
        self.text_in(Slot::Limit)
    }
}
