//! `stale-offset`: a reader takes a new file for the old one that had its path.

use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{
        Cost, Finding,
        call::FileCall,
        rule::{Blamed, MAX_FINDINGS, Rule},
    },
    events::path_text,
    report::Report,
};
use iotracer_trace::{Names, Op};
use serde_json::json;
use smallvec::SmallVec;

/// How many readers' positions are remembered in one file.
const MAX_READERS: usize = 4;
/// How many files are followed at once.
const MAX_FILES: usize = 1 << 14;

#[derive(Default)]
pub(super) struct StaleOffset {
    /// By path: the inode that had it last, once one that had it has been read.
    inode_at: BoundedMap<usize, usize, MAX_FILES>,
    /// By inode.
    files: BoundedMap<usize, File, MAX_FILES>,
    skips: SkipsByPath,
}

#[derive(Default)]
struct File {
    path: Option<usize>,
    /// Those of the last processes to read it, the latest first.
    positions: SmallVec<[Position; 1]>,
    /// The same for the file that had its path before.
    inherited: SmallVec<[Position; 1]>,
    is_start_read: bool,
    /// The end of what has been written or read.
    length: u64,
    resumed: Option<ResumedRead>,
}

/// Where a process's last read ended.
#[derive(Clone, Copy)]
struct Position {
    pid: u32,
    offset: u64,
}

/// A process's first read of a file, at an inherited position.
#[derive(Clone, Copy, Default)]
struct ResumedRead {
    path: usize,
    pid: u32,
    offset: u64,
    time_ns: u64,
}

/// The files of one path whose start was never read.
#[derive(Default)]
struct Skips {
    files: u64,
    bytes: u64,
    first: ResumedRead,
}

#[derive(Default)]
struct SkipsByPath(BoundedMap<usize, Skips, MAX_FINDINGS>);

impl Weight for File {
    fn weight(&self) -> u64 {
        self.positions.len() as u64 + u64::from(self.resumed.is_some()) * MAX_READERS as u64
    }
}

impl Weight for Skips {
    fn weight(&self) -> u64 {
        self.bytes
    }
}

impl File {
    fn read(&mut self, call: &FileCall<'_>) {
        let FileCall { path, pid, offset, .. } = *call;
        if offset > 0
            && self.inherited.iter().any(|position| position.offset == offset)
            && self.positions.iter().all(|position| position.pid != pid)
        {
            self.resumed.get_or_insert(ResumedRead { path, pid, offset, time_ns: call.time_ns });
        }
        // A read at or beyond the end leaves no position to resume from.
        if call.size() == 0 {
            return;
        }
        self.is_start_read |= offset == 0;
        let position = Position { pid, offset: offset.saturating_add(call.size()) };
        match self.positions.first_mut() {
            Some(latest) if latest.pid == pid => *latest = position,
            _ => {
                self.positions.retain(|position| position.pid != pid);
                self.positions.insert(0, position);
                self.positions.truncate(MAX_READERS);
            }
        }
    }
}

impl SkipsByPath {
    /// Counts a file of which no more will be seen, if its start was skipped.
    fn add(&mut self, file: &File) {
        if let Some(resumed) = file.resumed.filter(|_| !file.is_start_read && file.length > 0) {
            let skips = self.0.entry(resumed.path);
            if skips.files == 0 || resumed.time_ns < skips.first.time_ns {
                skips.first = resumed;
            }
            skips.files += 1;
            skips.bytes = skips.bytes.saturating_add(resumed.offset.min(file.length));
        }
    }
}

impl StaleOffset {
    #[inline]
    fn file(&mut self, inode: usize) -> &mut File {
        self.files.entry_evicting(inode, |_, file| self.skips.add(&file))
    }

    /// A file that comes to a path inherits the positions in the file that had it.
    #[inline]
    fn set_path(&mut self, inode: usize, path: usize) {
        let file = self.file(inode);
        if file.path.replace(path) == Some(path) {
            return;
        }
        let is_read = !file.positions.is_empty();
        let previous = self.inode_at.get(path).copied();
        if is_read || previous.is_some() {
            *self.inode_at.entry(path) = inode;
        }
        if let Some(previous) = previous.filter(|&previous| previous != inode) {
            let positions = self.files.get(previous).map(|file| file.positions.clone());
            self.file(inode).inherited = positions.unwrap_or_default();
        }
    }
}

impl Rule for StaleOffset {
    const NAME: &str = "stale-offset";
    const ADVICE: &str = "Forget a saved offset when its file is deleted or replaced. The name and \
        the inode number are both reused; compare the birth time or the first bytes too.";
    const BLAMES: Blamed = Blamed::Commonest(&[Op::Read]);

    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        if call.has_failed() {
            return;
        }
        self.set_path(call.inode, call.path);
        if let Some(path) = call.new_path_number() {
            self.set_path(call.inode, path);
        }
        let (file, size) = (self.file(call.inode), call.size());
        if size > 0 {
            file.length = file.length.max(call.offset.saturating_add(size));
        }
        if call.op == Op::Fault {
            file.is_start_read |= call.offset == 0;
        } else if call.op == Op::Read {
            file.read(call);
            if size > 0 {
                *self.inode_at.entry(call.path) = call.inode;
            }
        }
    }

    fn has_evicted(&self) -> bool {
        self.files.has_evicted() || self.inode_at.has_evicted() || self.skips.0.has_evicted()
    }

    fn finish(mut self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        self.files.into_iter().for_each(|(_, file)| self.skips.add(&file));
        self.skips.0.into_iter().map(|(path, skips)| describe(path_text(path, names), &skips))
    }
}

fn describe(path: String, skips: &Skips) -> Finding {
    let ResumedRead { pid, offset, time_ns, .. } = skips.first;
    StaleOffset::finding(
        path,
        format!(
            "The path was recreated, process {pid} went on reading at offset {offset}, where \
             reading of the old file had ended, and the start of the new one was never read."
        ),
        json!({
            "pid": pid,
            "offset": offset,
            "at_ns": time_ns,
            "files": skips.files,
            "skipped_bytes": skips.bytes,
        }),
        Cost::at_risk(skips.bytes),
    )
}
