// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks at the entry, return and completion of calls.

use super::{
    Arguments, AtomicWord, Kernel, Ptr, State,
    abi::{self, Begin, CallFlags, CallKind, FileKey, FileMode, Options, PidTgid},
    describe::{self, DescribeFile},
    filter::{self, Decide, FilterResult},
    layout as f, lookups, mix, mounts, neighbours,
    operands::{IterCall, Operands},
    paths::{self, Place},
    probes, processes, quick, ring,
    set::thread_entry,
    stacks,
    subprograms::Function,
    types::{Dentry, IoKiocb, IovIter, Kiocb, SuperBlock},
    waits,
};

/// A call whose return the backend must pass to [`on_return`].
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    /// The thread's bios and markers are of interest until then.
    pub busy: bool,
}

/// What a rename or a link changes, as [`on_moved`] needs it.
#[derive(Clone, Copy, Debug)]
pub struct Moved {
    keys: [FileKey; 2],
    directory: bool,
}

/// If the running thread is in a watched call that is direct or a sync, a word of its own: one more
/// than the file offset of the bio that it is about to submit, the address of its `iomap_iter`, or 0.
#[inline(always)]
pub(super) fn next_bio<K: Kernel>(k: &K) -> Option<&K::Word> {
    let State { busy, next_bios, .. } = k.state();
    Some(&next_bios[busy.place(thread_entry(k.thread()))? % next_bios.len()])
}

/// Fills in who makes a call and writes its record.
#[inline(always)]
fn begin(
    k: impl Kernel,
    kind: CallKind,
    busy: bool,
    record: impl FnOnce() -> Begin,
) -> Option<Pending> {
    let task = k.current();
    if processes::is_recorder(k, k.load(task, f::TASK_TGID)) {
        return None;
    }
    let mut extras = CallFlags::EMPTY;
    if k.has(Options::WAITS | Options::STACKS) {
        if k.has(Options::WAITS) {
            extras |= waits::continue_prelude(k, kind);
        }
        if k.has(Options::STACKS) && !kind.is_by_name() {
            extras |= stacks::sample(k);
        }
    }
    if kind.is_by_name() || (kind.is_iter() && k.has(Options::DROP_QUICK)) {
        quick::prepare_begin(k);
    }
    let written = ring::begin(
        k,
        #[inline(always)]
        || {
            let cgroup = if k.has(Options::RECORD) { k.cgroup() } else { 0 };
            let (thread, record) = (k.thread_of(task), record());
            Begin { thread, comm: k.comm(task), cgroup, flags: record.flags | extras, ..record }
        },
    );
    // The bios of a call that was lost are still written, so that they are counted as well.
    let busy = busy && enter_busy(k, k.thread_of(task));
    (written || busy).then_some(Pending { busy })
}

/// Marks a thread as busy. Returns whether that took a slot, which [`abandon`] must give back.
#[inline(always)]
fn enter_busy(k: impl Kernel, thread: PidTgid) -> bool {
    let (busy, entry) = (&k.state().busy, thread_entry(thread));
    let is_added = busy.push(entry);
    // Calls whose returns were skipped can fill the bucket, but then they keep the thread marked.
    ring::expect_room(k, is_added || busy.contains(entry));
    is_added
}

/// The function of any call is entered. `frame` is an address on the stack.
#[inline(always)]
pub fn on_entry<K: Kernel>(
    k: K,
    kind: CallKind,
    frame: u64,
    arguments: &impl Arguments<K>,
) -> Option<Pending> {
    if kind.is_iter() {
        on_iter(k, kind, frame, arguments.trusted(0), arguments.trusted(1))
    } else {
        on_call(k, kind, frame, |index| arguments.word(index))
    }
}

/// False if [`on_iter`] would do nothing for the call with that kiocb. It writes nothing.
#[inline(always)]
pub fn may_want<K: Kernel>(k: K, kiocb: K::Trusted<Kiocb>) -> bool {
    let Some((_, inode)) = IterCall::subject(k, kiocb) else { return false };
    k.has(Options::WAITS)
        || !(filter::cached(k, filter::key_of(k, inode)) == Some(FilterResult::Unwatched)
            || (k.has(Options::ONLY_FOLLOWED) && !processes::is_followed(k)))
}

/// [`on_entry`] for `read_iter` and `write_iter`.
#[inline(always)]
pub fn on_iter<K: Kernel>(
    k: K,
    kind: CallKind,
    frame: u64,
    kiocb: K::Trusted<Kiocb>,
    iter: K::Trusted<IovIter>,
) -> Option<Pending> {
    let call = IterCall::new(k, kiocb, iter)?;
    let key = filter::key_of(k, call.inode);
    if k.has(Options::WAITS) {
        if call.flags().contains(CallFlags::DIRECT) {
            neighbours::on_direct_call(k, k.address(call.file));
        } else if kind == CallKind::Write {
            neighbours::on_dirtying(k, k.address(call.file), key, call.length());
        }
    }
    follow_waits(k, kind, begin_iter(k, kind, frame, (call, key)))
}

