// SPDX-License-Identifier: GPL-2.0-or-later

//! The file tree: its commands, its seven-field log, and the pairing of the calls that it logs.

pub mod command;
pub mod event;
pub mod frame;
pub mod limits;
pub mod log;
pub mod names;
pub mod snapshot;
pub mod sort;
pub mod text;
pub mod transfer;

use super::{errno, escape, hooks};
