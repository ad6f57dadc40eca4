// SPDX-License-Identifier: GPL-2.0-or-later

//! The limits of the file tree, as `docs/file-tree.md` states them.

/// The capacity of a log when neither `add` nor `MAX_EVENTS` names one.
pub const DEFAULT_EVENTS: usize = 10;
/// The largest capacity of one log.
pub const EVENTS_PER_LOG: usize = 1 << 22;
/// The largest sum of all logs' capacities. Open snapshots have an allowance of the same size.
pub const EVENTS_IN_ALL_LOGS: usize = 1 << 24;
/// The most files watched at once.
pub const WATCHES: usize = 1 << 14;
/// The most names of one watched file.
pub const NAMES_PER_WATCH: usize = 64;
/// The longest path in bytes: `PATH_MAX` without the NUL.
pub const PATH_BYTES: usize = 4095;
/// The longest command in bytes.
pub const COMMAND_BYTES: usize = 8192;
