// SPDX-License-Identifier: GPL-2.0-or-later

//! The programs' end of [`iotracer_common::hooks::spares`].

use crate::{kernel::Cell, relocation};
use iotracer_common::{
    abi::relocation::ROLE,
    hooks::spares::{Role, Spares},
};

// SAFETY: It is all `Cell`s, which may be 0.
pub static SPARES: Spares<Cell> = unsafe { core::mem::zeroed() };

#[inline(always)]
fn role() -> Role {
    Role::from_bits(relocation::number(ROLE) as u8)
}

/// Whether this program has no copy to reckon with.
#[inline(always)]
pub fn is_alone() -> bool {
    SPARES.is_alone(role())
}

/// Whether this copy of a program is to do the work. Both get their context at the same `address`.
#[inline(always)]
pub fn claim(address: u64, able: bool) -> bool {
    SPARES.claim(role(), address, able)
}
