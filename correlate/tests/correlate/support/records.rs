//! Records as the hooks write them. A [`Script`](super::Script) fills in the thread and addresses.

use super::{DISK, URING_COMPLETE};
use iotracer_common::abi::*;

pub(crate) const KIOCB: u64 = 0x7000;
pub(crate) const RING: u64 = 0x5000;

pub(crate) trait With<Flags> {
    /// The same record with more flags.
    fn with(self, flags: Flags) -> Self;
}

impl With<CallFlags> for Begin {
    fn with(self, flags: CallFlags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }
}

impl With<BioFlags> for Bio {
    fn with(self, flags: BioFlags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }
}

/// A regular file on ext4.
pub(crate) fn regular(file: FileKey) -> File {
    let (inode, mode) = (file.0 >> 32, FileMode(0o100_644));
    File { file, device: DISK, inode, generation: 1, mode, magic: Magic::EXT, ..File::default() }
}

/// A name in a directory, which a call is about to make.
pub(crate) fn dentry(key: FileKey) -> File {
    File { file: key, device: DISK, magic: Magic::EXT, ..File::default() }
}

/// A call through the file's usual `struct file`.
pub(crate) fn call(kind: CallKind, file: FileKey, offset: u64, length: u64) -> Begin {
    let other = if kind.is_iter() { KIOCB } else { 0 };
    Begin { kind, file, handle: file.0 + 0x100, other, offset, length, ..Begin::default() }
}

/// A call that has a dentry and no open file.
pub(crate) fn by_name(kind: CallKind, file: FileKey) -> Begin {
    Begin { kind, file, ..Begin::default() }
}

pub(crate) fn read(file: FileKey, offset: u64, length: u64) -> Begin {
    call(CallKind::Read, file, offset, length)
}

pub(crate) fn write(file: FileKey, offset: u64, length: u64) -> Begin {
    call(CallKind::Write, file, offset, length)
}

pub(crate) fn fsync(file: FileKey) -> Begin {
    call(CallKind::Sync, file, 0, i64::MAX as u64)
}

pub(crate) fn open(file: FileKey, flags: i32) -> Begin {
    Begin { detail: flags.cast_unsigned(), ..call(CallKind::Open, file, 0, 0) }
}

pub(crate) fn close(file: FileKey) -> Begin {
    call(CallKind::Close, file, 0, 0)
}

pub(crate) fn direct(call: Begin) -> Begin {
    call.with(CallFlags::DIRECT)
}

/// A read or write whose kiocb is at `kiocb`, and completes through `callback`.
pub(crate) fn asynchronous(call: Begin, kiocb: u64, callback: u64) -> Begin {
    Begin { other: kiocb, callback, ..call }
}

/// A read or write for the io_uring request at `request`, which begins with its kiocb.
pub(crate) fn for_request(call: Begin, request: u64) -> Begin {
    asynchronous(call, request, URING_COMPLETE)
}

/// A bio of the filesystem's own.
pub(crate) fn own_bio(op: BioOp, size: u64) -> Bio {
    let attribution = Attribution::Filesystem;
    Bio { op, attribution, device: DISK, sector: 2048, size, ..Bio::default() }
}

/// A bio that holds a range of a file's page cache.
pub(crate) fn cache_bio(op: BioOp, file: FileKey, offset: u64, size: u64) -> Bio {
    Bio { attribution: Attribution::File, file, offset, end: offset + size, ..own_bio(op, size) }
}

/// A bio of a direct call, whose offset in the file the hooks do not know.
pub(crate) fn direct_bio(op: BioOp, size: u64) -> Bio {
    Bio { attribution: Attribution::Call, ..own_bio(op, size) }
}

pub(crate) fn flush() -> Bio {
    own_bio(BioOp::Write, 0).with(BioFlags::PREFLUSH | BioFlags::SYNC)
}

/// All of a bio reaches a stage.
pub(crate) fn progress(bio: &Bio, stage: Stage) -> BioProgress {
    let &Bio { bio, vector, position, device, size, .. } = bio;
    BioProgress { bio, vector, position, device, size: size as u32, stage, parent: 0, status: 0 }
}

/// Something happens on [`RING`], by a followed process.
pub(crate) fn uring(step: UringStep, request: u64, detail: i32, value: u64) -> Uring {
    let detail = detail.cast_unsigned();
    Uring { step, followed: true, ring: RING, request, detail, value, ..Uring::default() }
}

/// A function with `depth` probed callers is entered or left.
pub(crate) fn user(step: UserStep, function: u32, depth: u8, result: u64) -> User {
    let stack = 0x7fff_0000 - 0x100 * u64::from(depth);
    User { step, function, depth, stack, result, ..User::default() }
}
