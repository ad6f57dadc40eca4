// SPDX-License-Identifier: GPL-2.0-or-later

//! Turns what the hooks see into the events of the logs.

use super::index::Index;
use crate::{
    common::{
        hooks::kernel::BioOwner,
        tree::{
            event::{Direction, Event, Level, Task},
            transfer::{Attempt, Outcome, QUEUED, Transfer},
        },
    },
    sys::{
        self,
        hooks::{Completion, CompletionObserver, IterCall, Observer, RangeCall},
        io::{Bio, BioData, Devices, Inode, Kiocb},
        table::{Full, Table},
    },
};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

const TRANSFER_SLOTS: usize = 32 << 10;
const TASK_SLOTS: usize = 8 << 10;

pub(crate) struct Tracer {
    pub(crate) index: Index,
    /// By kiocb: the transfers that can outlast their call, or have a bio refused.
    transfers: Table<Transfer>,
    /// By task: the direct call that it is in.
    direct_calls: Table<DirectCall>,
    /// By task: the splices and copies that it is in.
    ranges: Table<Range>,
    missed: Atomic<u64>,
}

struct DirectCall {
    inode: u64,
    kiocb: u64,
    devices: Devices,
}

/// One file's side of a splice or copy. Some filesystems carry those out through their other
/// operations. Then the inner calls are the events, and take this out of the table.
struct Range {
    inode: u64,
    direction: Direction,
}

/// What is kept while a call runs.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Iter {
        attempt: Attempt,
        /// The key of its entry in `transfers`, if it has one.
        kiocb: Option<u64>,
        direct: bool,
    },
    Range {
        time_ns: u64,
        task: Task,
        /// The inode and offset of each side that is watched.
        source: Option<(u64, u64)>,
        target: Option<(u64, u64)>,
    },
}

impl Tracer {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            index: Index::new()?,
            transfers: Table::new(TRANSFER_SLOTS)?,
            direct_calls: Table::new(TASK_SLOTS)?,
            ranges: Table::new(TASK_SLOTS)?,
            missed: Atomic::new(0),
        })
    }

    /// The events that could not be followed.
    pub(crate) fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }

    fn miss(&self) {
        self.missed.add(1, Relaxed);
    }

    /// Whether an insertion succeeded. A failure is counted.
    fn inserted(&self, result: Result<(), Full>) -> bool {
        result.inspect_err(|Full| self.miss()).is_ok()
    }

    fn finish(&self, transfer: &Transfer) {
        if let Some(event) = transfer.event() {
            self.index.deliver(transfer.inode(), &event);
        }
    }

    /// Enters an attempt into `transfers`, as a new transfer or as part of the kiocb's last one.
    fn track(&self, kiocb: u64, attempt: &Attempt) -> bool {
        let mut continued = false;
        let mut abandoned = None;
        self.transfers.visit(kiocb, |entry| {
            abandoned = entry.take_if(|transfer| !transfer.is_continued_by(attempt));
            continued = entry.is_some();
        });
        if let Some(transfer) = &abandoned {
            self.finish(transfer);
        }
        continued || self.transfers.insert(kiocb, Transfer::new(*attempt)).is_ok()
    }

    fn end_attempt(&self, kiocb: u64, result: i64, position: u64) {
        let mut ended = None;
        self.transfers.visit(kiocb, |entry| {
            if let Some(transfer) = entry {
                let outcome = transfer.end_attempt(result, position);
                ended = Some((*transfer, outcome));
                entry.take_if(|_| outcome.finished);
            }
        });
        let Some((transfer, Outcome { bio, finished })) = &ended else { return };
        if let Some(bio) = bio {
            self.index.deliver(transfer.inode(), bio);
        }
        if *finished {
            self.finish(transfer);
        }
    }

    /// Takes out the running task's splice or copy on that side of `inode`.
    fn take_range(&self, inode: u64, direction: Direction) -> bool {
        let matches = |range: &Range| (range.inode, range.direction) == (inode, direction);
        self.ranges.take(sys::task_address(), matches).is_some()
    }

    fn direct_bio(&self, data: &BioData<'_>) {
        let mut owner = None;
        self.direct_calls.for_each(sys::task_address(), |call| {
            if data.bio().is_for(&call.devices) {
                owner = Some((call.inode, call.kiocb));
            }
        });
        let Some((inode, kiocb)) = owner else { return };
        let event = bio_event(data);
        let mut due = Some(event);
        if data.bio().is_nowait() {
            self.transfers.for_each(kiocb, |transfer| due = transfer.hold(event));
        }
        if let Some(event) = &due {
            self.index.deliver(inode, event);
        }
    }
}

