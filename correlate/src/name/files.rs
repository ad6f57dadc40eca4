//! The table of files, by the keys that records call them.

use crate::emit::Emitter;
use iotracer_common::abi::{self, DevT, FileKey, Magic};
use iotracer_trace::{FileId, FileKind, FileName, Sink};
use rustc_hash::FxHashMap;

/// After so many files, those that have not been announced since the last time are evicted.
const FILES_PER_EPOCH: usize = 110_000;

#[derive(Clone)]
pub(crate) struct File {
    /// Its present name.
    pub id: FileId,
    /// It is empty until it has a name.
    pub path: Box<[u8]>,
    /// That of its superblock, or the one that it is.
    pub device: DevT,
    /// Its data can come from a block device.
    pub is_on_device: bool,
    /// A page that is not cached, and for which nothing is read, is a hole.
    pub shows_holes: bool,
    /// It may have been known before, and evicted with what was known of it.
    pub may_have_been_evicted: bool,
    /// The file on an overlay that it holds the data of, if any.
    pub(super) overlay: FileKey,
    /// `path` leads to it from the recorder.
    pub(super) is_reachable: bool,
    /// The hash of its path in its filesystem.
    pub(super) inside_hash: u64,
    kind: FileKind,
    inode: u64,
    generation: u32,
    /// What tells it from other files with that inode number and generation, or 0.
    discriminator: u32,
    /// That of [`Files`] when it was last announced.
    epoch: u8,
}

impl File {
    /// One that has no name yet. `inside_hash` is the hash of its path in its filesystem.
    pub(super) fn new(record: &abi::File, kind: FileKind, inside_hash: u64) -> Self {
        let &abi::File { device, inode, generation, magic, .. } = record;
        // The inodes of btrfs snapshots are alike, and some filesystems keep no generations.
        let discriminator = match (magic, generation) {
            (Magic::BTRFS, _) => inside_hash as u32,
            (_, 0) if kind == FileKind::Regular => (record.file.0 >> 32) as u32,
            _ => 0,
        };
        Self {
            id: FileId::default(),
            path: Box::default(),
            device,
            is_on_device: kind == FileKind::Device
                || !device.is_anonymous()
                || magic == Magic::BTRFS,
            // Others keep data in caches of their own, or put it in bios that show another file.
            shows_holes: matches!(magic, Magic::EXT | Magic::XFS | Magic::BTRFS),
            may_have_been_evicted: false,
            overlay: FileKey::NONE,
            is_reachable: false,
            inside_hash: 0,
            kind,
            inode,
            generation,
            discriminator,
            epoch: 0,
        }
    }

    #[inline]
    pub(crate) fn is_device(&self) -> bool {
        self.kind == FileKind::Device
    }

    pub(super) fn rename(&mut self, path: &[u8], emit: &mut Emitter<impl Sink>) {
        if *self.path != *path {
            (self.id, self.path) = (emit.definitions.file(self.named(path.into())), path.into());
        }
    }

    /// This file under some path.
    pub(super) fn named(&self, path: Vec<u8>) -> FileName {
        let &Self { device, inode, generation, kind, .. } = self;
        let identity = match (kind, self.discriminator) {
            (FileKind::Device, _) => device.to_string(),
            (_, 0) => format!("{device}:{inode}:{generation}"),
            (_, discriminator) => format!("{device}:{inode}:{generation}:{discriminator:x}"),
        };
        FileName { identity, path, kind }
    }
}

#[derive(Default)]
pub(crate) struct Files {
    by_key: FxHashMap<FileKey, File>,
    /// The block devices that are watched as a whole.
    devices: FxHashMap<DevT, FileKey>,
    /// The files that the recorder's own output goes to.
    pub excluded: Vec<FileKey>,
    epoch: u8,
    /// How many have been announced in this epoch.
    in_epoch: usize,
    has_evicted: bool,
}

impl Files {
    #[inline]
    pub(crate) fn get(&self, key: FileKey) -> Option<&File> {
        self.by_key.get(&key)
    }

    pub(super) fn get_mut(&mut self, key: FileKey) -> Option<&mut File> {
        self.by_key.get_mut(&key)
    }

    /// The file that the user sees: that on the overlay, if this one is below one.
    #[inline(always)]
    pub(crate) fn visible(&self, key: FileKey) -> Option<(FileKey, &File)> {
        let file = self.get(key)?;
        let overlay = (!file.overlay.is_none()).then(|| self.get(file.overlay)).flatten();
        Some(overlay.map_or((key, file), |overlay| (file.overlay, overlay)))
    }

    /// The key of a block device that is watched as a whole.
    #[inline]
    pub(crate) fn device(&self, number: DevT) -> Option<FileKey> {
        self.devices.get(&number).copied()
    }

    pub(super) fn has_devices(&self) -> bool {
        !self.devices.is_empty()
    }

    /// Adds a block device, by the keys of its own inode and of its node.
    pub(super) fn add_device(&mut self, keys: [FileKey; 2], file: &File) {
        self.by_key.extend(keys.map(|key| (key, file.clone())));
        self.devices.insert(file.device, keys[0]);
    }

    /// Adds another key for the file that has `known`.
    pub(super) fn add_alias(&mut self, key: FileKey, known: FileKey) {
        self.by_key.extend(self.by_key.get(&known).map(|file| (key, file.clone())));
    }

    /// The file that is being announced, which `new` makes if it is not known.
    pub(super) fn announced(&mut self, key: FileKey, new: impl FnOnce() -> File) -> &mut File {
        let file = self.by_key.entry(key).or_insert_with(|| File {
            may_have_been_evicted: self.has_evicted,
            epoch: self.epoch.wrapping_sub(1),
            ..new()
        });
        if std::mem::replace(&mut file.epoch, self.epoch) != self.epoch {
            self.in_epoch += 1;
        }
        file
    }

    pub(super) fn remove(&mut self, key: FileKey) -> Option<File> {
        let file = self.by_key.remove(&key)?;
        if file.epoch == self.epoch {
            self.in_epoch = self.in_epoch.saturating_sub(1);
        }
        Some(file)
    }

    /// If there are too many files, passes the older ones to `evicted` and returns true.
    pub(super) fn evict(&mut self, mut evicted: impl FnMut(FileKey, &File)) -> bool {
        if self.in_epoch < FILES_PER_EPOCH {
            return false;
        }
        for (key, file) in self.by_key.extract_if(|_, f| f.epoch != self.epoch && !f.is_device()) {
            evicted(key, &file);
            self.has_evicted = true;
        }
        (self.epoch, self.in_epoch) = (self.epoch.wrapping_add(1), 0);
        true
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (FileKey, &File)> {
        self.by_key.iter().map(|(&key, file)| (key, file))
    }
}
