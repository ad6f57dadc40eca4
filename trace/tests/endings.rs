//! What the end of a trace says: which events were still running, and what the devices counted.

use iotracer_trace::{
    DeviceCheck, Event, Field, Header, Level, Op, Reader, Sink, Tally, Trailer, Writer,
};
use std::io;

/// A sync that hangs from 100 on, a read that takes from 200 to 900, and a write from 300 to 350.
fn write(trailer: Option<&Trailer>, devices: &[DeviceCheck]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &Header::default()).unwrap();
    let slow = Event::new(2, 200, Level::Vfs, Op::Read);
    writer.event(&Event::new(1, 100, Level::Vfs, Op::Fsync), true);
    writer.event(&slow, true);
    writer.flush().unwrap();
    writer.event(&Event::new(3, 300, Level::Vfs, Op::Write).with(Field::Duration, 50u64), false);
    writer.amend(&slow.with(Field::Duration, 700u64));
    writer.flush().unwrap();
    if let Some(trailer) = trailer {
        writer.finish_checked(trailer, devices).unwrap();
    }
    file
}

/// Each event's id, duration and age.
fn read(file: &[u8], follows: bool) -> Vec<(u64, Option<u64>, Option<u64>)> {
    let (mut reader, mut events) = (Reader::new(file).unwrap(), Vec::new());
    let mut take = |event: &Event, _: &_| {
        events.push((event.id, event.get(Field::Duration), event.pending_ns()));
        io::Result::Ok(())
    };
    while if follows { reader.follow(&mut take) } else { reader.read_some(&mut take) }.unwrap() {}
    events
}

fn trailer() -> Trailer {
    Trailer { duration_ns: 5000, ..Trailer::default() }
}

#[test]
fn an_event_that_never_ends_has_its_age_at_the_end() {
    let events = read(&write(Some(&trailer()), &[]), false);
    assert_eq!(events, [(1, None, Some(4900)), (2, Some(700), None), (3, Some(50), None)]);
}

#[test]
fn a_trace_that_is_cut_off_ends_at_its_last_time() {
    let file = write(None, &[]);
    assert_eq!(read(&file, false)[0], (1, None, Some(800)));
    let without_amendment = read(&file[..file.len() - 1], false);
    assert_eq!(without_amendment[..2], [(1, None, Some(250)), (2, None, Some(150))]);
}

#[test]
fn a_follower_gets_the_age_with_the_trailer() {
    let so_far = [(1, None, None), (2, None, None), (3, Some(50), None), (2, Some(700), None)];
    assert_eq!(read(&write(None, &[]), true), so_far);
    let events = read(&write(Some(&trailer()), &[]), true);
    assert_eq!(events, [&so_far[..], &[(1, None, Some(4900))]].concat());
}

#[test]
fn an_event_has_a_duration_or_an_age() {
    let mut event = Event::new(1, 10, Level::Vfs, Op::Read).with(Field::Duration, 1u64);
    event.set_pending(5);
    assert_eq!((event.get(Field::Duration), event.pending_ns()), (None, Some(5)));
    assert_eq!(event.end_ns(), 15);
    assert_eq!(event.with(Field::Duration, 7u64).pending_ns(), None);
    event.reuse(2, 20, Level::Vfs, Op::Read);
    assert_eq!(event.pending_ns(), None);
}

#[test]
fn device_checks_come_back() {
    let read_bytes = Tally { counted: u64::MAX, seen: 2, in_flight: 3 };
    let checks = [DeviceCheck { device: "vda".into(), read_bytes, flushes: 4, ..<_>::default() }];
    let file = write(Some(&trailer()), &checks);
    let mut reader = Reader::new(&file[..]).unwrap();
    while reader.read_some(|_, _| io::Result::Ok(())).unwrap() {}
    assert_eq!((reader.trailer(), reader.device_checks()), (Some(&trailer()), &checks[..]));
}

#[test]
fn only_what_was_in_flight_explains_a_difference() {
    let unexplained = |seen| Tally { counted: 100, seen, in_flight: 10 }.unexplained();
    assert_eq!([89, 90, 110, 111].map(unexplained), [Some(11), None, None, Some(11)]);
}
