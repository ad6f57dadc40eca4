//! The correlator's only way to the system: the questions that records do not answer.

use iotracer_common::abi::{Completion, DevT, Magic, PidTgid};
use iotracer_trace::Op;
use std::path::{Path, PathBuf};

/// Answers the correlator's questions. A recording answers from `/proc`, `/sys` and the mount
/// table, and a test from a table of its own.
pub trait Resolver {
    /// How a call whose `ki_complete` was `callback` at that time reports its result.
    fn completion(&mut self, callback: u64, time_ns: u64) -> Completion;
    /// The path to give a file in the trace.
    fn path(&mut self, location: &Location<'_>) -> ResolvedPath;
    /// Hears that a watched regular file is in use, so that it can check that its calls are hooked.
    fn note_use(&mut self, used: &FileUse<'_>);
    /// Has the hooks announce each watched file again when it is next used.
    fn reannounce_files(&mut self);
    /// The path of the cgroup with that id, or nothing.
    fn cgroup(&mut self, id: u64) -> Vec<u8>;
    /// A block device's name, as in `/sys/class/block`.
    fn device_name(&mut self, device: DevT) -> String;
    /// How a block device makes a write durable.
    fn write_cache(&mut self, device: DevT) -> WriteCache;
    /// The size of the machine's pages, unless that is 4 KiB.
    fn unusual_page_bytes(&self) -> Option<u64> {
        None
    }
    /// Whether `upper` passes its bios on to `lower`, directly or not.
    fn is_stacked_on(&mut self, upper: DevT, lower: DevT) -> bool;
    /// Whether a device may have a bio in flight.
    fn may_be_busy(&self, device: DevT) -> bool;
    /// Whether a thread may be inside a call on a file.
    fn may_be_in_call(&self, tid: u32) -> bool;
    /// Whether a thread may not have exited.
    fn may_be_alive(&self, tid: u32) -> bool;
    /// A process's name, or nothing.
    fn process_name(&self, pid: u32) -> Vec<u8>;
    /// The name of the probed function with that number.
    fn function_name(&self, function: u32) -> &str;
    /// What that function has returned, given the register that holds its result.
    fn function_result(&self, function: u32, register: u64) -> i64;

    // Only a recording of waits asks these.

    /// The name of the kernel's function that has that address in it.
    fn kernel_function(&mut self, address: u64) -> String;
    /// The kernel's functions that a thread is sleeping in now, the innermost first.
    fn kernel_stack(&mut self, thread: PidTgid) -> Vec<String>;
    /// The system call that a thread is sleeping in now, if it is on a watched file.
    fn blocked_call(&mut self, thread: PidTgid) -> Option<BlockedCall>;
    /// Has the hooks report the traffic of every device that shares a disk with this one.
    fn watch_neighbours(&mut self, device: DevT);
    /// Whether two devices end up on a disk that they share.
    fn shares_disk(&mut self, one: DevT, other: DevT) -> bool;
    /// How much of the page cache is dirty or under writeback now.
    fn dirty_bytes(&mut self) -> u64;
    /// The setting that has held back the cgroup with that id, in words, if any has.
    fn limit(&mut self, cgroup: u64, limited: Limited) -> Option<Vec<u8>>;

    /// Begins to unwind the stack that has last been copied of a thread, for the event with that id.
    /// The answer goes to [`Correlator::set_stack`](crate::Correlator::set_stack).
    fn unwind(&mut self, thread: PidTgid, id: u64);
}

/// The answer of [`Resolver::blocked_call`].
#[derive(Clone, Debug)]
pub struct BlockedCall {
    /// What it is to do.
    pub op: Op,
    /// The file.
    pub path: Vec<u8>,
}

/// What a cgroup may have been short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limited {
    /// I/O on a device.
    Io(DevT),
    /// CPU time.
    Cpu {
        /// How long one of its threads has just waited.
        waited_ns: u64,
    },
}

/// Where the hooks say that a file is.
#[derive(Clone, Copy, Debug)]
pub struct Location<'a> {
    /// The device of its superblock.
    pub device: DevT,
    /// Its path in that filesystem.
    pub inside: &'a Path,
    /// The path by which a call has reached it, if one has.
    pub view: Option<&'a MountPath>,
    /// The process that has used it.
    pub pid: u32,
}

/// A path through the mounts of some namespace, as in [`iotracer_common::abi::MountPath`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountPath {
    /// The address of the mount at the top, which stands for the mount namespace.
    pub namespace: u64,
    /// The address of the dentry that the path starts from.
    pub anchor: u64,
    /// The path from there.
    pub path: PathBuf,
}

/// The answer of [`Resolver::path`].
#[derive(Clone, Debug)]
pub struct ResolvedPath {
    /// What the trace calls the file.
    pub path: PathBuf,
    /// It is, or was, the file's path in the recorder's own namespace, or below a recorded path.
    pub is_reachable: bool,
}

/// A use of a watched regular file.
#[derive(Clone, Copy, Debug)]
pub struct FileUse<'a> {
    /// The address of its `struct file_operations`.
    pub operations: u64,
    /// The type of its filesystem.
    pub magic: Magic,
    /// The device of its superblock.
    pub device: DevT,
    /// What [`Resolver::path`] gave for it.
    pub path: &'a Path,
    /// When it was used, on the clock of the records.
    pub time_ns: u64,
}

/// How a device makes a write durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteCache {
    /// It has no volatile cache, so the block layer drops flushes.
    None,
    /// It can write past its cache.
    WithFua,
    /// The block layer follows a write that has `REQ_FUA` with a flush.
    WithoutFua,
}
