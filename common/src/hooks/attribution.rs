// SPDX-License-Identifier: GPL-2.0-or-later

//! Bio attribution: whose a bio is, as far as it and its pages show.

use super::{
    Kernel, Memory, Ptr,
    abi::{Attribution, BioFlags, BioOp, DevT, FileMode, Scalar},
    layout::{self as f, Constant},
    subprograms::{Function, Registers, Words, registers},
    types::{Bio, BioVec, Inode, Page, Void},
};

// The values of `enum req_op` that have never changed.
const REQ_OP_READ: u64 = 0;
const REQ_OP_WRITE: u64 = 1;
const REQ_OP_DISCARD: u64 = 3;
const REQ_OP_WRITE_ZEROES: u64 = 9;

/// What a bio does, and where.
#[derive(Clone, Copy, Debug)]
pub struct BioInfo {
    /// Its operation.
    pub op: BioOp,
    /// Its device.
    pub device: DevT,
    /// That device's `bd_holder`.
    pub holder: Ptr<Void>,
    /// Its bytes.
    pub size: u32,
}

impl BioInfo {
    /// A bio's device and the holder of that, which are enough to turn most bios down.
    #[inline(always)]
    pub fn target<M: Memory>(m: M, bio: M::Trusted<Bio>) -> Option<(DevT, Ptr<Void>)> {
        let device = m.follow(bio, f::BI_DEVICE)?;
        Some((m.load(device, f::BD_DEV), m.load(device, f::BD_HOLDER)))
    }

    /// Reads the rest of a bio with that [`BioInfo::target`], if its operation is one that is traced.
    #[inline(always)]
    pub fn read<M: Memory>(
        m: M,
        bio: M::Trusted<Bio>,
        (device, holder): (DevT, Ptr<Void>),
    ) -> Option<Self> {
        let opf = u64::from(m.load(bio, f::BI_OPF));
        let op = match opf & 0xff {
            REQ_OP_READ => BioOp::Read,
            REQ_OP_WRITE => BioOp::Write,
            REQ_OP_DISCARD => BioOp::Discard,
            REQ_OP_WRITE_ZEROES => BioOp::WriteZeroes,
            other if other == m.constant(Constant::ZoneAppend) => BioOp::Write,
            _ => return None,
        };
        Some(Self { op, device, holder, size: m.load(bio, f::BI_SIZE) })
    }

    /// Those of a bio's flags that are `REQ_` flags. Most bios are turned down without them.
    #[inline(always)]
    pub fn flags<M: Memory>(m: M, bio: M::Trusted<Bio>) -> BioFlags {
        let opf = m.load(bio, f::BI_OPF);
        BioFlags::SYNC.when(m.test_bit(Constant::Sync, opf))
            | BioFlags::META.when(m.test_bit(Constant::Meta, opf))
            | BioFlags::IDLE.when(m.test_bit(Constant::Idle, opf))
            | BioFlags::FUA.when(m.test_bit(Constant::Fua, opf))
            | BioFlags::PREFLUSH.when(m.test_bit(Constant::Preflush, opf))
            | BioFlags::RAHEAD.when(m.test_bit(Constant::Readahead, opf))
            | BioFlags::NOWAIT.when(m.test_bit(Constant::Nowait, opf))
    }

    /// Whether it has pages.
    #[inline(always)]
    pub fn has_data(&self) -> bool {
        self.size != 0 && matches!(self.op, BioOp::Read | BioOp::Write)
    }
}

/// What a hook can tell about a read or write bio from the bio alone.
#[derive(Clone, Copy, Debug)]
pub struct BioTraits {
    /// It is a write.
    pub write: bool,
    /// It has `REQ_SYNC` and `REQ_IDLE`, which is how the block layer knows a direct write.
    pub sync_idle: bool,
    /// It has `REQ_META`.
    pub meta: bool,
    /// Its first folio is in the block device's own cache, where some filesystems keep metadata.
    pub device_cache: bool,
    /// Its first folio is locked and not up to date.
    pub folio_filling: bool,
    /// Its first folio is under writeback.
    pub folio_writeback: bool,
}

