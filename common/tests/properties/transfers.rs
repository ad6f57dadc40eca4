use iotracer_common::tree::{
    event::{Direction, Event, Task},
    transfer::{Attempt, Transfer},
};

const EAGAIN: i64 = -11;
const EIO: i64 = -5;

fn attempt(uring: bool, offset: u64, requested: u64) -> Attempt {
    let (task, direction) = (Task::default(), Direction::Write);
    Attempt { inode: 1, time_ns: offset, task, direction, offset, requested, appends: false, uring }
}

fn span(transfer: &Transfer) -> Option<(u64, u64)> {
    transfer.event().map(|event| (event.address, event.size))
}

#[test]
fn only_io_uring_tries_again() {
    for (result, moved) in [(EAGAIN, None), (40, Some((1000, 40)))] {
        let mut transfer = Transfer::new(attempt(false, 1000, 100));
        assert!(transfer.end_attempt(result, 0).finished);
        assert_eq!(span(&transfer), moved);
    }
}

#[test]
fn attempts_add_up_until_all_is_done_or_one_fails() {
    for (last, size) in [(60, 100), (0, 40), (EIO, 40)] {
        let mut transfer = Transfer::new(attempt(true, 1000, 100));
        assert!(!transfer.end_attempt(EAGAIN, 0).finished);
        assert!(transfer.is_continued_by(&attempt(true, 1000, 100)));
        assert!(!transfer.end_attempt(40, 1040).finished);
        assert!(!transfer.is_continued_by(&attempt(true, 1000, 100)));
        assert!(transfer.is_continued_by(&attempt(true, 1040, 60)));
        assert!(transfer.end_attempt(last, 0).finished);
        assert_eq!(span(&transfer), Some((1000, size)));
    }
}

#[test]
fn an_append_is_where_the_filesystem_put_it() {
    let mut transfer = Transfer::new(Attempt { appends: true, ..attempt(true, 0, 100) });
    assert!(transfer.end_attempt(40, 5040).finished);
    assert_eq!(span(&transfer), Some((5000, 40)));
}

#[test]
fn a_held_bio_counts_unless_it_was_refused() {
    let bio = Event { address: 8, ..Event::default() };
    for (result, expected) in [(EAGAIN, None), (EIO, Some(bio)), (100, Some(bio))] {
        let mut transfer = Transfer::new(attempt(true, 0, 100));
        assert_eq!(transfer.hold(bio), None);
        assert_eq!(transfer.end_attempt(result, 0).bio, expected);
    }
}
