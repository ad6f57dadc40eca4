//! `stale-offset`: a reader takes a new file for the old one that had its path.

use super::{Call, Cost, Finding, path_of};
use iotracer_trace::{Field, Names, Op};
use rustc_hash::FxHashMap;
use serde_json::json;
use smallvec::SmallVec;

/// How many readers' places are remembered in one file.
const MOST_READERS: usize = 4;

#[derive(Default)]
pub(super) struct StaleOffsets {
    /// The file that had each path last.
    holders: FxHashMap<Vec<u8>, usize>,
    files: FxHashMap<usize, File>,
}

#[derive(Default)]
struct File {
    name: Option<u64>,
    /// Where each of the last processes to read it has got to.
    places: SmallVec<[(u32, u64); 1]>,
    /// The same for the file that had its path before.
    inherited: SmallVec<[(u32, u64); 1]>,
    is_start_read: bool,
    /// The end of what has been written or read.
    length: u64,
    /// The process that resumed at an inherited place, that place, and the time.
    resumed: Option<(u32, u64, u64)>,
}

impl StaleOffsets {
    pub(super) fn add(&mut self, call: &Call<'_>) {
        let (event, size) = (call.event, call.event.size());
        if event.get(Field::Errno).is_some() {
            return;
        }
        self.take_name(call.file, call.name, call.names);
        if let Some(name) = event.get(Field::NewFile) {
            self.take_name(call.file, name, call.names);
        }
        let (file, end) =
            (self.files.entry(call.file).or_default(), call.offset.saturating_add(size));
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
            file.resumed.get_or_insert((call.pid, call.offset, event.time_ns));
        }
        // A look beyond the end is no place to go on from.
        if size == 0 {
            return;
        }
        file.places.retain(|place| place.0 != call.pid);
        file.places.insert(0, (call.pid, end));
        file.places.truncate(MOST_READERS);
    }

    fn take_name(&mut self, identity: usize, name: u64, names: &Names) {
        let file = self.files.entry(identity).or_default();
        let Some(named) = names.file_numbered(name).filter(|_| file.name != Some(name)) else {
            return;
        };
        file.name = Some(name);
        if let Some(before) =
            self.holders.insert(named.path.clone(), identity).filter(|&before| before != identity)
        {
            let places =
                self.files.get(&before).map(|before| before.places.clone()).unwrap_or_default();
            self.files.entry(identity).or_default().inherited = places;
        }
    }

    pub(super) fn findings(self, names: &Names) -> impl Iterator<Item = Finding> {
        self.files.into_values().filter(|file| !file.is_start_read && file.length > 0).filter_map(|file| {
            let (pid, offset, time_ns) = file.resumed?;
            let skipped = offset.min(file.length);
            Some(Finding {
                rule: "stale-offset",
                path: path_of(file.name?, names),
                summary: format!(
                    "The path was recreated, process {pid} went on reading at offset {offset}, where reading \
                     of the old file had ended, and the start of the new one was never read."
                ),
                evidence: json!({ "pid": pid, "offset": offset, "at_ns": time_ns, "skipped_bytes": skipped }),
                cost: Cost::risk(skipped),
                advice: "Forget a saved offset when its file is deleted or replaced. The name and the inode \
                    number are both reused; compare the birth time or the first bytes too.",
            })
        })
    }
}
