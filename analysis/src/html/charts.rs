//! The charts, as SVG.

use super::timeline::{HeatMap, Timeline};
use crate::report::Latency;
use iotracer_display::units::{bytes, count, duration};
use std::fmt::{Result, Write};

// The plot's place in a chart, and the chart's size.
const LEFT: f64 = 78.0;
const TOP: f64 = 10.0;
const WIDTH: f64 = 420.0;
const HEIGHT: f64 = 170.0;
const VIEW: &str = "0 0 530 206";

/// A line: its name, its CSS class, and its value in each column that has one.
type Series<'a> = (&'a str, &'a str, Vec<Option<f64>>);

/// Begins a chart. `rows` label its height from the bottom up, and `columns` its width.
fn begin_chart(page: &mut String, title: &str, rows: &[String], columns: &[String]) -> Result {
    write!(
        page,
        r#"<figure><figcaption>{title}</figcaption><svg viewBox="{VIEW}" role="img" aria-label="{title}">"#
    )?;
    for (index, label) in rows.iter().enumerate() {
        let y = TOP + HEIGHT - HEIGHT * index as f64 / (rows.len() - 1).max(1) as f64;
        write!(
            page,
            r#"<path class="grid" d="M{LEFT} {y:.1}h{WIDTH}"/><text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#,
            LEFT - 6.0,
            y + 4.0
        )?;
    }
    for (index, label) in columns.iter().enumerate() {
        let x = LEFT + WIDTH * index as f64 / (columns.len() - 1).max(1) as f64;
        write!(
            page,
            r#"<text x="{x:.1}" y="{}" text-anchor="middle">{label}</text>"#,
            TOP + HEIGHT + 18.0
        )?;
    }
    Ok(())
}

