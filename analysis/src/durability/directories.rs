//! The directories that names are in, and when each was last synced.

use std::collections::BTreeMap;

/// The index of a directory, which stays the same when it is renamed.
pub(super) type DirectoryId = usize;

/// A name that was made during the recording.
#[derive(Clone, Copy)]
pub(super) struct NewName {
    /// The start and the end of the call that made it.
    pub start_ns: u64,
    pub end_ns: u64,
    /// When a sync of its directory ended that began after that.
    pub synced_ns: Option<u64>,
}

/// What has a name.
#[derive(Clone, Copy)]
pub(super) enum Named {
    /// By its identity.
    File(usize),
    Directory(DirectoryId),
}

#[derive(Default)]
pub(super) struct Directory {
    pub path: Vec<u8>,
    pub parent: Option<DirectoryId>,
    /// Its own name, unless that is older than the recording.
    pub name: Option<NewName>,
    pub is_selected: bool,
    /// That of its filesystem, if a file has shown it.
    pub device: Option<u32>,
    /// What has been given a name in it that no sync has covered. Some may have lost it again.
    pub unsynced: Vec<Named>,
}

#[derive(Default)]
pub(super) struct Directories {
    pub all: Vec<Directory>,
    by_path: BTreeMap<Vec<u8>, DirectoryId>,
}

/// A path's directory and its last component.
pub(super) fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let slash = path.iter().rposition(|&byte| byte == b'/').filter(|_| path != b"/")?;
    Some((&path[..slash.max(1)], &path[slash + 1..]))
}

impl NewName {
    pub(super) fn is_at_risk(&self) -> bool {
        self.synced_ns.is_none()
    }

    pub(super) fn exposure_ns(&self, now_ns: u64) -> u64 {
        self.synced_ns.unwrap_or(now_ns).saturating_sub(self.start_ns)
    }

    /// Takes a sync of its directory. Returns whether it is still at risk.
    pub(super) fn sync(&mut self, start_ns: u64, end_ns: u64) -> bool {
        if self.end_ns <= start_ns {
            self.synced_ns.get_or_insert(end_ns);
        }
        self.is_at_risk()
    }
}

impl Directories {
    /// The directory that has this path now. It is added, with those above it, if it is new.
    pub(super) fn at(&mut self, path: &[u8]) -> DirectoryId {
        let ancestors = std::iter::successors(Some(path), |path| Some(split(path)?.0));
        let (mut unknown, mut id) = (Vec::new(), None);
        for path in ancestors {
            id = self.by_path.get(path).copied();
            match id {
                Some(_) => break,
                None => unknown.push(path),
            }
        }
        for path in unknown.into_iter().rev() {
            self.by_path.insert(path.into(), self.all.len());
            self.all.push(Directory { path: path.into(), parent: id, ..Directory::default() });
            id = Some(self.all.len() - 1);
        }
        id.expect("the path itself is known or has been added")
    }

    /// The one that a path is in.
    pub(super) fn of(&mut self, path: &[u8]) -> DirectoryId {
        self.at(split(path).map_or(b"/", |parts| parts.0))
    }

    /// Notes the filesystem of a directory. One that was made here shares it with its parent.
    pub(super) fn set_device(&mut self, mut id: DirectoryId, device: Option<u32>) {
        while device.is_some() && self.all[id].device.is_none() {
            self.all[id].device = device;
            id = self.all[id].parent.filter(|_| self.all[id].name.is_some()).unwrap_or(id);
        }
    }

    /// Moves a directory with all that is below it, and returns it.
    pub(super) fn rename(&mut self, old: &[u8], new: &[u8]) -> DirectoryId {
        let (id, below) = (self.at(old), [old, b"/"].concat());
        if old == b"/" || new.starts_with(&below) {
            return id;
        }
        let parent = self.of(new);
        let inside = self.by_path.range(below.clone()..).take_while(|it| it.0.starts_with(&below));
        for moved in Vec::from_iter(inside.map(|(_, &id)| id).chain([id])) {
            let path = &mut self.all[moved].path;
            self.by_path.remove(path);
            *path = [new, &path[old.len()..]].concat();
            self.by_path.insert(path.clone(), moved);
        }
        self.all[id].parent = Some(parent);
        id
    }

    /// The names that were made here of a directory and of those above it.
    pub(super) fn new_names(&self, id: DirectoryId) -> impl Iterator<Item = &NewName> {
        let above = std::iter::successors(Some(id), |&id| self.all[id].parent);
        above.take(self.all.len()).filter_map(|id| self.all[id].name.as_ref())
    }

    pub(super) fn join(&self, id: DirectoryId, name: &[u8]) -> Vec<u8> {
        let directory = &self.all[id].path;
        [directory.strip_suffix(b"/").unwrap_or(directory), b"/", name].concat()
    }
}
