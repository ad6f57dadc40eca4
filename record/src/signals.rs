//! Waiting for the signals that end a recording, through a signalfd.

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};
use std::{cell::Cell, os::fd::AsFd, time::Duration};

/// SIGCHLD and the signals that request termination, blocked so that they can be waited for.
pub struct Signals {
    queue: SignalFd,
    from_terminal: Cell<bool>,
}

fn handled() -> SigSet {
    use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU};
    SigSet::from_iter([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGCHLD])
}

/// All but the job-control and fault signals. Any other would kill the process, and its last events
/// with it. With SIGXFSZ blocked, a file that is over its limit is an error like a full disk.
fn blocked() -> SigSet {
    use Signal::{
        SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGTSTP, SIGTTIN, SIGTTOU,
    };
    let mut all = SigSet::all();
    for signal in
        [SIGTSTP, SIGTTIN, SIGTTOU, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP]
    {
        all.remove(signal);
    }
    all
}

impl Signals {
    /// Blocks them. It must be called before any other thread is started.
    pub fn block() -> nix::Result<Self> {
        Self::block_with(None)
    }

    /// Likewise, and has one more signal waited for.
    pub fn block_with(more: Option<Signal>) -> nix::Result<Self> {
        blocked().thread_block()?;
        let all = handled().iter().chain(more).collect();
        let queue = SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { queue, from_terminal: Cell::new(false) })
    }

    /// Gives the signals that were waited for their default actions back.
    pub fn unblock(&self) -> nix::Result<()> {
        handled().thread_unblock()
    }

    /// The next signal, if one comes in time.
    pub fn wait(&self, timeout: Duration) -> nix::Result<Option<Signal>> {
        let mut queue = [PollFd::new(self.queue.as_fd(), PollFlags::POLLIN)];
        if matches!(
            poll(&mut queue, timeout.try_into().unwrap_or(PollTimeout::MAX)),
            Ok(0) | Err(Errno::EINTR)
        ) {
            return Ok(None);
        }
        let Some(signal) = self.queue.read_signal()? else { return Ok(None) };
        self.from_terminal.set(signal.ssi_code == libc::SI_KERNEL);
        Signal::try_from(signal.ssi_signo.cast_signed()).map(Some)
    }

    /// Whether the last signal came from a key, and so went to the whole process group.
    pub fn came_from_terminal(&self) -> bool {
        self.from_terminal.get()
    }
}
