//! The file tree at `/run/iotracer`.

mod files;
mod registry;
mod tracer;
mod watch;
mod writer;

use crate::{BpfHooks, requirements};
use anyhow::{Context, Result, bail};
use fuser::{Config, Session, SessionACL};
use nix::{
    errno::Errno,
    fcntl::{Flock, FlockArg},
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::signal::{SigSet, Signal, kill},
    unistd::Pid,
};
use registry::Registry;
use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    },
    sync::Arc,
    thread,
};

/// Where the tree is mounted.
pub const ROOT: &str = "/run/iotracer";
/// Holds the server's process id, and is locked while it runs.
pub const PID_FILE: &str = "/run/iotracer.pid";

/// A tree that is mounted and answers. Dropping it unmounts it.
pub struct Server {
    registry: Arc<Registry>,
    signals: SigSet,
    _mount: Mount,
    _lock: Flock<File>,
}

struct Mount;

impl Server {
    /// Mounts the tree. `default_capacity` is that of a log when `add` names none, and `complain`
    /// gets the causes that an error number cannot tell.
    ///
    /// It must be called before any other thread is started, for them not to get the signals.
    pub fn start(default_capacity: usize, complain: fn(&anyhow::Error)) -> Result<Self> {
        requirements::privileges()?;
        let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        signals.thread_block()?;
        let lock = lock()?;
        // A kernel that the programs cannot run on is better told now than at the first `add`.
        BpfHooks::rehearse()?;

        let device = requirements::open_fuse()?;
        let mount = Mount::new(&device).with_context(|| format!("cannot mount {ROOT}"))?;
        let registry = Arc::new(Registry::new(default_capacity, complain)?);
        let tree = files::Tree::new(registry.clone());
        let session = Session::from_fd(tree, device.into(), SessionACL::All, Config::default())?;
        thread::spawn(move || {
            if let Err(error) = session.run() {
                complain(&error.into());
            }
            // Someone has unmounted the tree.
            let _ = kill(Pid::this(), Signal::SIGTERM);
        });
        registry.set_own_device(fs::metadata(ROOT)?.dev());
        let reader = registry.clone();
        thread::spawn(move || reader.read_forever());
        Ok(Self { registry, signals, _mount: mount, _lock: lock })
    }

    /// Serves until SIGTERM, SIGINT or SIGHUP, and then detaches.
    pub fn run(self) -> Result<()> {
        self.signals.wait()?;
        self.registry.close();
        Ok(())
    }
}

fn lock() -> Result<Flock<File>> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o644).open(PID_FILE);
    let file = file.with_context(|| format!("cannot open {PID_FILE}"))?;
    let mut lock = match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
        Ok(lock) => lock,
        Err((_, Errno::EWOULDBLOCK)) => {
            let pid = fs::read_to_string(PID_FILE).unwrap_or_default();
            bail!("{ROOT} is already being served, by process {}", pid.trim());
        }
        Err((_, errno)) => return Err(errno).with_context(|| format!("cannot lock {PID_FILE}")),
    };
    lock.set_len(0)?;
    writeln!(lock, "{}", Pid::this())?;
    Ok(lock)
}

impl Mount {
    fn new(device: &File) -> Result<Self> {
        // What a server that was killed has left.
        while fs::metadata(ROOT).is_err_and(|error| error.raw_os_error() == Some(libc::ENOTCONN)) {
            umount2(ROOT, MntFlags::MNT_DETACH)?;
        }
        DirBuilder::new().recursive(true).mode(0o755).create(ROOT)?;
        // The kernel checks the modes, which let only root in.
        let options = format!(
            "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions",
            device.as_raw_fd()
        );
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("iotracer"), ROOT, Some("fuse.iotracer"), flags, Some(&*options))?;
        Ok(Self)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = umount2(ROOT, MntFlags::MNT_DETACH);
        let _ = fs::remove_dir(ROOT);
    }
}
