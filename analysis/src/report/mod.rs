//! From events, in one pass, to a report.
//!
//! An event goes first to [`dirty`], which knows under which name the data of a writeback bio was
//! written, and then to the [`Collector`]. That keeps the events in flight, links each to its parent,
//! and feeds one module for each table: [`files`], [`tasks`], [`latency`], [`waits`],
//! [`stacks`], [`functions`] and [`rings`]. The result is the [`Report`] of [`model`], which [`tables`] and [`text`] display.

mod accesses;
mod amplification;
mod breakdown;
mod collector;
mod details;
mod dirty;
mod files;
mod functions;
mod latency;
pub(crate) mod model;
mod pages;
mod readahead;
mod rings;
mod sizes;
mod stacks;
pub(crate) mod tables;
mod tasks;
mod text;
mod waits;

pub(crate) use breakdown::{BioTimes, BlockTime};
pub(crate) use latency::Latency;
pub use model::Report;
pub(crate) use rings::Ring;
pub use text::Grouping;

use anyhow::Result;
use collector::Collector;
use dirty::DirtyPages;
use iotracer_trace::{
    View,
    input::{Input, Summary},
};

impl Report {
    /// Reads all of `input`.
    ///
    /// # Errors
    ///
    /// Fails if it cannot be read, or is a log with a malformed line. A damaged trace is no error: it
    /// is read as far as it is sound, and the report has a caveat.
    pub fn from_input(input: Input) -> Result<Self> {
        Ok(analyse(input, |_| {})?.0)
    }
}

/// Makes the report, and passes each event to `observer` as the report gets it: a writeback bio is
/// under the name that its data was written to.
#[inline]
pub(crate) fn analyse(
    input: Input,
    mut observer: impl FnMut(View<'_>),
) -> Result<(Report, Summary)> {
    let (mut collector, mut dirty) = (Collector::default(), DirtyPages::default());
    let summary = input.read_renamed(
        |event, names, is_selected| dirty.add(View::new(event, names), is_selected).map(Into::into),
        |event, names| {
            collector.add(View::new(event, names));
            observer(View::new(event, names));
            Ok(())
        },
    )?;
    Ok((collector.finish(&dirty.finish(&summary.names), &summary), summary))
}
