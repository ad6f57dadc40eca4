//! A seven-field log as the events of a trace.

use super::{
    Observer, Progress,
    sort::{MAX_RUN_EVENTS, Sorter},
};
use crate::{
    Definition, Event, Field, FileId, FileKind, FileName, Level, Names, Op, Task, TaskId, TextId,
    saved_log::SavedLog,
};
use anyhow::{Context, Result, ensure};
use iotracer_common::tree::event::{self as line, Direction};
use iotracer_display::units::count;
use rustc_hash::FxHashMap;
use std::{io::Read, os::unix::ffi::OsStringExt, path::PathBuf, rc::Rc};

/// What stands beside a log that is still in its tree.
pub struct LogOrigin {
    /// The path of the file that it is of.
    pub path: Option<PathBuf>,
    /// How many events were overwritten by newer ones.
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
    observer: Rc<dyn Observer>,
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
        observer: Rc<dyn Observer>,
        origin: impl FnOnce() -> Result<Option<LogOrigin>>,
    ) -> Result<Self> {
        let mut lines = SavedLog::new(text, name, observer.clone())?;
        let first = lines.next().transpose()?;
        let mut log = Self { lines, first, path: name.into(), overwritten: 0, missed: 0, observer };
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
        progress: &mut dyn FnMut(Progress),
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
            event.set_task(TaskId(access.task.into()));
            event.set_file(FileId(file));
            event.set_size(access.size);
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
                progress(Progress::Events(lines_read));
            }
        }
        if let ties @ 1.. = sorter.finish(|access| pass_on(access, &names))? {
            self.observer.warn(&format!(
                "the log is not in order of time, and {} events have the time of another \
                 at their level; those are taken in the order of their lines",
                count(ties)
            ));
        }

        // A stream's `# lost` lines stand for events that the counter has too.
        if let lost @ 1.. = self.overwritten.max(self.lines.lost()).saturating_add(self.missed) {
            let cause = names.define(Definition::Text(b"log".into()));
            let mut loss = Event::new(event.id + 1, event.time_ns, Level::Meta, Op::Lost);
            loss.set_lost_count(lost);
            loss.set_lost_cause(TextId(cause));
            take(&loss, &names)?;
        }
        Ok(names)
    }
}
