// SPDX-License-Identifier: GPL-2.0-or-later

//! Whether a file is watched.
//!
//! User space gives a few files and directories [`WatchFlags`]. Whether any other file is below one
//! of those is decided by walking up from its dentry, and kept in a cache that anything may be evicted
//! from. The result that a file is watched is cached only after the records that describe the file.

use super::{
    AtomicWord, Kernel, Memory, Ptr,
    abi::{
        self, DevT, FileKey, FileMode, Magic, MarkerKind, Options, Scalar, WatchFlags, WatchKey,
        enumeration,
    },
    cold_path,
    describe::{self, DescribeFile},
    layout as f, markers, mix, mounts,
    paths::{self, Place},
    persistent, ring,
    subprograms::{Function, Registers, Words, registers},
    types::{BackingFile, Dentry, FMode, File, HlistNode, Inode, SuperBlock},
};

enumeration! {
    /// Whether a file is watched. It fits in the two low bits of the file's key.
    pub enum FilterResult {
        /// Not as far as a bio has shown, but a call may show more.
        UnwatchedSoFar,
        /// It is not.
        Unwatched,
        /// It is.
        Watched,
        /// Only its bios and faults are, for a file on an overlay.
        Layer,
    }
}

impl FilterResult {
    /// Whether its bios and faults are watched.
    #[inline(always)]
    pub(super) fn has_watched_data(self) -> bool {
        matches!(self, Self::Watched | Self::Layer)
    }
}

/// Tells an inode from all others, and from those that had its address before. `place` is that
/// address, or its superblock's cookie.
#[inline(always)]
pub(super) fn key(place: u64, number: u64, generation: u32) -> FileKey {
    FileKey(mix(place ^ mix(number ^ (u64::from(generation) << 32))) & !3)
}

/// The key of an inode.
#[inline(always)]
pub fn key_at(m: impl Memory, inode: Ptr<Inode>) -> FileKey {
    key(inode.address(), m.read(inode, f::I_INO), m.read(inode, f::I_GENERATION))
}

/// Likewise, without a probe read.
#[inline(always)]
pub fn key_of<M: Memory>(m: M, inode: M::Trusted<Inode>) -> FileKey {
    key(m.address(inode).address(), m.load(inode, f::I_INO), m.load(inode, f::I_GENERATION))
}

#[inline(always)]
fn cache_slot<K: Kernel>(k: &K, key: FileKey) -> &K::Word {
    &k.state().filter_cache[(key.0 >> 46) as usize]
}

#[inline(always)]
pub(super) fn cached(k: impl Kernel, key: FileKey) -> Option<FilterResult> {
    FilterResult::from_number(cache_slot(&k, key).load() ^ key.0 ^ k.state().epoch.load())
}

/// Makes the next hook decide anew about a file.
#[inline(always)]
pub(super) fn invalidate(k: impl Kernel, key: FileKey) {
    k.state().changes.atomic_add(1);
    cache_slot(&k, key).store(0);
}

/// Makes the next hooks decide anew about every file.
#[inline(always)]
pub(super) fn invalidate_all(k: impl Kernel) {
    k.state().epoch.atomic_add(4);
}

/// Has an inode watched, with all below it, until it is freed.
#[inline(always)]
pub(super) fn watch_inode(k: impl Kernel, inode: Ptr<Inode>) {
    let key = key_at(k, inode);
    let flags = k.watch_flags(key) | WatchFlags::WATCHED | WatchFlags::TREE;
    ring::expect_room(k, k.set_watch_flags(key, flags));
    k.state().changes.atomic_add(1);
}

/// The entry in `State::devices` of the device that a watched filesystem is on.
#[inline(always)]
pub(super) fn filesystem_entry(device: DevT) -> u64 {
    (device.to_word() << 3) | 2
}

/// The entry in `State::devices` of a device that is watched as a whole.
#[inline(always)]
pub(super) fn device_entry(device: DevT) -> u64 {
    (device.to_word() << 3) | 4
}

registers! {
    pub(super) struct AddDevice {
        entry: u64;
    }
}

impl Function for AddDevice {
    type Output = bool;

    #[inline(always)]
    fn body(self, k: impl Kernel) -> bool {
        self.entry == 0 || k.state().devices.insert(self.entry)
    }
}

