// SPDX-License-Identifier: GPL-2.0-or-later

//! Read-only views of the kernel's I/O structures, for as long as a hook or a path holds them.

use super::{glue, modules::ModuleReference};
use crate::common::{
    hooks::{
        kernel::{BioTraits, FileOperation},
        sites::Site,
    },
    tree::event::Direction,
};
use core::mem::offset_of;
use kernel::{bindings, prelude::*, types::Opaque};

/// Declares a view. Its invariant is that the structure is valid and in use, so the pointers in it
/// that the accessors follow are valid too.
macro_rules! view {
    ($(#[$doc:meta])* $name:ident($raw:ident)) => {
        $(#[$doc])*
        #[repr(transparent)]
        pub(crate) struct $name(Opaque<bindings::$raw>);

        impl $name {
            /// # Safety
            ///
            /// `address` is that of a valid structure, which stays in use during `'a`.
            pub(super) unsafe fn at<'a>(address: usize) -> &'a Self {
                // SAFETY: As required above; the view is transparent.
                unsafe { &*(address as *const Self) }
            }

            pub(super) fn raw(&self) -> *mut bindings::$raw {
                self.0.get()
            }
        }
    };
}

/// Reads a field through a view.
macro_rules! field {
    ($view:expr, $($field:ident).+) => {{
        let raw = $view.raw();
        // SAFETY: By the view's invariant the structure is valid.
        unsafe { (*raw).$($field).+ }
    }};
}

view! {
    /// A `struct inode`.
    Inode(inode)
}
view! {
    /// A `struct super_block`.
    Superblock(super_block)
}
view! {
    /// An open `struct file`.
    File(file)
}
view! {
    /// A `struct kiocb` that has been given to a filesystem and has not completed.
    Kiocb(kiocb)
}
view! {
    /// A `struct bio` that is being submitted.
    Bio(bio)
}

/// Recognises the block devices that one filesystem has opened.
#[derive(Clone, Copy)]
pub(crate) struct Devices {
    main: usize,
    /// What filesystems give as the holder of their other devices.
    holders: [usize; 3],
}

/// The first data of a read or write bio.
pub(crate) struct BioData<'a> {
    bio: &'a Bio,
    folio: *mut bindings::folio,
    pub(crate) traits: BioTraits,
}

/// The address of one of a file's operations, or 0.
///
/// # Safety
///
/// `table` is valid.
unsafe fn function(table: *const bindings::file_operations, operation: FileOperation) -> usize {
    // SAFETY: As required above. The tables are constant.
    let table = unsafe { &*table };
    match operation {
        FileOperation::ReadIter => table.read_iter.map_or(0, |f| f as usize),
        FileOperation::WriteIter => table.write_iter.map_or(0, |f| f as usize),
        FileOperation::SpliceRead => table.splice_read.map_or(0, |f| f as usize),
        FileOperation::SpliceWrite => table.splice_write.map_or(0, |f| f as usize),
        FileOperation::CopyFileRange => table.copy_file_range.map_or(0, |f| f as usize),
        FileOperation::RemapFileRange => table.remap_file_range.map_or(0, |f| f as usize),
    }
}

impl Inode {
    /// Tells this inode from all others until it is freed.
    pub(crate) fn address(&self) -> u64 {
        self.raw() as u64
    }

    pub(crate) fn is_regular(&self) -> bool {
        u32::from(field!(self, i_mode)) & bindings::S_IFMT == bindings::S_IFREG
    }

    pub(crate) fn is_directory(&self) -> bool {
        u32::from(field!(self, i_mode)) & bindings::S_IFMT == bindings::S_IFDIR
    }

    pub(crate) fn superblock(&self) -> &Superblock {
        let superblock = field!(self, i_sb);
        // SAFETY: A superblock outlives its inodes.
        unsafe { Superblock::at(superblock as usize) }
    }

    /// The function that serves `operation` once the file is open, if any does.
    pub(crate) fn function(&self, operation: FileOperation) -> Option<usize> {
        let table = field!(self, __bindgen_anon_3.i_fop);
        // SAFETY: A live inode's table is null or valid.
        (!table.is_null()).then(|| unsafe { function(table, operation) }).filter(|&f| f != 0)
    }
}

impl Superblock {
    /// The block device's kernel name, or the filesystem's if it has none, padded with NULs.
    pub(crate) fn name(&self) -> [u8; 32] {
        field!(self, s_id)
    }

    pub(super) fn magic(&self) -> u64 {
        field!(self, s_magic) as u64
    }

    pub(crate) fn is_procfs(&self) -> bool {
        field!(self, s_magic) == bindings::PROC_SUPER_MAGIC as usize
    }

    pub(crate) fn is_overlay(&self) -> bool {
        field!(self, s_magic) == bindings::OVERLAYFS_SUPER_MAGIC as usize
    }

    pub(crate) fn devices(&self) -> Devices {
        Devices {
            main: field!(self, s_bdev) as usize,
            holders: [
                self.raw() as usize,
                field!(self, s_type) as usize,
                field!(self, s_fs_info) as usize,
            ],
        }
    }

    /// Keeps the filesystem's code loaded.
    pub(super) fn module(&self) -> Result<ModuleReference> {
        let kind = field!(self, s_type);
        // SAFETY: A superblock holds its type, and that type's module.
        unsafe { ModuleReference::new((*kind).owner) }
    }
}

impl File {
    pub(crate) fn inode(&self) -> &Inode {
        let inode = field!(self, f_inode);
        // SAFETY: An open file holds its inode.
        unsafe { Inode::at(inode as usize) }
    }

    pub(super) fn function(&self, operation: FileOperation) -> usize {
        let table = field!(self, f_op);
        // SAFETY: An open file has a valid table.
        unsafe { function(table, operation) }
    }
}

/// An open file of the running process, perhaps one opened with `O_PATH`.
///
/// # Invariants
///
/// It holds a reference to the file.
pub(crate) struct OpenFile(*mut bindings::file);

impl OpenFile {
    pub(crate) fn new(descriptor: u64) -> Result<Self> {
        // SAFETY: It takes any number.
        let file = unsafe { glue::iotracer_file_get(descriptor.try_into()?) };
        if file.is_null() { Err(EBADF) } else { Ok(Self(file)) }
    }

    pub(crate) fn address(&self) -> u64 {
        self.0 as u64
    }

    pub(super) fn inode(&self) -> &Inode {
        // SAFETY: By the invariant the file is open.
        unsafe { File::at(self.0 as usize) }.inode()
    }

    /// The address of the `struct file_operations` of files like this one, or 0.
    pub(super) fn operations(&self) -> u64 {
        let inode = self.inode();
        if u32::from(field!(inode, i_mode)) & bindings::S_IFMT != bindings::S_IFBLK {
            return field!(inode, __bindgen_anon_3.i_fop) as u64;
        }
        // SAFETY: By the invariant the file is open.
        unsafe { (*self.0).f_op as u64 }
    }
}

/// The offset of a site's function in a `struct file_operations`, if it is there.
pub(super) fn operation_offset(site: Site) -> Option<usize> {
    use bindings::file_operations as Table;
    Some(match site {
        Site::Read => offset_of!(Table, read_iter),
        Site::Write => offset_of!(Table, write_iter),
        Site::SpliceRead => offset_of!(Table, splice_read),
        Site::SpliceWrite => offset_of!(Table, splice_write),
        Site::Copy => offset_of!(Table, copy_file_range),
        Site::Remap => offset_of!(Table, remap_file_range),
        Site::Sync => offset_of!(Table, fsync),
        Site::Seek => offset_of!(Table, llseek),
        _ => return None,
    })
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        // SAFETY: This gives up the reference of the invariant.
        unsafe { bindings::fput(self.0) };
    }
}

