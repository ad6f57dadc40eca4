// SPDX-License-Identifier: GPL-2.0-or-later

//! The kernel and one recording's memory, as [`crate::common::hooks`] wants them.

use super::{glue, monotonic_ns};
use crate::{
    common::{
        abi::{
            KERNEL_FRAMES, Options, WatchFlags, WatchKey,
            ring::{DATA, MAX_RECORD_WORDS, STACK_CHUNK_BYTES, STACK_CHUNK_DATA, ring_words},
        },
        hooks::{
            AtomicWord, Kernel, Memory, Ptr, State,
            layout::{Constant, Field, Layout, Link},
            ring::Ring,
            set::Set,
            subprograms::{Subprogram, Words},
            types::{PtRegs, Task},
        },
        tree::limits::{RECORDED_FILES, RECORDED_PROCESSES, WATCHES},
    },
    sys::table::Table,
};
use core::{
    marker::PhantomData,
    ptr::NonNull,
    sync::atomic::{
        AtomicU64,
        Ordering::{Relaxed, SeqCst},
        compiler_fence, fence,
    },
};
use kernel::{cpu::CpuId, error::to_result, mm::virt::VmaNew, prelude::*, sync::Arc};

const LAYOUT: Layout = Layout::compiled(&include!(env!("IOTRACER_LAYOUT")));

/// How many rings there are, and how large.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub(crate) rings: usize,
    /// A power of two.
    pub(crate) data_words: usize,
    pub(crate) salt: u64,
}

/// What the hooks of one recording use.
///
/// # Invariants
///
/// `rings` is from `iotracer_shared_new` and has `geometry.bytes()` bytes. Each ring takes
/// `ring_words` words, and `ring_mask` is less than the words of its data.
pub(crate) struct Capture {
    options: Options,
    user_dentry: u64,
    rings: NonNull<Cell>,
    geometry: Geometry,
    ring_words: usize,
    ring_mask: usize,
    zeroed: VBox<Zeroed>,
    files: Table<WatchFlags>,
}

struct Zeroed {
    state: State<Cell>,
    /// The keys of the followed processes, doubled. Every call asks, so it has no lock.
    processes: Set<Cell, 8, { RECORDED_PROCESSES / 4 }>,
}

/// A word that CPUs, and perhaps user space, share.
///
/// No C code touches it, and its other user has Rust's memory model, so it is Rust's own atomic.
/// The kernel crate's would make a call into C of each access.
#[repr(transparent)]
pub(crate) struct Cell(AtomicU64);

/// A structure that a hook was given, or one that such a structure holds.
///
/// # Invariants
///
/// The address is that of the structure that `T` stands for, which is in use during `'a`.
pub(crate) struct Trusted<'a, T>(usize, PhantomData<(&'a (), *const T)>);

/// The kernel's memory, as a hook that runs during `'a` can read it. Its settings are all 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct KernelMemory<'a>(PhantomData<&'a ()>);

struct CpuRing<'a> {
    first: NonNull<Cell>,
    mask: usize,
    _capture: PhantomData<&'a Capture>,
}

impl Geometry {
    pub(crate) fn bytes(&self) -> usize {
        self.rings.saturating_mul(ring_words(self.data_words) * 8)
    }
}

impl<T> Trusted<'_, T> {
    /// # Safety
    ///
    /// The invariant must hold.
    pub(super) unsafe fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }
}

impl<T> Clone for Trusted<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Trusted<'_, T> {}

impl Capture {
    pub(crate) fn new(options: Options, geometry: Geometry) -> Result<Arc<Self>> {
        let ring_mask = geometry.data_words.checked_sub(1).ok_or(EINVAL)?;
        let user_dentry = glue::iotracer_user_dentry();
        // A recorded path has up to five keys.
        let max_files =
            if options.contains(Options::ANY_FILE) { RECORDED_FILES } else { 4 * WATCHES };
        let files = Table::new(2 * max_files)?;
        let zeroed = VBox::<Zeroed>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
        // SAFETY: `Zeroed` is all `Cell`s, which may be 0.
        let zeroed = unsafe { zeroed.assume_init() };
        // SAFETY: It takes any size.
        let rings = unsafe { glue::iotracer_shared_new(geometry.bytes()) };
        let rings = NonNull::new(rings.cast()).ok_or(ENOMEM)?;
        let ring_words = ring_words(geometry.data_words);
        Ok(Arc::new(
            Self { options, user_dentry, rings, geometry, ring_words, ring_mask, zeroed, files },
            GFP_KERNEL,
        )?)
    }

