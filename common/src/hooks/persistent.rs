// SPDX-License-Identifier: GPL-2.0-or-later

//! Keys that outlast an inode's stay in memory.
//!
//! A key is made from the inode's address, so a file with watch flags has to be pinned. But a pin is
//! an fsnotify mark, and one mark makes every call on its filesystem slower. Where an inode's number
//! and generation are enough to tell it, its flags are kept under a key that is made from those and
//! from its superblock's *cookie*: a number that stands for the filesystem until it is unmounted.

use super::{
    AtomicWord, Kernel, Ptr, State,
    abi::{WatchFlags, WatchKey},
    filter::{key, key_at},
    layout as f, mix,
    types::{Inode, SuperBlock},
};

#[inline(always)]
fn cookie_word<K: Kernel>(k: &K, superblock: Ptr<SuperBlock>) -> Option<&K::Word> {
    let State { superblocks, cookies, .. } = k.state();
    Some(&cookies[superblocks.place(superblock.address())? % cookies.len()])
}

/// A superblock's cookie, or 0 if its files have no persistent keys.
#[inline(always)]
pub(super) fn cookie(k: impl Kernel, superblock: Ptr<SuperBlock>) -> u64 {
    cookie_word(&k, superblock).map_or(0, AtomicWord::load)
}

/// The key that has the flags which user space has given an inode by its name, and its own key.
#[inline(always)]
pub(super) fn keys(k: impl Kernel, inode: Ptr<Inode>, cookie: u64) -> (WatchKey, WatchKey) {
    let (number, generation) = (k.read(inode, f::I_INO), k.read(inode, f::I_GENERATION));
    let place = if cookie == 0 { inode.address() } else { cookie };
    (key(place, number, generation).into(), key(inode.address(), number, generation).into())
}

/// An inode's persistent key, or `None` if there is no room to give its superblock a cookie.
#[inline(always)]
pub(super) fn make_key(k: impl Kernel, inode: Ptr<Inode>) -> Option<WatchKey> {
    let superblock = k.read(inode, f::I_SB);
    // The root's inode is in memory for just as long as the filesystem is mounted.
    let root = key_at(k, k.read(k.read(superblock, f::S_ROOT), f::D_INODE));
    let flags = k.watch_flags(root);
    if !flags.contains(WatchFlags::ROOT) || cookie(k, superblock) == 0 {
        if !(k.set_watch_flags(root, flags | WatchFlags::ROOT)
            && k.state().superblocks.insert(superblock.address()))
        {
            return None;
        }
        cookie_word(&k, superblock)?.store(mix(k.now()) | 1);
    }
    Some(keys(k, inode, cookie(k, superblock)).0)
}

/// A filesystem is being unmounted, and its superblock's address may soon be another's.
#[inline(always)]
pub(super) fn on_unmount(k: impl Kernel, superblock: Ptr<SuperBlock>) {
    if let Some(word) = cookie_word(&k, superblock) {
        word.store(0);
        k.state().superblocks.take(superblock.address());
    }
}
