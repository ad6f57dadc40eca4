//! The report as tables, for the terminal and for the page.

use super::{
    accesses::Accesses,
    model::{Actor, File, Report, Slow, Traffic},
    waits::{Part, Split},
};
use crate::{
    table::Table,
    units::{bytes, count, duration, percent, printable},
};
use clap::ValueEnum;
use iotracer_trace::Route;
use std::io::{self, Write};

/// How many files are told of in full.
const DETAILED: usize = 3;

/// What the first table has a row for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Grouping {
    #[default]
    File,
    Process,
    Thread,
}

fn or_dash(amount: u64, show: fn(u64) -> String) -> String {
    if amount == 0 { "-".into() } else { show(amount) }
}

fn traffic_cells(vfs: &Traffic, blk: &Traffic) -> Vec<String> {
    let cells = [vfs, blk].map(|Traffic { reads, writes }| {
        let all = reads.operations + writes.operations;
        let order =
            if all == 0 { "-".into() } else { percent(reads.sequential + writes.sequential, all) };
        [or_dash(reads.bytes, bytes), or_dash(writes.bytes, bytes), order]
    });
    cells.as_flattened().to_vec()
}

const TRAFFIC: [&str; 7] =
    ["VFS read>", "written>", "seq>", "BLK read>", "written>", "seq>", "syncs>"];

fn shares(split: &Split) -> [String; 3] {
    [split.above_ns, split.queue_ns, split.device_ns].map(|part| percent(part, split.total_ns()))
}

impl Report {
    /// What was recorded, in a line.
    pub(crate) fn headline(&self) -> String {
        let size = format!("{} events in {}", count(self.events), duration(self.duration_ns));
        match &self.recording {
            Some(header) => printable(
                format!("{size} on {} (Linux {}, {})", header.host, header.kernel, header.backend)
                    .as_bytes(),
            ),
            None => size,
        }
    }

    /// What it cannot say.
    pub(crate) fn limits(&self) -> impl Iterator<Item = &str> {
        let of_log = "A seven-field log has no durations, causes, links or syncs, so latency, cache \
            hits and the inside of syncs are unknown. `iotracectl record` has them.";
        self.caveats.iter().map(String::as_str).chain(self.recording.is_none().then_some(of_log))
    }

    pub(crate) fn write(&self, out: &mut impl Write, by: Grouping, limit: usize) -> io::Result<()> {
        writeln!(out, "{}", self.headline())?;
        self.limits().try_for_each(|limit| writeln!(out, "{}", crate::table::wrap(limit, "")))?;
        let mut tables = vec![match by {
            Grouping::File => ("Files", self.file_table(limit)),
            Grouping::Process => ("Processes", actors(&self.processes, limit)),
            Grouping::Thread => ("Threads", actors(&self.threads, limit)),
        }];
        if by == Grouping::File {
            tables.push(("Processes", actors(&self.processes, limit.min(5))));
        }
        tables.extend(self.other_tables(limit));
        for (title, table) in tables.iter().filter(|(_, table)| !table.is_empty()) {
            writeln!(out, "\n{title}")?;
            table.write(out, "  ")?;
        }
        let detailed = self.files.iter().filter(|file| by == Grouping::File && file.bytes() > 0);
        detailed.take(DETAILED.min(limit)).try_for_each(|file| file.write(out))
    }

    pub(crate) fn file_table(&self, limit: usize) -> Table {
        let mut table = Table::new(&[&TRAFFIC[..], &["hits>", "path<"]].concat());
        for file in self.files.iter().take(limit) {
            let hits = match file.cache.hits() {
                (_, 0) => "-".into(),
                (hits, all) => percent(hits, all),
            };
            let rest = vec![or_dash(file.syncs, count), hits, file.path.clone()];
            table.row([traffic_cells(&file.vfs.traffic, &file.blk.traffic), rest].concat());
        }
        table.note_more(self.files.len().saturating_sub(limit));
        table
    }

    /// All but those of files and processes, each with its title.
    pub(crate) fn other_tables(&self, limit: usize) -> Vec<(&'static str, Table)> {
        vec![
            ("Latency, and where the time went", self.latency_table()),
            ("Inside the average sync", self.sync_table()),
            (
                "Amplification: bytes at the device for each byte of the calls",
                self.amplification_table(),
            ),
            ("The filesystem's own traffic", self.device_table()),
            ("Slowest calls", slow_table(&self.slowest, limit.min(5))),
            ("Functions, with all that they call", self.function_table(limit)),
            ("Slowest bios, and the function that waited", self.waiter_table(limit.min(5))),
            ("io_uring", self.ring_table(limit)),
        ]
    }

