// SPDX-License-Identifier: GPL-2.0-or-later

//! What user space tells the hooks: how to start, and what to watch.

use super::{DevT, Scalar, WatchKey, enumeration, flags};

enumeration! {
    /// Which calls are hooked. Each scope includes those before it.
    pub enum Scope {
        /// Those that move data, which are all that the file tree needs.
        Data,
        /// Those of every recording.
        Record,
        /// Metadata calls too.
        Metadata,
    }
}

flags! {
    /// How the hooks behave.
    pub struct Options(u64) {
        /// Write paths, and follow bios to their ends. The file tree needs neither.
        RECORD = 1,
        /// Watch every file that a call is made on.
        ANY_FILE = 1 << 1,
        /// Ignore the calls of processes that are not followed.
        ONLY_FOLLOWED = 1 << 2,
        /// Follow the processes that the recorder starts.
        FOLLOW_SPAWNED = 1 << 3,
        /// Say when calls are off the CPU, and report everybody's traffic.
        WAITS = 1 << 4,
        /// Copy the user-space stack of each call.
        STACKS = 1 << 5,
        /// With [`Options::ANY_FILE`], watch every file and block device, before any call on it too.
        EVERYTHING = 1 << 6,
        /// Ignore the calls from outside the cgroup of [`Command::SetCgroup`].
        ONLY_CGROUP = 1 << 7,
        /// Drop the reads and writes that succeed in less than [`Command::SetMinDuration`], where
        /// they have written no other record.
        DROP_QUICK = 1 << 8,
        /// Follow the lookups of paths, and find the holders of locks. It goes with [`Scope::Metadata`].
        METADATA = 1 << 9,
    }
}

flags! {
    /// What user space, or a hook, has said about a [`WatchKey`].
    pub struct WatchFlags(u64) {
        /// The file, the name or the process is watched.
        WATCHED = 1,
        /// Everything below the directory is watched.
        TREE = 1 << 1,
        /// Some name in the directory is watched, whatever comes to have it.
        PARENT = 1 << 2,
        /// The file is not watched, wherever it is. With [`Self::LAYER`], its bios are passed on all
        /// the same.
        EXCLUDED = 1 << 3,
        /// The file holds the data of a watched file on an overlay.
        LAYER = 1 << 4,
        /// The directory is the root of a filesystem whose files have persistent keys.
        ROOT = 1 << 5,
        /// Watched paths start from the directory.
        ANCHOR = 1 << 6,
        /// Whatever has the path, or is below it, is watched.
        PATH = 1 << 7,
        /// Watched paths of single mount namespaces start from the directory.
        PRIVATE_ANCHOR = 1 << 8,
    }
}

enumeration! {
    /// Where a watched path holds.
    pub enum PathScope {
        /// It starts from the root of its filesystem, and so holds for every mount of that.
        Filesystem,
        /// It goes through mounts, in its namespace and in the copies of that.
        Shared,
        /// It goes through mounts, in its namespace alone.
        Private,
    }
}

enumeration! {
    /// A part of a file's [`MountPath`](super::MountPath).
    pub enum Locate {
        /// Its namespace.
        Namespace,
        /// Its anchor.
        Anchor,
        /// How many components it has.
        Depth,
    }
}

/// A command, which the hooks answer with a word. `F` is how an open file is given: by its
/// descriptor in user space, and by its address in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command<F> {
    /// Answers with the file's [`FileKey`](super::FileKey).
    FileKey(F),
    /// Has the hooks look at the bios of the file's filesystem, or of the block device that it is.
    /// Answers 0 if there is no room.
    WatchDevices(F),
    /// Answers with the key's [`WatchFlags`].
    GetFlags(WatchKey),
    /// Replaces them. Answers 0 if there is no room.
    SetFlags(WatchKey, WatchFlags),
    /// Empties the filter cache, so that every watched file is described again when it is next used.
    Invalidate,
    /// Makes the caller the recorder, whose own calls are left out. Answers with its process id in
    /// the initial PID namespace.
    SetRecorder,
    /// Answers with a [`WatchKey`] for the file that holds until its filesystem is unmounted, or with
    /// 0 if there is no room. Once one file in a filesystem has such a key, all that are named there
    /// need one.
    PersistentKey(F),
    /// Watches whatever has the file's path, and all below it. Answers 0 if that fails.
    WatchPath(F, PathScope),
    /// Answers with that part of the file's path through mounts, or with 0 if the mounts above it
    /// cannot be followed.
    Locate(F, Locate),
    /// Has everybody's traffic on a device reported. Answers 0 if there is no room.
    WatchTraffic(DevT),
    /// Gives the id of the cgroup for [`Options::ONLY_CGROUP`], once.
    SetCgroup(u64),
    /// Gives the nanoseconds for [`Options::DROP_QUICK`].
    SetMinDuration(u64),
}

