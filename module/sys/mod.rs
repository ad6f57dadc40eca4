// SPDX-License-Identifier: GPL-2.0-or-later

//! Safe wrappers around the kernel's C interfaces. All of the module's `unsafe` code is below here.
//!
//! | For | Modules |
//! |---|---|
//! | Hooks | [`hooks`] attaches, by way of [`symbols`], [`probe`], [`completions`] and [`modules`]. [`handlers`] is what the kernel then calls |
//! | What a hook uses | [`capture`], [`table`] and [`irq_lock`] |
//! | Commands | [`device`], [`proc`], [`path`], [`fs`] and [`mark`] |

pub(crate) mod capture;
mod completions;
pub(crate) mod device;
pub(crate) mod fs;
mod glue;
pub(crate) mod handlers;
pub(crate) mod hooks;
pub(crate) mod irq_lock;
pub(crate) mod mark;
mod modules;
pub(crate) mod path;
mod probe;
pub(crate) mod proc;
mod prototypes;
mod symbols;
pub(crate) mod table;

pub(crate) use probe::RedirectBarrier;

use kernel::{bindings, page::PAGE_SIZE, prelude::*};

/// `CLOCK_MONOTONIC`, from any context.
pub(crate) fn monotonic_ns() -> u64 {
    // SAFETY: It takes no argument and no lock, and may be called even in NMI.
    unsafe { bindings::ktime_get_mono_fast_ns() }
}

/// Waits for the RCU readers that are running.
pub(crate) fn synchronize_rcu() {
    // SAFETY: It takes no argument. It sleeps, so no hook calls this.
    unsafe { bindings::synchronize_rcu() }
}

/// An error that the kernel crate of 7.2 has no constant for.
pub(crate) fn error(number: u32) -> Error {
    Error::from_errno(-(number as c_int))
}

/// How many bytes can be allocated without pushing the machine into swap.
pub(crate) fn available_memory() -> usize {
    // SAFETY: It takes no argument, and only reads global counters.
    let pages = unsafe { bindings::si_mem_available() };
    usize::try_from(pages).unwrap_or(0).saturating_mul(PAGE_SIZE)
}

/// Whether the running task has root's powers over the whole machine.
pub(crate) fn is_administrator() -> bool {
    // SAFETY: `CAP_SYS_ADMIN` is a valid capability, which is all that `capable` needs.
    unsafe { bindings::capable(bindings::CAP_SYS_ADMIN as c_int) }
}

/// The module parameter `MAX_EVENTS`.
pub(crate) fn max_events_parameter() -> usize {
    // SAFETY: It only reads the parameter, which does not change after loading.
    unsafe { glue::iotracer_max_events() as usize }
}
