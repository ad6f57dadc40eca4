// SPDX-License-Identifier: GPL-2.0-or-later

//! The layout of the kernel's structures, and how it differs between kernels.
//!
//! The eBPF loader looks each name up in the running kernel's BTF. The module has the values from its
//! C compiler, as constants.

use super::{
    abi::{AttributeFlags, DevT, FileMode, Magic},
    types::*,
};
use core::marker::PhantomData;

/// A field of `T` that holds a `V`.
#[derive(Debug)]
pub struct Field<T, V, const LINK: bool = false>(Constant, u8, PhantomData<fn(T) -> V>);

/// A field of `T` that is null or points to a `U` that stays in use as long as the `T` does.
pub type Link<T, U> = Field<T, Ptr<U>, true>;

impl<T, V, const LINK: bool> Field<T, V, LINK> {
    /// The constant that is its offset.
    #[inline(always)]
    pub const fn offset(&self) -> Constant {
        self.0
    }

    /// Its size.
    #[inline(always)]
    pub const fn bytes(&self) -> u8 {
        self.1
    }

    /// The same field under other types. It is only sound to load if `U` stands for the structure
    /// that `T` does.
    #[inline(always)]
    pub(crate) const fn cast<U, W>(self) -> Field<U, W> {
        Field(self.0, self.1, PhantomData)
    }
}

impl<T, V, const LINK: bool> Clone for Field<T, V, LINK> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, V, const LINK: bool> Copy for Field<T, V, LINK> {}

