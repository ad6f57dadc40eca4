// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks at points of interest inside a call.

use super::{
    AtomicWord, Kernel, Ptr,
    abi::{Magic, Marker, MarkerKind, Scalar},
    calls,
    filter::{self, FilterResult},
    layout as f, processes, ring,
    types::{IomapIter, ReadaheadControl},
};

/// In `iomap_iter.flags`.
const IOMAP_DIRECT: u32 = 1 << 4;
const SECTOR_SHIFT: u32 = 9;

/// Writes a marker of the running thread's. Returns whether there was room.
#[inline(always)]
pub(super) fn write(k: impl Kernel, kind: MarkerKind, value: impl Scalar) -> bool {
    ring::describe(k, Marker { thread: k.thread(), kind, value: value.to_word() })
}

/// A read finds a page missing from the page cache.
#[inline(always)]
pub fn on_cache_miss(k: impl Kernel, readahead: Ptr<ReadaheadControl>) {
    let inode = k.read(k.read(readahead, f::READAHEAD_MAPPING), f::MAPPING_HOST);
    let key = filter::key_at(k, inode);
    if filter::cached(k, key).is_none_or(FilterResult::has_watched_data)
        && !processes::is_ignored(k)
    {
        write(k, MarkerKind::CacheMiss, key);
        // Only btrfs, which compresses it, can keep a whole block inline.
        let (size, block) = (k.read(inode, f::I_SIZE), k.page_bytes(1));
        if size < block
            || (size == block && k.read(k.read(inode, f::I_SB), f::S_MAGIC) == Magic::BTRFS)
        {
            write(k, MarkerKind::MaybeInline, key);
        }
    }
}

/// A direct call has made a bio for that offset in its file.
#[inline(always)]
pub fn on_direct_bio(k: impl Kernel, offset: u64) {
    if let Some(word) = calls::next_bio(&k) {
        word.store(offset | 1);
    }
}

/// A call is about to get the next mapping of its file, which it keeps in `iteration`.
#[inline(always)]
pub fn on_mapping(k: impl Kernel, iteration: Ptr<IomapIter>) {
    let is_direct = || k.read(iteration, f::IOMAP_FLAGS) & IOMAP_DIRECT != 0;
    if let Some(word) = calls::next_bio(&k).filter(|_| is_direct()) {
        word.store(iteration.address());
    }
}

/// Where in its file a direct call's bio for `sector` begins, by the thread's word for
/// [its next bio](calls::next_bio).
#[inline(always)]
pub(super) fn take_direct_offset<K: Kernel>(k: K, word: &K::Word, sector: u64) -> Option<u64> {
    let value = word.load();
    // A bio begins at an even offset, and a structure at an even address.
    if value & 1 != 0 {
        word.store(0);
        return Some(value ^ 1);
    }
    let iteration = Some(Ptr::<IomapIter>::new(value)).filter(|it| !it.is_null())?;
    let within = (sector << SECTOR_SHIFT).wrapping_sub(k.read(iteration, f::IOMAP_ADDRESS));
    (within < k.read(iteration, f::IOMAP_LENGTH))
        .then(|| k.read(iteration, f::IOMAP_OFFSET).wrapping_add(within))
}

/// The running thread begins to wait for the journal.
#[inline(always)]
pub fn on_journal_wait(k: impl Kernel) {
    if calls::next_bio(&k).is_some() {
        ring::end(k, || Marker { thread: k.thread(), kind: MarkerKind::JournalWait, value: 0 });
    }
}
