//! The binary format of blktrace, which `blkparse` and `btt` read.

use anyhow::{Result, ensure};
use iotracer_trace::{
    Bio, Flags, Op, TaskId, View,
    input::{Input, Summary},
};
use rustc_hash::FxHashMap;
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io::{self, Write},
};

// From `linux/blktrace_api.h`. A category is in the upper half of an action.
const MAGIC: u32 = 0x6561_7407;
const READ: u32 = 1 << 16;
const WRITE: u32 = 1 << 17;
const FLUSH: u32 = 1 << 18;
const FILESYSTEM: u32 = 1 << 24;
const DISCARD: u32 = 1 << 29;
const QUEUED: u32 = 1 | 1 << 20;
const GOT_REQUEST: u32 = 4 | 1 << 20;
const INSERTED: u32 = 12 | 1 << 20;
const ISSUED: u32 = 7 | 1 << 22;
const COMPLETED: u32 = 8 | 1 << 23;
const PROCESS_NAME: u32 = 1 << 26;
const FLAGS: [(Flags, u32); 5] = [
    (Flags::REQ_PREFLUSH, FLUSH),
    (Flags::REQ_SYNC, 1 << 19),
    (Flags::REQ_RAHEAD, 1 << 27),
    (Flags::REQ_META, 1 << 28),
    (Flags::REQ_FUA, 1 << 31),
];

/// `struct blk_io_trace`, in the order to write them in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    time_ns: u64,
    id: u64,
    step: u8,
    action: u32,
    sector: u64,
    bytes: u32,
    tid: u32,
    device: u32,
    errno: u16,
}

struct Stream<'a> {
    out: &'a mut dyn Write,
    sequence: u32,
    /// The records of the bios so far whose time has not come.
    deferred: BinaryHeap<Reverse<Record>>,
    /// By thread: the task whose name it was last given.
    named: FxHashMap<u32, Option<TaskId>>,
}

impl Stream<'_> {
    fn put(&mut self, record: &Record, payload: &[u8]) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(payload.is_empty().into());
        let words =
            [record.bytes, record.action, record.tid, record.device, 0].map(u32::to_ne_bytes);
        let pieces = [
            &MAGIC.to_ne_bytes()[..],
            &self.sequence.to_ne_bytes(),
            &record.time_ns.to_ne_bytes(),
            &record.sector.to_ne_bytes(),
            words.as_flattened(),
            &record.errno.to_ne_bytes(),
            &(payload.len() as u16).to_ne_bytes(),
            payload,
        ];
        pieces.iter().try_for_each(|piece| self.out.write_all(piece))
    }

    fn write_until(&mut self, time_ns: u64) -> io::Result<()> {
        while let Some(&Reverse(record)) =
            self.deferred.peek().filter(|next| next.0.time_ns <= time_ns)
        {
            self.deferred.pop();
            self.put(&record, &[])?;
        }
        Ok(())
    }

    fn add(&mut self, bio: Bio<'_>) -> io::Result<()> {
        self.write_until(bio.time_ns)?;
        let direction = match bio.op {
            Op::Read => READ,
            Op::Discard => WRITE | DISCARD,
            _ => WRITE,
        };
        let flags = FLAGS.iter().filter(|(flag, _)| bio.flags().contains(*flag));
        let task = bio.task();
        let record = Record {
            time_ns: bio.time_ns,
            id: bio.id,
            step: 0,
            action: flags.fold(direction | FILESYSTEM, |action, flag| action | flag.1),
            sector: bio.sector().unwrap_or(0),
            bytes: bio.requested().unwrap_or(bio.size()).try_into().unwrap_or(u32::MAX),
            tid: task.map_or(0, |task| if task.tid == 0 { task.pid } else { task.tid }),
            device: bio.device_number().unwrap_or(0),
            errno: 0,
        };
        if let Some(task) =
            task.filter(|_| self.named.insert(record.tid, bio.task_id()) != Some(bio.task_id()))
        {
            let mut name = [0; 16];
            name.iter_mut().zip(task.comm.iter().take(15)).for_each(|(to, from)| *to = *from);
            self.put(&Record { action: PROCESS_NAME, sector: 0, bytes: 0, ..record }, &name)?;
        }
        self.put(&Record { action: record.action | QUEUED, ..record }, &[])?;
        // One that had not ended goes as far as it is known to have come.
        let steps_taken = match (bio.duration_ns(), bio.pending_ns()) {
            (Some(_), _) => 4,
            (None, Some(_)) if bio.queue_ns().is_some() => 3,
            (None, _) => 0,
        };
        if steps_taken > 0 {
            let issued_ns = bio.time_ns.saturating_add(bio.queue_ns().unwrap_or(0));
            let errno = (bio.errno().unwrap_or(0) as u16).wrapping_neg();
            let steps = [
                (bio.time_ns, GOT_REQUEST, 0),
                (bio.time_ns, INSERTED, 0),
                (issued_ns, ISSUED, 0),
                (bio.end_ns(), COMPLETED, errno),
            ];
            self.deferred.extend((1..=steps_taken).zip(steps).map(
                |(step, (time_ns, action, errno))| {
                    Reverse(Record {
                        time_ns,
                        step,
                        action: record.action | action,
                        errno,
                        ..record
                    })
                },
            ));
        }
        Ok(())
    }
}

pub(super) fn write(input: Input, out: &mut (dyn Write + Send)) -> Result<Summary> {
    if input.header().is_none() {
        input
            .observer()
            .notice("a log has no device or completions, so this has only Q events, on device 0,0");
    }
    let mut stream =
        Stream { out, sequence: 0, deferred: BinaryHeap::new(), named: FxHashMap::default() };
    let summary = input.read(|event, names| match View::new(event, names).as_bio() {
        Some(bio) => Ok(stream.add(bio)?),
        None => Ok(()),
    })?;
    stream.write_until(u64::MAX)?;
    ensure!(stream.sequence > 0, "there are no BLK events to export");
    Ok(summary)
}
