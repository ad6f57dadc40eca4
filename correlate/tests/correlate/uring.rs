//! The URING level.

use crate::support::{UringStep::*, *};

// `enum io_uring_op`.
const NOP: i32 = 0;
const FSYNC: i32 = 3;
const READ: i32 = 22;
const WRITE: i32 = 23;
const RECV: i32 = 27;

const REQUEST: u64 = 0x6000;

/// `io_uring_enter` submits one request, and `during` happens before it returns.
fn enter(script: &mut Script, opcode: i32, during: impl FnOnce(&mut Script)) -> &mut Script {
    script.push(Uring { ring: 0, ..uring(Enter, 0, 0, 0) }).push(uring(Batch, 0, 0, 0));
    during(script.push(uring(Submit, REQUEST, opcode, 42)));
    script.push(leave(1)).push(leave(1))
}

fn leave(result: i64) -> Uring {
    Uring { ring: 0, ..uring(Leave, 0, 0, result.cast_unsigned()) }
}

fn post(result: i32) -> Uring {
    uring(Complete, REQUEST, result, 0)
}

/// The same script by a process that is not followed.
fn unfollowed(script: &Script) -> Script {
    let mut script = script.clone();
    for (_, step) in &mut script.steps {
        if let Step::Record(Record::Uring(record)) = step {
            record.followed = false;
        }
    }
    script
}

#[test]
fn a_request_that_is_done_during_its_submission_is_inline() {
    let mut script = Script::new();
    enter(&mut script, READ, |script| {
        script.call(for_request(read(A, 512, 100), REQUEST), 100).push(post(100));
    });
    script.call(read(A, 0, 1), 1).run().expect(&[
        "URING io_uring_enter ring=1 count=1 completed=1 result=1 duration_ns=7000",
        "URING read ring=1 user_data=42 route=inline result=100 path=/data/a offset=512 \
         requested=100 size=100 duration_ns=3000 tid=101",
        "VFS read parent=1",
        "VFS read !parent",
    ]);
}

#[test]
fn a_request_that_the_device_finishes_is_queued() {
    let mut script = Script::new();
    let bio = Bio { bio: 0x40, vector: 0x80, ..direct_bio(BioOp::Write, 512) };
    enter(&mut script, WRITE, |script| {
        script.begin(for_request(direct(write(A, 0, 512)), REQUEST)).push(bio).ret(EIOCBQUEUED);
    });
    script.on(OTHER).serve(&bio).complete(REQUEST, EIO).push(post(-5)).run().expect(&[
        "URING io_uring_enter count=1 completed=0",
        "URING write route=queued result=-5 errno=5 !size pid=100",
        "VFS write parent=1 errno=5",
        "BLK write parent=2",
    ]);
}

#[test]
fn a_workers_time_and_calls_are_its_requests_children() {
    let mut script = Script::new();
    enter(&mut script, FSYNC, |script| {
        script.push(uring(QueueWork, REQUEST, 0, 0)).call(read(B, 0, 1), 1);
    });
    script.on(Thread::new(100, 102, "iou-wrk-101")).push(uring(Work, REQUEST, 0, 0));
    script.call(fsync(A), 0).push(leave(0)).on(APP).push(post(0)).run().expect(&[
        "URING io_uring_enter",
        "URING fsync route=worker path=/data/a result=0 !offset",
        "URING queue_async_work parent=1",
        "VFS read !parent",
        "URING work parent=1 tid=102 duration_ns=3000 !result !count",
        "VFS fsync parent=1 tid=102",
    ]);
}

#[test]
fn a_request_that_waits_for_its_file_is_polled() {
    let mut script = Script::new();
    enter(&mut script, RECV, |script| _ = script.push(uring(PollArm, REQUEST, 0, 0)));
    script.push(uring(TaskAdd, REQUEST, 0, 0)).push(uring(Complete, 0, 8, 0)).push(post(3));
    script.push(Uring { ring: 0, ..uring(TaskWork, 0, 2, 0) }).run().expect(&[
        "URING io_uring_enter",
        "URING recv route=poll result=3 !size !path",
        "URING poll_arm parent=1",
        "URING task_add parent=1",
        "URING cqe ring=1 !parent",
        "URING task_work_run count=2 !ring",
    ]);
}

