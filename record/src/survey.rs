//! The lookups that a recording begins with, which are all that can hang on a filesystem.

use crate::{
    blind_spots,
    coverage::{find_sample, known_filesystem},
    devices::BlockDevice,
    layout::{Layout, foreign_mounts},
    mounts::Mount,
    processes::follow_all,
};
use anyhow::{Context, Result};
use iotracer_capture::open_path;
use iotracer_display::units::display_path;
use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

/// What the lookups at the start have found.
#[derive(Default)]
pub(crate) struct Survey {
    /// Files whose operations are to be hooked, and their paths.
    pub samples: Vec<(File, PathBuf)>,
    /// The roots that are block devices.
    pub devices: Vec<(BlockDevice, PathBuf)>,
    /// Some root is a directory.
    pub has_directory: bool,
    pub caveats: Vec<String>,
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
pub(crate) fn survey(roots: &[PathBuf], pids: &[u32]) -> Result<Survey> {
    let (own, foreign) = (Mount::all_of(Path::new("/proc/self"))?, foreign_mounts(roots));
    let (layout, mut found) = (Layout::new(roots, &own, &foreign), Survey::default());
    for root in roots {
        let metadata =
            fs::metadata(root).with_context(|| format!("cannot record {}", display_path(root)))?;
        if metadata.file_type().is_block_device() {
            found.samples.push((open_device(root)?, root.clone()));
            found.devices.push((BlockDevice::of_node(&metadata), root.clone()));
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
        |mount: &Mount| roots.is_empty() && mount.device.is_anonymous() && mount.kind != "zfs";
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

/// Opens a block device to read. Opening it to write would have udev rescan it afterwards.
pub(crate) fn open_device(path: &Path) -> Result<File> {
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    opened.with_context(|| format!("cannot open {}", display_path(path)))
}
