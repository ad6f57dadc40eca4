//! Each format, written from one small trace and read back. `make test-tools` also gives each to the
//! tool that it is for.

use iotracer_export::{FORMATS, Format, Output, output_file::write_whole};
use iotracer_trace::{
    Cause, Definition, Event, FileId, FileKind, FileName, Header, Level, Op, Sink, Task, TaskId,
    TextId, Trailer, Writer,
    input::{Input, Observer},
};
use parquet::{
    file::reader::{FileReader, SerializedFileReader},
    record::Field,
};
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Map, Value, json};
use std::{cell::RefCell, collections::BTreeMap, fs, io::ErrorKind, rc::Rc};
use tempfile::NamedTempFile;

#[derive(Default)]
struct Notices(RefCell<Vec<String>>);

impl Observer for Notices {
    fn notice(&self, message: &str) {
        self.0.borrow_mut().push(message.into());
    }
}

/// A write and its bio, a read that fails, a loss, and a sync that never ends.
fn trace() -> Vec<u8> {
    let mut file = Vec::new();
    let header = Header { host: "guest".into(), ..Header::default() };
    let mut writer = Writer::new(&mut file, &header).unwrap();
    for text in ["vda", "O_DIRECT", "REQ_SYNC|REQ_FUA", "ring"] {
        writer.define(Definition::Text(text.into()));
    }
    for (identity, path) in [("1", &b"/db"[..]), ("2", b"/a b\xff")] {
        let (identity, path, kind) = (identity.into(), path.into(), FileKind::Regular);
        writer.define(Definition::File(FileName { identity, path, kind }));
    }
    writer.define(Definition::Task(Task {
        pid: 7,
        tid: 8,
        comm: "=db".into(),
        cgroup: "/".into(),
    }));
    let event = |id, time_us: u64, level, op, file| {
        let mut event = Event::new(id, time_us * 1000, level, op);
        event.set_task(TaskId(0));
        event.set_file(FileId(file));
        event
    };

    let (mut write, mut bio) =
        (event(2, 1, Level::Vfs, Op::Write, 0), event(3, 2, Level::Blk, Op::Write, 0));
    write.set_duration_ns(9000);
    write.set_offset(8192);
    write.set_size(4096);
    write.set_flags(TextId(1));
    bio.set_parent(2);
    bio.set_duration_ns(7000);
    bio.set_queue_ns(1000);
    bio.set_sector(2048);
    bio.set_size(4096);
    bio.set_cause(Cause::Direct);
    bio.set_device(TextId(0));
    bio.set_device_number(254 << 20);
    bio.set_flags(TextId(2));
    let mut read = event(4, 20, Level::Vfs, Op::Read, 0);
    read.set_duration_ns(500);
    read.set_errno(5);
    let mut loss = Event::new(5, 25_000, Level::Meta, Op::Lost);
    loss.set_lost_count(3);
    loss.set_lost_cause(TextId(3));
    [write, bio, read, loss].iter().for_each(|event| writer.event(event, false));
    writer.event(&event(6, 30, Level::Vfs, Op::Fsync, 1), true);
    writer.finish(&Trailer { duration_ns: 100_000, ..Trailer::default() }).unwrap();
    file
}

fn open(contents: &[u8]) -> (Input, Rc<Notices>) {
    let (file, notices) = (NamedTempFile::new().unwrap(), Rc::new(Notices::default()));
    fs::write(&file, contents).unwrap();
    (Input::open_with(file.path(), notices.clone(), || Ok(None)).unwrap(), notices)
}

/// The output and the notices.
fn try_export(format: &str, contents: &[u8]) -> anyhow::Result<(Vec<u8>, Vec<String>)> {
    let (Output::Text(write) | Output::Binary(write)) = Format::named(format).unwrap().output
    else {
        panic!("{format} is no stream");
    };
    let ((input, notices), mut out) = (open(contents), Vec::new());
    write(input, &mut out)?;
    Ok((out, notices.0.take()))
}

fn export(format: &str) -> Vec<u8> {
    try_export(format, &trace()).unwrap().0
}

