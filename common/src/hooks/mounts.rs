// SPDX-License-Identifier: GPL-2.0-or-later

//! Walking up through mounts, and which mount a call came by.

use super::{
    Kernel, Word,
    facts::{self as f, Field},
};

/// Where a step up from a dentry has led.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// To the directory of this dentry.
    Name(u64),
    /// From the root of a mount to its mount point.
    Crossed,
    /// Nowhere: this is the top of the mount tree or, without a mount, of the filesystem.
    Top,
    /// Nowhere: the dentry is not in that mount.
    Outside,
}

/// Takes a step up from `at`. If `mount` is 0, the walk stays in the filesystem.
#[inline(always)]
pub(super) fn step(k: impl Kernel, mount: &mut u64, at: &mut u64) -> Step {
    if *mount != 0 && *at == k.read(*mount, f::MNT_ROOT) {
        let within = k.fact(f::MOUNT_VFSMOUNT.offset());
        let outer = mount.wrapping_sub(within);
        return match k.read(outer, f::MOUNT_PARENT) {
            0 => Step::Outside,
            parent if parent == outer => Step::Top,
            parent => {
                (*mount, *at) = (parent.wrapping_add(within), k.read(outer, f::MOUNT_POINT));
                Step::Crossed
            }
        };
    }
    match k.read(*at, f::D_PARENT) {
        0 => Step::Outside,
        parent if parent != *at => Step::Name(core::mem::replace(at, parent)),
        _ if *mount == 0 => Step::Top,
        _ => Step::Outside,
    }
}

#[inline(always)]
fn last_used<K: Kernel>(k: &K) -> &K::Word {
    let mounts = &k.state().mounts;
    &mounts[k.number(k.task(), f::TASK_PID) as usize % mounts.len()]
}

/// The running thread is about to make a call on a name in `mount`. The functions of calls such as
/// `unlink` are given only the dentry.
#[inline(always)]
pub fn on_mount_used(k: impl Kernel, mount: u64) {
    let word = last_used(&k);
    if word.get() != mount {
        word.set(mount);
    }
}

/// The mount of a call on an open `file`, or with 0 that of a call on a name. The latter may be
/// left from an earlier call, and then a walk ends [`Step::Outside`] or finds another true path.
#[inline(always)]
pub(super) fn of_call(k: impl Kernel, file: u64) -> u64 {
    if file == 0 { last_used(&k).get() } else { k.read(file, f::F_MOUNT) }
}
