//! The mount table.
//!
//! The procfs crate cannot stand in for [`Mount::parse`]. It reads the table as UTF-8, so one mount
//! point with other bytes anywhere on the machine fails all of it, and it leaves `\040` and the
//! other escapes in paths.

use iotracer_common::{abi::DevT, escape::unescape};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::ffi::OsStringExt,
    },
    path::{Path, PathBuf},
};

/// The filesystems that are interfaces of the kernel's, and hold no data.
const PSEUDO: [&str; 19] = [
    "autofs",
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "devpts",
    "efivarfs",
    "fusectl",
    "mqueue",
    "nsfs",
    "proc",
    "pstore",
    "rpc_pipefs",
    "securityfs",
    "selinuxfs",
    "sysfs",
    "tracefs",
];
/// How many mounts are remembered after they have gone.
const MAX_FORMER: usize = 1024;

/// One line of `/proc/PID/mountinfo`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mount {
    id: u64,
    parent: u64,
    /// The superblock's device.
    pub device: DevT,
    /// The directory of the filesystem that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    /// The filesystem's type, without a FUSE server's own.
    pub kind: String,
    pub source: PathBuf,
    /// The superblock's options.
    options: String,
}

/// This process's mount table, as it changes.
pub(crate) struct Mounts {
    table: File,
    /// The present mounts, and after them former ones, which late records may still be about.
    known: Vec<Mount>,
    present: usize,
}

impl Mount {
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        fn text(field: Option<&[u8]>) -> Option<String> {
            Some(String::from_utf8_lossy(field?).into_owned())
        }
        fn path(field: Option<&[u8]>) -> Option<PathBuf> {
            Some(OsString::from_vec(unescape(field?).collect()).into())
        }
        let mut fields = line.split(|&byte| byte == b' ');
        let (id, parent) = (text(fields.next())?.parse().ok()?, text(fields.next())?.parse().ok()?);
        let device = parse_device(&text(fields.next())?)?;
        let (root, point) = (path(fields.next())?, path(fields.next())?);
        let mut fields = fields.skip_while(|&field| field != b"-").skip(1);
        let kind = text(fields.next())?.split('.').next()?.to_owned();
        let (source, options) = (path(fields.next())?, text(fields.next())?);
        Some(Self { id, parent, device, root, point, kind, source, options })
    }

    /// The mounts that a process sees, given its directory in `/proc`.
    pub(crate) fn all_of(process: &Path) -> io::Result<Vec<Self>> {
        let table = fs::read(process.join("mountinfo"))?;
        Ok(table.split(|&byte| byte == b'\n').filter_map(Self::parse).collect())
    }

    /// The one of `mounts` that an open file is in.
    pub(crate) fn holding<'a>(mounts: &'a [Self], file: &File) -> Option<&'a Self> {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
        let id: u64 =
            info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim().parse().ok()?;
        mounts.iter().find(|mount| mount.id == id)
    }

    /// The ones of `mounts` that a lookup of `path` passes through, the one that it ends in last.
    pub(crate) fn along<'a>(mounts: &'a [Self], path: &Path) -> Vec<&'a Self> {
        let above: Vec<_> = mounts.iter().filter(|mount| path.starts_with(&mount.point)).collect();
        let is_top = |mount: &&Self| above.iter().all(|m| m.id != mount.parent || m.id == mount.id);
        let first = |mounts: &mut dyn Iterator<Item = &'a Self>| {
            mounts.min_by_key(|mount| mount.point.as_os_str().len())
        };
        let next = |last: &&'a Self| {
            first(&mut above.iter().copied().filter(|m| m.parent == last.id && m.id != last.id))
        };
        std::iter::successors(first(&mut above.iter().copied().filter(is_top)), next).collect()
    }

    /// The absolute form of a path in the filesystem of `device`, if this mount shows it.
    pub(crate) fn path_to(&self, device: DevT, inside: &Path) -> Option<PathBuf> {
        let rest = (self.device == device).then(|| inside.strip_prefix(&self.root).ok())??;
        Some(self.point.iter().chain(rest).collect())
    }

    pub(crate) fn holds_data(&self) -> bool {
        !PSEUDO.contains(&&*self.kind)
    }

    pub(crate) fn has_option(&self, start: &str) -> bool {
        self.options.split(',').any(|option| option.starts_with(start))
    }

    /// The kernel's name for the block device that was mounted.
    pub(crate) fn source_name(&self) -> Option<String> {
        let device = self.source.starts_with("/dev").then(|| self.source.canonicalize().ok())??;
        Some(device.file_name()?.to_string_lossy().into_owned())
    }

    /// The directory in sysfs of the btrfs that is mounted.
    pub(crate) fn btrfs_directory(&self) -> Option<PathBuf> {
        let name = (self.kind == "btrfs").then(|| self.source_name())??;
        let mut all = fs::read_dir("/sys/fs/btrfs").ok()?.flatten().map(|entry| entry.path());
        all.find(|filesystem| filesystem.join("devices").join(&name).exists())
    }
}

