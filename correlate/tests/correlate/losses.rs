//! Records that never come, and events that last.

use crate::support::*;
use iotracer_trace::Level;

fn abandon_stale(correlator: &mut Correlator, now_ns: u64) {
    correlator.abandon_stale(now_ns);
}

#[test]
fn a_loss_is_an_event_that_no_filter_leaves_out() {
    let mut script = Script::new();
    script.call(read(A, 0, 1), 1).control(|correlator, now_ns| {
        correlator.record_loss(now_ns, "buffer-full", 30);
        correlator.advance(now_ns);
        assert_eq!(correlator.counts(), (1, 30));
    });
    let filter = Filter { levels: vec![Level::Vfs], ops: vec!["read".into()], ..Filter::default() };
    script.run_with(filter).expect(&["VFS read", "META lost name=buffer-full count=30"]);
}

#[test]
fn a_call_whose_return_is_lost_has_no_duration_and_not_the_next_ones_result() {
    let mut script = Script::new();
    script.call(read(A, 0, 10), 10).lost().call(read(A, 10, 20), 20);
    // The kernel starts each system call's stack at a random depth.
    script.call(read(A, 0, 10), 10).lost();
    script.call(Begin { frame: 0x1000, other: 0x99, ..read(A, 10, 20) }, 20);
    let (lost, next) = ("VFS read offset=0 !duration_ns !size", "VFS read offset=10 size=20");
    script.run().expect_unpaired(2, &[lost, next, lost, next]);
}

#[test]
fn an_outer_return_ends_the_calls_inside_it() {
    let mut script = Script::new();
    script.begin(write(A, 0, 10)).call(call(CallKind::Fault, B, 0, 4096), 0x200).lost().ret(10);
    script.run().expect_unpaired(1, &["VFS write size=10", "VFS fault !duration_ns"]);
}

#[test]
fn an_end_without_a_beginning_is_nothing() {
    let mut script = Script::new();
    let bio = script.submit(own_bio(BioOp::Read, 512));
    script.lost().serve(&bio).begin(read(A, 0, 1)).lost().ret(1).complete(KIOCB, 1);
    script.push(Posted { kiocb: KIOCB }).push(uring(UringStep::Leave, 0, 0, 0));
    script.push(uring(UringStep::Complete, KIOCB, 0, 0));
    script.call(read(A, 0, 2), 2).run().expect(&["VFS read size=2"]);
}

#[test]
fn the_bios_of_a_lost_direct_call_are_counted() {
    let mut script = Script::new();
    script.begin(direct(read(A, 0, 512))).lost().io(direct_bio(BioOp::Read, 512)).ret(512);
    script.run().expect_unpaired(1, &[]);
}

#[test]
fn a_call_on_a_file_that_is_not_announced_is_counted() {
    let mut script = Script::new();
    script.call(read(A, 0, 1), 1).push(Freed { file: A }).call(read(A, 0, 2), 2);
    script.call(read(C, 0, 3), 3).run().expect_unpaired(2, &["VFS read size=1"]);
}

#[test]
fn calls_that_were_taken_for_parts_of_an_ended_call_are_counted() {
    let mut script = Script::new();
    script.call(fsync(A), 0).lost().call(Begin { frame: 0x1000, ..read(A, 0, 1) }, 1);
    script.clone().call(fsync(B), 0).run().expect_unpaired(2, &["VFS fsync", "VFS fsync"]);

    // The recorder knows of the loss before the thread shows it.
    script.control(|correlator, now_ns| {
        correlator.count_hidden_calls(0);
        assert_eq!(correlator.unpaired(), 0);
        correlator.count_hidden_calls(now_ns);
        assert_eq!(correlator.unpaired(), 1);
    });
    script.call(fsync(B), 0).run().expect_unpaired(2, &["VFS fsync !duration_ns", "VFS fsync"]);
}

#[test]
fn an_address_that_is_reused_shows_that_an_end_was_lost() {
    let aio = asynchronous(direct(read(A, 0, 512)), KIOCB, AIO_COMPLETE);
    let mut script = Script::new();
    script.call(aio, EIOCBQUEUED).call(aio, EIOCBQUEUED).complete(KIOCB, 512);
    script.run().expect_unpaired(1, &["VFS read !duration_ns", "VFS read duration_ns=2000"]);

    let mut script = Script::new();
    let bio = script.submit(own_bio(BioOp::Read, 512));
    script.io(bio).push(bio).push(progress(&bio, Stage::Replaced)).serve(&bio);
    let rows = ["BLK read !duration_ns", "BLK read duration_ns=2000", "BLK read !duration_ns"];
    script.run().expect_unpaired(2, &rows);
}

