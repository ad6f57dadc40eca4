//! `iotracectl diagnose`.

use super::input;
use super::print_json;
use anyhow::Result;
use clap::Args;
use iotracer_analysis::Diagnosis;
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
        let diagnosis = Diagnosis::from_input(self.input.open()?)?;
        if self.json {
            return print_json(&diagnosis);
        }
        Ok(diagnosis.write_text(&mut io::stdout().lock())?)
    }
}
