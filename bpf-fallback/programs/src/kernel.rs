// SPDX-License-Identifier: GPL-2.0-or-later

//! The kernel, as an eBPF program can reach it.
//!
//! The verifier checks every access, and the kernel turns a load from a bad address into 0. So what
//! is `unsafe` here can make a program fail to load, but cannot harm the machine.

use aya_ebpf::{
    EbpfContext,
    helpers::generated as helpers,
    macros::map,
    maps::{Array, HashMap},
};
use core::{arch::asm, cell::UnsafeCell, ffi::c_void, mem};
use iotracer_common::{
    abi::records::{DATA, MOST_WORDS},
    hooks::{
        Kernel, State, Word,
        facts::{Fact, Facts, Field, Link, Number, types},
        jobs::{Job, Words},
        ring::Ring,
    },
};

/// The loader fills this in. The verifier then knows its values, so that `pointer + offset` is an
/// access to a known field.
#[unsafe(no_mangle)]
static FACTS: Facts = Facts::UNKNOWN;

// SAFETY: It is all `Cell`s, which may be 0.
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
#[derive(Clone, Copy)]
pub struct Bpf;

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

/// An argument of the function or tracepoint, as the pointer that the verifier knows it to be.
#[inline(always)]
pub fn held(context: &impl EbpfContext, index: usize) -> *const u8 {
    // SAFETY: The verifier checks that there is such an argument.
    unsafe { context.as_ptr().cast::<*const u8>().add(index).read_volatile() }
}

/// An argument as a number. The high bits of a narrow one are undefined.
#[inline(always)]
pub fn argument(context: &impl EbpfContext, index: usize) -> u64 {
    scalar(held(context, index) as u64)
}

impl Word for Cell {
    #[inline(always)]
    fn get(&self) -> u64 {
        // SAFETY: The word is valid.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    fn set(&self, value: u64) {
        // SAFETY: The word is valid.
        unsafe { self.0.get().write_volatile(value) }
    }

    #[inline(always)]
    fn publish(&self, value: u64) {
        // SAFETY: The word is valid.
        unsafe { asm!("{1} = xchg_64({0} + 0, {1})", in(reg) self.0.get(), inout(reg) value => _) }
    }

    #[inline(always)]
    fn replace(&self, old: u64, new: u64) -> bool {
        let found: u64;
        // SAFETY: The word is valid.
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
    fn add(&self, amount: u64) {
        // SAFETY: The word is valid.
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
    fn record(&self, position: u64) -> &[Cell; MOST_WORDS] {
        // SAFETY: The mask keeps the start inside the data, which is followed by enough slack.
        unsafe { &*self.0.add(DATA + (position & Bpf.fact(Fact::RingMask)) as usize).cast() }
    }
}

fn table(key: u64) -> &'static HashMap<u64, u64> {
    if key & 1 == 0 { &FILES } else { &PROCESSES }
}

type Step = extern "C" fn(u64, *mut Words) -> u64;

/// Declares a global function for each job, and a callback that runs it as the body of a loop.
macro_rules! jobs {
    ($($function:ident = $job:ident),*) => {
        $(
            /// The verifier wants to see that the pointer is checked.
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $function(words: *mut Words) -> u64 {
                // SAFETY: It is only called with a `&mut Words`.
                unsafe { words.as_mut() }.map_or(0, |words| Job::$job.run(Bpf, words))
            }
        )*

        #[inline(always)]
        fn perform(job: Job, words: *mut Words) -> u64 {
            match job { $(Job::$job => $function(words),)* }
        }

        #[inline(always)]
        fn step(job: Job) -> Step {
            match job {$(
                Job::$job => {
                    extern "C" fn step(_index: u64, words: *mut Words) -> u64 {
                        u64::from(scalar($function(words)) == 0)
                    }
                    step
                }
            )*}
        }
    };
}

jobs!(
    decide = Decide,
    announce = Announce,
    add_device = AddDevice,
    climb = Climb,
    examine_page = ExaminePage,
    end_of_entry = EndOfEntry,
    write_name = WriteName,
    next_piece = NextPiece,
    announce_view = AnnounceView,
    find_path = FindPath,
    survey = Survey,
    strip_name = StripName,
    last_name = LastName
);

impl Kernel for Bpf {
    type Word = Cell;
    type Held<T> = *const u8;

