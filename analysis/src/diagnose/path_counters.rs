//! A rule's counters by path, so that a pattern shows even if its file is created anew each time.

use super::call::FileCall;
use crate::bounded::{BoundedMap, Weight};
use rustc_hash::FxHashMap;

/// What a rule counts for one path.
pub(super) trait Counters: Default + Weight {
    fn merge(&mut self, other: &Self);
}

/// Counters stay with the path that the file had. The exception is temporary names, each used once:
/// if several are renamed to one path, their counters go there.
#[derive(Default)]
pub(super) struct PathCounters<T> {
    by_path: BoundedMap<usize, AtPath<T>>,
    by_rename_target: BoundedMap<usize, Renamed<T>>,
}

#[derive(Default)]
struct AtPath<T> {
    counters: T,
    inodes: Inodes,
}

/// Which inodes have been counted under a path.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Inodes {
    #[default]
    None,
    /// Just this one, so the path may be a temporary name.
    One(usize),
    /// The path is in regular use, and keeps its counters.
    Several,
}

#[derive(Default)]
struct Renamed<T> {
    counters: T,
    files: u64,
    /// The path that the last of them came from.
    source: usize,
}

impl<T: Weight> Weight for AtPath<T> {
    fn weight(&self) -> u64 {
        self.counters.weight()
    }
}

impl<T: Weight> Weight for Renamed<T> {
    fn weight(&self) -> u64 {
        self.counters.weight()
    }
}

impl<T: Counters> PathCounters<T> {
    /// Takes every call. For a write or a sync it returns the counters of the call's path.
    #[inline]
    pub(super) fn add(&mut self, call: &FileCall<'_>) -> Option<&mut T> {
        if let Some(target) = call.renamed_to() {
            self.rename(call, target);
        }
        (call.wrote_data || call.synced).then(|| {
            let at_path = self.by_path.entry(call.path);
            at_path.inodes = match at_path.inodes {
                Inodes::None => Inodes::One(call.inode),
                Inodes::One(inode) if inode == call.inode => Inodes::One(inode),
                _ => Inodes::Several,
            };
            &mut at_path.counters
        })
    }

    fn rename(&mut self, call: &FileCall<'_>, target: usize) {
        if let Some(at_path) = self.by_path.get(call.path)
            && at_path.inodes == Inodes::One(call.inode)
        {
            let renamed = self.by_rename_target.entry(target);
            renamed.counters.merge(&std::mem::take(&mut at_path.counters));
            renamed.files += 1;
            renamed.source = call.path;
            at_path.inodes = Inodes::Several;
        }
    }

    pub(super) fn has_evicted(&self) -> bool {
        self.by_path.has_evicted() || self.by_rename_target.has_evicted()
    }

    /// The counters, by path.
    pub(super) fn finish(self) -> FxHashMap<usize, T> {
        let mut all: FxHashMap<_, _> =
            self.by_path.into_iter().map(|(path, at_path)| (path, at_path.counters)).collect();
        for (target, Renamed { counters, files, source }) in self.by_rename_target.into_iter() {
            all.entry(if files > 1 { target } else { source }).or_default().merge(&counters);
        }
        all
    }
}
