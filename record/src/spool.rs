//! Writing a trace through another process.
//!
//! A write to a frozen filesystem or a disk that hangs sleeps where no signal reaches. The recorder
//! must go on recording then, and must be able to detach its hooks and end. So it passes the bytes
//! over a socket to a writer process, whose standard input that socket is.
//!
//! The first byte that the writer reads has it create the file. Each of its answers is an `i64`: a
//! count of the bytes that it has dealt with, or a negated error number. The first answer carries
//! the file's descriptor.

use crate::signals::Signals;
use anyhow::{Context, Result, bail};
use iotracer_display::{notice, units::display_path};
use nix::{
    errno::Errno,
    sys::{
        prctl,
        signal::{SigSet, Signal},
        socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
    },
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
/// After so long, a notice says that the file is being waited for.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The recorder's end of the socket. Writing to it never blocks.
pub struct Spool {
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

/// Starts a process that no signal ends, and returns the socket that is its standard input.
pub fn start_writer(mut writer: Command) -> Result<UnixStream> {
    let (socket, theirs) = UnixStream::pair()?;
    writer.stdin(OwnedFd::from(theirs));
    // What ends the recorder must leave the writer to write the rest.
    // SAFETY: The closure allocates nothing and calls only `pthread_sigmask`, which is
    // async-signal-safe.
    unsafe { writer.pre_exec(|| Ok(SigSet::all().thread_block()?)) };
    // It ends when the socket is closed, which may be after this process has.
    drop(writer.spawn().context("cannot start the process that writes the trace")?);
    Ok(socket)
}

/// Names such a process, and gives its end of the socket.
pub fn writer_socket() -> Result<UnixStream> {
    prctl::set_name(c"iotracer-writer")?;
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

impl Spool {
    /// Starts `writer`, a program that calls [`run_writer`] for `path`. It changes nothing yet.
    pub fn start(path: &Path, writer: Command) -> Result<Self> {
        Self::connected(path, start_writer(writer)?)
    }

    fn connected(path: &Path, socket: UnixStream) -> Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { path: path.into(), socket, state: RefCell::default() })
    }

    /// Has the writer create the file, and returns it.
    pub fn create(&self, signals: &Signals) -> Result<File> {
        (&mut &*self).write_all(&[0])?;
        self.wait(signals)?;
        self.state.borrow_mut().file.take().context("the writer did not pass the file on")
    }

    /// Whether so much is waiting to be written that no more should be added.
    pub fn is_full(&self) -> bool {
        self.state.borrow().backlog.len() > MAX_BACKLOG
    }

    /// Waits until everything has been written, or for a signal.
    pub fn wait(&self, signals: &Signals) -> Result<()> {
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

    /// Sends what the socket has room for, and reads the answers.
    pub fn pump(&self) -> io::Result<()> {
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
        let sent =
            if state.backlog.is_empty() { (&self.socket).write(bytes).unwrap_or(0) } else { 0 };
        state.backlog.extend(&bytes[sent..]);
        state.unwritten += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.pump()
    }
}

/// The body of the writer process. It calls `create` when the recorder asks for the file, and
/// returns when the recorder has closed the socket. A failure to write is the recorder's to report.
pub fn run_writer(create: impl FnOnce() -> Result<File>) -> Result<()> {
    serve(&writer_socket()?, create)
}

fn serve(mut socket: &UnixStream, create: impl FnOnce() -> Result<File>) -> Result<()> {
    if let Err(error) = copy(socket, create) {
        let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
        let number = cause.map_or(Some(libc::EEXIST), io::Error::raw_os_error);
        answer(socket, (-number.unwrap_or(libc::EIO)).into(), &[]);
        // Closing a socket with bytes unread would take the answer back.
        io::copy(&mut socket, &mut io::sink())?;
    }
    Ok(())
}

fn copy(mut socket: &UnixStream, create: impl FnOnce() -> Result<File>) -> Result<()> {
    let mut buffer = vec![0; 256 << 10];
    socket.read_exact(&mut buffer[..1])?;
    let mut file = create()?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs, thread};

    /// Sends `bytes` through a writer, which is a thread here, to the file at `path`.
    fn spool_to(path: &Path, bytes: &[u8]) -> Result<()> {
        let signals = Signals::block()?;
        let (socket, theirs) = UnixStream::pair()?;
        thread::scope(|scope| {
            scope.spawn(|| serve(&theirs, || Ok(File::create(path)?)));
            let spool = Spool::connected(path, socket)?;
            spool.create(&signals)?;
            (&spool).write_all(bytes)?;
            spool.wait(&signals)
        })
    }

    #[test]
    fn more_than_the_socket_holds_arrives_in_order() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes: Vec<u8> = (0..500_000u32).flat_map(u32::to_le_bytes).collect();
        spool_to(file.path(), &bytes).unwrap();
        assert!(fs::read(file.path()).unwrap() == bytes);
    }

    #[test]
    fn the_writers_error_number_reaches_the_recorder() {
        let directory = tempfile::tempdir().unwrap();
        let errno = |path: &Path| {
            spool_to(path, b"x").unwrap_err().downcast::<io::Error>().unwrap().raw_os_error()
        };
        assert_eq!(errno(directory.path()), Some(libc::EISDIR));
        assert_eq!(errno(Path::new("/dev/full")), Some(libc::ENOSPC));
    }
}
