//! The hooks in the kernel module, behind `/dev/iotracer`.

use crate::{Config, Rings, backend::Backend, descriptor};
use anyhow::{Context, Result, anyhow, ensure};
use iotracer_common::{
    abi::{
        Command, Completion,
        ioctl::{self, Descriptor, Message, Request, Start},
    },
    hooks::probes::filesystems::FILESYSTEMS,
};
use nix::errno::Errno;
use std::{
    collections::HashMap,
    ffi::CStr,
    fs::File,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

const DEVICE: &str = "/dev/iotracer";

/// One recording in the module.
#[derive(Debug)]
pub struct ModuleHooks {
    device: File,
    /// What each `ki_complete` function has turned out to be.
    callbacks: HashMap<u64, Completion>,
}

fn unhookable(errno: Errno) -> anyhow::Error {
    anyhow!("the module cannot attach its hooks ({}); its log (dmesg) says why", errno.desc())
}

impl ModuleHooks {
    /// Attaches the hooks that do not depend on a filesystem.
    pub fn attach(&Config { options, scope, geometry }: &Config) -> Result<(Self, Rings)> {
        let device = File::options().read(true).write(true).open(DEVICE);
        let device = device.with_context(|| format!("cannot open {DEVICE}"))?;
        let hooks = Self { device, callbacks: HashMap::new() };
        let (rings, data_words) = (geometry.rings as u64, geometry.data_words as u64);
        let start = Start { options, scope, rings, data_words, salt: geometry.salt };
        hooks.ioctl(Request::Start(start)).map_err(|errno| match errno {
            Errno::EPROTO => anyhow!("the module is from another version of iotracer; rebuild it"),
            Errno::ENOMEM => anyhow!("there is no memory for the kernel's buffers; lower --buffer"),
            _ => unhookable(errno),
        })?;
        let rings = Rings::map(hooks.device.as_fd(), geometry)?;
        Ok((hooks, rings))
    }

    fn ioctl(&self, request: Request) -> nix::Result<Message> {
        let mut message = request.encode();
        // SAFETY: This ioctl reads and writes one message.
        let result =
            unsafe { libc::ioctl(self.device.as_raw_fd(), ioctl::NUMBER.into(), &raw mut message) };
        Errno::result(result).map(|_| message)
    }

    /// The answer to a request for a name, without the module that follows it.
    fn ask_name(&self, request: Request) -> Result<String> {
        let answer = self.ioctl(request)?.name();
        let name = CStr::from_bytes_until_nul(&answer)?.to_string_lossy();
        Ok(name.split(' ').next().unwrap_or_default().to_owned())
    }
}

impl Backend for ModuleHooks {
    fn command(&self, command: Command<Descriptor>) -> Result<u64> {
        Ok(self.ioctl(Request::Command(command))?.number())
    }

    fn attach_file(&mut self, file: BorrowedFd<'_>) -> Result<()> {
        self.ioctl(Request::AttachFile(descriptor(file))).map(drop).map_err(unhookable)
    }

    fn attach_filesystems(&mut self, indices: &[usize]) -> Result<()> {
        ensure!(
            indices.iter().all(|&index| index < FILESYSTEMS.len()),
            "there is no such filesystem"
        );
        let mask = indices.iter().fold(0, |mask, index| mask | 1 << index);
        self.ioctl(Request::AttachFilesystems(mask)).map(drop).map_err(unhookable)
    }

    fn is_attached(&self, operations: u64) -> Result<bool> {
        Ok(self.ioctl(Request::IsAttached(operations))?.number() != 0)
    }

    /// The module hears of other modules itself.
    fn catch_up(&mut self) -> Result<()> {
        self.callbacks.clear();
        Ok(())
    }

    fn classify(&mut self, callback: u64, _time_ns: u64) -> Completion {
        if let Some(&known) = self.callbacks.get(&callback) {
            return known;
        }
        let answer = self.ioctl(Request::Classify(callback)).ok();
        let completion = answer.and_then(|answer| Completion::from_number(answer.number()));
        *self.callbacks.entry(callback).or_insert(completion.unwrap_or(Completion::Unseen))
    }

    fn skipped(&self) -> Result<u64> {
        Ok(self.ioctl(Request::Skipped)?.number())
    }

    fn names(&self) -> Vec<String> {
        (0..).map_while(|index| self.ask_name(Request::HookName(index)).ok()).collect()
    }

    fn function_name(&self, address: u64) -> Result<String> {
        self.ask_name(Request::FunctionName(address))
    }

    fn detach(&mut self) -> Result<()> {
        Ok(self.ioctl(Request::Stop).map(drop)?)
    }
}
