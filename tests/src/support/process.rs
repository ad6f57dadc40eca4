//! Processes that run a closure of the test's, under a name of their own.

use super::{eventually, files::unique, shell::sh};
use nix::{
    sys::{
        prctl,
        signal::{Signal, kill},
        wait::{WaitStatus, waitpid},
    },
    unistd::{ForkResult, Pid, fork},
};
use std::{ffi::CString, fs, panic};

/// It is killed when this is dropped.
pub(crate) struct Process(Option<Pid>, u32);

/// A cgroup below the root, which is removed when this is dropped.
pub(crate) struct Cgroup {
    pub name: String,
}

impl Process {
    pub(crate) fn start(name: &str, work: impl FnOnce()) -> Self {
        // SAFETY: Tests that start one have no other thread, so the child inherits no lock.
        if let ForkResult::Parent { child } = unsafe { fork() }.unwrap() {
            return Self(Some(child), child.as_raw().cast_unsigned());
        }
        prctl::set_name(&CString::new(name).unwrap()).unwrap();
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(work));
        // SAFETY: `_exit` has no preconditions, and skips the parent's clean-up.
        unsafe { libc::_exit(outcome.is_err().into()) }
    }

    pub(crate) fn id(&self) -> u32 {
        self.1
    }

    /// Returns once it sleeps uninterruptibly.
    pub(crate) fn await_sleep(&self) {
        let status = || fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        eventually("the process is blocked", || status().contains("State:\tD"));
    }

    /// Waits until it has succeeded, and returns its id.
    pub(crate) fn wait(mut self) -> u32 {
        let pid = self.0.take().unwrap();
        assert_eq!(waitpid(pid, None), Ok(WaitStatus::Exited(pid, 0)));
        self.id()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(pid) = self.0 {
            let _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
        }
    }
}

impl Cgroup {
    pub(crate) fn new() -> Self {
        let name = unique("/group");
        sh!(
            "echo +io +cpu +memory > /sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup{name}"
        );
        Self { name }
    }

    pub(crate) fn set(&self, file: &str, value: &str) {
        fs::write(format!("/sys/fs/cgroup{}/{file}", self.name), value).unwrap();
    }

    /// Moves the running process into it.
    pub(crate) fn join(&self) {
        self.set("cgroup.procs", "0");
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(format!("/sys/fs/cgroup{}", self.name));
    }
}
