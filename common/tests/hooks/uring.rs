//! The URING level.

use crate::machine::*;
use iotracer_common::{
    abi::{Options, PidTgid, UringStep as Step},
    hooks::{Memory, Ptr, layout as f, probes::Event},
};

const RING: u64 = 0x1_0000;

fn request(m: &Machine, ring: u64) -> u64 {
    let request = m.allocate();
    m.set(request, f::REQUEST_RING, Ptr::new(ring));
    m.set(request, f::REQUEST_OPCODE, 22);
    m.set(request, f::REQUEST_DATA, 99);
    m.set(request, f::REQUEST_RESULT, 512);
    request.address()
}

fn followed() -> Machine {
    let m = Machine::new(Options::RECORD | Options::ONLY_FOLLOWED);
    m.follow_process(THREAD.tgid());
    m
}

#[test]
fn each_step_takes_its_fields_from_its_own_arguments() {
    let m = followed();
    let (req, x) = (request(&m, RING), 0xbad);
    let work = req + m.offset(f::REQUEST_WORK);
    // The arguments are as in `include/trace/events/io_uring.h`.
    for (event, arguments, expected) in [
        (Event::UringCreate, &[x, RING, x, x, x][..], (Step::Create, RING, 0, 0, 0)),
        (Event::UringRegistered, &[RING, x, x, x, 7], (Step::Registered, RING, 0, 7, 0)),
        (Event::UringFileGet, &[req, 7], (Step::FileGet, RING, req, 7, 0)),
        (Event::UringQueueWork, &[req, x], (Step::QueueWork, RING, req, 0, 0)),
        (Event::UringDefer, &[req], (Step::Defer, RING, req, 0, 0)),
        (Event::UringLink, &[req, 8], (Step::Link, RING, req, 0, 8)),
        (Event::UringWait, &[RING, 7], (Step::Wait, RING, 0, 7, 0)),
        (Event::UringFailLink, &[x, req], (Step::FailLink, RING, req, 0, 0)),
        (Event::UringComplete, &[x, req, x], (Step::Complete, RING, req, 512, 0)),
        (Event::UringComplete, &[RING, 0, x], (Step::Complete, RING, 0, 0, 0)),
        (Event::UringSubmit, &[req], (Step::Submit, RING, req, 22, 99)),
        (Event::UringPollArm, &[req, x, x], (Step::PollArm, RING, req, 0, 0)),
        (Event::UringTaskAdd, &[req, x], (Step::TaskAdd, RING, req, 0, 0)),
        (Event::UringFailed, &[x, req, 7], (Step::Failed, RING, req, 7, 0)),
        (Event::UringOverflow, &[RING, 8, 7, x, x], (Step::Overflow, RING, 0, 7, 8)),
        (Event::UringTaskWork, &[x, 7], (Step::TaskWork, 0, 0, 7, 0)),
        (Event::UringShortWrite, &[RING, x, x, 8], (Step::ShortWrite, RING, 0, 0, 8)),
        (Event::UringLocalWork, &[RING, 7, x], (Step::LocalWork, RING, 0, 7, 0)),
        (Event::UringSetup, &[], (Step::Setup, 0, 0, 0, 0)),
        (Event::UringRegister, &[], (Step::Register, 0, 0, 0, 0)),
        (Event::UringEnter, &[], (Step::Enter, 0, 0, 0, 0)),
        (Event::UringBatch, &[RING, x], (Step::Batch, RING, 0, 0, 0)),
        (Event::UringWork, &[work], (Step::Work, RING, req, 0, 0)),
        (Event::UringLeave, &[8], (Step::Leave, 0, 0, 0, 8)),
    ] {
        m.fire(event, arguments);
        let [got] = only!(m, Uring)[..] else { panic!("{event:?}") };
        assert_eq!((got.step, got.ring, got.request, got.detail, got.value), expected);
        assert_eq!((got.thread, got.followed, got.cgroup), (THREAD, true, CGROUP));
    }
}

#[test]
fn the_depth_of_a_queue_counts_the_entry_itself_across_a_wrap() {
    let m = followed();
    let (ring, queues) = (m.allocate(), m.allocate());
    m.set(ring, f::URING_QUEUES, queues);
    for (field, value) in
        [(f::SQ_HEAD, u32::MAX), (f::SQ_ENTRIES, 4), (f::CQ_TAIL, 3), (f::CQ_ENTRIES, 8)]
    {
        m.set(ring, field, value);
    }
    m.set(queues, f::SQ_TAIL, 1);
    m.set(queues, f::CQ_HEAD, u32::MAX - 1);
    let request = request(&m, ring.address());
    m.fire(Event::UringSubmit, &[request]);
    m.fire(Event::UringComplete, &[0, request]);
    m.fire(Event::UringWait, &[ring.address(), 1]);
    let records = only!(m, Uring);
    assert!(records.iter().map(|it| it.depth).eq([3, 5, 0]));
    assert!(
        records.iter().all(|it| (it.cq_head, it.sq_entries, it.cq_entries) == (u32::MAX - 1, 4, 8))
    );
}

#[test]
fn a_poll_that_finds_no_work_is_left_out() {
    let m = followed();
    for count in [0, 1] {
        m.fire(Event::UringTaskWork, &[0, count]);
        m.fire(Event::UringLocalWork, &[RING, count]);
        assert_eq!(m.records().len() as u64, 2 * count);
    }
}

#[test]
fn anybody_can_finish_a_followed_processs_request_until_its_ring_is_reused() {
    let m = followed();
    m.fire(Event::UringSubmit, &[request(&m, RING)]);
    m.records();
    m.switch_to(PidTgid::new(7, 7));
    let complete = |ring| {
        m.fire(Event::UringComplete, &[ring, request(&m, ring)]);
        only!(m, Uring).pop().map(|record| record.followed)
    };
    assert_eq!([complete(RING), complete(2 * RING)], [Some(false), None]);
    m.fire(Event::UringCreate, &[3, RING]);
    assert_eq!(complete(RING), None);
}

#[test]
fn a_full_buffer_is_counted() {
    let m = followed();
    let request = request(&m, RING);
    (0..1000).for_each(|_| m.fire(Event::UringSubmit, &[request]));
    (0..1000).for_each(|_| m.fire(Event::UringComplete, &[RING, request]));
    let [begins, ends, table] = m.lost();
    assert!(begins > 0 && ends > 0);
    assert_eq!((m.records().len() as u64 + begins + ends, table), (2000, 0));
}

#[test]
fn requests_on_more_io_urings_than_the_table_holds_are_counted() {
    let (m, rings, room) = (followed(), 20_000, 8 << 10);
    let request = request(&m, 0);
    for ring in 1..=rings {
        m.set(Ptr::new(request), f::REQUEST_RING, Ptr::new(ring << 12));
        m.fire(Event::UringSubmit, &[request]);
        m.records();
    }
    let [begins, ends, table] = m.lost();
    assert_eq!((begins, ends), (0, 0));
    assert!((rings - room..rings - room / 2).contains(&table), "{table}");
}