    fn latency_table(&self) -> Table {
        let mut table = Table::new(&[
            "", "count>", "errors>", "p50>", "p99>", "max>", "total>", "above>", "queued>",
            "device>",
        ]);
        for one in &self.latency {
            let times = [one.p50_ns, one.p99_ns, one.max_ns, one.split.total_ns()].map(duration);
            let head =
                [format!("{} {}", one.level, one.op), count(one.count), or_dash(one.errors, count)];
            table.row([&head[..], &times, &shares(&one.split)].concat());
        }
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
            for (name, Part { bios, bytes: size, time_ns, .. }) in
                parts.into_iter().filter(|part| part.1.bios > 0)
            {
                let each = format!("{:.1}", bios as f64 / sync.count as f64);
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

    fn amplification_table(&self) -> Table {
        let (mut vfs, mut blk, mut own) =
            (Traffic::default(), Traffic::default(), Traffic::default());
        for file in &self.files {
            vfs.merge(&file.vfs.traffic);
            blk.merge(&file.blk.traffic);
        }
        self.devices
            .values()
            .flat_map(|device| [device.journal, device.metadata])
            .for_each(|part| own.merge(&part));
        let mut table = Table::new(&[
            "",
            "VFS>",
            "files' BLK>",
            "ratio>",
            "journal and metadata>",
            "ratio with those>",
        ]);
        for (name, vfs, blk, own) in [
            ("read", vfs.reads, blk.reads, own.reads),
            ("write", vfs.writes, blk.writes, own.writes),
        ] {
            let ratio = |size: u64| format!("{:.2}", size as f64 / vfs.bytes as f64);
            if vfs.bytes > 0 {
                let with = match self.recording {
                    Some(_) => [bytes(own.bytes), ratio(blk.bytes.saturating_add(own.bytes))],
                    None => ["?".into(), "?".into()],
                };
                table.row(
                    [
                        &[name.into(), bytes(vfs.bytes), bytes(blk.bytes), ratio(blk.bytes)][..],
                        &with,
                    ]
                    .concat(),
                );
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
                duration(bio.duration_ns),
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
        for ring in self.rings.iter().take(limit) {
            let routes = Route::ALL.map(|route| percent(ring.on(route), ring.requests));
            let process =
                format!("{} {}{}", ring.comm, ring.pid, if ring.polled { ", SQPOLL" } else { "" });
            let rest = [
                count(ring.workers),
                format!("{:.1}", ring.mean_batch()),
                count(ring.largest_batch),
                process,
            ];
            table
                .row([&[ring.ring.to_string(), count(ring.requests)][..], &routes, &rest].concat());
        }
        table.note_more(self.rings.len().saturating_sub(limit));
        table
    }
}

pub(crate) fn actors(actors: &[Actor], limit: usize) -> Table {
    let mut table = Table::new(&[&TRAFFIC[..], &["in calls>", "who<"]].concat());
    for actor in actors.iter().take(limit) {
        let thread =
            actor.tid.filter(|&tid| tid != 0).map_or(String::new(), |tid| format!("/{tid}"));
        let who = format!("{} {}{thread}", actor.comm, actor.pid);
        let rest = vec![or_dash(actor.syncs, count), or_dash(actor.time_ns, duration), who];
        table.row([traffic_cells(&actor.vfs, &actor.blk), rest].concat());
    }
    table.note_more(actors.len().saturating_sub(limit));
    table
}

fn slow_table(calls: &[Slow], limit: usize) -> Table {
    let mut table =
        Table::new(&["at>", "took>", "above>", "queued>", "device>", "call", "by", "path<"]);
    for call in calls.iter().take(limit) {
        let Split { above_ns, queue_ns, device_ns } = call.split;
        let times = [call.time_ns, call.duration_ns, above_ns, queue_ns, device_ns]
            .map(|t| or_dash(t, duration));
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

impl File {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let levels = [("VFS", &self.vfs), ("BLK", &self.blk)];
        writeln!(out, "\n{}", crate::table::shorten(&self.path, crate::table::WIDTH))?;
        for (level, accesses) in levels {
            match accesses.profile() {
                Some(name) => {
                    writeln!(out, "  {level}: {name}, over {}", duration(accesses.duration_ns()))?;
                }
                None => writeln!(out, "  {level}: nothing")?,
            }
        }
        if self.incarnations > 1 {
            writeln!(out, "  {} files have had this path in turn", count(self.incarnations))?;
        }
        let kinds = iotracer_trace::Cache::ALL.iter().zip(self.cache.0).filter(|kind| kind.1 > 0);
        let kinds: Vec<_> =
            kinds.map(|(cache, reads)| format!("{} {}", count(reads), cache.name())).collect();
        if !kinds.is_empty() {
            writeln!(out, "  reads: {}", kinds.join(", "))?;
        }
        if self.readahead.bytes > 0 {
            let (all, unused) = (bytes(self.readahead.bytes), bytes(self.readahead.unused_bytes));
            writeln!(out, "  read ahead: {all}, of which {unused} was never used")?;
        }
        writeln!(out)?;
        totals(levels).write(out, "  ")?;
        writeln!(out)?;
        sizes(levels).write(out, "  ")
    }
}

fn totals(levels: [(&str, &Accesses); 2]) -> Table {
    let mut table = Table::new(&[
        "",
        "operations>",
        "bytes>",
        "IOPS>",
        "throughput>",
        "sequential>",
        "random>",
    ]);
    for (level, accesses) in levels {
        for (direction, totals) in
            [("read", accesses.traffic.reads), ("write", accesses.traffic.writes)]
        {
            if totals.operations == 0 {
                continue;
            }
            let rate = |amount| accesses.rate(amount).map(|rate| rate.round() as u64);
            table.row([
                format!("{level} {direction}"),
                count(totals.operations),
                bytes(totals.bytes),
                rate(totals.operations).map_or("-".into(), count),
                rate(totals.bytes).map_or("-".into(), |rate| format!("{}/s", bytes(rate))),
                percent(totals.sequential, totals.operations),
                percent(totals.operations - totals.sequential, totals.operations),
            ]);
        }
    }
    table
}

fn sizes(levels: [(&str, &Accesses); 2]) -> Table {
    let mut limits: Vec<u64> =
        levels.iter().flat_map(|(_, level)| level.size_classes()).map(|c| c.up_to_bytes).collect();
    limits.sort_unstable();
    limits.dedup();
    let mut table = Table::new(&["size up to>", "VFS>", ">", "BLK>", ">"]);
    for limit in limits {
        let cells = levels.map(|(_, level)| {
            match level.size_classes().find(|class| class.up_to_bytes == limit) {
                Some(class) => [count(class.count), percent(class.count, level.operations())],
                None => Default::default(),
            }
        });
        table.row([&[bytes(limit)][..], cells.as_flattened()].concat());
    }
    table
}
