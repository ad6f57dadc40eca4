//! The diagnosis in words, for the terminal and for the page.

use super::{Cost, Diagnosis, Finding};
use crate::events::describe_place;
use iotracer_display::{
    table::wrap,
    units::{bytes, duration},
};
use std::{
    collections::BTreeMap,
    io::{self, Write},
};

/// How many findings of one rule are listed. JSON has them all.
const MAX_LISTED: usize = 3;

impl Cost {
    /// Such as `about 12.0 ms`.
    pub(crate) fn describe(&self) -> String {
        match (self.time_ns.map(duration), self.bytes.map(bytes)) {
            (_, Some(size)) if self.data_at_risk => format!("{size} of data at risk"),
            (Some(time), Some(size)) => format!("about {time}, and {size} read for nothing"),
            (Some(time), None) => format!("about {time}"),
            (None, Some(size)) => format!("{size} read for nothing"),
            (None, None) => "unknown without durations".into(),
        }
    }
}

impl Finding {
    /// Such as `write < flush_log < main, at log.c:12`, if the trace has stacks.
    pub(crate) fn describe_place(&self) -> Option<String> {
        Some(describe_place(self.stack.as_ref()?, self.source.as_deref()))
    }

    /// Such as `opens 12; writes 12`.
    pub(crate) fn describe_evidence(&self) -> String {
        let describe = |(name, value): (&String, &serde_json::Value)| {
            let (name, value) = match (value.as_u64(), name.strip_suffix("_ns")) {
                (Some(time_ns), Some(name)) => (name, duration(time_ns)),
                (Some(size), None) if name.ends_with("bytes") => (&**name, bytes(size)),
                _ => (&**name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
            };
            format!("{} {value}", name.replace('_', " "))
        };
        self.evidence.as_object().into_iter().flatten().map(describe).collect::<Vec<_>>().join("; ")
    }
}

impl Diagnosis {
    /// The first few findings of each rule, and with the last of them how many are left out.
    pub(crate) fn listed(&self) -> Vec<(&Finding, usize)> {
        let mut counts = BTreeMap::<_, (usize, usize)>::new();
        self.findings.iter().for_each(|finding| counts.entry(finding.rule).or_default().0 += 1);
        let listed = self.findings.iter().filter_map(|finding| {
            let (all, seen) = counts.get_mut(finding.rule)?;
            *seen += 1;
            let left_out = if *seen == MAX_LISTED { *all - MAX_LISTED } else { 0 };
            (*seen <= MAX_LISTED).then_some((finding, left_out))
        });
        listed.collect()
    }

    /// Writes the caveats and the first findings of each rule, for a terminal.
    ///
    /// # Errors
    ///
    /// Fails if `out` does.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.caveats.iter().try_for_each(|caveat| writeln!(out, "{}", wrap(caveat, "")))?;
        match self.findings.len() {
            0 => writeln!(out, "No findings.")?,
            1 => writeln!(out, "1 finding")?,
            count => writeln!(out, "{count} findings")?,
        }
        for (finding, left_out) in self.listed() {
            writeln!(out, "\n{}: {}", finding.rule, finding.path)?;
            for line in [
                &finding.summary,
                &format!("Evidence: {}.", finding.describe_evidence()),
                &format!("Cost: {}.", finding.cost.describe()),
                &format!("Remedy: {}", finding.advice),
            ] {
                writeln!(out, "{}", wrap(line, "  "))?;
            }
            if let Some(place) = finding.describe_place() {
                writeln!(out, "{}", wrap(&format!("From: {place}."), "  "))?;
            }
            if left_out > 0 {
                writeln!(out, "  There are {left_out} more like this; --json has them all.")?;
            }
        }
        Ok(())
    }
}
