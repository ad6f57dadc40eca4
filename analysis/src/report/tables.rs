//! The report as tables, for the terminal and for the page.

use super::{
    breakdown::{Breakdown, SyncPart},
    bursts,
    latency::Latency,
    model::{Report, SlowEvent},
    rings::Queue,
    stacks,
};
use crate::waits::ByKind;
use iotracer_display::{
    table::Table,
    units::{bytes, count, duration, percent},
};
use iotracer_trace::{Level, Route};

/// The title of [`Report::unfinished_table`].
pub(crate) const UNFINISHED_TITLE: &str = "Still running when the trace ended, the oldest first";
/// The title of the table of stacks.
pub(super) const STACKS_TITLE: &str = "Stacks";
/// Calls that are off the block layer for so long on average are not just copying.
const MIN_UNEXPLAINED_NS: u64 = 200_000;

pub(super) fn or_dash(amount: u64, show: fn(u64) -> String) -> String {
    if amount == 0 { "-".into() } else { show(amount) }
}

/// A duration, which is only a lower bound for what has not ended.
fn at_least(duration_ns: u64, is_pending: bool) -> String {
    format!("{}{}", if is_pending { ">" } else { "" }, duration(duration_ns))
}

/// The first `limit` rows and any sum of folded ones, which is last, and how many that leaves out.
pub(super) fn first_rows<T>(rows: &[T], limit: usize, is_sum: fn(&T) -> bool) -> (Vec<&T>, usize) {
    let (own, sum) = rows.split_at(rows.len() - usize::from(rows.last().is_some_and(is_sum)));
    (own.iter().take(limit).chain(sum).collect(), own.len().saturating_sub(limit))
}

fn shares(breakdown: &Breakdown) -> [String; 3] {
    [breakdown.above_ns, breakdown.queue_ns, breakdown.device_ns]
        .map(|part| percent(part, breakdown.total_ns()))
}

impl Report {
    pub(crate) fn unfinished_table(&self, limit: usize) -> Table {
        let mut table = Table::new(&["age>", "since>", "what", "by", "on<"]);
        for one in self.unfinished.iter().take(limit) {
            let what = [Some(one.level), one.cause, Some(&one.op)];
            table.row([
                duration(one.pending_ns),
                duration(one.time_ns),
                what.into_iter().flatten().collect::<Vec<_>>().join(" "),
                format!("{} {}", one.comm, one.pid),
                one.path.clone().or_else(|| one.device.clone()).unwrap_or_default(),
            ]);
        }
        table.note_more(self.unfinished.len().saturating_sub(limit));
        table
    }

    /// All but those of files and processes, each with its title.
    pub(crate) fn other_tables(&self, limit: usize) -> Vec<(&'static str, Table)> {
        vec![
            ("Latency, and where the time went", self.latency_table()),
            ("The time above the block layer, as a share of all", self.above_table()),
            ("Waits, and who is to blame", self.wait_table(limit)),
            ("Inside the average sync", self.sync_table()),
            (
                "Amplification: bytes at the device for each byte of the calls",
                self.amplification.table(self.recording.is_none()),
            ),
            ("The filesystem's own traffic, whoever caused it", self.device_table()),
            ("Slowest calls", slow_table(&self.slowest, limit.min(5))),
            ("Longest bursts of back-to-back calls", bursts::table(&self.bursts, limit.min(3))),
            (STACKS_TITLE, stacks::table(&self.stacks, limit)),
            ("Functions, with all that they call", self.function_table(limit)),
            ("Slowest bios, and the function that waited", self.waiter_table(limit.min(5))),
            ("io_uring", self.ring_table(limit)),
            (
                "How full io_uring's queues were, and how long a result lay there",
                self.queue_table(limit),
            ),
        ]
    }

    fn latency_table(&self) -> Table {
        let mut table = Table::new(&[
            "", "count>", "errors>", "p50>", "p99>", "max>", "total>", "above>", "queued>",
            "device>",
        ]);
        let unrelated = self.unrelated_latency.iter().map(|one| ("other ", one));
        for (prefix, one) in self.latency.iter().map(|one| ("", one)).chain(unrelated) {
            let (title, is_pending) = (format!("{prefix}{}", one.title()), one.unfinished > 0);
            if is_pending {
                let (unfinished, all) = (count(one.unfinished), count(one.count));
                table.note(format!(
                    "{title}: {unfinished} of {all} had not ended, and count with their age."
                ));
            }
            let head = [title, count(one.count), or_dash(one.errors, count)];
            let quantiles = [one.p50_ns, one.p99_ns].map(duration);
            let bounds = [one.max_ns, one.breakdown.total_ns()].map(|ns| at_least(ns, is_pending));
            table.row([&head[..], &quantiles, &bounds, &shares(&one.breakdown)].concat());
        }
        if !self.unrelated_latency.is_empty() {
            table.note(
                "The other bios are neither on these files nor caused by calls on them.".into(),
            );
        }
        if self.waits.is_none() && self.has_much_unexplained() {
            table.note(
                "Much of the time is above the block layer. To see what for, and who is to blame, \
                 record with --waits."
                    .into(),
            );
        }
        table
    }