macro_rules! layout {
    (
        fields { $($field:ident: $owner:ident => $type:ty, $bytes:literal, $field_names:literal;)* }
        links { $($link:ident: $from:ident => $to:ident, $link_names:literal;)* }
        values { $($value:ident = $value_names:literal;)* }
        settings { $($(#[$doc:meta])* $setting:ident,)* }
    ) => {
        /// A number that is fixed before a hook runs: an offset, a size, an enumerator or a setting.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(non_camel_case_types, reason = "an offset is named after its field's constant")]
        pub enum Constant {
            $(#[doc = $field_names] $field,)*
            $(#[doc = $link_names] $link,)*
            $(#[doc = $value_names] $value,)*
            $($(#[$doc])* $setting,)*
        }

        $(#[doc = $field_names]
        pub const $field: Field<$owner, $type> = Field(Constant::$field, $bytes, PhantomData);)*
        $(#[doc = $link_names]
        pub const $link: Link<$from, $to> = Field(Constant::$link, 8, PhantomData);)*

        /// The names of each constant that is not a setting, and its size if it is a field.
        const NAMES: &[(&str, u64)] =
            &[$(($field_names, $bytes),)* $(($link_names, 8),)* $(($value_names, 0),)*];
        const COUNT: usize = NAMES.len() + [$(Constant::$setting),*].len();
    };
}

// A name is `structure.field`, a structure for its size, or an enumerator. `|` separates alternatives,
// of which the last may be a number. `+N` is so many bytes into the field.
layout! {
    fields {
        KI_POS: Kiocb => u64, 8, "kiocb.ki_pos";
        KI_FLAGS: Kiocb => IocbFlags, 4, "kiocb.ki_flags";
        KI_COMPLETE: Kiocb => Ptr<Void>, 8, "kiocb.ki_complete";
        ITER_COUNT: IovIter => u64, 8, "iov_iter.count";
        F_FLAGS: File => u32, 4, "file.f_flags";
        F_IOCB_FLAGS: File => IocbFlags, 4, "file.f_iocb_flags";
        F_MODE: File => FMode, 4, "file.f_mode";
        F_INODE: File => Ptr<Inode>, 8, "file.f_inode";
        F_DENTRY: File => Ptr<Dentry>, 8, "file.f_path.dentry";
        F_MOUNT: File => Ptr<VfsMount>, 8, "file.f_path.mnt";
        // In 6.1 the file under an overlay's has the overlay's path as its own.
        USER_DENTRY: BackingFile => Ptr<Dentry>, 8, "backing_file.user_path.dentry|0";
        I_MODE: Inode => FileMode, 2, "inode.i_mode";
        I_INO: Inode => u64, 8, "inode.i_ino";
        I_GENERATION: Inode => u32, 4, "inode.i_generation";
        I_NLINK: Inode => u32, 4, "inode.i_nlink";
        I_RDEV: Inode => DevT, 4, "inode.i_rdev";
        I_SIZE: Inode => u64, 8, "inode.i_size";
        I_FOP: Inode => Ptr<Void>, 8, "inode.i_fop";
        I_SB: Inode => Ptr<SuperBlock>, 8, "inode.i_sb";
        I_ALIASES: Inode => Ptr<HlistNode>, 8, "inode.i_dentry.first";
        I_RWSEM: Inode => RwSemaphore, 8, "inode.i_rwsem+0";
        I_DATA_HOST: Inode => Ptr<Inode>, 8, "inode.i_data.host";
        RWSEM_OWNER: RwSemaphore => u64, 8, "rw_semaphore.owner";
        MUTEX_OWNER: Mutex => u64, 8, "mutex.owner";
        D_PARENT: Dentry => Ptr<Dentry>, 8, "dentry.d_parent";
        D_INODE: Dentry => Ptr<Inode>, 8, "dentry.d_inode";
        D_SB: Dentry => Ptr<SuperBlock>, 8, "dentry.d_sb";
        D_NAME: Dentry => Ptr<u8>, 8, "dentry.d_name.name";
        D_LENGTH: Dentry => u32, 4, "dentry.d_name.len";
        // The union had lost its name by 7.3.
        D_NEXT_ALIAS: Dentry => Ptr<HlistNode>, 8, "dentry.d_u.d_alias.next|dentry.d_alias.next";
        S_DEV: SuperBlock => DevT, 4, "super_block.s_dev";
        S_MAGIC: SuperBlock => Magic, 8, "super_block.s_magic";
        S_FLAGS: SuperBlock => u64, 8, "super_block.s_flags";
        S_ROOT: SuperBlock => Ptr<Dentry>, 8, "super_block.s_root";
        S_TYPE: SuperBlock => Ptr<Void>, 8, "super_block.s_type";
        S_FS_INFO: SuperBlock => Ptr<Void>, 8, "super_block.s_fs_info";
        // It has been an `int` and a `short`, and is 0 if its first two bytes are.
        S_FROZEN: SuperBlock => u16, 2, "super_block.s_writers.frozen+0";
        S_WRITERS: SuperBlock => Void, 8, "super_block.s_writers.rw_sem+0";
        PATH_DENTRY: Path => Ptr<Dentry>, 8, "path.dentry";
        PATH_MOUNT: Path => Ptr<VfsMount>, 8, "path.mnt";
        MNT_ROOT: VfsMount => Ptr<Dentry>, 8, "vfsmount.mnt_root";
        MOUNT_PARENT: Mount => Ptr<Mount>, 8, "mount.mnt_parent";
        MOUNT_POINT: Mount => Ptr<Dentry>, 8, "mount.mnt_mountpoint";
        MOUNT_VFSMOUNT: Mount => VfsMount, 8, "mount.mnt+0";
        RENAME_FROM: RenameData => Ptr<Dentry>, 8, "renamedata.old_dentry";
        RENAME_TO: RenameData => Ptr<Dentry>, 8, "renamedata.new_dentry";
        IA_VALID: Iattr => AttributeFlags, 4, "iattr.ia_valid";
        IA_SIZE: Iattr => u64, 8, "iattr.ia_size";
        IA_FILE: Iattr => Ptr<File>, 8, "iattr.ia_file";
        IOMAP_FLAGS: IomapIter => u32, 4, "iomap_iter.flags|0";
        IOMAP_ADDRESS: IomapIter => u64, 8, "iomap_iter.iomap.addr|0";
        IOMAP_OFFSET: IomapIter => u64, 8, "iomap_iter.iomap.offset|0";
        IOMAP_LENGTH: IomapIter => u64, 8, "iomap_iter.iomap.length|0";
        WALK_DENTRY: Nameidata => Ptr<Dentry>, 8, "nameidata.path.dentry";
        WALK_MOUNT: Nameidata => Ptr<VfsMount>, 8, "nameidata.path.mnt";
        WALK_LAST: Nameidata => Ptr<u64>, 8, "nameidata.last.name";
        WALK_LAST_TYPE: Nameidata => u32, 4, "nameidata.last_type";
        OPEN_FLAGS: OpenFlags => u32, 4, "open_flags.open_flag";
        FLOCK_TYPE: Flock => u16, 2, "flock.l_type|0";
        FLOCK_WHENCE: Flock => u16, 2, "flock.l_whence|0";
        FLOCK_START: Flock => u64, 8, "flock.l_start|0";
        FLOCK_LENGTH: Flock => u64, 8, "flock.l_len|0";
        // Since 6.9 these are in a `file_lock_core`, with which a lock begins. A kernel can be built
        // without locks.
        LOCK_BLOCKER: FileLock => Ptr<FileLock>, 8, "file_lock.c.flc_blocker|file_lock.fl_blocker|0";
        LOCK_FILE: FileLock => Ptr<File>, 8, "file_lock.c.flc_file|file_lock.fl_file|0";
        LOCK_FLAGS: FileLock => u32, 4, "file_lock.c.flc_flags|file_lock.fl_flags|0";
        LOCK_TYPE: FileLock => u8, 1, "file_lock.c.flc_type|file_lock.fl_type|0";
        LOCK_PID: FileLock => u32, 4, "file_lock.c.flc_pid|file_lock.fl_pid|0";
        FAULT_AREA: VmFault => Ptr<VmArea>, 8, "vm_fault.vma";
        FAULT_PAGE: VmFault => u64, 8, "vm_fault.pgoff";
        FAULT_FLAGS: VmFault => u32, 4, "vm_fault.flags";
        AREA_FILE: VmArea => Ptr<File>, 8, "vm_area_struct.vm_file";
        READAHEAD_MAPPING: ReadaheadControl => Ptr<AddressSpace>, 8, "readahead_control.mapping";
        BI_NEXT: Bio => Ptr<Bio>, 8, "bio.bi_next";
        BI_OPF: Bio => u32, 4, "bio.bi_opf";
        BI_FLAGS: Bio => u16, 2, "bio.bi_flags";
        BI_STATUS: Bio => u8, 1, "bio.bi_status";
        BI_REMAINING: Bio => u32, 4, "bio.__bi_remaining";
        BI_SECTOR: Bio => u64, 8, "bio.bi_iter.bi_sector";
        BI_SIZE: Bio => u32, 4, "bio.bi_iter.bi_size";
        BI_INDEX: Bio => u32, 4, "bio.bi_iter.bi_idx";
        // It had been renamed by 7.3.
        BI_DONE: Bio => u32, 4, "bio.bi_iter.bi_bvec_done|bio.bi_iter.bi_offset";
        BI_VECTOR: Bio => Ptr<BioVec>, 8, "bio.bi_io_vec";
        BI_COUNT: Bio => u16, 2, "bio.bi_vcnt";
        BI_CAPACITY: Bio => u16, 2, "bio.bi_max_vecs";
        BI_PRIVATE: Bio => Ptr<Void>, 8, "bio.bi_private";
        BV_PAGE: BioVec => Ptr<Page>, 8, "bio_vec.bv_page";
        BV_LENGTH: BioVec => u32, 4, "bio_vec.bv_len";
        BV_OFFSET: BioVec => u32, 4, "bio_vec.bv_offset";
        BD_DEV: BlockDevice => DevT, 4, "block_device.bd_dev";
        BD_HOLDER: BlockDevice => Ptr<Void>, 8, "block_device.bd_holder";
        BD_QUEUE: BlockDevice => Ptr<RequestQueue>, 8, "block_device.bd_queue";
        RQ_FLAGS: Request => u32, 4, "request.rq_flags";
        PAGE_FLAGS: Page => u64, 8, "page.flags";
        // With the new name, the field may hold a mask instead of an address.
        PAGE_HEAD: Page => u64, 8, "page.compound_head|page.compound_info";
        PAGE_MAPPING: Page => Ptr<AddressSpace>, 8, "folio.mapping";
        PAGE_INDEX: Page => u64, 8, "folio.index";
        TASK_PID: Task => u32, 4, "task_struct.pid";
        TASK_TGID: Task => u32, 4, "task_struct.tgid";
        TASK_FLAGS: Task => TaskFlags, 4, "task_struct.flags";
        TASK_COMM_START: Task => u64, 8, "task_struct.comm+0";
        TASK_COMM_END: Task => u64, 8, "task_struct.comm+8";
        TASK_MM: Task => Ptr<MmStruct>, 8, "task_struct.mm";
        MM_START_STACK: MmStruct => u64, 8, "mm_struct.start_stack";
        // Only some recordings need these, and the loader checks for them then.
        REQUEST_RING: IoKiocb => Ptr<IoRingCtx>, 8, "io_kiocb.ctx|0";
        REQUEST_OPCODE: IoKiocb => u8, 1, "io_kiocb.opcode|0";
        REQUEST_DATA: IoKiocb => u64, 8, "io_kiocb.cqe.user_data|0";
        REQUEST_RESULT: IoKiocb => u32, 4, "io_kiocb.cqe.res|0";
        REQUEST_WORK: IoKiocb => IoWqWork, 1, "io_kiocb.work+0|0";
        URING_QUEUES: IoRingCtx => Ptr<IoRings>, 8, "io_ring_ctx.rings|0";
        SQ_HEAD: IoRingCtx => u32, 4, "io_ring_ctx.cached_sq_head|0";
        SQ_ENTRIES: IoRingCtx => u32, 4, "io_ring_ctx.sq_entries|0";
        CQ_TAIL: IoRingCtx => u32, 4, "io_ring_ctx.cached_cq_tail|0";
        CQ_ENTRIES: IoRingCtx => u32, 4, "io_ring_ctx.cq_entries|0";
        SQ_TAIL: IoRings => u32, 4, "io_rings.sq.tail|0";
        CQ_HEAD: IoRings => u32, 4, "io_rings.cq.head|0";
        // As on x86-64, riscv64 and arm64.
        STACK_REGISTER: PtRegs => u64, 8, "pt_regs.sp|0";
        PROGRAM_COUNTER: PtRegs => u64, 8, "pt_regs.ip|pt_regs.epc|pt_regs.pc|0";
        // Stacks are unwound only on x86-64.
        FRAME_REGISTER: PtRegs => u64, 8, "pt_regs.bp|0";
        TASK_THREAD_POINTER: Task => u64, 8, "task_struct.thread.fsbase|0";
        RESULT_REGISTER: PtRegs => u64, 8, "pt_regs.ax|pt_regs.a0|pt_regs.regs+0|0";
    }
    links {
        KI_FILE: Kiocb => File, "kiocb.ki_filp";
        F_MAPPING: File => AddressSpace, "file.f_mapping";
        MAPPING_HOST: AddressSpace => Inode, "address_space.host";
        BI_DEVICE: Bio => BlockDevice, "bio.bi_bdev";
        RQ_BIO: Request => Bio, "request.bio";
    }
    values {
        PageSize = "page";
        BioVecSize = "bio_vec";
        PercpuRwsemSize = "percpu_rw_semaphore";
        Locked = "PG_locked";
        UpToDate = "PG_uptodate";
        Writeback = "PG_writeback";
        Sync = "__REQ_SYNC";
        Meta = "__REQ_META";
        Idle = "__REQ_IDLE";
        Fua = "__REQ_FUA";
        Preflush = "__REQ_PREFLUSH";
        Readahead = "__REQ_RAHEAD";
        Nowait = "__REQ_NOWAIT";
        // 6.1 has no such flag, and there is no bit 16.
        Pinned = "BIO_PAGE_PINNED|16";
        ZoneAppend = "REQ_OP_ZONE_APPEND";
        // What came with this flag, in 6.10, also took one `blk_status_t` out.
        ZonePlugging = "BIO_ZONE_WRITE_PLUGGING|0";
        // Before the request's flags became an enum, this was bit 4.
        FlushSequence = "__RQF_FLUSH_SEQ|4";
        ReasonSync = "WB_REASON_SYNC";
    }
    settings {
        /// The recording's [`Options`](super::abi::Options).
        Options,
        /// The words of data in a ring, less one.
        RingMask,
        /// What the headers of records are salted with.
        Salt,
        /// The logarithm of the page size.
        PageShift,
    }
}

/// The value of every [`Constant`].
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Layout(pub [u64; COUNT]);

/// What a kernel says about a name.
#[derive(Clone, Copy, Debug)]
pub struct Definition {
    /// The offset, size or constant.
    pub value: u64,
    /// The size of a field.
    pub bytes: u64,
}

impl Layout {
    /// All zeroes.
    pub const UNKNOWN: Self = Self([0; COUNT]);

    /// Looks everything up but the settings. Fails with the names of a constant that the kernel lacks,
    /// or has in another size.
    pub fn resolve(
        mut look_up: impl FnMut(&str) -> Option<Definition>,
    ) -> Result<Self, &'static str> {
        let mut layout = Self::UNKNOWN;
        for (constant, &(names, bytes)) in layout.0.iter_mut().zip(NAMES) {
            *constant = find(names, bytes, &mut look_up).ok_or(names)?;
        }
        Ok(layout)
    }

    /// Takes each constant with its value and its size. In a `const`, it fails the build if a field has
    /// another size than the hooks read, or if a constant is left out that may not be 0.
    pub const fn compiled(given: &[(Constant, u64, u64)]) -> Self {
        let (mut layout, mut is_given, mut at) = (Self::UNKNOWN, [false; COUNT], 0);
        while at < given.len() {
            let (index, (_, value, bytes)) = (given[at].0 as usize, given[at]);
            assert!(index >= NAMES.len() || NAMES[index].1 == bytes, "a field has another size");
            (layout.0[index], is_given[index], at) = (value, true, at + 1);
        }
        at = 0;
        while at < NAMES.len() {
            let may_be_zero = matches!(NAMES[at].0.as_bytes(), [.., b'|', b'0']);
            assert!(is_given[at] || may_be_zero, "a constant is left out");
            at += 1;
        }
        layout
    }

    /// Changes a setting.
    pub fn set(&mut self, constant: Constant, value: u64) {
        self.0[constant as usize] = value;
    }
}

/// The first of the alternatives in `names` that the kernel has, in a size of `bytes` unless that
/// is 0.
pub fn find(
    names: &str,
    bytes: u64,
    look_up: &mut impl FnMut(&str) -> Option<Definition>,
) -> Option<u64> {
    names.split('|').find_map(|name| {
        if let Ok(number) = name.parse() {
            return Some(number);
        }
        let Some((name, skipped)) = name.split_once('+') else {
            return look_up(name)
                .filter(|found| bytes == 0 || found.bytes == bytes)
                .map(|a| a.value);
        };
        let (found, skipped) = (look_up(name)?, skipped.parse::<u64>().ok()?);
        (skipped + bytes <= found.bytes).then_some(found.value + skipped)
    })
}
