//! The data that calls have left in the page cache: under which name, and what became of it.

use super::pages::{Pages, touched, within};
use crate::bounded::{BoundedMap, Weight};
use iotracer_trace::{Bio, Call, FileId, Flags, Names, Op, Typed, View};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::ops::Range;

/// The most words of all bitmaps together. A file that needs more is no longer followed.
const MAX_WORDS: usize = 1 << 20;
/// The kernel's `MAX_RW_COUNT`, rounded up.
const MAX_WRITE_BYTES: u64 = 1 << 31;
/// The most names of one file that are told apart.
const MAX_NAMES: usize = 8;

#[derive(Default)]
pub(super) struct DirtyPages {
    /// By identity.
    files: BoundedMap<usize, File>,
    /// By path: the identity of the file that a rename to it would delete.
    inode_at: BoundedMap<usize, usize>,
    /// The filesystems without a device number on which a file has had a bio.
    seen_on_device: FxHashSet<Vec<u8>>,
    words: usize,
    unwritten: Unwritten,
}

#[derive(Default)]
struct File {
    /// No page is in two of them.
    written: SmallVec<[Written; 1]>,
    /// The links that it has gained. Below 0 it is taken to be deleted.
    links: i64,
    /// The end of a sync that no write has followed. The pages stay, to name that sync's bios.
    synced_ns: Option<u64>,
}

/// The dirty pages that were last written under one name.
struct Written {
    name: FileId,
    /// Those of other paths only name their bios, and are in no total.
    is_selected: bool,
    pages: Pages,
}

/// The bytes, in whole pages, that calls wrote and no bio did.
#[derive(Default)]
pub(crate) struct Unwritten {
    /// By path: those that are still dirty.
    pub(super) dirty: FxHashMap<usize, u64>,
    /// By path: those on a filesystem that may have no device.
    pub(super) deviceless: FxHashMap<usize, u64>,
    /// Those that were deleted or truncated first.
    pub(super) discarded: u64,
    /// Those that there was no room to follow.
    pub(super) untracked: u64,
}

/// The minor number of a file's filesystem, if the major one is 0 and so names no device.
fn anonymous_device(identity: usize, names: &Names) -> Option<&[u8]> {
    names.identity_numbered(identity)?.strip_prefix(b"0:")?.split(|&byte| byte == b':').next()
}

impl Weight for File {
    fn weight(&self) -> u64 {
        if self.links < 0 || self.synced_ns.is_some() { 0 } else { self.words() as u64 }
    }
}

impl File {
    fn words(&self) -> usize {
        self.written.iter().map(|written| written.pages.words()).sum()
    }

    /// Moves pages to the name under which they are written.
    fn write(&mut self, name: FileId, is_selected: bool, pages: &Range<u64>, names: &Names) {
        let mut own = None;
        for (index, written) in self.written.iter_mut().enumerate() {
            if written.name == name || names.path_number(written.name) == names.path_number(name) {
                own = Some(index);
            } else {
                written.pages.remove(pages);
            }
        }
        if own.is_none() && self.written.len() == MAX_NAMES {
            self.written.retain(|written| written.pages.words() > 0);
        }
        if own.is_none() && self.written.len() < MAX_NAMES {
            self.written.push(Written { name, is_selected, pages: Pages::default() });
        }
        let index = own.unwrap_or(self.written.len() - 1);
        self.written[index].pages.insert(pages);
    }
}

impl Unwritten {
    /// Counts a file that is followed no further.
    fn stop_tracking(&mut self, file: &File) {
        let total = if file.links < 0 { &mut self.discarded } else { &mut self.untracked };
        if file.synced_ns.is_none() {
            *total += file
                .written
                .iter()
                .filter(|one| one.is_selected)
                .map(|one| one.pages.bytes())
                .sum::<u64>();
        }
    }
}

impl DirtyPages {
    /// For a bio that writes data back, returns the name under which most of that was written.
    #[inline]
    pub(super) fn add(&mut self, event: View<'_>, is_selected: bool) -> Option<FileId> {
        if event.op == Op::Read || event.has_failed() {
            return None;
        }
        let (identity, name) = (event.identity()?, event.file_id()?);
        match (event.typed(), event.op) {
            (Typed::Bio(bio), Op::Write) => return self.write_back(identity, bio),
            (Typed::Call(call), Op::Write) => self.write(identity, name, is_selected, call),
            (Typed::Call(call), _) if call.pending_ns().is_none() => {
                self.add_other_call(identity, call);
            }
            _ => {}
        }
        None
    }

    #[inline]
    fn file(&mut self, identity: usize) -> &mut File {
        self.files.entry_evicting(identity, |_, file| {
            self.words -= file.words();
            self.unwritten.stop_tracking(&file);
        })
    }

