//! Reads and writes that outlast their call, or take several.

use crate::support::*;

fn aio(call: Begin, kiocb: u64) -> Begin {
    asynchronous(direct(call), kiocb, AIO_COMPLETE)
}

#[test]
fn an_asynchronous_call_lasts_until_it_completes() {
    let mut script = Script::new();
    script.call(aio(read(A, 0, 4096), 0x10), EIOCBQUEUED);
    script.call(aio(write(A, 8192, 512), 0x20), EIOCBQUEUED);
    script.on(OTHER).complete(0x20, 512).wait(9000).complete(0x10, 4096);
    script.run().expect(&[
        "VFS read pid=100 size=4096 cache=direct duration_ns=14000",
        "VFS write pid=100 offset=8192 size=512 duration_ns=2000",
    ]);
}

#[test]
fn a_completion_can_come_before_the_return() {
    let mut script = Script::new();
    script.begin(aio(read(A, 0, 512), 0x10)).complete(0x10, 512).ret(EIOCBQUEUED);
    script.run().expect(&["VFS read size=512 duration_ns=1000"]);
}

#[test]
fn a_late_return_does_not_end_the_next_call_with_its_kiocb() {
    let mut script = Script::new();
    script.begin(aio(read(A, 0, 512), 0x10)).complete(0x10, 512);
    script.on(OTHER).call(aio(read(B, 0, 1024), 0x10), EIOCBQUEUED);
    script.on(APP).ret(512).complete(0x10, 1024);
    script.run().expect(&["VFS read path=/data/a size=512", "VFS read path=/data/b size=1024"]);
}

#[test]
fn an_asynchronous_call_can_fail_or_end_at_once() {
    let mut script = Script::new();
    script.call(aio(read(A, 0, 512), 0x10), EIOCBQUEUED).complete(0x10, EIO);
    script.call(aio(read(A, 0, 512), 0x10), 512).call(aio(read(A, 0, 512), 0x10), EAGAIN);
    script.run().expect(&["VFS read errno=5 size=0", "VFS read size=512", "VFS read errno=11"]);
}

#[test]
fn io_urings_attempts_are_one_event() {
    let attempt = |offset, length| for_request(read(A, offset, length), 0x10);
    let mut script = Script::new();
    script.call(attempt(0, 8192).with(CallFlags::NOWAIT), EAGAIN).call(attempt(0, 8192), 4096);
    script.on(OTHER).call(attempt(4096, 4096), 4096).push(Posted { kiocb: 0x10 });
    script.run().expect(&["VFS read pid=100 offset=0 requested=8192 size=8192 duration_ns=5000"]);
}

#[test]
fn a_short_or_refused_request_ends_when_its_result_is_posted() {
    let mut script = Script::new();
    script.call(for_request(read(A, 0, 8192), 0x10), 100).push(Posted { kiocb: 0x10 });
    script.call(for_request(read(A, 0, 8192), 0x10), EAGAIN).push(Posted { kiocb: 0x10 });
    script.call(for_request(read(A, 0, 8192), 0x10), EIOCBQUEUED).push(Posted { kiocb: 0x10 });
    script.run().expect(&[
        "VFS read size=100 duration_ns=2000",
        "VFS read size=0 errno=11",
        "VFS read duration_ns=2000 !size !errno",
    ]);
}

#[test]
fn a_miss_in_an_earlier_attempt_counts() {
    let attempt = for_request(read(A, 0, 4096), 0x10);
    let mut script = Script::new();
    script.begin(attempt).mark(MarkerKind::CacheMiss, A.0);
    let bio = script.submit(cache_bio(BioOp::Read, A, 0, 4096));
    script.ret(EAGAIN).serve(&bio).poll().call(attempt, 4096);
    script.run().expect(&["VFS read cache=miss size=4096", "BLK read parent=0 cause=demand"]);
}

#[test]
fn an_asynchronous_append_is_where_it_landed() {
    let mut script = Script::new();
    script.call(aio(write(A, 0, 512).with(CallFlags::APPEND), 0x10), EIOCBQUEUED);
    script.push(Complete { kiocb: 0x10, result: 512, position: 4608 });
    script.run().expect(&["VFS write offset=4096 size=512"]);
}

#[test]
fn a_workers_sync_is_part_of_the_write_that_it_finishes() {
    let sync = Begin { detail: 1, ..call(CallKind::Sync, A, 4096, 8191) };
    let mut script = Script::new();
    script.call(aio(write(A, 0, 4096).with(CallFlags::DSYNC), 0x10), EIOCBQUEUED);
    script.call(aio(write(A, 4096, 4096).with(CallFlags::DSYNC), 0x20), EIOCBQUEUED);
    script.on(KWORKER).begin(sync.with(CallFlags::KERNEL_THREAD)).io(flush()).ret(0);
    script.complete(0x20, 4096).complete(0x10, 4096).call(sync.with(CallFlags::KERNEL_THREAD), 0);
    script.run().expect(&[
        "VFS write offset=0",
        "VFS write offset=4096",
        "BLK flush parent=1",
        "VFS fdatasync pid=7",
    ]);
}

#[test]
fn a_bio_that_the_device_refuses_did_not_happen() {
    let bio = direct_bio(BioOp::Read, 512);
    let attempt = for_request(direct(read(A, 0, 512)), 0x10);
    let mut script = Script::new();
    script.begin(attempt.with(CallFlags::NOWAIT)).submit(bio.with(BioFlags::NOWAIT));
    script.ret(EIOCBQUEUED).complete(0x10, EAGAIN).on(OTHER).begin(attempt).io(bio).ret(512);
    script.run().expect(&["VFS read size=512", "BLK read parent=0 pid=200 !flags"]);

    let mut script = Script::new();
    script.begin(direct(read(A, 0, 512))).submit(bio.with(BioFlags::NOWAIT));
    script.ret(EAGAIN).run().expect(&["VFS read errno=11"]);
}

#[test]
fn a_call_that_completes_through_an_unhooked_function_is_unpaired() {
    let mut script = Script::new();
    script.call(asynchronous(read(A, 0, 512), 0x10, UNHOOKED_COMPLETE), EIOCBQUEUED);
    script.call(asynchronous(read(A, 0, 512), 0x10, UNHOOKED_COMPLETE), 512);
    script.run().expect_unpaired(1, &["VFS read !duration_ns", "VFS read size=512"]);
}
