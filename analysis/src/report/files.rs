//! The rows of files. A row is a path, and has the I/O of each file while it had that path.

use super::{
    breakdown::BioTimes,
    dirty::Unwritten,
    groups::{FileGroups, GroupRow},
    model::File,
    pages::PAGE_BYTES,
    readahead::{ByteRange, Readahead, page_aligned},
};
use crate::{
    bounded::{BoundedMap, Weight},
    events::{device_offset, elapsed_ns, path_text},
};
use iotracer_trace::{Bio, Cache, Call, Cause, FileKind, Names, Op, Operation, View};
use std::cmp::Reverse;

/// The most extents of readahead that are remembered. Beyond that a file's count as unused.
const MAX_EXTENTS: usize = 1 << 19;
/// The most paths that one file is remembered to have had.
const MAX_PATHS: usize = 4;
/// What one fault maps of the pages around it that are cached.
const FAULT_AROUND_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Files {
    /// By identity.
    inodes: BoundedMap<usize, Inode>,
    rows: Rows,
    /// The extents of readahead that all inodes have together.
    extents: usize,
}

/// What follows a file through its renames.
#[derive(Default)]
struct Inode {
    /// Where the last call and the last bio ended.
    call_end: Option<u64>,
    bio_end: Option<u64>,
    /// The paths whose rows have counted it, the latest first.
    paths: [Option<usize>; MAX_PATHS],
    /// By the path under which it was read.
    readahead: Vec<(usize, Readahead)>,
}

#[derive(Default)]
struct Rows {
    by_path: BoundedMap<usize, File>,
    folded: Folded,
    groups: FileGroups,
}

/// The busiest first, and last any sum of folded rows.
pub(super) struct FileTables {
    pub files: Vec<File>,
    /// As in [`Report`](super::Report).
    pub idle_files: Vec<File>,
    pub directories: Vec<GroupRow>,
    pub extensions: Vec<GroupRow>,
    pub has_folded_directories: bool,
}

/// The sum of the rows that were evicted.
#[derive(Default)]
struct Folded {
    sum: File,
    /// A bit for each path that is in it.
    paths: Vec<u64>,
}

/// The pages that a call asks for.
#[inline]
pub(super) fn requested_range(call: Call<'_>) -> ByteRange {
    let (offset, mask) = (call.offset().unwrap_or(0), FAULT_AROUND_BYTES - 1);
    match call.op {
        Op::Fault => (offset & !mask, (offset | mask).saturating_add(1)),
        _ => page_aligned(offset, call.size()),
    }
}

/// Moves the `end` of the last access past another. Returns whether that one is sequential.
#[inline]
fn advance(end: &mut Option<u64>, start: u64, size: u64) -> bool {
    end.replace(start.wrapping_add(size)).is_none_or(|end| end == start)
}

impl Weight for Inode {
    fn weight(&self) -> u64 {
        self.extents() as u64
    }
}

impl Weight for File {
    fn weight(&self) -> u64 {
        self.bytes().saturating_add(PAGE_BYTES.saturating_mul(self.vfs.operations() + self.syncs))
    }
}

impl Inode {
    fn extents(&self) -> usize {
        self.readahead.iter().map(|(_, readahead)| readahead.len()).sum()
    }

    /// Counts this inode among the incarnations of a path, unless it has been.
    #[inline(always)]
    fn count_in(&mut self, path: usize, row: &mut File) {
        if self.paths[0] != Some(path) && !self.paths.contains(&Some(path)) {
            self.paths.copy_within(..MAX_PATHS - 1, 1);
            self.paths[0] = Some(path);
            row.incarnations += 1;
        }
        // The row may have been evicted since.
        row.incarnations = row.incarnations.max(1);
    }

    /// Takes the pages that a call uses out of the readahead. `waited_for` gets the bios that were
    /// still reading them.
    fn use_readahead(&mut self, call: Call<'_>, mut waited_for: impl FnMut(BioTimes)) {
        let (range, is_hit) = (requested_range(call), call.cache() == Some(Cache::Hit));
        for (_, readahead) in &mut self.readahead {
            readahead.consume(range, |bio| {
                if !is_hit && bio.complete_ns > call.time_ns {
                    waited_for(bio);
                }
            });
        }
    }

    /// The readahead under a path, or under the last if it has had too many.
    fn readahead_under(&mut self, path: usize) -> &mut Readahead {
        let known = self.readahead.iter().position(|(known, _)| *known == path);
        if known.is_none() && self.readahead.len() < MAX_PATHS {
            self.readahead.reserve_exact(1);
            self.readahead.push((path, Readahead::default()));
        }
        let index = known.unwrap_or(self.readahead.len() - 1);
        &mut self.readahead[index].1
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
    fn entry(&mut self, path: usize, names: &Names) -> &mut File {
        self.by_path.entry_evicting(path, |path, row| {
            self.groups.add(&names.path_numbered(path).unwrap_or_default(), &row);
            self.folded.add(path, &row);
        })
    }

    /// A row that there has been, or what it has been folded into.
    fn existing(&mut self, path: usize) -> &mut File {
        self.by_path.get(path).unwrap_or(&mut self.folded.sum)
    }

    /// Counts the readahead of an inode of which no more will be seen.
    fn retire(&mut self, inode: Inode) {
        for (path, mut readahead) in inode.readahead {
            readahead.expire();
            self.existing(path).readahead.merge(&readahead);
        }
    }
}

impl Files {
    /// The file that an event is on, and the row and number of its path.
    #[inline(always)]
    fn find(&mut self, event: View<'_>) -> Option<(&mut Inode, &mut File, usize)> {
        let (identity, path) = (event.identity()?, event.path_number()?);
        let inode = self.inodes.entry_evicting(identity, |_, inode| {
            self.extents -= inode.extents();
            self.rows.retire(inode);
        });
        Some((inode, self.rows.entry(path, event.names), path))
    }

