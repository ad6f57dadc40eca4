// SPDX-License-Identifier: GPL-2.0-or-later

//! The programs of each row in the table of probe points.
//!
//! The loader finds them by their names: `on_EVENT`, and for a call either `enter_KIND` and
//! `leave_KIND` or, where the kernel can attach one program to both ends, `around_KIND`.

use crate::{
    calls,
    kernel::{BPF, Context, scalar},
    spares::claim,
};
use core::ffi::c_void;
use iotracer_common::{
    abi::CallKind,
    hooks::probes::{Event, for_each_probe},
};

/// Declares a program. Its section says what it can be attached to. Each has its own, because the loader's
/// parser copies the line numbers of a whole section for every function in it.
macro_rules! program {
    ($section:literal, $prefix:literal, $row:ident, |$context:ident| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($row)))]
            #[unsafe(link_section = concat!($section, "/", $prefix, stringify!($row)))]
            extern "C" fn $row(context: *mut c_void) -> i32 {
                let $context = &Context(context);
                $body;
                0
            }
        };
    };
}

#[inline(always)]
fn fire(event: Event, context: &Context) {
    if claim(scalar(context.0 as u64), true) {
        event.fire_any(BPF, context);
    }
}

macro_rules! row {
    (Call $kind:ident $attach:ident) => {
        program!("fentry", "enter_", $kind, |context| calls::enter(context, CallKind::$kind));
        program!("fexit", "leave_", $kind, |context| calls::leave(context, CallKind::$kind, true));
        // The loader's parser knows no section for these.
        program!("fexit", "around_", $kind, |context| calls::session(context, CallKind::$kind));
    };
    (Event $event:ident Function) => {
        program!("fentry", "on_", $event, |context| fire(Event::$event, context));
    };
    (Event $event:ident Exit) => {
        program!("fexit", "on_", $event, |context| fire(Event::$event, context));
    };
    (Event $event:ident Tracepoint) => {
        program!("tp_btf", "on_", $event, |context| fire(Event::$event, context));
    };
}

macro_rules! rows {
    ($($probe:ident $name:ident $attach:ident $symbols:tt $prototype:tt;)*) => {
        $(row!($probe $name $attach);)*
    };
}

for_each_probe!(Call, rows);
for_each_probe!(Event, rows);
