//! The rows of threads and processes.

use super::model::TaskRow;
use crate::bounded::{BoundedMap, Weight};
use iotracer_display::units::printable;
use iotracer_trace::{Names, TaskId};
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

/// Adds up the rows that have the same ids, the busiest first. The busiest of each gives the name.
fn merge(mut rows: Vec<TaskRow>) -> Vec<TaskRow> {
    rows.retain(|row| row.load() != (0, 0));
    rows.sort_unstable_by_key(|a| (a.pid, a.tid, a.comm.is_empty(), Reverse(a.load())));
    rows.dedup_by(|a, kept| {
        ((a.pid, a.tid) == (kept.pid, kept.tid)).then(|| kept.merge(a)).is_some()
    });
    rows.sort_unstable_by_key(|row| (Reverse(row.load()), row.pid, row.tid));
    rows
}

impl Tasks {
    #[inline]
    pub(super) fn row(&mut self, owner: Owner) -> &mut TaskRow {
        self.rows.entry_evicting(owner, |_, row| self.folded.merge(&row))
    }

    /// The processes and the threads. The last of each is the sum of those that were folded.
    pub(super) fn finish(self, names: &Names) -> [Vec<TaskRow>; 2] {
        let has_folded = self.rows.has_evicted();
        let describe = |(owner, row)| {
            let (pid, tid, comm) = match owner {
                Owner::Task(task) => names.thread(task)?,
                // Writeback knows only the process, so it goes to its first thread.
                Owner::Process(pid) => (pid, pid, &[][..]),
            };
            Some(TaskRow { pid, tid: Some(tid), comm: printable(comm), ..row })
        };
        let mut threads = merge(self.rows.into_iter().filter_map(describe).collect());
        let mut processes =
            merge(threads.iter().map(|thread| TaskRow { tid: None, ..thread.clone() }).collect());
        if has_folded {
            let sum = TaskRow { folded: true, ..self.folded };
            processes.push(TaskRow { comm: "(other processes)".into(), ..sum.clone() });
            threads.push(TaskRow { comm: "(other threads)".into(), tid: Some(0), ..sum });
        }
        [processes, threads]
    }
}
