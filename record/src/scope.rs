//! Telling the hooks what to watch, and hooking more as filesystems are mounted.
//!
//! Paths are looked up only at the start. Later, an open file would make an unmount fail, and a
//! lookup could hang; the hooks find the paths again by their names.

use crate::{
    blind_spots,
    caveats::Caveats,
    coverage::{Coverage, known_filesystem},
    devices::BlockDevice,
    layout::{Layout, Place, foreign_mounts},
    mounts::{Mount, Mounts},
    naming::{ForeignRoot, Naming},
    plan::Plan,
    roots::{path_of, process_of},
    stuck::StuckDevices,
    survey::{open_device, survey},
    swap::SwapFiles,
};
use anyhow::{Context, Result};
use iotracer_capture::{Pins, backend::Backend, open_path};
use iotracer_common::{
    abi::{Command, DevT, FileKey, Locate, PathScope, WatchFlags, WatchKey},
    hooks::{paths::name_key, probes::filesystems::FILESYSTEMS},
};
use iotracer_display::units::display_path;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, fs::FileTypeExt},
    },
    path::{Path, PathBuf},
};

/// What the roots of containers are made of. The mounts of their layers need not be in any table.
const IMAGE_FILESYSTEMS: [&str; 3] = ["overlay", "erofs", "squashfs"];

/// The hooks, and what they watch.
pub(crate) struct Scope {
    pub hooks: Box<dyn Backend>,
    pub mounts: Mounts,
    /// If it has no roots, any file is watched.
    pub naming: Naming,
    pub coverage: Coverage,
    pub caveats: Caveats,
    /// The roots that are block devices.
    pub devices: Vec<(BlockDevice, PathBuf)>,
    /// There are no roots, and everything is watched from the start.
    pub is_everything: bool,
    /// Some root is a directory.
    has_directory: bool,
    swap_files: SwapFiles,
    stuck: StuckDevices,
    pins: Pins,
}

/// A block device that is watched as a whole.
pub(crate) struct Device {
    /// Of its own inode, and of its node.
    pub keys: [FileKey; 2],
    /// The kernel's number for it.
    pub number: DevT,
    pub path: PathBuf,
}