impl Kiocb {
    /// Tells this kiocb from all others in progress.
    pub(crate) fn address(&self) -> u64 {
        self.raw() as u64
    }

    pub(crate) fn file(&self) -> &File {
        let file = field!(self, ki_filp);
        // SAFETY: A kiocb holds its file until it completes.
        unsafe { File::at(file as usize) }
    }

    pub(crate) fn position(&self) -> u64 {
        field!(self, ki_pos) as u64
    }

    pub(crate) fn is_direct(&self) -> bool {
        field!(self, ki_flags) & bindings::IOCB_DIRECT as c_int != 0
    }

    pub(crate) fn is_append(&self) -> bool {
        field!(self, ki_flags) & glue::IOTRACER_IOCB_APPEND != 0
    }

    pub(crate) fn is_nowait(&self) -> bool {
        field!(self, ki_flags) & glue::IOTRACER_IOCB_NOWAIT != 0
    }

    /// The function to call at completion, unless the caller waits.
    pub(super) fn callback(&self) -> Option<usize> {
        field!(self, ki_complete).map(|f| f as usize)
    }
}

impl Bio {
    fn has(&self, flag: bindings::req_flag_bits) -> bool {
        field!(self, bi_opf) & (1 << flag) != 0
    }

    pub(crate) fn is_nowait(&self) -> bool {
        self.has(bindings::req_flag_bits___REQ_NOWAIT)
    }

