//! Attaching the hooks of a recording, in either backend.

use anyhow::{Context, Result, anyhow, ensure};
use iotracer_bpf::{BpfHooks, requirements};
use iotracer_capture::{Hooks, Rings, Settings};
use iotracer_common::{
    capture::control::{
        Verb,
        device::{self, Message},
    },
    raw,
};
use nix::errno::Errno;
use rustc_hash::FxHashMap;
use std::{
    ffi::CStr,
    fs::File,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    path::Path,
};

const DEVICE: &str = "/dev/iotracer";

/// Where the module has its tree.
pub const MODULE_ROOT: &str = "/proc/iotracer";

/// Which backend to record with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BackendChoice {
    /// The module if it is loaded, else eBPF.
    #[default]
    Auto,
    /// The kernel module.
    Module,
    /// The eBPF programs.
    Bpf,
}

/// Hooks that have been attached, and where their records come.
pub struct Attached {
    /// `module` or `bpf`.
    pub backend: &'static str,
    pub hooks: Box<dyn Hooks>,
    pub rings: Rings,
}

struct ModuleHooks {
    device: File,
    /// What each `ki_complete` function that is hooked has turned out to be.
    callbacks: FxHashMap<u64, u64>,
}

pub fn attach(choice: BackendChoice, settings: &Settings) -> Result<Attached> {
    let is_loaded = Path::new(MODULE_ROOT).exists();
    if choice == BackendChoice::Bpf || (choice == BackendChoice::Auto && !is_loaded) {
        let (hooks, rings) = BpfHooks::new(settings)?;
        return Ok(Attached { backend: "bpf", hooks: Box::new(hooks), rings });
    }
    requirements::privileges()?;
    ensure!(is_loaded, "the module is not loaded; load it with `sudo insmod iotracer.ko`");
    let device = File::options().read(true).write(true).open(DEVICE);
    let device = device.with_context(|| format!("cannot open {DEVICE}"))?;
    let hooks = ModuleHooks { device, callbacks: FxHashMap::default() };
    let Settings { options, scope, geometry } = *settings;
    let (rings, words) = (geometry.rings as u64, geometry.data_words as u64);
    let start = [device::START, raw::VERSION, options, scope as u64, rings, words, geometry.salt];
    hooks.request(&start).map_err(|errno| match errno {
        Errno::EPROTO => anyhow!("the module is from another version of iotracer; rebuild it"),
        Errno::ENOMEM => anyhow!("there is no memory for the kernel's buffers; lower --buffer"),
        _ => unhookable(errno),
    })?;
    let rings = Rings::map(hooks.device.as_fd(), geometry)?;
    Ok(Attached { backend: "module", hooks: Box::new(hooks), rings })
}

fn unhookable(errno: Errno) -> anyhow::Error {
    anyhow!("the module cannot attach its hooks ({}); its log (dmesg) says why", errno.desc())
}

impl ModuleHooks {
    fn request(&self, words: &[u64]) -> nix::Result<Message> {
        let mut message = Message::default();
        message[..words.len()].copy_from_slice(words);
        // SAFETY: The request reads and writes one message.
        let result =
            unsafe { libc::ioctl(self.device.as_raw_fd(), device::IOCTL.into(), &raw mut message) };
        Errno::result(result).map(|_| message)
    }
}

impl Hooks for ModuleHooks {
    fn ask(&self, verb: Verb, subject: u64, value: u64) -> Result<u64> {
        Ok(self.request(&[device::ASK, verb as u64, subject, value])?[0])
    }

    fn cover(&mut self, file: BorrowedFd<'_>) -> Result<()> {
        self.request(&[device::COVER, file.as_raw_fd().try_into()?]).map(drop).map_err(unhookable)
    }

    fn cover_filesystem(&mut self, index: usize) -> Result<()> {
        self.request(&[device::COVER_FILESYSTEM, index as u64]).map(drop).map_err(unhookable)
    }

    fn is_covered(&self, operations: u64) -> Result<bool> {
        Ok(self.request(&[device::IS_COVERED, operations])?[0] != 0)
    }

    /// The module hears of other modules itself.
    fn catch_up(&mut self) -> Result<()> {
        self.callbacks.clear();
        Ok(())
    }

    fn classify(&mut self, callback: u64, _time_ns: u64) -> u64 {
        if let Some(&known) = self.callbacks.get(&callback) {
            return known;
        }
        let answer = self.request(&[device::CLASSIFY, callback]);
        *self.callbacks.entry(callback).or_insert(answer.map_or(raw::callback::UNSEEN, |a| a[0]))
    }

    fn skipped(&self) -> Result<u64> {
        Ok(self.request(&[device::SKIPPED])?[0])
    }

    fn names(&self) -> Vec<String> {
        let name = |index| {
            let answer = self.request(&[device::NAME, index]).ok()?.map(u64::to_ne_bytes);
            let name = CStr::from_bytes_until_nul(answer.as_flattened()).ok()?.to_string_lossy();
            Some(name.split(' ').next()?.to_owned())
        };
        (0..).map_while(name).collect()
    }
}
