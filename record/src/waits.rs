//! The correlator's questions about waits: which devices share a disk, and which of a cgroup's limits
//! holds it back.

use crate::{cgroups::Cgroup, devices::BlockDevice};
use iotracer_common::abi::DevT;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// Which disks each block device ends up on.
#[derive(Default)]
pub(crate) struct Topology {
    disks: FxHashMap<DevT, Vec<BlockDevice>>,
    /// The devices whose neighbours have been looked for.
    surveyed: FxHashSet<DevT>,
}

impl Topology {
    pub(crate) fn shares_disk(&mut self, one: DevT, other: DevT) -> bool {
        for device in [one, other] {
            self.disks.entry(device).or_insert_with(|| BlockDevice(device).disks());
        }
        self.disks[&one].iter().any(|disk| self.disks[&other].contains(disk))
    }

    /// The devices that share a disk with this one, if they have not been asked for yet.
    pub(crate) fn new_neighbours(&mut self, device: DevT) -> Vec<DevT> {
        if !self.surveyed.insert(device) {
            return Vec::new();
        }
        let all = BlockDevice::all().into_iter().map(|other| other.0);
        all.filter(|&other| self.shares_disk(device, other)).collect()
    }
}

/// What has been read of the limits on dirty pages and of cgroups.
#[derive(Default)]
pub(crate) struct Limits {
    /// Until [`Limits::refresh`].
    dirty_bytes: Option<u64>,
    /// By cgroup and device, until [`Limits::refresh`].
    io: FxHashMap<(u64, DevT), Option<Vec<u8>>>,
    /// By the directory of a cgroup: for how long it had been throttled at the last two refreshes.
    throttled_ns: FxHashMap<PathBuf, [u64; 2]>,
    /// By cgroup, until [`Limits::refresh`]: those above it, or itself, that have a `cpu.max`.
    cpu: FxHashMap<u64, Vec<(PathBuf, Vec<u8>)>>,
}

/// The directory of a cgroup and of each above it, with the words for a setting that it has, if
/// `choose` finds one in that file.
fn settings(
    (mount, cgroup): &Cgroup,
    file: &str,
    choose: impl Fn(&str) -> Option<String>,
) -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    cgroup.ancestors().filter_map(move |cgroup| {
        let directory = mount.join(cgroup.strip_prefix("/").ok()?);
        let value = choose(&fs::read_to_string(directory.join(file)).ok()?)?;
        let name = cgroup.as_os_str().as_encoded_bytes();
        Some((directory, [file.as_bytes(), b" of ", name, b": ", value.as_bytes()].concat()))
    })
}

fn throttled_ns(directory: &Path) -> Option<u64> {
    let statistics = fs::read_to_string(directory.join("cpu.stat")).ok()?;
    let value = statistics.lines().find_map(|line| line.strip_prefix("throttled_usec "))?;
    value.parse::<u64>().ok()?.checked_mul(1000)
}

impl Limits {
    /// Forgets the settings, and what has been throttled before the last time.
    pub(crate) fn refresh(&mut self) {
        self.throttled_ns.retain(|directory, times| {
            throttled_ns(directory).map(|now_ns| *times = [times[1], now_ns]).is_some()
        });
        self.dirty_bytes = None;
        self.io.clear();
        self.cpu.clear();
    }

    /// What counts towards the limit of dirty pages.
    pub(crate) fn dirty_bytes(&mut self) -> u64 {
        *self.dirty_bytes.get_or_insert_with(|| {
            let kibibytes = |line: &str| {
                let rest = line.strip_prefix("Dirty:").or(line.strip_prefix("Writeback:"))?;
                rest.trim_end_matches("kB").trim().parse::<u64>().ok()
            };
            fs::read_to_string("/proc/meminfo")
                .unwrap_or_default()
                .lines()
                .filter_map(kibibytes)
                .sum::<u64>()
                << 10
        })
    }

    /// The `io.max` settings on a device's disk that apply to the cgroup with that id.
    pub(crate) fn of_io(
        &mut self,
        (id, device): (u64, DevT),
        find: impl FnOnce() -> Option<Cgroup>,
    ) -> Option<Vec<u8>> {
        let read = || {
            let devices = BlockDevice(device).and_below();
            let choose = |text: &str| {
                let is_its =
                    |line: &&str| devices.iter().any(|it| line.starts_with(&format!("{} ", it.0)));
                let words =
                    text.lines().find(is_its)?.split(' ').filter(|word| !word.ends_with("=max"));
                Some(words.collect::<Vec<_>>().join(" "))
            };
            let all: Vec<_> =
                settings(&find()?, "io.max", choose).map(|setting| setting.1).collect();
            (!all.is_empty()).then(|| all.join(&b", "[..]))
        };
        self.io.entry((id, device)).or_insert_with(read).clone()
    }

    /// The `cpu.max` that has lately throttled the cgroup with that id, if one has for half as long
    /// as `waited_ns`.
    pub(crate) fn of_cpu(
        &mut self,
        id: u64,
        waited_ns: u64,
        find: impl FnOnce() -> Option<Cgroup>,
    ) -> Option<Vec<u8>> {
        let choose = |text: &str| (!text.starts_with("max")).then(|| text.trim().to_owned());
        let read = || find().map_or_else(Vec::new, |it| settings(&it, "cpu.max", choose).collect());
        self.cpu.entry(id).or_insert_with(read).iter().find_map(|(directory, words)| {
            // The kernel adds to this when it lets the cgroup run again, so before a wait is over.
            let now_ns = throttled_ns(directory)?;
            let [earlier_ns, _] = self.throttled_ns.entry(directory.clone()).or_default();
            (2 * now_ns.saturating_sub(*earlier_ns) >= waited_ns).then(|| words.clone())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_above_a_cgroup_counts_while_it_throttles() {
        let top = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| fs::write(top.path().join(path), text).unwrap();
        fs::create_dir_all(top.path().join("a/b")).unwrap();
        write("a/b/cpu.max", "max 100000\n");
        write("a/cpu.max", "5000 100000\n");
        write("a/cpu.stat", "nr_throttled 1\nthrottled_usec 90000\n");
        write("a/io.max", "4000:1 rbps=5 wbps=max\n4000:16 rbps=max wbps=7\n");
        let (mut limits, find) = (Limits::default(), || Some((top.path().into(), "/a/b".into())));

        let on = |minor| Limits::default().of_io((1, DevT::new(4000, minor)), find);
        assert_eq!((on(16).unwrap(), on(2)), (b"io.max of /a: 4000:16 wbps=7".into(), None));
        assert_eq!(limits.of_cpu(1, 95_000_000, find).unwrap(), b"cpu.max of /a: 5000 100000");
        assert_eq!(limits.of_cpu(1, 200_000_000, find), None);
        (0..2).for_each(|_| limits.refresh());
        assert_eq!(limits.of_cpu(1, 95_000_000, find), None);
    }
}
