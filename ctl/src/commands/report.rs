//! `iotracectl report`.

use super::input;
use super::print_json;
use anyhow::Result;
use clap::Args;
use iotracer_analysis::{
    diagnose::Diagnosis,
    report::{analyse, html, text::Grouping},
};
use iotracer_display::{notice, units::display_path};
use iotracer_export::output_file::write_whole;
use std::{io, path::PathBuf};

#[derive(Debug, Args)]
pub(crate) struct Report {
    #[command(flatten)]
    input: input::Arguments,

    /// What the first table has a row for
    #[arg(long, value_enum, default_value_t)]
    by: Grouping,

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

impl Report {
    pub(crate) fn run(&self) -> Result<()> {
        let input = self.input.open()?;
        let Some(page) = &self.html else {
            let (report, _) = analyse(input, |_, _| {})?;
            if self.json {
                return print_json(&report);
            }
            return Ok(report.write(&mut io::stdout().lock(), self.by, self.limit)?);
        };

        input.check_output(Some(page))?;
        write_whole(Some(page), |out| {
            let (name, mut diagnosis, mut timeline) =
                (input.name.clone(), Diagnosis::new(), html::Timeline::default());
            let (report, summary) = analyse(input, |event, names| {
                diagnosis.add(event, names);
                timeline.add(event, names);
            })?;
            summary.warn();
            let verdict = diagnosis.finish(&report, &summary);
            Ok(out.write_all(html::page(&name, &report, &verdict, timeline)?.as_bytes())?)
        })?;
        notice(format_args!("wrote {}", display_path(page)));
        Ok(())
    }
}
