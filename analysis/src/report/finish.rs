//! From the running totals to the report.

use super::{
    Analysis, Kind,
    amplification::Amplification,
    dirty::Unwritten,
    model::{Actor, File, Overhead, Report, Slow, Unfinished},
    waits::{Inside, Latency},
};
use crate::events::{elapsed_ns, is_thinned, path_text};
use iotracer_display::units::{count, printable};
use iotracer_trace::{Cause, Event, Field, Level, Names, Op, input::Summary};
use std::{cmp::Reverse, collections::BTreeMap};

/// A sentence for each table whose minor rows were folded.
fn folding(files: &[File], processes: &[Actor]) -> impl Iterator<Item = String> {
    let of_files = files.last().and_then(|sum| sum.folded).map(|paths| {
        format!(
            "Folded: {} minor paths are added up as (other files). Totals are exact, but a path \
             that was used again has only its later I/O in its own row. --path shows it whole.",
            count(paths)
        )
    });
    let of_actors = processes.last().is_some_and(|sum| sum.folded).then(|| {
        "Folded: minor threads are added up as (other threads) and (other processes). Totals are \
         exact, but a row lacks what was folded of it."
            .into()
    });
    of_files.into_iter().chain(of_actors)
}

fn path_of(event: &Event, names: &Names) -> Option<String> {
    Some(path_text(names.path_number(event.get(Field::File)?)?, names))
}

/// The process's id and the thread's name.
fn caller(event: &Event, names: &Names) -> (u32, String) {
    let (pid, _, comm) = event.get(Field::Task).and_then(|n| names.thread(n)).unwrap_or_default();
    (pid, printable(comm))
}

impl Analysis {
    fn latencies(&self, kind: Kind, level: Level) -> impl Iterator<Item = Latency> {
        let all = Op::ALL.into_iter().zip(&self.times.latencies[kind as usize]);
        all.filter_map(move |(op, one)| Some(one.as_ref()?.finish(level.name(), op)))
    }

    pub(super) fn finish(mut self, unwritten: &Unwritten, summary: &Summary) -> Report {
        let names = &summary.names;
        self.open.drain().for_each(|mut call| self.times.end_call(&mut call));
        let latency = self
            .latencies(Kind::Call, Level::Vfs)
            .chain(self.latencies(Kind::Bio, Level::Blk))
            .collect();
        let unrelated_latency = self.latencies(Kind::UnrelatedBio, Level::Blk).collect();

        let unwritten = (!is_thinned(summary.header.as_ref())).then_some(unwritten);
        let files = self.files.finish(unwritten, names);
        let [processes, threads] = self.actors.finish(names);
        let mut devices = BTreeMap::<String, Overhead>::new();
        for (name, overhead) in self.devices {
            let name = printable(names.text_numbered(name).unwrap_or_default());
            devices.entry(name).or_default().merge(&overhead);
        }
        let mut syncs: Vec<_> =
            self.times.syncs.iter().map(|(op, &all)| Inside { op: op.name(), ..all }).collect();
        syncs.sort_by_key(|inside| (Reverse(inside.duration_ns), inside.op));
        let [slowest, slowest_bios] = self.times.slowest.map(|slowest| {
            let describe = |(event, split, stack)| Slow {
                split,
                functions: self.functions.chain(stack, names),
                ..Slow::of(&event, names)
            };
            slowest.into_iter().map(describe).collect()
        });
        self.unfinished.sort_by_key(|event| Reverse(event.pending_ns));

        Report {
            unfinished: self.unfinished,
            events: self.events,
            lost: summary.total_lost(),
            duration_ns: summary.duration_ns,
            caveats: summary.caveats().into_iter().chain(folding(&files, &processes)).collect(),
            recording: summary.header.clone(),
            amplification: Amplification::new(&files, devices.values(), unwritten),
            files,
            processes,
            threads,
            devices,
            device_checks: summary.device_checks.clone(),
            latency,
            unrelated_latency,
            syncs,
            slowest,
            slowest_bios,
            functions: self.functions.finish(names),
            rings: self.rings.finish(),
        }
    }
}

impl Slow {
    fn of(event: &Event, names: &Names) -> Self {
        let (pid, comm) = caller(event, names);
        Self {
            id: event.id,
            time_ns: event.time_ns,
            duration_ns: elapsed_ns(event).unwrap_or(0),
            pending_ns: event.pending_ns(),
            op: event.op.name(),
            cause: event.cause().map(Cause::name),
            path: path_of(event, names),
            size: event.size(),
            pid,
            comm,
            split: Default::default(),
            functions: Vec::new(),
        }
    }
}

impl Unfinished {
    #[cold]
    pub(super) fn of(event: &Event, pending_ns: u64, names: &Names) -> Self {
        let (pid, comm) = caller(event, names);
        Self {
            op: printable(names.op(event)),
            path: path_of(event, names),
            pid,
            pending_ns,
            id: event.id,
            level: event.level.name(),
            time_ns: event.time_ns,
            comm,
            cause: event.cause().map(Cause::name),
            device: names.text(event, Field::Device).map(printable),
        }
    }
}
