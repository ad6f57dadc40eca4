//! `iotracectl report` on saved seven-field logs.

use serde_json::{Value, json};
use std::{
    io::Write,
    process::{Command, Output, Stdio},
};

const LOG: &str = "\
0.000000000;R;0;4096;VFS;db;7
0.000000100;R;800;16384;BLK;db;7
0.250000000;R;4096;4096;VFS;db;7
0.500000000;W;8192;100;VFS;db;7
0.750000000;R;65536;4096;VFS;db;7
1.000000000;W;0;4096;VFS;a\\073b;8
1.000000100;W;832;4096;BLK;kworker/u8:1;9
";

fn report(options: &[&str], input: &[u8]) -> Output {
    let mut child = Command::new(env!("CARGO_BIN_EXE_iotracectl"))
        .args([&["report", "-"], options].concat())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // It may stop reading at an error.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

fn json(input: impl AsRef<[u8]>) -> Value {
    let output = report(&["--json"], input.as_ref());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn refusal(input: impl AsRef<[u8]>) -> String {
    let output = report(&[], input.as_ref());
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn each_level_is_summed() {
    let report = json(LOG);
    assert_eq!((&report["events"], &report["lost"]), (&json!(7), &json!(0)));
    let expected = json!({
        "read_bytes": 12288, "write_bytes": 4196, "reads": 3, "writes": 2,
        "sequential_reads": 2, "sequential_writes": 1, "random_reads": 1, "random_writes": 1,
        "duration_ns": 1_000_000_000, "iops": 5.0, "bytes_per_second": 16484.0,
        "profile": "partly sequential read/write, 4 KiB",
        "sizes": [{"up_to_bytes": 128, "count": 1}, {"up_to_bytes": 4096, "count": 4}],
    });
    assert_eq!(report["files"][0]["vfs"], expected);
    // Sector 832 is where 16 KiB from sector 800 end.
    assert_eq!(report["files"][0]["blk"]["sequential_writes"], 1);
}

#[test]
fn the_profile_has_a_name() {
    let log = |kind: &str, offset: fn(u64) -> u64, size: fn(u64) -> u64| {
        let line = |n| format!("{n};{kind};{};{};VFS;fio;1\n", offset(n), size(n));
        json((0..100).map(line).collect::<String>())["files"][0]["vfs"]["profile"].take()
    };
    assert_eq!(log("R", |n| n * 37 % 100 * 4096, |_| 4096), "random read, 4 KiB");
    assert_eq!(log("W", |n| n << 20, |_| 1 << 20), "sequential write, 1 MiB");
    assert_eq!(log("W", |n| n * (n + 1) / 2, |n| n + 1), "sequential write, mixed sizes");
}

#[test]
fn the_terminal_report_shows_the_same() {
    let text = String::from_utf8(report(&[], LOG.as_bytes()).stdout).unwrap();
    let row = text.lines().rfind(|line| line.contains("VFS read")).unwrap();
    let cells: Vec<_> = row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect();
    assert_eq!(cells, ["VFS read", "3", "12 KiB", "3", "12 KiB/s", "67%", "33%"]);
}

#[test]
fn a_header_alone_is_an_empty_report() {
    assert!(refusal("").contains("standard input is empty"));
    let report = json("time,type,address,size,level,comm,pid\n");
    assert_eq!(
        [&report["events"], &report["lost"], &report["files"]],
        [&json!(0), &json!(0), &json!([])]
    );
}

#[test]
fn losses_in_a_saved_stream_are_reported() {
    assert_eq!(json(format!("# lost 3\n{LOG}# lost 4\n"))["lost"], 7);
}

#[test]
fn the_order_of_the_lines_changes_nothing() {
    for column in 0..7 {
        let mut lines: Vec<_> = LOG.lines().collect();
        lines.sort_by_key(|line| line.split(';').nth(column));
        assert_eq!(json(lines.join("\n")), json(LOG), "{column}");
        lines.reverse();
        assert_eq!(json(lines.join("\n")), json(LOG), "{column}");
    }
    let tied = report(&[], b"2;R;0;1;VFS;a;1\n1;R;1;1;VFS;a;1\n2;R;2;1;VFS;a;1\n");
    assert!(String::from_utf8_lossy(&tied.stderr).contains("not in order of time"));
}

#[test]
fn time_may_begin_anew_after_a_reset() {
    let read = |time: u64, offset: u64| format!("{time};R;{offset};1;VFS;a;1\n");
    let stream = [read(5, 0), read(6, 1), "# reset\n".into(), read(1, 2), read(2, 3)].concat();
    assert_eq!(json(stream)["files"][0]["vfs"]["sequential_reads"], 4);
}
