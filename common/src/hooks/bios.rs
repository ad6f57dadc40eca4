// SPDX-License-Identifier: GPL-2.0-or-later

//! The hooks on bios.
//!
//! A bio ends under its own address, or in pieces that were split from it and point to it. The clones
//! that stacking drivers make of it only share its vector, and tell no more than when it was issued.
//! A bio's own vector is as good as its address; a borrowed one, such as that of a buffer which is
//! registered with io_uring, is any number of bios' at once.

use super::{
    Fact, Kernel, Word, calls,
    facts::{self as f, Number, types},
    files::{self, Subject, Verdict},
    jobs::{Job, Words},
    kernel::{BioOwner, BioTraits, EROFS_MAGIC},
    mix, option,
    raw::{self, Loss, bio as bits, pair, stage},
    ring,
};

// The values of `enum req_op` that have never changed.
const REQ_OP_READ: u64 = 0;
const REQ_OP_WRITE: u64 = 1;
const REQ_OP_DISCARD: u64 = 3;
const REQ_OP_WRITE_ZEROES: u64 = 9;

/// `BLK_STS_ZONE_RESOURCE`, which the statuses after it have moved down to replace.
const BLK_STS_REMOVED: u64 = 14;

/// The most bios that are looked at in one request.
const MOST_BIOS: u32 = 1 << 16;

/// The page that holds some byte of a bio.
struct Spot {
    folio: u64,
    /// The byte's offset in the folio.
    offset: u64,
}

/// Whose a bio is.
#[derive(Default)]
struct Owner {
    bits: u32,
    file: u64,
    offset: u64,
    end: u64,
}

#[inline(always)]
fn is_set(k: impl Kernel, flags: u64, bit: Fact) -> bool {
    (flags >> (k.fact(bit) & 63)) & 1 != 0
}

/// The operation and flags in the terms of [`raw::bio`], if it is an operation that is recorded.
#[inline(always)]
fn translate(k: impl Kernel, flags: u64) -> Option<u32> {
    let operation = match flags & 0xff {
        REQ_OP_READ => bits::READ,
        REQ_OP_WRITE => bits::WRITE,
        REQ_OP_DISCARD => bits::DISCARD,
        REQ_OP_WRITE_ZEROES => bits::ZEROES,
        other if other == k.fact(Fact::ZoneAppend) => bits::WRITE,
        _ => return None,
    };
    let flag = |fact, bit: u32| u32::from(is_set(k, flags, fact)) * bit;
    Some(
        operation
            | flag(Fact::Sync, bits::SYNC)
            | flag(Fact::Meta, bits::META)
            | flag(Fact::Idle, bits::IDLE)
            | flag(Fact::Fua, bits::FUA)
            | flag(Fact::Preflush, bits::PREFLUSH)
            | flag(Fact::Readahead, bits::RAHEAD)
            | flag(Fact::Nowait, bits::NOWAIT),
    )
}

impl Spot {
    /// The byte that is `offset` bytes after the start of `page`.
    #[inline(always)]
    fn at(k: impl Kernel, page: u64, offset: u64) -> Self {
        let (shift, page_size) = (k.fact(Fact::PageShift) & 31, k.fact(Fact::PageSize).max(1));
        let page = page.wrapping_add((offset >> shift).wrapping_mul(page_size));
        let folio = match k.read(page, f::PAGE_HEAD) {
            head if head & 1 == 0 => page,
            // No page's address has so many high bits set, so this is a mask.
            mask if mask >> 32 == 0xffff_ffff => page & mask,
            head => head & !1,
        };
        let before = files::page_offset(k, page.wrapping_sub(folio) / page_size);
        Self { folio, offset: before | (offset & ((1 << shift) - 1)) }
    }

    #[inline(always)]
    fn in_file(&self, k: impl Kernel) -> u64 {
        files::page_offset(k, k.read(self.folio, f::PAGE_INDEX)).wrapping_add(self.offset)
    }
}

