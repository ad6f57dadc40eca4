//! The pairing of calls, on scripted timelines. An event's time is the index of its first input.

use super::backends::{
    Backend, Bio, EAGAIN, EIO,
    Input::{self, Complete, Enter, Exit, Posted},
    Io, Returns,
};
use iotracer_common::{
    abi::Completion,
    tree::{
        event::{Direction, Event},
        transfer::QUEUED,
    },
};

const KIOCB: u64 = 80;
const READ: Io = Io::READ;
const WRITE: Io = Io { direction: Direction::Write, ..READ };
const DIRECT: Io = Io { device: Some(1), ..READ };
const AIO: Io = Io { completion: Completion::Hooked, ..DIRECT };
const URING: Io = Io { completion: Completion::Uring, nowait: true, ..READ };
const URING_DIRECT: Io = Io { device: Some(1), ..URING };
/// What is left of [`URING`] after 40 bytes, in one of io_uring's workers.
const REST: Io = Io { thread: 2, offset: 8232, length: 60, nowait: false, ..URING };
const SOURCE: Io = Io { kiocb: None, ..READ };
const TARGET: Io = Io { kiocb: None, file: 12, offset: 0, ..WRITE };

type Lines<'a> = &'a [(u64, Event)];

#[track_caller]
fn assert_logged(backend: &Backend, lines: Lines<'_>, missed: u64) {
    assert_eq!((&backend.logs().events[..], backend.logs().missed), (lines, missed));
}

/// Both backends log these lines, miss so many events, and keep nothing.
#[track_caller]
fn check(inputs: &[Input], lines: Lines<'_>, missed: u64) {
    for returns in [Returns::Paired, Returns::Recorded] {
        let backend = Backend::new(returns).run(inputs);
        assert_logged(&backend, lines, missed);
        assert!(backend.is_idle() && backend.orphans == 0, "{returns:?}");
    }
}

fn recorded(inputs: &[Input]) -> Backend {
    Backend::new(Returns::Recorded).run(inputs)
}

fn inside(outer: Io, inner: Io) -> Io {
    Io { frame: outer.frame - 100, ..inner }
}

fn blk(owner: Io, bio: Bio, time_ns: u64) -> (u64, Event) {
    (owner.file, bio.event(time_ns))
}

#[test]
fn a_synchronous_call_is_logged_with_its_result() {
    check(&[Enter(READ), Exit(READ, 40, 0)], &[READ.line(0, 40)], 0);
    check(&[Enter(WRITE), Exit(WRITE, 100, 8292)], &[WRITE.line(0, 100)], 0);
    for nothing in [0, EIO, EAGAIN] {
        check(&[Enter(READ), Exit(READ, nothing, 0)], &[], 0);
    }
}

#[test]
fn an_append_is_logged_where_it_landed() {
    let append = Io { appends: true, ..WRITE };
    let landed = Io { offset: 5000, ..WRITE };
    check(&[Enter(append), Exit(append, 100, 5100)], &[landed.line(0, 100)], 0);
}

/// ```text
/// thread 1   enter ─────────────── exit
/// thread 2         enter ── exit
/// ```
#[test]
fn threads_do_not_mix() {
    let other = Io { thread: 2, offset: 0, kiocb: Some(160), ..READ };
    let inputs = [Enter(READ), Enter(other), Exit(other, 1, 0), Exit(READ, 2, 0)];
    check(&inputs, &[other.line(1, 1), READ.line(0, 2)], 0);
}

/// ```text
/// thread      enter ── bio ── exit(QUEUED)
/// interrupt                                 complete
/// ```
#[test]
fn an_asynchronous_call_is_logged_when_it_completes() {
    let bio = AIO.bio(7);
    let inputs = [Enter(AIO), Input::Bio(bio), Exit(AIO, QUEUED, 0), Complete(KIOCB, 100, 0)];
    check(&inputs, &[blk(AIO, bio, 1), AIO.line(0, 100)], 0);
    assert_logged(&recorded(&inputs[..3]), &[blk(AIO, bio, 1)], 0);
    check(&[Enter(AIO), Exit(AIO, QUEUED, 0), Complete(KIOCB, EIO, 0)], &[], 0);
    check(&[Enter(AIO), Exit(AIO, 100, 0), Complete(KIOCB, 100, 0)], &[AIO.line(0, 100)], 0);
}

