//! User space's end of the hooks in [`iotracer_common::hooks`], whichever backend they are in.
//!
//! Attaching a backend with a [`Config`] gives two things:
//!
//! - a [`backend::Backend`], which takes the commands that say what is watched. [`ModuleHooks`] is
//!   the kernel module's; the eBPF one is in `iotracer-bpf`;
//! - the [`Rings`] that its hooks write to, one for each CPU. [`Rings::consume`] merges their records
//!   in order of time.
//!
//! A file's key holds only while its inode is in memory, which [`Pins`] sees to.

pub mod backend;
mod clock;
mod compat;
mod module;
mod pins;
mod rings;

pub use backend::{Config, descriptor};
pub use clock::monotonic_ns;
#[doc(hidden)]
pub use compat::*;
pub use module::ModuleHooks;
pub use pins::{Pin, Pins};
pub use rings::{Entry, Geometry, Rings};
use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
};

/// How many bytes can be allocated without pushing the machine into swap, if the kernel says.
pub fn available_memory() -> Option<usize> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

/// Opens a file without anything that its filesystem or other users of it could notice.
pub fn open_path(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// A path that leads to an open file.
pub fn path_to(file: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
