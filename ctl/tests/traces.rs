//! The commands that read traces, on the sample of each version of the format.

use serde_json::Value;
use std::{
    fs,
    io::Write,
    process::{Command, Output, Stdio},
};

/// What `make demo` records: SQLite makes a table and commits 200 rows, one at a time.
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../trace/tests/samples/version-1.trace");

fn run(arguments: &[&str], input: &[u8]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_iotracectl"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It may refuse the input before it has read all of it.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

fn text(arguments: &[&str], input: &[u8]) -> String {
    let output = run(arguments, input);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(arguments: &[&str], input: &[u8]) -> Value {
    serde_json::from_str(&text(arguments, input)).unwrap()
}

fn events() -> Vec<Value> {
    let lines = text(&["export", "--format", "jsonl", SAMPLE], b"");
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn assert_refused(arguments: &[&str], input: &[u8], status: i32, words: &str) {
    let output = run(arguments, input);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && said.contains(words), "{arguments:?}: {said}");
}

#[test]
fn version_1_opens_whole() {
    let (events, report) = (events(), json(&["report", "--json", SAMPLE], b""));
    assert_eq!(
        (&report["caveats"], &report["events"]),
        (&Value::Array(vec![]), &(events.len() - 1).into())
    );
    let count =
        |op: &str, path: &str| events.iter().filter(|e| e["op"] == op && e["path"] == path).count();
    assert_eq!(
        [count("unlink", "/data/shop.db-journal"), count("fdatasync", "/data/shop.db")],
        [201; 2]
    );
    assert_eq!(
        [&events[0]["op"], &events[0]["host"], &events[0]["backend"]],
        ["start", "guest", "module"]
    );
}

#[test]
fn the_report_adds_up_to_the_events() {
    let (events, report) = (events(), json(&["report", "--json", SAMPLE], b""));
    let sum = |rows: &Value, get: &dyn Fn(&Value) -> &Value| -> u64 {
        rows.as_array().unwrap().iter().map(|row| get(row).as_u64().unwrap()).sum()
    };
    let written = |is_wanted: &dyn Fn(&Value) -> bool| -> u64 {
        events
            .iter()
            .filter(|e| e["op"] == "write" && is_wanted(e))
            .map(|e| e["size"].as_u64().unwrap())
            .sum()
    };
    for (key, level) in [("vfs", "VFS"), ("blk", "BLK")] {
        let expected = written(&|event| event["level"] == level && event["path"].is_string());
        for rows in ["files", "processes", "threads"] {
            assert_eq!(
                sum(&report[rows], &|row| &row[key]["write_bytes"]),
                expected,
                "{rows} {key}"
            );
        }
    }
    assert_eq!(
        report["devices"]["vda"]["journal"]["write_bytes"],
        written(&|e| e["cause"] == "journal")
    );

    let is_sync = |event: &&Value| event["op"] == "fdatasync";
    let mut durations: Vec<_> =
        events.iter().filter(is_sync).map(|e| e["duration_ns"].as_u64().unwrap()).collect();
    durations.sort_unstable();
    let row = report["latency"].as_array().unwrap().iter().find(is_sync).unwrap();
    let [p50, most, above, queue, device] =
        ["p50_ns", "max_ns", "above_ns", "queue_ns", "device_ns"]
            .map(|key| row[key].as_u64().unwrap());
    assert!(p50.abs_diff(durations[(durations.len() - 1) / 2]) <= p50 / 100);
    assert_eq!((Some(&most), above + queue + device), (durations.last(), durations.iter().sum()));
}

#[test]
fn text_fits_in_100_columns() {
    for arguments in [&["report"][..], &["report", "--by", "thread"], &["diagnose"]] {
        let said = text(&[arguments, &[SAMPLE]].concat(), b"");
        assert!(
            said.lines().count() > 5 && said.lines().all(|line| line.chars().count() <= 100),
            "{said}"
        );
    }
}

#[test]
fn time_and_path_select() {
    let count = |more: &[&str]| {
        json(&[&["report", "--json", SAMPLE], more].concat(), b"")["events"].as_u64().unwrap()
    };
    let [before, after] = ["--to", "--from"].map(|side| count(&[side, "1s"]));
    assert!(before > 0 && after > 0 && before + after == count(&[]));
    let files = &json(&["report", "--json", SAMPLE, "--path", "/data/shop.db"], b"")["files"];
    assert_eq!(
        (files.as_array().unwrap().len(), files[0]["path"].as_str()),
        (1, Some("/data/shop.db"))
    );
    assert_refused(&["report", SAMPLE, "--from", "2", "--to", "1"], b"", 2, "before");
}

#[test]
fn damage_is_told_and_other_files_are_refused() {
    let mut sample = fs::read(SAMPLE).unwrap();
    let half = &sample[..sample.len() / 2];
    let report = json(&["report", "--json", "-"], half);
    assert!(
        report["events"].as_u64() > Some(1000) && report["caveats"].to_string().contains("cut off")
    );
    assert!(text(&["diagnose", "-"], half).contains("cut off"));
    assert!(
        String::from_utf8_lossy(&run(&["export", "--format", "csv", "-"], half).stderr)
            .contains("cut off")
    );

    assert_refused(&["report", "-"], b"\x7fELF\x02\x01\x01\0\0\0", 1, "not an iotracer trace");
    assert_refused(&["report", "-"], b"\x89IOTRACE\n\x1a\n\x01\0\0\0", 1, "line endings");
    sample[12] = 9;
    assert_refused(&["report", "-"], &sample, 1, "version 9");
}

#[test]
fn a_failed_export_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("out").into_os_string().into_string().unwrap();
    fs::copy(SAMPLE, &output).unwrap();
    assert_refused(
        &["export", "--format", "csv", "-o", &output, "-"],
        b"0.1;R;0;1;VFS;a;1\n0.2;X",
        1,
        "line 2",
    );
    assert_refused(
        &["export", "--format", "csv", "-o", &output, &output],
        b"",
        1,
        "overwrite the input",
    );
    assert_eq!(fs::read(&output).unwrap(), fs::read(SAMPLE).unwrap());
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn a_log_works_as_far_as_it_can() {
    let log: String =
        (0..300).map(|index| format!("{index}.0;W;{};10;VFS;=<b>;7\n", index * 10)).collect();
    let verdict = json(&["diagnose", "--json", "-"], log.as_bytes());
    assert_eq!(verdict["findings"][0]["rule"], "small-writes");
    assert!(verdict["caveats"][0].as_str().unwrap().contains("seven-field log"));
    assert!(text(&["export", "--format", "csv", "-"], log.as_bytes()).contains(",\\075<b>,"));
    assert_eq!(text(&["export", "--format", "fio", "-"], log.as_bytes()).lines().count(), 304);
    let page = text(&["report", "--html", "-", "-"], log.as_bytes());
    assert!(page.contains("=&lt;b&gt;") && !page.contains("<b>"));
}

#[test]
fn a_budget_decides_the_status_whatever_the_output_is() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("diff.html");
    for output in [&[][..], &["--json"], &["--html", page.to_str().unwrap()]] {
        let status = |budget| {
            let arguments = [&["diff", SAMPLE, SAMPLE, "--budget", budget], output].concat();
            run(&arguments, b"").status.code()
        };
        assert_eq!(["syncs=+0%", "syncs=-1%"].map(status), [Some(0), Some(3)], "{output:?}");
    }
    assert_eq!(text(&["diff", SAMPLE, "-"], &fs::read(SAMPLE).unwrap()), "No change.\n");
    assert_refused(&["diff", SAMPLE, SAMPLE, "--budget", "sink=+1%"], b"", 2, "no metric sink");
    assert_refused(&["diff", "-", "-"], b"", 2, "only one of OLD and NEW");
    assert_refused(&["diff", SAMPLE, SAMPLE, "--html", SAMPLE], b"", 1, "overwrite the input");
}

#[test]
fn whatever_takes_a_path_takes_the_other_filters() {
    let commands: [&[_]; 6] = [
        &["report"],
        &["diagnose"],
        &["explain"],
        &["durability"],
        &["diff", SAMPLE],
        &["export", "--format", "csv"],
    ];
    for command in commands {
        let with = |options: &[&'static str]| [command, &[SAMPLE], options].concat();
        let narrow = with(&["--comm", "sqlite3", "--glob", "shop.*", "--exclude", "*-journal"]);
        assert!(!text(&narrow, b"").contains("-journal"), "{command:?}");
        assert_refused(&with(&["--pid", "1"]), b"", 1, "nothing matches --pid 1");
        assert_refused(&with(&["--glob", "*.sst"]), b"", 1, "nothing matches --glob *.sst");
    }
}
