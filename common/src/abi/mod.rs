// SPDX-License-Identifier: GPL-2.0-or-later

//! What crosses the kernel boundary.
//!
//! Upwards go [`Record`]s, through a [`ring`] for each CPU. Downwards go [`Command`]s, which either
//! backend carries out, and the module's [`ioctl`]. All of it is made of 64-bit words, because an
//! eBPF program reads and writes nothing else cheaply; [`Scalar`] is how a type fits into one.
//!
//! This is an interface between parts of one build, not a stored format. [`VERSION`] keeps a tool
//! from talking to another build's module.

mod command;
mod ids;
pub mod ioctl;
mod kinds;
mod record;
pub mod relocation;
pub mod ring;
mod word;

pub use command::{Command, Locate, Options, PathScope, RawCommand, Scope, WatchFlags};
pub use ids::{BvecPosition, DevT, FileKey, FileMode, Magic, PidTgid, TaskComm, WatchKey};
pub use kinds::{
    AttributeFlags, Attribution, BioFlags, BioOp, CallFlags, CallKind, Completion, Instruction,
    LockFlags, LockKind, LockStep, MarkerKind, ScheduleStep, Stage, TrafficKind, UprobeCookie,
    UringStep, UserStep,
};
pub use record::{
    Begin, Bio, BioProgress, Complete, Encode, File, Freed, KERNEL_FRAMES, KernelStack, Lock,
    Marker, MountPath, Name, Posted, Record, Return, Schedule, Served, Throttled, Traffic, Uring,
    User, UserRegisters, Walked,
};
pub use word::Scalar;
pub(crate) use word::{enumeration, flags};

/// Changes whenever a record, the ring or a command does.
pub const VERSION: u64 = 5;
