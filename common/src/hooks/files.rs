// SPDX-License-Identifier: GPL-2.0-or-later

//! Which files are watched.
//!
//! User space gives a few files and directories a [`role`]. Whether any other file is below one of
//! those is decided by walking up from its dentry, and remembered in a cache that anything may be
//! dropped from. A verdict that a file is watched is preceded by records that describe the file.

use super::{
    Fact, Kernel, Word,
    facts::{self as f, Field},
    jobs::{Job, Words},
    kernel::{OVERLAY_MAGIC, is_pseudo_filesystem},
    lasting, mix, mounts, option,
    paths::{self, Place, alias, is_below},
    raw::{self, Loss, landmark, pair},
    ring,
};

/// What user space, or a hook, has said about a key.
pub mod role {
    /// The file, or the process, is watched.
    pub const WATCHED: u64 = 1;
    /// Everything below the directory is watched.
    pub const TREE: u64 = 1 << 1;
    /// Some name in the directory is watched, whatever comes to have it.
    pub const PARENT: u64 = 1 << 2;
    /// The file is not watched, wherever it is. With [`LAYER`], its bios are passed on all the same.
    pub const EXCLUDED: u64 = 1 << 3;
    /// The file holds the data of a watched file on an overlay.
    pub const LAYER: u64 = 1 << 4;
    /// The directory is the root of a filesystem whose files have lasting keys.
    pub const ROOT: u64 = 1 << 5;
    /// Watched paths start from the directory.
    pub const ANCHOR: u64 = 1 << 6;
    /// Whatever has the path, or is below it, is watched.
    pub const PATH: u64 = 1 << 7;
    /// Watched paths of single mount namespaces start from the directory.
    pub const PRIVATE_ANCHOR: u64 = 1 << 8;
}

/// The bits of `i_mode` that are the file's type.
pub const TYPE: u64 = 0o170_000;
/// The type of a regular file.
pub const REGULAR: u64 = 0o100_000;
/// The type of a directory.
pub const DIRECTORY: u64 = 0o040_000;
/// The type of a block device.
pub const BLOCK_DEVICE: u64 = 0o060_000;

/// `FMODE_BACKING` has been each of these, and macros are not in BTF. What it suggests is checked.
const MAYBE_BACKING: u64 = 3 << 24;

/// Whether a file is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Not so far, but a call may show more than a bio did.
    Unused,
    No,
    Yes,
    /// Only its bios and faults are, for a file on an overlay.
    Layer,
}

/// A file to decide about.
#[derive(Clone, Copy)]
pub(super) struct Subject {
    pub(super) key: u64,
    pub(super) inode: u64,
    /// The name that a call came by, or 0.
    pub(super) dentry: u64,
    /// The open file that a call came by, or 0.
    pub(super) file: u64,
}

impl Verdict {
    #[inline(always)]
    fn numbered(number: u64) -> Option<Self> {
        match number {
            0 => Some(Self::Unused),
            1 => Some(Self::No),
            2 => Some(Self::Yes),
            3 => Some(Self::Layer),
            _ => None,
        }
    }
}

/// Tells an inode from all others, and from those that had its address before.
#[inline(always)]
pub(super) fn key(inode: u64, number: u64, generation: u64) -> u64 {
    mix(inode ^ mix(number ^ (generation << 32))) & !3
}

#[inline(always)]
pub(super) fn key_at(k: impl Kernel, inode: u64) -> u64 {
    key(inode, k.read(inode, f::I_INO), k.read(inode, f::I_GENERATION))
}

/// The key of a process.
#[inline(always)]
pub fn process_key(pid: u64) -> u64 {
    (pid << 2) | 1
}

#[inline(always)]
fn slot<K: Kernel>(k: &K, key: u64) -> &K::Word {
    &k.state().verdicts[(key >> 46) as usize]
}

#[inline(always)]
pub(super) fn remembered(k: impl Kernel, key: u64) -> Option<Verdict> {
    Verdict::numbered(slot(&k, key).get() ^ key ^ k.state().epoch.get())
}

/// Makes the next hook decide anew about a file.
#[inline(always)]
pub(super) fn forget(k: impl Kernel, key: u64) {
    k.state().changes.add(1);
    slot(&k, key).set(0);
}

/// Has an inode watched, with all below it, until it is freed.
#[inline(always)]
pub(super) fn adopt(k: impl Kernel, inode: u64) {
    let key = key_at(k, inode);
    if !k.set_roles(key, k.roles(key) | role::WATCHED | role::TREE) {
        ring::lose(k, Loss::Table);
    }
    k.state().changes.add(1);
}

