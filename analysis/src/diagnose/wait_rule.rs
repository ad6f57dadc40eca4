//! The rules about waits, which differ only in which waits they count.

use super::{
    Cost, Finding,
    call::FileCall,
    rule::{Blamed, Rule},
};
use crate::{
    bounded::{BoundedMap, Weight},
    events::{Span, path_text},
    report::Report,
    waits::{Blame, Culprit, phrase},
};
use iotracer_display::units::{duration, percent};
use iotracer_trace::{Names, View, Wait, WaitKind};
use serde_json::json;
use std::{collections::BTreeMap, marker::PhantomData};

/// The calls on a path must have waited so long, and this part of their time.
const MIN_WAITED_NS: u64 = 100_000_000;
const MIN_SHARE: u64 = 5;
/// A path's waits with further culprits count only towards its total.
const MAX_CAUSES: usize = 32;

/// A cause of waits.
pub(super) trait WaitPattern {
    /// [`Rule::NAME`].
    const NAME: &str;
    /// [`Rule::ADVICE`].
    const ADVICE: &str;

    fn matches(wait: Wait<'_>) -> bool;
}

pub(super) struct WaitRule<P> {
    by_path: BoundedMap<usize, Waited>,
    pattern: PhantomData<P>,
}

#[derive(Default)]
struct Waited {
    in_calls_ns: u64,
    waits: u64,
    time_ns: u64,
    causes: BTreeMap<(WaitKind, Culprit), Blame>,
}

impl Weight for Waited {
    fn weight(&self) -> u64 {
        self.time_ns
    }
}

impl<P> Default for WaitRule<P> {
    fn default() -> Self {
        Self { by_path: BoundedMap::default(), pattern: PhantomData }
    }
}

impl<P: WaitPattern> WaitRule<P> {
    #[inline(never)]
    fn add_wait(&mut self, wait: Wait<'_>) {
        let Some(path) = wait.path_number().filter(|_| P::matches(wait)) else { return };
        let (waited, key) = (self.by_path.entry(path), (wait.kind(), Culprit::of(wait)));
        waited.waits += 1;
        waited.time_ns = waited.time_ns.saturating_add(Span::of(&wait).duration_ns());
        if waited.causes.len() < MAX_CAUSES || waited.causes.contains_key(&key) {
            waited.causes.entry(key).or_default().add(wait);
        }
    }

    fn check(path: usize, waited: &Waited, names: &Names) -> Option<Finding> {
        let &Waited { waits, time_ns, .. } = waited;
        let in_calls_ns = waited.in_calls_ns.max(time_ns);
        if time_ns < MIN_WAITED_NS || time_ns < in_calls_ns / MIN_SHARE {
            return None;
        }
        let ((kind, culprit), blame) = waited.causes.iter().max_by_key(|cause| cause.1.time_ns)?;
        let summary = format!(
            "Its calls lost {}, {} of their time. The longest of the main kind of wait took {} {}{}.",
            duration(time_ns),
            percent(time_ns, in_calls_ns),
            duration(blame.max_ns),
            phrase(*kind),
            blame.clause(*kind, culprit)
        );
        let mut evidence =
            json!({ "waits": waits, "waited_ns": time_ns, "in_calls_ns": in_calls_ns });
        if let Some(blocker) = &blame.blocker {
            (evidence["blocker_pid"], evidence["blocker_comm"]) =
                (json!(blocker.pid), json!(blocker.comm));
            blocker.path.iter().for_each(|path| evidence["blocker_path"] = json!(path));
        }
        culprit.limit().into_iter().for_each(|limit| evidence["limit"] = json!(limit));
        Some(Self::finding(path_text(path, names), summary, evidence, Cost::time(time_ns)))
    }
}

impl<P: WaitPattern> Rule for WaitRule<P> {
    const NAME: &str = P::NAME;
    const ADVICE: &str = P::ADVICE;
    const RUNS_ON_THINNED_TRACE: bool = true;
    const NEEDS_WAITS: bool = true;
    const BLAMES: Blamed = Blamed::Slowest;

    #[inline]
    fn on_event(&mut self, event: View<'_>) {
        if let Some(wait) = event.as_wait() {
            self.add_wait(wait);
        }
    }

    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        if call.cpu_ns().is_some() {
            let waited = self.by_path.entry(call.path);
            waited.in_calls_ns = waited.in_calls_ns.saturating_add(call.duration_ns);
        }
    }

    fn has_evicted(&self) -> bool {
        self.by_path.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        self.by_path.into_iter().filter_map(|(path, waited)| Self::check(path, &waited, names))
    }
}
