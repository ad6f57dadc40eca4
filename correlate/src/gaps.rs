//! The signs, in what was seen, of something that was not.

use iotracer_display::units::{bytes, count, printable};
use std::collections::BTreeSet;

/// The amounts of one sign, and the file with the most.
#[derive(Default)]
pub(super) struct Sign {
    total: u64,
    most: (u64, Vec<u8>),
}

#[derive(Default)]
pub(super) struct Gaps {
    /// The bytes read into a file's cache by a thread that was in no call on it.
    pub unasked_reads: Sign,
    /// The bytes written back to a file that no call or fault had changed.
    pub unasked_writes: Sign,
    /// The direct writes during which their thread submitted no bio.
    pub writes_without_bios: Sign,
    /// The bytes written back for a sync of a whole filesystem.
    pub synced_with_all: Sign,
    /// The devices on which an unwatched file was used that has names which were not in memory.
    pub other_names: BTreeSet<u32>,
}

impl Sign {
    #[cold]
    pub(super) fn add(&mut self, amount: u64, path: &[u8]) {
        self.total += amount;
        if amount > self.most.0 {
            self.most = (amount, path.into());
        }
    }

    fn tell(&self, sentence: impl FnOnce(u64, String) -> String) -> Option<String> {
        (self.total > 0).then(|| sentence(self.total, printable(&self.most.1)))
    }
}

impl Gaps {
    pub(super) fn caveats(&self) -> impl Iterator<Item = String> {
        let caveats = [
            self.unasked_reads.tell(|size, path| {
                format!(
                    "no call or fault in the trace explains {} that was read of files such as \
                     {path}; --metadata adds the calls readahead and fadvise",
                    bytes(size)
                )
            }),
            self.unasked_writes.tell(|size, path| {
                format!(
                    "no call or fault in the trace explains {} that was written back to files such \
                     as {path}; they were changed before the recording, or in a way that it lacks",
                    bytes(size)
                )
            }),
            self.writes_without_bios.tell(|calls, path| {
                format!(
                    "{} direct writes to files such as {path} have no bios, as when btrfs leaves \
                     those to a worker",
                    count(calls)
                )
            }),
            self.synced_with_all.tell(|size, path| {
                format!(
                    "sync, syncfs, an unmount or a freeze wrote back {} of files such as {path}; \
                     those calls are not events",
                    bytes(size)
                )
            }),
        ];
        caveats.into_iter().flatten()
    }
}
