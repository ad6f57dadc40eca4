// SPDX-License-Identifier: GPL-2.0-or-later

//! The programs at the entries and returns of calls.

use crate::kernel::{Bpf, Cell, argument, held, scalar};
use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_get_func_ret,
    macros::{fentry, fexit},
    programs::{FEntryContext, FExitContext},
};
use iotracer_common::{
    abi::records::Loss,
    hooks::{
        Kernel,
        calls::{self, Moved, Pending},
        facts::{KI_POS, types},
        ring,
        set::Set,
        sites::Site,
    },
};

/// The frames of the calls whose return is awaited, plus 1 if the call is busy. The programs at a
/// call's entry and return get their arguments at the same place on the stack.
// SAFETY: It is all `Cell`s, which may be 0.
static FRAMES: Set<Cell, 4, { 1 << 14 }> = unsafe { core::mem::zeroed() };

#[inline(always)]
fn take_frame(context: &impl EbpfContext) -> (u64, Option<Pending>) {
    let frame = scalar(context.as_ptr() as u64);
    (frame, FRAMES.take(frame).map(|entry| Pending { busy: entry & 1 != 0 }))
}

/// Runs an entry hook, and sees to it that the return is passed on if the hook wants that.
#[inline(always)]
pub fn enter(context: &FEntryContext, hook: impl FnOnce(u64) -> Option<Pending>) {
    let (frame, skipped) = take_frame(context);
    if let Some(earlier) = skipped {
        calls::abandon(Bpf, earlier);
    }
    if let Some(pending) = hook(frame)
        && !FRAMES.push(frame | u64::from(pending.busy))
    {
        calls::abandon(Bpf, pending);
        ring::lose(Bpf, Loss::Table);
    }
}

#[inline(always)]
fn leave(context: &FExitContext, position: impl FnOnce() -> u64) {
    let (frame, Some(pending)) = take_frame(context) else { return };
    let mut result = 0;
    // SAFETY: The helper writes one word.
    unsafe { bpf_get_func_ret(context.as_ptr(), &raw mut result) };
    calls::on_return(Bpf, pending, frame, scalar(result), position());
}

/// Declares a program for the entry of each site. The loader finds it by the site's name.
macro_rules! entries {
    ($hook:ident: $($program:ident = $site:ident),*) => {$(
        #[fentry]
        fn $program(context: FEntryContext) {
            $hook(&context, Site::$site);
        }
    )*};
}

#[inline(always)]
fn iter_entry(context: &FEntryContext, site: Site) {
    enter(context, |frame| calls::on_iter(Bpf, site, frame, held(context, 0), held(context, 1)));
}

#[inline(always)]
fn entry(context: &FEntryContext, site: Site) {
    enter(context, |frame| calls::on_call(Bpf, site, frame, |index| argument(context, index)));
}

#[inline(always)]
fn lone_entry(context: &FEntryContext, site: Site) {
    calls::on_call(Bpf, site, scalar(context.as_ptr() as u64), |index| argument(context, index));
}

entries!(iter_entry: enter_read = Read, enter_write = Write);
entries!(lone_entry: enter_close = Close);
entries!(
    entry: enter_spliceread = SpliceRead,
    enter_splicewrite = SpliceWrite,
    enter_copy = Copy,
    enter_remap = Remap,
    enter_sync = Sync,
    enter_syncrange = SyncRange,
    enter_open = Open,
    enter_truncate = Truncate,
    enter_fallocate = Fallocate,
    enter_unlink = Unlink,
    enter_rename = Rename,
    enter_link = Link,
    enter_mappages = MapPages,
    enter_fault = Fault,
    enter_makewritable = MakeWritable,
    enter_stat = Stat,
    enter_seek = Seek,
    enter_advise = Advise,
    enter_mkdir = Mkdir,
    enter_getxattr = GetXattr,
    enter_setxattr = SetXattr,
    enter_listxattr = ListXattr,
    enter_removexattr = RemoveXattr
);

#[fexit]
fn leave_call(context: FExitContext) {
    leave(&context, || 0);
}

/// The kiocb of a call that was queued may be gone, but then its position is not used.
#[fexit]
fn leave_write(context: FExitContext) {
    leave(&context, || Bpf.number::<types::Kiocb>(held(&context, 0), KI_POS));
}

#[fexit]
fn leave_rename(context: FExitContext) {
    calls::on_moved(Bpf, Moved::of(Bpf, Site::Rename, |index| argument(&context, index)));
    leave(&context, || 0);
}

#[fexit]
fn leave_link(context: FExitContext) {
    calls::on_moved(Bpf, Moved::of(Bpf, Site::Link, |index| argument(&context, index)));
    leave(&context, || 0);
}