/// Has the hooks look at the bios of a filesystem. Returns false if there is no room.
#[inline(always)]
pub(super) fn watch_filesystem(k: impl Kernel, superblock: Ptr<SuperBlock>) -> bool {
    let device = k.read(superblock, f::S_DEV);
    // Its other devices have one of these as their holder. A type is shared by many filesystems, so
    // it stands only for those like btrfs, whose own number is no device's.
    let kind = if device.is_anonymous() { k.read(superblock, f::S_TYPE) } else { Ptr::NULL };
    let add = |entry| AddDevice { entry }.call(k);
    add(kind.address())
        & add(k.read(superblock, f::S_FS_INFO).address())
        & add(filesystem_entry(device))
        & add(superblock.address())
}

registers! {
    /// A file to decide about.
    pub(super) struct Decide {
        key: FileKey;
        inode: Ptr<Inode>;
        /// The name that a call came by, if any.
        dentry: Ptr<Dentry>;
        /// The open file that a call came by, if any.
        file: Ptr<File>;
    }
}

registers! {
    pub(super) struct Decision {
        result: Option<FilterResult>;
        /// The name to describe it by.
        dentry: Ptr<Dentry>;
        /// The watched file on an overlay whose data it holds.
        overlay: FileKey;
    }
}

/// Decides about a file, describes it if it is watched, and caches the result. There is none if no
/// call leads to the file and it has no name in the dentry cache.
#[inline(always)]
pub(super) fn decide(k: impl Kernel, subject: Decide) -> Option<FilterResult> {
    cold_path();
    let Decide { key, inode, .. } = subject;
    let (changes, epoch) = (k.state().changes.load(), k.state().epoch.load());
    let Decision { result, dentry, overlay } = subject.call(k);
    let result = result?;
    if result == FilterResult::Watched && !subject.dentry.is_null() {
        describe::mount_path(k, subject.file, subject.dentry);
    }
    if !result.has_watched_data() || (DescribeFile { key, inode, dentry, overlay }).call(k) {
        cache_slot(&k, key).xchg(key.0 ^ epoch ^ result as u64);
        if k.state().changes.load() != changes {
            cache_slot(&k, key).store(0);
        }
    }
    Some(result)
}

impl Function for Decide {
    type Output = Decision;

    #[inline(always)]
    fn body(self, k: impl Kernel) -> Decision {
        let Self { key, inode, file, .. } = self;
        let by_call = !self.dentry.is_null();
        let above = if file.is_null() { Ptr::NULL } else { overlay_above(k, file, inode) };
        let by_own_name = by_call && above.is_null();
        let aliases = k.read(inode, f::I_ALIASES);
        let dentry = if by_own_name { self.dentry } else { paths::alias(k, aliases) };

        let before = k.watch_flags(key);
        let (mut flags, mut overlay) = (before, FileKey::NONE);
        if !above.is_null() {
            let key = key_at(k, above);
            if k.has(Options::ANY_FILE)
                || cached(k, key) == Some(FilterResult::Watched)
                || k.watch_flags(key).contains(WatchFlags::WATCHED)
            {
                (flags, overlay) = (flags | WatchFlags::LAYER, key);
            }
        }
        if k.has(Options::EVERYTHING) {
            let is_device = k.read(inode, f::I_MODE).file_type() == FileMode::BLOCK_DEVICE;
            let is_stored = is_ordinary(k, inode) && !is_shared_memory(k, inode);
            flags |= WatchFlags::WATCHED.when(is_device || is_stored);
        } else {
            if by_call && k.has(Options::ANY_FILE) && is_ordinary(k, inode) {
                flags |= WatchFlags::WATCHED;
            }
            ring::expect_room(k, flags == before || k.set_watch_flags(key, flags));
        }

        let walks = k.has(Options::RECORD) && !k.has(Options::ANY_FILE);
        let cookie = if walks { persistent::cookie(k, k.read(inode, f::I_SB)) } else { 0 };
        if cookie != 0 {
            flags |= k.watch_flags(persistent::keys(k, inode, cookie).0);
        }
        let is_below = || {
            let mount = if by_own_name { mounts::of_call(k, file) } else { Ptr::NULL };
            let others = if k.read(inode, f::I_NLINK) > 1 { aliases } else { Ptr::NULL };
            paths::is_below(k, Place { mount, dentry, inode }, others)
        };
        let is_layer = flags.contains(WatchFlags::LAYER);
        let result = if flags.contains(WatchFlags::EXCLUDED) {
            Some(if is_layer { FilterResult::Layer } else { FilterResult::Unwatched })
        } else if flags.contains(WatchFlags::WATCHED) || (walks && is_below()) {
            Some(FilterResult::Watched)
        } else if is_layer {
            Some(FilterResult::Layer)
        } else if walks && dentry.is_null() {
            None
        } else if by_call {
            if walks {
                mark_other_names(k, inode, aliases);
            }
            Some(FilterResult::Unwatched)
        } else {
            Some(FilterResult::UnwatchedSoFar)
        };
        Decision { result, dentry, overlay }
    }
}

