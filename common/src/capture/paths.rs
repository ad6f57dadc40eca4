// SPDX-License-Identifier: GPL-2.0-or-later

//! Walking up from a dentry: to see whether it is below something watched, and to write its path.
//!
//! The walks only peek, so they need no lock, and a dentry that goes away under them is harmless.

use super::{
    Kernel,
    facts::{self as f, Field},
    files::role,
    jobs::{Job, Words},
    lasting, mix,
    raw::{self, pair},
    ring,
};

/// A path has at most so many components, or parts of components.
const MOST_STEPS: u32 = 4096;

/// Stands for the dentry that a climb is at, once it has found something watched.
const FOUND: u64 = 1;

/// Hashes a name's length and its last 64 bytes. `word` gives the 8 bytes at an offset, the first
/// of them lowest.
#[inline(always)]
fn hash_name(directory: u64, length: u64, word: impl Fn(u64) -> u64) -> u64 {
    let short = if length < 8 { (1 << (length * 8)) - 1 } else { u64::MAX };
    let key = (1..=8).fold(directory ^ length, |key, index| {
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

/// Whether `dentry`, or one of the names from the link `others` on, is watched or is below
/// something that is.
#[inline(always)]
pub(super) fn is_below(k: impl Kernel, dentry: u64, others: u64) -> bool {
    let superblock = k.read(dentry, f::D_SB);
    if !k.state().devices.contains(superblock) {
        return false;
    }
    let mut words = [dentry, 0, others, lasting::tenure(k, superblock)];
    k.repeat(Job::Climb, MOST_STEPS, &mut words);
    words[0] == FOUND
}

#[inline(always)]
pub(super) fn climb(k: impl Kernel, [at, child, others, tenure]: &mut Words) -> bool {
    let key = lasting::named_key(k, k.read(*at, f::D_INODE), *tenure);
    let roles = k.roles(key);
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
    let mut words = [dentry, 0, 0, 0];
    k.repeat(Job::WriteName, MOST_STEPS, &mut words);
    (words[0] == 0).then_some(words[2])
}

/// `done` is how much of the name at `at` has been written. `at` is 0 after the root.
#[inline(always)]
pub(super) fn write_name(k: impl Kernel, [at, done, written, _]: &mut Words) -> bool {
    let name = k.read(*at, f::D_NAME).wrapping_add(*done);
    let rest = k.read(*at, f::D_LENGTH).saturating_sub(*done);
    let word = |start: u64| if rest > start { k.peek(name.wrapping_add(start), 8) } else { 0 };
    let record = raw::Name {
        thread: k.thread(),
        index_rest: pair(*written, rest),
        first: word(0),
        second: word(8),
        third: word(16),
        fourth: word(24),
    };
    if !ring::describe(k, record) {
        return false;
    }
    *written = written.wrapping_add(1);
    if rest > 32 {
        *done = done.wrapping_add(32);
        return true;
    }
    let parent = k.read(*at, f::D_PARENT);
    (*at, *done) = (if parent == *at { 0 } else { parent }, 0);
    *at != 0
}
