//! The folder of saved traces, and the process that writes to it.
//!
//! A write to a disk that hangs sleeps where no signal reaches, so the monitor leaves that to another
//! process. Over a socket it sends a line of `NAME LENGTH IS_UPDATE` and so many bytes, and is answered
//! with a line that is empty or says what has failed.

use anyhow::{Context, Result, bail, ensure};
use iotracer_display::units::display_path;
use iotracer_trace::MAGIC;
use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::{fs::OpenOptionsExt, net::UnixStream},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::{Duration, SystemTime},
};

/// The name of a saved trace, with a 0 for each digit.
const PATTERN: &str = "iotracer-00000000T000000.000Z.trace";
/// How the name of one begins while it is being written.
const PARTIAL: &str = ".iotracer-partial-";

/// The name of the trace of that time since 1970. Later ones sort after it.
pub fn name_at(wall_clock_ns: u64) -> String {
    let time = humantime::format_rfc3339_millis(
        SystemTime::UNIX_EPOCH + Duration::from_nanos(wall_clock_ns),
    );
    format!("iotracer-{}.trace", time.to_string().replace(['-', ':'], ""))
}

fn is_saved_name(name: &str) -> bool {
    let fits = |(byte, model): (u8, u8)| byte == model || (model == b'0' && byte.is_ascii_digit());
    name.len() == PATTERN.len() && name.bytes().zip(PATTERN.bytes()).all(fits)
}

/// A directory that has at most so many saved traces.
pub struct Folder {
    /// It is absolute.
    pub directory: PathBuf,
    /// How many.
    pub keep: usize,
}

/// Whether a file in the folder has a name that only the monitor gives.
pub fn is_own(path: &Path) -> bool {
    path.file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|it| is_saved_name(it) || it.starts_with(PARTIAL))
}

/// Makes the directory if only its last part is missing, and checks that it can be written to.
/// Returns its absolute path.
pub fn prepare(directory: &Path) -> Result<PathBuf> {
    let check = || {
        fs::create_dir(directory)
            .or_else(|e| if e.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(e) })?;
        // One that is full may well have room later.
        let probe = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(directory).map(drop);
        probe.or_else(|e| if e.kind() == ErrorKind::StorageFull { Ok(()) } else { Err(e) })?;
        directory.canonicalize()
    };
    check().with_context(|| format!("cannot write to {}", display_path(directory)))
}

impl Folder {
    /// Writes a trace whole or not at all, and then deletes the oldest. An update is left out if the
    /// trace that it replaces has been taken away.
    pub fn save(&self, (name, is_update): (&str, bool), contents: &mut impl Read) -> Result<()> {
        let path = self.directory.join(name);
        ensure!(!is_update || path.exists(), "it has been moved or deleted");
        let mut file = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(&self.directory)?;
        io::copy(contents, file.as_file_mut())?;
        // The machine may be about to go down.
        file.as_file().sync_data()?;
        if is_update { file.persist(path) } else { file.persist_noclobber(path) }
            .map_err(|it| it.error)?;
        self.prune(name)
    }

    fn prune(&self, newest: &str) -> Result<()> {
        let is_trace = |name: &String| {
            let (mut start, flags) = ([0; MAGIC.len()], libc::O_NOFOLLOW | libc::O_NONBLOCK);
            let file =
                File::options().read(true).custom_flags(flags).open(self.directory.join(name));
            file.and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *MAGIC
        };
        let names = fs::read_dir(&self.directory)?
            .flatten()
            .filter_map(|it| it.file_name().into_string().ok());
        let mut older: Vec<_> =
            names.filter(|it| is_saved_name(it) && it != newest).filter(is_trace).collect();
        older.sort_unstable();
        older.truncate((older.len() + 1).saturating_sub(self.keep));
        older
            .iter()
            .try_for_each(|name| fs::remove_file(self.directory.join(name)))
            .context("it is saved, but an older one stays")
    }
}

/// The body of the process that writes. It returns when the monitor has closed the socket.
pub fn serve(mut socket: &UnixStream, folder: &Folder) -> Result<()> {
    let (mut input, mut line) = (BufReader::new(socket), String::new());
    while input.read_line(&mut line)? > 0 {
        let [name, length, is_update] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("bad request")
        };
        // All is read first, so that the monitor's end cannot leave half a trace.
        let mut contents = vec![0; length.parse()?];
        input.read_exact(&mut contents)?;
        let failure = folder.save((name, is_update.parse()?), &mut &contents[..]).err();
        writeln!(
            socket,
            "{}",
            failure.map_or(String::new(), |error| format!("{error:#}").replace('\n', " "))
        )?;
        line.clear();
    }
    Ok(())
}

/// Has that process save a trace. Calls `waiting` if that takes over `timeout`.
pub(super) fn send(
    mut socket: &UnixStream,
    (name, is_update): (&str, bool),
    contents: &mut File,
    (timeout, waiting): (Duration, impl FnOnce() + Send),
) -> Result<()> {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            (ended.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Timeout)).then(waiting)
        });
        let (_running, mut answer) = (running, String::new());
        writeln!(socket, "{name} {} {is_update}", contents.metadata()?.len())?;
        io::copy(contents, &mut socket)?;
        ensure!(
            BufReader::new(socket).read_line(&mut answer)? > 0,
            "the process that writes it has gone"
        );
        ensure!(answer == "\n", "{}", answer.trim_end());
        Ok(())
    })
}