fn end_chart(page: &mut String, legend: &[(&str, &str)]) -> Result {
    page.push_str(r#"</svg><p class="legend">"#);
    legend
        .iter()
        .try_for_each(|(name, class)| write!(page, r#"<span class="{class}">{name}</span>"#))?;
    write!(page, "</p></figure>")
}

/// The labels of an axis's start and quarters. Where `show` is too coarse to tell them apart, those
/// of the quarters give the distance from the start.
fn labels(start: u64, length: f64, show: fn(u64) -> String) -> Vec<String> {
    let distances = [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| (length * share) as u64);
    let mut labels = distances.map(|distance| show(start.saturating_add(distance)));
    // `2 GiB` and `2.0 GiB` are as good as the same.
    let digits = |label: &String| label.replace(".0 ", " ");
    if labels.windows(2).any(|pair| digits(&pair[0]) == digits(&pair[1])) {
        labels = distances.map(|distance| format!("+{}", show(distance)));
        labels[0] = show(start);
    }
    labels.into()
}

impl Timeline {
    fn time_labels(&self) -> Vec<String> {
        let length_ns = (self.columns.len() as f64) * 2f64.powi(self.shift as i32);
        labels(self.start_ns.unwrap_or(0), length_ns, duration)
    }

    /// The values are shares of the plot's height.
    fn lines(&self, page: &mut String, title: &str, rows: &[String], all: &[Series<'_>]) -> Result {
        begin_chart(page, title, rows, &self.time_labels())?;
        let (step, mut legend) = (WIDTH / self.columns.len() as f64, Vec::new());
        for (name, class, values) in
            all.iter().filter(|series| series.2.iter().flatten().any(|&value| value > 0.0))
        {
            write!(page, r#"<path class="line {class}" d=""#)?;
            let mut is_drawing = false;
            for (index, value) in values.iter().enumerate() {
                if let Some(share) = value {
                    let (pen, x) = (if is_drawing { 'L' } else { 'M' }, LEFT + step * index as f64);
                    write!(page, "{pen}{x:.1} {:.1}h{step:.1}", TOP + HEIGHT * (1.0 - share))?;
                }
                is_drawing = value.is_some();
            }
            page.push_str(r#""/>"#);
            legend.push((*name, *class));
        }
        end_chart(page, &legend)
    }

    pub(super) fn throughput(&self, page: &mut String) -> Result {
        let rate = |size: u64| size as f64 * 1e9 / 2f64.powi(self.shift as i32);
        let max = rate(self.columns.iter().flat_map(|column| column.bytes).max().unwrap_or(0));
        let max = 2f64.powf(max.max(4.0).log2().ceil());
        let rows: Vec<_> = (0..=4)
            .map(|quarter| format!("{}/s", bytes((max * f64::from(quarter) / 4.0) as u64)))
            .collect();
        let names = [
            ("VFS read", "read"),
            ("VFS write", "write"),
            ("BLK read", "read blk"),
            ("BLK write", "write blk"),
        ];
        let series = |at: usize| {
            self.columns.iter().map(|column| Some(rate(column.bytes[at]) / max)).collect()
        };
        let all: Vec<_> = names
            .iter()
            .enumerate()
            .map(|(at, &(name, class))| (name, class, series(at)))
            .collect();
        self.lines(page, "Throughput", &rows, &all)
    }

    pub(super) fn latency(&self, page: &mut String) -> Result {
        let kinds = [
            ("calls p50", "median", 0, 0.5),
            ("calls p99", "tail", 0, 0.99),
            ("bios p50", "median blk", 1, 0.5),
            ("bios p99", "tail blk", 1, 0.99),
        ];
        let mut all = kinds.map(|(name, class, level, share)| {
            let histograms = self.columns.iter().map(|column| column.latencies[level].to_hdr());
            let values = histograms.map(|all| {
                (!all.is_empty()).then(|| (all.value_at_quantile(share).max(1) as f64).log10())
            });
            (name, class, values.collect::<Vec<_>>())
        });
        let values = || all.iter().flat_map(|series| series.2.iter().flatten().copied());
        let Some((min, max)) = values().reduce(f64::min).zip(values().reduce(f64::max)) else {
            return Ok(());
        };
        let (min, max) = (min.floor(), max.floor() + 1.0);
        all.iter_mut()
            .flat_map(|series| series.2.iter_mut().flatten())
            .for_each(|value| *value = (*value - min) / (max - min));
        let rows: Vec<_> =
            (min as u32..=max as u32).map(|power| duration(10u64.pow(power))).collect();
        self.lines(page, "Latency", &rows, &all)
    }

    /// A file's accesses at VFS beside those at BLK, on the same scale if both are in the file.
    pub(super) fn heat_maps(&self, page: &mut String, mut maps: [HeatMap; 2]) -> Result {
        let extents = maps.iter().filter(|map| !map.by_sector).filter_map(|map| map.extent);
        let shared = extents.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        for (map, level) in maps.iter_mut().zip(["VFS", "BLK"]) {
            let extent = if map.by_sector { map.extent } else { shared }.unwrap_or((0, 0));
            let shift = HeatMap::fitting_shift(map.shifts.1, extent);
            map.rescale((self.shift, shift));
            let (first, rows) = (extent.0 >> shift, (extent.1 >> shift) - (extent.0 >> shift) + 1);
            let offsets = labels(first << shift, rows as f64 * 2f64.powi(shift as i32), bytes);
            let title =
                format!("{level}: place in the {}", if map.by_sector { "device" } else { "file" });
            begin_chart(page, &title, &offsets, &self.time_labels())?;
            let (width, height) = (WIDTH / self.columns.len() as f64, HEIGHT / rows as f64);
            let max =
                map.cells.values().map(|counts| counts[0] + counts[1]).max().unwrap_or(1) as f64;
            let mut cells: Vec<_> = map.cells.iter().collect();
            cells.sort_unstable();
            for (&(column, row), &[reads, writes]) in cells {
                let class = if reads == 0 {
                    "write"
                } else if writes == 0 {
                    "read"
                } else {
                    "both"
                };
                let (x, y) = (
                    LEFT + width * column as f64,
                    TOP + HEIGHT - height * (row - first + 1) as f64,
                );
                let opacity = 0.35 + 0.65 * ((reads + writes) as f64).ln_1p() / max.ln_1p();
                write!(
                    page,
                    r#"<path class="{class}" opacity="{opacity:.1}" d="M{x:.1} {y:.1}h{width:.1}v{height:.1}h-{width:.1}"/>"#
                )?;
            }
            end_chart(page, &[("read", "read"), ("write", "write"), ("both", "both")])?;
        }
        Ok(())
    }
}

/// How many took how long.
pub(super) fn histogram(page: &mut String, latency: &Latency) -> Result {
    let used = |count: &u64| *count > 0;
    let (Some(first), Some(last)) =
        (latency.log2_buckets.iter().position(used), latency.log2_buckets.iter().rposition(used))
    else {
        return Ok(());
    };
    let (first, bars) = (first.max(1), (last + 1 - first).next_multiple_of(4));
    let max = latency.log2_buckets.iter().max().map_or(2, |max| max.next_multiple_of(2));
    let columns: Vec<_> =
        (0..=4).map(|quarter| duration(1 << (first - 1 + bars * quarter / 4))).collect();
    begin_chart(page, &latency.title(), &[0, max / 2, max].map(count), &columns)?;
    let (width, class) = (
        WIDTH / bars as f64,
        if ["read", "write"].contains(&latency.op) { latency.op } else { "both" },
    );
    for (index, &calls) in
        latency.log2_buckets[first..=last].iter().enumerate().filter(|bar| *bar.1 > 0)
    {
        let (x, height) =
            (LEFT + width * index as f64 + 1.0, (HEIGHT * calls as f64 / max as f64).max(1.0));
        write!(
            page,
            r#"<rect class="{class}" x="{x:.1}" y="{:.1}" width="{:.1}" height="{height:.1}"><title>{}</title></rect>"#,
            TOP + HEIGHT - height,
            width - 2.0,
            count(calls)
        )?;
    }
    end_chart(page, &[])
}
