// SPDX-License-Identifier: GPL-2.0-or-later

//! The kernel, as an eBPF program can reach it.
//!
//! The verifier checks every access, and the kernel turns a load from a bad address into 0. So what
//! is `unsafe` here can make a program fail to load, but cannot harm the machine.

use crate::{probe_read, relocation};
use aya_ebpf::{
    helpers::generated as helpers,
    macros::map,
    maps::{Array, HashMap},
};
use core::{arch::asm, cell::UnsafeCell, ffi::c_void, mem};
use iotracer_common::{
    abi::{
        KERNEL_FRAMES, WatchFlags, WatchKey,
        ring::{DATA, MAX_RECORD_WORDS, STACK_CHUNK_BYTES, STACK_CHUNK_DATA},
    },
    for_each_subprogram,
    hooks::{
        Arguments, AtomicWord, Kernel, Memory, Ptr, State,
        layout::{Constant, Field, Link},
        ring::Ring,
        subprograms::{Subprogram, Words},
        types::{PtRegs, Task},
    },
};

// SAFETY: The state is all `Cell`s, which may be 0.
static STATE: State<Cell> = unsafe { mem::zeroed() };

/// The loader gives this a ring for each CPU.
#[map]
static RINGS: Array<u64> = Array::with_max_entries(1, 0);

/// The loader chooses the sizes of these.
#[map]
static FILES: HashMap<u64, u64> = HashMap::with_max_entries(1, 0);
#[map]
static PROCESSES: HashMap<u64, u64> = HashMap::with_max_entries(1, 0);

/// The running kernel.
///
/// The verifier allows a chain of calls 512 bytes of stack, and before 6.9 counts each frame as at least
/// 32. The deepest chains end in the body of a loop, which so has no room to call a function for a read.
#[derive(Clone, Copy)]
pub struct Bpf<const IN_LOOP: bool = false>;

/// The kernel outside the body of a loop.
pub const BPF: Bpf = Bpf;

/// A word in a map.
#[repr(transparent)]
pub struct Cell(UnsafeCell<u64>);

// SAFETY: It is only accessed whole, by volatile and atomic instructions.
unsafe impl Sync for Cell {}

struct CpuRing(*const Cell);

/// Makes the verifier forget that `value` may be a pointer, on which it allows no arithmetic.
#[inline(always)]
pub fn scalar(mut value: u64) -> u64 {
    // SAFETY: Converting to the machine's own byte order changes nothing.
    unsafe {
        #[cfg(target_endian = "little")]
        asm!("{0} = le64 {0}", inout(reg) value, options(pure, nomem, nostack));
        #[cfg(target_endian = "big")]
        asm!("{0} = be64 {0}", inout(reg) value, options(pure, nomem, nostack));
    }
    value
}

/// What a program at a function or a tracepoint is given.
pub struct Context(pub *mut c_void);

impl Arguments<Bpf> for Context {
    #[inline(always)]
    fn word(&self, index: usize) -> u64 {
        scalar(self.trusted::<()>(index) as u64)
    }

    /// The verifier knows its type.
    #[inline(always)]
    fn trusted<T>(&self, index: usize) -> *const u8 {
        // SAFETY: The verifier checks that there is such an argument.
        unsafe { self.0.cast::<*const u8>().add(index).read_volatile() }
    }

    #[inline(always)]
    fn result(&self) -> Option<u64> {
        let mut result = 0;
        // SAFETY: The helper takes a program's context, and writes one word.
        unsafe { helpers::bpf_get_func_ret(self.0, &raw mut result) };
        Some(scalar(result))
    }
}

impl AtomicWord for Cell {
    #[inline(always)]
    fn load(&self) -> u64 {
        // SAFETY: The word is in a map, and one instruction loads it whole.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    fn store(&self, value: u64) {
        // SAFETY: The word is in an `UnsafeCell`, and one instruction stores it whole.
        unsafe { self.0.get().write_volatile(value) }
    }