/// Where to look for the file that a bio belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BioOwner {
    /// It fills or cleans page cache, so it is the file of its folios.
    Folio,
    /// It is the file of the direct call that the submitting task is in, if there is one.
    DirectCall,
    /// It belongs to no file.
    Filesystem,
}

impl BioTraits {
    /// Says whose the bio is.
    ///
    /// The pages of a direct bio belong to the caller's buffer, which can be a mapping of another
    /// file. And a direct call also submits bios that are not its own: for metadata, for the
    /// writeback of its range, and for faults on its buffer.
    #[inline(always)]
    pub fn owner(self) -> BioOwner {
        match self {
            Self { meta: true, .. } | Self { device_cache: true, .. } => BioOwner::Filesystem,
            Self { write: true, sync_idle: true, .. } => BioOwner::DirectCall,
            Self { write: true, folio_writeback: true, .. } => BioOwner::Folio,
            Self { write: true, .. } => BioOwner::Filesystem,
            Self { folio_filling: true, .. } => BioOwner::Folio,
            Self { .. } => BioOwner::DirectCall,
        }
    }
}

registers! {
    /// What a bio's first page shows.
    pub struct PageOwner {
        /// Whose the bio is, unless it can be nobody's.
        attribution: Option<Attribution>,
        /// As [`BioFlags::OPAQUE`].
        is_opaque: bool >> 8;
        /// For [`Attribution::File`], the file's inode.
        inode: Ptr<Inode>;
        /// For [`Attribution::File`], where in that file the bio begins.
        offset: u64;
    }
}

impl PageOwner {
    #[inline(always)]
    fn of(attribution: Attribution, is_opaque: bool) -> Self {
        Self { attribution: Some(attribution), is_opaque, ..Self::default() }
    }
}

/// Whose a bio is that [has data](BioInfo::has_data).
#[inline(always)]
pub fn page_owner<M: Memory>(m: M, bio: M::Trusted<Bio>, info: &BioInfo) -> PageOwner {
    page_owner_by(m, bio, info, |page| page.examine(m))
}

/// [`page_owner`], with a choice of how to run the long part.
#[inline(always)]
pub(super) fn page_owner_by<M: Memory>(
    m: M,
    bio: M::Trusted<Bio>,
    &BioInfo { op, device, holder, .. }: &BioInfo,
    examine: impl FnOnce(ExaminePage) -> PageOwner,
) -> PageOwner {
    // Only direct I/O pins the memory of a process, so those pages need no look.
    if m.test_bit(Constant::Pinned, m.load(bio, f::BI_FLAGS)) {
        return PageOwner::of(Attribution::Call, false);
    }
    let (entry, done) = (entry(m, bio, m.load(bio, f::BI_INDEX)), m.load(bio, f::BI_DONE));
    examine(ExaminePage {
        entry,
        done,
        writes: op == BioOp::Write,
        flags: BioInfo::flags(m, bio),
        device,
        holder,
    })
}

/// An entry of a bio's vector.
#[inline(always)]
pub(super) fn entry<M: Memory>(m: M, bio: M::Trusted<Bio>, index: u32) -> Ptr<BioVec> {
    let offset = u64::from(index).wrapping_mul(m.constant(Constant::BioVecSize));
    m.load(bio, f::BI_VECTOR).byte_add(offset)
}

/// A byte in a folio.
struct FolioByte {
    folio: Ptr<Page>,
    offset: u64,
}

impl FolioByte {
    /// The byte that is so far into an entry of a vector.
    #[inline(always)]
    fn at(m: impl Memory, entry: Ptr<BioVec>, into: u64) -> Self {
        let offset = u64::from(m.read(entry, f::BV_OFFSET)).wrapping_add(into);
        let shift = m.constant(Constant::PageShift) & 31;
        let page_size = m.constant(Constant::PageSize).max(1);
        let page: Ptr<Page> =
            m.read(entry, f::BV_PAGE).byte_add((offset >> shift).wrapping_mul(page_size));
        let folio = match m.read(page, f::PAGE_HEAD) {
            head if head & 1 == 0 => page.address(),
            // No page's address has so many high bits set, so this is a mask.
            mask if mask >> 32 == 0xffff_ffff => page.address() & mask,
            head => head & !1,
        };
        let before = m.page_bytes(page.address().wrapping_sub(folio) / page_size);
        Self { folio: Ptr::new(folio), offset: before | (offset & ((1 << shift) - 1)) }
    }

