//! The clock of the records.

use nix::time::{ClockId, clock_gettime};
use std::{fs, path::Path, sync::LazyLock, time::Duration};

/// `CLOCK_MONOTONIC` outside any time namespace, which is the clock of the records.
pub fn monotonic_ns() -> u64 {
    static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| time_namespace_offset_ns().unwrap_or(0));
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
    (now.as_nanos() as u64).wrapping_sub_signed(*OFFSET_NS)
}

/// How far this process's monotonic clock is ahead of the kernel's.
fn time_namespace_offset_ns() -> Option<i64> {
    // The offsets are those of the namespace that children would be in.
    let namespace = |name| fs::read_link(Path::new("/proc/self/ns").join(name)).ok();
    (namespace("time")? == namespace("time_for_children")?).then_some(())?;
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    numbers.next()??.checked_mul(1_000_000_000)?.checked_add(numbers.next()??)
}
