// SPDX-License-Identifier: GPL-2.0-or-later

//! What a call is made on and with, as read from its function's arguments.

use super::{
    Memory, Ptr,
    abi::{AttributeFlags, CallFlags, CallKind, Options, Scalar},
    layout::{self as f, Constant},
    types::{
        Dentry, FMode, File, Iattr, Inode, IocbFlags, IovIter, Kiocb, Path, RenameData, SuperBlock,
        TaskFlags, VfsMount, VmFault, Void,
    },
};

const ATTR_FILE: u32 = 1 << 13;
const O_PATH: u32 = 0o10_000_000;
const REMAP_FILE_DEDUP: u32 = 1;

/// A call of `read_iter` or `write_iter`. It is read only as far as it is asked, since most are on
/// files that are not watched.
#[derive(Clone, Copy)]
pub struct IterCall<M: Memory> {
    m: M,
    iter: M::Trusted<IovIter>,
    /// Its kiocb.
    pub kiocb: M::Trusted<Kiocb>,
    /// The open file.
    pub file: M::Trusted<File>,
    /// The inode that has the data: for a block device, not that of its node in `/dev`.
    pub inode: M::Trusted<Inode>,
}

impl<M: Memory> IterCall<M> {
    /// The call with those arguments, unless its file has no page cache.
    #[inline(always)]
    pub fn new(m: M, kiocb: M::Trusted<Kiocb>, iter: M::Trusted<IovIter>) -> Option<Self> {
        let (file, inode) = Self::subject(m, kiocb)?;
        Some(Self { m, iter, kiocb, file, inode })
    }

    /// Its open file and its inode.
    #[inline(always)]
    pub(super) fn subject(
        m: M,
        kiocb: M::Trusted<Kiocb>,
    ) -> Option<(M::Trusted<File>, M::Trusted<Inode>)> {
        let file = m.follow(kiocb, f::KI_FILE)?;
        Some((file, m.follow(m.follow(file, f::F_MAPPING)?, f::MAPPING_HOST)?))
    }

    /// How it is made.
    #[inline(always)]
    pub fn flags(&self) -> CallFlags {
        let flags = self.m.load(self.kiocb, f::KI_FLAGS);
        CallFlags::DIRECT.when(flags.contains(IocbFlags::DIRECT))
            | CallFlags::APPEND.when(flags.contains(IocbFlags::APPEND))
            | CallFlags::NOWAIT.when(flags.contains(IocbFlags::NOWAIT))
            | CallFlags::DSYNC.when(flags.contains(IocbFlags::DSYNC))
    }

    /// Its `ki_complete`, which is null if the caller waits.
    #[inline(always)]
    pub fn callback(&self) -> Ptr<Void> {
        self.m.load(self.kiocb, f::KI_COMPLETE)
    }

    /// Where in the file.
    #[inline(always)]
    pub fn offset(&self) -> u64 {
        self.m.load(self.kiocb, f::KI_POS)
    }

    /// How many bytes it asks for.
    #[inline(always)]
    pub fn length(&self) -> u64 {
        self.m.load(self.iter, f::ITER_COUNT)
    }
}

/// Any other call.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Operands {
    /// The open file, if any.
    pub file: Ptr<File>,
    /// The name, if it is not to be taken from an open file.
    pub dentry: Ptr<Dentry>,
    /// The mount of that name, if the function is given it.
    pub mount: Ptr<VfsMount>,
    /// The inode, if neither the file nor the name leads to it.
    pub inode: Ptr<Inode>,
    /// The filesystem, if the call is on all of one.
    pub superblock: Ptr<SuperBlock>,
    /// The name that a rename or link makes.
    pub new_name: Ptr<Dentry>,
    /// The file that a copy writes to, and where.
    pub copy_to: (Ptr<File>, u64),
    /// How it is made.
    pub flags: CallFlags,
    /// As in [`Begin`](super::abi::Begin).
    pub detail: u32,
    /// Where in the file.
    pub offset: u64,
    /// How many bytes.
    pub length: u64,
    /// It changes the attribute that is the file's size, and so is a [`CallKind::Truncate`].
    pub resizes: bool,
}

impl Operands {
    /// The side of a copy that is written to.
    #[inline(always)]
    pub fn second_side(&self) -> Self {
        let (file, offset) = self.copy_to;
        Self { file, offset, flags: CallFlags::TARGET, length: self.length, ..Self::default() }
    }

    /// The name that the call has come by, and the inode that it is on.
    #[inline(always)]
    pub fn resolve(&self, m: impl Memory, kind: CallKind) -> (Ptr<Dentry>, Ptr<Inode>) {
        let has_name = !self.dentry.is_null();
        let dentry = if has_name { self.dentry } else { m.read(self.file, f::F_DENTRY) };
        let inode = match kind {
            _ if !self.inode.is_null() => self.inode,
            // An open has no mapping yet.
            CallKind::Open => m.read(dentry, f::D_INODE),
            CallKind::Close => m.read(self.file, f::F_INODE),
            _ if has_name => m.read(dentry, f::D_INODE),
            _ => m.read(m.read(self.file, f::F_MAPPING), f::MAPPING_HOST),
        };
        (dentry, inode)
    }

    /// Whether it is a splice or a copy that bypasses the page cache. An overlay passes these on to
    /// a file whose own calls are not watched.
    #[inline(always)]
    pub fn is_direct(&self, m: impl Memory, kind: CallKind) -> bool {
        matches!(kind, CallKind::SpliceRead | CallKind::SpliceWrite | CallKind::Copy)
            && m.read(self.file, f::F_IOCB_FLAGS).contains(IocbFlags::DIRECT)
    }
}

