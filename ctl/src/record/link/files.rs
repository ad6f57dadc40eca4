//! What the keys and handles in records stand for.

use super::{World, origins::Writers, output::Output, recent::Recent, threads::Thread};
use iotracer_common::{
    capture::files::{DIRECTORY, REGULAR, TYPE},
    raw::{self, halves},
};
use iotracer_trace::{Definition, FileKind, FileName, Sink};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// After so many files, those that have not been announced since the last time are forgotten.
const GENERATION: usize = 110_000;
/// The same for open files.
const MOST_HANDLES: usize = 110_000;
const BTRFS_MAGIC: u32 = 0x9123_683e;

#[derive(Clone)]
pub(super) struct File {
    /// The number of its present name.
    pub name: u64,
    /// The kernel's number for its filesystem's device.
    pub device: u32,
    /// The key of the file on an overlay that it holds the data of, or 0.
    pub overlay: u64,
    /// Its data can come from a block device.
    pub on_device: bool,
    pub writers: Writers,
    identity: Identity,
    path_hash: u64,
    kind: FileKind,
    generation: u8,
}

/// The inode number, its generation, and what else is needed to tell the file from others.
#[derive(Clone, Copy)]
struct Identity(u64, u32, u32);

#[derive(Default)]
pub(super) struct Files {
    by_key: FxHashMap<u64, File>,
    /// By key: the paths of places in directories, until the call that they were announced for.
    places: FxHashMap<u64, Vec<u8>>,
    /// By number: the key of each block device that is watched as a whole.
    devices: FxHashMap<u32, u64>,
    /// By address: the key and the number of each open file.
    handles: FxHashMap<u64, (u64, u64)>,
    /// By the address and key of an open file that is on no overlay: its name's and its own number.
    pub in_use: Recent<(u64, u64)>,
    /// By key: the number of its name.
    names: Recent<u64>,
    last_handle: u64,
    generation: u8,
    in_generation: usize,
}

impl File {
    fn definition(&self, path: Vec<u8>) -> Definition {
        let Identity(inode, generation, more) = self.identity;
        let (major, minor) = (self.device >> 20, self.device & 0xf_ffff);
        let identity = match (self.kind, more) {
            (FileKind::Device, _) => format!("{major}:{minor}"),
            (_, 0) => format!("{major}:{minor}:{inode}:{generation}"),
            _ => format!("{major}:{minor}:{inode}:{generation}:{more:x}"),
        };
        Definition::File(FileName { identity, path, kind: self.kind })
    }
}

impl Thread {
    pub(super) fn take_name(&mut self, name: &raw::Name) {
        let (index, rest) = halves(name.index_rest);
        if index == 0 {
            (self.path, self.path_records) = Default::default();
        }
        let (count, goes_on) = self.path_records;
        if !goes_on {
            self.path.push(Vec::new());
        }
        let bytes = [name.first, name.second, name.third, name.fourth].map(u64::to_ne_bytes);
        let bytes = bytes.as_flattened().iter().take(rest as usize);
        self.path.last_mut().into_iter().for_each(|last| last.extend(bytes.clone()));
        self.path_records = (count + 1, rest > 32);
    }

    /// The path in its filesystem that `records` records have spelled.
    fn take_path(&mut self, records: u32) -> Option<Vec<u8>> {
        let components = std::mem::take(&mut self.path);
        let is_whole = std::mem::take(&mut self.path_records).0 == records && records > 0;
        let components = components.iter().rev().filter(|name| name[..] != *b"/");
        is_whole.then(|| components.flat_map(|name| b"/".iter().chain(name)).copied().collect())
    }
}

impl Files {
    /// Makes a block device known, by the keys of its own inode and of its node.
    pub(super) fn add_device(
        &mut self,
        out: &mut Output<impl Sink>,
        keys: [u64; 2],
        number: u32,
        path: &[u8],
    ) {
        let mut file = File {
            name: 0,
            device: number,
            overlay: 0,
            on_device: true,
            writers: Writers::default(),
            identity: Identity(0, 0, 0),
            path_hash: 0,
            kind: FileKind::Device,
            generation: 0,
        };
        file.name = out.define(file.definition(path.to_vec()));
        self.by_key.extend(keys.map(|key| (key, file.clone())));
        self.devices.insert(number, keys[0]);
    }

    pub(super) fn device(&self, number: u32) -> Option<u64> {
        self.devices.get(&number).copied()
    }

