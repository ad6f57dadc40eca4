//! One update of `top`: the order of its rows, and its tables.

use clap::ValueEnum;
use iotracer_display::{
    table::Table,
    units::{bytes, count, duration, percent},
};
use iotracer_live::activity::{Grouping, NO_FILE, Row, Unfinished};
use serde::{Serialize, Serializer, ser::SerializeStruct};
use std::io::{self, Write};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Order {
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
#[derive(Default)]
pub(super) struct Update {
    pub by: Grouping,
    /// Oldest first.
    pub unfinished: Vec<Unfinished>,
    pub time_ns: u64,
    pub events: u64,
    pub lost: u64,
    pub rows: Vec<Row>,
}

/// What the rows are called in JSON, and the title of their last column.
fn titles(by: Grouping) -> [&'static str; 2] {
    match by {
        Grouping::File => ["files", "path<"],
        Grouping::Process => ["processes", "process<"],
        Grouping::Cgroup => ["cgroups", "cgroup<"],
        Grouping::Device => ["devices", "device<"],
    }
}

impl Serialize for Update {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut update = serializer.serialize_struct("Update", 5)?;
        update.serialize_field("unfinished", &self.unfinished)?;
        update.serialize_field("time_ns", &self.time_ns)?;
        update.serialize_field("events", &self.events)?;
        update.serialize_field("lost", &self.lost)?;
        update.serialize_field(titles(self.by)[0], &self.rows)?;
        update.end()
    }
}

impl Order {
    /// The order whose name begins with `key`.
    pub(super) fn of_key(key: char) -> Option<Self> {
        let is_it = |order: &&Self| {
            order.to_possible_value().is_some_and(|value| value.get_name().starts_with(key))
        };
        Self::value_variants().iter().find(is_it).copied()
    }

    pub(super) fn sort(self, rows: &mut [Row]) {
        let weight = |row: &Row| match self {
            Self::Vfs => row.vfs_read_bytes + row.vfs_write_bytes,
            Self::Blk => row.blk_read_bytes + row.blk_write_bytes,
            Self::Calls => row.calls,
            Self::Hits => row.hit_ratio.map_or(0, |ratio| ((2.0 - ratio) * 1e6) as u64),
            Self::Latency => row.p99_ns.unwrap_or(0),
            Self::Path => 0,
        };
        rows.sort_by(|a, b| (weight(b), &a.subject).cmp(&(weight(a), &b.subject)));
    }
}

impl Update {
    pub(super) fn headline(&self) -> String {
        let (events, lost) = (count(self.events), count(self.lost));
        format!("{}: {events} events, {lost} lost", duration(self.time_ns))
    }

    /// Writes what hangs and then the files, each with at most so many rows.
    pub(super) fn write(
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
        rate_table(self.by, &self.rows, max_files).write_within(out, "", columns)
    }
}

fn unfinished_table(all: &[Unfinished], limit: usize) -> Table {
    let mut table = Table::new(&["age>", "level", "op", "waits for", "process", "path<"]);
    for Unfinished { op, path, pid, pending_ns, level, comm, wait } in all.iter().take(limit) {
        table.row([
            duration(*pending_ns),
            (*level).into(),
            (*op).into(),
            wait.unwrap_or("-").into(),
            comm.as_ref().zip(*pid).map_or("-".into(), |(comm, pid)| format!("{comm} {pid}")),
            path.as_deref().unwrap_or(NO_FILE).into(),
        ]);
    }
    table.note_more(all.len().saturating_sub(limit));
    table
}

fn rate_table(by: Grouping, rows: &[Row], limit: usize) -> Table {
    let mut columns = vec![
        "VFS read/s>",
        "write/s>",
        "BLK read/s>",
        "write/s>",
        "calls/s>",
        "hits>",
        "p99>",
        "waits for",
    ];
    columns
        .extend((by != Grouping::Process).then_some("process").into_iter().chain([titles(by)[1]]));
    let mut table = Table::new(&columns);
    for row in rows.iter().take(limit) {
        let rates =
            [row.vfs_read_bytes, row.vfs_write_bytes, row.blk_read_bytes, row.blk_write_bytes];
        let processes = match &row.processes[..] {
            [] => "-".into(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first} +{}", others.len()),
        };
        let hits = row.hit_ratio.map_or("-".into(), |ratio| format!("{:.0}%", ratio * 100.0));
        // A call's waits can be counted an interval before the call is.
        let time_ns = row.time_ns.max(row.waits.values().sum());
        let wait = row.waits.iter().max_by_key(|wait| wait.1);
        let wait =
            wait.map_or("-".into(), |(kind, &ns)| format!("{kind} {}", percent(ns, time_ns)));
        let mut rest = vec![count(row.calls), hits, row.p99_ns.map_or("-".into(), duration), wait];
        rest.extend(
            (by != Grouping::Process).then_some(processes).into_iter().chain([row.subject.label()]),
        );
        table.row(
            [&rates.map(|rate| if rate == 0 { "-".into() } else { bytes(rate) })[..], &rest]
                .concat(),
        );
    }
    table.note_more(rows.len().saturating_sub(limit));
    table
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotracer_live::activity::Subject;

    fn row(path: &str) -> Row {
        Row { subject: Subject::File { path: path.into() }, ..Row::default() }
    }

    #[test]
    fn each_key_sorts_by_its_column() {
        let mut rows = [
            Row { vfs_write_bytes: 9, hit_ratio: Some(0.9), ..row("/v") },
            Row { blk_read_bytes: 9, ..row("/b") },
            Row { calls: 9, ..row("/c") },
            Row { hit_ratio: Some(0.1), ..row("/h") },
            Row { p99_ns: Some(9), ..row("/l") },
            row("/a"),
        ];
        let firsts = ['v', 'b', 'c', 'h', 'l', 'p'].map(|key| {
            Order::of_key(key).unwrap().sort(&mut rows);
            rows[0].subject.label()
        });
        assert_eq!(firsts, ["/v", "/b", "/c", "/h", "/l", "/a"]);
        assert_eq!(Order::of_key('x'), None);
    }

    #[test]
    fn what_hangs_comes_before_the_files() {
        let sync = Unfinished {
            op: "fsync",
            path: Some("/db".into()),
            pid: Some(7),
            pending_ns: 9_000_000_000,
            level: "VFS",
            comm: Some("a".into()),
            wait: Some("journal"),
        };
        let bio = Unfinished {
            op: "write",
            pending_ns: 1_100_000_000,
            level: "BLK",
            ..Unfinished::default()
        };
        let rows = vec![Row { vfs_write_bytes: 10, ..row("/db") }];
        let mut text = Vec::new();
        let update = Update { unfinished: vec![sync, bio], rows, ..Update::default() };
        update.write(&mut text, [9; 2], 100).unwrap();
        let text = String::from_utf8(text).unwrap();
        let lines: Vec<_> = text
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        let hanging = [
            "2 calls or bios have not ended",
            "age level op waits for process path",
            "9.00 s VFS fsync journal a 7 /db",
            "1.10 s BLK write - - (journal and metadata)",
        ];
        assert_eq!(lines[..4], hanging);
        assert!(lines[6].starts_with("- 10 B") && lines[6].ends_with("/db"), "{text}");
    }
}