/// Has the waits of a call recorded if the call is, and else forgets those that came before it.
#[inline(always)]
fn follow_waits(k: impl Kernel, kind: CallKind, pending: Option<Pending>) -> Option<Pending> {
    if k.has(Options::WAITS) {
        if pending.is_some() && kind.has_return() {
            waits::enter_call(k);
        } else if waits::can_have_prelude(kind) {
            waits::drop_prelude(k);
        }
    }
    pending
}

#[inline(always)]
fn begin_iter<K: Kernel>(
    k: K,
    kind: CallKind,
    frame: u64,
    (call, key): (IterCall<K>, FileKey),
) -> Option<Pending> {
    if processes::is_ignored(k) {
        return None;
    }
    let kiocb = call.kiocb;
    let result = match filter::cached(k, key) {
        None | Some(FilterResult::UnwatchedSoFar) => {
            let (inode, dentry) = (k.address(call.inode), k.load(call.file, f::F_DENTRY));
            filter::decide(k, Decide { key, inode, dentry, file: k.address(call.file) })?
        }
        Some(result) => result,
    };
    if result != FilterResult::Watched {
        return None;
    }

    let (flags, callback) = (call.flags(), call.callback());
    if !callback.is_null() {
        ring::expect_room(k, k.state().kiocbs.insert(k.address(kiocb).address()));
    }
    begin(
        k,
        kind,
        flags.contains(CallFlags::DIRECT),
        #[inline(always)]
        || Begin {
            frame,
            kind,
            flags,
            file: key,
            handle: k.address(call.file).address(),
            other: k.address(kiocb).address(),
            callback: callback.address(),
            offset: call.offset(),
            length: call.length(),
            ..Begin::default()
        },
    )
}

/// [`on_entry`] for any other call. `argument` gives its arguments by index.
#[inline(always)]
pub fn on_call(
    k: impl Kernel,
    kind: CallKind,
    frame: u64,
    argument: impl Fn(usize) -> u64,
) -> Option<Pending> {
    follow_waits(k, kind, begin_other(k, kind, frame, argument))
}

#[inline(always)]
fn begin_other(
    k: impl Kernel,
    kind: CallKind,
    frame: u64,
    argument: impl Fn(usize) -> u64,
) -> Option<Pending> {
    if processes::is_ignored(k) {
        return None;
    }
    if kind == CallKind::SyncAll {
        return begin(k, kind, false, || Begin { frame, kind, ..Begin::default() });
    }
    if kind == CallKind::Open && k.has(Options::METADATA) {
        lookups::on_found(k);
    }
    let operands = probes::operands(k, kind, &argument)?;
    if kind.is_by_name() {
        return begin_by_name(k, kind, frame, operands.detail);
    }
    if kind == CallKind::SyncFilesystem {
        return begin_syncfs(k, frame, operands.superblock);
    }
    if kind == CallKind::Stat {
        mounts::on_mount_used(k, operands.mount);
    }
    let first = one_side(k, kind, frame, &operands, false);
    if !matches!(kind, CallKind::Copy | CallKind::Remap) {
        return first;
    }
    // Reading the arguments again takes less of an eBPF program's stack than keeping them.
    let target = probes::operands(k, kind, &argument)?.second_side();
    let is_busy = first.is_some_and(|pending| pending.busy);
    let second = one_side(k, kind, frame, &target, is_busy);
    if is_busy { first } else { second.or(first) }
}

#[inline(always)]
fn begin_by_name(k: impl Kernel, kind: CallKind, frame: u64, detail: u32) -> Option<Pending> {
    waits::drop_prelude(k);
    let pending = begin(k, kind, false, || Begin { frame, kind, detail, ..Begin::default() })?;
    lookups::note_begin(k, kind, frame);
    Some(pending)
}

#[inline(always)]
fn begin_syncfs(k: impl Kernel, frame: u64, superblock: Ptr<SuperBlock>) -> Option<Pending> {
    let is_watched = k.state().devices.contains(superblock.address())
        || (k.has(Options::EVERYTHING) && !k.read(superblock, f::S_MAGIC).is_pseudo());
    if !is_watched {
        return None;
    }
    let (kind, detail) = (CallKind::SyncFilesystem, k.read(superblock, f::S_DEV).0);
    begin(k, kind, false, || Begin { frame, kind, detail, ..Begin::default() })
}

