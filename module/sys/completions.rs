// SPDX-License-Identifier: GPL-2.0-or-later

//! Hooks on the functions that asynchronous calls complete through.

use super::{
    glue::EntryHandler,
    io::Kiocb,
    modules::ModuleListener,
    probe::{EntryProbe, find_function},
};
use crate::common::hooks::kernel::{Function, OTHER_COMPLETIONS, URING_COMPLETIONS};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc, Mutex,
        atomic::{Atomic, Relaxed},
    },
};

const COUNT: usize = URING_COMPLETIONS.len() + OTHER_COMPLETIONS.len();

/// How far into a function [`find_function`] may point, past a landing pad for indirect calls.
const PROLOGUE_BYTES: usize = 16;

/// How a call reports its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Completion {
    /// By returning it.
    Synchronous,
    /// Through io_uring's function.
    Uring,
    /// Through another hooked function.
    Hooked,
    /// Through a function that is not hooked.
    Unseen,
}

/// Hears of everyone's asynchronous calls, in any context but NMI.
pub(crate) trait CompletionObserver: Send + Sync + Sized + 'static {
    /// A call is over, or with `uring` one attempt of it. That can be before it has returned.
    fn call_completes(&self, kiocb: &Kiocb, result: i64, uring: bool);
}

/// The hooks, in the order of [`functions`].
#[pin_data]
pub(super) struct Completions<O> {
    /// Where each hook is, or 0. Hooks read this; it changes under `probe`.
    addresses: [Atomic<usize>; COUNT],
    #[pin]
    probe: Mutex<EntryProbe<O>>,
}

fn functions() -> impl Iterator<Item = (usize, Function)> {
    Iterator::chain(URING_COMPLETIONS.into_iter(), OTHER_COMPLETIONS).enumerate()
}

impl<O: CompletionObserver> Completions<O> {
    /// Hooks nothing yet.
    pub(super) fn new(observer: Arc<O>) -> Result<Arc<Self>> {
        let probe = EntryProbe::new(observer)?;
        Arc::pin_init(
            pin_init!(Self {
                addresses: [const { Atomic::new(0) }; COUNT],
                probe <- new_mutex!(probe),
            }),
            GFP_KERNEL,
        )
    }

    /// Hooks those of the `wanted` functions that the kernel has now.
    pub(super) fn attach(&self, wanted: impl Fn(&Function) -> bool) -> Result {
        let mut probe = self.probe.lock();
        for (index, function) in functions().filter(|(_, function)| wanted(function)) {
            if self.addresses[index].load(Relaxed) != 0 {
                continue;
            }
            let address = match find_function(function.name) {
                Err(error) if error == ENOENT => continue,
                found => found?,
            };
            let hook: EntryHandler = if index < URING_COMPLETIONS.len() {
                Self::hook::<true>
            } else {
                Self::hook::<false>
            };
            // SAFETY: Each of these functions has the signature of `kiocb.ki_complete`.
            unsafe { probe.add(address, hook) }?;
            self.addresses[index].store(address, Relaxed);
        }
        Ok(())
    }

    /// The functions that are hooked now.
    pub(super) fn hooked(&self) -> impl Iterator<Item = usize> + '_ {
        self.addresses.iter().map(|address| address.load(Relaxed)).filter(|&address| address != 0)
    }

    pub(super) fn classify(&self, callback: Option<usize>) -> Completion {
        let Some(callback) = callback else { return Completion::Synchronous };
        let is_callback =
            |hooked: &Atomic<usize>| hooked.load(Relaxed).wrapping_sub(callback) < PROLOGUE_BYTES;
        match self.addresses.iter().position(is_callback) {
            Some(index) if index < URING_COMPLETIONS.len() => Completion::Uring,
            Some(_) => Completion::Hooked,
            None => Completion::Unseen,
        }
    }

    /// # Safety
    ///
    /// `observer` points to an `O`, and the rest are the arguments of a `ki_complete` function.
    unsafe extern "C" fn hook<const URING: bool>(
        observer: *const c_void,
        kiocb: usize,
        result: usize,
        _: usize,
    ) {
        // SAFETY: As required above. The kiocb is released only by the function that is beginning.
        let (observer, kiocb) = unsafe { (&*observer.cast::<O>(), Kiocb::at(kiocb)) };
        observer.call_completes(kiocb, result as i64, URING);
    }
}

impl<O: CompletionObserver> ModuleListener for Completions<O> {
    fn loaded(&self, module: &CStr) {
        if let Err(error) = self.attach(|function| function.module == module) {
            pr_warn!("cannot follow the I/O of {module:?}; it will count as missed: {error:?}\n");
        }
    }

    fn unloading(&self, module: &CStr) {
        let mut probe = self.probe.lock();
        for (index, _) in functions().filter(|(_, function)| function.module == module) {
            probe.remove(self.addresses[index].xchg(0, Relaxed));
        }
    }
}
