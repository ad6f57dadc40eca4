//! Text for people: numbers, names, tables and messages.
//!
//! Every crate that prints formats through this one, so that a size or a duration looks the same
//! in a report, an export and an error. Names from a trace or a filesystem are untrusted bytes:
//! pass them through [`units::printable`] or [`units::display_path`] before they reach a terminal.
//!
//! | Where | What |
//! |---|---|
//! | [`notice`], [`warn`], [`warn_all`] | Messages on standard error |
//! | [`units`] | Sizes, counts, shares, durations and escaped names |
//! | [`cgroup`] | The container or unit that a cgroup is of |
//! | [`table`] | Aligned tables and wrapped paragraphs |
//! | [`progress`] | A status line that is redrawn in place |
//!
//! ```
//! use iotracer_display::units::{bytes, duration, printable};
//!
//! assert_eq!(bytes(1536), "1.5 KiB");
//! assert_eq!(duration(12_345_678), "12.3 ms");
//! assert_eq!(printable(b"two\nlines"), r"two\012lines");
//! ```

#![forbid(unsafe_code)]

pub mod cgroup;
pub mod progress;
pub mod table;
pub mod units;

use std::{
    fmt,
    io::{self, Write},
};

/// Prints `iotracectl: MESSAGE` on standard error. Unlike `eprintln!`, it does not panic if that
/// is closed.
pub fn notice(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "iotracectl: {message}");
}

/// Prints `iotracectl: warning: MESSAGE` on standard error.
pub fn warn(message: impl fmt::Display) {
    notice(format_args!("warning: {message}"));
}

/// Prints each message with [`warn`].
pub fn warn_all(messages: impl IntoIterator<Item: fmt::Display>) {
    messages.into_iter().for_each(warn);
}