    #[inline(always)]
    fn xchg(&self, value: u64) {
        // SAFETY: The instruction changes only this word and the register that is declared.
        unsafe { asm!("{1} = xchg_64({0} + 0, {1})", in(reg) self.0.get(), inout(reg) value => _) }
    }

    #[inline(always)]
    fn cmpxchg(&self, old: u64, new: u64) -> bool {
        let found: u64;
        // SAFETY: The instruction changes only this word and `r0`, which is declared.
        unsafe {
            asm!(
                "r0 = cmpxchg_64({} + 0, r0, {})",
                in(reg) self.0.get(),
                in(reg) new,
                inout("r0") old => found,
            );
        }
        found == old
    }

    #[inline(always)]
    fn atomic_add(&self, amount: u64) {
        // SAFETY: The addition is atomic, and its fetched value goes to a declared register.
        unsafe {
            asm!(
                "{1} = atomic_fetch_add((u64 *)({0} + 0), {1})",
                in(reg) self.0.get(),
                inout(reg) amount => _,
            );
        }
    }
}

impl Ring for CpuRing {
    type Word = Cell;

    #[inline(always)]
    fn control(&self) -> &[Cell; DATA] {
        // SAFETY: A ring begins with these words.
        unsafe { &*self.0.cast() }
    }

    #[inline(always)]
    fn record(&self, position: u64) -> &[Cell; MAX_RECORD_WORDS] {
        // SAFETY: The mask keeps the start inside the data, which is followed by enough slack.
        unsafe {
            &*self.0.add(DATA + (position & BPF.constant(Constant::RingMask)) as usize).cast()
        }
    }

    #[inline(always)]
    fn copy_from_user(&self, position: u64, address: u64) -> bool {
        let start =
            DATA + STACK_CHUNK_DATA + (position & BPF.constant(Constant::RingMask)) as usize;
        let (into, size) = (self.0.wrapping_add(start).cast_mut().cast(), STACK_CHUNK_BYTES as u32);
        // SAFETY: The slack after the data is as long as a chunk, and a bad address only fails.
        unsafe { helpers::bpf_probe_read_user(into, size, address as *const c_void) == 0 }
    }
}

fn table(key: WatchKey) -> &'static HashMap<u64, u64> {
    if key.is_process() { &PROCESSES } else { &FILES }
}

type Step = extern "C" fn(u64, *mut Words) -> u64;

/// Declares a global function for each subprogram, and a callback that runs it as the body of a loop.
macro_rules! subprograms {
    ($($name:ident)*) => {
        $(
            /// The verifier wants to see that the pointer is checked.
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $name(words: *mut Words) -> u64 {
                // SAFETY: It is only called with a `&mut Words`.
                let Some(words) = (unsafe { words.as_mut() }) else { return 0 };
                Subprogram::$name.run(Bpf::<{ Subprogram::$name.is_loop() }>, words)
            }
        )*

        #[inline(always)]
        fn call(subprogram: Subprogram, words: *mut Words) -> u64 {
            match subprogram { $(Subprogram::$name => $name(words),)* }
        }

        #[inline(always)]
        fn step(subprogram: Subprogram) -> Step {
            match subprogram {$(
                Subprogram::$name => {
                    extern "C" fn step(_index: u64, words: *mut Words) -> u64 {
                        u64::from(scalar($name(words)) == 0)
                    }
                    step
                }
            )*}
        }
    };
}

for_each_subprogram!(subprograms);

impl<const IN_LOOP: bool> Memory for Bpf<IN_LOOP> {
    type Trusted<T> = *const u8;

    #[inline(always)]
    fn constant(self, constant: Constant) -> u64 {
        relocation::number(constant as usize)
    }

    #[inline(always)]
    fn address<T>(self, trusted: *const u8) -> Ptr<T> {
        Ptr::new(scalar(trusted as u64))
    }

    #[inline(always)]
    fn load_word<T>(self, trusted: *const u8, field: Field<T, u64>) -> u64 {
        let word = relocation::load(trusted, field.offset() as usize, field.bytes());
        if field.bytes() == 8 { scalar(word) } else { word }
    }

