//! The flags of a call or a bio, as a set.
//!
//! A trace holds each distinct set once, as a text such as `O_WRONLY|O_CREAT`, and events refer to
//! it by number. So the format depends on no kernel's or architecture's values, and a flag that a
//! reader does not know still reaches its exports. [`Names`](crate::Names) parses each text once.

use std::fmt;

bitflags::bitflags! {
    /// The flags of a call or a bio. Each has the name that the kernel or POSIX gives it, unless it
    /// is described here. The bits are this crate's own, and are not stored.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u64 {
        /// Opened for reading only.
        const O_RDONLY = 1 << 0;
        /// Opened for writing only.
        const O_WRONLY = 1 << 1;
        /// Opened for both.
        const O_RDWR = 1 << 2;
        /// Opened for neither, with the access mode 3.
        const O_ACCMODE = 1 << 3;
        /// The open may create the file. See [`Flags::CREATED`].
        const O_CREAT = 1 << 4;
        /// The open must create the file.
        const O_EXCL = 1 << 5;
        /// The open empties the file.
        const O_TRUNC = 1 << 6;
        /// Of an open or a write: data goes to the end of the file.
        const O_APPEND = 1 << 7;
        /// Opened not to block.
        const O_NONBLOCK = 1 << 8;
        /// Of an open or a write: data is durable when the write returns.
        const O_DSYNC = 1 << 9;
        /// So is all metadata. It comes with [`Flags::O_DSYNC`].
        const O_SYNC = 1 << 10;
        /// Of an open, a read or a write: it bypasses the page cache.
        const O_DIRECT = 1 << 11;
        /// The path must be a directory.
        const O_DIRECTORY = 1 << 12;
        /// The path must not be a symbolic link.
        const O_NOFOLLOW = 1 << 13;
        /// Reads leave the access time alone.
        const O_NOATIME = 1 << 14;
        /// The open creates a file without a name.
        const O_TMPFILE = 1 << 15;
        /// The open did create the file.
        const CREATED = 1 << 16;
        /// The read or write fails rather than wait.
        const RWF_NOWAIT = 1 << 17;
        /// The read or write is one side of a `splice` or `sendfile`.
        const SPLICE = 1 << 18;
        /// The read or write is one side of a `copy_file_range`.
        const COPY = 1 << 19;
        /// The read or write is one side of a clone, which moves no data.
        const REFLINK = 1 << 20;
        /// The page fault is for a store.
        const WRITE = 1 << 21;

        /// `lseek` from the start.
        const SEEK_SET = 1 << 22;
        /// `lseek` from the position.
        const SEEK_CUR = 1 << 23;
        /// `lseek` from the end.
        const SEEK_END = 1 << 24;
        /// `lseek` to the next data.
        const SEEK_DATA = 1 << 25;
        /// `lseek` to the next hole.
        const SEEK_HOLE = 1 << 26;

        /// `fadvise`: no readahead.
        const POSIX_FADV_RANDOM = 1 << 27;
        /// `fadvise`: more readahead.
        const POSIX_FADV_SEQUENTIAL = 1 << 28;
        /// `fadvise`: read the range into the page cache.
        const POSIX_FADV_WILLNEED = 1 << 29;
        /// `fadvise`: drop the range from the page cache.
        const POSIX_FADV_DONTNEED = 1 << 30;
        /// `fadvise`: the data is used once.
        const POSIX_FADV_NOREUSE = 1 << 31;

        /// `fallocate` leaves the length alone.
        const FALLOC_FL_KEEP_SIZE = 1 << 32;
        /// `fallocate` frees the range.
        const FALLOC_FL_PUNCH_HOLE = 1 << 33;
        /// `fallocate` cuts the range out.
        const FALLOC_FL_COLLAPSE_RANGE = 1 << 34;
        /// `fallocate` zeroes the range.
        const FALLOC_FL_ZERO_RANGE = 1 << 35;
        /// `fallocate` inserts a hole.
        const FALLOC_FL_INSERT_RANGE = 1 << 36;
        /// `fallocate` copies shared extents.
        const FALLOC_FL_UNSHARE_RANGE = 1 << 37;

        /// `sync_file_range` waits for writeback that had begun.
        const SYNC_FILE_RANGE_WAIT_BEFORE = 1 << 38;
        /// `sync_file_range` starts writeback.
        const SYNC_FILE_RANGE_WRITE = 1 << 39;
        /// `sync_file_range` waits for that.
        const SYNC_FILE_RANGE_WAIT_AFTER = 1 << 40;

        /// The bio is a `REQ_OP_WRITE_ZEROES`, and carries no data.
        const WRITE_ZEROES = 1 << 41;
        /// Somebody waits for the bio.
        const REQ_SYNC = 1 << 42;
        /// The bio is for metadata.
        const REQ_META = 1 << 43;
        /// More I/O is expected after the bio.
        const REQ_IDLE = 1 << 44;
        /// The device flushes its cache before the bio.
        const REQ_PREFLUSH = 1 << 45;
        /// The bio completes only when its data is durable.
        const REQ_FUA = 1 << 46;
        /// The bio is readahead.
        const REQ_RAHEAD = 1 << 47;
        /// The bio fails rather than wait.
        const REQ_NOWAIT = 1 << 48;

        /// The mapping can be read.
        const PROT_READ = 1 << 49;
        /// The mapping can be stored to.
        const PROT_WRITE = 1 << 50;
        /// The mapping can be run.
        const PROT_EXEC = 1 << 51;
        /// Stores to the mapping reach the file.
        const MAP_SHARED = 1 << 52;
        /// The mapping's pages are read at once.
        const MAP_POPULATE = 1 << 53;

        /// `access` asks whether the file can be read.
        const R_OK = 1 << 54;
        /// `access` asks whether it can be written.
        const W_OK = 1 << 55;
        /// `access` asks whether it can be run.
        const X_OK = 1 << 56;

        /// The lock is `flock`'s, and not `fcntl`'s.
        const FLOCK = 1 << 57;
        /// The lock is shared, as for reading.
        const LOCK_SH = 1 << 58;
        /// The lock is exclusive.
        const LOCK_EX = 1 << 59;
        /// The call fails rather than wait for the lock.
        const LOCK_NB = 1 << 60;
    }
}

