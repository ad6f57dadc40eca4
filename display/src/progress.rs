//! A line on the terminal that says how things are going.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

/// Progress is shown once the work has taken so long, and then so often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// It is drawn over and over, and goes when this is dropped. Without a terminal there is none.
pub struct StatusLine {
    on_terminal: bool,
    shown: bool,
}

impl StatusLine {
    pub fn new() -> Self {
        Self { on_terminal: io::stderr().is_terminal(), shown: false }
    }

    pub fn show(&mut self, text: impl FnOnce() -> String) {
        if self.on_terminal {
            // The cursor goes back, so that other output takes the line's place.
            let _ = io::stderr().write_all(format!("\x1b[K{}\r", text()).as_bytes());
            self.shown = true;
        }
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
    pub fn new(name: &'a str) -> Self {
        Self { line: StatusLine::new(), name, last: Instant::now() }
    }

    pub fn show(&mut self, how_far: impl FnOnce() -> String) {
        if self.last.elapsed() > PROGRESS_INTERVAL {
            self.line.show(|| format!("Reading {}: {}", self.name, how_far()));
            self.last = Instant::now();
        }
    }
}
