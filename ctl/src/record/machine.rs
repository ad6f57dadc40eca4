//! The linker's questions, answered from the running machine.

use super::{link::World, probes::Probe, scope::Scope};
use iotracer_capture::path_to;
use iotracer_common::{capture::control::Verb, raw::callback};
use rustc_hash::FxHashMap;
use std::{
    ffi::OsStr,
    fs::{self, File},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

const MOST_CGROUPS: usize = 1 << 12;

pub(super) struct Machine {
    pub scope: Scope,
    probes: Vec<Probe>,
    /// By magic number: a file that has been used on a filesystem that is not hooked.
    pub unhooked: FxHashMap<u32, PathBuf>,
    /// How often that has happened.
    pub unhooked_uses: u64,
    /// The last `ki_complete` that was asked about, if it is hooked, and the answer.
    callback: (u64, u64),
    cgroups: FxHashMap<u64, Vec<u8>>,
    write_caches: FxHashMap<u32, bool>,
}

fn in_sysfs(device: u32) -> PathBuf {
    format!("/sys/dev/block/{}:{}", device >> 20, device & 0xf_ffff).into()
}

impl Machine {
    pub(super) fn new(scope: Scope, probes: Vec<Probe>) -> Self {
        Self {
            scope,
            probes,
            unhooked: FxHashMap::default(),
            unhooked_uses: 0,
            callback: (0, callback::NONE),
            cgroups: FxHashMap::default(),
            write_caches: FxHashMap::default(),
        }
    }

    /// Forgets what can change.
    pub(super) fn refresh(&mut self) {
        self.write_caches.clear();
        if self.cgroups.len() > MOST_CGROUPS {
            self.cgroups.clear();
        }
    }

    /// A cgroup's id is its directory's file handle.
    fn find_cgroup(&self, id: u64) -> Option<Vec<u8>> {
        const FILEID_KERNFS: u32 = 0xfe;
        #[repr(C)]
        struct Handle(u32, u32, u64);

        let mount = self.scope.mounts.present().iter().find(|mount| mount.kind == "cgroup2")?;
        let (root, handle) = (File::open(&mount.point).ok()?, Handle(8, FILEID_KERNFS, id));
        let flags = libc::O_PATH | libc::O_CLOEXEC;
        // SAFETY: It reads a handle of the length that it says, and makes a descriptor.
        let directory = unsafe {
            let fd = libc::syscall(
                libc::SYS_open_by_handle_at,
                root.as_raw_fd(),
                &raw const handle,
                flags,
            );
            (fd >= 0).then(|| File::from_raw_fd(fd as i32))
        };
        let path = fs::read_link(path_to(directory?.as_fd())).ok()?;
        Some(Path::new("/").join(path.strip_prefix(&mount.point).ok()?).into_os_string().into_vec())
    }
}

impl World for Machine {
    #[inline]
    fn classify(&mut self, address: u64, time_ns: u64) -> u64 {
        if address == 0 {
            return callback::NONE;
        }
        if self.callback.0 != address {
            let answer = self.scope.hooks.classify(address, time_ns);
            self.callback = (if answer == callback::UNSEEN { 0 } else { address }, answer);
        }
        self.callback.1
    }

    fn absolute(&mut self, device: u32, inside: Vec<u8>, pid: u32) -> Vec<u8> {
        self.scope.mounts.absolute(device, &inside, pid, &self.scope.roots)
    }

    fn uses(&mut self, magic: u32, path: &[u8]) {
        if !self.scope.is_covered(magic) {
            self.unhooked.insert(magic, OsStr::from_bytes(path).into());
            self.unhooked_uses += 1;
        }
    }

    fn announce_again(&mut self) {
        // If this fails, the calls on files that are forgotten are counted as lost.
        let _ = self.scope.hooks.ask(Verb::Forget, 0, 0);
    }

    fn cgroup(&mut self, id: u64) -> Vec<u8> {
        if !self.cgroups.contains_key(&id) {
            self.cgroups
                .insert(id, self.find_cgroup(id).unwrap_or_else(|| format!("#{id}").into()));
        }
        self.cgroups[&id].clone()
    }

    fn device_name(&mut self, device: u32) -> String {
        let path = fs::read_link(in_sysfs(device)).unwrap_or_else(|_| in_sysfs(device));
        path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn has_write_cache(&mut self, device: u32) -> bool {
        *self.write_caches.entry(device).or_insert_with(|| {
            let read = |name| fs::read(in_sysfs(device).join(name));
            let setting = read("queue/write_cache").or_else(|_| read("../queue/write_cache"));
            !setting.is_ok_and(|setting| setting.starts_with(b"write through"))
        })
    }

    fn function(&self, probe: u32) -> &str {
        self.probes.get(probe as usize).map_or("unknown", |probe| &probe.name)
    }

    fn result(&self, probe: u32, register: u64) -> i64 {
        let returns_int = self.probes.get(probe as usize).is_some_and(|probe| probe.returns_int);
        if returns_int { (register as i32).into() } else { register.cast_signed() }
    }
}
