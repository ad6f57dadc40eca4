//! The URING and USER levels, which are eBPF programs beside either backend.

use crate::support::{
    MIB,
    disk::Device,
    eventually,
    files::{file, file_in, unique},
    fio::FIO,
    shell::{compile, fails, sh},
    trace::{Event, Recorder, Trace, record, texts, total},
    trials,
};
use io_uring::{IoUring, opcode, squeue::Flags, types};
use libtest_mimic::Trial;
use serde_json::Value;
use std::{
    io::Write,
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        requests_lead_down_to_their_bios,
        queues_have_their_depths_and_results_their_time_in_the_ring,
        functions_lead_down_to_their_writes,
        a_cancelled_thread_cleans_up,
        every_way_out_of_a_function_ends_it
    ]
}

fn json(command: &str) -> Value {
    serde_json::from_str(&sh!("{command}")).unwrap()
}

/// Has a ring touch `path`, and then go through what befalls requests that name no file.
fn exercise_ring(path: &str) {
    let file = std::fs::File::open(path).unwrap();
    let (reader, mut writer) = std::os::unix::net::UnixStream::pair().unwrap();
    let (mut ring, mut buffer) = (IoUring::new(2).unwrap(), [0; 8]);
    let mut read = |fd: i32| opcode::Read::new(types::Fd(fd), buffer.as_mut_ptr(), 8).build();
    let (nop, time) = (opcode::Nop::new().build(), types::Timespec::new().nsec(300_000_000));
    let batches = [
        vec![read(file.as_raw_fd()).user_data(1)],
        vec![read(reader.as_raw_fd()).user_data(6)],
        vec![read(-1).flags(Flags::IO_LINK).user_data(2), nop.clone().user_data(3)],
        vec![
            opcode::Timeout::new(&time).build().user_data(4),
            nop.clone().flags(Flags::IO_DRAIN).user_data(5),
        ],
    ];
    for (index, batch) in batches.into_iter().enumerate() {
        if index == 1 {
            // More results than the completion queue holds.
            for user_data in 7..13 {
                // SAFETY: The request has no buffer.
                unsafe { ring.submission().push(&nop.clone().user_data(user_data)) }.unwrap();
                ring.submit().unwrap();
            }
            for _ in 0..6 {
                ring.submit_and_wait(1).unwrap();
                ring.completion().next().unwrap();
            }
        }
        // SAFETY: What the requests point to outlives them, because each batch is waited for.
        unsafe { ring.submission().push_multiple(&batch) }.unwrap();
        if batch[0].get_user_data() == 6 {
            ring.submit().unwrap();
            writer.write_all(b"x").unwrap();
        }
        ring.submit_and_wait(batch.len()).unwrap();
        ring.completion().for_each(drop);
    }
}

fn requests_lead_down_to_their_bios() {
    let (mount, elsewhere) = (Device::slow().format("ext4"), file(MIB));
    let directory = &mount.path;
    let modes = [("", "queued"), ("--force_async=1", "worker"), ("--sqthread_poll=1", "queued")];
    let paths = ["plain", "async", "polled", "cached"].map(|name| file_in(directory, name, MIB));
    std::fs::read(&paths[3]).unwrap();
    let recorder = Recorder::start(&format!("--uring {directory}"));
    let jobs = paths
        .iter()
        .zip(modes)
        .map(|(path, (mode, _))| format!("--name=job --stonewall --filename={path} {mode}"));
    let done = json(&format!(
        "{FIO} --output-format=json --ioengine=io_uring --rw=randread --bs=4k --direct=1 --iodepth=8 {} \
         --name=other --stonewall --filename={elsewhere}",
        jobs.collect::<Vec<_>>().join(" ")
    ));
    exercise_ring(&paths[3]);
    let file = recorder.file.clone();
    let trace = recorder.stop();

    let reads = trace.all("URING", "read");
    for (index, (path, (_, route))) in paths.iter().zip(modes).enumerate() {
        let requests = trace.on(path, "URING", "read");
        assert_eq!(Some(requests.len() as u64), done["jobs"][index]["read"]["total_ios"].as_u64());
        // The host can stop a guest's CPU for longer than the device takes.
        let (expected, rest): (Vec<_>, Vec<_>) =
            texts(&requests, "route").into_iter().partition(|&found| found == route);
        let is_early = |&found: &&str| (route, found) == ("queued", "inline");
        assert!(expected.len() > 9 * rest.len() && rest.iter().all(is_early), "{rest:?}");
        let bios = trace.on(path, "BLK", "read");
        assert_eq!(bios.len(), requests.len());
        for bio in bios {
            let request = trace.parent(trace.parent(bio));
            assert_eq!(
                (request.range(), request.number("ring")),
                (bio.range(), requests[0].number("ring"))
            );
            assert!(request.is("URING", "read") && bio.end_ns() <= request.end_ns());
        }
    }
    assert_eq!(reads.len(), 3 * 256 + 3, "another ring's requests are there");
    let mut works = trace.all("URING", "work");
    works.retain(|work| trace.parent(work).text("path") == paths[1]);
    assert!(
        works.len() >= 256 && works.iter().all(|work| work.text("comm").starts_with("iou-wrk"))
    );
    let of_ring = |op, path: &String| {
        let ring = &trace.on(path, "URING", "read")[0].0["ring"];
        trace
            .all("URING", op)
            .into_iter()
            .filter(|event| event.0["ring"] == *ring)
            .collect::<Vec<_>>()
    };
    assert_eq!(total(&of_ring("io_uring_enter", &paths[0]), "count"), 256);
    assert_eq!(total(&of_ring("sq_poll", &paths[2]), "count"), 256);

    let request = |data: u64| {
        let is_it = |e: &&Event| {
            e.has("route")
                && e.0["user_data"] == data
                && e.0["ring"] == of_ring("nop", &paths[3])[0].0["ring"]
        };
        trace.events.iter().find(is_it).unwrap_or_else(|| panic!("no request {data}"))
    };
    let told =
        [1, 2, 3, 4, 6, 12].map(request).map(|e| (e.text("op"), e.0["result"].as_i64().unwrap()));
    assert_eq!(
        told,
        [("read", 8), ("read", -9), ("nop", -125), ("timeout", -62), ("read", 1), ("nop", 0)]
    );
    assert_eq!([1, 6].map(|data| request(data).text("route")), ["inline", "poll"]);
    for op in ["link", "fail_link", "defer", "poll_arm", "task_add", "cqe_overflow", "cqring_wait"]
    {
        assert!(!of_ring(op, &paths[3]).is_empty(), "no {op}");
    }
    let report = json(&format!("iotracectl report --json {file}"));
    assert_eq!(report["rings"][1]["routes"]["worker"], 256, "{}", report["rings"]);
    assert!(report["rings"][1]["workers"].as_u64() > Some(0));
}