/// Looks at the first page of a read or write. Takes its entry in the vector, the bytes done of that,
/// the device and flags, and the device's holder. Gives the bits of the owner, if there can be one,
/// and for a file leaves its inode and the offset in it.
#[inline(always)]
pub(super) fn examine_page(k: impl Kernel, words: &mut Words) -> Option<u32> {
    let [entry, done, device_flags, holder] = *words;
    let (device, flags) = (device_flags >> 32, device_flags as u32);
    let first =
        Spot::at(k, k.read(entry, f::BV_PAGE), k.read(entry, f::BV_OFFSET).wrapping_add(done));
    let state = k.read(first.folio, f::PAGE_FLAGS);
    // The low bits mark the memory of processes.
    let mapping = k.read(first.folio, f::PAGE_MAPPING);
    let inode = if mapping & 3 == 0 { k.read(mapping, f::MAPPING_HOST) } else { 0 };
    let kind = if inode == 0 { 0 } else { k.read(inode, f::I_MODE) & files::TYPE };
    let traits = BioTraits {
        write: flags & bits::OPERATION == bits::WRITE,
        sync_idle: flags & (bits::SYNC | bits::IDLE) == bits::SYNC | bits::IDLE,
        meta: flags & bits::META != 0,
        device_cache: kind == files::BLOCK_DEVICE && k.read(inode, f::I_RDEV) == device,
        folio_filling: is_set(k, state, Fact::Locked) && !is_set(k, state, Fact::UpToDate),
        folio_writeback: is_set(k, state, Fact::Writeback),
    };
    // Compressed data is read into pages that are nobody's, or into the cache of an inode of no type.
    let opaque = if !traits.write && mapping & 3 == 0 && kind == 0 { bits::OPAQUE } else { 0 };
    match traits.owner() {
        BioOwner::Filesystem => return Some(bits::OF_FILESYSTEM),
        BioOwner::DirectCall => return Some(bits::OF_CALL | opaque),
        BioOwner::Folio if inode == 0 => return None,
        BioOwner::Folio => {}
    }

    let superblock = k.read(inode, f::I_SB);
    let own = k.read(superblock, f::S_DEV);
    let is_holder = || {
        holder == superblock
            || holder == k.read(superblock, f::S_FS_INFO)
            || (own >> 20 == 0 && holder == k.read(superblock, f::S_TYPE))
    };
    if own != device && !(holder != 0 && is_holder()) {
        // A loop device reads straight into the cache of the filesystem above it.
        return Some(bits::OF_CALL);
    }
    (words[0], words[1]) = (inode, first.in_file(k));
    Some(if kind == files::REGULAR { bits::OF_FILE } else { bits::OF_FILESYSTEM | opaque })
}

/// The offset in its file of the byte after an entry of a vector.
#[inline(always)]
pub(super) fn end_of_entry(k: impl Kernel, &[entry, ..]: &Words) -> u64 {
    let within = k.read(entry, f::BV_OFFSET).wrapping_add(k.read(entry, f::BV_LENGTH));
    Spot::at(k, k.read(entry, f::BV_PAGE), within.wrapping_sub(1)).in_file(k).wrapping_add(1)
}

/// Finds the owner of a read or write that is not empty, unless that is not watched.
#[inline(always)]
fn find_owner<K: Kernel>(
    k: K,
    bio: K::Held<types::Bio>,
    device_flags: u64,
    holder: u64,
) -> Option<Owner> {
    let entry_at = |index: u64| {
        k.number(bio, f::BI_VECTOR).wrapping_add(index.wrapping_mul(k.fact(Fact::BioVecSize)))
    };
    let index = k.number(bio, f::BI_INDEX);
    let mut words = [entry_at(index), k.number(bio, f::BI_DONE), device_flags, holder];
    // Only direct I/O pins the memory of a process, so those pages need no look.
    let is_pinned = is_set(k, k.number(bio, f::BI_FLAGS), Fact::Pinned);
    let found =
        if is_pinned { bits::OF_CALL } else { k.perform(Job::ExaminePage, &mut words) as u32 };
    match found & !bits::OPAQUE {
        bits::OF_FILE => {}
        bits @ bits::OF_CALL => {
            let Some(next) = calls::next_bio(&k) else {
                let bits = bits::OF_FILESYSTEM | bits::OPAQUE;
                return (found & bits::OPAQUE != 0).then(|| Owner { bits, ..Owner::default() });
            };
            let Some(offset) = next.get().checked_sub(1) else {
                return Some(Owner { bits, ..Owner::default() });
            };
            next.set(0);
            let end = offset.wrapping_add(k.number(bio, f::BI_SIZE));
            return Some(Owner { bits, file: 0, offset, end });
        }
        bits::OF_FILESYSTEM => return Some(Owner { bits: found, ..Owner::default() }),
        _ => return None,
    }

    let [inode, offset, ..] = words;
    let key = files::key_at(k, inode);
    let verdict = match files::remembered(k, key) {
        None => files::decide(k, Subject { key, inode, dentry: 0, file: 0 }),
        verdict => verdict,
    };
    // Without a verdict, user space may still know the key.
    if matches!(verdict, Some(Verdict::No | Verdict::Unused)) {
        return None;
    }
    // erofs reads compressed data into pages of the file that it will overwrite, and only such a
    // bio of its has private data.
    if k.has(option::RECORD)
        && device_flags as u32 & bits::OPERATION == bits::READ
        && k.number(bio, f::BI_PRIVATE) != 0
        && k.read(k.read(inode, f::I_SB), f::S_MAGIC) == EROFS_MAGIC
    {
        return Some(Owner { bits: bits::OF_FILE | bits::OPAQUE, file: key, ..Owner::default() });
    }
    let mut end = offset.wrapping_add(k.number(bio, f::BI_SIZE));
    let count = k.number(bio, f::BI_COUNT);
    if k.has(option::RECORD) && count > index.wrapping_add(1) {
        words[0] = entry_at(count.wrapping_sub(1));
        end = end.max(k.perform(Job::EndOfEntry, &mut words));
    }
    Some(Owner { bits: bits::OF_FILE, file: key, offset, end })
}

