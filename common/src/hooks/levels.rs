// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks of the URING level, which only eBPF attaches.

use super::{
    Kernel,
    calls::is_followed,
    facts::{self as f, Field},
    option,
    raw::{self, Loss, pair, uring as step},
    ring,
};

/// Something happens on a ring. The addresses of the ring and the request are 0 where there is
/// none, and the ring's may be where the request has it.
#[inline(always)]
pub fn on_uring(k: impl Kernel, kind: u32, [ring, request, detail, value]: [u64; 4]) {
    // A polling thread looks for work all the time.
    if matches!(kind, step::TASK_WORK | step::LOCAL_WORK) && detail as u32 == 0 {
        return;
    }
    let ring = if request != 0 { k.read(request, f::REQUEST_RING) } else { ring };
    let (rings, is_followed) = (&k.state().rings, is_followed(k));
    if k.has(option::ONLY_FOLLOWED) {
        let is_untracked = is_followed && ring != 0 && !rings.insert(ring);
        if is_untracked && kind == step::SUBMIT {
            // What other threads do for this request will not be seen.
            ring::lose(k, Loss::Table);
        }
        if !is_followed && ring != 0 && kind == step::CREATE {
            // The address may have been that of a followed process's ring.
            rings.take(ring);
        }
        // Any thread, or an interrupt, can finish a followed process's request.
        if !is_followed && !rings.contains(ring) {
            return;
        }
    }
    let (detail, value) = match kind {
        step::SUBMIT => (k.read(request, f::REQUEST_OPCODE), k.read(request, f::REQUEST_DATA)),
        step::COMPLETE => (k.read(request, f::REQUEST_RESULT), 0),
        _ => (detail, value),
    };
    let (comm_start, comm_end) = k.comm(k.task());
    let record = raw::Uring {
        thread: k.thread(),
        step: pair(detail, (kind | if is_followed { step::FOLLOWED } else { 0 }).into()),
        ring,
        request,
        value,
        comm_start,
        comm_end,
        cgroup: k.cgroup(),
    };
    if matches!(kind, step::COMPLETE | step::LEAVE) {
        ring::end(k, || record);
    } else {
        ring::begin(k, || record);
    }
}

/// A worker takes up a request's job.
#[inline(always)]
pub fn on_work(k: impl Kernel, work: u64) {
    on_uring(k, step::WORK, [0, work.wrapping_sub(k.fact(f::REQUEST_WORK.offset())), 0, 0]);
}

/// A program's function is called or `returns`. `registers` is the address of the program's.
#[deprecated = "it needs a return probe, which breaks unwinding; use `user::on_probe`"]
#[inline(always)]
pub fn on_user(k: impl Kernel, probe: u64, returns: bool, registers: u64) {
    if !is_followed(k) {
        return;
    }
    let (comm_start, comm_end) = k.comm(k.task());
    let record = raw::User {
        thread: k.thread(),
        probe_returns: pair(probe, returns.into()),
        stack: k.read(registers, f::STACK_REGISTER),
        result: if returns { k.read(registers, f::RESULT_REGISTER) } else { 0 },
        comm_start,
        comm_end,
        cgroup: k.cgroup(),
    };
    if returns {
        ring::end(k, || record);
    } else {
        ring::begin(k, || record);
    }
}
