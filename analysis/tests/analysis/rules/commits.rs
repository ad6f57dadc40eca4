//! `periodic-stall` and `sync-bound`.

use crate::scene::{KIB, MIB, MS, Scene, assert_finds, assert_no_findings, wasted};
use iotracer_trace::Op;
use serde_json::json;

/// Five rounds of so many commits to a log, each followed by a copy of ten pages elsewhere.
fn rounds(commits: u64, log: &str, syncs_copy: bool) -> Scene {
    let mut scene = Scene::new();
    let [log, database] = [log, "/db"].map(|path| scene.file(path));
    for _ in 0..5 {
        (0..commits).for_each(|at| _ = scene.pause(10 * MS).write(log, at * 8 * KIB, 8 * KIB));
        (0..10).for_each(|at| _ = scene.write(database, at * MIB, 8 * KIB));
        if syncs_copy {
            scene.call(Op::Fsync, database).takes(30 * MS);
        }
    }
    scene
}

#[test]
fn a_checkpoint_that_keeps_interrupting_a_log() {
    let evidence = json!({
        "stalls": 4,
        "period_ns": 370 * MS,
        "longest_ns": 40 * MS,
        "written_bytes": 320 * KIB,
        "written_to": "/db",
    });
    assert_finds(
        &rounds(30, "/db-wal", true).end(),
        "periodic-stall /db-wal",
        evidence,
        wasted(160 * MS),
    );
}

#[test]
fn taking_turns_a_stray_write_or_a_rollback_journal_is_no_checkpoint() {
    assert_no_findings(&rounds(19, "/db-wal", true).end());
    assert_no_findings(&rounds(30, "/db-wal", false).end());
    assert_no_findings(&rounds(30, "/db-journal", true).end());
}

fn commits(size: u64, pause_ns: u64) -> Scene {
    let mut scene = Scene::new();
    let file = scene.file("/log");
    for at in 0..20 {
        scene.write(file, at * size, size).call(Op::Fsync, file).takes(9 * MS).pause(pause_ns);
    }
    scene
}

#[test]
fn a_thread_that_mostly_waits_for_its_syncs() {
    let evidence = json!({ "syncs": 20, "time_in_syncs_ns": 180 * MS, "active_ns": 200 * MS });
    assert_finds(&commits(MIB, 0).end(), "sync-bound /log", evidence, wasted(90 * MS));
    assert_no_findings(&commits(MIB, 9 * MS).end());
    assert_eq!(commits(4 * KIB, 0).end().findings(), ["sync-per-write /log"]);
}
