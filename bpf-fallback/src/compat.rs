//! The names and signatures of release 0.1, for programs that were written against it.

#![expect(deprecated, reason = "these are the deprecated items")]

use crate::{BpfHooks, Levels, levels::uprobe_setting, sys};
use anyhow::Result;
use iotracer_capture::{Rings, Settings};
use iotracer_common::capture::control::Verb;
use std::{
    ffi::CString,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::Path,
};

impl BpfHooks {
    #[deprecated = "use `attach`"]
    #[doc(hidden)]
    pub fn new(settings: &Settings) -> Result<(Self, Rings)> {
        Self::attach(&settings.into())
    }
}

impl Levels {
    #[deprecated = "use `attach`"]
    #[doc(hidden)]
    pub fn new(settings: &Settings) -> Result<(Self, Rings)> {
        Self::attach(&settings.into())
    }

    #[deprecated = "use `command`"]
    #[doc(hidden)]
    pub fn ask(&self, verb: Verb, subject: u64, value: u64) -> Result<u64> {
        self.programs.run_for_word(&self.run_command, &[verb as u64, subject, value])
    }

    #[deprecated = "its return probe breaks unwinding in every process; use `hook_instructions`"]
    #[doc(hidden)]
    pub fn hook_user(&mut self, binary: &Path, offset: u64, number: u32) -> Result<()> {
        let (source, return_bit) = (uprobe_setting("type")?, uprobe_setting("format/retprobe")?);
        self.programs.types.offset("pt_regs.sp")?;
        self.programs.types.offset("pt_regs.ax|pt_regs.a0|pt_regs.regs")?;
        let path = CString::new(binary.as_os_str().as_bytes())?;
        for (name, config) in [("user_returned", 1 << return_bit), ("user_entered", 0)] {
            let (program, event) =
                (self.programs.uprobe(name)?, sys::open_uprobe(source, config, &path, offset)?);
            self.probes.push(sys::attach_to_event(program.as_fd(), event.as_fd(), number.into())?);
        }
        Ok(())
    }
}
