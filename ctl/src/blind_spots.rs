//! Files whose block I/O cannot all be attributed, because the kernel puts other pages in its bios.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::Path,
};

// The inode flags of `FS_IOC_GETFLAGS`, from `linux/fs.h`.
const FS_COMPR_FL: libc::c_long = 0x4;
const FS_ENCRYPT_FL: libc::c_long = 0x800;
const FS_JOURNAL_DATA_FL: libc::c_long = 0x4000;

nix::ioctl_read!(get_flags, b'f', 1, libc::c_long);

const ENCRYPTED: &str = "it is encrypted (fscrypt), so its writes at the block level go unseen";
const COMPRESSED: &str = "its data may be compressed, and compressed block I/O goes unseen";
const JOURNALLED: &str =
    "its data goes through the journal (data=journal), so some of its block writes go unseen";
const PARITY: &str = "btrfs keeps it on RAID 5 or 6, so its block writes may go unseen";
const DAX: &str = "it is on a DAX mount, where there is no block I/O";

/// What will be missing from the BLK level of the file or directory at `path`.
pub(crate) fn of(path: &Path) -> Vec<&'static str> {
    // Without O_NONBLOCK, this would wait for the holder of a lease.
    let Ok(file) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) else {
        return Vec::new();
    };
    let mut flags = 0;
    // SAFETY: The ioctl writes at most a `long`. Where it fails, no flag is set.
    let _ = unsafe { get_flags(file.as_raw_fd(), &raw mut flags) };
    let mount = Mount::of(&file).unwrap_or_default();
    let has_option = |name: &str| mount.options.split(',').any(|option| option.starts_with(name));
    [
        (flags & FS_ENCRYPT_FL != 0, ENCRYPTED),
        (mount.kind == "btrfs" && (flags & FS_COMPR_FL != 0 || has_option("compress")), COMPRESSED),
        (flags & FS_JOURNAL_DATA_FL != 0 || mount.journals_data(), JOURNALLED),
        (mount.kind == "btrfs" && mount.has_parity(), PARITY),
        (has_option("dax=always"), DAX),
    ]
    .into_iter()
    .filter_map(|(applies, text)| applies.then_some(text))
    .collect()
}

#[derive(Default)]
struct Mount {
    kind: String,
    /// The kernel's name for the device.
    device: String,
    options: String,
}

impl Mount {
    fn of(file: &File) -> Option<Self> {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
        let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
        let mounts = fs::read("/proc/self/mountinfo").ok()?;
        let mounts = String::from_utf8_lossy(&mounts);
        let line = mounts.lines().find(|line| line.split(' ').next() == Some(id))?;
        let mut fields = line.split_once(" - ")?.1.split(' ');
        let (kind, source, options) = (fields.next()?, fields.next()?, fields.next()?);
        let device = fs::canonicalize(source).unwrap_or_default();
        Some(Self {
            kind: kind.to_owned(),
            device: device.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            options: options.to_owned(),
        })
    }

    /// The mount table leaves out options that are the superblock's defaults; this list has all.
    fn journals_data(&self) -> bool {
        let all = fs::read_to_string(format!("/proc/fs/ext4/{}/options", self.device));
        all.as_ref().unwrap_or(&self.options).contains("data=journal")
    }

    fn has_parity(&self) -> bool {
        fs::read_dir("/sys/fs/btrfs").into_iter().flatten().flatten().any(|filesystem| {
            let has = |name: &str| filesystem.path().join(name).exists();
            has(&format!("devices/{}", self.device))
                && (has("allocation/data/raid5") || has("allocation/data/raid6"))
        })
    }
}
