//! How each io_uring is used.

use crate::{
    bounded::{BoundedMap, Weight},
    events::path_text,
};
use iotracer_display::units::printable;
use iotracer_trace::{QueueFill, Route, UringRequest};
use rustc_hash::FxHashSet;
use serde::{Serialize, Serializer};
use std::{
    collections::BTreeMap,
    ops::{Not, RangeInclusive},
};

#[derive(Default)]
pub(super) struct Rings {
    by_number: BoundedMap<u64, Ring>,
    /// The sum of the rows that were evicted.
    folded: Ring,
}

#[derive(Default, Serialize)]
pub(crate) struct Ring {
    pub ring: u64,
    /// The process and the thread that submitted its first request.
    pub pid: u32,
    pub comm: String,
    /// The first file that it was used on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub requests: u64,
    pub routes: Routes,
    /// An SQPOLL thread takes its requests, without system calls.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submission_queue: Option<Queue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_queue: Option<Queue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reaped: Option<Reaped>,
    /// It is the sum of minor rings.
    #[serde(skip_serializing_if = "Not::not")]
    pub folded: bool,
    #[serde(skip)]
    worker_tids: FxHashSet<u32>,
}

/// How full a queue was, each time that a request passed through it.
#[derive(Default, Serialize)]
pub(crate) struct Queue {
    /// Its size, or the largest that it had.
    pub entries: u64,
    pub mean_depth: f64,
    pub max_depth: u64,
    #[serde(skip)]
    samples: u64,
}

/// The results that were seen to be taken, and the bounds of the time that they lay there in all.
#[derive(Default, Serialize)]
pub(crate) struct Reaped {
    pub results: u64,
    pub in_ring_min_ns: u64,
    pub in_ring_max_ns: u64,
}

impl Queue {
    fn add(&mut self, QueueFill { depth, entries }: QueueFill) {
        self.samples += 1;
        self.mean_depth += (depth as f64 - self.mean_depth) / self.samples as f64;
        (self.entries, self.max_depth) = (self.entries.max(entries), self.max_depth.max(depth));
    }
}

impl Reaped {
    fn add(&mut self, in_ring_ns: RangeInclusive<u64>) {
        self.results += 1;
        self.in_ring_min_ns = self.in_ring_min_ns.saturating_add(*in_ring_ns.start());
        self.in_ring_max_ns = self.in_ring_max_ns.saturating_add(*in_ring_ns.end());
    }
}

/// How many requests took each [`Route`].
#[derive(Default)]
pub(crate) struct Routes([u64; Route::ALL.len()]);

impl Routes {
    pub(crate) fn count(&self, route: Route) -> u64 {
        self.0[route as usize]
    }
}

impl Serialize for Routes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let taken = Route::ALL.into_iter().filter(|&route| self.count(route) > 0);
        let by_name: BTreeMap<_, _> =
            taken.map(|route| (route.name(), self.count(route))).collect();
        by_name.serialize(serializer)
    }
}

impl Weight for Ring {
    fn weight(&self) -> u64 {
        self.requests
    }
}

impl Ring {
    pub(crate) fn mean_batch(&self) -> f64 {
        self.submitted as f64 / self.batches.max(1) as f64
    }

    /// Such as `Ring 1 of fio 731`.
    pub(crate) fn title(&self) -> String {
        format!("Ring {} of {} {}", self.ring, self.comm, self.pid)
    }

    fn add_request(&mut self, request: UringRequest<'_>, route: Route) {
        if self.requests == 0
            && let Some((pid, _, comm)) = request.task_id().and_then(|id| request.names.thread(id))
        {
            (self.pid, self.comm) = (pid, printable(comm));
        }
        if self.path.is_none() {
            self.path = request.path_number().map(|path| path_text(path, request.names));
        }
        self.requests += 1;
        self.routes.0[route as usize] += 1;
        if let Some(fill) = request.submission_queue() {
            self.submission_queue.get_or_insert_default().add(fill);
        }
        if let Some(fill) = request.completion_queue() {
            self.completion_queue.get_or_insert_default().add(fill);
        }
    }

    fn add_batch(&mut self, requests: u64, duration_ns: u64) {
        self.batches += 1;
        self.submitted = self.submitted.saturating_add(requests);
        self.largest_batch = self.largest_batch.max(requests);
        self.submitting_ns = self.submitting_ns.saturating_add(duration_ns);
    }

    fn add_work(&mut self, worker_tid: Option<u32>, waited_ns: u64) {
        self.workers += u64::from(worker_tid.is_some_and(|tid| self.worker_tids.insert(tid)));
        self.worker_wait_ns = self.worker_wait_ns.saturating_add(waited_ns);
    }

    /// A ring without requests has no row, and so is in no sum.
    fn fold(&mut self, other: &Self) {
        if other.requests == 0 {
            return;
        }
        self.requests += other.requests;
        self.routes.0.iter_mut().zip(other.routes.0).for_each(|(count, more)| *count += more);
        self.batches += other.batches;
        self.submitted = self.submitted.saturating_add(other.submitted);
        self.largest_batch = self.largest_batch.max(other.largest_batch);
        self.workers += other.workers;
        self.worker_wait_ns = self.worker_wait_ns.saturating_add(other.worker_wait_ns);
    }
}

impl Rings {
    pub(super) fn add(&mut self, event: UringRequest<'_>, parent_start_ns: Option<u64>) {
        let Some(number) = event.ring() else { return };
        let ring = self.by_number.entry_evicting(number, |_, ring| self.folded.fold(&ring));
        match (event.route(), event.op_name(), event.count()) {
            (Some(route), ..) => ring.add_request(event, route),
            (None, name @ (b"io_uring_enter" | b"sq_poll"), Some(requests @ 1..)) => {
                ring.polled |= name == b"sq_poll";
                ring.add_batch(requests, event.duration_ns().unwrap_or(0));
            }
            (None, b"work", _) => {
                let worker = event.task_id().and_then(|id| event.names.thread(id));
                let waited_ns = parent_start_ns.map_or(0, |ns| event.time_ns.saturating_sub(ns));
                ring.add_work(worker.map(|(_, tid, _)| tid), waited_ns);
            }
            _ => {}
        }
        if let Some(in_ring_ns) = event.in_ring_ns() {
            ring.reaped.get_or_insert_default().add(in_ring_ns);
        }
    }

    /// The rings that had requests, by number, and last the sum of any that were folded.
    pub(super) fn finish(self) -> Vec<Ring> {
        let used = self.by_number.into_iter().filter(|(_, ring)| ring.requests > 0);
        let mut rings: Vec<_> = used.map(|(number, ring)| Ring { ring: number, ..ring }).collect();
        rings.sort_unstable_by_key(|ring| ring.ring);
        if self.folded.requests > 0 {
            rings.push(Ring { comm: "(other rings)".into(), folded: true, ..self.folded });
        }
        rings
    }
}