    pub(super) fn announce(
        &mut self,
        record: &raw::File,
        thread: &mut Thread,
        out: &mut Output<impl Sink>,
        world: &mut impl World,
    ) {
        self.forget_recent();
        let (device, (generation, mode)) =
            (halves(record.devices).0, halves(record.generation_mode));
        let (magic, records) = halves(record.magic_names);
        let inside = thread.take_path(records);
        let known = self.by_key.get(&record.file);
        if known.is_some_and(|file| file.kind == FileKind::Device) {
            return;
        }
        let path = inside.map(|inside| world.absolute(device, inside, thread.pid()));
        if mode == 0 {
            if self.places.len() > 1024 {
                self.places.clear();
            }
            self.places.extend(path.map(|path| (record.file, path)));
            return;
        }
        let kind = match u64::from(mode) & TYPE {
            REGULAR => FileKind::Regular,
            DIRECTORY => FileKind::Directory,
            _ => FileKind::Other,
        };
        if let (Some(path), FileKind::Regular, 0) = (&path, kind, record.overlay) {
            world.uses(magic, path);
        }

        let path_hash = FxBuildHasher.hash_one(&path);
        let is_new = known.is_none();
        let is_renamed = known.is_none_or(|file| path.is_some() && file.path_hash != path_hash);
        let file = self.by_key.entry(record.file).or_insert_with(|| {
            // The inodes of btrfs snapshots are alike, and some filesystems keep no generations.
            let more = match (magic, generation) {
                (BTRFS_MAGIC, _) => path_hash as u32,
                (_, 0) if kind == FileKind::Regular => (record.file >> 32) as u32,
                _ => 0,
            };
            File {
                name: 0,
                device,
                overlay: 0,
                on_device: device >> 20 != 0 || magic == BTRFS_MAGIC,
                writers: Writers::default(),
                identity: Identity(record.inode, generation, more),
                path_hash,
                kind,
                generation: 0,
            }
        });
        if record.overlay != 0 {
            file.overlay = record.overlay;
        }
        if is_renamed {
            let unnamed = || format!("(inode {})", record.inode).into_bytes();
            file.name = out.define(file.definition(path.unwrap_or_else(unnamed)));
            file.path_hash = path_hash;
        }
        if std::mem::replace(&mut file.generation, self.generation) != self.generation || is_new {
            self.in_generation += 1;
        }
        let on_device = file.on_device;
        if let Some(overlay) = self.by_key.get_mut(&record.overlay) {
            overlay.on_device = on_device;
        }
        if self.in_generation >= GENERATION {
            self.by_key
                .retain(|_, f| f.generation == self.generation || f.kind == FileKind::Device);
            (self.generation, self.in_generation) = (self.generation.wrapping_add(1), 0);
            world.announce_again();
        }
    }

    fn forget_recent(&mut self) {
        self.in_use.clear();
        self.names.clear();
    }

    /// The number of a file's present name.
    #[inline(always)]
    pub(super) fn name(&mut self, key: u64) -> Option<u64> {
        self.names.get((key, 0)).or_else(|| self.find_name(key))
    }

    #[inline(never)]
    fn find_name(&mut self, key: u64) -> Option<u64> {
        Some(self.names.put((key, 0), self.by_key.get(&key)?.name))
    }

    pub(super) fn freed(&mut self, key: u64) {
        self.forget_recent();
        if self.by_key.remove(&key).is_some_and(|file| file.generation == self.generation) {
            self.in_generation = self.in_generation.saturating_sub(1);
        }
    }

    #[inline]
    pub(super) fn get(&mut self, key: u64) -> Option<&mut File> {
        self.by_key.get_mut(&key)
    }

    /// The key of the file that the user sees: that on the overlay, if this one is below one.
    #[inline]
    pub(super) fn outer(&self, key: u64) -> Option<u64> {
        let overlay = self.by_key.get(&key)?.overlay;
        Some(if overlay != 0 && self.by_key.contains_key(&overlay) { overlay } else { key })
    }

    /// Defines the name that a file gets at a place, or that of a new directory if it is `None`.
    pub(super) fn name_at(
        &mut self,
        place: u64,
        key: Option<u64>,
        out: &mut Output<impl Sink>,
    ) -> Option<u64> {
        let path = self.places.remove(&place)?;
        Some(out.define(match key {
            Some(key) => self.by_key.get(&key)?.definition(path),
            None => Definition::File(FileName {
                identity: String::new(),
                path,
                kind: FileKind::Directory,
            }),
        }))
    }

    /// The number of an open file. It is a new one if the file is `opening`, or was open before.
    pub(super) fn handle(&mut self, address: u64, key: u64, opening: bool) -> u64 {
        match self.handles.get(&address) {
            // A block device is opened by its node, and used by its own inode.
            Some(&(known, number)) if !opening && (known == key || !self.devices.is_empty()) => {
                number
            }
            _ => {
                if self.handles.len() == MOST_HANDLES {
                    let newer = self.last_handle - MOST_HANDLES as u64 / 2;
                    self.handles.retain(|_, &mut (_, number)| number > newer);
                }
                self.in_use.clear();
                self.last_handle += 1;
                self.handles.insert(address, (key, self.last_handle));
                self.last_handle
            }
        }
    }

    pub(super) fn close(&mut self, address: u64) {
        self.in_use.clear();
        self.handles.remove(&address);
    }
}
