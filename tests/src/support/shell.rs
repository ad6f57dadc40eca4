//! Running other programs.

use nix::{
    sys::{
        signal::{Signal, killpg},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::Pid,
};
use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Output},
};

/// Runs a formatted script that must succeed, and returns its trimmed output.
macro_rules! sh {
    ($($format:tt)*) => { $crate::support::shell::succeed(&format!($($format)*)) };
}
pub(crate) use sh;

/// What runs one of PostgreSQL's programs as its user.
pub(crate) const POSTGRES: &str = "setpriv --reuid=postgres --regid=postgres --init-groups env PATH=/usr/lib/postgresql/17/bin:$PATH";

pub(crate) struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A script that runs until this is dropped.
pub(crate) struct Background(Child);

fn bash(script: &str) -> Command {
    let mut command = Command::new("/usr/bin/bash");
    command.args(["-e", "-c", script]);
    command
}

pub(crate) fn run(script: &str) -> Finished {
    let Output { status, stdout, stderr } = bash(script).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    Finished { status: status.code().unwrap_or(-1), stdout: text(&stdout), stderr: text(&stderr) }
}

#[track_caller]
pub(crate) fn succeed(script: &str) -> String {
    let Finished { status, stdout, stderr } = run(script);
    assert_eq!(status, 0, "`{script}` failed:\n{stdout}\n{stderr}");
    stdout
}

/// Runs a script that must exit with `status` and say `words` on standard error.
#[track_caller]
pub(crate) fn fails(status: i32, words: &str, script: &str) {
    let finished = run(script);
    assert_eq!(finished.status, status, "`{script}` said: {}", finished.stderr);
    assert!(finished.stderr.contains(words), "`{script}` said: {}", finished.stderr);
}

/// Compiles a C program, and returns its path.
pub(crate) fn compile(source: &str, options: &str) -> String {
    let program = super::files::unique("/tmp/program");
    std::fs::write(format!("{program}.c"), source).unwrap();
    sh!("gcc -w -pthread {options} -o {program} {program}.c");
    program
}

/// Runs a script when it is dropped.
pub(crate) struct Undo(pub String);

impl Drop for Undo {
    fn drop(&mut self) {
        let Finished { status, stderr, .. } = run(&self.0);
        assert!(status == 0 || std::thread::panicking(), "`{}` failed: {stderr}", self.0);
    }
}

impl Background {
    pub(crate) fn start(script: &str) -> Self {
        Self(bash(script).process_group(0).spawn().unwrap())
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        killpg(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
    }

    /// The opposite of [`Background::has_ended`], which leaves the status to be collected.
    pub(crate) fn is_running(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(Pid::from_raw(self.0.id().cast_signed())), flags)
            == Ok(WaitStatus::StillAlive)
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Waits for the script's own end, and returns its status.
    pub(crate) fn wait(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal(Signal::SIGKILL);
            self.wait();
        }
    }
}