/// ```text
/// thread 1    enter ───────────────────── exit(QUEUED)
/// interrupt         complete                                         complete
/// thread 2                   enter ─────────────────── exit(QUEUED)
/// ```
#[test]
fn a_kiocb_can_complete_and_be_reused_before_its_call_returns() {
    let next = Io { thread: 2, offset: 0, ..AIO };
    let inputs = [
        Enter(AIO),
        Complete(KIOCB, 100, 0),
        Enter(next),
        Exit(AIO, QUEUED, 0),
        Exit(next, QUEUED, 0),
        Complete(KIOCB, 50, 0),
    ];
    check(&inputs, &[AIO.line(0, 100), next.line(2, 50)], 0);
}

#[test]
fn a_call_that_completes_unhooked_is_missed_only_if_it_is_queued() {
    let call = Io { completion: Completion::Unseen, ..READ };
    check(&[Enter(call), Exit(call, QUEUED, 0)], &[], 1);
    check(&[Enter(call), Exit(call, 100, 0)], &[call.line(0, 100)], 0);
}

#[test]
fn the_ends_of_other_kiocbs_change_nothing() {
    let inputs = [Enter(AIO), Exit(AIO, QUEUED, 0), Complete(160, 1, 0), Posted(160)];
    assert_logged(&recorded(&inputs), &[], 0);
    assert_logged(&recorded(&inputs).run(&[Complete(KIOCB, 9, 0)]), &[AIO.line(0, 9)], 0);
}

/// ```text
/// submitter   enter ── exit(EAGAIN)   enter ── exit(40)
/// worker                                                  enter ── exit(60)   posted
/// ```
#[test]
fn the_attempts_of_a_uring_request_are_one_line() {
    let inputs = [
        Enter(URING),
        Exit(URING, EAGAIN, 0),
        Enter(URING),
        Exit(URING, 40, 0),
        Enter(REST),
        Exit(REST, 60, 0),
        Posted(KIOCB),
    ];
    check(&inputs, &[URING.line(0, 100)], 0);
}

#[test]
fn a_short_uring_request_is_logged_when_it_is_posted() {
    let inputs = [Enter(URING), Exit(URING, 40, 0), Posted(KIOCB)];
    assert_logged(&recorded(&inputs[..2]), &[], 0);
    check(&inputs, &[URING.line(0, 40)], 0);
    check(&[Enter(URING), Exit(URING, EAGAIN, 0), Posted(KIOCB)], &[], 0);
}

#[test]
fn another_request_on_its_kiocb_ends_a_short_one() {
    let next = Io { offset: 0, ..URING };
    let inputs = [Enter(URING), Exit(URING, 40, 0), Enter(next), Exit(next, 100, 0)];
    check(&inputs, &[URING.line(0, 40), next.line(2, 100)], 0);
}

/// ```text
/// submitter   enter ── bio ── bio(refused) ── exit(EAGAIN)
/// worker                                                    enter ── bio ── exit(100)
/// ```
#[test]
fn the_last_nowait_bio_of_a_refused_attempt_is_not_logged() {
    let (first, again) = (URING_DIRECT, Io { thread: 2, nowait: false, ..URING_DIRECT });
    let inputs = [
        Enter(first),
        Input::Bio(first.bio(1)),
        Input::Bio(first.bio(2)),
        Exit(first, EAGAIN, 0),
        Enter(again),
        Input::Bio(again.bio(2)),
        Exit(again, 100, 0),
    ];
    let bios = [blk(first, first.bio(1), 1), blk(again, again.bio(2), 5)];
    check(&inputs, &[bios[0], bios[1], first.line(0, 100)], 0);
}

#[test]
fn a_nowait_bio_is_logged_when_its_attempt_ends() {
    let (call, bio) = (URING_DIRECT, URING_DIRECT.bio(1));
    let inputs = [Enter(call), Input::Bio(bio), Exit(call, QUEUED, 0), Complete(KIOCB, 100, 0)];
    assert_logged(&recorded(&inputs[..3]), &[], 0);
    check(&inputs, &[blk(call, bio, 1), call.line(0, 100)], 0);

    let call = Io { nowait: true, ..DIRECT };
    check(&[Enter(call), Input::Bio(bio), Exit(call, EAGAIN, 0)], &[], 0);
    check(&[Enter(call), Input::Bio(bio), Exit(call, EIO, 0)], &[blk(call, bio, 1)], 0);
}

#[test]
fn a_copy_is_a_line_for_each_side() {
    let copy = |result| [Enter(SOURCE), Enter(TARGET), Exit(SOURCE, result, 0)];
    check(&copy(70), &[TARGET.line(0, 70), SOURCE.line(0, 70)], 0);
    check(&copy(EIO), &[], 0);
}

