// SPDX-License-Identifier: GPL-2.0-or-later

//! What stands in the eBPF programs' instructions for the numbers that only the loader knows.
//!
//! A number that is part of an instruction costs nothing to fetch, and the verifier drops the code that
//! it rules out. Each has an index: that of a [`Constant`](super::super::hooks::layout::Constant), or
//! one of those here.

/// There are no more indices than this.
pub const INDICES: usize = 192;
/// The BTF id of a structure that begins with a 64-bit number, or 0 if the kernel has no cast.
pub const CAST_TYPE: usize = INDICES - 1;
/// The program's [`Role`](super::super::hooks::spares::Role).
pub const ROLE: usize = INDICES - 2;

/// A 64-bit immediate that is this plus an index is to be that number.
pub const IMMEDIATE: u64 = 0x7e10_ca7e_0000_0000;
/// So is the offset of a load.
pub const OFFSET: i16 = -0x7000;

// The compiler cannot name a function of the kernel, so the programs call helpers that do not exist.

/// The helper that stands for `bpf_rdonly_cast`.
pub const CAST: i32 = i32::MAX;
/// The helper that stands for `bpf_session_is_return`.
pub const SESSION_IS_RETURN: i32 = i32::MAX - 1;
/// The helper that stands for `bpf_session_cookie`.
pub const SESSION_COOKIE: i32 = i32::MAX - 2;
