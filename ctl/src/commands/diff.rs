//! `iotracectl diff`.

use super::{arguments, input, print_json, write_page};
use anyhow::Result;
use clap::Args;
use iotracer_analysis::{Budget, Page, Run};
use iotracer_display::notice;
use std::{io, path::PathBuf, process::ExitCode};

/// The status when a budget is passed.
const OVER_BUDGET: u8 = 3;

#[derive(Debug, Args)]
pub(crate) struct Diff {
    /// The earlier trace or log
    old: PathBuf,

    /// The later one
    new: PathBuf,

    #[command(flatten)]
    filters: input::Filters,

    /// Exit with 3 if a total has grown by more, as in syncs=+10%
    #[arg(long = "budget", value_name = "METRIC=+N%")]
    budgets: Vec<Budget>,

    /// How many files are listed at most
    #[arg(long, value_name = "N", default_value_t = 10)]
    limit: usize,

    /// Print JSON, with all totals, instead of tables
    #[arg(long)]
    json: bool,

    /// Write a page with the two runs side by side instead
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
}

impl Diff {
    pub(crate) fn run(&self) -> Result<ExitCode> {
        if self.old == *"-" && self.new == *"-" {
            return Err(arguments::usage("only one of OLD and NEW can be standard input".into()));
        }
        let (old, new) = (self.filters.open(&self.old)?, self.filters.open(&self.new)?);
        let diff = if let Some(path) = &self.html {
            [&old, &new].iter().try_for_each(|input| input.check_output(Some(path)))?;
            let diff = write_page(path, || Page::comparing(old, new, &self.budgets))?;
            diff.verdicts().for_each(notice);
            diff
        } else {
            let diff = iotracer_analysis::Diff::new(
                &Run::from_input(old)?,
                &Run::from_input(new)?,
                &self.budgets,
            )?;
            let printed = match self.json {
                true => print_json(&diff),
                false => diff.write_text(&mut io::stdout().lock(), self.limit).map_err(Into::into),
            };
            // A reader that stops early must not open the gate.
            if !diff.is_over_budget() {
                printed?;
            }
            diff
        };
        Ok(if diff.is_over_budget() { OVER_BUDGET.into() } else { ExitCode::SUCCESS })
    }
}
