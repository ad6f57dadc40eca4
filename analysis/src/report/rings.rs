//! How each io_uring is used.

use iotracer_display::units::printable;
use iotracer_trace::{Event, Field, Names, Route};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Default, Serialize)]
pub(crate) struct Ring {
    pub ring: u64,
    pub pid: u32,
    pub comm: String,
    /// The first file that it was used on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub requests: u64,
    pub routes: BTreeMap<&'static str, u64>,
    /// A kernel thread takes its requests, without system calls.
    pub polled: bool,
    /// The calls, or that thread's rounds, that submitted anything.
    pub batches: u64,
    pub submitted: u64,
    pub largest_batch: u64,
    pub workers: u64,
    /// The time of the calls that submitted anything.
    #[serde(skip)]
    pub submitting_ns: u64,
    /// The time that requests waited for a worker.
    pub worker_wait_ns: u64,
    #[serde(skip)]
    worker_ids: FxHashSet<u32>,
}

#[derive(Default)]
pub(super) struct Rings(BTreeMap<u64, Ring>);

impl Ring {
    pub(crate) fn on(&self, route: Route) -> u64 {
        self.routes.get(route.name()).copied().unwrap_or(0)
    }

    pub(crate) fn mean_batch(&self) -> f64 {
        self.submitted as f64 / self.batches.max(1) as f64
    }
}

impl Rings {
    /// `parent_ns` is when the event's parent began.
    pub(super) fn add(&mut self, event: &Event, names: &Names, parent_ns: Option<u64>) {
        let Some(number) = event.get(Field::Ring) else { return };
        let (ring, task) = (self.0.entry(number).or_default(), names.task(event));
        if let Some(route) = event.route() {
            if ring.requests == 0 {
                (ring.pid, ring.comm) =
                    task.map_or_else(Default::default, |task| (task.pid, printable(&task.comm)));
            }
            if ring.path.is_none() {
                ring.path = names.file(event).map(|file| printable(&file.path));
            }
            ring.requests += 1;
            *ring.routes.entry(route.name()).or_default() += 1;
            return;
        }
        match (names.op(event), event.get(Field::Count)) {
            (name @ (b"io_uring_enter" | b"sq_poll"), Some(count @ 1..)) => {
                ring.polled |= name == b"sq_poll";
                (ring.batches, ring.submitted) =
                    (ring.batches + 1, ring.submitted.saturating_add(count));
                ring.largest_batch = ring.largest_batch.max(count);
                ring.submitting_ns =
                    ring.submitting_ns.saturating_add(event.get(Field::Duration).unwrap_or(0));
            }
            (b"work", _) => {
                ring.worker_ids.extend(task.map(|task| task.tid));
                let waited_ns = event.time_ns.saturating_sub(parent_ns.unwrap_or(u64::MAX));
                ring.worker_wait_ns = ring.worker_wait_ns.saturating_add(waited_ns);
            }
            _ => {}
        }
    }

    pub(super) fn finish(self) -> Vec<Ring> {
        let used = self.0.into_iter().filter(|(_, ring)| ring.requests > 0);
        used.map(|(number, ring)| Ring {
            ring: number,
            workers: ring.worker_ids.len() as u64,
            ..ring
        })
        .collect()
    }
}
