//! What `export` and `ship` make of a trace in which a disk hangs, and of its caveats.

use iotracer_trace::{
    Definition, DeviceCheck, Event, Field, FileKind, FileName, Header, Level, Op, Sink, Tally,
    Task, Trailer, Writer,
};
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    process::Command,
    sync::mpsc,
    thread,
};
use tempfile::NamedTempFile;

const SECOND: u64 = 1_000_000_000;
const WARNINGS: [&str; 5] = [
    "Unfinished: a VFS read of /data/db by process 7 had not ended after 8.00 s, nor had 2 more.",
    "Incomplete: up to 5 events were lost (skipped 5).",
    "Mismatch: the device vda counted 8,192 bytes written where the recorder saw 4,096.",
    "Blind spot: known at the start.",
    "Blind spot: known at the end.",
];

/// Nine seconds, with a write that ends, and then a read, its bio and a sync that do not.
fn hung_trace() -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let warnings = vec!["known at the start".into()];
    let header = Header { recording: "r".into(), warnings, ..Header::default() };
    let mut trace = Writer::new(file.as_file(), &header).unwrap();
    let name = FileName { identity: "1".into(), path: "/data/db".into(), kind: FileKind::Regular };
    trace.define(Definition::File(name));
    trace.define(Definition::Task(Task { pid: 7, tid: 7, comm: "db".into(), cgroup: vec![] }));
    trace.define(Definition::Text("skipped".into()));
    let event = |id, time_ns, level, op| {
        Event::new(id, time_ns, level, op).with(Field::File, 0u64).with(Field::Task, 0u64)
    };
    let write = event(2, 0, Level::Vfs, Op::Write).with(Field::Size, 10u64);
    trace.event(&write.with(Field::Duration, 100u64), false);
    let read = event(3, SECOND, Level::Vfs, Op::Read).with(Field::Offset, 8192u64);
    trace.event(&read.with(Field::Requested, 4096u64), true);
    let bio = event(4, 2 * SECOND, Level::Blk, Op::Read).with(Field::Parent, 3u64);
    trace.event(&bio.with(Field::Requested, 4096u64).with(Field::Queue, 50u64), true);
    trace.event(&event(5, 3 * SECOND, Level::Vfs, Op::Fsync), true);
    let loss = Event::new(6, 4 * SECOND, Level::Meta, Op::Lost).with(Field::Name, 0u64);
    trace.event(&loss.with(Field::Count, 5u64), false);
    let warnings = vec!["known at the end".into()];
    let write_bytes = Tally { counted: 8192, seen: 4096, in_flight: 0 };
    let check = DeviceCheck { device: "vda".into(), write_bytes, ..DeviceCheck::default() };
    let trailer = Trailer { duration_ns: 9 * SECOND, warnings, ..Trailer::default() };
    trace.finish_checked(&trailer, &[check]).unwrap();
    file
}

/// Runs a command on that trace, checks that it gives each warning once, and returns its output.
fn run(arguments: &[&str]) -> Vec<u8> {
    let (trace, mut command) = (hung_trace(), Command::new(env!("CARGO_BIN_EXE_iotracectl")));
    let output = command.env_clear().args(arguments).arg(trace.path()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    for warning in WARNINGS {
        assert_eq!(said.matches(warning).count(), 1, "{arguments:?}: {warning}\n{said}");
    }
    output.stdout
}

fn export(format: &str) -> Vec<u8> {
    run(&["export", "--format", format])
}

fn export_lines(format: &str) -> Vec<String> {
    export(format).lines().map(Result::unwrap).collect()
}

fn ends(event: &Value) -> Value {
    json!([event["id"], event["duration_ns"], event["pending_ns"]])
}

fn expected_ends() -> [Value; 4] {
    let pending = |id: u64, seconds: u64| json!([id, null, seconds * SECOND]);
    [json!([2, 100, null]), pending(3, 8), pending(4, 7), pending(5, 6)]
}

#[test]
fn the_tables_have_the_age() {
    let lines = export_lines("jsonl");
    let events = lines[1..5].iter().map(|line| ends(&serde_json::from_str(line).unwrap()));
    assert_eq!(events.collect::<Vec<_>>(), expected_ends());
    let lines = export_lines("csv");
    let ages: Vec<_> = lines.iter().map(|line| line.split(',').nth(38).unwrap()).collect();
    assert_eq!(ages, ["pending_ns", "", "", "8000000000", "7000000000", "6000000000", ""]);

    use parquet::{file::reader::SerializedFileReader, record::RowAccessor};
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, export("parquet")).unwrap();
    let rows = SerializedFileReader::new(file.into_file()).unwrap().into_iter().map(Result::unwrap);
    let ages: Vec<_> = rows.filter_map(|row| row.get_ulong(38).ok()).collect();
    assert_eq!(ages, [8 * SECOND, 7 * SECOND, 6 * SECOND]);
}

