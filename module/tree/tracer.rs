// SPDX-License-Identifier: GPL-2.0-or-later

//! What the file tree does at the probe points.
//!
//! A handler first asks the [`Index`] whether the I/O may be watched, which takes no lock. If so it
//! reads the kernel's objects as a recording does, and gives what it finds to the [`Pairing`].

use super::index::Index;
use crate::{
    common::{
        abi::{Attribution, Begin, BioFlags, BioOp, CallKind, Completion, FileKey},
        hooks::{
            Memory, Ptr,
            attribution::{BioInfo, page_owner},
            layout as f,
            operands::{IterCall, Operands},
            probes::{self, Event as Probe, Group},
            types::{Bio, Inode, SuperBlock},
        },
        tree::{
            event::{Direction, Event, Level, Task},
            pairing::{self, Call, Entry, Full, Outer, Pairing, Sides, Sink},
            transfer::Transfer,
        },
    },
    sys::{
        capture::{KernelMemory, Trusted},
        fs,
        handlers::{Fired, Handlers, IterEntry},
        table::Table,
    },
};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

const TRANSFER_SLOTS: usize = 32 << 10;
const OUTER_CALL_SLOTS: usize = 16 << 10;

/// A direct call's bios are those for the devices of its superblock.
type OuterCall = Outer<Ptr<SuperBlock>>;

pub(crate) struct Tracer {
    pub(crate) index: Index,
    transfers: Table<Transfer>,
    outer_calls: Table<OuterCall>,
    missed: Atomic<u64>,
}

impl Tracer {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            index: Index::new()?,
            transfers: Table::new(TRANSFER_SLOTS)?,
            outer_calls: Table::new(OUTER_CALL_SLOTS)?,
            missed: Atomic::new(0),
        })
    }

    /// The events that could not be followed.
    pub(crate) fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }

    #[inline(always)]
    fn pairing(&self) -> Pairing<&Table<Transfer>, &Table<OuterCall>, &Self> {
        Pairing { transfers: &self.transfers, outer_calls: &self.outer_calls, sink: self }
    }

    /// One side of a splice or copy is entered.
    fn enter_side(&self, kind: CallKind, frame: u64, side: &Operands) -> Option<Call> {
        let m = KernelMemory::default();
        let inode = m.read(side.file, f::F_INODE).address();
        if !self.index.may_want(inode) {
            return None;
        }
        let Operands { flags, offset, length, .. } = *side;
        let begin = Begin { frame, kind, flags, offset, length, ..begin_on(inode) };
        // It never counts as direct, because the calls inside it that are direct are seen.
        let entry = Entry::new(m.now(), &begin, Completion::Synchronous, || Ptr::NULL);
        Some(self.pairing().enter(entry))
    }

    /// A bio is submitted that may be a watched file's.
    fn attribute(&self, bio: Trusted<'_, Bio>) -> Option<()> {
        let m = KernelMemory::default();
        let info = BioInfo::read(m, bio, BioInfo::target(m, bio)?)?;
        let direction = if info.op == BioOp::Write { Direction::Write } else { Direction::Read };
        let (thread, owner) = (m.thread(), page_owner(m, bio, &info));
        let event = || Event {
            time_ns: m.now(),
            direction,
            address: m.load(bio, f::BI_SECTOR),
            size: info.size.into(),
            level: Level::Blk,
            task: Task::new(thread, m.comm(m.current())),
        };
        match owner.attribution? {
            Attribution::File => self.index.deliver(owner.inode.address(), &event()),
            Attribution::Call => {
                let nowait = BioInfo::flags(m, bio).contains(BioFlags::NOWAIT);
                let is_for = |&superblock: &_| is_device_of(&info, superblock);
                self.pairing().direct_bio(thread, direction, nowait, is_for, event);
            }
            Attribution::Filesystem | Attribution::Device => {}
        }
        Some(())
    }

    /// Gives `None` if there is nothing to do.
    #[inline(always)]
    fn handle(&self, fired: &Fired<'_>) -> Option<()> {
        let m = KernelMemory::default();
        match fired.event() {
            Probe::BioSubmitted => {
                let bio = fired.trusted(0)?;
                if self.index.may_want(fs::presumed_host(bio)?)
                    || self.outer_calls.may_contain(m.thread().0)
                {
                    self.attribute(bio);
                }
            }
            Probe::AttemptCompleted | Probe::CallCompleted => {
                let (kiocb, result) = (fired.trusted(0)?, fired.word(1) as i64);
                let address = m.address(kiocb).address();
                if self.transfers.may_contain(address) {
                    self.pairing().complete(address, result, m.load(kiocb, f::KI_POS));
                }
            }
            // A read's or write's kiocb is the first thing in its request.
            Probe::ResultPosted if self.transfers.may_contain(fired.word(1)) => {
                self.pairing().posted(fired.word(1));
            }
            Probe::CopiedUp => {
                let overlay = m.address(fired.trusted::<Inode>(0)?).address();
                let upper = m.load(fired.trusted(1)?, f::D_INODE).address();
                if let Err(Full) = self.index.add_layer(overlay, upper) {
                    self.missed.add(1, Relaxed);
                }
            }
            Probe::InodeFreed => self.index.forget(fired.word(0)),
            _ => {}
        }
        Some(())
    }
}

