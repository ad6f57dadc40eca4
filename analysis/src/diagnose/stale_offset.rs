//! `stale-offset`: a reader takes a new file for the old one that had its path.

use super::{Call, Cost, Finding, MAX_FINDINGS};
use crate::{
    bounded::{Bounded, Weight},
    events::path_text,
};
use iotracer_trace::{Field, Names, Op};
use serde_json::json;
use smallvec::SmallVec;

/// How many readers' places are remembered in one file.
const MOST_READERS: usize = 4;

#[derive(Default)]
pub(super) struct StaleOffsets {
    /// By path: the file that had it last, once one that had it has been read.
    holders: Bounded<usize, usize>,
    /// By identity.
    files: Bounded<usize, File>,
    /// By path.
    skips: Bounded<usize, Skips, MAX_FINDINGS>,
}

#[derive(Default)]
struct File {
    path: Option<usize>,
    /// Where each of the last processes to read it has got to.
    places: SmallVec<[(u32, u64); 1]>,
    /// The same for the file that had its path before.
    inherited: SmallVec<[(u32, u64); 1]>,
    is_start_read: bool,
    /// The end of what has been written or read.
    length: u64,
    resumed: Option<Resumption>,
}

/// A process's first read of a file, at an inherited place.
#[derive(Clone, Copy, Default)]
struct Resumption {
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
    first: Resumption,
}

impl Weight for File {
    fn weight(&self) -> u64 {
        self.places.len() as u64 + u64::from(self.resumed.is_some()) * MOST_READERS as u64
    }
}

impl Weight for Skips {
    fn weight(&self) -> u64 {
        self.bytes
    }
}

fn judge(skips: &mut Bounded<usize, Skips, MAX_FINDINGS>, file: &File) {
    if let Some(resumed) = file.resumed.filter(|_| !file.is_start_read && file.length > 0) {
        let skips = skips.entry_or_forget(resumed.path);
        if skips.files == 0 || resumed.time_ns < skips.first.time_ns {
            skips.first = resumed;
        }
        skips.files += 1;
        skips.bytes = skips.bytes.saturating_add(resumed.offset.min(file.length));
    }
}

impl StaleOffsets {
    fn file(&mut self, identity: usize) -> &mut File {
        self.files.entry(identity, |_, file| judge(&mut self.skips, &file))
    }

    pub(super) fn add(&mut self, call: &Call<'_>) {
        let (event, size) = (call.event, call.event.size());
        if event.get(Field::Errno).is_some() {
            return;
        }
        self.take_path(call.file, call.path);
        if let Some(path) = event.get(Field::NewFile).and_then(|name| call.names.path_number(name))
        {
            self.take_path(call.file, path);
        }
        let (file, end) = (self.file(call.file), call.offset.saturating_add(size));
        if size > 0 {
            file.length = file.length.max(end);
        }
        if event.op == Op::Fault {
            file.is_start_read |= call.offset == 0;
        }
        if event.op != Op::Read {
            return;
        }
        file.is_start_read |= call.offset == 0 && size > 0;
        if call.offset > 0
            && file.places.iter().all(|place| place.0 != call.pid)
            && file.inherited.iter().any(|place| place.1 == call.offset)
        {
            let Call { path, pid, offset, .. } = *call;
            file.resumed.get_or_insert(Resumption { path, pid, offset, time_ns: event.time_ns });
        }
        // A look beyond the end is no place to go on from.
        if size == 0 {
            return;
        }
        file.places.retain(|place| place.0 != call.pid);
        file.places.insert(0, (call.pid, end));
        file.places.truncate(MOST_READERS);
        *self.holders.entry_or_forget(call.path) = call.file;
    }

    fn take_path(&mut self, identity: usize, path: usize) {
        let file = self.file(identity);
        if file.path.replace(path) == Some(path) {
            return;
        }
        let is_read = !file.places.is_empty();
        let before = self.holders.get(path).map(|holder| *holder);
        if is_read || before.is_some() {
            *self.holders.entry_or_forget(path) = identity;
        }
        if let Some(before) = before.filter(|&before| before != identity) {
            let places = self.files.get(before).map(|before| before.places.clone());
            self.file(identity).inherited = places.unwrap_or_default();
        }
    }

    pub(super) fn has_evicted(&self) -> bool {
        self.files.has_evicted() || self.holders.has_evicted() || self.skips.has_evicted()
    }

    pub(super) fn findings(mut self, names: &Names) -> impl Iterator<Item = Finding> {
        self.files.into_iter().for_each(|(_, file)| judge(&mut self.skips, &file));
        self.skips.into_iter().map(|(path, Skips { files, bytes: skipped, first })| {
            let Resumption { pid, offset, time_ns, .. } = first;
            Finding {
                rule: "stale-offset",
                path: path_text(path, names),
                summary: format!(
                    "The path was recreated, process {pid} went on reading at offset {offset}, where reading \
                     of the old file had ended, and the start of the new one was never read."
                ),
                evidence: json!({ "pid": pid, "offset": offset, "at_ns": time_ns, "files": files, "skipped_bytes": skipped }),
                cost: Cost::risk(skipped),
                advice: "Forget a saved offset when its file is deleted or replaced. The name and the inode \
                    number are both reused; compare the birth time or the first bytes too.",
            }
        })
    }
}
