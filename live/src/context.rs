//! What every live view needs: names, what is running, and whose and where an event is.

use iotracer_trace::{
    Event, Field, FileId, Level, Op, Operation, TaskId, WaitKind,
    live::{LiveNames, Reference, Released},
    open_events::OpenEvents,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    collections::BTreeMap,
    ffi::OsStr,
    mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    rc::Rc,
};

/// So many processes that have written are remembered for certain, and at most twice as many.
const MIN_WRITERS: usize = 1 << 12;

/// A directory or a device that is recorded, or a filesystem that is mounted below one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// Where it is.
    pub path: PathBuf,
    /// The PATH argument that covers it, or else its mount point.
    pub label: Rc<str>,
    /// The names of its block devices.
    pub devices: Vec<Rc<str>>,
}

type PathTest = dyn Fn(&Path) -> bool;

/// What is known of a file's place.
#[derive(Clone, Copy, Default)]
struct Place {
    /// Its index in `volumes`.
    volume: Option<usize>,
    is_ignored: bool,
}

/// What a [`Watcher`](crate::Watcher) can ask.
#[derive(Default)]
pub struct Context {
    /// The definitions.
    pub names: LiveNames,
    /// By id, and so oldest first: the events that have gone on for over half a second.
    running: BTreeMap<u64, Event>,
    volumes: Vec<Volume>,
    by_path: FxHashMap<PathBuf, usize>,
    places: FxHashMap<FileId, Place>,
    is_ignored: Option<Box<PathTest>>,
    /// The tasks of the calls whose bios may still come.
    callers: OpenEvents<TaskId>,
    /// By process: the task that has last written, lately and before that.
    writers: [FxHashMap<u32, TaskId>; 2],
    last_writer: Option<TaskId>,
}

impl Context {
    /// Replaces the volumes. Of two with one path, the first counts.
    pub fn set_volumes(&mut self, volumes: Vec<Volume>) {
        self.by_path =
            volumes.iter().enumerate().rev().map(|(index, it)| (it.path.clone(), index)).collect();
        self.volumes = volumes;
        self.places.clear();
    }

    /// Leaves out the events on the files whose paths pass `test`.
    pub fn ignore(&mut self, test: impl Fn(&Path) -> bool + 'static) {
        self.is_ignored = Some(Box::new(test));
    }

    #[inline]
    fn place(&mut self, file: FileId) -> Place {
        *self.places.entry(file).or_insert_with(|| {
            let Some(name) = self.names.file(file) else { return Place::default() };
            let path = Path::new(OsStr::from_bytes(&name.path));
            // That is how a file is named which has no path here.
            let is_foreign = |above: &Path| above == Path::new("/") && path.starts_with("/proc");
            Place {
                volume: path
                    .ancestors()
                    .filter(|it| !is_foreign(it))
                    .find_map(|it| self.by_path.get(it).copied()),
                is_ignored: self.is_ignored.as_ref().is_some_and(|test| test(path)),
            }
        })
    }

    /// Takes in an event as it first comes. Returns whether it is wanted.
    #[inline]
    pub(crate) fn admit(&mut self, event: &Event, unfinished: bool) -> bool {
        if self.is_ignored.is_some()
            && event.file_id().is_some_and(|file| self.place(file).is_ignored)
        {
            return false;
        }
        if let (Level::Vfs, Some(task)) = (event.level, event.task_id()) {
            self.callers.sweep(event.time_ns, |_| {});
            self.callers.insert(event.id, event.end_ns(), task);
            if matches!(event.op, Op::Write | Op::Fault) && self.last_writer != Some(task) {
                self.note_writer(task);
            }
        }
        if unfinished {
            self.running.insert(event.id, *event);
        }
        true
    }

    #[inline(never)]
    fn note_writer(&mut self, task: TaskId) {
        if self.writers[0].len() == MIN_WRITERS {
            self.writers[1] = mem::take(&mut self.writers[0]);
        }
        self.writers[0].extend(self.names.task(task).map(|it| (it.pid, task)));
        self.last_writer = Some(task);
    }

    /// Takes in the final form of an event that was running. Returns whether it is wanted.
    pub(crate) fn end(&mut self, event: &Event) -> bool {
        let is_ignored = event.file_id().is_some_and(|file| self.place(file).is_ignored);
        self.running.remove(&event.id).is_some() && !event.is_withdrawn() && !is_ignored
    }

    pub(crate) fn sweep(&mut self, mut in_use: FxHashSet<Reference>) -> Released {
        in_use.extend(self.running.values().flat_map(Event::references));
        in_use.extend(
            self.writers.iter().flat_map(FxHashMap::values).map(|&task| Reference::Task(task)),
        );
        self.places = FxHashMap::default();
        self.names.sweep(&in_use)
    }

    /// The events that have gone on for over half a second, the oldest first. A wait before a call that
    /// is not known to be a watched one is left out.
    pub fn running(&self) -> impl Iterator<Item = &Event> {
        let is_placeholder =
            |event: &Event| event.level == Level::Vfs && event.operation() == Operation::Named;
        let has_placeholder = move |event: &Event| {
            event.parent().and_then(|id| self.running.get(&id)).is_some_and(is_placeholder)
        };
        self.running.values().filter(move |event| !is_placeholder(event) && !has_placeholder(event))
    }

    /// Those of them that are calls.
    pub fn running_calls(&self) -> impl Iterator<Item = &Event> {
        self.running().filter(|event| event.level == Level::Vfs)
    }

    /// Whether the event with that id has gone on for over half a second.
    pub fn is_running(&self, id: u64) -> bool {
        self.running.contains_key(&id)
    }

    /// By the id of their calls: the waits that are going on.
    pub fn running_waits(&self) -> FxHashMap<u64, &Event> {
        self.running()
            .filter(|event| event.is_wait())
            .filter_map(|wait| Some((wait.parent()?, wait)))
            .collect()
    }

    /// What a wait is for.
    pub fn wait_kind(&self, wait: &Event) -> WaitKind {
        let name = wait.get(Field::Name).and_then(|name| self.names.text(name.into()));
        WaitKind::ALL
            .into_iter()
            .find(|kind| Some(kind.name().as_bytes()) == name)
            .unwrap_or(WaitKind::Other)
    }

    /// Whom an event is charged to. For a bio that is who made its call, or else who dirtied its data.
    #[inline]
    pub fn owner(&mut self, event: &Event) -> Option<TaskId> {
        if event.level != Level::Blk {
            return event.task_id();
        }
        let caller = event.parent().and_then(|id| {
            self.callers.get(id).copied().or_else(|| self.running.get(&id)?.task_id())
        });
        let writer = || {
            let pid = event.get(Field::Origin)? as u32;
            self.writers.iter().find_map(|writers| writers.get(&pid).copied())
        };
        caller.or_else(writer).or(event.task_id())
    }

    /// The name of a bio's device.
    pub fn device(&self, bio: &Event) -> Option<&[u8]> {
        self.names.text(bio.get(Field::Device)?.into())
    }

    /// The volume of an event's file, or else the first that is on its device.
    pub fn volume(&mut self, event: &Event) -> Option<&Volume> {
        let of_file = event.file_id().and_then(|file| self.place(file).volume);
        of_file.map(|index| &self.volumes[index]).or_else(|| {
            let device = self.device(event)?;
            self.volumes
                .iter()
                .find(|volume| volume.devices.iter().any(|it| it.as_bytes() == device))
        })
    }
}
