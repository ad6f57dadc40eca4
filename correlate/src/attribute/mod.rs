//! The stage that says why: it ties bios to the calls that caused them, and calls to the bios that
//! they waited for. What it cannot explain is a [gap](gaps), and becomes a caveat.

mod bios;
mod fills;
mod gaps;
mod origins;
mod traffic;

use crate::{
    Filter,
    emit::{Emitter, Span},
    name::{File, Files},
    pair::{Access, CallStack, InflightBio, Syncs},
    range::ByteRange,
    threads::Thread,
};
pub(crate) use bios::Owner;
use bios::Tables;
use fills::Fills;
use gaps::Gaps;
use iotracer_common::abi::{Attribution, Bio, BioOp, CallKind, DevT, FileKey};
use iotracer_trace::{Cache, Op, Sink};
use origins::Origins;
pub use traffic::Traffic;
use traffic::TrafficMeter;

#[derive(Default)]
pub(crate) struct Attributor {
    pub traffic: TrafficMeter,
    fills: Fills,
    origins: Origins,
    gaps: Gaps,
}

/// What a bio that is over turns out to have been.
pub(crate) enum BioOutcome {
    /// It is an event. If it wrote the journal for a sync, this is the sync's id.
    Event { sync: Option<u64> },
    /// It was refused, or is of no concern to the processes that the user asked for.
    Cancelled,
}

impl Attributor {
    /// A call on a known file begins an event.
    #[inline]
    pub(crate) fn begin_call(&mut self, kind: CallKind, file: FileKey) {
        if matches!(kind, CallKind::Truncate | CallKind::Fallocate) {
            self.origins.note_resize(file);
        }
    }

    /// A thread in those calls finds a page of a file missing from the page cache.
    pub(crate) fn note_miss(
        stack: &mut CallStack,
        key: FileKey,
        may_be_inline: bool,
        files: &Files,
    ) {
        let Some((file, _)) = files.visible(key) else { return };
        for call in stack.calls_mut().iter_mut().filter(|call| call.access.file == file) {
            call.access.has_missed = true;
            call.access.has_hidden_fill |= may_be_inline;
        }
    }

    /// So many `bytes` of the page cache have been dirtied.
    #[inline]
    pub(crate) fn note_dirtied(&mut self, access: &Access, bytes: u64, files: &Files) {
        if !access.span.is_dropped {
            let (range, is_known) =
                (ByteRange::at(access.offset, bytes), || files.get(access.file).is_some());
            self.origins.note_write(access.file, access.pid, range, is_known);
        }
    }

    /// A read or write ends with `result`. Returns where a read found its data.
    #[inline(always)]
    pub(crate) fn end_io(&mut self, access: &Access, result: i64, files: &Files) -> Option<Cache> {
        if access.is_direct() {
            return (!access.writes).then_some(Cache::Direct);
        }
        let bytes = u64::try_from(result).ok().filter(|&bytes| bytes > 0)?;
        if access.writes {
            self.note_dirtied(access, bytes, files);
            return None;
        }
        let range = ByteRange::at(access.offset, bytes);
        Some(match self.fills.classify(access.file, range, access.time_ns) {
            Some(waited) => waited,
            None if !access.has_missed => Cache::Hit,
            None if access.has_hidden_fill => Cache::Miss,
            None if files.get(access.file).is_some_and(|file| file.shows_holes) => Cache::Hole,
            None => Cache::Miss,
        })
    }

    /// A call has moved data by the time that it returns, so a direct one should have had bios.
    #[inline(always)]
    pub(crate) fn check_direct_io(&mut self, access: &Access, files: &Files) {
        if access.writes
            && access.is_direct()
            && !access.has_bios
            && !access.span.is_dropped
            && let Some(file) = files.get(access.file).filter(|file| file.is_on_device)
        {
            self.gaps.writes_without_bios.add(1, &file.path);
        }
    }

    /// The fast path of [`Attributor::owner`]: the data of a direct read or write that is its
    /// thread's only call.
    #[inline(always)]
    pub(crate) fn plain_direct_io(bio: &Bio, stack: &mut CallStack) -> Option<Owner> {
        let [call] = stack.calls_mut() else { return None };
        let is_data =
            bio.attribution == Attribution::Call && bio.op != BioOp::Discard && bio.size != 0;
        if !(is_data && call.kind.is_iter() && call.access.is_direct()) {
            return None;
        }
        call.access.has_bios = true;
        Some(bios::next_of_direct_call(bio, call))
    }

