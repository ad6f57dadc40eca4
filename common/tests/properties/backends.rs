//! Two ways to drive the pairing, as the module and the eBPF backend do, behind one set of inputs.

use iotracer_common::{
    abi::{Begin, CallFlags, CallKind, Completion, FileKey, PidTgid, TaskComm},
    tree::{
        event::{Comm, Direction, Event, Level, Task},
        pairing::{Call, Entry, Full, Outer, Pairing, Sides, Sink, Table},
        shadow_stack::{OpenCall, ShadowStack},
        transfer::Transfer,
    },
};
use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
};

pub(crate) const EIO: i64 = -5;
pub(crate) const EAGAIN: i64 = -11;

/// A call as a hook finds it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Io {
    pub thread: u32,
    pub frame: u64,
    pub file: u64,
    pub direction: Direction,
    pub offset: u64,
    pub length: u64,
    /// A splice or copy has none.
    pub kiocb: Option<u64>,
    pub completion: Completion,
    pub nowait: bool,
    pub appends: bool,
    /// The device of a direct call.
    pub device: Option<u8>,
}

/// A bio that a direct call submits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bio {
    pub thread: u32,
    pub direction: Direction,
    pub sector: u64,
    pub nowait: bool,
    pub device: u8,
}

/// What a hook sees.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Input {
    Enter(Io),
    /// The call, its result and the position.
    Exit(Io, i64, u64),
    /// The kiocb, its result and the position.
    Complete(u64, i64, u64),
    Posted(u64),
    Bio(Bio),
}

/// What the logs were given.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Logs {
    /// Each with its file. An event's time is the index of the input that it began with.
    pub events: Vec<(u64, Event)>,
    pub missed: u64,
}

/// A table with room for so many values, which it visits newest first.
pub(crate) struct Bounded<V>(Vec<(u64, Option<V>)>, usize);

#[derive(Default)]
struct Stack(Vec<OpenCall>);

/// Who gives a return its entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Returns {
    /// The kernel, as for the module.
    Paired,
    /// A shadow stack, as for the eBPF backend.
    Recorded,
}

pub(crate) struct Backend {
    pairing: Pairing<Bounded<Transfer>, Bounded<Outer<u8>>, Logs>,
    returns: Returns,
    /// By thread and frame: the data that the kernel would keep.
    paired: BTreeMap<(u32, u64), Vec<Call>>,
    stacks: BTreeMap<u32, Stack>,
    time_ns: u64,
    /// By thread: when its last call began.
    began_ns: BTreeMap<u32, u64>,
    /// The bios that no call was found for.
    pub orphans: u64,
}

impl Backend {
    pub(crate) fn new(returns: Returns) -> Self {
        Self::with_room(returns, usize::MAX, usize::MAX)
    }

    pub(crate) fn with_room(returns: Returns, transfers: usize, outer_calls: usize) -> Self {
        let pairing = Pairing {
            transfers: Bounded(Vec::new(), transfers),
            outer_calls: Bounded(Vec::new(), outer_calls),
            sink: Logs::default(),
        };
        let (paired, stacks, began_ns) = Default::default();
        Self { pairing, returns, paired, stacks, time_ns: 0, began_ns, orphans: 0 }
    }

    pub(crate) fn run(mut self, inputs: &[Input]) -> Self {
        for &input in inputs {
            self.take(input);
            self.time_ns += 1;
        }
        self
    }

    /// Lets the time of an input pass without it.
    pub(crate) fn skip(mut self) -> Self {
        self.time_ns += 1;
        self
    }

    pub(crate) fn logs(&self) -> &Logs {
        &self.pairing.sink
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.pairing.transfers.0.is_empty()
            && self.pairing.outer_calls.0.is_empty()
            && self.stacks.values().all(|stack| stack.is_empty())
    }

    pub(crate) fn take_helpers(&mut self) -> u64 {
        self.stacks.values_mut().map(ShadowStack::take_helpers).sum()
    }

