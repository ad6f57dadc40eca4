//! Makes a trace of each dump, says what has happened, and has the trace written.
//!
//! Standard error may be on the disk that hangs, as may the folder. So each has a thread that can
//! wait for it, and whoever hands them work never does.

use super::{Dump, Trigger, folder};
use anyhow::Result;
use iotracer_analysis::{Explanation, Question};
use iotracer_display::{
    notice,
    units::{display_path, duration, printable},
};
use iotracer_trace::{Header, View, input::Input};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::{
    fs::File,
    io::{self, BufWriter, Seek},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::PathBuf,
    sync::mpsc::{self, SyncSender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// How many dumps may wait to be made traces, traces to be written, and lines to be printed.
const MAX_DUMPS: usize = 2;
const MAX_TRACES: usize = 2;
const MAX_LINES: usize = 256;
/// After so long, a line says that the folder is being waited for.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// Prints lines on standard error, or drops them if that takes none.
#[derive(Clone)]
pub struct Log(SyncSender<String>);

/// The threads that save traces.
pub struct Saver {
    dumps: SyncSender<(Dump, Header)>,
    log: Log,
    /// It ends after all others.
    printer: JoinHandle<()>,
}

/// A trace in memory.
struct Trace {
    file: File,
    name: String,
    is_update: bool,
}

/// Starts a thread that does `work` on what it is sent, until there is no sender.
fn serve<T: Send + 'static>(
    name: &str,
    room: usize,
    work: impl FnMut(T) + Send + 'static,
) -> io::Result<(SyncSender<T>, JoinHandle<()>)> {
    let (sender, receiver) = mpsc::sync_channel(room);
    Ok((
        sender,
        thread::Builder::new().name(name.into()).spawn(|| receiver.into_iter().for_each(work))?,
    ))
}

impl Log {
    /// Prints a line, without waiting.
    pub fn say(&self, line: String) {
        let _ = self.0.try_send(line);
    }
}

impl Saver {
    /// `folder` is a directory, and a socket to the process that [`folder::serve`]s it. Without one it
    /// only says what has happened.
    pub fn start(folder: Option<(PathBuf, UnixStream)>) -> io::Result<Self> {
        let (lines, printer) = serve("log", MAX_LINES, notice)?;
        let log = Log(lines);
        let writer = folder.map(|(directory, socket)| {
            let log = log.clone();
            serve("folder", MAX_TRACES, move |trace| {
                log.say(write(trace, (&directory, &socket), &log));
            })
        });
        let (traces, own_log) = (writer.transpose()?.map(|writer| writer.0), log.clone());
        let (dumps, _) =
            serve("saver", MAX_DUMPS, move |(dump, header)| match make(dump, header, &own_log) {
                Ok(trace) => {
                    if traces.as_ref().is_some_and(|traces| traces.try_send(trace).is_err()) {
                        own_log.say(
                            "cannot save that trace, because earlier ones are still being written"
                                .into(),
                        );
                    }
                }
                Err(error) => own_log.say(format!("cannot make a trace: {error:#}")),
            })?;
        Ok(Self { dumps, log, printer })
    }

    /// Where to say anything else.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Has a dump saved, without waiting. `header` is the recording's.
    pub fn save(&self, dump: Dump, header: &Header) {
        if self.dumps.try_send((dump, header.clone())).is_err() {
            self.log.say("cannot save a trace, because earlier ones are still being made".into());
        }
    }

    /// Waits until all is saved and said, for at most `timeout`.
    pub fn finish(self, timeout: Duration) {
        let (Self { printer, dumps, log }, start) = (self, Instant::now());
        drop((dumps, log));
        while !printer.is_finished() && start.elapsed() < timeout {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

fn make(dump: Dump, mut header: Header, log: &Log) -> Result<Trace> {
    let Dump { snapshot, trigger, time_ns, from_ns, is_update } = dump;
    let name = folder::name_at(header.wall_clock_ns + time_ns);
    if let missing_ns @ 1.. = snapshot.horizon_ns().saturating_sub(from_ns) {
        let missing = duration(missing_ns);
        header.warnings.push(format!(
            "the first {missing} that were asked for are missing, for want of memory"
        ));
    }
    header.recording = format!("{}-{time_ns:x}", header.recording);
    let mut file = File::from(memfd_create(c"trace", MFdFlags::MFD_CLOEXEC)?);
    snapshot.write(BufWriter::new(&file), header, from_ns)?;
    if !is_update {
        log.say(describe(&file, trigger)?);
    }
    file.rewind()?;
    Ok(Trace { file, name, is_update })
}

/// What has happened, in a sentence.
fn describe(trace: &File, trigger: Trigger) -> Result<String> {
    let open = || Input::open(format!("/proc/self/fd/{}", trace.as_raw_fd()).as_ref());
    let mut question = Question::default();
    (question.limit, question.id) = match trigger {
        Trigger::Slow(id) | Trigger::Error(id) => (1, Some(id)),
        Trigger::Signal => (1, None),
    };
    let explanation = Explanation::from_input(open()?, &question).ok();
    let mut sentence = explanation.and_then(|explanation| explanation.sentences().next());
    if let (None, Trigger::Error(id)) = (&sentence, trigger) {
        open()?.read(|event, names| {
            if let Some(bio) = View::new(event, names).as_bio().filter(|bio| bio.id == id) {
                let error = io::Error::from_raw_os_error(bio.errno().unwrap_or(0).cast_signed());
                let of = bio
                    .file()
                    .map_or(String::new(), |file| format!(" of {}", printable(&file.path)));
                let device = printable(bio.device().unwrap_or_default());
                sentence = Some(format!("a {}{of} on {device} failed: {error}.", bio.op.name()));
            }
            Ok(())
        })?;
    }
    Ok(match (trigger, sentence) {
        (Trigger::Signal, Some(sentence)) => {
            format!("asked for a trace. Its slowest call: {sentence}")
        }
        (Trigger::Signal, None) => "asked for a trace, which has no calls.".into(),
        (_, sentence) => {
            sentence.unwrap_or("a call was slow or has failed, and is no longer in memory.".into())
        }
    })
}

/// Has the other process write a trace. Returns what to say of that.
fn write(mut trace: Trace, (directory, socket): (&PathBuf, &UnixStream), log: &Log) -> String {
    let path = display_path(&directory.join(&trace.name));
    let waiting = || log.say(format!("waiting until {path} can be written; still watching"));
    match folder::send(
        socket,
        (&trace.name, trace.is_update),
        &mut trace.file,
        (WRITE_TIMEOUT, waiting),
    ) {
        Ok(()) if trace.is_update => format!("{path} now runs to the end of that trouble"),
        Ok(()) => format!("saved {path}"),
        Err(error) => format!("cannot save {path}: {error:#}; still watching"),
    }
}
