//! Bio attribution: the cause of each bio, and the call, file and process that it is for.
//!
//! The hooks say whose pages a bio holds, as an [`Attribution`]. The rest follows from the calls
//! that the submitting thread is in.

use super::origins::Origins;
use crate::{
    emit::{Emitter, Span},
    name::{Files, TaskKind},
    pair::{Call, Syncs},
    range::{ByteRange, Extent},
    threads::Thread,
};
use iotracer_common::{
    abi::{Attribution, Bio, BioFlags, CallKind, FileKey},
    tree::event::SECTOR_BYTES,
};
use iotracer_trace::{Cause, Op, Sink};

/// What a bio is attributed to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Owner {
    /// The call that made it, or that it is made for.
    pub call: Option<Span>,
    pub cause: Option<Cause>,
    pub extent: Option<Extent>,
    /// The process that dirtied its data.
    pub origin_pid: Option<u32>,
}

impl Owner {
    #[inline(always)]
    fn new(call: Option<&Call>, cause: Option<Cause>, extent: Option<Extent>) -> Self {
        Self { call: call.map(|call| call.access.span), cause, extent, origin_pid: None }
    }

    /// Where in its file the bio begins, if that is known.
    #[inline(always)]
    pub(crate) fn offset(&self) -> Option<u64> {
        let range = self.extent?.range;
        (range != ByteRange::UNKNOWN).then_some(range.start)
    }

    /// The page cache that the bio fills or cleans.
    #[inline(always)]
    pub(super) fn cached(&self) -> Option<Extent> {
        self.extent.filter(|_| self.cause != Some(Cause::Direct))
    }

    /// Whether it writes the journal for a sync that is known only when it completes.
    #[inline(always)]
    pub(super) fn seeks_sync(&self) -> bool {
        self.cause == Some(Cause::Journal) && self.call.is_none()
    }

    /// What the event of a bio that `thread` submits goes below. One that is no call's is filtered
    /// and sampled by itself.
    #[inline(always)]
    pub(crate) fn parent(&self, thread: &Thread, emit: &mut Emitter<impl Sink>) -> Span {
        if let Some(call) = self.call {
            return call;
        }
        let (task, filter) = (&thread.task, &emit.filter);
        let is_anyones = !filter.narrowed && (!filter.only_followed || self.extent.is_none());
        let is_chosen = task.is_wanted && (task.is_followed || !filter.only_followed);
        match thread.context() {
            context if is_chosen && context.parent != 0 => context,
            _ if is_anyones || is_chosen || self.origin_pid.is_some() || self.seeks_sync() => {
                emit.sample(Span::ROOT)
            }
            _ => Span::DROPPED,
        }
    }
}

/// What attribution looks things up in.
#[derive(Clone, Copy)]
pub(super) struct Tables<'a> {
    pub files: &'a Files,
    pub syncs: &'a Syncs,
    pub origins: &'a Origins,
    /// A bio is wanted even if its file is not known.
    pub has_everything: bool,
}

/// The owner of a bio that `thread` submits, unless that is not watched.
#[inline(always)]
pub(super) fn owner(bio: &Bio, op: Op, thread: &mut Thread, tables: Tables<'_>) -> Option<Owner> {
    let calls = thread.calls.calls_mut();
    match bio.attribution {
        Attribution::File if tables.files.excluded.contains(&bio.file) => {
            Some(Owner { call: Some(Span::DROPPED), ..Owner::default() })
        }
        Attribution::File => {
            let Some((file, _)) = tables.files.visible(bio.file) else {
                let cause = if op == Op::Read { Cause::Demand } else { Cause::Writeback };
                return tables.has_everything.then(|| Owner::new(None, Some(cause), None));
            };
            if bio.flags.contains(BioFlags::OPAQUE) {
                return of_opaque_read(calls, Some(file));
            }
            let range = ByteRange { start: bio.offset, end: bio.end };
            Some(of_page_cache(bio, op, Extent { file, range }, calls, tables))
        }
        Attribution::Call => of_direct_call(bio, op, calls),
        Attribution::Device => of_device(bio, op, calls, tables),
        Attribution::Filesystem => {
            if bio.flags.contains(BioFlags::OPAQUE)
                && let Some(owner) = of_opaque_read(calls, None)
            {
                return Some(owner);
            }
            let is_journal_thread = thread.task.kind == TaskKind::Journal;
            Some(of_filesystem(bio, op, calls, is_journal_thread, tables.files))
        }
    }
}

/// A bio of the direct call that its thread is in.
#[inline(always)]
fn of_direct_call(bio: &Bio, op: Op, calls: &mut [Call]) -> Option<Owner> {
    let is_owner = |call: &&mut Call| {
        call.access.is_direct()
            && (!call.kind.is_range() || call.access.writes == (op == Op::Write))
    };
    calls.iter_mut().rfind(is_owner).map(|call| next_of_direct_call(bio, call))
}

/// The next bio of a direct call.
#[inline(always)]
pub(super) fn next_of_direct_call(bio: &Bio, call: &mut Call) -> Owner {
    let place = (bio.vector, bio.position);
    let offset = match call.cursor.last {
        _ if bio.end != 0 => bio.offset,
        // btrfs sends the same data to each mirror. Any other new bio comes with its offset.
        Some((last, offset)) if last == place => offset,
        _ => call.cursor.next_offset,
    };
    let range = ByteRange { start: offset, end: offset.wrapping_add(bio.size) };
    (call.cursor.next_offset, call.cursor.last) = (range.end, Some((place, offset)));
    Owner::new(Some(call), Some(Cause::Direct), Some(Extent { file: call.access.file, range }))
}

