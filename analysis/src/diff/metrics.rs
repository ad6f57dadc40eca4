//! The figures that are compared, and how much each must change to be worth a line.

use crate::report::{Report, usage::Tally};
use iotracer_display::units::{bytes, count, duration};
use iotracer_trace::{Level, WaitKind};
use serde::{Serialize, Serializer};

/// The 99th percentile of fewer calls is that of one or two.
const MIN_TAIL_CALLS: u64 = 300;

/// What a figure measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    /// This and the next are the program's own doing, and hardly vary.
    Calls,
    CallBytes,
    /// These three depend on when the kernel writes back and commits.
    Bios,
    BioBytes,
    Ratio,
    /// These two depend on all else that the machine does.
    Time,
    Percentile,
}

/// One figure of both runs.
#[derive(Clone, Serialize)]
pub(crate) struct Change {
    #[serde(skip)]
    pub metric: String,
    #[serde(skip)]
    unit: Unit,
    /// It rests on enough calls to mean anything.
    #[serde(skip)]
    is_sound: bool,
    #[serde(serialize_with = "number")]
    pub old: f64,
    #[serde(serialize_with = "number")]
    pub new: f64,
}

type Figure = (&'static str, Unit, fn(&Tally) -> u64);

/// Those of any row.
const FIGURES: [Figure; 17] = [
    ("calls", Unit::Calls, |it| it.usage.calls),
    ("reads", Unit::Calls, |it| it.vfs.reads.operations),
    ("writes", Unit::Calls, |it| it.vfs.writes.operations),
    ("syncs", Unit::Calls, |it| it.syncs),
    ("opens", Unit::Calls, |it| it.usage.opens),
    ("creations", Unit::Calls, |it| it.usage.creations),
    ("deletions", Unit::Calls, |it| it.usage.deletions),
    ("read_bytes", Unit::CallBytes, |it| it.vfs.reads.bytes),
    ("write_bytes", Unit::CallBytes, |it| it.vfs.writes.bytes),
    ("blk_reads", Unit::Bios, |it| it.blk.reads.operations),
    ("blk_writes", Unit::Bios, |it| it.blk.writes.operations),
    ("blk_read_bytes", Unit::BioBytes, |it| it.blk.reads.bytes),
    ("blk_write_bytes", Unit::BioBytes, |it| it.blk.writes.bytes),
    ("journal_bytes", Unit::BioBytes, |it| it.usage.journal_bytes),
    ("flushes", Unit::Bios, |it| it.usage.flushes),
    ("time_ns", Unit::Time, |it| it.usage.time_ns),
    ("p99_ns", Unit::Percentile, |it| it.usage.durations.p99_ns()),
];
/// Those of them that a seven-field log has.
const OF_LOGS: [&str; 8] = [
    "reads",
    "writes",
    "read_bytes",
    "write_bytes",
    "blk_reads",
    "blk_writes",
    "blk_read_bytes",
    "blk_write_bytes",
];
const AMPLIFICATIONS: [&str; 2] = ["read_amplification", "write_amplification"];

/// A whole number is written without a point.
fn number<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if value.fract() == 0.0 {
        serializer.serialize_u64(*value as u64)
    } else {
        serializer.serialize_f64(*value)
    }
}

fn wait_metric(kind: WaitKind) -> String {
    format!("wait_{}_ns", kind.name().replace('-', "_"))
}

/// The names of all totals.
pub(super) fn names() -> impl Iterator<Item = String> {
    let fixed = FIGURES.iter().map(|figure| figure.0).chain(AMPLIFICATIONS);
    fixed.map(String::from).chain(WaitKind::ALL.map(wait_metric))
}

