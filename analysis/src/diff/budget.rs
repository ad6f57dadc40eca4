//! A limit on how much a total may grow.

use super::metrics::{self, Change};
use iotracer_display::units::printable;
use serde::Serialize;
use std::str::FromStr;

/// How much a total may grow. It parses from `METRIC=+N%`.
#[derive(Clone, Debug, Serialize)]
pub struct Budget {
    pub(super) metric: String,
    /// Below 0, the total must fall by so much.
    percent: f64,
}

/// How a run has done against a budget.
#[derive(Serialize)]
pub(super) struct Verdict {
    #[serde(flatten)]
    budget: Budget,
    #[serde(flatten)]
    change: Change,
    pub exceeded: bool,
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "expected METRIC=+N%, such as syncs=+10%";
        let (metric, limit) = text.split_once('=').ok_or(form)?;
        let percent =
            limit.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let percent =
            percent.filter(|percent| percent.is_finite() && *percent >= -100.0).ok_or(form)?;
        match metrics::names().find(|name| name == metric.trim()) {
            Some(metric) => Ok(Self { metric, percent }),
            None => {
                let known = metrics::names().collect::<Vec<_>>().join(", ");
                Err(format!(
                    "there is no metric {}; there are {known}",
                    printable(metric.as_bytes())
                ))
            }
        }
    }
}

impl Verdict {
    pub(super) fn new(budget: &Budget, change: &Change) -> Self {
        let exceeded = change.new * 100.0 > change.old * (100.0 + budget.percent);
        Self { budget: budget.clone(), change: change.clone(), exceeded }
    }

    pub(super) fn describe(&self) -> String {
        let Self { budget: Budget { metric, percent }, change, exceeded } = self;
        let (old, new) = (change.show(change.old), change.show(change.new));
        let verdict = if *exceeded { "Over budget" } else { "Within budget" };
        format!("{verdict}: {metric} went from {old} to {new}, and {percent:+}% is allowed.")
    }
}
