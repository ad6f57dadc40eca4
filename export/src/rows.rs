//! An event as the columns that JSON, CSV, Parquet and search engines all get.

use anyhow::Result;
use iotracer_display::units::push_printable;
use iotracer_trace::{
    Bio, Blocker, Call, Event, Field, Header, Level, Names, Op, UringRequest, View, Wait,
    input::{Input, Summary},
};
use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

/// A column's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Unsigned,
    Signed,
    Text,
}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Unsigned(u64),
    Signed(i64),
    Text(&'a [u8]),
}

/// An event, and what its numbers refer to.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(crate) event: View<'a>,
    /// Only the event that stands for the start has this.
    start: Option<&'a Start>,
}

/// The header of a trace, as text for the columns.
pub struct Start {
    header: Header,
    wall_clock: String,
    hooks: String,
}

pub(crate) struct Column {
    pub name: &'static str,
    pub kind: Kind,
    pub get: for<'a> fn(Row<'a>) -> Option<Value<'a>>,
}

macro_rules! columns {
    ($($name:literal: $kind:ident = |$row:ident| $get:expr;)*) => {
        [$(Column { name: $name, kind: Kind::$kind, get: |$row| $get.map(|value| Value::$kind(value)) }),*]
    };
}

fn known(text: &[u8]) -> Option<&[u8]> {
    Some(text).filter(|text| !text.is_empty())
}

/// New ones go at the end. A column is the same at every level, so a field that has no accessor
/// for all of them is read by its slot.
pub(crate) const COLUMNS: [Column; 58] = columns! {
    "id": Unsigned = |r| Some(r.event.id);
    "parent": Unsigned = |r| r.event.parent();
    "time_ns": Unsigned = |r| Some(r.event.time_ns);
    "duration_ns": Unsigned = |r| r.event.duration_ns();
    "level": Text = |r| Some(r.event.level_name().as_bytes());
    "op": Text = |r| Some(if r.event.op == Op::Named && r.event.is_withdrawn() { b"withdrawn" } else { r.event.op_name() });
    "path": Text = |r| r.event.file().map(|file| &file.path[..]);
    "file": Text = |r| r.event.file().and_then(|file| known(file.identity.as_bytes()));
    "handle": Unsigned = |r| r.event.get(Field::Handle);
    "flags": Text = |r| r.event.flags_text();
    "new_path": Text = |r| r.event.as_call().and_then(Call::new_file).map(|file| &file.path[..]);
    "offset": Unsigned = |r| r.event.offset();
    "size": Unsigned = |r| r.event.get(Field::Size);
    "requested": Unsigned = |r| r.event.requested();
    "errno": Unsigned = |r| r.event.get(Field::Errno);
    "pid": Unsigned = |r| r.event.task().map(|task| task.pid.into());
    "tid": Unsigned = |r| r.event.task().filter(|t| t.tid != 0 || !t.cgroup.is_empty()).map(|t| t.tid.into());
    "comm": Text = |r| r.event.task().map(|task| &task.comm[..]);
    "cgroup": Text = |r| r.event.task().and_then(|task| known(&task.cgroup));
    "origin_pid": Unsigned = |r| r.event.get(Field::Origin);
    "cache": Text = |r| r.event.cache().map(|cache| cache.name().as_bytes());
    "cause": Text = |r| match r.event.as_loss() {
        Some(loss) => loss.cause(),
        None => r.event.cause().map(|cause| cause.name().as_bytes()),
    };
    "device": Text = |r| r.event.names.text(&r.event, Field::Device);
    "sector": Unsigned = |r| r.event.get(Field::Sector);
    "queue_ns": Unsigned = |r| r.event.get(Field::Queue);
    "device_ns": Unsigned = |r| r.event.get(Field::InDevice);
    "ring": Unsigned = |r| r.event.get(Field::Ring);
    "user_data": Unsigned = |r| r.event.get(Field::UserData);
    "route": Text = |r| r.event.route().map(|route| route.name().as_bytes());
    "result": Signed = |r| r.event.get(Field::Result).map(u64::cast_signed);
    "count": Unsigned = |r| r.event.get(Field::Count);
    "completed": Unsigned = |r| r.event.get(Field::Completed);
    "host": Text = |r| r.start.map(|start| start.header.host.as_bytes());
    "kernel": Text = |r| r.start.map(|start| start.header.kernel.as_bytes());
    "backend": Text = |r| r.start.map(|start| start.header.backend.as_bytes());
    "wall_clock": Text = |r| r.start.map(|start| start.wall_clock.as_bytes());
    "hooks": Text = |r| r.start.map(|start| start.hooks.as_bytes());
    "sample": Unsigned = |r| r.start.and_then(|start| start.header.sample);
    "pending_ns": Unsigned = |r| r.event.pending_ns();
    "cpu_ns": Unsigned = |r| r.event.cpu_ns();
    "function": Text = |r| r.event.as_wait().and_then(Wait::function);
    "blocker_pid": Unsigned = |r| r.blocker().map(|blocker| blocker.pid.into());
    "blocker_comm": Text = |r| r.blocker().map(|blocker| blocker.comm);
    "blocker_path": Text = |r| r.blocker().and_then(|it| r.event.names.file_numbered(it.file?.0)).map(|file| &file.path[..]);
    "stack": Text = |r| r.event.as_call().and_then(Call::stack);
    "source": Text = |r| r.event.as_call().and_then(Call::source);
    "limit": Text = |r| r.event.as_wait().and_then(Wait::limit);
    "blocker_read_bytes": Unsigned = |r| r.blocker().map(|it| it.read_bytes).filter(|&bytes| bytes > 0);
    "blocker_write_bytes": Unsigned = |r| r.blocker().map(|it| it.write_bytes).filter(|&bytes| bytes > 0);
    "volatile_cache": Unsigned = |r| r.event.as_bio().is_some_and(Bio::has_volatile_cache).then_some(1);
    "sq_depth": Unsigned = |r| r.event.as_uring().and_then(UringRequest::submission_queue).map(|it| it.depth);
    "sq_entries": Unsigned = |r| r.event.as_uring().and_then(UringRequest::submission_queue).map(|it| it.entries);
    "cq_depth": Unsigned = |r| r.event.as_uring().and_then(UringRequest::completion_queue).map(|it| it.depth);
    "cq_entries": Unsigned = |r| r.event.as_uring().and_then(UringRequest::completion_queue).map(|it| it.entries);
    "in_ring_min_ns": Unsigned = |r| r.event.as_uring().and_then(UringRequest::in_ring_ns).map(|it| *it.start());
    "in_ring_max_ns": Unsigned = |r| r.event.as_uring().and_then(UringRequest::in_ring_ns).map(|it| *it.end());
    "linked_after": Unsigned = |r| r.event.as_uring().and_then(UringRequest::linked_after);
    "page_bytes": Unsigned = |r| r.event.as_bio().and_then(Bio::page_bytes);
};

