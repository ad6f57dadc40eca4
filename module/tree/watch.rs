// SPDX-License-Identifier: GPL-2.0-or-later

//! A watched file.

use super::memory::{Events, SNAPSHOTS};
use crate::{
    common::tree::{
        log::{Log, Now},
        names::{Id, Name},
        snapshot::{Copier, Progress, Snapshot},
    },
    sys::{
        irq_lock::{IrqLock, new_irq_lock},
        path::Identity,
    },
};
use core::sync::atomic::{AtomicBool, Ordering};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc, Mutex,
        atomic::{Atomic, Relaxed},
    },
};

#[pin_data]
pub(crate) struct Watch {
    pub(crate) id: Id,
    pub(crate) identity: Identity,
    /// The address of the file's inode, and 0 once that is gone or the watch is being removed.
    inode: Atomic<u64>,
    /// The inode has not been freed. The watch's files can still be read while it is being removed.
    is_present: AtomicBool,
    #[pin]
    pub(crate) log: IrqLock<Log<Events>>,
    /// There is at least one.
    #[pin]
    pub(crate) names: Mutex<KVec<Name<KVec<u8>>>>,
}

impl Watch {
    pub(crate) fn new(
        id: Id,
        identity: Identity,
        inode: u64,
        name: Name<KVec<u8>>,
        storage: Events,
        now: Now,
    ) -> Result<Arc<Self>> {
        let mut names = KVec::new();
        names.push(name, GFP_KERNEL)?;
        Arc::pin_init(
            pin_init!(Self {
                id,
                identity,
                inode: Atomic::new(inode),
                is_present: AtomicBool::new(true),
                log <- new_irq_lock!(Log::new(storage, now)),
                names <- new_mutex!(names),
            }),
            GFP_KERNEL,
        )
    }

    /// The address of the file's inode, while there is one.
    pub(crate) fn inode(&self) -> Option<u64> {
        Some(self.inode.load(Relaxed)).filter(|&inode| inode != 0)
    }

    pub(crate) fn is_present(&self) -> bool {
        self.is_present.load(Ordering::Relaxed)
    }

    /// Stops the watch from being found by its inode.
    pub(crate) fn forget_inode(&self) {
        self.inode.store(0, Relaxed);
    }

    /// The file has been deleted, or its filesystem unmounted.
    pub(crate) fn inode_freed(&self) {
        self.is_present.store(false, Ordering::Relaxed);
        self.forget_inode();
    }

    /// Copies the log, without keeping the hooks waiting for long.
    pub(crate) fn snapshot(&self) -> Result<Snapshot<Events>> {
        loop {
            let status = self.log.lock().status();
            let mut copier =
                Copier::new(SNAPSHOTS.allocate(Copier::<Events>::storage_for(&status))?);
            loop {
                let progress = copier.step(&self.log.lock());
                match progress {
                    Progress::Behind if current!().signal_pending() => return Err(ERESTARTSYS),
                    Progress::Behind => {}
                    Progress::Outgrown => break,
                    Progress::Done(length) => return Ok(copier.finish(length)),
                }
            }
        }
    }
}