    #[inline(always)]
    fn follow<T, U>(self, trusted: *const u8, link: Link<T, U>) -> Option<*const u8> {
        let next = relocation::load(trusted, link.offset() as usize, 8) as *const u8;
        Some(next).filter(|next| !next.is_null())
    }

    #[inline(always)]
    fn probe_read(self, address: u64, bytes: u8) -> u64 {
        if IN_LOOP { probe_read::inlined(address, bytes) } else { probe_read::read(address, bytes) }
    }

    #[inline(always)]
    fn current(self) -> Self::Trusted<Task> {
        // SAFETY: The helper takes no argument, and there is always a running task.
        unsafe { helpers::bpf_get_current_task_btf() }.cast()
    }

    #[inline(always)]
    fn now(self) -> u64 {
        // SAFETY: The helper only reads a clock, in a way that any context allows.
        unsafe { helpers::bpf_ktime_get_ns() }
    }
}

impl<const IN_LOOP: bool> Kernel for Bpf<IN_LOOP> {
    type Word = Cell;

    #[inline(always)]
    fn cgroup(self) -> u64 {
        // SAFETY: The helper takes no argument, and takes the RCU lock itself.
        unsafe { helpers::bpf_get_current_cgroup_id() }
    }

    #[inline(always)]
    fn ancestor_cgroup(self, level: u32) -> u64 {
        // SAFETY: The helper takes any level.
        unsafe { helpers::bpf_get_current_ancestor_cgroup_id(level as i32) }
    }

    #[inline(always)]
    fn user_registers(self) -> Ptr<PtRegs> {
        // SAFETY: The helper takes a task that the verifier knows, and only adds to its stack's address.
        let registers = unsafe { helpers::bpf_task_pt_regs(self.current().cast_mut().cast()) };
        Ptr::new(scalar(registers as u64))
    }

    #[inline(always)]
    fn kernel_stack(self, task: *const u8, frames: &mut [u64; KERNEL_FRAMES]) {
        let (into, size) = (frames.as_mut_ptr().cast(), size_of_val(frames) as u32);
        // SAFETY: The helper writes so many bytes, and the verifier checks that this is a task.
        unsafe { helpers::bpf_get_task_stack(task.cast_mut().cast(), into, size, 0) };
    }

    #[inline(always)]
    fn call(self, subprogram: Subprogram, words: &mut Words) -> u64 {
        // The compiler may know the result's range, which the verifier does not.
        scalar(call(subprogram, words))
    }

    #[inline(always)]
    fn call_loop(self, subprogram: Subprogram, limit: u32, words: &mut Words) {
        let step = step(subprogram) as *mut c_void;
        // SAFETY: The helper calls the step with `words`, and only before it returns.
        unsafe { helpers::bpf_loop(limit, step, words.as_mut_ptr().cast(), 0) };
    }

    #[inline(always)]
    fn state(&self) -> &State<Cell> {
        &STATE
    }

    #[inline(always)]
    fn ring(&self) -> Option<impl Ring<Word = Cell>> {
        // SAFETY: A program runs with migration disabled, which is all that the helper needs.
        let cpu = unsafe { helpers::bpf_get_smp_processor_id() };
        RINGS.get_ptr(cpu).map(|words| CpuRing(words.cast()))
    }

    #[inline(always)]
    fn watch_flags(self, key: impl Into<WatchKey>) -> WatchFlags {
        let key = key.into();
        // SAFETY: The pointer is to a value in the map, whose memory outlives the program's run.
        let flags = table(key).get_ptr(key.0).map_or(0, |flags| unsafe { flags.read_volatile() });
        WatchFlags::from_bits(flags)
    }

    #[inline(always)]
    fn set_watch_flags(self, key: impl Into<WatchKey>, flags: WatchFlags) -> bool {
        let key = key.into();
        if !flags.is_empty() {
            return table(key).insert(key.0, flags.bits(), 0).is_ok();
        }
        let _ = table(key).remove(key.0);
        true
    }
}
