//! The rows of files. A row is a path, and has the I/O of each file while it had that path.

use super::{
    dirty::Unwritten,
    model::File,
    pages::PAGE,
    readahead::{Readahead, pages},
    waits::BioTimes,
};
use crate::{
    bounded::{Bounded, Weight},
    events::path_text,
};
use iotracer_common::event::SECTOR_BYTES;
use iotracer_trace::{Cache, Cause, Event, Field, Names, Op};
use smallvec::SmallVec;
use std::cmp::Reverse;

/// The most stretches of readahead that are remembered. Beyond that a file's count as unused.
const MAX_STRETCHES: usize = 1 << 19;
/// The most paths that one file is remembered to have had.
const MAX_PATHS: usize = 4;
/// What one fault maps of the pages around it that are cached.
const FAULT_AROUND: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Files {
    /// By identity.
    inodes: Bounded<usize, Inode>,
    rows: Rows,
    stretches: usize,
}

/// What follows a file through its renames.
#[derive(Default)]
struct Inode {
    /// Where the last call and the last bio ended.
    ends: [Option<u64>; 2],
    /// The paths whose rows have counted it.
    paths: SmallVec<[usize; 2]>,
    /// By the path under which it was read.
    readahead: Vec<(usize, Readahead)>,
}

#[derive(Default)]
struct Rows {
    by_path: Bounded<usize, File>,
    folded: Folded,
}

/// The sum of the rows that there was no room for.
#[derive(Default)]
struct Folded {
    sum: File,
    /// A bit for each path that is in it.
    paths: Vec<u64>,
}

/// The pages that a call asks for.
pub(super) fn asked(call: &Event) -> (u64, u64) {
    let offset = call.get(Field::Offset).unwrap_or(0);
    match call.op {
        Op::Fault => {
            (offset & !(FAULT_AROUND - 1), (offset | (FAULT_AROUND - 1)).saturating_add(1))
        }
        _ => pages(offset, call.size()),
    }
}

impl Weight for Inode {
    fn weight(&self) -> u64 {
        self.stretches() as u64
    }
}

impl Weight for File {
    fn weight(&self) -> u64 {
        self.bytes().saturating_add(PAGE.saturating_mul(self.vfs.operations() + self.syncs))
    }
}

impl Inode {
    fn stretches(&self) -> usize {
        self.readahead.iter().map(|(_, readahead)| readahead.len()).sum()
    }

    /// Returns whether an access at one level starts where the last one ended.
    #[inline]
    fn advance(&mut self, event: &Event, position: u64) -> bool {
        let end = self.ends[event.level as usize].replace(position.wrapping_add(event.size()));
        end.is_none_or(|end| end == position)
    }

    #[inline]
    fn count_in(&mut self, path: usize, row: &mut File) {
        let is_new = !self.paths.contains(&path);
        if is_new {
            self.paths.truncate(MAX_PATHS - 1);
            self.paths.insert(0, path);
        }
        row.incarnations = (row.incarnations + u64::from(is_new)).max(1);
    }
}

impl Folded {
    fn add(&mut self, path: usize, row: &File) {
        self.sum.merge(row);
        if !row.is_empty() {
            self.paths.resize(self.paths.len().max(path / 64 + 1), 0);
            self.paths[path / 64] |= 1 << (path % 64);
        }
    }

    fn has(&self, path: usize) -> bool {
        self.paths.get(path / 64).is_some_and(|word| word >> (path % 64) & 1 != 0)
    }
}

impl Rows {
    #[inline]
    fn entry(&mut self, path: usize) -> &mut File {
        self.by_path.entry(path, |path, row| self.folded.add(path, &row))
    }

    /// A row that there has been, or what it has been folded into.
    fn existing(&mut self, path: usize) -> &mut File {
        self.by_path.get(path).unwrap_or(&mut self.folded.sum)
    }

    fn retire(&mut self, inode: Inode) {
        for (path, mut readahead) in inode.readahead {
            readahead.give_up();
            self.existing(path).readahead.merge(&readahead);
        }
    }
}

impl Files {
    /// The file that an event is on, and the row and number of its path.
    #[inline]
    fn find(&mut self, event: &Event, names: &Names) -> Option<(&mut Inode, &mut File, usize)> {
        let path = names.path_number(event.get(Field::File)?)?;
        let inode = self.inodes.entry(names.identity(event)?, |_, inode| {
            self.stretches -= inode.stretches();
            self.rows.retire(inode);
        });
        Some((inode, self.rows.entry(path), path))
    }

