//! `iotracectl durability`.

use super::{arguments, input, print_json};
use anyhow::Result;
use clap::Args;
use std::{io, path::PathBuf, time::Duration};

#[derive(Debug, Args)]
pub(crate) struct Durability {
    /// A trace, or - for standard input
    input: PathBuf,

    /// The moment of the power cut, after the start: seconds, or such as 500ms [default: the end]
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    at: Option<Duration>,

    #[command(flatten)]
    subjects: input::Subjects,

    /// How many files are listed at most
    #[arg(long, value_name = "N", default_value_t = 10)]
    limit: usize,

    /// Print JSON, with all files, instead of text
    #[arg(long)]
    json: bool,
}

impl Durability {
    pub(crate) fn run(&self) -> Result<()> {
        let input = input::open(&self.input)?.select(self.subjects.selection())?;
        let durability = iotracer_analysis::Durability::from_input(input, self.at)?;
        if self.json {
            return print_json(&durability);
        }
        Ok(durability.write_text(&mut io::stdout().lock(), self.limit)?)
    }
}
