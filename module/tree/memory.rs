// SPDX-License-Identifier: GPL-2.0-or-later

//! The large allocations, which a user chooses the size of, and their limits.

use crate::{
    common::tree::{event::Event, limits::EVENTS_IN_ALL_LOGS},
    sys,
};
use core::ops::{Deref, DerefMut};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// How many events may be allocated for one purpose.
pub(crate) struct Budget {
    used: Atomic<usize>,
}

pub(crate) static LOGS: Budget = Budget { used: Atomic::new(0) };
pub(crate) static SNAPSHOTS: Budget = Budget { used: Atomic::new(0) };

/// Storage for events that counts against a [`Budget`].
pub(crate) struct Events {
    events: KVVec<Event>,
    _charge: Charge,
}

struct Charge(&'static Budget, usize);

impl Budget {
    /// Fails with `ENOMEM` over the budget, and rather than take half of the machine's free memory.
    pub(crate) fn allocate(&'static self, count: usize) -> Result<Events> {
        let used = self.used.fetch_add(count, Relaxed);
        let charge = Charge(self, count);
        if used + count > EVENTS_IN_ALL_LOGS
            || count * size_of::<Event>() > sys::available_memory() / 2
        {
            return Err(ENOMEM);
        }
        let events = KVVec::from_elem(Event::default(), count, GFP_KERNEL | __GFP_NOWARN)?;
        Ok(Events { events, _charge: charge })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Relaxed);
    }
}

impl Deref for Events {
    type Target = [Event];

    fn deref(&self) -> &[Event] {
        &self.events
    }
}

impl DerefMut for Events {
    fn deref_mut(&mut self) -> &mut [Event] {
        &mut self.events
    }
}
