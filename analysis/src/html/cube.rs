//! The totals that the page's script draws every chart and table from.
//!
//! A cell is the events of one column of time, one file, process, operation and stack, and about one
//! duration. When there are too many, the minor files, processes and stacks are folded, and the
//! columns made longer. So a short trace can be zoomed almost to single events, and a long one fits.

use crate::events::{elapsed_ns, path_text};
use iotracer_display::{table::shorten, units::printable};
use iotracer_trace::{
    Level, Names, Op, Operation, TaskId, Typed, View, Wait, WaitKind, open_events::OpenEvents,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::cmp::Reverse;

/// The most files, processes and stacks that keep their names. Columns are made longer down to
/// `MIN_COLUMNS`, and only then are more names folded.
const MAX_NAMES: usize = 1024;
const MIN_COLUMNS: u64 = 64;
const MAX_COLUMNS: u64 = 1 << 20;
/// A longer stack loses its outer functions.
const MAX_STACK_CHARS: usize = 1500;

/// What stands for no file or stack, and for those that were folded.
const NONE: u32 = u32::MAX;
const FOLDED: u32 = u32::MAX - 1;
/// The places of these in a [`Key`].
const FILE: usize = 0;
const PROCESS: usize = 1;
const STACK: usize = 2;

pub(super) struct Cube {
    max_cells: usize,
    start_ns: Option<u64>,
    /// A column is `2^shift` ns long.
    shift: u32,
    /// The cells of the latest column, and of all before it.
    latest: (u64, FxHashMap<Key, Totals>),
    cells: Vec<(u64, Key, Totals)>,
    /// The process and the stack of each call in flight.
    calls: OpenEvents<(u32, u32)>,
    /// By process: one of its threads, for a name.
    tasks: FxHashMap<u32, TaskId>,
    last_task: Option<TaskId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    /// The number of a path, a pid and the number of a text.
    names: [u32; 3],
    /// The level, the operation or kind of wait, and the bucket of the duration, a byte each.
    class: u32,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    count: u64,
    bytes: u64,
    time_ns: u64,
}

/// The cube as the script gets it. `cells` has an array for each member, which is the most compact.
#[derive(Default, Serialize)]
pub(super) struct CubeData {
    start_ns: u64,
    step_ns: u64,
    /// The first of each of these three is "none", and the second the sum of the folded ones.
    files: Vec<String>,
    processes: Vec<String>,
    stacks: Vec<String>,
    /// A level and an operation.
    kinds: Vec<[&'static str; 2]>,
    cells: Cells,
    /// By the numbers in a key: the places in the three lists.
    #[serde(skip)]
    indexes: [FxHashMap<u32, usize>; 3],
}

#[derive(Default, Serialize)]
struct Cells {
    /// How many columns each is after the one before.
    gap: Vec<u64>,
    file: Vec<usize>,
    process: Vec<usize>,
    stack: Vec<usize>,
    kind: Vec<usize>,
    count: Vec<u64>,
    bytes: Vec<u64>,
    time_ns: Vec<u64>,
}

/// Two for each power of two, and 0 if the duration is not known.
#[inline]
fn bucket(duration_ns: Option<u64>) -> u32 {
    duration_ns.map_or(0, |ns| 2 * (ns | 2).ilog2() + (ns >> ((ns | 2).ilog2() - 1) & 1) as u32)
}

impl Totals {
    #[inline]
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.time_ns = self.time_ns.saturating_add(other.time_ns);
    }

    /// A nanosecond weighs as much as a byte, and an event as a page.
    fn weight(self) -> u64 {
        self.bytes.saturating_add(self.time_ns).saturating_add(self.count << 12)
    }
}

impl Cube {
    /// It ends with at most `max_cells`.
    pub(super) fn new(max_cells: usize) -> Self {
        let (latest, cells, calls, tasks) = Default::default();
        Self { max_cells, start_ns: None, shift: 10, latest, cells, calls, tasks, last_task: None }
    }

    #[inline]
    pub(super) fn add(&mut self, event: View<'_>) {
        let own = (event.pid().unwrap_or(NONE), NONE);
        let mut call = || self.calls.get(event.parent()?).copied();
        let (level, operation, (pid, stack)) = match event.typed() {
            Typed::Call(_) => {
                let caller = (own.0, event.call_site().map_or(NONE, |site| site.stack.0 as u32));
                self.calls.sweep(event.time_ns, |_| {});
                self.calls.insert(event.id, event.end_ns(), caller);
                if std::mem::replace(&mut self.last_task, event.task_id()) != event.task_id() {
                    self.tasks.extend(event.task_id().map(|task| (own.0, task)));
                }
                (0, event.operation() as u32, caller)
            }
            Typed::Bio(bio) => {
                let cause = call().or(bio.origin_pid().map(|pid| (pid, NONE)));
                if let Some(task) = event.task_id().filter(|_| cause.is_none()) {
                    self.tasks.entry(own.0).or_insert(task);
                }
                (1, event.operation() as u32, cause.unwrap_or(own))
            }
            Typed::Wait(wait) => (2, wait.kind() as u32, call().unwrap_or(own)),
            _ => return,
        };
        let time_ns = event.time_ns.saturating_sub(*self.start_ns.get_or_insert(event.time_ns));
        if time_ns >> self.shift != self.latest.0 || self.latest.1.len() > self.max_cells / 4 {
            self.begin_column(time_ns);
        }
        let (file, elapsed_ns) =
            (event.path_number().map_or(NONE, |it| it as u32), elapsed_ns(&event));
        let key = Key {
            names: [file, pid, stack],
            class: level << 16 | operation << 8 | bucket(elapsed_ns),
        };
        let bytes = if event.op == Op::Discard { 0 } else { event.size() };
        self.latest.1.entry(key).or_default().merge(Totals {
            count: 1,
            bytes,
            time_ns: elapsed_ns.unwrap_or(0),
        });
    }

    fn end_column(&mut self) {
        self.cells.extend(self.latest.1.drain().map(|(key, totals)| (self.latest.0, key, totals)));
    }

    #[inline(never)]
    fn begin_column(&mut self, time_ns: u64) {
        self.end_column();
        if self.cells.len() > self.max_cells + self.max_cells / 2 {
            self.shrink();
        }
        self.latest.0 = time_ns >> self.shift;
    }

    /// Makes each column `2^shift` times as long, and adds up the cells that are then the same.
    fn merge_cells(&mut self, shift: u32) {
        self.shift += shift;
        self.cells.iter_mut().for_each(|cell| cell.0 >>= shift);
        self.cells.sort_by_key(|cell| cell.0);
        self.cells
            .chunk_by_mut(|a, b| a.0 == b.0)
            .for_each(|column| column.sort_unstable_by_key(|it| it.1));
        self.cells.dedup_by(|cell, kept| {
            ((cell.0, cell.1) == (kept.0, kept.1)).then(|| kept.2.merge(cell.2)).is_some()
        });
    }

    /// Folds all but the heaviest `kept` files, processes and stacks. Returns the most that are left
    /// of any of those.
    fn fold(&mut self, kept: usize) -> usize {
        let mut most = 0;
        for place in [FILE, PROCESS, STACK] {
            let mut weights = FxHashMap::<_, Totals>::default();
            for (_, key, totals) in self.cells.iter().filter(|cell| cell.1.names[place] < FOLDED) {
                weights.entry(key.names[place]).or_default().merge(*totals);
            }
            let mut ranked =
                Vec::from_iter(weights.into_iter().map(|it| (Reverse(it.1.weight()), it.0)));
            ranked.sort_unstable();
            let heavy = FxHashSet::from_iter(ranked.iter().take(kept).map(|it| it.1));
            most = most.max(heavy.len());
            if ranked.len() > kept {
                let names = self.cells.iter_mut().map(|cell| &mut cell.1.names[place]);
                names
                    .filter(|name| **name != NONE && !heavy.contains(name))
                    .for_each(|name| *name = FOLDED);
            }
            if place == PROCESS && ranked.len() > kept {
                self.tasks.retain(|pid, _| heavy.contains(pid));
                self.last_task = None;
            }
        }
        most
    }

    fn columns(&self) -> u64 {
        self.cells.iter().map(|cell| cell.0 + 1).max().unwrap_or(0)
    }

    #[cold]
    fn shrink(&mut self) {
        let mut kept = self.fold(MAX_NAMES);
        self.merge_cells(self.columns().div_ceil(MAX_COLUMNS).next_power_of_two().ilog2());
        while self.cells.len() > self.max_cells {
            if self.columns() >= 2 * MIN_COLUMNS || kept == 0 {
                // Columns that have a cell or two each gain nothing from being merged in pairs.
                let sparseness = self.columns() / (self.cells.len() as u64 / 4).max(MIN_COLUMNS);
                self.merge_cells(sparseness.max(2).ilog2());
            } else {
                kept = self.fold(kept / 2);
                self.merge_cells(0);
            }
        }
    }

    pub(super) fn finish(mut self, names: &Names, max_name_chars: usize) -> CubeData {
        self.end_column();
        self.shrink();
        let lists = [
            ["(journal and metadata)", "(other files)"],
            ["(unknown)", "(other processes)"],
            ["", "(other stacks)"],
        ];
        let (mut lists, mut data) =
            (lists.map(|list| Vec::from(list.map(String::from))), CubeData::default());
        data.indexes.fill(FxHashMap::from_iter([(NONE, 0), (FOLDED, 1)]));
        let label = |place, number: u32| match place {
            FILE => shorten(&path_text(number as usize, names), max_name_chars),
            PROCESS => {
                let thread = self.tasks.get(&number).and_then(|&task| names.thread(task));
                format!("{} {number}", printable(thread.map_or(b"process", |thread| thread.2)))
            }
            _ => shorten(
                &printable(names.text_numbered(number.into()).unwrap_or_default()),
                MAX_STACK_CHARS,
            ),
        };
        let (mut kinds, mut last_column) = (FxHashMap::default(), 0);
        for &(column, key, Totals { count, bytes, time_ns }) in &self.cells {
            let [file, process, stack] = [FILE, PROCESS, STACK].map(|place| {
                *data.indexes[place].entry(key.names[place]).or_insert_with(|| {
                    lists[place].push(label(place, key.names[place]));
                    lists[place].len() - 1
                })
            });
            let kind = *kinds.entry(key.class >> 8).or_insert_with(|| {
                data.kinds.push(describe_kind(key.class));
                data.kinds.len() - 1
            });
            let cells = &mut data.cells;
            cells.gap.push(column - std::mem::replace(&mut last_column, column));
            cells.file.push(file);
            cells.process.push(process);
            cells.stack.push(stack);
            cells.kind.push(kind);
            cells.count.push(count);
            cells.bytes.push(bytes);
            cells.time_ns.push(time_ns);
        }
        let [files, processes, stacks] = lists;
        let (start_ns, step_ns) = (self.start_ns.unwrap_or(0), 1 << self.shift);
        CubeData { start_ns, step_ns, files, processes, stacks, ..data }
    }
}

fn describe_kind(class: u32) -> [&'static str; 2] {
    let number = u64::from((class >> 8) as u8);
    let operation = Operation::numbered(number).map_or("", Operation::name);
    match class >> 16 {
        0 => [Level::Vfs.name(), operation],
        1 => [Level::Blk.name(), operation],
        _ => [Wait::LEVEL, WaitKind::numbered(number).map_or("", WaitKind::name)],
    }
}

impl CubeData {
    fn index(&self, place: usize, number: Option<u32>) -> usize {
        self.indexes[place].get(&number.unwrap_or(NONE)).copied().unwrap_or(1)
    }

    /// The place of a path in the list of files.
    pub(super) fn file_index(&self, path: Option<usize>) -> usize {
        self.index(FILE, path.map(|path| path as u32))
    }

    pub(super) fn process_index(&self, pid: Option<u32>) -> usize {
        self.index(PROCESS, pid)
    }
}
