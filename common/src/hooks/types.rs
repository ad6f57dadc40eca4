// SPDX-License-Identifier: GPL-2.0-or-later

//! The kernel's structures and flags, as far as the hooks name them.

use super::abi::{Scalar, flags};
use core::{fmt, marker::PhantomData};

/// The address of what may be a `T`, or null. It may dangle, so it is only read by probe reads.
#[repr(transparent)]
pub struct Ptr<T>(u64, PhantomData<fn() -> T>);

impl<T> Ptr<T> {
    /// Null.
    pub const NULL: Self = Self::new(0);

    /// The pointer to `address`.
    #[inline(always)]
    pub const fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    /// Its address.
    #[inline(always)]
    pub const fn address(self) -> u64 {
        self.0
    }

    /// Whether it is null.
    #[inline(always)]
    pub const fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The same address, taken for a `U`'s.
    #[inline(always)]
    pub const fn cast<U>(self) -> Ptr<U> {
        Ptr::new(self.0)
    }

    /// The `U` that is so many bytes further on.
    #[inline(always)]
    pub const fn byte_add<U>(self, bytes: u64) -> Ptr<U> {
        Ptr::new(self.0.wrapping_add(bytes))
    }

    /// `container_of`: the `U` that has this at `offset`.
    #[inline(always)]
    pub const fn container<U>(self, offset: u64) -> Ptr<U> {
        Ptr::new(self.0.wrapping_sub(offset))
    }
}

// Deriving these would ask the same of `T`.
impl<T> Clone for Ptr<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Default for Ptr<T> {
    #[inline(always)]
    fn default() -> Self {
        Self::NULL
    }
}

impl<T> PartialEq for Ptr<T> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Ptr<T> {}

impl<T> fmt::Debug for Ptr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl<T> Scalar for Ptr<T> {
    #[inline(always)]
    fn from_word(word: u64) -> Self {
        Self::new(word)
    }

    #[inline(always)]
    fn to_word(self) -> u64 {
        self.0
    }
}

/// A structure of the kernel's.
pub trait Struct {
    /// Its name in C.
    const NAME: &'static str;
}

macro_rules! structs {
    ($($name:ident = $c:literal,)*) => {$(
        #[doc = concat!("`struct ", $c, "`.")]
        #[derive(Clone, Copy, Debug)]
        pub enum $name {}

        impl Struct for $name {
            const NAME: &'static str = $c;
        }
    )*};
}

structs! {
    AddressSpace = "address_space",
    BackingFile = "backing_file",
    Bio = "bio",
    BioVec = "bio_vec",
    BlockDevice = "block_device",
    Dentry = "dentry",
    File = "file",
    FileLock = "file_lock",
    Flock = "flock",
    HlistNode = "hlist_node",
    Iattr = "iattr",
    Inode = "inode",
    IoKiocb = "io_kiocb",
    IoRingCtx = "io_ring_ctx",
    IoRings = "io_rings",
    IoWqWork = "io_wq_work",
    IomapIter = "iomap_iter",
    IovIter = "iov_iter",
    Kiocb = "kiocb",
    MmStruct = "mm_struct",
    Mount = "mount",
    Mutex = "mutex",
    Nameidata = "nameidata",
    OpenFlags = "open_flags",
    Page = "page",
    Path = "path",
    PtRegs = "pt_regs",
    ReadaheadControl = "readahead_control",
    RenameData = "renamedata",
    Request = "request",
    RequestQueue = "request_queue",
    RwSemaphore = "rw_semaphore",
    SuperBlock = "super_block",
    Task = "task_struct",
    VfsMount = "vfsmount",
    VmArea = "vm_area_struct",
    VmFault = "vm_fault",
}

/// Whatever a pointer points to that only serves as a key.
#[derive(Clone, Copy, Debug)]
pub enum Void {}

// The flags below are macros in C, and so not in BTF.

flags! {
    /// `kiocb.ki_flags`. All but `DIRECT` are user space's `RWF_` values.
    pub struct IocbFlags(u32) {
        /// `IOCB_DSYNC`.
        DSYNC = 2,
        /// `IOCB_NOWAIT`.
        NOWAIT = 8,
        /// `IOCB_APPEND`.
        APPEND = 16,
        /// `IOCB_DIRECT`.
        DIRECT = 1 << 17,
    }
}

flags! {
    /// `file.f_mode`.
    pub struct FMode(u32) {
        /// `FMODE_CREATED`.
        CREATED = 1 << 20,
        /// `FMODE_BACKING` has been each of these bits, so what they suggest has to be checked.
        MAYBE_BACKING = 3 << 24,
    }
}

flags! {
    /// The flags of the tracepoint `contention_begin`.
    pub struct ContentionFlags(u32) {
        /// `LCB_F_SPIN`.
        SPIN = 1,
        /// `LCB_F_READ`.
        READ = 1 << 1,
        /// `LCB_F_WRITE`.
        WRITE = 1 << 2,
        /// `LCB_F_RT`.
        RT = 1 << 3,
        /// `LCB_F_PERCPU`.
        PERCPU = 1 << 4,
        /// `LCB_F_MUTEX`.
        MUTEX = 1 << 5,
    }
}

flags! {
    /// `task_struct.flags`.
    pub struct TaskFlags(u32) {
        /// `PF_IO_WORKER`.
        IO_WORKER = 0x10,
        /// `PF_KTHREAD`.
        KTHREAD = 0x0020_0000,
    }
}