impl Flags {
    /// The flags that a trace's text names. Names that are not known are left out.
    pub fn parse(text: &[u8]) -> Self {
        let named = |name| Self::from_name(str::from_utf8(name).ok()?);
        text.split(|&byte| byte == b'|').filter_map(named).collect()
    }
}

/// The text that a trace holds: the names in the order above, joined by `|`. Without an access mode,
/// as in a read or a write, `O_DIRECT` comes first.
impl fmt::Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access_modes = Self::O_RDONLY | Self::O_WRONLY | Self::O_RDWR | Self::O_ACCMODE;
        let first = *self & if self.intersects(access_modes) { *self } else { Self::O_DIRECT };
        let names = first.iter_names().chain((*self - first).iter_names());
        f.write_str(&names.map(|(name, _)| name).collect::<Vec<_>>().join("|"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_texts_of_a_trace_come_back_the_same() {
        for text in [
            "O_RDWR|O_CREAT|O_APPEND|O_DSYNC|O_SYNC|O_DIRECT|CREATED",
            "O_DIRECT|O_APPEND|O_DSYNC|RWF_NOWAIT",
            "WRITE_ZEROES|REQ_SYNC|REQ_PREFLUSH|REQ_FUA",
            "",
        ] {
            assert_eq!(Flags::parse(text.as_bytes()).to_string(), text);
        }
    }

    #[test]
    fn each_flag_has_a_bit_of_its_own() {
        let flags = <Flags as bitflags::Flags>::FLAGS;
        assert_eq!(Flags::all().bits().count_ones() as usize, flags.len());
    }

    #[test]
    fn only_whole_and_known_names_count() {
        assert_eq!(Flags::parse(b"O_DIRECTORY|RWF_FUTURE|\xff|7"), Flags::O_DIRECTORY);
    }
}
