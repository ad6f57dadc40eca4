//! Block devices and filesystems that one test has to itself.

use super::{
    files::unique,
    shell::{Undo, sh},
};
use std::fs;

pub(crate) const NVME: &str = "/dev/nvme0n1";

/// The size of a test's filesystem, which is about the least that XFS accepts.
const SIZE_MIB: u64 = 320;
pub(crate) const SECTORS: u64 = SIZE_MIB << 11;

pub(crate) struct Device {
    pub path: String,
    _undo: Vec<Undo>,
}

pub(crate) struct Mount {
    pub path: String,
    // It is unmounted before its device goes.
    _undo: Undo,
    pub device: Device,
}

/// Loads the driver of disks in memory, which makes `/dev/nullb0`.
pub(crate) fn load_null_blk() {
    sh!("modprobe null_blk memory_backed=1 gb=1");
}

impl Device {
    pub(crate) fn new(path: &str, undo: impl IntoIterator<Item = String>) -> Self {
        Self { path: path.into(), _undo: undo.into_iter().map(Undo).collect() }
    }

    pub(crate) fn disk() -> Self {
        Self::new(NVME, None)
    }

    /// Partitions the NVMe disk, and returns its `number`th partition.
    pub(crate) fn partition(number: u32) -> Self {
        sh!(
            "sfdisk -q --wipe always --wipe-partitions always {NVME} <<< $'label: gpt\\n,{SIZE_MIB}M\\n,{SIZE_MIB}M\\n,{SIZE_MIB}M'"
        );
        Self::new(&format!("{NVME}p{number}"), [format!("wipefs -qa {NVME}")])
    }

