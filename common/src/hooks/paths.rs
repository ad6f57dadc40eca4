// SPDX-License-Identifier: GPL-2.0-or-later

//! Walking up from a dentry, to see whether it is below something that is watched.
//!
//! The walk uses probe reads, so it needs no lock, and a dentry that is freed under it is harmless.

use super::{
    Kernel, Memory, Ptr,
    abi::{Scalar, WatchFlags, WatchKey},
    anchors::FindPath,
    filter, layout as f, mix, persistent,
    subprograms::{Function, Loop, Registers, Words, registers},
    types::{Dentry, HlistNode, Inode, VfsMount},
};

/// A path has at most so many components, or parts of components.
pub(super) const MAX_STEPS: u32 = 4096;

/// Stands for the dentry that a climb is at, once it has found something watched.
const FOUND: Ptr<Dentry> = Ptr::new(1);

/// Hashes a name's length and its last 64 bytes. `word` gives the 8 bytes at an offset, the first
/// of them lowest.
#[inline(always)]
fn hash_name(directory: WatchKey, length: u64, word: impl Fn(u64) -> u64) -> WatchKey {
    let short = if length < 8 { (1 << (length * 8)) - 1 } else { u64::MAX };
    let words = (1..=8).take_while(|index| length > 8 * (index - 1));
    let key = words.fold(directory.0 ^ length, |key, index| {
        mix(key.rotate_left(29) ^ (word(length.saturating_sub(8 * index)) & short))
    });
    WatchKey((key & !3) | 2)
}

/// The key of a name in the directory whose key is given.
pub fn name_key(directory: WatchKey, name: &[u8]) -> WatchKey {
    hash_name(directory, name.len() as u64, |offset| {
        let bytes = name.iter().skip(offset as usize).take(8);
        bytes.rev().fold(0, |word, &byte| (word << 8) | u64::from(byte))
    })
}

#[inline(always)]
fn name_key_at(m: impl Memory, directory: WatchKey, dentry: Ptr<Dentry>) -> WatchKey {
    let (name, length) = (m.read(dentry, f::D_NAME), m.read(dentry, f::D_LENGTH));
    hash_name(directory, length.into(), |offset| u64::from_le(m.read_word(name.byte_add(offset))))
}

/// The hash of a dentry's name.
#[inline(always)]
pub(super) fn name_hash(m: impl Memory, dentry: Ptr<Dentry>) -> u64 {
    name_key_at(m, WatchKey(0), dentry).0
}

/// The dentry that has `link` in its inode's list of aliases, or null.
#[inline(always)]
pub(super) fn alias(m: impl Memory, link: Ptr<HlistNode>) -> Ptr<Dentry> {
    if link.is_null() { Ptr::NULL } else { link.container(m.offset(f::D_NEXT_ALIAS)) }
}

#[inline(always)]
pub(super) fn next_link(m: impl Memory, link: Ptr<HlistNode>) -> Ptr<HlistNode> {
    Ptr::new(m.read_word(link.cast()))
}

/// A name that may be watched.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The mount that a call came by, if any.
    pub(super) mount: Ptr<VfsMount>,
    pub(super) dentry: Ptr<Dentry>,
    /// The inode that has the name or is about to, if any.
    pub(super) inode: Ptr<Inode>,
}

/// Whether a place, or one of the aliases from the link `others` on, is watched or is below something
/// that is.
#[inline(always)]
pub(super) fn is_below(k: impl Kernel, place: Place, others: Ptr<HlistNode>) -> bool {
    let Place { mount, dentry, inode } = place;
    let superblock = k.read(dentry, f::D_SB);
    let mut top = Ptr::NULL;
    if k.state().devices.contains(superblock.address()) {
        let cookie = persistent::cookie(k, superblock);
        let climb = Climb { at: dentry, child: Ptr::NULL, others, cookie };
        if climb.iterate(k, MAX_STEPS).at == FOUND {
            return true;
        }
        top = FindPath { mount: Ptr::NULL, dentry }.call(k);
    }
    if top.is_null() && !mount.is_null() && !k.read(superblock, f::S_MAGIC).is_pseudo() {
        top = FindPath { mount, dentry }.call(k);
    }
    // What has had a watched path stays watched while it is in memory. Its bios come by no mount,
    // and perhaps after a rename.
    let holder = if top == dentry { inode } else { k.read(top, f::D_INODE) };
    if !holder.is_null() {
        filter::watch_inode(k, holder);
    }
    !top.is_null()
}

registers! {
    /// A walk to the root of the filesystem, from one alias after another.
    pub(super) struct Climb {
        at: Ptr<Dentry>;
        /// Where it has come from, if anywhere.
        child: Ptr<Dentry>;
        /// The aliases that are still to be tried.
        others: Ptr<HlistNode>;
        /// The superblock's.
        cookie: u64;
    }
}

impl Loop for Climb {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        let (key, own_key) = persistent::keys(k, k.read(self.at, f::D_INODE), self.cookie);
        let mut flags = k.watch_flags(key);
        if key != own_key {
            flags |= k.watch_flags(own_key);
        }
        let is_parent = flags.contains(WatchFlags::PARENT) && !self.child.is_null();
        if flags.contains(WatchFlags::TREE)
            || (is_parent && !k.watch_flags(name_key_at(k, key, self.child)).is_empty())
        {
            self.at = FOUND;
            return false;
        }
        let parent = k.read(self.at, f::D_PARENT);
        if parent != self.at && !parent.is_null() {
            (self.child, self.at) = (self.at, parent);
        } else {
            (self.child, self.at) = (Ptr::NULL, alias(k, self.others));
            self.others = next_link(k, self.others);
        }
        !self.at.is_null()
    }
}
