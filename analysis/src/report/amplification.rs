//! Bytes at the device for each byte of the calls, and what that ratio leaves out.

use super::{
    dirty::Unwritten,
    model::{File, Overhead, Traffic},
};
use iotracer_display::{table::Table, units::bytes};
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Amplification {
    read: Direction,
    write: Direction,
    /// There is none if the input lacks the events that tell it.
    #[serde(flatten)]
    unwritten_totals: Option<UnwrittenTotals>,
}

#[derive(Serialize)]
struct Direction {
    vfs_bytes: u64,
    blk_bytes: u64,
    /// The journal and metadata that these files' calls caused.
    overhead_bytes: u64,
    /// The rest of the journal and metadata, which is in no ratio.
    unrelated_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    ratio: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ratio_with_overhead: Option<f64>,
}

/// The totals of [`Unwritten`].
#[derive(Clone, Copy, Serialize)]
struct UnwrittenTotals {
    unwritten_bytes: u64,
    discarded_bytes: u64,
    deviceless_bytes: u64,
    untracked_bytes: u64,
}

/// The ratio that there will be once `dirty` bytes are written back. There is none while no bio has
/// been seen, unless it `is_settled` that the rest of the data needs none.
pub(super) fn ratio(vfs: u64, blk: u64, dirty: u64, is_settled: bool) -> Option<f64> {
    (vfs > 0 && (blk > 0 || (is_settled && dirty == 0)))
        .then(|| blk.saturating_add(dirty) as f64 / vfs as f64)
}

impl Direction {
    fn new([vfs, blk, caused, all]: [u64; 4], dirty: u64, is_settled: bool) -> Self {
        let ratio = ratio(vfs, blk, dirty, is_settled);
        Self {
            vfs_bytes: vfs,
            blk_bytes: blk,
            overhead_bytes: caused,
            unrelated_bytes: all.saturating_sub(caused),
            ratio,
            ratio_with_overhead: ratio.map(|ratio| ratio + caused as f64 / vfs as f64),
        }
    }
}

impl Amplification {
    /// Of reads and of writes, with the journal and metadata that they caused.
    pub(crate) fn ratios(&self) -> [Option<f64>; 2] {
        [self.read.ratio_with_overhead, self.write.ratio_with_overhead]
    }

    pub(super) fn new<'a>(
        files: &[File],
        devices: impl Iterator<Item = &'a Overhead>,
        unwritten: Option<&Unwritten>,
    ) -> Self {
        let mut totals = [Traffic::default(); 4];
        let [vfs, blk, caused, all] = &mut totals;
        for file in files {
            vfs.merge(&file.vfs.traffic);
            blk.merge(&file.blk.traffic);
        }
        for device in devices {
            caused.merge(&device.caused);
            all.merge(&device.journal);
            all.merge(&device.metadata);
        }
        let unwritten_totals = unwritten.map(|unwritten| UnwrittenTotals {
            unwritten_bytes: unwritten.dirty.values().sum(),
            discarded_bytes: unwritten.discarded,
            deviceless_bytes: unwritten.deviceless.values().sum(),
            untracked_bytes: unwritten.untracked,
        });
        let dirty = unwritten_totals.map_or(0, |totals| totals.unwritten_bytes);
        let is_settled =
            unwritten_totals.is_some_and(|l| l.deviceless_bytes + l.untracked_bytes == 0);
        Self {
            read: Direction::new(totals.map(|total| total.reads.bytes), 0, true),
            write: Direction::new(totals.map(|total| total.writes.bytes), dirty, is_settled),
            unwritten_totals,
        }
    }

    /// A log does not have the journal and metadata.
    pub(super) fn table(&self, is_log: bool) -> Table {
        let mut table = Table::new(&[
            "",
            "VFS>",
            "files' BLK>",
            "ratio>",
            "their journal and metadata>",
            "ratio with those>",
        ]);
        let show = |ratio: Option<f64>| ratio.map_or("-".into(), |ratio| format!("{ratio:.2}"));
        for (name, one) in [("read", &self.read), ("write", &self.write)] {
            let [overhead, with] = match is_log {
                true => ["?".into(), "?".into()],
                false => [bytes(one.overhead_bytes), show(one.ratio_with_overhead)],
            };
            if one.vfs_bytes > 0 {
                let [vfs, blk] = [one.vfs_bytes, one.blk_bytes].map(bytes);
                table.row([name.into(), vfs, blk, show(one.ratio), overhead, with]);
            }
        }
        let mut note = |size: u64, text: &str| {
            if size > 0 {
                table.note(format!("{} {text}.", bytes(size)));
            }
        };
        if let Some(totals) = self.unwritten_totals {
            let counted = if self.write.ratio.is_some() { "; the ratios count it" } else { "" };
            note(totals.unwritten_bytes, &format!("had not been written back by the end{counted}"));
            note(totals.discarded_bytes, "was deleted or truncated while it was only in memory");
            note(
                totals.deviceless_bytes,
                "has had no bio, on a filesystem that names no device, such as tmpfs, NFS or btrfs",
            );
            note(totals.untracked_bytes, "was not followed to its writeback: too much was dirty");
        }
        note(
            self.read.unrelated_bytes.saturating_add(self.write.unrelated_bytes),
            "more of journal and metadata was not caused by calls on these files, and is in no ratio",
        );
        table
    }
}
