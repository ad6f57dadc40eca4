// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks that follow a watched bio through requests, to its end.
//!
//! A bio ends under its own address, or in splits that point to it. The clones that stacking drivers
//! make of it only share its vector, and tell no more than when it was issued. A bio's own vector is
//! as good as its address; a borrowed one, such as that of a buffer which is registered with
//! io_uring, is any number of bios' at once.

use super::{
    AtomicWord, Kernel, Memory, Ptr,
    abi::{BioProgress, BvecPosition, DevT, Options, Scalar, Stage, Throttled},
    layout::{self as f, Constant, Field},
    mix, neighbours, ring,
    subprograms::{Loop, Registers, Words, registers},
    types::{Bio, Request, RequestQueue},
};

/// `BLK_STS_ZONE_RESOURCE`, which the statuses after it have moved down to replace.
const BLK_STS_REMOVED: u8 = 14;

/// The most bios that are looked at in one request.
const MAX_BIOS: u32 = 1 << 16;

/// A way of reading a bio.
pub(super) trait BioView: Copy {
    fn address(self) -> u64;
    fn get<V: Scalar>(self, field: Field<Bio, V>) -> V;
    fn device(self) -> DevT;

    #[inline(always)]
    fn vector(self) -> u64 {
        self.get(f::BI_VECTOR).address()
    }

    /// Its vector if that is its own, and else 0.
    #[inline(always)]
    fn own_vector(self) -> u64 {
        if self.get(f::BI_CAPACITY) == 0 { 0 } else { self.vector() }
    }

    #[inline(always)]
    fn position(self) -> BvecPosition {
        BvecPosition::new(self.get(f::BI_INDEX), self.get(f::BI_DONE))
    }
}

/// A bio behind a trusted pointer.
#[derive(Clone, Copy)]
pub(super) struct Direct<M: Memory>(pub(super) M, pub(super) M::Trusted<Bio>);

/// A bio behind any pointer, which is all that a subprogram can be given.
#[derive(Clone, Copy)]
struct Probed<M>(M, Ptr<Bio>);

impl<M: Memory> BioView for Direct<M> {
    #[inline(always)]
    fn address(self) -> u64 {
        self.0.address(self.1).address()
    }

    #[inline(always)]
    fn get<V: Scalar>(self, field: Field<Bio, V>) -> V {
        self.0.load(self.1, field)
    }

    #[inline(always)]
    fn device(self) -> DevT {
        let Self(m, bio) = self;
        m.follow(bio, f::BI_DEVICE).map_or(DevT(0), |device| m.load(device, f::BD_DEV))
    }
}

impl<M: Memory> BioView for Probed<M> {
    #[inline(always)]
    fn address(self) -> u64 {
        self.1.address()
    }

    #[inline(always)]
    fn get<V: Scalar>(self, field: Field<Bio, V>) -> V {
        self.0.read(self.1, field)
    }

    #[inline(always)]
    fn device(self) -> DevT {
        self.0.read(self.0.read(self.1, f::BI_DEVICE), f::BD_DEV)
    }
}

/// The word in `State::borrowers` for a position in a vector, and what it then holds.
#[inline(always)]
fn borrower<K: Kernel>(k: &K, vector: u64, position: BvecPosition) -> (&K::Word, u64) {
    let (borrowers, key) = (&k.state().borrowers, mix(vector ^ mix(position.0)) | 1);
    (&borrowers[(key >> 44) as usize % borrowers.len()], key)
}

/// Whether a watched bio has borrowed this one's vector, from the same position on.
#[inline(always)]
fn is_borrowed(k: impl Kernel, bio: impl BioView) -> bool {
    let vector = bio.vector();
    let (word, key) = borrower(&k, vector, bio.position());
    vector != 0 && word.load() == key
}

/// A watched bio has been submitted.
#[inline(always)]
pub(super) fn track(k: impl Kernel, bio: impl BioView) {
    let vector = bio.own_vector();
    ring::expect_room(k, k.state().bios.insert(if vector == 0 { bio.address() } else { vector }));
    if vector == 0 {
        let (word, key) = borrower(&k, bio.vector(), bio.position());
        word.store(key);
    }
}

/// Another bio has been submitted, perhaps in the memory of a watched one whose end was not seen.
#[inline(always)]
pub(super) fn forget(k: impl Kernel, bio: impl BioView) {
    let (vector, bio) = (bio.own_vector(), bio.address());
    if k.state().bios.take(if vector == 0 { bio } else { vector }).is_some() {
        let stage = Stage::Replaced;
        ring::describe(k, BioProgress { bio, vector, stage, ..BioProgress::default() });
    }
}

