//! Which filesystems' operations are hooked, and what has been missed of those that were not.

use crate::{caveats::Caveats, mounts::Mount, roots::open_cached};
use anyhow::{Result, ensure};
use iotracer_capture::{backend::Backend, monotonic_ns, open_path};
use iotracer_common::{abi::Magic, hooks::probes::filesystems::FILESYSTEMS};
use iotracer_correlate::FileUse;
use iotracer_display::units::{display_path, duration};
use nix::{
    dir::{Dir, Type},
    fcntl::OFlag,
    sys::stat::Mode,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    collections::{BTreeSet, VecDeque},
    ffi::OsStr,
    fs::File,
    io::ErrorKind,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

/// How many entries are looked at for a file whose operations can be hooked.
const MAX_SEARCHED: usize = 2000;
/// How often hooking a filesystem is tried, each time with another file that has been used.
const MAX_ATTEMPTS: u32 = 20;

#[derive(Default)]
pub(crate) struct Coverage {
    /// The indexes of the filesystems that have been hooked by name, or could not be.
    tried: FxHashSet<usize>,
    /// By magic number: when a filesystem was last given more hooks.
    hooked_ns: FxHashMap<Magic, u64>,
    /// By the address of a `struct file_operations` that a watched file has.
    tables: FxHashMap<u64, Table>,
    /// How often a watched file has been used before its operations were hooked.
    pub missed: u64,
    /// The caveats that hold if a watched file is on a filesystem that cannot be hooked by name.
    pub if_unlisted: Vec<String>,
}

struct Table {
    magic: Magic,
    /// Since when it has been hooked.
    since_ns: Option<u64>,
    /// The first file that was used before then.
    first_missed: Option<PathBuf>,
    /// A file to hook it by, and whether that is on a block device.
    sample: Option<(PathBuf, bool)>,
    attempts: u32,
    failure: Option<anyhow::Error>,
}

/// The index of a mount's filesystem among those that can be hooked by name.
pub(crate) fn known_filesystem(mount: &Mount) -> Option<usize> {
    let is_its = |kind: &&std::ffi::CStr| kind.to_bytes() == mount.kind.as_bytes();
    FILESYSTEMS.iter().position(|filesystem| filesystem.types.iter().any(is_its))
}

/// The same by a filesystem's magic number.
pub(crate) fn listed(magic: Magic) -> Option<usize> {
    FILESYSTEMS.iter().position(|known| known.magic == magic)
}

/// Looks for a regular file below `top` and not below any of `mounts`, and changes nothing, not even
/// an access time. Fails if there may be one that was not found.
pub(crate) fn find_sample(top: &Path, mounts: &[Mount]) -> Result<Option<File>> {
    let file = open_path(top)?;
    if !file.metadata()?.is_dir() {
        return Ok(file.metadata()?.is_file().then_some(file));
    }
    let (mut queue, mut searched) = (VecDeque::from([top.to_owned()]), 0);
    while let Some(next) = queue.pop_front() {
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOATIME | OFlag::O_CLOEXEC;
        for entry in Dir::open(&next, flags, Mode::empty())? {
            let (entry, name) =
                entry.map(|entry| (entry.file_type(), entry.file_name().to_owned()))?;
            let path = next.join(OsStr::from_bytes(name.to_bytes()));
            if [c".", c".."].contains(&&*name) || mounts.iter().any(|mount| mount.point == path) {
                continue;
            }
            searched += 1;
            ensure!(searched <= MAX_SEARCHED, "its first {MAX_SEARCHED} entries are not files");
            let own = || path.symlink_metadata().ok();
            if entry.map_or_else(|| own().is_some_and(|m| m.is_file()), |kind| kind == Type::File) {
                return Ok(Some(open_path(&path)?));
            }
            if entry
                .map_or_else(|| own().is_some_and(|m| m.is_dir()), |kind| kind == Type::Directory)
            {
                queue.push_back(path);
            }
        }
    }
    Ok(None)
}

impl Coverage {
    /// Hooks a filesystem by name, unless that has been tried.
    pub(crate) fn hook(&mut self, hooks: &mut dyn Backend, index: usize) -> Result<()> {
        if self.tried.insert(index) {
            let outcome = hooks.attach_filesystems(&[index]);
            self.hooked_ns.insert(FILESYSTEMS[index].magic, monotonic_ns());
            outcome?;
        }
        Ok(())
    }

    /// Hooks several filesystems at once, which is quicker. If that fails, it leaves it to
    /// [`Coverage::hook`] to find out for which.
    pub(crate) fn hook_together(
        &mut self,
        hooks: &mut dyn Backend,
        indices: impl Iterator<Item = usize>,
    ) {
        let new = BTreeSet::from_iter(indices.filter(|index| !self.tried.contains(index)));
        if new.len() > 1 && hooks.attach_filesystems(&Vec::from_iter(new.clone())).is_ok() {
            self.hooked_ns
                .extend(new.iter().map(|&index| (FILESYSTEMS[index].magic, monotonic_ns())));
            self.tried.extend(new);
        }
    }

    pub(crate) fn note_use(&mut self, hooks: &dyn Backend, used: &FileUse<'_>) {
        let &FileUse { operations: address, magic, device, path, time_ns } = used;
        let table = self.tables.entry(address).or_insert_with(|| {
            let is_hooked = hooks.is_attached(address).unwrap_or(false);
            let since_ns = is_hooked.then(|| self.hooked_ns.get(&magic).copied().unwrap_or(0));
            Table { magic, since_ns, first_missed: None, sample: None, attempts: 0, failure: None }
        });
        if table.since_ns.is_none_or(|since_ns| time_ns < since_ns) {
            self.missed += 1;
            table.first_missed.get_or_insert_with(|| path.into());
            if table.since_ns.is_none() && table.attempts < MAX_ATTEMPTS {
                table.sample = Some((path.into(), !device.is_anonymous()));
            }
        }
    }

    /// Hooks the operations that have been found missing.
    pub(crate) fn catch_up(&mut self, hooks: &mut dyn Backend) {
        let wanted = self.tables.iter_mut();
        let wanted: Vec<_> =
            wanted.filter_map(|(&at, t)| Some((at, t.magic, t.sample.take()?))).collect();
        for (address, magic, (path, is_on_disk)) in wanted {
            let outcome = self.hook_table(hooks, (address, magic), &path, is_on_disk);
            self.hooked_ns.insert(magic, monotonic_ns());
            self.tables.entry(address).and_modify(|table| {
                (table.attempts, table.failure) = (table.attempts + 1, outcome.err());
                table.since_ns = table.failure.is_none().then(monotonic_ns);
            });
        }
    }

    fn hook_table(
        &mut self,
        hooks: &mut dyn Backend,
        (address, magic): (u64, Magic),
        path: &Path,
        is_on_disk: bool,
    ) -> Result<()> {
        // This needs no open file, which would make an unmount fail meanwhile.
        if let Some(index) = listed(magic) {
            self.hook(hooks, index)?;
        }
        if hooks.is_attached(address)? {
            return Ok(());
        }
        let file = match open_cached(path) {
            // A signal ends a wait for a server.
            Err(error) if error.kind() == ErrorKind::WouldBlock && !is_on_disk => open_path(path),
            opened => opened,
        }?;
        hooks.attach_file(file.as_fd())?;
        ensure!(hooks.is_attached(address)?, "{} is another file by now", display_path(path));
        Ok(())
    }

    /// Adds caveats for what has been missed, with times from `start_ns`.
    pub(crate) fn finish(&self, start_ns: u64, caveats: &mut Caveats) {
        for table in self.tables.values() {
            if listed(table.magic).is_none() {
                self.if_unlisted.iter().for_each(|caveat| caveats.add(caveat.clone()));
            }
            let Some(path) = table.first_missed.as_deref().map(display_path) else { continue };
            let when = match (table.since_ns, &table.failure) {
                (Some(since_ns), _) => format!(
                    "was hooked only from {} on",
                    duration(since_ns.saturating_sub(start_ns))
                ),
                (None, Some(error)) => format!("could not be hooked ({error:#})"),
                (None, None) => "was not hooked".into(),
            };
            caveats.add(format!(
                "the filesystem of {path} {when}, so reads, writes and syncs there are missing"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotracer_common::abi::{Command, Completion, DevT};
    use std::{fs, os::fd::BorrowedFd};

    /// Has table 1 hooked by the name of ext4, and table 2 by a file unless it `refuses`.
    #[derive(Default)]
    struct Fake {
        hooked: Vec<u64>,
        refuses: bool,
        batches: Vec<Vec<usize>>,
    }

    impl Backend for Fake {
        fn attach_file(&mut self, _: BorrowedFd<'_>) -> Result<()> {
            ensure!(!self.refuses, "refused");
            self.hooked.push(2);
            Ok(())
        }
        fn attach_filesystems(&mut self, indices: &[usize]) -> Result<()> {
            self.batches.push(indices.into());
            ensure!(!self.refuses || indices.len() == 1, "refused");
            let has_ext = indices.iter().any(|&index| FILESYSTEMS[index].magic == Magic::EXT);
            self.hooked.extend(has_ext.then_some(1));
            Ok(())
        }
        fn is_attached(&self, operations: u64) -> Result<bool> {
            Ok(self.hooked.contains(&operations))
        }
        fn command(&self, _: Command<u64>) -> Result<u64> {
            unreachable!()
        }
        fn catch_up(&mut self) -> Result<()> {
            unreachable!()
        }
        fn classify(&mut self, _: u64, _: u64) -> Completion {
            unreachable!()
        }
        fn skipped(&self) -> Result<u64> {
            unreachable!()
        }
        fn names(&self) -> Vec<String> {
            unreachable!()
        }
        fn function_name(&self, _: u64) -> Result<String> {
            unreachable!()
        }
        fn detach(&mut self) -> Result<()> {
            unreachable!()
        }
    }

    /// Uses a file with a table, lets hooking catch up, and uses it again.
    fn use_twice(mut hooks: Fake, table: u64) -> (u64, Vec<String>) {
        let (mut coverage, mut caveats) = (Coverage::default(), Caveats::default());
        coverage.hook(&mut hooks, 0).unwrap();
        for _ in 0..2 {
            let (path, time_ns) = (Path::new("/"), monotonic_ns());
            coverage.note_use(
                &hooks,
                &FileUse { operations: table, magic: Magic::EXT, device: DevT(0), path, time_ns },
            );
            coverage.catch_up(&mut hooks);
        }
        coverage.finish(0, &mut caveats);
        (coverage.missed, caveats.take_new())
    }

    #[test]
    fn only_a_files_own_operations_make_it_hooked() {
        assert_eq!(use_twice(Fake::default(), 1), (0, Vec::new()));
        let (missed, caveats) = use_twice(Fake::default(), 2);
        assert!(missed == 1 && caveats[0].contains("hooked only from"), "{missed} {caveats:?}");
    }

    #[test]
    fn a_missing_function_that_listed_filesystems_make_up_for_is_a_caveat_only_on_others() {
        for (magic, expected) in [(Magic::EXT, &[][..]), (Magic(0x1234), &["missing"])] {
            let mut coverage =
                Coverage { if_unlisted: vec!["missing".into()], ..Coverage::default() };
            let (hooks, path) = (Fake { hooked: vec![1], ..Fake::default() }, Path::new("/"));
            coverage.note_use(
                &hooks,
                &FileUse { operations: 1, magic, device: DevT(0), path, time_ns: 1 },
            );
            let mut caveats = Caveats::default();
            coverage.finish(0, &mut caveats);
            assert_eq!(caveats.take_new(), expected);
        }
    }

    #[test]
    fn filesystems_are_hooked_one_by_one_only_if_they_cannot_be_together() {
        for (refuses, expected) in [(false, &[&[0, 2][..]][..]), (true, &[&[0, 2], &[2], &[0]])] {
            let (mut coverage, mut hooks) =
                (Coverage::default(), Fake { refuses, ..Fake::default() });
            coverage.hook_together(&mut hooks, [2, 0, 2].into_iter());
            for index in [2, 0, 2] {
                coverage.hook(&mut hooks, index).unwrap();
            }
            assert_eq!(hooks.batches, expected);
        }
    }

    #[test]
    fn a_failure_to_hook_is_kept() {
        let (missed, caveats) = use_twice(Fake { refuses: true, ..Fake::default() }, 2);
        assert!(missed == 2 && caveats[0].contains("could not be hooked (refused)"), "{caveats:?}");
    }

    #[test]
    fn a_search_for_a_sample_makes_no_file() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("a/b")).unwrap();
        assert!(find_sample(top.path(), &[]).unwrap().is_none());
        fs::write(top.path().join("a/b/f"), "four").unwrap();
        assert_eq!(find_sample(top.path(), &[]).unwrap().unwrap().metadata().unwrap().len(), 4);
    }
}
