//! Who has held the locks that calls wait for, and who has frozen each filesystem.

use crate::emit::Emitter;
use iotracer_common::abi::{FileKey, Lock, LockKind, PidTgid, TaskComm};
use iotracer_trace::{Sink, TaskId, WaitKind};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// So many of a lock's last holders are remembered.
const MAX_HOLDERS: usize = 64;
/// Likewise of filesystems that have been frozen.
const MAX_FROZEN: usize = 1 << 12;

/// A thread that may be to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Suspect {
    pub thread: PidTgid,
    pub comm: [u64; 2],
}

impl Suspect {
    pub(super) fn new(thread: PidTgid, TaskComm(comm): TaskComm) -> Self {
        Self { thread, comm }
    }

    pub(super) fn define(self, emit: &mut Emitter<impl Sink>) -> TaskId {
        emit.definitions.blocker(self.thread, TaskComm(self.comm))
    }
}

/// The lock that a thread is waiting for.
#[derive(Clone, Copy)]
pub(super) struct Awaited {
    key: u64,
    pub since_ns: u64,
    pub kind: WaitKind,
    /// The file that it is the lock of, if any.
    pub file: FileKey,
}

#[derive(Default)]
pub(super) struct Locks {
    /// By lock: since when each holder has had it, the latest last. Readers are not known.
    holders: FxHashMap<u64, VecDeque<(u64, Option<Suspect>)>>,
    /// By superblock.
    freezers: FxHashMap<u64, Suspect>,
}

fn holder(record: &Lock) -> Option<Suspect> {
    (record.holder.tid() != 0).then(|| Suspect::new(record.holder, record.comm))
}

impl Locks {
    /// A thread begins to wait.
    pub(super) fn begin(&mut self, time_ns: u64, record: &Lock) -> Awaited {
        let kind = match record.kind {
            LockKind::Inode => WaitKind::InodeLock,
            LockKind::Freeze => WaitKind::Freeze,
            LockKind::Other => WaitKind::Other,
        };
        if kind != WaitKind::Freeze {
            self.holders.entry(record.lock).or_default();
            self.note_holder(time_ns, record);
        }
        Awaited { key: record.lock, since_ns: time_ns, kind, file: record.file }
    }

    pub(super) fn note_holder(&mut self, time_ns: u64, record: &Lock) {
        let Some(holders) = self.holders.get_mut(&record.lock) else { return };
        if holders.back().is_none_or(|last| last.1 != holder(record)) {
            holders.drain(..holders.len().saturating_sub(MAX_HOLDERS));
            holders.push_back((time_ns, holder(record)));
        }
    }

    pub(super) fn note_freeze(&mut self, record: &Lock) {
        if self.freezers.len() == MAX_FROZEN {
            self.freezers.clear();
        }
        self.freezers.extend(holder(record).map(|freezer| (record.lock, freezer)));
    }

    /// Who has had a lock for most of a sleep, which `waker` has ended if it is over.
    ///
    /// A lock is handed on by its last holder, so that tells who has had it among readers, and
    /// whether a thread that never had to wait has taken it unseen.
    pub(super) fn blame(
        &self,
        awaited: Awaited,
        [start_ns, end_ns]: [u64; 2],
        waker: Option<Suspect>,
    ) -> Option<Suspect> {
        if awaited.kind == WaitKind::Freeze {
            return self.freezers.get(&awaited.key).copied();
        }
        let (mut held, mut until_ns) = (FxHashMap::<Suspect, u64>::default(), end_ns);
        let holders = self.holders.get(&awaited.key)?.iter().rev().filter(|turn| turn.0 < end_ns);
        for (index, &(since_ns, holder)) in holders.enumerate() {
            let holder = match (holder, waker.filter(|_| index == 0)) {
                (Some(holder), Some(waker)) => {
                    Some(holder).filter(|_| holder.thread == waker.thread)
                }
                (holder, waker) => holder.or(waker),
            };
            let since_ns = since_ns.max(start_ns).min(until_ns);
            holder
                .into_iter()
                .for_each(|holder| *held.entry(holder).or_default() += until_ns - since_ns);
            until_ns = since_ns;
        }
        held.into_iter().find(|&(_, ns)| 2 * ns > end_ns - start_ns).map(|(holder, _)| holder)
    }

    /// Forgets the locks that nobody waits for.
    pub(super) fn retain(&mut self, awaited: impl Iterator<Item = Awaited>) {
        let mut all = std::mem::take(&mut self.holders);
        self.holders.extend(awaited.filter_map(|awaited| all.remove_entry(&awaited.key)));
    }
}
