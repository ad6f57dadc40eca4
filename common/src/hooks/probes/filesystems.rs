// SPDX-License-Identifier: GPL-2.0-or-later

//! The functions that the common filesystems have in their `file_operations`.
//!
//! With these, a filesystem is hooked without being looked into, which could hang, and before it has
//! any file. They need not be complete: a recording compares each watched file's own operations
//! with what is hooked, and hooks what is missing.
//!
//! `page_mkwrite` and `listxattr` are here as well, because a compiler may inline the VFS's own
//! functions for those. Where both are hooked, the inner call is a part of the outer.

use super::super::abi::{
    CallKind::{
        self, Copy, Fault, ListXattr, MakeWritable, Read, Remap, Seek, SpliceRead, SpliceWrite,
        Sync, Write,
    },
    Magic,
};
use core::ffi::CStr;

/// A filesystem driver.
#[derive(Clone, Copy, Debug)]
pub struct Filesystem {
    /// Its types in the mount table. It is registered under the first.
    pub types: &'static [&'static CStr],
    /// The module that has it, unless it is built in.
    pub module: &'static CStr,
    /// The magic number of its superblocks.
    pub magic: Magic,
    /// It is what a machine keeps its own data on, so that a mount of it may appear anywhere.
    pub is_local: bool,
    /// Each kind of call with the names that its function has had. The first that the kernel has counts.
    pub functions: &'static [(CallKind, &'static [&'static CStr])],
}

macro_rules! filesystems {
    ($([$($type:literal),*] in $module:literal, $magic:expr, local: $is_local:literal {
        $($kind:ident: $($name:literal)|*,)*
    })*) => {
        /// The drivers that can be hooked by name.
        pub const FILESYSTEMS: &[Filesystem] = &[$(Filesystem {
            types: &[$($type),*],
            module: $module,
            magic: $magic,
            is_local: $is_local,
            functions: &[$(($kind, &[$($name),*])),*],
        }),*];
    };
}

