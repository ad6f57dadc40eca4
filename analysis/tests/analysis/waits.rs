//! What `explain`, `report` and `diagnose` make of waits and stacks.

use crate::scene::*;
use iotracer_analysis::{Grouping, Question};
use iotracer_trace::{Cause, Field, Op};
use serde_json::json;
use std::time::Duration;

/// A sync of 500 ms, which a backup holds up, and two quick writes.
fn slow_commit() -> Trace {
    let scene = &mut Scene::new();
    let file = scene.file("/db/wal");
    scene.write(file, 0, 100).on_cpu(MS).made_by("main;log;write", "db.c:7");
    scene
        .call(Op::Fdatasync, file)
        .takes(500 * MS)
        .on_cpu(10 * MS)
        .made_by("main;commit;fdatasync", "db.c:9");
    scene.bio(Op::Write, Cause::Sync, 4096).in_call(0).with(Field::Duration, 80 * MS);
    scene.wait("device", 2 * MS, 78 * MS);
    scene.wait("journal", 88 * MS, 412 * MS).blame(812, "tar", "/data/backup.tar", 96 * MIB);
    scene.bio(Op::Write, Cause::Journal, 8192).in_call(400 * MS).with(Field::Duration, 50 * MS);
    scene
        .at(SECOND)
        .write(file, 100, 100)
        .takes(2 * MS)
        .on_cpu(2 * MS)
        .made_by("[cut];write", "db.c:7");
    scene.end()
}

fn asking(change: impl FnOnce(&mut Question)) -> Question {
    let mut question = Question::default();
    change(&mut question);
    question
}

#[test]
fn a_slow_call_is_told_in_a_sentence_and_a_timeline() {
    let (json, text) = slow_commit().explain(&Question::default()).unwrap();
    let call = &json["calls"][0];
    assert_eq!(
        call["summary"],
        "waited 412 ms for the journal, while tar (pid 812) wrote 96 MiB of /data/backup.tar"
    );
    assert_eq!(call["waits"], json!({ "journal": 412 * MS, "device": 78 * MS }));
    assert_eq!(call["blocker"], json!({ "pid": 812, "comm": "tar", "path": "/data/backup.tar" }));
    assert_eq!((&call["cpu_ns"], &call["duration_ns"]), (&json!(10 * MS), &json!(500 * MS)));
    assert_eq!(json["calls"][1]["summary"], "spent 2.00 ms on the CPU");
    let lines = section(&text, "fdatasync of /db/wal took 500 ms");
    assert_eq!(lines[1], "From fdatasync < commit < main, at db.c:9.");
    assert_eq!(lines[4], "2.00 ms 78.0 ms #####......................... device");
    assert_eq!(lines[5], "88.0 ms 412 ms .....######################### journal");
    assert!(lines[7].starts_with("Remedy: A filesystem has one journal"), "{text}");
}

#[test]
fn frames_without_names_give_way_to_those_with() {
    for (stack, expected) in [
        (
            "main;commit;db+0x3;db+0x2;db+0x1;fsync;libc.so.6+0x5;libc.so.6+0x4",
            "fsync < db+0x1 < ... < commit",
        ),
        ("libc.so.6+0x9;main;db+0x1;fsync", "fsync < db+0x1 < main < libc.so.6+0x9"),
        ("libc.so.6+0x4", "libc.so.6+0x4"),
    ] {
        let scene = &mut Scene::new();
        let file = scene.file("/db/wal");
        scene.call(Op::Fsync, file).takes(MS).made_by(stack, "db.c:9");
        let (json, text) = scene.end().explain(&Question::default()).unwrap();
        assert!(text.contains(&format!("From {expected}, at db.c:9.")), "{text}");
        assert_eq!(json["calls"][0]["stack"], stack);
    }
}

#[test]
fn a_timeline_joins_waits_that_follow_closely_and_not_those_between() {
    let scene = &mut Scene::new();
    let file = scene.file("/db/wal");
    scene.call(Op::Fsync, file).takes(1000 * MS).on_cpu(0);
    for round in 0..250 {
        scene.wait("queue", 4 * round * MS, 3 * MS).blame(812, "tar", "/backup", (round + 1) * MIB);
        scene.wait("runqueue", (4 * round + 3) * MS, MS);
    }
    let (json, _) = scene.end().explain(&Question::default()).unwrap();
    let steps = Vec::from_iter(rows(&json["calls"][0]["timeline"]));
    assert!(
        steps.len() == 1 && steps[0]["kind"] == "queue" && steps[0]["count"] == 250,
        "{steps:?}"
    );
    assert!(json["calls"][0]["summary"].as_str().unwrap().contains("wrote 250 MiB"), "{json}");
}

