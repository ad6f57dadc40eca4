//! `iotracectl report`.

use super::input;
use super::print_json;
use anyhow::Result;
use clap::{Args, ValueEnum};
use iotracer_analysis::{Grouping, Page};
use iotracer_display::{notice, units::display_path};
use iotracer_export::output_file::write_whole;
use std::{io, path::PathBuf};

#[derive(Debug, Args)]
pub(crate) struct Report {
    #[command(flatten)]
    input: input::Arguments,

    /// What the first table has a row for
    #[arg(long, value_enum, default_value_t)]
    by: By,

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
}

impl From<By> for Grouping {
    fn from(by: By) -> Self {
        match by {
            By::File => Self::File,
            By::Process => Self::Process,
            By::Thread => Self::Thread,
            By::Cgroup => Self::Cgroup,
            By::Stack => Self::Stack,
        }
    }
}

impl Report {
    pub(crate) fn run(&self) -> Result<()> {
        let input = self.input.open()?;
        let Some(page) = &self.html else {
            let report = iotracer_analysis::Report::from_input(input)?;
            if self.json {
                return print_json(&report);
            }
            return Ok(report.write_text(&mut io::stdout().lock(), self.by.into(), self.limit)?);
        };

        input.check_output(Some(page))?;
        write_whole(Some(page), |out| {
            let Page { html, caveats, .. } = Page::from_input(input)?;
            iotracer_display::warn_all(caveats);
            Ok(out.write_all(html.as_bytes())?)
        })?;
        notice(format_args!("wrote {}", display_path(page)));
        Ok(())
    }
}
