// SPDX-License-Identifier: GPL-2.0-or-later

//! The programs at single moments: of bios, completions, inodes and processes.

use crate::kernel::{Bpf, argument, held};
use aya_ebpf::{
    macros::{btf_tracepoint, fentry},
    programs::{BtfTracePointContext, FEntryContext},
};
use iotracer_common::hooks::{bios, calls, files, mounts};

#[fentry]
fn bio_submitted(context: FEntryContext) {
    bios::on_submit(Bpf, held(&context, 0));
}

#[btf_tracepoint]
fn request_issued(context: BtfTracePointContext) {
    bios::on_issue(Bpf, held(&context, 0));
}

#[btf_tracepoint]
fn request_done(context: BtfTracePointContext) {
    let (status, bytes) = (argument(&context, 1) as u8, argument(&context, 2) as u32);
    bios::on_done(Bpf, held(&context, 0), status, bytes);
}

#[btf_tracepoint]
fn bio_ended(context: BtfTracePointContext) {
    bios::on_completion_traced(Bpf, argument(&context, 0), held(&context, 1));
}

#[fentry]
fn direct_bio_made(context: FEntryContext) {
    calls::on_direct_bio(Bpf, argument(&context, 3));
}

#[fentry]
fn journal_awaited(_context: FEntryContext) {
    calls::on_journal_wait(Bpf);
}

#[fentry]
fn cache_missed(context: FEntryContext) {
    calls::on_cache_miss(Bpf, argument(&context, 0));
}

#[fentry]
fn mount_used(context: FEntryContext) {
    mounts::on_mount_used(Bpf, argument(&context, 0));
}

#[fentry]
fn call_completed(context: FEntryContext) {
    calls::on_complete(Bpf, held(&context, 0), argument(&context, 1), false);
}

#[fentry]
fn attempt_completed(context: FEntryContext) {
    calls::on_complete(Bpf, held(&context, 0), argument(&context, 1), true);
}

#[btf_tracepoint]
fn result_posted(context: BtfTracePointContext) {
    calls::on_posted(Bpf, argument(&context, 1));
}

#[fentry]
fn inode_freed(context: FEntryContext) {
    files::on_inode_freed(Bpf, held(&context, 0));
}

#[btf_tracepoint]
fn task_forked(context: BtfTracePointContext) {
    calls::on_fork(Bpf, held(&context, 1));
}

#[btf_tracepoint]
fn task_freed(context: BtfTracePointContext) {
    calls::on_task_freed(Bpf, held(&context, 0));
}
