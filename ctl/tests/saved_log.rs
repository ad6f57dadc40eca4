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
    for line in [
        "# lost 500;;;;;;",
        "# lost 500,,,,,,",
        "# lost 500\t\t\t\t\t\t",
        "\"# lost 500\";;;;;;",
        "\"# lost 500\",\"\",\"\"",
        "\"# lost 500\",NA,NA",
        "#;lost;500;;;;",
        " # lost 500 ; ; ;",
        ";;;# lost 500;;;",
    ] {
        assert_eq!(json(format!("{line}\n{LOG}{line}\n"))["lost"], 1000, "{line}");
    }
    let numbered = "n;time;type;address;size;level;comm;pid\n1;# lost 5;;;;;;\n";
    assert_eq!(json(numbered)["lost"], 5);
    assert!(refusal(format!("{LOG}# lost 1,500\n")).contains("line 8: the count must be"));
    assert!(refusal(format!("{LOG}###;R;0;1;VFS;a;1\n")).contains("line 8: time must be"));

    let name_first = json("comm;time;type;address;size;level;pid\n# lost 5;0.1;R;0;1;VFS;1\n");
    assert_eq!([&name_first["events"], &name_first["lost"]], [1, 0]);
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

#[test]
fn a_name_keeps_its_own_spaces() {
    for (line, comm) in
        [("0.1;R;0;1;VFS; a b ;1", " a b "), ("0.1, R, 0, 1, VFS, \" a,b\", 1", " a,b")]
    {
        assert_eq!(json(line)["processes"][0]["comm"], comm);
    }
}

#[test]
fn another_tools_text_is_told_from_a_log() {
    for (text, words) in [
        ("  8,0    3        1     0.000000000   697  Q   W 223490 + 8 [kjournald]\n", "blkparse"),
        ("259,0    0        1     0.000000000   697  Q   R 2048 + 8 [dd]\n", "blkparse"),
        ("fio version 3 iolog\n0 /f add\n1 /f open\n2 /f read 0 4096\n", "fio's I/O log"),
        ("0, 52110, 0, 4096, 0\n1, 40277, 0, 4096, 0\n", "fio's logs"),
        ("execve(\"/bin/ls\", [\"ls\"], 0x7ffc /* 9 vars */) = 0\nbrk(NULL)   = 0x55\n", "strace"),
        ("1698.123456 read(3, \"a\", 1) = 1\n", "strace"),
        ("{\"id\":1,\"level\":\"VFS\"}\n{\"id\":2}\n", "JSON"),
        ("Dear reader,\n", "line 1"),
        ("\x1f\0\0", "not an iotracer trace"),
    ] {
        let message = refusal(text);
        assert!(message.contains(words) && message.contains("INPUT may be a trace"), "{message}");
    }
}

#[test]
fn editors_and_spreadsheets_change_nothing() {
    let header = "time;type;address;size;level;comm;pid";
    let each_line = |change: fn(&str) -> String| LOG.lines().map(change).collect::<String>();
    for variant in [
        format!("\u{feff}{LOG}"),
        LOG.replace('\n', "\r\n"),
        LOG.replace('\n', "\r"),
        LOG.replace('\n', "\n\n;;;;;;\n"),
        LOG.trim_end().into(),
        format!("Trace of table.db\n\n{header}\n{LOG}"),
        format!("{}\n{LOG}", header.to_uppercase()).replace(';', ","),
        LOG.replace(';', "\t"),
        LOG.replace(';', "; "),
        LOG.replace(';', " ; "),
        format!("{header}\n{LOG}").replace(';', ", "),
        each_line(|line| format!("\"{}\"\n", line.replace(';', "\", \""))),
        format!("# note;{header}\n{}", each_line(|line| format!("x;{line}\n"))),
        LOG.replace('.', ","),
        LOG.replace("0.000000100", "1e-07").replace("0.250000000", "2,5E-01"),
        LOG.replace("0000000;", ";"),
        each_line(|line| format!("\"{}\",,\n", line.replace(';', "\",\""))),
        format!("note;{header}\n{}", each_line(|line| format!("x;{line}\n"))),
    ] {
        assert_eq!(json(&variant), json(LOG), "{variant}");
    }
    let utf16 =
        format!("\u{feff}{LOG}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(json(utf16), json(LOG));
}

#[test]
fn a_malformed_line_is_reported_with_its_number() {
    for (input, expected) in [
        (format!("{LOG}nonsense\n"), "line 8: expected 7 fields, found 1"),
        (LOG.replace("W;8192", "X;8192"), "line 4: type must be R or W"),
        (LOG.replace("0.000000000", "soon"), "line 1: time must be"),
        (LOG.replace("65536", "6.5E+04"), "line 5: address must be a whole number"),
        (LOG.replace("65536", "65,536"), "line 5: address must be a whole number"),
        (LOG[..LOG.len() - 20].into(), "line 7: expected 7 fields"),
        ("not a log at all\n".into(), "line 1: expected 7 fields"),
        ("x".repeat(50 << 20), "line 1 is over 4096 bytes"),
    ] {
        let message = refusal(&input);
        assert!(message.contains(expected), "{message}");
    }
    assert!(!refusal(b"\x7fELF\x00\x1b[2J\n").contains('\x1b'));
}
