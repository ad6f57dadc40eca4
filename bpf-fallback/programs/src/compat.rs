// SPDX-License-Identifier: GPL-2.0-or-later

//! The programs of the deprecated `Levels::hook_user`.

#![expect(deprecated, reason = "so is the method that attaches them")]

use crate::kernel::{BPF, scalar};
use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_get_attach_cookie,
    macros::{uprobe, uretprobe},
    programs::{ProbeContext, RetProbeContext},
};

#[inline(always)]
fn user(context: &impl EbpfContext, returns: bool) -> u32 {
    // SAFETY: This is the program's context.
    let probe = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    iotracer_common::capture::levels::on_user(BPF, probe, returns, scalar(context.as_ptr() as u64));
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