/// ```text
/// copy   enter(source) enter(target) ───────────────── exit
/// read                               enter ── exit
/// ```
#[test]
fn a_call_inside_a_copy_supersedes_its_own_side_alone() {
    let read = inside(SOURCE, READ);
    let inputs =
        [Enter(SOURCE), Enter(TARGET), Enter(read), Exit(read, 70, 0), Exit(SOURCE, 70, 0)];
    check(&inputs, &[read.line(2, 70), TARGET.line(0, 70)], 0);

    let splice = inside(SOURCE, SOURCE);
    let inputs = [Enter(SOURCE), Enter(splice), Exit(splice, 70, 0), Exit(SOURCE, 70, 0)];
    check(&inputs, &[splice.line(1, 70)], 0);

    for other in [inside(SOURCE, WRITE), Io { file: 16, ..read }, Io { thread: 2, ..read }] {
        let inputs = [Enter(SOURCE), Enter(other), Exit(other, 1, 0), Exit(SOURCE, 70, 0)];
        check(&inputs, &[other.line(1, 1), SOURCE.line(0, 70)], 0);
    }
}

/// ```text
/// outer   enter ──────────────────────── bio ── exit
/// inner         enter ── bio ── exit
/// ```
#[test]
fn a_bio_is_the_innermost_direct_calls_on_its_device() {
    for (device, first_owner) in [(1, 16), (2, DIRECT.file)] {
        let inner = inside(DIRECT, Io { file: 16, device: Some(device), ..DIRECT });
        let (first, second) = (DIRECT.bio(1), DIRECT.bio(2));
        let inputs = [
            Enter(DIRECT),
            Enter(inner),
            Input::Bio(first),
            Exit(inner, 0, 0),
            Input::Bio(second),
            Exit(DIRECT, 0, 0),
        ];
        check(&inputs, &[(first_owner, first.event(2)), blk(DIRECT, second, 4)], 0);
    }
}

#[test]
fn a_direct_copys_bio_is_the_side_that_goes_its_way() {
    let [source, target] = [SOURCE, TARGET].map(|side| Io { device: Some(1), ..side });
    let (read, written) = (source.bio(1), target.bio(2));
    let inputs =
        [Enter(source), Enter(target), Input::Bio(read), Input::Bio(written), Exit(source, 0, 0)];
    check(&inputs, &[blk(source, read, 2), blk(target, written, 3)], 0);
}

#[test]
fn a_bio_outside_a_direct_call_has_no_owner() {
    let bio = Input::Bio(DIRECT.bio(1));
    let elsewhere = Io { thread: 2, ..DIRECT };
    for before in [&[Enter(READ)][..], &[Enter(elsewhere)], &[Enter(DIRECT), Exit(DIRECT, 0, 0)]] {
        let backend = recorded(before).run(&[bio]);
        assert_logged(&backend, &[], 0);
        assert_eq!(backend.orphans, 1);
    }
    assert_logged(&recorded(&[Enter(DIRECT), bio]), &[blk(DIRECT, DIRECT.bio(1), 1)], 0);
}

#[test]
fn a_helper_has_no_line() {
    let helper = inside(READ, READ);
    let inputs = [Enter(READ), Enter(helper), Exit(helper, 70, 0), Exit(READ, 70, 0)];
    let mut backend = recorded(&inputs);
    assert_logged(&backend, &[READ.line(0, 70)], 0);
    assert_eq!(backend.take_helpers(), 0);
}

#[test]
fn a_helper_may_begin_part_way_or_at_the_end_of_the_file() {
    let append = Io { appends: true, ..WRITE };
    for (call, offset) in [(READ, 8292), (append, 5000)] {
        let helper = inside(call, Io { offset, ..call });
        let inputs = [Enter(call), Enter(helper), Exit(helper, 0, 0), Exit(call, 70, 8262)];
        assert_logged(&recorded(&inputs), &[call.line(0, 70)], 0);
    }
}

/// ```text
/// first   enter ── (exit lost) ── (complete lost)
/// next                                             enter ── exit(QUEUED) ── complete
/// ```
#[test]
fn a_deeper_call_with_a_reused_kiocb_is_no_helper() {
    let deeper = inside(AIO, AIO);
    for next in [Io { offset: 8293, ..deeper }, Io { direction: Direction::Write, ..deeper }] {
        let inputs = [Enter(AIO), Enter(next), Exit(next, QUEUED, 0), Complete(KIOCB, 9, 0)];
        assert_logged(&recorded(&inputs), &[next.line(1, 9)], 1);
    }
}