    /// Maps the rings. The mapping has references of its own to their pages.
    pub(crate) fn map(&self, area: &VmaNew) -> Result {
        // SAFETY: The memory is of the kind that this takes, and it checks the area's size.
        to_result(unsafe { glue::iotracer_shared_map(self.rings.as_ptr().cast(), area.as_ptr()) })
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        // SAFETY: The memory is that of the invariant, and nothing borrows it.
        unsafe { glue::iotracer_shared_free(self.rings.as_ptr().cast()) };
    }
}

// SAFETY: The rings belong to no thread, and any may free them.
unsafe impl Send for Capture {}
// SAFETY: The rings are only used through atomics, and the other fields are `Sync`.
unsafe impl Sync for Capture {}

/// Gives the result of an atomic change the order of the kernel's own: nothing that follows passes
/// it. On x86 the instruction itself does that.
#[inline(always)]
fn fully_ordered<T>(result: T) -> T {
    if cfg!(target_arch = "x86_64") {
        compiler_fence(SeqCst)
    } else {
        fence(SeqCst)
    }
    result
}

impl AtomicWord for Cell {
    #[inline(always)]
    fn load(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    fn store(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    fn xchg(&self, value: u64) {
        fully_ordered(self.0.swap(value, SeqCst));
    }

    #[inline(always)]
    fn cmpxchg(&self, old: u64, new: u64) -> bool {
        fully_ordered(self.0.compare_exchange(old, new, SeqCst, Relaxed).is_ok())
    }

    #[inline(always)]
    fn atomic_add(&self, amount: u64) {
        fully_ordered(self.0.fetch_add(amount, SeqCst));
    }
}

impl Ring for CpuRing<'_> {
    type Word = Cell;

    #[inline(always)]
    fn control(&self) -> &[Cell; DATA] {
        // SAFETY: A ring begins with these words, and lives as long as its `Capture`.
        unsafe { self.first.cast().as_ref() }
    }

    #[inline(always)]
    fn record(&self, position: u64) -> &[Cell; MAX_RECORD_WORDS] {
        // SAFETY: The mask keeps the start inside the data, which is followed by enough slack.
        unsafe { self.first.add(DATA).add(position as usize & self.mask).cast().as_ref() }
    }

    #[inline(always)]
    fn copy_from_user(&self, position: u64, address: u64) -> bool {
        // SAFETY: The mask keeps the chunk's start inside the data, and the slack after that is as
        // long as a chunk. Nothing borrows a ring as other than atomics, and a bad address only fails.
        unsafe {
            let data = self.first.add(DATA + STACK_CHUNK_DATA).add(position as usize & self.mask);
            glue::iotracer_peek_user(
                data.as_ptr().cast(),
                address as usize,
                STACK_CHUNK_BYTES as usize,
            )
        }
    }
}

impl<'a> Memory for KernelMemory<'a> {
    type Trusted<T> = Trusted<'a, T>;

    #[inline(always)]
    fn constant(self, constant: Constant) -> u64 {
        match constant {
            Constant::USER_DENTRY => glue::iotracer_user_dentry(),
            _ => LAYOUT.0[constant as usize],
        }
    }

    #[inline(always)]
    fn address<T>(self, trusted: Trusted<'a, T>) -> Ptr<T> {
        Ptr::new(trusted.0 as u64)
    }

    #[inline(always)]
    fn load_word<T>(self, trusted: Trusted<'a, T>, field: Field<T, u64>) -> u64 {
        let place = trusted.0.wrapping_add(self.offset(field) as usize);
        // SAFETY: The structure is in use, and `Layout::compiled` has checked that it has so many bytes
        // at that offset. Others may be writing them, so this is C's `READ_ONCE`.
        unsafe {
            match field.bytes() {
                1 => (place as *const u8).read_volatile().into(),
                2 => (place as *const u16).read_volatile().into(),
                4 => (place as *const u32).read_volatile().into(),
                // A task's name, for one, need not be aligned.
                _ => (place as *const Unaligned).read_volatile().0,
            }
        }
    }

    #[inline(always)]
    fn follow<T, U>(self, trusted: Trusted<'a, T>, link: Link<T, U>) -> Option<Trusted<'a, U>> {
        let place = trusted.0.wrapping_add(self.offset(link) as usize);
        // SAFETY: The structure is in use and has a pointer there. What a `Link` points to stays in
        // use as long as the structure does.
        unsafe {
            let next = (place as *const usize).read_volatile();
            (next != 0).then(|| Trusted::at(next))
        }
    }

    #[inline]
    fn probe_read(self, address: u64, bytes: u8) -> u64 {
        let (mut word, bytes) = ([0; 8], usize::from(bytes).min(8));
        let start = if cfg!(target_endian = "big") { 8 - bytes } else { 0 };
        // SAFETY: There is room for so many bytes, and a bad address only makes it fail.
        let read = unsafe {
            glue::iotracer_peek(word[start..].as_mut_ptr().cast(), address as usize, bytes)
        };
        if read { u64::from_ne_bytes(word) } else { 0 }
    }

    #[inline(always)]
    fn current(self) -> Trusted<'a, Task> {
        // SAFETY: The running task is in use until the hook, which cannot pass this on, is over.
        unsafe { Trusted::at(kernel::task::Task::current_raw() as usize) }
    }

