//! The diagnosis and its findings, as they serialize.

use serde::Serialize;

/// What the rules found in an input. It serializes as `diagnose --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Hung I/O first, then data at risk, then what wastes the most time.
    pub findings: Vec<Finding>,
    /// Why there may be more to find, each a sentence.
    pub caveats: Vec<String>,
}

/// One problem on one path.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The name of the rule that found it, such as `small-writes`.
    pub rule: &'static str,
    /// The file or device. It is empty if none is known.
    pub path: String,
    /// What happened, in a sentence or two.
    pub summary: String,
    /// The figures behind it, as an object.
    pub evidence: serde_json::Value,
    /// What the remedy would save.
    pub cost: Cost,
    /// The remedy.
    pub advice: &'static str,
    /// The functions that made the calls, outermost first and joined by `;`, if the trace has stacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
    /// Their `file:line`, if the program has debug information.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// An estimate of what a remedy would save.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// The time that is wasted, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ns: Option<u64>,
    /// The bytes that were read needlessly, or that are at risk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The bytes are not waste, but data that is or may be lost.
    pub data_at_risk: bool,
}

impl Cost {
    /// A time of 0 is unknown, as in a log, which has no durations.
    pub(super) fn time(time_ns: u64) -> Self {
        Self { time_ns: (time_ns > 0).then_some(time_ns), ..Self::default() }
    }

    pub(crate) fn at_risk(bytes: u64) -> Self {
        Self { time_ns: None, bytes: Some(bytes), data_at_risk: true }
    }
}