#[test]
fn each_tracepoint_is_an_event_of_its_name() {
    let mut script = Script::new();
    script.push(Uring { ring: 0, ..uring(Setup, 0, 0, 0) }).push(uring(Create, 0, 0, 0));
    script.push(leave(4)).push(Uring { ring: 0, ..uring(Register, 0, 0, 0) });
    script.push(uring(Registered, 0, -22, 0)).push(leave(-22));
    enter(&mut script, 250, |script| {
        script.push(uring(FileGet, REQUEST, 5, 0)).push(uring(ShortWrite, 0, 0, 100));
        for step in [Link, Defer, FailLink] {
            script.push(uring(step, REQUEST, 0, 0));
        }
        script.push(uring(Failed, REQUEST, -9, 0)).push(post(-9));
    });
    script.push(uring(Wait, 0, 3, 0)).push(uring(LocalWork, 0, 4, 0)).run().expect(&[
        "URING io_uring_setup ring=1 result=4 !count",
        "URING create ring=1",
        "URING io_uring_register ring=1 errno=22",
        "URING register result=-22",
        "URING io_uring_enter",
        "URING unknown errno=9",
        "URING file_get parent=5 result=5",
        "URING short_write parent=5 size=100",
        "URING link parent=5",
        "URING defer parent=5",
        "URING fail_link parent=5",
        "URING req_failed parent=5 errno=9",
        "URING cqring_wait count=3",
        "URING local_work_run count=4",
    ]);
}

#[test]
fn a_batch_outside_a_system_call_is_a_polling_threads_round() {
    let mut script = Script::new();
    script.push(uring(Batch, 0, 0, 0)).push(uring(Submit, REQUEST, NOP, 1)).push(post(0));
    script.push(leave(1)).run().expect(&["URING sq_poll count=1 completed=1", "URING nop"]);
}

#[test]
fn a_result_that_overflows_ends_its_request() {
    let mut script = Script::new();
    enter(&mut script, NOP, |_| {}).push(uring(Overflow, 0, 7, 42)).run().expect(&[
        "URING io_uring_enter",
        "URING nop result=7 route=queued",
        "URING cqe_overflow parent=1 user_data=42 result=7",
    ]);
}

#[test]
fn a_request_that_posts_nothing_is_over_when_its_address_is_reused() {
    let mut script = Script::new();
    script.push(uring(Submit, REQUEST, NOP, 1)).push(uring(Submit, REQUEST, NOP, 2)).push(post(0));
    let rows = ["URING nop user_data=1 !duration_ns", "URING nop user_data=2 result=0"];
    script.run().expect(&rows);
}

#[test]
fn a_new_ring_at_an_old_address_has_a_new_number() {
    let mut script = Script::new();
    script.push(uring(Create, 0, 0, 0)).push(uring(Create, 0, 0, 0));
    assert_eq!(script.run().column("ring"), ["1", "2"]);
}

#[test]
fn a_system_call_whose_return_is_lost_ends_with_the_next() {
    let mut script = Script::new();
    enter(enter(&mut script, NOP, |script| _ = script.push(post(0))).lost(), NOP, |_| {});
    script.run().expect(&[
        "URING io_uring_enter !duration_ns",
        "URING nop",
        "URING io_uring_enter count=1",
        "URING nop pending=yes",
    ]);
}

