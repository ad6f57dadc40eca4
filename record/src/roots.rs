//! The paths that the user has named, and looking them up without hanging for good.

use crate::mounts::Mount;
use anyhow::{Context, Result, bail};
use iotracer_capture::{open_path, path_to};
use iotracer_common::abi::Magic;
use iotracer_display::{notice, units::display_path};
use nix::{
    fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{statfs::fstatfs, wait::waitpid},
    unistd::{ForkResult, fork},
};
use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

/// After so long, a notice says that a filesystem does not answer.
const LOOKUP_TIMEOUT_MS: u16 = 5000;

/// Has another process make some lookups first, and waits for it.
///
/// A lookup on a disk that hangs sleeps where no signal reaches. This process can be ended while it
/// waits, and afterwards finds all that it needs in the kernel's caches.
pub(crate) fn warm_lookups(lookups: impl FnOnce()) -> Result<()> {
    let (ended, running) = io::pipe()?;
    // SAFETY: No other thread has been started, so the child inherits no lock that is held.
    let ForkResult::Parent { child } = unsafe { fork() }? else {
        // Whoever reads this process's output must not have to wait for the child.
        for standard in 0..3 {
            let _ = nix::unistd::close(standard);
        }
        lookups();
        // SAFETY: `_exit` has no preconditions, and skips the parent's exit handlers.
        unsafe { libc::_exit(0) }
    };
    drop(running);
    if poll(
        &mut [PollFd::new(ended.as_fd(), PollFlags::POLLIN)],
        PollTimeout::from(LOOKUP_TIMEOUT_MS),
    )? == 0
    {
        notice("waiting for a filesystem that does not answer; nothing is recorded yet");
    }
    // This fails, after the wait, if whoever started this process has SIGCHLD ignored.
    let _ = waitpid(child, None);
    Ok(())
}

/// Like [`open_path`], but fails with `EAGAIN` rather than wait for a filesystem.
pub(crate) fn open_cached(path: &Path) -> io::Result<File> {
    let cached = ResolveFlag::from_bits_retain(libc::RESOLVE_CACHED);
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(cached);
    Ok(openat2(AT_FDCWD, path, how)?.into())
}

/// The path of an open file in the mount namespace that it is in.
pub(crate) fn path_of(file: &File) -> io::Result<PathBuf> {
    fs::read_link(path_to(file.as_fd()))
}

/// The directory in `/proc` of the process that a path leads through.
pub(crate) fn process_of(path: &Path) -> Option<PathBuf> {
    let pid = path.strip_prefix("/proc").ok()?.iter().next()?;
    pid.to_str()?.parse::<u32>().ok().map(|_| Path::new("/proc").join(pid))
}

/// Makes a path that the user has given absolute, if it can be recorded. One that leads into another
/// mount namespace stays below `/proc/PID`.
pub(crate) fn check_root(path: &Path) -> Result<PathBuf> {
    let check = || {
        let file = open_path(path)?;
        let kind = file.metadata()?.file_type();
        if !(kind.is_file() || kind.is_dir() || kind.is_block_device()) {
            bail!("it is not a file, a directory or a block device");
        }
        if Magic(fstatfs(&file)?.filesystem_type().0 as u32).is_pseudo() {
            bail!("it is an interface of the kernel's, and holds no data");
        }
        let (seen, given) = (path_of(&file)?, std::path::absolute(path)?);
        let leads_there = |path: &PathBuf| {
            let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
            fs::metadata(path).map(identity).ok() == file.metadata().map(identity).ok()
        };
        let Some(process) = process_of(&given) else {
            return Ok(Some(seen).filter(leads_there).unwrap_or(given));
        };
        if Mount::holding(&Mount::all_of(Path::new("/proc/self"))?, &file).is_some() {
            return Ok(seen);
        }
        let through_root = process.join("root").iter().chain(seen.iter().skip(1)).collect();
        Ok(Some(through_root).filter(leads_there).unwrap_or(given))
    };
    check().with_context(|| format!("cannot record {}", display_path(path)))
}

/// A caveat if `given` led to `root` through a symbolic link that has been changed since.
pub fn check_links(given: &Path, root: &Path) -> Option<String> {
    if std::path::absolute(given).ok()? == root || process_of(root).is_some() {
        return None;
    }
    let now = path_of(&open_cached(given).ok()?).ok().filter(|now| now != root)?;
    let [given, root, now] = [given, root, &now].map(display_path);
    Some(format!("{given} has come to lead to {now}, but {root} is what was recorded"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn a_link_is_followed_at_the_start_and_a_change_of_it_is_reported() {
        let top = tempfile::tempdir().unwrap();
        let [first, second, link] =
            ["1", "2", "link"].map(|name| top.path().canonicalize().unwrap().join(name));
        [&first, &second].into_iter().for_each(|directory| fs::create_dir(directory).unwrap());
        symlink(&first, &link).unwrap();
        assert_eq!(check_root(&link).unwrap(), first);
        assert_eq!(check_links(&link, &first), None);
        fs::remove_file(&link).unwrap();
        symlink(&second, &link).unwrap();
        assert_eq!(check_root(&link).unwrap(), second);
        assert!(
            check_links(&link, &first)
                .unwrap()
                .contains(&format!("lead to {}", display_path(&second)))
        );
    }
}