#[test]
fn calls_are_chosen_by_id_duration_and_number() {
    let ids = |question| {
        let (json, _) = slow_commit().explain(&question).unwrap();
        Vec::from_iter(rows(&json["calls"]).map(|call| call["id"].as_u64().unwrap()))
    };
    assert_eq!(ids(Question::default()), [3, 8, 2]);
    assert_eq!(ids(asking(|it| it.limit = 2)), [3, 8]);
    assert_eq!(ids(asking(|it| it.slower = Duration::from_millis(3))), [3]);
    assert_eq!(ids(asking(|it| it.id = Some(2))), [2]);
    assert!(ids(asking(|it| it.limit = 0)).is_empty());
    let of_a_bio = slow_commit().explain(&asking(|it| it.id = Some(4))).unwrap_err();
    assert!(of_a_bio.to_string().ends_with("whose id is 4"));
    let of_a_log = Trace::of(b"0.5;R;0;1;VFS;db;7\n").explain(&Question::default()).unwrap_err();
    assert!(of_a_log.to_string().contains("has no durations"));
}

#[test]
fn nobody_is_named_for_a_small_part_of_a_call() {
    let scene = &mut Scene::new();
    let file = scene.file("/f");
    scene
        .read(file, 0, 1)
        .takes(100 * MS)
        .on_cpu(0)
        .wait("device", 0, 10 * MS)
        .blame(9, "cat", "/g", MIB);
    scene.wait("device", 10 * MS, 90 * MS);
    let (json, _) = scene.end().explain(&Question::default()).unwrap();
    assert_eq!(json["calls"][0]["summary"], "waited 100 ms for the device");
    assert!(json["calls"][0]["blocker"].is_null());
}

#[test]
fn without_waits_the_bios_explain_what_they_can() {
    let (json, text) = demo().explain(&Question::default()).unwrap();
    let (call, slowest) = (&json["calls"][0], &demo().report()["slowest"][0]);
    assert_eq!((&call["id"], &call["waits"]["device"]), (&slowest["id"], &slowest["device_ns"]));
    assert!(call["cpu_ns"].is_null() && text.contains("--waits"));
    assert!(demo().text().contains("--waits") && !slow_commit().text().contains("--waits"));
}

#[test]
fn the_time_above_the_block_layer_is_split_by_kind() {
    let (report, text) = (slow_commit().report(), slow_commit().text());
    let row = rows(&report["latency"]).find(|row| row["op"] == "fdatasync").unwrap();
    assert_eq!(
        (&row["above_ns"], &row["above_waits"]),
        (&json!(370 * MS), &json!({ "journal": 362 * MS }))
    );
    let above = section(&text, "The time above");
    assert_eq!([&above[0], &above[2]], ["above CPU journal", "VFS fdatasync 74% 2% 72%"]);
    assert_eq!(
        section(&text, "Waits, and who")[1],
        "journal 1 412 ms 412 ms tar (pid 812) on /data/backup.tar"
    );
    assert_eq!(report["events"], 7);
}

#[test]
fn stacks_are_weighed_and_the_cut_ones_counted() {
    let report = slow_commit().report();
    let expected = json!({
        "stack": "main;commit;fdatasync", "source": "db.c:9", "calls": 1, "bytes": 0,
        "device_bytes": 12288, "time_ns": 500 * MS, "waits": { "journal": 412 * MS, "device": 78 * MS },
    });
    assert_eq!(report["stacks"][0], expected);
    assert!(report["caveats"][0].as_str().unwrap().starts_with("Cut: 1 of 3 stacks"));
    let text = slow_commit().text_by(Grouping::Stack, 10);
    assert_eq!(
        section(&text, "  calls 1, time 500 ms (82% journal)"),
        ["at db.c:9", "fdatasync", "commit", "main"]
    );
}

#[test]
fn each_rule_needs_100_ms_and_a_fifth_of_the_time() {
    type Cause = fn(&mut Scene) -> &mut Scene;
    let (nobody, tar, limit): (Cause, Cause, Cause) =
        (|it| it, |it| it.blame(9, "tar", "/t", MIB), |it| it.limited());
    let findings = |kind, cause: Cause, waited_ms: u64, took_ms: u64| {
        let scene = &mut Scene::new();
        let file = scene.file("/f");
        cause(scene.read(file, 0, 1).takes(took_ms * MS).on_cpu((took_ms - waited_ms) * MS).wait(
            kind,
            0,
            waited_ms * MS,
        ));
        scene.end().findings()
    };
    for (rule, kind, cause) in [
        ("noisy-neighbour", "queue", tar),
        ("lock-contention", "inode-lock", nobody),
        ("dirty-throttling", "dirty", tar),
        ("cgroup-throttling", "throttle", nobody),
        ("cgroup-throttling", "runqueue", limit),
        ("cpu-starvation", "runqueue", nobody),
    ] {
        assert_eq!(findings(kind, cause, 100, 500), [format!("{rule} /f")]);
        assert!(
            findings(kind, cause, 99, 100).is_empty() && findings(kind, cause, 100, 501).is_empty()
        );
    }
    assert!(findings("device", nobody, 500, 500).is_empty());
}

#[test]
fn a_finding_names_its_line() {
    let finding = &slow_commit().diagnosis()["findings"][0];
    assert_eq!([&finding["rule"], &finding["source"]], ["noisy-neighbour", "db.c:9"]);
    assert_eq!(finding["evidence"]["blocker_path"], "/data/backup.tar");
    assert!(slow_commit().diagnosis_text().contains("From: fdatasync < commit < main, at db.c:9."));
    assert!(slow_commit().page().contains("<dd>fdatasync &lt; commit &lt; main, at db.c:9"));
}
