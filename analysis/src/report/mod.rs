//! From events, in one pass, to a report.
//!
//! An event goes first to [`dirty`], which knows under which name the data of a writeback bio was
//! written, and then to the [`Collector`]. That keeps the events in flight, links each to its parent,
//! and feeds one module for each table: [`files`], [`tasks`], [`latency`], [`waits`],
//! [`stacks`], [`functions`], [`rings`] and [`timeline`]. The result is the [`Report`] of [`model`],
//! which [`row_tables`], [`tables`] and [`text`] display.

mod accesses;
mod amplification;
mod breakdown;
mod bursts;
mod collector;
mod details;
mod dirty;
mod files;
mod functions;
mod groups;
mod latency;
pub(crate) mod model;
mod order;
mod pages;
mod readahead;
mod rings;
pub(crate) mod row_tables;
mod sizes;
mod stacks;
pub(crate) mod tables;
mod tasks;
mod text;
mod timeline;
pub(crate) mod usage;
mod waits;

pub(crate) use breakdown::{BioTimes, BlockTime};
pub use model::Report;
pub use order::Order;
pub(crate) use rings::Ring;
pub use text::Grouping;

use crate::cache::CacheModel;
use anyhow::Result;
use collector::Collector;
use dirty::DirtyPages;
use iotracer_trace::{
    View,
    input::{Input, Summary},
};

/// What a report has besides the usual, and in what order.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ReportOptions {
    /// Without one, stacks are sorted by their time and all else by its bytes.
    pub order: Option<Order>,
    /// Only the directories that are at most so many below the root.
    pub depth: Option<usize>,
    /// The working set, and the miss ratio by the size of the cache.
    pub cache: bool,
}

impl Report {
    /// Reads all of `input`.
    ///
    /// # Errors
    ///
    /// Fails if it cannot be read, or is a log with a malformed line. A damaged trace is no error: it
    /// is read as far as it is sound, and the report has a caveat.
    pub fn from_input(input: Input) -> Result<Self> {
        Self::with_options(input, ReportOptions::default())
    }

    /// Like [`Report::from_input`], with options.
    ///
    /// # Errors
    ///
    /// Fails where that does.
    pub fn with_options(input: Input, options: ReportOptions) -> Result<Self> {
        let mut cache = options.cache.then(CacheModel::default);
        let (mut report, _) =
            analyse(input, |event| cache.iter_mut().for_each(|it| it.add(event)))?.finish();
        report.apply(options, cache);
        Ok(report)
    }

    pub(crate) fn apply(&mut self, options: ReportOptions, cache: Option<CacheModel>) {
        if let Some(order) = options.order {
            self.sort(order);
        }
        if let Some(depth) = options.depth {
            self.directories.retain(|row| row.depth() <= depth);
            self.directories.iter_mut().for_each(|row| row.is_passage &= row.depth() < depth);
        }
        self.cache = cache.map(CacheModel::finish);
        if self.cache.is_some() && (self.lost > 0 || self.is_thinned) {
            self.caveats.push(
                "The cache's curve is only of the calls that are here. With some left out, pages \
                 seem to be used less often and the working set smaller than it was."
                    .into(),
            );
        }
    }
}

/// Reads all for the report, and passes each event to `observer` as the report gets it: a writeback bio is
/// under the name that its data was written to.
#[inline]
pub(crate) fn analyse(input: Input, mut observer: impl FnMut(View<'_>)) -> Result<Analysed> {
    let (mut collector, mut dirty) = (Collector::default(), DirtyPages::default());
    let summary = input.read_renamed(
        |event, names, is_selected| dirty.add(View::new(event, names), is_selected).map(Into::into),
        |event, names| {
            collector.add(View::new(event, names));
            observer(View::new(event, names));
            Ok(())
        },
    )?;
    Ok(Analysed { collector, dirty, summary })
}

/// An input that has been read. Making its report takes the most memory, so that is a step apart.
pub(crate) struct Analysed {
    collector: Collector,
    dirty: DirtyPages,
    summary: Summary,
}

impl Analysed {
    pub(crate) fn finish(self) -> (Report, Summary) {
        let Self { collector, dirty, summary } = self;
        (collector.finish(&dirty.finish(&summary.names), &summary), summary)
    }
}
