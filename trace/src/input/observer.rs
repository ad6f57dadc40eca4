//! How the caller hears of warnings and progress while an input is read.

/// Receives what a command would tell its user, at the moment that it arises. Each method does
/// nothing unless it is overridden. Messages are safe to print on a terminal.
pub trait Observer {
    /// Something that is good to know.
    fn notice(&self, _message: &str) {}

    /// A reason to doubt the result.
    fn warn(&self, _message: &str) {}

    /// Reading of the input called `name` begins. The result is called every few thousand events,
    /// and dropped when reading ends, before the warnings about the input as a whole.
    fn progress<'a>(&self, _name: &'a str) -> Box<dyn FnMut(Progress) + 'a> {
        Box::new(|_| {})
    }
}

/// How much of an input has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Of a trace.
    Bytes {
        /// So far.
        read: u64,
        /// The file's length when it was opened.
        total: u64,
    },
    /// Of a log, whose length is not known.
    Events(u64),
}

/// An [`Observer`] that ignores everything.
pub struct Silent;

impl Observer for Silent {}