fn queues_have_their_depths_and_results_their_time_in_the_ring() {
    const PAUSE: Duration = Duration::from_millis(200);
    let path = file(MIB);
    let recorder = Recorder::start(&format!("--uring {path}"));
    let (opened, mut ring) = (std::fs::File::open(&path).unwrap(), IoUring::new(4).unwrap());
    let (nop, sync) =
        (opcode::Nop::new().build(), opcode::Fsync::new(types::Fd(opened.as_raw_fd())).build());
    let chain = [
        sync.flags(Flags::IO_LINK).user_data(1),
        nop.clone().flags(Flags::IO_LINK).user_data(2),
        nop.clone().user_data(3),
    ];
    let began = Instant::now();
    // SAFETY: The requests have no buffers.
    unsafe { ring.submission().push_multiple(&chain) }.unwrap();
    ring.submit_and_wait(3).unwrap();
    // The first result is taken during the first pause, and the others during the second.
    for (user_data, taken) in [(4, 1), (5, 3)] {
        std::thread::sleep(PAUSE);
        ring.completion().take(taken).for_each(drop);
        // SAFETY: The request has no buffer.
        unsafe { ring.submission().push(&nop.clone().user_data(user_data)) }.unwrap();
        ring.submit().unwrap();
    }
    let (elapsed_ns, pause_ns) = (began.elapsed().as_nanos() as u64, PAUSE.as_nanos() as u64);
    let trace = recorder.stop();

    let requests: Vec<_> = trace.events.iter().filter(|event| event.has("route")).collect();
    let numbers = |column| requests.iter().map(|it| it.number(column)).collect::<Vec<_>>();
    assert_eq!(numbers("user_data"), [1, 2, 3, 4, 5]);
    assert_eq!((numbers("sq_depth"), numbers("sq_entries")), (vec![3, 2, 1, 1, 1], vec![4; 5]));
    assert_eq!((numbers("cq_depth"), numbers("cq_entries")), (vec![1, 2, 3, 3, 1], vec![8; 5]));
    let links: Vec<_> = requests.iter().map(|it| it.0["linked_after"].as_u64()).collect();
    let ids = numbers("id");
    assert_eq!(links, [None, Some(ids[0]), Some(ids[1]), None, None]);

    let reaps = trace.all("URING", "reap");
    assert!(reaps.iter().map(|reap| reap.number("parent")).eq(ids[..4].iter().copied()));
    for (reap, [least, most]) in reaps.iter().zip([[0, 1], [1, 2], [1, 2], [0, 1]]) {
        let [min_ns, max_ns] = ["in_ring_min_ns", "in_ring_max_ns"].map(|it| reap.number(it));
        assert!(min_ns >= least * pause_ns && max_ns >= most * pause_ns, "{reap:?}");
        assert!(min_ns + pause_ns <= max_ns && max_ns <= elapsed_ns, "{reap:?}");
    }
}

const PROGRAM: &str = r#"
#include <stdio.h>
#include <unistd.h>
void save(const char *path) {
    char line[100] = "";
    FILE *file = fopen(path, "w");
    for (int count = 0; count < 10000; count++) fwrite(line, 100, 1, file);
    fflush(file);
    fsync(fileno(file));
    fclose(file);
}
int main(int count, char **words) { save(words[1]); }
"#;

