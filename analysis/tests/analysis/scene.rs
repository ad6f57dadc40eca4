//! Builds a trace event by event, and analyses it.

use iotracer_analysis::{Diagnosis, Explanation, Grouping, Page, Question, Report};
use iotracer_trace::{
    Cause, Definition, DeviceCheck, Event, Field, FileId, FileKind, FileName, Header, Level, Names,
    Op, Operation, Route, Sink, Task, TaskId, TextId, Trailer, Writer,
    input::{Input, Selection},
};
use serde_json::{Value, json};
use std::path::PathBuf;
use tempfile::NamedTempFile;

pub(crate) const KIB: u64 = 1 << 10;
pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const MS: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1000 * MS;

/// Each call begins when the last has ended, and takes 1 ms unless it is changed. Its bios begin
/// with it.
pub(crate) struct Scene {
    pub header: Header,
    pub checks: Vec<DeviceCheck>,
    pub now_ns: u64,
    task: u64,
    names: Names,
    definitions: Vec<Definition>,
    events: Vec<Event>,
}

/// An input, and the part of it that is analysed.
pub(crate) struct Trace {
    file: NamedTempFile,
    paths: Vec<PathBuf>,
}

impl Scene {
    pub(crate) fn new() -> Self {
        let (header, checks, names, definitions, events) = Default::default();
        let mut scene = Self { header, checks, now_ns: 0, task: 0, names, definitions, events };
        scene.define(Definition::Text(b"vda".into()));
        scene.process(100);
        scene
    }

    fn define(&mut self, definition: Definition) -> u64 {
        self.definitions.push(definition.clone());
        self.names.define(definition)
    }

    /// Makes a new process the one that does what follows.
    pub(crate) fn process(&mut self, pid: u32) -> &mut Self {
        self.thread(pid, pid, "app")
    }

    pub(crate) fn thread(&mut self, pid: u32, tid: u32, comm: &str) -> &mut Self {
        let task = Task { pid, tid, comm: comm.into(), cgroup: b"/".into() };
        self.task = self.define(Definition::Task(task));
        self
    }

    /// Makes a new process in a cgroup the one that does what follows.
    pub(crate) fn in_cgroup(&mut self, pid: u32, cgroup: &str) -> &mut Self {
        let task = Task { pid, tid: pid, comm: "app".into(), cgroup: cgroup.into() };
        self.task = self.define(Definition::Task(task));
        self
    }

    /// Has the next event begin then.
    pub(crate) fn at(&mut self, time_ns: u64) -> &mut Self {
        self.now_ns = time_ns;
        self
    }

    /// Has the next event begin so much later.
    pub(crate) fn pause(&mut self, time_ns: u64) -> &mut Self {
        self.at(self.now_ns + time_ns)
    }

    /// The id of the last event.
    pub(crate) fn id(&mut self) -> u64 {
        self.last().id
    }

    pub(crate) fn name(&mut self, identity: &str, path: &str, kind: FileKind) -> u64 {
        self.define(Definition::File(FileName {
            identity: identity.into(),
            path: path.into(),
            kind,
        }))
    }

    /// A file that there has not been before.
    pub(crate) fn file(&mut self, path: &str) -> u64 {
        self.name(&format!("254:0:{}:1", self.definitions.len()), path, FileKind::Regular)
    }

    pub(crate) fn last(&mut self) -> &mut Event {
        self.events.last_mut().unwrap()
    }

    pub(crate) fn event(&mut self, level: Level, op: Op) -> &mut Self {
        let event = Event::new(self.events.len() as u64 + 2, self.now_ns, level, op);
        self.events.push(event.with(Field::Task, self.task));
        self.takes(MS)
    }

    /// Changes the last event, as the next three do.
    pub(crate) fn with(&mut self, field: Field, value: impl Into<u64>) -> &mut Self {
        self.last().set(field, value);
        self
    }