/// A [`Command`] on its way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct RawCommand {
    /// Which one.
    pub opcode: u64,
    /// Its file or key.
    pub subject: u64,
    /// Its second argument.
    pub value: u64,
}

impl<F> Command<F> {
    /// The same command with its file, if it has one, given in another way.
    #[inline(always)]
    pub fn try_map<G, E>(self, map: impl FnOnce(F) -> Result<G, E>) -> Result<Command<G>, E> {
        Ok(match self {
            Self::FileKey(file) => Command::FileKey(map(file)?),
            Self::WatchDevices(file) => Command::WatchDevices(map(file)?),
            Self::GetFlags(key) => Command::GetFlags(key),
            Self::SetFlags(key, flags) => Command::SetFlags(key, flags),
            Self::Invalidate => Command::Invalidate,
            Self::SetRecorder => Command::SetRecorder,
            Self::PersistentKey(file) => Command::PersistentKey(map(file)?),
            Self::WatchPath(file, scope) => Command::WatchPath(map(file)?, scope),
            Self::Locate(file, part) => Command::Locate(map(file)?, part),
            Self::WatchTraffic(device) => Command::WatchTraffic(device),
            Self::SetCgroup(id) => Command::SetCgroup(id),
            Self::SetMinDuration(time_ns) => Command::SetMinDuration(time_ns),
        })
    }
}

impl<F: Scalar> Command<F> {
    /// The command as words.
    pub fn encode(self) -> RawCommand {
        let (opcode, subject, value) = match self {
            Self::FileKey(file) => (0, file.to_word(), 0),
            Self::WatchDevices(file) => (1, file.to_word(), 0),
            Self::GetFlags(key) => (2, key.0, 0),
            Self::SetFlags(key, flags) => (3, key.0, flags.bits()),
            Self::Invalidate => (4, 0, 0),
            Self::SetRecorder => (5, 0, 0),
            Self::PersistentKey(file) => (6, file.to_word(), 0),
            Self::WatchPath(file, scope) => (7, file.to_word(), scope as u64),
            Self::Locate(file, part) => (8, file.to_word(), part as u64),
            Self::WatchTraffic(device) => (9, device.to_word(), 0),
            Self::SetCgroup(id) => (10, id, 0),
            Self::SetMinDuration(time_ns) => (11, time_ns, 0),
        };
        RawCommand { opcode, subject, value }
    }

    /// Undoes [`Command::encode`].
    #[inline(always)]
    pub fn decode(RawCommand { opcode, subject, value }: RawCommand) -> Option<Self> {
        let (file, key) = (F::from_word(subject), WatchKey(subject));
        Some(match opcode {
            0 => Self::FileKey(file),
            1 => Self::WatchDevices(file),
            2 => Self::GetFlags(key),
            3 => Self::SetFlags(key, WatchFlags::from_word(value)),
            4 => Self::Invalidate,
            5 => Self::SetRecorder,
            6 => Self::PersistentKey(file),
            7 => Self::WatchPath(file, PathScope::from_number(value)?),
            8 => Self::Locate(file, Locate::from_number(value)?),
            9 => Self::WatchTraffic(DevT::from_word(subject)),
            10 => Self::SetCgroup(subject),
            11 => Self::SetMinDuration(subject),
            _ => return None,
        })
    }
}
