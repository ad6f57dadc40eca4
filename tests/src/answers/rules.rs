//! Each rule of `diagnose` has a program that triggers it and a corrected twin that does not.

use super::answer;
use crate::support::{
    KIB, MIB,
    disk::Device,
    files::{self, directory, file, file_in},
    fio::FIO,
    shell::{Background, sh},
    trace::{Recorder, await_mount},
    trial, trials,
};
use libtest_mimic::Trial;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde_json::Value;
use std::{fs, thread, time::Duration};

/// Works on a file of 16 MiB that is not cached, in the faulty way or the corrected one.
type Program = fn(&str, bool);

const PROGRAMS: [(&str, Program); 9] = [
    ("reopen-per-write", reopen_per_write),
    ("redundant-open", redundant_open),
    ("stale-offset", stale_offset),
    ("repeated-sequence", repeated_sequence),
    ("small-writes", small_writes),
    ("sync-per-write", sync_per_write),
    ("wasted-readahead", wasted_readahead),
    ("read-modify-write", read_modify_write),
    ("rename-without-sync", rename_without_sync),
];

pub(super) fn trials() -> Vec<Trial> {
    let of_rule = |(rule, program)| trial(module_path!(), rule, move || check(rule, program));
    let others = trials![
        background_contention,
        redis_reopens_its_log,
        ordinary_work_has_no_findings,
        uring_rules
    ];
    PROGRAMS.into_iter().map(of_rule).chain(others).collect()
}

