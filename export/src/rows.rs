//! An event as the columns that JSON, CSV, Parquet and search engines all get.

use iotracer_display::units::push_printable;
use iotracer_trace::{Event, Field, Header, Level, Names, Op};
use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Unsigned,
    Signed,
    Text,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Unsigned(u64),
    Signed(i64),
    Text(&'a [u8]),
}

/// An event, and what its numbers refer to.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub event: &'a Event,
    pub names: &'a Names,
    /// Only the event that stands for the start has this.
    pub start: Option<&'a Start>,
}

/// The header of a trace, as text for the columns.
pub struct Start {
    header: Header,
    wall_clock: String,
    hooks: String,
}

pub struct Column {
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

/// New ones go at the end.
pub const COLUMNS: [Column; 39] = columns! {
    "id": Unsigned = |r| Some(r.event.id);
    "parent": Unsigned = |r| r.event.get(Field::Parent);
    "time_ns": Unsigned = |r| Some(r.event.time_ns);
    "duration_ns": Unsigned = |r| r.event.get(Field::Duration);
    "level": Text = |r| Some(r.event.level.name().as_bytes());
    "op": Text = |r| Some(r.names.op(r.event));
    "path": Text = |r| r.names.file(r.event).map(|file| &file.path[..]);
    "file": Text = |r| r.names.file(r.event).and_then(|file| known(file.identity.as_bytes()));
    "handle": Unsigned = |r| r.event.get(Field::Handle);
    "flags": Text = |r| r.names.text(r.event, Field::Flags);
    "new_path": Text = |r| r.event.get(Field::NewFile).and_then(|n| r.names.file_numbered(n)).map(|f| &f.path[..]);
    "offset": Unsigned = |r| r.event.get(Field::Offset);
    "size": Unsigned = |r| r.event.get(Field::Size);
    "requested": Unsigned = |r| r.event.get(Field::Requested);
    "errno": Unsigned = |r| r.event.get(Field::Errno);
    "pid": Unsigned = |r| r.names.task(r.event).map(|task| task.pid.into());
    "tid": Unsigned = |r| r.names.task(r.event).filter(|t| t.tid != 0 || !t.cgroup.is_empty()).map(|t| t.tid.into());
    "comm": Text = |r| r.names.task(r.event).map(|task| &task.comm[..]);
    "cgroup": Text = |r| r.names.task(r.event).and_then(|task| known(&task.cgroup));
    "origin_pid": Unsigned = |r| r.event.get(Field::Origin);
    "cache": Text = |r| r.event.cache().map(|cache| cache.name().as_bytes());
    "cause": Text = |r| match r.event.op {
        Op::Lost => r.names.text(r.event, Field::Name),
        _ => r.event.cause().map(|cause| cause.name().as_bytes()),
    };
    "device": Text = |r| r.names.text(r.event, Field::Device);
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
};

/// A time since 1970 as RFC 3339 has it.
pub fn timestamp(nanoseconds: u64) -> String {
    humantime::format_rfc3339_nanos(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds))
        .to_string()
}

impl Start {
    const EVENT: Event = Event::new(1, 0, Level::Meta, Op::Start);

    pub fn new(header: &Header) -> Self {
        Self {
            header: header.clone(),
            wall_clock: timestamp(header.wall_clock_ns),
            hooks: header.hooks.join(" "),
        }
    }

    pub fn row<'a>(&'a self, names: &'a Names) -> Row<'a> {
        Row { event: &Self::EVENT, names, start: Some(self) }
    }
}

/// A name as text. What is not UTF-8 is written as `\ooo`, and nothing else is changed.
pub fn as_text<'a>(name: &'a [u8], scratch: &'a mut String) -> &'a str {
    str::from_utf8(name).unwrap_or_else(|_| {
        scratch.clear();
        for chunk in name.utf8_chunks() {
            scratch.push_str(chunk.valid());
            push_printable(scratch, chunk.invalid());
        }
        scratch
    })
}

impl Row<'_> {
    /// Writes the members of a JSON object, without its braces, but for the one called `except`.
    pub fn write_members(self, out: &mut Vec<u8>, except: &str) -> io::Result<()> {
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
