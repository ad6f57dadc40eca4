//! The released items of `iotracer_trace`.

use crate::{Auto, any};
use iotracer_trace::{
    Cache, Cause, Damage, Definition, Error, Event, Field, FileKind, FileName, Header, Level,
    MAGIC, Names, Op, Reader, Route, Sink, Source, Task, Trailer, VERSION, Writer,
};
use std::{
    fmt::{Debug, Display},
    fs::File,
    hash::Hash,
    io,
};

const _: &[u8; 12] = MAGIC;
const _: u32 = VERSION;

const _: &[u64] = &[
    Cache::Hit as u64,
    Cache::Miss as u64,
    Cache::Partial as u64,
    Cache::Hole as u64,
    Cache::Direct as u64,
];
fn match_cache(value: Cache) {
    match value {
        Cache::Hit | Cache::Miss | Cache::Partial | Cache::Hole | Cache::Direct => {}
    }
}
implements!(Cache: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Auto);
const _: [Cache; 5] = Cache::ALL;
const _: fn(Cache) -> &'static str = Cache::name;
const _: fn(u64) -> Option<Cache> = Cache::numbered;
implements!(u64: From<Cache>);

const _: &[u64] = &[
    Cause::Demand as u64,
    Cause::Readahead as u64,
    Cause::Direct as u64,
    Cause::Writeback as u64,
    Cause::Sync as u64,
    Cause::Fault as u64,
    Cause::Journal as u64,
    Cause::Metadata as u64,
];
fn match_cause(value: Cause) {
    match value {
        Cause::Demand
        | Cause::Readahead
        | Cause::Direct
        | Cause::Writeback
        | Cause::Sync
        | Cause::Fault
        | Cause::Journal
        | Cause::Metadata => {}
    }
}
implements!(Cause: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Auto);
const _: [Cause; 8] = Cause::ALL;
const _: fn(Cause) -> &'static str = Cause::name;
const _: fn(u64) -> Option<Cause> = Cause::numbered;
implements!(u64: From<Cause>);

fields!(Event { id: u64, time_ns: u64, level: Level, op: Op });
implements!(Event: Clone, Copy, Debug, Eq, PartialEq, Auto);
const fn event_new(id: u64, time_ns: u64, level: Level, op: Op) -> Event {
    Event::new(id, time_ns, level, op)
}
const _: fn(&mut Event, u64, u64, Level, Op) = Event::reuse;
const _: fn(&Event, Field) -> Option<u64> = Event::get;
fn event_set(this: &mut Event, field: Field, value: impl Into<u64>) {
    Event::set(this, field, value);
}
fn event_set_some(this: &mut Event, field: Field, value: Option<impl Into<u64>>) {
    Event::set_some(this, field, value);
}
fn event_with(this: Event, field: Field, value: impl Into<u64>) -> Event {
    Event::with(this, field, value)
}
const _: fn(&Event) -> u64 = Event::end_ns;
const _: fn(&Event) -> u64 = Event::size;
const _: fn(&Event) -> Option<Cache> = Event::cache;
const _: fn(&Event) -> Option<Cause> = Event::cause;
const _: fn(&Event) -> Option<Route> = Event::route;

const _: &[u64] = &[
    Field::Duration as u64,
    Field::Parent as u64,
    Field::Offset as u64,
    Field::Sector as u64,
    Field::Queue as u64,
    Field::Task as u64,
    Field::Size as u64,
    Field::File as u64,
    Field::Handle as u64,
    Field::Cache as u64,
    Field::Cause as u64,
    Field::Requested as u64,
    Field::InDevice as u64,
    Field::Flags as u64,
    Field::UserData as u64,
    Field::Name as u64,
    Field::Result as u64,
    Field::Route as u64,
    Field::Errno as u64,
    Field::Origin as u64,
    Field::Device as u64,
    Field::Ring as u64,
    Field::NewFile as u64,
    Field::Count as u64,
    Field::Completed as u64,
    Field::DeviceNumber as u64,
];
fn match_field(value: Field) {
    match value {
        Field::Duration
        | Field::Parent
        | Field::Offset
        | Field::Sector
        | Field::Queue
        | Field::Task
        | Field::Size
        | Field::File
        | Field::Handle
        | Field::Cache
        | Field::Cause
        | Field::Requested
        | Field::InDevice
        | Field::Flags
        | Field::UserData
        | Field::Name
        | Field::Result
        | Field::Route
        | Field::Errno
        | Field::Origin
        | Field::Device
        | Field::Ring
        | Field::NewFile
        | Field::Count
        | Field::Completed
        | Field::DeviceNumber => {}
    }
}
implements!(Field: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Auto);
const _: [Field; 26] = Field::ALL;
const _: fn(Field) -> &'static str = Field::name;
const _: fn(u64) -> Option<Field> = Field::numbered;
implements!(u64: From<Field>);

