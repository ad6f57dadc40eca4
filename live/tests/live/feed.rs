//! Stands in for a recording.

use iotracer_live::{Live, Volume, Watcher};
use iotracer_trace::{
    Cause, Definition, Event, Field, FileId, FileKind, FileName, Level, Op, Sink, Task, TaskId,
    TextId, live::Reference,
};

pub(crate) const MS: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1000 * MS;

/// It begins with the process `db` in `/db.service`, and `/data` on `vda`.
pub(crate) struct Feed<W> {
    pub live: Live<W>,
    pub now_ns: u64,
    pub task: TaskId,
    /// How many texts, files, tasks and events it has made.
    counts: [u64; 4],
}

impl<W: Watcher> Feed<W> {
    pub(crate) fn new(watcher: W) -> Self {
        let mut feed =
            Self { live: Live::new(watcher), now_ns: 0, task: TaskId(0), counts: [0; 4] };
        let volume = |path: &str, devices: &[&str]| Volume {
            path: path.into(),
            label: path.into(),
            devices: devices.iter().map(|&name| name.into()).collect(),
        };
        feed.live.context.set_volumes(vec![volume("/", &[]), volume("/data", &["vda"])]);
        feed.process(7, "db", "/db.service");
        feed
    }

    fn next(&mut self, kind: usize) -> u64 {
        self.counts[kind] += 1;
        self.counts[kind] - 1
    }

    pub(crate) fn text(&mut self, text: &str) -> TextId {
        self.live.define(Definition::Text(text.into()));
        TextId(self.next(0))
    }

    pub(crate) fn file(&mut self, path: &str) -> FileId {
        self.live.define(Definition::File(FileName {
            identity: String::new(),
            path: path.into(),
            kind: FileKind::Regular,
        }));
        FileId(self.next(1))
    }

    /// Makes a new process the one that does what follows.
    pub(crate) fn process(&mut self, pid: u32, comm: &str, cgroup: &str) -> &mut Self {
        self.live.define(Definition::Task(Task {
            pid,
            tid: pid,
            comm: comm.into(),
            cgroup: cgroup.into(),
        }));
        self.task = TaskId(self.next(2));
        self
    }

    /// A call that begins now, and has not been sent.
    pub(crate) fn call(&mut self, op: Op, file: FileId) -> Event {
        let event = Event::new(self.next(3) + 2, self.now_ns, Level::Vfs, op);
        event.with(Field::Task, self.task).with(Field::File, file)
    }

    pub(crate) fn write(&mut self, file: FileId, size: u64, duration_ns: u64) -> Event {
        let event =
            self.call(Op::Write, file).with(Field::Size, size).with(Field::Duration, duration_ns);
        self.send(event)
    }

    /// The writeback of what a process has dirtied, which has not been sent.
    pub(crate) fn write_back(&mut self, file: FileId, size: u64, pid: u32) -> Event {
        let mut bio = self.call(Op::Write, file).with(Field::Size, size).with(Field::Duration, MS);
        bio.level = Level::Blk;
        bio.set_device(self.text("vda"));
        bio.with(Field::Cause, Cause::Writeback).with(Field::Origin, pid)
    }

    /// A wait of a call, which has not been sent.
    pub(crate) fn wait(&mut self, call: &Event, kind: &str) -> Event {
        let mut wait = self.call(Op::Named, FileId(0));
        wait.reuse_as_wait();
        wait.set_op_name(self.text(kind));
        wait.set_task(call.task_id());
        wait.set_file(call.file_id());
        wait.with(Field::Parent, call.id)
    }

    /// Sends an event, as unfinished if it has no duration.
    pub(crate) fn send(&mut self, event: Event) -> Event {
        self.live.event(&event, event.duration_ns().is_none());
        event
    }

    /// Ends an unfinished event now.
    pub(crate) fn end(&mut self, event: Event) {
        self.live.amend(&event.with(Field::Duration, self.now_ns - event.time_ns));
    }

    /// Lets time pass, as a recorder that still knows only the running process and the first file.
    pub(crate) fn pass(&mut self, duration_ns: u64) {
        for _ in 0..duration_ns / (100 * MS) {
            self.now_ns += 100 * MS;
            self.live.advance(self.now_ns);
            if self.live.context.names.is_sweep_due() {
                self.live.sweep(
                    [Reference::Task(self.task), Reference::File(FileId(0))].into_iter().collect(),
                );
            }
        }
    }
}
