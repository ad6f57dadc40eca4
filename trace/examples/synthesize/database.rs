//! A database's I/O, as a trace and as a seven-field log with the same events.

use iotracer_trace::{
    Cache, Cause, Definition, Event, Field, FileKind, FileName, Header, Level, Op, Sink, Task,
    Trailer, Writer,
};
use std::{
    error::Error,
    fs::File,
    io::{BufWriter, Write},
};

const FILES: u64 = 100;
const THREADS: u32 = 8;

pub(crate) fn write(count: u64, trace: &str, log: &str) -> Result<(), Box<dyn Error>> {
    let mut log = BufWriter::new(File::create(log)?);
    let header =
        Header { host: "synthetic".into(), recording: "synthetic".into(), ..Header::default() };
    let mut trace = Writer::new(File::create(trace)?, &header)?;
    trace.define(Definition::Text(b"vda".into()));
    for number in 0..FILES {
        let path = format!("/data/{number}.db").into();
        trace.define(Definition::File(FileName {
            identity: number.to_string(),
            path,
            kind: FileKind::Regular,
        }));
    }
    for tid in 0..THREADS {
        trace.define(Definition::Task(Task {
            pid: 100,
            tid: 100 + tid,
            comm: b"db".into(),
            cgroup: b"/".into(),
        }));
    }

    let mut state = 1u64;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) % below
    };
    let (mut id, mut time_ns) = (2, 0);
    while id < count + 2 {
        let (op, is_cached) = (if random(4) == 0 { Op::Write } else { Op::Read }, random(2) == 0);
        let (file, offset) = (random(FILES), random(1 << 18) << 12);
        let duration_ns = if is_cached { 1000 + random(2000) } else { 80_000 + random(400_000) };
        let mut call = Event::new(id, time_ns, Level::Vfs, op).with(Field::Duration, duration_ns);
        for (field, value) in [
            (Field::File, file),
            (Field::Task, random(THREADS.into())),
            (Field::Offset, offset),
            (Field::Size, 4096),
        ] {
            call.set(field, value);
        }
        let mut bio = call
            .with(Field::Parent, id)
            .with(Field::Cause, Cause::Direct)
            .with(Field::Device, 0u64);
        (bio.id, bio.time_ns, bio.level) = (id + 1, time_ns + 500, Level::Blk);
        for (field, value) in [
            (Field::Duration, duration_ns - 900),
            (Field::Queue, 50),
            (Field::InDevice, duration_ns - 950),
        ] {
            bio.set(field, value);
        }
        bio.set(Field::Sector, (file << 21) + offset / 512);
        call.set(Field::Handle, file + 1);
        call.set(Field::Requested, 4096u64);
        call.set_some(
            Field::Cache,
            (op == Op::Read).then_some(if is_cached { Cache::Hit } else { Cache::Direct }),
        );
        for event in [call, bio].iter().take(if is_cached || id == count + 1 { 1 } else { 2 }) {
            trace.event(event, false);
            let (seconds, fraction) =
                (event.time_ns / 1_000_000_000, event.time_ns % 1_000_000_000);
            let (kind, address) = (
                if op == Op::Read { 'R' } else { 'W' },
                event.get(Field::Sector).unwrap_or(offset),
            );
            writeln!(
                log,
                "{seconds}.{fraction:09};{kind};{address};4096;{};db;100",
                event.level.name()
            )?;
            id += 1;
        }
        time_ns += 1000 + random(20_000);
    }
    trace.finish(&Trailer { duration_ns: time_ns, ..Trailer::default() })?;
    Ok(log.flush()?)
}
