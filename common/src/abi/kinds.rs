// SPDX-License-Identifier: GPL-2.0-or-later

//! The enums and flags in records.

use super::{Scalar, enumeration, flags, word::Packed};

enumeration! {
    /// A kind of call.
    pub enum CallKind {
        /// Every kind of read.
        Read,
        /// Every kind of write.
        Write,
        /// `splice` and `sendfile` from the file.
        SpliceRead,
        /// `splice` and `sendfile` to the file.
        SpliceWrite,
        /// `copy_file_range`.
        Copy,
        /// A reflink.
        Remap,
        /// `fsync`, `fdatasync`, `msync`, and the end of a synchronous write.
        Sync,
        /// `sync_file_range`.
        SyncRange,
        /// An open, once its path has been looked up.
        Open,
        /// The last close of an open file. Its return is not recorded.
        Close,
        /// `truncate`, `ftruncate` and `O_TRUNC`.
        Truncate,
        /// `fallocate`.
        Fallocate,
        /// `unlink`.
        Unlink,
        /// `rename`.
        Rename,
        /// `link`, which can bring a file below a watched directory.
        Link,
        /// A read fault's first try, among the pages that are cached.
        MapPages,
        /// A fault that gets its page.
        Fault,
        /// The first store to a clean page of a shared mapping.
        MakeWritable,
        /// The `stat` family.
        Stat,
        /// `lseek`.
        Seek,
        /// `readahead` and `posix_fadvise`.
        Advise,
        /// `mkdir`.
        Mkdir,
        /// `getxattr`.
        GetXattr,
        /// `setxattr`.
        SetXattr,
        /// `listxattr`.
        ListXattr,
        /// `removexattr`.
        RemoveXattr,
        /// `sync`.
        SyncAll,
        /// `syncfs`, which an unmount, a remount and a freeze do too. Its detail is the device.
        SyncFilesystem,
        /// `getdents`.
        ReadDirectory,
        /// `rmdir`.
        Rmdir,
        /// `symlink`.
        Symlink,
        /// `readlink`.
        Readlink,
        /// `chmod`, `chown` and `utimes`. Its detail is the [`AttributeFlags`].
        SetAttributes,
        /// `mmap`. Its detail is the protection, and above its lowest byte the flags.
        Map,
        /// `fcntl`, to set a lock. Its detail is the [`LockFlags`].
        LockRange,
        /// `flock`, likewise.
        LockFile,
        /// An open, from before its path is looked up. Its detail is the open flags.
        OpenByName,
        /// The `stat` family, likewise.
        StatByName,
        /// `access`, likewise. Its detail is the mode.
        Access,
        /// Any other call that takes a path, likewise.
        OtherByName,
    }
}

impl CallKind {
    /// Whether it takes a kiocb and an iterator.
    #[inline(always)]
    pub const fn is_iter(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }

    /// Whether it is a splice or a copy.
    #[inline(always)]
    pub const fn is_range(self) -> bool {
        matches!(self, Self::SpliceRead | Self::SpliceWrite | Self::Copy | Self::Remap)
    }

    /// Whether it is a page fault.
    #[inline(always)]
    pub const fn is_fault(self) -> bool {
        matches!(self, Self::MapPages | Self::Fault | Self::MakeWritable)
    }

    /// Whether it syncs whole filesystems, and so is on no file.
    #[inline(always)]
    pub const fn is_filesystem_sync(self) -> bool {
        matches!(self, Self::SyncAll | Self::SyncFilesystem)
    }

    /// Whether it makes a file without opening it, and so begins on a name that has no inode.
    #[inline(always)]
    pub const fn makes_file(self) -> bool {
        matches!(self, Self::Mkdir | Self::Symlink)
    }

    /// Whether it begins with a path, and so on no file yet.
    #[inline(always)]
    pub const fn is_by_name(self) -> bool {
        matches!(self, Self::OpenByName | Self::StatByName | Self::Access | Self::OtherByName)
    }

    /// Whether it takes or releases a lock on a file.
    #[inline(always)]
    pub const fn is_lock(self) -> bool {
        matches!(self, Self::LockRange | Self::LockFile)
    }

    /// Whether it gives a file another name.
    #[inline(always)]
    pub const fn is_rename_or_link(self) -> bool {
        matches!(self, Self::Rename | Self::Link)
    }
}

