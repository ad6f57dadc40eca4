//! Turns the hooks' records into the inputs of the [`Pairing`], and keeps its tables.

use iotracer_common::{
    abi::{
        Attribution, Begin, Bio, BioFlags, BioOp, Complete, Completion, FileKey, PidTgid, Posted,
        Record, Return,
    },
    tree::{
        event::{Direction, Event, Level, Task},
        pairing::{Entry, Full, Outer, Pairing, Sink, Table},
        shadow_stack::{OpenCall, ShadowStack},
        transfer::Transfer,
    },
};
use rustc_hash::FxHashMap;
use std::ops::{Deref, DerefMut};

/// Threads that are in no call are forgotten when there are so many.
const IDLE_THREADS: usize = 4096;

/// Where the events go.
pub(super) trait Logs {
    /// An event of the file with that key.
    fn deliver(&mut self, file: FileKey, event: &Event);
    /// The bios of `layer` are also those of the file `overlay`.
    fn add_layer(&mut self, layer: FileKey, overlay: FileKey);
    fn inode_freed(&mut self, file: FileKey);
    /// What a record's `callback` means.
    fn classify(&mut self, callback: u64, time_ns: u64) -> Completion;
}

#[derive(Default)]
pub(super) struct Tracer {
    threads: FxHashMap<PidTgid, Thread>,
    transfers: Transfers,
    /// The events that could not be followed.
    pub missed: u64,
    /// Some call may have helpers that have not been counted.
    has_helpers: bool,
}

#[derive(Default)]
struct Thread {
    stack: Stack,
    outer_calls: OuterCalls,
}

#[derive(Default)]
struct Stack(Vec<OpenCall>);

/// Those of one thread. They need no devices, because the hooks pass on only a watched one's bios.
#[derive(Default)]
struct OuterCalls(Vec<Option<Outer<()>>>);

#[derive(Default)]
struct Transfers(FxHashMap<u64, Option<Transfer>>);

struct Output<'a, L> {
    logs: &'a mut L,
    missed: &'a mut u64,
}

impl Tracer {
    pub(super) fn take(&mut self, logs: &mut impl Logs, time_ns: u64, record: Record) {
        match record {
            // The opens on an overlay are hooked only for the `File` records that they cause.
            Record::Begin(begin) if begin.kind.is_iter() || begin.kind.is_range() => {
                self.begin(logs, time_ns, &begin);
            }
            Record::Return(Return { thread, frame, result, position }) => {
                let (stack, mut pairing) = self.in_thread(thread, logs);
                stack.exit(&mut pairing, frame, result.cast_signed(), position);
            }
            Record::Complete(Complete { kiocb, result, position }) => {
                self.in_no_thread(logs).complete(kiocb, result, position);
            }
            Record::Posted(Posted { kiocb }) => self.in_no_thread(logs).posted(kiocb),
            Record::Bio(bio) => self.bio(logs, time_ns, &bio),
            Record::File(file) if !file.overlay.is_none() => {
                logs.add_layer(file.file, file.overlay);
            }
            Record::Freed(freed) => logs.inode_freed(freed.file),
            _ => {}
        }
    }

    /// Counts the helpers of the open calls as missed, if any return has been lost.
    pub(super) fn count_helpers(&mut self, is_any_lost: impl FnOnce() -> bool) {
        if self.has_helpers && is_any_lost() {
            self.missed += self.threads.values_mut().map(|t| t.stack.take_helpers()).sum::<u64>();
        }
        self.has_helpers = false;
    }

    fn begin(&mut self, logs: &mut impl Logs, time_ns: u64, begin: &Begin) {
        let entry = Entry::new(time_ns, begin, logs.classify(begin.callback, time_ns), || ());
        let (stack, mut pairing) = self.in_thread(begin.thread, logs);
        self.has_helpers |= stack.enter(&mut pairing, begin, entry);
    }

    fn bio(&mut self, logs: &mut impl Logs, time_ns: u64, bio: &Bio) {
        let event = Event {
            time_ns,
            direction: if bio.op == BioOp::Write { Direction::Write } else { Direction::Read },
            address: bio.sector,
            size: bio.size,
            level: Level::Blk,
            task: Task::new(bio.thread, bio.comm),
        };
        if bio.attribution == Attribution::File {
            return logs.deliver(bio.file, &event);
        }
        let nowait = bio.flags.contains(BioFlags::NOWAIT);
        let (_, mut pairing) = self.in_thread(bio.thread, logs);
        // The hooks saw the thread in a watched call, so the entry of that was lost.
        if !pairing.direct_bio(bio.thread, event.direction, nowait, |()| true, || event) {
            self.missed += 1;
        }
    }

    /// A thread's shadow stack, and the machine for what that thread does.
    fn in_thread<'a, L>(
        &'a mut self,
        thread: PidTgid,
        logs: &'a mut L,
    ) -> (&'a mut Stack, Pairing<&'a mut Transfers, &'a mut OuterCalls, Output<'a, L>>) {
        let Self { threads, transfers, missed, .. } = self;
        if threads.len() >= IDLE_THREADS && threads.len() == threads.capacity() {
            threads.retain(|_, thread| !thread.stack.is_empty());
        }
        let Thread { stack, outer_calls } = threads.entry(thread).or_default();
        (stack, Pairing { transfers, outer_calls, sink: Output { logs, missed } })
    }

    /// The machine for the inputs that concern only a kiocb.
    fn in_no_thread<'a, L>(
        &'a mut self,
        logs: &'a mut L,
    ) -> Pairing<&'a mut Transfers, (), Output<'a, L>> {
        let Self { transfers, missed, .. } = self;
        Pairing { transfers, outer_calls: (), sink: Output { logs, missed } }
    }
}

impl<L: Logs> Sink for Output<'_, L> {
    fn deliver(&mut self, file: u64, event: &Event) {
        self.logs.deliver(FileKey(file), event);
    }

    fn miss(&mut self, events: u64) {
        *self.missed += events;
    }
}

impl Table<Transfer> for &mut Transfers {
    fn insert(&mut self, kiocb: u64, transfer: Transfer) -> Result<(), Full> {
        self.0.insert(kiocb, Some(transfer));
        Ok(())
    }

    fn visit(&mut self, kiocb: u64, mut visitor: impl FnMut(&mut Option<Transfer>)) {
        let Some(slot) = self.0.get_mut(&kiocb) else { return };
        visitor(slot);
        if slot.is_none() {
            self.0.remove(&kiocb);
        }
    }
}

impl Table<Outer<()>> for &mut OuterCalls {
    fn insert(&mut self, _thread: u64, call: Outer<()>) -> Result<(), Full> {
        self.0.push(Some(call));
        Ok(())
    }

    fn visit(&mut self, _thread: u64, visitor: impl FnMut(&mut Option<Outer<()>>)) {
        self.0.iter_mut().for_each(visitor);
        self.0.retain(Option::is_some);
    }
}

impl ShadowStack for Stack {
    fn push(&mut self, call: OpenCall) {
        self.0.push(call);
    }

    fn pop(&mut self) -> Option<OpenCall> {
        self.0.pop()
    }
}

impl Deref for Stack {
    type Target = [OpenCall];

    fn deref(&self) -> &[OpenCall] {
        &self.0
    }
}

impl DerefMut for Stack {
    fn deref_mut(&mut self) -> &mut [OpenCall] {
        &mut self.0
    }
}