/// A bio's vector if that is its own, and else 0. `field` reads the bio.
#[inline(always)]
fn own_vector(field: impl Fn(Number<types::Bio>) -> u64) -> u64 {
    if field(f::BI_CAPACITY) == 0 { 0 } else { field(f::BI_VECTOR) }
}

#[inline(always)]
fn position(field: impl Fn(Number<types::Bio>) -> u64) -> u64 {
    pair(field(f::BI_INDEX), field(f::BI_DONE))
}

/// The word in [`super::State::borrowers`] for a position in a vector, and what it then holds.
#[inline(always)]
fn borrower<K: Kernel>(k: &K, vector: u64, position: u64) -> (&K::Word, u64) {
    let (borrowers, key) = (&k.state().borrowers, mix(vector ^ mix(position)) | 1);
    (&borrowers[(key >> 44) as usize % borrowers.len()], key)
}

/// A bio is submitted.
#[inline(always)]
pub fn on_submit<K: Kernel>(k: K, bio: K::Held<types::Bio>) {
    let written = write_bio(k, bio).is_some();
    if !k.has(option::RECORD) {
        return;
    }
    let (followed, address) = (&k.state().bios, k.address(bio));
    let vector = own_vector(|field| k.number(bio, field));
    let key = if vector == 0 { address } else { vector };
    if !written {
        // A bio whose end was not seen has left this behind.
        if followed.take(key).is_some() {
            let status_stage = stage::REPLACED.into();
            ring::describe(
                k,
                raw::Piece { bio: address, vector, status_stage, ..raw::Piece::default() },
            );
        }
        return;
    }
    if !followed.insert(key) {
        ring::lose(k, Loss::Table);
    }
    if vector == 0 {
        let position = position(|field| k.number(bio, field));
        let (word, key) = borrower(&k, k.number(bio, f::BI_VECTOR), position);
        word.set(key);
    }
}

#[inline(always)]
fn write_bio<K: Kernel>(k: K, bio: K::Held<types::Bio>) -> Option<()> {
    let (devices, target) = (&k.state().devices, k.follow(bio, f::BI_DEVICE)?);
    let (device, holder) = (k.number(target, f::BD_DEV), k.number(target, f::BD_HOLDER));
    let is_whole = || k.has(option::RECORD) && devices.contains(files::device_key(device));
    let has_files = devices.contains(files::filesystem_key(device)) || devices.contains(holder);
    if !has_files && !is_whole() {
        return None;
    }

    let (flags, size) = (translate(k, k.number(bio, f::BI_OPF))?, k.number(bio, f::BI_SIZE));
    let owner = if !has_files {
        None
    } else if size != 0 && flags & bits::OPERATION <= bits::WRITE {
        find_owner(k, bio, pair(device, flags.into()), holder)
    } else {
        Some(Owner { bits: bits::OF_FILESYSTEM, ..Owner::default() })
    };
    let owner = match owner {
        Some(Owner { bits, .. })
            if bits & bits::OWNER == bits::OF_FILESYSTEM && !k.has(option::RECORD) =>
        {
            return None;
        }
        Some(owner) => owner,
        None if is_whole() => Owner { bits: bits::OF_DEVICE, ..Owner::default() },
        None => return None,
    };
    let written = ring::begin(
        k,
        #[inline(always)]
        || {
            let cgroup = if k.has(option::RECORD) { k.cgroup() } else { 0 };
            let task = k.task();
            let borrows =
                if own_vector(|field| k.number(bio, field)) == 0 { bits::BORROWS } else { 0 };
            let (comm_start, comm_end) = k.comm(task);
            raw::Bio {
                thread: k.thread_of(task),
                bio: k.address(bio),
                vector: k.number(bio, f::BI_VECTOR),
                position: position(|field| k.number(bio, field)),
                device_flags: pair(device, (flags | owner.bits | borrows).into()),
                sector: k.number(bio, f::BI_SECTOR),
                size,
                file: owner.file,
                offset: owner.offset,
                end: owner.end,
                comm_start,
                comm_end,
                cgroup,
            }
        },
    );
    written.then_some(())
}

