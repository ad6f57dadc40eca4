//! The files and processes that a live view may still hear of, in bounded memory.
//!
//! The recorder defines a number once and never takes it back, so a number is dropped here when it
//! has gone unused for longer than the recorder's own tables last.

use iotracer_display::units::printable;
use iotracer_trace::{Definition, Event, FileId, Level, Op};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// How many of each kind are kept for certain. At most twice as many are kept at all.
const MIN_PATHS: usize = 114_000;
const MIN_REMOVED_PATHS: usize = 7000;
const MIN_TASKS: usize = 28_000;

/// What stands for the path of a file that was idle for so long.
pub(super) const FORGOTTEN: &str = "(name no longer known)";

/// A map that keeps what was used lately. When `new` is full it becomes `old`.
struct Generations<V> {
    new: FxHashMap<u64, V>,
    old: FxHashMap<u64, V>,
    capacity: usize,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Process {
    pub pid: u32,
    pub comm: Rc<str>,
}

pub(super) struct RecentNames {
    paths: Generations<Rc<str>>,
    /// Those that were unlinked or renamed away, which only a file that is still open needs.
    removed_paths: Generations<Rc<str>>,
    tasks: Generations<Process>,
    files_defined: u64,
    tasks_defined: u64,
}

impl<V: Clone> Generations<V> {
    fn new(capacity: usize) -> Self {
        Self { new: FxHashMap::default(), old: FxHashMap::default(), capacity }
    }

    fn insert(&mut self, number: u64, value: V) {
        if self.new.len() == self.capacity {
            std::mem::swap(&mut self.new, &mut self.old);
            self.new.clear();
        }
        self.new.insert(number, value);
    }

    fn get(&mut self, number: u64) -> Option<V> {
        self.new.get(&number).cloned().or_else(|| {
            self.old.remove(&number).inspect(|value| self.insert(number, value.clone()))
        })
    }

    fn remove(&mut self, number: u64) -> Option<V> {
        self.new.remove(&number).or_else(|| self.old.remove(&number))
    }
}

impl Default for RecentNames {
    fn default() -> Self {
        Self {
            paths: Generations::new(MIN_PATHS),
            removed_paths: Generations::new(MIN_REMOVED_PATHS),
            tasks: Generations::new(MIN_TASKS),
            files_defined: 0,
            tasks_defined: 0,
        }
    }
}

impl RecentNames {
    pub(super) fn define(&mut self, definition: Definition) {
        match definition {
            Definition::File(file) => {
                self.paths.insert(self.files_defined, printable(&file.path).into());
                self.files_defined += 1;
            }
            Definition::Task(task) => {
                let process = Process { pid: task.pid, comm: printable(&task.comm).into() };
                self.tasks.insert(self.tasks_defined, process);
                self.tasks_defined += 1;
            }
            Definition::Text(_) => {}
        }
    }

    /// The path of the file that an event is on, if it is on one.
    pub(super) fn path(&mut self, event: &Event) -> Option<Rc<str>> {
        let number = event.file_id()?.0;
        let path = self.paths.get(number).or_else(|| self.removed_paths.get(number));
        Some(path.unwrap_or_else(|| FORGOTTEN.into()))
    }

    pub(super) fn process(&mut self, event: &Event) -> Option<Process> {
        self.tasks.get(event.task_id()?.0)
    }

    /// Lets the names that an event has removed go before those of files that are only idle.
    pub(super) fn note_removal(&mut self, event: &Event) {
        let removes = event.level == Level::Vfs
            && matches!(event.op, Op::Unlink | Op::Rename)
            && event.errno().is_none();
        if let Some(FileId(number)) = event.file_id().filter(|_| removes)
            && let Some(path) = self.paths.remove(number)
        {
            self.removed_paths.insert(number, path);
        }
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        let paths = [&self.paths, &self.removed_paths].map(|all| all.new.len() + all.old.len());
        paths[0] + paths[1] + self.tasks.new.len() + self.tasks.old.len()
    }
}
