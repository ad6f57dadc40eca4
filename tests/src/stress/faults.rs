//! Allocations that fail, and those that are never freed. Only the debug kernel can inject the one
//! and find the other; elsewhere a small memory cgroup makes allocations fail.

use super::Run;
use crate::support::shell::sh;
use fastrand::Rng;
use std::{fs, os::unix::fs::FileExt, path::Path, sync::atomic::Ordering::Relaxed};

const FAIL_NTH: &str = "/proc/thread-self/fail-nth";
const LEAKS: &str = "/sys/kernel/debug/kmemleak";
const CGROUP: &str = "/sys/fs/cgroup/small";

fn can_inject() -> bool {
    Path::new(FAIL_NTH).exists()
}

pub(super) fn prepare() {
    if !can_inject() {
        sh!("echo +memory > /sys/fs/cgroup/cgroup.subtree_control; mkdir {CGROUP}");
        return;
    }
    // The kernel itself warns if it has no memory to turn its tracing of returns on, so that stays on.
    sh!("cd /sys/kernel/debug; echo scan=off > kmemleak
         for kind in failslab fail_page_alloc; do
             echo 0 > $kind/verbose; echo N > $kind/ignore-gfp-wait
         done
         echo 0 > fail_page_alloc/min-order
         cd /sys/kernel/tracing
         echo 'f:idle kernel_restart%return' > dynamic_events; echo 1 > events/fprobes/enable");
}

/// Does `work`, with its `nth` allocation failing if there is one. Also returns whether one failed.
pub(super) fn with_failure<T>(run: &Run, nth: Option<u32>, work: impl FnOnce() -> T) -> (T, bool) {
    let Some(nth) = nth.filter(|_| can_inject()) else { return (work(), false) };
    let control = fs::File::options().read(true).write(true).open(FAIL_NTH).unwrap();
    control.write_at(nth.to_string().as_bytes(), 0).unwrap();
    let (outcome, mut left) = (work(), [0; 16]);
    control.read_at(&mut left, 0).unwrap();
    while control.write_at(b"0", 0).is_err() {}
    let has_failed = left.starts_with(b"0\n");
    run.failed_allocations.fetch_add(has_failed.into(), Relaxed);
    (outcome, has_failed)
}

/// The start of a script in which memory may run out.
pub(super) fn scarcity(rng: &mut Rng) -> String {
    if can_inject() {
        format!("echo {} > /proc/self/fail-nth", rng.u32(500..6000))
    } else {
        format!("echo {}M > {CGROUP}/memory.max; echo $$ > {CGROUP}/cgroup.procs", rng.u32(4..60))
    }
}

pub(super) fn assert_no_leak() {
    if Path::new(LEAKS).exists() {
        // An object is reported once it is five seconds old and has not changed between two scans.
        sh!("sleep 6; echo scan > {LEAKS}; echo scan > {LEAKS}");
        let leaks = fs::read_to_string(LEAKS).unwrap();
        assert!(leaks.is_empty(), "kmemleak says:\n{leaks:.6000}");
    }
}
