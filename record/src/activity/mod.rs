//! The live view of a recording: each path's rates since the last look, and what has not ended.
//!
//! [`Activity`] is the sink that `top` records into. Its memory is bounded, however long it runs.

mod names;

use hdrhistogram::Histogram;
use iotracer_trace::{Cache, Definition, Event, Level, Op, Sink};
use names::{Process, RecentNames};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, rc::Rc, time::Duration};

/// The most processes that are named for one path.
const MAX_PROCESSES: usize = 8;
/// With so many paths in one interval, the quieter half is added up in one row.
const MAX_ROWS: usize = 4096;
/// What is younger is only in flight.
const MIN_UNFINISHED_NS: u64 = 500_000_000;

const OTHER_FILES: &str = "(other files)";
/// What stands for the path of the events that are on no file.
pub const NO_FILE: &str = "(journal and metadata)";

/// One path's rates, each per second.
#[derive(Default, Serialize)]
pub struct Row {
    /// The path, made printable.
    pub path: String,
    /// Bytes read by calls.
    pub vfs_read_bytes: u64,
    /// Bytes written by calls.
    pub vfs_write_bytes: u64,
    /// Bytes read by bios.
    pub blk_read_bytes: u64,
    /// Bytes written by bios.
    pub blk_write_bytes: u64,
    /// Calls of any kind.
    pub calls: u64,
    /// The share of buffered reads that hit the page cache, if there were any.
    pub hit_ratio: Option<f64>,
    /// The 99th percentile of the calls' latency.
    pub p99_ns: Option<u64>,
    /// The first few callers, each as `COMM PID`.
    pub processes: Vec<String>,
}

/// A call or bio that hangs.
#[derive(Default, Serialize)]
pub struct Unfinished {
    /// The name of its operation.
    pub op: &'static str,
    /// The path of its file, made printable.
    pub path: Option<String>,
    /// The process that began it.
    pub pid: Option<u32>,
    /// How long ago it began.
    pub pending_ns: u64,
    /// The name of its level.
    pub level: &'static str,
    /// The name of the thread that began it.
    pub comm: Option<String>,
}

/// A [`Sink`] that sums events by path.
#[derive(Default)]
pub struct Activity {
    names: RecentNames,
    paths: FxHashMap<Option<Rc<str>>, Totals>,
    /// By id, and so oldest first.
    running: BTreeMap<u64, Running>,
}

struct Running {
    time_ns: u64,
    level: Level,
    op: Op,
    path: Option<Rc<str>>,
    process: Option<Process>,
}

#[derive(Default)]
struct Totals {
    /// Read and written at VFS, and then at BLK.
    bytes: [u64; 4],
    calls: u64,
    /// The hits, and the reads that could have been hits.
    hits: (u64, u64),
    latencies: Option<Histogram<u32>>,
    processes: Vec<Process>,
}

impl Totals {
    fn latencies(&mut self) -> &mut Histogram<u32> {
        // One digit keeps it small, since there may be very many files.
        let new = || Histogram::new_with_bounds(64, 1 << 40, 1).expect("these bounds are valid");
        self.latencies.get_or_insert_with(new)
    }

    fn add_process(&mut self, process: Process) {
        if self.processes.len() < MAX_PROCESSES
            && self.processes.iter().all(|known| known.pid != process.pid)
        {
            self.processes.push(process);
        }
    }

    fn add(&mut self, event: &Event, process: Option<Process>) {
        if matches!(event.op, Op::Read | Op::Write) {
            self.bytes[2 * usize::from(event.level == Level::Blk)
                + usize::from(event.op == Op::Write)] += event.size();
        }
        if event.level != Level::Vfs {
            return;
        }
        self.calls += 1;
        if let Some(cache) = event.cache().filter(|&cache| cache != Cache::Direct) {
            self.hits = (self.hits.0 + u64::from(cache == Cache::Hit), self.hits.1 + 1);
        }
        if let Some(duration_ns) = event.duration_ns() {
            self.latencies().saturating_record(duration_ns);
        }
        if let Some(process) = process {
            self.add_process(process);
        }
    }

