//! Opening what another process has mapped, and the files with its debug information.
//!
//! The paths are anybody's, and this runs as root. So they cannot leave their root directory, and
//! nothing but a regular file is ever opened for reading.

use super::address_spaces::Mapping;
use iotracer_capture::{monotonic_ns, open_path, path_to};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use std::{
    fs::{File, Metadata},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// A process's root directory.
pub(super) fn root_of(pid: u32) -> Option<File> {
    open_path(format!("/proc/{pid}/root").as_ref()).ok()
}

fn reopen(path: &File) -> Option<File> {
    let open = |flags| File::options().read(true).custom_flags(flags).open(path_to(path.as_fd()));
    path.metadata().ok().filter(Metadata::is_file)?;
    // Only root and the owner may leave the access time alone.
    open(libc::O_NOATIME).or_else(|_| open(0)).ok()
}

/// The root directories in which a process's paths may mean what they mean to it.
pub(super) struct Roots(pub Vec<File>);

impl Roots {
    /// The regular files that have a path.
    pub(super) fn open(&self, path: PathBuf) -> impl Iterator<Item = File> {
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
        let how = how.resolve(ResolveFlag::RESOLVE_IN_ROOT);
        self.0.iter().filter_map(move |root| reopen(&openat2(root, &path, how).ok()?.into()))
    }

    /// The file of one of a process's mappings.
    pub(super) fn open_mapped(&self, pid: u32, mapping: &Mapping) -> Option<File> {
        let region = &mapping.region;
        let link = format!(
            "/proc/{pid}/map_files/{:x}-{:x}",
            region.addresses.start, region.addresses.end
        );
        // Overlayfs may put a layer's number in the high bits.
        let has_inode = |it: &Metadata| it.ino() as u32 == region.inode as u32;
        let direct = open_path(link.as_ref()).ok().and_then(|path| reopen(&path));
        direct.filter(|file| file.metadata().is_ok_and(|it| has_inode(&it))).or_else(|| {
            let is_it = |it: Metadata| has_inode(&it) && !has_changed_since(&it, mapping.time_ns);
            self.open(region.path.clone()).find(|file| file.metadata().is_ok_and(is_it))
        })
    }

    /// What may be the debug files of the binary at `path`, by its build id and its debug link.
    pub(super) fn debug_files(
        &self,
        path: &Path,
        build_id: Option<&[u8]>,
        link: Option<&Path>,
    ) -> impl Iterator<Item = File> {
        let mut paths = Vec::new();
        if let Some([first, rest @ ..]) = build_id {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            paths.push(format!("{DEBUG_DIRECTORY}/.build-id/{first:02x}/{rest}.debug").into());
        }
        if let Some((directory, link)) = path.parent().zip(link) {
            let mirror =
                Path::new(DEBUG_DIRECTORY).iter().chain(directory.iter().skip(1)).collect();
            paths.extend(
                [directory.into(), directory.join(".debug"), mirror]
                    .map(|it: PathBuf| it.join(link)),
            );
        }
        paths.into_iter().flat_map(|path| self.open(path))
    }
}

/// A program that is built again often gets the inode number that it has had.
fn has_changed_since(file: &Metadata, time_ns: u64) -> bool {
    let changed = Duration::new(file.ctime().try_into().unwrap_or(0), file.ctime_nsec() as u32);
    let since = Duration::from_nanos(monotonic_ns().saturating_sub(time_ns));
    (SystemTime::UNIX_EPOCH + changed).elapsed().is_ok_and(|age| age < since)
}
