//! The one failure after which a test is run again: the kernel skipped a hook.
//!
//! While an eBPF program is interrupted or preempted, the kernel skips it on that CPU. The backend
//! cannot prevent that, only count it. Any other loss is the product's, and fails the test.

use std::{
    fs,
    panic::{self, AssertUnwindSafe},
    sync::{Mutex, PoisonError},
};

/// How often one test, or one part of it, is run again.
const MAX_RETRIES: usize = 7;
/// How the message begins of a failure that is down to skipped hooks.
const SKIPPED: &str = "the kernel skipped a hook";

/// The running test, and how often it may be run again.
static RUNNING: Mutex<(String, usize)> = Mutex::new((String::new(), 0));
/// The name of a test for each time that it was run again.
static RETRIED: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// What [`recursion_misses`] gave when this run of the test began.
static MISSES_BEFORE: Mutex<(String, u64)> = Mutex::new((String::new(), 0));

/// Runs `test` after `prepare`, and both again if it `uses_bpf` and fails for a skipped hook.
pub(super) fn run(name: &str, uses_bpf: bool, prepare: impl Fn(), test: impl Fn()) {
    *RUNNING.lock().unwrap() = (name.into(), if uses_bpf { MAX_RETRIES } else { 0 });
    part(|| {
        prepare();
        *MISSES_BEFORE.lock().unwrap() = recursion_misses();
        test();
    });
}

/// Runs a part of a test that can be run again on its own. A short part is less likely to meet a
/// skip than the whole test is.
pub(crate) fn part(work: impl Fn()) {
    for retries in 0.. {
        let Err(failure) = panic::catch_unwind(AssertUnwindSafe(&work)) else { return };
        let is_skip = failure.downcast_ref::<String>().is_some_and(|m| m.starts_with(SKIPPED));
        let (name, max_retries) = RUNNING.lock().unwrap().clone();
        if !is_skip || retries >= max_retries {
            // The test around this part fails with it.
            RUNNING.lock().unwrap().1 = 0;
            panic::resume_unwind(failure);
        }
        print!("again, ");
        RETRIED.lock().unwrap().push(name);
        *MISSES_BEFORE.lock().unwrap() = recursion_misses();
    }
}

/// Fails a test that needs every event. `only_skipped` lets it be run again.
#[track_caller]
pub(crate) fn fail_for_loss(only_skipped: bool, losses: &str) -> ! {
    panic!("{}: {losses}", if only_skipped { SKIPPED } else { "events were lost" })
}

/// The eBPF server's pid, and how often the kernel says that it has skipped that one's programs.
fn recursion_misses() -> (String, u64) {
    let pid = fs::read_to_string("/run/iotracer.pid").unwrap_or_default().trim().to_owned();
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let misses = descriptors.filter_map(|descriptor| {
        let info = fs::read_to_string(descriptor.path()).ok()?;
        let count = info.lines().find_map(|line| line.strip_prefix("recursion_misses:"))?;
        Some(count.trim().parse::<u64>().unwrap())
    });
    let misses = misses.sum();
    (pid, misses)
}

/// How often the kernel has skipped a program of the eBPF server since the running test began.
pub(crate) fn server_skips() -> u64 {
    let (pid, misses) = recursion_misses();
    let before = MISSES_BEFORE.lock().unwrap_or_else(PoisonError::into_inner);
    if before.0 == pid { misses.saturating_sub(before.1) } else { misses }
}

/// The line for the suite's summary.
pub(crate) fn summary() -> String {
    let retried = RETRIED.lock().unwrap();
    let tests = retried.chunk_by(String::eq).map(|same| format!(", {} {}", same[0], same.len()));
    format!("retries after a skipped hook: {}{}", retried.len(), tests.collect::<String>())
}
