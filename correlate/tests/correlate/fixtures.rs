//! Raw records of real workloads on ext4, from `tests/fixtures/`. What is expected is what each
//! workload in `capture.py` did, and what FIBMAP and the device's counters said.

use crate::support::*;
use iotracer_correlate::Correlator;
use proptest::{collection::vec, prelude::*};

const BLOCK: u64 = 4096;
const BLOCKS: u64 = 16;

impl Fixture {
    fn parsed_rings(&self) -> Vec<Ring> {
        let parse = |raw: &Vec<RawRecord>| {
            let mut ring = Ring::new();
            raw.iter().for_each(|raw| raw.parse(|record| ring.push_back((raw.time_ns, record))));
            ring
        };
        self.rings.iter().map(parse).collect()
    }

    /// Replays these rings, reading them at those times. The device's counters must agree.
    fn replay_rings(&self, rings: Vec<Ring>, polls: &[u64]) -> Trace {
        let system = System { callbacks: self.callbacks.clone(), ..System::default() };
        let mut correlator = Correlator::new(Collector::default(), system, Filter::default(), 0);
        correlator.count_traffic(DISK);
        replay(&mut correlator, rings, polls);
        assert_eq!(correlator.take_traffic(DISK).moved[..], self.traffic);
        Trace::finish(correlator, u64::MAX)
    }

    /// Also checks what holds for all: nothing is missing, and each bio is where its data is.
    fn replay(&self) -> Trace {
        let trace = self.replay_rings(self.parsed_rings(), &[]);
        assert_eq!((trace.unpaired, &trace.caveats[..]), (0, &[][..]));
        assert!(trace.select("pending=yes").is_empty(), "{trace:#?}");
        for bio in trace.select("BLK path=/data/file") {
            let block = bio.number("offset").unwrap() / BLOCK;
            assert_eq!(bio.number("sector"), Some(self.sectors[block as usize]), "{bio:?}");
        }
        trace
    }
}

/// The blocks that the rows cover, in the rows' order.
fn blocks(rows: &[&Row]) -> Vec<u64> {
    let blocks = |row: &&Row| {
        let (offset, size) = (row.number("offset").unwrap(), row.number("size").unwrap());
        offset / BLOCK..(offset + size) / BLOCK
    };
    rows.iter().flat_map(blocks).collect()
}

#[track_caller]
fn assert_each_block_once(rows: &[&Row]) {
    let mut blocks = blocks(rows);
    blocks.sort_unstable();
    assert_eq!(blocks, Vec::from_iter(0..BLOCKS), "{rows:#?}");
}

/// Each row has a parent that fits the pattern, is at its offset, and lasts at least as long.
#[track_caller]
fn assert_inside(trace: &Trace, rows: &[&Row], pattern: &str) {
    for row in rows {
        let parent = trace.parent(row).unwrap();
        assert!(parent.matches(pattern), "{parent:?}");
        assert_eq!(parent.get("offset"), row.get("offset"));
        assert!(parent.end_ns().unwrap() >= row.end_ns().unwrap(), "{parent:?} {row:?}");
    }
}

#[test]
fn buffered_writes_reach_the_disk_in_their_fsync() {
    let trace = Fixture::load("write-fsync").replay();
    let calls = trace.select("VFS path=/data/file comm=python3 handle=1 !errno");
    let ops: Vec<_> = calls.iter().map(|call| call.get("op").unwrap()).collect();
    assert_eq!(ops, [&["open"][..], &["write"; BLOCKS as usize], &["fsync", "close"]].concat());
    assert!(calls[0].matches("flags=O_WRONLY|O_CREAT|CREATED"));
    assert_eq!(blocks(&trace.select("VFS write")), Vec::from_iter(0..BLOCKS));

    let (fsync, pid) = (trace.select("VFS fsync")[0], calls[0].get("pid").unwrap());
    let data = trace.select(&format!("BLK write path=/data/file cause=sync origin_pid={pid}"));
    assert_each_block_once(&data);
    let journal = trace.select("BLK write cause=journal comm=jbd2/vda-8");
    assert!(journal.last().unwrap().get("flags").unwrap().contains("REQ_PREFLUSH|REQ_FUA"));
    assert!(data.iter().chain(&journal).all(|bio| trace.parent(bio) == Some(fsync)), "{trace:#?}");
}

#[test]
fn a_cold_file_is_read_from_the_disk_once() {
    let trace = Fixture::load("cold-read").replay();
    let reads = trace.select("VFS read path=/data/file size=4096");
    assert_eq!(blocks(&reads), Vec::from_iter((0..BLOCKS).chain(0..BLOCKS)));
    assert!(reads[0].matches("cache=miss"));
    assert!(reads[BLOCKS as usize..].iter().all(|read| read.matches("cache=hit")));

    let bios = trace.select("BLK read path=/data/file");
    assert_each_block_once(&bios);
    assert!(bios[0].matches("cause=demand") && trace.parent(bios[0]) == Some(reads[0]));
    assert!(bios.len() > 1 && bios[1..].iter().all(|bio| bio.matches("cause=readahead")));
}

#[test]
fn each_io_uring_read_is_a_request_a_call_and_a_bio() {
    let trace = Fixture::load("uring-read").replay();
    let requests = trace.select("URING read path=/data/file result=4096 comm=fio");
    let calls = trace.select("VFS read cache=direct");
    let bios = trace.select("BLK read cause=direct");
    [&requests, &calls, &bios].into_iter().for_each(|rows| assert_each_block_once(rows));
    assert_inside(&trace, &calls, "URING read");
    assert_inside(&trace, &bios, "VFS read");
    let enters = trace.select("URING io_uring_enter");
    assert_eq!(enters.iter().map(|enter| enter.number("count").unwrap()).sum::<u64>(), BLOCKS);
    // Nothing looks at the ring after fio has taken its last results.
    let reaps = trace.select("URING reap");
    assert!((BLOCKS as usize / 2..BLOCKS as usize).contains(&reaps.len()), "{}", reaps.len());
}

#[test]
fn each_aio_write_lasts_until_its_bio_is_done() {
    let trace = Fixture::load("aio-write").replay();
    let bios = trace.select("BLK write cause=direct");
    assert_each_block_once(&trace.select("VFS write path=/data/file comm=fio !errno"));
    assert_each_block_once(&bios);
    assert_inside(&trace, &bios, "VFS write");
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_events_are_the_same_on_whichever_cpus_the_records_were_written(
        name in prop::sample::select(&FIXTURES[..]),
        cpus in vec(0..8usize, 1..50),
        polls in vec(any::<prop::sample::Index>(), 0..10),
    ) {
        let fixture = Fixture::load(name);
        let mut records: Vec<_> = fixture.parsed_rings().into_iter().flatten().collect();
        records.sort_by_key(|&(time_ns, _)| time_ns);
        let polls: Vec<_> = polls.iter().map(|index| index.get(&records).0).collect();
        let on_one_cpu = fixture.replay_rings(vec![records.clone().into()], &polls);
        prop_assert_eq!(fixture.replay_rings(spread(&records, &cpus), &polls), on_one_cpu);
    }
}