fn rules(verdict: &Value) -> Vec<&str> {
    verdict["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["rule"].as_str().unwrap())
        .collect()
}

fn check(rule: &str, program: Program) {
    let [faulty, corrected] = [true, false].map(|is_faulty| {
        let path = file(if rule.contains("read") { 16 * MIB } else { 64 * KIB });
        (answer("diagnose", || program(&path, is_faulty)), path)
    });
    assert_eq!((rules(&faulty.0), rules(&corrected.0)), (vec![rule], vec![]));
    let finding = &faulty.0["findings"][0];
    assert_eq!(finding["path"], faulty.1);
    assert!(
        finding["evidence"].is_object()
            && finding["advice"].is_string()
            && finding["summary"].is_string()
    );
    assert!(finding["cost"]["time_ns"].as_u64().or(finding["cost"]["bytes"].as_u64()) > Some(0));
}

fn reopen_per_write(path: &str, is_faulty: bool) {
    let kept = (!is_faulty).then(|| files::open(path, libc::O_APPEND));
    for _ in 0..20 {
        match &kept {
            Some(file) => files::write(file, 0, 80),
            None => files::write(&files::open(path, libc::O_APPEND), 0, 80),
        }
    }
}

fn redundant_open(path: &str, is_faulty: bool) {
    let file = files::open(path, 0);
    for round in 0..3 {
        files::write(&file, round * 8192, 8192);
        if is_faulty { files::open(path, 0).sync_all() } else { file.sync_all() }.unwrap();
    }
}

fn stale_offset(path: &str, is_faulty: bool) {
    let skipped = if is_faulty { 26 } else { 0 };
    sh!("dd if={path} of=/dev/null bs=26 count=1; rm {path}; seq 30 > {path}
         dd if={path} of=/dev/null iflag=skip_bytes skip={skipped}");
}

fn repeated_sequence(path: &str, is_faulty: bool) {
    for _ in 0..if is_faulty { 30 } else { 1 } {
        fs::metadata(path).unwrap();
        files::read(&files::open(path, 0), 0, 100);
    }
}

fn small_writes(path: &str, is_faulty: bool) {
    let (file, size) = (files::open(path, libc::O_TRUNC), if is_faulty { 64 } else { 32 * KIB });
    (0..64 * KIB / size).for_each(|index| files::write(&file, index * size, size));
}

fn sync_per_write(path: &str, is_faulty: bool) {
    let file = files::open(path, libc::O_TRUNC);
    for index in 0..40 {
        files::write(&file, index * 4096, 4096);
        if is_faulty || index % 20 == 19 {
            file.sync_data().unwrap();
        }
    }
}

fn wasted_readahead(path: &str, is_faulty: bool) {
    let file = files::open(path, 0);
    if !is_faulty {
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM).unwrap();
    }
    // Two reads in a row make the kernel expect more.
    for record in (0..32).rev() {
        (0..2).for_each(|half| {
            assert!(files::read(&file, record * 512 * KIB + half * 16 * KIB, 16 * KIB) > 0);
        });
    }
}

fn read_modify_write(path: &str, is_faulty: bool) {
    let file = files::open(path, 0);
    (0..50).for_each(|record| {
        files::write(&file, record * 64 * KIB, if is_faulty { 2000 } else { 4096 });
    });
}

fn rename_without_sync(path: &str, is_faulty: bool) {
    let file = files::open(&format!("{path}.new"), libc::O_CREAT);
    files::write(&file, 0, 5000);
    if !is_faulty {
        file.sync_all().unwrap();
    }
    fs::rename(format!("{path}.new"), path).unwrap();
}

fn background_contention() {
    await_mount("/mnt");
    let mount = Device::null("mbps=20").format_with("ext4", "-O ^has_journal", "");
    await_mount(&mount.path);
    let (table, shared) = (file_in(&mount.path, "table", MIB), file_in(&mount.path, "new", 0));
    for (target, expected) in
        [(&shared, &["background-contention"][..]), (&file_in("/mnt", "apart", 0), &[])]
    {
        let (table, target) =
            (files::open(&table, libc::O_DIRECT), files::open(target, libc::O_DSYNC));
        let compact = || {
            for _ in 0..2 {
                thread::sleep(Duration::from_millis(700));
                (0..24).for_each(|piece| files::write(&target, piece * MIB / 2, MIB / 2));
            }
        };
        let mut verdict = answer("diagnose", || {
            thread::scope(|scope| {
                let compaction = thread::Builder::new()
                    .name("compaction-1".into())
                    .spawn_scoped(scope, compact)
                    .unwrap();
                for block in (0..).take_while(|_| !compaction.is_finished()) {
                    files::read(&table, block * 7 % 256 * 4096, 4096);
                    thread::sleep(Duration::from_millis(2));
                }
            });
        });
        // On the slow disk the compaction may well mostly wait for its syncs.
        verdict["findings"].as_array_mut().unwrap().retain(|it| it["rule"] != "sync-bound");
        assert_eq!(rules(&verdict), expected);
        assert!(
            expected.is_empty() || verdict["findings"][0]["evidence"]["background"] == "compaction"
        );
    }
}

fn redis_reopens_its_log() {
    let directory = directory();
    let verdict = answer("diagnose", || {
        let _server = Background::start(&format!(
            "cd {directory}; exec redis-server --port 0 --unixsocket s --logfile log --save ''"
        ));
        sh!(
            "cd {directory}; until redis-cli -s s save; do sleep 0.2; done; redis-cli -s s shutdown"
        );
    });
    assert_eq!(rules(&verdict), ["reopen-per-write"]);
    assert_eq!(verdict["findings"][0]["path"], format!("{directory}/log"));
}

fn ordinary_work_has_no_findings() {
    let path = file(16 * MIB);
    let verdict = answer("diagnose", || {
        sh!("cp {path} {path}.copy; dd if={path} of={path}.dd bs=64k conv=fsync; sync
             {FIO} --filename={path}.fio --size=8m --bs=4k --name=w --rw=write --end_fsync=1 --name=r --stonewall --rw=read");
    });
    assert_eq!(rules(&verdict), [""; 0]);
}

fn uring_rules() {
    let batches = "--iodepth_batch_submit=16 --iodepth_batch_complete_min=16";
    let jobs = [
        ("", &["uring-no-batching"][..]),
        // Each worker sleeps in its read, so the next read needs another.
        (&format!("{batches} --force_async=1 --direct=0"), &["uring-worker-storm"]),
        (batches, &[]),
    ];
    let mount = Device::slow().format("ext4");
    let paths = ["single", "forced", "batched"].map(|name| file_in(&mount.path, name, 2 * MIB));
    let recorder = Recorder::start(&format!("--uring {}", paths.join(" ")));
    let arguments = jobs
        .iter()
        .zip(&paths)
        .map(|(job, path)| format!("--name=job --stonewall --filename={path} {}", job.0));
    sh!(
        "{FIO} --ioengine=io_uring --rw=randread --bs=4k --direct=1 --iodepth=32 {}",
        arguments.collect::<Vec<_>>().join(" ")
    );
    let file = recorder.file.clone();
    recorder.stop();
    let verdict: Value = serde_json::from_str(&sh!("iotracectl diagnose --json {file}")).unwrap();
    for ((_, expected), path) in jobs.iter().zip(&paths) {
        let findings = verdict["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["path"] == **path);
        assert_eq!(
            findings.map(|finding| finding["rule"].as_str().unwrap()).collect::<Vec<_>>(),
            *expected
        );
    }
}
