//! Filesystems that come and go, with files that are renamed and deleted while they are watched.

use super::Run;
use crate::support::{
    disk::{Device, NVME},
    eventually,
    shell::sh,
};
use fastrand::Rng;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    sync::atomic::Ordering::Relaxed,
    thread::sleep,
    time::Duration,
};

const POINT: &str = "/mnt/churn";
/// The filesystem on each partition.
const KINDS: [&str; 3] = ["ext4", "xfs", "btrfs"];

pub(super) fn some_file(rng: &mut Rng) -> String {
    format!("{POINT}/{}", rng.u8(..4))
}

pub(super) fn prepare() -> Device {
    let partitions = Device::partition(1);
    sh!("mkdir {POINT}; mkfs.ext4 -q {NVME}p1; mkfs.xfs -qK {NVME}p2; mkfs.btrfs -qK {NVME}p3");
    partitions
}

pub(super) fn churn(run: &Run, mut rng: Rng) {
    let rng = &mut rng;
    while run.goes_on() {
        let index = rng.usize(..KINDS.len());
        let device = format!("{NVME}p{}", index + 1);
        mount(Some(&*device), POINT, Some(KINDS[index]), MsFlags::empty(), None::<&str>).unwrap();
        for _ in 0..rng.u32(10..60) {
            let (file, other) = (some_file(rng), some_file(rng));
            // The files may not be there, or be there already.
            let _ = match rng.u8(..8) {
                0 => fs::rename(file, other),
                1 => fs::hard_link(file, other),
                2 => fs::remove_file(file),
                3 => fs::copy(file, format!("{POINT}/copy")).map(drop),
                4 => File::open(file).and_then(|file| file.sync_all()),
                _ => File::create(file).and_then(|mut file| file.write_all(&[1; 10_000])),
            };
            sleep(Duration::from_millis(rng.u64(..200)));
        }
        // A command keeps the filesystem busy while it runs, and so may a recorder that is starting.
        let flags = if rng.bool() { MntFlags::MNT_DETACH } else { MntFlags::empty() };
        if umount2(POINT, flags).is_err() {
            umount2(POINT, MntFlags::MNT_DETACH).unwrap();
        }
        run.mounts.fetch_add(1, Relaxed);
    }
    for index in 1..=KINDS.len() {
        eventually("the filesystem has let go of its device", || {
            File::options()
                .read(true)
                .custom_flags(libc::O_EXCL)
                .open(format!("{NVME}p{index}"))
                .is_ok()
        });
    }
}
