// SPDX-License-Identifier: GPL-2.0-or-later

//! From an inode to the watches that want its events.

use super::watch::Watch;
use crate::{
    common::tree::{
        event::{Event, Level},
        limits::WATCHES,
        pairing::Full,
    },
    sys::{self, table::Table},
};
use kernel::{
    prelude::*,
    sync::{Arc, rcu},
};

/// Why a watch wants an inode's events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is the watched file.
    File,
    /// It holds the data of a watched file on an overlay, so only its bios count.
    Layer,
}

/// Nothing in here is the last reference to a watch, because a hook could not free one: whoever
/// inserts a watch keeps it until [`Index::remove`] has returned.
pub(crate) struct Index(Table<(Arc<Watch>, Role)>);

impl Index {
    pub(crate) fn new() -> Result<Self> {
        // A file on an overlay has up to three inodes.
        Ok(Self(Table::new(4 * WATCHES)?))
    }

    pub(crate) fn insert(&self, inode: u64, watch: &Arc<Watch>, role: Role) -> Result<(), Full> {
        self.0.insert(inode, (watch.clone(), role))
    }

    /// Takes watches out. Hooks have let go of them when this returns.
    pub(crate) fn remove<'a>(&self, watches: impl IntoIterator<Item = &'a Arc<Watch>>) {
        // This stops `add_layer` from finding them, but one may be under way.
        watches.into_iter().for_each(|watch| watch.forget_inode());
        sys::synchronize_rcu();
        self.0.purge(|(watch, _)| watch.inode().is_none());
    }

    /// False for nearly every inode that no watch wants, and never for one that a watch does.
    #[inline]
    pub(crate) fn may_want(&self, inode: u64) -> bool {
        self.0.may_contain(inode)
    }

    /// Adds `event` to the logs that want it.
    pub(crate) fn deliver(&self, inode: u64, event: &Event) {
        self.0.for_each(inode, |(watch, role)| {
            if *role == Role::File || event.level == Level::Blk {
                watch.log.lock().push(event);
            }
        });
    }

    /// Gives the bios of `layer` to the watch of `overlay`, if it has one.
    pub(crate) fn add_layer(&self, overlay: u64, layer: u64) -> Result<(), Full> {
        let _rcu = rcu::read_lock();
        let mut found = None;
        self.0.for_each(overlay, |(watch, _)| {
            if watch.inode() == Some(overlay) {
                found = Some(watch.clone());
            }
        });
        let Some(watch) = found else { return Ok(()) };
        let mut known = false;
        self.0.for_each(layer, |(candidate, _)| known |= Arc::ptr_eq(candidate, &watch));
        if known { Ok(()) } else { self.insert(layer, &watch, Role::Layer) }
    }

    /// Forgets an inode that is being freed.
    pub(crate) fn forget(&self, inode: u64) {
        self.0.visit(inode, |entry| {
            if let Some((watch, Role::File)) = entry.take() {
                watch.inode_freed();
            }
        });
    }
}
