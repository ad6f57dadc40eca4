// SPDX-License-Identifier: GPL-2.0-or-later

//! A spinlock that interrupt handlers can take too. The kernel crate has one only from 7.3 on.

use super::glue;
use kernel::{
    bindings,
    prelude::*,
    sync::lock::{Backend, Lock, spinlock::SpinLockBackend},
};

/// Interrupts are off while it is held. Release several in the reverse order of taking them.
pub(crate) type IrqLock<T> = Lock<T, IrqSave>;

/// An initializer of an [`IrqLock`], with a lock class of its own.
macro_rules! new_irq_lock {
    ($value:expr) => {
        $crate::sys::irq_lock::IrqLock::new(
            $value,
            kernel::optional_name!(),
            kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_irq_lock;

/// The backend of [`IrqLock`].
pub(crate) struct IrqSave;

// SAFETY: The kernel's `spinlock_t` gives mutual exclusion. `relock` is the default, which calls
// `lock` and keeps the new flags.
unsafe impl Backend for IrqSave {
    type State = bindings::spinlock_t;
    /// The CPU's flags from before.
    type GuardState = usize;

    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut bindings::lock_class_key,
    ) {
        // SAFETY: The caller gives a lock that is valid for writes, and a name and a key that last
        // for ever. That is all that the plain spinlock's `init` needs.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    unsafe fn lock(lock: *mut Self::State) -> usize {
        // SAFETY: The caller has initialised the lock.
        unsafe { glue::iotracer_lock(lock) }
    }

    unsafe fn try_lock(lock: *mut Self::State) -> Option<usize> {
        let mut flags = 0;
        // SAFETY: The caller has initialised the lock, and `flags` is valid for writes.
        unsafe { glue::iotracer_try_lock(lock, &raw mut flags) }.then_some(flags)
    }

    unsafe fn unlock(lock: *mut Self::State, flags: &usize) {
        // SAFETY: The caller holds the lock, and `flags` are from taking it.
        unsafe { glue::iotracer_unlock(lock, *flags) }
    }

    unsafe fn assert_is_held(lock: *mut Self::State) {
        // SAFETY: The caller has initialised the lock, which is a plain `spinlock_t`.
        unsafe { SpinLockBackend::assert_is_held(lock) }
    }
}
