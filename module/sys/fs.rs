// SPDX-License-Identifier: GPL-2.0-or-later

//! The VFS's objects, as a command holds them. A hook has [trusted pointers](Trusted) instead.

use super::{
    capture::{KernelMemory, Trusted},
    glue,
    modules::ModuleReference,
};
use crate::common::{
    abi::{CallKind, FileMode, Magic},
    hooks::{Memory, Ptr, attribution::BioInfo, types},
};
use core::mem::offset_of;
use kernel::{bindings, prelude::*, types::Opaque};

/// A `struct inode`.
///
/// # Invariants
///
/// Someone holds a reference to the inode for as long as this is borrowed.
#[repr(transparent)]
pub(crate) struct Inode(Opaque<bindings::inode>);

/// A `struct super_block`.
///
/// # Invariants
///
/// The superblock is active for as long as this is borrowed.
#[repr(transparent)]
pub(crate) struct Superblock(Opaque<bindings::super_block>);

/// An open file of the running process, perhaps one opened with `O_PATH`.
///
/// # Invariants
///
/// It holds a reference to the file.
pub(crate) struct OpenFile(*mut bindings::file);

/// The `struct file_operations` of one kind of file in a filesystem.
///
/// # Invariants
///
/// `table` is null, or a table whose functions stay loaded while `superblock`'s module does.
#[derive(Clone, Copy)]
pub(crate) struct FileOperations<'a> {
    table: *const bindings::file_operations,
    superblock: &'a Superblock,
}

impl Inode {
    /// # Safety
    ///
    /// Someone holds a reference to `inode` during `'a`.
    pub(super) unsafe fn from_raw<'a>(inode: *mut bindings::inode) -> &'a Self {
        // SAFETY: `Inode` is transparent, and the reference keeps the inode in memory.
        // INVARIANT: The caller vouches for that reference.
        unsafe { &*inode.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::inode {
        self.0.get()
    }

    /// Tells this inode from all others until it is freed.
    pub(crate) fn address(&self) -> u64 {
        self.as_raw() as u64
    }

    pub(crate) fn file_type(&self) -> FileMode {
        // SAFETY: By the invariant the inode is valid. `chmod` may be writing the mode, so this is
        // C's `READ_ONCE`.
        FileMode(unsafe { (&raw const (*self.as_raw()).i_mode).read_volatile() }).file_type()
    }

    pub(crate) fn superblock(&self) -> &Superblock {
        // SAFETY: By the invariant the inode is valid. Its `i_sb` never changes, and `Superblock` is
        // transparent.
        // INVARIANT: A filesystem stays active while one of its inodes is in use.
        unsafe { &*(*self.as_raw()).i_sb.cast() }
    }

    /// The operations that the file gets when it is opened.
    pub(crate) fn operations(&self) -> FileOperations<'_> {
        // SAFETY: By the invariant the inode is in use, and until it is freed the union holds `i_fop`.
        let table = unsafe { (*self.as_raw()).__bindgen_anon_3.i_fop };
        // INVARIANT: A filesystem gives its inodes its own table or the core kernel's.
        FileOperations { table, superblock: self.superblock() }
    }
}

impl Superblock {
    /// The block device's kernel name, or the filesystem's if it has none, padded with NULs.
    pub(crate) fn name(&self) -> [u8; 32] {
        // SAFETY: By the invariant the superblock is valid, and any bytes make a name.
        unsafe { (*self.0.get()).s_id }
    }

    pub(super) fn magic(&self) -> Magic {
        // SAFETY: By the invariant the superblock is valid, and its magic number is set for good.
        Magic(unsafe { (*self.0.get()).s_magic } as u32)
    }

    pub(crate) fn is_procfs(&self) -> bool {
        self.magic() == Magic(bindings::PROC_SUPER_MAGIC)
    }

