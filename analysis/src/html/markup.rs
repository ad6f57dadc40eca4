//! The parts of a page that need no script.

use crate::diagnose::Diagnosis;
use iotracer_display::{
    table::{Table, shorten},
    units::count,
};
use std::fmt::{self, Display, Write};

/// Longer names lose their start, so that the page stays small.
pub(super) const MAX_NAME_CHARS: usize = 300;

/// In this order they are one script.
const SCRIPTS: [&str; 9] = [
    include_str!("script/units.js"),
    include_str!("script/dom.js"),
    include_str!("script/cube.js"),
    include_str!("script/plot.js"),
    include_str!("script/charts.js"),
    include_str!("script/tables.js"),
    include_str!("script/waterfall.js"),
    include_str!("script/flame.js"),
    include_str!("script/main.js"),
];

/// Displays text with HTML's special characters escaped.
pub(super) struct Escaped<'a>(pub &'a str);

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

pub(super) fn table(page: &mut String, title: &str, table: &Table) -> fmt::Result {
    if table.is_empty() {
        return Ok(());
    }
    write!(page, r#"<h2>{}</h2><div class="wide"><table>"#, Escaped(title))?;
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

pub(super) fn findings(page: &mut String, diagnosis: &Diagnosis) -> fmt::Result {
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

pub(super) fn caveats<'a>(
    page: &mut String,
    mut all: impl Iterator<Item = &'a str>,
) -> fmt::Result {
    all.try_for_each(|sentence| write!(page, r#"<p class="caveat">{}</p>"#, Escaped(sentence)))
}

/// A whole document around what `body` writes.
pub(super) fn document(
    title: &str,
    body: impl FnOnce(&mut String) -> fmt::Result,
) -> Result<String, fmt::Error> {
    let mut page = String::new();
    write!(
        page,
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,"><title>iotracer: {title}</title><style>{}</style><h1>{title}</h1>"#,
        include_str!("page.css"),
        title = Escaped(title),
    )?;
    body(&mut page)?;
    // The script copies this element, and so needs no address to name SVG's namespace.
    page.push_str(r#"<template id="chart"><svg></svg></template>"#);
    writeln!(page, "<script>\"use strict\";\n{}</script>", SCRIPTS.concat())?;
    Ok(page)
}
