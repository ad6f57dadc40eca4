//! Telling the hooks what to watch, and keeping that up as filesystems are mounted.

use super::mounts::{Mount, Mounts};
use crate::{blind_spots, units::shown};
use anyhow::{Context, Result, bail};
use iotracer_capture::{Hooks, Pins, open_path};
use iotracer_common::{
    capture::{control::Verb, files::role, paths::name_key},
    kernel::{OVERLAY_MAGIC, has_lasting_inodes, is_pseudo_filesystem},
};
use nix::sys::statfs::fstatfs;
use rustc_hash::FxHashSet;
use std::{
    collections::VecDeque,
    fs::{self, File},
    os::{
        fd::AsFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
        },
    },
    path::{Path, PathBuf},
};

/// How many entries are looked at for a file whose operations can be hooked.
const MOST_SEARCHED: usize = 2000;

pub(super) struct Scope {
    pub hooks: Box<dyn Hooks>,
    pub mounts: Mounts,
    /// What the user named, without symbolic links. If it is empty, any file is watched.
    pub roots: Vec<PathBuf>,
    /// The magic numbers of the filesystems whose operations are hooked, or cannot be.
    covered: FxHashSet<u32>,
    pins: Pins,
    pub warnings: Vec<String>,
}

/// A block device that is watched as a whole.
pub(super) struct Device {
    /// Of its own inode, and of its node.
    pub keys: [u64; 2],
    /// The kernel's number for it.
    pub number: u32,
    pub path: PathBuf,
}

/// Makes a path that the user has given absolute, if it can be recorded.
pub(crate) fn check_root(path: &Path) -> Result<PathBuf> {
    let check = || {
        let (absolute, file) = (path.canonicalize()?, open_path(path)?);
        let kind = file.metadata()?.file_type();
        if !(kind.is_file() || kind.is_dir() || kind.is_block_device()) {
            bail!("it is not a file, a directory or a block device");
        }
        if is_pseudo_filesystem(magic(&file)?.into()) {
            bail!("it is an interface of the kernel's, and holds no data");
        }
        Ok(absolute)
    };
    check().with_context(|| format!("cannot record {}", shown(path)))
}

fn magic(file: &File) -> Result<u32> {
    Ok(fstatfs(file)?.filesystem_type().0 as u32)
}

/// A regular file in the filesystem of `directory`, or failing that a new one that has no name.
fn sample(directory: &Path, wanted: u32, others: &[Mount]) -> Option<File> {
    let (mut queue, mut searched) = (VecDeque::from([directory.to_owned()]), 0);
    while let Some(next) = queue.pop_front() {
        for entry in
            fs::read_dir(next).into_iter().flatten().flatten().take(MOST_SEARCHED - searched)
        {
            searched += 1;
            match entry.file_type() {
                _ if others.iter().any(|mount| mount.point == entry.path()) => {}
                Ok(kind) if kind.is_dir() => queue.push_back(entry.path()),
                Ok(kind) if kind.is_file() => match open_path(&entry.path()) {
                    Ok(file) if magic(&file).ok() == Some(wanted) => return Some(file),
                    _ => {}
                },
                _ => {}
            }
        }
    }
    File::options().write(true).custom_flags(libc::O_TMPFILE).mode(0o600).open(directory).ok()
}

impl Scope {
    /// Hooks the filesystems that `roots` need. Nothing is watched yet.
    pub(super) fn new(hooks: Box<dyn Hooks>, roots: Vec<PathBuf>) -> Result<Self> {
        let (mounts, pins) = (Mounts::new().context("cannot read the mount table")?, Pins::new()?);
        let mut scope = Self {
            hooks,
            mounts,
            roots,
            covered: FxHashSet::default(),
            pins,
            warnings: Vec::new(),
        };
        for path in scope.tops() {
            if fs::metadata(&path).is_ok_and(|metadata| metadata.file_type().is_block_device()) {
                scope.hooks.cover(open_device(&path)?.as_fd())?;
                continue;
            }
            scope.cover(&path).with_context(|| format!("cannot record {}", shown(&path)))?;
            let spots = blind_spots::of(&path).into_iter();
            scope.warnings.extend(spots.map(|spot| format!("{}: {spot}", shown(&path))));
        }
        // What is below an overlay is in some other filesystem's files.
        if scope.roots.is_empty() || scope.covered.contains(&(OVERLAY_MAGIC as u32)) {
            let mounts = scope.mounts.present().iter().filter(|mount| mount.is_safe_to_search());
            for point in mounts.map(|mount| mount.point.clone()).collect::<Vec<_>>() {
                // If this one turns out to be used, that is counted.
                let _ = scope.cover(&point);
            }
        }
        Ok(scope)
    }

    /// The roots, and the mounts below them.
    fn tops(&self) -> Vec<PathBuf> {
        let below = self.mounts.present().iter().filter(|mount| self.is_below_root(mount));
        self.roots.iter().cloned().chain(below.map(|mount| mount.point.clone())).collect()
    }

