// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks around calls.

use super::{
    Kernel, State, Word,
    facts::{self as f, Field, types},
    files::{self, Subject, Verdict, role},
    kernel::BTRFS_MAGIC,
    mix, mounts, option,
    paths::{self, Place},
    raw::{self, Begin, Loss, call, landmark, pair},
    ring,
    sites::Site,
};

// These are macros, so not in BTF. The first three are user space's `RWF_` values.
const IOCB_DSYNC: u64 = 2;
const IOCB_NOWAIT: u64 = 8;
const IOCB_APPEND: u64 = 16;
const IOCB_DIRECT: u64 = 1 << 17;
const FMODE_CREATED: u64 = 1 << 20;
const O_PATH: u64 = 0o10_000_000;
const PF_IO_WORKER: u64 = 0x10;
const PF_KTHREAD: u64 = 0x0020_0000;
const REMAP_FILE_DEDUP: u64 = 1;

/// A call whose return the backend must pass to [`on_return`].
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    /// The thread's bios and landmarks are of interest until then.
    pub busy: bool,
}

/// What a rename or a link changes, as [`on_moved`] needs it.
#[derive(Clone, Copy, Debug)]
pub struct Moved {
    keys: [u64; 2],
    directory: bool,
}

#[inline(always)]
fn bit(set: bool, bit: u32) -> u32 {
    if set { bit } else { 0 }
}

#[inline(always)]
fn busy_key(thread: u64) -> u64 {
    thread << 1
}

/// If the running thread is in a watched call that is direct or a sync, a word of its own: one more
/// than the file offset of the bio that it is about to submit, or 0.
#[inline(always)]
pub(super) fn next_bio<K: Kernel>(k: &K) -> Option<&K::Word> {
    let State { busy, next_bios, .. } = k.state();
    Some(&next_bios[busy.place(busy_key(k.thread()))? % next_bios.len()])
}

/// Whether the running process is followed.
#[inline(always)]
pub fn is_followed(k: impl Kernel) -> bool {
    k.roles(files::process_key(k.number(k.task(), f::TASK_TGID))) != 0
}

#[inline(always)]
fn is_ignored(k: impl Kernel) -> bool {
    k.has(option::ONLY_FOLLOWED) && !is_followed(k)
}

/// Fills in who makes a call and writes its record.
#[inline(always)]
fn begin(k: impl Kernel, busy: bool, record: impl FnOnce() -> Begin) -> Option<Pending> {
    let task = k.task();
    if k.number(task, f::TASK_TGID) == k.state().recorder.get() {
        return None;
    }
    let written = ring::begin(
        k,
        #[inline(always)]
        || {
            let cgroup = if k.has(option::RECORD) { k.cgroup() } else { 0 };
            let (comm_start, comm_end) = k.comm(task);
            Begin { thread: k.thread_of(task), comm_start, comm_end, cgroup, ..record() }
        },
    );
    // The bios of a call that was lost are still written, so that they are counted as well.
    let busy = busy && enter_busy(k, k.thread_of(task));
    (written || busy).then_some(Pending { busy })
}

/// Marks a thread as busy. Returns whether that took a place, which [`abandon`] must give back.
#[inline(always)]
fn enter_busy(k: impl Kernel, thread: u64) -> bool {
    let (busy, key) = (&k.state().busy, busy_key(thread));
    let is_added = busy.push(key);
    // Calls whose returns were skipped can fill the bucket, but then they keep the thread marked.
    expect_room(k, is_added || busy.contains(key));
    is_added
}

#[inline(always)]
fn expect_room(k: impl Kernel, has_room: bool) {
    if !has_room {
        ring::lose(k, Loss::Table);
    }
}

/// `read_iter` or `write_iter` is called. `frame` is an address on the stack.
#[inline(always)]
pub fn on_iter<K: Kernel>(
    k: K,
    site: Site,
    frame: u64,
    kiocb: K::Held<types::Kiocb>,
    iter: K::Held<types::Iter>,
) -> Option<Pending> {
    if is_ignored(k) {
        return None;
    }
    let file = k.follow(kiocb, f::KI_FILE)?;
    // For a block device this is the device's inode, and not that of its node in /dev.
    let inode = k.follow(k.follow(file, f::F_MAPPING)?, f::MAPPING_HOST)?;
    let key =
        files::key(k.address(inode), k.number(inode, f::I_INO), k.number(inode, f::I_GENERATION));
    let verdict = match files::remembered(k, key) {
        None | Some(Verdict::Unused) => {
            let (inode, dentry) = (k.address(inode), k.number(file, f::F_DENTRY));
            files::decide(k, Subject { key, inode, dentry, file: k.address(file) })?
        }
        Some(verdict) => verdict,
    };
    if verdict != Verdict::Yes {
        return None;
    }

    let (flags, callback) = (k.number(kiocb, f::KI_FLAGS), k.number(kiocb, f::KI_COMPLETE));
    if callback != 0 {
        expect_room(k, k.state().kiocbs.insert(k.address(kiocb)));
    }
    let bits = bit(flags & IOCB_DIRECT != 0, call::DIRECT)
        | bit(flags & IOCB_APPEND != 0, call::APPEND)
        | bit(flags & IOCB_NOWAIT != 0, call::NOWAIT)
        | bit(flags & IOCB_DSYNC != 0, call::DSYNC);
    begin(
        k,
        flags & IOCB_DIRECT != 0,
        #[inline(always)]
        || Begin {
            frame,
            call: u64::from(bits) | site as u64,
            file: key,
            handle: k.address(file),
            other: k.address(kiocb),
            callback,
            offset: k.number(kiocb, f::KI_POS),
            length: k.number(iter, f::ITER_COUNT),
            ..Begin::default()
        },
    )
}

