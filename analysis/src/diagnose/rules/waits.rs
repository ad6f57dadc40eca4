//! The causes of waits that are findings once they take much of a file's time.

use crate::{diagnose::wait_rule::WaitPattern, waits::advice};
use iotracer_trace::{
    Wait,
    WaitKind::{Device, Dirty, InodeLock, Journal, Other, Page, Queue, Runqueue, Throttle},
};

/// Another process's traffic fills the device or the journal.
pub(super) struct NoisyNeighbour;

impl WaitPattern for NoisyNeighbour {
    const NAME: &str = "noisy-neighbour";
    const ADVICE: &str = "Limit that process with its cgroup's io.max or io.weight, run it at another \
        time, or give it a filesystem on another disk.";

    fn matches(wait: Wait<'_>) -> bool {
        matches!(wait.kind(), Device | Queue | Journal | Page) && wait.blocker().is_some()
    }
}

/// Calls wait for an inode's lock, or for another one whose holder is known.
pub(super) struct LockContention;

impl WaitPattern for LockContention {
    const NAME: &str = "lock-contention";
    const ADVICE: &str = advice(InodeLock);

    fn matches(wait: Wait<'_>) -> bool {
        wait.kind() == InodeLock || (wait.kind() == Other && wait.blocker().is_some())
    }
}

/// Writers are paused because too much is dirty.
pub(super) struct DirtyThrottling;

impl WaitPattern for DirtyThrottling {
    const NAME: &str = "dirty-throttling";
    const ADVICE: &str = advice(Dirty);

    fn matches(wait: Wait<'_>) -> bool {
        wait.kind() == Dirty
    }
}

/// A cgroup's limit on I/O or on CPU time holds calls back.
pub(super) struct CgroupThrottling;

impl WaitPattern for CgroupThrottling {
    const NAME: &str = "cgroup-throttling";
    const ADVICE: &str = "Raise the cgroup's limit, or move the process out of that cgroup.";

    fn matches(wait: Wait<'_>) -> bool {
        wait.kind() == Throttle || wait.limit().is_some()
    }
}

/// Calls could go on, and get no CPU.
pub(super) struct CpuStarvation;

impl WaitPattern for CpuStarvation {
    const NAME: &str = "cpu-starvation";
    const ADVICE: &str = advice(Runqueue);

    fn matches(wait: Wait<'_>) -> bool {
        wait.kind() == Runqueue && wait.limit().is_none()
    }
}
