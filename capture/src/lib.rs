//! User space's end of the hooks in [`iotracer_common::hooks`], whichever backend they are in.

mod pins;
mod rings;

use anyhow::{Result, bail, ensure};
use iotracer_common::{
    hooks::{control::Verb, sites::Scope},
    tree::event::Comm,
};
use nix::time::{ClockId, clock_gettime};
pub use pins::{Pin, Pins};
pub use rings::{Geometry, Rings};
use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

/// What hooks are attached for.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The [`iotracer_common::hooks::option`] bits.
    pub options: u64,
    /// Which calls to hook.
    pub scope: Scope,
    /// The rings to write to.
    pub geometry: Geometry,
}

/// A backend's hooks, which are attached until this is dropped.
pub trait Hooks: Send {
    /// Makes a request. A file is given by its descriptor.
    fn ask(&self, verb: Verb, subject: u64, value: u64) -> Result<u64>;

    /// Hooks the operations of files like this one, unless they are hooked already.
    fn cover(&mut self, file: BorrowedFd<'_>) -> Result<()>;

    /// Hooks the functions of the filesystem with that index in
    /// [`FILESYSTEMS`](iotracer_common::hooks::filesystems::FILESYSTEMS), which is mounted somewhere.
    fn cover_filesystem(&mut self, _index: usize) -> Result<()> {
        bail!("this backend cannot hook a filesystem by name")
    }

    /// Whether all that is wanted of the `struct file_operations` at that address is hooked.
    fn is_covered(&self, _operations: u64) -> Result<bool> {
        Ok(false)
    }

    /// Hooks what is wanted in the kernel modules that have been loaded since the last time.
    fn catch_up(&mut self) -> Result<()>;

    /// Which [`iotracer_common::abi::records::callback`] a record's `callback` was at `time_ns`.
    fn classify(&mut self, callback: u64, time_ns: u64) -> u64;

    /// How often the kernel has skipped a hook, for any file.
    fn skipped(&self) -> Result<u64>;

    /// The functions and tracepoints that are hooked.
    fn names(&self) -> Vec<String>;

    /// The key by which records name a file.
    fn identify(&self, file: BorrowedFd<'_>) -> Result<u64> {
        self.ask(Verb::Identify, file.as_raw_fd().try_into()?, 0)
    }

    /// A key for the roles of a file that need not be pinned.
    fn identify_lastingly(&self, file: BorrowedFd<'_>) -> Result<u64> {
        let key = self.ask(Verb::IdentifyLastingly, file.as_raw_fd().try_into()?, 0)?;
        ensure!(key != 0, "too many filesystems are watched");
        Ok(key)
    }

    /// Has the hooks look at the bios of a file's filesystem, or of the block device that it is.
    fn watch_devices(&self, file: BorrowedFd<'_>) -> Result<()> {
        let room = self.ask(Verb::WatchDevices, file.as_raw_fd().try_into()?, 0)?;
        ensure!(room != 0, "too many filesystems are watched");
        Ok(())
    }

    /// Gives a key more roles.
    fn add_roles(&self, key: u64, roles: u64) -> Result<()> {
        let room = self.ask(Verb::SetRoles, key, self.ask(Verb::Roles, key, 0)? | roles)?;
        ensure!(room != 0, "too many files or processes are watched");
        Ok(())
    }
}

/// `CLOCK_MONOTONIC` outside any time namespace, which is the clock of the records.
pub fn monotonic_ns() -> u64 {
    static OFFSET_NS: LazyLock<i64> = LazyLock::new(|| time_namespace_offset_ns().unwrap_or(0));
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
    (now.as_nanos() as u64).wrapping_sub_signed(*OFFSET_NS)
}

/// How far this process's monotonic clock is ahead of the kernel's.
fn time_namespace_offset_ns() -> Option<i64> {
    // The offsets are those of the namespace that children would be in.
    let namespace = |name| fs::read_link(Path::new("/proc/self/ns").join(name)).ok();
    (namespace("time")? == namespace("time_for_children")?).then_some(())?;
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    numbers.next()??.checked_mul(1_000_000_000)?.checked_add(numbers.next()??)
}

/// How many bytes can be allocated without pushing the machine into swap, if the kernel says.
pub fn available_memory() -> Option<usize> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

/// A thread's name from the two words of a record.
pub fn comm(start: u64, end: u64) -> Comm {
    let mut comm = Comm::default();
    comm.0.copy_from_slice([start.to_ne_bytes(), end.to_ne_bytes()].as_flattened());
    comm
}

/// Opens a file without anything that its filesystem or other users of it could notice.
pub fn open_path(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// A path that leads to an open file.
pub fn path_to(file: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
