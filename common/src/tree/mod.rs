// SPDX-License-Identifier: GPL-2.0-or-later

//! The file tree: its commands, its seven-field log, and the pairing of the calls that it logs.
//!
//! `docs/file-tree.md` specifies the tree. Both backends serve it with this code, and add only
//! storage, locks and a filesystem. An event takes this way:
//!
//! 1. [`pairing`] makes one event of a call's entry and its result, with a [`transfer`] for each
//!    call that can end later. The eBPF backend puts a [`shadow_stack`] before it, which tells by
//!    each [`frame`] when a return was lost.
//! 2. [`log`] keeps a file's newest events in a ring.
//! 3. [`snapshot`] reads them back, sorted or as a stream, and [`event`] makes their lines.
//!
//! [`command`] parses what is written to the `control` files, and [`names`] names the watches.

pub mod command;
pub mod event;
pub mod frame;
pub mod limits;
pub mod log;
pub mod names;
pub mod pairing;
pub mod shadow_stack;
pub mod snapshot;
pub mod sort;
pub mod text;
pub mod transfer;

use super::{abi, errno, escape};