impl Unit {
    /// The least factor, and the least difference, that is more than two runs of one workload differ by.
    fn noise(self) -> (f64, f64) {
        match self {
            Self::Calls => (1.05, 5.0),
            Self::CallBytes => (1.05, 16_384.0),
            Self::Bios => (1.5, 64.0),
            Self::BioBytes => (1.5, 1_048_576.0),
            Self::Ratio => (1.5, 0.5),
            Self::Time => (3.0, 250e6),
            Self::Percentile => (5.0, 20e6),
        }
    }
}

impl Change {
    fn new(metric: &str, unit: Unit, [old, new]: [f64; 2]) -> Self {
        Self { metric: metric.into(), unit, is_sound: true, old, new }
    }

    /// How many times its unit's least difference it is, or 0 if it may be noise.
    pub(super) fn size(&self) -> f64 {
        let ((factor, least), difference) = (self.unit.noise(), (self.new - self.old).abs());
        let is_noise =
            self.old.max(self.new) < factor * self.old.min(self.new) || difference < least;
        if is_noise || !self.is_sound { 0.0 } else { difference / least }
    }

    /// The larger figure over the smaller.
    pub(super) fn factor(&self) -> f64 {
        self.old.max(self.new) / self.old.min(self.new)
    }

    pub(super) fn show(&self, value: f64) -> String {
        match self.unit {
            Unit::Calls | Unit::Bios => count(value as u64),
            Unit::CallBytes | Unit::BioBytes => bytes(value as u64),
            Unit::Time | Unit::Percentile => duration(value as u64),
            Unit::Ratio => format!("{value:.2}"),
        }
    }

    /// Such as `+25%`.
    pub(super) fn relative(&self) -> String {
        if self.old == 0.0 {
            "new".into()
        } else {
            format!("{:+.0}%", (self.new / self.old - 1.0) * 100.0)
        }
    }
}

/// The figures of a row in both runs. `has_log` says that one of those is a seven-field log.
pub(super) fn of_rows(rows: &[Tally; 2], has_log: bool) -> Vec<Change> {
    let known = FIGURES.iter().filter(|figure| !has_log || OF_LOGS.contains(&figure.0));
    let has_tail = rows.iter().all(|row| row.usage.calls >= MIN_TAIL_CALLS);
    let compare = |&(name, unit, of): &Figure| Change {
        is_sound: has_tail || unit != Unit::Percentile,
        ..Change::new(name, unit, rows.each_ref().map(|it| of(it) as f64))
    };
    known.map(compare).collect()
}

fn total(report: &Report) -> Tally {
    let (mut all, mut files) = (Tally::default(), Tally::default());
    report.commands.iter().for_each(|row| all.merge(&row.tally));
    report.extensions.iter().for_each(|row| files.merge(&row.tally));
    (all.vfs, all.blk) = (files.vfs, files.blk);
    // A call that moves nothing, as at the end of a file, is a call all the same.
    for row in report.latency.iter().filter(|row| row.level == Level::Vfs.name()) {
        match row.op {
            "read" => all.vfs.reads.operations = all.vfs.reads.operations.max(row.count),
            "write" => all.vfs.writes.operations = all.vfs.writes.operations.max(row.count),
            _ => {}
        }
    }
    all
}

/// The totals that both runs have.
pub(super) fn of_runs(reports: [&Report; 2], has_log: bool) -> Vec<Change> {
    let mut changes = of_rows(&reports.map(total), has_log);
    let [old, new] = reports.map(|report| report.amplification.ratios());
    for (name, (old, new)) in AMPLIFICATIONS.into_iter().zip(old.into_iter().zip(new)) {
        changes.extend(old.zip(new).map(|ratios| Change::new(name, Unit::Ratio, ratios.into())));
    }
    if let [Some(old), Some(new)] = reports.map(|report| report.waits.as_ref()) {
        for kind in WaitKind::ALL {
            let times = [old, new].map(|rows| {
                rows.iter()
                    .filter(|row| row.kind == kind.name())
                    .map(|row| row.time_ns as f64)
                    .sum()
            });
            changes.push(Change::new(&wait_metric(kind), Unit::Time, times));
        }
    }
    changes
}
