//! `iotracectl diagnose`.

use super::input;
use super::print_json;
use anyhow::Result;
use clap::Args;
use iotracer_analysis::{diagnose::Diagnosis, report::analyse};
use std::io;

#[derive(Debug, Args)]
pub(crate) struct Diagnose {
    #[command(flatten)]
    input: input::Arguments,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

impl Diagnose {
    pub(crate) fn run(&self) -> Result<()> {
        let mut diagnosis = Diagnosis::new();
        let (report, summary) =
            analyse(self.input.open()?, |event, names| diagnosis.add(event, names))?;
        let verdict = diagnosis.finish(&report, &summary);
        if self.json { print_json(&verdict) } else { Ok(verdict.write(&mut io::stdout().lock())?) }
    }
}
