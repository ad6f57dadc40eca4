//! The files that were written or named, each with its names and its data.

use super::{
    Exposure,
    data::Data,
    directories::{Directories, DirectoryId, Named, NewName, split},
    findings::{Mistake, Mistakes},
};
use crate::bounded::{BoundedMap, Weight};
use iotracer_display::units::printable;
use iotracer_trace::{Call, Names, TextId, View, profile::CallSite};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cmp::Reverse, collections::BTreeMap};

const MAX_FILES: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Files {
    /// By identity.
    pub by_inode: BoundedMap<usize, File, MAX_FILES>,
    pub directories: Directories,
    /// By device: the files that may have data at risk.
    pub unsynced: FxHashMap<Option<u32>, FxHashSet<usize>>,
    /// Those that may have names at risk.
    pub unsynced_directories: FxHashSet<DirectoryId>,
    pub mistakes: Mistakes,
    /// The sum of [`Data::ranges`].
    pub ranges: usize,
    /// By path: the file that has it.
    holders: BoundedMap<usize, usize, MAX_FILES>,
    /// By path: the longest exposure of the files that have lost it.
    deleted: BoundedMap<usize, u64>,
    /// The sum of the files that were evicted.
    pub folded: Option<Exposure>,
}

#[derive(Default)]
pub(super) struct File {
    pub data: Data,
    /// It has none once it is deleted.
    pub names: Vec<Name>,
    pub device: Option<u32>,
    is_known: bool,
    /// A selected call has written or named it.
    pub is_selected: bool,
    /// It was created or emptied during the recording, and no rename has put it at risk yet.
    pub is_new: bool,
    pub has_mapped_stores: bool,
    pub has_failed_sync: bool,
    pub written_bytes: u64,
    /// The process that synced it last, when, and from where.
    pub last_sync: Option<(u32, u64, Option<CallSite>)>,
    /// The device in whose volatile cache some of its data is, and since when.
    pub cached: Option<(TextId, u64)>,
    /// The longest exposure of a name that it has had.
    longest_ns: u64,
}

pub(super) struct Name {
    /// The number of the path, as it was when the name was first seen.
    pub path: usize,
    pub directory: DirectoryId,
    /// With the process that made it, if that was during the recording.
    pub new: Option<(NewName, u32)>,
}

/// The `dev_t` in the identity of an event's file, which begins with its major and minor number.
pub(super) fn device_of(event: View<'_>) -> Option<u32> {
    let identity = str::from_utf8(event.names.identity_numbered(event.identity()?)?).ok()?;
    let mut numbers = identity.split(':').map(|number| number.parse::<u32>().ok());
    Some(numbers.next()?? << 20 | numbers.next()??)
}

impl Weight for File {
    fn weight(&self) -> u64 {
        let is_at_risk = !self.data.is_safe() || self.names.iter().any(Name::is_at_risk);
        match (self.names.is_empty(), is_at_risk) {
            (true, _) => 0,
            (false, false) => 1,
            (false, true) => self.written_bytes.saturating_add(2),
        }
    }
}

impl Name {
    pub(super) fn is_at_risk(&self) -> bool {
        self.new.is_some_and(|new| new.0.is_at_risk())
    }
}

impl File {
    fn longest_exposure_ns(&self, now_ns: u64) -> u64 {
        let names = self.names.iter().filter_map(|name| Some(name.new?.0.exposure_ns(now_ns)));
        names.fold(self.longest_ns.max(self.data.longest_exposure_ns(now_ns)), u64::max)
    }

    /// Whether the process that made a name has synced the file, and so wants both to last.
    pub(super) fn lacks_directory_sync(&self, name: &Name) -> bool {
        name.is_at_risk() && name.new.map(|new| new.1) == self.last_sync.map(|sync| sync.0)
    }
}

