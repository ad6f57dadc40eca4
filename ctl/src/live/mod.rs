//! What `top` shows.

mod activity;
mod names;
mod screen;

pub(crate) use activity::Activity;
use activity::NO_FILE;
use clap::ValueEnum;
use iotracer_display::{
    table::Table,
    units::{bytes, count, duration},
};
pub(crate) use screen::Screen;
use serde::Serialize;
use std::io::{self, Write};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Order {
    /// Bytes read and written by calls
    #[default]
    Vfs,
    /// Bytes read and written by bios
    Blk,
    /// Calls a second
    Calls,
    /// The lowest hit ratio first
    Hits,
    /// The p99 of calls
    Latency,
    /// The path
    Path,
}

/// One interval.
#[derive(Default, Serialize)]
pub(crate) struct Update {
    /// Oldest first.
    pub unfinished: Vec<Unfinished>,
    pub time_ns: u64,
    pub events: u64,
    pub lost: u64,
    pub files: Vec<Row>,
}

/// A call or bio that hangs.
#[derive(Serialize)]
pub(crate) struct Unfinished {
    op: &'static str,
    path: Option<String>,
    pid: Option<u32>,
    pending_ns: u64,
    level: &'static str,
    comm: Option<String>,
}

/// One path's rates, each for a second.
#[derive(Serialize)]
pub(crate) struct Row {
    path: String,
    vfs_read_bytes: u64,
    vfs_write_bytes: u64,
    blk_read_bytes: u64,
    blk_write_bytes: u64,
    calls: u64,
    hit_ratio: Option<f64>,
    p99_ns: Option<u64>,
    processes: Vec<String>,
}

impl Order {
    pub(crate) fn of_key(key: char) -> Option<Self> {
        let is_it = |order: &&Self| {
            order.to_possible_value().is_some_and(|value| value.get_name().starts_with(key))
        };
        Self::value_variants().iter().find(is_it).copied()
    }

    pub(crate) fn sort(self, rows: &mut [Row]) {
        let weight = |row: &Row| match self {
            Self::Vfs => row.vfs_read_bytes + row.vfs_write_bytes,
            Self::Blk => row.blk_read_bytes + row.blk_write_bytes,
            Self::Calls => row.calls,
            Self::Hits => row.hit_ratio.map_or(0, |ratio| ((2.0 - ratio) * 1e6) as u64),
            Self::Latency => row.p99_ns.unwrap_or(0),
            Self::Path => 0,
        };
        rows.sort_by(|a, b| (weight(b), &a.path).cmp(&(weight(a), &b.path)));
    }
}

impl Update {
    pub(crate) fn headline(&self) -> String {
        let (events, lost) = (count(self.events), count(self.lost));
        format!("{}: {events} events, {lost} lost", duration(self.time_ns))
    }

    /// Writes what hangs and then the files, each with at most so many rows.
    pub(crate) fn write(
        &self,
        out: &mut impl Write,
        [max_unfinished, max_files]: [usize; 2],
        columns: usize,
    ) -> io::Result<()> {
        if !self.unfinished.is_empty() {
            match self.unfinished.len() {
                1 => writeln!(out, "1 call or bio has not ended")?,
                many => writeln!(out, "{} calls or bios have not ended", count(many as u64))?,
            }
            unfinished_table(&self.unfinished, max_unfinished).write_within(out, "", columns)?;
            writeln!(out)?;
        }
        files_table(&self.files, max_files).write_within(out, "", columns)
    }
}

fn unfinished_table(all: &[Unfinished], limit: usize) -> Table {
    let mut table = Table::new(&["age>", "level", "op", "process", "path<"]);
    for Unfinished { op, path, pid, pending_ns, level, comm } in all.iter().take(limit) {
        table.row([
            duration(*pending_ns),
            (*level).into(),
            (*op).into(),
            comm.as_ref().zip(*pid).map_or("-".into(), |(comm, pid)| format!("{comm} {pid}")),
            path.as_deref().unwrap_or(NO_FILE).into(),
        ]);
    }
    table.note_more(all.len().saturating_sub(limit));
    table
}

fn files_table(rows: &[Row], limit: usize) -> Table {
    let mut table = Table::new(&[
        "VFS read/s>",
        "write/s>",
        "BLK read/s>",
        "write/s>",
        "calls/s>",
        "hits>",
        "p99>",
        "process",
        "path<",
    ]);
    for row in rows.iter().take(limit) {
        let rates =
            [row.vfs_read_bytes, row.vfs_write_bytes, row.blk_read_bytes, row.blk_write_bytes];
        let processes = match &row.processes[..] {
            [] => "-".into(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first} +{}", others.len()),
        };
        let hits = row.hit_ratio.map_or("-".into(), |ratio| format!("{:.0}%", ratio * 100.0));
        let rest = [
            count(row.calls),
            hits,
            row.p99_ns.map_or("-".into(), duration),
            processes,
            row.path.clone(),
        ];
        table.row(
            [&rates.map(|rate| if rate == 0 { "-".into() } else { bytes(rate) })[..], &rest]
                .concat(),
        );
    }
    table.note_more(rows.len().saturating_sub(limit));
    table
}
