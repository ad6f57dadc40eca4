//! Writing a trace through another process.
//!
//! A write to a frozen filesystem or a disk that hangs sleeps where no signal reaches. The recorder
//! must go on recording then, and must be able to detach its hooks and end. So it passes the bytes
//! over a socket to a copy of this program, which answers with how many it has written.

use crate::signals::Signals;
use anyhow::{Context, Result, bail};
use clap::Args;
use iotracer_display::{notice, units::display_path};
use iotracer_export::output_file::OutputFile;
use iotracer_record::processes::Identity;
use nix::{
    errno::Errno,
    sys::{
        prctl,
        signal::{SigSet, Signal},
        socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
    },
    unistd::{Gid, Uid, fchown},
};
use std::{
    cell::RefCell,
    collections::VecDeque,
    fs::File,
    io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

/// How many bytes may wait for the file. Beyond that the recorder leaves events in the kernel.
const MAX_BACKLOG: usize = 64 << 20;
/// The user is told after so long that the file is being waited for.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The recorder's end. Writing to it never waits.
pub(crate) struct Spool {
    path: PathBuf,
    socket: UnixStream,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// What the socket has had no room for.
    backlog: VecDeque<u8>,
    /// The bytes that the writer has not answered for.
    unwritten: u64,
    file: Option<File>,
    error: Option<Errno>,
}

/// The writer's command line. Its standard input is the socket.
///
/// The first byte that it reads has it make the file. Each answer is an `i64`: a count of the bytes
/// that it has dealt with, or a negated error number. The first answer comes with the file.
#[derive(Debug, Args)]
pub(crate) struct TraceWriter {
    #[arg(long)]
    force: bool,
    #[arg(long, num_args = 2, value_names = ["UID", "GID"])]
    owner: Vec<u32>,
    path: PathBuf,
}

impl Spool {
    /// Starts the writer, which changes nothing yet.
    pub(crate) fn start(path: &Path, force: bool, owner: Option<&Identity>) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("iotracer-writer").arg("write-trace").args(force.then_some("--force"));
        if let Some(Identity { uid, gid, .. }) = owner {
            command.args(["--owner", &uid.to_string(), &gid.to_string()]);
        }
        command.arg("--").arg(path).stdin(OwnedFd::from(theirs));
        // What ends the recorder must leave the writer to write the rest.
        // SAFETY: It only makes a system call.
        unsafe { command.pre_exec(|| Ok(SigSet::all().thread_block()?)) };
        // It ends when the socket is closed, which may be after this process has.
        drop(command.spawn().context("cannot start the process that writes the trace")?);
        socket.set_nonblocking(true)?;
        Ok(Self { path: path.into(), socket, state: RefCell::default() })
    }

    /// Has the file made, and returns it.
    pub(crate) fn create(&self, signals: &Signals) -> Result<File> {
        (&mut &*self).write_all(&[0])?;
        self.wait(signals)?;
        self.state.borrow_mut().file.take().context("the writer did not pass the file on")
    }

    pub(crate) fn is_full(&self) -> bool {
        self.state.borrow().backlog.len() > MAX_BACKLOG
    }

    /// Waits until everything has been written, or for a signal.
    pub(crate) fn wait(&self, signals: &Signals) -> Result<()> {
        let mut since = Some(Instant::now());
        loop {
            self.pump()?;
            if self.state.borrow().unwritten == 0 {
                return Ok(());
            }
            if since.take_if(|since| since.elapsed() > WRITE_TIMEOUT).is_some() {
                let path = display_path(&self.path);
                notice(format_args!("waiting until {path} can be written; Ctrl-C gives up"));
            }
            // A second signal that comes at once is no answer to that.
            let is_given_up = |signal| signal != Signal::SIGCHLD && since.is_none();
            if signals.wait(POLL_INTERVAL)?.is_some_and(is_given_up) {
                bail!("gave up waiting");
            }
        }
    }

    /// Passes on what there is room for, and takes in the answers.
    pub(crate) fn pump(&self) -> io::Result<()> {
        let state = &mut *self.state.borrow_mut();
        while !state.backlog.is_empty() {
            // If the writer has gone, its last answer says why.
            let Ok(sent) = (&self.socket).write(state.backlog.as_slices().0) else { break };
            state.backlog.drain(..sent);
        }
        while state.error.is_none() && state.unwritten > 0 {
            match self.receive(&mut state.file) {
                Ok(count) => state.unwritten = state.unwritten.saturating_sub(count),
                Err(Errno::EAGAIN) => break,
                Err(error) => state.error = Some(error),
            }
        }
        state.error.map_or(Ok(()), |error| Err(error.into()))
    }

    fn receive(&self, file: &mut Option<File>) -> nix::Result<u64> {
        let (mut answer, mut control) = ([0; 8], nix::cmsg_space!(RawFd));
        let mut slices = [IoSliceMut::new(&mut answer)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let message =
            recvmsg::<()>(self.socket.as_raw_fd(), &mut slices, Some(&mut control), flags)?;
        if let Some(ControlMessageOwned::ScmRights(descriptors)) = message.cmsgs()?.next() {
            // SAFETY: The kernel has just made this descriptor, and nothing else has it.
            *file = descriptors.first().map(|&descriptor| unsafe { File::from_raw_fd(descriptor) });
        }
        if message.bytes == 0 {
            return Err(Errno::EPIPE);
        }
        let answer = i64::from_ne_bytes(answer);
        answer.try_into().map_err(|_| Errno::from_raw(-answer as i32))
    }
}

impl Write for &Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.state.borrow_mut();
        state.backlog.extend(bytes);
        state.unwritten += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.pump()
    }
}

impl TraceWriter {
    pub(crate) fn run(&self) -> Result<()> {
        prctl::set_name(c"iotracer-writer")?;
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        if let Err(error) = self.copy(&socket) {
            let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
            let number = cause.map_or(Some(libc::EEXIST), io::Error::raw_os_error);
            answer(&socket, (-number.unwrap_or(libc::EIO)).into(), &[]);
            // Closing a socket with bytes unread would take the answer back.
            io::copy(&mut &socket, &mut io::sink())?;
        }
        Ok(())
    }

    fn copy(&self, mut socket: &UnixStream) -> Result<()> {
        let mut buffer = vec![0; 256 << 10];
        socket.read_exact(&mut buffer[..1])?;
        let mut file = OutputFile::check(&self.path, self.force)?.create()?;
        if let (&[uid, gid], true) = (&self.owner[..], file.metadata()?.is_file()) {
            // Some filesystems have no owners.
            let _ = fchown(&file, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
        }
        answer(socket, 1, &[ControlMessage::ScmRights(&[file.as_raw_fd()])]);
        loop {
            match socket.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(count) => {
                    file.write_all(&buffer[..count])?;
                    answer(socket, count as i64, &[]);
                }
                // The recorder was killed, and has left answers unread. What it sent is still there.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// If the recorder has gone, nobody needs to know.
fn answer(socket: &UnixStream, number: i64, control: &[ControlMessage<'_>]) {
    let number = number.to_ne_bytes();
    let _ = sendmsg::<()>(
        socket.as_raw_fd(),
        &[IoSlice::new(&number)],
        control,
        MsgFlags::empty(),
        None,
    );
}