    #[inline(always)]
    fn fact(self, fact: Fact) -> u64 {
        // SAFETY: It is a valid reference. Only the compiler must not take it for its first value.
        unsafe { (&raw const FACTS.0[fact as usize]).read_volatile() }
    }

    #[inline(always)]
    fn address<T>(self, held: *const u8) -> u64 {
        scalar(held as u64)
    }

    #[inline(always)]
    fn number<T>(self, held: *const u8, field: Number<T>) -> u64 {
        let place = held.wrapping_add(self.fact(field.offset()) as usize);
        // SAFETY: The verifier checks that the structure has a field there.
        unsafe {
            match field.bytes() {
                1 => place.read_volatile().into(),
                2 => place.cast::<u16>().read_volatile().into(),
                4 => place.cast::<u32>().read_volatile().into(),
                _ => scalar(place.cast::<u64>().read_volatile()),
            }
        }
    }

    #[inline(always)]
    fn follow<T, U>(self, held: *const u8, link: Link<T, U>) -> Option<*const u8> {
        let place = held.wrapping_add(self.fact(link.offset()) as usize);
        // SAFETY: The verifier checks that the structure has a pointer there.
        Some(unsafe { place.cast::<*const u8>().read_volatile() }).filter(|next| !next.is_null())
    }

    #[inline(always)]
    fn peek(self, address: u64, bytes: u8) -> u64 {
        #[inline(always)]
        fn read<T: Into<u64>>(address: u64) -> u64 {
            let mut value = mem::MaybeUninit::<T>::uninit();
            let (into, size) = (value.as_mut_ptr().cast(), size_of::<T>() as u32);
            // SAFETY: The helper fills all of `value`, with zeroes if the address is bad.
            unsafe {
                helpers::bpf_probe_read_kernel(into, size, address as *const c_void);
                value.assume_init().into()
            }
        }
        match bytes {
            1 => read::<u8>(address),
            2 => read::<u16>(address),
            4 => read::<u32>(address),
            _ => read::<u64>(address),
        }
    }

    #[inline(always)]
    fn task(self) -> Self::Held<types::Task> {
        // SAFETY: It has no preconditions.
        unsafe { helpers::bpf_get_current_task_btf() }.cast()
    }

    #[inline(always)]
    fn cgroup(self) -> u64 {
        // SAFETY: It has no preconditions.
        unsafe { helpers::bpf_get_current_cgroup_id() }
    }

    #[inline(always)]
    fn now(self) -> u64 {
        // SAFETY: It has no preconditions.
        unsafe { helpers::bpf_ktime_get_ns() }
    }

    #[inline(always)]
    fn perform(self, job: Job, words: &mut Words) -> u64 {
        // The compiler may know the result's range, which the verifier does not.
        scalar(perform(job, words))
    }

    #[inline(always)]
    fn repeat(self, job: Job, limit: u32, words: &mut Words) {
        // SAFETY: The helper calls the step with `words`, and only before it returns.
        unsafe { helpers::bpf_loop(limit, step(job) as *mut c_void, words.as_mut_ptr().cast(), 0) };
    }

    #[inline(always)]
    fn state(&self) -> &State<Cell> {
        &STATE
    }

    #[inline(always)]
    fn ring(&self) -> Option<impl Ring<Word = Cell>> {
        // SAFETY: It has no preconditions.
        let cpu = unsafe { helpers::bpf_get_smp_processor_id() };
        RINGS.get_ptr(cpu).map(|words| CpuRing(words.cast()))
    }

    #[inline(always)]
    fn roles(self, key: u64) -> u64 {
        // SAFETY: The pointer is to a value in the map.
        table(key).get_ptr(key).map_or(0, |roles| unsafe { roles.read_volatile() })
    }

    #[inline(always)]
    fn set_roles(self, key: u64, roles: u64) -> bool {
        if roles != 0 {
            return table(key).insert(key, roles, 0).is_ok();
        }
        let _ = table(key).remove(key);
        true
    }
}
