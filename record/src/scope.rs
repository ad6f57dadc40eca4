//! Telling the hooks what to watch, and hooking more as filesystems are mounted.
//!
//! Paths are looked up only at the start. Later, an open file would make an unmount fail, and a
//! lookup could hang; the hooks find the paths again by their names.

use super::{
    caveats::Caveats,
    coverage::{Coverage, find_sample, known_filesystem},
    devices::BlockDevice,
    layout::{Layout, foreign_mounts},
    naming::{ForeignRoot, Naming},
    processes::follow_all,
    roots::{path_of, process_of},
    stuck::StuckDevices,
    swap::SwapFiles,
};
use crate::{
    blind_spots,
    mounts::{Mount, Mounts},
};
use anyhow::{Context, Result};
use iotracer_capture::{Backend, Pins, open_path};
use iotracer_common::{
    abi::{Command, FileKey, Locate, PathScope, WatchFlags, WatchKey},
    hooks::{paths::name_key, probes::filesystems::FILESYSTEMS},
};
use iotracer_display::units::display_path;
use std::{
    collections::{BTreeMap, BTreeSet},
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

pub(super) struct Scope {
    pub hooks: Box<dyn Backend>,
    pub mounts: Mounts,
    /// If it has no roots, any file is watched.
    pub naming: Naming,
    pub coverage: Coverage,
    pub caveats: Caveats,
    /// The roots that are block devices.
    pub devices: Vec<(BlockDevice, PathBuf)>,
    /// Some root is a directory.
    has_directory: bool,
    swap_files: SwapFiles,
    stuck: StuckDevices,
    pins: Pins,
}

/// A block device that is watched as a whole.
pub(super) struct Device {
    /// Of its own inode, and of its node.
    pub keys: [FileKey; 2],
    /// The kernel's number for it.
    pub number: u32,
    pub path: PathBuf,
}

/// What is found by looking into the filesystems.
#[derive(Default)]
pub(super) struct Findings {
    /// Files whose operations are to be hooked, and their paths.
    samples: Vec<(File, PathBuf)>,
    devices: Vec<(BlockDevice, PathBuf)>,
    has_directory: bool,
    caveats: Vec<String>,
}

/// One regular file in each mount that a process has a file open in. It will use those without an
/// open that could show their operations to be missing.
fn open_files(process: &Path) -> Vec<(File, PathBuf)> {
    let (mounts, mut seen) = (Mount::all_of(process).unwrap_or_default(), BTreeSet::new());
    let sample = |entry: fs::DirEntry| {
        let file = open_path(&entry.path()).ok()?;
        let mount = Mount::holding(&mounts, &file).filter(|mount| mount.holds_data())?;
        let is_new = !seen.contains(&mount.point) && file.metadata().ok()?.is_file();
        (is_new && seen.insert(mount.point.clone())).then(|| (file, mount.point.clone()))
    };
    fs::read_dir(process.join("fd")).into_iter().flatten().flatten().filter_map(sample).collect()
}

/// Makes every lookup that a recording of `roots` and `pids` begins with.
pub(super) fn look_into(roots: &[PathBuf], pids: &[u32]) -> Result<Findings> {
    let (own, foreign) = (Mount::all_of(Path::new("/proc/self"))?, foreign_mounts(roots));
    let (layout, mut found) = (Layout::new(roots, &own, &foreign), Findings::default());
    for root in roots {
        let metadata =
            fs::metadata(root).with_context(|| format!("cannot record {}", display_path(root)))?;
        if metadata.file_type().is_block_device() {
            found.samples.push((open_device(root)?, root.clone()));
            found.devices.push((BlockDevice(device_number(&metadata)), root.clone()));
            continue;
        }
        found.has_directory |= metadata.is_dir();
        let spots = blind_spots::of_recorded(root).into_iter();
        found.caveats.extend(spots.map(|spot| format!("{}: {spot}", display_path(root))));
    }
    if roots.is_empty() {
        // A command inherits this process's.
        found.samples.extend(open_files(Path::new("/proc/self")));
        follow_all(pids, |pid| {
            found.samples.extend(open_files(format!("/proc/{pid}").as_ref()));
            Ok(())
        })?;
    }
    // Its server may not answer, and nobody has asked for it.
    let may_hang =
        |mount: &Mount| roots.is_empty() && mount.device >> 20 == 0 && mount.kind != "zfs";
    let mut sampled = BTreeSet::new();
    for (mount, top) in layout.in_scope() {
        if known_filesystem(mount).is_some() || may_hang(mount) || sampled.contains(&mount.kind) {
            continue;
        }
        match find_sample(top, &own) {
            Ok(None) => {}
            Ok(Some(file)) => {
                sampled.insert(&mount.kind);
                let directory = [top, top.parent().unwrap_or(top)].into_iter().find(|p| p.is_dir());
                let files =
                    [file].into_iter().chain(directory.and_then(|path| open_path(path).ok()));
                found.samples.extend(files.map(|file| (file, top.into())));
            }
            Err(error) => found.caveats.push(format!(
                "{}: its filesystem is hooked only once a file there is opened, because none was \
                 found ({error:#})",
                display_path(top)
            )),
        }
    }
    Ok(found)
}

impl Scope {
    /// Hooks the filesystems that `roots` need. Nothing is watched yet.
    pub(super) fn new(hooks: Box<dyn Backend>, roots: Vec<PathBuf>, pids: &[u32]) -> Result<Self> {
        let mounts = Mounts::new().context("cannot read the mount table")?;
        let (swap_files, found) = (SwapFiles::new(), look_into(&roots, pids)?);
        let mut scope = Self {
            hooks,
            mounts,
            naming: Naming { foreign_mounts: foreign_mounts(&roots), roots, ..Naming::default() },
            coverage: Coverage::default(),
            caveats: Caveats::default(),
            devices: found.devices,
            has_directory: found.has_directory,
            swap_files,
            stuck: StuckDevices::default(),
            pins: Pins::new()?,
        };
        found.caveats.into_iter().for_each(|caveat| scope.caveats.add(caveat));
        for (file, path) in found.samples {
            let outcome = scope.hooks.attach_file(file.as_fd());
            scope.note_hooking(&path, outcome, true)?;
        }
        scope.take_in_mounts(true)?;
        scope.take_in_swap_files();
        scope.check_partitions();
        scope.find_home()?;
        Ok(scope)
    }

    pub(super) fn layout(&self) -> Layout<'_> {
        Layout::new(&self.naming.roots, self.mounts.present(), &self.naming.foreign_mounts)
    }

    /// A failure is an error if the user has named that place and `may_refuse`, and else a caveat.
    fn note_hooking(&mut self, path: &Path, outcome: Result<()>, may_refuse: bool) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        if may_refuse && self.naming.is_below_root(path) {
            return Err(error.context(format!("cannot record {}", display_path(path))));
        }
        self.caveats.add(format!(
            "the filesystem of {} could not be hooked ({error:#})",
            display_path(path)
        ));
        Ok(())
    }

    fn take_in_mounts(&mut self, is_start: bool) -> Result<()> {
        let layout = self.layout();
        let in_scope = layout.in_scope();
        let place =
            |mount: &Mount| in_scope.iter().find(|known| known.0 == mount).map(|known| known.1);
        let to_hook = layout.to_hook().into_iter();
        let to_hook: Vec<_> = to_hook
            .map(|(at, mount)| (at, place(mount).unwrap_or(&mount.point).to_owned()))
            .collect();
        // Without roots, most mounts are never used. Those that are get their caveats then.
        let used = in_scope.iter().filter(|_| !self.naming.roots.is_empty());
        let mut told = BTreeSet::new();
        let spots: Vec<_> = used
            .filter(|(mount, _)| told.insert(mount.device))
            .flat_map(|&(mount, path)| {
                blind_spots::of_mount(mount)
                    .into_iter()
                    .map(move |spot| format!("{}: {spot}", display_path(path)))
            })
            .collect();
        spots.into_iter().for_each(|spot| self.caveats.add(spot));
        for (index, path) in to_hook {
            let outcome = self.coverage.hook(&mut *self.hooks, index);
            self.note_hooking(&path, outcome, is_start)?;
        }
        Ok(())
    }

    /// A file on the filesystem with that device number is used, for the first time.
    pub(super) fn note_filesystem(&mut self, device: u32) {
        let mount = self.mounts.known().iter().find(|mount| mount.device == device);
        if let Some(mount) = mount.filter(|_| self.naming.roots.is_empty()) {
            for spot in blind_spots::of_mount(mount) {
                self.caveats.add(format!("{}: {spot}", display_path(&mount.point)));
            }
        }
    }

    fn take_in_swap_files(&mut self) {
        for path in self.swap_files.read().iter().filter(|path| self.naming.is_below_root(path)) {
            self.caveats.add(format!(
                "{} is a swap file, and the bios of swapping are missing",
                display_path(path)
            ));
        }
    }

    fn check_partitions(&mut self) {
        for (device, path) in &self.devices {
            let is_named =
                |partition: &BlockDevice| self.devices.iter().any(|other| other.0 == *partition);
            let others = device.partitions().into_iter().filter(|partition| !is_named(partition));
            let mut names: Vec<_> = others.map(BlockDevice::name).collect();
            names.sort();
            if !names.is_empty() {
                let (path, names) = (display_path(path), names.join(", "));
                self.caveats.add(format!(
                    "{path}: I/O through its partitions is missing; name them too ({names})"
                ));
            }
        }
    }

    /// Learns which of the paths that calls come by mean the same to this process.
    fn find_home(&mut self) -> Result<()> {
        let top = open_path(Path::new("/"))?;
        let namespace = self.hooks.locate(top.as_fd(), Locate::Namespace)?;
        if namespace == 0 {
            let text = "the hooks cannot follow this kernel's mounts, so what is mounted during the recording is missing";
            self.caveats.add(text.into());
        } else if self.hooks.locate(top.as_fd(), Locate::Depth)? == 0 {
            self.naming.home = (namespace, self.hooks.locate(top.as_fd(), Locate::Anchor)?);
        }
        Ok(())
    }

    /// Leaves a file out, wherever it is, and returns its key. If it is on a filesystem that is
    /// recorded whole, its bios are still passed on, to be counted.
    pub(super) fn exclude(&self, file: &File) -> Result<u64> {
        let device = Mount::holding(self.mounts.present(), file).map(|mount| mount.device);
        let is_counted = self.layout().whole_devices().iter().any(|whole| Some(whole.1) == device);
        let key = self.hooks.file_key(file.as_fd())?;
        self.hooks.add_watch_flags(
            key.into(),
            WatchFlags::EXCLUDED | WatchFlags::LAYER.when(is_counted),
        )?;
        Ok(key.0)
    }

    /// Starts watching the roots.
    pub(super) fn watch(&mut self) -> Result<Vec<Device>> {
        let mut devices = Vec::new();
        for root in self.naming.roots.clone() {
            devices.extend(
                self.watch_root(&root)
                    .with_context(|| format!("cannot record {}", display_path(&root)))?,
            );
        }
        // The hooks would find these at their first use, but their own bios may come before that.
        let layout = self.layout();
        let is_on_disk = |mount: &&Mount| mount.device >> 20 != 0 || mount.kind == "btrfs";
        for mount in layout.below().filter(is_on_disk) {
            let watch = || {
                let Ok(file) = open_path(&mount.point) else { return Ok(()) };
                self.hooks.watch_devices(file.as_fd())?;
                self.give(&file, &mount.point, WatchFlags::TREE).map(drop)
            };
            watch().with_context(|| format!("cannot record {}", display_path(&mount.point)))?;
        }
        let mounts: BTreeMap<_, _> =
            layout.in_scope().into_iter().map(|(at, _)| (at.device, at)).collect();
        let mounted = mounts.into_values().flat_map(BlockDevice::of_mount);
        let all: BTreeSet<_> = mounted.chain(self.devices.iter().map(|named| named.0)).collect();
        self.stuck = StuckDevices::new(all);
        self.hooks.command(Command::Invalidate)?;
        Ok(devices)
    }

    /// Gives the file at `path` watch flags, and returns the key that they are under.
    fn give(&self, file: &File, path: &Path, flags: WatchFlags) -> Result<WatchKey> {
        let table = if process_of(path).is_some() {
            &self.naming.foreign_mounts
        } else {
            self.mounts.present()
        };
        let filesystem = Mount::along(table, path).pop().and_then(known_filesystem);
        let key =
            if filesystem.is_some_and(|index| FILESYSTEMS[index].magic.has_persistent_inodes()) {
                self.hooks.persistent_key(file.as_fd())?
            } else {
                self.pin(file)?.into()
            };
        self.hooks.add_watch_flags(key, flags)?;
        Ok(key)
    }

    /// Keeps a file in memory, and returns the key by which records name it.
    fn pin(&self, file: &File) -> Result<FileKey> {
        self.pins
            .add(file.as_fd())
            .context("cannot keep it in memory; raise fs.inotify.max_user_watches")?;
        self.hooks.file_key(file.as_fd())
    }

    fn watch_root(&mut self, path: &Path) -> Result<Option<Device>> {
        let file = open_path(path)?;
        let metadata = file.metadata()?;
        if metadata.file_type().is_block_device() {
            let device = open_device(path)?;
            let keys = [self.hooks.file_key(device.as_fd())?, self.pin(&file)?];
            keys.iter()
                .try_for_each(|&key| self.hooks.add_watch_flags(key.into(), WatchFlags::WATCHED))?;
            self.hooks.watch_devices(device.as_fd())?;
            return Ok(Some(Device { keys, number: device_number(&metadata), path: path.into() }));
        }
        self.hooks.watch_devices(file.as_fd())?;
        self.give(
            &file,
            path,
            if metadata.is_dir() { WatchFlags::TREE } else { WatchFlags::WATCHED },
        )?;

        // Whatever comes to have its name is watched as well: in its directory, wherever that moves
        // to, in its filesystem, and through whatever is mounted.
        if let Some((above, name)) = path.parent().zip(path.file_name()) {
            let parent = self.give(&open_path(above)?, above, WatchFlags::PARENT)?;
            self.hooks.add_watch_flags(name_key(parent, name.as_bytes()), WatchFlags::WATCHED)?;
        }
        let namespace = self.hooks.locate(file.as_fd(), Locate::Namespace)?;
        let is_foreign = process_of(path).is_some();
        let through_mounts = if is_foreign { PathScope::Private } else { PathScope::Shared };
        for which in
            [PathScope::Filesystem].into_iter().chain((namespace != 0).then_some(through_mounts))
        {
            self.hooks.watch_path(file.as_fd(), which)?;
        }
        if is_foreign {
            let root = ForeignRoot { namespace, seen: path_of(&file)?, path: path.into() };
            self.naming.foreign_roots.push(root);
        }
        Ok(None)
    }

    /// Takes in what has been mounted, unmounted or swapped to. Returns whether the mounts changed.
    pub(super) fn catch_up(&mut self) -> Result<bool> {
        if self.swap_files.has_changed() {
            self.take_in_swap_files();
        }
        let has_changed = self.mounts.has_changed();
        if has_changed {
            self.mounts.read_again().context("cannot read the mount table")?;
            self.take_in_mounts(false)?;
        }
        self.coverage.catch_up(&mut *self.hooks);
        Ok(has_changed)
    }

    /// Adds the caveats that are known at the end. `other_names` are the devices on which a file was
    /// used that may have a watched name too.
    pub(super) fn finish(&mut self, [start_ns, end_ns]: [u64; 2], other_names: &[u32]) {
        self.stuck.caveats(end_ns - start_ns).for_each(|caveat| self.caveats.add(caveat));
        self.coverage.finish(start_ns, &mut self.caveats);
        self.check_partitions();
        let layout = self.layout();
        let is_suspect = |&(mount, _): &(&Mount, &Path)| {
            self.has_directory && other_names.contains(&mount.device)
        };
        let suspect =
            layout.in_scope().into_iter().find(is_suspect).map(|(_, path)| display_path(path));
        if let Some(path) = suspect {
            self.caveats.add(format!(
                "files with several hard links were used on the filesystem of {path}; if one has a \
                 recorded name too, its I/O through the others may be missing"
            ));
        }
    }
}

fn device_number(node: &fs::Metadata) -> u32 {
    libc::major(node.rdev()) << 20 | libc::minor(node.rdev())
}

/// Opening it for writing would have udev look at it again afterwards.
fn open_device(path: &Path) -> Result<File> {
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    opened.with_context(|| format!("cannot open {}", display_path(path)))
}
