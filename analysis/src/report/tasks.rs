//! The rows of threads, processes, cgroups and commands.

use super::{
    bursts::{Burst, Bursts, Run},
    groups::{ByName, Group, GroupRow},
    model::TaskRow,
    usage::Tally,
};
use crate::{
    bounded::{BoundedMap, Weight},
    events::{Span, elapsed_ns},
};
use iotracer_display::{cgroup, units::printable};
use iotracer_trace::{Call, Names, TaskId};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Whom I/O is charged to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Task(TaskId),
    /// The process of that id, for the writeback of what it dirtied.
    Process(u32),
}

#[derive(Default)]
pub(super) struct Tasks {
    rows: BoundedMap<Owner, Row>,
    /// The sum of the rows that were evicted.
    folded: Tally,
    /// Those rows again, by name.
    commands: ByName,
    bursts: Bursts,
}

#[derive(Default)]
struct Row {
    tally: Tally,
    run: Run,
}

/// The last of each list is the sum of those that were folded.
pub(super) struct TaskTables {
    pub processes: Vec<TaskRow>,
    pub threads: Vec<TaskRow>,
    pub cgroups: Vec<TaskRow>,
    pub commands: Vec<GroupRow>,
    pub bursts: Vec<Burst>,
}

impl Weight for Row {
    fn weight(&self) -> u64 {
        self.tally.bytes()
    }
}

/// Adds up the rows that have the same key, the busiest first. The busiest of each gives the name.
fn merge<K: Ord>(rows: impl Iterator<Item = TaskRow>, key: impl Fn(&TaskRow) -> K) -> Vec<TaskRow> {
    let mut rows: Vec<_> = rows.filter(|row| row.tally.load() != (0, 0)).collect();
    rows.sort_by_cached_key(|row| (key(row), row.comm.is_empty(), Reverse(row.tally.load())));
    rows.dedup_by(|row, kept| {
        (key(row) == key(kept)).then(|| kept.tally.merge(&row.tally)).is_some()
    });
    rows.sort_by_cached_key(|row| (Reverse(row.tally.load()), row.pid, row.tid));
    rows.shrink_to_fit();
    rows
}

impl Tasks {
    #[inline(always)]
    fn entry(&mut self, owner: Owner, names: &Names) -> (&mut Row, &mut Bursts) {
        let row = self.rows.entry_evicting(owner, |owner, row| {
            self.folded.merge(&row.tally);
            self.bursts.end(&row.run);
            match owner {
                Owner::Task(task) => {
                    self.commands.add(names.thread(task).unwrap_or_default().2, &row.tally);
                }
                Owner::Process(_) => self.commands.rest.merge(&row.tally),
            }
        });
        (row, &mut self.bursts)
    }

    #[inline]
    pub(super) fn row(&mut self, owner: Owner, names: &Names) -> &mut Tally {
        &mut self.entry(owner, names).0.tally
    }

    /// Counts a call, and gives its thread's row.
    #[inline(always)]
    pub(super) fn add_call(&mut self, task: TaskId, call: Call<'_>) -> &mut Tally {
        let (row, bursts) = self.entry(Owner::Task(task), call.names);
        bursts.add(&mut row.run, task, call, Span::of(&call));
        row.tally.usage.add_call(call, elapsed_ns(&call));
        &mut row.tally
    }

    pub(super) fn finish(self, names: &Names) -> TaskTables {
        let Self { rows, folded, mut commands, mut bursts } = self;
        let has_folded = rows.has_evicted();
        let (mut all, mut writebacks, mut writers) = (Vec::new(), Vec::new(), FxHashMap::default());
        for (owner, Row { tally, run }) in rows.into_iter() {
            bursts.end(&run);
            match owner {
                Owner::Process(pid) => writebacks.push((pid, tally)),
                Owner::Task(task) => all.extend(names.task_numbered(task.0).map(|task| {
                    let (pid, tid, comm) = (task.pid, Some(task.tid), printable(&task.comm));
                    let own = (tally.vfs.writes.bytes, &task.cgroup, &task.comm);
                    let most = writers.entry(pid).or_insert(own);
                    *most = own.max(*most);
                    commands.add(&task.comm, &tally);
                    let cgroup = Some(printable(&task.cgroup));
                    TaskRow { pid, tid, comm, cgroup, tally, ..TaskRow::default() }
                })),
            }
        }
        // Writeback knows only the process. It goes to its first thread, and to the cgroup and the
        // name under which it has written the most.
        for (pid, tally) in writebacks {
            let writer = writers.get(&pid);
            match writer {
                Some((_, _, comm)) => commands.add(comm, &tally),
                None => commands.rest.merge(&tally),
            }
            let cgroup = Some(writer.map_or(String::new(), |most| printable(most.1)));
            all.push(TaskRow { pid, tid: Some(pid), cgroup, tally, ..TaskRow::default() });
        }

        // There can be tens of thousands of rows, so no list is copied for longer than it must be.
        let in_cgroups =
            all.iter().filter(|row| row.cgroup.as_ref().is_some_and(|it| !it.is_empty()));
        let mut cgroups = merge(in_cgroups.map(|row| TaskRow { tid: None, ..row.clone() }), |it| {
            it.cgroup.clone()
        });
        cgroups.iter_mut().for_each(|row| {
            row.name = row.cgroup.as_ref().and_then(|it| cgroup::name(it.as_bytes()));
        });
        let mut threads = merge(all.into_iter().map(|row| TaskRow { cgroup: None, ..row }), |it| {
            (it.pid, it.tid)
        });
        let mut processes =
            merge(threads.iter().map(|row| TaskRow { tid: None, ..row.clone() }), |it| it.pid);
        if has_folded {
            let sum = TaskRow { folded: true, tally: folded, ..TaskRow::default() };
            let others = String::from("(other cgroups)");
            processes.push(TaskRow { comm: "(other processes)".into(), ..sum.clone() });
            cgroups.push(TaskRow { comm: others.clone(), cgroup: Some(others), ..sum.clone() });
            threads.push(TaskRow { comm: "(other threads)".into(), tid: Some(0), ..sum });
        }
        let commands = commands.finish(|comm| Group::Command { comm }, "(other commands)");
        TaskTables { processes, threads, cgroups, commands, bursts: bursts.finish(names) }
    }
}
