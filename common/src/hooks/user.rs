// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks of the USER level, which only eBPF attaches.
//!
//! A return probe would replace a call's return address, and so break unwinding. These hooks are on
//! ordinary instructions, and change nothing: they keep a shadow stack of each thread's probed calls.
//! A call returns when a `ret` is reached with the stack pointer that it began with. It has been left
//! in some other way once the stack pointer is above that, or its return address has been overwritten.

use super::{
    Kernel, Word,
    calls::is_followed,
    facts as f,
    raw::{self, Loss, halves, pair},
    ring,
};

/// How many probed calls a thread can be in.
pub const MAX_DEPTH: usize = 64;

/// What a probed instruction is. A probe's cookie is a [`pair`] of its function's number, if it is an
/// entry, and these bits.
pub mod instruction {
    /// The first of a function.
    pub const ENTRY: u32 = 1;
    /// A `ret`.
    pub const RETURN: u32 = 1 << 1;
    /// A jump to the entry of a probed function.
    pub const TAIL_CALL: u32 = 1 << 2;
    /// A jump to code whose returns may have no probes.
    pub const BLIND_JUMP: u32 = 1 << 3;
}

/// The low half of [`raw::User::probe_returns`].
pub mod step {
    /// The bits that are one of the three numbers below.
    pub const KIND: u32 = 3;
    /// A call begins.
    pub const ENTERED: u32 = 0;
    /// Calls return: one, and those that led to it by tail calls.
    pub const RETURNED: u32 = 1;
    /// Calls turn out to be over, without a return having been seen.
    pub const LEFT: u32 = 2;
    /// The call that begins follows a blind jump, so its result may not be that of the call below it.
    pub const AFTER_BLIND_JUMP: u32 = 1 << 2;
    /// The bits from here up count the thread's calls below those that the record is about.
    pub const DEPTH_SHIFT: u32 = 8;
}

/// A call in progress.
#[repr(C)]
struct Frame<W> {
    /// The stack pointer at its entry, which is where its return address is.
    stack: W,
    return_address: W,
    /// Its function's number, and the [`instruction`] bit of the jump that it has just made, or 0.
    probe_jump: W,
}

/// The probed calls that a thread is in. It begins as zeroes.
#[repr(C)]
pub struct ShadowStack<W> {
    /// The process and thread id, which `exec` can change.
    thread: W,
    depth: W,
    frames: [Frame<W>; MAX_DEPTH],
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
    fn peek_user(self, address: u64) -> Option<u64>;
}

impl<W: Word> ShadowStack<W> {
    #[inline(always)]
    fn top(&self) -> Option<&Frame<W>> {
        self.depth.get().checked_sub(1).map(|index| &self.frames[index as usize % MAX_DEPTH])
    }

    /// The call that began at `stack`, if it is the innermost, is about to jump.
    #[inline(always)]
    fn note_jump(&self, stack: u64, jump: u32) {
        let Some(frame) = self.top().filter(|frame| frame.stack.get() == stack) else { return };
        let below = self.depth.get().checked_sub(2);
        let is_tail_called =
            below.is_some_and(|at| self.frames[at as usize % MAX_DEPTH].stack.get() == stack);
        // Calls that only follow each other from one place must not pile up as a chain.
        if jump != instruction::BLIND_JUMP || !is_tail_called {
            frame.probe_jump.set(pair(frame.probe_jump.get() >> 32, jump.into()));
        }
    }

    /// Returns whether there was any such frame.
    #[inline(always)]
    fn pop_while(&self, is_over: impl Fn(&Frame<W>) -> bool) -> bool {
        let before = self.depth.get();
        for _ in 0..MAX_DEPTH {
            if !self.top().is_some_and(&is_over) {
                break;
            }
            self.depth.set(self.depth.get().wrapping_sub(1));
        }
        self.depth.get() != before
    }

    #[inline(always)]
    fn record(&self, probe: u32, step: u32, stack: u64) -> raw::User {
        let step = u64::from(step) | (self.depth.get() << step::DEPTH_SHIFT);
        let probe_returns = pair(probe.into(), step);
        raw::User { thread: self.thread.get(), probe_returns, stack, ..raw::User::default() }
    }
}