/// The running thread's call on an inode. A watched inode is pinned, so its address is its key.
#[inline(always)]
fn begin_on(inode: u64) -> Begin {
    let m = KernelMemory::default();
    let task = m.current();
    Begin {
        thread: m.thread_of(task),
        comm: m.comm(task),
        file: FileKey(inode),
        ..Begin::default()
    }
}

/// Whether a bio goes to a device that the filesystem has opened, rather than to one below it.
#[inline(always)]
fn is_device_of(bio: &BioInfo, superblock: Ptr<SuperBlock>) -> bool {
    let m = KernelMemory::default();
    let is_holder = |field| !bio.holder.is_null() && bio.holder == m.read(superblock, field);
    bio.holder == superblock.cast()
        || bio.device == m.read(superblock, f::S_DEV)
        || is_holder(f::S_FS_INFO)
        || is_holder(f::S_TYPE)
}

impl Handlers for Tracer {
    type Call = Sides;

    fn wants(&self, group: Group) -> bool {
        matches!(group, Group::Always | Group::Overlay)
    }

    #[inline(always)]
    fn on_iter<'a>(&'a self, entry: &IterEntry<'a, Self>) -> Option<Self::Call> {
        let m = KernelMemory::default();
        let call = IterCall::new(m, entry.kiocb, entry.iter)?;
        let inode = m.load(call.file, f::F_INODE).address();
        if !self.index.may_want(inode) || !entry.is_operation_of(call.file) {
            return None;
        }
        let begin = Begin {
            frame: entry.frame,
            kind: entry.kind(),
            flags: call.flags(),
            other: m.address(call.kiocb).address(),
            offset: call.offset(),
            length: call.length(),
            ..begin_on(inode)
        };
        let superblock = || m.load(call.inode, f::I_SB);
        let entry = Entry::new(m.now(), &begin, entry.classify(call.callback()), superblock);
        Sides::new(Some(self.pairing().enter(entry)), None)
    }

    fn on_call(
        &self,
        kind: CallKind,
        frame: u64,
        argument: impl Fn(usize) -> u64,
    ) -> Option<Self::Call> {
        if !kind.is_range() {
            return None;
        }
        let operands = probes::operands(KernelMemory::default(), kind, &argument)?;
        let first = self.enter_side(kind, frame, &operands);
        let is_copy = matches!(kind, CallKind::Copy | CallKind::Remap);
        let second =
            is_copy.then(|| self.enter_side(kind, frame, &operands.second_side())).flatten();
        Sides::new(first, second)
    }

    #[inline(always)]
    fn on_return(&self, sides: &Self::Call, result: i64, position: u64) {
        sides.for_each(
            #[inline(always)]
            |call| self.pairing().exit(call, result, position),
        );
    }

    #[inline(always)]
    fn on_event<'a>(&'a self, fired: &Fired<'a>) {
        self.handle(fired);
    }
}

impl Sink for &Tracer {
    #[inline(always)]
    fn deliver(&mut self, inode: u64, event: &Event) {
        self.index.deliver(inode, event);
    }

    fn miss(&mut self, events: u64) {
        self.missed.add(events, Relaxed);
    }
}

impl<V: Unpin> pairing::Table<V> for &Table<V> {
    #[inline(always)]
    fn insert(&mut self, key: u64, value: V) -> Result<(), Full> {
        Table::insert(self, key, value)
    }

    #[inline(always)]
    fn visit(&mut self, key: u64, visitor: impl FnMut(&mut Option<V>)) {
        Table::visit(self, key, visitor);
    }
}
