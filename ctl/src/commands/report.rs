//! `iotracectl report`.

use super::{input, print_json, write_page};
use anyhow::Result;
use clap::{Args, ValueEnum};
use iotracer_analysis::{Grouping, Order, Page, ReportOptions};
use std::{io, path::PathBuf};

#[derive(Debug, Args)]
pub(crate) struct Report {
    #[command(flatten)]
    input: input::Arguments,

    /// What the first table has a row for
    #[arg(long, value_enum, default_value_t)]
    by: By,

    /// Only the directories that are at most so many below /
    #[arg(long, value_name = "N")]
    depth: Option<usize>,

    /// What rows are sorted by [default: bytes, and time for stacks]
    #[arg(long, value_enum)]
    sort: Option<Sort>,

    /// Add the working set, and the miss ratio by the size of the cache
    #[arg(long)]
    cache: bool,

    /// How many rows a table has at most
    #[arg(long, value_name = "N", default_value_t = 10)]
    limit: usize,

    /// Print JSON, with all rows, instead of tables
    #[arg(long)]
    json: bool,

    /// Write a page with findings and charts instead
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum By {
    #[default]
    File,
    Process,
    Thread,
    Cgroup,
    Stack,
    Directory,
    Extension,
    Comm,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Sort {
    Bytes,
    Time,
    Calls,
    Syncs,
    P99,
}

impl From<Sort> for Order {
    fn from(sort: Sort) -> Self {
        match sort {
            Sort::Bytes => Self::Bytes,
            Sort::Time => Self::Time,
            Sort::Calls => Self::Calls,
            Sort::Syncs => Self::Syncs,
            Sort::P99 => Self::P99,
        }
    }
}

impl From<By> for Grouping {
    fn from(by: By) -> Self {
        match by {
            By::File => Self::File,
            By::Process => Self::Process,
            By::Thread => Self::Thread,
            By::Cgroup => Self::Cgroup,
            By::Stack => Self::Stack,
            By::Directory => Self::Directory,
            By::Extension => Self::Extension,
            By::Comm => Self::Command,
        }
    }
}

impl Report {
    pub(crate) fn run(&self) -> Result<()> {
        let (input, mut options) = (self.input.open()?, ReportOptions::default());
        (options.order, options.depth, options.cache) =
            (self.sort.map(Into::into), self.depth, self.cache);
        let Some(page) = &self.html else {
            let report = iotracer_analysis::Report::with_options(input, options)?;
            if self.json {
                return print_json(&report);
            }
            return Ok(report.write_text(&mut io::stdout().lock(), self.by.into(), self.limit)?);
        };

        input.check_output(Some(page))?;
        write_page(page, || Ok((Page::with_options(input, options)?, ())))
    }
}
