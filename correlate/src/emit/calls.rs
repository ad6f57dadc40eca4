//! The events of the VFS level.

use super::{Emitter, Span, definitions::TextKey, flags};
use crate::Resolver;
use iotracer_common::abi::{AttributeFlags, Begin, CallFlags, CallKind, DevT, LockFlags};
use iotracer_trace::{Cache, Event, FileId, Level, Op, Operation, Sink, TaskId, TextId};

/// In the detail of a fault.
pub(crate) const FAULT_FLAG_WRITE: u32 = 1;
const MAX_ERRNO: i64 = 4095;

/// What a call's event refers to.
#[derive(Clone, Copy)]
pub(crate) struct CallNames {
    pub file: FileId,
    /// The number of the open file.
    pub handle: Option<u64>,
    /// The name that a rename or link gives the file.
    pub new_file: Option<FileId>,
}

/// Whether a sync is of all of its file.
#[inline(always)]
pub(crate) fn is_whole_file(sync: &Begin) -> bool {
    sync.length == i64::MAX as u64
}

#[inline(always)]
fn lock_flags(begin: &Begin) -> LockFlags {
    LockFlags::from_bits(begin.detail)
}

#[inline(always)]
fn operation(begin: &Begin) -> Operation {
    let is_by_worker = begin.flags.intersects(CallFlags::KERNEL_THREAD | CallFlags::URING_THREAD);
    let changes = |attributes| AttributeFlags::from_bits(begin.detail).intersects(attributes);
    match begin.kind {
        CallKind::Read => Operation::Read,
        CallKind::Write => Operation::Write,
        CallKind::SpliceRead | CallKind::SpliceWrite | CallKind::Copy | CallKind::Remap => {
            if begin.flags.contains(CallFlags::TARGET) { Operation::Write } else { Operation::Read }
        }
        CallKind::Sync if begin.detail == 0 => Operation::Fsync,
        // Of a program's own calls, only msync gives the filesystem a part of the file.
        CallKind::Sync if is_whole_file(begin) || is_by_worker => Operation::Fdatasync,
        CallKind::Sync => Operation::Msync,
        CallKind::SyncRange => Operation::SyncFileRange,
        CallKind::Open | CallKind::OpenByName => Operation::Open,
        CallKind::Close => Operation::Close,
        CallKind::Truncate => Operation::Truncate,
        CallKind::Fallocate => Operation::Fallocate,
        CallKind::Unlink => Operation::Unlink,
        CallKind::Rename => Operation::Rename,
        CallKind::Link => Operation::Link,
        CallKind::MapPages | CallKind::Fault | CallKind::MakeWritable => Operation::Fault,
        CallKind::Stat | CallKind::StatByName => Operation::Stat,
        CallKind::Seek => Operation::Lseek,
        CallKind::Advise if begin.detail == libc::POSIX_FADV_WILLNEED as u32 => {
            Operation::Readahead
        }
        CallKind::Advise => Operation::Fadvise,
        CallKind::Mkdir => Operation::Mkdir,
        CallKind::GetXattr => Operation::GetXattr,
        CallKind::SetXattr => Operation::SetXattr,
        CallKind::ListXattr => Operation::ListXattr,
        CallKind::RemoveXattr => Operation::RemoveXattr,
        CallKind::SyncAll => Operation::Sync,
        CallKind::SyncFilesystem => Operation::Syncfs,
        CallKind::ReadDirectory => Operation::Readdir,
        CallKind::Rmdir => Operation::Rmdir,
        CallKind::Symlink => Operation::Symlink,
        CallKind::Readlink => Operation::Readlink,
        CallKind::SetAttributes if changes(AttributeFlags::MODE) => Operation::Chmod,
        CallKind::SetAttributes if changes(AttributeFlags::TIMES) => Operation::Utimes,
        CallKind::SetAttributes => Operation::Chown,
        CallKind::Map => Operation::Mmap,
        CallKind::LockRange | CallKind::LockFile => {
            if lock_flags(begin).contains(LockFlags::UNLOCK) {
                Operation::Unlock
            } else {
                Operation::Lock
            }
        }
        CallKind::Access => Operation::Access,
        CallKind::OtherByName => Operation::Named,
    }
}

#[inline(always)]
fn set_range(event: &mut Event, begin: &Begin) {
    let &Begin { kind, mut offset, length, .. } = begin;
    let requested = match kind {
        _ if kind.is_iter() || kind.is_range() || kind.is_fault() => Some(length),
        CallKind::SyncRange | CallKind::Fallocate | CallKind::Advise | CallKind::Map => {
            Some(length)
        }
        CallKind::Sync if !is_whole_file(begin) => {
            Some(length.wrapping_sub(offset).wrapping_add(1))
        }
        CallKind::Truncate => None,
        CallKind::LockRange if lock_flags(begin).contains(LockFlags::HAS_RANGE) => {
            // A negative length reaches back, and 0 to the end however far that moves.
            offset = offset.wrapping_add_signed(length.cast_signed().min(0));
            (length != 0).then_some(length.cast_signed().unsigned_abs())
        }
        _ => return,
    };
    event.set_offset(offset);
    event.set_requested(requested);
}

