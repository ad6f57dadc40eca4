//! The rules that need only the report's totals.

use super::{Cost, Finding};
use crate::report::model::Report;
use iotracer_display::units::{bytes, count, percent};
use iotracer_trace::Route;
use serde_json::json;

const LEAST_UNUSED_BYTES: u64 = 1 << 20;
/// A reader that stops early leaves a stretch or two, which is no pattern.
const LEAST_UNUSED_STRETCHES: u64 = 8;
const LEAST_READS_FOR_WRITES: u64 = 10;
const LEAST_REQUESTS: u64 = 100;
const LEAST_WORKERS: u64 = 4;

pub(super) fn findings(report: &Report) -> Vec<Finding> {
    let mut findings = Vec::new();
    for file in report.single_files() {
        let (ahead, fetched) = (&file.readahead, file.blk.traffic.reads.bytes);
        let unused = ahead.unused_bytes - ahead.unused_by_faults;
        if unused >= LEAST_UNUSED_BYTES.max(fetched / 2)
            && ahead.unused_stretches >= LEAST_UNUSED_STRETCHES
        {
            findings.push(Finding {
                rule: "wasted-readahead",
                path: file.path.clone(),
                summary: format!("{} of the {} read from the device was read ahead and never used.", percent(unused, fetched), bytes(fetched)),
                evidence: json!({ "unused_bytes": unused, "read_ahead_bytes": ahead.bytes, "asked_bytes": file.vfs.traffic.reads.bytes }),
                cost: Cost { bytes: Some(unused), ..Cost::default() },
                advice: "Call posix_fadvise with POSIX_FADV_RANDOM, or lower the device's read_ahead_kb.",
            });
        }
        let ([reads, size, time_ns], writes) =
            (file.read_for_writes, file.vfs.traffic.writes.operations);
        if reads >= LEAST_READS_FOR_WRITES.max(writes / 10) {
            findings.push(Finding {
                rule: "read-modify-write",
                path: file.path.clone(),
                summary: format!("{} writes needed {} reads, because they changed only parts of blocks that were not cached.", count(writes), count(reads)),
                evidence: json!({ "writes": writes, "reads_for_them": reads, "read_bytes": size }),
                cost: Cost { bytes: Some(size), ..Cost::time(time_ns) },
                advice: "Write whole blocks at offsets that are multiples of the block size, usually 4 KiB.",
            });
        }
    }
    for ring in &report.rings {
        let (path, who) = (
            ring.path.clone().unwrap_or_default(),
            format!("Ring {} of {} {}", ring.ring, ring.comm, ring.pid),
        );
        if !ring.polled && ring.batches >= LEAST_REQUESTS && ring.mean_batch() < 1.5 {
            findings.push(Finding {
                rule: "uring-no-batching",
                path: path.clone(),
                summary: format!("{who} took {} system calls to submit {} requests.", count(ring.batches), count(ring.submitted)),
                evidence: json!({ "ring": ring.ring, "calls": ring.batches, "requests": ring.submitted }),
                cost: Cost::time(ring.submitting_ns),
                advice: "Queue all the requests that are ready before calling io_uring_enter, or use \
                    IORING_SETUP_SQPOLL. The cost is all the time in those calls, so an upper bound.",
            });
        }
        let punted = ring.on(Route::Worker);
        if punted >= LEAST_REQUESTS.max(ring.requests / 2) && ring.workers >= LEAST_WORKERS {
            findings.push(Finding {
                rule: "uring-worker-storm",
                path,
                summary: format!("{who} left {} of its requests to {} worker threads.", percent(punted, ring.requests), ring.workers),
                evidence: json!({ "ring": ring.ring, "requests": ring.requests, "on_workers": punted, "workers": ring.workers }),
                cost: Cost::time(ring.worker_wait_ns),
                advice: "Do not set IOSQE_ASYNC, and use O_DIRECT on preallocated files so that requests need \
                    not block. IORING_REGISTER_IOWQ_MAX_WORKERS limits the threads.",
            });
        }
    }
    findings
}