    fn is_below_root(&self, mount: &Mount) -> bool {
        self.roots.iter().any(|root| mount.point.starts_with(root) && mount.point != *root)
            && mount.kind != "autofs"
            && open_path(&mount.point)
                .is_ok_and(|file| magic(&file).is_ok_and(|m| !is_pseudo_filesystem(m.into())))
    }

    /// Hooks the filesystem that `path` is in. If it has no file and none can be made, that waits
    /// until one is used.
    pub(super) fn cover(&mut self, path: &Path) -> Result<()> {
        let file = open_path(path)?;
        let magic = magic(&file)?;
        if self.covered.contains(&magic) || is_pseudo_filesystem(magic.into()) {
            return Ok(());
        }
        let (directory, regular) = match file.metadata()?.file_type() {
            kind if kind.is_dir() => (Some(file), sample(path, magic, self.mounts.present())),
            kind if kind.is_file() => {
                let parent = path.parent().and_then(|parent| open_path(parent).ok());
                (parent.filter(|parent| self::magic(parent).ok() == Some(magic)), Some(file))
            }
            _ => return Ok(()),
        };
        let Some(regular) = regular else { return Ok(()) };
        self.covered.insert(magic);
        [regular].iter().chain(&directory).try_for_each(|file| self.hooks.cover(file.as_fd()))
    }

    pub(super) fn is_covered(&self, magic: u32) -> bool {
        self.covered.contains(&magic)
    }

    /// Leaves a file out, wherever it is.
    pub(super) fn exclude(&self, file: &File) -> Result<()> {
        self.hooks.add_roles(self.hooks.identify(file.as_fd())?, role::EXCLUDED)
    }

    /// Starts watching the roots.
    pub(super) fn watch(&mut self) -> Result<Vec<Device>> {
        let mut devices = Vec::new();
        for path in self.tops() {
            devices.extend(
                self.watch_one(&path).with_context(|| format!("cannot record {}", shown(&path)))?,
            );
        }
        self.hooks.ask(Verb::Forget, 0, 0)?;
        Ok(devices)
    }

    /// Gives a file roles, and returns the key that they are under.
    fn give(&self, file: &File, roles: u64) -> Result<u64> {
        let key = if has_lasting_inodes(magic(file)?.into()) {
            self.hooks.identify_lastingly(file.as_fd())?
        } else {
            self.pin(file)?
        };
        self.hooks.add_roles(key, roles)?;
        Ok(key)
    }

    /// Keeps a file in memory, and returns the key by which records name it.
    fn pin(&self, file: &File) -> Result<u64> {
        self.pins
            .add(file.as_fd())
            .context("cannot keep it in memory; raise fs.inotify.max_user_watches")?;
        self.hooks.identify(file.as_fd())
    }

    fn watch_one(&mut self, path: &Path) -> Result<Option<Device>> {
        let file = open_path(path)?;
        let metadata = file.metadata()?;
        if metadata.file_type().is_block_device() {
            let device = open_device(path)?;
            let keys = [self.hooks.identify(device.as_fd())?, self.pin(&file)?];
            keys.iter().try_for_each(|&key| self.hooks.add_roles(key, role::WATCHED))?;
            self.hooks.watch_devices(device.as_fd())?;
            let number = libc::major(metadata.rdev()) << 20 | libc::minor(metadata.rdev());
            return Ok(Some(Device { keys, number, path: path.into() }));
        }
        self.hooks.watch_devices(file.as_fd())?;
        self.give(&file, if metadata.is_dir() { role::TREE } else { role::WATCHED })?;
        // Whatever comes to have its name is watched as well.
        if let Some((parent, name)) = path.parent().zip(path.file_name()) {
            let parent = self.give(&open_path(parent)?, role::PARENT)?;
            self.hooks.add_roles(name_key(parent, name.as_bytes()), role::WATCHED)?;
        }
        Ok(None)
    }

    /// Takes in the filesystems that have been mounted since the last time. Returns where those are
    /// that had to be watched, and were not until now.
    pub(super) fn follow_mounts(&mut self) -> Vec<(PathBuf, Result<()>)> {
        let mut outcomes = Vec::new();
        for mount in self.mounts.refresh() {
            if self.is_below_root(&mount) || self.roots.contains(&mount.point) {
                let watched = self.cover(&mount.point).and_then(|()| self.watch_one(&mount.point));
                let watched = watched.and_then(|_| self.hooks.ask(Verb::Forget, 0, 0).map(drop));
                outcomes.push((mount.point, watched));
            } else if self.roots.is_empty() && mount.is_safe_to_search() {
                let _ = self.cover(&mount.point);
            }
        }
        outcomes
    }
}

/// Opening it for writing would have udev look at it again afterwards.
fn open_device(path: &Path) -> Result<File> {
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    opened.with_context(|| format!("cannot open {}", shown(path)))
}
