// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks of the USER level, which only eBPF attaches.
//!
//! A return probe would replace a call's return address, and so break unwinding. These hooks are on
//! ordinary instructions, and change nothing: they keep a shadow stack of each thread's probed calls.
//! A call returns when a `ret` is reached with the stack pointer that it began with. It has been left
//! in some other way once the stack pointer is above that, or its return address has been overwritten.

use super::{
    AtomicWord, Kernel, Ptr,
    abi::{self, Instruction, PidTgid, Scalar, UprobeCookie, UserStep, ring::Loss},
    layout as f,
    processes::is_followed,
    ring,
    types::PtRegs,
};

/// How many probed calls a thread can be in.
pub const MAX_DEPTH: usize = 64;

/// A call in progress.
#[repr(C)]
struct UserFrame<W> {
    /// The stack pointer at its entry, which is where its return address is.
    stack: W,
    return_address: W,
    /// A [`UprobeCookie`] of its function and of the jump that it has just made, if any.
    last_probe: W,
}

impl<W: AtomicWord> UserFrame<W> {
    #[inline(always)]
    fn last_probe(&self) -> UprobeCookie {
        UprobeCookie::from_word(self.last_probe.load())
    }

    #[inline(always)]
    fn set_last_probe(&self, function: u32, instruction: Instruction) {
        self.last_probe.store(UprobeCookie { function, instruction }.to_word());
    }
}

/// The probed calls that a thread is in. It begins as zeroes.
#[repr(C)]
pub struct ShadowStack<W> {
    /// The process and thread id, which `exec` can change.
    thread: W,
    depth: W,
    frames: [UserFrame<W>; MAX_DEPTH],
}

/// What a backend provides for this level.
pub trait UserSpace: Kernel {
    /// The running thread's shadow stack, if it has one.
    fn shadow_stack(&self) -> Option<&ShadowStack<Self::Word>>;
    /// Gives it an empty one, if there is room.
    fn add_shadow_stack(self);
    /// Frees it.
    fn remove_shadow_stack(self);
    /// Reads a word of the running thread's memory, unless that would fault.
    fn probe_read_user(self, address: u64) -> Option<u64>;
}

impl<W: AtomicWord> ShadowStack<W> {
    #[inline(always)]
    fn top(&self) -> Option<&UserFrame<W>> {
        self.depth.load().checked_sub(1).map(|index| &self.frames[index as usize % MAX_DEPTH])
    }

    /// The call that began at `stack`, if it is the innermost, is about to jump.
    #[inline(always)]
    fn note_jump(&self, stack: u64, jump: Instruction) {
        let Some(frame) = self.top().filter(|frame| frame.stack.load() == stack) else { return };
        let below = self.depth.load().checked_sub(2);
        let is_tail_called =
            below.is_some_and(|at| self.frames[at as usize % MAX_DEPTH].stack.load() == stack);
        // Calls that only follow each other from one place must not pile up as a chain.
        if jump != Instruction::BLIND_JUMP || !is_tail_called {
            frame.set_last_probe(frame.last_probe().function, jump);
        }
    }

    /// Returns whether there was any such frame.
    #[inline(always)]
    fn pop_while(&self, is_over: impl Fn(&UserFrame<W>) -> bool) -> bool {
        let before = self.depth.load();
        for _ in 0..MAX_DEPTH {
            if !self.top().is_some_and(&is_over) {
                break;
            }
            self.depth.store(self.depth.load().wrapping_sub(1));
        }
        self.depth.load() != before
    }

    #[inline(always)]
    fn record(&self, step: UserStep, stack: u64) -> abi::User {
        let (thread, depth) = (PidTgid(self.thread.load()), self.depth.load() as u8);
        abi::User { thread, step, depth, stack, ..abi::User::default() }
    }
}

