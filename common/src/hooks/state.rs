// SPDX-License-Identifier: GPL-2.0-or-later

//! The fixed-size tables of a recording.

use super::set::Set;

/// What the hooks of one recording share. It begins as zeroes.
#[repr(C)]
pub struct State<W> {
    /// Is mixed into `filter_cache`, so that changing it empties that.
    pub(super) epoch: W,
    /// Counts what can make a filter result wrong while it is being computed.
    pub(super) changes: W,
    /// The process whose own calls are left out.
    pub(super) recorder: W,
    /// The devices and holders of watched filesystems, and watched devices.
    pub(super) devices: Set<W, 4, { 1 << 10 }>,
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
}
