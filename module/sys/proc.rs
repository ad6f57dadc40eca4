// SPDX-License-Identifier: GPL-2.0-or-later

//! Directories and files in procfs, for root alone.

use super::{
    glue::{self, ProcHandlers},
    path::terminated,
};
use crate::common::tree::limits::COMMAND_BYTES;
use core::ptr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    types::ForeignOwnable,
    uaccess::UserSlice,
};

/// The most that one `read` returns.
const READ_BYTES: usize = 64 << 10;

/// What a file does. The methods may sleep.
pub(crate) trait Content: Send + Sync + 'static {
    /// Whether [`Content::write`] is implemented.
    const WRITABLE: bool = false;

    /// The state of one open for reading.
    type Reader: Send + Unpin;

    fn open(&self) -> Result<Self::Reader>;

    /// Fills `buffer` from `offset` on and returns how many bytes there were.
    fn read(&self, reader: &mut Self::Reader, offset: u64, buffer: &mut [u8]) -> Result<usize>;

    /// Takes what one `write` held, cut off a byte past the longest command.
    fn write(&self, _command: &[u8]) -> Result {
        Err(EACCES)
    }
}

/// An entry in procfs.
///
/// # Invariants
///
/// `entry` exists, inside `_parent`, which therefore is removed later.
pub(crate) struct Entry {
    entry: *mut glue::ProcEntry,
    _parent: Option<Arc<Entry>>,
}

/// A file. Dropping it waits for running operations and releases every open of it; from then on
/// those fail with `EIO`.
pub(crate) struct File<C> {
    // The entry must go before the data that its operations use.
    _entry: Entry,
    _data: KBox<Data<C>>,
}

#[repr(C)]
struct Data<C> {
    handlers: ProcHandlers,
    content: C,
}

/// The `private_data` of an open for reading. That of any other open is null.
type Open<C> = Pin<KBox<Mutex<<C as Content>::Reader>>>;

impl Entry {
    /// Makes a directory in `parent`, or in `/proc`.
    pub(crate) fn directory(parent: Option<&Arc<Self>>, name: &[u8]) -> Result<Arc<Self>> {
        let name = terminated(name)?;
        let inside = parent.map_or(ptr::null_mut(), |parent| parent.entry);
        // SAFETY: `name` is a C string, which procfs copies, and the parent exists.
        let entry = unsafe { glue::iotracer_proc_directory(name.as_ptr(), 0o500, inside) };
        Ok(Arc::new(Self::adopt(entry, parent)?, GFP_KERNEL)?)
    }

    fn adopt(entry: *mut glue::ProcEntry, parent: Option<&Arc<Self>>) -> Result<Self> {
        if entry.is_null() { Err(ENOMEM) } else { Ok(Self { entry, _parent: parent.cloned() }) }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: The entry exists, and its children, which held it, are gone.
        unsafe { glue::iotracer_proc_remove(self.entry) };
    }
}

// SAFETY: An entry is not tied to the thread that made it, and any other may remove it.
unsafe impl Send for Entry {}
// SAFETY: A shared reference only allows making children, which procfs does under its own lock.
unsafe impl Sync for Entry {}

impl<C: Content> File<C> {
    pub(crate) fn new(directory: &Arc<Entry>, name: &CStr, content: C) -> Result<Self> {
        let handlers = ProcHandlers {
            open: Self::open,
            read: Self::read,
            write: Self::write,
            release: Self::release,
        };
        let data = KBox::new(Data { handlers, content }, GFP_KERNEL)?;
        let handlers = (&raw const *data).cast();
        let mode = if C::WRITABLE { 0o600 } else { 0o400 };
        // SAFETY: `name` is a C string, the directory exists, and `data` outlives the entry.
        let entry = unsafe {
            glue::iotracer_proc_file(name.as_char_ptr(), mode, directory.entry, handlers)
        };
        Ok(Self { _entry: Entry::adopt(entry, Some(directory))?, _data: data })
    }

    /// # Safety
    ///
    /// `handlers` is the start of a `Data<C>` that lives during `'a`.
    unsafe fn content<'a>(handlers: *const ProcHandlers) -> &'a C {
        // SAFETY: `Data` is `repr(C)` with the handlers first, so the cast gives the `Data<C>` that
        // the caller keeps alive.
        unsafe { &(*handlers.cast::<Data<C>>()).content }
    }

    /// # Safety
    ///
    /// `handlers` is the start of a live `Data<C>`.
    unsafe extern "C" fn open(
        handlers: *const ProcHandlers,
        reading: bool,
        writing: bool,
    ) -> *mut c_void {
        // The mode does not stop root.
        if writing && !C::WRITABLE {
            return EACCES.to_ptr();
        }
        if !reading {
            return ptr::null_mut();
        }
        // SAFETY: `handlers` starts a `Data<C>`, and removing its entry waits for this open.
        unsafe { Self::content(handlers) }
            .open()
            .and_then(|reader| KBox::pin_init(new_mutex!(reader), GFP_KERNEL))
            .map_or_else(Error::to_ptr, Open::<C>::into_foreign)
    }

    /// # Safety
    ///
    /// `handlers` is the start of a live `Data<C>`, `state` is from [`Self::open`] for reading and
    /// has not been released, and `position` is ours to change.
    unsafe extern "C" fn read(
        handlers: *const ProcHandlers,
        state: *mut c_void,
        user: *mut c_char,
        size: usize,
        position: *mut i64,
    ) -> isize {
        // SAFETY: `handlers` starts a `Data<C>`, and removing its entry waits for this read.
        let content = unsafe { Self::content(handlers) };
        // SAFETY: The VFS reads only a file that is open for reading, whose state is from
        // `into_foreign`. It is not released while a read runs.
        let reader = unsafe { Open::<C>::borrow(state) };
        // SAFETY: The VFS passes a copy of the position that nothing else uses during the read.
        let position = unsafe { &mut *position };
        kernel::error::from_result(|| {
            let mut buffer = KVVec::from_elem(0, size.min(READ_BYTES), GFP_KERNEL)?;
            let length = content.read(&mut reader.lock(), (*position).try_into()?, &mut buffer)?;
            let mut user = UserSlice::new(UserPtr::from_ptr(user.cast()), size).writer();
            user.write_slice(buffer.get(..length).ok_or(EIO)?)?;
            *position = position.saturating_add(length.try_into()?);
            Ok(length.try_into()?)
        })
    }

    /// # Safety
    ///
    /// `handlers` is the start of a live `Data<C>`.
    unsafe extern "C" fn write(
        handlers: *const ProcHandlers,
        user: *const c_char,
        size: usize,
    ) -> isize {
        // SAFETY: `handlers` starts a `Data<C>`, and removing its entry waits for this write.
        let content = unsafe { Self::content(handlers) };
        kernel::error::from_result(|| {
            if size > 0 {
                let mut command = KVVec::new();
                let user = UserPtr::from_ptr(user.cast_mut().cast());
                UserSlice::new(user, size.min(COMMAND_BYTES + 1))
                    .read_all(&mut command, GFP_KERNEL)?;
                content.write(&command)?;
            }
            Ok(size.try_into()?)
        })
    }

    /// # Safety
    ///
    /// `state` is from [`Self::open`] and is not used again.
    unsafe extern "C" fn release(state: *mut c_void) {
        // SAFETY: `state` is null or from `into_foreign` in `open`, and procfs releases an open once,
        // after its last read.
        drop(unsafe { Open::<C>::try_from_foreign(state) });
    }
}
