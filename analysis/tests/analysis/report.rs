//! The report's JSON and text. Every expected figure follows from the timeline of [`two_processes`].

use crate::scene::{KIB, MIB, MS, Scene, Trace, rows, section};
use iotracer_analysis::Grouping;
use iotracer_trace::{Cache, Cause, Field, Level, Op};
use serde_json::{Value, json};

/// ```text
///  ms   0   1   2   3   4   5   6   7   8   9   10  11  12  13  14  15  16
/// cat   |---- read -----|hit|
///           |q|-device|                                      16 KiB
/// db                        |wr.|--------------- fsync -----------------|
///                               |-data--|--journal--|fl.|    8 KiB, 4 KiB
/// ```
pub(crate) fn two_processes() -> Scene {
    let mut scene = Scene::new();
    let header = &mut scene.header;
    (header.host, header.kernel, header.backend) = ("box".into(), "7.3".into(), "bpf".into());
    let (input, database) = (scene.file("/d/input"), scene.file("/d/db"));
    scene.thread(100, 100, "cat").read(input, 0, 4 * KIB).takes(4 * MS);
    scene.with(Field::Cache, Cache::Miss).fill(input, 0, 16 * KIB).in_call(MS).takes(2 * MS);
    scene.with(Field::Queue, MS / 2);
    scene.at(4 * MS).read(input, 4 * KIB, 4 * KIB).with(Field::Cache, Cache::Hit);

    scene.thread(200, 201, "db").write(database, 0, 6 * KIB);
    scene.thread(200, 202, "db-sync").call(Op::Fsync, database).takes(10 * MS);
    scene.write_back(database, 0, 8 * KIB).in_call(0).takes(2 * MS);
    scene.bio(Op::Write, Cause::Journal, 4 * KIB).in_call(2 * MS).takes(3 * MS);
    scene.bio(Op::Flush, Cause::Sync, 0).in_call(5 * MS).at(16 * MS);
    scene
}

/// These fields of each row.
fn columns(table: &Value, fields: &[&str]) -> Value {
    let field = |row: &Value, field: &str| row.pointer(&format!("/{field}")).cloned();
    rows(table).map(|row| fields.iter().map(|name| field(row, name)).collect::<Value>()).collect()
}

#[test]
fn json_has_the_documented_fields() {
    let report = two_processes().end().report();
    let fields: Vec<_> = report.as_object().unwrap().keys().map(String::as_str).collect();
    let expected = "amplification bursts caveats cgroups commands device_checks devices directories \
        duration_ns events extensions files functions latency lost processes recording rings slowest \
        slowest_bios syncs threads timeline unfinished unrelated_latency";
    assert_eq!(fields.join(" "), expected);
    assert_eq!([&report["events"], &report["lost"], &report["duration_ns"]], [8, 0, 16 * MS]);
}

#[test]
fn a_files_row_has_both_levels_its_cache_hits_and_its_readahead() {
    let expected = json!({
        "path": "/d/input", "incarnations": 1, "syncs": 0, "read_amplification": 2.0,
        "calls": 2, "time_ns": 5 * MS, "p99_ns": 4 * MS, "opens": 0, "creations": 0, "deletions": 0,
        "journal_bytes": 0, "flushes": 0,
        "vfs": {
            "reads": 2, "read_bytes": 8 * KIB, "sequential_reads": 2, "random_reads": 0,
            "writes": 0, "write_bytes": 0, "sequential_writes": 0, "random_writes": 0,
            "duration_ns": 4 * MS, "iops": 500.0, "bytes_per_second": 2_048_000.0,
            "profile": "sequential read, 4 KiB", "sizes": [{ "up_to_bytes": 4 * KIB, "count": 2 }],
        },
        "blk": {
            "reads": 1, "read_bytes": 16 * KIB, "sequential_reads": 1, "random_reads": 0,
            "writes": 0, "write_bytes": 0, "sequential_writes": 0, "random_writes": 0,
            "duration_ns": 0,
            "profile": "sequential read, 16 KiB", "sizes": [{ "up_to_bytes": 16 * KIB, "count": 1 }],
        },
        "cache": { "hit": 1, "miss": 1, "partial": 0, "hole": 0, "direct": 0, "hit_ratio": 0.5 },
        "readahead": { "bytes": 12 * KIB, "unused_bytes": 8 * KIB },
    });
    assert_eq!(two_processes().end().report()["files"][0], expected);
}

