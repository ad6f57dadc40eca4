// SPDX-License-Identifier: GPL-2.0-or-later

//! Which processes are followed.

use super::{
    AtomicWord, Kernel,
    abi::{Options, WatchFlags, WatchKey},
    cgroups, layout as f, ring,
    types::Task,
};

/// Whether the running process is followed.
#[inline(always)]
pub fn is_followed(k: impl Kernel) -> bool {
    !k.watch_flags(WatchKey::process(k.load(k.current(), f::TASK_TGID))).is_empty()
}

/// Whether the calls of the running process are of no interest.
#[inline(always)]
pub(super) fn is_ignored(k: impl Kernel) -> bool {
    k.has(Options::ONLY_FOLLOWED | Options::ONLY_CGROUP)
        && ((k.has(Options::ONLY_FOLLOWED) && !is_followed(k))
            || (k.has(Options::ONLY_CGROUP) && !cgroups::is_inside(k)))
}

#[inline(always)]
pub(super) fn is_recorder(k: impl Kernel, tgid: u32) -> bool {
    u64::from(tgid) == k.state().recorder.load()
}

/// The running task has made another.
#[inline(always)]
pub fn on_fork<K: Kernel>(k: K, child: K::Trusted<Task>) {
    let (parent, child) = (k.load(k.current(), f::TASK_TGID), k.load(child, f::TASK_TGID));
    if parent == child {
        return;
    }
    let is_spawned = k.has(Options::FOLLOW_SPAWNED) && is_recorder(k, parent);
    let flags = WatchFlags::WATCHED.when(is_spawned || is_followed(k));
    ring::expect_room(k, k.set_watch_flags(WatchKey::process(child), flags));
}

/// A task is gone.
#[inline(always)]
pub fn on_task_freed<K: Kernel>(k: K, task: K::Trusted<Task>) {
    let thread = k.thread_of(task);
    if thread.tid() == thread.tgid() {
        k.set_watch_flags(WatchKey::process(thread.tgid()), WatchFlags::EMPTY);
    }
}
