// SPDX-License-Identifier: GPL-2.0-or-later

// The list of modules, apart from `lib.rs` because crate attributes cannot stand in a module.

pub mod capture;
pub mod command;
pub mod errno;
pub mod escape;
pub mod event;
pub mod frame;
pub mod kernel;
pub mod limits;
pub mod log;
pub mod names;
pub mod raw;
pub mod snapshot;
pub mod sort;
pub mod text;
pub mod transfer;
