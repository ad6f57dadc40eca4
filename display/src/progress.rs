//! Status lines on the terminal.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

/// The delay before progress is first drawn, and between redraws.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// A line on standard error that is redrawn in place, and erased on drop. Nothing is drawn unless
/// standard error is a terminal.
pub struct StatusLine {
    on_terminal: bool,
    shown: bool,
}

impl StatusLine {
    /// A line that is not drawn yet.
    pub fn new() -> Self {
        Self { on_terminal: io::stderr().is_terminal(), shown: false }
    }

    /// Redraws the line. Without a terminal, `text` is not called.
    pub fn show(&mut self, text: impl FnOnce() -> String) {
        if self.on_terminal {
            // The cursor goes back, so that other output takes the line's place.
            let _ = io::stderr().write_all(format!("\x1b[K{}\r", text()).as_bytes());
            self.shown = true;
        }
    }
}

impl Default for StatusLine {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if self.shown {
            let _ = io::stderr().write_all(b"\x1b[K");
        }
    }
}

/// How far an input has been read, once that takes a while.
pub struct Progress<'a> {
    line: StatusLine,
    name: &'a str,
    last: Instant,
}

impl<'a> Progress<'a> {
    /// Starts the clock for the input called `name`.
    pub fn new(name: &'a str) -> Self {
        Self { line: StatusLine::new(), name, last: Instant::now() }
    }

    /// Redraws the line if that is due, and only then calls `how_far`.
    pub fn show(&mut self, how_far: impl FnOnce() -> String) {
        if self.last.elapsed() > PROGRESS_INTERVAL {
            self.line.show(|| format!("Reading {}: {}", self.name, how_far()));
            self.last = Instant::now();
        }
    }
}