    fn merge(&mut self, other: Self) {
        self.bytes.iter_mut().zip(other.bytes).for_each(|(bytes, more)| *bytes += more);
        self.calls += other.calls;
        self.hits = (self.hits.0 + other.hits.0, self.hits.1 + other.hits.1);
        if let Some(latencies) = other.latencies {
            self.latencies().add(latencies).expect("their bounds are the same");
        }
        other.processes.into_iter().for_each(|process| self.add_process(process));
    }
}

impl Sink for Activity {
    fn define(&mut self, definition: Definition) {
        self.names.define(definition);
    }

    fn event(&mut self, event: &Event, unfinished: bool) {
        let (path, process) = (self.names.path(event), self.names.process(event));
        if unfinished {
            let &Event { time_ns, level, op, .. } = event;
            self.running.insert(event.id, Running { time_ns, level, op, path, process });
        } else {
            self.count(event, path, process);
        }
    }

    fn amend(&mut self, event: &Event) {
        // Its names may have been dropped while it ran.
        let (path, process) = self.running.remove(&event.id).map(|r| (r.path, r.process)).unzip();
        let path = path.flatten().or_else(|| self.names.path(event));
        let process = process.flatten().or_else(|| self.names.process(event));
        self.count(event, path, process);
    }
}

impl Activity {
    fn count(&mut self, event: &Event, path: Option<Rc<str>>, process: Option<Process>) {
        if event.level == Level::Meta {
            return;
        }
        self.paths.entry(path).or_default().add(event, process);
        self.names.note_removal(event);
        if self.paths.len() > MAX_ROWS {
            self.fold_quiet_paths();
        }
    }

    #[cold]
    fn fold_quiet_paths(&mut self) {
        let mut rows: Vec<_> = self.paths.drain().collect();
        // A call weighs as much as a page, so that a file is also busy with calls that move nothing.
        rows.select_nth_unstable_by_key(MAX_ROWS / 2, |(path, totals)| {
            (path.is_some(), Reverse(totals.bytes.iter().sum::<u64>() + 4096 * totals.calls))
        });
        let quiet = rows.split_off(MAX_ROWS / 2);
        self.paths.extend(rows);
        let others = self.paths.entry(Some(OTHER_FILES.into())).or_default();
        quiet.into_iter().for_each(|(_, totals)| others.merge(totals));
    }

    /// The rates over the time since the last call.
    pub fn take_rows(&mut self, elapsed: Duration) -> Vec<Row> {
        let rate = |amount: u64| (amount as f64 / elapsed.as_secs_f64()).ceil() as u64;
        let row = |(path, totals): (Option<Rc<str>>, Totals)| {
            let [vfs_read_bytes, vfs_write_bytes, blk_read_bytes, blk_write_bytes] =
                totals.bytes.map(rate);
            let name = |Process { pid, comm }: &Process| format!("{comm} {pid}");
            Row {
                path: path.as_deref().unwrap_or(NO_FILE).into(),
                vfs_read_bytes,
                vfs_write_bytes,
                blk_read_bytes,
                blk_write_bytes,
                calls: rate(totals.calls),
                hit_ratio: (totals.hits.1 > 0).then(|| totals.hits.0 as f64 / totals.hits.1 as f64),
                p99_ns: totals.latencies.map(|latencies| latencies.value_at_quantile(0.99)),
                processes: totals.processes.iter().map(name).collect(),
            }
        };
        self.paths.drain().map(row).collect()
    }