    fn write(&mut self, identity: usize, name: FileId, is_selected: bool, call: Call<'_>) {
        let pages = touched(call.offset().unwrap_or(0), call.size().min(MAX_WRITE_BYTES));
        let leaves_nothing_dirty = Flags::O_DIRECT | Flags::O_DSYNC | Flags::REFLINK;
        if call.size() == 0 || pages.is_empty() || call.flags().intersects(leaves_nothing_dirty) {
            return;
        }
        let is_full = self.words >= MAX_WORDS;
        let file = self.file(identity);
        let (before, is_first) = (file.words(), file.written.is_empty());
        if file.synced_ns.take().is_some_and(|end_ns| end_ns <= call.time_ns) {
            file.written.clear();
        }
        file.write(name, is_selected, &pages, call.names);
        let (after, is_linked) = (file.words(), file.links >= 0);
        self.words = self.words + after - before;
        if is_full && let Some(file) = self.files.remove(identity) {
            self.words -= after;
            self.unwritten.stop_tracking(&file);
        }
        if is_first
            && is_linked
            && let Some(path) = call.path_number()
        {
            *self.inode_at.entry(path) = identity;
        }
    }

    fn write_back(&mut self, identity: usize, bio: Bio<'_>) -> Option<FileId> {
        if let Some(device) = anonymous_device(identity, bio.names)
            && !self.seen_on_device.contains(device)
        {
            self.seen_on_device.insert(device.into());
        }
        let pages = bio.offset().map_or(within(0, u64::MAX), |offset| touched(offset, bio.size()));
        let file = self.files.get(identity)?;
        let before = file.words();
        let cleaned = file.written.iter_mut().map(|one| (one.pages.remove(&pages), one.name)).max();
        self.words -= before - file.words();
        cleaned.filter(|&(bytes, _)| bytes > 0).map(|(_, name)| name)
    }

    fn add_other_call(&mut self, identity: usize, call: Call<'_>) {
        let (offset, flags, target) =
            (call.offset().unwrap_or(0), call.flags(), call.new_path_number());
        let zeroes = Flags::FALLOC_FL_PUNCH_HOLE | Flags::FALLOC_FL_ZERO_RANGE;
        match call.op {
            Op::Fsync | Op::Fdatasync => {
                if let Some(file) = self.files.get(identity) {
                    file.synced_ns = Some(call.end_ns());
                }
            }
            Op::Open if flags.contains(Flags::O_TMPFILE) => self.file(identity).links = -1,
            Op::Open if flags.contains(Flags::O_TRUNC) => {
                self.discard(identity, &within(0, u64::MAX));
            }
            Op::Truncate => self.discard(identity, &within(offset, u64::MAX)),
            Op::Fallocate if flags.intersects(zeroes) => {
                self.discard(identity, &within(offset, call.requested().unwrap_or(0)));
            }
            Op::Link => self.file(identity).links += 1,
            Op::Unlink => self.file(identity).links -= 1,
            Op::Rename => {
                let replaced = target.and_then(|path| self.inode_at.remove(path));
                if let Some(file) = replaced.and_then(|other| self.files.get(other)) {
                    file.links -= 1;
                }
                // What can be renamed has a link, as after the first half of an exchange.
                if let Some(file) = self.files.get(identity) {
                    file.links = file.links.max(0);
                }
            }
            _ => {}
        }
        if let (Op::Unlink | Op::Rename, Some(path)) = (call.op, call.path_number())
            && self.inode_at.get(path).is_some_and(|inode| *inode == identity)
        {
            self.inode_at.remove(path);
        }
        if let Some(path) = target {
            *self.inode_at.entry(path) = identity;
        }
    }

    fn discard(&mut self, identity: usize, pages: &Range<u64>) {
        let Some(file) = self.files.get(identity) else { return };
        let before = file.words();
        let remove = |one: &mut Written| one.pages.remove(pages) * u64::from(one.is_selected);
        let bytes: u64 = file.written.iter_mut().map(remove).sum();
        self.words -= before - file.words();
        if file.synced_ns.is_none() {
            self.unwritten.discarded += bytes;
        }
    }

    pub(super) fn finish(mut self, names: &Names) -> Unwritten {
        for (identity, file) in self.files.into_iter() {
            if file.links < 0 || file.synced_ns.is_some() {
                self.unwritten.stop_tracking(&file);
                continue;
            }
            let by_path = match anonymous_device(identity, names) {
                Some(minor) if !self.seen_on_device.contains(minor) => {
                    &mut self.unwritten.deviceless
                }
                _ => &mut self.unwritten.dirty,
            };
            for Written { name, pages, .. } in file.written.iter().filter(|one| one.is_selected) {
                if let Some(path) = names.path_number(*name).filter(|_| pages.words() > 0) {
                    *by_path.entry(path).or_default() += pages.bytes();
                }
            }
        }
        self.unwritten
    }
}
