// SPDX-License-Identifier: GPL-2.0-or-later

//! Facts about the kernel that both backends' hooks rest on.

use core::ffi::CStr;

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

/// A function that the kernel may have built in, in a module that is loaded later, or not at all.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    /// The module that has it unless it is built in. Empty if it can only be built in.
    pub module: &'static CStr,
    /// Its name.
    pub name: &'static CStr,
}

/// The values of `kiocb.ki_complete` that io_uring uses.
pub const URING_COMPLETIONS: [Function; 2] = [
    Function { module: c"", name: c"io_complete_rw" },
    Function { module: c"", name: c"io_complete_rw_iopoll" },
];

/// The other values of `kiocb.ki_complete` that are hooked. An asynchronous call that ends through
/// any other function is counted as missed.
pub const OTHER_COMPLETIONS: [Function; 8] = [
    Function { module: c"", name: c"aio_complete_rw" },
    Function { module: c"", name: c"backing_aio_rw_complete" },
    Function { module: c"", name: c"backing_aio_queue_completion" },
    Function { module: c"overlay", name: c"ovl_aio_rw_complete" },
    Function { module: c"loop", name: c"lo_rw_aio_complete" },
    Function { module: c"erofs", name: c"erofs_fileio_ki_complete" },
    Function { module: c"nvmet", name: c"nvmet_file_io_done" },
    Function { module: c"target_core_file", name: c"cmd_rw_aio_complete" },
];

/// Called with an overlay inode and its new upper dentry when a file has been copied up.
pub const OVERLAY_COPIED_UP: Function = Function { module: c"overlay", name: c"ovl_inode_update" };

/// Called for every inode just before its memory is freed.
pub const INODE_FREED: Function = Function { module: c"", name: c"security_inode_free" };

/// Where filesystems hand their bios over. It runs before throttling, splitting and the addition
/// of a partition's start, and stacking drivers pass their clones on without it.
pub const SUBMIT_BIO: Function = Function { module: c"", name: c"submit_bio" };

/// The magic number of overlayfs.
pub const OVERLAY_MAGIC: u64 = 0x794c_7630;
/// The magic number of ext2, ext3 and ext4.
pub const EXT_MAGIC: u64 = 0xef53;
/// The magic number of XFS.
pub const XFS_MAGIC: u64 = 0x5846_5342;
/// The magic number of btrfs.
pub const BTRFS_MAGIC: u64 = 0x9123_683e;
/// The magic number of erofs.
pub const EROFS_MAGIC: u64 = 0xe0f5_e1e2;

/// Whether, in a filesystem with that magic number, an inode's number and generation are stored and
/// are no other inode's. A btrfs snapshot shares both, and FAT makes them up anew.
pub fn has_lasting_inodes(magic: u64) -> bool {
    matches!(magic, EXT_MAGIC | XFS_MAGIC)
}

/// Whether a magic number is that of a filesystem whose files are interfaces and hold no data.
#[inline(always)]
pub fn is_pseudo_filesystem(magic: u64) -> bool {
    matches!(
        magic as u32,
        0x9fa0 // proc
            | 0x6265_6572 // sysfs
            | 0x0027_e0eb // cgroup
            | 0x6367_7270 // cgroup2
            | 0x6462_6720 // debugfs
            | 0x7472_6163 // tracefs
            | 0x7363_6673 // securityfs
            | 0xf97c_ff8c // selinuxfs
            | 0x6265_6570 // configfs
            | 0xcafe_4a11 // bpf
            | 0x1cd1 // devpts
            | 0x1980_0202 // mqueue
            | 0x6e73_6673 // nsfs
            | 0x5049_4446 // pidfs
            | 0x0904_1934 // anonymous inodes
    )
}

/// What a hook can tell about a read or write bio from the bio alone.
#[derive(Clone, Copy, Debug)]
pub struct BioTraits {
    /// It is a write.
    pub write: bool,
    /// It has `REQ_SYNC` and `REQ_IDLE`, which is how the block layer knows a direct write.
    pub sync_idle: bool,
    /// It has `REQ_META`.
    pub meta: bool,
    /// Its first folio is in the block device's own cache, where some filesystems keep metadata.
    pub device_cache: bool,
    /// Its first folio is locked and not up to date.
    pub folio_filling: bool,
    /// Its first folio is under writeback.
    pub folio_writeback: bool,
}

/// Where to look for the file that a bio belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BioOwner {
    /// It fills or cleans page cache, so it is the file of its folios.
    Folio,
    /// It is the file of the direct call that the submitting task is in, if there is one.
    DirectCall,
    /// It belongs to no file.
    Filesystem,
}

impl BioTraits {
    /// Says whose the bio is.
    ///
    /// The pages of a direct bio belong to the caller's buffer, which can be a mapping of another
    /// file. And a direct call also submits bios that are not its own: for metadata, for the
    /// writeback of its range, and for faults on its buffer.
    #[inline(always)]
    pub fn owner(self) -> BioOwner {
        match self {
            Self { meta: true, .. } | Self { device_cache: true, .. } => BioOwner::Filesystem,
            Self { write: true, sync_idle: true, .. } => BioOwner::DirectCall,
            Self { write: true, folio_writeback: true, .. } => BioOwner::Folio,
            Self { write: true, .. } => BioOwner::Filesystem,
            Self { folio_filling: true, .. } => BioOwner::Folio,
            Self { .. } => BioOwner::DirectCall,
        }
    }
}
