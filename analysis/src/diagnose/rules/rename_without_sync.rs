//! `rename-without-sync`: a new file is renamed while its data is only in the page cache.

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
use iotracer_trace::{Flags, Names, Op, View};
use serde_json::json;

#[derive(Default)]
pub(super) struct RenameWithoutSync {
    /// By inode.
    files: BoundedMap<usize, File>,
    /// By the path that the files were given.
    renames: BoundedMap<usize, Renames, MAX_FINDINGS>,
}

#[derive(Default)]
struct File {
    /// The bytes that calls have written since the last sync, and those that writeback has.
    unsynced: u64,
    written_back: u64,
    /// It was created or truncated during the recording, and no rename has put it at risk yet.
    is_new: bool,
}

#[derive(Default)]
struct Renames {
    count: u64,
    unsynced: u64,
    /// The old path of the last.
    source: usize,
}

impl Weight for File {}

impl Weight for Renames {
    fn weight(&self) -> u64 {
        self.unsynced
    }
}

impl Rule for RenameWithoutSync {
    const NAME: &str = "rename-without-sync";
    const ADVICE: &str = "Call fsync on the file before the rename, and on its directory after it.";
    const BLAMES: Blamed = Blamed::Commonest(&[Op::Rename]);

    /// What writeback has written is safe enough here, and not every trace has `sync` and `syncfs`.
    #[inline]
    fn on_event(&mut self, event: View<'_>) {
        if let Some(bio) = event.as_bio()
            && bio.op == Op::Write
            && bio.parent().is_none()
            && let Some(file) = bio.identity().and_then(|inode| self.files.get(inode))
        {
            file.written_back = file.written_back.saturating_add(bio.size());
        }
    }

    #[inline]
    fn on_call(&mut self, call: &FileCall<'_>) {
        if call.synced {
            let file = self.files.entry(call.inode);
            (file.unsynced, file.written_back) = (0, 0);
        } else if call.wrote_data {
            let file = self.files.entry(call.inode);
            file.unsynced = file.unsynced.saturating_add(call.size());
        } else if call.did(Op::Open) && call.flags().intersects(Flags::CREATED | Flags::O_TRUNC) {
            self.files.entry(call.inode).is_new = true;
        } else if let Some(target) = call.renamed_to()
            && let Some(file) = self.files.get(call.inode)
            && file.is_new
            && file.unsynced > file.written_back
        {
            file.is_new = false;
            let renames = self.renames.entry(target);
            renames.count += 1;
            renames.unsynced = renames.unsynced.saturating_add(file.unsynced);
            renames.source = call.path;
        }
    }

    fn has_evicted(&self) -> bool {
        self.files.has_evicted() || self.renames.has_evicted()
    }

    fn finish(self, _: &Report, names: &Names) -> impl Iterator<Item = Finding> {
        self.renames.into_iter().map(|(path, Renames { count, unsynced, source })| {
            let summary = "A new file was renamed to this before its data was synced, so a crash \
                can leave it empty.";
            let from = path_text(source, names);
            Self::finding(
                path_text(path, names),
                summary.into(),
                json!({ "renames": count, "from": from, "unsynced_bytes": unsynced }),
                Cost::at_risk(unsynced),
            )
        })
    }
}