#[test]
fn a_process_is_the_sum_of_its_threads() {
    let report = two_processes().end().report();
    let fields = ["pid", "tid", "comm", "vfs/write_bytes", "blk/write_bytes", "syncs", "time_ns"];
    let threads = json!([
        [100, 100, "cat", 0, 0, 0, 5 * MS],
        [200, 202, "db-sync", 0, 8 * KIB, 1, 10 * MS],
        [200, 201, "db", 6 * KIB, 0, 0, MS],
    ]);
    assert_eq!(columns(&report["threads"], &fields), threads);
    let processes = json!([
        [100, null, "cat", 0, 0, 0, 5 * MS],
        [200, null, "db-sync", 6 * KIB, 8 * KIB, 1, 11 * MS],
    ]);
    assert_eq!(columns(&report["processes"], &fields), processes);
}

#[test]
fn time_is_split_into_above_queued_and_device() {
    let report = two_processes().end().report();
    let fields = ["level", "op", "count", "max_ns", "above_ns", "queue_ns", "device_ns"];
    let latency = json!([
        ["VFS", "read", 2, 4 * MS, 3 * MS, MS / 2, 3 * MS / 2],
        ["VFS", "write", 1, MS, MS, 0, 0],
        ["VFS", "fsync", 1, 10 * MS, 4 * MS, 0, 6 * MS],
        ["BLK", "read", 1, 2 * MS, 0, MS / 2, 3 * MS / 2],
        ["BLK", "write", 2, 3 * MS, 0, 0, 5 * MS],
        ["BLK", "flush", 1, MS, 0, 0, MS],
    ]);
    assert_eq!(columns(&report["latency"], &fields), latency);
    let sync = json!({
        "op": "fsync", "count": 1, "duration_ns": 10 * MS, "flushes": 1,
        "data": { "bios": 1, "bytes": 8 * KIB, "time_ns": 2 * MS },
        "journal": { "bios": 1, "bytes": 4 * KIB, "time_ns": 3 * MS },
        "metadata": { "bios": 0, "bytes": 0, "time_ns": 0 },
        "flush": { "bios": 1, "bytes": 0, "time_ns": MS },
    });
    assert_eq!(report["syncs"], json!([sync]));
    let slowest = json!({
        "id": 6, "time_ns": 6 * MS, "duration_ns": 10 * MS, "op": "fsync", "path": "/d/db", "size": 0,
        "pid": 200, "comm": "db-sync", "above_ns": 4 * MS, "queue_ns": 0, "device_ns": 6 * MS,
    });
    assert_eq!(report["slowest"][0], slowest);
}

