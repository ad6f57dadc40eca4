// SPDX-License-Identifier: GPL-2.0-or-later

//! What the kernel module, the eBPF programs and user space share, written once.
//!
//! | Module | Holds |
//! |---|---|
//! | [`abi`] | What crosses the kernel boundary: records, rings, commands and identifiers |
//! | [`hooks`] | The table of probe points, and what a recording does at each |
//! | [`tree`] | The file tree: its commands, its log, and the pairing of its calls |
//!
//! Nothing here allocates or depends on another crate, because Kbuild compiles the same files into
//! the kernel module. There they are a module and not a crate, so they refer to each other through
//! `super`.

#![no_std]
#![forbid(unsafe_code)]

include!("modules.rs");

mod compat;
#[doc(hidden)]
pub use compat::*;
