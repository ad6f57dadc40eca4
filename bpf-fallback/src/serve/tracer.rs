//! Turns the records of the hooks into the events of the logs, as the module's own tracer does.

use iotracer_capture::comm;
use iotracer_common::{
    abi::records::{self as raw, Begin, Bio, Record, Return, bio, call, callback, halves},
    hooks::sites::Site,
    tree::{
        event::{Direction, Event, Level, Task},
        frame::Frame,
        transfer::{Attempt, QUEUED, Transfer},
    },
};
use rustc_hash::FxHashMap;
use std::mem;

/// Where the events go.
pub(super) trait Logs {
    /// An event of the file with that key.
    fn deliver(&mut self, file: u64, event: &Event);
    /// The bios of `layer` are also those of the file `overlay`.
    fn add_layer(&mut self, layer: u64, overlay: u64);
    fn inode_freed(&mut self, file: u64);
    /// What a record's `callback` means.
    fn classify(&mut self, callback: u64, time_ns: u64) -> u64;
}

#[derive(Default)]
pub(super) struct Tracer {
    /// By thread: the calls that it is in, the innermost last.
    calls: FxHashMap<u64, Vec<Call>>,
    /// By kiocb: the transfers that can outlast their call, or have a bio refused.
    transfers: FxHashMap<u64, Transfer>,
    /// The events that could not be followed.
    pub missed: u64,
    /// Some call may have helpers that have not been counted.
    has_helpers: bool,
}

struct Call {
    frame: Frame,
    attempt: Attempt,
    direct: bool,
    kind: Kind,
    /// The calls that were taken for its helpers. If it had returned unseen, they were not.
    helpers: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Iter {
        kiocb: u64,
        tracked: bool,
    },
    /// One side of a splice or copy.
    Range,
    /// It makes no event: it is a helper of the call around it, or the calls inside it count.
    Silent,
}

/// Threads that are in no call are forgotten when there are so many.
const IDLE_THREADS: usize = 4096;

impl Tracer {
    pub(super) fn take(&mut self, logs: &mut impl Logs, time_ns: u64, record: Record) {
        match record {
            Record::Begin(begin) => self.begin(logs, time_ns, &begin),
            Record::Return(returned) => self.returned(logs, &returned),
            Record::Complete(raw::Complete { kiocb, result, position }) => {
                self.end_attempt(logs, kiocb, result.cast_signed(), position);
            }
            Record::Posted(raw::Posted { kiocb }) => {
                self.transfers.remove(&kiocb).inspect(|transfer| finish(logs, transfer));
            }
            Record::Bio(bio) => self.bio(logs, time_ns, &bio),
            Record::File(file) if file.overlay != 0 => logs.add_layer(file.file, file.overlay),
            Record::Freed(freed) => logs.inode_freed(freed.file),
            _ => {}
        }
    }

    /// A call that has not returned may have done so unseen, if any return was lost, and then its
    /// helpers were calls of their own. Nothing may ever come to show that, so they are counted now.
    pub(super) fn count_helpers(&mut self, is_any_lost: impl FnOnce() -> bool) {
        if self.has_helpers && is_any_lost() {
            let calls = self.calls.values_mut().flatten();
            self.missed += calls.map(|call| mem::take(&mut call.helpers)).sum::<u64>();
        }
        self.has_helpers = false;
    }

