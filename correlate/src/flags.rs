//! Flags as the text that a trace holds.

use iotracer_common::{
    capture::sites::Site,
    raw::{bio, call},
};

/// `FAULT_FLAG_WRITE`.
pub(super) const FAULT_WRITE: u32 = 1;

fn list(bits: u32, names: &[(u32, &str)]) -> String {
    let set = names.iter().filter(|&&(bit, _)| bits & bit == bit).map(|&(_, name)| name);
    set.collect::<Vec<_>>().join("|")
}

macro_rules! named {
    ($($name:ident),*) => { [$((libc::$name as u32, stringify!($name))),*] };
}

/// What of a call's bits and detail makes its flags, unless it has none.
#[inline(always)]
pub(super) fn of_call(site: Site, bits: u32, detail: u32) -> Option<u64> {
    let kept = match site {
        Site::Open | Site::Close => {
            return Some(u64::from(detail) << 32 | u64::from(bits & call::CREATED));
        }
        Site::Seek => return Some(detail.into()),
        Site::Read => bits & (call::DIRECT | call::NOWAIT),
        Site::Write => bits & (call::DIRECT | call::NOWAIT | call::APPEND | call::DSYNC),
        Site::Fallocate | Site::SyncRange | Site::Advise => detail,
        Site::MapPages | Site::Fault | Site::MakeWritable => detail & FAULT_WRITE,
        Site::SpliceRead | Site::SpliceWrite | Site::Copy | Site::Remap => 1,
        _ => 0,
    };
    (kept != 0).then_some(kept.into())
}

/// The text of what [`of_call`] gave.
pub(super) fn describe_call(site: Site, kept: u64) -> String {
    let bits = kept as u32;
    match site {
        Site::Open | Site::Close => describe_open((kept >> 32) as u32, bits != 0),
        Site::Seek => ["SEEK_SET", "SEEK_CUR", "SEEK_END", "SEEK_DATA", "SEEK_HOLE"]
            .get(kept as usize)
            .map_or_else(|| kept.to_string(), |&name| name.into()),
        Site::Advise => ["RANDOM", "SEQUENTIAL", "WILLNEED", "DONTNEED", "NOREUSE"]
            .get(kept as usize - 1)
            .map_or_else(|| kept.to_string(), |name| format!("POSIX_FADV_{name}")),
        Site::Fallocate => list(
            bits,
            &named![
                FALLOC_FL_KEEP_SIZE,
                FALLOC_FL_PUNCH_HOLE,
                FALLOC_FL_COLLAPSE_RANGE,
                FALLOC_FL_ZERO_RANGE,
                FALLOC_FL_INSERT_RANGE,
                FALLOC_FL_UNSHARE_RANGE
            ],
        ),
        Site::SyncRange => list(
            bits,
            &named![SYNC_FILE_RANGE_WAIT_BEFORE, SYNC_FILE_RANGE_WRITE, SYNC_FILE_RANGE_WAIT_AFTER],
        ),
        Site::MapPages | Site::Fault | Site::MakeWritable => "WRITE".into(),
        Site::SpliceRead | Site::SpliceWrite => "SPLICE".into(),
        Site::Copy => "COPY".into(),
        Site::Remap => "REFLINK".into(),
        _ => list(
            bits,
            &[
                (call::DIRECT, "O_DIRECT"),
                (call::APPEND, "O_APPEND"),
                (call::DSYNC, "O_DSYNC"),
                (call::NOWAIT, "RWF_NOWAIT"),
            ],
        ),
    }
}

fn describe_open(flags: u32, created: bool) -> String {
    let access = ["O_RDONLY", "O_WRONLY", "O_RDWR", "O_ACCMODE"][flags as usize & 3];
    let names = named![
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
    let parts = [access, &list(flags, &names), if created { "CREATED" } else { "" }];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("|")
}

/// What of a bio's bits makes its flags, unless it has none.
#[inline(always)]
pub(super) fn of_bio(bits: u32) -> Option<u64> {
    let kept = (bits & !0xff) | u32::from(bits & bio::OPERATION == bio::ZEROES);
    (kept != 0).then_some(kept.into())
}

/// The text of what [`of_bio`] gave.
pub(super) fn describe_bio(kept: u64) -> String {
    let names = [
        (1, "WRITE_ZEROES"),
        (bio::SYNC, "REQ_SYNC"),
        (bio::META, "REQ_META"),
        (bio::IDLE, "REQ_IDLE"),
        (bio::PREFLUSH, "REQ_PREFLUSH"),
        (bio::FUA, "REQ_FUA"),
        (bio::RAHEAD, "REQ_RAHEAD"),
        (bio::NOWAIT, "REQ_NOWAIT"),
    ];
    list(kept as u32, &names)
}
