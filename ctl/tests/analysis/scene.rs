//! Builds a trace event by event, and asks `iotracectl` about it.

use iotracer_trace::{
    Cause, Definition, DeviceCheck, Event, Field, FileKind, FileName, Header, Level, Names, Op,
    Sink, Task, Trailer, Writer,
};
use serde_json::Value;
use std::process::Command;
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

pub(crate) struct Trace(NamedTempFile);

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
    pub(crate) fn process(&mut self, pid: u32) {
        let task = Task { pid, tid: pid, comm: b"app".into(), cgroup: b"/".into() };
        self.task = self.define(Definition::Task(task));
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

    fn last(&mut self) -> &mut Event {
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
        Trace(file)
    }
}

impl Trace {
    /// An input that is there already.
    pub(crate) fn of(contents: &[u8]) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, contents).unwrap();
        Self(file)
    }

    pub(crate) fn text(&self, arguments: &str) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_iotracectl"));
        let output = command.args(arguments.split(' ')).arg(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).unwrap()
    }

    /// Each finding's rule and path.
    pub(crate) fn findings(&self) -> Vec<String> {
        let describe = |f: &Value| format!("{} {}", f["rule"], f["path"]).replace('"', "");
        rows(&self.json("diagnose")["findings"]).map(describe).collect()
    }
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
