//! The levels, operations, fields and other enums whose numbers are stored in a trace.
//!
//! A variant's number is its place in its list, so lists are only ever appended to.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Declares an enum whose numbers are part of the format.
macro_rules! listed {
    (
        $(#[$doc:meta])*
        $vis:vis $name:ident { $($(#[$own:meta])* $variant:ident = $text:literal,)* }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        $vis enum $name { $($(#[$own])* #[doc = concat!("(`", $text, "`)")] $variant,)* }

        impl $name {
            /// All of them, in order of their numbers.
            $vis const ALL: [Self; [$($text),*].len()] = [$(Self::$variant),*];

            /// What exports call it.
            $vis fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            /// The one with that number.
            #[inline]
            $vis fn numbered(number: u64) -> Option<Self> {
                Self::ALL.get(usize::try_from(number).ok()?).copied()
            }
        }

        impl From<$name> for u64 {
            fn from(listed: $name) -> Self {
                listed as u64
            }
        }
    };
}
pub(crate) use listed;

listed! {
    /// Where an event was seen.
    pub Level {
        Vfs = "VFS",
        Blk = "BLK",
        Uring = "URING",
        User = "USER",
        Meta = "META",
    }
}

/// Declares [`Op`], which was released as exhaustive and so cannot grow, and [`Operation`], which can.
macro_rules! operations {
    (released { $($released:tt)* } later { $($later:tt)* }) => {
        listed! {
            /// What was done. A later [`Operation`] is [`Op::Named`] here.
            pub Op { $($released)* }
        }
        listed! {
            /// What was done: each [`Op`], and those that came later.
            #[non_exhaustive]
            pub Operation { $($released)* $($later)* }
        }
    };
}

operations! {
    released {
        /// It is in [`Field::Name`].
        Named = "named",
        Read = "read",
        Write = "write",
        Fsync = "fsync",
        Fdatasync = "fdatasync",
        Msync = "msync",
        SyncFileRange = "sync_file_range",
        Open = "open",
        Close = "close",
        Truncate = "truncate",
        Fallocate = "fallocate",
        Unlink = "unlink",
        Rename = "rename",
        Fault = "fault",
        Flush = "flush",
        Discard = "discard",
        Link = "link",
        Stat = "stat",
        Lseek = "lseek",
        Readahead = "readahead",
        Fadvise = "fadvise",
        Mkdir = "mkdir",
        GetXattr = "getxattr",
        SetXattr = "setxattr",
        ListXattr = "listxattr",
        RemoveXattr = "removexattr",
        Start = "start",
        /// [`Field::Count`] events were lost, and [`Field::Name`] says why.
        Lost = "lost",
    }
    later {
        /// Of all filesystems. It is on no file.
        Sync = "sync",
        /// Of the filesystem of [`Field::DeviceNumber`], also for an unmount, a remount or a freeze.
        Syncfs = "syncfs",
        /// One `getdents`, which gives many entries.
        Readdir = "readdir",
        Rmdir = "rmdir",
        Symlink = "symlink",
        Readlink = "readlink",
        Chmod = "chmod",
        Chown = "chown",
        Utimes = "utimes",
        Mmap = "mmap",
        Access = "access",
        /// With `fcntl` or `flock`, as is the next.
        Lock = "lock",
        Unlock = "unlock",
    }
}

impl From<Op> for Operation {
    #[inline(always)]
    fn from(op: Op) -> Self {
        Self::numbered(op.into()).expect("the operations begin with the ops")
    }
}

listed! {
    /// Where a read found its data.
    pub Cache {
        Hit = "hit",
        Miss = "miss",
        Partial = "partial",
        Hole = "hole",
        Direct = "direct",
    }
}

listed! {
    /// Why a bio was made.
    pub Cause {
        Demand = "demand",
        Readahead = "readahead",
        Direct = "direct",
        Writeback = "writeback",
        Sync = "sync",
        Fault = "fault",
        Journal = "journal",
        Metadata = "metadata",
    }
}

listed! {
    /// How io_uring carried a request out.
    pub Route {
        Inline = "inline",
        Queued = "queued",
        Poll = "poll",
        Worker = "worker",
    }
}

/// Declares [`Field`], which was released as exhaustive and so cannot grow, and [`Slot`], which can.
macro_rules! slots {
    (released { $($released:tt)* } later { $($later:tt)* }) => {
        listed! {
            /// The first slots of an event, as the file has them. Those that change most often come
            /// first, which keeps masks short. [`View`](crate::View) and the setters of
            /// [`Event`](crate::Event) give these and the later ones names and types.
            pub Field { $($released)* }
        }
        listed! {
            /// Every slot of an event.
            pub(crate) Slot { $($released)* $($later)* }
        }
    };
}

slots! {
    released {
        Duration = "duration_ns",
        Parent = "parent",
        Offset = "offset",
        Sector = "sector",
        Queue = "queue_ns",
        /// The number of a [`crate::Task`].
        Task = "task",
        Size = "size",
        /// The number of a [`crate::FileName`].
        File = "file",
        Handle = "handle",
        Cache = "cache",
        Cause = "cause",
        Requested = "requested",
        InDevice = "device_ns",
        /// The number of a text.
        Flags = "flags",
        UserData = "user_data",
        /// The number of a text.
        Name = "name",
        /// A signed number.
        Result = "result",
        Route = "route",
        Errno = "errno",
        Origin = "origin_pid",
        /// The number of a text.
        Device = "device",
        Ring = "ring",
        /// The number of a [`crate::FileName`].
        NewFile = "new_path",
        Count = "count",
        Completed = "completed",
        /// The kernel's number of [`Field::Device`].
        DeviceNumber = "device_number",
    }
    later {
        Cpu = "cpu_ns",
        /// This and the next three are numbers of texts.
        Stack = "stack",
        Source = "source",
        Function = "function",
        Limit = "limit",
        /// The number of a [`crate::Task`].
        Blocker = "blocker",
        /// The number of a [`crate::FileName`].
        BlockerFile = "blocker_path",
        BlockerRead = "blocker_read_bytes",
        BlockerWritten = "blocker_write_bytes",
        VolatileCache = "volatile_cache",
        SqDepth = "sq_depth",
        SqEntries = "sq_entries",
        CqDepth = "cq_depth",
        CqEntries = "cq_entries",
        InRingMin = "in_ring_min_ns",
        InRingMax = "in_ring_max_ns",
        LinkedAfter = "linked_after",
        PageBytes = "page_bytes",
    }
}

impl From<Field> for Slot {
    #[inline(always)]
    fn from(field: Field) -> Self {
        Self::numbered(field.into()).expect("the slots begin with the fields")
    }
}

/// The file's number for the WAIT level. [`Level`] cannot grow either, so in memory such an event is
/// one of [`Level::Meta`] that [`Event::is_wait`](crate::Event::is_wait).
pub(crate) const WAIT_LEVEL: usize = Level::ALL.len();
/// How many levels the file has.
pub(crate) const LEVELS: usize = WAIT_LEVEL + 1;

listed! {
    /// What kind of thing a file is.
    pub FileKind {
        Regular = "file",
        Directory = "directory",
        Device = "device",
        Other = "other",
    }
}

// The format has four bits for a level, and a mask of 64 for the fields.
const _: () = assert!(LEVELS <= 16 && Slot::ALL.len() <= 64);

impl Op {
    /// Whether it is one of the calls that make data durable, or start to.
    #[inline]
    pub fn is_sync(self) -> bool {
        matches!(self, Self::Fsync | Self::Fdatasync | Self::Msync | Self::SyncFileRange)
    }
}

impl Operation {
    /// Whether it is one of the calls that make data durable, or start to.
    #[inline]
    pub fn is_sync(self) -> bool {
        use Operation::*;
        matches!(self, Fsync | Fdatasync | Msync | SyncFileRange | Sync | Syncfs)
    }
}

/// The names in each list that a writer had. A trace holds it, so that a reader can name what it
/// skips.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Schema(BTreeMap<String, Vec<String>>);

impl Schema {
    /// That of this build.
    pub(crate) fn current() -> Self {
        let lists: [(&str, &[&str]); _] = [
            ("level", &[&Level::ALL.map(Level::name)[..], &[crate::Wait::LEVEL]].concat()),
            ("op", &Operation::ALL.map(Operation::name)),
            ("field", &Slot::ALL.map(Slot::name)),
            (Field::Cache.name(), &Cache::ALL.map(Cache::name)),
            (Field::Cause.name(), &Cause::ALL.map(Cause::name)),
            (Field::Route.name(), &Route::ALL.map(Route::name)),
            ("file_kind", &FileKind::ALL.map(FileKind::name)),
        ];
        let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        Self(lists.map(|(list, names)| (list.into(), owned(names))).into())
    }

    pub(crate) fn name(&self, list: &str, number: u64) -> Option<&str> {
        Some(self.0.get(list)?.get(usize::try_from(number).ok()?)?)
    }
}