    pub(crate) fn flags(&mut self, flags: &str) -> &mut Self {
        let text = self.define(Definition::Text(flags.into()));
        self.with(Field::Flags, text)
    }

    pub(crate) fn takes(&mut self, duration_ns: u64) -> &mut Self {
        self.now_ns = self.now_ns.max(self.last().time_ns + duration_ns);
        self.with(Field::Duration, duration_ns)
    }

    pub(crate) fn never_ends(&mut self) -> &mut Self {
        self.last().set_pending(0);
        self
    }

    pub(crate) fn call(&mut self, op: Op, file: u64) -> &mut Self {
        self.event(Level::Vfs, op).with(Field::File, file).with(Field::Handle, file + 1)
    }

    pub(crate) fn range(&mut self, offset: u64, size: u64) -> &mut Self {
        self.with(Field::Offset, offset).with(Field::Size, size)
    }

    pub(crate) fn create(&mut self, path: &str) -> u64 {
        let file = self.file(path);
        self.call(Op::Open, file).flags("O_WRONLY|O_CREAT|CREATED");
        file
    }

    pub(crate) fn write(&mut self, file: u64, offset: u64, size: u64) -> &mut Self {
        self.call(Op::Write, file).range(offset, size)
    }

    pub(crate) fn read(&mut self, file: u64, offset: u64, size: u64) -> &mut Self {
        self.call(Op::Read, file).range(offset, size)
    }

    /// A `sync`, or a `syncfs` of the filesystem on that device.
    pub(crate) fn sync_whole(&mut self, operation: Operation, device: Option<u32>) -> &mut Self {
        self.event(Level::Vfs, Op::Named).last().set_operation(operation);
        self.last().set_device_number(device);
        self
    }

    /// A function, or a step of io_uring.
    pub(crate) fn named(&mut self, level: Level, name: &str) -> &mut Self {
        let text = self.define(Definition::Text(name.into()));
        self.event(level, Op::Named).with(Field::Name, text)
    }

    /// An `io_uring_enter` that submits so many requests.
    pub(crate) fn enter(&mut self, ring: u64, requests: u64) -> &mut Self {
        self.named(Level::Uring, "io_uring_enter")
            .with(Field::Ring, ring)
            .with(Field::Count, requests)
    }

    pub(crate) fn request(&mut self, ring: u64, file: u64, route: Route) -> &mut Self {
        self.named(Level::Uring, "read").with(Field::Ring, ring).with(Field::File, file);
        self.with(Field::Route, route)
    }

    /// A request of 3 ms, which the worker thread `tid` takes up after 1 ms.
    pub(crate) fn punted_request(&mut self, ring: u64, file: u64, tid: u32) -> &mut Self {
        let (start_ns, submitter) = (self.now_ns, self.task);
        let request = self.request(ring, file, Route::Worker).takes(3 * MS).id();
        self.thread(100, tid, "iou-wrk").at(start_ns + MS).named(Level::Uring, "work");
        self.task = submitter;
        self.with(Field::Ring, ring).with(Field::Parent, request).takes(2 * MS)
    }

    /// A bio that fills the page cache for the last call.
    pub(crate) fn fill(&mut self, file: u64, offset: u64, size: u64) -> &mut Self {
        self.bio(Op::Read, Cause::Demand, size).with(Field::File, file).range(offset, size);
        self.with(Field::Sector, (file << 24) + offset / 512).in_call(0)
    }

    /// Returns the file under its new name.
    pub(crate) fn rename(&mut self, file: u64, path: &str) -> u64 {
        let identity = self.names.file_numbered(file).unwrap().identity.clone();
        let renamed = self.name(&identity, path, FileKind::Regular);
        self.event(Level::Vfs, Op::Rename).with(Field::File, file).with(Field::NewFile, renamed);
        renamed
    }