/// Makes the next hooks decide anew about every file.
#[inline(always)]
pub(super) fn forget_all(k: impl Kernel) {
    k.state().epoch.add(4);
}

/// The key in [`super::State::devices`] of the device that a watched filesystem is on.
#[inline(always)]
pub(super) fn filesystem_key(device: u64) -> u64 {
    (device << 3) | 2
}

/// The key in [`super::State::devices`] of a device that is watched as a whole.
#[inline(always)]
pub(super) fn device_key(device: u64) -> u64 {
    (device << 3) | 4
}

/// Has the hooks look at the bios of a filesystem.
#[inline(always)]
pub(super) fn watch_filesystem(k: impl Kernel, superblock: u64) -> bool {
    let number = k.read(superblock, f::S_DEV);
    // Its other devices have one of these as their holder. A type is shared by many filesystems, so
    // it stands only for those like btrfs, whose own number is no device's.
    let kind = if number >> 20 == 0 { k.read(superblock, f::S_TYPE) } else { 0 };
    let add = |entry| k.perform(Job::AddDevice, &mut [entry, 0, 0, 0]);
    add(kind)
        & add(k.read(superblock, f::S_FS_INFO))
        & add(filesystem_key(number))
        & add(superblock)
        != 0
}

/// The inode of the overlay's file that `file`, whose inode is `own`, serves; or 0.
#[inline(always)]
fn overlay_above(k: impl Kernel, file: u64, own: u64) -> u64 {
    let dentry = if k.fact(f::USER_DENTRY.offset()) == 0 {
        k.read(file, f::F_DENTRY)
    } else if k.read(file, f::F_MODE) & MAYBE_BACKING != 0 {
        k.read(file, f::USER_DENTRY)
    } else {
        return 0;
    };
    let inode = k.read(dentry, f::D_INODE);
    let is_overlay = || k.read(k.read(dentry, f::D_SB), f::S_MAGIC) == OVERLAY_MAGIC;
    if inode != own && is_overlay() { inode } else { 0 }
}

/// Whether a call on the inode is enough for it to be watched when any file is.
#[inline(always)]
fn is_ordinary(k: impl Kernel, inode: u64) -> bool {
    matches!(k.read(inode, f::I_MODE) & TYPE, REGULAR | DIRECTORY)
        && !is_pseudo_filesystem(k.read(k.read(inode, f::I_SB), f::S_MAGIC))
}

/// Decides about a file, announces it if it is watched, and remembers the verdict. There is none if
/// no call leads to the file and it has no name in memory.
#[inline(always)]
pub(super) fn decide(k: impl Kernel, subject: Subject) -> Option<Verdict> {
    let Subject { key, inode, dentry, file } = subject;
    let (changes, epoch) = (k.state().changes.get(), k.state().epoch.get());
    let mut words = [key, inode, dentry, file];
    let verdict = Verdict::numbered(k.perform(Job::Decide, &mut words))?;
    if verdict == Verdict::Yes && dentry != 0 {
        announce_view(k, file, dentry);
    }
    if !matches!(verdict, Verdict::Yes | Verdict::Layer)
        || k.perform(Job::Announce, &mut words) != 0
    {
        slot(&k, key).publish(key ^ epoch ^ verdict as u64);
        if k.state().changes.get() != changes {
            slot(&k, key).set(0);
        }
    }
    Some(verdict)
}

/// Leaves in `words` what [`describe`] takes.
#[inline(always)]
pub(super) fn reach_verdict(k: impl Kernel, words: &mut Words) -> Option<Verdict> {
    let [key, inode, called_by, file] = *words;
    let by_call = called_by != 0;
    let above = if file == 0 { 0 } else { overlay_above(k, file, inode) };
    let names = k.read(inode, f::I_ALIASES);
    let dentry = if by_call && above == 0 { called_by } else { alias(k, names) };

    let before = k.roles(key);
    let (mut roles, mut overlay) = (before, 0);
    if above != 0 {
        let key = key_at(k, above);
        if k.has(option::ANY_FILE)
            || remembered(k, key) == Some(Verdict::Yes)
            || k.roles(key) & role::WATCHED != 0
        {
            (roles, overlay) = (roles | role::LAYER, key);
        }
    }
    if by_call && k.has(option::ANY_FILE) && is_ordinary(k, inode) {
        roles |= role::WATCHED;
    }
    if roles != before && !k.set_roles(key, roles) {
        ring::lose(k, Loss::Table);
    }

    let walks = k.has(option::RECORD) && !k.has(option::ANY_FILE);
    let others = || if k.read(inode, f::I_NLINK) > 1 { names } else { 0 };
    let tenure = if walks { lasting::tenure(k, k.read(inode, f::I_SB)) } else { 0 };
    if tenure != 0 {
        roles |= k.roles(lasting::keys(k, inode, tenure).0);
    }
    let place = || {
        let mount = if by_call && above == 0 { mounts::of_call(k, file) } else { 0 };
        Place { mount, dentry, inode }
    };
    let verdict = if roles & role::EXCLUDED != 0 {
        if roles & role::LAYER != 0 { Verdict::Layer } else { Verdict::No }
    } else if roles & role::WATCHED != 0 || (walks && is_below(k, place(), others())) {
        Verdict::Yes
    } else if roles & role::LAYER != 0 {
        Verdict::Layer
    } else if walks && dentry == 0 {
        return None;
    } else if by_call {
        if walks {
            note_other_names(k, inode, names);
        }
        Verdict::No
    } else {
        Verdict::Unused
    };
    (words[2], words[3]) = (dentry, overlay);
    Some(verdict)
}

