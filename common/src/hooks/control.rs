// SPDX-License-Identifier: GPL-2.0-or-later

//! What user space can ask of the hooks.

use super::{Kernel, Word, anchors, facts as f, files, lasting};

/// A request. It comes with a subject and a value, and is answered with a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Answers with the key of the open file that is the subject.
    Identify,
    /// Has the hooks look at the bios of that file's filesystem, or of the block device that it is.
    /// Answers 0 if there is no room.
    WatchDevices,
    /// Answers with the roles of the key that is the subject.
    Roles,
    /// Gives that key the value as its roles. Answers 0 if there is no room.
    SetRoles,
    /// Has every watched file announced again when it is next used.
    Forget,
    /// Makes the caller the recorder, and answers with its id in the initial PID namespace.
    Adopt,
    /// Answers with a key for the roles of the open file that is the subject, which holds until its
    /// filesystem is unmounted, or with 0 if there is no room. Once one file in a filesystem has
    /// such a key, all that are named there need one.
    IdentifyLastingly,
    /// Watches whatever has the path of the open file that is the subject, and all below it. The
    /// value is one of [`path`]. Answers 0 if that fails.
    WatchPath,
    /// Answers with that part of the open file's [`View`](super::raw::View) which the value chooses
    /// from [`locate`], or with 0 if the mounts above it cannot be followed.
    Locate,
}

/// The values of [`Verb::WatchPath`].
pub mod path {
    /// The path in its filesystem.
    pub const IN_FILESYSTEM: u64 = 0;
    /// The path through mounts, in its namespace and in the copies of that.
    pub const SHARED: u64 = 1;
    /// The path through mounts, in its namespace alone.
    pub const PRIVATE: u64 = 2;
}

/// The values of [`Verb::Locate`].
pub mod locate {
    /// The namespace.
    pub const NAMESPACE: u64 = 0;
    /// The anchor.
    pub const ANCHOR: u64 = 1;
    /// How many names the path has.
    pub const DEPTH: u64 = 2;
}

impl Verb {
    /// The verb whose number is given.
    #[inline(always)]
    pub fn numbered(number: u64) -> Option<Self> {
        Some(match number {
            0 => Self::Identify,
            1 => Self::WatchDevices,
            2 => Self::Roles,
            3 => Self::SetRoles,
            4 => Self::Forget,
            5 => Self::Adopt,
            6 => Self::IdentifyLastingly,
            7 => Self::WatchPath,
            8 => Self::Locate,
            _ => return None,
        })
    }

    /// Whether the subject is a file descriptor, which the backend turns into the file's address.
    #[inline(always)]
    pub fn takes_file(self) -> bool {
        !matches!(self, Self::Roles | Self::SetRoles | Self::Forget | Self::Adopt)
    }
}

/// Carries out a request.
#[inline(always)]
pub fn answer(k: impl Kernel, verb: Verb, subject: u64, value: u64) -> u64 {
    let inode = || k.read(k.read(subject, f::F_MAPPING), f::MAPPING_HOST);
    match verb {
        Verb::Identify => files::key_at(k, inode()),
        Verb::IdentifyLastingly => lasting::identify(k, inode()).unwrap_or(0),
        Verb::WatchDevices => {
            let inode = inode();
            u64::from(if k.read(inode, f::I_MODE) & files::TYPE == files::BLOCK_DEVICE {
                k.state().devices.insert(files::device_key(k.read(inode, f::I_RDEV)))
            } else {
                files::watch_filesystem(k, k.read(inode, f::I_SB))
            })
        }
        Verb::WatchPath => {
            let mount = if value == path::IN_FILESYSTEM { 0 } else { k.read(subject, f::F_MOUNT) };
            anchors::add(k, mount, k.read(subject, f::F_DENTRY), value == path::PRIVATE)
                .is_some()
                .into()
        }
        Verb::Locate => {
            let (mount, dentry) = (k.read(subject, f::F_MOUNT), k.read(subject, f::F_DENTRY));
            anchors::survey(k, mount, dentry).map_or(0, |survey| match value {
                locate::NAMESPACE => survey.namespace,
                locate::ANCHOR => survey.anchor,
                _ => survey.depth,
            })
        }
        Verb::Roles => k.roles(subject),
        Verb::SetRoles => {
            let room = k.set_roles(subject, value);
            files::forget(k, subject);
            room.into()
        }
        Verb::Forget => {
            files::forget_all(k);
            0
        }
        Verb::Adopt => {
            let pid = k.thread() >> 32;
            k.state().recorder.set(pid);
            pid
        }
    }
}

/// How user space reaches the hooks in the module: by one `ioctl` on `/dev/iotracer`, and `mmap`.
pub mod device {
    /// The argument of the `ioctl`. Its first word is one of the requests below, and those after it
    /// are that request's. The answer replaces it.
    pub type Message = [u64; 16];

    /// `_IOWR('i', 0xa0, Message)`.
    pub const IOCTL: u32 = 0xc080_69a0;

    /// Attaches, given the version of the records, the options, the scope, the number of rings,
    /// the words of data in each, and the salt. Fails with `EPROTO` for another version.
    pub const START: u64 = 0;
    /// Takes a [`super::Verb`], its subject and its value.
    pub const ASK: u64 = 1;
    /// Hooks the operations of the file with that descriptor.
    pub const COVER: u64 = 2;
    /// Answers what a record's `callback` is.
    pub const CLASSIFY: u64 = 3;
    /// Answers how often the kernel has skipped a hook.
    pub const SKIPPED: u64 = 4;
    /// Answers with the name of the hook at an index, ended by a NUL, or fails with `ENOENT`.
    pub const NAME: u64 = 5;
    /// Hooks the functions of the [filesystem](super::super::filesystems) with that index.
    pub const COVER_FILESYSTEM: u64 = 6;
    /// Answers 1 if all that is wanted of the `file_operations` at that address is hooked, else 0.
    pub const IS_COVERED: u64 = 7;
}
