// SPDX-License-Identifier: GPL-2.0-or-later

//! What the hooks need to know of the kernel's structures, and how those differ between kernels.
//!
//! The eBPF backend looks the facts up by name in the running kernel's BTF. The module has them from
//! its C compiler, as constants.

use core::marker::PhantomData;

/// The structures that a hook can hold.
pub mod types {
    macro_rules! types {
        ($($name:ident = $c:literal),*) => {$(
            #[doc = concat!("`struct ", $c, "`.")]
            #[derive(Clone, Copy, Debug)]
            pub enum $name {}
        )*};
    }

    types!(
        Bio = "bio",
        BioVec = "bio_vec",
        Dentry = "dentry",
        Device = "block_device",
        File = "file",
        Inode = "inode",
        Iter = "iov_iter",
        Kiocb = "kiocb",
        Mapping = "address_space",
        Page = "page",
        Request = "request",
        Task = "task_struct"
    );

    /// A structure that is only ever peeked at.
    #[derive(Clone, Copy, Debug)]
    pub enum Other {}
}

/// A field of `T` that is read as a number, even if it is a pointer.
#[derive(Clone, Copy, Debug)]
pub struct Number<T>(Fact, u8, PhantomData<T>);

/// A field of `T` that is null or points to a `U` that stays in use as long as the `T` does.
#[derive(Clone, Copy, Debug)]
pub struct Link<T, U>(Fact, PhantomData<(T, U)>);

/// A [`Number`] or a [`Link`].
pub trait Field {
    /// The fact that is its offset.
    fn offset(&self) -> Fact;
    /// Its size.
    fn bytes(&self) -> u8;
}

impl<T> Field for Number<T> {
    #[inline(always)]
    fn offset(&self) -> Fact {
        self.0
    }

    #[inline(always)]
    fn bytes(&self) -> u8 {
        self.1
    }
}

impl<T, U> Field for Link<T, U> {
    #[inline(always)]
    fn offset(&self) -> Fact {
        self.0
    }

    #[inline(always)]
    fn bytes(&self) -> u8 {
        8
    }
}

