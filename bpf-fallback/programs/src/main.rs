// SPDX-License-Identifier: GPL-2.0-or-later

//! iotracer's eBPF programs. They hand over at once to [`iotracer_common::hooks`].
//!
//! `probes.rs` makes some for each row of the table of probe points, and `kernel.rs` is what
//! their handlers run on.
//!
//! No program names its target. The loader chooses one, and may load a program several times.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod calls;
mod commands;
mod compat;
mod kernel;
mod probe_read;
mod probes;
mod relocation;
mod spares;
mod user;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 4] = *b"GPL\0";

/// The verifier refuses a program that can get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
