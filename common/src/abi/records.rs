// SPDX-License-Identifier: GPL-2.0-or-later

//! The records as plain words. [`super::Record`] has the same ones, typed.
//!
//! This is an interface between parts of one build, not a stored format. [`VERSION`] keeps a tool
//! from reading the records of another build's module.
//!
//! There is a ring of 64-bit words for each CPU. A record is a [`header`], its time, and its
//! fields. One that begins near the end runs on into [`MOST_WORDS`] of slack instead of wrapping.

pub use super::{
    Encode as Fields, VERSION,
    ring::{MAX_RECORD_WORDS as MOST_WORDS, *},
};

/// Two numbers of 32 bits in one field.
#[inline(always)]
pub fn pair(high: u64, low: u64) -> u64 {
    (high << 32) | (low & 0xffff_ffff)
}

/// Undoes [`pair`].
#[inline(always)]
pub fn halves(field: u64) -> (u32, u32) {
    ((field >> 32) as u32, field as u32)
}

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* })*) => {
        enum Kind { $($name,)* }

        /// Any record.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Record { $($(#[$doc])* $name($name),)* }

        impl Record {
            /// Reads the words that follow a record's time, and passes the record on. Where `take`
            /// is inlined, it knows the kind without looking again.
            #[inline(always)]
            pub fn parse(kind: u8, words: &[u64], take: impl FnOnce(Self)) -> Option<()> {
                match (kind, words) {
                    $(($name::KIND, &[$($field),*]) => take(Self::$name($name { $($field),* })),)*
                    _ => return None,
                }
                Some(())
            }
        }

        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name { $($(#[$field_doc])* pub $field: u64,)* }

            impl Fields for $name {
                const KIND: u8 = Kind::$name as u8 + 1;
                const WORDS: usize = 2 + size_of::<Self>() / 8;

                #[inline(always)]
                fn write(&self, mut put: impl FnMut(usize, u64)) {
                    const { assert!(Self::WORDS <= MOST_WORDS) };
                    let mut index = 1;
                    $(index += 1; put(index, self.$field);)*
                }
            }
        )*
    };
}

records! {
    /// A call on a watched file begins.
    Begin {
        /// The process and thread id.
        thread,
        /// An address on the kernel stack, which is lower for a call inside another.
        frame,
        /// A detail such as the flags or mode; and the [`call`] bits with the site.
        call,
        /// The file's key.
        file,
        /// The address of the open file, or 0.
        handle,
        /// The kiocb's address, or the key of the place that a rename or link leads to.
        other,
        /// The kiocb's `ki_complete`.
        callback,
        /// Where in the file.
        offset,
        /// How many bytes; for a sync, the last one.
        length,
        /// The first half of the thread's name.
        comm_start,
        /// The second half.
        comm_end,
        /// The id of the thread's cgroup.
        cgroup,
    }
    /// A call returns.
    Return {
        /// The process and thread id.
        thread,
        /// As in its [`Begin`].
        frame,
        /// The register that holds the result.
        result,
        /// The kiocb's position, if there is one.
        position,
    }
    /// An asynchronous call completes.
    Complete {
        /// Its address.
        kiocb,
        /// The bytes moved, or the negated error number.
        result,
        /// The kiocb's position.
        position,
    }
    /// io_uring posts the result of a request that made calls on a watched file.
    Posted {
        /// Its address.
        kiocb,
    }
    /// A bio is submitted.
    Bio {
        /// The process and thread id.
        thread,
        /// Its address.
        bio,
        /// The address of its vector, which its splits and clones share.
        vector,
        /// Where in the vector it begins: the index, and the bytes into that entry.
        position,
        /// The kernel's device number, and the [`bio`] bits.
        device_flags,
        /// Where it goes.
        sector,
        /// Its bytes.
        size,
        /// The key of the file whose page cache it holds, or 0.
        file,
        /// The offset of its first byte in that file, or in that of its direct call.
        offset,
        /// The offset after its last byte, or 0 if neither is known. There may be holes in between.
        end,
        /// The first half of the thread's name.
        comm_start,
        /// The second half.
        comm_end,
        /// The id of the thread's cgroup.
        cgroup,
    }
    /// A bio that was submitted, or a split or clone of it, reaches a [`stage`].
    Piece {
        /// Its address.
        bio,
        /// As in [`Bio`].
        vector,
        /// As in [`Bio`].
        position,
        /// Its `bi_private`, which for a split is the bio that it was split from.
        parent,
        /// The kernel's device number, and the bytes concerned.
        device_size,
        /// The `blk_status_t` as Linux 6.10 numbers it, and the stage.
        status_stage,
    }
    /// A thread that is in a call passes a [`landmark`].
    Landmark {
        /// The process and thread id.
        thread,
        /// Which one.
        landmark,
        /// What that landmark says.
        value,
    }
    /// A part of a path, for the thread's next [`File`]. The last component comes first.
    Name {
        /// The process and thread id.
        thread,
        /// How many such records came before, and the bytes of the component from here on.
        index_rest,
        /// The first 8 of up to 32 bytes, as they are in memory.
        first,
        /// The next 8.
        second,
        /// The next 8.
        third,
        /// The last 8.
        fourth,
    }
    /// What a key stands for, from now on.
    File {
        /// The process and thread id.
        thread,
        /// The key.
        file,
        /// The key of the file on an overlay whose data this one holds, or 0.
        overlay,
        /// The superblock's device number, and the one that a device's inode stands for.
        devices,
        /// The inode number.
        inode,
        /// The inode's generation and its mode. The mode is 0 for a mere place in a directory.
        generation_mode,
        /// The filesystem's magic number, and how many [`Name`] records make up the path in it.
        magic_names,
    }
    /// Something happens on an io_uring.
    Uring {
        /// The process and thread id.
        thread,
        /// A detail such as the opcode, result or count; and the [`uring`] bits.
        step,
        /// The ring's address, or 0.
        ring,
        /// The request's address, or 0.
        request,
        /// The request's `user_data`, or a result.
        value,
        /// The first half of the thread's name.
        comm_start,
        /// The second half.
        comm_end,
        /// The id of the thread's cgroup.
        cgroup,
    }
    /// A program's function is called, or returns.
    User {
        /// The process and thread id.
        thread,
        /// The probe's number; and 1 for a return, or the bits of `capture::user::step`.
        probe_returns,
        /// The program's stack pointer.
        stack,
        /// The register that holds the result.
        result,
        /// The first half of the thread's name.
        comm_start,
        /// The second half.
        comm_end,
        /// The id of the thread's cgroup.
        cgroup,
    }
    /// A watched inode is freed.
    Freed {
        /// Its key.
        file,
    }
    /// The thread's [`Name`] records are the path, through mounts, of its next [`File`].
    View {
        /// The process and thread id.
        thread,
        /// The mount at the top, which stands for the mount namespace.
        namespace,
        /// The dentry of the directory that the path starts from.
        anchor,
        /// How many records make up the path.
        names,
    }
}

/// The bits of [`Begin::call`], above the site's number.
pub mod call {
    /// Direct I/O.
    pub const DIRECT: u32 = 1 << 8;
    /// A write to the end of the file.
    pub const APPEND: u32 = 1 << 9;
    /// It may not wait.
    pub const NOWAIT: u32 = 1 << 10;
    /// A write that syncs.
    pub const DSYNC: u32 = 1 << 11;
    /// This is the written side of a copy.
    pub const TARGET: u32 = 1 << 12;
    /// An open that has created the file.
    pub const CREATED: u32 = 1 << 13;
    /// A sync by a kernel thread.
    pub const KERNEL_THREAD: u32 = 1 << 14;
    /// A sync by one of io_uring's threads.
    pub const URING_THREAD: u32 = 1 << 15;
}

/// What a backend can say of a [`Begin::callback`].
pub mod callback {
    /// The caller waits.
    pub const NONE: u64 = 0;
    /// One of io_uring's functions.
    pub const URING: u64 = 1;
    /// Another function that is hooked.
    pub const HOOKED: u64 = 2;
    /// A function that is not hooked.
    pub const UNSEEN: u64 = 3;
}

/// The bits of [`Bio::device_flags`].
pub mod bio {
    /// The bits of the operation.
    pub const OPERATION: u32 = 7;
    /// The operation of a read.
    pub const READ: u32 = 0;
    /// The operation of a write, which is empty if it only flushes.
    pub const WRITE: u32 = 1;
    /// The operation of a discard.
    pub const DISCARD: u32 = 2;
    /// The operation of a write of zeroes, which carries no data.
    pub const ZEROES: u32 = 3;
    /// The bits that say whose it is.
    pub const OWNER: u32 = 3 << 3;
    /// The owner is [`super::Bio::file`].
    pub const OF_FILE: u32 = 0;
    /// The owner is the direct call that the thread is in.
    pub const OF_CALL: u32 = 1 << 3;
    /// The owner is the filesystem itself.
    pub const OF_FILESYSTEM: u32 = 2 << 3;
    /// The owner is the device, which is watched as a whole.
    pub const OF_DEVICE: u32 = 3 << 3;
    /// Its vector is not its own, and other bios in flight may have it too.
    pub const BORROWS: u32 = 1 << 5;
    /// It reads into pages that show no file or no true offset, as compressed data does.
    pub const OPAQUE: u32 = 1 << 6;
    /// `REQ_SYNC`.
    pub const SYNC: u32 = 1 << 8;
    /// `REQ_META`.
    pub const META: u32 = 1 << 9;
    /// `REQ_IDLE`.
    pub const IDLE: u32 = 1 << 10;
    /// `REQ_FUA`.
    pub const FUA: u32 = 1 << 11;
    /// `REQ_PREFLUSH`.
    pub const PREFLUSH: u32 = 1 << 12;
    /// `REQ_RAHEAD`.
    pub const RAHEAD: u32 = 1 << 13;
    /// `REQ_NOWAIT`.
    pub const NOWAIT: u32 = 1 << 14;
}

/// The stages in [`Piece::status_stage`].
pub mod stage {
    /// Its request is given to the driver.
    pub const ISSUED: u32 = 0;
    /// Its request has moved so many of its bytes.
    pub const DONE: u32 = 1;
    /// Likewise, but a flush follows, and then [`DONE`] with no bytes.
    pub const WRITTEN: u32 = 2;
    /// It ends without having been in a request.
    pub const ENDED: u32 = 3;
    /// It is a new bio that is not watched, so a watched one that was in its place is over.
    pub const REPLACED: u32 = 4;
}

/// The values of [`Landmark::landmark`].
pub mod landmark {
    /// A read finds a page missing from the cache. The value is the file's key.
    pub const CACHE_MISS: u64 = 0;
    /// A sync waits for the journal.
    pub const JOURNAL_WAIT: u64 = 1;
    /// Follows [`CACHE_MISS`] if the file may be small enough to be stored in its inode.
    pub const MAYBE_INLINE: u64 = 2;
    /// The thread's next [`super::File`] is a regular one. The value is its `file_operations`.
    pub const OPERATIONS: u64 = 3;
    /// A file that is not known to be watched is used, and has names that are not in memory. The
    /// value is the number of its filesystem's device.
    pub const OTHER_NAMES: u64 = 4;
}

/// The bits of [`Uring::step`].
pub mod uring {
    /// The bits that are one of the numbers below.
    pub const KIND: u32 = 0xff;
    /// The thread is a followed process's.
    pub const FOLLOWED: u32 = 1 << 8;

    /// `io_uring_setup` is called.
    pub const SETUP: u32 = 0;
    /// `io_uring_register` is called.
    pub const REGISTER: u32 = 1;
    /// `io_uring_enter` is called.
    pub const ENTER: u32 = 2;
    /// A batch of requests is about to be submitted.
    pub const BATCH: u32 = 3;
    /// A worker takes up a request.
    pub const WORK: u32 = 4;
    /// The innermost of those is over.
    pub const LEAVE: u32 = 5;
    /// The ring has been made.
    pub const CREATE: u32 = 6;
    /// Something has been registered with it.
    pub const REGISTERED: u32 = 7;
    /// A request is submitted.
    pub const SUBMIT: u32 = 8;
    /// A request's descriptor is looked up.
    pub const FILE_GET: u32 = 9;
    /// A request is left to a worker.
    pub const QUEUE_WORK: u32 = 10;
    /// A request waits for those before it.
    pub const DEFER: u32 = 11;
    /// A request is linked behind another.
    pub const LINK: u32 = 12;
    /// A request is cancelled because the one before it has failed.
    pub const FAIL_LINK: u32 = 13;
    /// A request waits for its file to be ready.
    pub const POLL_ARM: u32 = 14;
    /// That file is ready.
    pub const TASK_ADD: u32 = 15;
    /// A request is refused.
    pub const FAILED: u32 = 16;
    /// A write has to be continued.
    pub const SHORT_WRITE: u32 = 17;
    /// A result is posted.
    pub const COMPLETE: u32 = 18;
    /// A result finds the completion queue full.
    pub const OVERFLOW: u32 = 19;
    /// A thread waits for results.
    pub const WAIT: u32 = 20;
    /// A thread has done the work that was queued for it.
    pub const TASK_WORK: u32 = 21;
    /// A thread has done a ring's deferred work.
    pub const LOCAL_WORK: u32 = 22;
}
