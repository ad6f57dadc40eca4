// SPDX-License-Identifier: GPL-2.0-or-later

//! Paths, resolved as the running task would resolve them.

use super::{fs::Inode, glue};
use crate::common::tree::limits::PATH_BYTES;
use kernel::{
    bindings,
    error::{from_err_ptr, to_result},
    prelude::*,
};

/// A resolved path. It keeps its filesystem busy, so it is held only during a command.
///
/// # Invariants
///
/// It holds a reference to its mount and to its dentry, which has an inode.
pub(crate) struct Path(bindings::path);

/// What `stat` gives as a file's identity.
pub(crate) struct Identity {
    /// Major and minor.
    pub(crate) device: (u32, u32),
    pub(crate) inode: u64,
}

/// Copies `bytes` and adds a NUL.
pub(super) fn terminated(bytes: &[u8]) -> Result<KVec<u8>> {
    let mut string = KVec::with_capacity(bytes.len() + 1, GFP_KERNEL)?;
    string.extend_from_slice(bytes, GFP_KERNEL)?;
    string.push(0, GFP_KERNEL)?;
    Ok(string)
}

impl Path {
    /// Looks `name` up, following symbolic links.
    pub(crate) fn resolve(name: &[u8]) -> Result<Self> {
        let name = terminated(name)?;
        let mut path = bindings::path::default();
        // SAFETY: `name` is a C string and `path` is writable.
        to_result(unsafe { glue::iotracer_resolve(name.as_ptr(), &mut path) })?;
        // INVARIANT: A successful lookup takes both references, and ends at a positive dentry.
        Ok(Self(path))
    }

    pub(crate) fn working_directory() -> Self {
        let mut path = bindings::path::default();
        // SAFETY: `path` is writable. Commands come from tasks that write to a file, and those have
        // a working directory.
        unsafe { glue::iotracer_working_directory(&mut path) };
        // INVARIANT: `get_fs_pwd` takes both references, to a directory.
        Self(path)
    }

    pub(crate) fn inode(&self) -> &Inode {
        // SAFETY: A dentry keeps its inode while someone holds a reference to it.
        unsafe { Inode::from_raw((*self.0.dentry).d_inode) }
    }

    /// The inode that holds the data, which on an overlay is another filesystem's.
    pub(crate) fn data_inode(&self) -> &Inode {
        // SAFETY: The dentry is valid, and an overlay's inode holds those of its layers.
        unsafe { Inode::from_raw(glue::iotracer_real_inode(self.0.dentry)) }
    }

    pub(crate) fn identity(&self) -> Result<Identity> {
        let mut stat = bindings::kstat::default();
        let (mask, flags) = (bindings::STATX_INO, bindings::AT_STATX_DONT_SYNC);
        // SAFETY: The path is valid and `stat` is writable.
        to_result(unsafe { bindings::vfs_getattr(&self.0, &mut stat, mask, flags) })?;
        let device = (stat.dev >> bindings::MINORBITS, stat.dev & bindings::MINORMASK);
        Ok(Identity { device, inode: stat.ino })
    }

    /// The absolute path, from the running task's root.
    pub(crate) fn absolute(&self) -> Result<KVec<u8>> {
        const SIZE: usize = PATH_BYTES + 1;
        let mut buffer = KVec::from_elem(0, SIZE, GFP_KERNEL)?;
        // SAFETY: The path is valid and the buffer has that size.
        let start = unsafe { bindings::d_path(&self.0, buffer.as_mut_ptr(), SIZE as c_int) };
        let start = from_err_ptr(start)?;
        // SAFETY: `d_path` returns a C string inside the buffer.
        let text = unsafe { CStr::from_char_ptr(start) }.to_bytes();
        let mut absolute = KVec::with_capacity(text.len(), GFP_KERNEL)?;
        absolute.extend_from_slice(text, GFP_KERNEL)?;
        Ok(absolute)
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        // SAFETY: This gives up the references of the invariant.
        unsafe { bindings::path_put(&self.0) };
    }
}
