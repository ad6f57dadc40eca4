//! A build's I/O. Each file has its own process, which creates, writes, reads and closes it. Half of
//! the files are written back, and all are deleted.

use iotracer_trace::{
    Cause, Definition, Event, Field, FileKind, FileName, Header, Level, Op, Sink, Task, Trailer,
    Writer,
};
use std::{error::Error, fs::File};

const STEP_NS: u64 = 10_000;
const STEPS: [(Level, Op); 6] = [
    (Level::Vfs, Op::Open),
    (Level::Vfs, Op::Write),
    (Level::Vfs, Op::Read),
    (Level::Vfs, Op::Close),
    (Level::Blk, Op::Write),
    (Level::Vfs, Op::Unlink),
];

pub(crate) fn write(files: u32, trace: &str) -> Result<(), Box<dyn Error>> {
    let header = Header { host: "synthetic".into(), ..Header::default() };
    let (mut trace, mut id) = (Writer::new(File::create(trace)?, &header)?, 1);
    trace.define(Definition::Text(b"vda".into()));
    trace.define(Definition::Text(b"O_RDWR|O_CREAT|CREATED".into()));
    for number in 0..files {
        trace.define(Definition::File(FileName {
            identity: format!("254:0:{}:{}", 12 + number % 64, number.wrapping_mul(2_654_435_761)),
            path: format!("/data/build/objects/{}/part-{number:08}.tmp", number % 256).into(),
            kind: FileKind::Regular,
        }));
        let (pid, cgroup) = (1000 + number, b"/system.slice/build.service".into());
        trace.define(Definition::Task(Task { pid, tid: pid, comm: b"cc".into(), cgroup }));
        for (level, op) in STEPS.into_iter().filter(|step| step.0 == Level::Vfs || number % 2 == 0)
        {
            id += 1;
            let mut event = Event::new(id, id * STEP_NS, level, op)
                .with(Field::Duration, STEP_NS / 2)
                .with(Field::File, number)
                .with(Field::Task, number);
            event.set_some(Field::Flags, (op == Op::Open).then_some(1u64));
            if matches!(op, Op::Read | Op::Write) {
                event = event.with(Field::Offset, 0u64).with(Field::Size, 4096u64);
            }
            if level == Level::Blk {
                event = event.with(Field::Cause, Cause::Writeback).with(Field::Origin, pid);
                event = event.with(Field::Device, 0u64).with(Field::Sector, 8 * id);
            } else if op != Op::Unlink {
                event.set(Field::Handle, number + 1);
            }
            trace.event(&event, false);
        }
    }
    Ok(trace.finish(&Trailer { duration_ns: (id + 1) * STEP_NS, ..Trailer::default() })?)
}
