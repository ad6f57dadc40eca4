//! Where in their programs the calls on each path were made, so that a finding can name the line.

use super::{Finding, call::FileCall, rule::Blamed};
use crate::{
    bounded::{BoundedMap, Weight},
    events::{IoTotals, Span, path_text},
};
use iotracer_display::units::printable;
use iotracer_trace::{Names, Op, profile::CallSite};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct CallSites(BoundedMap<(usize, Op, CallSite), IoTotals>);

/// By path, as findings have it.
pub(super) struct Lines<'a>(FxHashMap<String, Vec<(Op, CallSite, IoTotals)>>, &'a Names);

impl Weight for IoTotals {
    fn weight(&self) -> u64 {
        self.time_ns
    }
}

impl CallSites {
    #[inline]
    pub(super) fn add(&mut self, call: &FileCall<'_>) {
        if let Some(site) = call.call_site() {
            let path = call.renamed_to().unwrap_or(call.path);
            self.0.entry((path, call.op, site)).add(0, Span::of(call).duration_ns());
        }
    }

    pub(super) fn finish(self, names: &Names) -> Lines<'_> {
        let mut by_path = FxHashMap::<_, Vec<_>>::default();
        for ((path, op, site), totals) in self.0.into_iter() {
            by_path.entry(path_text(path, names)).or_default().push((op, site, totals));
        }
        Lines(by_path, names)
    }
}

impl Lines<'_> {
    /// Gives a finding the stack and the line of the calls that it is about.
    pub(super) fn annotate(&self, mut finding: Finding, blamed: Blamed) -> Finding {
        let sites = self.0.get(&finding.path).into_iter().flatten();
        let chosen = match blamed {
            Blamed::NoCall => None,
            Blamed::Slowest => sites.max_by_key(|site| (site.2.time_ns, site.1)),
            Blamed::Commonest(ops) => {
                sites.filter(|site| ops.contains(&site.0)).max_by_key(|site| (site.2.count, site.1))
            }
        };
        if let Some(&(_, site, _)) = chosen {
            finding.stack = self.1.text_numbered(site.stack.0).map(printable);
            finding.source = site.source(self.1).map(printable);
        }
        finding
    }
}
