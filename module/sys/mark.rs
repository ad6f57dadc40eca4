// SPDX-License-Identifier: GPL-2.0-or-later

//! fsnotify marks, used only for how they hold an inode.
//!
//! A marked inode is not evicted under memory pressure, so its address goes on naming the file.
//! Unlike a reference, a mark lets go when the file is deleted or its filesystem is unmounted.

use super::{fs::Inode, glue};
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};

/// A set of marks, with at most one on each inode.
///
/// # Invariants
///
/// The pointer is from `iotracer_mark_group_new` and has not been freed.
pub(crate) struct MarkGroup(*mut glue::MarkGroup);

/// A mark on an inode.
///
/// # Invariants
///
/// `mark` is from `iotracer_mark_new` on `_group` and has not been freed.
pub(crate) struct Mark {
    mark: *mut glue::Mark,
    _group: Arc<MarkGroup>,
}

impl MarkGroup {
    pub(crate) fn new() -> Result<Arc<Self>> {
        // SAFETY: It takes no argument, and gives a new group or an error pointer.
        let group = Self(from_err_ptr(unsafe { glue::iotracer_mark_group_new() })?);
        Ok(Arc::new(group, GFP_KERNEL)?)
    }
}

impl Mark {
    pub(crate) fn new(group: &Arc<MarkGroup>, inode: &Inode) -> Result<Self> {
        // SAFETY: By their invariants the group has not been freed and the inode is in use.
        let mark = from_err_ptr(unsafe { glue::iotracer_mark_new(group.0, inode.as_raw()) })?;
        Ok(Self { mark, _group: group.clone() })
    }
}

impl Drop for MarkGroup {
    fn drop(&mut self) {
        // SAFETY: By the invariant this is the group's only release. Its marks, each of which held
        // an `Arc` of it, have been freed.
        unsafe { glue::iotracer_mark_group_free(self.0) };
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        // SAFETY: By the invariant this is the mark's only release. It does no harm if the kernel
        // has detached the mark already.
        unsafe { glue::iotracer_mark_free(self.mark) };
    }
}

// SAFETY: fsnotify counts references to a group, and any thread may drop one.
unsafe impl Send for MarkGroup {}
// SAFETY: A shared reference only allows adding marks, which fsnotify does under the group's mutex.
unsafe impl Sync for MarkGroup {}
// SAFETY: A mark is destroyed under its group's mutex, by whichever thread.
unsafe impl Send for Mark {}
