//! The allocator. Out of memory, it gives a refusal that names the limit, where Rust would abort.

use iotracer_display::units::bytes;
use iotracer_export::scratch;
use nix::sys::{
    resource::{RLIM_INFINITY, Resource, getrlimit},
    signal::{SigHandler, Signal, signal},
};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::c_int,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// The whole message, made while there is still memory for it.
static REFUSAL: OnceLock<String> = OnceLock::new();
/// Whether the code that asked for memory gets to know of a failure.
static IS_FALLIBLE: AtomicBool = AtomicBool::new(false);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// The system's allocator. When that fails, the program ends with a message and status 1.
pub struct Allocator;

impl Allocator {
    /// Gets the message ready.
    pub fn prepare() {
        let limits = Self::limits().unwrap_or_else(|| "the system has no more to give".into());
        REFUSAL.get_or_init(|| format!("iotracectl: out of memory: {limits}\n"));
    }

    /// Keeps each large block in a mapping of its own, where it grows without a copy. Otherwise glibc
    /// stops that once such a block is freed, and growing tables leave holes in the heap.
    pub(crate) fn map_large_blocks() {
        #[cfg(target_env = "gnu")]
        // SAFETY: It takes no pointer, and affects only where later blocks are put.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        }
    }

    /// Lets `try_reserve` fail, for a server that must outlive a request for too much. Any other
    /// allocation that fails still ends the program with the message.
    pub fn allow_failures() -> nix::Result<()> {
        // SAFETY: The handler makes only calls that are async-signal-safe.
        unsafe { signal(Signal::SIGABRT, SigHandler::Handler(on_abort)) }?;
        IS_FALLIBLE.store(true, Relaxed);
        Ok(())
    }

    /// Names the limits on this process's memory, if it has any.
    pub fn limits() -> Option<String> {
        let limits = [
            (Resource::RLIMIT_AS, "address space", "ulimit -v, RLIMIT_AS"),
            (Resource::RLIMIT_DATA, "data", "ulimit -d, RLIMIT_DATA"),
        ];
        let describe = |(resource, what, names)| {
            let limit = getrlimit(resource).ok().filter(|limits| limits.0 != RLIM_INFINITY)?.0;
            Some(format!("the limit on {what} is {} ({names})", bytes(limit)))
        };
        let limits: Vec<_> = limits.into_iter().filter_map(describe).collect();
        (!limits.is_empty()).then(|| limits.join(", and "))
    }
}

/// Ends the program without allocating.
fn refuse() -> ! {
    let message = REFUSAL.get().map_or("iotracectl: out of memory\n", String::as_str);
    // SAFETY: The pointer and the length are those of one string.
    unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
    scratch::remove_now();
    // SAFETY: `_exit` has no preconditions, and runs no handler that could allocate.
    unsafe { libc::_exit(1) }
}

/// If this returns, `abort` goes on to end the program.
extern "C" fn on_abort(_: c_int) {
    if HAS_FAILED.load(Relaxed) {
        refuse();
    }
}

#[cold]
fn fail() {
    if !IS_FALLIBLE.load(Relaxed) {
        refuse();
    }
    HAS_FAILED.store(true, Relaxed);
}

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        fail();
    }
    block
}

// SAFETY: Every block is `System`'s and is passed on unchanged, and nothing here unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller vouches that the size is not zero.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `System.alloc_zeroed` needs a size that is not zero, which our caller must give.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: The caller vouches for the size, and that the block came from here, and so from
        // `System`, with this layout.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller vouches that the block came from here, and so from `System`, with
        // this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
