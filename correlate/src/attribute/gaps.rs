//! The signs, in what was seen, of something that was not.

use iotracer_common::abi::DevT;
use iotracer_display::units::{bytes, count, printable};
use std::collections::BTreeSet;

/// The total of one kind of gap, and the largest amount with its file.
#[derive(Default)]
pub(super) struct Gap {
    total: u64,
    largest: (u64, Vec<u8>),
}

#[derive(Default)]
pub(super) struct Gaps {
    /// The bytes read into a file's cache by a thread that was in no call on it.
    pub unexplained_reads: Gap,
    /// The bytes written back to a file that no call or fault had changed.
    pub unexplained_writes: Gap,
    /// The direct writes during which their thread submitted no bio.
    pub writes_without_bios: Gap,
    /// The devices on which an unwatched file was used that has hard links outside the dentry
    /// cache.
    pub hard_link_devices: BTreeSet<DevT>,
}

impl Gap {
    #[cold]
    pub(super) fn add(&mut self, amount: u64, path: &[u8]) {
        self.total += amount;
        if amount > self.largest.0 {
            self.largest = (amount, path.into());
        }
    }

    fn caveat(&self, sentence: impl FnOnce(u64, String) -> String) -> Option<String> {
        (self.total > 0).then(|| sentence(self.total, printable(&self.largest.1)))
    }
}

impl Gaps {
    pub(super) fn caveats(&self) -> impl Iterator<Item = String> {
        let caveats = [
            self.unexplained_reads.caveat(|size, path| {
                format!(
                    "no call or fault in the trace explains {} that was read of files such as \
                     {path}; --metadata adds the calls readahead and fadvise",
                    bytes(size)
                )
            }),
            self.unexplained_writes.caveat(|size, path| {
                format!(
                    "no call or fault in the trace explains {} that was written back to files such \
                     as {path}; they were changed before the recording, or in a way that it lacks",
                    bytes(size)
                )
            }),
            self.writes_without_bios.caveat(|calls, path| {
                format!(
                    "{} direct writes to files such as {path} have no bios, as when btrfs leaves \
                     those to a worker",
                    count(calls)
                )
            }),
        ];
        caveats.into_iter().flatten()
    }
}
