//! The correlator's resolver: answers from the hooks, `/proc` and `/sys`, with caches.

use crate::{
    cgroups,
    devices::BlockDevice,
    probes::Probe,
    processes,
    scope::Scope,
    sleepers,
    stacks::Stacks,
    waits::{Limits, Topology},
};
use iotracer_common::abi::{Command, Completion, DevT, PidTgid};
use iotracer_correlate::{
    BlockedCall, FileUse, Limited, Location, ResolvedPath, Resolver, WriteCache,
};
use nix::unistd::{SysconfVar, sysconf};
use rustc_hash::{FxHashMap, FxHashSet};
use std::os::unix::ffi::OsStringExt;

const MAX_CGROUPS: usize = 1 << 12;

pub(crate) struct SystemResolver {
    pub scope: Scope,
    /// Only a recording of stacks has them.
    pub stacks: Option<Stacks>,
    pub topology: Topology,
    limits: Limits,
    probes: Vec<Probe>,
    /// The last `ki_complete` that was asked about, if it is hooked, and the answer.
    callback: (u64, Completion),
    cgroups: FxHashMap<u64, Vec<u8>>,
    write_caches: FxHashMap<DevT, WriteCache>,
    stacked: FxHashMap<(DevT, DevT), bool>,
    /// The devices of the filesystems on which a watched file has been used.
    used: FxHashSet<DevT>,
}

impl SystemResolver {
    pub(crate) fn new(scope: Scope, probes: Vec<Probe>, stacks: Option<Stacks>) -> Self {
        Self {
            scope,
            stacks,
            topology: Topology::default(),
            limits: Limits::default(),
            probes,
            callback: (0, Completion::Synchronous),
            cgroups: FxHashMap::default(),
            write_caches: FxHashMap::default(),
            stacked: FxHashMap::default(),
            used: FxHashSet::default(),
        }
    }

    /// Drops the cached answers that can change.
    pub(crate) fn refresh(&mut self) {
        self.write_caches.clear();
        self.stacked.clear();
        self.limits.refresh();
        if self.cgroups.len() > MAX_CGROUPS {
            self.cgroups.clear();
        }
    }
}

impl Resolver for SystemResolver {
    #[inline]
    fn completion(&mut self, address: u64, time_ns: u64) -> Completion {
        if address == 0 {
            return Completion::Synchronous;
        }
        if self.callback.0 != address {
            let answer = self.scope.hooks.classify(address, time_ns);
            self.callback = (if answer == Completion::Unseen { 0 } else { address }, answer);
        }
        self.callback.1
    }

    fn path(&mut self, location: &Location<'_>) -> ResolvedPath {
        let Scope { naming, mounts, .. } = &self.scope;
        naming.resolve(location, mounts.present(), mounts.known())
    }

    fn note_use(&mut self, used: &FileUse<'_>) {
        self.scope.coverage.note_use(&*self.scope.hooks, used);
        if self.used.insert(used.device) {
            self.scope.note_filesystem(used.device);
        }
    }

    fn reannounce_files(&mut self) {
        // If this fails, the calls on files that are forgotten are counted as lost.
        let _ = self.scope.hooks.command(Command::Invalidate);
    }

    fn cgroup(&mut self, id: u64) -> Vec<u8> {
        let find = || match cgroups::find(self.scope.mounts.present(), id) {
            Some((_, path)) => path.into_os_string().into_vec(),
            None => format!("#{id}").into(),
        };
        self.cgroups.entry(id).or_insert_with(find).clone()
    }

    fn device_name(&mut self, device: DevT) -> String {
        BlockDevice(device).name()
    }

    fn unusual_page_bytes(&self) -> Option<u64> {
        let bytes = sysconf(SysconfVar::PAGE_SIZE).ok()??;
        u64::try_from(bytes).ok().filter(|&bytes| bytes != 4096)
    }

    fn write_cache(&mut self, device: DevT) -> WriteCache {
        *self.write_caches.entry(device).or_insert_with(|| {
            let is =
                |name, value| BlockDevice(device).queue_setting(name).as_deref() == Some(value);
            match is("write_cache", "write through") {
                true => WriteCache::None,
                false if is("fua", "0") => WriteCache::WithoutFua,
                false => WriteCache::WithFua,
            }
        })
    }

    fn is_stacked_on(&mut self, upper: DevT, lower: DevT) -> bool {
        let find = || BlockDevice(upper).is_stacked_on(BlockDevice(lower));
        *self.stacked.entry((upper, lower)).or_insert_with(find)
    }

    fn may_be_busy(&self, device: DevT) -> bool {
        BlockDevice(device).may_be_busy()
    }

    fn may_be_in_call(&self, tid: u32) -> bool {
        processes::may_be_in_state(tid, |state| matches!(state, 'D' | 'R'))
    }

    fn may_be_alive(&self, tid: u32) -> bool {
        processes::may_be_in_state(tid, |state| !matches!(state, 'Z' | 'X'))
    }

    fn process_name(&self, pid: u32) -> Vec<u8> {
        processes::name(pid)
    }

    fn function_name(&self, probe: u32) -> &str {
        self.probes.get(probe as usize).map_or("unknown", |probe| &probe.name)
    }

    fn function_result(&self, probe: u32, register: u64) -> i64 {
        let returns_int = self.probes.get(probe as usize).is_some_and(|probe| probe.returns_int);
        if returns_int { (register as i32).into() } else { register.cast_signed() }
    }

    fn kernel_function(&mut self, address: u64) -> String {
        self.scope.hooks.function_name(address).unwrap_or_else(|_| "unknown".into())
    }

    fn kernel_stack(&mut self, thread: PidTgid) -> Vec<String> {
        sleepers::kernel_stack(thread).unwrap_or_default()
    }

    fn blocked_call(&mut self, thread: PidTgid) -> Option<BlockedCall> {
        let (naming, (op, path)) = (&self.scope.naming, sleepers::blocked_call(thread)?);
        let is_watched = naming.roots.is_empty() || naming.is_below_root(&path);
        is_watched.then(|| BlockedCall { op, path: path.into_os_string().into_vec() })
    }

    fn watch_neighbours(&mut self, device: DevT) {
        for neighbour in self.topology.new_neighbours(device) {
            // Without room for it, nobody on it is blamed.
            let _ = self.scope.hooks.command(Command::WatchTraffic(neighbour));
        }
    }

    fn shares_disk(&mut self, one: DevT, other: DevT) -> bool {
        self.topology.shares_disk(one, other)
    }

    fn dirty_bytes(&mut self) -> u64 {
        self.limits.dirty_bytes()
    }

    fn limit(&mut self, cgroup: u64, limited: Limited) -> Option<Vec<u8>> {
        let find = || cgroups::find(self.scope.mounts.present(), cgroup);
        match limited {
            Limited::Io(device) => self.limits.of_io((cgroup, device), find),
            Limited::Cpu { waited_ns } => self.limits.of_cpu(cgroup, waited_ns, find),
        }
    }

    fn unwind(&mut self, thread: PidTgid, id: u64) {
        self.stacks.iter_mut().for_each(|stacks| stacks.claim(thread, id));
    }
}
