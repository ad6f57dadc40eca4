//! The events of the URING level.

use super::{Emitter, Span, definitions::TextKey};
use crate::pair::Reaped;
use iotracer_common::abi::{Begin, Uring, UringStep};
use iotracer_trace::{Event, FileId, Level, Route, Sink, TaskId};

/// By number, as in `enum io_uring_op`.
#[rustfmt::skip]
const OPCODES: &[&str] = &[
    "nop", "readv", "writev", "fsync", "read_fixed", "write_fixed", "poll_add", "poll_remove",
    "sync_file_range", "sendmsg", "recvmsg", "timeout", "timeout_remove", "accept", "async_cancel",
    "link_timeout", "connect", "fallocate", "openat", "close", "files_update", "statx", "read",
    "write", "fadvise", "madvise", "send", "recv", "openat2", "epoll_ctl", "splice",
    "provide_buffers", "remove_buffers", "tee", "shutdown", "renameat", "unlinkat", "mkdirat",
    "symlinkat", "linkat", "msg_ring", "fsetxattr", "setxattr", "fgetxattr", "getxattr", "socket",
    "uring_cmd", "send_zc", "sendmsg_zc", "read_multishot", "waitid", "futex_wait", "futex_wake",
    "futex_waitv", "fixed_fd_install", "ftruncate", "bind", "listen", "recv_zc", "epoll_wait",
    "readv_fixed", "writev_fixed", "pipe", "nop128", "uring_cmd128",
];

/// Who makes an event, and on which ring.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub task: TaskId,
    /// The ring's number.
    pub ring: Option<u64>,
}

/// The `op` of the event that a record begins.
#[inline]
fn op_name(record: &Uring) -> &'static str {
    match record.step {
        UringStep::Submit => OPCODES.get(record.detail as usize).unwrap_or(&"unknown"),
        UringStep::Setup => "io_uring_setup",
        UringStep::Register => "io_uring_register",
        UringStep::Enter => "io_uring_enter",
        UringStep::Batch => "sq_poll",
        UringStep::Work => "work",
        UringStep::QueueWork => "queue_async_work",
        UringStep::PollArm => "poll_arm",
        UringStep::Create => "create",
        UringStep::Registered => "register",
        UringStep::FileGet => "file_get",
        UringStep::Defer => "defer",
        UringStep::Link => "link",
        UringStep::FailLink => "fail_link",
        UringStep::Failed => "req_failed",
        UringStep::TaskAdd => "task_add",
        UringStep::TaskWork => "task_work_run",
        UringStep::LocalWork => "local_work_run",
        UringStep::ShortWrite => "short_write",
        UringStep::Wait => "cqring_wait",
        UringStep::Overflow => "cqe_overflow",
        UringStep::Complete => "cqe",
        // It begins none.
        UringStep::Leave => "",
    }
}

#[inline]
pub(crate) fn set_result(event: &mut Event, result: i32) {
    event.set_result(i64::from(result));
    event.set_errno((result < 0).then(|| result.unsigned_abs()));
}

/// Begins the event of a request, a slice or a tracepoint below `above`.
#[inline]
pub(crate) fn begin(
    emit: &mut Emitter<impl Sink>,
    time_ns: u64,
    record: &Uring,
    above: Span,
    source: Source,
) -> Span {
    let opcode = if record.step == UringStep::Submit { record.detail } else { 0 };
    let op = (Level::Uring, TextKey::UringOp(record.step, opcode), op_name(record));
    emit.begin_named(time_ns, op, above, |event| {
        event.set_task(source.task);
        event.set_ring(source.ring);
        match record.step {
            UringStep::Submit => {
                event.set_user_data(record.value);
                if (1..=record.sq_entries).contains(&record.depth) {
                    event.set_sq_depth(u64::from(record.depth));
                    event.set_sq_entries(u64::from(record.sq_entries));
                }
            }
            UringStep::Overflow => {
                event.set_user_data(record.value);
                set_result(event, record.detail.cast_signed());
            }
            UringStep::Failed | UringStep::Registered | UringStep::FileGet => {
                set_result(event, record.detail.cast_signed());
            }
            UringStep::TaskWork | UringStep::LocalWork | UringStep::Wait => {
                event.set_count(u64::from(record.detail));
            }
            UringStep::ShortWrite => event.set_size(record.value),
            _ => {}
        }
    })
}

/// Gives a request the file and range of a call that is made for it.
pub(crate) fn describe_request(
    emit: &mut Emitter<impl Sink>,
    span: Span,
    call: &Begin,
    file: FileId,
) {
    if let Some(event) = emit.event(span).filter(|_| !call.kind.is_fault()) {
        event.set_file(file);
        if call.kind.is_iter() || call.kind.is_range() {
            event.set_offset(call.offset);
            event.set_requested(call.length);
        }
    }
}

/// Gives a request its duration and result, and leaves it open.
pub(crate) fn complete_request(
    emit: &mut Emitter<impl Sink>,
    time_ns: u64,
    span: Span,
    route: Route,
    record: &Uring,
) {
    let result = record.detail.cast_signed();
    emit.update(span, time_ns, |event| {
        if (1..=record.cq_entries).contains(&record.depth) {
            event.set_cq_depth(u64::from(record.depth));
            event.set_cq_entries(u64::from(record.cq_entries));
        }
        event.set_route(route);
        set_result(event, result);
        if event.requested().is_some() {
            event.set_size(u64::try_from(result).ok());
        }
    });
}

/// Writes that a result is seen to have been taken from its completion queue.
pub(crate) fn reap(emit: &mut Emitter<impl Sink>, time_ns: u64, reaped: &Reaped, source: Source) {
    let (op, result) =
        ((Level::Uring, TextKey::UringOp(UringStep::Complete, 1), "reap"), reaped.result);
    let span = emit.begin_named(time_ns, op, result.request, |event| {
        event.set_task(source.task);
        event.set_ring(source.ring);
        event.set_user_data(result.user_data);
        event.set_in_ring_min_ns(reaped.min_ns);
        event.set_in_ring_max_ns(time_ns.saturating_sub(result.time_ns));
    });
    emit.release(span);
}
