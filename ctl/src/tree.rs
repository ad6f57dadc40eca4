//! The client of a backend's file tree, for the commands that manage watches and read their logs.

use anyhow::{Context, Result, anyhow, bail};
use iotracer_bpf::serve::ROOT as BPF_ROOT;
use iotracer_common::{
    escape::unescape,
    tree::{command::LogCommand, limits, names},
};
use iotracer_display::{units::display_path, warn};
use iotracer_record::{BackendChoice, MODULE_ROOT};
use rustc_hash::FxHashMap;
use std::{
    ffi::OsString,
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Write},
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStringExt,
            fs::{MetadataExt, OpenOptionsExt},
        },
    },
    path::{self, Path, PathBuf},
};

/// A backend's tree, which was there when it was opened.
pub(crate) struct Tree {
    root: &'static Path,
}

/// A watch's directory.
pub(crate) struct Watch {
    directory: PathBuf,
}

/// What a watch's `control` and `stats` say.
#[derive(Debug, serde::Serialize)]
pub(crate) struct WatchState {
    pub enabled: bool,
    pub max_events: u64,
    pub nb_events: u64,
    pub seen: u64,
    pub overwritten: u64,
    pub missed: u64,
    /// Whether the file still exists.
    pub present: bool,
    #[serde(skip)]
    device: String,
}

impl Tree {
    pub(crate) fn open(choice: BackendChoice) -> Result<Self> {
        let module_loaded = Path::new(MODULE_ROOT).exists();
        let root = Path::new(match choice {
            BackendChoice::Module => MODULE_ROOT,
            BackendChoice::Auto if module_loaded => MODULE_ROOT,
            BackendChoice::Auto | BackendChoice::Bpf => BPF_ROOT,
        });
        let (load, serve) = ("sudo insmod iotracer.ko", "sudo iotracectl serve --daemon");
        match fs::metadata(root.join("control")).map_err(|error| error.kind()) {
            Ok(_) => Ok(Self { root }),
            Err(ErrorKind::PermissionDenied) => {
                bail!("only root may use {}; run this with sudo", root.display())
            }
            Err(ErrorKind::NotConnected) => {
                bail!("the eBPF backend has died; start it again with `{serve}`")
            }
            Err(_) => Err(match choice {
                BackendChoice::Module => anyhow!("the module is not loaded; load it with `{load}`"),
                BackendChoice::Bpf => {
                    anyhow!("the eBPF backend is not running; start it with `{serve}`")
                }
                BackendChoice::Auto => anyhow!(
                    "no backend is running; start the eBPF one with `{serve}`, \
                     or load the module with `{load}`"
                ),
            }),
        }
    }

    pub(crate) fn add(&self, path: &Path, max_events: usize) -> Result<()> {
        self.command("add", path, &format!(" {max_events}")).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::EINVAL) => anyhow!("it is not a regular file on a real filesystem"),
                Some(libc::ENOMEM) => anyhow!(
                    "no memory for {max_events} more events (all logs together hold at most {}); \
                     lower --max-events",
                    limits::EVENTS_IN_ALL_LOGS
                ),
                Some(libc::ENOSPC) => anyhow!(
                    "the limit of {} watches, or of {} names for one file, has been reached",
                    limits::WATCHES,
                    limits::NAMES_PER_WATCH
                ),
                Some(libc::EOPNOTSUPP) => {
                    anyhow!("the backend cannot hook this filesystem; its log (dmesg) says why")
                }
                _ => error.into(),
            }
        })
    }

    pub(crate) fn remove(&self, path: &Path) -> Result<()> {
        self.command("remove", path, "").map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("it is not watched"),
            _ => error.into(),
        })
    }

    fn command(&self, name: &str, path: &Path, suffix: &str) -> io::Result<()> {
        let mut argument = path::absolute(path)?.into_os_string().into_vec();
        // Space at the end of a command is ignored, so such a name is spelled another way.
        let mut _open = None;
        if argument.last().is_some_and(u8::is_ascii_whitespace) {
            match File::options().read(true).custom_flags(libc::O_PATH).open(path) {
                Ok(file) => {
                    argument = format!("/proc/self/fd/{}", file.as_raw_fd()).into_bytes();
                    _open = Some(file);
                }
                Err(_) => argument.extend(b"/."),
            }
        }
        let line = [name.as_bytes(), b" ", &argument, suffix.as_bytes()].concat();
        write_command(&self.root.join("control"), &line)
    }

    /// All watches, oldest first.
    pub(crate) fn watches(&self) -> Result<Vec<Watch>> {
        let listing = read(&self.root.join("control"))?;
        let ids = listing.split(|&byte| byte == b'\n').filter_map(|line| {
            let end = line.iter().position(|&byte| byte == b' ')?;
            str::from_utf8(&line[..end]).ok()
        });
        Ok(ids.map(|id| Watch { directory: self.root.join(id) }).collect())
    }

    /// The watch of the file that is at `path` now, or else of one that was added by that name.
    pub(crate) fn find(&self, path: &Path) -> Result<Watch> {
        let mut watches = self.watches()?;
        let metadata = fs::metadata(path).ok();
        let spellings = spellings(path);
        // A watch that is removed meanwhile fails to read, and is not the one.
        let position = metadata
            .and_then(|metadata| watches.iter().position(|watch| watch.is_of(&metadata)))
            .or_else(|| {
                watches.iter().position(|watch| {
                    watch.paths().is_ok_and(|paths| paths.iter().any(|p| spellings.contains(p)))
                })
            })
            .with_context(|| {
                format!("{} is not watched; watch it with `iotracectl add`", display_path(path))
            })?;
        Ok(watches.swap_remove(position))
    }

    /// The state of the watch of the file that is at each of `paths` now, if it has one.
    pub(crate) fn states(&self, paths: &[PathBuf]) -> Result<Vec<Option<WatchState>>> {
        let mut by_inode = FxHashMap::<_, Vec<_>>::default();
        for watch in self.watches()? {
            by_inode.entry(watch.inode()).or_default().push(watch);
        }
        let state = |path| {
            let metadata = fs::metadata(path).ok()?;
            let candidates = by_inode.get(&Some(metadata.ino()))?;
            candidates.iter().find(|watch| watch.is_of(&metadata))?.state().ok()
        };
        Ok(paths.iter().map(state).collect())
    }
}

