//! A profiler of one run or two, as one page that needs nothing else.
//!
//! The findings and the tables of the whole recording are [`markup`]. All that follows the zoom and the
//! filters is drawn by `script/`, from the JSON of the [`cube`], the [`slow_calls`] and the
//! [`heat_maps`]. `script/data.d.ts` declares that JSON.

mod cube;
mod heat_maps;
mod markup;
mod slow_calls;

use crate::{
    cache::{CacheCurve, CacheModel},
    diagnose::diagnose,
    diff::{Budget, Diff, Run},
    report::{
        ReportOptions,
        row_tables::{cost_table, traffic_table},
        tables::UNFINISHED_TITLE,
    },
};
use anyhow::Result;
use cube::{Cube, CubeData};
use heat_maps::{HeatMaps, MapData};
use iotracer_trace::{View, input::Input};
use markup::{Escaped, MAX_NAME_CHARS};
use serde::Serialize;
use slow_calls::{SlowCall, SlowCalls};
use std::fmt::{self, Write};

/// The most rows in a table.
const MAX_ROWS: usize = 500;
/// The most events that have not ended. The findings come below them.
const MAX_UNFINISHED_ROWS: usize = 10;
/// The most cells of all cubes of a page, each of which takes some 30 bytes.
const MAX_CELLS: usize = 64_000;

/// The report, the findings and charts, as one HTML page that uses no network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The whole document.
    pub html: String,
    /// Why the input is not the whole story, each a sentence. The page shows them too.
    pub caveats: Vec<String>,
}

/// One run as a page has it.
struct Profile {
    run: Run,
    /// What the script gets. It has no `<`.
    json: String,
    caveats: Vec<String>,
}

#[derive(Serialize)]
struct ScriptData<'a> {
    #[serde(flatten)]
    cube: CubeData,
    calls: Vec<SlowCall>,
    maps: Vec<MapData>,
    cache: Option<&'a CacheCurve>,
    cache_notes: Vec<String>,
}

impl Profile {
    fn read(input: Input, options: ReportOptions, max_cells: usize) -> Result<Self> {
        let (mut cube, mut calls, mut maps) =
            (Cube::new(max_cells), SlowCalls::default(), HeatMaps::default());
        let mut cache = options.cache.then(CacheModel::default);
        let name = input.name.clone();
        let mut observe = |event: View<'_>| {
            cube.add(event);
            calls.add(event);
            maps.add(event);
            cache.iter_mut().for_each(|cache| cache.add(event));
        };
        let (diagnosis, report, summary) = diagnose(input, Some(&mut observe))?;
        let mut run = Run { name, report, diagnosis };
        run.report.apply(options, cache);
        let (cube, cache) =
            (cube.finish(&summary.names, MAX_NAME_CHARS), run.report.cache.as_ref());
        let data = ScriptData {
            calls: calls.finish(&cube, &summary.names),
            maps: maps.finish(&run.report, &cube),
            cube,
            cache,
            cache_notes: cache.map(CacheCurve::notes).unwrap_or_default(),
        };
        let json = serde_json::to_string(&data)?.replace('<', "\\u003c");
        Ok(Self { run, json, caveats: summary.caveats() })
    }

    fn write(&self, page: &mut String) -> fmt::Result {
        let Run { report, diagnosis, .. } = &self.run;
        write!(page, "<p>{}</p>", Escaped(&report.headline()))?;
        markup::table(page, UNFINISHED_TITLE, &report.unfinished_table(MAX_UNFINISHED_ROWS))?;
        let of_rules = diagnosis.caveats.iter().filter(|caveat| !report.caveats.contains(caveat));
        markup::caveats(page, report.limitations().chain(of_rules.map(String::as_str)))?;
        page.push_str(r#"<div class="findings">"#);
        markup::findings(page, diagnosis)?;
        write!(
            page,
            r#"</div><div class="profiler"><script type="application/json">{}</script></div>"#,
            self.json
        )?;
        page.push_str(
            "<details><summary>The whole recording, whatever is zoomed or filtered</summary>",
        );
        markup::table(page, "Files", &traffic_table(&report.files, MAX_ROWS))?;
        markup::table(page, "What they cost", &cost_table(&report.files, MAX_ROWS))?;
        markup::table(page, "Processes", &traffic_table(&report.processes, MAX_ROWS))?;
        let tables = report.other_tables(MAX_ROWS);
        tables.iter().try_for_each(|(title, rows)| markup::table(page, title, rows))?;
        write!(page, "</details>")
    }
}

impl Page {
    /// Reads all of `input`, whose name becomes the title.
    ///
    /// # Errors
    ///
    /// Fails where [`Report::from_input`](crate::Report::from_input) does.
    pub fn from_input(input: Input) -> Result<Self> {
        Self::with_options(input, ReportOptions::default())
    }

    /// Like [`Page::from_input`], with options.
    ///
    /// # Errors
    ///
    /// Fails where that does.
    pub fn with_options(input: Input, options: ReportOptions) -> Result<Self> {
        let profile = Profile::read(input, options, MAX_CELLS)?;
        let html = markup::document(&profile.run.name, |page| profile.write(page))?;
        Ok(Self { html, caveats: profile.caveats })
    }

    /// What has changed, and then the two runs side by side.
    ///
    /// # Errors
    ///
    /// Fails where [`Run::from_input`] or [`Diff::new`] does.
    pub fn comparing(old: Input, new: Input, budgets: &[Budget]) -> Result<(Self, Diff)> {
        let read = |input| Profile::read(input, ReportOptions::default(), MAX_CELLS / 2);
        let (old, new) = (read(old)?, read(new)?);
        let diff = Diff::new(&old.run, &new.run, budgets)?;
        let html = markup::document(&format!("{} and {}", old.run.name, new.run.name), |page| {
            markup::caveats(page, Vec::from_iter(diff.verdicts()).iter().map(String::as_str))?;
            let tables = diff.tables(MAX_ROWS);
            if tables.is_empty() {
                page.push_str("<p>No change.</p>");
            }
            tables.iter().try_for_each(|(title, table)| markup::table(page, title, table))?;
            page.push_str(r#"<div class="runs">"#);
            for (age, profile) in [("Old", &old), ("New", &new)] {
                write!(page, "<div><h2>{age}: {}</h2>", Escaped(&profile.run.name))?;
                profile.write(page)?;
                page.push_str("</div>");
            }
            write!(page, "</div>")
        })?;
        Ok((Self { html, caveats: diff.caveats.clone() }, diff))
    }
}
