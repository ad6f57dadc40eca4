//! From the kernel's flags to the trace's.
//!
//! Each event has only a key made, of the bits that matter. The text is made once for each key.

use super::calls::FAULT_FLAG_WRITE;
use iotracer_common::abi::{Begin, Bio, BioFlags, BioOp, CallFlags, CallKind, LockFlags};
use iotracer_trace::Flags;

/// In a bio's key, where no [`BioFlags`] are.
const WRITE_ZEROES: u32 = 1;

const IO_FLAGS: [(u32, Flags); 4] = [
    (CallFlags::DIRECT.bits(), Flags::O_DIRECT),
    (CallFlags::APPEND.bits(), Flags::O_APPEND),
    (CallFlags::DSYNC.bits(), Flags::O_DSYNC),
    (CallFlags::NOWAIT.bits(), Flags::RWF_NOWAIT),
];

const BIO_FLAGS: [(u32, Flags); 8] = [
    (WRITE_ZEROES, Flags::WRITE_ZEROES),
    (BioFlags::SYNC.bits(), Flags::REQ_SYNC),
    (BioFlags::META.bits(), Flags::REQ_META),
    (BioFlags::IDLE.bits(), Flags::REQ_IDLE),
    (BioFlags::PREFLUSH.bits(), Flags::REQ_PREFLUSH),
    (BioFlags::FUA.bits(), Flags::REQ_FUA),
    (BioFlags::RAHEAD.bits(), Flags::REQ_RAHEAD),
    (BioFlags::NOWAIT.bits(), Flags::REQ_NOWAIT),
];

/// The flags of those names, each with this architecture's value.
macro_rules! posix {
    ($($name:ident),*) => { [$((libc::$name as u32, Flags::$name)),*] };
}

/// The flags whose bits are all set.
fn all_set(bits: u32, table: &[(u32, Flags)]) -> Flags {
    table.iter().filter(|&&(mask, _)| bits & mask == mask).map(|&(_, flag)| flag).collect()
}

/// The name of a value, or else its number.
fn one_of(value: u32, table: &[(u32, Flags)]) -> String {
    let known = table.iter().find(|&&(known, _)| known == value);
    known.map_or_else(|| value.to_string(), |(_, flag)| flag.to_string())
}

/// The key of a call's flags, unless it has none.
#[inline(always)]
pub(super) fn call_key(begin: &Begin) -> Option<u64> {
    let &Begin { kind, flags, detail, .. } = begin;
    let of_read = CallFlags::DIRECT | CallFlags::NOWAIT;
    let bits = match kind {
        CallKind::Read => (flags & of_read).bits(),
        CallKind::Write => (flags & (of_read | CallFlags::APPEND | CallFlags::DSYNC)).bits(),
        CallKind::Open | CallKind::Close => {
            return Some(u64::from(flags.contains(CallFlags::CREATED)) << 32 | u64::from(detail));
        }
        CallKind::Seek | CallKind::OpenByName | CallKind::LockFile => return Some(detail.into()),
        CallKind::LockRange if LockFlags::from_bits(detail).contains(LockFlags::UNLOCK) => 0,
        CallKind::LockRange => return Some(detail.into()),
        CallKind::Access => detail & (libc::R_OK | libc::W_OK | libc::X_OK) as u32,
        CallKind::Fallocate | CallKind::SyncRange | CallKind::Advise | CallKind::Map => detail,
        _ if kind.is_fault() => detail & FAULT_FLAG_WRITE,
        _ => kind.is_range().into(),
    };
    (bits != 0).then_some(bits.into())
}

/// The text for what [`call_key`] gave.
pub(super) fn call_text(kind: CallKind, key: u64) -> String {
    let bits = key as u32;
    let flags = match kind {
        CallKind::Open | CallKind::Close if key >> 32 != 0 => open_flags(bits) | Flags::CREATED,
        CallKind::Open | CallKind::Close | CallKind::OpenByName => open_flags(bits),
        CallKind::Access => all_set(bits, &posix![R_OK, W_OK, X_OK]),
        CallKind::LockRange | CallKind::LockFile => lock_flags(kind, LockFlags::from_bits(bits)),
        CallKind::Seek => {
            return one_of(bits, &posix![SEEK_SET, SEEK_CUR, SEEK_END, SEEK_DATA, SEEK_HOLE]);
        }
        CallKind::Advise => {
            let advice = posix![
                POSIX_FADV_RANDOM,
                POSIX_FADV_SEQUENTIAL,
                POSIX_FADV_WILLNEED,
                POSIX_FADV_DONTNEED,
                POSIX_FADV_NOREUSE
            ];
            return one_of(bits, &advice);
        }
        CallKind::Fallocate => all_set(
            bits,
            &posix![
                FALLOC_FL_KEEP_SIZE,
                FALLOC_FL_PUNCH_HOLE,
                FALLOC_FL_COLLAPSE_RANGE,
                FALLOC_FL_ZERO_RANGE,
                FALLOC_FL_INSERT_RANGE,
                FALLOC_FL_UNSHARE_RANGE
            ],
        ),
        CallKind::SyncRange => all_set(
            bits,
            &posix![SYNC_FILE_RANGE_WAIT_BEFORE, SYNC_FILE_RANGE_WRITE, SYNC_FILE_RANGE_WAIT_AFTER],
        ),
        CallKind::Map => {
            all_set(bits, &posix![PROT_READ, PROT_WRITE, PROT_EXEC])
                | all_set(bits >> 8, &posix![MAP_SHARED, MAP_POPULATE])
        }
        CallKind::SpliceRead | CallKind::SpliceWrite => Flags::SPLICE,
        CallKind::Copy => Flags::COPY,
        CallKind::Remap => Flags::REFLINK,
        _ if kind.is_fault() => Flags::WRITE,
        _ => all_set(bits, &IO_FLAGS),
    };
    flags.to_string()
}

fn lock_flags(kind: CallKind, asked: LockFlags) -> Flags {
    let (mut flags, locks) = (Flags::empty(), !asked.contains(LockFlags::UNLOCK));
    flags.set(Flags::FLOCK, kind == CallKind::LockFile);
    flags.set(
        if asked.contains(LockFlags::EXCLUSIVE) { Flags::LOCK_EX } else { Flags::LOCK_SH },
        locks,
    );
    flags.set(Flags::LOCK_NB, locks && asked.contains(LockFlags::NOWAIT));
    flags
}

fn open_flags(bits: u32) -> Flags {
    let access_modes = [Flags::O_RDONLY, Flags::O_WRONLY, Flags::O_RDWR, Flags::O_ACCMODE];
    let others = posix![
        O_CREAT,
        O_EXCL,
        O_TRUNC,
        O_APPEND,
        O_NONBLOCK,
        O_DSYNC,
        O_SYNC,
        O_DIRECT,
        O_DIRECTORY,
        O_NOFOLLOW,
        O_NOATIME,
        O_TMPFILE
    ];
    access_modes[bits as usize & 3] | all_set(bits, &others)
}

/// The key of a bio's flags, unless it has none.
#[inline(always)]
pub(super) fn bio_key(bio: &Bio) -> Option<u32> {
    let zeroes = if bio.op == BioOp::WriteZeroes { WRITE_ZEROES } else { 0 };
    let bits = bio.flags.without(BioFlags::BORROWS | BioFlags::OPAQUE).bits() | zeroes;
    (bits != 0).then_some(bits)
}

/// The text for what [`bio_key`] gave.
pub(super) fn bio_text(key: u32) -> String {
    all_set(key, &BIO_FLAGS).to_string()
}
