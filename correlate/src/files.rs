//! What the keys and handles in records stand for.

use super::{gaps::Gaps, origins::Writers, output::Output, recent::Recent};
use iotracer_trace::{Definition, FileKind, FileName, Sink};
use rustc_hash::FxHashMap;

/// After so many files, those that have not been announced since the last time are forgotten.
const GENERATION: usize = 110_000;
/// The same for open files.
const MOST_HANDLES: usize = 110_000;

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
    /// A page that is not cached and for which nothing is read is a hole.
    pub shows_holes: bool,
    pub writers: Writers,
    /// It has been truncated or allocated, or may have been changed before it was forgotten.
    pub is_resized: bool,
    /// The bytes written back that no writer was known for.
    pub unasked_bytes: u64,
    pub path: Box<[u8]>,
    /// That path leads to it from the recorder.
    pub is_reachable: bool,
    /// The hash of its path in its filesystem.
    pub inside_hash: u64,
    identity: Identity,
    kind: FileKind,
    generation: u8,
}

/// The inode number, its generation, and what else is needed to tell the file from others.
#[derive(Clone, Copy)]
pub(super) struct Identity(pub u64, pub u32, pub u32);

#[derive(Default)]
pub(super) struct Files {
    by_key: FxHashMap<u64, File>,
    /// By key: the paths of places in directories, until the call that they were announced for.
    places: FxHashMap<u64, Vec<u8>>,
    /// The key of the trace itself, or 0.
    pub excluded: u64,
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
    /// Some files have been forgotten while they were in memory.
    has_forgotten: bool,
}

impl File {
    /// One that has no name yet.
    pub(super) fn new(kind: FileKind, device: u32, identity: Identity) -> Self {
        Self {
            name: 0,
            device,
            overlay: 0,
            on_device: true,
            shows_holes: false,
            writers: Writers::default(),
            is_resized: false,
            unasked_bytes: 0,
            path: Box::default(),
            is_reachable: false,
            inside_hash: 0,
            identity,
            kind,
            generation: 0,
        }
    }

    pub(super) fn is_device(&self) -> bool {
        self.kind == FileKind::Device
    }

    pub(super) fn rename(&mut self, path: &[u8], out: &mut Output<impl Sink>) {
        if *self.path != *path {
            (self.name, self.path) = (out.define(self.definition(path.into())), path.into());
        }
    }

    /// A write that was still running when its data was written back explains that too, so this is
    /// known only at the end.
    fn settle(&self, gaps: &mut Gaps) {
        if self.unasked_bytes > 0 && matches!(self.writers, Writers::Nobody) && !self.is_resized {
            gaps.unasked_writes.add(self.unasked_bytes, &self.path);
        }
    }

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

impl Files {
    /// Makes a block device known, by the keys of its own inode and of its node.
    pub(super) fn add_device(
        &mut self,
        out: &mut Output<impl Sink>,
        keys: [u64; 2],
        number: u32,
        path: &[u8],
    ) {
        let mut file = File::new(FileKind::Device, number, Identity(0, 0, 0));
        file.rename(path, out);
        self.by_key.extend(keys.map(|key| (key, file.clone())));
        self.devices.insert(number, keys[0]);
    }

    pub(super) fn device(&self, number: u32) -> Option<u64> {
        self.devices.get(&number).copied()
    }

    /// Keeps the path of a place in a directory for the call that it was announced for.
    pub(super) fn add_place(&mut self, key: u64, path: Vec<u8>) {
        if self.places.len() > 1024 {
            self.places.clear();
        }
        self.places.insert(key, path);
    }

    /// The file that is being announced, which `new` makes if it is not known.
    pub(super) fn announced(&mut self, key: u64, new: impl FnOnce() -> File) -> &mut File {
        self.forget_recent();
        let file = self.by_key.entry(key).or_insert_with(|| File {
            is_resized: self.has_forgotten,
            generation: self.generation.wrapping_sub(1),
            ..new()
        });
        if std::mem::replace(&mut file.generation, self.generation) != self.generation {
            self.in_generation += 1;
        }
        file
    }

    /// If there are too many files, forgets the older ones. Then the hooks must announce all again.
    pub(super) fn forget_excess(&mut self, gaps: &mut Gaps) -> bool {
        if self.in_generation < GENERATION {
            return false;
        }
        for (_, file) in
            self.by_key.extract_if(|_, f| f.generation != self.generation && !f.is_device())
        {
            file.settle(gaps);
            self.has_forgotten = true;
        }
        (self.generation, self.in_generation) = (self.generation.wrapping_add(1), 0);
        true
    }

    pub(super) fn forget_all(&mut self, gaps: &mut Gaps) {
        self.forget_recent();
        self.by_key.drain().for_each(|(_, file)| file.settle(gaps));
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

    pub(super) fn freed(&mut self, key: u64, gaps: &mut Gaps) {
        self.forget_recent();
        let file = self.by_key.remove(&key).inspect(|file| file.settle(gaps));
        if file.is_some_and(|file| file.generation == self.generation) {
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
