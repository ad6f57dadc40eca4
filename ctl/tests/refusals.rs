//! Commands that cannot do what they are asked, or are not let finish: they say why, and leave
//! nothing behind.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{
    fs,
    io::Write,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Output, Stdio},
};

const TOOL: &str = env!("CARGO_BIN_EXE_iotracectl");
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../trace/tests/samples/version-1.trace");
const READERS: [&[&str]; 5] = [
    &["report"],
    &["report", "--html", "-"],
    &["diagnose", "--json"],
    &["export", "--format", "csv"],
    &["export", "--format", "jsonl"],
];

fn run(command: &[&str], more: &[&str]) -> Output {
    Command::new(TOOL).args(command).args(more).output().unwrap()
}

#[track_caller]
fn assert_refused(output: &Output, words: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0), "{said}");
    assert!(said.contains(words) && said.lines().count() == 1, "{said}");
}

fn listing(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_path_that_matches_nothing_is_an_error() {
    for command in READERS {
        let typo = run(command, &[SAMPLE, "--path", "/data/shop"]);
        assert_refused(&typo, "nothing matches --path /data/shop:");
    }
    let export = |more: &[&str]| {
        let output = run(&["export", "--format", "csv", SAMPLE, "--path", "/data/shop.db"], more);
        assert!(output.status.success());
        (output.stdout, String::from_utf8(output.stderr).unwrap())
    };
    let (right, with_typo) = (export(&[]), export(&["--path", "/typo"]));
    assert!(right.0 == with_typo.0 && right.1.is_empty());
    assert!(with_typo.1.contains("warning: nothing matches --path /typo:"), "{}", with_typo.1);
    assert_eq!(export(&["--to", "1ns"]).1, "");
    assert!(export(&["--from", "1h"]).1.contains("warning: nothing matches --from"));
}

#[test]
fn a_log_is_selected_by_its_own_name() {
    let log = tempfile::NamedTempFile::new().unwrap();
    fs::write(&log, "0.1;R;0;1;VFS;a;1\n").unwrap();
    let name = log.path().to_str().unwrap();
    assert!(run(&["report", name], &["--path", name]).status.success());
    assert_refused(&run(&["report", name], &["--path", "/data/f"]), "nothing matches");
}

#[test]
fn empty_input_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for contents in ["", "\u{feff}\r\n;;;;;;\r\n"] {
        fs::write(&file, contents).unwrap();
        for command in READERS {
            assert_refused(&run(command, &[file.path().to_str().unwrap()]), "is empty");
        }
    }
}

#[test]
fn a_signal_leaves_nothing_behind() {
    let log = "0.1;R;0;1;VFS;a;1\n".repeat(10_000);
    for command in [&["export", "--format", "csv", "-o"][..], &["report", "--html"]] {
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
            let directory = tempfile::tempdir().unwrap();
            let output = directory.path().join("out");
            fs::write(&output, "older").unwrap();
            let mut tool = Command::new("env");
            tool.args(["--default-signal", TOOL]).args(command).arg(&output).arg("-");
            let mut child = tool.stdin(Stdio::piped()).spawn().unwrap();
            // This is more than the pipe holds, so the command is at work when it returns.
            let mut input = child.stdin.take().unwrap();
            input.write_all(log.as_bytes()).unwrap();
            kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(signal as i32));
            assert_eq!(listing(directory.path()), ["out"], "{command:?} {signal}");
            assert_eq!(fs::read(&output).unwrap(), b"older");
        }
    }
}

#[test]
fn an_export_is_made_and_replaced_whole() {
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("out");
    for format in ["csv", "jsonl"] {
        let command = ["export", SAMPLE, "--format", format];
        assert!(run(&command, &["-o", output.to_str().unwrap()]).status.success());
        assert!(fs::read(&output).unwrap() == run(&command, &[]).stdout);
        assert_eq!(listing(directory.path()), ["out"]);
    }
}

#[test]
fn running_out_of_memory_names_the_limit() {
    // Every line is another process's, and each of those has to be remembered.
    let processes = "seq -f '0.1;R;0;1;VFS;a;%.0f' 1 100000000";
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("out").into_os_string().into_string().unwrap();
    for (option, command, limit) in [
        ("-v 65536", &["report"][..], "address space is 64 MiB (ulimit -v"),
        ("-d 8192", &["diagnose"], "data is 8 MiB (ulimit -d"),
        ("-d 8192", &["export", "--format", "csv", "-o", &output], "data is 8 MiB (ulimit -d"),
    ] {
        let script = format!("{processes} 2> /dev/null | (ulimit {option}; exec \"$@\" -)");
        let limited = Command::new("sh").args(["-c", &script, "sh", TOOL]).args(command).output();
        assert_refused(&limited.unwrap(), &format!("out of memory: the limit on {limit}"));
    }
    assert_eq!(listing(directory.path()), [""; 0]);
}