const _: &[u64] = &[
    Level::Vfs as u64,
    Level::Blk as u64,
    Level::Uring as u64,
    Level::User as u64,
    Level::Meta as u64,
];
fn match_level(value: Level) {
    match value {
        Level::Vfs | Level::Blk | Level::Uring | Level::User | Level::Meta => {}
    }
}
implements!(Level: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Auto);
const _: [Level; 5] = Level::ALL;
const _: fn(Level) -> &'static str = Level::name;
const _: fn(u64) -> Option<Level> = Level::numbered;
implements!(u64: From<Level>);

const _: &[u64] = &[
    Op::Named as u64,
    Op::Read as u64,
    Op::Write as u64,
    Op::Fsync as u64,
    Op::Fdatasync as u64,
    Op::Msync as u64,
    Op::SyncFileRange as u64,
    Op::Open as u64,
    Op::Close as u64,
    Op::Truncate as u64,
    Op::Fallocate as u64,
    Op::Unlink as u64,
    Op::Rename as u64,
    Op::Fault as u64,
    Op::Flush as u64,
    Op::Discard as u64,
    Op::Link as u64,
    Op::Stat as u64,
    Op::Lseek as u64,
    Op::Readahead as u64,
    Op::Fadvise as u64,
    Op::Mkdir as u64,
    Op::GetXattr as u64,
    Op::SetXattr as u64,
    Op::ListXattr as u64,
    Op::RemoveXattr as u64,
    Op::Start as u64,
    Op::Lost as u64,
];
fn match_op(value: Op) {
    match value {
        Op::Named
        | Op::Read
        | Op::Write
        | Op::Fsync
        | Op::Fdatasync
        | Op::Msync
        | Op::SyncFileRange
        | Op::Open
        | Op::Close
        | Op::Truncate
        | Op::Fallocate
        | Op::Unlink
        | Op::Rename
        | Op::Fault
        | Op::Flush
        | Op::Discard
        | Op::Link
        | Op::Stat
        | Op::Lseek
        | Op::Readahead
        | Op::Fadvise
        | Op::Mkdir
        | Op::GetXattr
        | Op::SetXattr
        | Op::ListXattr
        | Op::RemoveXattr
        | Op::Start
        | Op::Lost => {}
    }
}
implements!(Op: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Auto);
const _: [Op; 28] = Op::ALL;
const _: fn(Op) -> &'static str = Op::name;
const _: fn(u64) -> Option<Op> = Op::numbered;
const _: fn(Op) -> bool = Op::is_sync;
implements!(u64: From<Op>);

const _: &[u64] =
    &[Route::Inline as u64, Route::Queued as u64, Route::Poll as u64, Route::Worker as u64];
fn match_route(value: Route) {
    match value {
        Route::Inline | Route::Queued | Route::Poll | Route::Worker => {}
    }
}
implements!(Route: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Auto);
const _: [Route; 4] = Route::ALL;
const _: fn(Route) -> &'static str = Route::name;
const _: fn(u64) -> Option<Route> = Route::numbered;
implements!(u64: From<Route>);

const _: fn(Vec<u8>) -> Definition = Definition::Text;
const _: fn(FileName) -> Definition = Definition::File;
const _: fn(Task) -> Definition = Definition::Task;
fn match_definition(value: Definition) {
    match value {
        Definition::Text(..) | Definition::File(..) | Definition::Task(..) => {}
    }
}
implements!(Definition: Clone, Debug, PartialEq, Eq, Auto);

const _: &[u64] = &[
    FileKind::Regular as u64,
    FileKind::Directory as u64,
    FileKind::Device as u64,
    FileKind::Other as u64,
];
fn match_file_kind(value: FileKind) {
    match value {
        FileKind::Regular | FileKind::Directory | FileKind::Device | FileKind::Other => {}
    }
}
implements!(FileKind: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Auto);
const _: [FileKind; 4] = FileKind::ALL;
const _: fn(FileKind) -> &'static str = FileKind::name;
const _: fn(u64) -> Option<FileKind> = FileKind::numbered;
implements!(u64: From<FileKind>);

fields!(FileName { identity: String, path: Vec<u8>, kind: FileKind });
literal!(FileName { identity, path, kind });
implements!(FileName: Clone, Debug, PartialEq, Eq, Auto);

implements!(Names: Clone, Debug, Default, Auto);
const _: fn(&mut Names, Definition) -> u64 = Names::define;
const _: fn(&Names, u64) -> Option<&[u8]> = Names::text_numbered;
const _: fn(&Names, u64) -> Option<&FileName> = Names::file_numbered;
const _: fn(&Names, u64) -> Option<&Task> = Names::task_numbered;
fn names_text<'s>(this: &'s Names, event: &Event, field: Field) -> Option<&'s [u8]> {
    Names::text(this, event, field)
}
fn names_file<'s>(this: &'s Names, event: &Event) -> Option<&'s FileName> {
    Names::file(this, event)
}
const _: fn(&Names, &Event) -> Option<usize> = Names::identity;
fn names_task<'s>(this: &'s Names, event: &Event) -> Option<&'s Task> {
    Names::task(this, event)
}
fn names_op<'s>(this: &'s Names, event: &Event) -> &'s [u8] {
    Names::op(this, event)
}