    fn begin(&mut self, logs: &mut impl Logs, time_ns: u64, begin: &Begin) {
        let has = |bit| begin.call as u32 & bit != 0;
        let Some(site) = Site::of(begin.call).filter(|&site| site != Site::Open) else { return };
        let writes = site == Site::Write || has(call::TARGET);
        let direction = if writes { Direction::Write } else { Direction::Read };
        let frame =
            Frame { address: begin.frame, site, writes, file: begin.file, kiocb: begin.other };
        let completion = logs.classify(begin.callback, time_ns);
        let attempt = Attempt {
            inode: begin.file,
            time_ns,
            task: task(begin.thread, begin.comm_start, begin.comm_end),
            direction,
            offset: begin.offset,
            requested: begin.length,
            appends: writes && has(call::APPEND),
            uring: completion == callback::URING,
        };

        if self.calls.len() >= IDLE_THREADS && self.calls.len() == self.calls.capacity() {
            self.calls.retain(|_, calls| !calls.is_empty());
        }
        let calls = self.calls.entry(begin.thread).or_default();
        if let Some(first) = calls.iter().position(|call| call.frame.is_over_by(&frame)) {
            self.missed += calls.drain(first..).map(|call| 1 + call.helpers).sum::<u64>();
        }
        let (kiocb, direct, mut is_helper) = (begin.other, has(call::DIRECT), false);
        for outer in calls.iter_mut() {
            if (outer.attempt.inode, outer.attempt.direction) == (begin.file, direction) {
                match outer.kind {
                    Kind::Range => outer.kind = Kind::Silent,
                    Kind::Iter { .. } => (is_helper, outer.helpers) = (true, outer.helpers + 1),
                    Kind::Silent => {}
                }
            }
        }
        self.has_helpers |= is_helper;
        let tracked = match completion {
            callback::NONE => direct && has(call::NOWAIT),
            other => other != callback::UNSEEN,
        };
        let kind = match (is_helper, site.is_iter()) {
            (true, _) => Kind::Silent,
            (false, true) => Kind::Iter { kiocb, tracked },
            (false, false) => Kind::Range,
        };
        calls.push(Call { frame, attempt, direct, kind, helpers: 0 });

        if matches!(kind, Kind::Iter { tracked: true, .. })
            && !self.transfers.get(&kiocb).is_some_and(|known| known.is_continued_by(&attempt))
            && let Some(abandoned) = self.transfers.insert(kiocb, Transfer::new(attempt))
        {
            finish(logs, &abandoned);
        }
    }

    fn returned(&mut self, logs: &mut impl Logs, returned: &Return) {
        let Return { thread, frame, result, position } = *returned;
        let result = result.cast_signed();
        while let Some(call) = self
            .calls
            .get_mut(&thread)
            .and_then(|calls| calls.pop_if(|call| call.frame.address <= frame))
        {
            match (call.kind, result) {
                _ if call.frame.address != frame => self.missed += 1 + call.helpers,
                // The kiocb may belong to another call by now.
                (Kind::Silent, _) | (Kind::Iter { tracked: true, .. }, QUEUED) => {}
                (Kind::Iter { kiocb, tracked: true, .. }, _) => {
                    self.end_attempt(logs, kiocb, result, position);
                }
                (_, QUEUED) => self.missed += 1,
                _ => {
                    let mut transfer = Transfer::new(call.attempt);
                    transfer.end_attempt(result, position);
                    finish(logs, &transfer);
                }
            }
        }
    }

    fn end_attempt(&mut self, logs: &mut impl Logs, kiocb: u64, result: i64, position: u64) {
        let Some(transfer) = self.transfers.get_mut(&kiocb) else { return };
        let outcome = transfer.end_attempt(result, position);
        if let Some(bio) = &outcome.bio {
            logs.deliver(transfer.inode(), bio);
        }
        if outcome.finished {
            finish(logs, transfer);
            self.transfers.remove(&kiocb);
        }
    }

    fn bio(&mut self, logs: &mut impl Logs, time_ns: u64, record: &Bio) {
        let flags = halves(record.device_flags).1;
        let is_write = flags & bio::OPERATION == bio::WRITE;
        let event = Event {
            time_ns,
            direction: if is_write { Direction::Write } else { Direction::Read },
            address: record.sector,
            size: record.size,
            level: Level::Blk,
            task: task(record.thread, record.comm_start, record.comm_end),
        };
        if flags & bio::OWNER == bio::OF_FILE {
            return logs.deliver(record.file, &event);
        }
        let calls = self.calls.get(&record.thread).into_iter().flatten();
        let mut direct = calls.filter(|call| call.direct && call.kind != Kind::Silent);
        // Of a copy's two sides, it is the one that goes the same way.
        let is_owner =
            |call: &&Call| call.kind != Kind::Range || call.attempt.direction == event.direction;
        let Some(call) = direct.rfind(is_owner) else {
            self.missed += 1;
            return;
        };
        let kiocb = if let Kind::Iter { kiocb, .. } = call.kind { kiocb } else { 0 };
        let due = match self.transfers.get_mut(&kiocb) {
            Some(transfer) if flags & bio::NOWAIT != 0 => transfer.hold(event),
            _ => Some(event),
        };
        due.inspect(|event| logs.deliver(call.attempt.inode, event));
    }
}

fn finish(logs: &mut impl Logs, transfer: &Transfer) {
    if let Some(event) = transfer.event() {
        logs.deliver(transfer.inode(), &event);
    }
}

fn task(thread: u64, comm_start: u64, comm_end: u64) -> Task {
    Task { pid: halves(thread).0, comm: comm(comm_start, comm_end) }
}
