// SPDX-License-Identifier: GPL-2.0-or-later

//! Hooks on the functions that `kiocb.ki_complete` points to.
//!
//! Unlike the other probe points, these come and go with their modules, and their addresses are
//! needed again: a call is followed to its end only if its `ki_complete` is one of them.

use super::{
    handlers::{Handlers, event_handler},
    modules::ModuleListener,
    probe::EntryProbe,
    symbols::Symbols,
};
use crate::common::{
    abi::Completion,
    hooks::probes::{Event, Symbol},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc, Mutex,
        atomic::{Atomic, Relaxed},
    },
};

/// Their rows. The first is io_uring's.
pub(super) const EVENTS: [Event; 2] = [Event::AttemptCompleted, Event::CallCompleted];

const URING_COUNT: usize = EVENTS[0].point().symbols.len();
const COUNT: usize = URING_COUNT + EVENTS[1].point().symbols.len();

/// How far into a function [`Symbols::find`] may point, past a landing pad for indirect calls.
const PROLOGUE_BYTES: u64 = 16;

#[pin_data]
pub(super) struct Completions<H> {
    /// Where each symbol of the rows is hooked, or 0. Hooks read this; it changes under `probe`.
    addresses: [Atomic<usize>; COUNT],
    #[pin]
    probe: Mutex<EntryProbe<H>>,
}

impl<H: Handlers> Completions<H> {
    /// Hooks nothing yet.
    pub(super) fn new(handlers: Arc<H>) -> Result<Arc<Self>> {
        let probe = EntryProbe::new(handlers)?;
        Arc::pin_init(
            pin_init!(Self {
                addresses: [const { Atomic::new(0) }; COUNT],
                probe <- new_mutex!(probe),
            }),
            GFP_KERNEL,
        )
    }

    /// Each symbol, with its row and where it is hooked.
    fn symbols(&self) -> impl Iterator<Item = ((Event, &'static Symbol), &Atomic<usize>)> {
        let symbols =
            |event: Event| event.point().symbols.iter().map(move |symbol| (event, symbol));
        EVENTS.into_iter().flat_map(symbols).zip(&self.addresses)
    }

    /// Hooks those of the `wanted` functions that the kernel has now.
    pub(super) fn attach(&self, symbols: &mut Symbols, wanted: impl Fn(&Symbol) -> bool) -> Result {
        let mut probe = self.probe.lock();
        for ((event, symbol), hooked) in self.symbols() {
            if !wanted(symbol) || hooked.load(Relaxed) != 0 {
                continue;
            }
            let address = match symbols.find(symbol.name) {
                Err(error) if error == ENOENT => continue,
                found => found?,
            };
            let handler = event_handler::<H>(event).ok_or(EINVAL)?;
            // SAFETY: The handler was made for the row that names this function.
            unsafe { probe.add(address, handler) }?;
            hooked.store(address, Relaxed);
        }
        // If this fails, nothing at all is hooked.
        probe.start().inspect_err(|_| {
            self.addresses.iter().for_each(|hooked| probe.remove(hooked.xchg(0, Relaxed)));
        })
    }

    /// The functions that are hooked now.
    pub(super) fn hooked(&self) -> impl Iterator<Item = usize> + '_ {
        self.addresses.iter().map(|address| address.load(Relaxed)).filter(|&address| address != 0)
    }

    /// What a `ki_complete` means.
    #[inline]
    pub(super) fn classify(&self, callback: u64) -> Completion {
        if callback == 0 {
            return Completion::Synchronous;
        }
        let is_callback = |hooked: &Atomic<usize>| {
            (hooked.load(Relaxed) as u64).wrapping_sub(callback) < PROLOGUE_BYTES
        };
        match self.addresses.iter().position(is_callback) {
            Some(..URING_COUNT) => Completion::Uring,
            Some(_) => Completion::Hooked,
            None => Completion::Unseen,
        }
    }
}

impl<H: Handlers> ModuleListener for Completions<H> {
    fn loaded(&self, module: &CStr) {
        if let Err(error) = self.attach(&mut Symbols::default(), |symbol| symbol.module == module) {
            pr_warn!("cannot follow the I/O of {module:?}; it will count as missed: {error:?}\n");
        }
    }

    fn unloading(&self, module: &CStr) {
        let mut probe = self.probe.lock();
        for (_, hooked) in self.symbols().filter(|((_, symbol), _)| symbol.module == module) {
            probe.remove(hooked.xchg(0, Relaxed));
        }
    }
}
