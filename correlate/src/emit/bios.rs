//! The events of the BLK level.

use super::{Emitter, Span, definitions::TextKey, flags};
use crate::{Resolver, WriteCache};
use iotracer_common::abi::{Attribution, Bio, BioFlags, BioOp};
use iotracer_trace::{Cause, FileId, Level, Op, Sink, TaskId};

/// What the earlier stages have found out about a bio when it is submitted.
#[derive(Clone, Copy)]
pub(crate) struct Submission {
    pub op: Op,
    /// What [`write_cache`] gave.
    pub write_cache: Option<WriteCache>,
    pub task: TaskId,
    pub file: Option<FileId>,
    pub offset: Option<u64>,
    pub cause: Option<Cause>,
    pub origin_pid: Option<u32>,
}

/// Likewise when it is complete.
#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub queued_ns: u64,
    pub issued_ns: Option<u64>,
    /// Its `blk_status_t`.
    pub status: u8,
    /// The id of a parent that was not known at first.
    pub parent: Option<u64>,
}

#[inline(always)]
pub(crate) fn op(bio: &Bio) -> Op {
    match bio.op {
        BioOp::Read => Op::Read,
        BioOp::Discard => Op::Discard,
        BioOp::Write | BioOp::WriteZeroes if bio.size == 0 => Op::Flush,
        BioOp::Write | BioOp::WriteZeroes => Op::Write,
    }
}

/// The write cache of a bio's device, if the bio has to do with that.
#[inline(always)]
pub(crate) fn write_cache(bio: &Bio, op: Op, resolver: &mut impl Resolver) -> Option<WriteCache> {
    matches!(op, Op::Flush | Op::Write).then(|| resolver.write_cache(bio.device))
}

/// How many flushes a bio with those flags and that size has the device make.
#[inline]
fn flushes(cache: WriteCache, flags: BioFlags, size: u64) -> u64 {
    let before = flags.contains(BioFlags::PREFLUSH) && cache != WriteCache::None;
    let after = flags.contains(BioFlags::FUA) && size > 0 && cache == WriteCache::WithoutFua;
    u64::from(before) + u64::from(after)
}

/// The kernel's `blk_status_to_errno`.
#[cold]
#[inline(never)]
fn errno(status: u8) -> u32 {
    let number = match status {
        1 => libc::EOPNOTSUPP,
        2 => libc::ETIMEDOUT,
        3 => libc::ENOSPC,
        4 => libc::ENOLINK,
        5 => libc::EREMOTEIO,
        6 => libc::EBADE,
        7 => libc::ENODATA,
        8 => libc::EILSEQ,
        9 => libc::ENOMEM,
        11 => libc::EREMCHG,
        12 => libc::EAGAIN,
        13 => libc::EBUSY,
        14 => libc::ETOOMANYREFS,
        15 => libc::EOVERFLOW,
        16 => libc::ENODEV,
        17 => libc::ETIME,
        19 => libc::EINVAL,
        _ => libc::EIO,
    };
    number.unsigned_abs()
}

/// Begins a bio's event below `above`.
#[inline(always)]
pub(crate) fn begin(
    emit: &mut Emitter<impl Sink>,
    time_ns: u64,
    bio: &Bio,
    above: Span,
    known: Submission,
    resolver: &mut impl Resolver,
) -> Span {
    let flags = flags::bio_key(bio)
        .map(|key| emit.definitions.keyed_text(TextKey::BioFlags(key), || flags::bio_text(key)));
    let device_name = || resolver.device_name(bio.device);
    let device = emit.definitions.keyed_text(TextKey::DeviceName(bio.device), device_name);
    emit.begin(
        time_ns,
        (Level::Blk, known.op),
        above,
        #[inline(always)]
        |event| {
            event.set_task(known.task);
            event.set_device(device);
            event.set_device_number(bio.device.0);
            event.set_flags(flags);
            event.set_cause(known.cause);
            event.set_file(known.file);
            event.set_origin_pid(known.origin_pid);
            if let Some(cache) = known.write_cache {
                event.set_volatile_cache((cache != WriteCache::None).then_some(true));
                if known.op == Op::Flush || bio.flags.intersects(BioFlags::PREFLUSH | BioFlags::FUA)
                {
                    event.set_flushes(flushes(cache, bio.flags, bio.size));
                }
            }
            if (known.op, bio.attribution) == (Op::Read, Attribution::File) {
                event.set_page_bytes(resolver.unusual_page_bytes());
            }
            if known.op != Op::Flush {
                event.set_sector(bio.sector);
                event.set_size(bio.size);
                event.set_offset(known.offset);
            }
        },
    )
}

#[inline(always)]
pub(crate) fn end(emit: &mut Emitter<impl Sink>, time_ns: u64, span: Span, known: Completion) {
    emit.end(
        span,
        time_ns,
        #[inline(always)]
        |event| {
            event.set_parent(known.parent);
            if let Some(issued_ns) = known.issued_ns {
                event.set_queue_ns(issued_ns - known.queued_ns);
                event.set_device_ns(time_ns - issued_ns);
            }
            if known.status != 0 {
                event.set_errno(errno(known.status));
                event.set_requested((event.op != Op::Flush).then_some(event.size()));
                event.set_size(0);
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_status_has_the_kernels_errno() {
        let statuses = [7, 10, 12, 13, 14, 15, 16, 17, 18, 19];
        assert_eq!(statuses.map(errno), [61, 5, 11, 16, 109, 75, 19, 62, 5, 22]);
    }

    #[test]
    fn a_commit_is_two_flushes_only_without_fua() {
        let caches = [WriteCache::None, WriteCache::WithFua, WriteCache::WithoutFua];
        assert_eq!(
            caches.map(|cache| flushes(cache, BioFlags::PREFLUSH | BioFlags::FUA, 4096)),
            [0, 1, 2]
        );
        assert_eq!(caches.map(|cache| flushes(cache, BioFlags::FUA, 4096)), [0, 0, 1]);
        assert_eq!(caches.map(|cache| flushes(cache, BioFlags::PREFLUSH, 0)), [0, 1, 1]);
    }
}
