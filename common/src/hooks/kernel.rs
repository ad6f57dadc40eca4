// SPDX-License-Identifier: GPL-2.0-or-later

//! Parts of the table of probe points, one by one.

use super::{abi::Magic, probes::Event};
pub use super::{
    attribution::{BioOwner, BioTraits},
    probes::Symbol as Function,
};

/// A member of `struct file_operations` that moves data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileOperation {
    /// `read_iter`, which serves every kind of `read`, asynchronous ones included.
    ReadIter,
    /// `write_iter`, likewise.
    WriteIter,
    /// `splice_read`, which also serves `sendfile`.
    SpliceRead,
    /// `splice_write`.
    SpliceWrite,
    /// `copy_file_range`.
    CopyFileRange,
    /// `remap_file_range`, which makes reflinks, for `copy_file_range(2)` too.
    RemapFileRange,
}

impl FileOperation {
    /// All of them.
    pub const ALL: [Self; 6] = [
        Self::ReadIter,
        Self::WriteIter,
        Self::SpliceRead,
        Self::SpliceWrite,
        Self::CopyFileRange,
        Self::RemapFileRange,
    ];
}

/// The values of `kiocb.ki_complete` that io_uring uses.
pub const URING_COMPLETIONS: [Function; 2] =
    *Event::AttemptCompleted.point().symbols.first_chunk().unwrap();
/// The other values of `kiocb.ki_complete` that are hooked.
pub const OTHER_COMPLETIONS: [Function; 8] =
    *Event::CallCompleted.point().symbols.first_chunk().unwrap();
/// Called with an overlay inode and its new upper dentry when a file has been copied up.
pub const OVERLAY_COPIED_UP: Function = Event::CopiedUp.point().symbols[0];
/// Called for every inode just before its memory is freed.
pub const INODE_FREED: Function = Event::InodeFreed.point().symbols[0];
/// Where filesystems hand their bios over.
pub const SUBMIT_BIO: Function = Event::BioSubmitted.point().symbols[0];
/// The magic number of overlayfs.
pub const OVERLAY_MAGIC: u64 = Magic::OVERLAY.0 as u64;
