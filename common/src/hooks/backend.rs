// SPDX-License-Identifier: GPL-2.0-or-later

//! What a backend provides to the handlers.

use super::{
    Ptr, State,
    abi::{KERNEL_FRAMES, Options, PidTgid, Scalar, TaskComm, WatchFlags, WatchKey},
    cold_path,
    layout::{self as f, Constant, Field, Link},
    ring::Ring,
    subprograms::{Subprogram, Words},
    types::{PtRegs, Task},
};

/// A word that CPUs share. The last three methods are fully ordered, as the kernel's own are.
pub trait AtomicWord {
    /// `READ_ONCE`.
    fn load(&self) -> u64;
    /// `WRITE_ONCE`.
    fn store(&self, value: u64);
    /// Stores `value`.
    fn xchg(&self, value: u64);
    /// Stores `new` if it holds `old`, and returns whether it did.
    fn cmpxchg(&self, old: u64, new: u64) -> bool;
    /// Adds to it.
    fn atomic_add(&self, amount: u64);
}

/// Reading the kernel's structures.
///
/// There are two ways. A *trusted* pointer is to a structure that stays in use while the hook runs,
/// and is simply dereferenced. Any other [`Ptr`] may dangle, and takes a probe read, which is slower
/// and gives 0 instead of faulting.
pub trait Memory: Copy {
    /// A trusted pointer.
    type Trusted<T>: Copy;

    /// An offset, a size or a setting.
    fn constant(self, constant: Constant) -> u64;
    /// Where a trusted pointer points.
    fn address<T>(self, trusted: Self::Trusted<T>) -> Ptr<T>;
    /// [`Memory::load`], without the field's type.
    fn load_word<T>(self, trusted: Self::Trusted<T>, field: Field<T, u64>) -> u64;
    /// Follows a pointer in a trusted structure, unless it is null.
    fn follow<T, U>(self, trusted: Self::Trusted<T>, link: Link<T, U>) -> Option<Self::Trusted<U>>;
    /// Reads 1, 2, 4 or 8 bytes at any address, or gives 0.
    fn probe_read(self, address: u64, bytes: u8) -> u64;
    /// The running task.
    fn current(self) -> Self::Trusted<Task>;
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    fn now(self) -> u64;

    /// Reads a field through a trusted pointer.
    #[inline(always)]
    fn load<T, V: Scalar>(self, trusted: Self::Trusted<T>, field: Field<T, V>) -> V {
        V::from_word(self.load_word(trusted, field.cast()))
    }

    /// Reads a field by a probe read.
    #[inline(always)]
    fn read<T, V: Scalar, const LINK: bool>(self, at: Ptr<T>, field: Field<T, V, LINK>) -> V {
        V::from_word(self.probe_read(at.address().wrapping_add(self.offset(field)), field.bytes()))
    }

    /// Reads 8 bytes by a probe read.
    #[inline(always)]
    fn read_word(self, at: Ptr<u64>) -> u64 {
        self.probe_read(at.address(), 8)
    }

    /// `offsetof`.
    #[inline(always)]
    fn offset<T, V, const LINK: bool>(self, field: Field<T, V, LINK>) -> u64 {
        self.constant(field.offset())
    }

    /// Whether `flags` has the bit whose number is the constant `bit`.
    #[inline(always)]
    fn test_bit(self, bit: Constant, flags: impl Scalar) -> bool {
        (flags.to_word() >> (self.constant(bit) & 63)) & 1 != 0
    }

    /// The bytes in so many pages.
    #[inline(always)]
    fn page_bytes(self, pages: u64) -> u64 {
        pages << (self.constant(Constant::PageShift) & 31)
    }

    /// The running task's ids.
    #[inline(always)]
    fn thread(self) -> PidTgid {
        self.thread_of(self.current())
    }

    /// A task's ids.
    #[inline(always)]
    fn thread_of(self, task: Self::Trusted<Task>) -> PidTgid {
        PidTgid::new(self.load(task, f::TASK_TGID), self.load(task, f::TASK_PID))
    }

    /// A task's name.
    #[inline(always)]
    fn comm(self, task: Self::Trusted<Task>) -> TaskComm {
        TaskComm([self.load(task, f::TASK_COMM_START), self.load(task, f::TASK_COMM_END)])
    }
}

/// The kernel, with the tables and rings of one recording.
pub trait Kernel: Memory {
    /// A shared word.
    type Word: AtomicWord;

    /// The id of the running task's cgroup.
    fn cgroup(self) -> u64;
    /// That of the cgroup above it, or itself, that is so far below the root; or 0.
    #[inline(always)]
    fn ancestor_cgroup(self, _level: u32) -> u64 {
        0
    }
    /// Calls [`Subprogram::run`], without inlining it.
    fn call(self, subprogram: Subprogram, words: &mut Words) -> u64;
    /// Calls a subprogram until it gives 0, at most `limit` times, as `bpf_loop` does.
    fn call_loop(self, subprogram: Subprogram, limit: u32, words: &mut Words);
    /// What the hooks share.
    fn state(&self) -> &State<Self::Word>;
    /// This CPU's ring.
    fn ring(&self) -> Option<impl Ring<Word = Self::Word>>;
    /// A key's flags. Those of processes have a table of their own, and are only ever `WATCHED`.
    fn watch_flags(self, key: impl Into<WatchKey>) -> WatchFlags;
    /// Replaces them. Returns false if there is no room.
    fn set_watch_flags(self, key: impl Into<WatchKey>, flags: WatchFlags) -> bool;

    /// The registers with which the running thread has entered the kernel.
    #[inline(always)]
    fn user_registers(self) -> Ptr<PtRegs> {
        Ptr::NULL
    }

    /// Fills in the innermost return addresses of a task that is not running, without those in the
    /// scheduler's own functions.
    #[inline(always)]
    fn kernel_stack(self, _task: Self::Trusted<Task>, _frames: &mut [u64; KERNEL_FRAMES]) {}

    /// Whether the recording has that option.
    #[inline(always)]
    fn has(self, option: Options) -> bool {
        let has = Options::from_word(self.constant(Constant::Options)).intersects(option);
        // A plain recording is the one that gets the registers.
        if has && !option.intersects(Options::RECORD) {
            cold_path();
        }
        has
    }
}

/// The arguments of the function or tracepoint that a hook is running at.
pub trait Arguments<M: Memory> {
    /// An argument as a word. The high bits of a narrow one are undefined.
    fn word(&self, index: usize) -> u64;
    /// An argument that the probe point's prototype says is a trusted pointer to a `T`.
    fn trusted<T>(&self, index: usize) -> M::Trusted<T>;
    /// What the function returns. Only a hook at a function's exit asks.
    fn result(&self) -> Option<u64> {
        None
    }
}