    /// A bio without a parent.
    pub(crate) fn bio(&mut self, op: Op, cause: Cause, size: u64) -> &mut Self {
        self.event(Level::Blk, op)
            .with(Field::Device, 0u64)
            .with(Field::Cause, cause)
            .with(Field::Size, size)
    }

    /// Makes the last event a child of the last call, that begins `after_ns` after it.
    pub(crate) fn in_call(&mut self, after_ns: u64) -> &mut Self {
        let call = *self.events.iter().rfind(|event| event.level == Level::Vfs).unwrap();
        self.last().time_ns = call.time_ns + after_ns;
        self.with(Field::Parent, call.id)
    }

    fn text(&mut self, text: &str) -> TextId {
        TextId(self.define(Definition::Text(text.into())))
    }

    /// Gives the last call its CPU time.
    pub(crate) fn on_cpu(&mut self, cpu_ns: u64) -> &mut Self {
        self.last().set_cpu_ns(cpu_ns);
        self
    }

    /// Gives the last call its stack and its line.
    pub(crate) fn made_by(&mut self, stack: &str, source: &str) -> &mut Self {
        let [stack, source] = [stack, source].map(|text| self.text(text));
        self.last().set_stack(stack);
        self.last().set_source(source);
        self
    }

    /// A wait of the last call, that begins `after_ns` after it.
    pub(crate) fn wait(&mut self, kind: &str, after_ns: u64, duration_ns: u64) -> &mut Self {
        let mut wait = *self.events.iter().rfind(|event| event.level == Level::Vfs).unwrap();
        let (task, file) = (wait.task_id(), wait.file_id());
        wait.id = self.events.len() as u64 + 2;
        wait.reuse_as_wait();
        wait.set_op_name(self.text(kind));
        wait.set_task(task);
        wait.set_file(file);
        self.events.push(wait);
        self.in_call(after_ns).with(Field::Duration, duration_ns)
    }

    /// Blames the last wait on a process that has written so much of a file.
    pub(crate) fn blame(&mut self, pid: u32, comm: &str, path: &str, bytes: u64) -> &mut Self {
        let task =
            self.define(Definition::Task(Task { pid, comm: comm.into(), ..Task::default() }));
        let file = self.file(path);
        self.last().set_blocker(TaskId(task));
        self.last().set_blocker_file(FileId(file));
        self.last().set_blocker_write_bytes(bytes);
        self
    }

    /// Puts the last wait down to a cgroup's limit.
    pub(crate) fn limited(&mut self) -> &mut Self {
        let limit = self.text("cpu.max of /db: 1000 100000");
        self.last().set_limit(limit);
        self
    }

    pub(crate) fn write_back(&mut self, file: u64, offset: u64, size: u64) -> &mut Self {
        self.bio(Op::Write, Cause::Writeback, size).with(Field::File, file).range(offset, size);
        self.with(Field::Sector, (file << 24) + offset / 512)
    }

    pub(crate) fn end(&self) -> Trace {
        let file = NamedTempFile::new().unwrap();
        let mut writer = Writer::new(file.as_file(), &self.header).unwrap();
        self.definitions.iter().for_each(|definition| writer.define(definition.clone()));
        self.events.iter().for_each(|event| writer.event(event, event.pending_ns().is_some()));
        let trailer = Trailer { duration_ns: self.now_ns, ..Trailer::default() };
        writer.finish_checked(&trailer, &self.checks).unwrap();
        Trace { file, paths: Vec::new() }
    }
}