impl Scope {
    /// Hooks the filesystems that `roots` need. Nothing is watched yet.
    pub(crate) fn new(hooks: Box<dyn Backend>, plan: &Plan) -> Result<Self> {
        let (roots, pids) = (plan.roots.clone(), &plan.pids);
        let mounts = Mounts::new().context("cannot read the mount table")?;
        let (swap_files, found) = (SwapFiles::new(), survey(&roots, pids)?);
        let mut scope = Self {
            hooks,
            mounts,
            naming: Naming { foreign_mounts: foreign_mounts(&roots), roots, ..Naming::default() },
            coverage: Coverage::default(),
            caveats: Caveats::default(),
            devices: found.devices,
            is_everything: plan.everything,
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
        scope.hook_mounts(true)?;
        scope.check_swap_files();
        scope.check_partitions();
        scope.find_home()?;
        Ok(scope)
    }

    pub(crate) fn layout(&self) -> Layout<'_> {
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

    /// Hooks the filesystems that the mounts of this moment call for.
    fn hook_mounts(&mut self, is_start: bool) -> Result<()> {
        let layout = self.layout();
        let in_scope = layout.in_scope();
        let place =
            |mount: &Mount| in_scope.iter().find(|known| known.0 == mount).map(|known| known.1);
        let to_hook = layout.to_hook().into_iter();
        let mut to_hook: Vec<_> = to_hook
            .map(|(at, mount)| (at, place(mount).unwrap_or(&mount.point).to_owned(), is_start))
            .collect();
        // Without roots, most mounts are never used. Those that are get their caveats then.
        let used = in_scope.iter().filter(|_| !self.naming.roots.is_empty());
        let mut seen = BTreeSet::new();
        let spots: Vec<_> = used
            .filter(|(mount, _)| seen.insert(mount.device))
            .flat_map(|&(mount, path)| {
                blind_spots::of_mount(mount)
                    .into_iter()
                    .map(move |spot| format!("{}: {spot}", display_path(path)))
            })
            .collect();
        spots.into_iter().for_each(|spot| self.caveats.add(spot));
        // One of these may be mounted at any time, also where this process does not see it.
        let drivers = if self.is_everything {
            fs::read_to_string("/proc/filesystems")?
        } else {
            String::new()
        };
        for (index, filesystem) in FILESYSTEMS.iter().enumerate() {
            let name = filesystem.types[0].to_string_lossy();
            let is_loaded = drivers.contains(&format!("\t{name}\n"))
                || (self.is_everything && filesystem.module.is_empty());
            if (filesystem.is_local || IMAGE_FILESYSTEMS.contains(&&*name)) && is_loaded {
                to_hook.push((index, format!("any {name} file").into(), false));
            }
        }
        self.coverage.hook_together(&mut *self.hooks, to_hook.iter().map(|&(index, ..)| index));
        for (index, path, may_refuse) in to_hook {
            let outcome = self.coverage.hook(&mut *self.hooks, index);
            self.note_hooking(&path, outcome, may_refuse)?;
        }
        Ok(())
    }

    /// A file on the filesystem with that device number is used, for the first time.
    pub(crate) fn note_filesystem(&mut self, device: DevT) {
        let mount = self.mounts.known().iter().find(|mount| mount.device == device);
        if let Some(mount) = mount.filter(|_| self.naming.roots.is_empty()) {
            for spot in blind_spots::of_mount(mount) {
                self.caveats.add(format!("{}: {spot}", display_path(&mount.point)));
            }
        }
    }

    fn check_swap_files(&mut self) {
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
    pub(crate) fn exclude(&self, file: &File) -> Result<FileKey> {
        let device = Mount::holding(self.mounts.present(), file).map(|mount| mount.device);
        let is_counted = self.is_everything
            || self.layout().whole_devices().iter().any(|whole| Some(whole.1) == device);
        let key = self.hooks.file_key(file.as_fd())?;
        self.hooks.add_watch_flags(
            key.into(),
            WatchFlags::EXCLUDED | WatchFlags::LAYER.when(is_counted),
        )?;
        Ok(key)
    }

    /// Starts watching the roots.
    pub(crate) fn watch(&mut self) -> Result<Vec<Device>> {
        let mut devices = Vec::new();
        for root in self.naming.roots.clone() {
            devices.extend(
                self.watch_root(&root)
                    .with_context(|| format!("cannot record {}", display_path(&root)))?,
            );
        }
        // The hooks would find these at their first use, but their own bios may come before that.
        let layout = self.layout();
        let is_on_disk = |mount: &&Mount| !mount.device.is_anonymous() || mount.kind == "btrfs";
        for mount in layout.below().filter(is_on_disk) {
            let watch = || {
                let Ok(file) = open_path(&mount.point) else { return Ok(()) };
                self.hooks.watch_devices(file.as_fd())?;
                self.add_flags(&file, &mount.point, WatchFlags::TREE).map(drop)
            };
            watch().with_context(|| format!("cannot record {}", display_path(&mount.point)))?;
        }
        self.stuck = StuckDevices::new(self.block_devices());
        self.hooks.command(Command::Invalidate)?;
        Ok(devices)
    }

    /// The devices that are named, and those of the filesystems in scope.
    pub(crate) fn block_devices(&self) -> BTreeSet<BlockDevice> {
        let layout = self.layout();
        let mounts: BTreeMap<_, _> =
            layout.in_scope().into_iter().map(|(at, _)| (at.device, at)).collect();
        let mounted = mounts.into_values().flat_map(BlockDevice::of_mount);
        mounted.chain(self.devices.iter().map(|named| named.0)).collect()
    }

    /// The roots and the filesystems in scope. Of those on one device, the most general comes first.
    pub(crate) fn places(&self) -> Vec<Place> {
        let (layout, roots) = (self.layout(), &self.naming.roots);
        let indexes: BTreeMap<_, _> =
            roots.iter().enumerate().map(|(index, root)| (&**root, index)).collect();
        let place = |path: &Path, devices: Vec<BlockDevice>| Place {
            path: path.into(),
            root: path.ancestors().find_map(|above| indexes.get(above).copied()),
            devices: devices.into_iter().map(BlockDevice::name).collect(),
        };
        // The last mount on a path hides the others.
        let mounts: BTreeMap<_, _> =
            layout.in_scope().into_iter().map(|(mount, path)| (path, mount)).collect();
        let mut mounts = Vec::from_iter(mounts);
        mounts.sort_by_key(|(path, mount)| (mount.root.as_os_str().len(), path.as_os_str().len()));
        let named = self.devices.iter().map(|(device, path)| place(path, vec![*device]));
        named
            .chain(
                mounts.into_iter().map(|(path, mount)| place(path, BlockDevice::of_mount(mount))),
            )
            .collect()
    }

    /// Gives the file at `path` watch flags, and returns the key that they are under.
    fn add_flags(&self, file: &File, path: &Path, flags: WatchFlags) -> Result<WatchKey> {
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
            return Ok(Some(Device {
                keys,
                number: BlockDevice::of_node(&metadata).0,
                path: path.into(),
            }));
        }
        self.hooks.watch_devices(file.as_fd())?;
        self.add_flags(
            &file,
            path,
            if metadata.is_dir() { WatchFlags::TREE } else { WatchFlags::WATCHED },
        )?;

        // Whatever comes to have its name is watched as well: in its directory, wherever that moves
        // to, in its filesystem, and through whatever is mounted.
        if let Some((above, name)) = path.parent().zip(path.file_name()) {
            let parent = self.add_flags(&open_path(above)?, above, WatchFlags::PARENT)?;
            self.hooks.add_watch_flags(name_key(parent, name.as_bytes()), WatchFlags::WATCHED)?;
        }
        let namespace = self.hooks.locate(file.as_fd(), Locate::Namespace)?;
        let is_foreign = process_of(path).is_some();
        let through_mounts = if is_foreign { PathScope::Private } else { PathScope::Shared };
        for scope in
            [PathScope::Filesystem].into_iter().chain((namespace != 0).then_some(through_mounts))
        {
            self.hooks.watch_path(file.as_fd(), scope)?;
        }
        if is_foreign {
            let root = ForeignRoot { namespace, seen: path_of(&file)?, path: path.into() };
            self.naming.foreign_roots.push(root);
        }
        Ok(None)
    }

    /// Catches up with what has been mounted, unmounted or swapped to. Returns whether the mounts changed.
    pub(crate) fn catch_up(&mut self) -> Result<bool> {
        if self.swap_files.has_changed() {
            self.check_swap_files();
        }
        let has_changed = self.mounts.has_changed();
        if has_changed {
            self.mounts.reload().context("cannot read the mount table")?;
            self.hook_mounts(false)?;
        }
        self.coverage.catch_up(&mut *self.hooks);
        Ok(has_changed)
    }

    /// Adds the caveats that are known at the end. `hard_linked` are the devices on which a file was
    /// used that may have a watched name too.
    pub(crate) fn finish(&mut self, [start_ns, end_ns]: [u64; 2], hard_linked: &[DevT]) {
        self.stuck.caveats(end_ns - start_ns).for_each(|caveat| self.caveats.add(caveat));
        self.coverage.finish(start_ns, &mut self.caveats);
        self.check_partitions();
        let layout = self.layout();
        let is_suspect = |&(mount, _): &(&Mount, &Path)| {
            self.has_directory && hard_linked.contains(&mount.device)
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