    fn take(&mut self, input: Input) {
        let Self { pairing, paired, stacks, time_ns, began_ns, .. } = self;
        // A copy's target begins with its source.
        if let Input::Enter(io) = input {
            if !io.begin().flags.contains(CallFlags::TARGET) {
                began_ns.insert(io.thread, *time_ns);
            }
        }
        match (input, self.returns) {
            (Input::Enter(io), Returns::Paired) => {
                let call = pairing.enter(io.entry(began_ns[&io.thread]));
                paired.entry((io.thread, io.frame)).or_default().push(call);
            }
            (Input::Enter(io), Returns::Recorded) => {
                stacks.entry(io.thread).or_default().enter(
                    pairing,
                    &io.begin(),
                    io.entry(began_ns[&io.thread]),
                );
            }
            (Input::Exit(io, result, position), Returns::Paired) => {
                let mut calls = paired.remove(&(io.thread, io.frame)).unwrap().into_iter();
                let sides = Sides::new(calls.next(), calls.next()).unwrap();
                // A shadow stack gives them last first, and a log's order is not what is tested.
                let mut calls = Vec::new();
                sides.for_each(|call| calls.insert(0, *call));
                calls.iter().for_each(|call| pairing.exit(call, result, position));
            }
            (Input::Exit(io, result, position), Returns::Recorded) => {
                stacks.entry(io.thread).or_default().exit(pairing, io.frame, result, position);
            }
            (Input::Complete(kiocb, result, position), _) => {
                pairing.complete(kiocb, result, position);
            }
            (Input::Posted(kiocb), _) => pairing.posted(kiocb),
            (Input::Bio(bio), _) => {
                let Bio { thread, direction, nowait, device, .. } = bio;
                let (is_for, event) = (|own: &u8| *own == device, || bio.event(*time_ns));
                let is_owned = pairing.direct_bio(ids(thread), direction, nowait, is_for, event);
                self.orphans += u64::from(!is_owned);
            }
        }
    }
}

fn task(thread: u32) -> Task {
    Task { pid: thread, comm: Comm::parse(b"db").unwrap() }
}

/// Each thread is in a process of its own, whose id is not the thread's.
fn ids(thread: u32) -> PidTgid {
    PidTgid::new(thread, thread + 100)
}

impl Io {
    /// A buffered `pread`.
    pub(crate) const READ: Self = Self {
        thread: 1,
        frame: 1000,
        file: 4,
        direction: Direction::Read,
        offset: 8192,
        length: 100,
        kiocb: Some(80),
        completion: Completion::Synchronous,
        nowait: false,
        appends: false,
        device: None,
    };

    /// Its line in its file's log, if it began at that time and moved so much.
    pub(crate) fn line(&self, time_ns: u64, size: u64) -> (u64, Event) {
        let (direction, address, task) = (self.direction, self.offset, task(self.thread));
        (self.file, Event { time_ns, direction, address, size, level: Level::Vfs, task })
    }

    /// A bio of its own.
    pub(crate) fn bio(&self, sector: u64) -> Bio {
        let Self { thread, direction, nowait, .. } = *self;
        Bio { thread, direction, sector, nowait, device: self.device.unwrap_or(0) }
    }

    fn begin(&self) -> Begin {
        let writes = self.direction == Direction::Write;
        Begin {
            thread: ids(self.thread),
            frame: self.frame,
            kind: match (self.kiocb, writes) {
                (None, _) => CallKind::Copy,
                (_, false) => CallKind::Read,
                (_, true) => CallKind::Write,
            },
            flags: CallFlags::TARGET.when(writes && self.kiocb.is_none())
                | CallFlags::DIRECT.when(self.device.is_some())
                | CallFlags::NOWAIT.when(self.nowait)
                | CallFlags::APPEND.when(self.appends),
            file: FileKey(self.file),
            other: self.kiocb.unwrap_or(0),
            offset: self.offset,
            length: self.length,
            comm: TaskComm::new(b"db"),
            ..Begin::default()
        }
    }

    fn entry(&self, time_ns: u64) -> Entry<u8> {
        Entry::new(time_ns, &self.begin(), self.completion, || self.device.unwrap())
    }
}

impl Bio {
    pub(crate) fn event(&self, time_ns: u64) -> Event {
        let (direction, address, task) = (self.direction, self.sector, task(self.thread));
        Event { time_ns, direction, address, size: 512, level: Level::Blk, task }
    }
}

impl Sink for Logs {
    fn deliver(&mut self, file: u64, event: &Event) {
        self.events.push((file, *event));
    }

    fn miss(&mut self, events: u64) {
        self.missed += events;
    }
}

impl<V> Table<V> for Bounded<V> {
    fn insert(&mut self, key: u64, value: V) -> Result<(), Full> {
        (self.0.len() < self.1).then(|| self.0.insert(0, (key, Some(value)))).ok_or(Full)
    }

    fn visit(&mut self, key: u64, visitor: impl FnMut(&mut Option<V>)) {
        self.0.iter_mut().filter(|slot| slot.0 == key).map(|slot| &mut slot.1).for_each(visitor);
        self.0.retain(|slot| slot.1.is_some());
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
