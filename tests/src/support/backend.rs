//! The backend under test.

use super::shell::sh;
use nix::errno::Errno;
use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    sync::OnceLock,
};

/// Stays watched between tests, because attaching and detaching the hooks takes a second.
const ANCHOR: &str = "/tmp/anchor";

static CHOSEN: OnceLock<Backend> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backend {
    Module,
    Bpf,
}

impl Backend {
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Module, Self::Bpf].into_iter().find(|backend| backend.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Module => "module",
            Self::Bpf => "bpf",
        }
    }

    pub(crate) fn root(self) -> &'static str {
        match self {
            Self::Module => "/proc/iotracer",
            Self::Bpf => "/run/iotracer",
        }
    }

    pub(crate) fn is_running(self) -> bool {
        Path::new(self.root()).join("control").exists()
    }

    /// The command that starts it, with `max_events` as the default capacity.
    pub(crate) fn start_command(self, max_events: Option<u64>) -> String {
        let (command, option) = match self {
            Self::Module => ("insmod /opt/iotracer/iotracer.ko", "MAX_EVENTS"),
            Self::Bpf => ("iotracectl serve --daemon", "--max-events"),
        };
        max_events.map_or(command.into(), |count| format!("{command} {option}={count}"))
    }

    pub(crate) fn start(self, max_events: Option<u64>) {
        sh!("{}", self.start_command(max_events));
    }

    pub(crate) fn stop(self) {
        match self {
            Self::Module => sh!("rmmod iotracer"),
            Self::Bpf => sh!("kill $(cat /run/iotracer.pid); flock /run/iotracer.pid true"),
        };
        assert!(!self.is_running());
    }

    /// Writes to the root's `control`.
    pub(crate) fn command(self, command: impl AsRef<[u8]>) -> Result<(), Errno> {
        write(&format!("{}/control", self.root()), command.as_ref())
    }

    /// The lines of the root's `control`, but for the anchor's.
    pub(crate) fn listing(self) -> Vec<String> {
        let text = fs::read(format!("{}/control", self.root())).unwrap();
        let text = String::from_utf8_lossy(&text);
        text.lines().filter(|line| !line.ends_with(ANCHOR)).map(str::to_owned).collect()
    }
}

pub(crate) fn choose(backend: Backend) {
    CHOSEN.set(backend).unwrap();
}

pub(crate) fn backend() -> Backend {
    *CHOSEN.get().unwrap()
}

pub(crate) fn ensure_running() {
    if !backend().is_running() {
        backend().start(None);
        File::create(ANCHOR).unwrap();
        backend().command(format!("add {ANCHOR}")).unwrap();
    }
}

/// Leaves what a recording needs, and no watch.
pub(crate) fn ensure_recordable() {
    match (backend(), backend().is_running()) {
        (Backend::Module, false) => backend().start(None),
        (Backend::Module, true) => drop(backend().command(format!("remove {ANCHOR}"))),
        (Backend::Bpf, true) => backend().stop(),
        (Backend::Bpf, false) => {}
    }
}

/// Stops the backend until this is dropped. The next test finds it as it was.
pub(crate) struct Stopped(());

impl Stopped {
    pub(crate) fn new() -> Self {
        backend().stop();
        Self(())
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        if backend().is_running() {
            backend().stop();
        }
    }
}

/// Writes as `echo ... > path` does, in one call.
pub(crate) fn write(path: &str, bytes: &[u8]) -> Result<(), Errno> {
    let written = File::create(path).and_then(|mut file| file.write(bytes));
    let written = written.map_err(|error| Errno::try_from(error).unwrap())?;
    assert_eq!(written, bytes.len());
    Ok(())
}
