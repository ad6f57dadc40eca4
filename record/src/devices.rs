//! What sysfs says of a block device.

use crate::mounts::{Mount, parse_device};
use iotracer_common::abi::DevT;
use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

/// A block device, by the kernel's number for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BlockDevice(pub DevT);

/// A device's own counters at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counters {
    /// Read and written.
    pub bytes: [u64; 2],
    pub flushes: u64,
    pub in_flight: u64,
}

impl Counters {
    /// Reads the file `stat`, as `Documentation/block/stat.rst` describes it.
    fn parse(stat: &str) -> Option<Self> {
        let numbers: Vec<u64> = stat.split_whitespace().map_while(|n| n.parse().ok()).collect();
        let [_, _, read, _, _, _, written, _, in_flight, _, _, _, _, _, _, flushes, ..] =
            numbers[..]
        else {
            return None;
        };
        Some(Self { bytes: [read << 9, written << 9], flushes, in_flight })
    }
}

impl BlockDevice {
    /// The device that a node in `/dev` stands for.
    pub(crate) fn of_node(node: &fs::Metadata) -> Self {
        Self(DevT::new(libc::major(node.rdev()), libc::minor(node.rdev())))
    }

    fn directory(self) -> PathBuf {
        format!("/sys/dev/block/{}", self.0).into()
    }

    fn read(self, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.directory().join(name)).ok()?.trim().to_owned())
    }

    /// A partition has the queue of its disk.
    pub(crate) fn queue_setting(self, name: &str) -> Option<String> {
        self.read(&format!("queue/{name}")).or_else(|| self.read(&format!("../queue/{name}")))
    }

    /// The block devices that have a directory in `directory`.
    fn all_in(directory: PathBuf) -> Vec<Self> {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let number =
            |entry: fs::DirEntry| parse_device(&fs::read_to_string(entry.path().join("dev")).ok()?);
        entries.filter_map(number).map(Self).collect()
    }

    /// The devices that a mount's filesystem keeps its data on.
    pub(crate) fn of_mount(mount: &Mount) -> Vec<Self> {
        match mount.btrfs_directory() {
            Some(filesystem) => Self::all_in(filesystem.join("devices")),
            None => Vec::from_iter((!mount.device.is_anonymous()).then_some(Self(mount.device))),
        }
    }

    pub(crate) fn name(self) -> String {
        let path = fs::read_link(self.directory()).unwrap_or_else(|_| self.directory());
        path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// There are none if the device has gone.
    pub(crate) fn counters(self) -> Option<Counters> {
        Counters::parse(&self.read("stat")?)
    }

    /// Without this a device need not count, though on older kernels a stacked one does.
    pub(crate) fn has_iostats(self) -> bool {
        self.queue_setting("iostats").is_some_and(|setting| setting != "0")
    }

    pub(crate) fn partitions(self) -> Vec<Self> {
        let mut all = Self::all_in(self.directory());
        all.retain(|other| other.read("partition").is_some());
        all
    }

    /// Whether this is a stacked device that passes bios on to `other`, directly or not.
    pub(crate) fn is_stacked_on(self, other: Self) -> bool {
        let below = Self::all_in(self.whole().directory().join("slaves"));
        below.into_iter().any(|next| next == other || next.is_stacked_on(other))
    }

    /// The disk of a partition, and else itself.
    fn whole(self) -> Self {
        self.read("partition").and_then(|_| parse_device(&self.read("../dev")?)).map_or(self, Self)
    }

    /// The whole devices that its bios pass through, its own first.
    pub(crate) fn and_below(self) -> Vec<Self> {
        let below = Self::all_in(self.whole().directory().join("slaves"));
        [self.whole()].into_iter().chain(below.into_iter().flat_map(Self::and_below)).collect()
    }

    /// Those of them that are stacked on nothing.
    pub(crate) fn disks(self) -> Vec<Self> {
        self.and_below().into_iter().filter(|device| device.and_below().len() == 1).collect()
    }

    /// Every device and partition.
    pub(crate) fn all() -> Vec<Self> {
        Self::all_in("/sys/dev/block".into())
    }

    pub(crate) fn is_suspended(self) -> bool {
        self.read("dm/suspended").is_some_and(|suspended| suspended == "1")
    }

    /// Whether it may have a bio that has not ended.
    pub(crate) fn may_be_busy(self) -> bool {
        self.is_suspended()
            || self.counters().is_some_and(|now| now.in_flight > 0 || !self.has_iostats())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_in_bytes() {
        let stat = "     101 102 3 104 105 106 7 108 9 110 111 112 113 114 115 16 117\n";
        assert_eq!(
            Counters::parse(stat),
            Some(Counters { bytes: [1536, 3584], flushes: 16, in_flight: 9 })
        );
        assert_eq!(Counters::parse("1 2 3"), None);
    }
}