    /// A device-mapper device. `table` lacks the start and length.
    pub(crate) fn mapper(table: &str, options: &str) -> Self {
        let name = unique("test");
        let minor = sh!("dmsetup create {name} {options} --table '0 {SECTORS} {table}'
                         dmsetup info -c --noheadings -o minor {name}");
        Self::new(&format!("/dev/dm-{}", minor.trim()), [format!("dmsetup remove --retry {name}")])
    }

    pub(crate) fn linear() -> Self {
        Self::mapper(&format!("linear {NVME} 20480"), "")
    }

    /// Gives a device-mapper device another table.
    pub(crate) fn reload(&self, table: &str) {
        sh!(
            "dmsetup reload {0} --table '0 {SECTORS} {table}'; dmsetup resume --nolockfs {0}",
            self.path
        );
    }

    pub(crate) fn logical_volume() -> Self {
        let volume = sh!("wipefs -qa {NVME}; vgcreate -q group {NVME} >&2
                          lvcreate -qy -L {SIZE_MIB}M -n volume group >&2
                          echo /dev/dm-$(( $(stat -Lc 0x%T /dev/mapper/group-volume) ))");
        Self::new(&volume, [format!("vgremove -qf group; wipefs -qa {NVME}")])
    }

    pub(crate) fn thin_volume() -> Self {
        let unchecked = "--config 'global/thin_check_executable=\"\" activation/monitoring=0'";
        let volume = sh!("modprobe dm-thin-pool; wipefs -qa {NVME}; vgcreate -q group {NVME} >&2
                          lvcreate -qy {unchecked} -T -L 1G -V {SIZE_MIB}M -n volume group/pool >&2
                          echo /dev/dm-$(( $(stat -Lc 0x%T /dev/mapper/group-volume) ))");
        Self::new(&volume, [format!("vgremove -qf {unchecked} group; wipefs -qa {NVME}")])
    }

    pub(crate) fn encrypted() -> Self {
        let key = "0123456789abcdef".repeat(2) + &"fedcba9876543210".repeat(2);
        Self::mapper(&format!("crypt aes-xts-plain64 {key} 0 {NVME} 20480"), "")
    }

    pub(crate) fn mirror() -> Self {
        let mut members = Self::partition(1);
        sh!(
            "mdadm --create /dev/md0 -q --run --assume-clean --bitmap=none -l1 -n2 {NVME}p1 {NVME}p2"
        );
        members.path = "/dev/md0".into();
        members._undo.insert(0, Undo("mdadm -q --stop /dev/md0".into()));
        members
    }

    /// A loop device on a file, which is grown to a filesystem's size.
    pub(crate) fn looped(file: &str, options: &str) -> Self {
        let path = sh!("truncate -s {SIZE_MIB}M {file}; losetup -f --show {options} {file}");
        Self::new(&path, [format!("losetup -d {path}")])
    }

    /// A disk in memory, with each `name=value` of `settings` given to null_blk.
    pub(crate) fn null(settings: &str) -> Self {
        let directory = unique("/sys/kernel/config/nullb/null");
        load_null_blk();
        sh!("mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
             mkdir {directory}; cd {directory}
             for set in size={SIZE_MIB} memory_backed=1 {settings} power=1; do
                 echo ${{set#*=}} > ${{set%=*}}
             done");
        let path = directory.replace("/sys/kernel/config/nullb", "/dev");
        Self::new(&path, [format!("rmdir {directory}")])
    }

    /// An emulated disk is often done before the thread that submits to it is. This one is not.
    pub(crate) fn slow() -> Self {
        Self::null("irqmode=2 completion_nsec=10000000")
    }

    /// The kernel's name for it.
    pub(crate) fn name(&self) -> &str {
        self.path.trim_start_matches("/dev/")
    }

    /// Changes a setting of its queue until the result is dropped.
    pub(crate) fn set(&self, setting: &str, value: &str) -> Undo {
        let path = format!("/sys/class/block/{}/queue/{setting}", self.name());
        let old = fs::read_to_string(&path).unwrap();
        let old = old.split(['[', ']']).nth(1).unwrap_or(old.trim());
        fs::write(&path, value).unwrap();
        Undo(format!("echo {old} > {path}"))
    }

    pub(crate) fn format(self, kind: &str) -> Mount {
        self.format_with(kind, "", "")
    }

    pub(crate) fn format_with(self, kind: &str, mkfs_options: &str, mount_options: &str) -> Mount {
        let device = &self.path;
        let size = SIZE_MIB - 8;
        let mkfs = match kind {
            "xfs" => format!("-fK -d size={size}m {device}"),
            "f2fs" => format!("-f -t 0 {device} {}", size << 11),
            "btrfs" => format!("-fK -b {size}m {device}"),
            _ => format!("-F -b 4096 -N 1000 -E lazy_itable_init=0,nodiscard {device} {size}m"),
        };
        sh!("mkfs.{kind} -q {mkfs_options} {mkfs}");
        self.mount(kind, mount_options)
    }

    pub(crate) fn mount(self, kind: &str, options: &str) -> Mount {
        let path = unique("/mnt/fs");
        sh!("mkdir {path}; mount -t {kind} -o noatime,{options} {} {path}", self.path);
        let undo = Undo(format!("! mountpoint -q {path} || umount {path}"));
        Mount { path, _undo: undo, device: self }
    }
}

/// The bytes read and written so far, by the kernel's own count.
pub(crate) fn traffic(device: &str) -> (u64, u64) {
    let stat = fs::read_to_string(format!("/sys/class/block/{device}/stat")).unwrap();
    let bytes = |index| stat.split_whitespace().nth(index).unwrap().parse::<u64>().unwrap() * 512;
    (bytes(2), bytes(6))
}

/// An overlay whose layers are on a [`Mount`].
pub(crate) struct Overlay {
    pub merged: String,
    _undo: Undo,
}

impl Mount {
    /// Mounts an overlay over the directory `lower`, which is made if it is missing.
    pub(crate) fn overlay(&self) -> Overlay {
        let merged = format!("{}/merged", self.path);
        sh!(
            "cd {}; mkdir -p lower upper work merged
             mount -t overlay -o noatime,lowerdir=lower,upperdir=upper,workdir=work overlay merged",
            self.path
        );
        Overlay { _undo: Undo(format!("umount {merged}")), merged }
    }
}
