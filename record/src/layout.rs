//! Which mounts matter to a recording's roots.

use crate::{coverage::known_filesystem, devices::BlockDevice, mounts::Mount, roots::process_of};
use iotracer_common::{abi::DevT, hooks::probes::filesystems::FILESYSTEMS};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

/// The mounts of one moment, and the roots among them. Without roots, every mount is in scope.
pub(crate) struct Layout<'a> {
    roots: BTreeSet<&'a Path>,
    /// The tables of this namespace, and of those that roots are in.
    tables: [&'a [Mount]; 2],
}

/// A root, or a filesystem in scope.
pub struct Place {
    /// Where it is.
    pub path: PathBuf,
    /// The index of the innermost root that covers it, if there are roots.
    pub root: Option<usize>,
    /// The names of its block devices.
    pub devices: Vec<String>,
}

/// The mounts of the other namespaces that `roots` are in, as they are reached from this one.
pub(crate) fn foreign_mounts(roots: &[PathBuf]) -> Vec<Mount> {
    let processes: BTreeSet<_> = roots.iter().filter_map(|root| process_of(root)).collect();
    let of_process = |process: PathBuf| {
        Mount::all_of(&process).into_iter().flatten().map(move |mut mount| {
            mount.point = process.join("root").iter().chain(mount.point.iter().skip(1)).collect();
            mount
        })
    };
    processes.into_iter().flat_map(of_process).collect()
}

impl<'a> Layout<'a> {
    pub(crate) fn new(roots: &'a [PathBuf], own: &'a [Mount], foreign: &'a [Mount]) -> Self {
        Self { roots: roots.iter().map(PathBuf::as_path).collect(), tables: [own, foreign] }
    }

    fn all(&self) -> impl Iterator<Item = &'a Mount> + use<'a> {
        self.tables.into_iter().flatten().filter(|mount| mount.holds_data())
    }

    fn is_below_root(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.roots.contains(above))
    }

    /// The mounts on or below a root.
    pub(crate) fn below(&self) -> impl Iterator<Item = &'a Mount> {
        self.all().filter(|mount| self.is_below_root(&mount.point))
    }

    /// The mounts that a lookup of `path` passes through, the one that it ends in last.
    pub(crate) fn along(&self, path: &Path) -> Vec<&'a Mount> {
        Mount::along(self.tables[usize::from(process_of(path).is_some())], path)
    }

    /// The mounts whose files are recorded, each with a path in it to start from.
    pub(crate) fn in_scope(&self) -> Vec<(&'a Mount, &'a Path)> {
        let at_point = |mount: &'a Mount| (mount, mount.point.as_path());
        if self.roots.is_empty() {
            return self.all().map(at_point).collect();
        }
        let holding = self.roots.iter().filter_map(|&root| Some((self.along(root).pop()?, root)));
        holding.chain(self.below().map(at_point)).collect()
    }

    /// The filesystems to hook by name, each with one of its mounts: those in scope, and those that
    /// one mount or unmount can bring into it before there is time to attach a hook.
    pub(crate) fn to_hook(&self) -> Vec<(usize, &'a Mount)> {
        let mut mounts: Vec<_> = self.in_scope().into_iter().map(|(mount, _)| mount).collect();
        // What is below an overlay is in some other filesystem's files.
        let has_overlay = mounts.iter().any(|mount| mount.kind == "overlay");
        let is_local =
            |mount: &Mount| known_filesystem(mount).is_some_and(|at| FILESYSTEMS[at].is_local);
        mounts.extend(self.all().filter(|mount| has_overlay || is_local(mount)));
        mounts
            .extend(self.roots.iter().filter_map(|root| self.along(root).into_iter().nth_back(1)));
        let mut seen = BTreeSet::new();
        let known = mounts.into_iter().filter_map(|mount| Some((known_filesystem(mount)?, mount)));
        known.filter(|&(index, _)| seen.insert(index)).collect()
    }

    /// The devices of the filesystems that are recorded whole, each with that of its superblock.
    pub(crate) fn whole_devices(&self) -> Vec<(BlockDevice, DevT)> {
        let is_reached = |mount: &&Mount| self.along(&mount.point).last() == Some(mount);
        let whole = self.below().filter(|mount| mount.root == Path::new("/")).filter(is_reached);
        whole
            .flat_map(|mount| {
                BlockDevice::of_mount(mount).into_iter().map(|own| (own, mount.device))
            })
            .collect()
    }

    /// Whether the filesystem with that device number is mounted anywhere.
    pub(crate) fn is_mounted(&self, device: DevT) -> bool {
        self.all().any(|mount| mount.device == device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mounts::tests::table;

    const TABLE: &str = "1 0 0:1 / / rw - overlay a rw
        2 1 8:2 / /data rw - ext4 b rw
        3 2 8:3 /sub /data/part rw - xfs c rw
        4 2 0:4 / /data/proc rw - proc d rw
        5 1 0:5 / /share rw - 9p e rw
        6 1 0:6 / /tmp rw - tmpfs f rw";

    fn with<T>(roots: &[&str], ask: impl FnOnce(Layout<'_>) -> T) -> T {
        let roots: Vec<_> = roots.iter().map(PathBuf::from).collect();
        ask(Layout::new(&roots, &table(TABLE), &[]))
    }

    #[test]
    fn what_a_mount_or_an_unmount_can_bring_is_hooked_too() {
        let kinds = |roots| {
            with(roots, |layout| {
                layout.to_hook().iter().map(|hook| hook.1.kind.clone()).collect::<Vec<_>>()
            })
        };
        assert_eq!(kinds(&["/data/db"]), ["ext4", "xfs", "tmpfs", "overlay"]);
        assert_eq!(kinds(&["/data/part/f"]), ["xfs", "ext4", "tmpfs"]);
        assert_eq!(kinds(&[]), ["overlay", "ext4", "xfs", "9p", "tmpfs"]);
    }

    #[test]
    fn a_filesystem_is_whole_only_from_its_root_on() {
        let whole = |roots| {
            with(roots, |layout| {
                layout.whole_devices().iter().map(|whole| whole.1).collect::<Vec<_>>()
            })
        };
        assert_eq!([whole(&["/"]), whole(&["/data"])], [[DevT::new(8, 2)]; 2]);
        assert!(whole(&["/data/db", "/data/part", "/tmp"]).is_empty());
    }
}