flags! {
    /// How a call is made.
    pub struct CallFlags(u32) {
        /// Direct I/O.
        DIRECT = 1 << 8,
        /// A write to the end of the file.
        APPEND = 1 << 9,
        /// It may not wait.
        NOWAIT = 1 << 10,
        /// A write that syncs.
        DSYNC = 1 << 11,
        /// This is the written side of a copy.
        TARGET = 1 << 12,
        /// An open that has created the file.
        CREATED = 1 << 13,
        /// A sync by a kernel thread.
        KERNEL_THREAD = 1 << 14,
        /// A sync by one of io_uring's threads.
        URING_THREAD = 1 << 15,
        /// The thread's [prelude](ScheduleStep::PreludeBegins) was the beginning of this call.
        HAS_PRELUDE = 1 << 16,
        /// The thread's last [`UserRegisters`](super::UserRegisters) are this call's.
        HAS_STACK = 1 << 17,
    }
}

flags! {
    /// What is asked of a lock on a file.
    pub struct LockFlags(u32) {
        /// `F_WRLCK`.
        EXCLUSIVE = 1,
        /// `F_UNLCK`.
        UNLOCK = 1 << 1,
        /// The call fails rather than wait.
        NOWAIT = 1 << 2,
        /// The call's offset counts from the start of the file. Its length can be negative.
        HAS_RANGE = 1 << 3,
    }
}

flags! {
    /// What a change of attributes is for: the kernel's `ATTR_` flags.
    pub struct AttributeFlags(u32) {
        /// The permissions.
        MODE = 1,
        /// The length.
        SIZE = 1 << 3,
        /// The time of access or of modification.
        TIMES = 3 << 4,
        /// The kernel takes privileges from a file that is written to.
        FORCE = 1 << 9,
    }
}

enumeration! {
    /// How a call reports its result: what a backend can say of a [`Begin::callback`](super::Begin).
    pub enum Completion {
        /// By returning it.
        Synchronous,
        /// Through one of io_uring's functions.
        Uring,
        /// Through another function that is hooked.
        Hooked,
        /// Through a function that is not hooked.
        Unseen,
    }
}

enumeration! {
    /// What a bio does.
    pub enum BioOp {
        /// It reads.
        Read,
        /// It writes. It is empty if it only flushes.
        Write,
        /// It discards.
        Discard,
        /// It writes zeroes, and carries no data.
        WriteZeroes,
    }
}

enumeration! {
    /// Whose a bio is.
    pub enum Attribution {
        /// The file's whose page cache it holds.
        File,
        /// The direct call's that the submitting thread is in.
        Call,
        /// The filesystem's own.
        Filesystem,
        /// The device's, which is watched as a whole.
        Device,
    }
}

flags! {
    /// What else is known of a bio.
    pub struct BioFlags(u32) {
        /// Its vector is not its own, and other bios in flight may have it too.
        BORROWS = 1 << 5,
        /// It reads into pages that show no file or no true offset, as compressed data does.
        OPAQUE = 1 << 6,
        /// `REQ_SYNC`.
        SYNC = 1 << 8,
        /// `REQ_META`.
        META = 1 << 9,
        /// `REQ_IDLE`.
        IDLE = 1 << 10,
        /// `REQ_FUA`.
        FUA = 1 << 11,
        /// `REQ_PREFLUSH`.
        PREFLUSH = 1 << 12,
        /// `REQ_RAHEAD`.
        RAHEAD = 1 << 13,
        /// `REQ_NOWAIT`.
        NOWAIT = 1 << 14,
    }
}

enumeration! {
    /// How far a bio has come.
    pub enum Stage {
        /// Its request is given to the driver.
        Issued,
        /// Its request has moved so many of its bytes.
        Done,
        /// Likewise, but a flush follows, and then [`Stage::Done`] with no bytes.
        Written,
        /// It ends without having been in a request.
        Ended,
        /// It is a new bio that is not watched, so a watched one that was at its address is over.
        Replaced,
    }
}

enumeration! {
    /// What a [`Marker`](super::Marker) says.
    #[non_exhaustive]
    pub enum MarkerKind {
        /// A read finds a page missing from the page cache. The value is the file's key.
        CacheMiss,
        /// A sync waits for the journal.
        JournalWait,
        /// Follows a cache miss if the file may be small enough to be stored in its inode.
        MaybeInline,
        /// The thread's next [`File`](super::File) is a regular one. The value is the address of its
        /// `file_operations`.
        Operations,
        /// A file that is not known to be watched is used, and has hard links that are not in the
        /// dentry cache. The value is its filesystem's [`DevT`](super::DevT).
        OtherNames,
        /// A request for a lock on a file has to wait. The value is the process that holds it.
        LockHeld,
    }
}

