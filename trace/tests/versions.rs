//! The sample of each version opens whole, and a later writer's additions are skipped and counted.

use iotracer_trace::{
    Cause, Damage, Definition, Event, Field, FileKind, FileName, Header, Level, Names, Op, Reader,
    Sink, Task, Trailer, Unknown, View, Writer, input::Input,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};
use std::{collections::BTreeMap, io};

const VERSION_1: &[u8] = include_bytes!("samples/version-1.trace");
const VERSION_2: &[u8] = include_bytes!("samples/version-2.trace");

// The last numbers that the format has room for, or nearly. They stay unknown the longest.
const FUTURE_LEVELS: [u8; 2] = [7, 15];
const FUTURE_OPS: [u64; 2] = [127, 300];
const FUTURE_FIELDS: [u8; 3] = [55, 62, 63];

/// An event as the file has it, whatever its numbers mean.
#[derive(Clone, Debug, Default)]
struct RawEvent {
    id: u64,
    time_ns: u64,
    level: u8,
    op: u64,
    fields: BTreeMap<u8, u64>,
    unfinished: bool,
}

fn put(out: &mut Vec<u8>, number: u64) {
    out.push(number as u8 & 0x7f | u8::from(number >= 0x80) << 7);
    if number >= 0x80 {
        put(out, number >> 7);
    }
}

fn zigzag(difference: i64) -> u64 {
    ((difference << 1) ^ (difference >> 63)).cast_unsigned()
}

/// A later writer's chunk of events, after `docs/trace-format.md` and with none of the crate's code.
fn encode(events: &[RawEvent]) -> Vec<u8> {
    let (mut out, mut id, mut time_ns) = (Vec::new(), 0, 0);
    // By level: the last id, operation and mask, and each field's last value.
    let mut history = [(0, 0, 0, [0u64; 64]); 16];
    for event in events {
        let (call_id, _, _, call) = history[0];
        let (last_id, last_op, last_mask, values) = &mut history[usize::from(event.level)];
        let mask = event.fields.keys().fold(0, |mask, field| mask | 1 << field);
        let step = zigzag(event.id.cast_signed() - id);
        let optional = [(event.op, *last_op), (mask, *last_mask), (step, zigzag(1))];
        let head = out.len();
        out.push(event.level & 7 | u8::from(event.unfinished) << 6 | event.level >> 3 << 7);
        for (bit, (number, _)) in (3..).zip(optional).filter(|(_, (new, usual))| new != usual) {
            out[head] |= 1 << bit;
            put(&mut out, number);
        }
        put(&mut out, zigzag(event.time_ns.cast_signed() - time_ns));

        let (mut differing, mut differences) = (0, Vec::new());
        for (&field, &value) in &event.fields {
            let [duration, parent, offset, sector, queue, _, size, ..] = *values;
            let (predicted, unit) = match field {
                1 => (parent.wrapping_add(event.id - *last_id), 1),
                2 if event.level == 1 && parent == call_id => (call[2], 4096),
                2 => (offset.wrapping_add(size), 4096),
                3 => (sector.wrapping_add(size / 512), 8),
                6 => (size, 4096),
                11 => (size, 1),
                12 => (duration.wrapping_sub(queue), 1),
                // A later field may count in units too.
                63 => (values[63], 4096),
                _ => (values[usize::from(field)], 1),
            };
            values[usize::from(field)] = value;
            let difference = value.wrapping_sub(predicted).cast_signed();
            differing |= u64::from(difference != 0) << field;
            if difference % unit != 0 {
                put(&mut differences, 0);
                put(&mut differences, zigzag(difference));
            } else if difference != 0 {
                put(&mut differences, zigzag(difference / unit));
            }
        }
        put(&mut out, differing);
        out.extend(differences);
        (*last_id, *last_op, *last_mask) = (event.id, event.op, mask);
        (id, time_ns) = (event.id.cast_signed(), event.time_ns.cast_signed());
    }
    out
}

