use iotracer_common::{
    escape::{Escaped, unescape},
    tree::event::{Comm, Direction, Event, Level, LineError, Task},
};
use proptest::prelude::*;

fn events() -> impl Strategy<Value = Event> {
    any::<(u64, bool, u64, u64, bool, [u8; 16], u32)>().prop_map(
        |(time_ns, write, address, size, blk, comm, pid)| Event {
            time_ns,
            direction: if write { Direction::Write } else { Direction::Read },
            address,
            size,
            level: if blk { Level::Blk } else { Level::Vfs },
            task: Task { pid, comm: Comm(comm) },
        },
    )
}

#[test]
fn a_line_has_the_documented_form() {
    let task = Task { pid: 311, comm: Comm(*b"sqlite3\0leftover") };
    let event =
        Event { time_ns: 204_118_350, address: 1 << 20, size: 16384, task, ..Event::default() };
    assert_eq!(event.to_string(), "0.204118350;R;1048576;16384;VFS;sqlite3;311");
}

#[test]
fn the_longest_line_fits_exactly() {
    let task = Task { pid: u32::MAX, comm: Comm([0xff; 16]) };
    let event =
        Event { time_ns: u64::MAX, address: u64::MAX, size: u64::MAX, task, ..Event::default() };
    assert_eq!(format!("{event}\n").len(), Event::LINE_BYTES);
}

#[test]
fn a_malformed_line_names_its_field() {
    for (line, expected) in [
        ("1;R;0;1;VFS;c", LineError::FieldCount(6)),
        ("1;R;0;1;VFS;c;1;", LineError::FieldCount(8)),
        ("1.0000000001;R;0;1;VFS;c;1", LineError::Field(0)),
        ("18446744074;R;0;1;VFS;c;1", LineError::Field(0)),
        ("-1;R;0;1;VFS;c;1", LineError::Field(0)),
        ("1;r;0;1;VFS;c;1", LineError::Field(1)),
        ("1;R;18446744073709551616;1;VFS;c;1", LineError::Field(2)),
        ("1;R;0;;VFS;c;1", LineError::Field(3)),
        ("1;R;0;1;DIO;c;1", LineError::Field(4)),
        ("1;R;0;1;VFS;seventeen-letters;1", LineError::Field(5)),
        ("1;R;0;1;VFS;c;4294967296", LineError::Field(6)),
    ] {
        assert_eq!(Event::parse(line.as_bytes()), Err(expected), "{line}");
    }
}

#[test]
fn fewer_decimals_keep_their_value() {
    assert_eq!(Event::parse(b"1.25;R;0;1;VFS;c;1").unwrap().time_ns, 1_250_000_000);
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_line_parses_back_to_its_event(event in events()) {
        prop_assert_eq!(Event::parse(event.to_string().as_bytes()), Ok(event));
    }

    #[test]
    fn escaping_loses_nothing_and_leaves_no_separator(bytes in any::<Vec<u8>>()) {
        let text = Escaped(&bytes).to_string();
        prop_assert!(!text.contains(|c: char| c == ';' || c.is_ascii_control()));
        prop_assert_eq!(unescape(text.as_bytes()).collect::<Vec<_>>(), bytes);
    }
}