/// A read whose pages tell no range. It is that of the thread's buffered call on `file`, or on any
/// file if the pages do not tell that either.
#[cold]
fn of_opaque_read(calls: &[Call], file: Option<FileKey>) -> Option<Owner> {
    let fills = |c: &&Call| c.moves_data() || c.kind.is_fault() || c.kind == CallKind::Advise;
    let call = calls.iter().filter(fills).rfind(|call| file.is_none_or(|f| f == call.access.file));
    let cause = match call {
        Some(call) if call.kind.is_fault() => Cause::Fault,
        Some(call) if call.moves_data() && (call.access.has_missed || call.access.writes) => {
            Cause::Demand
        }
        _ => Cause::Readahead,
    };
    let file = file.or(call.map(|call| call.access.file))?;
    Some(Owner::new(call, Some(cause), Some(Extent { file, range: ByteRange::UNKNOWN })))
}

/// A bio that fills or cleans a range of a file's page cache.
#[inline(never)]
fn of_page_cache(bio: &Bio, op: Op, extent: Extent, calls: &[Call], tables: Tables<'_>) -> Owner {
    let call = calls.iter().rfind(|call| call.access.file == extent.file);
    if op == Op::Read {
        return Owner::new(call, Some(fill_cause(bio, extent.range, call)), Some(extent));
    }
    let (call, is_for_sync) = match call {
        Some(call) => (Some(call.access.span), call.is_sync()),
        // A filesystem may leave the writes of a sync to a worker.
        None if bio.flags.contains(BioFlags::SYNC) => {
            let sync = tables.syncs.of_file(extent.file);
            (sync, sync.is_some())
        }
        None => (None, false),
    };
    // A write that syncs has not ended, so it is not yet among the file's writers.
    let mut accesses = calls.iter().map(|call| &call.access);
    let write = accesses.find(|a| a.writes && !a.is_direct() && a.file == extent.file);
    let writer = write.filter(|write| !write.span.is_dropped).map(|write| write.pid);
    Owner {
        call,
        cause: Some(if is_for_sync { Cause::Sync } else { Cause::Writeback }),
        extent: Some(extent),
        origin_pid: writer.or_else(|| tables.origins.origin(extent.file, extent.range)),
    }
}

/// Why a `range` of the page cache is filled, during `call` on its file.
#[inline(always)]
fn fill_cause(bio: &Bio, range: ByteRange, call: Option<&Call>) -> Cause {
    let if_asked_for = |call: &Call, cause| {
        if call.access.range().overlaps(range) { cause } else { Cause::Readahead }
    };
    match call {
        Some(call) if call.kind == CallKind::Advise => Cause::Readahead,
        Some(call) if call.kind.is_fault() => if_asked_for(call, Cause::Fault),
        Some(call) if call.moves_data() && !call.access.writes => if_asked_for(call, Cause::Demand),
        None if bio.flags.contains(BioFlags::RAHEAD) => Cause::Readahead,
        _ => Cause::Demand,
    }
}

/// A bio on a block device that is watched as a whole.
#[inline(always)]
fn of_device(bio: &Bio, op: Op, calls: &[Call], tables: Tables<'_>) -> Option<Owner> {
    let (file, start) = (tables.files.device(bio.device)?, bio.sector.wrapping_mul(SECTOR_BYTES));
    let extent = Extent { file, range: ByteRange { start, end: start.wrapping_add(bio.size) } };
    let call = calls.last();
    let direct_write = BioFlags::SYNC | BioFlags::IDLE;
    let is_direct = call.is_some_and(|call| call.access.is_direct() && call.access.file == file)
        || bio.flags & (direct_write | BioFlags::META) == direct_write;
    let cause = match op {
        Op::Flush => Some(Cause::Sync),
        Op::Discard => None,
        _ if is_direct => Some(Cause::Direct),
        _ => return Some(of_page_cache(bio, op, extent, calls, tables)),
    };
    Some(Owner::new(call, cause, Some(extent)))
}

/// A bio of the filesystem's own.
#[inline(always)]
fn of_filesystem(
    bio: &Bio,
    op: Op,
    calls: &mut [Call],
    is_journal_thread: bool,
    files: &Files,
) -> Owner {
    if op == Op::Read && !bio.flags.contains(BioFlags::META) {
        calls.iter_mut().for_each(|call| call.access.has_hidden_fill = true);
    }
    let is_xfs_log = bio.flags.contains(BioFlags::META | BioFlags::SYNC | BioFlags::IDLE);
    // btrfs writes its log inside the sync. Its superblock's device is an anonymous one.
    let is_on_btrfs = |c: &Call| files.get(c.access.file).is_some_and(|f| f.device.is_anonymous());
    let is_btrfs_log = || {
        let is_in_sync = calls.iter().any(|call| call.kind == CallKind::Sync);
        op == Op::Write && is_in_sync && calls.iter().any(is_on_btrfs)
    };
    let cause = match op {
        Op::Read | Op::Discard => Cause::Metadata,
        _ if is_journal_thread || is_xfs_log || is_btrfs_log() => Cause::Journal,
        Op::Flush => Cause::Sync,
        _ => Cause::Metadata,
    };
    Owner::new(calls.last(), Some(cause), None)
}
