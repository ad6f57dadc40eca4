// SPDX-License-Identifier: GPL-2.0-or-later

//! A misc device whose open files keep the module loaded.
//!
//! The kernel crate of 7.2 leaves `file_operations.owner` null, so the module could be unloaded under
//! an open file. A reference that the file itself held would not do: `release` would drop it and then
//! return into freed text. So the device is registered with a copy of the crate's operations that has
//! an owner, whose reference the VFS drops after `release`. A mapping holds the file open.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use kernel::{
    bindings,
    error::to_result,
    miscdevice::{MiscDevice, MiscDeviceOptions},
    prelude::*,
    types::Opaque,
};

/// A device's registration.
///
/// # Invariants
///
/// The device is registered, and so must not move out of its box.
pub(crate) struct Device(KBox<Opaque<bindings::miscdevice>>);

/// The operations of the module's one device. They last as long as their owner, as a file needs.
static mut OPERATIONS: bindings::file_operations = pin_init::zeroed();
static OPERATIONS_TAKEN: AtomicBool = AtomicBool::new(false);

impl Device {
    /// Makes `/dev/NAME`. Fails with `EBUSY` if it has been called before.
    pub(crate) fn register<T: MiscDevice>(
        name: &'static CStr,
        owner: &'static ThisModule,
    ) -> Result<Self> {
        if OPERATIONS_TAKEN.swap(true, Relaxed) {
            return Err(EBUSY);
        }
        let mut device = MiscDeviceOptions { name }.into_raw::<T>();
        // SAFETY: `into_raw` points `fops` to a constant.
        let ownerless = unsafe { *device.fops };
        let operations = bindings::file_operations { owner: owner.as_ptr(), ..ownerless };
        // SAFETY: Only one call gets here, and nothing points to the operations yet.
        unsafe { OPERATIONS = operations };
        device.fops = &raw const OPERATIONS;
        let device = KBox::new(Opaque::new(device), GFP_KERNEL)?;
        // SAFETY: The device stays where it is until `drop` deregisters it. The crate's `open`
        // takes the device for a `MiscDeviceRegistration<T>`, which is a transparent wrapper of a
        // registered `miscdevice` from `into_raw`.
        to_result(unsafe { bindings::misc_register(device.get()) })?;
        Ok(Self(device))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: The device is registered.
        unsafe { bindings::misc_deregister(self.0.get()) };
    }
}

// SAFETY: Any thread may deregister a device.
unsafe impl Send for Device {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Device {}
