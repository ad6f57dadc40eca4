//! Between the ids of cgroups and their paths.

use crate::mounts::Mount;
use anyhow::{Context, Result, ensure};
use iotracer_capture::path_to;
use iotracer_common::hooks::cgroups::MAX_DEPTH;
use iotracer_display::units::display_path;
use std::{
    fs::{self, File},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

/// A cgroup, as the hierarchy's mount point and its path in that.
pub(crate) type Cgroup = (PathBuf, PathBuf);

fn hierarchy(mounts: &[Mount]) -> Option<&Path> {
    mounts.iter().find(|mount| mount.kind == "cgroup2").map(|mount| &*mount.point)
}

/// The id of a cgroup, given its path as `/proc/PID/cgroup` has it, or its directory.
pub fn cgroup_id(path: &Path) -> Result<u64> {
    let find = || {
        let mounts = Mount::all_of(Path::new("/proc/self"))?;
        id_in(hierarchy(&mounts).context("cgroup v2 is not mounted")?, path)
    };
    find().with_context(|| format!("cannot record the cgroup {}", display_path(path)))
}

fn id_in(top: &Path, path: &Path) -> Result<u64> {
    let inside = [top, "0::".as_ref(), "/".as_ref()]
        .iter()
        .find_map(|it| path.strip_prefix(it).ok())
        .unwrap_or(path);
    let (top, directory) =
        (top.canonicalize()?, top.join(inside).canonicalize().context("there is none")?);
    let metadata = directory.metadata()?;
    let depth = directory
        .strip_prefix(&top)
        .ok()
        .filter(|_| metadata.is_dir())
        .context("that is no cgroup")?;
    ensure!(depth.iter().count() < MAX_DEPTH as usize, "it is {MAX_DEPTH} or more levels deep");
    Ok(metadata.ino())
}

/// A cgroup's id is its directory's file handle.
pub(crate) fn find(mounts: &[Mount], id: u64) -> Option<Cgroup> {
    const FILEID_KERNFS: u32 = 0xfe;
    #[repr(C)]
    struct Handle(u32, u32, u64);

    let top = hierarchy(mounts)?;
    let (root, handle) = (File::open(top).ok()?, Handle(8, FILEID_KERNFS, id));
    let flags = libc::O_PATH | libc::O_CLOEXEC;
    // SAFETY: `Handle` is a `struct file_handle` followed by the 8 bytes that it declares, and the
    // call only reads it.
    let fd = unsafe {
        libc::syscall(libc::SYS_open_by_handle_at, root.as_raw_fd(), &raw const handle, flags)
    };
    // SAFETY: The call has just opened this descriptor, and nothing else owns it.
    let directory = (fd >= 0).then(|| unsafe { File::from_raw_fd(fd as i32) });
    let path = fs::read_link(path_to(directory?.as_fd())).ok()?;
    Some((top.into(), Path::new("/").join(path.strip_prefix(top).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_may_be_spelled_in_each_usual_way() {
        let top = tempfile::tempdir().unwrap();
        let directory = top.path().join("a/b");
        fs::create_dir_all(&directory)
            .and_then(|()| fs::write(directory.join("io.max"), ""))
            .unwrap();
        for path in ["/a/b", "a/b/", "0::/a/b", directory.to_str().unwrap()] {
            assert_eq!(
                id_in(top.path(), path.as_ref()).unwrap(),
                directory.metadata().unwrap().ino()
            );
        }
        for (path, cause) in [
            ("/c", "there is none"),
            ("/a/b/io.max", "that is no cgroup"),
            ("/..", "that is no cgroup"),
        ] {
            assert_eq!(id_in(top.path(), path.as_ref()).unwrap_err().to_string(), cause);
        }
    }
}
