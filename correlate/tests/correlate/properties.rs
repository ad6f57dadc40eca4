//! What holds for any workload: threads that make calls of several kinds, scheduled at random.

use crate::support::*;
use proptest::{collection::vec, prelude::*};
use std::collections::{HashSet, VecDeque};

const THREADS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Kind {
    CachedRead,
    ColdRead,
    Write,
    DirectWrite,
    AioRead,
    RetriedUringRead,
}

/// What one thread does. Its offset is no other's, and its size is told by its offset.
#[derive(Clone, Copy, Debug)]
struct Operation {
    kind: Kind,
    thread: usize,
    file: FileKey,
    offset: u64,
}

fn size_at(offset: u64) -> u64 {
    512 * (1 + (offset >> 20))
}

fn thread(index: usize) -> Thread {
    Thread::new(100 + index as u32, 100 + index as u32, "worker")
}

fn operations() -> impl Strategy<Value = Vec<Operation>> {
    use Kind::*;
    let kinds = [CachedRead, ColdRead, Write, DirectWrite, AioRead, RetriedUringRead];
    vec((0..kinds.len(), 0..THREADS, any::<bool>()), 1..24).prop_map(move |choices| {
        let operation = |(index, (kind, thread, is_a)): (usize, (usize, _, _))| {
            let (file, offset) = (if is_a { A } else { B }, (index as u64) << 20);
            Operation { kind: kinds[kind], thread, file, offset }
        };
        choices.into_iter().enumerate().map(operation).collect()
    })
}

impl Operation {
    /// Its records. As in the kernel, each thread uses the same stack, kiocb and bio every time.
    fn records(self) -> Vec<Record> {
        let Self { kind, file, offset, .. } = self;
        let (size, address) = (size_at(offset), 0x1000 * (1 + self.thread as u64));
        let (read, write) = (read(file, offset, size), write(file, offset, size));
        let own = |bio| Bio { bio: address, vector: address + 0x80, sector: offset >> 9, ..bio };
        let (result, mut script) = (size.cast_signed(), Script::new());
        script.on(thread(self.thread)).steps.clear();
        match kind {
            Kind::CachedRead => script.call(read, result),
            Kind::Write => script.call(write, result),
            Kind::ColdRead => {
                script.begin(read).mark(MarkerKind::CacheMiss, file.0);
                script.io(own(cache_bio(BioOp::Read, file, offset, size))).ret(result)
            }
            Kind::DirectWrite => {
                script.begin(direct(write)).io(own(direct_bio(BioOp::Write, size))).ret(result)
            }
            Kind::AioRead => {
                script.begin(asynchronous(direct(read), address, AIO_COMPLETE));
                let bio = script.submit(own(direct_bio(BioOp::Read, size)));
                script.ret(EIOCBQUEUED).serve(&bio).complete(address, result)
            }
            Kind::RetriedUringRead => {
                let attempt = for_request(read, address);
                script.call(attempt, EAGAIN).call(attempt, result)
            }
        };
        records_of(&script).map(|(_, record)| record).collect()
    }

    /// Its events, as patterns.
    fn events(self) -> (String, Option<String>) {
        let (op, cache, cause) = match self.kind {
            Kind::CachedRead | Kind::RetriedUringRead => ("read", "cache=hit", None),
            Kind::ColdRead => ("read", "cache=miss", Some("demand")),
            Kind::Write => ("write", "!cache", None),
            Kind::DirectWrite => ("write", "!cache", Some("direct")),
            Kind::AioRead => ("read", "cache=direct", Some("direct")),
        };
        let (place, size) = (self.place(), size_at(self.offset));
        let bio = cause.map(|cause| format!("BLK {op} {place} size={size} cause={cause}"));
        (format!("VFS {op} {place} size={size} {cache}"), bio)
    }

    fn place(self) -> String {
        let name = if self.file == A { 'a' } else { 'b' };
        format!("path=/data/{name} offset={} pid={}", self.offset, 100 + self.thread)
    }
}

fn records_of(script: &Script) -> impl Iterator<Item = (u64, Record)> {
    script.steps.iter().filter_map(|&(time_ns, step)| match step {
        Step::Record(record) => Some((time_ns, record)),
        Step::Control(_) => None,
    })
}

/// A record of a workload.
#[derive(Clone, Copy)]
struct Scheduled {
    time_ns: u64,
    record: Record,
    /// The index of its operation.
    operation: usize,
}

/// The operations' records, with the threads taking turns as `turns` says.
fn schedule(operations: &[Operation], turns: &[usize]) -> Vec<Scheduled> {
    let mut queues = vec![VecDeque::new(); THREADS];
    for (index, operation) in operations.iter().enumerate() {
        queues[operation.thread].extend(operation.records().into_iter().map(|r| (index, r)));
    }
    let (mut scheduled, mut time_ns) = (Vec::new(), Script::new().now_ns);
    for turn in turns.iter().cycle() {
        queues.retain(|queue| !queue.is_empty());
        let Some(index) = turn.checked_rem(queues.len()) else { break };
        let (operation, record) = queues[index].pop_front().unwrap();
        time_ns += 1000;
        scheduled.push(Scheduled { time_ns, record, operation });
    }
    scheduled
}

fn script_of<'a>(records: impl IntoIterator<Item = &'a Scheduled>) -> Script {
    let mut script = Script::new();
    for &Scheduled { time_ns, record, .. } in records {
        script.steps.push((time_ns, Step::Record(record)));
        script.now_ns = time_ns;
    }
    script
}

