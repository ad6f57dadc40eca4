// SPDX-License-Identifier: GPL-2.0-or-later

//! The kernel side of a recording, written once for the module and for eBPF.
//!
//! These functions decide whether an I/O is watched and write [`raw`] records; user space pairs
//! and links them. They run in any context but NMI. They also have to pass the eBPF verifier, so
//! they are inlined, cannot panic, and loop only a few times or through [`Kernel::repeat`].

mod anchors;
pub mod bios;
pub mod calls;
pub mod control;
pub mod facts;
pub mod files;
pub mod filesystems;
pub mod jobs;
pub mod kernel;
mod lasting;
pub mod levels;
pub mod mounts;
pub mod paths;
pub mod ring;
pub mod set;
pub mod sites;
pub mod user;

use super::abi::records as raw;
use facts::{Fact, Field, Link, Number, types};
use jobs::{Job, Words};
use set::Set;

/// The bits of [`Fact::Options`].
pub mod option {
    /// Announce paths and follow bios to their ends. The file tree needs neither.
    pub const RECORD: u64 = 1;
    /// Watch every file that a call is made on.
    pub const ANY_FILE: u64 = 1 << 1;
    /// Ignore the calls of processes that are not followed.
    pub const ONLY_FOLLOWED: u64 = 1 << 2;
    /// Follow the processes that the recorder starts.
    pub const FOLLOW_SPAWNED: u64 = 1 << 3;
}

/// A word that CPUs share.
pub trait Word {
    /// Loads it.
    fn get(&self) -> u64;
    /// Stores it.
    fn set(&self, value: u64);
    /// Stores it after all that came before, and before all that follows.
    fn publish(&self, value: u64);
    /// Stores `new` if it holds `old`, in order like [`Word::publish`].
    fn replace(&self, old: u64, new: u64) -> bool;
    /// Adds to it, in order like [`Word::publish`].
    fn add(&self, amount: u64);
}

/// What the hooks of one recording share. It begins as zeroes.
#[repr(C)]
pub struct State<W> {
    /// Is mixed into `verdicts`, so that changing it forgets them all.
    epoch: W,
    /// Counts what can make a verdict wrong while it is being reached.
    changes: W,
    /// The process whose own calls are left out.
    recorder: W,
    /// The devices of watched filesystems, and watched devices.
    devices: Set<W, 4, { 1 << 10 }>,
    /// The superblocks whose files have lasting keys.
    tenured: Set<W, 4, { 1 << 10 }>,
    /// The tenure of each place in `tenured`, which is 0 while that is vacant.
    tenures: [W; 4 << 10],
    /// The io_urings of followed processes.
    rings: Set<W, 8, { 1 << 10 }>,
    /// The threads in a watched call that is direct or a sync.
    busy: Set<W, 4, { 1 << 14 }>,
    /// A word for each place in `busy`, which is 0 while that is vacant.
    next_bios: [W; 4 << 14],
    /// The kiocbs of watched asynchronous calls.
    kiocbs: Set<W, 8, { 1 << 14 }>,
    /// The watched bios: the vector of each that has its own, and else its address.
    bios: Set<W, 8, { 1 << 14 }>,
    /// A cache of where the watched bios with a borrowed vector begin in it.
    borrowers: [W; 1 << 14],
    /// By the low bits of a thread's id: the mount of its last call on a name.
    mounts: [W; 1 << 15],
    /// A Bloom filter of the names that watched paths end with.
    endings: [W; 1 << 12],
    /// A cache of which files are watched.
    verdicts: [W; 1 << 18],
}

/// What a backend provides.
pub trait Kernel: Copy {
    /// A shared word.
    type Word: Word;
    /// A pointer to a structure that stays in use while the hook runs.
    type Held<T>: Copy;

    /// A fact about this kernel or this recording.
    fn fact(self, fact: Fact) -> u64;
    /// The structure's address.
    fn address<T>(self, held: Self::Held<T>) -> u64;
    /// Reads a field.
    fn number<T>(self, held: Self::Held<T>, field: Number<T>) -> u64;
    /// Follows a pointer, unless it is null.
    fn follow<T, U>(self, held: Self::Held<T>, link: Link<T, U>) -> Option<Self::Held<U>>;
    /// Reads 1, 2, 4 or 8 bytes at any address, or gives 0. It is slower than [`Kernel::number`].
    fn peek(self, address: u64, bytes: u8) -> u64;

    /// The running task.
    fn task(self) -> Self::Held<types::Task>;
    /// The id of the running task's cgroup.
    fn cgroup(self) -> u64;
    /// `CLOCK_MONOTONIC`.
    fn now(self) -> u64;
    /// Calls [`Job::run`], without inlining it.
    fn perform(self, job: Job, words: &mut Words) -> u64;
    /// Performs a job until it gives 0, at most `limit` times.
    fn repeat(self, job: Job, limit: u32, words: &mut Words);

    /// The shared state.
    fn state(&self) -> &State<Self::Word>;
    /// The first words of this CPU's ring, and a way to the words at an offset in its data.
    fn ring(&self) -> Option<impl ring::Ring<Word = Self::Word>>;
    /// The [`files::role`] bits of a key. Those of processes are odd, and have room of their own.
    fn roles(self, key: u64) -> u64;
    /// Replaces them. Returns false if there is no room.
    fn set_roles(self, key: u64, roles: u64) -> bool;

    /// Reads a field of the structure that may be at `address`.
    #[inline(always)]
    fn read(self, address: u64, field: impl Field) -> u64 {
        self.peek(address.wrapping_add(self.fact(field.offset())), field.bytes())
    }

    /// Whether one of the [`option`] bits is set.
    #[inline(always)]
    fn has(self, option: u64) -> bool {
        self.fact(Fact::Options) & option != 0
    }

    /// The running task's process and thread id.
    #[inline(always)]
    fn thread(self) -> u64 {
        self.thread_of(self.task())
    }

    /// A task's process and thread id.
    #[inline(always)]
    fn thread_of(self, task: Self::Held<types::Task>) -> u64 {
        raw::pair(self.number(task, facts::TASK_TGID), self.number(task, facts::TASK_PID))
    }

    /// The two halves of a task's name.
    #[inline(always)]
    fn comm(self, task: Self::Held<types::Task>) -> (u64, u64) {
        (self.number(task, facts::TASK_COMM_START), self.number(task, facts::TASK_COMM_END))
    }
}

/// Spreads a number over the high bits.
#[inline(always)]
fn mix(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
