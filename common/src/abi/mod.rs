// SPDX-License-Identifier: GPL-2.0-or-later

//! What crosses the kernel boundary: the records that hooks write, the rings that carry them, and
//! the commands that user space sends.
//!
//! This is an interface between parts of one build, not a stored format.

mod ids;
pub mod records;

pub use ids::{DevT, FileKey, PidTgid};