enumeration! {
    /// What happens on an io_uring.
    pub enum UringStep {
        /// `io_uring_setup` is called.
        Setup,
        /// `io_uring_register` is called.
        Register,
        /// `io_uring_enter` is called.
        Enter,
        /// A batch of requests is about to be submitted.
        Batch,
        /// A worker takes up a request.
        Work,
        /// The innermost of those is over.
        Leave,
        /// The ring has been made.
        Create,
        /// Something has been registered with it.
        Registered,
        /// A request is submitted.
        Submit,
        /// A request's descriptor is looked up.
        FileGet,
        /// A request is left to a worker.
        QueueWork,
        /// A request waits for those before it.
        Defer,
        /// A request is linked behind another.
        Link,
        /// A request is cancelled because the one before it has failed.
        FailLink,
        /// A request waits for its file to be ready.
        PollArm,
        /// That file is ready.
        TaskAdd,
        /// A request is refused.
        Failed,
        /// A write has to be continued.
        ShortWrite,
        /// A result is posted.
        Complete,
        /// A result finds the completion queue full.
        Overflow,
        /// A thread waits for results.
        Wait,
        /// A thread has done the work that was queued for it.
        TaskWork,
        /// A thread has done a ring's deferred work.
        LocalWork,
    }
}

enumeration! {
    /// What happens to a thread's probed calls in user space.
    pub enum UserStep {
        /// A call begins.
        Entered,
        /// Calls return: one, and those that led to it by tail calls.
        Returned,
        /// Calls turn out to be over, without a return having been seen.
        Left,
    }
}

enumeration! {
    /// What happens to a thread that may be in a watched call.
    pub enum ScheduleStep {
        /// It leaves the CPU, and waits to be woken.
        Slept,
        /// It leaves the CPU, and could go on.
        Preempted,
        /// It is woken.
        Woken,
        /// It gets a CPU.
        Resumed,
        /// It is in no watched call, but has to wait for a lock that may be the beginning of one.
        PreludeBegins,
        /// That has led to no watched call.
        PreludeDropped,
    }
}

enumeration! {
    /// What happens at a lock.
    pub enum LockStep {
        /// The thread begins to wait for it.
        Awaited,
        /// The thread stops waiting.
        Left,
        /// The thread has got it, while others wait.
        Acquired,
        /// The thread freezes the filesystem.
        Frozen,
    }
}

enumeration! {
    /// What a lock protects.
    pub enum LockKind {
        /// Anything else.
        Other,
        /// A file or a directory: it is `i_rwsem`.
        Inode,
        /// A filesystem, from being frozen during a write.
        Freeze,
    }
}

enumeration! {
    /// What some traffic does.
    pub enum TrafficKind {
        /// A bio reads.
        Read,
        /// A bio writes, past the page cache of any file.
        Written,
        /// A bio cleans a file's page cache.
        WrittenBack,
        /// Calls dirty a file's page cache.
        Dirtied,
    }
}

flags! {
    /// What an instruction with a uprobe is.
    pub struct Instruction(u32) {
        /// The first of a function.
        ENTRY = 1,
        /// A `ret`.
        RETURN = 1 << 1,
        /// A jump to the entry of a probed function.
        TAIL_CALL = 1 << 2,
        /// A jump to code whose returns may have no probes.
        BLIND_JUMP = 1 << 3,
    }
}

/// What a uprobe is attached with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UprobeCookie {
    /// The number of its function, if it is at an entry.
    pub function: u32,
    /// What it is at.
    pub instruction: Instruction,
}

impl Scalar for UprobeCookie {
    #[inline(always)]
    fn from_word(word: u64) -> Self {
        Self { function: (word >> 32) as u32, instruction: Instruction::from_word(word) }
    }

    #[inline(always)]
    fn to_word(self) -> u64 {
        (u64::from(self.function) << 32) | self.instruction.to_word()
    }
}

/// Says how many bits of a record's word each enum has.
macro_rules! widths {
    ($($name:ident: $bits:literal),*) => {$(
        impl Packed for $name {
            #[inline(always)]
            fn pack(self, _: usize) -> u64 {
                const { assert!(Self::ALL.len() <= 1 << $bits) };
                self as u64
            }

            #[inline(always)]
            fn unpack(words: &[u64], shift: u32) -> Option<Self> {
                Self::from_number((words.first()? >> shift) & ((1 << $bits) - 1))
            }
        }
    )*};
}

widths!(CallKind: 8, BioOp: 3, Attribution: 2, Stage: 8, MarkerKind: 8, UringStep: 8, UserStep: 2);
widths!(ScheduleStep: 8, LockStep: 8, LockKind: 8, TrafficKind: 8);