impl Files {
    /// The file that a call is on, with the writes that have ended by its start.
    pub(super) fn of(&mut self, call: Call<'_>, inode: usize) -> &mut File {
        let now_ns = call.time_ns;
        let file = self.by_inode.entry_evicting(inode, |inode, file| {
            self.ranges -= file.data.ranges();
            self.unsynced.entry(file.device).or_default().remove(&inode);
            if file.is_selected && !file.names.is_empty() {
                let sum = self.folded.get_or_insert_with(Exposure::other_files);
                sum.folded = Some(sum.folded.unwrap_or(0) + 1);
                sum.at_risk_bytes = sum.at_risk_bytes.saturating_add(file.data.at_risk_bytes());
                sum.name_at_risk |= file.names.iter().any(Name::is_at_risk);
                sum.longest_exposure_ns =
                    sum.longest_exposure_ns.max(file.longest_exposure_ns(now_ns));
            }
        });
        if !file.is_known
            && let Some(path) = call.path_number()
        {
            let directory =
                self.directories.of(&call.names.path_numbered(path).unwrap_or_default());
            (file.is_known, file.device) = (true, device_of(*call));
            file.names = vec![Name { path, directory, new: None }];
            self.directories.set_device(directory, file.device);
            *self.holders.entry(path) = inode;
        }
        file
    }

    /// Changes a file's data, once the writes that have ended by `now_ns` are in it.
    pub(super) fn change<T>(
        &mut self,
        inode: usize,
        now_ns: u64,
        change: impl FnOnce(&mut File) -> T,
    ) -> Option<T> {
        let file = self.by_inode.get(inode)?;
        let (before, was_safe) = (file.data.ranges(), file.data.is_safe());
        file.data.advance(now_ns);
        let result = change(file);
        self.ranges = self.ranges + file.data.ranges() - before;
        match (was_safe, file.data.is_safe()) {
            (true, false) => _ = self.unsynced.entry(file.device).or_default().insert(inode),
            (false, true) => _ = self.unsynced.entry(file.device).or_default().remove(&inode),
            _ => {}
        }
        Some(result)
    }

    /// Gives a file a name, which any other file that has it loses.
    pub(super) fn add_name(&mut self, call: Call<'_>, inode: usize, path: usize, new: NewName) {
        let holder = std::mem::replace(self.holders.entry(path), inode);
        if holder != inode
            && let Some(file) = self.by_inode.get(holder)
        {
            if file.names.iter().any(|name| name.path == path && file.lacks_directory_sync(name))
                && file.is_selected
            {
                let site = file.last_sync.and_then(|sync| sync.2);
                self.mistakes.add(Mistake::MissingDirectorySync, path, file.written_bytes, site);
            }
            self.unlink(holder, path, call);
        }
        let directory = self.directories.of(&call.names.path_numbered(path).unwrap_or_default());
        let file = self.of(call, inode);
        file.names.retain(|name| name.path != path);
        file.names.push(Name { path, directory, new: Some((new, call.pid().unwrap_or(0))) });
        let device = file.device;
        self.directories.set_device(directory, device);
        self.await_sync(directory, Named::File(inode));
    }

    pub(super) fn await_sync(&mut self, id: DirectoryId, named: Named) {
        self.unsynced_directories.insert(id);
        let unsynced = &mut self.directories.all[id].unsynced;
        if unsynced.len() == unsynced.capacity() && unsynced.len() >= 1024 {
            let is_at_risk = |name: &Name| name.directory == id && name.is_at_risk();
            unsynced.retain(|named| match *named {
                Named::File(inode) => {
                    self.by_inode.peek(inode).is_some_and(|it| it.names.iter().any(is_at_risk))
                }
                Named::Directory(_) => true,
            });
            unsynced.reserve(unsynced.len());
        }
        unsynced.push(named);
    }

    /// Takes a name from a file. Returns the file's longest exposure, if it had the name and is selected.
    pub(super) fn remove_name(&mut self, inode: usize, path: usize, call: Call<'_>) -> Option<u64> {
        let file = self.by_inode.get(inode)?;
        // A directory above it may have been renamed since.
        let whole = |name: &Name| {
            let old = call.names.path_numbered(name.path)?;
            Some(self.directories.join(name.directory, split(&old)?.1))
        };
        let is_it =
            |name: &Name| name.path == path || whole(name) == call.names.path_numbered(path);
        let index = file.names.iter().position(is_it)?;
        file.longest_ns = file.longest_exposure_ns(call.time_ns);
        file.names.remove(index);
        file.is_selected.then_some(file.longest_ns)
    }

