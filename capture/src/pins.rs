//! Keeping inodes in memory, so that their keys stay the same.
//!
//! An inotify watch does that, and unlike an open file it lets go when the file is deleted or its
//! filesystem is unmounted.

use crate::path_to;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use std::os::fd::BorrowedFd;

/// A set of pinned inodes. Dropping it lets go of them all.
#[derive(Debug)]
pub struct Pins(Inotify);

/// An inode in a set of [`Pins`].
#[derive(Clone, Copy, Debug)]
pub struct Pin(WatchDescriptor);

impl Pins {
    /// An empty set.
    pub fn new() -> nix::Result<Self> {
        Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).map(Self)
    }

    /// Fails with `ENOSPC` over `fs.inotify.max_user_watches`.
    pub fn add(&self, file: BorrowedFd<'_>) -> nix::Result<Pin> {
        self.0.add_watch(&path_to(file), AddWatchFlags::IN_DELETE_SELF).map(Pin)
    }

    /// Lets go of an inode, unless the kernel has done so already.
    pub fn remove(&self, pin: Pin) {
        let _ = self.0.rm_watch(pin.0);
        while self.0.read_events().is_ok() {}
    }
}
