//! A backend with one CPU, whose kernel memory is an array.

use iotracer_common::{
    abi::{
        CallKind, Command, Options, PidTgid, Record, Scalar, TaskComm, WatchFlags, WatchKey,
        ring::{
            DATA, HEAD, LOST, Loss, MAX_RECORD_WORDS, POSITION_MASK, STACK_CHUNK, TAIL,
            parse_header,
        },
    },
    hooks::{
        Arguments, AtomicWord, Kernel, Memory, Ptr, State,
        calls::{self, Pending},
        commands,
        layout::{self as f, Constant, Field, Layout, Link},
        probes::Event,
        ring::Ring,
        subprograms::{Subprogram, Words},
        types::{File, PtRegs, Task},
        user::{ShadowStack, UserSpace},
    },
};
use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    ops::Range,
};

/// Every structure has this size. Each field of any structure has an offset of its own.
pub(crate) const OBJECT: u64 = 2048;
pub(crate) const RING_WORDS: usize = 1 << 12;
pub(crate) const FRAME: u64 = 0x7000;
pub(crate) const CGROUP: u64 = 77;
pub(crate) const THREAD: PidTgid = PidTgid::new(100, 101);
const BASE: u64 = 0xffff_8880_0000_0000;
const SALT: u64 = 0x8123_4567_89ab;

type Interrupt = Box<dyn FnMut(&Machine)>;

#[derive(Default)]
pub(crate) struct Shared(Cell<u64>);

pub(crate) struct Machine {
    pub(crate) layout: Layout,
    /// How many keys can have watch flags.
    pub(crate) room: Cell<usize>,
    /// The memory of the running process.
    pub(crate) user_memory: RefCell<HashMap<u64, u64>>,
    /// Runs whenever a hook reads the clock, except inside itself.
    pub(crate) interrupt: Cell<Option<Interrupt>>,
    /// User space looks at the ring between the reservation of the next call's record and its header.
    pub(crate) looks_while_writing: Cell<bool>,
    pub(crate) probe_reads: Cell<u64>,
    /// Those with which every thread has entered the kernel.
    pub(crate) registers: Ptr<PtRegs>,
    /// The addresses of the chunks of stack that have been consumed, or 0 for one that was not there.
    pub(crate) stack_chunks: RefCell<Vec<u64>>,
    /// The ids of the running task's cgroup and of those above it, the root first.
    pub(crate) cgroups: RefCell<Vec<u64>>,
    memory: RefCell<Vec<u8>>,
    state: Box<State<Shared>>,
    ring: Vec<Shared>,
    flags: RefCell<HashMap<WatchKey, WatchFlags>>,
    current: Cell<Ptr<Task>>,
    clock: Cell<u64>,
    shadow_stack: Box<ShadowStack<Shared>>,
    has_shadow_stack: Cell<bool>,
}

impl Machine {
    /// Its running thread is [`THREAD`].
    pub(crate) fn new(options: Options) -> Self {
        let mut layout = Layout::UNKNOWN;
        layout.0.iter_mut().zip(1..).for_each(|(offset, index)| *offset = 8 * index);
        for (constant, value) in [
            (Constant::PageSize, OBJECT),
            (Constant::BioVecSize, OBJECT),
            (Constant::Locked, 0),
            (Constant::Writeback, 1),
            (Constant::UpToDate, 3),
            (Constant::Sync, 11),
            (Constant::Meta, 12),
            (Constant::Idle, 15),
            (Constant::Fua, 17),
            (Constant::Preflush, 18),
            (Constant::Readahead, 19),
            (Constant::Nowait, 21),
            (Constant::Pinned, 0),
            (Constant::ZoneAppend, 7),
            (Constant::ZonePlugging, 13),
            (Constant::FlushSequence, 1),
            (Constant::ReasonSync, 2),
            (Constant::Options, options.bits()),
            (Constant::RingMask, RING_WORDS as u64 - 1),
            (Constant::Salt, SALT),
            (Constant::PageShift, 12),
        ] {
            layout.set(constant, value);
        }
        let mut machine = Self {
            layout,
            room: usize::MAX.into(),
            user_memory: RefCell::default(),
            interrupt: Cell::default(),
            looks_while_writing: Cell::default(),
            probe_reads: Cell::default(),
            registers: Ptr::NULL,
            stack_chunks: RefCell::default(),
            cgroups: RefCell::default(),
            memory: RefCell::default(),
            // SAFETY: A state is all `Shared`s, which may be 0.
            state: unsafe { Box::new_zeroed().assume_init() },
            ring: (0..DATA + RING_WORDS + MAX_RECORD_WORDS).map(|_| Shared::default()).collect(),
            flags: RefCell::default(),
            current: Cell::default(),
            clock: Cell::default(),
            // SAFETY: A shadow stack is all `Shared`s, which may be 0.
            shadow_stack: unsafe { Box::new_zeroed().assume_init() },
            has_shadow_stack: Cell::default(),
        };
        machine.registers = machine.allocate();
        machine.switch_to(THREAD);
        machine
    }

