//! From where the hooks say that a file is to the path that leads there from this process.

use crate::mounts::Mount;
use iotracer_correlate::{Location, ResolvedPath};
use std::path::{Path, PathBuf};

/// What the paths of a recording are relative to.
#[derive(Default)]
pub(crate) struct Naming {
    /// What the user named. Paths below these are preferred.
    pub roots: Vec<PathBuf>,
    /// The namespace and the anchor of the views that are this process's own.
    pub home: (u64, u64),
    pub foreign_roots: Vec<ForeignRoot>,
    /// The mounts of their namespaces at the start, with mount points below `/proc/PID/root`.
    pub foreign_mounts: Vec<Mount>,
}

/// A root in another mount namespace.
pub(crate) struct ForeignRoot {
    pub namespace: u64,
    /// Its path there.
    pub seen: PathBuf,
    /// Its path here.
    pub path: PathBuf,
}

fn join(start: &Path, rest: &Path) -> PathBuf {
    start.iter().chain(rest.strip_prefix("/").unwrap_or(rest)).collect()
}

impl Naming {
    pub(crate) fn is_below_root(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// `known` is the `present` mounts and then former ones. The table can be older or newer than the
    /// location, so where a call's own view disagrees with it, the view counts.
    pub(crate) fn resolve(
        &self,
        at: &Location<'_>,
        present: &[Mount],
        known: &[Mount],
    ) -> ResolvedPath {
        let through = |mount: &Mount| mount.path_to(at.device, at.inside);
        let paths = known.iter().chain(&self.foreign_mounts).filter_map(through);
        let best = paths.min_by_key(|path| !self.is_below_root(path));
        let reachable = |path| ResolvedPath { path, is_reachable: true };
        let Some(view) = at.view else {
            let unmounted = || match at.device.is_anonymous() {
                true => at.inside.into(),
                false => join(format!("(device {})", at.device).as_ref(), at.inside),
            };
            return best.map_or_else(
                || ResolvedPath { path: unmounted(), is_reachable: false },
                reachable,
            );
        };

        let mut foreign = self.foreign_roots.iter().filter(|root| root.namespace == view.namespace);
        if let Some(path) = foreign
            .find_map(|root| Some(join(&root.path, view.path.strip_prefix(&root.seen).ok()?)))
        {
            return reachable(path);
        }
        // A copy of this namespace has the same paths, but for what has been mounted since.
        let (is_alike, is_home) =
            (view.anchor == self.home.1, (view.namespace, view.anchor) == self.home);
        let leads_there = |path: &PathBuf| {
            Mount::along(present, path).pop().and_then(through).as_ref() == Some(path)
        };
        match best {
            Some(best) if best == view.path && is_alike => reachable(best),
            Some(best)
                if !is_home
                    && (self.is_below_root(&best)
                        || !(is_alike && self.is_below_root(&view.path))) =>
            {
                reachable(best)
            }
            Some(best) if leads_there(&best) && leads_there(&view.path) => reachable(best),
            _ if is_alike => reachable(view.path.clone()),
            _ => ResolvedPath {
                path: join(format!("/proc/{}/root", at.pid).as_ref(), &view.path),
                is_reachable: false,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mounts::tests::table;
    use iotracer_common::abi::DevT;
    use iotracer_correlate::MountPath;

    const HOME: (u64, u64) = (1, 1);
    const COPY: (u64, u64) = (2, 1);
    const CONTAINER: (u64, u64) = (3, 3);

    /// The name of a path in the filesystem of device `8:minor`, while /srv is recorded.
    fn name(minor: u32, inside: &str, view: Option<((u64, u64), &str)>) -> String {
        let mounts = table(
            "1 0 8:1 / / rw - ext4 a rw
             2 1 8:2 / /disk rw - ext4 b rw
             3 1 8:2 /db /srv/db rw - ext4 b rw
             4 3 8:2 /db/old/new /srv/db/old rw - ext4 b rw",
        );
        let foreign =
            ForeignRoot { namespace: 3, seen: "/vol".into(), path: "/proc/7/root/vol".into() };
        let naming = Naming {
            roots: vec!["/srv".into()],
            home: HOME,
            foreign_roots: vec![foreign],
            ..Naming::default()
        };
        let view = view.map(|((namespace, anchor), path)| MountPath {
            namespace,
            anchor,
            path: path.into(),
        });
        let at = Location {
            device: DevT::new(8, minor),
            inside: Path::new(inside),
            view: view.as_ref(),
            pid: 9,
        };
        naming.resolve(&at, &mounts, &mounts).path.to_str().unwrap().into()
    }

    #[test]
    fn a_path_goes_through_the_mount_that_was_asked_for() {
        assert_eq!(name(2, "/db/f", None), "/srv/db/f");
        assert_eq!(name(2, "/db/f", Some((HOME, "/disk/db/f"))), "/srv/db/f");
        assert_eq!(name(2, "/dbx", None), "/disk/dbx");
    }

    #[test]
    fn a_calls_own_path_counts_where_the_table_is_wrong() {
        assert_eq!(name(5, "/f", Some((HOME, "/srv/brief/f"))), "/srv/brief/f");
        assert_eq!(name(2, "/db/f", Some((HOME, "/srv/moved/f"))), "/srv/moved/f");
        assert_eq!(name(2, "/db/old/new/f", Some((HOME, "/srv/db/old/f"))), "/srv/db/old/f");
    }

    #[test]
    fn another_namespaces_path_is_never_taken_for_one_here() {
        assert_eq!(name(2, "/rootfs/f", Some((CONTAINER, "/f"))), "/disk/rootfs/f");
        assert_eq!(name(2, "/private/f", Some((COPY, "/tmp/f"))), "/disk/private/f");
        assert_eq!(name(5, "/f", Some((CONTAINER, "/f"))), "/proc/9/root/f");
        assert_eq!(name(2, "/v/f", Some((CONTAINER, "/vol/f"))), "/proc/7/root/vol/f");
        assert_eq!(name(5, "/f", None), "(device 8:5)/f");
    }
}
