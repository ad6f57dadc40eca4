// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks of the URING level, which only eBPF attaches.

use super::{
    Kernel, Ptr,
    abi::{self, Options, UringStep},
    layout as f, processes, ring,
    types::{IoKiocb, IoRingCtx, IoWqWork},
};

/// Something happens that concerns no one request. `uring` is null where no ring is at hand.
#[inline(always)]
pub fn on_ring(k: impl Kernel, step: UringStep, uring: Ptr<IoRingCtx>, detail: u32, value: u64) {
    // A polling thread looks for work all the time.
    let is_idle = matches!(step, UringStep::TaskWork | UringStep::LocalWork) && detail == 0;
    if !is_idle {
        write(k, abi::Uring { step, ring: uring.address(), detail, value, ..Default::default() });
    }
}

/// Something happens to a request.
#[inline(always)]
pub fn on_request(k: impl Kernel, step: UringStep, request: Ptr<IoKiocb>, detail: u32) {
    write(k, abi::Uring { detail, ..about(k, step, request) });
}

#[inline(always)]
fn about(k: impl Kernel, step: UringStep, request: Ptr<IoKiocb>) -> abi::Uring {
    let ring = k.read(request, f::REQUEST_RING).address();
    abi::Uring { step, ring, request: request.address(), ..Default::default() }
}

/// A request is linked behind `target`, which in 6.1 is the first of the chain and not the last.
#[inline(always)]
pub fn on_link(k: impl Kernel, request: Ptr<IoKiocb>, target: Ptr<IoKiocb>) {
    write(k, abi::Uring { value: target.address(), ..about(k, UringStep::Link, request) });
}

/// A result is posted, which need not be a request's.
#[inline(always)]
pub fn on_complete(k: impl Kernel, uring: Ptr<IoRingCtx>, request: Ptr<IoKiocb>) {
    let uring = if request.is_null() { uring } else { k.read(request, f::REQUEST_RING) };
    let (step, ring, request) = (UringStep::Complete, uring.address(), request.address());
    write(k, abi::Uring { step, ring, request, ..Default::default() });
}

/// A worker takes up a request.
#[inline(always)]
pub fn on_work(k: impl Kernel, work: Ptr<IoWqWork>) {
    on_request(k, UringStep::Work, work.container(k.offset(f::REQUEST_WORK)), 0);
}

/// Adds the state of its ring's queues to a record, if its step is one at which they are sure to exist.
#[inline(always)]
fn with_queues(k: impl Kernel, record: abi::Uring) -> abi::Uring {
    use UringStep::{Batch, Complete, Submit, Wait};
    if !matches!(record.step, Batch | Complete | Submit | Wait) || k.offset(f::CQ_ENTRIES) == 0 {
        return record;
    }
    let uring = Ptr::<IoRingCtx>::new(record.ring);
    let queues = k.read(uring, f::URING_QUEUES);
    let cq_head = k.read(queues, f::CQ_HEAD);
    // The kernel has already moved its own end of the queue past the entry.
    let depth = match record.step {
        Submit => {
            k.read(queues, f::SQ_TAIL).wrapping_sub(k.read(uring, f::SQ_HEAD)).wrapping_add(1)
        }
        Complete => k.read(uring, f::CQ_TAIL).wrapping_sub(cq_head),
        _ => 0,
    };
    let (sq_entries, cq_entries) = (k.read(uring, f::SQ_ENTRIES), k.read(uring, f::CQ_ENTRIES));
    abi::Uring { cq_head, cq_entries, depth, sq_entries, ..record }
}

/// Completes a record and writes it, if its ring is of interest.
#[inline(always)]
pub(crate) fn write(k: impl Kernel, record: abi::Uring) {
    let abi::Uring { step, ring: uring, .. } = record;
    let (urings, followed) = (&k.state().urings, processes::is_followed(k));
    if k.has(Options::ONLY_FOLLOWED) {
        let is_untracked = followed && uring != 0 && !urings.insert(uring);
        // What other threads do for this request will not be seen.
        ring::expect_room(k, !(is_untracked && step == UringStep::Submit));
        if !followed && uring != 0 && step == UringStep::Create {
            // The address may have been that of a followed process's ring.
            urings.take(uring);
        }
        // Any thread, or an interrupt, can finish a followed process's request.
        if !followed && !urings.contains(uring) {
            return;
        }
    }
    let request = Ptr::<IoKiocb>::new(record.request);
    let (detail, value) = match step {
        UringStep::Submit => {
            (k.read(request, f::REQUEST_OPCODE).into(), k.read(request, f::REQUEST_DATA))
        }
        UringStep::Complete => (k.read(request, f::REQUEST_RESULT), 0),
        _ => (record.detail, record.value),
    };
    let (thread, comm, cgroup) = (k.thread(), k.comm(k.current()), k.cgroup());
    let record =
        with_queues(k, abi::Uring { thread, followed, detail, value, comm, cgroup, ..record });
    if matches!(step, UringStep::Complete | UringStep::Leave) {
        ring::end(k, || record);
    } else {
        ring::begin(k, || record);
    }
}