/// What a call is made on, and with.
#[derive(Clone, Copy, Default)]
struct Arguments {
    /// The open file, or 0.
    file: u64,
    /// The name, if there is no open file to take it from.
    dentry: u64,
    /// The inode, if neither of those leads to it.
    inode: u64,
    /// The name that a rename or link leads to, or 0.
    target: u64,
    bits: u32,
    detail: u64,
    offset: u64,
    length: u64,
}

/// Reads the arguments of a site other than `read_iter` and `write_iter`, unless the call is none
/// of our business. A copy has a second side.
#[inline(always)]
fn arguments(
    k: impl Kernel,
    site: Site,
    second: bool,
    argument: &impl Fn(usize) -> u64,
) -> Option<Arguments> {
    let on_file = |file, offset, length| Arguments { file, offset, length, ..Arguments::default() };
    let on_name = |dentry| Arguments { dentry, ..Arguments::default() };
    Some(match site {
        Site::Read | Site::Write => return None,
        Site::SpliceRead => on_file(argument(0), k.peek(argument(1), 8), argument(3)),
        Site::SpliceWrite => {
            let side = on_file(argument(1), k.peek(argument(2), 8), argument(3));
            Arguments { bits: call::TARGET, ..side }
        }
        Site::Remap if argument(5) & REMAP_FILE_DEDUP != 0 => return None,
        Site::Copy | Site::Remap => {
            let [source, target] = [(argument(0), argument(1)), (argument(2), argument(3))];
            let (file, offset) = if second { target } else { source };
            Arguments { bits: bit(second, call::TARGET), ..on_file(file, offset, argument(4)) }
        }
        Site::Sync => {
            let flags = k.number(k.task(), f::TASK_FLAGS);
            let bits = bit(flags & PF_KTHREAD != 0, call::KERNEL_THREAD)
                | bit(flags & PF_IO_WORKER != 0, call::URING_THREAD);
            Arguments {
                bits,
                detail: argument(3),
                ..on_file(argument(0), argument(1), argument(2))
            }
        }
        Site::SyncRange | Site::Advise => {
            Arguments { detail: argument(3), ..on_file(argument(0), argument(1), argument(2)) }
        }
        Site::Open | Site::Close => {
            let (file, flags) = (argument(0), k.read(argument(0), f::F_FLAGS));
            if flags & O_PATH != 0 {
                return None;
            }
            let created = site == Site::Open && k.read(file, f::F_MODE) & FMODE_CREATED != 0;
            let is_given = site == Site::Open && k.fact(f::USER_DENTRY.offset()) == 0;
            Arguments {
                inode: if is_given { argument(1) } else { 0 },
                bits: bit(created, call::CREATED),
                detail: flags,
                ..on_file(file, 0, 0)
            }
        }
        Site::Truncate => Arguments { dentry: argument(1), ..on_file(argument(4), argument(2), 0) },
        Site::Fallocate => {
            Arguments { detail: argument(1), ..on_file(argument(0), argument(2), argument(3)) }
        }
        Site::Seek => Arguments { detail: argument(2), ..on_file(argument(0), argument(1), 0) },
        Site::Unlink | Site::Mkdir => on_name(argument(2)),
        Site::Rename | Site::Link => {
            let (dentry, target) = moved_names(k, site, argument);
            Arguments { target, ..on_name(dentry) }
        }
        Site::MapPages | Site::Fault | Site::MakeWritable => {
            let fault = argument(0);
            let file = k.read(k.read(fault, f::FAULT_AREA), f::AREA_FILE);
            let offset = files::page_offset(k, k.read(fault, f::FAULT_PAGE));
            let side = on_file(file, offset, files::page_offset(k, 1));
            Arguments { detail: k.read(fault, f::FAULT_FLAGS), ..side }
        }
        Site::Stat => {
            mounts::on_mount_used(k, k.read(argument(0), f::PATH_MOUNT));
            on_name(k.read(argument(0), f::PATH_DENTRY))
        }
        Site::GetXattr | Site::SetXattr | Site::RemoveXattr => on_name(argument(1)),
        Site::ListXattr => on_name(argument(0)),
    })
}