    #[inline(always)]
    fn now(self) -> u64 {
        monotonic_ns()
    }
}

impl<'a> Memory for &'a Capture {
    type Trusted<T> = Trusted<'a, T>;

    #[inline(always)]
    fn constant(self, constant: Constant) -> u64 {
        match constant {
            Constant::Options => self.options.bits(),
            Constant::RingMask => self.ring_mask as u64,
            Constant::Salt => self.geometry.salt,
            Constant::USER_DENTRY => self.user_dentry,
            _ => KernelMemory::default().constant(constant),
        }
    }

    #[inline(always)]
    fn address<T>(self, trusted: Trusted<'a, T>) -> Ptr<T> {
        KernelMemory::default().address(trusted)
    }

    #[inline(always)]
    fn load_word<T>(self, trusted: Trusted<'a, T>, field: Field<T, u64>) -> u64 {
        KernelMemory::default().load_word(trusted, field)
    }

    #[inline(always)]
    fn follow<T, U>(self, trusted: Trusted<'a, T>, link: Link<T, U>) -> Option<Trusted<'a, U>> {
        KernelMemory::default().follow(trusted, link)
    }

    #[inline(always)]
    fn probe_read(self, address: u64, bytes: u8) -> u64 {
        KernelMemory::default().probe_read(address, bytes)
    }

    #[inline(always)]
    fn current(self) -> Trusted<'a, Task> {
        KernelMemory::default().current()
    }

    #[inline(always)]
    fn now(self) -> u64 {
        KernelMemory::default().now()
    }
}

impl Kernel for &Capture {
    type Word = Cell;

    #[inline(always)]
    fn cgroup(self) -> u64 {
        glue::iotracer_cgroup()
    }

    #[inline(always)]
    fn ancestor_cgroup(self, level: u32) -> u64 {
        glue::iotracer_ancestor_cgroup(level)
    }

    #[inline(always)]
    fn user_registers(self) -> Ptr<PtRegs> {
        Ptr::new(glue::iotracer_user_registers())
    }

    #[inline(always)]
    fn kernel_stack(self, task: Self::Trusted<Task>, frames: &mut [u64; KERNEL_FRAMES]) {
        let (task, frames) = (task.0 as *mut _, frames.as_mut_ptr().cast());
        // SAFETY: The task is in use, and there is room for so many words: the kernel has 64 bits.
        unsafe { glue::iotracer_kernel_stack(task, frames, KERNEL_FRAMES as c_uint) };
    }

    #[inline(never)]
    fn call(self, subprogram: Subprogram, words: &mut Words) -> u64 {
        subprogram.run(self, words)
    }

    #[inline(always)]
    fn call_loop(self, subprogram: Subprogram, limit: u32, words: &mut Words) {
        let _ended_early = (0..limit).any(|_| self.call(subprogram, words) == 0);
    }

    #[inline(always)]
    fn state(&self) -> &State<Cell> {
        &self.zeroed.state
    }

    /// A hook that moves to another CPU goes on with this ring, which is safe.
    #[inline(always)]
    fn ring(&self) -> Option<impl Ring<Word = Cell>> {
        let cpu =
            Some(CpuId::current().as_u32() as usize).filter(|&cpu| cpu < self.geometry.rings)?;
        // SAFETY: By the invariant there is a ring for that CPU.
        let first = unsafe { self.rings.add(cpu.wrapping_mul(self.ring_words)) };
        Some(CpuRing { first, mask: self.ring_mask, _capture: PhantomData::<&Capture> })
    }

    #[inline]
    fn watch_flags(self, key: impl Into<WatchKey>) -> WatchFlags {
        let key = key.into();
        if key.is_process() {
            return WatchFlags::WATCHED.when(self.zeroed.processes.contains(key.0 << 1));
        }
        let mut flags = WatchFlags::EMPTY;
        self.files.for_each(key.0, |found| flags = *found);
        flags
    }

    fn set_watch_flags(self, key: impl Into<WatchKey>, flags: WatchFlags) -> bool {
        let key @ WatchKey(word) = key.into();
        if key.is_process() {
            let processes = &self.zeroed.processes;
            if flags.is_empty() {
                processes.take(word << 1);
            }
            return flags.is_empty() || processes.insert(word << 1);
        }
        let mut found = false;
        self.files.visit(word, |entry| {
            (found, *entry) = (true, Some(flags).filter(|flags| !flags.is_empty()));
        });
        found || flags.is_empty() || (word != 0 && self.files.insert(word, flags).is_ok())
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned(u64);
