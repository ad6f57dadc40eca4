//! Applies each event to the [`Files`]: a write or a new name when it begins, and a sync when it ends.

use super::{
    data::{WHOLE, Write},
    directories::{DirectoryId, Named, NewName},
    files::{Files, device_of},
    findings::Mistake,
};
use iotracer_trace::{
    Bio, Call, Cause, FileKind, Flags, Op, Operation, TextId, Typed, View, profile::CallSite,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::BTreeMap, ops::Range};

/// The most ranges of all files together. A file that needs more is coarsened.
const MAX_RANGES: usize = 1 << 21;
/// The errors with which a sync reports that writeback has failed: `EIO`, `ENOSPC` and `EDQUOT`.
const WRITEBACK_ERRORS: [u32; 3] = [5, 28, 122];

#[derive(Default)]
pub(super) struct Replay {
    pub files: Files,
    /// The syncs that have begun and will end, by their end and their id.
    syncs: BTreeMap<(u64, u64), RunningSync>,
    /// By device: the latest end of a flush that has begun.
    flushed_ns: FxHashMap<TextId, u64>,
    /// The filesystems on which a file has had a bio, and the file that showed that last.
    pub on_device: FxHashSet<Option<u32>>,
    last_on_device: Option<usize>,
    /// Every open is in the trace, so a file that none has opened for writing has no shared stores.
    pub has_all_opens: bool,
    pub has_coarsened: bool,
}

struct RunningSync {
    start_ns: u64,
    errno: Option<u32>,
    subject: Subject,
}

enum Subject {
    File(FileSync),
    Directory(DirectoryId),
    /// The filesystem on that device, or all.
    Filesystems(Option<u32>),
}

struct FileSync {
    inode: usize,
    path: usize,
    range: Range<u64>,
    pid: u32,
    site: Option<CallSite>,
    /// It is an `O_DSYNC` write.
    is_write: bool,
}

fn range(offset: Option<u64>, length: u64) -> Option<Range<u64>> {
    offset.map(|offset| offset..offset.saturating_add(length)).filter(|range| !range.is_empty())
}

/// When a call is known to have ended.
fn end_ns(call: Call<'_>) -> u64 {
    call.duration_ns().map_or(u64::MAX, |_| call.end_ns())
}

impl Replay {
    /// [`Replay::advance`] must have been given its time.
    #[inline]
    pub(super) fn add(&mut self, event: View<'_>, is_selected: bool) {
        match event.typed() {
            _ if event.op == Op::Read => {}
            Typed::Bio(bio) => self.add_bio(bio),
            Typed::Call(call) if call.operation().is_sync() => self.begin_sync(call),
            Typed::Call(call) if call.has_failed() => {}
            Typed::Call(call) if call.file_kind() == Some(FileKind::Directory) => {
                self.name_directory(call, is_selected);
            }
            Typed::Call(call) => _ = self.change_file(call, is_selected),
            _ => {}
        }
    }

    /// Ends the syncs that have ended by then.
    #[inline]
    pub(super) fn advance(&mut self, now_ns: u64) {
        while let Some(first) = self.syncs.first_entry().filter(|first| first.key().0 <= now_ns) {
            let ((end_ns, _), RunningSync { start_ns, errno, subject }) = first.remove_entry();
            match subject {
                Subject::File(sync) => self.end_file_sync(&sync, start_ns..end_ns, errno),
                Subject::Directory(_) if errno.is_some() => {}
                Subject::Directory(id) => self.files.sync_directory(id, start_ns, end_ns),
                Subject::Filesystems(device) => {
                    self.end_filesystem_sync(device, start_ns..end_ns, errno);
                }
            }
        }
    }

    fn add_bio(&mut self, bio: Bio<'_>) {
        if let Some(device) = bio.device_id()
            && bio.flushes().is_some_and(|flushes| flushes > 0)
            && !bio.has_failed()
        {
            let flushed_ns = self.flushed_ns.entry(device).or_default();
            *flushed_ns = bio.end_ns().max(*flushed_ns);
        }
        let Some(inode) = bio.identity().filter(|_| bio.op == Op::Write) else { return };
        if self.last_on_device.replace(inode) != Some(inode) {
            self.on_device.insert(device_of(*bio));
        }
        if bio.has_failed() && bio.cause() != Some(Cause::Direct) {
            let failed = range(bio.offset(), bio.requested().unwrap_or(0)).unwrap_or(WHOLE);
            self.files.change(inode, bio.time_ns, |file| file.data.fail_writeback(&failed));
        } else if bio.has_volatile_cache()
            && !bio.flags().contains(Flags::REQ_FUA)
            && let Some(file) = self.files.by_inode.get(inode)
        {
            file.cached = bio.device_id().map(|device| (device, bio.time_ns));
        }
    }

