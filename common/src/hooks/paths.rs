// SPDX-License-Identifier: GPL-2.0-or-later

//! Walking up from a dentry: to see whether it is below something watched, and to write its path.
//!
//! The walks only peek, so they need no lock, and a dentry that goes away under them is harmless.

use super::{
    Kernel,
    facts::{self as f, Field},
    files::{self, role},
    jobs::{Job, Words},
    kernel::is_pseudo_filesystem,
    lasting, mix,
    mounts::{self, Step},
    raw::{self, halves, pair},
    ring,
};

/// A path has at most so many components, or parts of components.
pub(super) const MAX_STEPS: u32 = 4096;

/// Stands for the dentry that a climb is at, once it has found something watched.
const FOUND: u64 = 1;

/// Hashes a name's length and its last 64 bytes. `word` gives the 8 bytes at an offset, the first
/// of them lowest.
#[inline(always)]
fn hash_name(directory: u64, length: u64, word: impl Fn(u64) -> u64) -> u64 {
    let short = if length < 8 { (1 << (length * 8)) - 1 } else { u64::MAX };
    let words = (1..=8).take_while(|index| length > 8 * (index - 1));
    let key = words.fold(directory ^ length, |key, index| {
        mix(key.rotate_left(29) ^ (word(length.saturating_sub(8 * index)) & short))
    });
    (key & !3) | 2
}

/// The key of a name in the directory whose key is given.
pub fn name_key(directory: u64, name: &[u8]) -> u64 {
    hash_name(directory, name.len() as u64, |offset| {
        let bytes = name.iter().skip(offset as usize).take(8);
        bytes.rev().fold(0, |word, &byte| (word << 8) | u64::from(byte))
    })
}

#[inline(always)]
fn name_key_at(k: impl Kernel, directory: u64, dentry: u64) -> u64 {
    let (name, length) = (k.read(dentry, f::D_NAME), k.read(dentry, f::D_LENGTH));
    hash_name(directory, length, |offset| u64::from_le(k.peek(name.wrapping_add(offset), 8)))
}

/// The dentry whose link in an inode's list of names is at `link`, or 0.
#[inline(always)]
pub(super) fn alias(k: impl Kernel, link: u64) -> u64 {
    if link == 0 { 0 } else { link.wrapping_sub(k.fact(f::D_NEXT_ALIAS.offset())) }
}

/// The hash of a dentry's name.
#[inline(always)]
pub(super) fn name_hash(k: impl Kernel, dentry: u64) -> u64 {
    name_key_at(k, 0, dentry)
}

/// A name that may be watched.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The mount that a call came by, or 0.
    pub(super) mount: u64,
    pub(super) dentry: u64,
    /// The inode that has the name or is about to, or 0.
    pub(super) inode: u64,
}

/// Whether a place, or one of the names from the link `others` on, is watched or is below something
/// that is.
#[inline(always)]
pub(super) fn is_below(k: impl Kernel, place: Place, others: u64) -> bool {
    let Place { mount, dentry, inode } = place;
    let superblock = k.read(dentry, f::D_SB);
    let mut top = 0;
    if k.state().devices.contains(superblock) {
        let mut words = [dentry, 0, others, lasting::tenure(k, superblock)];
        k.repeat(Job::Climb, MAX_STEPS, &mut words);
        if words[0] == FOUND {
            return true;
        }
        top = k.perform(Job::FindPath, &mut [0, dentry, 0, 0]);
    }
    if top == 0 && mount != 0 && !is_pseudo_filesystem(k.read(superblock, f::S_MAGIC)) {
        top = k.perform(Job::FindPath, &mut [mount, dentry, 0, 0]);
    }
    // What has had a watched path stays watched while it is in memory. Its bios come by no mount,
    // and perhaps after a rename.
    let holder = if top == dentry { inode } else { k.read(top, f::D_INODE) };
    if holder != 0 {
        files::adopt(k, holder);
    }
    top != 0
}

#[inline(always)]
pub(super) fn climb(k: impl Kernel, [at, child, others, tenure]: &mut Words) -> bool {
    let (key, own_key) = lasting::keys(k, k.read(*at, f::D_INODE), *tenure);
    let roles = k.roles(key) | if key == own_key { 0 } else { k.roles(own_key) };
    let is_parent = roles & role::PARENT != 0 && *child != 0;
    if roles & role::TREE != 0 || (is_parent && k.roles(name_key_at(k, key, *child)) != 0) {
        *at = FOUND;
        return false;
    }
    let parent = k.read(*at, f::D_PARENT);
    if parent != *at && parent != 0 {
        (*child, *at) = (*at, parent);
    } else {
        (*child, *at) = (0, alias(k, *others));
        *others = k.peek(*others, 8);
    }
    *at != 0
}

/// Writes the path of `dentry` in its filesystem, and returns how many records that took.
#[inline(always)]
pub(super) fn write(k: impl Kernel, dentry: u64) -> Option<u64> {
    let mut words = [0, dentry, 0, dentry];
    k.repeat(Job::WriteName, MAX_STEPS, &mut words);
    (words[1] == 0).then_some(halves(words[2]).1.into())
}

/// Writes the path of a dentry through its mount.
#[inline(always)]
pub(super) fn write_view(k: impl Kernel, &[mount, dentry, ..]: &Words) -> bool {
    let mut words = [mount, dentry, 0, dentry];
    k.repeat(Job::WriteName, MAX_STEPS, &mut words);
    let [namespace, at, progress, anchor] = words;
    let names = halves(progress).1.into();
    at == 0 && ring::describe(k, raw::View { thread: k.thread(), namespace, anchor, names })
}

/// `progress` is how much of the name at `at` has been written, and how many records have. The
/// last is the top's own name, and then `at` is 0.
#[inline(always)]
pub(super) fn write_name(k: impl Kernel, [mount, at, progress, anchor]: &mut Words) -> bool {
    let (done, written) = (*progress >> 32, *progress & 0xffff_ffff);
    let mut next = *at;
    match mounts::step(k, mount, &mut next) {
        Step::Name(_) => *anchor = next,
        Step::Top => next = 0,
        Step::Crossed => {
            *at = next;
            return true;
        }
        Step::Outside => return false,
    }
    let name = k.read(*at, f::D_NAME).wrapping_add(done);
    // The root of a mount can have a name, which is no part of a path through that mount.
    let rest = if next == 0 && *mount != 0 { 0 } else { k.read(*at, f::D_LENGTH) };
    let rest = rest.saturating_sub(done);
    let word = |start: u64| if rest > start { k.peek(name.wrapping_add(start), 8) } else { 0 };
    let record = raw::Name {
        thread: k.thread(),
        index_rest: pair(written, rest),
        first: word(0),
        second: word(8),
        third: word(16),
        fourth: word(24),
    };
    if !ring::describe(k, record) {
        return false;
    }
    *progress = pair(if rest > 32 { done.wrapping_add(32) } else { 0 }, written.wrapping_add(1));
    if rest <= 32 {
        *at = next;
    }
    *at != 0
}
