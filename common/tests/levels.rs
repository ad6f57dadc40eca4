//! What the hooks of the URING and USER levels do when a ring or a table is full, on a fake kernel.

use iotracer_common::{
    abi::records::{self as raw, DATA, Fields, HEAD, LOST, Loss, MOST_WORDS, TAIL, uring as step},
    hooks::{
        Kernel, State, Word,
        facts::{Fact, Link, Number, types},
        jobs::{Job, Words},
        levels::on_uring,
        option,
        ring::Ring,
        user::{MAX_DEPTH, ShadowStack, UserSpace, instruction, on_probe},
    },
};
use std::{array, cell::Cell};

const RING_WORDS: usize = 1 << 12;

#[derive(Default)]
struct Shared(Cell<u64>);

/// One followed thread on one CPU. Each word of its memory holds its own address, so a request's ring
/// is the request's address, and the registers' address is the stack pointer.
struct Machine {
    state: Box<State<Shared>>,
    control: [Shared; DATA],
    record: [Shared; MOST_WORDS],
    shadow_stack: Option<Box<ShadowStack<Shared>>>,
}

impl Machine {
    fn new() -> Self {
        Self {
            // SAFETY: A state is all `Shared`s, which may be 0.
            state: unsafe { Box::new_zeroed().assume_init() },
            control: array::from_fn(|_| Shared::default()),
            record: Default::default(),
            // SAFETY: A shadow stack is all `Shared`s, which may be 0.
            shadow_stack: Some(unsafe { Box::new_zeroed().assume_init() }),
        }
    }

    fn lost(&self) -> [u64; 3] {
        [Loss::Buffer, Loss::Ending, Loss::Table]
            .map(|loss| self.control[LOST + loss as usize].get())
    }

    fn written<F: Fields>(&self) -> u64 {
        self.control[HEAD].get() / F::WORDS as u64
    }
}

impl Word for Shared {
    fn get(&self) -> u64 {
        self.0.get()
    }
    fn set(&self, value: u64) {
        self.0.set(value);
    }
    fn publish(&self, value: u64) {
        self.0.set(value);
    }
    fn replace(&self, old: u64, new: u64) -> bool {
        (self.get() == old).then(|| self.set(new)).is_some()
    }
    fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }
}

impl Ring for &Machine {
    type Word = Shared;

    fn control(&self) -> &[Shared; DATA] {
        &self.control
    }
    fn record(&self, _: u64) -> &[Shared; MOST_WORDS] {
        &self.record
    }
}

impl Kernel for &Machine {
    type Word = Shared;
    type Held<T> = ();

    fn fact(self, fact: Fact) -> u64 {
        match fact {
            Fact::Options => option::RECORD | option::ONLY_FOLLOWED,
            Fact::RingMask => RING_WORDS as u64 - 1,
            _ => 0,
        }
    }
    fn address<T>(self, (): ()) -> u64 {
        1
    }
    fn number<T>(self, (): (), _: Number<T>) -> u64 {
        1
    }
    fn follow<T, U>(self, (): (), _: Link<T, U>) -> Option<()> {
        None
    }
    fn peek(self, address: u64, _: u8) -> u64 {
        address
    }
    fn task(self) -> Self::Held<types::Task> {}
    fn cgroup(self) -> u64 {
        1
    }
    fn now(self) -> u64 {
        1
    }
    fn perform(self, job: Job, words: &mut Words) -> u64 {
        job.run(self, words)
    }
    fn repeat(self, job: Job, limit: u32, words: &mut Words) {
        (0..limit).find(|_| self.perform(job, words) == 0);
    }
    fn state(&self) -> &State<Shared> {
        &self.state
    }
    fn ring(&self) -> Option<impl Ring<Word = Shared>> {
        Some(*self)
    }
    fn roles(self, _: u64) -> u64 {
        1
    }
    fn set_roles(self, _: u64, _: u64) -> bool {
        false
    }
}

impl UserSpace for &Machine {
    fn shadow_stack(&self) -> Option<&ShadowStack<Shared>> {
        self.shadow_stack.as_deref()
    }
    fn add_shadow_stack(self) {}
    fn remove_shadow_stack(self) {}
    fn peek_user(self, address: u64) -> Option<u64> {
        Some(address)
    }
}

#[test]
fn a_full_buffer_is_counted() {
    let machine = Machine::new();
    for kind in [step::SUBMIT, step::COMPLETE] {
        (0..1000).for_each(|_| on_uring(&machine, kind, [0, 64, 0, 0]));
    }
    let [begins, ends, table] = machine.lost();
    assert!(begins > 0 && ends > 0);
    assert_eq!((machine.written::<raw::Uring>() + begins + ends, table), (2000, 0));
}

#[test]
fn requests_on_more_io_urings_than_the_table_holds_are_counted() {
    let (machine, rings, room) = (Machine::new(), 20_000, 8 << 10);
    for ring in 1..=rings {
        on_uring(&machine, step::SUBMIT, [0, ring << 12, 0, 0]);
        machine.control[TAIL].set(machine.control[HEAD].get());
    }
    let [begins, ends, table] = machine.lost();
    assert_eq!((begins, ends), (0, 0));
    assert!((rings - room..rings - room / 2).contains(&table), "{table}");
}

#[test]
fn calls_beyond_the_shadow_stack_are_counted_and_their_returns_end_nothing() {
    let machine = Machine::new();
    let stacks = (0..MAX_DEPTH as u64 + 3).map(|depth| 0x10000 - 16 * depth);
    stacks.clone().for_each(|stack| on_probe(&machine, instruction::ENTRY.into(), stack));
    for (returns, stack) in (1u64..).zip(stacks.rev()) {
        on_probe(&machine, instruction::RETURN.into(), stack);
        assert_eq!(machine.written::<raw::User>(), MAX_DEPTH as u64 + returns.saturating_sub(3));
    }
    assert_eq!(machine.lost(), [0, 0, 3]);
}

#[test]
fn a_thread_without_room_for_a_shadow_stack_has_its_calls_counted() {
    let machine = Machine { shadow_stack: None, ..Machine::new() };
    on_probe(&machine, instruction::ENTRY.into(), 0x1000);
    on_probe(&machine, instruction::RETURN.into(), 0x1000);
    assert_eq!((machine.written::<raw::User>(), machine.lost()), (0, [0, 0, 1]));
}
