//! The USER level's shadow stack.

use crate::machine::*;
use iotracer_common::{
    abi::{
        Instruction, Options, UprobeCookie,
        UserStep::{self, Entered, Left, Returned},
    },
    hooks::{
        Ptr, layout as f,
        probes::Event,
        types::PtRegs,
        user::{MAX_DEPTH, on_probe},
    },
};

const OUTER: u64 = 0x9000;
const INNER: u64 = 0x8f00;

fn followed() -> Machine {
    let m = Machine::new(Options::RECORD);
    m.follow_process(THREAD.tgid());
    m
}

fn registers(m: &Machine, stack: u64) -> Ptr<PtRegs> {
    let registers = m.allocate();
    m.set(registers, f::STACK_REGISTER, stack);
    m.set(registers, f::RESULT_REGISTER, 42);
    registers
}

fn hit(m: &Machine, function: u32, instruction: Instruction, stack: u64) {
    on_probe(m, UprobeCookie { function, instruction }, registers(m, stack));
}

fn enter(m: &Machine, function: u32, stack: u64) {
    m.user_memory.borrow_mut().entry(stack).or_insert(0x40_0000 + stack);
    hit(m, function, Instruction::ENTRY, stack);
}

/// Each record's step, function and depth.
fn steps(m: &Machine) -> Vec<(UserStep, u32, u8)> {
    only!(m, User).iter().map(|record| (record.step, record.function, record.depth)).collect()
}

#[test]
fn calls_nest_and_return_at_their_own_stack_pointer() {
    let m = followed();
    enter(&m, 1, OUTER);
    enter(&m, 2, INNER);
    // That of a function without an entry probe.
    hit(&m, 0, Instruction::RETURN, INNER - 64);
    hit(&m, 0, Instruction::RETURN, INNER);
    assert_eq!(steps(&m), [(Entered, 1, 0), (Entered, 2, 1), (Returned, 0, 1)]);
    hit(&m, 0, Instruction::RETURN, OUTER);
    let [last] = only!(m, User)[..] else { panic!() };
    assert_eq!((last.thread, last.stack, last.result, last.depth), (THREAD, OUTER, 42, 0));
}

#[test]
fn a_process_that_is_not_followed_is_left_out() {
    let m = Machine::new(Options::RECORD);
    enter(&m, 1, OUTER);
    m.fire(Event::ThreadExited, &[]);
    m.follow_process(THREAD.tgid());
    enter(&m, 2, OUTER);
    assert_eq!(steps(&m), [(Entered, 2, 0)]);
}

#[test]
fn a_tail_call_returns_with_its_caller_and_any_other_call_replaces_it() {
    let m = followed();
    enter(&m, 1, OUTER);
    hit(&m, 0, Instruction::TAIL_CALL, OUTER);
    enter(&m, 2, OUTER);
    hit(&m, 0, Instruction::RETURN, OUTER);
    assert_eq!(steps(&m), [(Entered, 1, 0), (Entered, 2, 1), (Returned, 0, 0)]);
    enter(&m, 1, OUTER);
    enter(&m, 2, OUTER);
    assert_eq!(steps(&m), [(Entered, 1, 0), (Left, 0, 0), (Entered, 2, 0)]);
}

#[test]
fn a_loop_back_to_the_first_instruction_is_no_call() {
    let m = followed();
    enter(&m, 1, OUTER);
    hit(&m, 0, Instruction::TAIL_CALL, OUTER);
    enter(&m, 1, OUTER);
    assert_eq!(steps(&m), [(Entered, 1, 0)]);
}

#[test]
fn after_a_blind_jump_another_function_is_nested_and_the_same_is_called_again() {
    for (next, expected) in [(2, (1, true)), (1, (0, false))] {
        let m = followed();
        enter(&m, 1, OUTER);
        hit(&m, 0, Instruction::BLIND_JUMP, OUTER);
        enter(&m, next, OUTER);
        let last = only!(m, User).pop().unwrap();
        assert_eq!((last.depth, last.after_blind_jump), expected);
    }
}

#[test]
fn a_system_call_finds_the_calls_that_have_been_left() {
    let m = followed();
    let system_call = |stack| {
        m.records();
        m.fire(Event::SystemCalled, &[registers(&m, stack).address()]);
        steps(&m)
    };
    enter(&m, 1, OUTER);
    enter(&m, 2, INNER);
    assert_eq!(system_call(INNER - 64), []);
    assert_eq!(system_call(INNER + 8), [(Left, 0, 1)]);
    m.user_memory.borrow_mut().insert(OUTER, 0);
    assert_eq!(system_call(INNER), [(Left, 0, 0)]);
}

#[test]
fn exit_and_exec_end_every_call() {
    for event in [Event::ThreadExited, Event::ProgramReplaced] {
        let m = followed();
        enter(&m, 1, OUTER);
        m.fire(event, &[]);
        hit(&m, 0, Instruction::RETURN, OUTER);
        assert_eq!(steps(&m), [(Entered, 1, 0), (Left, 0, 0)]);
    }
}

#[test]
fn calls_beyond_the_shadow_stack_are_counted_and_their_returns_end_nothing() {
    let m = followed();
    let stacks = (0..MAX_DEPTH as u64 + 3).map(|depth| OUTER - 16 * depth);
    stacks.clone().for_each(|stack| enter(&m, 1, stack));
    assert_eq!(m.records().len(), MAX_DEPTH);
    for (returns, stack) in stacks.rev().enumerate() {
        hit(&m, 0, Instruction::RETURN, stack);
        assert_eq!(m.records().len(), usize::from(returns >= 3));
    }
    assert_eq!(m.lost(), [0, 0, 3]);
}

#[test]
fn a_thread_without_room_for_a_shadow_stack_has_its_calls_counted() {
    let m = followed();
    m.room.set(0);
    enter(&m, 1, OUTER);
    hit(&m, 0, Instruction::RETURN, OUTER);
    assert_eq!((m.records(), m.lost()), (vec![], [0, 0, 1]));
}