/// Writes the record of a piece, if it is part of a watched bio. `field` reads the piece, and
/// `budget` is how many bytes of its request are concerned and not yet accounted for.
#[inline(always)]
fn on_piece(
    k: impl Kernel,
    (bio, field): (u64, impl Fn(Number<types::Bio>) -> u64),
    device: impl FnOnce() -> u64,
    (stage, status): (u32, u64),
    budget: &mut u64,
) {
    let (followed, vector, parent) = (&k.state().bios, field(f::BI_VECTOR), field(f::BI_PRIVATE));
    let whole = field(f::BI_SIZE);
    let size = whole.min(*budget);
    *budget = budget.wrapping_sub(size);
    let is_own = field(f::BI_CAPACITY) != 0 && vector != 0;
    let is_borrower = || {
        let (word, key) = borrower(&k, vector, position(&field));
        stage == stage::ISSUED && vector != 0 && word.get() == key
    };
    if !(followed.contains(vector)
        || (!is_own && (is_borrower() || followed.contains(bio) || followed.contains(parent))))
    {
        return;
    }
    let is_old = status > BLK_STS_REMOVED && k.fact(Fact::ZonePlugging) == 0;
    let record = || raw::Piece {
        bio,
        vector,
        position: position(&field),
        parent,
        device_size: pair(device(), size),
        status_stage: pair(status.wrapping_sub(is_old.into()), stage.into()),
    };
    ring::end(k, record);
    let is_over = stage == stage::ENDED
        || (stage == stage::DONE && size == whole && field(f::BI_REMAINING) <= 1);
    if is_over && followed.take(if is_own { vector } else { bio }).is_some() && !is_own {
        let (word, key) = borrower(&k, vector, position(&field));
        word.replace(key, 0);
    }
}

#[inline(always)]
fn on_held_piece<K: Kernel>(k: K, bio: K::Held<types::Bio>, what: (u32, u64), budget: &mut u64) {
    let device = || k.follow(bio, f::BI_DEVICE).map_or(0, |device| k.number(device, f::BD_DEV));
    on_piece(k, (k.address(bio), |field| k.number(bio, field)), device, what, budget);
}

#[inline(always)]
fn on_request<K: Kernel>(
    k: K,
    request: K::Held<types::Request>,
    what: (u32, u64),
    mut budget: u64,
) {
    let Some(first) = k.follow(request, f::RQ_BIO) else { return };
    on_held_piece(k, first, what, &mut budget);
    let next = k.number(first, f::BI_NEXT);
    if next != 0 && budget != 0 {
        k.repeat(Job::NextPiece, MOST_BIOS, &mut [next, what.0.into(), what.1, budget]);
    }
}

#[inline(always)]
pub(super) fn next_piece(k: impl Kernel, [next, stage, status, budget]: &mut Words) -> bool {
    let bio = *next;
    let device = || k.read(k.read(bio, f::BI_DEVICE), f::BD_DEV);
    on_piece(k, (bio, |field| k.read(bio, field)), device, (*stage as u32, *status), budget);
    *next = k.read(bio, f::BI_NEXT);
    *next != 0 && *budget != 0
}

/// A request is given to the driver.
#[inline(always)]
pub fn on_issue<K: Kernel>(k: K, request: K::Held<types::Request>) {
    on_request(k, request, (stage::ISSUED, 0), u64::MAX);
}

/// The driver has finished `bytes` of a request.
#[inline(always)]
pub fn on_done<K: Kernel>(k: K, request: K::Held<types::Request>, status: u8, bytes: u32) {
    let flushes = is_set(k, k.number(request, f::RQ_FLAGS), Fact::FlushSequence);
    let stage = if flushes { stage::WRITTEN } else { stage::DONE };
    on_request(k, request, (stage, status.into()), bytes.into());
}

/// A bio ends that has not been in a request.
#[inline(always)]
pub fn on_ended<K: Kernel>(k: K, bio: K::Held<types::Bio>) {
    on_held_piece(k, bio, (stage::ENDED, k.number(bio, f::BI_STATUS)), &mut 0);
}

/// The tracepoint `block_bio_complete` fires.
///
/// NVMe multipath fires it early, with the queue of its head, for a bio that is by then on one of the
/// paths and has no status yet. That bio ends with its request.
#[inline(always)]
pub fn on_completion_traced<K: Kernel>(k: K, queue: u64, bio: K::Held<types::Bio>) {
    if k.follow(bio, f::BI_DEVICE).is_none_or(|device| k.number(device, f::BD_QUEUE) == queue) {
        on_ended(k, bio);
    }
}