/// Parses `MAJOR:MINOR`.
pub(crate) fn parse_device(text: &str) -> Option<DevT> {
    let (major, minor) = text.trim().split_once(':')?;
    Some(DevT::new(major.parse().ok()?, minor.parse().ok()?))
}

/// Whether a table in `/proc`, of mounts or of swap areas, has changed since this was last asked.
pub(crate) fn has_changed(table: &File) -> bool {
    poll(&mut [PollFd::new(table.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) == Ok(1)
}

impl Mounts {
    pub(crate) fn new() -> io::Result<Self> {
        let table = File::open("/proc/self/mountinfo")?;
        let known = Mount::all_of(Path::new("/proc/self"))?;
        Ok(Self { table, present: known.len(), known })
    }

    pub(crate) fn present(&self) -> &[Mount] {
        &self.known[..self.present]
    }

    /// The present ones, and then those that have gone.
    pub(crate) fn known(&self) -> &[Mount] {
        &self.known
    }

    /// Whether something has been mounted or unmounted since this was last asked.
    pub(crate) fn has_changed(&self) -> bool {
        has_changed(&self.table)
    }

    pub(crate) fn reload(&mut self) -> io::Result<()> {
        let mut now = Mount::all_of(Path::new("/proc/self"))?;
        let is_replaced = |old: &Mount| now.iter().any(|mount| mount.device == old.device);
        let former: Vec<_> =
            self.known.drain(..).filter(|old| !is_replaced(old)).take(MAX_FORMER).collect();
        self.present = now.len();
        now.extend(former);
        self.known = now;
        Ok(())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn table(lines: &str) -> Vec<Mount> {
        lines.lines().map(|line| Mount::parse(line.trim().as_bytes()).unwrap()).collect()
    }

    #[test]
    fn a_line_is_unescaped_and_a_fuse_subtype_dropped() {
        let mount =
            &table(r"2 1 0:44 /a\040b /srv/d\011b rw shared:1 - fuse.sshfs me@far: rw,x=1")[0];
        assert_eq!((mount.device, &*mount.kind), (DevT(44), "fuse"));
        assert_eq!(mount.path_to(DevT(44), Path::new("/a b/f")).unwrap(), Path::new("/srv/d\tb/f"));
        assert_eq!(
            (
                mount.path_to(DevT(44), Path::new("/a bc")),
                mount.path_to(DevT(1), Path::new("/a b"))
            ),
            (None, None)
        );
        assert!(mount.has_option("x=") && !mount.has_option("shared"));
    }

    #[test]
    fn a_mount_point_can_have_any_bytes() {
        let process = tempfile::tempdir().unwrap();
        let lines = b"1 0 8:1 / /a\\040b rw - ext4 a rw\n\
                      2 1 8:2 / /c\\012d\\134 rw - ext4 b rw\n\
                      3 1 259:3 /\xfe /caf\xe9 rw - xfs  rw\n";
        fs::write(process.path().join("mountinfo"), lines).unwrap();
        let mounts = Mount::all_of(process.path()).unwrap();
        let points: Vec<_> =
            mounts.iter().map(|m| m.point.as_os_str().as_encoded_bytes()).collect();
        assert_eq!(points, [&b"/a b"[..], b"/c\nd\\", b"/caf\xe9"]);
        assert_eq!(mounts[2].root.as_os_str().as_encoded_bytes(), b"/\xfe");
        assert_eq!((mounts[2].device, &*mounts[2].source), (DevT::new(259, 3), Path::new("")));
    }

    #[test]
    fn a_lookup_passes_no_mount_that_is_covered() {
        let mounts = table(
            "1 0 8:1 / / rw - ext4 a rw
             2 1 8:2 / /data/db rw - ext4 b rw
             3 1 8:3 / /data rw - ext4 c rw
             4 3 8:4 / /data rw - ext4 d rw
             5 4 8:5 / /data/log rw - ext4 e rw",
        );
        let ids =
            |path| Mount::along(&mounts, Path::new(path)).iter().map(|m| m.id).collect::<Vec<_>>();
        assert_eq!(
            [ids("/data/db/f"), ids("/data/log"), ids("/datum")],
            [&[1, 3, 4][..], &[1, 3, 4, 5], &[1]]
        );
    }
}
