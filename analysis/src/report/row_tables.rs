//! The tables that have a row for each file, directory, process and so on.

use super::{
    groups::GroupRow,
    model::{File, TaskRow, Traffic},
    tables::{first_rows, or_dash},
    usage::{Tally, Usage},
};
use iotracer_display::{
    table::Table,
    units::{bytes, count, duration, percent},
};

const TRAFFIC_COLUMNS: [&str; 7] =
    ["VFS read>", "written>", "seq>", "BLK read>", "written>", "seq>", "syncs>"];
const COST_COLUMNS: [&str; 7] =
    ["calls>", "time>", "p99>", "created>", "deleted>", "journal>", "flushes>"];

/// A row of any of them.
pub(crate) trait Row {
    /// The titles of [`Row::extra`] and of [`Row::label`].
    const COLUMNS: [&'static str; 2];

    fn totals(&self) -> Tally;

    /// Whether it is the sum of those that were folded.
    fn is_sum(&self) -> bool;

    fn label(&self) -> String;

    /// What follows its traffic.
    fn extra(&self) -> String {
        or_dash(self.totals().usage.time_ns, duration)
    }
}

impl Row for File {
    const COLUMNS: [&'static str; 2] = ["hits>", "path<"];

    fn totals(&self) -> Tally {
        self.tally()
    }

    fn is_sum(&self) -> bool {
        self.folded.is_some()
    }

    fn label(&self) -> String {
        self.path.clone()
    }

    fn extra(&self) -> String {
        match self.cache.hits() {
            (_, 0) => "-".into(),
            (hits, all) => percent(hits, all),
        }
    }
}

impl Row for TaskRow {
    const COLUMNS: [&'static str; 2] = ["in calls>", "who<"];

    fn totals(&self) -> Tally {
        self.tally.clone()
    }

    fn is_sum(&self) -> bool {
        self.folded
    }

    fn label(&self) -> String {
        let thread = self.tid.filter(|&tid| tid != 0).map_or(String::new(), |it| format!("/{it}"));
        match (self.name.as_ref().or(self.cgroup.as_ref()), self.folded) {
            (Some(cgroup), _) => cgroup.clone(),
            (None, true) => self.comm.clone(),
            (None, false) => format!("{} {}{thread}", self.comm, self.pid),
        }
    }
}

impl Row for &GroupRow {
    const COLUMNS: [&'static str; 2] = ["in calls>", "name<"];

    fn totals(&self) -> Tally {
        self.tally.clone()
    }

    fn is_sum(&self) -> bool {
        self.folded
    }

    fn label(&self) -> String {
        GroupRow::label(self)
    }
}

fn table<R: Row>(titles: &[&str], rows: &[R], limit: usize, cells: fn(&R) -> Vec<String>) -> Table {
    let mut table = Table::new(&[titles, &R::COLUMNS[1..]].concat());
    let (rows, more) = first_rows(rows, limit, R::is_sum);
    rows.into_iter().for_each(|row| table.row([cells(row), vec![row.label()]].concat()));
    table.note_more(more);
    table
}

/// The bytes of the first `limit` rows.
pub(crate) fn traffic_table<R: Row>(rows: &[R], limit: usize) -> Table {
    table(&[&TRAFFIC_COLUMNS[..], &R::COLUMNS[..1]].concat(), rows, limit, |row| {
        let Tally { vfs, blk, syncs, .. } = row.totals();
        let cells = [vfs, blk].map(|Traffic { reads, writes }| {
            let order = match reads.operations + writes.operations {
                0 => "-".into(),
                all => percent(reads.sequential + writes.sequential, all),
            };
            [or_dash(reads.bytes, bytes), or_dash(writes.bytes, bytes), order]
        });
        [cells.as_flattened(), &[or_dash(syncs, count), row.extra()]].concat()
    })
}

/// What else they have cost.
pub(crate) fn cost_table<R: Row>(rows: &[R], limit: usize) -> Table {
    table(&COST_COLUMNS, rows, limit, |row| {
        let Usage {
            calls, time_ns, durations, creations, deletions, journal_bytes, flushes, ..
        } = row.totals().usage;
        vec![
            or_dash(calls, count),
            or_dash(time_ns, duration),
            or_dash(durations.p99_ns(), duration),
            or_dash(creations, count),
            or_dash(deletions, count),
            or_dash(journal_bytes, bytes),
            or_dash(flushes, count),
        ]
    })
}
