// SPDX-License-Identifier: GPL-2.0-or-later

//! The declarations of `glue.c`, `probes.c` and `redirect.c`.
//!
//! kCFI hashes the type of a function that C calls through a pointer, with the names of the
//! structures in it. Such a type must be the same here as there, which `scripts/check-cfi` checks.

use kernel::{bindings, prelude::*};

/// Declares C structures that Rust only holds pointers to.
macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub(super) struct $name([u8; 0]);
    )*};
}

opaque!(Kprobe, EntryProbe, CallProbe, RedirectProbe, MarkGroup, Mark, ProcEntry);

/// `struct ftrace_regs`.
pub(super) type Registers = c_void;

/// It gets the first four arguments of a function or a tracepoint.
pub(super) type EntryHandler = unsafe extern "C" fn(*const c_void, usize, usize, usize, usize);
/// After the registers, which a redirected call has none of, and the room for its data, it gets the
/// first two arguments and an address on the stack.
pub(super) type BeginHandler =
    unsafe extern "C" fn(*const c_void, *mut Registers, *mut c_void, usize, usize, usize) -> bool;
/// It gets the first argument, and says whether the call is to be redirected.
pub(super) type FilterHandler = unsafe extern "C" fn(*const c_void, usize) -> bool;
pub(super) type EndHandler = unsafe extern "C" fn(*const c_void, isize, *mut c_void);

/// `struct call_target`.
#[repr(C)]
pub(super) struct CallTarget {
    pub(super) address: usize,
    pub(super) begin: BeginHandler,
    pub(super) context: *const c_void,
}

/// `struct tracepoint_target`.
#[repr(C)]
pub(super) struct TracepointTarget {
    pub(super) handler: EntryHandler,
    pub(super) context: *const c_void,
}

pub(super) type ProcHandlers = proc_handlers;

/// `struct proc_handlers`.
#[repr(C)]
#[allow(non_camel_case_types, reason = "the name is part of its members' kCFI types")]
pub(super) struct proc_handlers {
    pub(super) open: unsafe extern "C" fn(*const Self, bool, bool) -> *mut c_void,
    pub(super) read:
        unsafe extern "C" fn(*const Self, *mut c_void, *mut c_char, usize, *mut i64) -> isize,
    pub(super) write: unsafe extern "C" fn(*const Self, *const c_char, usize) -> isize,
    pub(super) release: unsafe extern "C" fn(*mut c_void),
}

// Some kernel structures hold empty ones, which Rust's check takes for undefined in C.
#[allow(improper_ctypes)]
unsafe extern "C" {
    pub(super) fn iotracer_max_events() -> c_uint;

    pub(super) fn iotracer_find_function(
        name: *const c_char,
        address: *mut usize,
        probe: *mut *mut Kprobe,
    ) -> c_int;
    pub(super) fn iotracer_forget_functions(probes: *mut *mut Kprobe, count: c_int);
    pub(super) fn iotracer_function_name(address: usize, name: *mut c_char, size: usize);
    pub(super) fn iotracer_argument(registers: *mut Registers, index: c_uint) -> usize;
    pub(super) fn iotracer_entry_probe_new(context: *const c_void) -> *mut EntryProbe;
    pub(super) fn iotracer_entry_probe_add(
        probe: *mut EntryProbe,
        address: usize,
        handler: EntryHandler,
    ) -> c_int;
    pub(super) fn iotracer_entry_probe_start(probe: *mut EntryProbe) -> c_int;
    pub(super) fn iotracer_entry_probe_remove(probe: *mut EntryProbe, address: usize);
    pub(super) fn iotracer_entry_probe_free(probe: *mut EntryProbe);
    pub(super) fn iotracer_call_probe_new(
        targets: *const CallTarget,
        count: usize,
        data_size: usize,
        end: EndHandler,
    ) -> *mut CallProbe;
    pub(super) fn iotracer_call_probe_missed(probe: *const CallProbe) -> usize;
    pub(super) fn iotracer_call_probe_free(probe: *mut CallProbe);
    pub(super) fn iotracer_redirect_probe_new(
        targets: *const CallTarget,
        count: usize,
        data_size: usize,
        filter: FilterHandler,
        end: EndHandler,
    ) -> *mut RedirectProbe;
    pub(super) fn iotracer_redirect_probe_free(probe: *mut RedirectProbe);
    pub(super) fn iotracer_redirect_synchronize();
    pub(super) fn iotracer_tracepoint_thunk(name: *const c_char) -> *mut c_void;
    pub(super) fn iotracer_tracepoint_synchronize();

    pub(super) fn iotracer_lock(lock: *mut bindings::spinlock_t) -> usize;
    pub(super) fn iotracer_try_lock(lock: *mut bindings::spinlock_t, flags: *mut usize) -> bool;
    pub(super) fn iotracer_unlock(lock: *mut bindings::spinlock_t, flags: usize);

    pub(super) fn iotracer_bio_mapping(bio: *mut bindings::bio) -> *mut bindings::address_space;
    pub(super) fn iotracer_peek(into: *mut c_void, address: usize, size: usize) -> bool;
    pub(super) fn iotracer_peek_user(into: *mut c_void, address: usize, size: usize) -> bool;
    pub(super) safe fn iotracer_user_registers() -> u64;
    pub(super) fn iotracer_kernel_stack(
        task: *mut bindings::task_struct,
        frames: *mut usize,
        count: c_uint,
    );
    pub(super) safe fn iotracer_cgroup() -> u64;
    pub(super) safe fn iotracer_ancestor_cgroup(level: u32) -> u64;
    pub(super) safe fn iotracer_user_dentry() -> u64;

    pub(super) fn iotracer_shared_new(size: usize) -> *mut c_void;
    pub(super) fn iotracer_shared_map(
        memory: *mut c_void,
        area: *mut bindings::vm_area_struct,
    ) -> c_int;
    pub(super) fn iotracer_shared_free(memory: *mut c_void);

    pub(super) fn iotracer_file_get(descriptor: c_uint) -> *mut bindings::file;
    pub(super) fn iotracer_resolve(name: *const c_char, path: *mut bindings::path) -> c_int;
    pub(super) fn iotracer_working_directory(path: *mut bindings::path);
    pub(super) fn iotracer_real_inode(dentry: *mut bindings::dentry) -> *mut bindings::inode;

    pub(super) fn iotracer_mark_group_new() -> *mut MarkGroup;
    pub(super) fn iotracer_mark_group_free(group: *mut MarkGroup);
    pub(super) fn iotracer_mark_new(
        group: *mut MarkGroup,
        inode: *mut bindings::inode,
    ) -> *mut Mark;
    pub(super) fn iotracer_mark_free(mark: *mut Mark);

    pub(super) fn iotracer_proc_directory(
        name: *const c_char,
        mode: u16,
        parent: *mut ProcEntry,
    ) -> *mut ProcEntry;
    pub(super) fn iotracer_proc_file(
        name: *const c_char,
        mode: u16,
        parent: *mut ProcEntry,
        handlers: *const ProcHandlers,
    ) -> *mut ProcEntry;
    pub(super) fn iotracer_proc_remove(entry: *mut ProcEntry);
}
