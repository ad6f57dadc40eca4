//! The arguments that name an input and a part of it.

use super::arguments;
use crate::{Allocator, tree::Watch};
use anyhow::Result;
use clap::Args;
use iotracer_display::{
    notice, progress,
    units::{count, percent},
    warn,
};
use iotracer_trace::input::{Input, LogOrigin, Observer, Progress, Selection};
use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// A trace, a seven-field log, or - for standard input
    input: PathBuf,

    #[command(flatten)]
    filters: Filters,
}

#[derive(Debug, Args)]
pub(crate) struct Filters {
    /// Only what began so long after the start or later: seconds, or such as 500ms
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    from: Option<Duration>,

    /// Only what began before then
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    to: Option<Duration>,

    #[command(flatten)]
    subjects: Subjects,
}

#[derive(Debug, Args)]
pub(crate) struct Subjects {
    /// Only this file, or those below this directory, and what is on no file
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Likewise by a pattern, such as '*.db' or 'logs/2*'
    #[arg(long = "glob", value_name = "PATTERN")]
    globs: Vec<String>,

    /// Not the files that this pattern matches, or that are below what it matches
    #[arg(long = "exclude", value_name = "PATTERN")]
    excludes: Vec<String>,

    /// Only what this process did or caused
    #[arg(long = "pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,

    /// Only what threads of this name did or caused
    #[arg(long = "comm", value_name = "NAME")]
    comms: Vec<OsString>,
}

impl Arguments {
    pub(crate) fn open(&self) -> Result<Input> {
        self.filters.open(&self.input)
    }
}

impl Filters {
    pub(crate) fn open(&self, input: &Path) -> Result<Input> {
        Allocator::map_large_blocks();
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            return Err(arguments::usage("--from must be before --to".into()));
        }
        let mut selection = self.subjects.selection();
        (selection.from, selection.to) = (self.from, self.to);
        open(input)?.select(selection)
    }
}

impl Subjects {
    pub(crate) fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        (selection.paths, selection.pids) = (self.paths.clone(), self.pids.clone());
        (selection.globs, selection.excludes) = (self.globs.clone(), self.excludes.clone());
        selection.comms = self.comms.iter().map(|comm| comm.as_encoded_bytes().into()).collect();
        selection
    }
}

/// Prints a library's messages and progress on standard error.
pub(super) struct Stderr;

impl Observer for Stderr {
    fn notice(&self, message: &str) {
        notice(message);
    }

    fn warn(&self, message: &str) {
        warn(message);
    }

    fn progress<'a>(&self, name: &'a str) -> Box<dyn FnMut(Progress) + 'a> {
        let mut line = progress::Progress::new(name);
        Box::new(move |progress| {
            line.show(|| match progress {
                Progress::Bytes { read, total } => percent(read, total),
                Progress::Events(events) => format!("{} events", count(events)),
            });
        })
    }
}

/// Opens an input. A log that is still in its tree has a name and counters beside it.
pub(super) fn open(path: &Path) -> Result<Input> {
    Input::open_with(path, Rc::new(Stderr), || {
        let file = if path == "-" { Path::new("/proc/self/fd/0") } else { path };
        let Some(watch) = Watch::owning(file) else { return Ok(None) };
        let (state, path) = (watch.state()?, watch.paths()?.into_iter().next());
        Ok(Some(LogOrigin { path, overwritten: state.overwritten, missed: state.missed }))
    })
}
