//! The report as one page that needs nothing else.

mod charts;
mod timeline;

use crate::diagnose::{Diagnoser, Diagnosis};
use crate::report::{
    Report, analyse,
    tables::{UNFINISHED_TITLE, task_table},
};
use iotracer_display::{
    table::{Table, shorten},
    units::count,
};
use iotracer_trace::input::Input;
use std::fmt::{self, Display, Write};
use timeline::Timeline;

/// The most rows in a table, files with heat maps, and histograms.
const MAX_ROWS: usize = 500;
const MAX_MAPPED_FILES: usize = 3;
const MAX_HISTOGRAMS: usize = 6;
/// The most events that have not ended. The findings come below them.
const MAX_UNFINISHED_ROWS: usize = 10;
/// Longer names lose their start, so that the page stays small.
const MAX_NAME_CHARS: usize = 300;

/// The report, the findings and charts, as one HTML page that uses no network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The whole document.
    pub html: String,
    /// Why the input is not the whole story, each a sentence. The page shows them too.
    pub caveats: Vec<String>,
}

impl Page {
    /// Reads all of `input`, whose name becomes the title.
    ///
    /// # Errors
    ///
    /// Fails where [`Report::from_input`] does.
    pub fn from_input(input: Input) -> anyhow::Result<Self> {
        let (title, mut diagnoser, mut timeline) =
            (input.name.clone(), Diagnoser::default(), Timeline::default());
        let (report, summary) = analyse(input, |event| {
            diagnoser.add(event);
            timeline.add(event);
        })?;
        let diagnosis = diagnoser.finish(&report, &summary);
        Ok(Self {
            html: render(&title, &report, &diagnosis, timeline)?,
            caveats: summary.caveats(),
        })
    }
}

/// Displays text with HTML's special characters escaped.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            '"' => f.write_str("&quot;"),
            other => f.write_char(other),
        })
    }
}

fn table(page: &mut String, title: &str, table: &Table, sortable: bool) -> fmt::Result {
    if table.is_empty() {
        return Ok(());
    }
    write!(
        page,
        r#"<h2>{}</h2><div class="wide"><table class="{}">"#,
        Escaped(title),
        if sortable { "sortable" } else { "" }
    )?;
    for (index, row) in table.cells().enumerate() {
        let (tag, before, after) =
            if index == 0 { ("th", "<thead><tr>", "</thead><tbody>") } else { ("td", "<tr>", "") };
        page.push_str(before);
        for (cell, is_number) in row {
            let class = if is_number { r#" class="n""# } else { "" };
            write!(page, "<{tag}{class}>{}</{tag}>", Escaped(&shorten(cell, MAX_NAME_CHARS)))?;
        }
        page.push_str(after);
    }
    page.push_str("</table></div>");
    if table.more() > 0 {
        write!(
            page,
            "<p>And {} more; <code>report --json</code> has them all.</p>",
            count(table.more() as u64)
        )?;
    }
    table.notes().iter().try_for_each(|note| write!(page, "<p>{}</p>", Escaped(note)))
}

fn findings(page: &mut String, diagnosis: &Diagnosis) -> fmt::Result {
    page.push_str("<h2>Findings</h2>");
    if diagnosis.findings.is_empty() {
        page.push_str("<p>None.</p>");
    }
    for (finding, more) in diagnosis.listed() {
        write!(
            page,
            r#"<article><h3><code>{}</code> {}</h3><p>{}</p><dl><dt>Evidence<dd>{}<dt>Cost<dd>{}<dt>Remedy<dd>{}"#,
            finding.rule,
            Escaped(&finding.path),
            Escaped(&finding.summary),
            Escaped(&finding.describe_evidence()),
            finding.cost.describe(),
            Escaped(finding.advice)
        )?;
        if let Some(place) = finding.describe_place() {
            write!(page, "<dt>From<dd>{}", Escaped(&place))?;
        }
        page.push_str("</dl>");
        if more > 0 {
            write!(page, "<p>There are {more} more like this.</p>")?;
        }
        page.push_str("</article>");
    }
    Ok(())
}

fn render(
    name: &str,
    report: &Report,
    diagnosis: &Diagnosis,
    mut timeline: Timeline,
) -> Result<String, fmt::Error> {
    let mut page = String::new();
    write!(
        page,
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,"><title>iotracer: {name}</title><style>{}</style><h1>{name}</h1><p>{}</p>"#,
        include_str!("page.css"),
        Escaped(&report.headline()),
        name = Escaped(name),
    )?;
    table(&mut page, UNFINISHED_TITLE, &report.unfinished_table(MAX_UNFINISHED_ROWS), false)?;
    let of_rules = diagnosis.caveats.iter().filter(|caveat| !report.caveats.contains(caveat));
    for sentence in report.limitations().chain(of_rules.map(String::as_str)) {
        write!(page, r#"<p class="caveat">{}</p>"#, Escaped(sentence))?;
    }
    findings(&mut page, diagnosis)?;

    if !timeline.columns.is_empty() {
        page.push_str("<h2>Over time</h2><section>");
        timeline.throughput(&mut page)?;
        timeline.latency(&mut page)?;
        page.push_str("</section>");
    }
    for file in report.single_files().take(MAX_MAPPED_FILES) {
        if let Some(maps) = timeline.take_maps(file.path_number) {
            write!(page, "<h2>Where and when: {}</h2>", Escaped(&file.path))?;
            if maps.bytes < file.bytes() {
                page.push_str("<p>Its earlier I/O is left out: there were too many files.</p>");
            }
            page.push_str("<section>");
            timeline.heat_maps(&mut page, maps.levels)?;
            page.push_str("</section>");
        }
    }
    let mut latencies: Vec<_> = report.latency.iter().collect();
    latencies.sort_by_key(|latency| std::cmp::Reverse(latency.breakdown.total_ns()));
    if !latencies.is_empty() {
        page.push_str("<h2>How many took how long</h2><section>");
        latencies
            .iter()
            .take(MAX_HISTOGRAMS)
            .try_for_each(|latency| charts::histogram(&mut page, latency))?;
        page.push_str("</section>");
    }

    table(&mut page, "Files", &report.file_table(MAX_ROWS), true)?;
    table(&mut page, "Processes", &task_table(&report.processes, MAX_ROWS), true)?;
    report
        .other_tables(MAX_ROWS)
        .iter()
        .try_for_each(|(title, rows)| table(&mut page, title, rows, false))?;
    writeln!(page, "<script>{}</script>", include_str!("sort.js"))?;
    Ok(page)
}
