// SPDX-License-Identifier: GPL-2.0-or-later

//! Watching a path by its names, whatever comes to have them.
//!
//! A path's key is the key of its *anchor*, the directory that it starts from, plus a term for each
//! name and its depth. So a walk up can take the terms off one by one, and meets the key of each
//! directory above. Each watched path has two keys: one through the mounts, from the root of their
//! tree, and one from the root of its filesystem, which holds for every mount of that.
//!
//! Nothing has to be told of a mount, an unmount or a rename, so no call is missed after one.

use super::{
    AtomicWord, Kernel, Ptr,
    abi::{FileKey, Scalar, WatchFlags, WatchKey},
    filter::key_at,
    layout as f, mix,
    mounts::{self, Step},
    paths::{MAX_STEPS, name_hash},
    subprograms::{Function, Loop, Registers, Words, registers},
    types::{Dentry, VfsMount},
};

/// The hash of the last name of a path that has none.
const NO_NAME: u64 = 0;

/// The word and the bit of a name in the filter of the names that watched paths end with.
#[inline(always)]
fn ending<K: Kernel>(k: &K, name: u64) -> (&K::Word, u64) {
    let endings = &k.state().endings;
    (&endings[(name >> 40) as usize % endings.len()], 1 << ((name >> 34) & 63))
}

#[inline(always)]
fn may_end(k: impl Kernel, name: u64) -> bool {
    let (word, bit) = ending(&k, name);
    word.load() & bit != 0
}

registers! {
    /// A walk to the top.
    pub(super) struct Survey {
        /// At the top, it stands for its namespace.
        mount: Ptr<VfsMount>;
        /// Null at the top.
        at: Ptr<Dentry>;
        /// How many names it has passed.
        depth: u32,
        /// One of them may be the last of a watched path.
        is_candidate: bool >> 32;
        /// The directory that has the highest of them.
        anchor: Ptr<Dentry>;
    }
}

impl Loop for Survey {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        match mounts::step(k, &mut self.mount, &mut self.at) {
            Step::Name(left) => {
                self.depth = self.depth.wrapping_add(1);
                self.is_candidate |= may_end(k, name_hash(k, left));
                self.anchor = self.at;
                true
            }
            Step::Crossed => true,
            Step::Top => {
                self.at = Ptr::NULL;
                false
            }
            Step::Outside => false,
        }
    }
}

/// Walks to the top, unless `dentry` is not in `mount`.
#[inline(always)]
pub(super) fn survey(k: impl Kernel, mount: Ptr<VfsMount>, dentry: Ptr<Dentry>) -> Option<Survey> {
    let is_candidate = may_end(k, NO_NAME);
    let start = Survey { mount, at: dentry, depth: 0, is_candidate, anchor: dentry };
    Some(start.iterate(k, MAX_STEPS)).filter(|end| end.at.is_null())
}

registers! {
    /// A walk that takes each name's term off `key`, until that is the key of a watched path.
    pub(super) struct StripName {
        mount: Ptr<VfsMount>;
        at: Ptr<Dentry>;
        depth: u32,
        is_watched: bool >> 32;
        key: WatchKey;
    }
}

impl Loop for StripName {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        if k.watch_flags(self.key).contains(WatchFlags::PATH) {
            self.is_watched = true;
            return false;
        }
        match mounts::step(k, &mut self.mount, &mut self.at) {
            Step::Name(left) => {
                let term = mix(name_hash(k, left).rotate_left(31) ^ mix(self.depth.into())) & !3;
                self.key.0 = self.key.0.wrapping_sub(term);
                self.depth = self.depth.wrapping_sub(1);
                true
            }
            Step::Crossed => true,
            Step::Top | Step::Outside => false,
        }
    }
}

registers! {
    /// A dentry in a mount or, with none, in its filesystem. If it has a watched path or is below
    /// one, the result is the highest dentry in its own mount that does; else it is null.
    pub(super) struct FindPath {
        mount: Ptr<VfsMount>;
        dentry: Ptr<Dentry>;
    }
}