    pub(super) fn unlink(&mut self, inode: usize, path: usize, call: Call<'_>) {
        self.change(inode, call.time_ns, |_| {});
        if let Some(exposure_ns) = self.remove_name(inode, path, call) {
            let longest_ns = self.deleted.entry(path);
            *longest_ns = exposure_ns.max(*longest_ns);
        }
    }

    /// A sync of a directory has succeeded.
    pub(super) fn sync_directory(&mut self, id: DirectoryId, start_ns: u64, end_ns: u64) {
        let mut unsynced = std::mem::take(&mut self.directories.all[id].unsynced);
        let sync = |name: &mut NewName| name.sync(start_ns, end_ns);
        unsynced.retain(|named| match *named {
            Named::File(inode) => {
                let names = self.by_inode.get(inode).into_iter().flat_map(|file| &mut file.names);
                let here = names.filter(|name| name.directory == id);
                here.filter_map(|name| name.new.as_mut())
                    .map(|new| usize::from(sync(&mut new.0)))
                    .sum::<usize>()
                    > 0
            }
            Named::Directory(inner) => {
                let inner = &mut self.directories.all[inner];
                inner.parent == Some(id) && inner.name.as_mut().is_some_and(sync)
            }
        });
        if unsynced.is_empty() {
            self.unsynced_directories.remove(&id);
        }
        self.directories.all[id].unsynced = unsynced;
    }

    /// A row for each path as things stand at `now_ns`, the most at risk first.
    pub(super) fn exposures(&mut self, now_ns: u64, names: &Names) -> Vec<Exposure> {
        for inode in Vec::from_iter(self.unsynced.values().flatten().copied()) {
            self.change(inode, now_ns, |_| {});
        }
        let (directories, mut rows) = (&self.directories, BTreeMap::new());
        for (path, &longest_exposure_ns) in self.deleted.iter() {
            let row = Exposure { longest_exposure_ns, deleted: true, ..Exposure::default() };
            rows.insert(names.path_numbered(path).unwrap_or_default(), row);
        }
        // A name lasts only if those of all directories above it do.
        let mut add = |path, directory: DirectoryId, own: Exposure| {
            let row: &mut Exposure = rows.entry(path).or_default();
            let at_risk = || directories.new_names(directory).filter(|name| name.is_at_risk());
            let exposures = [own.longest_exposure_ns, row.longest_exposure_ns];
            *row = Exposure {
                name_at_risk: own.name_at_risk || at_risk().next().is_some(),
                longest_exposure_ns: at_risk()
                    .map(|name| name.exposure_ns(now_ns))
                    .chain(exposures)
                    .fold(0, u64::max),
                ..own
            };
        };
        for (id, directory) in directories.all.iter().enumerate().filter(|it| it.1.is_selected) {
            let longest_exposure_ns = directory.name.map_or(0, |name| name.exposure_ns(now_ns));
            add(
                directory.path.clone(),
                id,
                Exposure { longest_exposure_ns, ..Exposure::default() },
            );
        }
        for (_, file) in self.by_inode.iter().filter(|it| it.1.is_selected) {
            for name in &file.names {
                let old = names.path_numbered(name.path).unwrap_or_default();
                let path =
                    split(&old).map_or(old.clone(), |it| directories.join(name.directory, it.1));
                let own = Exposure {
                    at_risk_bytes: file.data.at_risk_bytes(),
                    name_at_risk: name.is_at_risk(),
                    longest_exposure_ns: file.longest_exposure_ns(now_ns),
                    mapped: file.has_mapped_stores,
                    ..Exposure::default()
                };
                add(path, name.directory, own);
            }
        }
        let mut rows = Vec::from_iter(
            rows.into_iter().map(|(path, row)| Exposure { path: printable(&path), ..row }),
        );
        rows.sort_by_key(|row| {
            Reverse((row.at_risk_bytes, row.name_at_risk, row.longest_exposure_ns))
        });
        rows.extend(self.folded.clone());
        rows
    }
}
