//! What a call's record says about its event.

use iotracer_common::{
    capture::sites::Site,
    raw::{Begin, call, halves},
};
use iotracer_trace::{Event, Field, Op};

const POSIX_FADV_WILLNEED: u32 = 3;

#[inline(always)]
pub(super) fn op_of(site: Site, begin: &Begin) -> Op {
    let (detail, bits) = halves(begin.call);
    let is_whole = begin.length == i64::MAX as u64;
    match site {
        Site::Read => Op::Read,
        Site::Write => Op::Write,
        Site::SpliceRead | Site::SpliceWrite | Site::Copy | Site::Remap => {
            if bits & call::TARGET != 0 { Op::Write } else { Op::Read }
        }
        Site::Sync if detail == 0 => Op::Fsync,
        // Of a program's own calls, only msync gives the filesystem a part of the file.
        Site::Sync if is_whole || bits & (call::KERNEL_THREAD | call::URING_THREAD) != 0 => {
            Op::Fdatasync
        }
        Site::Sync => Op::Msync,
        Site::SyncRange => Op::SyncFileRange,
        Site::Open => Op::Open,
        Site::Close => Op::Close,
        Site::Truncate => Op::Truncate,
        Site::Fallocate => Op::Fallocate,
        Site::Unlink => Op::Unlink,
        Site::Rename => Op::Rename,
        Site::Link => Op::Link,
        Site::MapPages | Site::Fault | Site::MakeWritable => Op::Fault,
        Site::Stat => Op::Stat,
        Site::Seek => Op::Lseek,
        Site::Advise if detail == POSIX_FADV_WILLNEED => Op::Readahead,
        Site::Advise => Op::Fadvise,
        Site::Mkdir => Op::Mkdir,
        Site::GetXattr => Op::GetXattr,
        Site::SetXattr => Op::SetXattr,
        Site::ListXattr => Op::ListXattr,
        Site::RemoveXattr => Op::RemoveXattr,
    }
}

#[inline(always)]
pub(super) fn set_range(event: &mut Event, site: Site, begin: &Begin) {
    let (offset, length) = match site {
        Site::Sync if begin.length == i64::MAX as u64 => return,
        Site::Sync => (begin.offset, Some(begin.length.wrapping_sub(begin.offset).wrapping_add(1))),
        Site::Truncate => (begin.offset, None),
        Site::SyncRange | Site::Fallocate | Site::Advise => (begin.offset, Some(begin.length)),
        Site::MapPages | Site::Fault | Site::MakeWritable => (begin.offset, Some(begin.length)),
        _ if site as u8 <= Site::Remap as u8 => (begin.offset, Some(begin.length)),
        _ => return,
    };
    event.set(Field::Offset, offset);
    event.set_some(Field::Requested, length);
}

#[inline(always)]
pub(super) fn set_error(event: &mut Event, result: i64) {
    if (-4095..0).contains(&result) {
        event.set(Field::Errno, result.unsigned_abs());
    }
}
