// SPDX-License-Identifier: GPL-2.0-or-later

//! Watching a path by its names, whatever comes to have them.
//!
//! A path's key is the key of its *anchor*, the directory that it starts from, plus a term for each
//! name and its depth. So a walk up can take the terms off one by one, and meets the key of each
//! directory above. Each watched path has two keys: one through the mounts, from the root of their
//! tree, and one from the root of its filesystem, which holds for every mount of that.
//!
//! Nothing has to be told of a mount, an unmount or a rename, so no call is missed after one.

use super::{
    Kernel, Word, facts as f,
    files::{key_at, role},
    jobs::{Job, Words},
    mix,
    mounts::{self, Step},
    paths::{MAX_STEPS, name_hash},
};

/// Stands for the dentry of a walk that has come to the top.
const AT_TOP: u64 = 0;
/// Stands for the depth of a walk that has met a watched path.
const MET: u64 = u64::MAX;
/// The hash of the last name of a path that has none.
const NO_NAME: u64 = 0;

/// What a walk to the top has found.
#[derive(Clone, Copy)]
pub(super) struct Survey {
    /// The mount at the top, which stands for its namespace.
    pub(super) namespace: u64,
    /// The dentry of the directory that has the first name.
    pub(super) anchor: u64,
    /// How many names there are.
    pub(super) depth: u64,
    /// One of them may be the last of a watched path.
    is_candidate: bool,
}

/// The place of a name in the filter of the names that watched paths end with.
#[inline(always)]
fn ending<K: Kernel>(k: &K, name: u64) -> (&K::Word, u64) {
    let endings = &k.state().endings;
    (&endings[(name >> 40) as usize % endings.len()], 1 << ((name >> 34) & 63))
}

#[inline(always)]
fn may_end(k: impl Kernel, name: u64) -> bool {
    let (word, bit) = ending(&k, name);
    word.get() & bit != 0
}

/// Walks to the top, unless `dentry` is not in `mount`.
#[inline(always)]
pub(super) fn survey(k: impl Kernel, mount: u64, dentry: u64) -> Option<Survey> {
    let mut words = [mount, dentry, may_end(k, NO_NAME).into(), dentry];
    k.repeat(Job::Survey, MAX_STEPS, &mut words);
    let [namespace, at, found, anchor] = words;
    let (depth, is_candidate) = (found >> 1, found & 1 != 0);
    (at == AT_TOP).then_some(Survey { namespace, anchor, depth, is_candidate })
}

/// `found` is twice the depth, plus 1 for a candidate.
#[inline(always)]
pub(super) fn survey_step(k: impl Kernel, [mount, at, found, anchor]: &mut Words) -> bool {
    match mounts::step(k, mount, at) {
        Step::Name(left) => {
            *found = found.wrapping_add(2) | u64::from(may_end(k, name_hash(k, left)));
            *anchor = *at;
            true
        }
        Step::Crossed => true,
        Step::Top => {
            *at = AT_TOP;
            false
        }
        Step::Outside => false,
    }
}

/// Takes a name's term off `key`, unless that is the key of a watched path.
#[inline(always)]
pub(super) fn strip_name(k: impl Kernel, [mount, at, depth, key]: &mut Words) -> bool {
    if k.roles(*key) & role::PATH != 0 {
        *depth = MET;
        return false;
    }
    match mounts::step(k, mount, at) {
        Step::Name(left) => {
            let term = mix(name_hash(k, left).rotate_left(31) ^ mix(*depth)) & !3;
            (*key, *depth) = (key.wrapping_sub(term), depth.wrapping_sub(1));
            true
        }
        Step::Crossed => true,
        Step::Top | Step::Outside => false,
    }
}

/// The key of a path, given that of its anchor.
#[inline(always)]
fn path_key(k: impl Kernel, [mount, dentry]: [u64; 2], depth: u64, anchor: u64) -> u64 {
    // Only the keys of paths have the role that ends the walk, and they end in binary 10.
    let mut words = [mount, dentry, depth, 0];
    k.repeat(Job::StripName, MAX_STEPS, &mut words);
    (anchor | 2).wrapping_sub(words[3])
}

/// If `dentry` has a watched path or is below one, the highest dentry in its own mount that does.
/// It takes the mount, or 0 for the path in the filesystem, and the dentry.
#[inline(always)]
pub(super) fn find(k: impl Kernel, &[mount, dentry, ..]: &Words) -> Option<u64> {
    let survey = survey(k, mount, dentry).filter(|survey| survey.is_candidate)?;
    // An anchor loses its role when it is freed, so its keys pass to no other.
    let anchor = key_at(k, k.read(survey.anchor, f::D_INODE));
    let roles = k.roles(anchor);
    if roles & (role::ANCHOR | role::PRIVATE_ANCHOR) == 0 {
        return None;
    }
    let key = path_key(k, [mount, dentry], survey.depth, anchor);
    let meet = |role: u64, key| {
        let mut words = [mount, dentry, survey.depth, key];
        if roles & role != 0 {
            k.repeat(Job::StripName, MAX_STEPS, &mut words);
        }
        let [reached, at, depth, _] = words;
        (depth == MET).then(|| if reached == mount { at } else { k.read(mount, f::MNT_ROOT) })
    };
    meet(role::ANCHOR, key).or_else(|| meet(role::PRIVATE_ANCHOR, private_key(key, &survey)))
}

/// The key of a path in one namespace, given the one that it has in all with that anchor.
#[inline(always)]
fn private_key(key: u64, survey: &Survey) -> u64 {
    key.wrapping_add(mix(survey.namespace) & !3)
}

/// Watches the path of a dentry in a mount, or with 0 in its filesystem. Unless it `is_private`, that
/// holds for the copies of the mount's namespace too, to which later mounts are propagated. Fails if
/// there is no room, or if the walk does not come to the top.
#[inline(always)]
pub(super) fn add(k: impl Kernel, mount: u64, dentry: u64, is_private: bool) -> Option<()> {
    let survey = survey(k, mount, dentry)?;
    let mut last = [mount, dentry, 0, NO_NAME];
    k.repeat(Job::LastName, MAX_STEPS, &mut last);
    let (word, bit) = ending(&k, last[3]);
    word.set(word.get() | bit);
    let anchor = key_at(k, k.read(survey.anchor, f::D_INODE));
    let key = path_key(k, [mount, dentry], survey.depth, anchor);
    let (key, role) = if is_private {
        (private_key(key, &survey), role::PRIVATE_ANCHOR)
    } else {
        (key, role::ANCHOR)
    };
    (k.set_roles(anchor, k.roles(anchor) | role) && k.set_roles(key, role::PATH)).then_some(())
}

/// Crosses mounts until there is a name, and leaves its hash.
#[inline(always)]
pub(super) fn last_name(k: impl Kernel, [mount, at, _, name]: &mut Words) -> bool {
    match mounts::step(k, mount, at) {
        Step::Name(left) => {
            *name = name_hash(k, left);
            false
        }
        Step::Crossed => true,
        Step::Top | Step::Outside => false,
    }
}
