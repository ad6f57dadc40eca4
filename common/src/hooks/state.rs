// SPDX-License-Identifier: GPL-2.0-or-later

//! The fixed-size tables of a recording.

use super::{Kernel, layout as f, set::Set};

/// What the hooks of one recording share. It begins as zeroes.
#[repr(C)]
pub struct State<W> {
    /// Is mixed into `filter_cache`, so that changing it empties that.
    pub(super) epoch: W,
    /// The process whose own calls are left out.
    pub(super) recorder: W,
    /// The id of the only cgroup that is recorded, and one more than its level once that is known.
    pub(super) cgroup: W,
    pub(super) cgroup_level: W,
    /// Quicker reads and writes may be dropped.
    pub(super) min_duration_ns: W,
    /// The devices and holders of watched filesystems, and watched devices.
    pub(super) devices: Set<W, 4, { 1 << 10 }>,
    /// Counts what can make a filter result wrong while it is being computed. Every rename writes it, so
    /// it has a cache line to itself, between two sets.
    pub(super) changes: W,
    /// The superblocks whose files have persistent keys.
    pub(super) superblocks: Set<W, 4, { 1 << 10 }>,
    /// The cookie of each slot of `superblocks`, which is 0 while that is vacant.
    pub(super) cookies: [W; 4 << 10],
    /// The io_urings of followed processes.
    pub(super) urings: Set<W, 8, { 1 << 10 }>,
    /// The threads in a watched call that is direct or a sync.
    pub(super) busy: Set<W, 4, { 1 << 14 }>,
    /// A word for each slot of `busy`, which is 0 while that is vacant.
    pub(super) next_bios: [W; 4 << 14],
    /// The threads in a call by name.
    pub(super) lookups: Set<W, 8, { 1 << 11 }>,
    /// A word for each slot of `lookups`.
    pub(super) lookup_words: [W; 8 << 11],
    /// The threads in a `sync` that its stand-ins follow.
    pub(super) syncs: Set<W, 8, { 1 << 9 }>,
    /// The kiocbs of watched asynchronous calls.
    pub(super) kiocbs: Set<W, 8, { 1 << 14 }>,
    /// The watched bios: the vector of each that has its own, and else its address.
    pub(super) bios: Set<W, 8, { 1 << 14 }>,
    /// A cache of where the watched bios with a borrowed vector begin in it.
    pub(super) borrowers: [W; 1 << 14],
    /// By the low bits of a thread's id: the mount of its last call on a name.
    pub(super) mounts: [W; 1 << 15],
    /// A Bloom filter of the names that watched paths end with.
    pub(super) endings: [W; 1 << 12],
    /// A direct-mapped cache of which files are watched.
    pub(super) filter_cache: [W; 1 << 18],
    /// By the low bits of a thread's id.
    threads: [ThreadSlot<W>; 1 << 14],
    /// By the hash of a lock's address: how many threads of interest wait for it.
    pub(super) lock_waiters: [W; 1 << 12],
    /// By the hash of a device: when it was last reported as serving requests.
    pub(super) served: [W; 1 << 8],
    /// A direct-mapped cache of the files whose traffic has been reported lately.
    pub(super) named: [W; 1 << 12],
}

/// What some recordings keep for a thread. Threads can share one, so whatever it says only
/// decides which records are written, and user space knows better.
#[repr(C, align(64))]
pub(super) struct ThreadSlot<W> {
    /// How many watched calls and preludes its threads are in.
    pub(super) depth: W,
    /// When the call first slept, or 0.
    pub(super) first_sleep: W,
    /// The system call that is in a prelude, or 0.
    pub(super) prelude: W,
    /// The address of the lock that is awaited, or 0.
    pub(super) lock: W,
    /// The open file of the last direct call.
    pub(super) direct_file: W,
    /// The key of the file that was dirtied last.
    pub(super) dirtied_file: W,
    /// The id of the thread that did that, and in the low half the bytes that are not yet reported.
    pub(super) dirtied: W,
    /// The ring's head after the beginning of a call that may be dropped, or 0.
    pub(super) after_begin: W,
}

impl<W> ThreadSlot<W> {
    #[inline(always)]
    pub(super) fn of<K: Kernel<Word = W>>(k: &K, tid: u32) -> &Self {
        let all = &k.state().threads;
        &all[tid as usize % all.len()]
    }

    #[inline(always)]
    pub(super) fn current<K: Kernel<Word = W>>(k: &K) -> &Self {
        Self::of(k, k.load(k.current(), f::TASK_PID))
    }
}
