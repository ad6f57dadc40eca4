// SPDX-License-Identifier: GPL-2.0-or-later

//! The limits that `docs/file-tree.md` and `docs/recording.md` state.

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
/// The most files in memory at once that a recording without a path can watch.
pub const RECORDED_FILES: usize = 1 << 18;
/// The most processes that a recording can follow at once.
pub const RECORDED_PROCESSES: usize = 1 << 15;
