//! The rates of each file, process, cgroup or device since the last look, and what has not ended.

use crate::{Context, Watcher};
use hdrhistogram::Histogram;
use iotracer_display::{cgroup, units::printable};
use iotracer_trace::{Cache, Event, Level, Op, TaskId, WaitKind, live::Released};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, rc::Rc, time::Duration};

/// The most processes that are named in one row.
const MAX_PROCESSES: usize = 8;
/// With so many rows in one interval, the quieter half is added up in one.
const MAX_ROWS: usize = 4096;
/// What is younger is only in flight.
const MIN_UNFINISHED_NS: u64 = 500_000_000;

/// What stands for the path of the events that are on no file.
pub const NO_FILE: &str = "(journal and metadata)";
/// What stands for the device of the calls on a filesystem that has none.
const NO_DEVICE: &str = "(no device)";

/// What there is a row for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// A path.
    #[default]
    File,
    /// A process, with the writeback of what it has dirtied.
    Process,
    /// A cgroup, likewise.
    Cgroup,
    /// A block device, with the calls on its filesystem.
    Device,
}

/// What a row is of. Its texts are printable.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
#[expect(missing_docs, reason = "the fields are the members of `top --json`")]
pub enum Subject {
    File { path: String },
    Process { pid: u32, comm: String },
    Cgroup { cgroup: String, name: Option<String> },
    Device { device: String },
}

/// The rates of one subject, each per second.
#[derive(Default, Serialize)]
pub struct Row {
    /// What it is of.
    #[serde(flatten)]
    pub subject: Subject,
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
    /// The first few that its I/O is charged to, each as `COMM PID`.
    pub processes: Vec<String>,
    /// The nanoseconds in the calls that have ended.
    pub time_ns: u64,
    /// Those in their waits, by kind.
    pub waits: BTreeMap<&'static str, u64>,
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
    /// The kind of wait that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<&'static str>,
}

/// Sums events by their subject.
#[derive(Default)]
pub struct Activity {
    by: Grouping,
    rows: FxHashMap<Rc<Subject>, Totals>,
    /// By the numbers of the definitions that decide it: an event's subject.
    subjects: FxHashMap<[Option<u64>; 2], Rc<Subject>>,
    /// By process: the name that its row has.
    comms: FxHashMap<u32, String>,
}

#[derive(Default)]
struct Totals {
    /// Read and written at VFS, and then at BLK.
    bytes: [u64; 4],
    calls: u64,
    time_ns: u64,
    waits_ns: [u64; WaitKind::ALL.len()],
    /// The hits, and the reads that could have been hits.
    hits: (u64, u64),
    latencies: Option<Histogram<u32>>,
    processes: Vec<(u32, String)>,
    last_owner: Option<TaskId>,
}

impl Default for Subject {
    fn default() -> Self {
        Self::File { path: NO_FILE.into() }
    }
}

impl Subject {
    /// What a table calls it.
    pub fn label(&self) -> String {
        match self {
            Self::Process { pid: 0, comm } => comm.clone(),
            Self::Process { pid, comm } => format!("{comm} {pid}"),
            Self::Cgroup { name: Some(text), .. }
            | Self::Cgroup { cgroup: text, .. }
            | Self::File { path: text }
            | Self::Device { device: text } => text.clone(),
        }
    }

    /// What stands for those that have been added up.
    fn others(by: Grouping) -> Self {
        match by {
            Grouping::File => Self::File { path: "(other files)".into() },
            Grouping::Process => Self::Process { pid: 0, comm: "(other processes)".into() },
            Grouping::Cgroup => Self::Cgroup { cgroup: "(other cgroups)".into(), name: None },
            Grouping::Device => Self::Device { device: "(other devices)".into() },
        }
    }
}

impl Totals {
    fn latencies(&mut self) -> &mut Histogram<u32> {
        // One digit keeps it small, since there may be very many files.
        let new = || Histogram::new_with_bounds(64, 1 << 40, 1).expect("these bounds are valid");
        self.latencies.get_or_insert_with(new)
    }

    fn add_process(&mut self, pid: u32, comm: impl FnOnce() -> String) {
        if self.processes.len() < MAX_PROCESSES && self.processes.iter().all(|known| known.0 != pid)
        {
            self.processes.push((pid, comm()));
        }
    }

    fn add(&mut self, event: &Event, owner: Option<TaskId>, context: &Context) {
        let duration_ns = event.duration_ns();
        if event.is_wait() {
            return self.waits_ns[context.wait_kind(event) as usize] += duration_ns.unwrap_or(0);
        }
        if std::mem::replace(&mut self.last_owner, owner) != owner
            && let Some(task) = owner.and_then(|owner| context.names.task(owner))
        {
            self.add_process(task.pid, || printable(&task.comm));
        }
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
        if let Some(duration_ns) = duration_ns {
            self.time_ns += duration_ns;
            self.latencies().saturating_record(duration_ns);
        }
    }

    fn merge(&mut self, other: Self) {
        let sums = self
            .bytes
            .iter_mut()
            .chain(&mut self.waits_ns)
            .chain([&mut self.calls, &mut self.time_ns]);
        let more =
            other.bytes.into_iter().chain(other.waits_ns).chain([other.calls, other.time_ns]);
        sums.zip(more).for_each(|(sum, more)| *sum += more);
        self.hits = (self.hits.0 + other.hits.0, self.hits.1 + other.hits.1);
        if let Some(latencies) = other.latencies {
            self.latencies().add(latencies).expect("their bounds are the same");
        }
        other.processes.into_iter().for_each(|(pid, comm)| self.add_process(pid, || comm));
    }
}