    /// Returns whether the call is sequential. `waited_for` gets the bios that were still reading
    /// ahead for it.
    #[inline]
    pub(super) fn add_call(
        &mut self,
        call: &Event,
        names: &Names,
        syncs: bool,
        mut waited_for: impl FnMut(BioTimes),
    ) -> bool {
        let (size, uses_pages) = (call.size(), matches!(call.op, Op::Read | Op::Write | Op::Fault));
        if !uses_pages && !syncs && size == 0 {
            self.note_rename(call, names);
            return false;
        }
        let Some((inode, row, path)) = self.find(call, names) else { return false };
        if syncs || size > 0 {
            inode.count_in(path, row);
        }
        row.syncs += u64::from(syncs);
        let is_sequential = size > 0 && inode.advance(call, call.get(Field::Offset).unwrap_or(0));
        if size > 0 {
            row.vfs.add(call.op == Op::Write, call.time_ns, size, is_sequential);
        }
        if let Some(cache) = call.cache() {
            row.cache.0[cache as usize] += 1;
        }
        if let before @ 1.. = inode.stretches()
            && uses_pages
        {
            for (_, readahead) in &mut inode.readahead {
                readahead.consume(asked(call), |bio| {
                    if call.cache() != Some(Cache::Hit) && bio.2 > call.time_ns {
                        waited_for(bio);
                    }
                });
            }
            let after = inode.stretches();
            self.stretches = self.stretches + after - before;
        }
        is_sequential
    }

    fn note_rename(&mut self, call: &Event, names: &Names) {
        let path = |field| names.path_number(call.get(field)?);
        if call.op == Op::Rename
            && call.get(Field::Errno).is_none()
            && let Some(row) = path(Field::File).and_then(|path| self.rows.by_path.get(path))
        {
            row.next_number = path(Field::NewFile);
        }
    }

    /// Counts a bio that moves data, for a call with that operation and those pages. Returns whether
    /// it is sequential, if it is on a file.
    #[inline]
    pub(super) fn add_bio(
        &mut self,
        bio: &Event,
        names: &Names,
        call: Option<(Op, (u64, u64))>,
    ) -> Option<bool> {
        let (size, writes, room) =
            (bio.size(), bio.op == Op::Write, MAX_STRETCHES.saturating_sub(self.stretches));
        let (inode, row, path) = self.find(bio, names)?;
        inode.count_in(path, row);
        let position = bio.get(Field::Sector).unwrap_or(0).wrapping_mul(SECTOR_BYTES);
        let is_sequential = inode.advance(bio, position);
        row.blk.add(writes, bio.time_ns, size, is_sequential);

        let fills_cache = !writes && bio.cause() != Some(Cause::Direct);
        let Some(offset) = bio.get(Field::Offset).filter(|_| fills_cache) else {
            return Some(is_sequential);
        };
        let ((op, asked), times) = (call.unwrap_or((Op::Readahead, (0, 0))), BioTimes::of(bio));
        if op == Op::Write {
            let [bios, bytes, time_ns] = row.read_for_writes;
            let took_ns = times.split().total_ns();
            row.read_for_writes =
                [bios + 1, bytes.saturating_add(size), time_ns.saturating_add(took_ns)];
        }
        let known = inode.readahead.iter().position(|(known, _)| *known == path);
        if known.is_none() && inode.readahead.len() < MAX_PATHS {
            inode.readahead.reserve_exact(1);
            inode.readahead.push((path, Readahead::default()));
        }
        let index = known.unwrap_or(inode.readahead.len() - 1);
        let readahead = &mut inode.readahead[index].1;
        let before = readahead.len();
        readahead.fetch((offset, offset.saturating_add(size)), asked, op == Op::Fault, times);
        if room == 0 {
            readahead.give_up();
        }
        let after = readahead.len();
        self.stretches = self.stretches + after - before;
        Some(is_sequential)
    }

    /// The rows, the busiest first, and last the sum of those that were folded. `unwritten` is there
    /// if the input can tell it.
    pub(super) fn finish(mut self, unwritten: Option<&Unwritten>, names: &Names) -> Vec<File> {
        self.inodes.into_iter().for_each(|(_, inode)| self.rows.retire(inode));
        for (&path, &bytes) in unwritten.iter().flat_map(|unwritten| &unwritten.dirty) {
            self.rows.existing(path).unwritten_bytes += bytes;
        }
        let Rows { by_path, folded } = self.rows;
        let is_settled = |path| {
            unwritten.is_some_and(|all| all.untracked == 0 && !all.deviceless.contains_key(&path))
        };
        let describe = |(path, mut row): (usize, File)| {
            (row.number, row.path, row.partial) = (path, path_text(path, names), folded.has(path));
            row.renamed_to = row.next_number.map(|path| path_text(path, names));
            row.set_amplification(is_settled(path));
            row
        };
        let mut files: Vec<_> =
            by_path.into_iter().filter(|(_, row)| !row.is_empty()).map(describe).collect();
        files.sort_unstable_by(|a, b| {
            (Reverse(a.bytes()), &a.path).cmp(&(Reverse(b.bytes()), &b.path))
        });
        if let paths @ 1.. = folded.paths.iter().map(|word| u64::from(word.count_ones())).sum() {
            let mut sum = File { path: "(other files)".into(), folded: Some(paths), ..folded.sum };
            sum.set_amplification(false);
            files.push(sum);
        }
        files
    }
}