/// A time since 1970 as RFC 3339 has it.
pub(crate) fn timestamp(nanoseconds: u64) -> String {
    humantime::format_rfc3339_nanos(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds))
        .to_string()
}

impl Start {
    const EVENT: Event = Event::new(1, 0, Level::Meta, Op::Start);

    /// Formats what the columns take from `header`.
    pub fn new(header: &Header) -> Self {
        Self {
            header: header.clone(),
            wall_clock: timestamp(header.wall_clock_ns),
            hooks: header.hooks.join(" "),
        }
    }

    /// The row of the `start` event, which comes before those of the trace.
    pub fn row<'a>(&'a self, names: &'a Names) -> Row<'a> {
        Row { event: View::new(&Self::EVENT, names), start: Some(self) }
    }
}

/// A name as text. What is not UTF-8 is written as `\ooo`, and nothing else is changed.
pub(crate) fn as_text<'a>(name: &'a [u8], scratch: &'a mut String) -> &'a str {
    str::from_utf8(name).unwrap_or_else(|_| {
        scratch.clear();
        for chunk in name.utf8_chunks() {
            scratch.push_str(chunk.valid());
            push_printable(scratch, chunk.invalid());
        }
        scratch
    })
}

/// Passes every row of `input` to `take`, beginning with that of a trace's [`Start`].
pub fn each_row(input: Input, mut take: impl FnMut(Row<'_>) -> Result<()>) -> Result<Summary> {
    if let Some(start) = input.header().map(Start::new) {
        take(start.row(&Names::default()))?;
    }
    input.read(|event, names| take(Row::new(event, names)))
}

impl<'a> Row<'a> {
    /// The row of an event.
    #[inline]
    pub fn new(event: &'a Event, names: &'a Names) -> Self {
        Self { event: View::new(event, names), start: None }
    }

    #[inline]
    fn blocker(self) -> Option<Blocker<'a>> {
        self.event.blocker()
    }

    /// Appends it as a line of JSON.
    pub fn write_json(self, out: &mut Vec<u8>) -> io::Result<()> {
        out.push(b'{');
        self.write_members(out, "")?;
        out.write_all(b"}\n")
    }

    /// Writes the members of a JSON object, without its braces, but for the one called `except`.
    pub(crate) fn write_members(self, out: &mut Vec<u8>, except: &str) -> io::Result<()> {
        let (mut digits, mut scratch, mut opening) =
            (itoa::Buffer::new(), String::new(), &b"\""[..]);
        for column in &COLUMNS {
            let Some(value) = (column.get)(self).filter(|_| column.name != except) else {
                continue;
            };
            for piece in [opening, column.name.as_bytes(), b"\":"] {
                out.extend_from_slice(piece);
            }
            opening = b",\"";
            match value {
                Value::Unsigned(number) => out.write_all(digits.format(number).as_bytes())?,
                Value::Signed(number) => out.write_all(digits.format(number).as_bytes())?,
                Value::Text(name) => serde_json::to_writer(&mut *out, as_text(name, &mut scratch))?,
            }
        }
        Ok(())
    }
}
