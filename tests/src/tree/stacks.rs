//! Each filesystem on each kind of device.

use crate::support::{
    MIB, aio,
    disk::{Device, Mount, NVME, traffic},
    files::{self, Buffer, Extents, file, file_in},
    shell::sh,
    trial, trials,
    watch::{Watch, bytes, device_ranges, file_ranges},
};
use libtest_mimic::Trial;
use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt},
};

type MakeDevice = fn() -> Device;

const FOR_EVERY_FILESYSTEM: [(&str, MakeDevice); 3] = [
    ("disk", Device::disk),
    ("partition", || Device::partition(2)),
    ("lvm", Device::logical_volume),
];

const FOR_EXT4: [(&str, MakeDevice); 5] = [
    ("raid1", Device::mirror),
    ("loop", || Device::looped(&file(0), "")),
    ("4k_sectors", || Device::looped(&file(0), "--sector-size 4096 --direct-io=on")),
    ("minor_300", || {
        Device::mapper(
            &format!("linear {NVME} 2048"),
            "--minor 300 --major $(awk '/device-mapper/{print $1}' /proc/devices)",
        )
    }),
    ("dm_mirror", || {
        Device::mapper(&format!("mirror core 2 2048 nosync 2 {NVME} 0 {NVME} 1048576"), "")
    }),
];

pub(super) fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for kind in ["ext4", "ext2", "xfs", "btrfs"] {
        let more = if kind == "ext4" { &FOR_EXT4[..] } else { &[] };
        for &(name, device) in FOR_EVERY_FILESYSTEM.iter().chain(more) {
            let test = move || every_path(&device().format(kind), kind);
            trials.push(trial(module_path!(), &format!("{kind}_on_{name}"), test));
        }
    }
    trials.extend(trials![btrfs_writes_to_every_member]);
    trials
}

const SIZE: u64 = 4 * MIB;

/// Reads or writes a whole file.
type Workload = fn(&File);

fn in_quarters(file: &File, kind: char) {
    let quarters: Vec<_> = (0..4).map(|quarter| (kind, quarter * MIB, MIB)).collect();
    assert_eq!(aio::uring(file, &quarters, 0), [MIB as i32; 4]);
}

fn touch_mapping(file: &File, store: bool) {
    let mut mapping = Buffer::map(SIZE, libc::MAP_SHARED, Some(file));
    for byte in mapping.iter_mut().step_by(4096) {
        let value = std::hint::black_box(*byte);
        if store {
            *byte = value.wrapping_add(1);
        }
    }
}

const WORKLOADS: [(&str, char, i32, Workload); 8] = [
    ("write", 'W', 0, |file| files::write(file, 0, SIZE)),
    ("read", 'R', 0, files::read_all),
    ("direct write", 'W', libc::O_DIRECT, |file| files::write(file, 0, SIZE)),
    ("direct read", 'R', libc::O_DIRECT, files::read_all),
    ("queued write", 'W', libc::O_DIRECT, |file| in_quarters(file, 'W')),
    ("queued read", 'R', libc::O_DIRECT, |file| in_quarters(file, 'R')),
    ("mapped write", 'W', 0, |file| touch_mapping(file, true)),
    ("mapped read", 'R', 0, |file| touch_mapping(file, false)),
];

fn every_path(mount: &Mount, filesystem: &str) {
    let (path, bystander) = (file_in(&mount.path, "f", 0), file_in(&mount.path, "g", 0));
    let watch = Watch::add(&path);
    assert_eq!(watch.id, format!("{}_{}", mount.device.name(), fs::metadata(&path).unwrap().ino()));
    for (name, kind, flags, workload) in WORKLOADS {
        files::chill(&path);
        watch.send("reset");
        let file = files::open(&path, flags);
        workload(&file);
        files::write(&files::open(&bystander, flags | libc::O_SYNC), 0, 8192);
        file.sync_all().unwrap();

        let calls = if name.starts_with("mapped") { vec![] } else { vec![(0, SIZE)] };
        assert_eq!(file_ranges(&watch.vfs(), kind), calls, "{name}");
        let blk = watch.blk();
        assert_eq!(bytes(&blk, kind), SIZE, "{name}");
        if filesystem != "btrfs" {
            assert_eq!(device_ranges(&blk, kind), Extents::of(&path).device_ranges(), "{name}");
        }
    }
    assert_sector_holds_data(&watch, &path, &[&mount.device.path]);
}

/// On btrfs FIEMAP gives addresses of the filesystem's own, so the proof is to find the data.
fn assert_sector_holds_data(watch: &Watch, path: &str, devices: &[&str]) {
    let mut written = Buffer::new(4096);
    let stamp = files::unique("stamp");
    written[..stamp.len()].copy_from_slice(stamp.as_bytes());
    watch.send("reset");
    files::open(path, libc::O_DIRECT).write_all_at(&written, 8192).unwrap();
    let mut bios = watch.blk();
    assert_eq!(bios.len(), devices.len());
    for device in devices {
        let (device, mut found) =
            (files::open_read_only(device, libc::O_DIRECT), Buffer::new(4096));
        let holding = bios.iter().position(|&(_, sector, _)| {
            device.read_exact_at(&mut found, sector * 512).unwrap();
            found[..] == written[..]
        });
        bios.remove(holding.expect("no logged sector holds the data"));
    }
}

fn btrfs_writes_to_every_member() {
    let (first, second) = (Device::partition(1), format!("{NVME}p2"));
    let mount = first.format_with("btrfs", &format!("-d raid1 -m raid1 {second}"), "");
    let path = file_in(&mount.path, "f", 0);
    let watch = Watch::add(&path);
    for flags in [0, libc::O_DIRECT] {
        watch.send("reset");
        let file = files::open(&path, flags);
        files::write(&file, 0, 65536);
        file.sync_all().unwrap();
        assert_eq!(bytes(&watch.blk(), 'W'), 2 * 65536);
    }
    let before = traffic("nvme0n1").0;
    files::read(&files::open(&path, libc::O_DIRECT), 0, 65536);
    assert_eq!(bytes(&watch.blk(), 'R'), traffic("nvme0n1").0 - before);
    assert_sector_holds_data(&watch, &path, &[&mount.device.path, &second]);
    drop(watch);
    sh!("umount {}; btrfs device scan --forget", mount.path);
}
