//! What calls have waited for: by kind for each call, and by culprit for all.

use crate::{
    events::Span,
    waits::{Blame, Blocker, ByKind, Culprit},
};
use iotracer_trace::{Wait, WaitKind};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

/// Waits with further culprits count as having none.
const MAX_CAUSES: usize = 1 << 12;

/// The waits of one call, or of all calls by one operation.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct WaitTimes {
    #[serde(skip_serializing_if = "ByKind::is_empty")]
    pub waits: ByKind,
    /// The part of those during which none of the call's bios was in flight.
    #[serde(skip_serializing_if = "ByKind::is_empty")]
    pub above_waits: ByKind,
}

/// Adds up the waits of one call, as they and its bios come in order of their start.
pub(super) struct CallWaits {
    pub times: WaitTimes,
    /// What has not been looked at of the last wait.
    rest: (WaitKind, Span),
}

/// A row of the table of waits.
#[derive(Serialize)]
pub(crate) struct WaitRow {
    pub kind: &'static str,
    pub count: u64,
    pub time_ns: u64,
    pub max_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
}

#[derive(Default)]
pub(super) struct Causes(FxHashMap<(WaitKind, Culprit), Blame>);

impl WaitTimes {
    pub(super) fn merge(&mut self, other: &Self) {
        self.waits.merge(&other.waits);
        self.above_waits.merge(&other.above_waits);
    }
}

impl Default for CallWaits {
    fn default() -> Self {
        Self {
            times: WaitTimes::default(),
            rest: (WaitKind::Other, Span { start_ns: 0, end_ns: 0 }),
        }
    }
}

impl CallWaits {
    /// Looks at the last wait up to `now_ns`. The bios from before then end by `busy_until_ns`.
    pub(super) fn settle(&mut self, now_ns: u64, busy_until_ns: u64) {
        let (kind, Span { start_ns, end_ns }) = &mut self.rest;
        let idle_ns = now_ns.min(*end_ns).saturating_sub(busy_until_ns.max(*start_ns));
        self.times.above_waits.add(*kind, idle_ns);
        *start_ns = now_ns.max(*start_ns);
    }

    pub(super) fn add(&mut self, wait: Wait<'_>, busy_until_ns: u64) {
        self.settle(wait.time_ns, busy_until_ns);
        self.rest = (wait.kind(), Span::of(&wait));
        self.times.waits.add(self.rest.0, self.rest.1.duration_ns());
    }
}

impl Causes {
    pub(super) fn add(&mut self, wait: Wait<'_>) {
        let mut key = (wait.kind(), Culprit::of(wait));
        if self.0.len() >= MAX_CAUSES && !self.0.contains_key(&key) {
            key.1 = Culprit::Nobody;
        }
        self.0.entry(key).or_default().add(wait);
    }

    /// The longest first.
    pub(super) fn finish(self) -> Vec<WaitRow> {
        let mut all = Vec::from_iter(self.0);
        all.sort_by(|(one, a), (other, b)| {
            (Reverse(a.time_ns), one).cmp(&(Reverse(b.time_ns), other))
        });
        let row = |((kind, culprit), blame): ((WaitKind, Culprit), Blame)| WaitRow {
            kind: kind.name(),
            count: blame.count,
            time_ns: blame.time_ns,
            max_ns: blame.max_ns,
            blocker: blame.blocker.filter(|_| culprit != Culprit::Nobody),
            limit: culprit.limit(),
            function: culprit.function(),
        };
        all.into_iter().map(row).collect()
    }
}