#[test]
fn the_text_has_each_table() {
    let expected = "\
8 events in 16.0 ms on box (Linux 7.3, bpf)

Files
  VFS read  written   seq  BLK read  written   seq  syncs  hits  path
     8 KiB        -  100%    16 KiB        -  100%      -   50%  /d/input
         -    6 KiB  100%         -    8 KiB  100%      1     -  /d/db

What they cost
  calls     time      p99  created  deleted  journal  flushes  path
      2  5.00 ms  4.00 ms        -        -        -        -  /d/input
      2  11.0 ms  10.0 ms        -        -    4 KiB        1  /d/db

Processes
  VFS read  written   seq  BLK read  written   seq  syncs  in calls  who
     8 KiB        -  100%    16 KiB        -  100%      -   5.00 ms  cat 100
         -    6 KiB  100%         -    8 KiB  100%      1   11.0 ms  db-sync 200

Over time, from 0 ns in steps of 128 us
                                                                                     at most
  VFS read      █                              █                                  30.5 MiB/s
  VFS written                                          █                          45.8 MiB/s
  BLK read             █                                                         122.1 MiB/s
  BLK written                                                 █               ▄   61.0 MiB/s
  slowest call  ▄                              ▁       ▁      █                      10.0 ms

Latency, and where the time went
             count  errors      p50      p99      max    total  above  queued  device
  VFS read       2       -  1.00 ms  4.00 ms  4.00 ms  5.00 ms    60%     10%     30%
  VFS write      1       -  1.00 ms  1.00 ms  1.00 ms  1.00 ms   100%      0%      0%
  VFS fsync      1       -  10.0 ms  10.0 ms  10.0 ms  10.0 ms    40%      0%     60%
  BLK read       1       -  2.00 ms  2.00 ms  2.00 ms  2.00 ms     0%     25%     75%
  BLK write      2       -  2.01 ms  3.00 ms  3.00 ms  5.00 ms     0%      0%    100%
  BLK empty      1       -  1.00 ms  1.00 ms  1.00 ms  1.00 ms     0%      0%    100%
  Much of the time is above the block layer. To see what for, and who is to blame, record with
  --waits.

Inside the average sync
           takes  bios of  count  bytes  in flight
  fsync  10.0 ms  data       1.0  8 KiB    2.00 ms
                  journal    1.0  4 KiB    3.00 ms
                  flush      1.0      -    1.00 ms

Amplification: bytes at the device for each byte of the calls
           VFS  files' BLK  ratio  their journal and metadata  ratio with those
  read   8 KiB      16 KiB   2.00                         0 B              2.00
  write  6 KiB       8 KiB   1.33                       4 KiB              2.00

The filesystem's own traffic, whoever caused it
  device  journal  metadata read  metadata written  flushes
  vda       4 KiB              -                 -        1

Slowest calls
       at     took    above  queued   device  call   by       path
  6.00 ms  10.0 ms  4.00 ms       -  6.00 ms  fsync  db-sync  /d/db
        -  4.00 ms  2.00 ms  500 us  1.50 ms  read   cat      /d/input
  4.00 ms  1.00 ms  1.00 ms       -        -  read   cat      /d/input
  5.00 ms  1.00 ms  1.00 ms       -        -  write  db       /d/db

/d/input
  VFS: sequential read, 4 KiB, over 4.00 ms
  BLK: sequential read, 16 KiB, over 0 ns
  reads: 1 hit, 1 miss
  read ahead: 12 KiB, of which 8 KiB was never used

            operations   bytes  IOPS  throughput  sequential  random
  VFS read           2   8 KiB   500   2.0 MiB/s        100%      0%
  BLK read           1  16 KiB     -           -        100%      0%

  size up to  VFS        BLK
       4 KiB    2  100%
      16 KiB               1  100%

/d/db
  VFS: sequential write, 6 KiB, over 0 ns
  BLK: sequential write, 8 KiB, over 0 ns

             operations  bytes  IOPS  throughput  sequential  random
  VFS write           1  6 KiB     -           -        100%      0%
  BLK write           1  8 KiB     -           -        100%      0%

  size up to  VFS        BLK
       8 KiB    1  100%    1  100%
";
    // The median of 2.01 ms is the top of the histogram's bucket for 2 ms.
    let text = two_processes().end().text();
    assert!(text == expected, "{text}");
}

#[test]
fn the_first_table_is_grouped_and_limited_as_asked() {
    let trace = two_processes().end();
    let text = trace.text_by(Grouping::Thread, 2);
    let threads = [
        "8 KiB - 100% 16 KiB - 100% - 5.00 ms cat 100/100",
        "- - - - 8 KiB 100% 1 10.0 ms db-sync 200/202",
        "and 1 more",
    ];
    assert_eq!(section(&text, "Threads")[1..], threads);
    assert_eq!(section(&text, "Slowest calls").len(), 1 + 2);
    let text = trace.text_by(Grouping::Process, 10);
    assert_eq!(section(&text, "Processes").len(), 1 + 2);
    assert!(!text.contains("\nFiles\n") && !text.contains("size up to"), "{text}");
}

#[test]
fn percentiles_are_exact_to_one_percent_and_errors_are_counted() {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    (1..=1000).for_each(|n| _ = scene.read(file, n * MIB, 1).takes(n * 1000));
    scene.with(Field::Errno, 5u64).fill(file, 0, 4 * KIB).with(Field::Errno, 5u64);
    let report = scene.end().report();
    let reads = &report["latency"][0];
    assert!((500_000..505_000).contains(&reads["p50_ns"].as_u64().unwrap()), "{reads}");
    assert!((990_000..999_900).contains(&reads["p99_ns"].as_u64().unwrap()), "{reads}");
    assert_eq!(columns(&report["latency"], &["count", "errors"]), json!([[1000, 1], [1, 1]]));
    let slowest: Vec<_> = (991..=1000).rev().map(|n| [n * 1000]).collect();
    assert_eq!(columns(&report["slowest"], &["duration_ns"]), json!(slowest));
}