    /// Keeps the filesystem's code loaded.
    pub(super) fn module(&self) -> Result<ModuleReference> {
        // SAFETY: By the invariant the superblock is active, so it holds its type and the module
        // that owns that.
        unsafe { ModuleReference::new((*(*self.0.get()).s_type).owner) }
    }
}

impl OpenFile {
    pub(crate) fn new(descriptor: u64) -> Result<Self> {
        // SAFETY: `fget_raw` checks the descriptor, whatever number it is.
        let file = unsafe { glue::iotracer_file_get(descriptor.try_into()?) };
        // INVARIANT: It has taken a reference to any file that it returns.
        if file.is_null() { Err(EBADF) } else { Ok(Self(file)) }
    }

    pub(crate) fn address(&self) -> u64 {
        self.0 as u64
    }

    /// The operations of files like this one.
    pub(crate) fn operations(&self) -> FileOperations<'_> {
        // SAFETY: By the invariant the file is open, and an open file holds its inode.
        let inode = unsafe { Inode::from_raw((*self.0).f_inode) };
        if inode.file_type() != FileMode::BLOCK_DEVICE {
            return inode.operations();
        }
        // SAFETY: By the invariant the file is open, after which its `f_op` does not change.
        let table = unsafe { (*self.0).f_op };
        // INVARIANT: A block device's operations are the core kernel's.
        FileOperations { table, ..inode.operations() }
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        // SAFETY: This gives up the reference of the invariant.
        unsafe { bindings::fput(self.0) };
    }
}

impl<'a> FileOperations<'a> {
    /// Whether some function serves that kind of call.
    pub(crate) fn has(&self, kind: CallKind) -> bool {
        operation_at(self.address(), kind).is_some()
    }

    pub(super) fn address(&self) -> u64 {
        self.table as u64
    }

    pub(super) fn superblock(&self) -> &'a Superblock {
        self.superblock
    }
}

/// Where a `struct file_operations` has the function for that kind of call, if it has one.
#[inline(always)]
fn operation_offset(kind: CallKind) -> Option<usize> {
    use bindings::file_operations as Table;
    Some(match kind {
        CallKind::Read => offset_of!(Table, read_iter),
        CallKind::Write => offset_of!(Table, write_iter),
        CallKind::SpliceRead => offset_of!(Table, splice_read),
        CallKind::SpliceWrite => offset_of!(Table, splice_write),
        CallKind::Copy => offset_of!(Table, copy_file_range),
        CallKind::Remap => offset_of!(Table, remap_file_range),
        CallKind::Sync => offset_of!(Table, fsync),
        CallKind::Seek => offset_of!(Table, llseek),
        _ => return None,
    })
}

/// The function for that kind of call in the `struct file_operations` that may be at `table`.
pub(super) fn operation_at(table: u64, kind: CallKind) -> Option<usize> {
    let member = Ptr::new(table.wrapping_add(operation_offset(kind)? as u64));
    Some(KernelMemory::default().read_word(member) as usize).filter(|&function| function != 0)
}

/// An open file's `write_iter` or `read_iter`, or 0.
#[inline(always)]
pub(super) fn iter_operation(file: Trusted<'_, types::File>, writes: bool) -> usize {
    let file = KernelMemory::default().address(file).address() as *const bindings::file;
    // SAFETY: A trusted file is open, and an open file holds its table, which is constant.
    let table = unsafe { &*(*file).f_op };
    if writes { table.write_iter } else { table.read_iter }.map_or(0, |function| function as usize)
}

/// If a bio has data, the address that an inode would have whose own page cache holds its first
/// folio. For any other folio it is the address of no inode, so it serves only to rule files out,
/// which it does without a probe read.
#[inline(always)]
pub(crate) fn presumed_host(bio: Trusted<'_, types::Bio>) -> Option<u64> {
    let m = KernelMemory::default();
    if !BioInfo::read(m, bio, Default::default())?.has_data() {
        return None;
    }
    // SAFETY: A trusted bio is in use, and one with data has a page that it keeps until it ends.
    let mapping = unsafe { glue::iotracer_bio_mapping(m.address(bio).address() as *mut _) };
    Some((mapping as u64).wrapping_sub(offset_of!(bindings::inode, i_data) as u64))
}