fn objects() -> Vec<Value> {
    let text = String::from_utf8(export("jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn jsonl_has_the_fields_that_apply() {
    let objects = objects();
    assert_eq!(objects.len(), 6);
    assert_eq!([&objects[0]["op"], &objects[0]["host"]], ["start", "guest"]);
    let bio = json!({
        "id": 3, "parent": 2, "time_ns": 2000, "duration_ns": 7000, "level": "BLK", "op": "write",
        "path": "/db", "file": "1", "flags": "REQ_SYNC|REQ_FUA", "size": 4096, "pid": 7, "tid": 8,
        "comm": "=db", "cgroup": "/", "cause": "direct", "device": "vda", "sector": 2048,
        "queue_ns": 1000,
    });
    let loss = json!({"id": 5, "time_ns": 25_000, "level": "META", "op": "lost", "cause": "ring", "count": 3});
    assert_eq!([&objects[2], &objects[3]["errno"], &objects[4]], [&bio, &json!(5), &loss]);
    let sync = ["path", "pending_ns", "duration_ns"].map(|key| objects[5][key].clone());
    assert_eq!(sync, [json!("/a b\\377"), json!(70_000), Value::Null]);
}

#[test]
fn csv_has_the_same_but_no_formula() {
    let (table, objects) = (export("csv"), objects());
    let mut reader = csv::Reader::from_reader(&table[..]);
    let header = reader.headers().unwrap().clone();
    let records: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!((header.len(), records.len()), (58, objects.len()));
    // Scripts count on the places of the columns, so new ones go at the end.
    assert_eq!([&header[0], &header[37], &header[38]], ["id", "sample", "pending_ns"]);
    for (record, object) in records.iter().zip(objects) {
        for (name, cell) in header.iter().zip(record) {
            let expected = match &object[name] {
                Value::Null => String::new(),
                Value::String(text) => text.replace('=', "\\075"),
                number => number.to_string(),
            };
            assert_eq!(cell, expected, "{name}");
        }
    }
}

#[test]
fn parquet_has_the_same() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, export("parquet")).unwrap();
    let reader = SerializedFileReader::new(file.into_file()).unwrap();
    let member = |(name, cell): (String, Field)| match cell {
        Field::Null => None,
        Field::ULong(number) => Some((name, json!(number))),
        Field::Str(text) => Some((name, json!(text))),
        other => panic!("{name} is {other}"),
    };
    let rows = reader.get_row_iter(None).unwrap().map(|row| row.unwrap().into_columns());
    let rows = rows.map(|row| row.into_iter().filter_map(member).collect::<Map<_, _>>().into());
    assert_eq!(rows.collect::<Vec<Value>>(), objects());
}

#[test]
fn fio_replays_the_calls_that_did_something() {
    let (log, notices) = try_export("fio", &trace()).unwrap();
    let expected = "fio version 3 iolog\n0 /db add\n0 /db open\n0 /db write 8192 4096\n\
        29 iotracer-file-1 add\n29 iotracer-file-1 open\n29 iotracer-file-1 sync 0 0\n\
        29 /db close\n29 iotracer-file-1 close\n";
    assert_eq!(String::from_utf8(log).unwrap(), expected);
    assert_eq!(notices[0], "the log calls /a b\\377 iotracer-file-1");
    assert!(notices[1].starts_with("replaying this overwrites"));
    let error = try_export("fio", b"1;R;0;512;BLK;a;1\n").unwrap_err();
    assert!(error.to_string().contains("no reads, writes or syncs"));
}

#[test]
fn blktrace_follows_a_bio_from_queued_to_completed() {
    let bytes = export("blktrace");
    // A `struct blk_io_trace` has 48 bytes. The first is followed by the thread's name.
    assert_eq!(&bytes[48..52], b"=db\0");
    let mut steps = Vec::new();
    for record in bytes[64..].chunks(48) {
        let word = |at: usize| u32::from_ne_bytes(*record[at..].first_chunk().unwrap());
        let long = |at: usize| u64::from_ne_bytes(*record[at..].first_chunk().unwrap());
        assert_eq!([word(0), word(24), word(32), word(36)], [0x6561_7407, 4096, 8, 254 << 20]);
        // Of BLK_TC_READ, WRITE, FLUSH, SYNC and FUA, it has WRITE, SYNC and FUA.
        assert_eq!((long(16), word(28) >> 16 & 0x800f), (2048, 0x800a));
        steps.push((word(28) & 0xffff, long(8)));
    }
    // Q, G, I, D and C.
    assert_eq!(steps, [(1, 2000), (4, 2000), (12, 2000), (7, 3000), (8, 9000)]);

    let (_, notices) = try_export("blktrace", b"1;R;0;512;BLK;a;1\n").unwrap();
    assert!(notices[0].contains("only Q events"));
    let error = try_export("blktrace", b"1;R;0;512;VFS;a;1\n").unwrap_err();
    assert!(error.to_string().contains("no BLK events"));
}

/// The values of one field of a protobuf message: each as a number, and as bytes.
fn protobuf(mut message: &[u8], wanted: u32) -> Vec<(u64, &[u8])> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let (tag, wire_type) = decode_key(&mut message).unwrap();
        let (number, length) = match wire_type {
            WireType::SixtyFourBit => (u64::from_le_bytes(*message.first_chunk().unwrap()), 8),
            WireType::Varint => (decode_varint(&mut message).unwrap(), 0),
            _ => (0, decode_varint(&mut message).unwrap() as usize),
        };
        let bytes = message.split_off(..length).unwrap();
        found.extend((tag == wanted).then_some((number, bytes)));
    }
    found
}

