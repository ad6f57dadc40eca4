//! `failed-lookups`.

use crate::scene::{MS, Scene, Trace, assert_finds, assert_no_findings, wasted};
use iotracer_trace::{Field, FileKind, Op};
use serde_json::json;

/// Ten processes of one program fail so many times with `errno`, and find so many files.
fn searching(failures: u64, errno: u64, successes: u64) -> Trace {
    let mut scene = Scene::new();
    for index in 0..failures {
        let (pid, name) = (1000 + index as u32 % 10, index.saturating_sub(2));
        let file = scene.name("", &format!("/d/{name}.h"), FileKind::Other);
        scene.thread(pid, pid, "cc1").call(Op::Open, file).with(Field::Errno, errno).takes(MS);
    }
    for index in 0..successes {
        let file = scene.file(&format!("/d/found/{index}.h"));
        scene.call(Op::Stat, file);
    }
    scene.end()
}

#[test]
fn failed_lookups_needs_200_and_half_of_a_programs() {
    let evidence = json!({
        "lookups": 400,
        "failed_lookups": 200,
        "of_this_name": 3,
        "time_in_failed_lookups_ns": 200 * MS,
    });
    assert_finds(&searching(200, 2, 200), "failed-lookups /d/0.h", evidence, wasted(200 * MS));

    assert_no_findings(&searching(199, 2, 0));
    assert_no_findings(&searching(200, 2, 201));
    assert_no_findings(&searching(200, 13, 0));
}
