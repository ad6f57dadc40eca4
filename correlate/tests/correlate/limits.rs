//! "The recorder's own memory does not grow with time: each of its tables has a limit."

use crate::support::*;
use iotracer_trace::Level;

#[test]
fn many_events_can_wait_behind_one_that_lasts() {
    let mut script = Script::new();
    script.begin(fsync(A)).on(OTHER);
    for offset in 0..1000 {
        script.call(read(A, offset, 1), 1);
    }
    let trace = script.on(APP).ret(0).run();
    assert!(trace.rows[0].matches("VFS fsync duration_ns=2001000"));
    assert!(trace.rows[1..].iter().map(|row| row.number("offset").unwrap()).eq(0..1000));
}

#[test]
fn of_very_many_bios_that_hang_the_oldest_are_awaited() {
    let mut script = Script::new();
    let first = script.submit(own_bio(BioOp::Read, 512));
    for _ in 1..140_000 {
        script.submit(own_bio(BioOp::Read, 512));
    }
    script.wait(SECOND).poll().serve(&first).poll().control(|correlator, _| {
        let given_up = correlator.unpaired() + correlator.evicted();
        let sink = correlator.sink();
        assert_eq!((sink.events.len(), sink.unfinished.len()), (140_000, 65_535));
        assert!(sink.events[0].duration_ns().is_some());
        assert_eq!(given_up, 140_000 - 65_536);
        sink.events.truncate(1);
    });
    script.run();
}

#[test]
fn beyond_the_limit_files_are_forgotten_and_the_hooks_announce_them_again() {
    let mut script = Script::new();
    for number in 1..250_000 {
        script.push(regular(FileKey(number << 2)));
    }
    script.control(|correlator, _| assert!(correlator.resolver.reannouncements > 0));
    script.call(read(A, 0, 1), 1).announce(regular(A), "/a").call(read(A, 0, 1), 1);
    // A write that was forgotten with the file would have explained this.
    let trace = script.on(KWORKER).io(cache_bio(BioOp::Write, A, 0, 4096)).run();
    trace.expect_unpaired(1, &["VFS read path=/data/a", "BLK write"]);
    assert_eq!(trace.caveats, [""; 0]);
}

#[test]
fn a_thread_in_a_call_is_not_forgotten_among_many_idle_ones() {
    let mut script = Script::new();
    script.push(user(UserStep::Entered, 1, 0, 0)).on(OTHER).begin(fsync(A));
    for tid in 1000..10_000 {
        script.on(Thread::new(tid, tid, "idle")).mark(MarkerKind::JournalWait, 0);
    }
    script.poll().on(OTHER).ret(EIO).on(APP).push(user(UserStep::Returned, 0, 0, 7));
    script.run().expect(&["USER save result=7", "VFS fsync errno=5"]);
}

#[test]
fn the_origins_of_very_many_ranges_are_forgotten() {
    let mut script = Script::new();
    for page in 0..270_000 {
        script.on(if page % 2 == 0 { APP } else { OTHER }).call(write(A, page << 12, 4096), 4096);
    }
    script.on(KWORKER).io(cache_bio(BioOp::Write, A, 0, 4096));
    script.io(cache_bio(BioOp::Write, A, 269_999 << 12, 4096));
    let trace = script.run_with(Filter { levels: vec![Level::Blk], ..Filter::default() });
    trace.expect(&["BLK write !origin_pid", "BLK write origin_pid=200"]);
}
