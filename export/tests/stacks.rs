//! The formats of stacks, and the columns and slices of waits.

use iotracer_export::{Format, Output, Weight};
use iotracer_trace::{
    Definition, Event, Header, Level, Op, Sink, Task, TaskId, TextId, Trailer, Writer, input::Input,
};
use prost::Message;
use serde_json::{Value, json};
use std::io::Read;
use tempfile::NamedTempFile;

/// Two writes from one place, of which the first waits from its start to its end, and a sync.
fn trace(has_stacks: bool) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.as_file(), &Header::default()).unwrap();
    for text in ["main;save\n;write", "a.c:7", "main;fsync", "freeze", "runqueue"] {
        writer.define(Definition::Text(text.into()));
    }
    for (pid, comm) in [(7, "db"), (9, "backup")] {
        writer.define(Definition::Task(Task {
            pid,
            tid: pid,
            comm: comm.into(),
            ..Task::default()
        }));
    }
    let event = |id, [time_ns, duration_ns]: [u64; 2], op, stack: Option<u64>| {
        let mut event = Event::new(id, time_ns, Level::Vfs, op);
        if op == Op::Named {
            event.reuse_as_wait();
            event.set_parent(2);
            event.set_op_name(TextId(id));
            event.set_blocker((id == 3).then_some(TaskId(1)));
        }
        event.set_task(TaskId(0));
        event.set_duration_ns(duration_ns);
        event.set_size((op == Op::Write).then_some(10));
        event.set_stack(stack.filter(|_| has_stacks).map(TextId));
        event.set_source((stack == Some(0)).then_some(TextId(1)));
        event
    };
    for event in [
        event(2, [100, 900], Op::Write, Some(0)),
        event(3, [100, 800], Op::Named, None),
        event(4, [900, 100], Op::Named, None),
        event(5, [2000, 50], Op::Write, Some(0)),
        event(6, [3000, 70], Op::Fsync, Some(2)),
    ] {
        writer.event(&event, false);
    }
    writer.finish(&Trailer::default()).unwrap();
    file
}

fn export(format: &str, weight: Weight, has_stacks: bool) -> anyhow::Result<Vec<u8>> {
    let (input, mut out) = (Input::open(trace(has_stacks).path())?, Vec::new());
    match Format::named(format).unwrap().output {
        Output::Stacks { write, .. } => write(input, weight, &mut out),
        Output::Text(write) | Output::Binary(write) => write(input, &mut out),
        Output::Files { .. } => unreachable!(),
    }?;
    Ok(out)
}

#[test]
fn folded_has_a_line_for_each_stack_that_weighs_anything() {
    let folded = |weight| String::from_utf8(export("folded", weight, true).unwrap()).unwrap();
    assert_eq!(folded(Weight::Time), "main;fsync 70\nmain;save\\012;write 950\n");
    assert_eq!(folded(Weight::Calls), "main;fsync 1\nmain;save\\012;write 2\n");
    assert_eq!(
        [folded(Weight::Bytes), folded(Weight::DeviceBytes)],
        ["main;save\\012;write 20\n", ""]
    );
}

#[test]
fn a_trace_without_stacks_is_refused() {
    for format in ["folded", "pprof"] {
        assert!(
            export(format, Weight::Time, false)
                .unwrap_err()
                .to_string()
                .contains("record --stacks")
        );
    }
}

#[test]
fn pprof_has_every_weight() {
    #[derive(Message)]
    struct Profile {
        #[prost(message, repeated, tag = 2)]
        sample: Vec<Sample>,
        #[prost(string, repeated, tag = 6)]
        string_table: Vec<String>,
        #[prost(uint64, tag = 14)]
        default_sample_type: u64,
    }
    #[derive(Message)]
    struct Sample {
        #[prost(int64, repeated, tag = 2)]
        value: Vec<i64>,
    }
    let (compressed, mut bytes) = (export("pprof", Weight::Bytes, true).unwrap(), Vec::new());
    flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut bytes).unwrap();
    let Profile { sample, string_table, default_sample_type } =
        Profile::decode(&bytes[..]).unwrap();
    assert_eq!(
        [&sample[0].value, &sample[1].value],
        [&[2, 20, 0, 950, 100, 800], &[1, 0, 0, 70, 0, 0]]
    );
    assert_eq!([&string_table[0], &string_table[default_sample_type as usize]], ["", "bytes"]);
}

#[test]
fn a_wait_has_its_level_and_its_blocker() {
    let text = String::from_utf8(export("jsonl", Weight::Time, true).unwrap()).unwrap();
    let rows: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!([&rows[1]["stack"], &rows[1]["source"]], ["main;save\n;write", "a.c:7"]);
    let wait = json!({
        "id": 3, "parent": 2, "time_ns": 100, "duration_ns": 800, "level": "WAIT", "op": "freeze",
        "pid": 7, "tid": 7, "comm": "db", "blocker_pid": 9, "blocker_comm": "backup",
    });
    assert_eq!(rows[2], wait);
}

#[test]
fn perfetto_has_waits_inside_their_call() {
    #[derive(Message)]
    struct Trace {
        #[prost(message, repeated, tag = 1)]
        packet: Vec<Packet>,
    }
    #[derive(Message)]
    struct Packet {
        #[prost(uint64, tag = 8)]
        timestamp: u64,
        #[prost(message, optional, tag = 11)]
        event: Option<TrackEvent>,
    }
    #[derive(Message)]
    struct TrackEvent {
        #[prost(uint64, tag = 11)]
        track: u64,
        #[prost(string, tag = 23)]
        name: String,
    }
    let mut packets =
        Trace::decode(&export("perfetto", Weight::Time, true).unwrap()[..]).unwrap().packet;
    // The viewer keeps the order of packets that have one time.
    packets.retain(|packet| (100..=1000).contains(&packet.timestamp));
    packets.sort_by_key(|packet| packet.timestamp);
    let events: Vec<_> = packets.into_iter().filter_map(|packet| packet.event).collect();
    assert!(events.iter().all(|event| event.track == events[0].track));
    assert_eq!(
        Vec::from_iter(events.iter().map(|it| &*it.name)),
        ["write", "freeze", "", "runqueue", "", ""]
    );
}
