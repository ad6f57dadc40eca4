//! The bios in flight, and which of them each report of progress is about.
//!
//! ```text
//!        first `Issued`          `Written`            `Done` with no bytes
//! queued ──────────────► issued ───────────► flushing ────────────────────► complete
//!    │                     └─── last `Done`, or its own `Ended` ───────────►   ▲
//!    └──────────────────── its own `Ended` ────────────────────────────────────┘
//! ```
//!
//! A bio completes only under its own address, or in splits that point to it. A vector can be
//! shared, so the clones that stacking drivers make tell no more than when the bio was issued.

use crate::{direct_map::DirectMap, emit::Span, range::Extent};
use iotracer_common::abi::{Bio, BioFlags, BioOp, BioProgress, BvecPosition, DevT, Stage};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The most bios that are followed at once. Beyond that the newest quarter are abandoned.
const MAX_INFLIGHT: usize = 1 << 17;
const BLK_STS_AGAIN: u8 = 12;

/// What no other bio has while this one is in flight: its vector if it owns that, or its address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BioKey(u64);

impl BioKey {
    #[inline(always)]
    pub(crate) fn of(bio: &Bio) -> Self {
        Self(if bio.flags.contains(BioFlags::BORROWS) { bio.bio } else { bio.vector })
    }

    /// That of the bio that a [`Stage::Replaced`] is about.
    pub(crate) fn replaced_by(progress: &BioProgress) -> Self {
        Self(if progress.vector == 0 { progress.bio } else { progress.vector })
    }
}

