// SPDX-License-Identifier: GPL-2.0-or-later

//! Keys that outlast an inode's stay in memory.
//!
//! A key is made from the inode's address, so a file with a role has to be pinned. But a pin is an
//! fsnotify mark, and one mark makes every call on its filesystem slower. Where an inode's number
//! and generation are enough to tell it, its roles are kept under a key that is made from those and
//! from the filesystem's *tenure*: a number that stands for it until it is unmounted.

use super::{
    Kernel, State, Word, facts as f,
    files::{key, key_at, role},
    mix,
};

#[inline(always)]
fn tenure_word<K: Kernel>(k: &K, superblock: u64) -> Option<&K::Word> {
    let State { tenured, tenures, .. } = k.state();
    Some(&tenures[tenured.place(superblock)? % tenures.len()])
}

/// A filesystem's tenure, or 0 if its files have no lasting keys.
#[inline(always)]
pub(super) fn tenure(k: impl Kernel, superblock: u64) -> u64 {
    tenure_word(&k, superblock).map_or(0, Word::get)
}

/// The key that has the roles which user space has given an inode by its name, and its own key.
#[inline(always)]
pub(super) fn keys(k: impl Kernel, inode: u64, tenure: u64) -> (u64, u64) {
    let (number, generation) = (k.read(inode, f::I_INO), k.read(inode, f::I_GENERATION));
    let place = if tenure == 0 { inode } else { tenure };
    (key(place, number, generation), key(inode, number, generation))
}

/// An inode's lasting key, or `None` if there is no room to give its filesystem a tenure.
#[inline(always)]
pub(super) fn identify(k: impl Kernel, inode: u64) -> Option<u64> {
    let superblock = k.read(inode, f::I_SB);
    // The root's inode is in memory for just as long as the filesystem is mounted.
    let root = key_at(k, k.read(k.read(superblock, f::S_ROOT), f::D_INODE));
    let roles = k.roles(root);
    if roles & role::ROOT == 0 || tenure(k, superblock) == 0 {
        if !(k.set_roles(root, roles | role::ROOT) && k.state().tenured.insert(superblock)) {
            return None;
        }
        tenure_word(&k, superblock)?.set(mix(k.now()) | 1);
    }
    Some(keys(k, inode, tenure(k, superblock)).0)
}

/// A filesystem is being unmounted, and its address may soon be another's.
#[inline(always)]
pub(super) fn end_tenure(k: impl Kernel, superblock: u64) {
    if let Some(word) = tenure_word(&k, superblock) {
        word.set(0);
        k.state().tenured.take(superblock);
    }
}
