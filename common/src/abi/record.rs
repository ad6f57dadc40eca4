// SPDX-License-Identifier: GPL-2.0-or-later

//! The records that hooks write.

use super::{
    Attribution, BioFlags, BioOp, BvecPosition, CallFlags, CallKind, DevT, FileKey, FileMode,
    LockKind, LockStep, Magic, MarkerKind, PidTgid, ScheduleStep, Stage, TaskComm, TrafficKind,
    UringStep, UserStep, ring::MAX_RECORD_WORDS, word::Packed,
};

/// How many frames of a kernel stack are recorded.
pub const KERNEL_FRAMES: usize = 12;

/// One kind of record, as a hook writes it.
pub trait Encode {
    /// The kind in its header.
    const KIND: u8;
    /// Its length, with the header and the time.
    const WORDS: usize;

    /// Passes each word after the time to `put`, with its index in the record.
    fn write(&self, put: impl FnMut(usize, u64));
}

/// Declares the records. A `;` ends a word, and `>> N` puts a field at bit N of its word.
macro_rules! records {
    ($($(#[$doc:meta])* $name:ident {
        $($($(#[$field_doc:meta])* $field:ident: $type:ty $(>> $shift:literal)?),+;)*
    })*) => {
        enum Kind { $($name,)* }

        /// Any record.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Record { $($(#[$doc])* $name($name),)* }

        impl Record {
            /// Reads the words that follow a record's time, and passes the record on. Where `take`
            /// is inlined, it knows the kind without looking again.
            #[inline(always)]
            pub fn parse(kind: u8, words: &[u64], take: impl FnOnce(Self)) -> Option<()> {
                match kind {
                    $($name::KIND => take(Self::$name($name::parse(words)?)),)*
                    _ => return None,
                }
                Some(())
            }

            /// Undoes [`Record::parse`]: passes on the words, and returns the kind.
            pub fn encode(&self, mut put: impl FnMut(u64)) -> u8 {
                match self {$(
                    Self::$name(record) => {
                        record.write(|_, word| put(word));
                        $name::KIND
                    }
                )*}
            }
        }

        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name { $($($(#[$field_doc])* pub $field: $type,)+)* }

            impl $name {
                #[inline(always)]
                fn parse(mut rest: &[u64]) -> Option<Self> {
                    if rest.len() != Self::WORDS - 2 {
                        return None;
                    }
                    $(
                        $(let $field = <$type>::unpack(rest, 0 $(+ $shift)?)?;)+
                        rest = rest.get(0 $(| <$type>::WORDS)+..)?;
                    )*
                    rest.is_empty().then_some(Self { $($($field,)+)* })
                }
            }

            impl Encode for $name {
                const KIND: u8 = Kind::$name as u8 + 1;
                const WORDS: usize = 2 $(+ (0 $(| <$type>::WORDS)+))*;

                #[inline(always)]
                fn write(&self, mut put: impl FnMut(usize, u64)) {
                    const { assert!(Self::WORDS <= MAX_RECORD_WORDS) };
                    let mut index = 1;
                    $(for part in 0..(0 $(| <$type>::WORDS)+) {
                        index += 1;
                        put(index, 0 $(| (self.$field.pack(part) $(<< $shift)?))+);
                    })*
                }
            }

            impl From<$name> for Record {
                #[inline(always)]
                fn from(record: $name) -> Self {
                    Self::$name(record)
                }
            }
        )*
    };
}

records! {
    /// A call on a watched file begins.
    Begin {
        /// The calling thread.
        thread: PidTgid;
        /// An address on the kernel stack, which is lower for a call inside another.
        frame: u64;
        /// Which call.
        kind: CallKind,
        /// How it is made.
        flags: CallFlags,
        /// What its kind has besides: the open flags, mode, whence, advice or fault flags.
        detail: u32 >> 32;
        /// The file.
        file: FileKey;
        /// The address of the open file, or 0.
        handle: u64;
        /// The kiocb's address, or the [`FileKey`] of the name that a rename or link makes.
        other: u64;
        /// The kiocb's `ki_complete`.
        callback: u64;
        /// Where in the file.
        offset: u64;
        /// How many bytes; for a sync, the offset of the last one.
        length: u64;
        /// The thread's name.
        comm: TaskComm;
        /// The id of the thread's cgroup.
        cgroup: u64;
    }
    /// A call returns.
    Return {
        /// The calling thread.
        thread: PidTgid;
        /// As in its [`Begin`].
        frame: u64;
        /// The register that holds the result. The high half of an `int` is undefined.
        result: u64;
        /// The kiocb's position, if there is one.
        position: u64;
    }
    /// An asynchronous call completes.
    Complete {
        /// The address of its kiocb.
        kiocb: u64;
        /// The bytes moved, or the negated error number.
        result: i64;
        /// The kiocb's position.
        position: u64;
    }
    /// io_uring posts the result of a request that made calls on a watched file.
    Posted {
        /// The address of its kiocb.
        kiocb: u64;
    }
    /// A bio is submitted.
    Bio {
        /// The submitting thread.
        thread: PidTgid;
        /// Its address.
        bio: u64;
        /// The address of its vector, which its splits and clones share.
        vector: u64;
        /// Where in the vector it begins.
        position: BvecPosition;
        /// What it does.
        op: BioOp,
        /// Whose it is.
        attribution: Attribution >> 3,
        /// What else is known of it.
        flags: BioFlags,
        /// The device that it is submitted to.
        device: DevT >> 32;
        /// Where on that device.
        sector: u64;
        /// Its bytes.
        size: u64;
        /// The file whose page cache it holds, if any.
        file: FileKey;
        /// The offset of its first byte in that file, or in that of its direct call.
        offset: u64;
        /// The offset after its last byte, or 0 if neither is known. There may be holes in between.
        end: u64;
        /// The thread's name.
        comm: TaskComm;
        /// The id of the thread's cgroup.
        cgroup: u64;
    }
    /// A bio that was submitted, or a split or clone of it, reaches a [`Stage`].
    BioProgress {
        /// Its address.
        bio: u64;
        /// As in [`Bio`].
        vector: u64;
        /// As in [`Bio`].
        position: BvecPosition;
        /// Its `bi_private`, which for a split is the bio that it was split from.
        parent: u64;
        /// The bytes concerned.
        size: u32,
        /// The device that it is on by now.
        device: DevT >> 32;
        /// How far it has come.
        stage: Stage,
        /// The `blk_status_t`, as Linux 6.10 numbers it.
        status: u8 >> 32;
    }
    /// A thread passes a point of interest inside a call.
    Marker {
        /// The thread.
        thread: PidTgid;
        /// Which point.
        kind: MarkerKind;
        /// What that kind says it is.
        value: u64;
    }
    /// A part of a path, for the thread's next [`File`] or [`MountPath`]. The last component comes
    /// first.
    Name {
        /// The thread.
        thread: PidTgid;
        /// The bytes of the component from here on.
        rest: u32,
        /// How many such records came before.
        index: u32 >> 32;
        /// The first 32 of those bytes, as they are in memory.
        bytes: [u64; 4];
    }
    /// What a key stands for, from now on.
    File {
        /// The thread whose [`Name`] records are its path in its filesystem.
        thread: PidTgid;
        /// The key.
        file: FileKey;
        /// The file on an overlay whose data this one holds, if any.
        overlay: FileKey;
        /// The device that the inode stands for, if it is a device's.
        rdev: DevT,
        /// The superblock's device.
        device: DevT >> 32;
        /// The inode number.
        inode: u64;
        /// The inode's mode, or 0 for a mere name in a directory.
        mode: FileMode,
        /// The inode's generation.
        generation: u32 >> 32;
        /// How many records make up the path.
        names: u32,
        /// The type of the filesystem.
        magic: Magic >> 32;
    }
    /// Something happens on an io_uring.
    Uring {
        /// The running thread.
        thread: PidTgid;
        /// What happens.
        step: UringStep,
        /// The thread is a followed process's.
        followed: bool >> 8,
        /// The opcode, result or count.
        detail: u32 >> 32;
        /// The ring's address, or 0.
        ring: u64;
        /// The request's address, or 0.
        request: u64;
        /// The request's `user_data`, a result, or the address of the request that it is linked to.
        value: u64;
        /// The thread's name.
        comm: TaskComm;
        /// The id of the thread's cgroup.
        cgroup: u64;
        /// How many results the program has taken from the ring, modulo 2³².
        cq_head: u32,
        /// The size of the completion queue, or 0 if the queues have not been read.
        cq_entries: u32 >> 32;
        /// With a submission, the entries in the submission queue, its own among them. With a result,
        /// those in the completion queue, likewise.
        depth: u32,
        /// The size of the submission queue.
        sq_entries: u32 >> 32;
    }
    /// A program's function is called, or calls end.
    User {
        /// The thread.
        thread: PidTgid;
        /// What happens.
        step: UserStep,
        /// The call that begins follows a blind jump, so its result may not be that of the call
        /// below it.
        after_blind_jump: bool >> 2,
        /// How many of the thread's calls are below those that the record is about.
        depth: u8 >> 8,
        /// The number of the function that is called.
        function: u32 >> 32;
        /// The program's stack pointer.
        stack: u64;
        /// The register that holds the result.
        result: u64;
        /// The thread's name.
        comm: TaskComm;
        /// The id of the thread's cgroup.
        cgroup: u64;
    }
    /// A watched inode is freed.
    Freed {
        /// Its key.
        file: FileKey;
    }
    /// The thread's [`Name`] records are the path, through mounts, of its next [`File`].
    MountPath {
        /// The thread.
        thread: PidTgid;
        /// The mount at the top, which stands for the mount namespace.
        namespace: u64;
        /// The dentry of the directory that the path starts from.
        anchor: u64;
        /// How many records make up the path.
        names: u32;
    }
    /// The scheduler does something with a thread that may be in a watched call.
    Schedule {
        /// That thread.
        thread: PidTgid;
        /// What happens.
        step: ScheduleStep;
        /// The running thread, which is the waker unless it has been interrupted.
        running: PidTgid;
        /// The running thread's name.
        comm: TaskComm;
        /// The id of its cgroup, if a prelude begins.
        cgroup: u64;
    }
    /// Where a thread has slept that is about to be resumed.
    KernelStack {
        /// The thread.
        thread: PidTgid;
        /// Return addresses, the innermost first, and then zeroes.
        frames: [u64; KERNEL_FRAMES];
    }
    /// Something happens at a lock that a watched call may wait for.
    Lock {
        /// The running thread.
        thread: PidTgid;
        /// What happens.
        step: LockStep,
        /// What the lock protects, if it is awaited.
        kind: LockKind >> 8;
        /// Its address, or for [`LockKind::Freeze`] that of its superblock.
        lock: u64;
        /// For [`LockKind::Inode`], the file.
        file: FileKey;
        /// The thread that has it now, or 0.
        holder: PidTgid;
        /// That thread's name.
        comm: TaskComm;
    }
    /// A cgroup's `io.max` holds back a bio that was submitted, or a split or clone of it.
    Throttled {
        /// As in [`BioProgress`].
        bio: u64;
        /// As in [`BioProgress`].
        vector: u64;
        /// As in [`BioProgress`].
        parent: u64;
    }
    /// Anybody's traffic, whether or not it is watched.
    Traffic {
        /// The running thread.
        thread: PidTgid;
        /// What it does.
        kind: TrafficKind,
        /// The thread is the kernel's own.
        is_kernel_thread: bool >> 8,
        /// How many of its [`Name`] records are the file's path in its filesystem, or 0.
        names: u32 >> 32;
        /// How much.
        bytes: u32,
        /// The device of a bio.
        device: DevT >> 32;
        /// The file, if any is known.
        file: FileKey;
        /// The device of that file's superblock.
        filesystem: DevT,
        /// A number that a bio shares with its parts, and with no other bio in flight.
        bio: u32 >> 32;
        /// The thread's name.
        comm: TaskComm;
    }
    /// A device whose traffic is reported has finished some.
    Served {
        /// The device.
        device: DevT,
        /// As in [`Traffic`].
        bio: u32 >> 32;
    }
    /// Where in its program a thread is that is about to begin a call. The
    /// [chunks](super::ring::STACK_CHUNK) of its stack follow.
    UserRegisters {
        /// The thread.
        thread: PidTgid;
        /// Its instruction pointer.
        program_counter: u64;
        /// Its stack pointer.
        stack_pointer: u64;
        /// The register that is its frame pointer, if it keeps one.
        frame_pointer: u64;
    }
    /// The walk along the path of a thread's call by name has ended. Another may follow.
    Walked {
        /// The thread.
        thread: PidTgid;
        /// The watched file or directory that it has come to, if any.
        file: FileKey;
        /// It has failed at its last component, or else before its first, and then the names are
        /// whatever was in memory.
        may_be_stale: bool,
        /// It may have [`CallFlags::HAS_STACK`].
        flags: CallFlags,
        /// If it has failed: how many [`Name`] records hold the path from the component that it was
        /// at, up to a NUL.
        names: u32 >> 32;
    }
}