    /// Returns whether the call is sequential. `waited_for` gets the bios that were still reading
    /// ahead for it.
    #[inline]
    pub(super) fn add_call(
        &mut self,
        call: Call<'_>,
        is_sync: bool,
        waited_for: impl FnMut(BioTimes),
    ) -> bool {
        let (size, uses_pages) = (call.size(), matches!(call.op, Op::Read | Op::Write | Op::Fault));
        if !uses_pages && !is_sync && size == 0 {
            self.add_other_call(call);
            return false;
        }
        let Some((inode, row, path)) = self.find(*call) else { return false };
        if is_sync || size > 0 {
            inode.count_in(path, row);
        }
        if is_sync {
            row.syncs += 1;
            row.is_directory = call.file_kind() == Some(FileKind::Directory);
        }
        row.usage.add_call(call, elapsed_ns(&call));
        let mut is_sequential = false;
        if size > 0 {
            is_sequential = advance(&mut inode.call_end, call.offset().unwrap_or(0), size);
            row.vfs.add(call.op == Op::Write, call.time_ns, size, is_sequential);
        }
        if let Some(cache) = call.cache() {
            row.cache.0[cache as usize] += 1;
        }
        if let before @ 1.. = inode.extents()
            && uses_pages
        {
            inode.use_readahead(call, waited_for);
            let after = inode.extents();
            self.extents = self.extents + after - before;
        }
        is_sequential
    }

    /// Counts a call that does not use the file's data.
    fn add_other_call(&mut self, call: Call<'_>) {
        let Some(path) = call.path_number() else { return };
        let row = self.rows.entry(path, call.names);
        row.usage.add_call(call, elapsed_ns(&call));
        row.is_directory = call.file_kind() == Some(FileKind::Directory);
        if call.op == Op::Rename && !call.has_failed() && !row.is_empty() {
            row.renamed_to_number = call.new_path_number();
        }
    }

    /// Charges a path with what a bio of one of its calls did for the filesystem.
    pub(super) fn add_commit(
        &mut self,
        path: usize,
        names: &Names,
        journal_bytes: u64,
        flushes: u64,
    ) {
        self.rows.entry(path, names).usage.add_commit(journal_bytes, flushes);
    }

    /// Counts a bio that moves data, for a call with that operation and those pages. Returns whether
    /// it is sequential, if it is on a file.
    #[inline]
    pub(super) fn add_bio(
        &mut self,
        bio: Bio<'_>,
        call: Option<(Operation, ByteRange)>,
    ) -> Option<bool> {
        let (size, writes, is_full) =
            (bio.size(), bio.op == Op::Write, self.extents >= MAX_EXTENTS);
        let (inode, row, path) = self.find(*bio)?;
        inode.count_in(path, row);
        let is_sequential = advance(&mut inode.bio_end, device_offset(bio), size);
        row.blk.add(writes, bio.time_ns, size, is_sequential);

        let fills_cache = !writes && bio.cause() != Some(Cause::Direct);
        if let Some(offset) = bio.offset().filter(|_| fills_cache) {
            let ((op, requested), times) =
                (call.unwrap_or((Operation::Readahead, (0, 0))), BioTimes::of(bio));
            if op == Operation::Write {
                row.reads_for_writes.add(size, times.breakdown().total_ns());
            }
            let readahead = inode.readahead_under(path);
            readahead.page_bytes = bio.page_bytes();
            let before = readahead.len();
            readahead.fetch(
                (offset, offset.saturating_add(size)),
                requested,
                op == Operation::Fault,
                times,
            );
            if is_full {
                readahead.expire();
            }
            let after = readahead.len();
            self.extents = self.extents + after - before;
        }
        Some(is_sequential)
    }

    /// `unwritten` is there if the input can tell it.
    pub(super) fn finish(mut self, unwritten: Option<&Unwritten>, names: &Names) -> FileTables {
        self.inodes.into_iter().for_each(|(_, inode)| self.rows.retire(inode));
        for (&path, &bytes) in unwritten.iter().flat_map(|unwritten| &unwritten.dirty) {
            self.rows.existing(path).unwritten_bytes += bytes;
        }
        let Rows { by_path, folded, mut groups } = self.rows;
        let is_settled = |path| {
            unwritten.is_some_and(|all| all.untracked == 0 && !all.deviceless.contains_key(&path))
        };
        let describe = |(path, mut row): (usize, File)| {
            groups.add(&names.path_numbered(path).unwrap_or_default(), &row);
            (row.path_number, row.path, row.partial) =
                (path, path_text(path, names), folded.has(path));
            row.renamed_to = row.renamed_to_number.map(|path| path_text(path, names));
            row.set_amplification(is_settled(path));
            row
        };
        let mut files: Vec<_> = by_path.into_iter().map(describe).collect();
        files.sort_unstable_by(|a, b| {
            (Reverse(a.bytes()), &a.path).cmp(&(Reverse(b.bytes()), &b.path))
        });
        let idle_files = files.extract_if(.., |row| row.is_empty()).collect();
        if let paths @ 1.. = folded.paths.iter().map(|word| u64::from(word.count_ones())).sum() {
            let mut sum = File { path: "(other files)".into(), folded: Some(paths), ..folded.sum };
            sum.set_amplification(false);
            files.push(sum);
        }
        let has_folded_directories = groups.has_folded_directories;
        let [directories, extensions] = groups.finish();
        FileTables { files, idle_files, directories, extensions, has_folded_directories }
    }
}
