// SPDX-License-Identifier: GPL-2.0-or-later

//! Whether a task is in the one cgroup that is recorded, or below it.

use super::{
    AtomicWord, Kernel,
    abi::Scalar,
    subprograms::{Function, Loop, Registers, Words, registers},
};

/// The cgroup that is recorded must be less deep.
pub const MAX_DEPTH: u32 = 64;

/// Whether the running task is.
///
/// User space cannot know the cgroup's level from inside a cgroup namespace. So each level is tried
/// until some task has been found below it.
#[inline(always)]
pub(super) fn is_inside(k: impl Kernel) -> bool {
    let state = k.state();
    match state.cgroup_level.load().checked_sub(1) {
        Some(level) => k.ancestor_cgroup(level as u32) == state.cgroup.load(),
        None => FindCgroup { first_level: 0 }.call(k),
    }
}

registers! {
    /// The whole search, so that a verifier follows its loop once and not for each way to get there.
    pub(super) struct FindCgroup {
        first_level: u32;
    }
}

impl Function for FindCgroup {
    type Output = bool;

    #[inline(always)]
    fn body(self, k: impl Kernel) -> bool {
        FindLevel { level: self.first_level, is_found: false }.iterate(k, MAX_DEPTH).is_found
    }
}

registers! {
    /// A walk from the root down to the running task's cgroup.
    pub(super) struct FindLevel {
        level: u32,
        is_found: bool >> 32;
    }
}

impl Loop for FindLevel {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        let id = k.ancestor_cgroup(self.level);
        self.level = self.level.wrapping_add(1);
        self.is_found = id != 0 && id == k.state().cgroup.load();
        if self.is_found {
            k.state().cgroup_level.store(self.level.into());
        }
        id != 0 && !self.is_found
    }
}
