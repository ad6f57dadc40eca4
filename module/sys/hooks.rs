// SPDX-License-Identifier: GPL-2.0-or-later

//! The set of hooks that tells an [`Observer`] of I/O.

use super::{
    completions::Completions,
    file_probe::{self, FileProbe},
    glue,
    io::{Bio, Inode},
    modules::ModuleNotifier,
    probe::{EntryProbe, TracepointProbe, find_function},
};
pub(crate) use super::{
    completions::{Completion, CompletionObserver},
    file_probe::{IterCall, RangeCall},
};
use crate::common::hooks::kernel::{
    FileOperation, Function, INODE_FREED, OVERLAY_COPIED_UP, SUBMIT_BIO,
};
use kernel::{bindings, prelude::*, sync::Arc};

/// Hears of everyone's I/O, so it must decide quickly what is none of its business.
///
/// The methods may run in any context but NMI, and must not sleep, allocate or panic. A call of
/// `synchronize_rcu` waits for them.
pub(crate) trait Observer: CompletionObserver {
    /// What to remember while a call runs. If the hooks go meanwhile, it is never seen again.
    type Call: Copy;

    /// Returns `None` for a call whose return is of no interest.
    fn iter_begins(&self, call: &IterCall<'_, Self>) -> Option<Self::Call>;
    /// Likewise.
    fn range_begins(&self, call: &RangeCall<'_>) -> Option<Self::Call>;
    /// `position` is the kiocb's, if the call had one and moved data.
    fn call_returns(&self, call: &Self::Call, result: i64, position: u64);
    /// io_uring posts the result of a request. If it had a kiocb, that was at this address.
    fn uring_request_ends(&self, kiocb: u64);
    fn bio_submitted(&self, bio: &Bio);
    /// From now on the data of the overlay's inode is in the upper one.
    fn copied_up(&self, overlay: &Inode, upper: &Inode);
    /// The address may become another inode's.
    fn inode_freed(&self, inode: u64);
}

/// Attached hooks. Dropping this detaches them.
pub(crate) struct Hooks<O> {
    observer: Arc<O>,
    // It is dropped before `files`, which keep the overlay module loaded.
    copy_up: Option<EntryProbe<O>>,
    files: KVec<FileProbe<O>>,
    _modules: ModuleNotifier<Completions<O>>,
    completions: Arc<Completions<O>>,
    _uring: TracepointProbe<O>,
    _entries: EntryProbe<O>,
}

impl<O: Observer> Hooks<O> {
    /// Attaches the hooks that do not depend on a filesystem.
    pub(crate) fn new(observer: Arc<O>) -> Result<Self> {
        let completions = Completions::new(observer.clone())?;
        // Listening first leaves no moment in which a module could arrive unnoticed.
        let modules = ModuleNotifier::new(completions.clone())?;
        completions.attach(|_| true).map_err(|error| explain(c"asynchronous I/O", error))?;

        let mut uring = TracepointProbe::new(observer.clone());
        if cfg!(CONFIG_IO_URING) {
            let name = c"io_uring_complete";
            // SAFETY: The handler takes the second argument as a key, and no other.
            unsafe { uring.add(name, Self::on_uring) }.map_err(|error| explain(name, error))?;
        }
        let mut entries = EntryProbe::new(observer.clone())?;
        // SAFETY: The function's first argument is a bio.
        unsafe { hook(&mut entries, SUBMIT_BIO, Self::on_bio) }?;
        // SAFETY: The handler takes the first argument as a key, and no other.
        unsafe { hook(&mut entries, INODE_FREED, Self::on_inode_freed) }?;
        Ok(Self {
            copy_up: None,
            files: KVec::new(),
            _modules: modules,
            completions,
            _uring: uring,
            _entries: entries,
            observer,
        })
    }

    /// Hooks the operations of `inode`'s filesystem, unless they are hooked already.
    pub(crate) fn cover(&mut self, inode: &Inode) -> Result {
        for operation in FileOperation::ALL {
            let Some(function) = file_probe::function_to_hook(inode, operation) else { continue };
            if self.files.iter().flat_map(FileProbe::functions).all(|hooked| hooked != function) {
                let (observer, completions) = (self.observer.clone(), self.completions.clone());
                let probe = file_probe::attach(inode, operation, observer, completions)
                    .map_err(|error| explain(c"the filesystem's operations", error))?;
                self.files.push(probe, GFP_KERNEL)?;
            }
        }
        if inode.superblock().is_overlay() && self.copy_up.is_none() {
            let mut probe = EntryProbe::new(self.observer.clone())?;
            // SAFETY: The handler is written for this function.
            unsafe { hook(&mut probe, OVERLAY_COPIED_UP, Self::on_copy_up) }?;
            self.copy_up = Some(probe);
        }
        Ok(())
    }

    /// The calls, on any file, that the kernel could not show to the observer.
    pub(crate) fn missed(&self) -> u64 {
        self.files.iter().map(FileProbe::missed).sum()
    }

    /// # Safety
    ///
    /// `observer` points to an `O`, and `bio` is the argument of `submit_bio`.
    unsafe extern "C" fn on_bio(observer: *const c_void, bio: usize, _: usize, _: usize) {
        // SAFETY: As required above.
        let (observer, bio) = unsafe { (&*observer.cast::<O>(), Bio::at(bio)) };
        observer.bio_submitted(bio);
    }

    /// # Safety
    ///
    /// `observer` points to an `O`.
    unsafe extern "C" fn on_inode_freed(observer: *const c_void, inode: usize, _: usize, _: usize) {
        // SAFETY: As required above.
        unsafe { &*observer.cast::<O>() }.inode_freed(inode as u64);
    }

    /// # Safety
    ///
    /// `observer` points to an `O`, and the rest are the arguments of `ovl_inode_update`.
    unsafe extern "C" fn on_copy_up(
        observer: *const c_void,
        overlay: usize,
        upper: usize,
        _: usize,
    ) {
        // SAFETY: As required above. The dentry is that of the file just made, so it has an inode.
        let (observer, overlay, upper) = unsafe {
            let upper = (*(upper as *const bindings::dentry)).d_inode;
            (&*observer.cast::<O>(), Inode::at(overlay), Inode::at(upper as usize))
        };
        observer.copied_up(overlay, upper);
    }

    /// # Safety
    ///
    /// `observer` points to an `O`.
    unsafe extern "C" fn on_uring(
        observer: *const c_void,
        _ring: usize,
        request: usize,
        _cqe: usize,
    ) {
        // Unlike the other handlers, a tracepoint's can be preempted.
        let _rcu = kernel::sync::rcu::read_lock();
        // A read's or write's kiocb is the first thing in its request.
        // SAFETY: As required above.
        unsafe { &*observer.cast::<O>() }.uring_request_ends(request as u64);
    }
}

/// # Safety
///
/// `handler` must be sound to call with a pointer to an `O` and the arguments of `function`.
pub(super) unsafe fn hook<O: Send + Sync>(
    probe: &mut EntryProbe<O>,
    function: Function,
    handler: glue::EntryHandler,
) -> Result {
    find_function(function.name)
        // SAFETY: As required above.
        .and_then(|address| unsafe { probe.add(address, handler) })
        .map_err(|error| explain(function.name, error))
}

/// An errno cannot say which hook failed, and `ENOENT` would seem to be about the user's file.
pub(super) fn explain(what: &CStr, error: Error) -> Error {
    if error == ENOMEM {
        return error;
    }
    pr_err!("cannot hook {what}: {error:?}\n");
    super::error(kernel::bindings::EOPNOTSUPP)
}