fields!(Task { pid: u32, tid: u32, comm: Vec<u8>, cgroup: Vec<u8> });
literal!(Task { pid, tid, comm, cgroup });
implements!(Task: Clone, Debug, Default, PartialEq, Eq, Auto);

const _: fn(u64) -> Damage = Damage::Truncated;
const _: fn(u64) -> Damage = Damage::Corrupt;
fn match_damage(value: Damage) {
    match value {
        Damage::Truncated(..) | Damage::Corrupt(..) => {}
    }
}
implements!(Damage: Clone, Copy, Debug, PartialEq, Eq, Display, Auto);

const _: fn(u32) -> Error = Error::Version;
const _: fn(io::Error) -> Error = Error::Io;
const _: &[Error] = &[Error::Foreign];
fn match_error(value: Error) {
    match value {
        Error::Foreign | Error::Version(..) | Error::Io(..) => {}
    }
}
implements!(Error: Debug, From<io::Error>, Display, std::error::Error, Send, Sync, Unpin);

implements!(Reader<File>: Auto);
fn reader_new<S: Source>(source: S) -> Result<Reader<S>, Error> {
    Reader::<S>::new(source)
}
fn reader_header<S: Source>(this: &Reader<S>) -> &Header {
    Reader::<S>::header(this)
}
fn reader_trailer<S: Source>(this: &Reader<S>) -> Option<&Trailer> {
    Reader::<S>::trailer(this)
}
fn reader_names<S: Source>(this: &Reader<S>) -> &Names {
    Reader::<S>::names(this)
}
fn reader_into_names<S: Source>(this: Reader<S>) -> Names {
    Reader::<S>::into_names(this)
}
fn reader_damage<S: Source>(this: &Reader<S>) -> Option<Damage> {
    Reader::<S>::damage(this)
}
fn reader_offset<S: Source>(this: &Reader<S>) -> u64 {
    Reader::<S>::offset(this)
}
fn reader_read_some<S: Source, E: From<io::Error>>(
    this: &mut Reader<S>,
    take: impl FnMut(&Event, &Names) -> Result<(), E>,
) -> Result<bool, E> {
    Reader::<S>::read_some(this, take)
}
fn reader_follow<S: Source, E: From<io::Error>>(
    this: &mut Reader<S>,
    take: impl FnMut(&Event, &Names) -> Result<(), E>,
) -> Result<bool, E> {
    Reader::<S>::follow(this, take)
}

pub(super) struct MySource;

impl Source for MySource {
    fn read_at(&self, _: u64, _: &mut [u8]) -> io::Result<usize> {
        any()
    }
}

const _: Option<&dyn Source> = None;
implements!(File: Source);
implements!(&[u8]: Source);
fn source_read_at<I: Source>(this: &I, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    I::read_at(this, offset, buffer)
}

pub(super) struct MySink;

impl Sink for MySink {
    fn define(&mut self, _: Definition) {}
    fn event(&mut self, _: &Event, _: bool) {}
    fn amend(&mut self, _: &Event) {}
}

const _: Option<&dyn Sink> = None;
fn sink_define<I: Sink>(this: &mut I, definition: Definition) {
    I::define(this, definition);
}
fn sink_event<I: Sink>(this: &mut I, event: &Event, unfinished: bool) {
    I::event(this, event, unfinished);
}
fn sink_amend<I: Sink>(this: &mut I, event: &Event) {
    I::amend(this, event);
}

implements!(Writer<Vec<u8>>: Sink, Send, Sync, Unpin);
fn writer_new<W: io::Write>(out: W, header: &Header) -> io::Result<Writer<W>> {
    Writer::<W>::new(out, header)
}
fn writer_flush<W: io::Write>(this: &mut Writer<W>) -> io::Result<()> {
    Writer::<W>::flush(this)
}
fn writer_written<W: io::Write>(this: &Writer<W>) -> u64 {
    Writer::<W>::written(this)
}
fn writer_finish<W: io::Write>(this: &mut Writer<W>, trailer: &Trailer) -> io::Result<()> {
    Writer::<W>::finish(this, trailer)
}

fields!(Header { recording: String, host: String, kernel: String, backend: String, wall_clock_ns: u64, hooks: Vec<String>, paths: Vec<String>, command: Vec<String>, filters: Vec<String>, sample: Option<u64>, warnings: Vec<String> });
literal!(Header {
    recording,
    host,
    kernel,
    backend,
    wall_clock_ns,
    hooks,
    paths,
    command,
    filters,
    sample,
    warnings
});
implements!(Header: Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize<'static>, Auto);

fields!(Trailer { duration_ns: u64, hooks: Vec<String>, warnings: Vec<String> });
literal!(Trailer { duration_ns, hooks, warnings });
implements!(Trailer: Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize<'static>, Auto);
