//! The rows of threads, processes and cgroups.

use super::model::TaskRow;
use crate::bounded::{BoundedMap, Weight};
use iotracer_display::{cgroup, units::printable};
use iotracer_trace::{Names, TaskId};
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
    rows: BoundedMap<Owner, TaskRow>,
    /// The sum of the rows that were evicted.
    folded: TaskRow,
}

impl Weight for TaskRow {
    fn weight(&self) -> u64 {
        self.load().0
    }
}

/// Adds up the rows that have the same key, the busiest first. The busiest of each gives the name.
fn merge<K: Ord>(rows: impl Iterator<Item = TaskRow>, key: impl Fn(&TaskRow) -> K) -> Vec<TaskRow> {
    let mut rows: Vec<_> = rows.filter(|row| row.load() != (0, 0)).collect();
    rows.sort_by_cached_key(|row| (key(row), row.comm.is_empty(), Reverse(row.load())));
    rows.dedup_by(|row, kept| (key(row) == key(kept)).then(|| kept.merge(row)).is_some());
    rows.sort_by_key(|row| (Reverse(row.load()), row.pid, row.tid));
    rows
}

impl Tasks {
    #[inline]
    pub(super) fn row(&mut self, owner: Owner) -> &mut TaskRow {
        self.rows.entry_evicting(owner, |_, row| self.folded.merge(&row))
    }

    /// A row for each owner, with its cgroup. Writeback knows only the process, so it goes to its first
    /// thread, and to the cgroup in which it has written the most.
    fn describe(rows: BoundedMap<Owner, TaskRow>, names: &Names) -> Vec<TaskRow> {
        let (mut all, mut writebacks, mut writers) = (Vec::new(), Vec::new(), FxHashMap::default());
        for (owner, row) in rows.into_iter() {
            match owner {
                Owner::Process(pid) => writebacks.push(TaskRow { pid, tid: Some(pid), ..row }),
                Owner::Task(task) => all.extend(names.task_numbered(task.0).map(|task| {
                    let (pid, tid, comm) = (task.pid, Some(task.tid), printable(&task.comm));
                    let most = writers.entry(pid).or_insert((0, &task.cgroup));
                    *most = (row.vfs.writes.bytes, &task.cgroup).max(*most);
                    TaskRow { pid, tid, comm, cgroup: Some(printable(&task.cgroup)), ..row }
                })),
            }
        }
        let cgroup = |pid| Some(writers.get(&pid).map_or(String::new(), |most| printable(most.1)));
        all.extend(writebacks.into_iter().map(|row| TaskRow { cgroup: cgroup(row.pid), ..row }));
        all
    }

    /// The processes, the threads and the cgroups. The last of each is the sum of those that were folded.
    pub(super) fn finish(self, names: &Names) -> [Vec<TaskRow>; 3] {
        let (has_folded, all) = (self.rows.has_evicted(), Self::describe(self.rows, names));
        let mut threads =
            merge(all.iter().map(|row| TaskRow { cgroup: None, ..row.clone() }), |it| {
                (it.pid, it.tid)
            });
        let mut processes =
            merge(threads.iter().map(|row| TaskRow { tid: None, ..row.clone() }), |it| it.pid);
        let in_cgroups =
            all.into_iter().filter(|row| row.cgroup.as_ref().is_some_and(|it| !it.is_empty()));
        let mut cgroups =
            merge(in_cgroups.map(|row| TaskRow { tid: None, ..row }), |it| it.cgroup.clone());
        cgroups.iter_mut().for_each(|row| {
            row.name = row.cgroup.as_ref().and_then(|it| cgroup::name(it.as_bytes()))
        });
        if has_folded {
            let sum = TaskRow { folded: true, ..self.folded };
            let others = String::from("(other cgroups)");
            processes.push(TaskRow { comm: "(other processes)".into(), ..sum.clone() });
            cgroups.push(TaskRow { comm: others.clone(), cgroup: Some(others), ..sum.clone() });
            threads.push(TaskRow { comm: "(other threads)".into(), tid: Some(0), ..sum });
        }
        [processes, threads, cgroups]
    }
}
