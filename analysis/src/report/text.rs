//! The report for a terminal.

use super::{
    model::Report,
    row_tables::{Row, cost_table, traffic_table},
    stacks,
    tables::{STACKS_TITLE, UNFINISHED_TITLE},
};
use crate::cache::CacheCurve;
use iotracer_display::{
    table::{Table, wrap},
    units::{count, duration, printable},
};
use std::io::{self, Write};

/// How many files get a section of their own.
const MAX_DETAILED_FILES: usize = 3;

/// What the first table has a row for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// A path.
    #[default]
    File,
    /// A process, with all its threads.
    Process,
    /// A thread.
    Thread,
    /// A cgroup.
    Cgroup,
    /// A user-space stack.
    Stack,
    /// A directory, with all below it.
    Directory,
    /// What follows the last dot of a file's name.
    Extension,
    /// The name of a thread, which is its program's unless it has chosen another.
    Command,
}

impl Report {
    /// What was recorded, in a line.
    pub(crate) fn headline(&self) -> String {
        let size = format!("{} events in {}", count(self.events), duration(self.duration_ns));
        match &self.recording {
            Some(header) => printable(
                format!("{size} on {} (Linux {}, {})", header.host, header.kernel, header.backend)
                    .as_bytes(),
            ),
            None => size,
        }
    }

    /// The caveats, and for a log what that format cannot tell.
    pub(crate) fn limitations(&self) -> impl Iterator<Item = &str> {
        let of_log = "A seven-field log has no durations, causes, links or syncs, so latency, cache \
            hits and the inside of syncs are unknown. `iotracectl record` has them.";
        self.caveats.iter().map(String::as_str).chain(self.recording.is_none().then_some(of_log))
    }

    /// The two tables of some rows. A log has no costs.
    fn row_tables(
        &self,
        title: &'static str,
        rows: &[impl Row],
        limit: usize,
    ) -> Vec<(&str, Table)> {
        let cost = self.recording.is_some().then(|| ("What they cost", cost_table(rows, limit)));
        [(title, traffic_table(rows, limit))].into_iter().chain(cost).collect()
    }

    /// Writes the tables, each with at most `limit` rows, and then the details of the busiest files.
    ///
    /// # Errors
    ///
    /// Fails if `out` does.
    pub fn write_text(&self, out: &mut impl Write, by: Grouping, limit: usize) -> io::Result<()> {
        writeln!(out, "{}", self.headline())?;
        if !self.unfinished.is_empty() {
            writeln!(out, "\n{UNFINISHED_TITLE}")?;
            self.unfinished_table(limit.max(1)).write(out, "  ")?;
            if self.limitations().next().is_some() {
                writeln!(out)?;
            }
        }
        self.limitations().try_for_each(|sentence| writeln!(out, "{}", wrap(sentence, "")))?;
        let mut tables = match by {
            Grouping::File => {
                let mut tables = self.row_tables("Files", &self.files, limit);
                tables.push(("Processes", traffic_table(&self.processes, limit.min(5))));
                tables
            }
            Grouping::Process => self.row_tables("Processes", &self.processes, limit),
            Grouping::Thread => self.row_tables("Threads", &self.threads, limit),
            Grouping::Cgroup => self.row_tables("Cgroups", &self.cgroups, limit),
            Grouping::Stack => stacks::write(&self.stacks, out, limit).map(|()| Vec::new())?,
            Grouping::Directory => {
                let rows = Vec::from_iter(self.directories.iter().filter(|row| !row.is_passage));
                self.row_tables("Directories, each with all below it", &rows, limit)
            }
            Grouping::Extension => {
                self.row_tables("Extensions", &Vec::from_iter(&self.extensions), limit)
            }
            Grouping::Command => {
                self.row_tables("Commands", &Vec::from_iter(&self.commands), limit)
            }
        };
        if let Some((_, first)) =
            tables.first_mut().filter(|it| by == Grouping::File && it.1.more() > 0)
        {
            first.note("--by directory, extension or comm adds them up.".into());
        }
        let timeline = self.timeline.title();
        tables.extend(self.cache.as_ref().map(|curve| (CacheCurve::TITLE, curve.table(limit))));
        tables.push((&timeline, self.timeline.table()));
        tables.extend(self.other_tables(limit));
        tables.retain(|(title, _)| (by, *title) != (Grouping::Stack, STACKS_TITLE));
        for (title, table) in tables.iter().filter(|(_, table)| !table.is_empty()) {
            writeln!(out, "\n{title}")?;
            table.write(out, "  ")?;
        }
        let detailed = self.single_files().filter(|file| by == Grouping::File && file.bytes() > 0);
        detailed.take(MAX_DETAILED_FILES.min(limit)).try_for_each(|file| file.write_details(out))
    }
}
