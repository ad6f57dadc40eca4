//! Refusing a recording that asks for too much, before anything is attached.

use crate::Plan;
use anyhow::{Result, ensure};
use iotracer_capture::{Geometry, available_memory};
use iotracer_common::tree::limits::WATCHES;
use iotracer_display::units::{bytes, count};

pub(crate) fn check_paths(paths: usize) -> Result<()> {
    let (paths, max) = (paths as u64, WATCHES as u64);
    ensure!(
        paths <= max,
        "cannot record {} paths, only {}; name a directory that they are in",
        count(paths),
        count(max)
    );
    Ok(())
}

/// Chooses the rings for `--buffer`. The kernel will hold `sets` of them.
pub(crate) fn choose_rings(plan: &Plan, sets: u64) -> Result<Geometry> {
    let cpus = Geometry::new(None)?.rings as u64;
    let buffer =
        plan.buffer.or(plan.buffer_per_cpu.map(|bytes| (bytes * cpus.min(16)).max(cpus << 20)));
    let geometry = Geometry::new(buffer)?;
    let rings = geometry.rings as u64;
    let [_, largest] = Geometry::RING_BYTES;
    ensure!(
        buffer.is_none_or(|buffer| buffer <= rings * largest),
        "--buffer can be at most {} here, which is {} for each CPU",
        bytes(rings * largest),
        bytes(largest)
    );
    // The kernel cannot swap them out, and would rather end other processes than refuse eBPF's.
    let wanted = sets * rings * geometry.ring_bytes() as u64;
    let available = available_memory().map_or(u64::MAX, |bytes| bytes as u64);
    ensure!(
        wanted <= available / 2,
        "the kernel's buffers would take {}, over half of the {} available; lower --buffer",
        bytes(wanted),
        bytes(available)
    );
    Ok(geometry)
}