/// Writes that a bio reaches a stage, if it is part of a watched one. `budget` is how many bytes of
/// its request are concerned and not yet accounted for.
#[inline(always)]
fn progress(k: impl Kernel, bio: impl BioView, stage: Stage, status: u8, budget: u32) {
    let (tracked, address, vector) = (&k.state().bios, bio.address(), bio.vector());
    let is_own = bio.get(f::BI_CAPACITY) != 0 && vector != 0;
    let is_part_of_watched = tracked.contains(vector)
        || (!is_own
            && ((stage == Stage::Issued && is_borrowed(k, bio))
                || tracked.contains(address)
                || tracked.contains(bio.get(f::BI_PRIVATE).address())));
    if !is_part_of_watched {
        return;
    }
    let whole = bio.get(f::BI_SIZE);
    let size = whole.min(budget);
    let is_renumbered = status > BLK_STS_REMOVED && k.constant(Constant::ZonePlugging) == 0;
    ring::end(
        k,
        #[inline(always)]
        || BioProgress {
            bio: address,
            vector,
            position: bio.position(),
            parent: bio.get(f::BI_PRIVATE).address(),
            size,
            device: bio.device(),
            stage,
            status: status.wrapping_sub(is_renumbered.into()),
        },
    );
    let is_over = stage == Stage::Ended
        || (stage == Stage::Done && size == whole && bio.get(f::BI_REMAINING) <= 1);
    if is_over && tracked.take(if is_own { vector } else { address }).is_some() && !is_own {
        let (word, key) = borrower(&k, vector, bio.position());
        word.cmpxchg(key, 0);
    }
}

registers! {
    /// A walk along the bios of a request.
    pub(super) struct NextBio {
        bio: Ptr<Bio>;
        stage: Option<Stage>;
        status: u8;
        budget: u32;
    }
}

impl Loop for NextBio {
    #[inline(always)]
    fn step(&mut self, k: impl Kernel) -> bool {
        let Some(stage) = self.stage else { return false };
        progress(k, Probed(k, self.bio), stage, self.status, self.budget);
        self.budget = self.budget.saturating_sub(k.read(self.bio, f::BI_SIZE));
        self.bio = k.read(self.bio, f::BI_NEXT);
        !self.bio.is_null() && self.budget != 0
    }
}

#[inline(always)]
fn on_request<K: Kernel>(k: K, request: K::Trusted<Request>, stage: Stage, status: u8, bytes: u32) {
    let Some(first) = k.follow(request, f::RQ_BIO) else { return };
    if stage != Stage::Issued && k.has(Options::WAITS) {
        neighbours::on_served(k, first);
    }
    progress(k, Direct(k, first), stage, status, bytes);
    let bio = k.load(first, f::BI_NEXT);
    if bio.is_null() {
        return;
    }
    if let budget @ 1.. = bytes.saturating_sub(k.load(first, f::BI_SIZE)) {
        NextBio { bio, stage: Some(stage), status, budget }.iterate(k, MAX_BIOS);
    }
}

/// A request is given to the driver.
#[inline(always)]
pub fn on_issue<K: Kernel>(k: K, request: K::Trusted<Request>) {
    // A request counts its own bytes in 32 bits.
    on_request(k, request, Stage::Issued, 0, u32::MAX);
}

/// The driver has finished `bytes` of a request.
#[inline(always)]
pub fn on_done<K: Kernel>(k: K, request: K::Trusted<Request>, status: u8, bytes: u32) {
    let flushes = k.test_bit(Constant::FlushSequence, k.load(request, f::RQ_FLAGS));
    on_request(k, request, if flushes { Stage::Written } else { Stage::Done }, status, bytes);
}

/// A bio ends that has not been in a request.
#[inline(always)]
pub fn on_ended<K: Kernel>(k: K, bio: K::Trusted<Bio>) {
    if k.has(Options::WAITS) {
        neighbours::on_served(k, bio);
    }
    progress(k, Direct(k, bio), Stage::Ended, k.load(bio, f::BI_STATUS), 0);
}

/// A cgroup's `io.max` holds a bio back.
#[inline(always)]
pub fn on_throttled<K: Kernel>(k: K, bio: K::Trusted<Bio>) {
    let (tracked, view) = (&k.state().bios, Direct(k, bio));
    let (bio, vector, parent) = (view.address(), view.vector(), view.get(f::BI_PRIVATE).address());
    if tracked.contains(vector) || tracked.contains(bio) || tracked.contains(parent) {
        ring::end(k, || Throttled { bio, vector, parent });
    }
}

/// The tracepoint `block_bio_complete` fires.
///
/// NVMe multipath fires it early, with the queue of its head, for a bio that is by then on one of the
/// paths and has no status yet. That bio ends with its request.
#[inline(always)]
pub fn on_bio_complete<K: Kernel>(k: K, queue: Ptr<RequestQueue>, bio: K::Trusted<Bio>) {
    if k.follow(bio, f::BI_DEVICE).is_none_or(|device| k.load(device, f::BD_QUEUE) == queue) {
        on_ended(k, bio);
    }
}