#[test]
fn perfetto_has_slices_on_tracks_and_a_flow_to_the_bio() {
    let bytes = export("perfetto");
    let number = |message: &[u8], tag| protobuf(message, tag).first().map_or(0, |value| value.0);
    let text = |message: &[u8], tag| {
        protobuf(message, tag)
            .iter()
            .map(|value| str::from_utf8(value.1).unwrap())
            .collect::<String>()
    };
    let (mut tracks, mut events) = (Vec::new(), Vec::new());
    for (_, packet) in protobuf(&bytes, 1) {
        for (_, track) in protobuf(packet, 60) {
            let thread = protobuf(track, 4).first().map(|(_, thread)| text(thread, 5));
            tracks.push((number(track, 1), thread.unwrap_or(text(track, 2))));
        }
        for (_, event) in protobuf(packet, 11) {
            let track = &tracks.iter().find(|track| track.0 == number(event, 11)).unwrap().1;
            let kind = ["?", "begin", "end", "instant"][number(event, 9) as usize];
            let (name, from, to) = (text(event, 23), number(event, 47), number(event, 48));
            events.push((number(packet, 8), format!("{track}: {kind} {name} {from}>{to}")));
        }
    }
    events.sort();
    let expected = [
        (0, "recording: instant start 0>0"),
        (1000, "=db: begin write 3>0"),
        (2000, "device vda: begin write 0>3"),
        (9000, "device vda: end  0>0"),
        (10_000, "=db: end  0>0"),
        (20_000, "=db: begin read 0>0"),
        (20_500, "=db: end  0>0"),
        (25_000, "recording: instant lost 0>0"),
        (30_000, "=db: begin fsync 0>0"),
        (100_000, "recording: instant end 0>0"),
    ];
    assert_eq!(events, expected.map(|(time_ns, what)| (time_ns, what.to_owned())));
}

#[test]
fn perfetto_has_a_flow_from_each_request_to_the_one_that_is_linked_behind_it() {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &Header::default()).unwrap();
    writer.define(Definition::Text("nop".into()));
    for id in 2..=5 {
        let mut request = Event::new(id, id * 1000, Level::Uring, Op::Named);
        request.set_op_name(TextId(0));
        request.set_duration_ns(9000);
        request.set_linked_after([3, 4].contains(&id).then(|| id - 1));
        writer.event(&request, false);
    }
    writer.finish(&Trailer { duration_ns: 100_000, ..Trailer::default() }).unwrap();
    let Output::Binary(write) = Format::named("perfetto").unwrap().output else { panic!() };
    let mut bytes = Vec::new();
    write(open(&file).0, &mut bytes).unwrap();

    // The flows that begin or end at each time.
    let flows = |tag| {
        let of_packet = |(_, packet)| {
            let flow = protobuf(protobuf(packet, 11).first()?.1, tag).first()?.0;
            Some((flow, protobuf(packet, 8)[0].0))
        };
        protobuf(&bytes, 1).into_iter().filter_map(of_packet).collect::<BTreeMap<_, _>>()
    };
    let (from, to) = (flows(47), flows(48));
    let arrows: Vec<_> = from.iter().map(|(flow, &time_ns)| (time_ns, to[flow])).collect();
    assert_eq!((arrows, to.len()), (vec![(2000, 3000), (3000, 4000)], 2));
}

/// Writing an archive forks, which a test's threads forbid, so `make test-tools` covers that.
#[test]
fn otf2_replaces_no_part_of_an_archive() {
    let Output::Files { write, .. } = Format::named("otf2").unwrap().output else { panic!() };
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("traces.def"), "older").unwrap();
    let error = write(open(&trace()).0, directory.path()).err().unwrap();
    assert!(error.to_string().contains("traces.def exists"));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn every_stream_reports_a_full_disk() {
    for format in FORMATS {
        let (Output::Text(write) | Output::Binary(write)) = format.output else { continue };
        let error = write(open(&trace()).0, &mut &mut [0; 40][..]).err().expect(format.name);
        let is_full = |cause: &std::io::Error| cause.kind() == ErrorKind::WriteZero;
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref());
        assert!(causes.any(is_full), "{}: {error:#}", format.name);
    }
}

#[test]
fn the_docs_list_every_format() {
    let docs = include_str!("../../docs/export.md");
    for format in FORMATS {
        assert!(docs.contains(&format!("`{}`", format.name)), "{}", format.name);
    }
}

#[test]
fn a_file_is_replaced_only_by_a_whole_one() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out");
    write_whole(Some(&path), |out| Ok(out.write_all(b"first")?)).unwrap();
    let failure = write_whole(Some(&path), |out| {
        out.write_all(&vec![0; 1 << 20])?;
        anyhow::bail!("the input is damaged")
    });
    assert!(failure.is_err() && fs::read(&path).unwrap() == b"first");
    write_whole(Some(&path), |out| Ok(out.write_all(b"second")?)).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"second");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}