    /// The calls and bios that hang at `now_ns` on the recording's clock, oldest first.
    pub fn unfinished(&self, now_ns: u64) -> Vec<Unfinished> {
        let describe = |running: &Running| Unfinished {
            op: running.op.name(),
            path: running.path.as_deref().map(String::from),
            pid: running.process.as_ref().map(|process| process.pid),
            pending_ns: now_ns.saturating_sub(running.time_ns),
            level: running.level.name(),
            comm: running.process.as_ref().map(|process| String::from(&*process.comm)),
        };
        let all = self.running.values().map(describe);
        all.take_while(|unfinished| unfinished.pending_ns >= MIN_UNFINISHED_NS).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{names::FORGOTTEN, *};
    use iotracer_trace::{Field, FileKind, FileName, Task};

    const SECOND: Duration = Duration::from_secs(1);

    fn define(activity: &mut Activity, inode: u64, path: &str) {
        let (identity, kind) = (inode.to_string(), FileKind::Regular);
        activity.define(Definition::File(FileName { identity, path: path.into(), kind }));
    }

    fn call(id: u64, op: Op, file: u64, size: u64) -> Event {
        let event = Event::new(id, id * 1_000_000_000, Level::Vfs, op).with(Field::File, file);
        event.with(Field::Task, 0u64).with(Field::Size, size).with(Field::Duration, 100u64)
    }

    fn written(activity: &mut Activity) -> BTreeMap<String, u64> {
        let rows = activity.take_rows(SECOND);
        let by_path: BTreeMap<_, _> =
            rows.iter().map(|row| (row.path.clone(), row.vfs_write_bytes)).collect();
        assert_eq!(by_path.len(), rows.len(), "a path has two rows");
        by_path
    }

    #[test]
    fn a_rotated_log_has_one_row() {
        let mut activity = Activity::default();
        for inode in 0..4 {
            define(&mut activity, inode, "/app.log");
            activity.event(&call(0, Op::Write, inode, 10), false);
            activity.event(&call(0, Op::Rename, inode, 0), false);
        }
        assert_eq!(written(&mut activity), [("/app.log".into(), 40)].into());
    }

    #[test]
    fn what_hangs_comes_first_until_it_ends() {
        let mut activity = Activity::default();
        define(&mut activity, 1, "/db");
        activity.define(Definition::Task(Task { pid: 7, comm: "a".into(), ..Task::default() }));
        let [sync, write] = [call(1, Op::Fsync, 0, 0), call(2, Op::Write, 0, 10)];
        let young = Event::new(9, 8_900_000_000, Level::Blk, Op::Write);
        [sync, write, young].iter().for_each(|event| activity.event(event, true));
        let expected = serde_json::json!([
            {"op": "fsync", "path": "/db", "pid": 7, "pending_ns": 8e9 as u64, "level": "VFS", "comm": "a"},
            {"op": "write", "path": "/db", "pid": 7, "pending_ns": 7e9 as u64, "level": "VFS", "comm": "a"},
        ]);
        assert_eq!(serde_json::json!(activity.unfinished(9_000_000_000)), expected);

        activity.amend(&write);
        let unfinished = activity.unfinished(10_000_000_000);
        let left: Vec<_> = unfinished.iter().map(|u| (u.level, u.op, u.pending_ns)).collect();
        assert_eq!(left, [("VFS", "fsync", 9_000_000_000), ("BLK", "write", 1_100_000_000)]);
        assert_eq!(written(&mut activity), [("/db".into(), 10)].into());
    }

    #[test]
    fn short_lived_files_leave_nothing_and_push_out_no_idle_one() {
        const FILES: u64 = 250_000;
        let mut activity = Activity::default();
        define(&mut activity, 0, "/idle");
        define(&mut activity, 1, "/busy");
        activity.event(&call(0, Op::Write, 1, 1 << 20), false);
        for number in 2..FILES + 2 {
            define(&mut activity, number, &format!("/{number}"));
            for op in [Op::Write, Op::Unlink] {
                let event = Event::new(0, 0, Level::Vfs, op).with(Field::File, number);
                activity.event(&event.with(Field::Size, 1u64), false);
            }
        }
        assert!(activity.names.len() < 15_000 && activity.paths.len() <= MAX_ROWS);
        let rows = written(&mut activity);
        assert_eq!((rows["/busy"], rows.values().sum::<u64>()), (1 << 20, (1 << 20) + FILES));
        assert!(rows[OTHER_FILES] > FILES - MAX_ROWS as u64);
        activity.event(&call(0, Op::Write, 0, 5), false);
        assert_eq!(written(&mut activity), [("/idle".into(), 5)].into());
    }

    #[test]
    fn files_that_stay_take_bounded_memory_too() {
        let mut activity = Activity::default();
        for number in 0..350_000 {
            define(&mut activity, number, if number == 1 { "/used" } else { "/f" });
            if number % 100_000 == 1 {
                activity.event(&call(0, Op::Write, 1, 1), false);
            }
        }
        assert!(activity.names.len() <= 228_000);
        activity.event(&call(0, Op::Write, 0, 5), false);
        assert_eq!(written(&mut activity), [("/used".into(), 4), (FORGOTTEN.into(), 5)].into());
    }
}