/// The error that a result stands for, if any.
#[inline(always)]
pub(crate) fn errno(result: i64) -> Option<u32> {
    (-MAX_ERRNO..0).contains(&result).then_some(result.unsigned_abs() as u32)
}

/// The result of a call that moves no data, given the register that holds it.
pub(crate) fn result(kind: CallKind, register: u64) -> i64 {
    match kind {
        CallKind::SyncAll => 0,
        CallKind::Map | CallKind::OpenByName => register.cast_signed(),
        // These return an `int`, so the register's upper half means nothing.
        _ => i64::from(register as i32),
    }
}

#[inline(always)]
fn flags_text(emit: &mut Emitter<impl Sink>, begin: &Begin) -> Option<TextId> {
    let (kind, key) = (begin.kind, flags::call_key(begin)?);
    Some(emit.definitions.keyed_text(TextKey::CallFlags(kind, key), || flags::call_text(kind, key)))
}

/// Begins a call's event below `above`.
#[inline(always)]
pub(crate) fn begin(
    emit: &mut Emitter<impl Sink>,
    time_ns: u64,
    begin: &Begin,
    above: Span,
    task: TaskId,
    names: CallNames,
) -> Span {
    let (kind, operation) = (begin.kind, operation(begin));
    let op = Op::numbered(operation.into()).unwrap_or(Op::Named);
    if op == Op::Named && !emit.filter.wants_op(operation.name()) {
        return above.inside();
    }
    let flags = flags_text(emit, begin);
    let above = if kind.is_iter() || kind.is_range() { emit.sample(above) } else { above };
    emit.begin(
        time_ns,
        (Level::Vfs, op),
        above,
        #[inline(always)]
        |event| {
            if op == Op::Named {
                event.set_operation(operation);
            }
            event.set_task(task);
            event.set_file(names.file);
            event.set_handle(names.handle);
            event.set_flags(flags);
            event.set_new_file(names.new_file);
            set_range(event, begin);
        },
    )
}

/// Makes a placeholder the event of a call by name, if that is wanted. Returns whether it has.
pub(crate) fn name_placeholder(
    emit: &mut Emitter<impl Sink>,
    span: Span,
    begin: &Begin,
    file: FileId,
) -> bool {
    let (operation, flags) = (operation(begin), flags_text(emit, begin));
    let is_wanted = emit.filter.wants_op(operation.name());
    let Some(event) = emit.event(span).filter(|_| is_wanted) else { return false };
    event.set_operation(operation);
    event.set_file(file);
    event.set_flags(flags);
    true
}

/// Begins the event of a `sync` or a `syncfs` below `above`.
#[cold]
pub(crate) fn begin_filesystem_sync(
    emit: &mut Emitter<impl Sink>,
    time_ns: u64,
    begin: &Begin,
    (above, task): (Span, TaskId),
    resolver: &mut impl Resolver,
) -> Span {
    let device = (begin.kind == CallKind::SyncFilesystem).then_some(DevT(begin.detail));
    let operation = operation(begin);
    if !emit.filter.wants_op(operation.name()) {
        return above.inside();
    }
    let name = device.filter(|device| !device.is_anonymous()).map(|device| {
        emit.definitions.keyed_text(TextKey::DeviceName(device), || resolver.device_name(device))
    });
    emit.begin(time_ns, (Level::Vfs, Op::Named), above, |event| {
        event.set_operation(operation);
        event.set_task(task);
        event.set_device(name);
        event.set_device_number(device.map(|device| device.0));
    })
}

/// Ends a read or write, whose `result` is the bytes that it moved at `offset`, or an error.
#[inline(always)]
pub(crate) fn end_io(
    emit: &mut Emitter<impl Sink>,
    time_ns: u64,
    span: Span,
    offset: u64,
    result: i64,
    cache: Option<Cache>,
) {
    emit.end(
        span,
        time_ns,
        #[inline(always)]
        |event| {
            event.set_offset(offset);
            event.set_size(u64::try_from(result).unwrap_or(0));
            event.set_cache(cache);
            event.set_errno(errno(result));
        },
    );
}

/// Lengthens a fault to the end of one of its stages.
pub(crate) fn end_fault_stage(
    emit: &mut Emitter<impl Sink>,
    time_ns: u64,
    span: Span,
    has_failed: bool,
) {
    let errno = has_failed.then_some(libc::EFAULT.unsigned_abs());
    emit.update(span, time_ns, |event| event.set_errno(errno));
}

/// Ends any other call, given the register that holds its result. Returns whether it has failed.
pub(crate) fn end_other(
    emit: &mut Emitter<impl Sink>,
    time_ns: u64,
    span: Span,
    kind: CallKind,
    register: u64,
) -> bool {
    if kind == CallKind::Seek && register.cast_signed() >= 0 {
        emit.end(span, time_ns, |event| event.set_offset(register));
        return false;
    }
    let errno = errno(result(kind, register));
    emit.end(span, time_ns, |event| event.set_errno(errno));
    errno.is_some()
}
