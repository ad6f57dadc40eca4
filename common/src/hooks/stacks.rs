// SPDX-License-Identifier: GPL-2.0-or-later

//! Copying the user-space stack of a call to the ring, for the recorder to unwind.

use super::{
    Kernel,
    abi::{CallFlags, Scalar, UserRegisters, ring::STACK_CHUNK_BYTES},
    layout as f, ring,
    subprograms::{Loop, Registers, Words, registers},
    types::TaskFlags,
};

/// No more of a stack is copied.
pub const MAX_BYTES: u64 = 128 << 10;
/// A function that calls no other may keep so much below its stack pointer.
const RED_ZONE: u64 = 128;

/// Writes the running thread's registers and stack. Gives the flag that says whether it has.
#[inline(always)]
pub(super) fn sample(k: impl Kernel) -> CallFlags {
    let (task, registers) = (k.current(), k.user_registers());
    let (memory, flags) = (k.load(task, f::TASK_MM), k.load(task, f::TASK_FLAGS));
    if memory.is_null() || flags.intersects(TaskFlags::KTHREAD | TaskFlags::IO_WORKER) {
        return CallFlags::EMPTY;
    }
    let stack_pointer = k.read(registers, f::STACK_REGISTER);
    let is_written = ring::describe(
        k,
        UserRegisters {
            thread: k.thread_of(task),
            program_counter: k.read(registers, f::PROGRAM_COUNTER),
            stack_pointer,
            frame_pointer: k.read(registers, f::FRAME_REGISTER),
        },
    );
    if !is_written {
        return CallFlags::EMPTY;
    }
    // The C library keeps a thread's control block at the top of its stack.
    let is_top = |address: u64| address.wrapping_sub(stack_pointer) <= 8 * MAX_BYTES;
    let (first, other) =
        (k.read(memory, f::MM_START_STACK), k.read(k.address(task), f::TASK_THREAD_POINTER));
    let top = if is_top(other) { other } else { first };
    let at = stack_pointer.wrapping_sub(RED_ZONE) & !(STACK_CHUNK_BYTES - 1);
    CopyStack { at, top: if is_top(top) { top } else { 0 } }
        .iterate(k, (MAX_BYTES / STACK_CHUNK_BYTES) as u32);
    CallFlags::HAS_STACK
}

registers! {
    /// A walk up a stack.
    pub(super) struct CopyStack {
        at: u64;
        /// Where the stack ends, or 0 if only a page that is not there tells.
        top: u64;
    }
}

impl Loop for CopyStack {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        let Some(is_there) = ring::copy_stack(k, self.at) else { return false };
        // A buffer on the stack need not have been touched yet.
        let step = if is_there { STACK_CHUNK_BYTES } else { k.page_bytes(1) };
        self.at = (self.at | step.wrapping_sub(1)).wrapping_add(1);
        if self.top == 0 { is_there } else { self.at < self.top }
    }
}
