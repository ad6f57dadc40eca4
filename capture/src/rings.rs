//! The reading end of the rings, which merges them in order of time.

use crate::monotonic_ns;
use anyhow::{Context, Result, anyhow, bail};
use iotracer_common::abi::{
    PidTgid, Record,
    ring::{
        DATA, HEAD, LOST, Loss, POSITION_MASK, STACK_CHUNK, STACK_CHUNK_WORDS, TAIL, parse_header,
        ring_words,
    },
};
use iotracer_correlate::{Clock, Reorder};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use std::{
    fs,
    hash::{BuildHasher, RandomState},
    os::fd::BorrowedFd,
    ptr::NonNull,
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

/// How long to wait for a writer that was preempted in the middle of a record.
const WRITER_TIMEOUT_NS: u64 = 60_000_000_000;
/// Space is handed back to the writers after so many words.
const RELEASE_WORDS: u64 = 1 << 12;

/// How many rings there are, and how large.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// One for each CPU that can ever be online.
    pub rings: usize,
    /// The words of data in each. It is a power of two.
    pub data_words: usize,
    /// What the headers of records are salted with.
    pub salt: u64,
}

/// The rings of one or more backends.
#[derive(Debug)]
pub struct Rings {
    rings: Vec<Ring>,
    reorder: Reorder,
}

/// What a ring holds.
#[derive(Clone, Copy, Debug)]
pub enum Entry<'a> {
    /// A record.
    Record(Record),
    /// A part of the stack that goes with a thread's last `UserRegisters`.
    StackChunk {
        /// The thread.
        thread: PidTgid,
        /// Where in its memory.
        address: u64,
        /// What is there.
        words: &'a [u64],
    },
}

#[derive(Debug)]
struct Ring {
    mapping: Arc<Mapping>,
    /// The index of its first word in the mapping.
    start: usize,
    geometry: Geometry,
    tail: u64,
    /// How far it is being read.
    head: u64,
}

/// # Invariants
///
/// `words` words are mapped at `address` until this is dropped.
#[derive(Debug)]
struct Mapping {
    address: NonNull<AtomicU64>,
    words: usize,
}

// SAFETY: A mapping belongs to the process, so any thread may use and unmap it.
unsafe impl Send for Mapping {}
// SAFETY: The memory is only used through atomics, or read where nobody writes.
unsafe impl Sync for Mapping {}

impl Geometry {
    /// The minimum and maximum bytes of one ring.
    pub const RING_BYTES: [u64; 2] = [64 << 10, 256 << 20];

    /// Rings of at most `total_bytes` together, as far as [`Self::RING_BYTES`] allows; or by default
    /// of 16 MiB each, and less where that would be over 256 MiB in all.
    pub fn new(total_bytes: Option<u64>) -> Result<Self> {
        let possible = fs::read_to_string("/sys/devices/system/cpu/possible")
            .context("cannot count the CPUs; is /sys mounted?")?;
        let last = possible.trim().rsplit(['-', ',']).next().and_then(|n| n.parse::<u64>().ok());
        let rings = last.context("cannot count the CPUs")? + 1;
        let bytes = match total_bytes {
            Some(total) => (total / rings).clamp(Self::RING_BYTES[0], Self::RING_BYTES[1]),
            None => ((256 << 20) / rings).clamp(1 << 20, 16 << 20),
        };
        let salt = RandomState::new().hash_one(()) | 1 << 47;
        Ok(Self { rings: rings as usize, data_words: 1 << (bytes / 8).ilog2(), salt })
    }

    /// The bytes of one ring, with its control words.
    pub fn ring_bytes(&self) -> usize {
        ring_words(self.data_words) * 8
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: This is the mapping of the invariant, and nothing borrows it any more.
        let _ = unsafe { munmap(self.address.cast(), self.words * 8) };
    }
}

impl Rings {
    /// Maps the rings that lie one after another in `file`.
    pub fn map(file: BorrowedFd<'_>, geometry: Geometry) -> Result<Self> {
        let stride = ring_words(geometry.data_words);
        let words = stride * geometry.rings;
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: The kernel chooses the address, so nothing is replaced.
        let address = unsafe {
            mmap(None, (words * 8).try_into()?, protection, MapFlags::MAP_SHARED, file, 0)
        }
        .context("cannot map the kernel's buffers")?;
        let mapping = Arc::new(Mapping { address: address.cast(), words });
        let ring = |index| Ring {
            mapping: mapping.clone(),
            start: index * stride,
            geometry,
            tail: 0,
            head: 0,
        };
        Ok(Self { rings: (0..geometry.rings).map(ring).collect(), reorder: Reorder::default() })
    }

    /// Reads `other` too.
    pub fn join(&mut self, other: Self) {
        self.rings.extend(other.rings);
    }

    /// How often a hook has met with `loss`.
    pub fn lost(&self, loss: Loss) -> u64 {
        let count = |ring: &Ring| ring.word(LOST + loss as usize).load(Ordering::Relaxed);
        self.rings.iter().map(count).sum()
    }