/// What a record begins or ends: a thread's synchronous call, a kiocb or a bio.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Stack(usize),
    Kiocb(usize),
    Bio(usize),
}

/// Drops the records that `drops` says, but for the one case that `docs/backends.md` excepts: once
/// an end is lost, the next beginning at the same address is kept, since nothing could tell the
/// two apart. Returns those that are kept, and the operations that have lost any.
fn drop_records(
    operations: &[Operation],
    all: &[Scheduled],
    drops: &[bool],
) -> (Vec<Scheduled>, HashSet<usize>) {
    let (mut kept, mut damaged) = (Vec::new(), HashSet::new());
    // Where something has begun that no record has shown to be over.
    let mut open = HashSet::new();
    for (&scheduled, &is_dropped) in all.iter().zip(drops.iter().cycle()) {
        let Operation { kind, thread, .. } = operations[scheduled.operation];
        let (stack, kiocb, bio) = (Slot::Stack(thread), Slot::Kiocb(thread), Slot::Bio(thread));
        let (begins, ends): (&[_], &[_]) = match scheduled.record {
            Record::Begin(begin) if begin.callback != 0 => (&[stack, kiocb], &[]),
            Record::Begin(_) => (&[stack], &[]),
            Record::Bio(_) => (&[bio], &[]),
            Record::Return(end) if matches!(kind, Kind::RetriedUringRead) => {
                let is_last = end.result.cast_signed() > 0 && open.contains(&stack);
                (&[], if is_last { &[stack, kiocb] } else { &[stack] })
            }
            Record::Return(_) => (&[], &[stack]),
            Record::Complete(_) => (&[], &[kiocb]),
            Record::BioProgress(progress) if progress.stage == Stage::Done => (&[], &[bio]),
            _ => (&[], &[]),
        };
        if is_dropped && !begins.iter().any(|slot| open.contains(slot)) {
            damaged.insert(scheduled.operation);
            continue;
        }
        open.extend(begins.iter().copied());
        ends.iter().for_each(|slot| _ = open.remove(slot));
        kept.push(scheduled);
    }
    (kept, damaged)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_schedule_gives_each_operation_its_own_events(
        operations in operations(),
        turns in vec(0..12usize, 1..40),
    ) {
        let trace = script_of(&schedule(&operations, &turns)).run();
        let mut expected = 0;
        for (call, bio) in operations.iter().map(|operation| operation.events()) {
            let calls = trace.select(&call);
            prop_assert_eq!(calls.len(), 1, "{} in {:#?}", call, trace);
            let bios = bio.iter().flat_map(|bio| trace.select(bio));
            let parents: Vec<_> = bios.map(|bio| trace.parent(bio)).collect();
            prop_assert_eq!(&parents, &vec![Some(calls[0]); bio.iter().len()]);
            expected += 1 + parents.len();
        }
        prop_assert_eq!((trace.rows.len(), trace.unpaired), (expected, 0));
        prop_assert!(trace.caveats.is_empty() && trace.select("pending=yes").is_empty());
    }

    #[test]
    fn any_interleaving_across_cpus_gives_the_same_events(
        operations in operations(),
        turns in vec(0..12usize, 1..40),
        cpus in vec(0..8usize, 1..40),
        polls in vec(any::<prop::sample::Index>(), 0..10),
    ) {
        let script = script_of(&schedule(&operations, &turns));
        let records: Vec<_> = records_of(&script).collect();
        let polls: Vec<_> = polls.iter().map(|index| index.get(&records).0).collect();
        let mut correlator = Script::correlator(Filter::default());
        replay(&mut correlator, spread(&records, &cpus), &polls);
        prop_assert_eq!(Trace::finish(correlator, script.now_ns), script.run());
    }

    #[test]
    fn dropped_records_give_counted_losses_and_never_a_wrong_pair(
        operations in operations(),
        turns in vec(0..12usize, 1..40),
        drops in vec(prop::bool::weighted(0.2), 1..60),
    ) {
        let all = schedule(&operations, &turns);
        let (kept, damaged) = drop_records(&operations, &all, &drops);
        let whole = script_of(&all).run();
        let mut script = script_of(&kept);
        let trace = script.wait(SECOND).control(|c, now_ns| c.abandon_stale(now_ns)).run();

        for row in &trace.rows {
            let offset = row.number("sector").map_or(row.number("offset"), |s| Some(s << 9));
            let index = offset.unwrap() >> 20;
            let (operation, level) = (operations[index as usize], row.get("level").unwrap());
            prop_assert!(row.matches(&operation.place()), "{:?} in {:#?}", row, trace);
            if let Some(parent) = trace.parent(row) {
                prop_assert!(parent.matches(&operation.place()), "{:?} in {:#?}", row, trace);
            }
            if row.end_ns().is_some() {
                let truth = whole.select(&format!("{level} {}", operation.place()))[0];
                prop_assert_eq!((row.end_ns(), row.get("size")), (truth.end_ns(), truth.get("size")));
            }
        }
        // What has lost nothing is whole, and what has no end is counted.
        for (_, operation) in operations.iter().enumerate().filter(|(i, _)| !damaged.contains(i)) {
            let (call, bio) = operation.events();
            prop_assert!([Some(call), bio].iter().flatten().all(|e| trace.select(e).len() == 1));
        }
        prop_assert!(trace.select("pending=yes").is_empty());
        prop_assert!(trace.unpaired >= trace.select("!duration_ns").len() as u64);
        prop_assert!(trace.unpaired <= 2 * damaged.len() as u64);
    }
}