/// Tells of a data file on a watched filesystem that may have a watched name which is not in memory.
/// `names` is the link of the first that is.
#[inline(always)]
fn note_other_names(k: impl Kernel, inode: u64, names: u64) {
    const EXECUTABLE: u64 = 0o111;
    let links = k.read(inode, f::I_NLINK);
    if links < 2 || k.read(inode, f::I_MODE) & (TYPE | EXECUTABLE) != REGULAR {
        return;
    }
    let superblock = k.read(inode, f::I_SB);
    if (links > 2 || k.peek(names, 8) == 0) && k.state().devices.contains(superblock) {
        let (thread, value) = (k.thread(), k.read(superblock, f::S_DEV));
        ring::describe(k, raw::Landmark { thread, landmark: landmark::OTHER_NAMES, value });
    }
}

/// Says by what path the running call, which is on `file` or else 0, has come to `dentry`.
#[inline(always)]
pub(super) fn announce_view(k: impl Kernel, file: u64, dentry: u64) {
    if k.has(option::RECORD) {
        let mount = mounts::of_call(k, file);
        if mount != 0 {
            k.perform(Job::AnnounceView, &mut [mount, dentry, 0, 0]);
        }
    }
}

/// Describes a file, or with no `inode` just the place of `dentry`.
#[inline(always)]
pub(super) fn announce(k: impl Kernel, key: u64, inode: u64, dentry: u64, overlay: u64) -> bool {
    k.perform(Job::Announce, &mut [key, inode, dentry, overlay]) != 0
}

#[inline(always)]
pub(super) fn describe(k: impl Kernel, &[key, inode, dentry, overlay]: &Words) -> bool {
    let superblock = if inode == 0 { k.read(dentry, f::D_SB) } else { k.read(inode, f::I_SB) };
    if !watch_filesystem(k, superblock) {
        ring::lose(k, Loss::Table);
    }
    let names =
        if k.has(option::RECORD) && dentry != 0 { paths::write(k, dentry) } else { Some(0) };
    let Some(names) = names else { return false };
    let (thread, mode) = (k.thread(), k.read(inode, f::I_MODE));
    if k.has(option::RECORD) && mode & TYPE == REGULAR {
        let (landmark, value) = (landmark::OPERATIONS, k.read(inode, f::I_FOP));
        if !ring::describe(k, raw::Landmark { thread, landmark, value }) {
            return false;
        }
    }
    let record = raw::File {
        thread,
        file: key,
        overlay,
        devices: pair(k.read(superblock, f::S_DEV), k.read(inode, f::I_RDEV)),
        inode: k.read(inode, f::I_INO),
        generation_mode: pair(k.read(inode, f::I_GENERATION), mode),
        magic_names: pair(k.read(superblock, f::S_MAGIC), names),
    };
    ring::describe(k, record)
}

/// An inode is about to be freed.
#[inline(always)]
pub fn on_inode_freed<K: Kernel>(k: K, inode: K::Held<f::types::Inode>) {
    let key = key(k.address(inode), k.number(inode, f::I_INO), k.number(inode, f::I_GENERATION));
    let (verdict, roles) = (remembered(k, key), k.roles(key));
    if roles != 0 {
        k.set_roles(key, 0);
    }
    if roles & role::ROOT != 0 {
        lasting::end_tenure(k, k.number(inode, f::I_SB));
    }
    if verdict.is_some() {
        slot(&k, key).set(0);
    }
    if roles != 0 || matches!(verdict, Some(Verdict::Yes | Verdict::Layer)) {
        ring::describe(k, raw::Freed { file: key });
    }
}

/// The file offset of a page's index.
#[inline(always)]
pub(super) fn page_offset(k: impl Kernel, index: u64) -> u64 {
    index << (k.fact(Fact::PageShift) & 31)
}
