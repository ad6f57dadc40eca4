//! A seven-field log as the events of a trace.

use super::sort::{MAX_RUN_EVENTS, Sorter};
use crate::{
    Definition, Event, Field, FileKind, FileName, Level, Names, Op, Task, saved_log::SavedLog,
};
use anyhow::{Context, Result, ensure};
use iotracer_common::event::{self as line, Direction};
use iotracer_display::{progress::Progress, units::count, warn};
use rustc_hash::FxHashMap;
use std::{io::Read, os::unix::ffi::OsStringExt, path::PathBuf};

/// What stands beside a log that is still in its tree.
pub struct LogOrigin {
    /// The path of the file that it is of.
    pub path: Option<PathBuf>,
    /// How many events have given way to newer ones.
    pub overwritten: u64,
    /// How many events never reached it.
    pub missed: u64,
}

pub(super) struct Log {
    lines: SavedLog<Box<dyn Read>>,
    /// It is read at once, so that what is no log is refused before there is any output.
    first: Option<line::Event>,
    /// The path of the file that it is of.
    pub path: Vec<u8>,
    /// What the counters beside it say, if it is still in its tree.
    overwritten: u64,
    missed: u64,
}

/// A line, with its task as a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Access {
    /// How many `# reset` lines stand above it. Time may begin anew after each.
    pub resets: u16,
    pub time_ns: u64,
    pub is_bio: bool,
    pub is_write: bool,
    pub address: u64,
    pub size: u64,
    pub task: u32,
}

impl Log {
    pub(super) fn open(
        text: Box<dyn Read>,
        name: &str,
        origin: impl FnOnce() -> Result<Option<LogOrigin>>,
    ) -> Result<Self> {
        let mut lines = SavedLog::new(text, name);
        let first = lines.next().transpose()?;
        let mut log = Self { lines, first, path: name.into(), overwritten: 0, missed: 0 };
        let Some(origin) = origin()? else {
            ensure!(!log.lines.is_blank(), "{name} is empty");
            return Ok(log);
        };
        (log.overwritten, log.missed) = (origin.overwritten, origin.missed);
        if let Some(path) = origin.path {
            log.path = path.into_os_string().into_vec();
        }
        Ok(log)
    }

    /// Passes every event to `take`: in order of time if it `sorts`, and else as soon as it comes.
    pub(super) fn read(
        mut self,
        sorts: bool,
        progress: &mut Progress<'_>,
        mut take: impl FnMut(&Event, &Names) -> Result<()>,
    ) -> Result<Names> {
        let (mut names, mut tasks) = (Names::default(), FxHashMap::default());
        let file = FileName { identity: String::new(), path: self.path, kind: FileKind::Regular };
        let file = names.define(Definition::File(file));
        let mut event = Event::new(0, 0, Level::Meta, Op::Lost);
        let mut pass_on = |access: Access, names: &Names| {
            let (level, place) = match access.is_bio {
                true => (Level::Blk, Field::Sector),
                false => (Level::Vfs, Field::Offset),
            };
            let op = if access.is_write { Op::Write } else { Op::Read };
            event.reuse(event.id + 1, access.time_ns, level, op);
            event.set(Field::Task, access.task);
            event.set(Field::File, file);
            event.set(Field::Size, access.size);
            event.set(place, access.address);
            take(&event, names)
        };

        let (mut sorter, mut lines_read) = (Sorter::new(MAX_RUN_EVENTS), 0u64);
        while let Some(line) = self.first.take().map(Ok).or_else(|| self.lines.next()) {
            let line::Event { time_ns, direction, address, size, level, task } = line?;
            let define = || {
                let comm = task.comm.as_bytes().into();
                names.define(Definition::Task(Task { pid: task.pid, comm, ..Task::default() }))
            };
            let task = *tasks.entry((task.pid, task.comm.0)).or_insert_with(define);
            let access = Access {
                resets: self.lines.resets(),
                time_ns,
                is_bio: level == line::Level::Blk,
                is_write: direction == Direction::Write,
                address,
                size,
                task: task.try_into().context("the log has too many processes")?,
            };
            if sorts {
                sorter.push(access)?;
            } else {
                pass_on(access, &names)?;
            }
            lines_read += 1;
            if lines_read.is_multiple_of(1 << 16) {
                progress.show(|| format!("{} events", count(lines_read)));
            }
        }
        if let ties @ 1.. = sorter.finish(|access| pass_on(access, &names))? {
            warn(format_args!(
                "the log is not in order of time, and {} events have the time of another \
                 at their level; those are taken in the order of their lines",
                count(ties)
            ));
        }

        // A stream's `# lost` lines stand for events that the counter has too.
        if let lost @ 1.. = self.overwritten.max(self.lines.lost()).saturating_add(self.missed) {
            let cause = names.define(Definition::Text(b"log".into()));
            let event = Event::new(event.id + 1, event.time_ns, Level::Meta, Op::Lost);
            take(&event.with(Field::Count, lost).with(Field::Name, cause), &names)?;
        }
        Ok(names)
    }
}