    /// An array of zeroed structures, aligned to its size.
    pub(crate) fn allocate_array<T>(&self, count: u64) -> Ptr<T> {
        let (mut memory, size) = (self.memory.borrow_mut(), (count * OBJECT) as usize);
        let start = memory.len().next_multiple_of(size);
        memory.resize(start + size, 0);
        Ptr::new(BASE + start as u64)
    }

    pub(crate) fn allocate<T>(&self) -> Ptr<T> {
        self.allocate_array(1)
    }

    fn range(&self, address: u64, bytes: usize) -> Option<Range<usize>> {
        let start = address.checked_sub(BASE)? as usize;
        (start + bytes <= self.memory.borrow().len()).then_some(start..start + bytes)
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) {
        let range = self.range(address, bytes.len()).unwrap();
        self.memory.borrow_mut()[range].copy_from_slice(bytes);
    }

    fn fetch(&self, address: u64, bytes: u8) -> Option<u64> {
        let bytes = &self.memory.borrow()[self.range(address, bytes.into())?];
        Some(bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    pub(crate) fn set<T, V: Scalar, const L: bool>(
        &self,
        at: Ptr<T>,
        field: Field<T, V, L>,
        value: V,
    ) {
        let bytes = value.to_word().to_le_bytes();
        self.write(at.address() + self.offset(field), &bytes[..field.bytes().into()]);
    }

    pub(crate) fn task(&self, thread: PidTgid) -> Ptr<Task> {
        let (task, comm) = (self.allocate(), TaskComm::new(b"a-long-task-name"));
        self.set(task, f::TASK_TGID, thread.tgid());
        self.set(task, f::TASK_PID, thread.tid());
        self.set(task, f::TASK_COMM_START, comm.0[0]);
        self.set(task, f::TASK_COMM_END, comm.0[1]);
        task
    }

    pub(crate) fn switch_to(&self, thread: PidTgid) {
        self.current.set(self.task(thread));
    }

    /// Has a task run for so long.
    pub(crate) fn run(&self, task: Ptr<Task>, duration_ns: u64) {
        self.current.set(task);
        self.clock.set(self.clock.get() + duration_ns);
    }

    /// Sends a command as a backend does, through its words.
    pub(crate) fn command(&self, command: Command<Ptr<File>>) -> u64 {
        commands::run(self, Command::decode(command.encode()).unwrap())
    }

    pub(crate) fn enter(&self, kind: CallKind, arguments: &[u64]) -> Option<Pending> {
        calls::on_entry(self, kind, FRAME, &Registers(arguments))
    }

    /// The last argument is also the result.
    pub(crate) fn fire(&self, event: Event, arguments: &[u64]) {
        event.fire_any(self, &Registers(arguments));
    }

    /// Consumes the ring.
    pub(crate) fn timed_records(&self) -> Vec<(u64, Record)> {
        let (mut records, tail) = (Vec::new(), &self.ring[TAIL]);
        while tail.load() < self.ring[HEAD].load() & POSITION_MASK {
            let words = Ring::record(&self, tail.load()).each_ref().map(Shared::load);
            let (kind, length) = parse_header(words[0], tail.load(), SALT).unwrap();
            if kind == STACK_CHUNK {
                self.stack_chunks.borrow_mut().push(words[3]);
            } else {
                Record::parse(kind, &words[2..length], |record| records.push((words[1], record)))
                    .unwrap();
            }
            tail.atomic_add(length as u64);
        }
        records
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.timed_records().into_iter().map(|(_, record)| record).collect()
    }

    /// The losses of beginnings, of ends and in tables.
    pub(crate) fn lost(&self) -> [u64; 3] {
        [Loss::Buffer, Loss::Ending, Loss::Table].map(|loss| self.ring[LOST + loss as usize].load())
    }
}

/// Consumes a machine's ring, and gives the records of one kind.
macro_rules! only {
    ($machine:expr, $kind:ident) => {{
        let of_kind = |record| match record {
            iotracer_common::abi::Record::$kind(record) => Some(record),
            _ => None,
        };
        $machine.records().into_iter().filter_map(of_kind).collect::<Vec<_>>()
    }};
}

pub(crate) use only;

/// A hook that reads more arguments than there are fails.
pub(crate) struct Registers<'a>(pub(crate) &'a [u64]);

impl Arguments<&Machine> for Registers<'_> {
    fn word(&self, index: usize) -> u64 {
        self.0[index]
    }
    fn trusted<T>(&self, index: usize) -> Ptr<T> {
        Ptr::new(self.0[index])
    }
    fn result(&self) -> Option<u64> {
        self.0.last().copied()
    }
}