fn functions_lead_down_to_their_writes() {
    let (path, program, trace) = (file(0), unique("/tmp/program"), unique("/tmp/trace"));
    std::fs::write(format!("{program}.c"), PROGRAM).unwrap();
    sh!(
        "gcc -o {program} {program}.c; objcopy --add-section .gopclntab={program}.c {program} {program}.go"
    );
    fails(1, "Go program", &format!("{} --probe {program}.go:save -- true", record()));
    let writes = sh!("strace -e write {program} {path} 2>&1 | grep -c ^write");
    sh!("{} -o {trace} --libc --probe {program}:save {path} -- {program} {path}", record());
    let report = json(&format!("iotracectl report --json {trace}"));
    let trace = Trace::export(&trace).complete();

    let (calls, fwrites) = (trace.on(&path, "VFS", "write"), trace.all("USER", "fwrite"));
    assert_eq!(
        (fwrites.len(), calls.len().to_string(), total(&calls, "size")),
        (10_000, writes, 1_000_000)
    );
    assert!(
        fwrites
            .iter()
            .all(|fwrite| trace.parent(fwrite).is("USER", "save") && fwrite.0["result"] == 1)
    );
    let callers: Vec<_> = calls.iter().map(|call| trace.parent(trace.parent(call))).collect();
    assert_eq!(texts(&callers, "op"), [vec!["fwrite"; calls.len() - 1], vec!["fflush"]].concat());
    let bio = trace.on(&path, "BLK", "write")[0];
    assert!(trace.parent(trace.parent(bio)).is("USER", "fsync"));

    let save = report["functions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|function| function["name"] == "save")
        .unwrap();
    assert_eq!([&save["calls"], &save["vfs_bytes"]], [1, 1_000_000]);
    assert!(save["blk_bytes"].as_u64() >= Some(1_000_000) && save["device_ns"].as_u64() > Some(0));
    assert_eq!(report["slowest_bios"][0]["functions"][0], "save");
}

/// Returns the program's path.
fn a_cancelled_thread_cleans_up() {
    let (program, output) =
        (compile(include_str!("programs/cancel.c"), "-O2 -fexceptions"), unique("/tmp/output"));
    let recorder =
        Recorder::start(&format!("--libc -- sh -c '{program} > {output}; exec sleep 600'"));
    let untraced = sh!("{program}");
    let traced = || std::fs::read_to_string(&output).unwrap_or_default();
    eventually("the traced program has run", || !traced().is_empty());
    assert_eq!([&untraced, traced().trim()], ["cleaned"; 2]);

    let trace = recorder.stop();
    let mut cancelled = trace.all("USER", "read");
    cancelled.retain(|read| read.number("tid") != read.number("pid"));
    let endings: Vec<_> =
        cancelled.iter().map(|e| (e.has("duration_ns"), e.has("result"))).collect();
    assert_eq!(endings, [(true, false)], "{cancelled:?}");
}

fn every_way_out_of_a_function_ends_it() {
    let (program, path, trace) = (
        compile(include_str!("programs/exits.c"), "-O2 -fexceptions"),
        file(0),
        unique("/tmp/trace"),
    );
    let expected = sh!("{program} {path}");
    assert!(expected.ends_with("cleaned 1"), "{expected}");
    let probes = "inner to_inner to_unprobed to_library jumps unwinds ends recurses frames";
    let probes: String =
        probes.split(' ').map(|name| format!(" --probe {program}:{name}")).collect();
    assert_eq!(sh!("{} -o {trace} {probes} {path} -- {program} {path}", record()), expected);
    let report = sh!("iotracectl report {trace} 2>&1");
    assert!(report.contains("to_library can end by jumping"), "{report}");
    assert_eq!(
        report.matches("can end by jumping").count(),
        report.matches("to_library can").count()
    );
    let trace = Trace::export(&trace).complete();

    let calls: Vec<_> = trace.events.iter().filter(|event| event.text("level") == "USER").collect();
    assert!(calls.iter().all(|call| call.has("duration_ns")), "{calls:?}");
    let caller = |event: &Event| event.has("parent").then(|| trace.parent(event).text("op"));
    let found: Vec<_> = calls
        .iter()
        .map(|call| (caller(call), call.text("op"), call.0["result"].as_i64()))
        .collect();
    let frames = expected.split(' ').next().unwrap().parse().ok();
    let expected = [
        &[
            (None, "to_inner", Some(21)),
            (Some("to_inner"), "inner", Some(21)),
            (None, "to_unprobed", Some(42)),
            (None, "recurses", Some(30)),
            (Some("recurses"), "recurses", Some(20)),
            (Some("recurses"), "recurses", Some(10)),
        ][..],
        &[(None, "to_library", None); 100],
        &[
            (None, "jumps", None),
            (None, "inner", Some(7)),
            (None, "jumps", None),
            (None, "unwinds", None),
            (None, "frames", frames),
            (None, "ends", None),
        ],
    ];
    assert_eq!(found, expected.concat());
    let writers: Vec<_> = trace.on(&path, "VFS", "write").into_iter().map(caller).collect();
    assert_eq!(writers, [None], "the write came after the jump");
}
