//! The reading end of the rings, which merges them in order of time.

use crate::monotonic_ns;
use anyhow::{Context, Result, bail};
use iotracer_common::raw::{
    self, DATA, HEAD, LOST, Loss, MOST_WORDS, POSITION_MASK, Record, TAIL, ring_words,
};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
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
const WRITER_PATIENCE_NS: u64 = 60_000_000_000;
/// Space is handed back to the writers after so many words.
const RELEASE_WORDS: u64 = 1 << 12;

/// How many rings there are, and how large.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// One for each CPU that can ever be online.
    pub rings: usize,
    /// The words of data in each. It is a power of two.
    pub data_words: usize,
    /// What disguises the headers of records.
    pub salt: u64,
}

/// The rings of one or more backends.
#[derive(Debug)]
pub struct Rings {
    rings: Vec<Ring>,
    /// The time of the last record.
    time_ns: u64,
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

// SAFETY: The memory is only used through atomics, or read where the kernel does not write.
unsafe impl Send for Mapping {}
// SAFETY: As above.
unsafe impl Sync for Mapping {}

impl Geometry {
    /// The least and the most bytes of one ring.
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
        Ok(Self { rings: (0..geometry.rings).map(ring).collect(), time_ns: 0 })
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
    pub fn drain(&mut self, mut take: impl FnMut(u64, Record)) -> Result<u64> {
        let until_ns = monotonic_ns();
        let mut queue = BinaryHeap::with_capacity(self.rings.len());
        for (index, ring) in self.rings.iter_mut().enumerate() {
            // A writer that has read the clock but has no place yet must now read it again.
            let head = ring.word(HEAD).fetch_add(POSITION_MASK + 1, Ordering::SeqCst);
            ring.head = head & POSITION_MASK;
            queue.extend(ring.front()?.map(|(_, words)| Reverse((words[1], index))));
        }
        while let Some(Reverse((_, index))) = queue.pop() {
            let limit_ns = queue.peek().map_or(until_ns, |next| next.0.0.min(until_ns));
            let ring = &mut self.rings[index];
            let mut released = ring.tail;
            while let Some((kind, words)) = ring.front()? {
                let (time_ns, length) = (words[1], words.len() as u64);
                if time_ns > limit_ns {
                    queue.extend((time_ns <= until_ns).then_some(Reverse((time_ns, index))));
                    break;
                }
                let Some(record) = Record::parse(kind, &words[2..]) else {
                    bail!("the kernel wrote a record of unknown kind {kind}");
                };
                // The clocks of two CPUs can differ by a few nanoseconds.
                self.time_ns = self.time_ns.max(time_ns);
                take(self.time_ns, record);
                ring.tail = (ring.tail + length) & POSITION_MASK;
                if ring.tail.wrapping_sub(released) >= RELEASE_WORDS {
                    released = ring.release();
                }
            }
            ring.release();
        }
        self.time_ns = self.time_ns.max(until_ns);
        Ok(self.time_ns)
    }
}

impl Ring {
    #[inline]
    fn word(&self, index: usize) -> &AtomicU64 {
        let Mapping { address, words } = *self.mapping;
        // SAFETY: The words are mapped, and `self` keeps them so.
        unsafe { &slice::from_raw_parts(address.as_ptr(), words)[self.start + index] }
    }

    fn release(&self) -> u64 {
        self.word(TAIL).store(self.tail, Ordering::Release);
        self.tail
    }

    /// The kind and the words of the next record.
    #[inline]
    fn front(&self) -> Result<Option<(u8, &[u64])>> {
        if self.tail == self.head {
            return Ok(None);
        }
        let first = self.word(DATA + (self.tail as usize & (self.geometry.data_words - 1)));
        let header =
            || raw::parse_header(first.load(Ordering::Acquire), self.tail, self.geometry.salt);
        let (kind, length) = header().map_or_else(|| wait_for(header), Ok)?;
        // SAFETY: The slack after the data keeps the words inside the mapping. The header says that
        // they are written, and the kernel leaves them alone until the tail has passed them.
        let words = unsafe { slice::from_raw_parts(first.as_ptr(), length.clamp(2, MOST_WORDS)) };
        Ok(Some((kind, words)))
    }
}

#[cold]
fn wait_for<T>(header: impl Fn() -> Option<T>) -> Result<T> {
    let start_ns = monotonic_ns();
    loop {
        if let Some(header) = header() {
            return Ok(header);
        }
        match monotonic_ns() - start_ns {
            ..20_000 => std::hint::spin_loop(),
            WRITER_PATIENCE_NS.. => bail!("the kernel did not finish a record within a minute"),
            _ => thread::sleep(Duration::from_micros(200)),
        }
    }
}