/// The inode of the overlay's file that `file`, whose inode is `own`, serves; or null.
#[inline(always)]
fn overlay_above(m: impl Memory, file: Ptr<File>, own: Ptr<Inode>) -> Ptr<Inode> {
    let dentry = if m.offset(f::USER_DENTRY) == 0 {
        m.read(file, f::F_DENTRY)
    } else if m.read(file, f::F_MODE).intersects(FMode::MAYBE_BACKING) {
        m.read(file.cast::<BackingFile>(), f::USER_DENTRY)
    } else {
        return Ptr::NULL;
    };
    let inode = m.read(dentry, f::D_INODE);
    let is_overlay = || m.read(m.read(dentry, f::D_SB), f::S_MAGIC) == Magic::OVERLAY;
    if inode != own && is_overlay() { inode } else { Ptr::NULL }
}

/// Whether a call on the inode is enough for it to be watched when any file is.
#[inline(always)]
fn is_ordinary(m: impl Memory, inode: Ptr<Inode>) -> bool {
    let kind = m.read(inode, f::I_MODE).file_type();
    matches!(kind, FileMode::REGULAR | FileMode::DIRECTORY | FileMode::SYMLINK)
        && !m.read(m.read(inode, f::I_SB), f::S_MAGIC).is_pseudo()
}

/// Whether the inode is on the kernel's own tmpfs, which is behind shared anonymous mappings, System V
/// segments and memfds.
#[inline(always)]
fn is_shared_memory(m: impl Memory, inode: Ptr<Inode>) -> bool {
    const SB_KERNMOUNT: u64 = 1 << 22;
    let superblock = m.read(inode, f::I_SB);
    m.read(superblock, f::S_MAGIC) == Magic::TMPFS
        && m.read(superblock, f::S_FLAGS) & SB_KERNMOUNT != 0
}

/// Reports a data file on a watched filesystem that may have a watched name which is not in the
/// dentry cache. `aliases` is the link of the first that is.
#[inline(always)]
fn mark_other_names(k: impl Kernel, inode: Ptr<Inode>, aliases: Ptr<HlistNode>) {
    let links = k.read(inode, f::I_NLINK);
    let is_data = |mode: FileMode| mode.file_type() == FileMode::REGULAR && !mode.is_executable();
    if links < 2 || !is_data(k.read(inode, f::I_MODE)) {
        return;
    }
    let superblock = k.read(inode, f::I_SB);
    if (links > 2 || paths::next_link(k, aliases).is_null())
        && k.state().devices.contains(superblock.address())
    {
        markers::write(k, MarkerKind::OtherNames, k.read(superblock, f::S_DEV));
    }
}

/// An inode is about to be freed.
#[inline(always)]
pub fn on_inode_freed<K: Kernel>(k: K, inode: K::Trusted<Inode>) {
    let key = key_of(k, inode);
    let (result, flags) = (cached(k, key), k.watch_flags(key));
    if !flags.is_empty() {
        k.set_watch_flags(key, WatchFlags::EMPTY);
    }
    if flags.contains(WatchFlags::ROOT) {
        persistent::on_unmount(k, k.load(inode, f::I_SB));
    }
    if result.is_some() {
        cache_slot(&k, key).store(0);
    }
    if !flags.is_empty() || result.is_some_and(FilterResult::has_watched_data) {
        ring::describe(k, abi::Freed { file: key });
    }
}

/// Gives a key other flags, from the next hook on. Returns false if there is no room.
#[inline(always)]
pub(super) fn set_flags(k: impl Kernel, key: WatchKey, flags: WatchFlags) -> bool {
    let had_room = k.set_watch_flags(key, flags);
    invalidate(k, FileKey(key.0));
    had_room
}
