//! From the running totals to the report.

use super::{
    Analysis,
    accesses::Totals,
    model::{Actor, File, Overhead, Report, Slow},
    waits::Inside,
};
use crate::{input::Summary, units::printable};
use iotracer_trace::{Cause, Field, Level, Op};
use std::{cmp::Reverse, collections::BTreeMap};

fn amplification(vfs: Totals, blk: Totals) -> Option<f64> {
    (vfs.bytes > 0).then(|| blk.bytes as f64 / vfs.bytes as f64)
}

/// Adds up the actors that have the same ids. The busiest of each gives the name.
fn merge(actors: impl Iterator<Item = Actor>) -> Vec<Actor> {
    let load = |actor: &Actor| (actor.vfs.bytes().saturating_add(actor.blk.bytes()), actor.time_ns);
    let mut actors: Vec<_> = actors.filter(|actor| load(actor) != (0, 0)).collect();
    actors.sort_by_key(|actor| (actor.comm.is_empty(), Reverse(load(actor))));
    let mut merged = BTreeMap::new();
    for actor in actors {
        let add = |total: &mut Actor| {
            total.vfs.merge(&actor.vfs);
            total.blk.merge(&actor.blk);
            (total.syncs, total.time_ns) =
                (total.syncs + actor.syncs, total.time_ns.saturating_add(actor.time_ns));
        };
        merged.entry((actor.pid, actor.tid)).and_modify(add).or_insert_with(|| actor.clone());
    }
    let mut merged: Vec<_> = merged.into_values().collect();
    merged.sort_by_key(|actor| Reverse(load(actor)));
    merged
}

impl Analysis {
    pub(crate) fn finish(mut self, summary: &Summary) -> Report {
        let names = &summary.names;
        self.open.drain().for_each(|mut call| self.times.end_call(&mut call));

        let mut files = self.files;
        files.retain(|file| file.bytes() > 0 || file.syncs > 0);
        for file in &mut files {
            file.path = names
                .file_numbered(file.numbers.0)
                .map(|name| printable(&name.path))
                .unwrap_or_default();
            file.incarnations = 1;
            file.readahead.give_up();
        }
        files.sort_by(|a, b| (&a.path, b.bytes()).cmp(&(&b.path, a.bytes())));
        files.dedup_by(|file, kept| (file.path == kept.path).then(|| kept.merge(file)).is_some());
        for file in &mut files {
            let (vfs, blk) = (file.vfs.traffic, file.blk.traffic);
            file.read_amplification = amplification(vfs.reads, blk.reads);
            file.write_amplification = amplification(vfs.writes, blk.writes);
        }
        files.sort_by_key(|file: &File| Reverse(file.bytes()));

        let tasks = (0..).zip(self.tasks).filter_map(|(number, actor)| {
            let task = names.task_numbered(number)?;
            Some(Actor { pid: task.pid, tid: Some(task.tid), comm: printable(&task.comm), ..actor })
        });
        // Writeback knows only the process that dirtied the data, so it goes to its first thread.
        let origins = self.origins.into_iter().map(|(pid, blk)| Actor {
            pid: pid as u32,
            tid: Some(pid as u32),
            blk,
            ..Actor::default()
        });
        let threads = merge(tasks.chain(origins));

        let mut devices = BTreeMap::<String, Overhead>::new();
        for (name, overhead) in self.devices {
            let total = devices
                .entry(printable(names.text_numbered(name).unwrap_or_default()))
                .or_default();
            total.journal.merge(&overhead.journal);
            total.metadata.merge(&overhead.metadata);
            total.flushes += overhead.flushes;
        }
        let latency = [Level::Vfs, Level::Blk].into_iter().zip(&self.times.latencies).flat_map(
            |(level, all)| {
                Op::ALL
                    .into_iter()
                    .zip(all)
                    .filter_map(move |(op, one)| Some(one.as_ref()?.finish(level.name(), op)))
            },
        );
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

        Report {
            events: self.events,
            lost: summary.total_lost(),
            duration_ns: summary.duration_ns,
            caveats: summary.caveats(),
            recording: summary.header.clone(),
            files,
            processes: merge(threads.iter().map(|thread| Actor { tid: None, ..thread.clone() })),
            threads,
            devices,
            latency: latency.collect(),
            syncs,
            slowest,
            slowest_bios,
            functions: self.functions.finish(names),
            rings: self.rings.finish(),
        }
    }
}

impl Slow {
    fn of(event: &iotracer_trace::Event, names: &iotracer_trace::Names) -> Self {
        let task = names.task(event).cloned().unwrap_or_default();
        Self {
            id: event.id,
            time_ns: event.time_ns,
            duration_ns: event.get(Field::Duration).unwrap_or(0),
            op: event.op.name(),
            cause: event.cause().map(Cause::name),
            path: names.file(event).map(|file| printable(&file.path)),
            size: event.size(),
            pid: task.pid,
            comm: printable(&task.comm),
            split: Default::default(),
            functions: Vec::new(),
        }
    }
}
