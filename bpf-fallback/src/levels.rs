//! The URING and USER levels, which are attached beside either backend.

use crate::{
    programs::{Programs, Runnable},
    sys,
};
use anyhow::{Context, Result, ensure};
use iotracer_capture::{Rings, Settings};
use iotracer_common::hooks::control::Verb;
use std::{
    ffi::CString,
    fs,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    thread,
};

/// io_uring's tracepoints without their prefix. Each has a program of that name.
const TRACEPOINTS: [&str; 17] = [
    "complete",
    "cqe_overflow",
    "cqring_wait",
    "create",
    "defer",
    "fail_link",
    "file_get",
    "link",
    "local_work_run",
    "poll_arm",
    "queue_async_work",
    "register",
    "req_failed",
    "short_write",
    "task_add",
    "task_work_run",
    "submit_req",
];

/// What the names of system calls begin with on each architecture.
const SYSTEM_CALLS: [&str; 5] =
    ["__x64_sys_", "__arm64_sys_", "__riscv_sys_", "__s390x_sys_", "sys_"];

const UPROBES: &str = "/sys/bus/event_source/devices/uprobe";

/// Finds the calls that a thread has left. If it is skipped, the next run finds them.
const SYSTEM_CALL_PROGRAM: &str = "system_called";

/// A number from the description of perf's uprobe events.
fn uprobe_setting(name: &str) -> Result<u32> {
    let text = fs::read_to_string(Path::new(UPROBES).join(name)).unwrap_or_default();
    let number = text.trim().trim_start_matches("config:").parse().ok();
    number.context("this kernel has no uprobes; use one built with CONFIG_UPROBE_EVENTS")
}

/// The programs of the upper levels, with maps and rings of their own.
pub struct Levels {
    programs: Programs,
    ask: Runnable,
    /// The program of [`Levels::hook_instructions`].
    probe_hit: Option<OwnedFd>,
    /// The programs at a function's entry and at its return.
    user: Option<[OwnedFd; 2]>,
    probes: Vec<OwnedFd>,
}

impl Levels {
    /// Attaches only what follows processes.
    pub fn new(settings: &Settings) -> Result<(Self, Rings)> {
        let (mut programs, rings) = Programs::new(settings)?;
        programs.follow_processes()?;
        let ask = programs.runnable("ask")?;
        Ok((Self { ask, programs, probe_hit: None, user: None, probes: Vec::new() }, rings))
    }

    /// Makes a request that takes no file.
    pub fn ask(&self, verb: Verb, subject: u64, value: u64) -> Result<u64> {
        self.programs.ask(&self.ask, &[verb as u64, subject, value])
    }

    /// Attaches the URING level.
    pub fn hook_uring(&mut self) -> Result<()> {
        let programs = &mut self.programs;
        ensure!(programs.types.ask("io_kiocb").is_some(), "this kernel has no io_uring");
        for field in ["ctx", "opcode", "cqe.user_data", "cqe.res", "work"] {
            programs.types.offset(&format!("io_kiocb.{field}"))?;
        }
        for name in TRACEPOINTS {
            let program = format!("uring_{name}");
            let found = programs.hook_tracepoint(&program, &format!("io_uring_{name}"))?
                || (name == "submit_req"
                    && programs.hook_tracepoint(&program, "io_uring_submit_sqe")?);
            ensure!(found, "this kernel is not supported: it has no tracepoint io_uring_{name}");
        }
        let calls = ["setup", "register", "enter"].map(|call| {
            (
                format!("sys_{call}"),
                SYSTEM_CALLS.map(|prefix| format!("{prefix}io_uring_{call}")).to_vec(),
            )
        });
        let inner = [("batch_begun", "io_submit_sqes"), ("work_begun", "io_wq_submit_work")];
        let inner = inner.map(|(program, function)| (program.into(), vec![function.into()]));
        for (program, functions) in inner.into_iter().chain(calls) {
            let mut found = false;
            for function in &functions {
                found |= programs.hook_function("slice_ended", "", function)?
                    && programs.hook_function(&program, "", function)?;
            }
            ensure!(
                found,
                "this kernel is not supported: its BTF has no function {}",
                functions[0]
            );
        }
        Ok(())
    }

    /// Attaches the USER level to instructions of the file `binary`. Each is an offset, which must be
    /// that of an instruction's first byte, and a cookie as in [`iotracer_common::hooks::user`].
    pub fn hook_instructions(&mut self, binary: &Path, instructions: &[(u64, u64)]) -> Result<()> {
        let (source, programs) = (uprobe_setting("type")?, &mut self.programs);
        let has_multi = programs.types.ask("bpf_uprobe_multi_link").is_some();
        let program = match &mut self.probe_hit {
            Some(program) => program,
            none => {
                programs.types.offset("pt_regs.sp")?;
                programs.types.offset("pt_regs.ax")?;
                programs.require_tracepoint("stack_gone", "sched_process_exit")?;
                programs.require_tracepoint("stack_gone", "sched_process_exec")?;
                programs.require_tracepoint(SYSTEM_CALL_PROGRAM, "sys_enter")?;
                let load = if has_multi { Programs::multi_probe } else { Programs::probe };
                none.insert(load(programs, "probe_hit")?)
            }
        };
        let path = CString::new(binary.as_os_str().as_bytes())?;
        if has_multi {
            self.probes.push(sys::attach_to_uprobes(program.as_fd(), &path, instructions)?);
            return Ok(());
        }
        for &(offset, cookie) in instructions {
            let event = sys::open_uprobe(source, 0, &path, offset)?;
            self.probes.push(sys::attach_to_event(program.as_fd(), event.as_fd(), cookie)?);
        }
        Ok(())
    }

    /// Hooks the function at `offset` in the file `binary`, as the probe with that number.
    #[deprecated = "its return probe breaks unwinding in every process; use `hook_instructions`"]
    pub fn hook_user(&mut self, binary: &Path, offset: u64, number: u32) -> Result<()> {
        let (source, return_bit) = (uprobe_setting("type")?, uprobe_setting("format/retprobe")?);
        let programs = match &mut self.user {
            Some(programs) => programs,
            none => {
                self.programs.types.offset("pt_regs.sp")?;
                self.programs.types.offset("pt_regs.ax|pt_regs.a0|pt_regs.regs")?;
                let load = |name| self.programs.probe(name);
                none.insert([load("user_returned")?, load("user_entered")?])
            }
        };
        let path = CString::new(binary.as_os_str().as_bytes())?;
        for (program, config) in programs.iter().zip([1 << return_bit, 0]) {
            let event = sys::open_uprobe(source, config, &path, offset)?;
            self.probes.push(sys::attach_to_event(program.as_fd(), event.as_fd(), number.into())?);
        }
        Ok(())
    }

    /// How often the kernel has skipped a program.
    pub fn skipped(&self) -> Result<u64> {
        self.programs.recursion_misses_of(|program| program != SYSTEM_CALL_PROGRAM)
    }

    /// The kernel's functions and tracepoints that are hooked.
    pub fn names(&self) -> Vec<String> {
        self.programs.targets()
    }
}

impl Drop for Levels {
    /// Each probe waits for grace periods when it goes, so they wait together.
    fn drop(&mut self) {
        thread::scope(|scope| {
            for probe in self.probes.drain(..) {
                let _ = thread::Builder::new().spawn_scoped(scope, move || drop(probe));
            }
        });
    }
}
