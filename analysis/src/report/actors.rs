//! The rows of threads and processes.

use super::model::Actor;
use crate::bounded::{Bounded, Weight};
use iotracer_display::units::printable;
use iotracer_trace::Names;
use std::cmp::Reverse;

/// Whom I/O is charged to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Who {
    /// The task of that number.
    Task(u64),
    /// The process of that id, for the writeback of what it dirtied.
    Origin(u64),
}

#[derive(Default)]
pub(super) struct Actors {
    rows: Bounded<Who, Actor>,
    /// The sum of the rows that there was no room for.
    folded: Actor,
}

impl Weight for Actor {
    fn weight(&self) -> u64 {
        self.load().0
    }
}

/// Adds up the actors that have the same ids, the busiest first. The busiest of each gives the name.
fn merge(mut actors: Vec<Actor>) -> Vec<Actor> {
    actors.retain(|actor| actor.load() != (0, 0));
    actors.sort_unstable_by_key(|a| (a.pid, a.tid, a.comm.is_empty(), Reverse(a.load())));
    actors.dedup_by(|a, kept| {
        ((a.pid, a.tid) == (kept.pid, kept.tid)).then(|| kept.merge(a)).is_some()
    });
    actors.sort_unstable_by_key(|actor| (Reverse(actor.load()), actor.pid, actor.tid));
    actors
}

impl Actors {
    #[inline]
    pub(super) fn entry(&mut self, who: Who) -> &mut Actor {
        self.rows.entry(who, |_, actor| self.folded.merge(&actor))
    }

    /// The processes and the threads. The last of each is the sum of those that were folded.
    pub(super) fn finish(self, names: &Names) -> [Vec<Actor>; 2] {
        let has_folded = self.rows.has_evicted();
        let describe = |(who, actor)| {
            let (pid, tid, comm) = match who {
                Who::Task(number) => names.thread(number)?,
                // Writeback knows only the process, so it goes to its first thread.
                Who::Origin(pid) => (pid as u32, pid as u32, &[][..]),
            };
            Some(Actor { pid, tid: Some(tid), comm: printable(comm), ..actor })
        };
        let mut threads = merge(self.rows.into_iter().filter_map(describe).collect());
        let mut processes =
            merge(threads.iter().map(|thread| Actor { tid: None, ..thread.clone() }).collect());
        if has_folded {
            let sum = Actor { folded: true, ..self.folded };
            processes.push(Actor { comm: "(other processes)".into(), ..sum.clone() });
            threads.push(Actor { comm: "(other threads)".into(), tid: Some(0), ..sum });
        }
        [processes, threads]
    }
}
