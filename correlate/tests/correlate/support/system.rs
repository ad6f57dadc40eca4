//! The system that scripts run on: its threads, files and devices, and a resolver that knows them.

use iotracer_common::abi::{Completion, DevT, FileKey, PidTgid};
use iotracer_correlate::{
    BlockedCall, FileUse, Limited, Location, ResolvedPath, Resolver, WriteCache,
};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy)]
pub(crate) struct Thread {
    pub id: PidTgid,
    pub comm: &'static str,
    pub cgroup: u64,
}

impl Thread {
    pub(crate) const fn new(pid: u32, tid: u32, comm: &'static str) -> Self {
        Self { id: PidTgid::new(pid, tid), comm, cgroup: 1 }
    }
}

pub(crate) const APP: Thread = Thread::new(100, 101, "app");
pub(crate) const OTHER: Thread = Thread::new(200, 200, "other");
pub(crate) const KWORKER: Thread = Thread::new(7, 7, "kworker/u4:1");
pub(crate) const JBD2: Thread = Thread::new(8, 8, "jbd2/vda-8");

/// Two regular files on [`DISK`], `/data/a` and `/data/b`, which every script begins by announcing.
pub(crate) const A: FileKey = FileKey(0xa << 32);
pub(crate) const B: FileKey = FileKey(0xb << 32);
/// A key that a script may announce itself.
pub(crate) const C: FileKey = FileKey(0xc << 32);

/// Like a virtio disk, it has a write cache and no FUA. Its filesystem is mounted on `/data`.
pub(crate) const DISK: DevT = DevT::new(254, 0);
/// It has a write cache and FUA.
pub(crate) const WITH_FUA: DevT = DevT::new(254, 16);
pub(crate) const WRITE_THROUGH: DevT = DevT::new(254, 32);
/// A logical volume on [`DISK`].
pub(crate) const VOLUME: DevT = DevT::new(253, 0);
/// A filesystem without a device, mounted on `/tmp`.
pub(crate) const ANONYMOUS: DevT = DevT::new(0, 30);
/// A filesystem that only a container has mounted.
pub(crate) const CONTAINER: DevT = DevT::new(0, 31);

// The functions that a kiocb's `ki_complete` can be.
pub(crate) const AIO_COMPLETE: u64 = 0xa10;
pub(crate) const URING_COMPLETE: u64 = 0x1010;
pub(crate) const UNHOOKED_COMPLETE: u64 = 0xdead;

/// The probed functions, by number. The first returns an `int`.
pub(crate) const FUNCTIONS: [&str; 3] = ["fputs", "save", "commit"];

/// The kernel's functions. Each has 256 bytes, and the first is at 256.
pub(crate) const KERNEL_FUNCTIONS: [&str; 8] = [
    "__iomap_dio_rw",
    "jbd2_log_wait_commit",
    "folio_wait_bit_common",
    "balance_dirty_pages",
    "percpu_rwsem_wait",
    "ext4_buffered_write_iter",
    "handle_userfault",
    "blk_mq_get_tag",
];

#[derive(Default)]
pub(crate) struct System {
    /// More functions that a `ki_complete` can be.
    pub callbacks: Vec<(u64, Completion)>,
    pub busy_devices: Vec<DevT>,
    pub tids_in_calls: Vec<u32>,
    pub exited_tids: Vec<u32>,
    /// The `file_operations` and path of each use that the correlator has reported.
    pub uses: Vec<(u64, PathBuf)>,
    pub reannouncements: usize,
    /// What every thread that is asked about is sleeping in.
    pub blocked_call: Option<BlockedCall>,
    /// The ids of the calls whose stacks have been asked for.
    pub unwinding: Vec<u64>,
}

impl Resolver for System {
    fn completion(&mut self, callback: u64, _: u64) -> Completion {
        match callback {
            0 => Completion::Synchronous,
            AIO_COMPLETE => Completion::Hooked,
            URING_COMPLETE => Completion::Uring,
            _ => {
                self.callbacks.iter().find(|c| c.0 == callback).map_or(Completion::Unseen, |c| c.1)
            }
        }
    }

    fn path(&mut self, location: &Location<'_>) -> ResolvedPath {
        let below =
            |top: &str| Path::new(top).iter().chain(location.inside.iter().skip(1)).collect();
        let path = match (location.device, location.view) {
            (CONTAINER, _) => below(&format!("/proc/{}/root", location.pid)),
            (_, Some(view)) => view.path.clone(),
            (ANONYMOUS, None) => below("/tmp"),
            (_, None) => below("/data"),
        };
        ResolvedPath { path, is_reachable: location.device != CONTAINER }
    }

    fn note_use(&mut self, used: &FileUse<'_>) {
        self.uses.push((used.operations, used.path.into()));
    }

    fn reannounce_files(&mut self) {
        self.reannouncements += 1;
    }

    fn cgroup(&mut self, id: u64) -> Vec<u8> {
        format!("/group{id}").into()
    }

    fn device_name(&mut self, device: DevT) -> String {
        match device {
            DISK => "vda".into(),
            VOLUME => "dm-0".into(),
            _ => device.to_string(),
        }
    }

    fn write_cache(&mut self, device: DevT) -> WriteCache {
        match device {
            WITH_FUA => WriteCache::WithFua,
            WRITE_THROUGH => WriteCache::None,
            _ => WriteCache::WithoutFua,
        }
    }

    fn is_stacked_on(&mut self, upper: DevT, lower: DevT) -> bool {
        (upper, lower) == (VOLUME, DISK)
    }

    fn may_be_busy(&self, device: DevT) -> bool {
        self.busy_devices.contains(&device)
    }

    fn may_be_in_call(&self, tid: u32) -> bool {
        self.tids_in_calls.contains(&tid)
    }

    fn may_be_alive(&self, tid: u32) -> bool {
        !self.exited_tids.contains(&tid)
    }

    fn process_name(&self, pid: u32) -> Vec<u8> {
        format!("process{pid}").into()
    }

    fn function_name(&self, function: u32) -> &str {
        FUNCTIONS[function as usize]
    }

    fn function_result(&self, function: u32, register: u64) -> i64 {
        if function == 0 { (register as i32).into() } else { register.cast_signed() }
    }

    fn kernel_function(&mut self, address: u64) -> String {
        KERNEL_FUNCTIONS[(address >> 8) as usize - 1].into()
    }

    fn kernel_stack(&mut self, _: PidTgid) -> Vec<String> {
        vec!["jbd2_log_wait_commit".into()]
    }

    fn blocked_call(&mut self, _: PidTgid) -> Option<BlockedCall> {
        self.blocked_call.clone()
    }

    fn watch_neighbours(&mut self, _: DevT) {}

    fn shares_disk(&mut self, one: DevT, other: DevT) -> bool {
        [one, other].iter().all(|device| [DISK, VOLUME].contains(device))
    }

    fn dirty_bytes(&mut self) -> u64 {
        70 << 20
    }

    /// Only the cgroup 2 has limits.
    fn limit(&mut self, cgroup: u64, limited: Limited) -> Option<Vec<u8>> {
        (cgroup == 2)
            .then(|| if limited == Limited::Io(DISK) { "io.max" } else { "cpu.max" }.into())
    }

    fn unwind(&mut self, _: PidTgid, id: u64) {
        self.unwinding.push(id);
    }
}
