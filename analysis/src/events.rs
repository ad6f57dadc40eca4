//! What every analysis asks of an input and its events, and the quantities that it adds up.

use iotracer_common::tree::event::SECTOR_BYTES;
use iotracer_display::units::printable;
use iotracer_trace::{Bio, Event, Header, Names, Typed, View};

/// A thread that pauses no longer than this between two calls makes them back to back.
pub(crate) const MAX_BURST_GAP_NS: u64 = 1_000_000;

/// The time from an event's start to its end, or to the trace's if it has none.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
}

/// A number of calls or bios, with their bytes and time.
#[derive(Clone, Copy, Default)]
pub(crate) struct IoTotals {
    pub count: u64,
    pub bytes: u64,
    pub time_ns: u64,
}

impl Span {
    #[inline]
    pub(crate) fn of(event: &Event) -> Self {
        Self { start_ns: event.time_ns, end_ns: event.end_ns() }
    }

    #[inline]
    pub(crate) fn duration_ns(self) -> u64 {
        self.end_ns - self.start_ns
    }

    #[inline]
    pub(crate) fn middle_ns(self) -> u64 {
        self.start_ns + self.duration_ns() / 2
    }
}

impl IoTotals {
    /// Counts one more.
    pub(crate) fn add(&mut self, bytes: u64, time_ns: u64) {
        self.merge(Self { count: 1, bytes, time_ns });
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
    }
}

/// Whether nothing can be concluded from what an input lacks: it is a log, or events were left out.
pub(crate) fn is_thinned(header: Option<&Header>) -> bool {
    header.is_none_or(|header| {
        header.sample.is_some()
            || header.filters.iter().any(|f| f.starts_with("--op") || f.starts_with("--level"))
    })
}

/// The path of that number, escaped for display.
pub(crate) fn path_text(path: usize, names: &Names) -> String {
    printable(&names.path_numbered(path).unwrap_or_default())
}

/// The frames of a stack that are worth reading, the innermost first. Those without a name inside the C
/// library's wrapper are left out, and elsewhere `...` stands for all but the first of several in a row.
pub(crate) fn readable_frames(stack: &str) -> Vec<&str> {
    let is_nameless = |frame: &str| frame.contains("+0x");
    let is_in_wrapper = |frame: &&str| frame.starts_with("libc.so") && is_nameless(frame);
    let mut frames = Vec::new();
    for frame in stack.rsplit(';').skip_while(is_in_wrapper) {
        match frames.last() {
            Some(&"...") if is_nameless(frame) => {}
            Some(last) if is_nameless(last) && is_nameless(frame) => frames.push("..."),
            _ => frames.push(frame),
        }
    }
    if frames.is_empty() { stack.rsplit(';').collect() } else { frames }
}

/// The innermost functions of a stack, and its line.
pub(crate) fn describe_place(stack: &str, source: Option<&str>) -> String {
    const MAX_FRAMES: usize = 4;
    let mut frames = readable_frames(stack);
    frames.truncate(MAX_FRAMES);
    let frames = frames.join(" < ");
    frames + &source.map_or(String::new(), |source| format!(", at {source}"))
}

/// How long an event took, or had taken when the trace ended.
#[inline]
pub(crate) fn elapsed_ns(event: &Event) -> Option<u64> {
    event.duration_ns().or(event.pending_ns())
}

/// Whether an event is I/O. A function, or a wait for a ring or a socket, may well run for ever.
#[inline]
pub(crate) fn is_io(event: View<'_>) -> bool {
    match event.typed() {
        Typed::Call(_) | Typed::Bio(_) => true,
        Typed::Uring(request) => request.file_id().is_some(),
        _ => false,
    }
}

/// Where on its device a bio begins, in bytes.
#[inline]
pub(crate) fn device_offset(bio: Bio<'_>) -> u64 {
    bio.sector().unwrap_or(0).wrapping_mul(SECTOR_BYTES)
}