    /// The first sector, counted from the start of the partition.
    pub(crate) fn sector(&self) -> u64 {
        field!(self, bi_iter.bi_sector)
    }

    pub(crate) fn size(&self) -> u64 {
        field!(self, bi_iter.bi_size).into()
    }

    /// Whether the bio goes to one of `devices` rather than to something below them.
    pub(crate) fn is_for(&self, devices: &Devices) -> bool {
        let device = field!(self, bi_bdev);
        // SAFETY: A bio that is being submitted has a device, which its submitter holds open.
        let holder = unsafe { (*device).bd_holder } as usize;
        device as usize == devices.main || (holder != 0 && devices.holders.contains(&holder))
    }

    /// What the bio carries, unless it is empty or neither a read nor a write.
    pub(crate) fn data(&self) -> Option<BioData<'_>> {
        let write = match field!(self, bi_opf) & ((1 << bindings::REQ_OP_BITS) - 1) {
            bindings::req_op_REQ_OP_READ => false,
            bindings::req_op_REQ_OP_WRITE | bindings::req_op_REQ_OP_ZONE_APPEND => true,
            _ => return None,
        };
        if self.size() == 0 {
            return None;
        }
        // SAFETY: A read or write that is not empty has a page, which it keeps until it completes.
        let folio = unsafe { glue::iotracer_bio_folio(self.raw()) };
        // SAFETY: That folio is valid.
        let flags = unsafe { glue::iotracer_folio_flags(folio) };
        let device = field!(self, bi_bdev);
        // SAFETY: The folio and the bio's device are valid. The pointers are only compared.
        let device_cache = unsafe { glue::iotracer_folio_is_in(folio, (*device).bd_mapping) };
        let folio_has = |flag: bindings::pageflags| flags & (1 << flag) != 0;
        let traits = BioTraits {
            write,
            sync_idle: self.has(bindings::req_flag_bits___REQ_SYNC)
                && self.has(bindings::req_flag_bits___REQ_IDLE),
            meta: self.has(bindings::req_flag_bits___REQ_META),
            device_cache,
            folio_filling: folio_has(bindings::pageflags_PG_locked)
                && !folio_has(bindings::pageflags_PG_uptodate),
            folio_writeback: folio_has(bindings::pageflags_PG_writeback),
        };
        Some(BioData { bio: self, folio, traits })
    }
}

impl<'a> BioData<'a> {
    pub(crate) fn bio(&self) -> &'a Bio {
        self.bio
    }

    pub(crate) fn direction(&self) -> Direction {
        if self.traits.write { Direction::Write } else { Direction::Read }
    }

    /// The file whose page cache holds the folio, if the folio is being filled or written back.
    pub(crate) fn cached_file(&self) -> Option<&'a Inode> {
        if !(self.traits.folio_filling || self.traits.folio_writeback) {
            return None;
        }
        // SAFETY: The folio is valid. While it is locked or under writeback it cannot be truncated,
        // so its mapping and that mapping's inode stay. If it is only a direct call's buffer, that
        // can end at any time, but inodes and superblocks are freed through RCU, which a hook holds
        // off. The swap cache's mapping has no inode.
        unsafe {
            let host = glue::iotracer_folio_mapping(self.folio).as_ref()?.host;
            (!host.is_null()).then(|| Inode::at(host as usize))
        }
    }
}