impl Watcher for Activity {
    fn add(&mut self, event: &Event, _: bool, context: &mut Context) {
        if event.level == Level::Meta && !event.is_wait() {
            return;
        }
        let owner = context.owner(event);
        let subject = self.subject(event, owner, context);
        self.rows.entry(subject).or_default().add(event, owner, context);
        if self.rows.len() > MAX_ROWS {
            self.fold_quiet_rows();
        }
    }

    fn release(&mut self, _: &mut Released) {
        self.subjects.clear();
    }
}

impl Activity {
    /// One that has a row for each of those.
    pub fn new(by: Grouping) -> Self {
        Self { by, ..Self::default() }
    }

    fn subject(
        &mut self,
        event: &Event,
        owner: Option<TaskId>,
        context: &mut Context,
    ) -> Rc<Subject> {
        let key = match self.by {
            Grouping::File => [event.file_id().map(u64::from), None],
            Grouping::Process | Grouping::Cgroup => [owner.map(u64::from), None],
            Grouping::Device => {
                [event.file_id().map(u64::from), event.get(iotracer_trace::Field::Device)]
            }
        };
        let find = || {
            let task =
                owner.and_then(|owner| context.names.task(owner)).cloned().unwrap_or_default();
            Rc::new(match self.by {
                Grouping::File => {
                    let file = event.file_id().and_then(|file| context.names.file(file));
                    Subject::File {
                        path: file.map_or(NO_FILE.into(), |file| printable(&file.path)),
                    }
                }
                Grouping::Process => {
                    let comm = self.comms.entry(task.pid).or_insert_with(|| printable(&task.comm));
                    Subject::Process { pid: task.pid, comm: comm.clone() }
                }
                Grouping::Cgroup => Subject::Cgroup {
                    cgroup: printable(&task.cgroup),
                    name: cgroup::name(&task.cgroup),
                },
                Grouping::Device => {
                    let own = context.device(event).map(printable);
                    let device =
                        own.or_else(|| Some(context.volume(event)?.devices.first()?.to_string()));
                    Subject::Device { device: device.unwrap_or(NO_DEVICE.into()) }
                }
            })
        };
        self.subjects.entry(key).or_insert_with(find).clone()
    }

    #[cold]
    fn fold_quiet_rows(&mut self) {
        let mut rows: Vec<_> = self.rows.drain().collect();
        // A call weighs as much as a page, so that a file is also busy with calls that move nothing.
        rows.select_nth_unstable_by_key(MAX_ROWS / 2, |(_, totals)| {
            Reverse(totals.bytes.iter().sum::<u64>() + 4096 * totals.calls)
        });
        let quiet = rows.split_off(MAX_ROWS / 2);
        self.rows.extend(rows);
        let others = self.rows.entry(Subject::others(self.by).into()).or_default();
        quiet.into_iter().for_each(|(_, totals)| others.merge(totals));
    }

    /// The rates over the time since the last call.
    pub fn take_rows(&mut self, elapsed: Duration) -> Vec<Row> {
        let rate = |amount: u64| (amount as f64 / elapsed.as_secs_f64()).ceil() as u64;
        let row = |(subject, totals): (Rc<Subject>, Totals)| {
            let [vfs_read_bytes, vfs_write_bytes, blk_read_bytes, blk_write_bytes] =
                totals.bytes.map(rate);
            let waits = WaitKind::ALL.iter().zip(totals.waits_ns).filter(|wait| wait.1 > 0);
            Row {
                subject: Rc::unwrap_or_clone(subject),
                vfs_read_bytes,
                vfs_write_bytes,
                blk_read_bytes,
                blk_write_bytes,
                calls: rate(totals.calls),
                hit_ratio: (totals.hits.1 > 0).then(|| totals.hits.0 as f64 / totals.hits.1 as f64),
                p99_ns: totals.latencies.map(|latencies| latencies.value_at_quantile(0.99)),
                processes: totals
                    .processes
                    .iter()
                    .map(|(pid, comm)| format!("{comm} {pid}"))
                    .collect(),
                time_ns: rate(totals.time_ns),
                waits: waits.map(|(kind, time_ns)| (kind.name(), rate(time_ns))).collect(),
            }
        };
        self.subjects.clear();
        self.comms.clear();
        self.rows.drain().map(row).collect()
    }
}

/// The calls and bios that hang at `now_ns` on the recording's clock, oldest first.
pub fn unfinished(context: &Context, now_ns: u64) -> Vec<Unfinished> {
    let (names, waits) = (&context.names, context.running_waits());
    let describe = |event: &Event| {
        let task = event.task_id().and_then(|task| names.task(task));
        Unfinished {
            op: event.operation().name(),
            path: event
                .file_id()
                .and_then(|file| names.file(file))
                .map(|file| printable(&file.path)),
            pid: task.map(|task| task.pid),
            pending_ns: now_ns.saturating_sub(event.time_ns),
            level: event.level.name(),
            comm: task.map(|task| printable(&task.comm)),
            wait: waits.get(&event.id).map(|wait| context.wait_kind(wait).name()),
        }
    };
    let all = context.running().filter(|event| !event.is_wait()).map(describe);
    all.take_while(|unfinished| unfinished.pending_ns >= MIN_UNFINISHED_NS).collect()
}