/// Ends the calls that the thread is no longer in, now that its stack pointer is `stack`. A function
/// that is `entered` takes the place of a call at the same address, unless that has jumped to it.
#[inline(always)]
fn unwind<K: UserSpace>(k: K, calls: &ShadowStack<K::Word>, stack: u64, entered: Option<u32>) {
    let has_left = calls.pop_while(
        #[inline(always)]
        |frame| {
            let (base, UprobeCookie { function, instruction: jump }) =
                (frame.stack.load(), frame.last_probe());
            // After a blind jump, the same function is most likely being called again.
            let replaces = |entered| {
                jump.is_empty() || (jump == Instruction::BLIND_JUMP && entered == function)
            };
            stack > base
                || (stack == base && entered.is_some_and(replaces))
                || k.probe_read_user(base).is_some_and(|word| word != frame.return_address.load())
        },
    );
    if has_left {
        ring::end(k, || calls.record(UserStep::Left, stack));
    }
}

#[inline(always)]
fn enter<K: UserSpace>(k: K, calls: &ShadowStack<K::Word>, function: u32, stack: u64) {
    let mut after_blind_jump = false;
    if let Some(caller) = calls.top().filter(|frame| frame.stack.load() == stack) {
        let last = caller.last_probe();
        caller.set_last_probe(last.function, Instruction::EMPTY);
        after_blind_jump = last.instruction == Instruction::BLIND_JUMP;
        if !after_blind_jump && last.function == function {
            // A loop leads back to the function's first instruction.
            return;
        }
    }
    let depth = calls.depth.load();
    let Some(return_address) = k.probe_read_user(stack).filter(|_| depth < MAX_DEPTH as u64) else {
        return ring::lose(k, Loss::Table);
    };
    calls.thread.store(k.thread().0);
    let is_written = ring::begin(
        k,
        #[inline(always)]
        || abi::User {
            function,
            after_blind_jump,
            comm: k.comm(k.current()),
            cgroup: k.cgroup(),
            ..calls.record(UserStep::Entered, stack)
        },
    );
    if is_written {
        let frame = &calls.frames[calls.depth.load() as usize % MAX_DEPTH];
        frame.stack.store(stack);
        frame.return_address.store(return_address);
        frame.set_last_probe(function, Instruction::EMPTY);
        calls.depth.store(depth.wrapping_add(1));
    }
}

/// A thread is about to run a probed instruction.
#[inline(always)]
pub fn on_probe(k: impl UserSpace, cookie: UprobeCookie, registers: Ptr<PtRegs>) {
    let UprobeCookie { function, instruction } = cookie;
    let is_entry = instruction.contains(Instruction::ENTRY);
    if k.shadow_stack().is_none() {
        if !is_entry || !is_followed(k) {
            return;
        }
        k.add_shadow_stack();
    }
    let Some(calls) = k.shadow_stack() else { return ring::lose(k, Loss::Table) };
    let stack = k.read(registers, f::STACK_REGISTER);
    unwind(k, calls, stack, is_entry.then_some(function));
    if is_entry {
        enter(k, calls, function, stack);
    }
    let jump = instruction & (Instruction::TAIL_CALL | Instruction::BLIND_JUMP);
    if !jump.is_empty() {
        calls.note_jump(stack, jump);
    } else if instruction.contains(Instruction::RETURN)
        && calls.pop_while(|frame| frame.stack.load() == stack)
    {
        let result = k.read(registers, f::RESULT_REGISTER);
        ring::end(k, || abi::User { result, ..calls.record(UserStep::Returned, stack) });
    }
}

/// A thread makes a system call, which must not pass for part of a call that it has left.
#[inline(always)]
pub fn on_system_call(k: impl UserSpace, registers: Ptr<PtRegs>) {
    if let Some(calls) = k.shadow_stack().filter(|calls| calls.depth.load() != 0) {
        unwind(k, calls, k.read(registers, f::STACK_REGISTER), None);
    }
}

/// A thread exits or runs another program, which ends all of its calls.
#[inline(always)]
pub fn on_stack_gone(k: impl UserSpace) {
    let Some(calls) = k.shadow_stack() else { return };
    if calls.depth.load() != 0 {
        calls.depth.store(0);
        ring::end(k, || calls.record(UserStep::Left, 0));
    }
    k.remove_shadow_stack();
}