impl Watch {
    /// The watch whose `log` or `stream` this is, if it is one.
    pub(crate) fn owning(file: &Path) -> Option<Self> {
        let directory = file.canonicalize().ok()?.parent()?.to_owned();
        let in_a_tree = [MODULE_ROOT, BPF_ROOT].map(Path::new).contains(&directory.parent()?);
        in_a_tree.then_some(Self { directory })
    }

    pub(crate) fn id(&self) -> &str {
        self.directory.file_name().and_then(|id| id.to_str()).unwrap_or_default()
    }

    fn inode(&self) -> Option<u64> {
        self.id().rsplit('_').next()?.split('.').next()?.parse().ok()
    }

    /// Warns, and returns true, if another file than the watched one is at `path` now.
    pub(crate) fn warn_if_replaced(&self, path: &Path) -> bool {
        let is_replaced = fs::metadata(path).is_ok_and(|metadata| !self.is_of(&metadata));
        // A watch that is removed meanwhile is of no file, and has no state.
        let Some(Ok(state)) = is_replaced.then(|| self.state()) else { return false };
        warn(format_args!(
            "{} was replaced: watch {} is of the file that had that name, which {}; \
             watch the new one with `iotracectl add`",
            display_path(path),
            self.id(),
            if state.present { "has lost it" } else { "is gone" },
        ));
        true
    }

    /// Whether this watches the file that `metadata` describes.
    pub(crate) fn is_of(&self, metadata: &Metadata) -> bool {
        let device = format!("{}:{}", libc::major(metadata.dev()), libc::minor(metadata.dev()));
        self.inode() == Some(metadata.ino())
            && self.state().is_ok_and(|state| state.present && state.device == device)
    }

    pub(crate) fn exists(&self) -> bool {
        self.directory.join("control").exists()
    }

    pub(crate) fn send(&self, command: LogCommand) -> Result<()> {
        let control = self.directory.join("control");
        write_command(&control, command.word().as_bytes())
            .with_context(|| format!("cannot write to {}", control.display()))
    }

    pub(crate) fn open(&self, name: &str) -> Result<File> {
        let path = self.directory.join(name);
        File::open(&path).with_context(|| format!("cannot open {}", path.display()))
    }

    pub(crate) fn paths(&self) -> Result<Vec<PathBuf>> {
        let text = read(&self.directory.join("paths"))?;
        let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        Ok(lines.map(|line| OsString::from_vec(unescape(line).collect()).into()).collect())
    }

    pub(crate) fn state(&self) -> Result<WatchState> {
        let control = String::from_utf8(read(&self.directory.join("control"))?)?;
        let stats = String::from_utf8(read(&self.directory.join("stats"))?)?;
        let parse = || {
            let text = |key| stats.lines().find_map(|l| l.strip_prefix(key)?.strip_prefix(' '));
            let number = |key| text(key)?.parse::<u64>().ok();
            let (seen, overwritten) = (number("seen")?, number("overwritten")?);
            Some(WatchState {
                enabled: control.starts_with('1'),
                max_events: control.split(' ').nth(2)?.parse().ok()?,
                nb_events: seen.checked_sub(overwritten)?,
                seen,
                overwritten,
                missed: number("missed")?,
                present: number("present")? == 1,
                device: text("device")?.to_owned(),
            })
        };
        parse().with_context(|| format!("cannot make sense of {}", self.directory.display()))
    }
}

/// The absolute paths that `path` may have been added as, though it may not exist any more.
fn spellings(path: &Path) -> Vec<PathBuf> {
    let Ok(absolute) = path::absolute(path) else { return Vec::new() };
    let by_directory = || Some(absolute.parent()?.canonicalize().ok()?.join(absolute.file_name()?));
    let resolved = absolute.canonicalize().ok().or_else(by_directory);
    let mut by_text = absolute.into_os_string().into_vec();
    let length = names::normalize(&mut by_text);
    by_text.truncate(length);
    resolved.into_iter().chain([OsString::from_vec(by_text).into()]).collect()
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn write_command(control: &Path, command: &[u8]) -> io::Result<()> {
    File::options().write(true).open(control)?.write_all(command)
}