// The handlers of the table's calls. `None` is for a call that is of no interest.

#[inline(always)]
pub(super) fn range(file: Ptr<File>, offset: u64, length: u64, detail: u32) -> Operands {
    Operands { file, offset, length, detail, ..Operands::default() }
}

#[inline(always)]
pub(super) fn detail(detail: u32) -> Operands {
    Operands { detail, ..Operands::default() }
}

#[inline(always)]
pub(super) fn name(dentry: Ptr<Dentry>) -> Operands {
    Operands { dentry, ..Operands::default() }
}

#[inline(always)]
pub(super) fn path(m: impl Memory, path: Ptr<Path>) -> Operands {
    Operands { mount: m.read(path, f::PATH_MOUNT), ..name(m.read(path, f::PATH_DENTRY)) }
}

#[inline(always)]
pub(super) fn splice(
    m: impl Memory,
    file: Ptr<File>,
    position: Ptr<u64>,
    length: u64,
    flags: CallFlags,
) -> Operands {
    Operands { flags, ..range(file, m.read_word(position), length, 0) }
}

#[inline(always)]
pub(super) fn copy(from: (Ptr<File>, u64), copy_to: (Ptr<File>, u64), length: u64) -> Operands {
    Operands { copy_to, ..range(from.0, from.1, length, 0) }
}

#[inline(always)]
pub(super) fn remap(
    from: (Ptr<File>, u64),
    to: (Ptr<File>, u64),
    length: u64,
    flags: u32,
) -> Option<Operands> {
    (flags & REMAP_FILE_DEDUP == 0).then(|| copy(from, to, length))
}

#[inline(always)]
pub(super) fn sync(
    m: impl Memory,
    file: Ptr<File>,
    first: u64,
    last: u64,
    datasync: u32,
) -> Operands {
    let task = m.load(m.current(), f::TASK_FLAGS);
    let flags = CallFlags::KERNEL_THREAD.when(task.contains(TaskFlags::KTHREAD))
        | CallFlags::URING_THREAD.when(task.contains(TaskFlags::IO_WORKER));
    Operands { flags, ..range(file, first, last, datasync) }
}

#[inline(always)]
pub(super) fn filesystem(superblock: Ptr<SuperBlock>) -> Operands {
    Operands { superblock, ..Operands::default() }
}

#[inline(always)]
pub(super) fn close(m: impl Memory, file: Ptr<File>) -> Option<Operands> {
    let flags = m.read(file, f::F_FLAGS);
    (flags & O_PATH == 0).then(|| range(file, 0, 0, flags))
}

/// In a kernel whose backing files have no path of their own, the file's name may be an overlay's,
/// and the function's `second` argument is the inode. In others that argument is never read.
#[inline(always)]
pub(super) fn open(
    m: impl Memory,
    file: Ptr<File>,
    second: impl FnOnce() -> u64,
) -> Option<Operands> {
    let opened = close(m, file)?;
    let flags = CallFlags::CREATED.when(m.read(file, f::F_MODE).contains(FMode::CREATED));
    let inode = if m.offset(f::USER_DENTRY) == 0 { Ptr::new(second()) } else { Ptr::NULL };
    Some(Operands { inode, flags, ..opened })
}

#[inline(always)]
pub(super) fn truncate(dentry: Ptr<Dentry>, file: Ptr<File>, size: u64) -> Operands {
    Operands { dentry, ..range(file, size, 0, 0) }
}

/// What the kernel does unasked is no call.
#[inline(always)]
pub(super) fn attributes(m: impl Memory, dentry: Ptr<Dentry>, new: Ptr<Iattr>) -> Option<Operands> {
    let changed = m.read(new, f::IA_VALID);
    if changed.contains(AttributeFlags::SIZE) {
        let file =
            if changed.bits() & ATTR_FILE == 0 { Ptr::NULL } else { m.read(new, f::IA_FILE) };
        return Some(Operands { resizes: true, ..truncate(dentry, file, m.read(new, f::IA_SIZE)) });
    }
    let is_wanted = Options::from_word(m.constant(Constant::Options)).contains(Options::METADATA);
    (is_wanted && !changed.contains(AttributeFlags::FORCE))
        .then(|| Operands { detail: changed.bits(), ..name(dentry) })
}

#[inline(always)]
pub(super) fn map(
    m: impl Memory,
    file: Ptr<File>,
    (page, length): (u64, u64),
    protection: u64,
    flags: u64,
) -> Option<Operands> {
    let detail = (flags << 8 | protection & 0xff) as u32;
    (!file.is_null()).then(|| range(file, m.page_bytes(page), length, detail))
}

#[inline(always)]
pub(super) fn link(dentry: Ptr<Dentry>, new_name: Ptr<Dentry>) -> Operands {
    Operands { new_name, ..name(dentry) }
}

#[inline(always)]
pub(super) fn rename(m: impl Memory, rename: Ptr<RenameData>) -> Operands {
    link(m.read(rename, f::RENAME_FROM), m.read(rename, f::RENAME_TO))
}

#[inline(always)]
pub(super) fn fault(m: impl Memory, fault: Ptr<VmFault>) -> Operands {
    let file = m.read(m.read(fault, f::FAULT_AREA), f::AREA_FILE);
    let offset = m.page_bytes(m.read(fault, f::FAULT_PAGE));
    range(file, offset, m.page_bytes(1), m.read(fault, f::FAULT_FLAGS))
}