    /// Whether the slow kinds of call spend a quarter of all calls' time above the block layer.
    fn has_much_unexplained(&self) -> bool {
        let calls = || self.latency.iter().filter(|one| one.level == Level::Vfs.name());
        let is_slow = |one: &&Latency| {
            one.breakdown.above_ns / one.count.max(1) >= MIN_UNEXPLAINED_NS
                || one.max_ns >= 50 * MIN_UNEXPLAINED_NS
        };
        let above_ns = calls()
            .filter(is_slow)
            .fold(0, |sum: u64, it| sum.saturating_add(it.breakdown.above_ns));
        let all_ns = calls().fold(0, |sum: u64, it| sum.saturating_add(it.breakdown.total_ns()));
        above_ns > all_ns / 4
    }

    /// The column "above" of the latency table, split by kind of wait.
    fn above_table(&self) -> Table {
        let is_split = |one: &&Latency| self.waits.is_some() && one.level == Level::Vfs.name();
        let mut all = ByKind::default();
        self.latency.iter().for_each(|one| all.merge(&one.waits.above_waits));
        let kinds: Vec<_> = all.ranked().into_iter().map(|(kind, _)| kind).collect();
        let titles = kinds.iter().map(|kind| format!("{}>", kind.name())).collect::<Vec<_>>();
        let titles = ["", "above>", "CPU>"].into_iter().chain(titles.iter().map(String::as_str));
        let mut table = Table::new(&titles.collect::<Vec<_>>());
        for one in self.latency.iter().filter(is_split) {
            let (above_ns, waits) = (one.breakdown.above_ns, one.waits.above_waits);
            let times = [above_ns, above_ns.saturating_sub(waits.total_ns())].into_iter();
            let shares =
                times.chain(kinds.iter().map(|&kind| waits[kind])).map(|time_ns| match time_ns {
                    0 => "-".into(),
                    _ => percent(time_ns, one.breakdown.total_ns()),
                });
            table.row([one.title()].into_iter().chain(shares).collect::<Vec<_>>());
        }
        table
    }

    fn wait_table(&self, limit: usize) -> Table {
        let mut table = Table::new(&["", "count>", "total>", "max>", "because of<"]);
        let rows = self.waits.as_deref().unwrap_or_default();
        for row in rows.iter().take(limit) {
            let blocker = row.blocker.as_ref().map(|blocker| match &blocker.path {
                Some(path) => format!("{} on {path}", blocker.name()),
                None => blocker.name(),
            });
            let cause = blocker.or(row.limit.clone()).or(row.function.clone()).unwrap_or_default();
            table.row([
                row.kind.into(),
                count(row.count),
                duration(row.time_ns),
                duration(row.max_ns),
                cause,
            ]);
        }
        table.note_more(rows.len().saturating_sub(limit));
        table
    }

    fn sync_table(&self) -> Table {
        let mut table = Table::new(&["", "takes>", "bios of", "count>", "bytes>", "in flight>"]);
        for sync in &self.syncs {
            let name = if sync.op == "write" { "O_DSYNC write" } else { sync.op };
            let mut head = [name.into(), duration(sync.duration_ns / sync.count)];
            let parts = [
                ("data", sync.data),
                ("journal", sync.journal),
                ("metadata", sync.metadata),
                ("flush", sync.flush),
            ];
            for (name, SyncPart { bios, bytes: size, time_ns, .. }) in
                parts.into_iter().filter(|part| part.1.bios > 0)
            {
                let all = if name == "flush" { sync.flushes } else { bios };
                let each = format!("{:.1}", all as f64 / sync.count as f64);
                let cells = [
                    name.into(),
                    each,
                    or_dash(size / sync.count, bytes),
                    duration(time_ns / sync.count),
                ];
                table.row([&std::mem::take(&mut head)[..], &cells].concat());
            }
            if !head[0].is_empty() {
                table.row([&head[..], &["nothing".into()]].concat());
            }
        }
        table
    }

