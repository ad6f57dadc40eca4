//! The patterns that waste time or endanger data. `docs/analysis.md` gives each rule's thresholds.

mod contention;
mod habits;
mod handles;
mod hung;
mod repeats;
mod stale_offset;
mod totals;
mod writes;

use crate::{
    events::is_thinned,
    report::{Report, analyse},
};
use anyhow::Result;
use iotracer_display::{
    table::wrap,
    units::{bytes, duration},
};
use iotracer_trace::{
    Event, Field, Flags, Level, Names,
    input::{Input, Summary},
};
use serde::Serialize;
use std::{
    cmp::Reverse,
    io::{self, Write},
};

/// How many findings of one rule are told in text. JSON has them all.
pub(crate) const TOLD: usize = 3;
/// The most paths that a rule keeps a finding for, where one event can make one.
const MAX_FINDINGS: usize = 1 << 13;

/// One problem on one path.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The name of the rule that found it, such as `small-writes`.
    pub rule: &'static str,
    /// The file or device. It is empty if none is known.
    pub path: String,
    /// What happened, in a sentence or two.
    pub summary: String,
    /// The numbers behind it, by name.
    pub evidence: serde_json::Value,
    /// What the remedy would save.
    pub cost: Cost,
    /// The remedy.
    pub advice: &'static str,
}

/// An estimate of what a remedy would save.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Cost {
    #[serde(skip_serializing_if = "Option::is_none")]
    time_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    /// The bytes are not waste, but data that is or may be lost.
    data_at_risk: bool,
}

/// Everything that `diagnose` says. It serializes as `diagnose --json`.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// Why there may be more to find.
    pub caveats: Vec<String>,
}

/// A call, and what most rules want to know of it.
struct Call<'a> {
    event: &'a Event,
    names: &'a Names,
    /// The numbers of the file's identity and of its path.
    file: usize,
    path: usize,
    pid: u32,
    offset: u64,
    duration_ns: u64,
}

#[derive(Default)]
pub(crate) struct Rules {
    contention: contention::Contention,
    handles: handles::Handles,
    hung: hung::Hung,
    repeats: repeats::Repeats,
    stale_offsets: stale_offset::StaleOffsets,
    writes: writes::Writes,
}

impl Call<'_> {
    fn flags(&self) -> Flags {
        self.names.flags(self.event)
    }
}

impl Cost {
    /// A log has no durations, so there it is unknown.
    fn time(time_ns: u64) -> Self {
        Self { time_ns: Some(time_ns).filter(|&time_ns| time_ns > 0), ..Self::default() }
    }

    fn risk(bytes: u64) -> Self {
        Self { time_ns: None, bytes: Some(bytes), data_at_risk: true }
    }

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
    /// Such as `opens 12, writes 12`.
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

impl Rules {
    pub(crate) fn add(&mut self, event: &Event, names: &Names) {
        self.contention.add(event, names);
        self.hung.add(event, names);
        let path = event.get(Field::File).and_then(|name| names.path_number(name));
        let Some((file, path)) = names.identity(event).zip(path) else { return };
        if event.level == Level::Blk {
            self.writes.add_bio(file, event);
        } else if event.level == Level::Vfs {
            let pid =
                event.get(Field::Task).and_then(|n| names.thread(n)).map_or(0, |(pid, ..)| pid);
            let [offset, duration_ns] =
                [Field::Offset, Field::Duration].map(|f| event.get(f).unwrap_or(0));
            let call = Call { event, names, file, path, pid, offset, duration_ns };
            self.handles.add(&call);
            self.repeats.add(&call);
            self.stale_offsets.add(&call);
            self.writes.add(&call);
        }
    }

    pub(crate) fn finish(self, report: &Report, summary: &Summary) -> Diagnosis {
        let (names, mut caveats) = (&summary.names, summary.caveats());
        let forgot = [
            report.files.len() > report.single_files().count(),
            self.handles.has_evicted(),
            self.repeats.has_evicted(),
            self.stale_offsets.has_evicted(),
            self.writes.has_evicted(),
        ];
        if forgot.contains(&true) {
            caveats.push(
                "Folded: with so many files or processes the rules forgot the least active, and may \
                 miss findings on those. --path narrows the search."
                    .into(),
            );
        }
        let mut findings = totals::findings(report);
        findings.extend(self.contention.findings(names));
        findings.extend(self.handles.findings(names));
        findings.extend(self.repeats.findings(names));
        findings.extend(self.stale_offsets.findings(names));
        findings.extend(self.writes.findings(names));

        if is_thinned(summary.header.as_ref()) {
            // The others draw conclusions from what did not happen.
            let sound: &[_] = match &summary.header {
                None => &["small-writes", "repeated-sequence"],
                Some(_) => &[
                    "hung-io",
                    "read-modify-write",
                    "background-contention",
                    "uring-no-batching",
                    "uring-worker-storm",
                ],
            };
            findings.retain(|finding| sound.contains(&finding.rule));
            let what =
                if summary.header.is_none() { "A seven-field log" } else { "A thinned trace" };
            caveats.push(format!(
                "{what} lacks events that most rules need. Only these were tried: {}.",
                sound.join(", ")
            ));
        }
        findings.sort_by_cached_key(|f| {
            (Reverse((f.cost.data_at_risk, f.cost.time_ns, f.cost.bytes)), f.rule, f.path.clone())
        });
        // Several rings or groups of threads can lead to one path.
        let mut told = std::collections::BTreeSet::new();
        findings.retain(|finding| told.insert((finding.rule, finding.path.clone())));
        findings.splice(..0, self.hung.findings(names));
        Diagnosis { findings, caveats }
    }
}

impl Diagnosis {
    /// Reads all of `input`, and tries the rules on it.
    pub fn from_input(input: Input) -> Result<Self> {
        let mut rules = Rules::default();
        let (report, summary) = analyse(input, |event, names| rules.add(event, names))?;
        Ok(rules.finish(&report, &summary))
    }

    /// The first few findings of each rule, and with the last of them how many more there are.
    pub(crate) fn told(&self) -> Vec<(&Finding, usize)> {
        let mut counts = std::collections::BTreeMap::<_, (usize, usize)>::new();
        self.findings.iter().for_each(|finding| counts.entry(finding.rule).or_default().0 += 1);
        let told = self.findings.iter().filter_map(|finding| {
            let (all, seen) = counts.get_mut(finding.rule)?;
            *seen += 1;
            (*seen <= TOLD).then(|| (finding, if *seen == TOLD { *all - TOLD } else { 0 }))
        });
        told.collect()
    }

    /// Writes the caveats and the first findings of each rule, for a terminal.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.caveats.iter().try_for_each(|caveat| writeln!(out, "{}", wrap(caveat, "")))?;
        match self.findings.len() {
            0 => writeln!(out, "No findings.")?,
            1 => writeln!(out, "1 finding")?,
            count => writeln!(out, "{count} findings")?,
        }
        for (finding, more) in self.told() {
            writeln!(out, "\n{}: {}", finding.rule, finding.path)?;
            let (evidence, cost) = (finding.describe_evidence(), finding.cost.describe());
            for line in [
                &finding.summary,
                &format!("Evidence: {evidence}."),
                &format!("Cost: {cost}."),
                &format!("Remedy: {}", finding.advice),
            ] {
                writeln!(out, "{}", wrap(line, "  "))?;
            }
            if more > 0 {
                writeln!(out, "  There are {more} more like this; --json has them all.")?;
            }
        }
        Ok(())
    }
}
