// SPDX-License-Identifier: GPL-2.0-or-later

//! What identifies and describes devices, threads, files and filesystems.

use super::{Scalar, word::Packed};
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

/// What has [`WatchFlags`](super::WatchFlags). The two low bits tell the kinds apart:
///
/// | Bits | Kind |
/// |---|---|
/// | `00` | A [`FileKey`], or a file's persistent key |
/// | `01` | A process |
/// | `10` | A name in a directory, or a path |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct WatchKey(pub u64);

impl WatchKey {
    /// The key of a process.
    #[inline(always)]
    pub const fn process(tgid: u32) -> Self {
        Self(((tgid as u64) << 2) | 1)
    }

    /// Whether it is a process's.
    #[inline(always)]
    pub const fn is_process(self) -> bool {
        self.0 & 1 != 0
    }
}

impl From<FileKey> for WatchKey {
    #[inline(always)]
    fn from(file: FileKey) -> Self {
        Self(file.0)
    }
}

/// An inode's `i_mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct FileMode(pub u16);

impl FileMode {
    /// `S_IFREG`.
    pub const REGULAR: Self = Self(0o100_000);
    /// `S_IFDIR`.
    pub const DIRECTORY: Self = Self(0o040_000);
    /// `S_IFLNK`.
    pub const SYMLINK: Self = Self(0o120_000);
    /// `S_IFBLK`.
    pub const BLOCK_DEVICE: Self = Self(0o060_000);
    /// The type of no inode, and of some that filesystems keep to themselves.
    pub const UNTYPED: Self = Self(0);

    /// The mode without its permissions, to be compared with the constants.
    #[inline(always)]
    pub const fn file_type(self) -> Self {
        Self(self.0 & 0o170_000)
    }

    /// Whether anybody may execute it.
    #[inline(always)]
    pub const fn is_executable(self) -> bool {
        self.0 & 0o111 != 0
    }
}

/// A superblock's `s_magic`, which tells the type of its filesystem.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Magic(pub u32);

impl Magic {
    /// btrfs.
    pub const BTRFS: Self = Self(0x9123_683e);
    /// erofs.
    pub const EROFS: Self = Self(0xe0f5_e1e2);
    /// ext2, ext3 and ext4.
    pub const EXT: Self = Self(0xef53);
    /// overlayfs.
    pub const OVERLAY: Self = Self(0x794c_7630);
    /// tmpfs.
    pub const TMPFS: Self = Self(0x0102_1994);
    /// The filesystem that has the block devices' own inodes.
    pub const BDEV: Self = Self(0x6264_6576);
    /// XFS.
    pub const XFS: Self = Self(0x5846_5342);

    /// Whether an inode's number and generation are stored, and are no other inode's. A btrfs
    /// snapshot shares both, and FAT makes them up anew.
    pub const fn has_persistent_inodes(self) -> bool {
        matches!(self, Self::EXT | Self::XFS)
    }

    /// Whether the filesystem's files are interfaces, and hold no data.
    #[inline(always)]
    pub const fn is_pseudo(self) -> bool {
        matches!(
            self.0,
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
}

/// A place in a bio's vector. Later places compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct BvecPosition(pub u64);

impl BvecPosition {
    /// The place that is `offset` bytes into the entry at `index`.
    #[inline(always)]
    pub const fn new(index: u32, offset: u32) -> Self {
        Self(((index as u64) << 32) | offset as u64)
    }
}

/// A thread's name: the 16 bytes of `task_struct.comm`, as they are in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskComm(pub [u64; 2]);

impl TaskComm {
    /// The name that `task_struct.comm` would hold for `name`.
    pub fn new(name: &[u8]) -> Self {
        let byte = |index: usize| name.get(index).copied().filter(|_| index < 15).unwrap_or(0);
        Self([0, 8].map(|start| u64::from_ne_bytes(core::array::from_fn(|at| byte(start + at)))))
    }

    /// Its bytes. The name ends at the first NUL.
    #[inline]
    pub fn bytes(self) -> [u8; 16] {
        let mut bytes = [0; 16];
        bytes.copy_from_slice(self.0.map(u64::to_ne_bytes).as_flattened());
        bytes
    }
}

impl Packed for TaskComm {
    const WORDS: usize = 2;

    #[inline(always)]
    fn pack(self, index: usize) -> u64 {
        self.0.pack(index)
    }

    #[inline(always)]
    fn unpack(words: &[u64], shift: u32) -> Option<Self> {
        Packed::unpack(words, shift).map(Self)
    }
}

macro_rules! scalars {
    ($($name:ident),*) => {$(
        impl Scalar for $name {
            #[inline(always)]
            fn from_word(word: u64) -> Self {
                Self(Scalar::from_word(word))
            }

            #[inline(always)]
            fn to_word(self) -> u64 {
                self.0.to_word()
            }
        }
    )*};
}

scalars!(BvecPosition, DevT, FileKey, FileMode, Magic, PidTgid, WatchKey);
