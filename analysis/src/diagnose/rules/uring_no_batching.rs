//! `uring-no-batching`: a ring takes a system call for nearly each request.

use crate::{
    diagnose::{
        Cost, Finding,
        rule::{Blamed, Rule},
    },
    report::{Report, Ring},
};
use iotracer_display::units::count;
use iotracer_trace::{Names, Op};
use serde_json::json;

const MIN_CALLS: u64 = 100;
/// A mean of so many requests for each call counts as batching.
const BATCHED_MEAN: f64 = 1.5;

#[derive(Default)]
pub(super) struct UringNoBatching;

impl Rule for UringNoBatching {
    const NAME: &str = "uring-no-batching";
    const ADVICE: &str = "Queue all the requests that are ready before calling io_uring_enter, or \
        use IORING_SETUP_SQPOLL. The cost is all the time in those calls, so an upper bound.";
    const BLAMES: Blamed = Blamed::Commonest(&[Op::Read, Op::Write]);
    const RUNS_ON_THINNED_TRACE: bool = true;

    fn finish(self, report: &Report, _: &Names) -> impl Iterator<Item = Finding> {
        report.single_rings().filter_map(check)
    }
}

fn check(ring: &Ring) -> Option<Finding> {
    if ring.polled || ring.batches < MIN_CALLS || ring.mean_batch() >= BATCHED_MEAN {
        return None;
    }
    let (calls, requests) = (count(ring.batches), count(ring.submitted));
    Some(UringNoBatching::finding(
        ring.path.clone().unwrap_or_default(),
        format!("{} took {calls} system calls to submit {requests} requests.", ring.title()),
        json!({ "ring": ring.ring, "calls": ring.batches, "requests": ring.submitted }),
        Cost::time(ring.submitting_ns),
    ))
}
