// SPDX-License-Identifier: GPL-2.0-or-later

//! Checks the prototypes in the table of probe points against the kernel's headers.
//!
//! For each row this makes a call that is compiled and never run, with an argument of each type that
//! the handler relies on. So the build fails, and names the row, if the kernel has another type
//! there or another number of parameters.
//!
//! A function that the `kernel` crate's headers do not declare, such as a static one, cannot be
//! checked. Tracepoints are checked in `probes.c`, which needs their types anyway.

#![allow(dead_code, reason = "it only has to compile")]

use crate::common::hooks::{
    probes::{Trusted, for_each_probe},
    types::*,
};
use kernel::bindings;

/// A C type that the handler of `Row` can take for a `P`.
#[diagnostic::on_unimplemented(
    message = "the probe point `{Row}` relies on a `{P}` where this kernel has a `{Self}`"
)]
trait Fits<Row, P> {}

/// The parameters of a function that no header declares.
struct Undeclared;

impl<Row, P> Fits<Row, P> for Undeclared {}

macro_rules! fits {
    ($parameter:ty: $($c:ty),*) => { $(impl<Row> Fits<Row, $parameter> for $c {})* };
    ($($name:ident = $c:ident),*) => {$(
        fits!(Ptr<$name>: *mut bindings::$c, *const bindings::$c);
        fits!(Trusted<$name>: *mut bindings::$c, *const bindings::$c);
    )*};
}

fits!(u32: i32, u32);
fits!(u64: i64, u64, isize, usize);
fits!(i64: i64, isize);
fits!(Ptr<u64>: *mut i64);
fits!(
    Bio = bio,
    Dentry = dentry,
    File = file,
    Iattr = iattr,
    Inode = inode,
    IovIter = iov_iter,
    Kiocb = kiocb,
    Path = path,
    ReadaheadControl = readahead_control,
    RenameData = renamedata,
    SuperBlock = super_block,
    VfsMount = vfsmount,
    VmFault = vm_fault
);

fn anything<C>() -> C {
    unreachable!()
}

fn fitting<Row, P, C: Fits<Row, P>>() -> C {
    anything()
}

macro_rules! argument {
    ($row:ident) => {
        anything()
    };
    ($row:ident, $type:ty) => {
        fitting::<row::$row, $type, _>()
    };
}

macro_rules! undeclared {
    ($parameter:tt) => {
        Undeclared
    };
}

/// Declares a stand-in for a function, which the kernel's own declaration will shadow.
macro_rules! stand_in {
    (Function $name:ident ($($parameter:tt $(: $type:ty)?),+)) => {
        #[allow(unused_variables)]
        let $name = |$(_: undeclared!($parameter)),+| ();
    };
    ($($other:tt)*) => {};
}

macro_rules! call {
    ($table:ident $row:ident Function $name:ident ($($parameter:tt $(: $type:ty)?),+)) => {
        $name($(argument!($row $(, $type)?)),+);
    };
    ($table:ident $row:ident Operation $name:ident ($($parameter:tt $(: $type:ty)?),+)) => {
        $table.$name?($(argument!($row $(, $type)?)),+);
    };
    ($($other:tt)*) => {};
}

macro_rules! check {
    ($($probe:ident $row:ident $attach:ident [$($name:ident)+] $prototype:tt;)*) => {
        const _: fn(&bindings::file_operations) -> Option<()> = |_table| {
            mod row { $(pub(super) enum $row {})* }
            $($(stand_in!($attach $name $prototype);)+)*
            // SAFETY: This constant has no name, so nothing can call it.
            unsafe {
                use bindings::*;
                $($(call!(_table $row $attach $name $prototype);)+)*
            }
            None
        };
    };
}

for_each_probe!(Call, check);
for_each_probe!(Event, check);
