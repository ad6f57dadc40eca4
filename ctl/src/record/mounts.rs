//! The mount table: from a path inside a filesystem to an absolute one.

use iotracer_common::escape::unescape;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::{
        fd::AsFd,
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

/// The filesystems that keep no data of their own, or can hang when they are looked into.
const UNSAFE_TO_SEARCH: [&str; 8] =
    ["autofs", "afs", "ceph", "cifs", "fuse", "lustre", "nfs", "smb"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mount {
    /// The kernel's number of the superblock's device.
    pub device: u32,
    /// The directory of the filesystem that is mounted.
    root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
}

pub(super) struct Mounts {
    table: File,
    /// The present mounts, and after them former ones, which late records may still be about.
    known: Vec<Mount>,
    present: usize,
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let (major, minor) = str::from_utf8(fields.nth(2)?).ok()?.split_once(':')?;
        let mut path = || Some(OsString::from_vec(unescape(fields.next()?).collect()).into());
        let (root, point) = (path()?, path()?);
        let kind = fields.skip_while(|&field| field != b"-").nth(1)?;
        Some(Self {
            device: major.parse::<u32>().ok()? << 20 | minor.parse::<u32>().ok()?,
            root,
            point,
            kind: String::from_utf8_lossy(kind).into_owned(),
        })
    }

    fn all_of(process: &str) -> io::Result<Vec<Self>> {
        let table = fs::read(format!("/proc/{process}/mountinfo"))?;
        Ok(table.split(|&byte| byte == b'\n').filter_map(Self::parse).collect())
    }

    pub(super) fn is_safe_to_search(&self) -> bool {
        !UNSAFE_TO_SEARCH.iter().any(|kind| self.kind.starts_with(kind))
    }
}

/// The absolute path through the best of the mounts that show `inside`: one that leads below a
/// `preferred` path, and else the first.
fn through(mounts: &[Mount], device: u32, inside: &Path, preferred: &[PathBuf]) -> Option<PathBuf> {
    let paths = mounts.iter().filter(|mount| mount.device == device).filter_map(|mount| {
        Some(mount.point.iter().chain(inside.strip_prefix(&mount.root).ok()?).collect::<PathBuf>())
    });
    paths.min_by_key(|path| !preferred.iter().any(|root| path.starts_with(root)))
}

impl Mounts {
    pub(super) fn new() -> io::Result<Self> {
        let (table, known) = (File::open("/proc/self/mountinfo")?, Mount::all_of("self")?);
        Ok(Self { table, present: known.len(), known })
    }

    pub(super) fn present(&self) -> &[Mount] {
        &self.known[..self.present]
    }

    /// Reads the table again if it has changed, and returns the mounts that are new.
    pub(super) fn refresh(&mut self) -> Vec<Mount> {
        let mut change = [PollFd::new(self.table.as_fd(), PollFlags::POLLPRI)];
        if poll(&mut change, PollTimeout::ZERO) != Ok(1) {
            return Vec::new();
        }
        let Ok(mut now) = Mount::all_of("self") else { return Vec::new() };
        let new = now.iter().filter(|mount| !self.present().contains(mount)).cloned().collect();
        let is_replaced = |old: &Mount| now.iter().any(|mount| mount.device == old.device);
        let former: Vec<_> =
            self.known.drain(..).filter(|old| !is_replaced(old)).take(1024).collect();
        self.present = now.len();
        now.extend(former);
        self.known = now;
        new
    }

    /// A path that no mount here shows is given as process `pid` sees it, or else as it is.
    pub(super) fn absolute(
        &self,
        device: u32,
        inside: &[u8],
        pid: u32,
        preferred: &[PathBuf],
    ) -> Vec<u8> {
        let inside =
            Path::new(std::ffi::OsStr::from_bytes(if inside.is_empty() { b"/" } else { inside }));
        let of = |process: &str| through(&Mount::all_of(process).ok()?, device, inside, preferred);
        let path = through(&self.known, device, inside, preferred)
            .or_else(|| of("self"))
            .or_else(|| of(&pid.to_string()));
        path.unwrap_or_else(|| inside.into()).into_os_string().into_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_goes_through_the_mount_that_was_asked_for() {
        let mounts = [
            &b"1 0 254:0 / /disk rw shared:1 - ext4 /dev/vda rw"[..],
            b"2 1 254:0 /a\\040b /srv/db rw - ext4 /dev/vda rw",
        ];
        let mounts = mounts.map(|line| Mount::parse(line).unwrap());
        let path = |inside, preferred: &str| {
            through(&mounts, 254 << 20, Path::new(inside), &[preferred.into()])
        };
        assert_eq!(path("/a b/f", "/srv").unwrap(), Path::new("/srv/db/f"));
        assert_eq!(path("/a b/f", "/other").unwrap(), Path::new("/disk/a b/f"));
        assert_eq!(path("/a bc", "/srv").unwrap(), Path::new("/disk/a bc"));
        assert_eq!(through(&mounts, 1, Path::new("/f"), &[]), None);
    }
}
