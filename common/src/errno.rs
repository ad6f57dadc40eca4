// SPDX-License-Identifier: GPL-2.0-or-later

//! Linux's error numbers, as x86-64, arm64, riscv64, ppc64 and s390x have them.

/// Try again.
pub const EAGAIN: i32 = 11;
/// Out of memory.
pub const ENOMEM: i32 = 12;
/// Invalid argument.
pub const EINVAL: i32 = 22;
/// File name too long.
pub const ENAMETOOLONG: i32 = 36;
/// Operation not supported.
pub const EOPNOTSUPP: i32 = 95;
/// The I/O was queued and will complete later. Only the kernel sees this one.
pub const EIOCBQUEUED: i32 = 529;
