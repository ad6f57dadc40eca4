// SPDX-License-Identifier: GPL-2.0-or-later

//! The behaviour that both backends share, written once.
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