impl Trace {
    /// An input that is there already.
    pub(crate) fn of(contents: &[u8]) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        Self { file, paths: Vec::new() }
    }

    /// Selects one path, as `--path` does.
    pub(crate) fn only(self, path: &str) -> Self {
        Self { paths: vec![path.into()], ..self }
    }

    pub(crate) fn input(&self) -> Input {
        let mut selection = Selection::default();
        selection.paths.clone_from(&self.paths);
        Input::open(self.file.path()).unwrap().select(selection).unwrap()
    }

    /// The events that pass `test`.
    pub(crate) fn events(&self, test: impl Fn(&Event, &Names) -> bool) -> Vec<Event> {
        let mut events = Vec::new();
        let take = |event: &Event, names: &Names| {
            events.extend(test(event, names).then_some(*event));
            Ok(())
        };
        self.input().read(take).unwrap();
        events
    }

    /// The report as JSON.
    pub(crate) fn report(&self) -> Value {
        serde_json::to_value(Report::from_input(self.input()).unwrap()).unwrap()
    }

    /// The report as text.
    pub(crate) fn text(&self) -> String {
        self.text_by(Grouping::File, 10)
    }

    pub(crate) fn text_by(&self, by: Grouping, limit: usize) -> String {
        let mut text = Vec::new();
        Report::from_input(self.input()).unwrap().write_text(&mut text, by, limit).unwrap();
        String::from_utf8(text).unwrap()
    }

    /// What `explain` says, as JSON and as text.
    pub(crate) fn explain(&self, question: &Question) -> anyhow::Result<(Value, String)> {
        let (explanation, mut text) =
            (Explanation::from_input(self.input(), question)?, Vec::new());
        explanation.write_text(&mut text)?;
        Ok((serde_json::to_value(explanation)?, String::from_utf8(text)?))
    }

    pub(crate) fn page(&self) -> String {
        Page::from_input(self.input()).unwrap().html
    }

    /// The diagnosis as JSON.
    pub(crate) fn diagnosis(&self) -> Value {
        serde_json::to_value(Diagnosis::from_input(self.input()).unwrap()).unwrap()
    }

    pub(crate) fn diagnosis_text(&self) -> String {
        let mut text = Vec::new();
        Diagnosis::from_input(self.input()).unwrap().write_text(&mut text).unwrap();
        String::from_utf8(text).unwrap()
    }

    /// Each finding's rule and path.
    pub(crate) fn findings(&self) -> Vec<String> {
        let findings = Diagnosis::from_input(self.input()).unwrap().findings;
        findings.iter().map(|finding| format!("{} {}", finding.rule, finding.path)).collect()
    }
}

/// Asserts that a trace has this one finding, by its rule and path, evidence and cost.
#[track_caller]
pub(crate) fn assert_finds(trace: &Trace, finding: &str, evidence: Value, cost: Value) {
    assert_eq!(trace.findings(), [finding]);
    let found = &trace.diagnosis()["findings"][0];
    assert_eq!((&found["evidence"], &found["cost"]), (&evidence, &cost));
}

#[track_caller]
pub(crate) fn assert_no_findings(trace: &Trace) {
    assert_eq!(trace.findings(), [""; 0]);
}

/// The cost of a finding that only wastes time.
pub(crate) fn wasted(time_ns: u64) -> Value {
    json!({ "time_ns": time_ns, "data_at_risk": false })
}

pub(crate) fn at_risk(bytes: u64) -> Value {
    json!({ "bytes": bytes, "data_at_risk": true })
}

/// The lines below a title of the text, up to a blank one, with single spaces between their words.
#[track_caller]
pub(crate) fn section(text: &str, title: &str) -> Vec<String> {
    let mut lines = text.lines().skip_while(|line| !line.starts_with(title));
    assert!(lines.next().is_some(), "no {title} in {text}");
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    lines.take_while(|line| !line.is_empty()).map(squeeze).collect()
}

/// What `make demo` records: SQLite commits 200 rows, one at a time.
pub(crate) fn demo() -> Trace {
    Trace::of(include_bytes!("../../../trace/tests/samples/version-1.trace"))
}

pub(crate) fn rows(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().unwrap().iter()
}

/// The words of the first line that starts with `start`, after that.
#[track_caller]
pub(crate) fn cells<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    let line = text.lines().find_map(|line| line.trim_start().strip_prefix(start));
    line.unwrap_or_else(|| panic!("no {start} in {text}")).split_whitespace().collect()
}
