//! The URING and USER levels, which are attached beside either backend.

use crate::{
    attachments::{Attachments, close_all},
    programs::{Programs, Runnable},
    sys,
};
use anyhow::{Context, Result, ensure};
use iotracer_capture::{Config, Rings};
use iotracer_common::{
    abi::{Command, Scalar, UprobeCookie},
    hooks::probes::Group,
};
use std::{
    convert::Infallible,
    ffi::CString,
    fs,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

const UPROBES: &str = "/sys/bus/event_source/devices/uprobe";

/// A number from the description of perf's uprobe events.
pub(crate) fn uprobe_setting(name: &str) -> Result<u32> {
    let text = fs::read_to_string(Path::new(UPROBES).join(name)).unwrap_or_default();
    let number = text.trim().trim_start_matches("config:").parse().ok();
    number.context("this kernel has no uprobes; use one built with CONFIG_UPROBE_EVENTS")
}

/// The programs of the upper levels, with maps and rings of their own.
pub struct Levels {
    pub(crate) programs: Programs,
    attachments: Attachments,
    pub(crate) run_command: Runnable,
    /// The program of [`Levels::hook_instructions`].
    probe_hit: Option<OwnedFd>,
    pub(crate) probes: Vec<OwnedFd>,
}

impl Levels {
    /// Attaches only what follows processes.
    pub fn attach(config: &Config) -> Result<(Self, Rings)> {
        let (programs, rings) = Programs::new(config)?;
        let (attachments, run_command) =
            (Attachments::new(&programs)?, programs.runnable("run_command")?);
        let mut levels =
            Self { programs, attachments, run_command, probe_hit: None, probes: Vec::new() };
        levels.attachments.attach_group(&mut levels.programs, Group::Processes)?;
        Ok((levels, rings))
    }

    /// Has the hooks carry out a command that takes no file.
    pub fn command(&self, command: Command<Infallible>) -> Result<u64> {
        self.programs.command(&self.run_command, command.try_map(Err)?)
    }

    /// Attaches the URING level.
    pub fn hook_uring(&mut self) -> Result<()> {
        let programs = &mut self.programs;
        ensure!(programs.types.look_up("io_kiocb").is_some(), "this kernel has no io_uring");
        for field in ["ctx", "opcode", "cqe.user_data", "cqe.res", "work"] {
            programs.types.offset(&format!("io_kiocb.{field}"))?;
        }
        self.attachments.attach_group(programs, Group::Uring)
    }

    /// Attaches the USER level to instructions of the file `binary`. Each is given by the offset of
    /// its first byte.
    pub fn hook_instructions(
        &mut self,
        binary: &Path,
        instructions: &[(u64, UprobeCookie)],
    ) -> Result<()> {
        let (source, programs) = (uprobe_setting("type")?, &mut self.programs);
        let has_multi = programs.types.look_up("bpf_uprobe_multi_link").is_some();
        let program = match &mut self.probe_hit {
            Some(program) => program,
            none => {
                programs.types.offset("pt_regs.sp")?;
                programs.types.offset("pt_regs.ax")?;
                self.attachments.attach_group(programs, Group::User)?;
                let load = if has_multi { Programs::multi_uprobe } else { Programs::uprobe };
                none.insert(load(programs, "probe_hit")?)
            }
        };
        let path = CString::new(binary.as_os_str().as_bytes())?;
        let instructions: Vec<_> =
            instructions.iter().map(|&(offset, cookie)| (offset, cookie.to_word())).collect();
        if has_multi {
            self.probes.push(sys::attach_to_uprobes(program.as_fd(), &path, &instructions)?);
            return Ok(());
        }
        for (offset, cookie) in instructions {
            let event = sys::open_uprobe(source, 0, &path, offset)?;
            self.probes.push(sys::attach_to_event(program.as_fd(), event.as_fd(), cookie)?);
        }
        Ok(())
    }

    /// How often the kernel has skipped a program.
    pub fn skipped(&self) -> Result<u64> {
        self.attachments.skipped(&self.programs)
    }

    /// The kernel's functions and tracepoints that are hooked.
    pub fn names(&self) -> Vec<String> {
        self.attachments.targets()
    }
}

impl Drop for Levels {
    fn drop(&mut self) {
        close_all(self.probes.drain(..));
    }
}
