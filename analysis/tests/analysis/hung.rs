//! Calls and bios that have not ended come first.

use crate::scene::{KIB, MIB, MS, SECOND, Scene, cells, rows};
use iotracer_trace::{Cause, Field, FileKind, Level, Op};
use serde_json::json;

/// After a rename that risks data, a sync with its bio and then a read hang until the end.
fn hung_for(age_ns: u64) -> Scene {
    let mut scene = Scene::new();
    let (temporary, table) = (scene.create("/data/tmp"), scene.file("/data/table"));
    scene.write(temporary, 0, 4 * KIB).takes(84 * MS);
    let file = scene.rename(temporary, "/data/wal");
    scene.event(Level::User, Op::Named).never_ends();
    let start_ns = scene.now_ns;
    scene.call(Op::Fsync, file).never_ends();
    scene.bio(Op::Write, Cause::Journal, 4 * KIB).in_call(MS).never_ends();
    scene.call(Op::Read, table).never_ends();
    scene.now_ns = start_ns + age_ns;
    scene
}

#[test]
fn the_report_leads_with_what_has_not_ended() {
    let trace = hung_for(8 * SECOND).end();
    let report = trace.report();
    let unfinished: Vec<_> = rows(&report["unfinished"])
        .map(|e| json!([e["op"], e["path"], e["pid"], e["pending_ns"]]))
        .collect();
    let expected = [
        json!(["fsync", "/data/wal", 100, 8000 * MS]),
        json!(["write", null, 100, 7999 * MS]),
        json!(["read", "/data/table", 100, 7998 * MS]),
    ];
    assert_eq!(unfinished, expected);
    assert_eq!(report["slowest"][0]["pending_ns"], 8 * SECOND);

    let text = trace.text();
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[2].starts_with("Still running") && lines[4].starts_with("  8.00 s"), "{text}");
    assert_eq!(cells(&text, "VFS fsync")[6..8], [">8.00", "s"]);
    let page = trace.page();
    assert!(page.split("<h2>").nth(1).unwrap().starts_with("Still running"));
}

#[test]
fn hung_io_is_the_first_finding_even_on_a_thinned_trace() {
    let mut scene = hung_for(8 * SECOND);
    let hung = ["hung-io /data/wal", "hung-io /data/table"];
    assert_eq!(scene.end().findings(), [hung[0], hung[1], "rename-without-sync /data/wal"]);
    let evidence = &scene.end().diagnosis()["findings"][0]["evidence"];
    assert_eq!([&evidence["pending_ns"], &evidence["unfinished_bios"]], [8 * SECOND, 1]);
    scene.header.sample = Some(8);
    assert_eq!(scene.end().findings(), hung);
}

#[test]
fn what_was_merely_in_flight_is_listed_but_no_finding() {
    let trace = hung_for(900 * MS).end();
    assert_eq!(rows(&trace.report()["unfinished"]).count(), 3);
    assert_eq!(trace.findings(), ["rename-without-sync /data/wal"]);
}

#[test]
fn a_bio_without_a_call_hangs_on_its_device_and_a_fifo_does_not_hang() {
    let mut scene = Scene::new();
    let fifo = scene.name("254:0:9:1", "/data/fifo", FileKind::Other);
    scene.call(Op::Read, fifo).never_ends().bio(Op::Write, Cause::Journal, 4 * KIB).never_ends();
    scene.now_ns += 2 * SECOND;
    assert_eq!(scene.end().findings(), ["hung-io /dev/vda"]);
}

#[test]
fn a_call_that_stood_still_is_found_but_not_one_that_was_busy() {
    let findings = |seconds: u64, bios: u64| {
        let mut scene = Scene::new();
        let file = scene.file("/data/f");
        scene.call(Op::Fsync, file).takes(seconds * SECOND);
        for n in 0..bios {
            scene.write_back(file, n * MIB, MIB).in_call(n * SECOND).with(Field::Duration, SECOND);
        }
        scene.end().findings()
    };
    assert_eq!([findings(8, 0), findings(8, 2)], [["hung-io /data/f"]; 2]);
    assert_eq!([findings(8, 8), findings(4, 0)], [[""; 0]; 2]);
}
