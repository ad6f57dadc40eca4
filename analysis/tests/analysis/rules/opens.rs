//! `reopen-per-write` and `redundant-open`.

use crate::scene::{KIB, MS, Scene, Trace, assert_finds, assert_no_findings, wasted};
use iotracer_trace::{Field, Op};
use serde_json::json;

/// `/d/log` is opened, used and closed so many times. Each open takes 2 ms.
fn reopened(times: u64, each: fn(&mut Scene, u64) -> &mut Scene) -> Trace {
    let mut scene = Scene::new();
    let file = scene.file("/d/log");
    for _ in 0..times {
        each(scene.call(Op::Open, file).takes(2 * MS), file).call(Op::Close, file);
    }
    scene.end()
}

#[test]
fn reopen_per_write_needs_five_opens_for_one_or_two_small_writes() {
    let evidence = |writes| json!({ "opens": 5, "writes": writes, "time_in_opens_ns": 10 * MS });
    let once = reopened(5, |s, f| s.write(f, 0, 4 * KIB));
    assert_finds(&once, "reopen-per-write /d/log", evidence(5), wasted(10 * MS));
    let twice = reopened(5, |s, f| s.write(f, 0, 1).write(f, 1, 1));
    assert_finds(&twice, "reopen-per-write /d/log", evidence(10), wasted(10 * MS));

    assert_no_findings(&reopened(4, |s, f| s.write(f, 0, 4 * KIB)));
    assert_no_findings(&reopened(5, |s, f| s.write(f, 0, 4 * KIB + 1)));
    assert_no_findings(&reopened(5, |s, f| s.write(f, 0, 1).write(f, 1, 1).write(f, 2, 1)));
    assert_no_findings(&reopened(5, |s, f| s.read(f, 0, 1).write(f, 0, 1)));
    assert_no_findings(&reopened(5, |s, f| s.with(Field::Errno, 13u64).write(f, 0, 1)));
}

#[test]
fn reopen_per_write_excuses_a_new_file_that_is_then_renamed() {
    let made_anew = |after_close: fn(&mut Scene, u64)| {
        let mut scene = Scene::new();
        for _ in 0..5 {
            let file = scene.create("/d/tmp");
            after_close(scene.write(file, 0, 10).call(Op::Fsync, file).call(Op::Close, file), file);
        }
        scene.end()
    };
    let deleted = made_anew(|s, file| _ = s.call(Op::Unlink, file));
    assert_eq!(deleted.findings(), ["reopen-per-write /d/tmp"]);
    assert_no_findings(&made_anew(|s, file| _ = s.rename(file, "/d/state")));
}

/// After `first`, process 100 opens `/d/db` so many times for one call. Each open takes 1 ms.
fn opened_again(first: fn(&mut Scene, u64) -> &mut Scene, times: u64, op: Op) -> Trace {
    let mut scene = Scene::new();
    let file = scene.file("/d/db");
    first(&mut scene, file).process(100);
    for op in [Op::Open, op, Op::Close].repeat(times as usize) {
        scene.call(op, file).with(Field::Handle, 99u64);
    }
    scene.end()
}

#[test]
fn redundant_open_needs_three_opens_to_sync_by_a_process_that_holds_the_file() {
    let holds: fn(&mut Scene, u64) -> &mut Scene = |s, file| s.call(Op::Open, file);
    for sync in [Op::Fsync, Op::Fdatasync] {
        let evidence = json!({ "opens": 3, "syncs": 3, "time_in_opens_ns": 3 * MS });
        assert_finds(
            &opened_again(holds, 3, sync),
            "redundant-open /d/db",
            evidence,
            wasted(3 * MS),
        );
    }

    assert_no_findings(&opened_again(holds, 2, Op::Fsync));
    assert_no_findings(&opened_again(holds, 3, Op::Stat));
    assert_no_findings(&opened_again(|s, f| s.process(200).call(Op::Open, f), 3, Op::Fsync));
    assert_no_findings(&opened_again(|s, f| s.call(Op::Open, f).call(Op::Close, f), 3, Op::Fsync));
}
