//! A directory for unfinished output, which goes however the program ends.
//!
//! A child process waits for the end of a pipe, and then removes the directory. That works after
//! SIGKILL too, and a signal handler can bring it about and wait for it without allocating.

use nix::{
    errno::Errno,
    sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, raise, signal},
    unistd::{ForkResult, fork, setsid},
};
use std::{
    ffi::c_int,
    fs, io,
    os::fd::IntoRawFd,
    path::{Path, PathBuf},
    ptr,
    sync::atomic::{AtomicI32, Ordering::SeqCst},
};

const FATAL_SIGNALS: [Signal; 6] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGXCPU,
    Signal::SIGXFSZ,
];

/// The child's pid and the pipe's writing end while there is a [`Scratch`], and else -1.
static CLEANER: AtomicI32 = AtomicI32::new(-1);
static PIPE: AtomicI32 = AtomicI32::new(-1);

/// A hidden directory. There is only one at a time.
pub struct Scratch(PathBuf);

/// Runs `work` with the signals that would end the program blocked until it is done.
pub fn uninterrupted<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let before = SigSet::from_iter(FATAL_SIGNALS).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let outcome = work();
    before.thread_set_mask()?;
    outcome
}

/// Has the directory removed, if there is one, and waits for that. It is async-signal-safe.
pub fn remove_now() {
    if let pipe @ 0.. = PIPE.swap(-1, SeqCst) {
        // SAFETY: The swap made this the descriptor's only owner.
        unsafe { libc::close(pipe) };
    }
    if let pid @ 1.. = CLEANER.load(SeqCst) {
        // SAFETY: A null pointer asks for no status.
        while unsafe { libc::waitpid(pid, ptr::null_mut(), 0) } < 0 && Errno::last() == Errno::EINTR
        {
        }
        CLEANER.store(-1, SeqCst);
    }
}

extern "C" fn on_signal(number: c_int) {
    remove_now();
    if let Ok(ending) = Signal::try_from(number) {
        // SAFETY: This installs no handler.
        let _ = unsafe { signal(ending, SigHandler::SigDfl) }.and_then(|_| raise(ending));
    }
}

/// Has each signal that would end the program remove the directory first.
fn catch_signals() -> nix::Result<()> {
    for ending in FATAL_SIGNALS {
        // SAFETY: The handler makes only calls that are async-signal-safe, and the one that may
        // be put back was in place already.
        unsafe {
            match signal(ending, SigHandler::Handler(on_signal))? {
                SigHandler::SigDfl => {}
                chosen => drop(signal(ending, chosen)?),
            }
        }
    }
    Ok(())
}

impl Scratch {
    /// Makes the directory in `parent`. It must be called before any other thread is started.
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        assert!(CLEANER.load(SeqCst) < 0, "there is a scratch directory already");
        uninterrupted(|| {
            let directory = tempfile::Builder::new().prefix(".iotracer").tempdir_in(parent)?;
            let (mut reader, writer) = io::pipe()?;
            catch_signals()?;
            // SAFETY: There is only one thread, so the child may do what the parent may.
            let ForkResult::Parent { child } = (unsafe { fork() })? else {
                drop(writer);
                // In a session of its own, it outlives a SIGKILL to the whole process group.
                let _ = setsid();
                let _ = io::copy(&mut reader, &mut io::sink());
                let _ = fs::remove_dir_all(directory.path());
                // SAFETY: `_exit` runs no handlers or destructors, so the parent's buffers are not
                // flushed twice.
                unsafe { libc::_exit(0) }
            };
            CLEANER.store(child.as_raw(), SeqCst);
            PIPE.store(writer.into_raw_fd(), SeqCst);
            Ok(Self(directory.keep()))
        })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_now();
    }
}
