//! The records with which a hook describes a file, before that file's first event.

use super::{
    Correlator, FileUse, Location, MountPath, ResolvedPath, Resolver,
    files::{File, Identity},
    threads::Thread,
};
use iotracer_common::{
    capture::files::{DIRECTORY, REGULAR, TYPE},
    kernel::{BTRFS_MAGIC, EXT_MAGIC, XFS_MAGIC},
    raw::{self, halves},
};
use iotracer_trace::{Field, FileKind, Sink};
use rustc_hash::FxBuildHasher;
use std::{
    ffi::OsString,
    hash::BuildHasher,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::PathBuf,
};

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

    pub(super) fn take_view(&mut self, &raw::View { namespace, anchor, names, .. }: &raw::View) {
        self.view = self.take_path(names as u32).map(|path| MountPath { namespace, anchor, path });
    }

    /// The path that `records` records have spelled.
    fn take_path(&mut self, records: u32) -> Option<PathBuf> {
        let components = std::mem::take(&mut self.path);
        let is_whole = std::mem::take(&mut self.path_records).0 == records && records > 0;
        let components = components.iter().rev().filter(|name| !matches!(&name[..], b"" | b"/"));
        let path: Vec<_> = components.flat_map(|name| b"/".iter().chain(name)).copied().collect();
        is_whole.then(|| if path.is_empty() { "/".into() } else { OsString::from_vec(path).into() })
    }
}

/// A file that is announced for the first time, with the hash of its path in its filesystem.
fn new_file(record: &raw::File, kind: FileKind, inside_hash: u64) -> File {
    let (device, generation) = (halves(record.devices).0, halves(record.generation_mode).0);
    let magic = u64::from(halves(record.magic_names).0);
    // The inodes of btrfs snapshots are alike, and some filesystems keep no generations.
    let more = match (magic, generation) {
        (BTRFS_MAGIC, _) => inside_hash as u32,
        (_, 0) if kind == FileKind::Regular => (record.file >> 32) as u32,
        _ => 0,
    };
    let mut file = File::new(kind, device, Identity(record.inode, generation, more));
    file.on_device = device >> 20 != 0 || magic == BTRFS_MAGIC;
    // Others keep data in caches of their own, or put it in bios that show another file.
    file.shows_holes = matches!(magic, EXT_MAGIC | XFS_MAGIC | BTRFS_MAGIC);
    file
}

impl<S: Sink, W: Resolver> Correlator<S, W> {
    #[inline(never)]
    pub(super) fn announce(&mut self, time_ns: u64, record: &raw::File) {
        let (device, mode) = (halves(record.devices).0, halves(record.generation_mode).1);
        let (magic, records) = halves(record.magic_names);
        let thread = self.threads.get(record.thread);
        let (inside, operations) =
            (thread.take_path(records), std::mem::take(&mut thread.operations));
        // A call comes to the file below an overlay by a mount that is in no namespace.
        let (view, pid) = (thread.view.take().filter(|_| record.overlay == 0), thread.pid());
        if record.file == self.files.excluded
            || self.files.get(record.file).is_some_and(|f| f.is_device())
        {
            return;
        }
        let named = inside.as_deref().map(|inside| {
            self.resolver.path(&Location {
                device: iotracer_common::abi::DevT(device),
                inside,
                view: view.as_ref(),
                pid,
            })
        });
        let kind = match u64::from(mode) & TYPE {
            0 => {
                let path = named.map(|named| named.path.into_os_string().into_vec());
                return path.into_iter().for_each(|path| self.files.add_place(record.file, path));
            }
            REGULAR => FileKind::Regular,
            DIRECTORY => FileKind::Directory,
            _ => FileKind::Other,
        };
        if let Some(ResolvedPath { path, .. }) =
            named.as_ref().filter(|_| operations != 0 && record.overlay == 0)
        {
            self.resolver.note_use(&FileUse {
                operations,
                magic: iotracer_common::abi::Magic(magic),
                device: iotracer_common::abi::DevT(device),
                path,
                time_ns,
            });
        }

        // Snapshots have one path in their subvolumes, but not in their filesystem.
        let inside_hash = FxBuildHasher.hash_one(inside.as_ref().map(|path| path.as_os_str()));
        let file = self.files.announced(record.file, || new_file(record, kind, inside_hash));
        let has_moved = file.path.is_empty() || file.inside_hash != inside_hash;
        match named {
            // Only a call tells which of the mounts is in use.
            Some(named) if has_moved || (view.is_some() && named.is_reachable) => {
                file.rename(named.path.as_os_str().as_bytes(), &mut self.out);
                (file.is_reachable, file.inside_hash) = (named.is_reachable, inside_hash);
            }
            None if file.path.is_empty() => {
                file.rename(format!("(inode {})", record.inode).as_bytes(), &mut self.out);
            }
            _ => {}
        }
        if record.overlay != 0 {
            file.overlay = record.overlay;
            let layer = file.clone();
            self.take_layer(record, &layer);
        }
        if self.files.forget_excess(&mut self.gaps) {
            self.resolver.reannounce_files();
        }
    }

    /// An overlay that only a container has mounted has no path here, but its layers have.
    fn take_layer(&mut self, record: &raw::File, layer: &File) {
        let Some(overlay) = self.files.get(record.overlay) else { return };
        (overlay.on_device, overlay.shows_holes) = (layer.on_device, layer.shows_holes);
        if overlay.is_reachable || !layer.is_reachable {
            return;
        }
        overlay.rename(&layer.path, &mut self.out);
        let calls = self.threads.get(record.thread).calls.iter();
        for call in calls.filter(|call| call.access.file == record.overlay) {
            self.out
                .event(call.access.link)
                .into_iter()
                .for_each(|e| e.set(Field::File, overlay.name));
        }
    }
}