/// A whole trace, with these kinds and contents between its header and its trailer.
fn trace(header: &Value, chunks: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let (header, trailer) = ((0, header.to_string().into()), (4, br#"{"later": 1}"#.into()));
    let mut file = b"\x89IOTRACE\r\n\x1a\n\x02\0\0\0".to_vec();
    for (kind, contents) in [&[header], chunks, &[trailer]].concat() {
        let start = file.len();
        file.push(kind);
        file.extend((contents.len() as u32).to_le_bytes());
        file.extend(crc32fast::hash(&contents).to_le_bytes());
        file.extend(crc32fast::hash(&file[start..]).to_le_bytes());
        file.extend(contents);
    }
    file
}

fn read(file: &[u8]) -> (Vec<Event>, Reader<&[u8]>) {
    let (mut reader, mut events) = (Reader::new(file).unwrap(), Vec::new());
    let mut take = |event: &Event, _: &Names| {
        events.push(*event);
        io::Result::Ok(())
    };
    while reader.read_some(&mut take).unwrap() {}
    (events, reader)
}

fn skipped(reader: &Reader<&[u8]>) -> BTreeMap<Unknown, u64> {
    reader.skipped().iter().map(|skipped| (skipped.what, skipped.count)).collect()
}

fn raw(id: u64, level: u8, op: u64, fields: &[(u8, u64)]) -> RawEvent {
    let fields = fields.iter().copied().collect();
    RawEvent { id, time_ns: 10 * id, level, op, fields, unfinished: false }
}

fn raw_events() -> impl Strategy<Value = Vec<RawEvent>> {
    let level = prop_oneof![4 => 0..5u8, 1 => select(&FUTURE_LEVELS[..])];
    let op = prop_oneof![4 => 0..4u64, 1 => select(&FUTURE_OPS[..])];
    let field = prop_oneof![8 => 0..26u8, 1 => select(&FUTURE_FIELDS[..])];
    let value = prop_oneof![0..4u64, (0..1000u64).prop_map(|n| n << 12), any::<u64>()];
    vec((any::<bool>(), level, op, vec((field, value), 0..10)), 0..40).prop_map(|events| {
        let event = |(index, (jumps, level, op, fields)): (u64, (bool, _, _, Vec<_>))| {
            raw(2 * index + u64::from(jumps), level, op, &fields)
        };
        (1..).zip(events).map(event).collect()
    })
}

/// What a reader should make of `raw`, and what it should count.
fn known_part(raw: &RawEvent, count: &mut impl FnMut(Unknown)) -> Option<Event> {
    if FUTURE_LEVELS.contains(&raw.level) {
        count(Unknown::Level(raw.level.into()));
        return None;
    }
    if FUTURE_OPS.contains(&raw.op) {
        count(Unknown::Op(raw.op));
        return None;
    }
    let (level, op) = (Level::ALL[usize::from(raw.level)], Op::ALL[raw.op as usize]);
    let mut event = Event::new(raw.id, raw.time_ns, level, op);
    for (&number, &value) in &raw.fields {
        match Field::numbered(number.into()) {
            Some(field) => event.set(field, value),
            None => count(Unknown::Field(number.into())),
        }
    }
    for field in [Field::Cache, Field::Cause, Field::Route] {
        if let Some(value @ 4096..) = event.get(field) {
            count(Unknown::Value(field, value));
        }
    }
    Some(event)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn later_levels_ops_fields_and_values_are_skipped(raw in raw_events()) {
        let (first, second) = raw.split_at(raw.len() / 3);
        let file = trace(&json!({}), &[(2, encode(first)), (2, encode(second))]);
        let mut counts = BTreeMap::new();
        let mut count = |what| *counts.entry(what).or_insert(0) += 1;
        let expected: Vec<_> = raw.iter().filter_map(|raw| known_part(raw, &mut count)).collect();
        let (events, reader) = read(&file);
        prop_assert_eq!((events, reader.damage()), (expected, None));
        prop_assert_eq!(skipped(&reader), counts);
    }
}

#[test]
fn later_chunks_and_definitions_are_skipped() {
    let definitions = b"\x00\x01a\xf0\x03\x00\x01b\x01\xf1\x011\x02/f\x00\x01c".to_vec();
    let event = encode(&[raw(1, 0, 1, &[(Field::File as u8, 0)])]);
    let file =
        trace(&json!({}), &[(200, vec![9; 50]), (1, definitions), (200, vec![]), (2, event)]);
    let (events, reader) = read(&file);
    assert_eq!((events.len(), reader.damage()), (1, None));
    assert_eq!(reader.names().text_numbered(1), Some(&b"c"[..]));
    assert_eq!(reader.names().kind(&events[0]), Some(FileKind::Other));
    assert!(reader.has_file(|file| file.path == b"/f").unwrap());
    let counts =
        [(Unknown::FileKind(0xf1), 1), (Unknown::Definition(0xf0), 1), (Unknown::Chunk(200), 2)];
    assert_eq!(skipped(&reader), counts.into());
}

#[test]
fn an_amendment_is_found_beyond_what_is_skipped() {
    let begun = [raw(1, 0, 3, &[]), raw(2, 15, 1, &[]), raw(3, 0, 300, &[])];
    let ended = [raw(1, 0, 3, &[(0, 70), (63, 5)]), raw(2, 15, 1, &[(0, 1)]), raw(3, 0, 300, &[])];
    let begun = begun.map(|event| RawEvent { unfinished: true, ..event });
    let file = trace(&json!({}), &[(2, encode(&begun)), (200, vec![1]), (3, encode(&ended))]);
    let (events, reader) = read(&file);
    assert_eq!(events, [Event::new(1, 10, Level::Vfs, Op::Fsync).with(Field::Duration, 70u64)]);
    let once = [Unknown::Level(15), Unknown::Op(300), Unknown::Field(63), Unknown::Chunk(200)];
    assert_eq!(skipped(&reader), once.map(|what| (what, 1)).into());
}

#[test]
fn a_difference_in_an_absent_field_is_damage() {
    // A VFS event with no fields, whose mask of differences is `mask`.
    let damage = |mask| {
        let mut event = vec![0, 0];
        put(&mut event, mask);
        event.extend((mask != 0).then_some(2));
        read(&trace(&json!({}), &[(2, event)])).1.damage()
    };
    assert_eq!(damage(0), None);
    assert!([1, 1 << 63].iter().all(|&mask| matches!(damage(mask), Some(Damage::Corrupt(_)))));
}

#[test]
fn the_caveat_names_what_was_skipped_as_the_writer_does() {
    let header = json!({"later": [], "schema": {
        "level": vec!["WAIT\x1b"; 16], "field": vec!["cpu_ns"; 64], "cause": vec!["swap"; 100],
    }});
    let cause = (Field::Cause as u8, 99);
    let events = [
        raw(1, 1, 1, &[cause, (63, 1)]),
        raw(2, 15, 1, &[]),
        raw(3, 15, 1, &[]),
        raw(4, 0, 300, &[]),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, trace(&header, &[(2, encode(&events))])).unwrap();
    let summary = Input::open(file.path()).unwrap().read(|_, _| Ok(())).unwrap();
    let expected = "Skipped: 2 events of level WAIT\\033, 1 event of op 300, 1 value of field \
        cpu_ns, 1 mention of cause swap. A newer iotracectl reads them.";
    assert_eq!(summary.caveats(), [expected]);
}

/// SQLite makes a table and commits 200 rows, one at a time.
#[test]
fn version_1_opens_whole() {
    let (events, reader) = read(VERSION_1);
    assert_eq!((reader.damage(), reader.skipped()), (None, vec![]));
    assert_eq!((events.len(), &*reader.header().host), (7073, "guest"));
    let views = || events.iter().map(|event| View::new(event, reader.names()));
    let syncs = views().filter_map(View::as_call).filter(|call| call.op == Op::Fdatasync);
    assert_eq!(syncs.filter(|sync| sync.file().unwrap().path == b"/data/shop.db").count(), 201);
    let mut journal =
        views().filter_map(View::as_bio).filter(|b| b.cause() == Some(Cause::Journal));
    assert_eq!(journal.next().unwrap().device(), Some(&b"vda"[..]));
    // The texts were made from the kernel's bits, so they check the names and order of `Flags`.
    let flagged: Vec<_> = views().filter_map(|v| Some((v.flags(), v.flags_text()?))).collect();
    assert!(flagged.len() > 1000);
    assert!(flagged.iter().all(|(flags, text)| flags.to_string().as_bytes() == *text));
}

/// What the sample of version 2 was written from: each of its 28 operations at each of its 5 levels,
/// with changing sets of its 26 fields.
fn sample_events() -> Vec<Event> {
    let event = |n: u64| {
        let (level, op) = (Level::ALL[n as usize % 5], Op::ALL[n as usize % 28]);
        let mut event = Event::new(n + n / 9 + 1, n * n * 100, level, op);
        for (place, &field) in
            (0..26).zip(&Field::ALL).filter(|(place, _)| !(n + place).is_multiple_of(3))
        {
            let value = match field {
                Field::Task | Field::File | Field::NewFile => 0,
                Field::Flags | Field::Name | Field::Device => 0,
                Field::Cache | Field::Cause | Field::Route => n % 4,
                _ => (n * place) << (n % 2 * 12),
            };
            event.set(field, value);
        }
        event
    };
    (0..140).map(event).collect()
}

fn write_sample() -> Vec<u8> {
    let (mut file, events) = (Vec::new(), sample_events());
    let header = Header { host: "sample".into(), recording: "2".into(), ..Header::default() };
    let mut writer = Writer::new(&mut file, &header).unwrap();
    let (identity, path) = ("1".into(), "/f".into());
    writer.define(Definition::File(FileName { identity, path, kind: FileKind::Regular }));
    writer.define(Definition::Task(Task { pid: 7, tid: 8, comm: "db".into(), cgroup: "/".into() }));
    writer.define(Definition::Text("O_DIRECT".into()));
    writer.event(&Event::new(events[0].id, 0, events[0].level, events[0].op), true);
    writer.flush().unwrap();
    events[1..].iter().for_each(|event| writer.event(event, false));
    writer.amend(&events[0]);
    writer.finish(&Trailer { duration_ns: 20_000_000, ..Trailer::default() }).unwrap();
    file
}

#[test]
fn version_2_opens_whole() {
    let (events, reader) = read(VERSION_2);
    assert_eq!((reader.damage(), reader.skipped()), (None, vec![]));
    assert_eq!(events, sample_events());
    let second = View::new(&events[2], reader.names());
    assert_eq!((second.pid(), &*reader.header().host), (Some(7), "sample"));
}

#[test]
fn the_writer_only_appends_to_the_lists_of_version_2() {
    // The header's schema, and the chunks after it.
    let split = |file: &[u8]| {
        let length = u32::from_le_bytes(file[17..21].try_into().unwrap()) as usize;
        let mut header: Value = serde_json::from_slice(&file[29..][..length]).unwrap();
        let schema: BTreeMap<String, Vec<String>> =
            serde_json::from_value(header["schema"].take()).unwrap();
        (schema, file[29 + length..].to_vec())
    };
    let ((stored, stored_rest), (current, current_rest)) =
        (split(VERSION_2), split(&write_sample()));
    assert_eq!((stored.len(), stored["field"].len()), (7, 26));
    for (list, names) in stored {
        assert!(current[&list].starts_with(&names), "{list}");
    }
    assert_eq!(current_rest, stored_rest);
}
