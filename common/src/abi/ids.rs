// SPDX-License-Identifier: GPL-2.0-or-later

//! The identifiers of devices, threads and files.

use core::fmt;

/// A device number as the kernel keeps it: 12 bits of major over 20 bits of minor. `stat(2)` encodes
/// it differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct DevT(pub u32);

impl DevT {
    const MINOR_BITS: u32 = 20;

    /// `MKDEV`.
    #[inline(always)]
    pub const fn new(major: u32, minor: u32) -> Self {
        Self((major << Self::MINOR_BITS) | minor)
    }

    /// `MAJOR`.
    #[inline(always)]
    pub const fn major(self) -> u32 {
        self.0 >> Self::MINOR_BITS
    }

    /// `MINOR`.
    #[inline(always)]
    pub const fn minor(self) -> u32 {
        self.0 & ((1 << Self::MINOR_BITS) - 1)
    }

    /// Whether it is no block device's number but one that a filesystem was given, as tmpfs, NFS and
    /// btrfs are.
    #[inline(always)]
    pub const fn is_anonymous(self) -> bool {
        self.major() == 0
    }
}

/// `MAJOR:MINOR`, as in `/sys/dev/block` and `mountinfo`.
impl fmt::Display for DevT {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.major(), self.minor())
    }
}

/// A thread: its process id over its own, in the initial PID namespace, as
/// `bpf_get_current_pid_tgid` gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct PidTgid(pub u64);

impl PidTgid {
    /// The thread `tid` of the process `tgid`.
    #[inline(always)]
    pub const fn new(tgid: u32, tid: u32) -> Self {
        Self(((tgid as u64) << 32) | tid as u64)
    }

    /// The process id, as `getpid(2)` gives it.
    #[inline(always)]
    pub const fn tgid(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The thread id, as `gettid(2)` gives it. The kernel calls it `pid`.
    #[inline(always)]
    pub const fn tid(self) -> u32 {
        self.0 as u32
    }
}

/// What records call a file: a hash of its inode's address, number and generation. It holds while
/// the inode is in memory. Its two low bits are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct FileKey(pub u64);

impl FileKey {
    /// No file.
    pub const NONE: Self = Self(0);

    /// Whether it is [`Self::NONE`].
    #[inline(always)]
    pub const fn is_none(self) -> bool {
        self.0 == 0
    }
}
