//! I/O is under the name that its file had then.

use crate::scene::{KIB, MIB, Scene, Trace, rows};
use iotracer_trace::Op;
use serde_json::{Value, json};

/// Each row's path, and what was written at VFS and at BLK.
fn written(report: &Value) -> Value {
    let row = |f: &Value| json!([f["path"], f["vfs"]["write_bytes"], f["blk"]["write_bytes"]]);
    rows(&report["files"]).map(row).collect()
}

/// Three logs of 1 MiB are written as `app.log`, and written back only after all are rotated.
fn rotation() -> Trace {
    let (mut scene, mut logs) = (Scene::new(), Vec::new());
    for _ in 0..3 {
        let log = scene.create("/log/app.log");
        (0..4).for_each(|piece| _ = scene.write(log, piece * 256 * KIB, 256 * KIB));
        logs.insert(0, log);
        for (age, log) in logs.iter_mut().enumerate().rev() {
            *log = scene.rename(*log, &format!("/log/app.log.{}", age + 1));
        }
    }
    logs.iter().for_each(|&log| _ = scene.write_back(log, 0, MIB));
    scene.end()
}

#[test]
fn a_rotated_log_keeps_its_name() {
    let trace = rotation();
    let report = trace.report();
    assert_eq!(written(&report), json!([["/log/app.log", 3 * MIB, 3 * MIB]]));
    let row = &report["files"][0];
    assert_eq!((&row["incarnations"], &row["renamed_to"]), (&json!(3), &json!("/log/app.log.1")));
    assert_eq!(row["vfs"]["sequential_writes"], 12);
    let data = crate::page::data(&trace.page());
    assert_eq!(data["files"][data["maps"][0]["file"].as_u64().unwrap() as usize], "/log/app.log");
    let selected = trace.only("/log/app.log").report();
    assert_eq!(written(&selected), written(&report));
    assert_eq!(selected["amplification"]["unwritten_bytes"], 0);
    assert_eq!(written(&rotation().only("/log/app.log.3").report()), json!([]));
}

#[test]
fn what_follows_a_rename_is_under_the_new_name() {
    let mut scene = Scene::new();
    let temporary = scene.create("/d/tmp");
    scene.write(temporary, 0, 64 * KIB);
    let file = scene.rename(temporary, "/d/config");
    scene.write(file, 64 * KIB, 8 * KIB).call(Op::Fsync, file);
    scene.write_back(file, 0, 64 * KIB).in_call(0).write_back(file, 64 * KIB, 8 * KIB).in_call(0);
    // Who wrote this was not seen.
    scene.write_back(file, MIB, 4 * KIB);
    let report = scene.end().report();
    assert_eq!(
        written(&report),
        json!([["/d/tmp", 64 * KIB, 64 * KIB], ["/d/config", 8 * KIB, 12 * KIB]])
    );
    assert_eq!(report["files"][1]["vfs"]["sequential_writes"], 1);
}

#[test]
fn an_overwrite_takes_the_pages_over() {
    let mut scene = Scene::new();
    let old = scene.create("/d/old");
    scene.write(old, 0, 8 * KIB);
    let new = scene.rename(old, "/d/new");
    scene.write(new, 0, 8 * KIB).write_back(new, 0, 8 * KIB);
    let report = scene.end().report();
    assert_eq!(written(&report), json!([["/d/new", 8 * KIB, 8 * KIB], ["/d/old", 8 * KIB, 0]]));
}
