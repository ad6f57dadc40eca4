//! Waiting for the signals that end a long command.

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};
use std::{cell::Cell, os::fd::AsFd, time::Duration};

/// SIGCHLD and the signals that ask for an end, which are blocked so that they can be waited for.
pub(crate) struct Signals {
    queue: SignalFd,
    from_terminal: Cell<bool>,
}

fn handled() -> SigSet {
    use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU};
    SigSet::from_iter([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGCHLD])
}

/// All but the signals that stop a process or tell of its faults. Those that are not waited for would
/// kill it, and its last events with it. Without SIGXFSZ, a file that is over its limit is an error
/// like a full disk.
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
    /// It must be called before any other thread is started.
    pub(crate) fn block() -> nix::Result<Self> {
        blocked().thread_block()?;
        let queue = SignalFd::with_flags(&handled(), SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { queue, from_terminal: Cell::new(false) })
    }

    pub(crate) fn unblock(&self) -> nix::Result<()> {
        handled().thread_unblock()
    }

    /// The next signal, if one comes in time.
    pub(crate) fn wait(&self, patience: Duration) -> nix::Result<Option<Signal>> {
        let mut queue = [PollFd::new(self.queue.as_fd(), PollFlags::POLLIN)];
        if matches!(
            poll(&mut queue, patience.try_into().unwrap_or(PollTimeout::MAX)),
            Ok(0) | Err(Errno::EINTR)
        ) {
            return Ok(None);
        }
        let Some(signal) = self.queue.read_signal()? else { return Ok(None) };
        self.from_terminal.set(signal.ssi_code == libc::SI_KERNEL);
        Signal::try_from(signal.ssi_signo.cast_signed()).map(Some)
    }

    /// Whether the last signal came from a key, and so went to the whole process group.
    pub(crate) fn came_from_terminal(&self) -> bool {
        self.from_terminal.get()
    }
}