    fn device_table(&self) -> Table {
        let mut table =
            Table::new(&["device<", "journal>", "metadata read>", "metadata written>", "flushes>"]);
        for (name, own) in &self.devices {
            let sizes = [own.journal.bytes(), own.metadata.reads.bytes, own.metadata.writes.bytes];
            table.row(
                [
                    &[name.clone()][..],
                    &sizes.map(|size| or_dash(size, bytes)),
                    &[count(own.flushes)],
                ]
                .concat(),
            );
            let check = self.device_checks.iter().find(|check| check.device == *name);
            if let Some(check) = check.filter(|check| check.flushes != own.flushes) {
                table.note(format!(
                    "In the whole recording {name} itself counted {}. Concurrent ones are merged.",
                    count(check.flushes)
                ));
            }
        }
        table
    }

    fn function_table(&self, limit: usize) -> Table {
        let mut table =
            Table::new(&["calls>", "time>", "VFS>", "BLK>", "in the device>", "function<"]);
        for one in self.functions.iter().take(limit) {
            let [vfs, blk] = [one.vfs_bytes, one.blk_bytes].map(|size| or_dash(size, bytes));
            table.row([
                count(one.calls),
                duration(one.duration_ns),
                vfs,
                blk,
                or_dash(one.device_ns, duration),
                one.name.clone(),
            ]);
        }
        table.note_more(self.functions.len().saturating_sub(limit));
        table
    }

    fn waiter_table(&self, limit: usize) -> Table {
        let mut table = Table::new(&["at>", "took>", "bio", "bytes>", "functions<"]);
        for bio in self.slowest_bios.iter().filter(|bio| !bio.functions.is_empty()).take(limit) {
            let what = format!("{} {}", bio.cause.unwrap_or(""), bio.op);
            table.row([
                duration(bio.time_ns),
                at_least(bio.duration_ns, bio.pending_ns.is_some()),
                what,
                bytes(bio.size),
                bio.functions.join(" > "),
            ]);
        }
        table
    }

    fn ring_table(&self, limit: usize) -> Table {
        let mut table = Table::new(&[
            "ring>",
            "requests>",
            "inline>",
            "queued>",
            "poll>",
            "worker>",
            "workers>",
            "batch>",
            "largest>",
            "process<",
        ]);
        let (rings, more) = first_rows(&self.rings, limit, |ring| ring.folded);
        for ring in rings {
            let routes = Route::ALL.map(|route| percent(ring.routes.count(route), ring.requests));
            let mode = if ring.polled { ", SQPOLL" } else { "" };
            let (number, process) = match ring.folded {
                true => ("-".into(), ring.comm.clone()),
                false => (ring.ring.to_string(), format!("{} {}{mode}", ring.comm, ring.pid)),
            };
            let rest = [
                count(ring.workers),
                format!("{:.1}", ring.mean_batch()),
                count(ring.largest_batch),
                process,
            ];
            table.row([&[number, count(ring.requests)][..], &routes, &rest].concat());
        }
        table.note_more(more);
        table
    }

    fn queue_table(&self, limit: usize) -> Table {
        let mut table = Table::new(&[
            "ring>",
            "SQ mean>",
            "SQ most>",
            "CQ mean>",
            "CQ most>",
            "at least>",
            "at most>",
        ]);
        let depths = |queue: &Option<Queue>| match queue {
            Some(it) => {
                [format!("{:.1}", it.mean_depth), format!("{}/{}", it.max_depth, it.entries)]
            }
            None => ["-".into(), "-".into()],
        };
        let known: Vec<_> =
            self.single_rings().filter(|ring| ring.completion_queue.is_some()).collect();
        for ring in known.iter().take(limit) {
            let means = match &ring.reaped {
                Some(it) => {
                    [it.in_ring_min_ns, it.in_ring_max_ns].map(|ns| duration(ns / it.results))
                }
                None => ["-".into(), "-".into()],
            };
            let (submissions, completions) =
                (depths(&ring.submission_queue), depths(&ring.completion_queue));
            table.row([&[ring.ring.to_string()][..], &submissions, &completions, &means].concat());
        }
        table.note_more(known.len().saturating_sub(limit));
        table
    }
}

fn slow_table(calls: &[SlowEvent], limit: usize) -> Table {
    let mut table =
        Table::new(&["at>", "took>", "above>", "queued>", "device>", "call", "by", "path<"]);
    for call in calls.iter().take(limit) {
        let Breakdown { above_ns, queue_ns, device_ns } = call.breakdown;
        let mut times = [call.time_ns, call.duration_ns, above_ns, queue_ns, device_ns]
            .map(|t| or_dash(t, duration));
        times[1] = at_least(call.duration_ns, call.pending_ns.is_some());
        table.row(
            [
                &times[..],
                &[call.op.into(), call.comm.clone(), call.path.clone().unwrap_or_default()],
            ]
            .concat(),
        );
    }
    table
}