#[test]
fn a_strangers_ring_is_kept_only_once_it_touches_a_watched_file() {
    let mut script = Script::new();
    enter(&mut script, NOP, |script| _ = script.push(uring(FileGet, REQUEST, 0, 0)).push(post(0)));
    script.push(uring(Submit, 0x99, RECV, 0)).wait(300 * MILLISECOND).poll();
    assert_eq!(script.run().rows.len(), 4);
    unfollowed(&script).run().expect(&[]);

    enter(&mut script, READ, |script| {
        script.call(for_request(read(A, 0, 1), REQUEST), 1).push(post(1));
    });
    let rows = ["URING io_uring_enter", "URING read", "VFS read parent=1"];
    unfollowed(&script).run().expect(&rows);
}

#[test]
fn a_function_is_the_parent_of_the_requests_that_it_submits() {
    let mut script = Script::new();
    script.push(user(UserStep::Entered, 1, 0, 0));
    enter(&mut script, NOP, |script| _ = script.push(post(0)));
    script.push(user(UserStep::Returned, 0, 0, 0));
    script.run().expect(&["USER save", "URING io_uring_enter parent=0", "URING nop parent=0"]);
}

/// A record with queues of 4 and 8 entries.
fn with_queues(record: Uring, cq_head: u32, depth: u32) -> Uring {
    Uring { cq_head, depth, sq_entries: 4, cq_entries: 8, ..record }
}

#[test]
fn a_result_is_reaped_between_the_hooks_that_find_it_there_and_gone() {
    let (mut script, head) = (Script::new(), u32::MAX);
    let requests = [(REQUEST, 1), (2 * REQUEST, 2)];
    for (request, nth) in requests {
        script.push(with_queues(uring(Submit, request, NOP, nth.into()), head, 3 - nth));
    }
    for (request, nth) in requests {
        script.push(with_queues(uring(Complete, request, 0, 0), head, nth));
    }
    for head in [head, 0, 0, 1] {
        script.push(with_queues(uring(Wait, 0, 1, 0), head, 0));
    }
    script.run().expect(&[
        "URING nop sq=2/4 cq=1/8",
        "URING nop sq=1/4 cq=2/8",
        "URING cqring_wait",
        "URING reap parent=0 user_data=1 ring=1 in_ring_ns=2000..=3000",
        "URING cqring_wait",
        "URING cqring_wait",
        "URING reap parent=1 user_data=2 in_ring_ns=3000..=4000",
        "URING cqring_wait",
    ]);
}

#[test]
fn a_depth_that_no_queue_can_have_is_left_out() {
    for depth in [0, 9, u32::MAX] {
        let mut script = Script::new();
        script.push(with_queues(uring(Submit, REQUEST, NOP, 1), 0, depth));
        script.push(with_queues(post(0), 0, depth)).push(with_queues(uring(Wait, 0, 1, 0), 9, 0));
        script.run().expect(&["URING nop !sq !cq", "URING cqring_wait"]);
    }
}

#[test]
fn a_new_ring_at_the_same_address_reaps_nothing_of_the_old() {
    let mut script = Script::new();
    script.push(uring(Submit, REQUEST, NOP, 1)).push(with_queues(post(0), 0, 1));
    script.push(uring(Create, 0, 0, 0)).push(with_queues(uring(Wait, 0, 1, 0), 1, 0));
    script.run().expect(&["URING nop", "URING create", "URING cqring_wait"]);
}

#[test]
fn a_link_leads_from_the_request_before_whichever_the_kernel_names() {
    let [first, second, third, unseen] = [1, 2, 3, 4].map(|nth| nth * REQUEST);
    for (named, last) in
        [(first, "linked_after=1"), (second, "linked_after=1"), (unseen, "!linked_after")]
    {
        let mut script = Script::new();
        script.push(uring(Submit, first, NOP, 1));
        script.push(uring(Submit, second, NOP, 2)).push(uring(Link, second, 0, first));
        script.push(uring(Submit, third, NOP, 3)).push(uring(Link, third, 0, named));
        for request in [first, second, third] {
            script.push(uring(Complete, request, 0, 0));
        }
        let last = format!("URING nop {last}");
        let link = "URING link";
        script.run().expect(&[
            "URING nop !linked_after",
            "URING nop linked_after=0",
            link,
            &last,
            link,
        ]);
    }
}
