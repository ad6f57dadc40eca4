//! What user space can do with a backend's hooks.

use crate::Geometry;
use anyhow::{Result, ensure};
use iotracer_common::abi::{
    Command, Completion, FileKey, Locate, Options, PathScope, Scalar, Scope, WatchFlags, WatchKey,
    ioctl::Descriptor,
};
use std::os::fd::{AsRawFd, BorrowedFd};

/// What hooks are attached for.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How they behave.
    pub options: Options,
    /// Which calls to hook.
    pub scope: Scope,
    /// The rings to write to.
    pub geometry: Geometry,
}

/// An open file as a [`Command`] takes it.
pub fn descriptor(file: BorrowedFd<'_>) -> Descriptor {
    file.as_raw_fd().cast_unsigned().into()
}

/// A backend's hooks, which are attached until this is dropped.
pub trait Backend: Send {
    /// Has the hooks carry out a command, and gives their answer.
    fn command(&self, command: Command<Descriptor>) -> Result<u64>;

    /// Hooks the operations of files like this one, unless they are hooked already.
    fn attach_file(&mut self, file: BorrowedFd<'_>) -> Result<()>;

    /// Hooks the functions of the filesystems with those indices in
    /// [`FILESYSTEMS`](iotracer_common::hooks::probes::filesystems::FILESYSTEMS), which are mounted
    /// somewhere. That is quicker than one after another.
    fn attach_filesystems(&mut self, indices: &[usize]) -> Result<()>;

    /// Whether all that is wanted of the `struct file_operations` at that address is hooked.
    fn is_attached(&self, operations: u64) -> Result<bool>;

    /// Hooks what is wanted in the kernel modules that have been loaded since the last time.
    fn catch_up(&mut self) -> Result<()>;

    /// What a record's `callback` was at `time_ns`.
    fn classify(&mut self, callback: u64, time_ns: u64) -> Completion;

    /// How often the kernel has skipped a hook, for any file.
    fn skipped(&self) -> Result<u64>;

    /// The functions and tracepoints that are hooked.
    fn names(&self) -> Vec<String>;

    /// The name of the kernel's function that has that address in it.
    fn function_name(&self, address: u64) -> Result<String>;

    /// Detaches the hooks. Nothing else may be asked afterwards.
    fn detach(&mut self) -> Result<()>;

    /// The key by which records name a file.
    fn file_key(&self, file: BorrowedFd<'_>) -> Result<FileKey> {
        self.command(Command::FileKey(descriptor(file))).map(FileKey)
    }

    /// A key for the flags of a file that need not be pinned.
    fn persistent_key(&self, file: BorrowedFd<'_>) -> Result<WatchKey> {
        let key = self.command(Command::PersistentKey(descriptor(file)))?;
        ensure!(key != 0, "too many filesystems are watched");
        Ok(WatchKey(key))
    }

    /// Has the hooks look at the bios of a file's filesystem, or of the block device that it is.
    fn watch_devices(&self, file: BorrowedFd<'_>) -> Result<()> {
        let room = self.command(Command::WatchDevices(descriptor(file)))?;
        ensure!(room != 0, "too many filesystems are watched");
        Ok(())
    }

    /// Watches whatever has the file's path, and all below it.
    fn watch_path(&self, file: BorrowedFd<'_>, scope: PathScope) -> Result<()> {
        let room = self.command(Command::WatchPath(descriptor(file), scope))?;
        ensure!(room != 0, "too many paths are watched, or it has too many components");
        Ok(())
    }

    /// A part of the file's path through mounts, or 0 if the hooks cannot follow those.
    fn locate(&self, file: BorrowedFd<'_>, part: Locate) -> Result<u64> {
        self.command(Command::Locate(descriptor(file), part))
    }

    /// A key's flags.
    fn watch_flags(&self, key: WatchKey) -> Result<WatchFlags> {
        self.command(Command::GetFlags(key)).map(WatchFlags::from_word)
    }

    /// Gives a key more flags.
    fn add_watch_flags(&self, key: WatchKey, flags: WatchFlags) -> Result<()> {
        let room = self.command(Command::SetFlags(key, self.watch_flags(key)? | flags))?;
        ensure!(room != 0, "too many files or processes are watched");
        Ok(())
    }

    /// Takes flags from a key.
    fn remove_watch_flags(&self, key: WatchKey, flags: WatchFlags) -> Result<()> {
        self.command(Command::SetFlags(key, self.watch_flags(key)?.without(flags))).map(drop)
    }
}
