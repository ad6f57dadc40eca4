//! Resolving a path as the process that wrote it would.
//!
//! The walk is done here, a component at a time, because the kernel would take `/proc/self` for the
//! server, and would wait for the server itself on a path into its own tree.

use iotracer_capture::path_to;
use iotracer_common::tree::{limits::PATH_BYTES, names};
use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, openat, readlink, readlinkat},
    sys::{
        stat::Mode,
        statfs::{PROC_SUPER_MAGIC, fstatfs},
    },
};
use std::{
    fs, mem,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStringExt, fs::MetadataExt},
    },
};

/// The kernel's own limit.
const MAX_SYMLINKS: u32 = 40;
const PROC_ROOT_INODE: u64 = 1;

/// A thread's view of the filesystems.
pub(super) struct Writer {
    /// Its directory in the server's `/proc`.
    process: String,
    root: Found,
    /// The device number of the server's own tree.
    own_device: u64,
}

/// A file, opened with `O_PATH`.
pub(super) struct Found {
    pub file: OwnedFd,
    pub device: u64,
    pub inode: u64,
    /// The `S_IFMT` bits.
    pub kind: u32,
    mount: u64,
}

impl Found {
    fn open(directory: BorrowedFd<'_>, name: &[u8], flags: OFlag) -> nix::Result<Self> {
        let flags = flags | OFlag::O_PATH | OFlag::O_CLOEXEC;
        let file = openat(directory, name, flags, Mode::empty())?;
        let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
        let wanted = libc::STATX_TYPE | libc::STATX_INO | libc::STATX_MNT_ID;
        // SAFETY: The structure is all integers, and the call gets a valid one to fill in.
        let status = unsafe {
            let mut status: libc::statx = mem::zeroed();
            Errno::result(libc::statx(file.as_raw_fd(), c"".as_ptr(), flags, wanted, &mut status))?;
            status
        };
        Ok(Self {
            file,
            device: libc::makedev(status.stx_dev_major, status.stx_dev_minor),
            inode: status.stx_ino,
            kind: u32::from(status.stx_mode) & libc::S_IFMT,
            mount: status.stx_mnt_id,
        })
    }

    fn is_in_procfs(&self) -> bool {
        fstatfs(&self.file).is_ok_and(|filesystem| filesystem.filesystem_type() == PROC_SUPER_MAGIC)
    }
}

impl Writer {
    /// A thread that the server's PID namespace lacks has the id 0, and gets the server's view.
    pub(super) fn new(thread: u32, own_device: u64) -> nix::Result<Self> {
        let process = if thread == 0 { "/proc/self".into() } else { format!("/proc/{thread}") };
        let root = Found::open(AT_FDCWD, format!("{process}/root").as_bytes(), OFlag::empty())?;
        Ok(Self { process, root, own_device })
    }

    fn start_of(&self, path: &[u8]) -> nix::Result<Found> {
        let place = if path.starts_with(b"/") { "root" } else { "cwd" };
        Found::open(AT_FDCWD, format!("{}/{place}", self.process).as_bytes(), OFlag::empty())
    }

    /// Follows symbolic links. Fails with `EINVAL` for a path into the server's own tree.
    pub(super) fn resolve(&self, path: &[u8]) -> nix::Result<Found> {
        let mut at = self.start_of(path)?;
        let (mut rest, mut links) = (components(path), 0);
        while let Some(name) = rest.pop() {
            if at.device == self.own_device {
                return Err(Errno::EINVAL);
            }
            if name == b".." && (at.mount, at.inode) == (self.root.mount, self.root.inode) {
                continue;
            }
            let next = Found::open(at.file.as_fd(), &name, OFlag::O_NOFOLLOW)?;
            if next.kind != libc::S_IFLNK {
                at = next;
                continue;
            }
            links += 1;
            if links > MAX_SYMLINKS {
                return Err(Errno::ELOOP);
            }
            let target = match (&name[..], next.is_in_procfs()) {
                // A process's own links there lead to a file, whatever their text says.
                (_, true) if at.inode != PROC_ROOT_INODE => {
                    at = Found::open(at.file.as_fd(), &name, OFlag::empty())?;
                    continue;
                }
                (b"self", true) => self.id("NStgid:", &at)?.into_bytes(),
                (b"thread-self", true) => {
                    format!("{}/task/{}", self.id("NStgid:", &at)?, self.id("NSpid:", &at)?).into()
                }
                _ => readlinkat(&next.file, "")?.into_vec(),
            };
            if target.starts_with(b"/") {
                at = self.start_of(&target)?;
            }
            rest.extend(components(&target));
        }
        Ok(at)
    }

    /// One of the writer's ids in the procfs at `root`: the server's, or else the writer's own.
    fn id(&self, key: &str, root: &Found) -> nix::Result<String> {
        let status = fs::read(format!("{}/status", self.process)).map_err(|_| Errno::ENOENT)?;
        let status = String::from_utf8_lossy(&status);
        let line = status.lines().rev().find_map(|line| line.strip_prefix(key));
        let mut ids = line.unwrap_or_default().split_whitespace();
        let is_servers = fs::metadata("/proc").is_ok_and(|proc| proc.dev() == root.device);
        if is_servers { ids.next() } else { ids.last() }.map(str::to_owned).ok_or(Errno::ENOENT)
    }

    /// The absolute path from the writer's root.
    pub(super) fn absolute(&self, found: &Found) -> nix::Result<Vec<u8>> {
        let [root, path] = [&self.root, found].map(|found| readlink(&path_to(found.file.as_fd())));
        let (root, path) = (root?.into_vec(), path?.into_vec());
        let path = match path.strip_prefix(&root[..]) {
            Some([]) => b"/".to_vec(),
            Some(inside @ [b'/', ..]) => inside.to_vec(),
            _ => path,
        };
        if path.len() > PATH_BYTES { Err(Errno::ENAMETOOLONG) } else { Ok(path) }
    }

    /// Makes a path absolute without looking at any file.
    pub(super) fn absolute_by_text(&self, path: &[u8]) -> nix::Result<Vec<u8>> {
        Ok(join(self.absolute(&self.start_of(path)?)?, path))
    }

    /// Makes a path absolute whose directory exists.
    pub(super) fn absolute_by_directory(&self, path: &[u8]) -> nix::Result<Vec<u8>> {
        let (directory, name) = names::split_last(path);
        Ok(join(self.absolute(&self.resolve(directory)?)?, name))
    }
}

/// The last first. A slash at the end stands for `.`, which only a directory has.
fn components(path: &[u8]) -> Vec<Vec<u8>> {
    let last = path.ends_with(b"/").then_some(&b"."[..]);
    let names = path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    last.into_iter().chain(names).map(<[u8]>::to_vec).collect()
}

fn join(directory: Vec<u8>, name: &[u8]) -> Vec<u8> {
    let mut path = [&directory, &b"/"[..], name].concat();
    let length = names::normalize(&mut path);
    path.truncate(length);
    path
}
