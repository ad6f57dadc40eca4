//! `hung-io`.

use crate::scene::{MS, SECOND, Scene, assert_finds, assert_no_findings, wasted};
use iotracer_trace::Op;
use serde_json::json;

#[test]
fn a_pending_call_must_be_a_second_old() {
    let aged = |age_ns| {
        let mut scene = Scene::new();
        let file = scene.file("/d/f");
        scene.at(7 * MS).call(Op::Fsync, file).never_ends().at(7 * MS + age_ns).end()
    };
    let evidence = json!({
        "pending_ns": SECOND, "pid": 100, "at_ns": 7 * MS,
        "unfinished_calls": 1, "unfinished_bios": 0, "ended_late": 0,
    });
    assert_finds(&aged(SECOND), "hung-io /d/f", evidence, wasted(SECOND));
    assert_no_findings(&aged(SECOND - 1));
}

#[test]
fn a_call_that_ended_must_have_stalled_for_five_seconds() {
    let twice = |duration_ns| {
        let mut scene = Scene::new();
        let file = scene.file("/d/f");
        scene
            .call(Op::Fsync, file)
            .takes(duration_ns)
            .call(Op::Fsync, file)
            .takes(duration_ns)
            .end()
    };
    let evidence = json!({
        "duration_ns": 5 * SECOND, "pid": 100, "at_ns": 0,
        "unfinished_calls": 0, "unfinished_bios": 0, "ended_late": 2,
    });
    assert_finds(&twice(5 * SECOND), "hung-io /d/f", evidence, wasted(5 * SECOND));
    assert_no_findings(&twice(5 * SECOND - 1));
}
