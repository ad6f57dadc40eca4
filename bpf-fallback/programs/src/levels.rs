// SPDX-License-Identifier: GPL-2.0-or-later

//! The programs of the URING level, and those of the deprecated `Levels::hook_user`.

use crate::kernel::{Bpf, argument, scalar};
use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_attach_cookie, bpf_get_func_ret},
    macros::{btf_tracepoint, fentry, fexit, uprobe, uretprobe},
    programs::{BtfTracePointContext, FEntryContext, FExitContext, ProbeContext, RetProbeContext},
};
use iotracer_common::{abi::records::uring as step, hooks::levels};

/// Declares a program for each step. It is given which arguments are the ring, the request, the
/// detail and the value.
macro_rules! steps {
    (#[$kind:ident] $context:ty; $($program:ident = $step:ident, $arguments:expr;)*) => {$(
        #[$kind]
        fn $program(context: $context) {
            let read = |index: Option<usize>| index.map_or(0, |index| argument(&context, index));
            let [ring, request, detail, value]: [Option<usize>; 4] = $arguments;
            let words = [read(ring), read(request), read(detail), read(value)];
            levels::on_uring(Bpf, step::$step, words);
        }
    )*};
}

steps! {
    #[btf_tracepoint] BtfTracePointContext;
    uring_create = CREATE, [Some(1), None, None, None];
    uring_register = REGISTERED, [Some(0), None, Some(4), None];
    uring_file_get = FILE_GET, [None, Some(0), Some(1), None];
    uring_queue_async_work = QUEUE_WORK, [None, Some(0), None, None];
    uring_defer = DEFER, [None, Some(0), None, None];
    uring_link = LINK, [None, Some(0), None, None];
    uring_cqring_wait = WAIT, [Some(0), None, Some(1), None];
    uring_fail_link = FAIL_LINK, [None, Some(1), None, None];
    uring_complete = COMPLETE, [Some(0), Some(1), None, None];
    uring_submit_req = SUBMIT, [None, Some(0), None, None];
    uring_poll_arm = POLL_ARM, [None, Some(0), None, None];
    uring_task_add = TASK_ADD, [None, Some(0), None, None];
    uring_req_failed = FAILED, [None, Some(1), Some(2), None];
    uring_cqe_overflow = OVERFLOW, [Some(0), None, Some(2), Some(1)];
    uring_task_work_run = TASK_WORK, [None, None, Some(1), None];
    uring_short_write = SHORT_WRITE, [Some(0), None, None, Some(3)];
    uring_local_work_run = LOCAL_WORK, [Some(0), None, Some(1), None];
}

steps! {
    #[fentry] FEntryContext;
    sys_setup = SETUP, [None; 4];
    sys_register = REGISTER, [None; 4];
    sys_enter = ENTER, [None; 4];
    batch_begun = BATCH, [Some(0), None, None, None];
}

#[fentry]
fn work_begun(context: FEntryContext) {
    levels::on_work(Bpf, argument(&context, 0));
}

#[fexit]
fn slice_ended(context: FExitContext) {
    let mut result = 0;
    // SAFETY: The helper writes one word.
    unsafe { bpf_get_func_ret(context.as_ptr(), &raw mut result) };
    levels::on_uring(Bpf, step::LEAVE, [0, 0, 0, scalar(result)]);
}

#[inline(always)]
#[expect(deprecated, reason = "so is the method that attaches it")]
fn user(context: &impl EbpfContext, returns: bool) -> u32 {
    // SAFETY: This is the program's context.
    let probe = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    levels::on_user(Bpf, probe, returns, scalar(context.as_ptr() as u64));
    0
}

#[uprobe]
fn user_entered(context: ProbeContext) -> u32 {
    user(&context, false)
}

#[uretprobe]
fn user_returned(context: RetProbeContext) -> u32 {
    user(&context, true)
}
