//! What cannot be seen of a file or a filesystem, as far as that can be known beforehand.

use crate::mounts::Mount;
use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::Path,
};

// The inode flags of `FS_IOC_GETFLAGS`, from `linux/fs.h`.
const FS_COMPR_FL: libc::c_long = 0x4;
const FS_ENCRYPT_FL: libc::c_long = 0x800;
const FS_JOURNAL_DATA_FL: libc::c_long = 0x4000;

const ENCRYPTED: &str = "it is encrypted (fscrypt), so its writes at the block level go unseen";
const COMPRESSED: &str = "its data may be compressed, and compressed block writes show no file";
const JOURNALLED: &str =
    "its data goes through the journal (data=journal), so some of its block writes go unseen";
const PARITY: &str = "btrfs keeps it on RAID 5 or 6, so its block writes may go unseen";
const DAX: &str = "it is on a DAX mount, where there is no block I/O";
const SHARED_BIOS: &str = "f2fs puts several files in one bio, which is then charged to the first";

const LOG_OF_COMPRESSED: &str = "its data may be compressed, and a log lacks compressed block I/O";
const LOG_OF_METACOPY: &str =
    "its overlay has metacopy, so a log may have the bios of only one of its layers";

/// What will be missing from the log of the file at `path`.
pub fn of_log(path: &Path) -> Vec<&'static str> {
    let (mount, flags) = examine(path);
    let is_packed = matches!(&*mount.kind, "squashfs" | "erofs");
    let spots = find(&mount, flags).into_iter();
    spots
        .map(|spot| if spot == COMPRESSED { LOG_OF_COMPRESSED } else { spot })
        .chain(is_packed.then_some(LOG_OF_COMPRESSED))
        .chain(mount.has_option("metacopy=on").then_some(LOG_OF_METACOPY))
        .collect()
}

/// What will be missing from a recording of the file or directory at `path`.
pub(crate) fn of_recorded(path: &Path) -> Vec<&'static str> {
    let (mount, flags) = examine(path);
    find(&mount, flags)
}

/// Likewise for all of a mount, which is not looked into.
pub(crate) fn of_mount(mount: &Mount) -> Vec<&'static str> {
    find(mount, 0)
}

/// The mount that a file is in, and its inode's flags.
fn examine(path: &Path) -> (Mount, libc::c_long) {
    // Without O_NONBLOCK, this would wait for the holder of a lease.
    let Ok(file) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) else {
        return Default::default();
    };
    let mut flags: libc::c_long = 0;
    // SAFETY: The ioctl writes at most a `long`. Where it fails, no flag is set.
    unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &raw mut flags) };
    let mounts = Mount::all_of(Path::new("/proc/self")).unwrap_or_default();
    (Mount::holding(&mounts, &file).cloned().unwrap_or_default(), flags)
}

fn find(mount: &Mount, flags: libc::c_long) -> Vec<&'static str> {
    let may_compress = matches!(&*mount.kind, "btrfs" | "f2fs");
    [
        (flags & FS_ENCRYPT_FL != 0, ENCRYPTED),
        (may_compress && (flags & FS_COMPR_FL != 0 || mount.has_option("compress")), COMPRESSED),
        (flags & FS_JOURNAL_DATA_FL != 0 || journals_data(mount), JOURNALLED),
        (has_parity(mount), PARITY),
        (mount.has_option("dax=always"), DAX),
        (mount.kind == "f2fs", SHARED_BIOS),
    ]
    .into_iter()
    .filter_map(|(applies, text)| applies.then_some(text))
    .collect()
}

/// The mount table leaves out options that are the superblock's defaults; ext4's own list has all.
fn journals_data(mount: &Mount) -> bool {
    let all = || fs::read_to_string(format!("/proc/fs/ext4/{}/options", mount.source_name()?)).ok();
    mount.has_option("data=journal") || all().is_some_and(|all| all.contains("data=journal"))
}

fn has_parity(mount: &Mount) -> bool {
    mount.btrfs_directory().is_some_and(|filesystem| {
        ["raid5", "raid6"]
            .iter()
            .any(|level| filesystem.join("allocation/data").join(level).exists())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mounts::tests::table;

    #[test]
    fn a_mounts_type_and_options_give_its_blind_spots() {
        let mounts = table(
            "1 0 8:1 / /a rw - f2fs a rw
             2 0 0:9 / /b rw - btrfs b rw,compress=zstd:3
             3 0 8:3 / /c rw - xfs c rw,dax=always
             4 0 8:4 / /d rw - ext4 d rw,data=ordered",
        );
        let spots: Vec<_> = mounts.iter().map(of_mount).collect();
        assert_eq!(spots, [&[SHARED_BIOS][..], &[COMPRESSED], &[DAX], &[]]);
    }
}