impl AtomicWord for Shared {
    fn load(&self) -> u64 {
        self.0.get()
    }
    fn store(&self, value: u64) {
        self.0.set(value);
    }
    fn xchg(&self, value: u64) {
        self.0.set(value);
    }
    fn cmpxchg(&self, old: u64, new: u64) -> bool {
        (self.load() == old).then(|| self.store(new)).is_some()
    }
    fn atomic_add(&self, amount: u64) {
        self.store(self.load().wrapping_add(amount));
    }
}

impl Ring for &Machine {
    type Word = Shared;

    fn control(&self) -> &[Shared; DATA] {
        self.ring.first_chunk().unwrap()
    }
    fn record(&self, position: u64) -> &[Shared; MAX_RECORD_WORDS] {
        self.ring[DATA + position as usize % RING_WORDS..].first_chunk().unwrap()
    }
    fn copy_from_user(&self, _: u64, address: u64) -> bool {
        self.user_memory.borrow().contains_key(&address)
    }
}

impl Memory for &Machine {
    type Trusted<T> = Ptr<T>;

    fn constant(self, constant: Constant) -> u64 {
        self.layout.0[constant as usize]
    }
    fn address<T>(self, trusted: Ptr<T>) -> Ptr<T> {
        trusted
    }
    fn load_word<T>(self, at: Ptr<T>, field: Field<T, u64>) -> u64 {
        self.fetch(at.address() + self.offset(field), field.bytes()).expect("a page fault")
    }
    fn follow<T, U>(self, at: Ptr<T>, link: Link<T, U>) -> Option<Ptr<U>> {
        let next = self.fetch(at.address() + self.offset(link), 8).expect("a page fault");
        (next != 0).then_some(Ptr::new(next))
    }
    fn probe_read(self, address: u64, bytes: u8) -> u64 {
        self.probe_reads.set(self.probe_reads.get() + 1);
        self.fetch(address, bytes).unwrap_or(0)
    }
    fn current(self) -> Ptr<Task> {
        self.current.get()
    }
    fn now(self) -> u64 {
        let now = self.clock.get() + 1;
        self.clock.set(now);
        if let Some(mut interrupt) = self.interrupt.take() {
            interrupt(self);
            self.interrupt.set(Some(interrupt));
        }
        now
    }
}

impl Kernel for &Machine {
    type Word = Shared;

    fn cgroup(self) -> u64 {
        if self.looks_while_writing.take() {
            self.ring[HEAD].atomic_add(POSITION_MASK + 1);
        }
        CGROUP
    }
    fn ancestor_cgroup(self, level: u32) -> u64 {
        self.cgroups.borrow().get(level as usize).copied().unwrap_or(0)
    }
    fn user_registers(self) -> Ptr<PtRegs> {
        self.registers
    }
    fn call(self, subprogram: Subprogram, words: &mut Words) -> u64 {
        subprogram.run(self, words)
    }
    fn call_loop(self, subprogram: Subprogram, limit: u32, words: &mut Words) {
        (0..limit).find(|_| self.call(subprogram, words) == 0);
    }
    fn state(&self) -> &State<Shared> {
        &self.state
    }
    fn ring(&self) -> Option<impl Ring<Word = Shared>> {
        Some(*self)
    }
    fn watch_flags(self, key: impl Into<WatchKey>) -> WatchFlags {
        self.flags.borrow().get(&key.into()).copied().unwrap_or_default()
    }
    fn set_watch_flags(self, key: impl Into<WatchKey>, flags: WatchFlags) -> bool {
        let (mut table, key) = (self.flags.borrow_mut(), key.into());
        let has_room = table.remove(&key).is_some() || table.len() < self.room.get();
        if has_room && !flags.is_empty() {
            table.insert(key, flags);
        }
        has_room || flags.is_empty()
    }
}

impl UserSpace for &Machine {
    fn shadow_stack(&self) -> Option<&ShadowStack<Shared>> {
        self.has_shadow_stack.get().then_some(&self.shadow_stack)
    }
    fn add_shadow_stack(self) {
        self.has_shadow_stack.set(self.room.get() > 0);
    }
    fn remove_shadow_stack(self) {
        self.has_shadow_stack.set(false);
    }
    fn probe_read_user(self, address: u64) -> Option<u64> {
        self.user_memory.borrow().get(&address).copied()
    }
}
