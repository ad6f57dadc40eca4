//! A watched file, and the memory for its events.

use iotracer_capture::{Pin, available_memory};
use iotracer_common::{
    abi::FileKey,
    tree::{
        event::Event,
        limits::EVENTS_IN_ALL_LOGS,
        log::Log,
        names::{Id, Name},
        snapshot::{Copier, Progress, Snapshot},
    },
};
use nix::errno::Errno;
use std::{
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Numbers the watches in the order of their adding, from 1.
pub(super) type Serial = u64;

pub(super) struct Watch {
    pub id: Id,
    /// There is at least one.
    pub names: Vec<Name<Vec<u8>>>,
    pub log: Log<Events>,
    /// The file's `st_dev` and `st_ino`.
    pub identity: (u64, u64),
    /// The file's key, until its inode is freed.
    pub key: Option<FileKey>,
    pub pin: Pin,
}

/// How many events are allocated for one purpose.
pub(super) struct Budget(AtomicUsize);

pub(super) static LOGS: Budget = Budget(AtomicUsize::new(0));
static SNAPSHOTS: Budget = Budget(AtomicUsize::new(0));

/// Storage for events that counts against a [`Budget`].
pub(super) struct Events(Vec<Event>, &'static Budget);

impl Watch {
    pub(super) fn snapshot(&self) -> nix::Result<Snapshot<Events>> {
        let mut copier = Copier::new(SNAPSHOTS.allocate(self.log.status().nb_events)?);
        loop {
            match copier.step(&self.log) {
                Progress::Behind => {}
                Progress::Outgrown => unreachable!("the log cannot change while it is borrowed"),
                Progress::Done(length) => return Ok(copier.finish(length)),
            }
        }
    }
}

impl Budget {
    /// Fails with `ENOMEM` over the budget, and rather than take half of the machine's free memory.
    pub(super) fn allocate(&'static self, count: usize) -> nix::Result<Events> {
        let bytes = count * size_of::<Event>();
        let mut events = Vec::new();
        if self.0.load(Relaxed) + count > EVENTS_IN_ALL_LOGS
            || (bytes > 1 << 20 && available_memory().is_some_and(|free| bytes > free / 2))
            || events.try_reserve_exact(count).is_err()
        {
            return Err(Errno::ENOMEM);
        }
        events.resize(count, Event::default());
        self.0.fetch_add(count, Relaxed);
        Ok(Events(events, self))
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.1.0.fetch_sub(self.0.len(), Relaxed);
    }
}

impl Deref for Events {
    type Target = [Event];

    fn deref(&self) -> &[Event] {
        &self.0
    }
}

impl DerefMut for Events {
    fn deref_mut(&mut self) -> &mut [Event] {
        &mut self.0
    }
}
