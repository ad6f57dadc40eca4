// SPDX-License-Identifier: GPL-2.0-or-later

//! Other modules: keeping one loaded, and hearing of those that come and go.

use kernel::{bindings, container_of, error::to_result, prelude::*, sync::Arc, types::Opaque};

/// Keeps a module loaded.
///
/// # Invariants
///
/// The pointer is null, for built-in code, or this holds a reference to the module.
pub(super) struct ModuleReference(*mut bindings::module);

impl ModuleReference {
    /// # Safety
    ///
    /// `module` is null, or points to a module that is not freed during the call.
    pub(super) unsafe fn new(module: *mut bindings::module) -> Result<Self> {
        // SAFETY: `try_module_get` accepts null, and the caller keeps any other module in memory.
        let is_held = unsafe { bindings::try_module_get(module) };
        // INVARIANT: The reference has just been taken.
        if is_held { Ok(Self(module)) } else { Err(ENODEV) }
    }

    /// Keeps the module loaded that has registered the filesystem of that name.
    pub(super) fn of_filesystem(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string.
        let filesystem = unsafe { bindings::get_fs_type(name.as_char_ptr()) };
        // SAFETY: It is null, or valid for as long as the reference to its owner that came with it.
        let filesystem = unsafe { filesystem.as_ref() }.ok_or(ENODEV)?;
        // INVARIANT: This takes over that reference.
        Ok(Self(filesystem.owner))
    }
}

impl Drop for ModuleReference {
    fn drop(&mut self) {
        // SAFETY: This gives up the reference of the invariant.
        unsafe { bindings::module_put(self.0) };
    }
}

// SAFETY: Any thread may drop a module's reference.
unsafe impl Send for ModuleReference {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for ModuleReference {}

/// Hears of modules. The methods may sleep.
pub(super) trait ModuleListener: Send + Sync {
    fn loaded(&self, module: &CStr);
    /// The module's code is still in place.
    fn unloading(&self, module: &CStr);
}

struct Block<L> {
    raw: Opaque<bindings::notifier_block>,
    listener: Arc<L>,
}

/// A listener's registration.
///
/// # Invariants
///
/// The block is registered, and so must not move out of its box.
pub(super) struct ModuleNotifier<L>(KBox<Block<L>>);

impl<L: ModuleListener> ModuleNotifier<L> {
    pub(super) fn new(listener: Arc<L>) -> Result<Self> {
        let raw =
            bindings::notifier_block { notifier_call: Some(Self::notify), ..Default::default() };
        let block = KBox::new(Block { raw: Opaque::new(raw), listener }, GFP_KERNEL)?;
        // SAFETY: The block stays where it is until `drop` unregisters it.
        to_result(unsafe { bindings::register_module_notifier(block.raw.get()) })?;
        Ok(Self(block))
    }

    /// # Safety
    ///
    /// `raw` is the registered field of a `Block<L>`, and `module` is a valid module.
    unsafe extern "C" fn notify(
        raw: *mut bindings::notifier_block,
        state: usize,
        module: *mut c_void,
    ) -> c_int {
        // SAFETY: `raw` is inside a `Block<L>`, which is freed only after unregistering has waited
        // for this call.
        let block = unsafe { &*container_of!(Opaque::cast_from(raw), Block<L>, raw) };
        let module = module.cast::<bindings::module>();
        // SAFETY: The loader holds the module while it notifies, and its name ends in a NUL.
        let name = unsafe { CStr::from_char_ptr((&raw const (*module).name).cast()) };
        match u32::try_from(state) {
            Ok(bindings::module_state_MODULE_STATE_LIVE) => block.listener.loaded(name),
            Ok(bindings::module_state_MODULE_STATE_GOING) => block.listener.unloading(name),
            _ => {}
        }
        bindings::NOTIFY_DONE as c_int
    }
}

impl<L> Drop for ModuleNotifier<L> {
    fn drop(&mut self) {
        // SAFETY: The block is registered. The chain's lock makes this wait for running calls.
        unsafe { bindings::unregister_module_notifier(self.0.raw.get()) };
    }
}

// SAFETY: The chain has a lock, so any thread may unregister a notifier, and the listener may be
// dropped on any.
unsafe impl<L: Send + Sync> Send for ModuleNotifier<L> {}