    fn name_directory(&mut self, call: Call<'_>, is_selected: bool) {
        let path = |number: Option<usize>| call.names.path_numbered(number?);
        let directories = &mut self.files.directories;
        let id = match call.op {
            Op::Mkdir => path(call.path_number()).map(|path| directories.at(&path)),
            Op::Rename => {
                let paths = path(call.path_number()).zip(path(call.new_path_number()));
                paths.map(|(old, new)| directories.rename(&old, &new))
            }
            _ => None,
        };
        let Some((id, parent)) = id.and_then(|id| Some((id, directories.all[id].parent?))) else {
            return;
        };
        let device = device_of(*call).or(directories.all[parent].device);
        let directory = &mut directories.all[id];
        directory.name =
            Some(NewName { start_ns: call.time_ns, end_ns: end_ns(call), synced_ns: None });
        directory.is_selected |= is_selected;
        directories.set_device(id, device);
        self.files.await_sync(parent, Named::Directory(id));
    }

    fn change_file(&mut self, call: Call<'_>, is_selected: bool) -> Option<()> {
        let (inode, path, flags, now_ns) =
            (call.identity()?, call.path_number()?, call.flags(), call.time_ns);
        let (files, new) =
            (&mut self.files, NewName { start_ns: now_ns, end_ns: end_ns(call), synced_ns: None });
        match call.op {
            Op::Write => self.write(call, inode, is_selected)?,
            Op::Open if flags.contains(Flags::O_TMPFILE) => files.of(call, inode).names.clear(),
            Op::Open if flags.contains(Flags::CREATED) => {
                files.add_name(call, inode, path, new);
                let file = files.of(call, inode);
                (file.is_new, file.is_selected) = (true, is_selected);
            }
            Op::Open if flags.intersects(Flags::O_WRONLY | Flags::O_RDWR) => {
                files.of(call, inode).is_new |= flags.contains(Flags::O_TRUNC);
            }
            Op::Fault if flags.contains(Flags::WRITE) => {
                let file = if self.has_all_opens {
                    files.by_inode.get(inode)?
                } else {
                    files.of(call, inode)
                };
                file.has_mapped_stores = true;
                file.is_selected |= is_selected;
            }
            Op::Truncate => {
                let cut = range(call.offset(), u64::MAX)?;
                files.change(inode, now_ns, |file| file.data.discard(&cut, now_ns));
            }
            Op::Unlink => files.unlink(inode, path, call),
            Op::Rename | Op::Link => {
                let target = call.new_path_number()?;
                files.of(call, inode).is_selected |= is_selected;
                if call.op == Op::Rename {
                    files.remove_name(inode, path, call);
                    let at_risk = files.change(inode, now_ns, |file| {
                        (!file.data.is_safe() && std::mem::take(&mut file.is_new))
                            .then(|| file.data.at_risk_bytes())
                    });
                    if let Some(bytes) = at_risk.flatten().filter(|_| is_selected) {
                        files.mistakes.add(
                            Mistake::RenameWithoutSync,
                            target,
                            bytes,
                            call.call_site(),
                        );
                    }
                }
                files.add_name(call, inode, target, new);
            }
            _ => {}
        }
        Some(())
    }

    #[inline]
    fn write(&mut self, call: Call<'_>, inode: usize, is_selected: bool) -> Option<()> {
        let size = if call.duration_ns().is_some() { call.size() } else { call.requested()? };
        let (range, is_synchronous) =
            (range(call.offset(), size)?, call.flags().contains(Flags::O_DSYNC));
        if is_synchronous {
            let sync = FileSync { is_write: true, ..file_sync(call, range.clone())? };
            self.await_end(call, Subject::File(sync));
        }
        let is_full = self.files.ranges >= MAX_RANGES;
        self.files.of(call, inode);
        self.files.change(inode, call.time_ns, |file| {
            file.is_selected |= is_selected;
            file.written_bytes = file.written_bytes.saturating_add(size);
            // One whose end was lost has not been running ever since.
            let is_lost = call.duration_ns().or(call.pending_ns()).is_none();
            let end_ns = if is_lost { call.time_ns } else { end_ns(call) };
            file.data.write(Write {
                range,
                start_ns: call.time_ns,
                end_ns,
                is_synchronous: is_synchronous && !is_lost,
            });
            if is_full {
                file.data.coarsen();
                self.has_coarsened = true;
            }
        })
    }