#[test]
fn a_lost_return_is_counted_by_what_the_thread_does_next() {
    let next = Io { offset: 0, ..READ };
    // It is level with the last, or further up, or has another kiocb.
    for next in [next, Io { frame: 1100, ..next }, Io { frame: 900, kiocb: Some(160), ..next }] {
        let backend = recorded(&[Enter(DIRECT), Enter(next), Exit(next, 1, 0)]);
        assert_logged(&backend, &[next.line(1, 1)], 1);
        assert!(backend.is_idle());
    }
    let inner = inside(READ, Io { file: 16, ..DIRECT });
    let backend = recorded(&[Enter(READ), Enter(inner), Exit(READ, 1, 0)]);
    assert_logged(&backend, &[READ.line(0, 1)], 1);
    assert!(backend.is_idle());
}

#[test]
fn a_return_whose_entry_was_lost_ends_no_call_around_it() {
    let inner = inside(READ, Io { file: 16, ..READ });
    let inputs = [Enter(READ), Exit(inner, 1, 0), Exit(READ, 2, 0)];
    assert_logged(&recorded(&inputs), &[READ.line(0, 2)], 0);
}

#[test]
fn calls_that_passed_for_helpers_after_a_lost_return_are_counted_once() {
    let deeper = inside(READ, READ);
    let inputs = [Enter(READ), Enter(deeper), Exit(deeper, 1, 0), Enter(deeper)];
    assert_logged(&recorded(&inputs).run(&[Enter(READ)]), &[], 4);

    let mut backend = recorded(&inputs[..3]);
    assert_eq!([backend.take_helpers(), backend.take_helpers()], [1, 0]);
    assert_logged(&backend.run(&[Enter(READ)]), &[], 1);
}

#[test]
fn a_lost_completion_gives_its_result_to_no_other_call() {
    let next = Io { offset: 0, ..AIO };
    let queued = [Enter(AIO), Exit(AIO, QUEUED, 0)];
    let backend = recorded(&queued).run(&[Enter(next), Exit(next, QUEUED, 0)]);
    assert_logged(&backend.run(&[Complete(KIOCB, 9, 0)]), &[next.line(2, 9)], 0);
}

#[test]
fn a_held_bio_whose_completion_was_lost_is_counted() {
    let call = URING_DIRECT;
    let queued = [Enter(call), Input::Bio(call.bio(1)), Exit(call, QUEUED, 0)];
    for next in [Posted(KIOCB), Enter(Io { offset: 0, ..call })] {
        assert_logged(&recorded(&queued).run(&[next]), &[], 1);
    }
}

#[test]
fn a_bio_is_never_held_in_another_calls_transfer() {
    let unhooked = Io { file: 16, completion: Completion::Unseen, ..URING_DIRECT };
    let (stale, bio) = ([Enter(AIO), Exit(AIO, QUEUED, 0)], unhooked.bio(1));
    let backend = recorded(&stale).run(&[Enter(unhooked), Input::Bio(bio)]);
    assert_logged(&backend, &[blk(unhooked, bio, 3)], 0);
}

#[test]
fn without_room_for_its_transfer_only_a_queued_call_is_missed() {
    let second = Io { kiocb: Some(160), offset: 0, ..AIO };
    let full =
        || Backend::with_room(Returns::Paired, 1, 9).run(&[Enter(AIO), Exit(AIO, QUEUED, 0)]);
    assert_logged(&full().run(&[Enter(second), Exit(second, 5, 0)]), &[second.line(2, 5)], 0);

    let queued = [Enter(second), Exit(second, QUEUED, 0), Complete(160, 5, 0)];
    let backend = full().run(&queued).run(&[Complete(KIOCB, 1, 0)]).run(&queued);
    assert_logged(&backend, &[AIO.line(0, 1), second.line(6, 5)], 1);
}

#[test]
fn without_room_by_thread_a_bio_or_a_side_of_a_copy_is_missed() {
    let full = |inputs| Backend::with_room(Returns::Paired, 9, 0).run(inputs);
    let direct = [Enter(DIRECT), Input::Bio(DIRECT.bio(1)), Exit(DIRECT, 5, 0)];
    assert_logged(&full(&direct), &[DIRECT.line(0, 5)], 1);
    let copy = [Enter(SOURCE), Enter(TARGET), Exit(SOURCE, 5, 0)];
    assert_logged(&full(&copy), &[], 2);
}
