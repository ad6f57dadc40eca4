// SPDX-License-Identifier: GPL-2.0-or-later

//! The functions whose calls become events.

pub use super::super::abi::{CallKind as Site, Scope};
use super::kernel::{EXT_MAGIC, Function, XFS_MAGIC};
use core::ffi::CStr;

/// Where a site's function is found.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// In this member of a filesystem's `struct file_operations`.
    Operation(&'static str),
    /// In the core kernel, by this name.
    Core(&'static CStr),
}

macro_rules! sites {
    ($($(#[$doc:meta])* $site:ident: $scope:ident, $place:ident($name:literal);)*) => {
        impl Site {
            /// Where its function is.
            pub fn place(self) -> Place {
                match self { $(Self::$site => Place::$place($name),)* }
            }

            /// What it is needed for.
            pub fn scope(self) -> Scope {
                match self { $(Self::$site => Scope::$scope,)* }
            }
        }
    };
}

sites! {
    /// Every kind of read.
    Read: Data, Operation("read_iter");
    /// Every kind of write.
    Write: Data, Operation("write_iter");
    /// `splice` and `sendfile` from the file.
    SpliceRead: Data, Operation("splice_read");
    /// `splice` and `sendfile` to the file.
    SpliceWrite: Data, Operation("splice_write");
    /// `copy_file_range`.
    Copy: Data, Operation("copy_file_range");
    /// A reflink.
    Remap: Data, Operation("remap_file_range");
    /// `fsync`, `fdatasync`, `msync`, and the end of a synchronous write.
    Sync: Record, Operation("fsync");
    /// `sync_file_range`.
    SyncRange: Record, Core(c"sync_file_range");
    /// An open, once its path has been looked up.
    Open: Record, Core(c"do_dentry_open");
    /// The last close of an open file. Only its entry is hooked.
    Close: Record, Core(c"locks_remove_file");
    /// `truncate`, `ftruncate` and `O_TRUNC`.
    Truncate: Record, Core(c"do_truncate");
    /// `fallocate`.
    Fallocate: Record, Core(c"vfs_fallocate");
    /// `unlink`.
    Unlink: Record, Core(c"vfs_unlink");
    /// `rename`.
    Rename: Record, Core(c"vfs_rename");
    /// `link`, which can bring a file below a watched directory.
    Link: Record, Core(c"vfs_link");
    /// A read fault's first try, among the pages that are cached.
    MapPages: Record, Core(c"filemap_map_pages");
    /// A fault that gets its page.
    Fault: Record, Core(c"filemap_fault");
    /// The first store to a clean page of a shared mapping.
    MakeWritable: Record, Core(c"do_page_mkwrite");
    /// The `stat` family.
    Stat: Metadata, Core(c"vfs_getattr_nosec");
    /// `lseek`.
    Seek: Metadata, Operation("llseek");
    /// `readahead` and `posix_fadvise`.
    Advise: Metadata, Core(c"generic_fadvise");
    /// `mkdir`.
    Mkdir: Metadata, Core(c"vfs_mkdir");
    /// `getxattr`.
    GetXattr: Metadata, Core(c"vfs_getxattr");
    /// `setxattr`.
    SetXattr: Metadata, Core(c"vfs_setxattr");
    /// `listxattr`.
    ListXattr: Metadata, Core(c"vfs_listxattr");
    /// `removexattr`.
    RemoveXattr: Metadata, Core(c"vfs_removexattr");
}

impl Site {
    /// The site in the low bits of a record's `call`.
    #[inline(always)]
    pub fn of(call: u64) -> Option<Self> {
        Self::ALL.get(usize::from(call as u8)).copied()
    }
}

/// Called when a read finds a page missing from the cache.
pub const CACHE_MISS: Function = Function { module: c"", name: c"page_cache_sync_ra" };

/// Called with the mount of each call that changes a name or a file, before that call's own function.
pub const MOUNT_USED: Function = Function { module: c"", name: c"mnt_want_write" };

/// Called with each bio of a direct call and its offset in the file, before it is submitted.
pub const DIRECT_BIO: Function = Function { module: c"", name: c"iomap_dio_submit_bio" };

/// Where a sync waits for the journal, on the filesystem with that magic number. Such a filesystem
/// keeps the module that has the function loaded.
pub const JOURNAL_WAITS: [(u64, Function); 3] = [
    (EXT_MAGIC, Function { module: c"jbd2", name: c"jbd2_log_wait_commit" }),
    (XFS_MAGIC, Function { module: c"xfs", name: c"xfs_log_force_seq" }),
    (XFS_MAGIC, Function { module: c"xfs", name: c"xfs_log_force" }),
];
