// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks at points of interest inside a call.

use super::{
    AtomicWord, Kernel, Ptr,
    abi::{Magic, Marker, MarkerKind, Scalar},
    calls,
    filter::{self, FilterResult},
    layout as f, processes, ring,
    types::ReadaheadControl,
};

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
        word.store(offset.wrapping_add(1));
    }
}

/// The running thread begins to wait for the journal.
#[inline(always)]
pub fn on_journal_wait(k: impl Kernel) {
    if calls::next_bio(&k).is_some() {
        ring::end(k, || Marker { thread: k.thread(), kind: MarkerKind::JournalWait, value: 0 });
    }
}
