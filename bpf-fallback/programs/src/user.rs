// SPDX-License-Identifier: GPL-2.0-or-later

//! The program at the USER level's uprobes, and the shadow stacks.

use crate::kernel::{BPF, Bpf, Cell, scalar};
use aya_ebpf::{
    EbpfContext,
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated::{bpf_get_attach_cookie, bpf_get_current_task, bpf_probe_read_user},
    macros::{map, uprobe},
    maps::HashMap,
    programs::ProbeContext,
};
use core::{ffi::c_void, mem};
use iotracer_common::{
    abi::{Scalar, UprobeCookie},
    hooks::{
        Ptr,
        user::{self, ShadowStack, UserSpace},
    },
};

/// By the address of the thread's task. A thread has one from its first probed call until it exits.
#[map]
static SHADOW_STACKS: HashMap<u64, ShadowStack<Cell>> =
    HashMap::with_max_entries(1 << 14, BPF_F_NO_PREALLOC);

/// It is too large to be made on a program's stack.
// SAFETY: A shadow stack is all `Cell`s, which may be 0.
static EMPTY: ShadowStack<Cell> = unsafe { mem::zeroed() };

#[inline(always)]
fn task_address() -> u64 {
    // SAFETY: The helper takes no argument, and any tracing program may call it.
    unsafe { bpf_get_current_task() }
}

impl UserSpace for Bpf {
    #[inline(always)]
    fn shadow_stack(&self) -> Option<&ShadowStack<Cell>> {
        // SAFETY: Only the running thread removes its value, and does not use it afterwards.
        unsafe { SHADOW_STACKS.get(task_address()) }
    }

    #[inline(always)]
    fn add_shadow_stack(self) {
        // The caller finds that there is still none.
        let _ = SHADOW_STACKS.insert(task_address(), &EMPTY, 0);
    }

    #[inline(always)]
    fn remove_shadow_stack(self) {
        let _ = SHADOW_STACKS.remove(task_address());
    }

    #[inline(always)]
    fn probe_read_user(self, address: u64) -> Option<u64> {
        let mut word = 0u64;
        // SAFETY: The helper writes so many bytes, and fails for a bad address.
        let error =
            unsafe { bpf_probe_read_user((&raw mut word).cast(), 8, address as *const c_void) };
        (error == 0).then_some(word)
    }
}

#[uprobe]
fn probe_hit(context: ProbeContext) -> u32 {
    // SAFETY: This is the program's context.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    user::on_probe(BPF, UprobeCookie::from_word(cookie), Ptr::new(scalar(context.as_ptr() as u64)));
    0
}