#[inline(always)]
fn moved_names(k: impl Kernel, site: Site, argument: &impl Fn(usize) -> u64) -> (u64, u64) {
    match site {
        Site::Link => (argument(0), argument(3)),
        _ => (k.read(argument(0), f::RENAME_FROM), k.read(argument(0), f::RENAME_TO)),
    }
}

/// The function of any other site is called. `argument` gives its arguments by index.
#[inline(always)]
pub fn on_call(
    k: impl Kernel,
    site: Site,
    frame: u64,
    argument: impl Fn(usize) -> u64,
) -> Option<Pending> {
    if is_ignored(k) {
        return None;
    }
    let first = one_side(k, site, frame, &arguments(k, site, false, &argument)?, false);
    if !matches!(site, Site::Copy | Site::Remap) {
        return first;
    }
    let is_busy = first.is_some_and(|pending| pending.busy);
    let second = one_side(k, site, frame, &arguments(k, site, true, &argument)?, is_busy);
    if is_busy { first } else { second.or(first) }
}

#[inline(always)]
fn one_side(
    k: impl Kernel,
    site: Site,
    frame: u64,
    side: &Arguments,
    is_busy: bool,
) -> Option<Pending> {
    let Arguments { file, target, .. } = *side;
    let dentry = if side.dentry != 0 { side.dentry } else { k.read(file, f::F_DENTRY) };
    let inode = match site {
        _ if side.inode != 0 => side.inode,
        // An open has no mapping yet.
        Site::Open => k.read(dentry, f::D_INODE),
        Site::Close => k.read(file, f::F_INODE),
        _ if side.dentry != 0 => k.read(dentry, f::D_INODE),
        _ => k.read(k.read(file, f::F_MAPPING), f::MAPPING_HOST),
    };

    let (key, other) = if site == Site::Mkdir {
        (place_key(dentry), 0)
    } else {
        (files::key_at(k, inode), if target == 0 { 0 } else { place_key(target) })
    };
    // A call that comes by a name refreshes the verdict, so that events carry the name in use.
    let refresh = matches!(site, Site::Open | Site::Unlink | Site::Rename | Site::Link);
    let verdict = match files::remembered(k, key) {
        _ if site == Site::Mkdir => Verdict::No,
        Some(verdict) if verdict != Verdict::Unused && !refresh => verdict,
        _ => files::decide(k, Subject { key, inode, dentry, file })?,
    };
    // The mapping of an overlay's file is that of the file below it.
    let is_fault = matches!(site, Site::MapPages | Site::Fault | Site::MakeWritable);
    let watched = verdict == Verdict::Yes || (verdict == Verdict::Layer && is_fault);

    if matches!(site, Site::Mkdir | Site::Rename | Site::Link) {
        let place = if site == Site::Mkdir { dentry } else { target };
        let anywhere = site == Site::Mkdir && k.has(option::ANY_FILE);
        let is_below = || {
            let place = Place { mount: mounts::of_call(k, 0), dentry: place, inode };
            paths::is_below(k, place, 0)
        };
        if !(watched || anywhere || is_below()) {
            return None;
        }
        files::announce_view(k, 0, place);
        files::announce(k, place_key(place), 0, place, 0);
        if !watched && site != Site::Mkdir {
            files::announce_view(k, 0, dentry);
            files::announce(k, key, inode, dentry, 0);
        }
    } else if !watched {
        return None;
    }

    // An overlay passes these on to a file whose own calls are not watched.
    let is_direct = matches!(site, Site::SpliceRead | Site::SpliceWrite | Site::Copy)
        && k.read(file, f::F_IOCB_FLAGS) & IOCB_DIRECT != 0;
    let record = || Begin {
        frame,
        call: pair(side.detail, u64::from(side.bits | bit(is_direct, call::DIRECT)) | site as u64),
        file: key,
        handle: file,
        other,
        offset: side.offset,
        length: side.length,
        ..Begin::default()
    };
    begin(k, !is_busy && (is_direct || site == Site::Sync), record)
}

/// The key of a place in a directory, whether or not a file is there.
#[inline(always)]
fn place_key(dentry: u64) -> u64 {
    mix(dentry) & !3
}

/// A call returns for which a hook gave `pending`.
#[inline(always)]
pub fn on_return(k: impl Kernel, pending: Pending, frame: u64, result: u64, position: u64) {
    abandon(k, pending);
    ring::end(k, || raw::Return { thread: k.thread(), frame, result, position });
}