    /// Passes every record so far to `take`, with its time, in order. Returns a time that no later
    /// record is from before.
    #[inline]
    pub fn consume(&mut self, mut take: impl FnMut(u64, Record)) -> Result<u64> {
        self.consume_words(
            #[inline(always)]
            |time_ns, kind, words| {
                Record::parse(
                    kind,
                    words,
                    #[inline(always)]
                    |record| take(time_ns, record),
                )
            },
        )
    }

    /// Like [`Rings::consume`], where the hooks copy user-space stacks too.
    pub fn consume_with_stacks(&mut self, mut take: impl FnMut(u64, Entry<'_>)) -> Result<u64> {
        self.consume_words(|time_ns, kind, words| match (kind, words) {
            (STACK_CHUNK, [_, 0, ..]) => Some(()),
            (STACK_CHUNK, &[thread, address, ref words @ ..]) => {
                take(time_ns, Entry::StackChunk { thread: PidTgid(thread), address, words });
                Some(())
            }
            _ => Record::parse(kind, words, |record| take(time_ns, Entry::Record(record))),
        })
    }

    /// `take` gets a record's time, its kind and its other words, and fails if they are no record.
    #[inline]
    pub(crate) fn consume_words(
        &mut self,
        mut take: impl FnMut(u64, u8, &[u64]) -> Option<()>,
    ) -> Result<u64> {
        let until_ns = monotonic_ns();
        for ring in &mut self.rings {
            // A writer that has read the clock but has no place yet must now read it again.
            let head = ring.word(HEAD).fetch_add(POSITION_MASK + 1, Ordering::SeqCst);
            ring.head = head & POSITION_MASK;
        }
        self.reorder.merge(
            &mut self.rings,
            until_ns,
            #[inline(always)]
            |ring, limit_ns, clock| ring.read(limit_ns, clock, &mut take),
        )
    }
}

impl Ring {
    #[inline]
    fn address(&self, index: usize) -> NonNull<AtomicU64> {
        assert!(self.start + index < self.mapping.words);
        // SAFETY: That is inside the mapping.
        unsafe { self.mapping.address.add(self.start + index) }
    }

    #[inline]
    fn word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: The word is mapped, and `self` keeps it so.
        unsafe { self.address(index).as_ref() }
    }

    /// Passes on the records up to `limit_ns`, and returns the time of the next one.
    #[inline(always)]
    fn read(
        &mut self,
        limit_ns: u64,
        clock: &mut Clock,
        take: &mut impl FnMut(u64, u8, &[u64]) -> Option<()>,
    ) -> Result<Option<u64>> {
        let (mask, salt) = (self.geometry.data_words - 1, self.geometry.salt);
        let (mut tail, mut next_ns) = (self.tail, None);
        let end = tail + (self.head.wrapping_sub(tail) & POSITION_MASK);
        // In a variable, the clock can stay in a register.
        let (data, mut own_clock) = (self.address(DATA), *clock);
        while tail < end && next_ns.is_none() {
            let pause = end.min(tail + RELEASE_WORDS);
            while tail < pause {
                // SAFETY: The mask keeps the word inside the ring's data.
                let first = unsafe { data.add(tail as usize & mask) };
                // SAFETY: The word is mapped.
                let word = unsafe { first.as_ref() };
                let (kind, length) = match parse_header(word.load(Ordering::Acquire), tail, salt) {
                    Some(header) => header,
                    None => wait_for_header(word, tail, salt)?,
                };
                // SAFETY: The slack after the data keeps the words inside the mapping. The header
                // says that those of the record are written, and the kernel leaves them alone until
                // the tail has passed them.
                let words = (2..=STACK_CHUNK_WORDS).contains(&length).then(|| unsafe {
                    slice::from_raw_parts(first.cast::<u64>().as_ptr(), length)
                });
                let Some([_, time_ns, fields @ ..]) = words else { return Err(unknown(kind)) };
                if *time_ns > limit_ns {
                    next_ns = Some(*time_ns);
                    break;
                }
                let time_ns = own_clock.advance(*time_ns);
                tail += length as u64;
                take(time_ns, kind, fields).ok_or_else(|| unknown(kind))?;
            }
            self.tail = tail & POSITION_MASK;
            self.word(TAIL).store(self.tail, Ordering::Release);
        }
        *clock = own_clock;
        Ok(next_ns)
    }
}

#[cold]
fn unknown(kind: u8) -> anyhow::Error {
    anyhow!("the kernel wrote a record of unknown kind {kind}")
}

#[cold]
#[inline(never)]
fn wait_for_header(word: &AtomicU64, position: u64, salt: u64) -> Result<(u8, usize)> {
    let start_ns = monotonic_ns();
    loop {
        if let Some(header) = parse_header(word.load(Ordering::Acquire), position, salt) {
            return Ok(header);
        }
        match monotonic_ns() - start_ns {
            ..20_000 => std::hint::spin_loop(),
            WRITER_TIMEOUT_NS.. => bail!("the kernel did not finish a record within a minute"),
            _ => thread::sleep(Duration::from_micros(200)),
        }
    }
}
