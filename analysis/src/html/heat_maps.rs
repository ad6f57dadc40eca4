//! Where in the busiest files the reads and writes were, and when.

use super::cube::CubeData;
use crate::{
    bounded::{BoundedMap, Weight},
    events::device_offset,
    report::Report,
};
use iotracer_trace::{Op, Typed, View};
use serde::Serialize;

/// The most columns of time, and rows of offsets. A word has a bit for each row.
const MAX_COLUMNS: u64 = 256;
const MAX_ROWS: u64 = 48;
/// When the maps have so many cells together, or are of so many paths, half of them are dropped.
const MAX_CELLS: usize = 1 << 19;
const MAX_PATHS: usize = 1 << 11;
/// The page has the maps of so many files.
const MAX_SHOWN: usize = 4;

#[derive(Default)]
pub(super) struct HeatMaps {
    /// When the first event began. A column is `2^shift` ns long.
    start_ns: Option<u64>,
    shift: u32,
    /// By path.
    files: BoundedMap<usize, File, MAX_PATHS>,
    cells: usize,
}

/// The accesses under one path.
#[derive(Default)]
struct File {
    /// At VFS and at BLK.
    levels: [HeatMap; 2],
    bytes: u64,
}

/// How many reads and writes were where and when.
#[derive(Default)]
struct HeatMap {
    /// In order of column and row.
    cells: Vec<((u64, u64), [u32; 2])>,
    /// The rows that the last column has cells in: a bit for each, from the extent's first.
    last_rows: u64,
    /// A column is `2^shifts.0` ns, and a row `2^shifts.1` bytes.
    shifts: (u32, u32),
    /// The first and the last byte touched.
    extent: Option<(u64, u64)>,
    /// The offsets are on the device, because those in the file are unknown.
    by_sector: bool,
}

/// One map as the script gets it.
#[derive(Serialize)]
pub(super) struct MapData {
    /// The file's place in the cube's list.
    file: usize,
    title: String,
    /// The file's earlier I/O was dropped.
    is_partial: bool,
    start_ns: u64,
    step_ns: u64,
    /// The offset of the first row, the bytes of each, and how many there are.
    start_bytes: u64,
    step_bytes: u64,
    rows: u64,
    /// A column, a row, the reads and the writes.
    cells: Vec<[u64; 4]>,
}

impl Weight for File {
    fn weight(&self) -> u64 {
        self.bytes
    }
}

impl File {
    fn cells(&self) -> usize {
        self.levels.iter().map(|map| map.cells.len()).sum()
    }
}

/// The smallest shift, from `shift` on, at which `extent` fits in the rows.
fn fitting_shift(shift: u32, (first, last): (u64, u64)) -> u32 {
    (shift.max(9)..63).find(|shift| (last >> shift) - (first >> shift) < MAX_ROWS).unwrap_or(63)
}

impl HeatMap {
    fn rescale(&mut self, shifts: (u32, u32)) {
        if shifts != self.shifts {
            let (by_time, by_offset) = (shifts.0 - self.shifts.0, shifts.1 - self.shifts.1);
            self.cells.iter_mut().for_each(|(at, _)| *at = (at.0 >> by_time, at.1 >> by_offset));
            self.cells.sort_by_key(|cell| cell.0);
            self.cells.dedup_by(|(at, counts), (kept_at, kept)| {
                if at == kept_at {
                    *kept = [0, 1].map(|side| kept[side].saturating_add(counts[side]));
                }
                at == kept_at
            });
            self.shifts = shifts;
        }
    }

    fn add(&mut self, (column, time_shift): (u64, u32), first: u64, last: u64, writes: bool) {
        let extent =
            self.extent.map_or((first, last), |known| (known.0.min(first), known.1.max(last)));
        let has_changed =
            self.extent.replace(extent) != Some(extent) || time_shift != self.shifts.0;
        if has_changed {
            self.rescale((time_shift, fitting_shift(self.shifts.1, extent)));
        }
        // Events come in order of time, so only the last column changes.
        let last_column = self.cells.last().map_or(0, |cell| cell.0.0);
        let (column, first_row) = (column.max(last_column), extent.0 >> self.shifts.1);
        if has_changed || column != last_column {
            let cells = self.cells.iter().rev().take_while(|cell| cell.0.0 == column);
            self.last_rows = cells.fold(0, |rows, cell| rows | 1 << (cell.0.1 - first_row));
        }
        for row in first >> self.shifts.1..=last >> self.shifts.1 {
            let from_here = self.last_rows >> (row - first_row);
            let index = self.cells.len() - from_here.count_ones() as usize;
            if from_here & 1 == 0 {
                self.cells.insert(index, ((column, row), [0; 2]));
                self.last_rows |= 1 << (row - first_row);
            }
            let count = &mut self.cells[index].1[usize::from(writes)];
            *count = count.saturating_add(1);
        }
    }
}

impl HeatMaps {
    #[inline]
    pub(super) fn add(&mut self, event: View<'_>) {
        let (level, device_offset) = match event.typed() {
            _ if event.size() == 0 || event.op == Op::Discard => return,
            Typed::Call(_) => (0, 0),
            Typed::Bio(bio) => (1, device_offset(bio)),
            _ => return,
        };
        let Some(path) = event.path_number() else { return };
        let time_ns = event.time_ns.saturating_sub(*self.start_ns.get_or_insert(event.time_ns));
        while time_ns >> self.shift >= MAX_COLUMNS {
            self.shift += 1;
        }
        let file = self.files.entry_evicting(path, |_, file| self.cells -= file.cells());
        file.bytes = file.bytes.saturating_add(event.size());
        let map = &mut file.levels[level];
        map.by_sector = event.offset().is_none();
        let first = event.offset().unwrap_or(device_offset);
        self.cells -= map.cells.len();
        let last = first.saturating_add(event.size() - 1);
        map.add((time_ns >> self.shift, self.shift), first, last, event.op == Op::Write);
        self.cells += map.cells.len();
        if self.cells > MAX_CELLS {
            self.files.evict(|_, file| self.cells -= file.cells());
        }
    }

    /// The maps of the report's first files. A file's two are on one scale if both are in the file.
    pub(super) fn finish(mut self, report: &Report, cube: &CubeData) -> Vec<MapData> {
        let mut all = Vec::new();
        for row in report.single_files().take(MAX_SHOWN) {
            let Some(File { levels, bytes }) = self.files.remove(row.path_number) else { continue };
            let extents = levels.iter().filter(|map| !map.by_sector).filter_map(|map| map.extent);
            let shared = extents.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            for (mut map, level) in
                levels.into_iter().zip(["VFS", "BLK"]).filter(|it| it.0.extent.is_some())
            {
                let extent = if map.by_sector { map.extent } else { shared }.unwrap_or((0, 0));
                let shift = fitting_shift(map.shifts.1, extent);
                map.rescale((self.shift, shift));
                let first = extent.0 >> shift;
                let cell = |&((column, row), [reads, writes]): &((u64, u64), [u32; 2])| {
                    [column, row - first, reads.into(), writes.into()]
                };
                all.push(MapData {
                    file: cube.file_index(Some(row.path_number)),
                    title: format!(
                        "{level}: place in the {}",
                        if map.by_sector { "device" } else { "file" }
                    ),
                    is_partial: bytes < row.bytes(),
                    start_ns: self.start_ns.unwrap_or(0),
                    step_ns: 1 << self.shift,
                    start_bytes: first << shift,
                    step_bytes: 1 << shift,
                    rows: (extent.1 >> shift) - first + 1,
                    cells: map.cells.iter().map(cell).collect(),
                });
            }
        }
        all
    }
}
