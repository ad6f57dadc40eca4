// SPDX-License-Identifier: GPL-2.0-or-later

//! The kinds of call.

pub use super::abi::{CallKind as Site, Scope};