#[test]
fn overlapping_bios_count_once_in_a_calls_time() {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    scene.write(file, 0, MIB).flags("O_DSYNC").takes(10 * MS);
    // From 1 to 5 ms, from 3 to 6 ms, and from 9 ms until after the call has ended.
    for (after, takes) in [(1, 4), (3, 3), (9, 5)] {
        scene.write_back(file, after * MIB, KIB).in_call(after * MS).takes(takes * MS);
    }
    let trace = scene.end();
    let split = columns(&trace.report()["slowest"], &["above_ns", "device_ns"]);
    assert_eq!(split, json!([[4 * MS, 6 * MS]]));
    assert!(
        section(&trace.text(), "Inside")[1].starts_with("O_DSYNC write 10.0 ms data 3.0 3 KiB")
    );
}

#[test]
fn a_read_that_waits_for_earlier_readahead_is_in_the_device() {
    let device_ns = |cache: Cache| {
        let mut scene = Scene::new();
        let file = scene.file("/d/f");
        scene.read(file, 0, 4 * KIB).fill(file, 4 * KIB, 64 * KIB).takes(5 * MS);
        scene.with(Field::Cause, Cause::Readahead).at(2 * MS).read(file, 4 * KIB, 4 * KIB);
        scene.takes(4 * MS).with(Field::Cache, cache);
        columns(&scene.end().report()["slowest"], &["device_ns"])
    };
    assert_eq!(device_ns(Cache::Miss), json!([[3 * MS], [0]]));
    assert_eq!(device_ns(Cache::Hit), json!([[0], [0]]));
}

#[test]
fn writeback_is_charged_to_the_process_that_dirtied_the_data() {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    scene.write(file, 0, MIB).thread(9, 9, "kworker/u8:1");
    scene.write_back(file, 0, MIB).with(Field::Origin, 100u64);
    let processes =
        columns(&scene.end().report()["processes"], &["pid", "comm", "blk/write_bytes"]);
    assert_eq!(processes, json!([[100, "app", MIB]]));
}

#[test]
fn a_profile_names_mixtures() {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    // Of the 96 KiB, the first 48 are sequential, the last 32 are written, and no size has most.
    scene.read(file, 0, 32 * KIB).read(file, 32 * KIB, 16 * KIB);
    (1..=4).for_each(|n| _ = scene.read(file, n * MIB, 4 * KIB));
    scene.write(file, 0, 31 * KIB).write(file, MIB, KIB);
    let profile = &scene.end().report()["files"][0]["vfs"]["profile"];
    assert_eq!(profile, "partly sequential read/write, mixed sizes");
}

#[test]
fn losses_are_repeated() {
    let mut scene = two_processes();
    scene.event(Level::Meta, Op::Lost).with(Field::Count, 1200u64);
    let trace = scene.end();
    assert_eq!([&trace.report()["events"], &trace.report()["lost"]], [8, 1200]);
    for output in [trace.text(), trace.diagnosis_text(), trace.page()] {
        assert_eq!(output.matches("up to 1,200 events were lost").count(), 1);
    }
}

#[test]
fn a_log_says_what_it_cannot_tell() {
    let trace = Trace::of(b"1.0;W;0;4096;VFS;app;7\n1.5;W;800;8192;BLK;app;7\n");
    let text = trace.text();
    assert!(text.contains("A seven-field log has no durations") && !text.contains("\nLatency"));
    assert_eq!(section(&text, "Amplification")[1], "write 4 KiB 8 KiB 2.00 ? ?");
    assert!(trace.report()["amplification"].get("unwritten_bytes").is_none());
}

#[test]
fn the_rest_of_a_large_page_is_no_readahead() {
    for (page_bytes, ahead, unused) in [(None, 44, 40), (Some(16 * KIB), 32, 16)] {
        let mut scene = Scene::new();
        let file = scene.file("/d/f");
        scene.read(file, 4 * KIB, 100).takes(2 * MS).fill(file, 0, 48 * KIB).takes(MS);
        scene.last().set_page_bytes(page_bytes);
        let trace = scene.at(10 * MS).read(file, 20 * KIB, 100).end();
        let expected = json!({ "bytes": ahead * KIB, "unused_bytes": unused * KIB });
        assert_eq!(trace.report()["files"][0]["readahead"], expected);
    }
}