#[test]
fn the_end_of_what_makes_no_event_is_not_taken_for_a_lost_end() {
    // Of no known call, of no known file, and a flush that the block layer drops.
    let unknown = cache_bio(BioOp::Read, C, 0, 512);
    let dropped = Bio { device: WRITE_THROUGH, ..flush() };
    for (next, unpaired) in [(direct_bio(BioOp::Read, 512), 2), (unknown, 1), (dropped, 1)] {
        let mut script = Script::new();
        let Bio { bio, vector, .. } = script.submit(own_bio(BioOp::Read, 512));
        script.push(Bio { bio, vector, ..next });
        script.push(progress(&Bio { bio, vector, ..next }, Stage::Ended));
        script.run().expect_unpaired(unpaired, &["BLK read !duration_ns"]);
    }

    let aio = |file| asynchronous(direct(read(file, 0, 512)), KIOCB, AIO_COMPLETE);
    let mut script = Script::new();
    script.call(aio(A), EIOCBQUEUED).call(aio(C), EIOCBQUEUED).complete(KIOCB, 512);
    script.run().expect_unpaired(2, &["VFS read !duration_ns"]);

    // A helper has its caller's kiocb.
    let mut script = Script::new();
    script.begin(aio(A)).call(aio(A), EIOCBQUEUED).ret(EIOCBQUEUED).complete(KIOCB, 512);
    script.run().expect(&["VFS read size=512"]);
}

/// A call, an asynchronous call with its bio, and another without, none of which has ended.
fn stuck() -> Script {
    let aio = |kiocb| asynchronous(direct(read(A, 0, 512)), kiocb, AIO_COMPLETE);
    let mut script = Script::new();
    script.begin(fsync(A)).on(OTHER).begin(aio(0x10)).submit(direct_bio(BioOp::Read, 512));
    script.ret(EIOCBQUEUED).call(aio(0x20), EIOCBQUEUED).wait(10 * SECOND).poll();
    script
}

#[test]
fn what_has_not_ended_is_pending_at_the_end() {
    assert_eq!(stuck().run().column("pending"), ["yes"; 4]);
    let too_young = stuck().control(|correlator, _| correlator.abandon_stale(0)).run();
    assert_eq!(too_young.column("pending"), ["yes"; 4]);
}

#[test]
fn after_a_loss_only_what_the_system_bears_out_stays_pending() {
    let rows = ["VFS fsync !duration_ns", "VFS read !duration_ns", "BLK read", "VFS read"];
    stuck().control(abandon_stale).run().expect_unpaired(4, &rows);

    let mut script = stuck();
    script.control(|correlator, _| {
        correlator.resolver.busy_devices.push(DISK);
        correlator.resolver.tids_in_calls.push(101);
    });
    let rows =
        ["VFS fsync pending=yes", "VFS read pending=yes", "BLK read pending=yes", "VFS read"];
    script.control(abandon_stale).run().expect_unpaired(1, &rows);
}

#[test]
fn no_device_can_bear_out_a_call_to_a_server() {
    let mut script = Script::new();
    script.announce(File { device: ANONYMOUS, magic: Magic(0x6969), ..regular(C) }, "/nfs");
    script.call(asynchronous(read(C, 0, 1), KIOCB, AIO_COMPLETE), EIOCBQUEUED).wait(SECOND);
    script.control(abandon_stale).run().expect(&["VFS read pending=yes"]);
}

#[test]
fn a_long_event_holds_others_up_for_half_a_second_and_is_amended() {
    let mut script = Script::new();
    script.begin(fsync(A)).on(OTHER).call(read(A, 0, 1), 1).wait(490 * MILLISECOND).poll();
    script.control(|correlator, _| assert_eq!(correlator.sink().events.len(), 0));
    script.wait(20 * MILLISECOND).poll().control(|correlator, _| {
        let sink = correlator.sink();
        assert_eq!((sink.events.len(), sink.unfinished.len()), (2, 1));
    });
    script.on(APP).io(flush()).ret(EIO);
    let rows = ["VFS fsync duration_ns=510006000 errno=5", "VFS read", "BLK flush parent=0"];
    script.run().expect(&rows);
}

#[test]
fn once_closed_events_end_but_none_begins() {
    let mut script = Script::new();
    script.begin(fsync(A)).control(|correlator, _| assert!(correlator.close()));
    script.io(flush()).ret(0).call(read(A, 0, 1), 1).io(direct_bio(BioOp::Read, 512)).poll();
    script.control(|correlator, _| assert!(!correlator.close()));
    script.run().expect(&["VFS fsync duration_ns=4000"]);
}

#[test]
fn a_write_that_a_worker_submits_again_is_one_bio() {
    let twice = |moved| {
        let mut script = Script::new();
        let first = script.submit(own_bio(BioOp::Write, 4096));
        let again = Bio { sector: first.sector + moved, ..first };
        script.on(KWORKER).push(again).serve(&again).run()
    };
    twice(0).expect(&["BLK write duration_ns=2000"]);
    twice(8).expect_unpaired(1, &["BLK write !duration_ns", "BLK write duration_ns=2000"]);
}