#[inline(always)]
fn one_side(
    k: impl Kernel,
    kind: CallKind,
    frame: u64,
    side: &Operands,
    is_busy: bool,
) -> Option<Pending> {
    let Operands { file, new_name, .. } = *side;
    let (dentry, inode) = side.resolve(k, kind);
    let is_new = kind.makes_file();
    let key = if is_new { dentry_key(dentry) } else { filter::key_at(k, inode) };
    // A call that comes by a name decides anew, so that events carry the name in use.
    let refresh = matches!(kind, CallKind::Open | CallKind::Unlink | CallKind::Rmdir)
        || kind.is_rename_or_link();
    let result = match filter::cached(k, key) {
        _ if is_new => FilterResult::Unwatched,
        Some(result) if result != FilterResult::UnwatchedSoFar && !refresh => result,
        _ => filter::decide(k, Decide { key, inode, dentry, file })?,
    };
    // The mapping of an overlay's file is that of the file below it.
    let watched =
        result == FilterResult::Watched || (result == FilterResult::Layer && kind.is_fault());

    if is_new || kind.is_rename_or_link() {
        let made = if is_new { dentry } else { new_name };
        let is_below = || {
            let place = Place { mount: mounts::of_call(k, Ptr::NULL), dentry: made, inode };
            paths::is_below(k, place, Ptr::NULL)
        };
        if !(watched || (is_new && k.has(Options::ANY_FILE)) || is_below()) {
            return None;
        }
        let describe = |key, inode, dentry| {
            describe::mount_path(k, Ptr::NULL, dentry);
            DescribeFile { key, inode, dentry, overlay: FileKey::NONE }.call(k);
        };
        describe(dentry_key(made), Ptr::NULL, made);
        if !watched && !is_new {
            describe(key, inode, dentry);
        }
    } else if !watched {
        return None;
    }

    let is_direct = side.is_direct(k, kind);
    let record = || Begin {
        frame,
        kind: if side.resizes { CallKind::Truncate } else { kind },
        flags: side.flags | CallFlags::DIRECT.when(is_direct),
        detail: side.detail,
        file: key,
        handle: file.address(),
        other: if new_name.is_null() { 0 } else { dentry_key(new_name).0 },
        offset: side.offset,
        length: side.length,
        ..Begin::default()
    };
    begin(k, kind, !is_busy && (is_direct || kind == CallKind::Sync), record)
}

/// The key of a name in a directory, whether or not a file has it.
#[inline(always)]
fn dentry_key(dentry: Ptr<Dentry>) -> FileKey {
    FileKey(mix(dentry.address()) & !3)
}

/// A call returns for which a hook gave `pending`. `position` is the kiocb's, after a write.
#[inline(always)]
pub fn on_return(k: impl Kernel, pending: Pending, frame: u64, result: u64, position: u64) {
    abandon(k, pending);
    if k.has(Options::DROP_QUICK | Options::METADATA) {
        let is_by_name = k.has(Options::METADATA) && lookups::end(k, frame);
        if (is_by_name || k.has(Options::DROP_QUICK))
            && quick::take_back(k, frame, result, is_by_name)
        {
            return;
        }
    }
    ring::end(k, || abi::Return { thread: k.thread(), frame, result, position });
}

/// The return of the running thread's call will not be, or was not, passed to [`on_return`].
#[inline(always)]
pub fn abandon(k: impl Kernel, pending: Pending) {
    if k.has(Options::WAITS) {
        waits::leave_call(k);
    }
    if pending.busy {
        let State { busy, next_bios, .. } = k.state();
        if let Some(slot) = busy.place(thread_entry(k.thread())) {
            next_bios[slot % next_bios.len()].store(0);
            busy.vacate(slot);
        }
    }
}

impl Moved {
    /// Looks at the arguments of a rename or a link, before or after it.
    #[inline(always)]
    pub fn of(k: impl Kernel, kind: impl Into<CallKind>, argument: impl Fn(usize) -> u64) -> Self {
        let kind = if kind.into() == CallKind::Link { CallKind::Link } else { CallKind::Rename };
        let names = probes::operands(k, kind, &argument).unwrap_or_default();
        let [from, to] = [k.read(names.dentry, f::D_INODE), k.read(names.new_name, f::D_INODE)];
        let is_directory = |inode| k.read(inode, f::I_MODE).file_type() == FileMode::DIRECTORY;
        Self {
            keys: [filter::key_at(k, from), filter::key_at(k, to)],
            directory: is_directory(from) || is_directory(to),
        }
    }
}

/// Anybody's rename or link of any file returns.
#[inline(always)]
pub fn on_moved(k: impl Kernel, moved: Moved) {
    if moved.directory {
        filter::invalidate_all(k);
    } else {
        filter::invalidate(k, moved.keys[0]);
        filter::invalidate(k, moved.keys[1]);
    }
}

/// A `ki_complete` function is called. If it is io_uring's, there may be another attempt.
#[inline(always)]
pub fn on_complete<K: Kernel>(k: K, kiocb: K::Trusted<Kiocb>, result: i64, uring: bool) {
    let (kiocbs, address) = (&k.state().kiocbs, k.address(kiocb).address());
    if if uring { kiocbs.contains(address) } else { kiocbs.take(address).is_some() } {
        let position = k.load(kiocb, f::KI_POS);
        ring::end(k, || abi::Complete { kiocb: address, result, position });
    }
}

/// io_uring posts a result. A read's or write's kiocb is the first thing in its request.
#[inline(always)]
pub fn on_posted(k: impl Kernel, request: Ptr<IoKiocb>) {
    if !request.is_null() && k.state().kiocbs.take(request.address()).is_some() {
        ring::end(k, || abi::Posted { kiocb: request.address() });
    }
}