impl FindPath {
    #[inline(always)]
    fn strip(self, k: impl Kernel, depth: u32, key: WatchKey) -> StripName {
        let Self { mount, dentry } = self;
        StripName { mount, at: dentry, depth, is_watched: false, key }.iterate(k, MAX_STEPS)
    }

    /// The key of its path, given that of its anchor.
    #[inline(always)]
    fn key(self, k: impl Kernel, depth: u32, anchor: FileKey) -> WatchKey {
        // Only the keys of paths have the flag that ends the walk, and they end in binary 10.
        WatchKey((anchor.0 | 2).wrapping_sub(self.strip(k, depth, WatchKey(0)).key.0))
    }

    #[inline(always)]
    fn find(self, k: impl Kernel) -> Option<Ptr<Dentry>> {
        let survey = survey(k, self.mount, self.dentry).filter(|survey| survey.is_candidate)?;
        // An anchor loses its flags when it is freed, so its keys pass to no other.
        let anchor = key_at(k, k.read(survey.anchor, f::D_INODE));
        let flags = k.watch_flags(anchor);
        if !flags.intersects(WatchFlags::ANCHOR | WatchFlags::PRIVATE_ANCHOR) {
            return None;
        }
        let key = self.key(k, survey.depth, anchor);
        let meet = |flag, key| {
            let end = flags.contains(flag).then(|| self.strip(k, survey.depth, key))?;
            let top =
                || if end.mount == self.mount { end.at } else { k.read(self.mount, f::MNT_ROOT) };
            end.is_watched.then(top)
        };
        meet(WatchFlags::ANCHOR, key)
            .or_else(|| meet(WatchFlags::PRIVATE_ANCHOR, private_key(key, &survey)))
    }
}

impl Function for FindPath {
    type Output = Ptr<Dentry>;

    #[inline(always)]
    fn body(self, k: impl Kernel) -> Ptr<Dentry> {
        self.find(k).unwrap_or_default()
    }
}

/// The key of a path in one namespace, given the one that it has in all with that anchor.
#[inline(always)]
fn private_key(key: WatchKey, survey: &Survey) -> WatchKey {
    WatchKey(key.0.wrapping_add(mix(survey.mount.address()) & !3))
}

/// Watches a path. Unless it `is_private`, that holds for the copies of the mount's namespace too, to
/// which later mounts are propagated. Fails if there is no room, or if the walk does not come to the
/// top.
#[inline(always)]
pub(super) fn add(k: impl Kernel, path: FindPath, is_private: bool) -> Option<()> {
    let FindPath { mount, dentry } = path;
    let survey = survey(k, mount, dentry)?;
    let last = LastName { mount, at: dentry, hash: NO_NAME }.iterate(k, MAX_STEPS);
    let (word, bit) = ending(&k, last.hash);
    word.store(word.load() | bit);
    let anchor = key_at(k, k.read(survey.anchor, f::D_INODE));
    let key = path.key(k, survey.depth, anchor);
    let (key, flag) = if is_private {
        (private_key(key, &survey), WatchFlags::PRIVATE_ANCHOR)
    } else {
        (key, WatchFlags::ANCHOR)
    };
    let flags = k.watch_flags(anchor) | flag;
    (k.set_watch_flags(anchor, flags) && k.set_watch_flags(key, WatchFlags::PATH)).then_some(())
}

registers! {
    /// A walk that crosses mounts until there is a name.
    pub(super) struct LastName {
        mount: Ptr<VfsMount>;
        at: Ptr<Dentry>;
        hash: u64;
    }
}

impl Loop for LastName {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        match mounts::step(k, &mut self.mount, &mut self.at) {
            Step::Name(left) => {
                self.hash = name_hash(k, left);
                false
            }
            Step::Crossed => true,
            Step::Top | Step::Outside => false,
        }
    }
}
