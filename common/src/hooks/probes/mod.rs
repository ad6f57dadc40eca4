// SPDX-License-Identifier: GPL-2.0-or-later

//! The probe points of both backends.
//!
//! To add a hook, add a row to `table.rs` and write its handler. The eBPF programs, the loader and
//! the module all follow from the [`TABLE`]. A row's prototype gives its handler typed arguments, and
//! is checked against the kernel's: by the loader in BTF, and by the module's build in the headers.

pub mod filesystems;
mod generate;
mod prototype;
mod table;

pub use prototype::{Declared, Expected, Parameter, Trusted};
pub use table::{Event, TABLE, for_each_probe, operands};

use super::abi::{CallKind, Magic, Scope};
use core::ffi::CStr;

/// A row of the table.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ProbePoint {
    /// What it reports.
    pub probe: Probe,
    /// When it is wanted.
    pub group: Group,
    /// What its symbols name.
    pub attach: Attach,
    /// All of these that the kernel has are hooked.
    pub symbols: &'static [Symbol],
    /// What it means if the kernel has none of them.
    pub need: Need,
    /// What its handler relies on.
    pub prototype: &'static [Expected],
}

/// What a probe point reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// A call: its entry goes to [`on_entry`](super::calls::on_entry), and its return, if it
    /// [has one](CallKind::has_return), to [`on_return`](super::calls::on_return).
    Call(CallKind),
    /// A single moment, which goes to [`Event::fire`].
    Event(Event),
}

/// When a probe point is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Group {
    /// From that scope on.
    Calls(Scope),
    /// By the file tree and by every recording.
    Always,
    /// By every recording.
    Recording,
    /// Wherever processes are followed: by every recording, and by its upper levels.
    Processes,
    /// By a recording, with that filesystem, which keeps the symbols' module loaded.
    Filesystem(Magic),
    /// By a recording on a kernel that has no function for that probe. Such rows are its *stand-ins*.
    Instead(Probe),
    /// By the module's file tree, with overlayfs.
    Overlay,
    /// By a recording of the calls that move no data.
    Metadata,
    /// By a recording of waits.
    Waits,
    /// By the URING level.
    Uring,
    /// By the USER level.
    User,
}

/// What it means that a kernel lacks a probe point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It is not supported.
    Required,
    /// A recording goes on without it, and has a caveat.
    Wanted,
    /// It has no such I/O either.
    Optional,
}

/// What a probe point's symbols name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attach {
    /// A member of `struct file_operations`, which each filesystem has a function of its own in.
    Operation,
    /// A function, at its entry. The name of a system call lacks its architecture's prefix.
    Function,
    /// Likewise, at its exit.
    Exit,
    /// A tracepoint.
    Tracepoint,
}

/// A name in the kernel, which may be built in, in a module that is loaded later, or not there.
#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// The module that has it unless it is built in. Empty if it can only be built in.
    pub module: &'static CStr,
    /// Its name.
    pub name: &'static CStr,
}

impl ProbePoint {
    /// The index of the first parameter that the kernel does not declare as the handler relies on,
    /// with what it should be. `declared` gives those that there are.
    pub fn mismatch(&self, declared: &[Declared<'_>]) -> Option<(usize, Expected)> {
        let fits = |&(index, expected): &(usize, Expected)| {
            expected.accepts(declared.get(index).copied().unwrap_or(Declared::Other))
        };
        self.prototype.iter().copied().enumerate().find(|parameter| !fits(parameter))
    }

    /// The rows that together do its work where the kernel has no function for it.
    pub fn stand_ins(&self) -> impl Iterator<Item = &'static Self> + '_ {
        TABLE.iter().copied().filter(|point| point.group == Group::Instead(self.probe))
    }

    /// The kind of call, if it is one that `scope` includes.
    pub fn call_in(&self, scope: Scope) -> Option<CallKind> {
        match (self.probe, self.group) {
            (Probe::Call(kind), Group::Calls(least)) if least <= scope => Some(kind),
            _ => None,
        }
    }
}

impl CallKind {
    /// Other events would be wrong without those that say what a file is called, and who has it open.
    const fn need(self) -> Need {
        match self {
            Self::Open | Self::Close | Self::Rename | Self::Link => Need::Required,
            _ => Need::Wanted,
        }
    }

    /// Whether its return is hooked.
    #[inline(always)]
    pub const fn has_return(self) -> bool {
        !matches!(self, Self::Close)
    }
}
