//! A program written against the released crates (commit f928af9), which must keep compiling.
//!
//! There is a file for each crate, and in it a module for each public module. Together they use
//! every public item under its released path: functions with their signatures, constants with
//! their types, fields, struct literals, variants, exhaustive matches and trait implementations in
//! both directions. Nothing runs; `cargo test --workspace` and clippy fail if it does not compile.
//!
//! One thing is not kept: the number of `Fact`s, and so an exhaustive match on one and a literal
//! length of `Facts`. A released `Kernel` must be asked for the offsets that the hooks have come to
//! need, or they would read at offset 0.
//!
//! When a change breaks this crate, do not edit it. Keep the old name as a deprecated alias in the
//! changed crate's `src/compat.rs`.

#![allow(deprecated, reason = "the deprecated names are what is checked")]
#![expect(dead_code, reason = "it only has to compile")]
#![expect(clippy::type_complexity, reason = "signatures are spelled out as they were")]

use std::panic::{RefUnwindSafe, UnwindSafe};

/// The type implements the traits.
macro_rules! implements {
    ($type:ty: $($trait:path),+) => {
        const _: () = {
            const fn check<T: ?Sized $(+ $trait)+>() {}
            check::<$type>();
        };
    };
}

/// The struct has public fields of exactly these types.
macro_rules! fields {
    ($struct:ty { $($field:tt: $type:ty),+ $(,)? }) => {
        $(const _: fn(&mut $struct) -> *mut $type = |value| &raw mut value.$field;)+
    };
}

/// The struct can be built from these fields alone.
macro_rules! literal {
    ($struct:ty { $($field:ident),+ $(,)? }) => {
        const _: fn() = || {
            type Struct = $struct;
            let _ = Struct { $($field: crate::any()),+ };
        };
    };
}

mod bpf;
mod capture;
mod common;
mod ctl;
mod trace;

/// All the auto traits, which a type loses silently when it gains a private field.
trait Auto: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}

impl<T: ?Sized + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> Auto for T {}

/// Stands for a value of any type.
fn any<T>() -> T {
    unreachable!("nothing in this crate runs")
}