    fn await_end(&mut self, call: Call<'_>, subject: Subject) {
        if call.duration_ns().is_some() {
            let sync = RunningSync { start_ns: call.time_ns, errno: call.errno(), subject };
            self.syncs.insert((call.end_ns(), call.id), sync);
        }
    }

    /// The files of a filesystem, or of all, that may have data at risk.
    fn unsynced_files(&self, device: Option<u32>) -> Vec<usize> {
        let filesystems =
            self.files.unsynced.iter().filter(|it| device.is_none() || *it.0 == device);
        filesystems.flat_map(|it| it.1).copied().collect()
    }

    fn begin_sync(&mut self, call: Call<'_>) {
        let (now_ns, mut inodes) = (call.time_ns, Vec::new());
        let subject = match call.operation() {
            // It waits for no metadata and flushes no cache.
            Operation::SyncFileRange => None,
            _ if call.duration_ns().is_none() => None,
            Operation::Sync | Operation::Syncfs => {
                inodes = self.unsynced_files(call.synced_device());
                Some(Subject::Filesystems(call.synced_device()))
            }
            _ if call.file_kind() == Some(FileKind::Directory) => {
                let path = call.path_number().and_then(|path| call.names.path_numbered(path));
                path.map(|path| Subject::Directory(self.files.directories.at(&path)))
            }
            _ => {
                inodes.extend(call.identity());
                let part = call.requested().and_then(|length| range(call.offset(), length));
                file_sync(call, part.unwrap_or(WHOLE)).map(Subject::File)
            }
        };
        for inode in inodes {
            self.files.change(inode, now_ns, |file| file.data.begin_sync(now_ns));
        }
        subject.into_iter().for_each(|subject| self.await_end(call, subject));
    }

    fn end_file_sync(&mut self, sync: &FileSync, time: Range<u64>, errno: Option<u32>) {
        let (mut was_flushed, mut mistake) = (false, None);
        let is_selected = self.files.change(sync.inode, time.end, |file| {
            let has_data = sync.is_write || file.data.awaits_sync(time.start);
            let is_cached = file.cached.is_some_and(|(device, since_ns)| {
                self.flushed_ns.get(&device).is_none_or(|&end_ns| end_ns < since_ns.min(time.start))
            });
            match errno {
                Some(errno) if WRITEBACK_ERRORS.contains(&errno) => {
                    file.data.fail_sync(time.start, &sync.range);
                    file.has_failed_sync = true;
                }
                Some(_) => file.data.abandon_sync(time.start),
                None if has_data && is_cached => {
                    file.data.abandon_sync(time.start);
                    if sync.is_write {
                        let (range, start_ns, end_ns) = (sync.range.clone(), time.start, time.end);
                        file.data.write(Write { range, start_ns, end_ns, is_synchronous: false });
                    }
                    mistake = Some((Mistake::SyncWithoutFlush, file.written_bytes));
                }
                None => {
                    was_flushed = file.cached.is_some();
                    if !sync.is_write {
                        file.data.end_sync(time.start, &sync.range, time.end);
                    }
                    if std::mem::take(&mut file.has_failed_sync) {
                        mistake = Some((Mistake::SyncRetriedAfterError, file.data.dropped_bytes()));
                    }
                }
            }
            if errno.is_none() {
                file.last_sync = Some((sync.pid, time.end, sync.site));
            }
            file.is_selected
        });
        match mistake.filter(|mistake| mistake.1 > 0 && is_selected == Some(true)) {
            Some((mistake, bytes)) => self.files.mistakes.add(mistake, sync.path, bytes, sync.site),
            None if was_flushed => self.files.mistakes.note_flush(sync.path),
            None => {}
        }
    }

    fn end_filesystem_sync(&mut self, device: Option<u32>, time: Range<u64>, errno: Option<u32>) {
        for inode in self.unsynced_files(device) {
            self.files.change(inode, time.end, |file| match errno {
                Some(_) => file.data.abandon_sync(time.start),
                None => file.data.end_sync(time.start, &WHOLE, time.end),
            });
        }
        if errno.is_some() {
            return;
        }
        for id in Vec::from_iter(self.files.unsynced_directories.iter().copied()) {
            if device.is_none() || self.files.directories.all[id].device == device {
                self.files.sync_directory(id, time.start, time.end);
            }
        }
        if let Some(sum) = self.files.folded.as_mut().filter(|_| device.is_none()) {
            (sum.at_risk_bytes, sum.name_at_risk) = (0, false);
        }
    }
}

fn file_sync(call: Call<'_>, range: Range<u64>) -> Option<FileSync> {
    let (inode, path, pid) = (call.identity()?, call.path_number()?, call.pid().unwrap_or(0));
    Some(FileSync { inode, path, range, pid, site: call.call_site(), is_write: false })
}