/// Ends the calls that the thread is no longer in, now that its stack pointer is `stack`. A function
/// that is `entered` takes the place of a call at the same address, unless that has jumped to it.
#[inline(always)]
fn unwind<K: UserSpace>(k: K, calls: &ShadowStack<K::Word>, stack: u64, entered: Option<u32>) {
    let has_left = calls.pop_while(
        #[inline(always)]
        |frame| {
            let (base, (function, jump)) = (frame.stack.get(), halves(frame.probe_jump.get()));
            // After a blind jump, the same function is most likely being called again.
            let replaces =
                |probe| jump == 0 || (jump == instruction::BLIND_JUMP && probe == function);
            stack > base
                || (stack == base && entered.is_some_and(replaces))
                || k.peek_user(base).is_some_and(|word| word != frame.return_address.get())
        },
    );
    if has_left {
        ring::end(k, || calls.record(0, step::LEFT, stack));
    }
}

#[inline(always)]
fn enter<K: UserSpace>(k: K, calls: &ShadowStack<K::Word>, probe: u32, stack: u64) {
    let mut step = step::ENTERED;
    if let Some(caller) = calls.top().filter(|frame| frame.stack.get() == stack) {
        let (function, jump) = halves(caller.probe_jump.get());
        caller.probe_jump.set(pair(function.into(), 0));
        if jump == instruction::BLIND_JUMP {
            step |= step::AFTER_BLIND_JUMP;
        } else if function == probe {
            // A loop leads back to the function's first instruction.
            return;
        }
    }
    let depth = calls.depth.get();
    let Some(return_address) = k.peek_user(stack).filter(|_| depth < MAX_DEPTH as u64) else {
        return ring::lose(k, Loss::Table);
    };
    calls.thread.set(k.thread());
    let is_written = ring::begin(
        k,
        #[inline(always)]
        || {
            let (comm_start, comm_end) = k.comm(k.task());
            raw::User {
                comm_start,
                comm_end,
                cgroup: k.cgroup(),
                ..calls.record(probe, step, stack)
            }
        },
    );
    if is_written {
        let frame = &calls.frames[calls.depth.get() as usize % MAX_DEPTH];
        frame.stack.set(stack);
        frame.return_address.set(return_address);
        frame.probe_jump.set(pair(probe.into(), 0));
        calls.depth.set(depth.wrapping_add(1));
    }
}

/// A thread is about to run a probed instruction. `registers` is the address of its registers.
#[inline(always)]
pub fn on_probe(k: impl UserSpace, cookie: u64, registers: u64) {
    let (probe, bits) = halves(cookie);
    let is_entry = bits & instruction::ENTRY != 0;
    if k.shadow_stack().is_none() {
        if !is_entry || !is_followed(k) {
            return;
        }
        k.add_shadow_stack();
    }
    let Some(calls) = k.shadow_stack() else { return ring::lose(k, Loss::Table) };
    let stack = k.read(registers, f::STACK_REGISTER);
    unwind(k, calls, stack, is_entry.then_some(probe));
    if is_entry {
        enter(k, calls, probe, stack);
    }
    let jump = bits & (instruction::TAIL_CALL | instruction::BLIND_JUMP);
    if jump != 0 {
        calls.note_jump(stack, jump);
    } else if bits & instruction::RETURN != 0 && calls.pop_while(|frame| frame.stack.get() == stack)
    {
        let result = k.read(registers, f::RESULT_REGISTER);
        ring::end(k, || raw::User { result, ..calls.record(0, step::RETURNED, stack) });
    }
}

/// A thread makes a system call, which must not pass for part of a call that it has left.
#[inline(always)]
pub fn on_system_call(k: impl UserSpace, registers: u64) {
    if let Some(calls) = k.shadow_stack().filter(|calls| calls.depth.get() != 0) {
        unwind(k, calls, k.read(registers, f::STACK_REGISTER), None);
    }
}

/// A thread exits or runs another program, which ends all of its calls.
#[inline(always)]
pub fn on_stack_gone(k: impl UserSpace) {
    let Some(calls) = k.shadow_stack() else { return };
    if calls.depth.get() != 0 {
        calls.depth.set(0);
        ring::end(k, || calls.record(0, step::LEFT, 0));
    }
    k.remove_shadow_stack();
}
