//! What each user-space stack has cost, as rows and as text.

use crate::{events::readable_frames, waits::ByKind};
use iotracer_display::{
    table::{Table, WIDTH, shorten},
    units::{bytes, count, duration, percent, printable},
};
use iotracer_trace::{Names, profile::Profile};
use serde::Serialize;
use std::{
    cmp::Reverse,
    io::{self, Write},
};

/// The text shows so many of a stack's innermost functions.
const MAX_SHOWN_FRAMES: usize = 12;

/// The calls from one place in a program.
#[derive(Serialize)]
pub(crate) struct StackRow {
    /// The outermost function first.
    pub stack: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub calls: u64,
    pub bytes: u64,
    pub device_bytes: u64,
    pub time_ns: u64,
    #[serde(skip_serializing_if = "ByKind::is_empty")]
    pub waits: ByKind,
}

/// The one that took the most time first.
pub(super) fn rows(profile: &Profile, names: &Names) -> Vec<StackRow> {
    let rows = profile.sites().iter().map(|(site, weights)| StackRow {
        stack: printable(names.text_numbered(site.stack.0).unwrap_or_default()),
        source: site.source(names).map(printable),
        calls: weights.calls,
        bytes: weights.bytes,
        device_bytes: weights.device_bytes,
        time_ns: weights.time_ns,
        waits: ByKind(weights.waits_ns),
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| Reverse(row.time_ns));
    rows
}

/// A line for each stack, which has the end of it.
pub(super) fn table(rows: &[StackRow], limit: usize) -> Table {
    let mut table = Table::new(&["calls>", "time>", "VFS>", "BLK>", "stack<"]);
    for row in rows.iter().take(limit) {
        let line = row.source.as_deref().and_then(|source| source.rsplit('/').next());
        let mut frames = readable_frames(&row.stack);
        frames.reverse();
        let stack = frames.join(" > ") + &line.map_or(String::new(), |it| format!(" ({it})"));
        table.row([
            count(row.calls),
            duration(row.time_ns),
            bytes(row.bytes),
            bytes(row.device_bytes),
            stack,
        ]);
    }
    table.note_more(rows.len().saturating_sub(limit));
    table
}

/// A paragraph for each stack.
pub(super) fn write(rows: &[StackRow], out: &mut impl Write, limit: usize) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "\nNo call has a stack. `iotracectl record --stacks` records them.");
    }
    writeln!(out, "\nStacks, the innermost function first")?;
    for row in rows.iter().take(limit) {
        let (calls, time) = (count(row.calls), duration(row.time_ns));
        let wait = row.waits.ranked().first().map_or(String::new(), |&(kind, time_ns)| {
            format!(" ({} {})", percent(time_ns, row.time_ns), kind.name())
        });
        let (own, device) = (bytes(row.bytes), bytes(row.device_bytes));
        writeln!(out, "\n  calls {calls}, time {time}{wait}, VFS {own}, BLK {device}")?;
        if let Some(source) = &row.source {
            writeln!(out, "  at {}", shorten(source, WIDTH - 5))?;
        }
        let mut frames = row.stack.rsplit(';');
        for frame in frames.by_ref().take(MAX_SHOWN_FRAMES) {
            writeln!(out, "    {}", shorten(frame, WIDTH - 4))?;
        }
        if let more @ 1.. = frames.count() {
            writeln!(out, "    and {more} more")?;
        }
    }
    match rows.len().saturating_sub(limit) {
        0 => Ok(()),
        more => writeln!(out, "\n  and {} more stacks", count(more as u64)),
    }
}