macro_rules! facts {
    (
        numbers { $($number:ident: $owner:ident, $bytes:literal, $number_names:literal;)* }
        links { $($link:ident: $from:ident => $to:ident, $link_names:literal;)* }
        values { $($value:ident = $value_names:literal;)* }
        settings { $($(#[$doc:meta])* $setting:ident,)* }
    ) => {
        /// An offset, a size, a constant or a setting.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(non_camel_case_types, reason = "an offset is named after its field's constant")]
        pub enum Fact {
            $(#[doc = $number_names] $number,)*
            $(#[doc = $link_names] $link,)*
            $(#[doc = $value_names] $value,)*
            $($(#[$doc])* $setting,)*
        }

        $(#[doc = $number_names]
        pub const $number: Number<types::$owner> = Number(Fact::$number, $bytes, PhantomData);)*
        $(#[doc = $link_names]
        pub const $link: Link<types::$from, types::$to> = Link(Fact::$link, PhantomData);)*

        /// The names of each fact that is not a setting, and its size if it is a field.
        const NAMES: &[(&str, u64)] =
            &[$(($number_names, $bytes),)* $(($link_names, 8),)* $(($value_names, 0),)*];
        const COUNT: usize = NAMES.len() + [$(Fact::$setting),*].len();
    };
}

// A name is `structure.field`, a structure for its size, or an enumerator. `|` parts alternatives,
// of which the last may be a number. `+N` is so many bytes into the field.
facts! {
    numbers {
        KI_POS: Kiocb, 8, "kiocb.ki_pos";
        KI_FLAGS: Kiocb, 4, "kiocb.ki_flags";
        KI_COMPLETE: Kiocb, 8, "kiocb.ki_complete";
        ITER_COUNT: Iter, 8, "iov_iter.count";
        F_FLAGS: File, 4, "file.f_flags";
        F_IOCB_FLAGS: File, 4, "file.f_iocb_flags";
        F_MODE: File, 4, "file.f_mode";
        F_INODE: File, 8, "file.f_inode";
        F_DENTRY: File, 8, "file.f_path.dentry";
        F_MOUNT: File, 8, "file.f_path.mnt";
        // In 6.1 the file under an overlay's has the overlay's path as its own.
        USER_DENTRY: Other, 8, "backing_file.user_path.dentry|0";
        I_MODE: Inode, 2, "inode.i_mode";
        I_INO: Inode, 8, "inode.i_ino";
        I_GENERATION: Inode, 4, "inode.i_generation";
        I_NLINK: Inode, 4, "inode.i_nlink";
        I_RDEV: Inode, 4, "inode.i_rdev";
        I_SIZE: Inode, 8, "inode.i_size";
        I_FOP: Inode, 8, "inode.i_fop";
        I_SB: Inode, 8, "inode.i_sb";
        I_ALIASES: Inode, 8, "inode.i_dentry.first";
        D_PARENT: Dentry, 8, "dentry.d_parent";
        D_INODE: Dentry, 8, "dentry.d_inode";
        D_SB: Dentry, 8, "dentry.d_sb";
        D_NAME: Dentry, 8, "dentry.d_name.name";
        D_LENGTH: Dentry, 4, "dentry.d_name.len";
        // The union had lost its name by 7.3.
        D_NEXT_ALIAS: Dentry, 8, "dentry.d_u.d_alias.next|dentry.d_alias.next";
        S_DEV: Other, 4, "super_block.s_dev";
        S_MAGIC: Other, 8, "super_block.s_magic";
        S_ROOT: Other, 8, "super_block.s_root";
        S_TYPE: Other, 8, "super_block.s_type";
        S_FS_INFO: Other, 8, "super_block.s_fs_info";
        PATH_DENTRY: Other, 8, "path.dentry";
        PATH_MOUNT: Other, 8, "path.mnt";
        MNT_ROOT: Other, 8, "vfsmount.mnt_root";
        MOUNT_PARENT: Other, 8, "mount.mnt_parent";
        MOUNT_POINT: Other, 8, "mount.mnt_mountpoint";
        MOUNT_VFSMOUNT: Other, 8, "mount.mnt+0";
        RENAME_FROM: Other, 8, "renamedata.old_dentry";
        RENAME_TO: Other, 8, "renamedata.new_dentry";
        FAULT_AREA: Other, 8, "vm_fault.vma";
        FAULT_PAGE: Other, 8, "vm_fault.pgoff";
        FAULT_FLAGS: Other, 4, "vm_fault.flags";
        AREA_FILE: Other, 8, "vm_area_struct.vm_file";
        READAHEAD_MAPPING: Other, 8, "readahead_control.mapping";
        BI_NEXT: Bio, 8, "bio.bi_next";
        BI_OPF: Bio, 4, "bio.bi_opf";
        BI_FLAGS: Bio, 2, "bio.bi_flags";
        BI_STATUS: Bio, 1, "bio.bi_status";
        BI_REMAINING: Bio, 4, "bio.__bi_remaining";
        BI_SECTOR: Bio, 8, "bio.bi_iter.bi_sector";
        BI_SIZE: Bio, 4, "bio.bi_iter.bi_size";
        BI_INDEX: Bio, 4, "bio.bi_iter.bi_idx";
        // It had been renamed by 7.3.
        BI_DONE: Bio, 4, "bio.bi_iter.bi_bvec_done|bio.bi_iter.bi_offset";
        BI_VECTOR: Bio, 8, "bio.bi_io_vec";
        BI_COUNT: Bio, 2, "bio.bi_vcnt";
        BI_CAPACITY: Bio, 2, "bio.bi_max_vecs";
        BI_PRIVATE: Bio, 8, "bio.bi_private";
        BV_PAGE: BioVec, 8, "bio_vec.bv_page";
        BV_LENGTH: BioVec, 4, "bio_vec.bv_len";
        BV_OFFSET: BioVec, 4, "bio_vec.bv_offset";
        BD_DEV: Device, 4, "block_device.bd_dev";
        BD_HOLDER: Device, 8, "block_device.bd_holder";
        BD_QUEUE: Device, 8, "block_device.bd_queue";
        RQ_FLAGS: Request, 4, "request.rq_flags";
        PAGE_FLAGS: Page, 8, "page.flags";
        // With the new name, the field may hold a mask instead of an address.
        PAGE_HEAD: Page, 8, "page.compound_head|page.compound_info";
        PAGE_MAPPING: Page, 8, "folio.mapping";
        PAGE_INDEX: Page, 8, "folio.index";
        TASK_PID: Task, 4, "task_struct.pid";
        TASK_TGID: Task, 4, "task_struct.tgid";
        TASK_FLAGS: Task, 4, "task_struct.flags";
        TASK_COMM_START: Task, 8, "task_struct.comm+0";
        TASK_COMM_END: Task, 8, "task_struct.comm+8";
        // Only some recordings need these, and the loader checks for them then.
        REQUEST_RING: Other, 8, "io_kiocb.ctx|0";
        REQUEST_OPCODE: Other, 1, "io_kiocb.opcode|0";
        REQUEST_DATA: Other, 8, "io_kiocb.cqe.user_data|0";
        REQUEST_RESULT: Other, 4, "io_kiocb.cqe.res|0";
        REQUEST_WORK: Other, 1, "io_kiocb.work+0|0";
        // As on x86-64, riscv64 and arm64.
        STACK_REGISTER: Other, 8, "pt_regs.sp|0";
        RESULT_REGISTER: Other, 8, "pt_regs.ax|pt_regs.a0|pt_regs.regs+0|0";
    }
    links {
        KI_FILE: Kiocb => File, "kiocb.ki_filp";
        F_MAPPING: File => Mapping, "file.f_mapping";
        MAPPING_HOST: Mapping => Inode, "address_space.host";
        BI_DEVICE: Bio => Device, "bio.bi_bdev";
        RQ_BIO: Request => Bio, "request.bio";
    }
    values {
        PageSize = "page";
        BioVecSize = "bio_vec";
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
    }
    settings {
        /// The [`super::option`] bits.
        Options,
        /// The words of data in a ring, less one.
        RingMask,
        /// What disguises the headers of records.
        Salt,
        /// The logarithm of the page size.
        PageShift,
    }
}

/// The value of every [`Fact`].
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Facts(pub [u64; COUNT]);

/// What a kernel says about a name.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    /// The offset, size or constant.
    pub value: u64,
    /// The size of a field.
    pub bytes: u64,
}

impl Facts {
    /// All zeroes.
    pub const UNKNOWN: Self = Self([0; COUNT]);

    /// Looks everything up but the settings. Fails with the names of a fact that the kernel lacks,
    /// or has in another size.
    pub fn resolve(mut ask: impl FnMut(&str) -> Option<Answer>) -> Result<Self, &'static str> {
        let mut facts = Self::UNKNOWN;
        for (fact, &(names, bytes)) in facts.0.iter_mut().zip(NAMES) {
            *fact = find(names, bytes, &mut ask).ok_or(names)?;
        }
        Ok(facts)
    }

    /// Takes each fact with its value and its size. In a constant, it fails the build if a field has
    /// another size than the hooks read, or if a fact is left out that may not be 0.
    pub const fn compiled(given: &[(Fact, u64, u64)]) -> Self {
        let (mut facts, mut is_given, mut at) = (Self::UNKNOWN, [false; COUNT], 0);
        while at < given.len() {
            let (index, (_, value, bytes)) = (given[at].0 as usize, given[at]);
            assert!(index >= NAMES.len() || NAMES[index].1 == bytes, "a field has another size");
            (facts.0[index], is_given[index], at) = (value, true, at + 1);
        }
        at = 0;
        while at < NAMES.len() {
            let may_be_zero = matches!(NAMES[at].0.as_bytes(), [.., b'|', b'0']);
            assert!(is_given[at] || may_be_zero, "a fact is left out");
            at += 1;
        }
        facts
    }

    /// Changes a setting.
    pub fn set(&mut self, fact: Fact, value: u64) {
        self.0[fact as usize] = value;
    }
}

/// The first of the alternatives in `names` that the kernel has, in a size of `bytes` unless that
/// is 0.
pub fn find(names: &str, bytes: u64, ask: &mut impl FnMut(&str) -> Option<Answer>) -> Option<u64> {
    names.split('|').find_map(|name| {
        if let Ok(number) = name.parse() {
            return Some(number);
        }
        let Some((name, skipped)) = name.split_once('+') else {
            return ask(name).filter(|answer| bytes == 0 || answer.bytes == bytes).map(|a| a.value);
        };
        let (answer, skipped) = (ask(name)?, skipped.parse::<u64>().ok()?);
        (skipped + bytes <= answer.bytes).then_some(answer.value + skipped)
    })
}
