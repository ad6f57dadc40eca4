// SPDX-License-Identifier: GPL-2.0-or-later

//! The kernel side of a recording, written once for the module and for eBPF.
//!
//! [`probes`] has the table of probe points: where each hook is attached, the prototype that it
//! relies on, and its handler. A backend attaches what the table says, and gives the handlers a
//! [`Kernel`]. A handler asks the [`filter`] whether the I/O is watched and, if so, writes a record
//! to its CPU's [`ring`]. User space pairs the records and relates them.
//!
//! ```text
//! probes -+-> calls, markers -+-> filter -> paths, anchors    is it watched?
//!         +-> bios -----------+      +----> describe          what is its name?
//!         +-> requests, processes, uring, user
//!         +-> waits, neighbours, stacks                       why is it slow, and who made it?
//! ```
//!
//! Handlers run in any context but NMI, so they never allocate, sleep or panic. They also have to
//! pass the eBPF verifier, so they are inlined, and loop only a few times or through
//! [`subprograms`]. They know the kernel's structures only by the offsets in [`layout`].

mod anchors;
pub mod attribution;
mod backend;
pub mod bios;
pub mod calls;
pub mod cgroups;
pub mod commands;
mod describe;
pub mod file_locks;
pub mod filter;
pub mod layout;
pub mod lookups;
pub mod markers;
pub mod mounts;
mod neighbours;
pub mod operands;
pub mod paths;
mod persistent;
pub mod probes;
pub mod processes;
mod quick;
pub mod requests;
pub mod returns;
pub mod ring;
pub mod set;
pub mod spares;
pub mod stacks;
mod state;
pub mod subprograms;
pub mod sync;
pub mod types;
pub mod uring;
pub mod user;
pub mod waits;

pub use backend::{Arguments, AtomicWord, Kernel, Memory};
pub use state::State;
pub use types::Ptr;

use super::abi;

/// Spreads a number over the high bits.
#[inline(always)]
fn mix(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Tells the compiler that the path which calls this is seldom taken.
#[cold]
#[inline(always)]
fn cold_path() {}