    #[inline(always)]
    fn in_file(&self, m: impl Memory) -> u64 {
        m.page_bytes(m.read(self.folio, f::PAGE_INDEX)).wrapping_add(self.offset)
    }
}

registers! {
    /// The first page of a read or write.
    pub(super) struct ExaminePage {
        entry: Ptr<BioVec>;
        /// The bytes of that entry which are no part of the bio.
        done: u32;
        writes: bool, flags: BioFlags, device: DevT >> 32;
        holder: Ptr<Void>;
    }
}

impl ExaminePage {
    #[inline(always)]
    fn examine(self, m: impl Memory) -> PageOwner {
        let Self { entry, done, writes, flags, device, holder } = self;
        let first = FolioByte::at(m, entry, done.into());
        let state = m.read(first.folio, f::PAGE_FLAGS);
        let mapping = m.read(first.folio, f::PAGE_MAPPING);
        let is_anonymous = mapping.address() & 3 != 0;
        let inode = if is_anonymous { Ptr::NULL } else { m.read(mapping, f::MAPPING_HOST) };
        let kind =
            if inode.is_null() { FileMode::UNTYPED } else { m.read(inode, f::I_MODE).file_type() };
        let traits = BioTraits {
            write: writes,
            sync_idle: flags.contains(BioFlags::SYNC | BioFlags::IDLE),
            meta: flags.contains(BioFlags::META),
            device_cache: kind == FileMode::BLOCK_DEVICE && m.read(inode, f::I_RDEV) == device,
            folio_filling: m.test_bit(Constant::Locked, state)
                && !m.test_bit(Constant::UpToDate, state),
            folio_writeback: m.test_bit(Constant::Writeback, state),
        };
        // Compressed data is read into pages that are nobody's, or into the cache of an inode of no
        // type.
        let is_opaque = !writes && !is_anonymous && kind == FileMode::UNTYPED;
        match traits.owner() {
            BioOwner::Filesystem => return PageOwner::of(Attribution::Filesystem, false),
            BioOwner::DirectCall => return PageOwner::of(Attribution::Call, is_opaque),
            BioOwner::Folio if inode.is_null() => return PageOwner::default(),
            BioOwner::Folio => {}
        }

        let superblock = m.read(inode, f::I_SB);
        let own = m.read(superblock, f::S_DEV);
        let is_holder = || {
            holder == superblock.cast()
                || holder == m.read(superblock, f::S_FS_INFO)
                || (own.is_anonymous() && holder == m.read(superblock, f::S_TYPE))
        };
        if own != device && (holder.is_null() || !is_holder()) {
            // A loop device reads straight into the cache of the filesystem above it.
            PageOwner::of(Attribution::Call, false)
        } else if kind == FileMode::REGULAR {
            PageOwner { inode, offset: first.in_file(m), ..PageOwner::of(Attribution::File, false) }
        } else {
            PageOwner::of(Attribution::Filesystem, is_opaque)
        }
    }
}

impl Function for ExaminePage {
    type Output = PageOwner;

    #[inline(always)]
    fn body(self, k: impl Kernel) -> PageOwner {
        self.examine(k)
    }
}

registers! {
    /// An entry of a vector. The result is the offset in its file of the byte after it.
    pub(super) struct EndOfEntry {
        entry: Ptr<BioVec>;
    }
}

impl Function for EndOfEntry {
    type Output = u64;

    #[inline(always)]
    fn body(self, k: impl Kernel) -> u64 {
        let last = u64::from(k.read(self.entry, f::BV_LENGTH)).wrapping_sub(1);
        FolioByte::at(k, self.entry, last).in_file(k).wrapping_add(1)
    }
}