/// A bio with `REQ_NOWAIT`, which the block layer may have refused without any tracepoint.
#[derive(Clone, Copy, Default)]
pub(crate) struct NowaitBio {
    key: BioKey,
    address: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct InflightBio {
    pub span: Span,
    /// The id of the event that it is part of, or 0.
    pub owner: u64,
    /// The page cache that it fills, or else an extent of no file.
    pub fill: Extent,
    /// It writes the journal, for a sync that is known only when it completes.
    pub seeks_sync: bool,
    pub device: DevT,
    pub writes: bool,
    /// The bytes that the device counts as read or written.
    pub size: u32,
    pub queued_ns: u64,
    pub issued_ns: Option<u64>,
    /// The last `blk_status_t` that was an error, or 0.
    pub status: u8,
    /// It is 0 in an empty slot.
    address: u64,
    vector: u64,
    position: BvecPosition,
    /// The vector is not its own.
    borrows: bool,
    is_nowait: bool,
    /// The bytes that no request has finished.
    remaining: u32,
    /// Its splits that have been written and wait for a flush.
    flushing: u32,
}

// A larger one is moved by a call of `memcpy`.
const _: () = assert!(size_of::<InflightBio>() <= 128);

impl InflightBio {
    /// One that has just been queued, and is part of nothing.
    #[inline(always)]
    pub(crate) fn new(time_ns: u64, bio: &Bio, span: Span) -> Self {
        // `bi_size` has 32 bits.
        let size = bio.size as u32;
        Self {
            span,
            device: bio.device,
            writes: bio.op != BioOp::Read,
            size: if bio.op == BioOp::Discard { 0 } else { size },
            queued_ns: time_ns,
            address: bio.bio,
            vector: bio.vector,
            position: bio.position,
            borrows: bio.flags.contains(BioFlags::BORROWS),
            is_nowait: bio.flags.contains(BioFlags::NOWAIT),
            remaining: size,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> BioKey {
        BioKey(if self.borrows { self.address } else { self.vector })
    }

    #[inline(always)]
    pub(super) fn as_nowait(&self) -> Option<NowaitBio> {
        self.is_nowait.then_some(NowaitBio { key: self.key(), address: self.address })
    }

    /// Whether the block layer has turned it away, so that it did not happen.
    #[inline(always)]
    pub(crate) fn was_refused(&self, is_end_seen: bool) -> bool {
        self.is_nowait && self.issued_ns.is_none() && (self.status == BLK_STS_AGAIN || !is_end_seen)
    }

    /// Whether `next` is this very write again. Before 6.4, `submit_bio` hands btrfs's writeback for a
    /// cgroup to a worker, which calls it once more.
    pub(crate) fn is_resubmitted_as(&self, next: &Bio) -> bool {
        (self.address, self.device, u64::from(self.remaining)) == (next.bio, next.device, next.size)
            && self.writes
            && self.issued_ns.is_none()
    }

    /// Makes it one that did not happen.
    pub(crate) fn refuse(&mut self) {
        self.is_nowait = true;
    }

    /// Whether a report is about this bio, or one that was split from it.
    #[inline(always)]
    fn includes(&self, progress: &BioProgress) -> bool {
        self.vector == progress.vector
            && (self.address == progress.bio || self.address == progress.parent)
    }

    /// Takes in a report that it includes, and returns whether that completes it.
    #[inline(always)]
    pub(crate) fn advance(&mut self, time_ns: u64, progress: &BioProgress) -> bool {
        if progress.stage == Stage::Issued {
            self.issued_ns.get_or_insert(time_ns);
            return false;
        }
        if progress.status != 0 {
            self.status = progress.status;
        }
        if progress.stage == Stage::Ended {
            return self.address == progress.bio;
        }
        self.remaining = self.remaining.saturating_sub(progress.size);
        if progress.stage == Stage::Written {
            self.flushing += 1;
        } else if progress.size == 0 {
            self.flushing = self.flushing.saturating_sub(1);
        }
        self.remaining == 0 && self.flushing == 0
    }
}

#[derive(Default)]
pub(crate) struct InflightBios {
    /// By [`BioKey`].
    all: DirectMap<InflightBio>,
    /// By vector and position: the addresses of the bios that borrow it.
    borrowers: FxHashMap<(u64, BvecPosition), SmallVec<[u64; 2]>>,
}

impl InflightBios {
    /// Returns the bio that had its key, and so has completed unseen.
    #[inline(always)]
    pub(super) fn insert(&mut self, bio: InflightBio) -> Option<InflightBio> {
        let slot = self.all.entry(bio.key().0);
        let earlier = (slot.address != 0).then_some(*slot);
        *slot = bio;
        if let Some(earlier) = &earlier {
            self.stop_borrowing(earlier);
        }
        if bio.borrows && bio.vector != 0 {
            self.borrowers.entry((bio.vector, bio.position)).or_default().push(bio.address);
        }
        earlier
    }

    pub(crate) fn get(&mut self, BioKey(key): BioKey) -> Option<&InflightBio> {
        self.all.get(key).map(|bio| &*bio)
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, BioKey(key): BioKey) -> Option<InflightBio> {
        let bio = *self.all.get(key)?;
        self.all.release(key, |bio| bio.address = 0);
        self.stop_borrowing(&bio);
        Some(bio)
    }

    #[inline(always)]
    fn stop_borrowing(&mut self, bio: &InflightBio) {
        let place = (bio.vector, bio.position);
        if let Some(addresses) = bio.borrows.then(|| self.borrowers.get_mut(&place)).flatten() {
            addresses.retain(|address| *address != bio.address);
            if addresses.is_empty() {
                self.borrowers.remove(&place);
            }
        }
    }

    /// The fast path of [`InflightBios::advance`]: the bio that a report is about, if it has its own
    /// vector and address there.
    #[inline(always)]
    pub(crate) fn whole(&mut self, progress: &BioProgress) -> Option<&mut InflightBio> {
        self.all.get(progress.vector).filter(|bio| bio.address == progress.bio && !bio.borrows)
    }

    /// Removes the bio that [`InflightBios::whole`] has found.
    #[inline(always)]
    pub(crate) fn remove_whole(&mut self, progress: &BioProgress) {
        self.all.release(progress.vector, |bio| bio.address = 0);
    }

    /// Takes in a report, and returns the bio that it completes. `is_stacked_on` says whether the
    /// first device passes its bios on to the second.
    #[inline(always)]
    pub(crate) fn advance(
        &mut self,
        time_ns: u64,
        progress: &BioProgress,
        is_stacked_on: impl FnMut(DevT, DevT) -> bool,
    ) -> Option<InflightBio> {
        let key = match self.whole(progress) {
            Some(bio) => bio.advance(time_ns, progress).then_some(progress.vector),
            None => self.advance_split_or_clone(time_ns, progress, is_stacked_on),
        };
        self.remove(BioKey(key?))
    }

    #[inline(never)]
    fn advance_split_or_clone(
        &mut self,
        time_ns: u64,
        progress: &BioProgress,
        is_stacked_on: impl FnMut(DevT, DevT) -> bool,
    ) -> Option<u64> {
        if let Some(key) = self.includer(progress) {
            return self.all.get(key)?.advance(time_ns, progress).then_some(key);
        }
        if progress.stage == Stage::Issued {
            let key = self.original(progress, is_stacked_on)?;
            self.all.get(key)?.issued_ns.get_or_insert(time_ns);
        }
        None
    }

    /// The key of the bio that a report is about, or about a split or a clone of.
    pub(crate) fn find(
        &mut self,
        progress: &BioProgress,
        is_stacked_on: impl FnMut(DevT, DevT) -> bool,
    ) -> Option<BioKey> {
        self.includer(progress).or_else(|| self.original(progress, is_stacked_on)).map(BioKey)
    }

    fn includer(&mut self, progress: &BioProgress) -> Option<u64> {
        let keys = [progress.bio, progress.parent, progress.vector];
        keys.into_iter().find(|&key| self.all.get(key).is_some_and(|bio| bio.includes(progress)))
    }

    /// The key that the bio has which a report may be about a clone of.
    fn original(
        &mut self,
        progress: &BioProgress,
        mut is_stacked_on: impl FnMut(DevT, DevT) -> bool,
    ) -> Option<u64> {
        let borrowers = self.borrowers.get(&(progress.vector, progress.position));
        let mut originals = borrowers.into_iter().flatten().filter(|&&address| {
            self.all.get(address).is_some_and(|bio| is_stacked_on(bio.device, progress.device))
        });
        match (originals.next(), originals.next()) {
            (None, _) => Some(progress.vector),
            (Some(&only), None) => Some(only),
            // It could be a clone of either, so neither gets a time.
            (Some(_), Some(_)) => None,
        }
    }

    /// The key of `last`, if that is still queued and is part of `call`, which has been refused.
    pub(super) fn find_refused(&mut self, last: NowaitBio, call: Span) -> Option<BioKey> {
        let bio = self.all.get(last.key.0)?;
        (bio.address == last.address && bio.owner == call.parent && bio.was_refused(false))
            .then_some(last.key)
    }

    /// The ids of the events that have a bio in flight.
    pub(super) fn owners(&self) -> impl Iterator<Item = u64> {
        self.all.values().map(|bio| bio.owner)
    }

    /// Those that were queued before `before_ns`, on a device that has nothing in flight.
    pub(crate) fn stale(&self, before_ns: u64, may_be_busy: impl Fn(DevT) -> bool) -> Vec<BioKey> {
        let mut busy = FxHashMap::default();
        let mut is_busy = |device| *busy.entry(device).or_insert_with(|| may_be_busy(device));
        let stale =
            self.all.values().filter(|bio| bio.queued_ns < before_ns && !is_busy(bio.device));
        stale.map(InflightBio::key).collect()
    }

    /// Those to abandon so that bios which hang, or whose ends are lost, do not fill memory.
    pub(crate) fn excess(&self) -> Vec<BioKey> {
        if self.all.overflow() < MAX_INFLIGHT {
            return Vec::new();
        }
        let mut all: Vec<_> = self.all.values().map(|bio| (bio.queued_ns, bio.key())).collect();
        let (_, _, newest) = all.select_nth_unstable(MAX_INFLIGHT / 4 * 3);
        newest.iter().map(|&(_, key)| key).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VECTOR: u64 = 0x9000;
    /// A stacked device, the disk below it, and another disk.
    const STACKED: DevT = DevT(1);
    const BELOW: DevT = DevT(2);
    const OTHER: DevT = DevT(3);

    fn submitted(bios: &[(u64, DevT, bool)]) -> InflightBios {
        let mut inflight = InflightBios::default();
        for &(address, device, borrows) in bios {
            let bio = InflightBio {
                address,
                vector: VECTOR,
                borrows,
                device,
                remaining: 8192,
                ..InflightBio::default()
            };
            assert!(inflight.insert(bio).is_none());
        }
        inflight
    }

    /// Gives a record, and returns the address, issue time and status of the bio that ends.
    fn give(
        inflight: &mut InflightBios,
        time_ns: u64,
        [bio, parent]: [u64; 2],
        (device, size): (DevT, u32),
        (stage, status): (Stage, u8),
    ) -> Option<(u64, Option<u64>, u8)> {
        let position = BvecPosition::default();
        let progress =
            BioProgress { bio, vector: VECTOR, position, parent, device, size, stage, status };
        let ended =
            inflight.advance(time_ns, &progress, |upper, lower| (upper, lower) == (STACKED, BELOW));
        ended.map(|bio| (bio.address, bio.issued_ns, bio.status))
    }

    const ISSUED: (Stage, u8) = (Stage::Issued, 0);
    const DONE: (Stage, u8) = (Stage::Done, 0);
    const ENDED: (Stage, u8) = (Stage::Ended, 0);

    #[test]
    fn another_bio_with_the_same_vector_neither_issues_nor_ends_it() {
        let inflight = &mut submitted(&[(0x10, STACKED, true)]);
        for device in [OTHER, STACKED] {
            assert_eq!(give(inflight, 1, [0x20, 0], (device, 8192), ISSUED), None);
            assert_eq!(give(inflight, 2, [0x20, 0], (device, 8192), DONE), None);
            assert_eq!(give(inflight, 2, [0x20, 0], (device, 0), (Stage::Ended, 10)), None);
        }
        assert_eq!(give(inflight, 50, [0x30, 0], (BELOW, 8192), ISSUED), None);
        assert_eq!(give(inflight, 51, [0x30, 0], (BELOW, 8192), DONE), None);
        assert_eq!(give(inflight, 52, [0x10, 0], (STACKED, 0), ENDED), Some((0x10, Some(50), 0)));
        assert_eq!((inflight.all.values().count(), inflight.borrowers.len()), (0, 0));
    }

    #[test]
    fn a_clone_of_either_of_two_gives_neither_a_time() {
        let inflight = &mut submitted(&[(0x10, STACKED, true), (0x20, STACKED, true)]);
        give(inflight, 1, [0x30, 0], (BELOW, 8192), ISSUED);
        assert_eq!(give(inflight, 2, [0x20, 0], (STACKED, 0), ENDED), Some((0x20, None, 0)));
        assert_eq!(give(inflight, 3, [0x10, 0], (STACKED, 0), ENDED), Some((0x10, None, 0)));
    }

    #[test]
    fn a_bio_ends_with_the_last_of_its_splits_on_whatever_device() {
        for borrows in [false, true] {
            let inflight = &mut submitted(&[(0x10, STACKED, borrows)]);
            give(inflight, 1, [0x20, 0x10], (BELOW, 4096), ISSUED);
            assert_eq!(give(inflight, 2, [0x10, 0], (BELOW, 4096), DONE), None);
            let ended = give(inflight, 3, [0x20, 0x10], (BELOW, 4096), (Stage::Done, 7));
            assert_eq!(ended, Some((0x10, Some(1), 7)));
        }
    }

    #[test]
    fn a_bio_that_borrows_anothers_own_vector_ends_apart_from_it() {
        let inflight = &mut submitted(&[(0x10, BELOW, false), (0x20, BELOW, true)]);
        assert_eq!(give(inflight, 1, [0x20, 0x10], (BELOW, 8192), DONE), Some((0x20, None, 0)));
        assert_eq!(give(inflight, 2, [0x10, 0], (BELOW, 8192), DONE), Some((0x10, None, 0)));
    }
}