#[test]
fn fio_replays_what_was_asked_for() {
    let lines = export_lines("fio");
    assert_eq!(lines[4..6], ["1000000 /data/db read 8192 4096", "3000000 /data/db sync 0 0"]);
}

#[test]
fn blktrace_issues_the_bio_and_never_completes_it() {
    // After the thread's name come records of 48 bytes, with the action at byte 28.
    let records = export("blktrace");
    let action = |record: &[u8]| u32::from_ne_bytes(record[28..32].try_into().unwrap()) & 0xffff;
    let actions: Vec<_> = records[48 + 16..].chunks(48).map(action).collect();
    let [queued, got_request, inserted, issued] = [1, 4, 12, 7];
    assert_eq!(actions, [queued, got_request, inserted, issued]);
}

#[test]
fn perfetto_leaves_the_slices_open_until_the_end() {
    #[derive(prost::Message)]
    struct Trace {
        #[prost(message, repeated, tag = 1)]
        packets: Vec<Packet>,
    }
    #[derive(prost::Message)]
    struct Packet {
        #[prost(uint64, tag = 8)]
        timestamp: u64,
        #[prost(message, optional, tag = 11)]
        event: Option<TrackEvent>,
    }
    #[derive(prost::Message)]
    struct TrackEvent {
        #[prost(int32, tag = 9)]
        kind: i32,
    }
    let trace: Trace = prost::Message::decode(&export("perfetto")[..]).unwrap();
    let mut events: Vec<_> =
        trace.packets.iter().filter_map(|p| Some((p.timestamp, p.event.as_ref()?.kind))).collect();
    events.sort_unstable();
    let [begin, end, instant] = [1, 2, 3];
    let later = [(1, begin), (2, begin), (3, begin), (4, instant), (9, instant)];
    assert_eq!(events[..3], [(0, begin), (0, instant), (100, end)]);
    assert_eq!(events[3..], later.map(|(seconds, kind)| (seconds * SECOND, kind)));
}

/// A search engine on loopback that takes everything. Gives its URL, and each request's body.
fn serve() -> (String, mpsc::Receiver<String>) {
    let (listener, (sender, bodies)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for connection in listener.incoming() {
            let mut request = BufReader::new(connection.unwrap());
            let head = (&mut request).lines().map(|line| line.unwrap().to_lowercase());
            let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let (length, mut body) = (length.unwrap().parse().unwrap(), String::new());
            (&mut request).take(length).read_to_string(&mut body).unwrap();
            let items = vec![json!({ "index": { "status": 201 } }); body.lines().count() / 2];
            sender.send(body).unwrap();
            let answer = json!({ "items": items }).to_string();
            let head = format!("Connection: close\r\nContent-Length: {}", answer.len());
            write!(request.get_mut(), "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{answer}").unwrap();
        }
    });
    (url, bodies)
}

#[test]
fn ship_sends_the_age_also_while_it_follows() {
    for options in [&[][..], &["--follow"]] {
        let (url, bodies) = serve();
        run(&[&["ship", "--retry-for", "1s", "--to", &url], options].concat());
        let template: Value = serde_json::from_str(&bodies.recv().unwrap()).unwrap();
        assert_eq!(template["template"]["mappings"]["properties"]["pending_ns"]["type"], "long");
        let mut by_id = vec![Value::Null; 7];
        for line in bodies.try_iter().collect::<String>().lines().skip(1).step_by(2) {
            let document: Value = serde_json::from_str(line).unwrap();
            by_id[document["id"].as_u64().unwrap() as usize] = ends(&document);
        }
        assert_eq!(by_id[2..6], expected_ends(), "{options:?}");
    }
}
