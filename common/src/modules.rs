// SPDX-License-Identifier: GPL-2.0-or-later

// The list of modules, apart from `lib.rs` because crate attributes cannot stand in a module.

pub mod abi;
pub mod errno;
pub mod escape;
pub mod hooks;
pub mod tree;
