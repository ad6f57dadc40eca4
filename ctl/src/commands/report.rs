//! `iotracectl report`.

use super::print_json;
use crate::{
    report::{self, FileProfile},
    saved_log::SavedLog,
    tree::Watch,
    units::printable,
};
use anyhow::{Context, Result};
use clap::Args;
use std::{
    fs::File,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

#[derive(Debug, Args)]
pub(crate) struct Report {
    /// A seven-field log, or - for standard input
    input: PathBuf,

    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

impl Report {
    pub(crate) fn run(&self) -> Result<()> {
        let mut name = printable(self.input.as_os_str().as_bytes());
        let input: Box<dyn Read> = if name == "-" {
            name = "standard input".into();
            Box::new(io::stdin().lock())
        } else {
            Box::new(File::open(&self.input).with_context(|| format!("cannot open {name}"))?)
        };
        let mut log = SavedLog::new(input, &name);
        let mut file = FileProfile::new(name);
        let mut lost = 0;
        // A log that is still in its tree has a name and counters beside it.
        if let Some(watch) = Watch::owning(&self.input) {
            let state = watch.state()?;
            lost = state.overwritten + state.missed;
            if let Some(path) = watch.paths()?.first() {
                file.path = printable(path.as_os_str().as_bytes());
            }
        }
        for event in &mut log {
            file.add(&event?);
        }
        let report = report::Report::new(vec![file], lost.saturating_add(log.lost()));
        if self.json { print_json(&report) } else { Ok(report.write(&mut io::stdout().lock())?) }
    }
}