fn bio_event(data: &BioData<'_>) -> Event {
    Event {
        time_ns: sys::monotonic_ns(),
        direction: data.direction(),
        address: data.bio().sector(),
        size: data.bio().size(),
        level: Level::Blk,
        task: sys::current_task(),
    }
}

impl CompletionObserver for Tracer {
    fn call_completes(&self, kiocb: &Kiocb, result: i64, _uring: bool) {
        if self.transfers.may_contain(kiocb.address()) {
            self.end_attempt(kiocb.address(), result, kiocb.position());
        }
    }
}

impl Observer for Tracer {
    type Call = Call;

    #[inline]
    fn iter_begins(&self, call: &IterCall<'_, Self>) -> Option<Call> {
        let IterCall { kiocb, direction, .. } = *call;
        let inode = kiocb.file().inode();
        if !self.index.may_want(inode.address()) {
            return None;
        }
        let completion = call.completion();
        let attempt = Attempt {
            inode: inode.address(),
            time_ns: sys::monotonic_ns(),
            task: sys::current_task(),
            direction,
            offset: kiocb.position(),
            requested: call.requested(),
            appends: direction == Direction::Write && kiocb.is_append(),
            uring: completion == Completion::Uring,
        };
        self.take_range(attempt.inode, direction);

        let needs_entry = match completion {
            Completion::Uring | Completion::Hooked => true,
            Completion::Synchronous => kiocb.is_direct() && kiocb.is_nowait(),
            Completion::Unseen => false,
        };
        let tracked = needs_entry && self.track(kiocb.address(), &attempt);
        let direct = kiocb.is_direct() && {
            let devices = inode.superblock().devices();
            let call = DirectCall { inode: attempt.inode, kiocb: kiocb.address(), devices };
            self.inserted(self.direct_calls.insert(sys::task_address(), call))
        };
        Some(Call::Iter { attempt, kiocb: tracked.then(|| kiocb.address()), direct })
    }

    fn range_begins(&self, call: &RangeCall<'_>) -> Option<Call> {
        let enter = |inode: &Inode, offset, direction| {
            let inode = Some(inode.address()).filter(|&inode| self.index.may_want(inode))?;
            self.take_range(inode, direction);
            self.inserted(self.ranges.insert(sys::task_address(), Range { inode, direction }))
                .then_some((inode, offset))
        };
        let source = call.source.and_then(|(file, at)| enter(file.inode(), at, Direction::Read));
        let target = call.target.and_then(|(file, at)| enter(file.inode(), at, Direction::Write));
        source.or(target)?;
        Some(Call::Range {
            time_ns: sys::monotonic_ns(),
            task: sys::current_task(),
            source,
            target,
        })
    }

    fn call_returns(&self, call: &Call, result: i64, position: u64) {
        match *call {
            Call::Iter { ref attempt, kiocb, direct } => {
                if direct {
                    self.direct_calls.take(sys::task_address(), |call| call.inode == attempt.inode);
                }
                match (kiocb, result) {
                    // The kiocb may belong to another call by now.
                    (Some(_), QUEUED) => {}
                    (Some(kiocb), _) => self.end_attempt(kiocb, result, position),
                    (None, QUEUED) => self.miss(),
                    (None, _) => {
                        let mut transfer = Transfer::new(*attempt);
                        transfer.end_attempt(result, position);
                        self.finish(&transfer);
                    }
                }
            }
            Call::Range { time_ns, task, source, target } => {
                for (side, direction) in [(source, Direction::Read), (target, Direction::Write)] {
                    let Some((inode, address)) = side else { continue };
                    if self.take_range(inode, direction) && result > 0 {
                        let (size, level) = (result.unsigned_abs(), Level::Vfs);
                        let event = Event { time_ns, direction, address, size, level, task };
                        self.index.deliver(inode, &event);
                    }
                }
            }
        }
    }

    fn uring_request_ends(&self, kiocb: u64) {
        if let Some(transfer) = &self.transfers.take(kiocb, |_| true) {
            self.finish(transfer);
        }
    }

    fn bio_submitted(&self, bio: &Bio) {
        let Some(data) = bio.data() else { return };
        match data.traits.owner() {
            BioOwner::Folio => {
                let Some(inode) = data.cached_file() else { return };
                if !bio.is_for(&inode.superblock().devices()) {
                    // A loop device reads straight into the cache of the filesystem above it.
                    self.direct_bio(&data);
                } else if self.index.may_want(inode.address()) {
                    self.index.deliver(inode.address(), &bio_event(&data));
                }
            }
            BioOwner::DirectCall => self.direct_bio(&data),
            BioOwner::Filesystem => {}
        }
    }

    fn copied_up(&self, overlay: &Inode, upper: &Inode) {
        self.inserted(self.index.add_layer(overlay.address(), upper.address()));
    }

    fn inode_freed(&self, inode: u64) {
        self.index.forget(inode);
    }
}
