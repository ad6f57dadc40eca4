//! The arguments that name an input and a part of it.

use super::arguments;
use crate::tree::Watch;
use anyhow::Result;
use clap::Args;
use iotracer_trace::input::{Input, LogOrigin, Selection};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// A trace, a seven-field log, or - for standard input
    input: PathBuf,

    /// Only what began so long after the start or later: seconds, or such as 500ms
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    from: Option<Duration>,

    /// Only what began before then
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    to: Option<Duration>,

    /// Only this file, or those below this directory, and what is on no file
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Arguments {
    pub(crate) fn open(&self) -> Result<Input> {
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            return Err(arguments::usage("--from must be before --to".into()));
        }
        open(&self.input)?.select(Selection {
            from: self.from,
            to: self.to,
            paths: self.paths.clone(),
        })
    }
}

/// Opens an input. A log that is still in its tree has a name and counters beside it.
pub(super) fn open(path: &Path) -> Result<Input> {
    Input::open_with(path, || {
        let file = if path == "-" { Path::new("/proc/self/fd/0") } else { path };
        let Some(watch) = Watch::owning(file) else { return Ok(None) };
        let (state, path) = (watch.state()?, watch.paths()?.into_iter().next());
        Ok(Some(LogOrigin { path, overwritten: state.overwritten, missed: state.missed }))
    })
}