    /// What a bio that `thread` submits is for, unless that is not known to be watched.
    #[inline(always)]
    pub(crate) fn owner(
        &self,
        (bio, op): (&Bio, Op),
        thread: &mut Thread,
        files: &Files,
        syncs: &Syncs,
        emit: &mut Emitter<impl Sink>,
    ) -> Option<Owner> {
        let calls = thread.calls.calls_mut();
        calls.iter_mut().for_each(|call| call.access.has_bios = true);
        // The hooks know of the thread's call, so it was lost on the way here.
        if bio.attribution == Attribution::Call && calls.is_empty() && !emit.is_closed() {
            emit.count_unpaired(1);
        }
        bios::owner(
            bio,
            op,
            thread,
            Tables { files, syncs, origins: &self.origins, has_everything: emit.filter.everything },
        )
    }

    /// A bio's event has begun below `above`. Gives `inflight` what [`Attributor::end_bio`] needs.
    #[inline(always)]
    pub(crate) fn begin_bio(&mut self, inflight: &mut InflightBio, owner: &Owner, above: Span) {
        inflight.owner = above.parent;
        inflight.seeks_sync = owner.seeks_sync();
        if let Some(fill) = owner.cached().filter(|_| !inflight.writes) {
            inflight.fill = fill;
            self.fills.begin(fill);
        }
        self.traffic.note_submitted(inflight);
    }

    /// Notes a gap if a bio of a file's page cache shows that some call is not in the trace.
    #[inline(always)]
    pub(crate) fn check_bio(
        &mut self,
        (bio, op): (&Bio, Op),
        owner: &Owner,
        files: &Files,
        filter: &Filter,
    ) {
        let Some(key) = owner.cached().map(|extent| extent.file) else { return };
        let has_call = owner.call.is_some();
        let is_explained = if op == Op::Read { has_call } else { owner.origin_pid.is_some() };
        if is_explained || filter.drops_calls() {
            return;
        }
        // A filesystem on a device makes no calls on that.
        let Some(file) = files.get(key).filter(|file| !file.is_device()) else { return };
        match op {
            Op::Read => self.gaps.unexplained_reads.add(bio.size, &file.path),
            _ => self.origins.note_unexplained(key, bio.size),
        }
    }

    /// A bio is over, at a time if its end was seen.
    #[inline(always)]
    pub(crate) fn end_bio(
        &mut self,
        bio: &InflightBio,
        time_ns: Option<u64>,
        syncs: &Syncs,
        filter: &Filter,
    ) -> BioOutcome {
        let was_refused = bio.was_refused(time_ns.is_some());
        if !bio.fill.file.is_none() {
            self.fills.end(bio.fill, time_ns.filter(|_| !was_refused));
        }
        if was_refused {
            return BioOutcome::Cancelled;
        }
        self.traffic.note_completed(bio);
        match bio.seeks_sync.then(|| syncs.awaiting_journal(bio.device, bio.span)) {
            Some(None) if filter.narrowed => BioOutcome::Cancelled,
            sync => BioOutcome::Event { sync: sync.flatten() },
        }
    }

    /// An unwatched file on `device` is used that has hard links outside the dentry cache.
    pub(crate) fn note_hard_links(&mut self, device: DevT) {
        self.gaps.hard_link_devices.insert(device);
    }

    pub(crate) fn hard_link_devices(&self) -> Vec<DevT> {
        self.gaps.hard_link_devices.iter().copied().collect()
    }

    /// Nothing more will be heard of a file.
    pub(crate) fn end_file(&mut self, key: FileKey, file: &File) {
        let unexplained_bytes = self.origins.remove(key);
        if unexplained_bytes > 0 && !file.may_have_been_evicted {
            self.gaps.unexplained_writes.add(unexplained_bytes, &file.path);
        }
    }

    /// Evicts what no call that is still running can ask about. `oldest_ns` is when the first began.
    pub(crate) fn evict(&mut self, oldest_ns: impl FnOnce() -> u64) {
        self.fills.evict(oldest_ns);
    }

    /// Returns the caveats.
    pub(crate) fn finish(&mut self, files: &Files) -> Vec<String> {
        files.iter().for_each(|(key, file)| self.end_file(key, file));
        self.gaps.caveats().collect()
    }
}
