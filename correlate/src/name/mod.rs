//! The stage that turns the keys and addresses in records into the names in a trace.
//!
//! The hooks [announce](announcement) a file before its first event, and again whenever its name
//! may have changed. An event has the name that its file had then.

mod announcement;
mod files;
mod handles;
mod task;

use crate::{
    FileUse, Location, Resolver,
    cache::LookupCache,
    emit::{Emitter, calls::CallNames},
};
pub(crate) use announcement::Announcement;
use announcement::Preamble;
pub(crate) use files::{File, Files};
use handles::Handles;
use iotracer_common::abi::{self, Begin, CallKind, DevT, FileKey, FileMode, Magic};
use iotracer_trace::{FileId, FileKind, FileName, Sink};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{
    hash::BuildHasher,
    os::unix::ffi::{OsStrExt, OsStringExt},
};
pub(crate) use task::{Task, TaskKind};

/// So many new names can wait for their calls. More are those of calls that were lost.
const MAX_NEW_NAMES: usize = 1024;
/// Names that no file has are defined again after so many different ones.
const MAX_MISSING: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct Namer {
    pub files: Files,
    handles: Handles,
    /// By the key of a dentry: its path, until the rename, link or mkdir that it was announced for.
    new_names: FxHashMap<FileKey, Vec<u8>>,
    /// The paths that calls have asked for in vain.
    pub missing: FxHashMap<Vec<u8>, FileId>,
    /// By the address and key of an open file that is below no overlay: its name and number.
    open_file_cache: LookupCache<(FileId, u64)>,
    /// By key: a file's name.
    id_cache: LookupCache<FileId>,
}

/// The file that a call is on.
pub(crate) struct Subject {
    /// That of the file that the user sees.
    pub key: FileKey,
    /// Its name, unless its announcement is missing.
    pub id: Option<FileId>,
    /// That of its superblock.
    pub device: DevT,
}

impl Namer {
    fn clear_caches(&mut self) {
        self.open_file_cache.clear();
        self.id_cache.clear();
    }

    /// Makes a block device known, by the keys of its own inode and of its node.
    pub(crate) fn add_device(
        &mut self,
        keys: [FileKey; 2],
        device: DevT,
        path: &[u8],
        emit: &mut Emitter<impl Sink>,
    ) {
        let mut file = File::new(&abi::File { device, ..Default::default() }, FileKind::Device, 0);
        file.rename(path, emit);
        self.files.add_device(keys, &file);
        self.clear_caches();
    }

    /// Takes in what a key stands for. If that gives the overlay's file above it a better name,
    /// returns that.
    pub(crate) fn announce(
        &mut self,
        time_ns: u64,
        record: &abi::File,
        Preamble { inside, mount_path, operations }: Preamble,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) -> Option<FileId> {
        let &abi::File { file: key, device, magic, overlay, .. } = record;
        if self.files.excluded.contains(&key) || self.files.get(key).is_some_and(File::is_device) {
            return None;
        }
        if emit.filter.everything && record.mode.file_type() == FileMode::BLOCK_DEVICE {
            self.announce_device(record, resolver, emit);
            return None;
        }
        let (view, pid) = (mount_path.as_ref(), record.thread.tgid());
        let resolved =
            inside.as_deref().map(|inside| resolver.path(&Location { device, inside, view, pid }));
        let kind = match record.mode.file_type() {
            FileMode::UNTYPED => {
                self.add_new_name(key, resolved?.path.into_os_string().into_vec());
                return None;
            }
            FileMode::REGULAR => FileKind::Regular,
            FileMode::DIRECTORY => FileKind::Directory,
            _ => FileKind::Other,
        };
        if let Some(resolved) = resolved.as_ref().filter(|_| operations != 0 && overlay.is_none()) {
            resolver.note_use(&FileUse {
                operations,
                magic,
                device,
                path: &resolved.path,
                time_ns,
            });
        }

        self.clear_caches();
        // Snapshots have one path in their subvolumes, but not in their filesystem.
        let inside_hash = FxBuildHasher.hash_one(inside.as_ref().map(|path| path.as_os_str()));
        let file = self.files.announced(key, || File::new(record, kind, inside_hash));
        let has_moved = file.path.is_empty() || file.inside_hash != inside_hash;
        match resolved {
            // Only a call tells which of the mounts is in use.
            Some(resolved) if has_moved || (view.is_some() && resolved.is_reachable) => {
                file.rename(resolved.path.as_os_str().as_bytes(), emit);
                (file.is_reachable, file.inside_hash) = (resolved.is_reachable, inside_hash);
            }
            None if file.path.is_empty() => {
                file.rename(format!("(inode {})", record.inode).as_bytes(), emit);
            }
            _ => {}
        }
        if overlay.is_none() {
            return None;
        }
        file.overlay = overlay;
        let layer = file.clone();
        self.name_overlay(&layer, emit)
    }

    /// The key of a block device, which is made up if no call has been on it yet.
    pub(crate) fn device(
        &mut self,
        device: DevT,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) -> FileKey {
        self.files.device(device).filter(|&key| self.files.get(key).is_some()).unwrap_or_else(
            || {
                // The low bits of the hooks' keys are 0.
                let key = FileKey(u64::from(device.0) << 2 | 1);
                let path = format!("/dev/{}", resolver.device_name(device).replace('!', "/"));
                self.add_device([key; 2], device, path.as_bytes(), emit);
                key
            },
        )
    }

