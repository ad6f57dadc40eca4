// SPDX-License-Identifier: GPL-2.0-or-later

//! Hooks on the functions that asynchronous calls complete through.

use super::{
    hooks::Observer,
    io::Kiocb,
    modules::ModuleListener,
    probe::{EntryProbe, find_function},
};
use crate::common::kernel::{Function, OTHER_COMPLETIONS, URING_COMPLETIONS};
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

/// The hooks, in the order of [`functions`].
#[pin_data]
pub(super) struct Completions<O> {
    observer: Arc<O>,
    /// Where each hook is, or 0. Hooks read this; it changes under `probes`.
    addresses: [Atomic<usize>; COUNT],
    #[pin]
    probes: Mutex<[Option<EntryProbe<O>>; COUNT]>,
}

fn functions() -> impl Iterator<Item = (usize, Function)> {
    Iterator::chain(URING_COMPLETIONS.into_iter(), OTHER_COMPLETIONS).enumerate()
}

impl<O: Observer> Completions<O> {
    /// Hooks nothing yet.
    pub(super) fn new(observer: Arc<O>) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self {
                observer,
                addresses: [const { Atomic::new(0) }; COUNT],
                probes <- new_mutex!([const { None }; COUNT]),
            }),
            GFP_KERNEL,
        )
    }

    /// Hooks those of the `wanted` functions that the kernel has now.
    pub(super) fn attach(&self, wanted: impl Fn(&Function) -> bool) -> Result {
        let mut probes = self.probes.lock();
        for (index, function) in functions().filter(|(_, function)| wanted(function)) {
            if probes[index].is_some() {
                continue;
            }
            let address = match find_function(function.name) {
                Err(error) if error == ENOENT => continue,
                found => found?,
            };
            // SAFETY: Each of these functions has the signature of `kiocb.ki_complete`.
            let probe = unsafe { EntryProbe::new(address, Self::hook, self.observer.clone()) }?;
            probes[index] = Some(probe);
            self.addresses[index].store(address, Relaxed);
        }
        Ok(())
    }

    pub(super) fn classify(&self, kiocb: &Kiocb) -> Completion {
        let Some(callback) = kiocb.callback() else { return Completion::Synchronous };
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
    unsafe extern "C" fn hook(observer: *const c_void, kiocb: usize, result: usize) {
        // SAFETY: As required above. The kiocb is released only by the function that is beginning.
        let (observer, kiocb) = unsafe { (&*observer.cast::<O>(), Kiocb::at(kiocb)) };
        observer.call_completes(kiocb, result as i64);
    }
}

impl<O: Observer> ModuleListener for Completions<O> {
    fn loaded(&self, module: &CStr) {
        if let Err(error) = self.attach(|function| function.module == module) {
            pr_warn!("cannot follow the I/O of {module:?}; it will count as missed: {error:?}\n");
        }
    }

    fn unloading(&self, module: &CStr) {
        let mut probes = self.probes.lock();
        for (index, _) in functions().filter(|(_, function)| function.module == module) {
            self.addresses[index].store(0, Relaxed);
            probes[index] = None;
        }
    }
}
