// SPDX-License-Identifier: GPL-2.0-or-later

//! Walking up through mounts, and which mount a call came by.

use super::{
    AtomicWord, Kernel, Memory, Ptr, layout as f,
    types::{Dentry, File, Mount, VfsMount},
    waits,
};

/// Where a step up from a dentry has led.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// To the directory of this dentry.
    Name(Ptr<Dentry>),
    /// From the root of a mount to its mount point.
    Crossed,
    /// Nowhere: this is the top of the mount tree or, without a mount, of the filesystem.
    Top,
    /// Nowhere: the dentry is not in that mount.
    Outside,
}

/// Takes a step up from `at`. If `mount` is null, the walk stays in the filesystem.
#[inline(always)]
pub(super) fn step(m: impl Memory, mount: &mut Ptr<VfsMount>, at: &mut Ptr<Dentry>) -> Step {
    if !mount.is_null() && *at == m.read(*mount, f::MNT_ROOT) {
        let within = m.offset(f::MOUNT_VFSMOUNT);
        let outer: Ptr<Mount> = mount.container(within);
        return match m.read(outer, f::MOUNT_PARENT) {
            parent if parent.is_null() => Step::Outside,
            parent if parent == outer => Step::Top,
            parent => {
                (*mount, *at) = (parent.byte_add(within), m.read(outer, f::MOUNT_POINT));
                Step::Crossed
            }
        };
    }
    match m.read(*at, f::D_PARENT) {
        parent if parent.is_null() => Step::Outside,
        parent if parent != *at => Step::Name(core::mem::replace(at, parent)),
        _ if mount.is_null() => Step::Top,
        _ => Step::Outside,
    }
}

/// Whether a mount is on no other: a namespace's first, a detached one, or one that the kernel keeps
/// for itself, as overlayfs does for each layer.
#[inline(always)]
pub(super) fn is_top(m: impl Memory, mount: Ptr<VfsMount>) -> bool {
    let outer: Ptr<Mount> = mount.container(m.offset(f::MOUNT_VFSMOUNT));
    m.read(outer, f::MOUNT_PARENT) == outer
}

#[inline(always)]
fn last_used<K: Kernel>(k: &K) -> &K::Word {
    let mounts = &k.state().mounts;
    // A program's threads have neighbouring ids, which this odd stride puts in different cache lines.
    &mounts[(k.load(k.current(), f::TASK_PID) as usize).wrapping_mul(17) % mounts.len()]
}

/// The running thread is about to make a call on a name in `mount`. The functions of calls such as
/// `unlink` are given only the dentry.
#[inline(always)]
pub fn on_mount_used(k: impl Kernel, mount: Ptr<VfsMount>) {
    let word = last_used(&k);
    if word.load() != mount.address() {
        word.store(mount.address());
    }
}

/// Likewise, and the call will change something. It takes its locks only after this.
#[inline(always)]
pub fn on_want_write(k: impl Kernel, mount: Ptr<VfsMount>) {
    waits::drop_prelude(k);
    on_mount_used(k, mount);
}

/// The mount of a call on an open `file`, or with none that of a call on a name. The latter may be
/// left from an earlier call, and then a walk ends [`Step::Outside`] or finds another true path.
#[inline(always)]
pub(super) fn of_call(k: impl Kernel, file: Ptr<File>) -> Ptr<VfsMount> {
    if file.is_null() { Ptr::new(last_used(&k).load()) } else { k.read(file, f::F_MOUNT) }
}
