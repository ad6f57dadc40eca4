//! `iotracectl diagnose`.

use super::print_json;
use crate::{diagnose::Diagnosis, input, report::Analysis};
use anyhow::Result;
use clap::Args;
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
        let (mut analysis, mut diagnosis) = (Analysis::default(), Diagnosis::new());
        let summary = self.input.open()?.read(|event, names| {
            analysis.add(event, names);
            diagnosis.add(event, names);
            Ok(())
        })?;
        let verdict = diagnosis.finish(&analysis.finish(&summary), &summary);
        if self.json { print_json(&verdict) } else { Ok(verdict.write(&mut io::stdout().lock())?) }
    }
}
