// SPDX-License-Identifier: GPL-2.0-or-later

//! Two copies of an eBPF program on one hook, of which exactly one does the work.
//!
//! While a task is preempted or interrupted inside a program, the kernel skips that program on that
//! CPU, but not its copy. The copy that runs first does the work and leaves a mark. The second takes
//! the mark, or else does the work and counts that it has *covered* a skip. So the hooks that were
//! really lost are the first's skips less that count.
//!
//! One copy is always attached. The other is the *spare*, which may be the first or the second.

use super::{
    AtomicWord,
    abi::{Scalar, enumeration, flags},
    set::Set,
};

flags! {
    /// What a program is to its copy. It has none of these if there is no copy.
    pub struct Role(u8) {
        /// It runs before its copy.
        FIRST = 1,
        /// It runs after its copy.
        SECOND = 2,
        /// It is the one that comes and goes.
        SPARE = 4,
    }
}

enumeration! {
    /// What the spares do.
    pub enum Mode {
        /// Nothing, and no marks are made or looked for.
        Off,
        /// Nothing, but a hook may still be on its way from a mark to the second copy.
        Draining,
        /// They work. This is set before they are attached.
        On,
    }
}

/// What the copies share. It begins as zeroes.
#[repr(C)]
pub struct Spares<W> {
    mode: W,
    /// The keys of the hooks that are between their two copies.
    marks: Set<W, 8, { 1 << 12 }>,
    /// It is signed. A first copy that leaves the work to the second counts that as a skip of its own.
    covered: W,
}

impl<W: AtomicWord> Spares<W> {
    /// Sets the [`Mode`] with that number. Returns how many skips have been covered.
    #[inline(always)]
    pub fn switch(&self, mode: u64) -> u64 {
        self.mode.store(mode);
        self.covered.load()
    }

    /// Whether a program has no copy to reckon with.
    #[inline(always)]
    pub fn is_alone(&self, role: Role) -> bool {
        !role.intersects(Role::FIRST | Role::SECOND) || self.mode.load() == Mode::Off as u64
    }

    /// Whether the running copy is to do the work. `key` is even, and no other hook that is running has
    /// it. A copy that is not `able` to leaves the work to the other.
    #[inline(always)]
    pub fn claim(&self, role: Role, key: u64, able: bool) -> bool {
        if !self.is_alone(role) {
            // The first copy finds a mark where the second was skipped.
            let is_marked = self.marks.take(key).is_some();
            if is_marked && role.contains(Role::SECOND) {
                return false;
            }
            if self.mode.load() == Mode::On as u64 {
                return self.share(role, key, able);
            }
        }
        able && !role.contains(Role::SPARE)
    }

    /// [`Spares::claim`] while the spares work, if the other copy has not.
    #[inline(always)]
    fn share(&self, role: Role, key: u64, able: bool) -> bool {
        if role.contains(Role::SECOND) {
            if able {
                self.covered.atomic_add(1);
            }
            return able;
        }
        let works = able && self.marks.push(key);
        if !works {
            self.covered.atomic_add(1_u64.wrapping_neg());
        }
        works
    }
}
