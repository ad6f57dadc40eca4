//! The miss ratio that an LRU cache of each size would have had.
//!
//! A use of a page hits in every cache that is at least as large as the page's depth in the [`lru`]
//! list, so one pass gives the whole curve. It is exact while that list holds all pages. Beyond that
//! only the pages whose hash is below a threshold are followed, and each stands for several, as in
//! SHARDS (Waldspurger et al., FAST 2015).

mod lru;

use iotracer_display::{
    table::Table,
    units::{bytes, count, percent},
};
use iotracer_trace::{Flags, Op, View};
use lru::{Lru, MAX_PAGES};
use serde::Serialize;

const PAGE_BYTES: u64 = 4096;
/// The kernel moves no more in one call.
const MAX_CALL_BYTES: u64 = 1 << 31;
/// The curve has `2^FINE_BITS` sizes for each doubling.
const FINE_BITS: u32 = 2;

#[derive(Default)]
pub(crate) struct CacheModel {
    lru: Lru,
    /// One page in `2^shift` is followed.
    shift: u32,
    uses: u64,
    first_uses: u64,
    /// By the index of a size: the uses that hit in it, and in no smaller one.
    hits: Vec<u64>,
}

/// What `report --cache` adds.
#[derive(Serialize)]
pub(crate) struct CacheCurve {
    /// The pages that calls read or wrote.
    pub working_set_bytes: u64,
    /// The last is the working set's size, from which on only first uses miss.
    #[serde(rename = "cache_curve")]
    pub points: Vec<Point>,
    /// The curve is estimated from one page in so many.
    #[serde(rename = "cache_sample")]
    pub sample: u64,
}

#[derive(Serialize)]
pub(crate) struct Point {
    pub bytes: u64,
    pub miss_ratio: f64,
}

/// The finalizer of SplitMix64, which gives no two numbers the same hash.
#[inline]
fn mix(mut number: u64) -> u64 {
    number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    number = (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 31
}

/// The index of the smallest of the curve's sizes that has so many pages.
#[inline]
fn size_index(pages: u64) -> usize {
    let shift = ((pages - 1) >> FINE_BITS | 1).ilog2();
    ((shift as usize) << FINE_BITS) + ((pages - 1) >> shift) as usize
}

/// The pages of the size with that index.
fn size_pages(index: usize) -> u64 {
    let shift = (index >> FINE_BITS).saturating_sub(1);
    ((index - (shift << FINE_BITS) + 1) as u64) << shift
}

impl CacheModel {
    #[inline]
    pub(crate) fn add(&mut self, event: View<'_>) {
        if let Some(call) = event.as_call()
            && matches!(call.op, Op::Read | Op::Write)
            && let (Some(inode), Some(offset), size @ 1..) =
                (call.identity(), call.offset(), call.size())
            && !call.flags().contains(Flags::REFLINK)
        {
            let (file, last) =
                (mix(inode as u64 + 1), offset.saturating_add(size.min(MAX_CALL_BYTES) - 1));
            for page in offset / PAGE_BYTES..=last / PAGE_BYTES {
                self.touch(mix(file.wrapping_add(page)));
            }
        }
    }

    #[inline]
    fn touch(&mut self, page: u64) {
        self.uses += 1;
        if page.leading_zeros() < self.shift {
            return;
        }
        let Some(depth) = self.lru.touch(page) else {
            self.first_uses += 1 << self.shift;
            while self.lru.len() > MAX_PAGES {
                self.shift += 1;
                self.lru.retain(|page| page.leading_zeros() >= self.shift);
            }
            return;
        };
        // Only the pages above it stand for several.
        let index = size_index((u64::from(depth - 1) << self.shift) + 1);
        if index >= self.hits.len() {
            self.hits.resize(index + 1, 0);
        }
        self.hits[index] += 1 << self.shift;
    }

    pub(crate) fn finish(self) -> CacheCurve {
        let pages = self.first_uses.min(self.uses);
        // Misses are counted against all uses, so it matters little whether a hot page is in the sample.
        let point = |pages: u64, misses: u64| Point {
            bytes: pages.saturating_mul(PAGE_BYTES),
            miss_ratio: (misses as f64 / self.uses as f64).min(1.0),
        };
        let misses = |index: usize| pages + self.hits.iter().skip(index + 1).sum::<u64>();
        let sizes = (0..).map(|index| (index, size_pages(index))).take_while(|size| size.1 < pages);
        // A sample does not resolve a cache that holds only a few of its pages.
        let resolved = sizes.filter(|size| self.shift == 0 || size.1 >> self.shift >= 1024);
        let mut points: Vec<_> = resolved.map(|(index, size)| point(size, misses(index))).collect();
        points.extend((pages > 0).then(|| point(pages, pages)));
        CacheCurve {
            working_set_bytes: pages.saturating_mul(PAGE_BYTES),
            points,
            sample: 1 << self.shift,
        }
    }
}

impl CacheCurve {
    pub(crate) const TITLE: &str = "Misses by the size of the cache";

    /// What the curve is, and what it cannot tell.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = vec![format!(
            "The working set is {}. The curve is for LRU over the 4 KiB pages that calls read and \
             wrote, from an empty cache. The kernel's own policy is not plain LRU: it resists \
             scans, reads ahead, and also caches mappings and other programs' files.",
            bytes(self.working_set_bytes)
        )];
        if self.sample > 1 {
            notes.push(format!("It is estimated from one page in {}.", count(self.sample)));
        }
        notes
    }

    /// The last doublings up to the working set.
    pub(crate) fn table(&self, limit: usize) -> Table {
        let mut table = Table::new(&["cache>", "misses>", ""]);
        let is_shown =
            |it: &&Point| it.bytes.is_power_of_two() || it.bytes == self.working_set_bytes;
        let shown: Vec<_> = self.points.iter().filter(is_shown).collect();
        for point in &shown[shown.len().saturating_sub(limit.max(1))..] {
            let bar = "█".repeat((point.miss_ratio * 50.0).round() as usize);
            table.row([
                bytes(point.bytes),
                percent((point.miss_ratio * 1e9) as u64, 1_000_000_000),
                bar,
            ]);
        }
        self.notes().into_iter().for_each(|note| table.note(note));
        table
    }
}
