//! `uring-worker-storm`: most of a ring's requests are punted to io-wq threads.

use crate::{
    diagnose::{Cost, Finding, rule::Rule},
    report::{Report, Ring},
};
use iotracer_display::units::percent;
use iotracer_trace::{Names, Route};
use serde_json::json;

const MIN_PUNTED: u64 = 100;
const MIN_WORKERS: u64 = 4;

#[derive(Default)]
pub(super) struct UringWorkerStorm;

impl Rule for UringWorkerStorm {
    const NAME: &str = "uring-worker-storm";
    const ADVICE: &str = "Do not set IOSQE_ASYNC, and use O_DIRECT on preallocated files so that \
        requests need not block. IORING_REGISTER_IOWQ_MAX_WORKERS limits the threads.";
    const RUNS_ON_THINNED_TRACE: bool = true;

    fn finish(self, report: &Report, _: &Names) -> impl Iterator<Item = Finding> {
        report.single_rings().filter_map(check)
    }
}

fn check(ring: &Ring) -> Option<Finding> {
    let (punted, workers) = (ring.routes.count(Route::Worker), ring.workers);
    if punted < MIN_PUNTED.max(ring.requests / 2) || workers < MIN_WORKERS {
        return None;
    }
    let share = percent(punted, ring.requests);
    Some(UringWorkerStorm::finding(
        ring.path.clone().unwrap_or_default(),
        format!("{} left {share} of its requests to {workers} worker threads.", ring.title()),
        json!({
            "ring": ring.ring,
            "requests": ring.requests,
            "on_workers": punted,
            "workers": workers,
        }),
        Cost::time(ring.worker_wait_ns),
    ))
}
