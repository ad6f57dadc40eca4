//! Questions about an input and its events that every analysis asks.

use iotracer_display::units::printable;
use iotracer_trace::{Event, Field, Header, Level, Names};

/// Whether nothing can be concluded from what an input lacks: it is a log, or events were left out.
pub(crate) fn is_thinned(header: Option<&Header>) -> bool {
    header.is_none_or(|header| {
        header.sample.is_some()
            || header.filters.iter().any(|f| f.starts_with("--op") || f.starts_with("--level"))
    })
}

/// The path of that number, to be shown.
pub(crate) fn path_text(path: usize, names: &Names) -> String {
    printable(&names.path_numbered(path).unwrap_or_default())
}

/// How long an event took, or had taken when the trace ended.
#[inline]
pub(crate) fn elapsed_ns(event: &Event) -> Option<u64> {
    event.get(Field::Duration).or(event.pending_ns())
}

/// Whether an event is I/O. A function, or a wait for a ring or a socket, may well run for ever.
#[inline]
pub(crate) fn is_io(event: &Event) -> bool {
    match event.level {
        Level::Vfs | Level::Blk => true,
        Level::Uring => event.get(Field::File).is_some(),
        Level::User | Level::Meta => false,
    }
}