filesystems! {
    [c"ext4", c"ext3", c"ext2"] in c"ext4", Magic::EXT, local: true {
        Read: c"ext4_file_read_iter",
        Write: c"ext4_file_write_iter",
        SpliceRead: c"ext4_file_splice_read",
        Sync: c"ext4_sync_file",
        Seek: c"ext4_llseek",
        Seek: c"ext4_dir_llseek",
        MakeWritable: c"ext4_page_mkwrite",
        ListXattr: c"ext4_listxattr",
    }
    [c"xfs"] in c"xfs", Magic::XFS, local: true {
        Read: c"xfs_file_read_iter",
        Write: c"xfs_file_write_iter",
        SpliceRead: c"xfs_file_splice_read",
        Remap: c"xfs_file_remap_range",
        Sync: c"xfs_file_fsync",
        Sync: c"xfs_dir_fsync",
        Seek: c"xfs_file_llseek",
        Seek: c"generic_file_llseek",
        MakeWritable: c"xfs_filemap_page_mkwrite",
        ListXattr: c"xfs_vn_listxattr",
    }
    [c"btrfs"] in c"btrfs", Magic::BTRFS, local: true {
        Read: c"btrfs_file_read_iter",
        Write: c"btrfs_file_write_iter",
        // The ioctls for compressed extents, which take a kiocb and an iterator too.
        Read: c"btrfs_encoded_read",
        Write: c"btrfs_do_encoded_write",
        SpliceRead: c"btrfs_file_splice_read" | c"filemap_splice_read",
        Remap: c"btrfs_remap_file_range",
        Sync: c"btrfs_sync_file",
        Seek: c"btrfs_file_llseek",
        Seek: c"btrfs_dir_llseek" | c"generic_file_llseek",
        MakeWritable: c"btrfs_page_mkwrite",
        ListXattr: c"btrfs_listxattr",
    }
    [c"f2fs"] in c"f2fs", Magic(0xf2f5_2010), local: true {
        Read: c"f2fs_file_read_iter",
        Write: c"f2fs_file_write_iter",
        SpliceRead: c"f2fs_file_splice_read",
        Sync: c"f2fs_sync_file",
        Seek: c"f2fs_llseek",
        Seek: c"generic_file_llseek",
        MakeWritable: c"f2fs_vm_page_mkwrite",
        ListXattr: c"f2fs_listxattr",
    }
    [c"tmpfs", c"devtmpfs"] in c"", Magic::TMPFS, local: true {
        Read: c"shmem_file_read_iter",
        Write: c"shmem_file_write_iter" | c"generic_file_write_iter",
        SpliceRead: c"shmem_file_splice_read",
        Sync: c"noop_fsync",
        Seek: c"shmem_file_llseek",
        Seek: c"offset_dir_llseek" | c"dcache_dir_lseek",
        // Its faults do not pass through `filemap_fault`.
        Fault: c"shmem_fault",
        ListXattr: c"shmem_listxattr",
    }
    [c"bdev"] in c"", Magic::BDEV, local: true {
        Read: c"blkdev_read_iter",
        Write: c"blkdev_write_iter",
        SpliceRead: c"filemap_splice_read",
        Sync: c"blkdev_fsync",
        Seek: c"blkdev_llseek",
        MakeWritable: c"filemap_page_mkwrite",
    }
    [c"ramfs"] in c"", Magic(0x8584_58f6), local: false {
        Read: c"generic_file_read_iter",
        Write: c"generic_file_write_iter",
        SpliceRead: c"filemap_splice_read",
        Sync: c"noop_fsync",
        Seek: c"generic_file_llseek",
        MakeWritable: c"filemap_page_mkwrite",
    }
    [c"overlay"] in c"overlay", Magic::OVERLAY, local: false {
        Read: c"ovl_read_iter",
        Write: c"ovl_write_iter",
        SpliceRead: c"ovl_splice_read",
        SpliceWrite: c"ovl_splice_write",
        Copy: c"ovl_copy_file_range",
        Remap: c"ovl_remap_file_range",
        Sync: c"ovl_fsync",
        Sync: c"ovl_dir_fsync",
        Seek: c"ovl_llseek",
        Seek: c"ovl_dir_llseek",
        ListXattr: c"ovl_listxattr",
    }
    [c"vfat", c"msdos"] in c"fat", Magic(0x4d44), local: false {
        Read: c"generic_file_read_iter",
        Write: c"generic_file_write_iter",
        SpliceRead: c"filemap_splice_read",
        Sync: c"fat_file_fsync",
        Seek: c"generic_file_llseek",
        MakeWritable: c"filemap_page_mkwrite",
    }
    [c"squashfs"] in c"squashfs", Magic(0x7371_7368), local: false {
        Read: c"generic_file_read_iter",
        SpliceRead: c"filemap_splice_read",
        Seek: c"squashfs_llseek" | c"generic_file_llseek",
        ListXattr: c"squashfs_listxattr",
    }
    [c"erofs"] in c"erofs", Magic::EROFS, local: false {
        Read: c"erofs_file_read_iter",
        SpliceRead: c"filemap_splice_read",
        Seek: c"erofs_file_llseek" | c"generic_file_llseek",
        ListXattr: c"erofs_listxattr",
    }
    [c"nfs", c"nfs4"] in c"nfs", Magic(0x6969), local: false {
        Read: c"nfs_file_read",
        Write: c"nfs_file_write",
        SpliceRead: c"nfs_file_splice_read",
        Sync: c"nfs_file_fsync",
        Sync: c"nfs_fsync_dir",
        Seek: c"nfs_file_llseek",
        MakeWritable: c"nfs_vm_page_mkwrite",
    }
    [c"fuse", c"fuseblk", c"virtiofs"] in c"fuse", Magic(0x6573_5546), local: false {
        Read: c"fuse_file_read_iter",
        Write: c"fuse_file_write_iter",
        SpliceRead: c"fuse_splice_read",
        SpliceWrite: c"fuse_splice_write",
        Copy: c"fuse_copy_file_range",
        Sync: c"fuse_fsync",
        Sync: c"fuse_dir_fsync",
        Seek: c"fuse_file_llseek",
        MakeWritable: c"fuse_page_mkwrite",
        ListXattr: c"fuse_listxattr",
    }
    [c"9p"] in c"9p", Magic(0x0102_1997), local: false {
        Read: c"v9fs_file_read_iter",
        Write: c"v9fs_file_write_iter",
        // 6.1 has these for `cache=mmap`.
        Read: c"v9fs_mmap_file_read_iter",
        Write: c"v9fs_mmap_file_write_iter",
        SpliceRead: c"v9fs_file_splice_read",
        Sync: c"v9fs_file_fsync_dotl",
        Seek: c"generic_file_llseek",
        MakeWritable: c"v9fs_vm_page_mkwrite",
        ListXattr: c"v9fs_listxattr",
    }
}