/// The return of the running thread's call will not be, or was not, passed to [`on_return`].
#[inline(always)]
pub fn abandon(k: impl Kernel, pending: Pending) {
    if pending.busy {
        let State { busy, next_bios, .. } = k.state();
        if let Some(place) = busy.place(busy_key(k.thread())) {
            next_bios[place % next_bios.len()].set(0);
            busy.vacate(place);
        }
    }
}

impl Moved {
    /// Looks at the arguments of a rename or a link, before or after it.
    #[inline(always)]
    pub fn of(k: impl Kernel, site: Site, argument: impl Fn(usize) -> u64) -> Self {
        let (from, to) = moved_names(k, site, &argument);
        let [from, to] = [k.read(from, f::D_INODE), k.read(to, f::D_INODE)];
        let is_directory = |inode| k.read(inode, f::I_MODE) & files::TYPE == files::DIRECTORY;
        Self {
            keys: [files::key_at(k, from), files::key_at(k, to)],
            directory: is_directory(from) || is_directory(to),
        }
    }
}

/// Anybody's rename or link of any file returns.
#[inline(always)]
pub fn on_moved(k: impl Kernel, moved: Moved) {
    if moved.directory {
        files::forget_all(k);
    } else {
        files::forget(k, moved.keys[0]);
        files::forget(k, moved.keys[1]);
    }
}

/// A `ki_complete` function is called. If it is io_uring's, there may be another attempt.
#[inline(always)]
pub fn on_complete<K: Kernel>(k: K, kiocb: K::Held<types::Kiocb>, result: u64, uring: bool) {
    let (kiocbs, address) = (&k.state().kiocbs, k.address(kiocb));
    if if uring { kiocbs.contains(address) } else { kiocbs.take(address).is_some() } {
        let position = k.number(kiocb, f::KI_POS);
        ring::end(k, || raw::Complete { kiocb: address, result, position });
    }
}

/// io_uring posts a result. A read's or write's kiocb is the first thing in its request.
#[inline(always)]
pub fn on_posted(k: impl Kernel, request: u64) {
    if request != 0 && k.state().kiocbs.take(request).is_some() {
        ring::end(k, || raw::Posted { kiocb: request });
    }
}

/// A read finds a page missing.
#[inline(always)]
pub fn on_cache_miss(k: impl Kernel, readahead: u64) {
    let inode = k.read(k.read(readahead, f::READAHEAD_MAPPING), f::MAPPING_HOST);
    let key = files::key_at(k, inode);
    let watched = match files::remembered(k, key) {
        Some(verdict) => matches!(verdict, Verdict::Yes | Verdict::Layer),
        None => true,
    };
    if watched && !is_ignored(k) {
        let thread = k.thread();
        let pass = |landmark| ring::describe(k, raw::Landmark { thread, landmark, value: key });
        pass(landmark::CACHE_MISS);
        // Only btrfs, which compresses it, can keep a whole block inline.
        let (size, block) = (k.read(inode, f::I_SIZE), files::page_offset(k, 1));
        if size < block
            || (size == block && k.read(k.read(inode, f::I_SB), f::S_MAGIC) == BTRFS_MAGIC)
        {
            pass(landmark::MAYBE_INLINE);
        }
    }
}

/// A direct call has made a bio for that offset in its file.
#[inline(always)]
pub fn on_direct_bio(k: impl Kernel, offset: u64) {
    if let Some(word) = next_bio(&k) {
        word.set(offset.wrapping_add(1));
    }
}

/// The running thread begins to wait for the journal.
#[inline(always)]
pub fn on_journal_wait(k: impl Kernel) {
    if next_bio(&k).is_some() {
        let landmark = landmark::JOURNAL_WAIT;
        ring::end(k, || raw::Landmark { thread: k.thread(), landmark, value: 0 });
    }
}

/// The running task has made another.
#[inline(always)]
pub fn on_fork<K: Kernel>(k: K, child: K::Held<types::Task>) {
    let (parent, child) = (k.number(k.task(), f::TASK_TGID), k.number(child, f::TASK_TGID));
    if parent == child {
        return;
    }
    let spawned = k.has(option::FOLLOW_SPAWNED) && parent == k.state().recorder.get();
    let roles = if spawned || is_followed(k) { role::WATCHED } else { 0 };
    expect_room(k, k.set_roles(files::process_key(child), roles));
}

/// A task is gone.
#[inline(always)]
pub fn on_task_freed<K: Kernel>(k: K, task: K::Held<types::Task>) {
    let pid = k.number(task, f::TASK_PID);
    if pid == k.number(task, f::TASK_TGID) {
        k.set_roles(files::process_key(pid), 0);
    }
}
