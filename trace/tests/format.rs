//! What is written can be read, and nothing that is read can do harm.

use iotracer_trace::{
    Damage, Definition, Error, Event, Field, FileKind, FileName, Header, Level, Op, Reader, Sink,
    Task, Trailer, Writer,
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use std::io;

/// An event, and how many others come before it is finished, if it is not at once.
type Step = (Event, Option<usize>);

fn value() -> impl Strategy<Value = u64> {
    prop_oneof![0..4u64, (0..1000u64).prop_map(|n| n << 12), any::<u64>(), Just(u64::MAX)]
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let fields = vec((select(&Field::ALL[..]), value()), 0..30);
    let delay = proptest::option::weighted(0.1, 0..40usize);
    let step =
        (1..3u64, 0..1u64 << 33, select(&Level::ALL[..]), select(&Op::ALL[..]), fields, delay);
    vec(step, 0..60).prop_map(|steps| {
        let (mut id, mut time_ns) = (0, 0);
        let step = |(ids, nanoseconds, level, op, fields, delay): (u64, u64, _, _, Vec<_>, _)| {
            (id, time_ns) = (id + ids, time_ns + nanoseconds);
            let event = Event::new(id, time_ns, level, op);
            (
                fields.into_iter().fold(event, |event, (field, value)| event.with(field, value)),
                delay,
            )
        };
        steps.into_iter().map(step).collect()
    })
}

fn header() -> Header {
    Header { host: "host".into(), wall_clock_ns: 7, ..Header::default() }
}

/// Returns the file, and its length each time that more events were in it, with how many.
fn write(steps: &[Step]) -> (Vec<u8>, Vec<(usize, usize)>) {
    let (mut file, mut marks) = (Vec::new(), Vec::new());
    let mut writer = Writer::new(&mut file, &header()).unwrap();
    for (index, (event, delay)) in steps.iter().enumerate() {
        writer.define(Definition::Text(event.id.to_string().into()));
        match delay {
            Some(_) => {
                writer.event(&Event::new(event.id, event.time_ns, event.level, event.op), true);
            }
            None => writer.event(event, false),
        }
        for (start, (event, delay)) in steps[..=index].iter().enumerate() {
            if delay.is_some_and(|delay| (start + delay).min(steps.len() - 1) == index) {
                writer.amend(event);
            }
        }
        if index % 7 == 6 {
            writer.flush().unwrap();
            marks.push((writer.written() as usize, index + 1));
        }
    }
    writer.finish(&Trailer { duration_ns: 9, ..Trailer::default() }).unwrap();
    (file, marks)
}

fn read(file: &[u8]) -> Result<(Vec<Event>, Reader<&[u8]>), Error> {
    let (mut reader, mut events) = (Reader::new(file)?, Vec::new());
    while reader.read_some(|event, names| {
        let _ = (names.file(event), names.task(event), names.op(event), event.cause());
        events.push(*event);
        io::Result::Ok(())
    })? {}
    Ok((events, reader))
}

fn assert_is_start_of(events: &[Event], steps: &[Step]) {
    assert!(events.len() <= steps.len());
    for (event, (written, delay)) in events.iter().zip(steps) {
        assert!(event == written || (delay.is_some() && event.id == written.id));
    }
}

/// Gives every chunk the checksums of what it holds now, so that damage reaches the decoders.
fn reseal(file: &mut [u8]) {
    let mut at = 16;
    while let Some(frame) = file.get(at..at + 13) {
        let length = u32::from_le_bytes(frame[1..5].try_into().unwrap()) as usize;
        let Some(contents) = file.get(at + 13..at + 13 + length) else { return };
        let checksum = crc32fast::hash(contents);
        file[at + 5..at + 9].copy_from_slice(&checksum.to_le_bytes());
        let checksum = crc32fast::hash(&file[at..at + 9]);
        file[at + 9..at + 13].copy_from_slice(&checksum.to_le_bytes());
        at += 13 + length;
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn events_come_back_in_their_final_form(steps in steps()) {
        let (file, _) = write(&steps);
        let (events, reader) = read(&file).unwrap();
        prop_assert_eq!(events, steps.iter().map(|step| step.0).collect::<Vec<_>>());
        prop_assert_eq!((reader.damage(), reader.header()), (None, &header()));
        prop_assert_eq!(reader.trailer().unwrap().duration_ns, 9);
        for (number, (event, _)) in steps.iter().enumerate() {
            let text = event.id.to_string();
            prop_assert_eq!(reader.names().text_numbered(number as u64), Some(text.as_bytes()));
        }
    }

    #[test]
    fn a_changed_byte_is_noticed(steps in steps(), place: Index, bits in 1..=255u8) {
        let (mut file, marks) = write(&steps);
        let place = 16 + place.index(file.len() - 16);
        file[place] ^= bits;
        let (events, reader) = read(&file).unwrap();
        prop_assert!(matches!(reader.damage(), Some(Damage::Corrupt(at)) if at <= place as u64));
        assert_is_start_of(&events, &steps);
        prop_assert!(marks.iter().all(|&(length, count)| length > place || events.len() >= count));
    }

    /// `PROPTEST_CASES` makes this a fuzzer.
    #[test]
    fn fuzzed_chunks_do_no_harm(steps in steps(), changes in vec((any::<Index>(), any::<u8>()), 1..20)) {
        let (mut file, _) = write(&steps);
        for (place, byte) in changes {
            let place = place.index(file.len());
            file[place] = byte;
        }
        reseal(&mut file);
        if let Ok((events, reader)) = read(&file) {
            prop_assert!(events.len() <= file.len());
            prop_assert!(reader.damage().is_some() || reader.trailer().is_some());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_file_cut_at_any_byte_opens(steps in steps()) {
        let (file, marks) = write(&steps[..steps.len().min(20)]);
        let mut most = 0;
        for length in 1..file.len() {
            let (events, reader) = read(&file[..length]).unwrap();
            prop_assert_eq!(reader.damage(), Some(Damage::Truncated(length as u64)));
            assert_is_start_of(&events, &steps);
            prop_assert!(marks.iter().all(|&(end, count)| end > length || events.len() >= count));
            prop_assert!((most..=most + 1).contains(&events.len()));
            most = events.len();
        }
    }
}

#[test]
fn other_files_are_refused() {
    let (mut file, _) = write(&[]);
    for version in [0, 3] {
        file[12] = version;
        assert!(
            matches!(Reader::new(&file[..]), Err(Error::Version(v)) if v == u32::from(version))
        );
    }
    for foreign in [&b""[..], b"\x89PNG\r\n", b"0.1;R;0;1;VFS;a;1\n"] {
        assert!(matches!(Reader::new(foreign), Err(Error::Foreign)));
    }
}

#[test]
fn names_of_one_file_share_an_identity() {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &header()).unwrap();
    let task = Task { pid: 1, tid: 2, comm: b"\xff".to_vec(), cgroup: b"/a".to_vec() };
    writer.define(Definition::Task(task.clone()));
    for (number, (identity, path)) in (0u64..).zip([("a", "/1"), ("b", "/1"), ("a", "/2")]) {
        let name =
            FileName { identity: identity.into(), path: path.into(), kind: FileKind::Regular };
        writer.define(Definition::File(name));
        writer.event(&Event::new(number, 0, Level::Vfs, Op::Read).with(Field::File, number), false);
    }
    writer.flush().unwrap();
    let (events, reader) = read(&file).unwrap();
    let identities: Vec<_> = events.iter().map(|event| reader.names().identity(event)).collect();
    assert_eq!(identities, [0, 1, 0].map(Some));
    assert_eq!(reader.names().task_numbered(0), Some(&task));
}

#[test]
fn a_full_disk_is_reported() {
    let mut disk = vec![0; Writer::new(io::sink(), &header()).unwrap().written() as usize + 200];
    let mut writer = Writer::new(&mut disk[..], &header()).unwrap();
    (0..200).for_each(|id| writer.event(&Event::new(id, id, Level::Vfs, Op::Read), false));
    assert_eq!(writer.flush().unwrap_err().kind(), io::ErrorKind::WriteZero);
    assert!(writer.finish(&Trailer::default()).is_err());
    let (events, reader) = read(&disk).unwrap();
    assert!(events.len() > 30 && reader.damage() == Some(Damage::Truncated(disk.len() as u64)));
}

#[test]
fn a_file_is_found_before_any_event_is_read() {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &header()).unwrap();
    writer.define(Definition::Text("/text".into()));
    writer.event(&Event::new(1, 0, Level::Vfs, Op::Read), false);
    writer.flush().unwrap();
    let name = FileName { identity: "a".into(), path: "/late".into(), kind: FileKind::Regular };
    writer.define(Definition::File(name));
    writer.flush().unwrap();
    let reader = Reader::new(&file[..]).unwrap();
    let has = |path: &str| reader.has_file(|file| file.path == path.as_bytes()).unwrap();
    assert_eq!(["/late", "/text"].map(has), [true, false]);
}