    /// Takes in a block device's own inode, or a node of it.
    fn announce_device(
        &mut self,
        record: &abi::File,
        resolver: &mut impl Resolver,
        emit: &mut Emitter<impl Sink>,
    ) {
        let known = self.device(record.rdev, resolver, emit);
        match self.files.get(known).filter(|_| record.magic == Magic::BDEV).cloned() {
            Some(file) => self.files.add_device([record.file; 2], &file),
            None => self.files.add_alias(record.file, known),
        }
    }

    /// An overlay that only a container has mounted has no path here, but its layers have.
    fn name_overlay(&mut self, layer: &File, emit: &mut Emitter<impl Sink>) -> Option<FileId> {
        let overlay = self.files.get_mut(layer.overlay)?;
        (overlay.is_on_device, overlay.shows_holes) = (layer.is_on_device, layer.shows_holes);
        (layer.is_reachable && !overlay.is_reachable).then(|| {
            overlay.rename(&layer.path, emit);
            overlay.id
        })
    }

    fn add_new_name(&mut self, dentry: FileKey, path: Vec<u8>) {
        if self.new_names.len() > MAX_NEW_NAMES {
            self.new_names.clear();
        }
        self.new_names.insert(dentry, path);
    }

    /// The name of a file that a call has not found.
    pub(crate) fn missing_file(&mut self, path: Vec<u8>, emit: &mut Emitter<impl Sink>) -> FileId {
        if self.missing.len() == MAX_MISSING {
            self.missing.clear();
        }
        *self.missing.entry(path).or_insert_with_key(|path| {
            let (identity, path) = (String::new(), path.clone());
            emit.definitions.file(FileName { identity, path, kind: FileKind::Other })
        })
    }

    /// Removes a file whose inode has been freed.
    pub(crate) fn remove(&mut self, key: FileKey) -> Option<File> {
        self.clear_caches();
        self.files.remove(key)
    }

    /// If there are too many files, passes the older ones to `evicted` and has the hooks announce
    /// all again.
    pub(crate) fn evict(
        &mut self,
        resolver: &mut impl Resolver,
        evicted: impl FnMut(FileKey, &File),
    ) {
        if self.files.evict(evicted) {
            self.clear_caches();
            resolver.reannounce_files();
        }
    }

    /// A file's present name.
    #[inline(always)]
    pub(crate) fn file_id(&mut self, key: FileKey) -> Option<FileId> {
        self.id_cache.get((key.0, 0)).or_else(|| self.find_file_id(key))
    }

    #[inline(never)]
    fn find_file_id(&mut self, key: FileKey) -> Option<FileId> {
        Some(self.id_cache.put((key.0, 0), self.files.get(key)?.id))
    }

    /// The fast path of [`Namer::subject`] and [`Namer::call`]: the names of a read or write of a
    /// file that is known, and is below no overlay.
    #[inline(always)]
    pub(crate) fn plain_io(&mut self, begin: &Begin) -> Option<CallNames> {
        let cached = self.open_file_cache.get((begin.handle, begin.file.0));
        let (file, handle) = cached.or_else(|| self.find_open_file(begin.handle, begin.file))?;
        Some(CallNames { file, handle: Some(handle), new_file: None })
    }

    #[inline(never)]
    fn find_open_file(&mut self, address: u64, key: FileKey) -> Option<(FileId, u64)> {
        let id = self.files.get(key).filter(|file| file.overlay.is_none() && address != 0)?.id;
        let handle = self.handle(address, key, false);
        Some(self.open_file_cache.put((address, key.0), (id, handle)))
    }

    /// The file that a call is on.
    #[inline]
    pub(crate) fn subject(&mut self, begin: &Begin, emit: &mut Emitter<impl Sink>) -> Subject {
        let unknown = Subject { key: begin.file, id: None, device: DevT::default() };
        if begin.kind.makes_file() {
            let kind =
                if begin.kind == CallKind::Mkdir { FileKind::Directory } else { FileKind::Other };
            let name = |path| FileName { identity: String::new(), path, kind };
            let path = self.new_names.remove(&begin.file);
            return Subject { id: path.map(|path| emit.definitions.file(name(path))), ..unknown };
        }
        let known =
            |(key, file): (_, &File)| Subject { key, id: Some(file.id), device: file.device };
        self.files.visible(begin.file).map_or(unknown, known)
    }

    /// All the names of a call on `file` that is an event.
    #[inline]
    pub(crate) fn call(
        &mut self,
        begin: &Begin,
        file: FileId,
        emit: &mut Emitter<impl Sink>,
    ) -> CallNames {
        let handle = (begin.handle != 0)
            .then(|| self.handle(begin.handle, begin.file, begin.kind == CallKind::Open));
        if begin.kind == CallKind::Close {
            self.close(begin.handle);
        }
        let new_file = begin.kind.is_rename_or_link().then(|| {
            let path = self.new_names.remove(&FileKey(begin.other))?;
            Some(emit.definitions.file(self.files.get(begin.file)?.named(path)))
        });
        CallNames { file, handle, new_file: new_file.flatten() }
    }

    /// The number of an open file. It is a new one if the file `is_opening`, or was open before the
    /// recording.
    fn handle(&mut self, address: u64, key: FileKey, is_opening: bool) -> u64 {
        match self.handles.get(address) {
            // A block device is opened by its node, and used by its own inode.
            Some((known, number)) if !is_opening && (known == key || self.files.has_devices()) => {
                number
            }
            _ => {
                self.open_file_cache.clear();
                self.handles.insert(address, key)
            }
        }
    }

    /// The open file at that address is gone.
    pub(crate) fn close(&mut self, address: u64) {
        self.open_file_cache.clear();
        self.handles.remove(address);
    }
}
