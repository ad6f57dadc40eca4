//! What the charts show, in memory that does not grow with the trace.

use crate::{
    bounded::{BoundedMap, Weight},
    events::{device_offset, elapsed_ns},
    histogram::Histogram,
};
use iotracer_trace::{Op, Typed, View};
use rustc_hash::FxHashMap;

/// The most columns of time, and rows of offsets.
const MAX_COLUMNS: u64 = 128;
const MAX_ROWS: u64 = 48;
/// When the maps have so many cells together, or are of so many paths, half of them are dropped.
const MAX_CELLS: usize = 1 << 19;
const MAX_PATHS: usize = 1 << 13;
/// A column is long enough for its quarters to have different labels.
const MIN_SHIFT: u32 = 2;

#[derive(Default)]
pub(super) struct Timeline {
    /// When the first event began. A column is `2^shift` ns long.
    pub(super) start_ns: Option<u64>,
    pub(super) shift: u32,
    pub(super) columns: Vec<Column>,
    /// By path.
    maps: BoundedMap<usize, HeatMaps, MAX_PATHS>,
    cells: usize,
}

/// The accesses under one path.
#[derive(Default)]
pub(super) struct HeatMaps {
    /// At VFS and at BLK.
    pub levels: [HeatMap; 2],
    pub bytes: u64,
}

#[derive(Default)]
pub(super) struct Column {
    /// Read and written at VFS, and then at BLK.
    pub bytes: [u64; 4],
    /// Of calls and of bios.
    pub latencies: [Histogram; 2],
}

/// How many reads and writes were where and when.
#[derive(Default)]
pub(super) struct HeatMap {
    /// By column and row.
    pub cells: FxHashMap<(u64, u64), [u64; 2]>,
    /// A column is `2^shifts.0` ns, and a row `2^shifts.1` bytes.
    pub shifts: (u32, u32),
    /// The first and the last byte touched.
    pub extent: Option<(u64, u64)>,
    /// The offsets are on the device, because those in the file are unknown.
    pub by_sector: bool,
}

impl Weight for HeatMaps {
    fn weight(&self) -> u64 {
        self.bytes
    }
}

impl HeatMaps {
    fn cells(&self) -> usize {
        self.levels.iter().map(|map| map.cells.len()).sum()
    }
}

impl Column {
    fn merge(&mut self, other: &Self) {
        for (bytes, more) in self.bytes.iter_mut().zip(other.bytes) {
            *bytes = bytes.saturating_add(more);
        }
        self.latencies.iter_mut().zip(&other.latencies).for_each(|(all, more)| all.merge(more));
    }
}

impl HeatMap {
    pub(super) fn rescale(&mut self, shifts: (u32, u32)) {
        if shifts != self.shifts {
            let (by_time, by_offset) = (shifts.0 - self.shifts.0, shifts.1 - self.shifts.1);
            for ((column, row), counts) in std::mem::take(&mut self.cells) {
                let cell = self.cells.entry((column >> by_time, row >> by_offset)).or_default();
                *cell = [cell[0] + counts[0], cell[1] + counts[1]];
            }
            self.shifts = shifts;
        }
    }

    /// The smallest shift, from `shift` on, at which `extent` fits in the rows.
    pub(super) fn fitting_shift(shift: u32, (first, last): (u64, u64)) -> u32 {
        (shift.max(9)..63).find(|shift| (last >> shift) - (first >> shift) < MAX_ROWS).unwrap_or(63)
    }

    fn add(&mut self, (column, time_shift): (u64, u32), first: u64, last: u64, writes: bool) {
        let extent =
            self.extent.map_or((first, last), |known| (known.0.min(first), known.1.max(last)));
        self.extent = Some(extent);
        self.rescale((time_shift, Self::fitting_shift(self.shifts.1, extent)));
        for row in first >> self.shifts.1..=last >> self.shifts.1 {
            self.cells.entry((column, row)).or_default()[usize::from(writes)] += 1;
        }
    }
}

impl Timeline {
    pub(super) fn add(&mut self, event: View<'_>) {
        let (level, device_offset) = match event.typed() {
            Typed::Call(_) => (0, 0),
            Typed::Bio(bio) => (1, device_offset(bio)),
            _ => return,
        };
        let time_ns = event.time_ns.saturating_sub(*self.start_ns.get_or_insert(event.time_ns));
        while self.shift < MIN_SHIFT || time_ns >> self.shift >= MAX_COLUMNS {
            self.double_columns();
        }
        let (index, size, writes) = (time_ns >> self.shift, event.size(), event.op == Op::Write);
        if index as usize >= self.columns.len() {
            self.columns.resize_with(index as usize + 1, Column::default);
        }
        let column = &mut self.columns[index as usize];
        if let Some(duration_ns) = elapsed_ns(&event) {
            column.latencies[level].record(duration_ns);
        }
        if size == 0 || event.op == Op::Discard {
            return;
        }
        let total = &mut column.bytes[2 * level + usize::from(writes)];
        *total = total.saturating_add(size);

        let Some(path) = event.path_number() else { return };
        let maps = self.maps.entry_evicting(path, |_, maps| self.cells -= maps.cells());
        maps.bytes = maps.bytes.saturating_add(size);
        let map = &mut maps.levels[level];
        map.by_sector = event.offset().is_none();
        let first = event.offset().unwrap_or(device_offset);
        self.cells -= map.cells.len();
        map.add((index, self.shift), first, first.saturating_add(size - 1), writes);
        self.cells += map.cells.len();
        if self.cells > MAX_CELLS {
            self.maps.evict(|_, maps| self.cells -= maps.cells());
        }
    }

    /// Makes each column twice as long, by merging pairs.
    #[cold]
    fn double_columns(&mut self) {
        self.shift += 1;
        for (index, column) in std::mem::take(&mut self.columns).into_iter().enumerate() {
            match self.columns.get_mut(index / 2) {
                None => self.columns.push(column),
                Some(first) => first.merge(&column),
            }
        }
    }

    pub(super) fn take_maps(&mut self, path: usize) -> Option<HeatMaps> {
        self.maps.remove(path)
    }
}
