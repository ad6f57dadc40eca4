//! Rules see a habit on a file that is made anew each time, under the name that it had.

use crate::scene::{KIB, MS, Scene, Trace, demo, rows};
use iotracer_trace::{Field, Op};

/// `/d/f` is created, used, closed and deleted so many times.
fn anew(times: u64, mut each: impl FnMut(&mut Scene, u64)) -> Trace {
    let mut scene = Scene::new();
    for _ in 0..times {
        let file = scene.create("/d/f");
        each(&mut scene, file);
        scene.call(Op::Close, file).call(Op::Unlink, file);
    }
    scene.end()
}

#[test]
fn sync_per_write_costs_the_syncs_of_a_database_and_its_journal() {
    let trace = demo();
    let syncs = trace.events(|event, names| {
        event.op == Op::Fdatasync && names.file(event).unwrap().path != b"/data"
    });
    let took: u64 = syncs.iter().map(|sync| sync.get(Field::Duration).unwrap()).sum();
    assert_eq!(trace.findings(), ["sync-per-write /data/shop.db"]);
    let finding = &trace.diagnosis()["findings"][0];
    assert_eq!(finding["evidence"]["time_in_syncs_ns"], took);
    assert!((took * 99 / 100..took).contains(&finding["cost"]["time_ns"].as_u64().unwrap()));
}

#[test]
fn another_files_syncs_are_not_in_the_cost() {
    let mut scene = Scene::new();
    let files = ["/d/a", "/d/a-2"].map(|path| scene.file(path));
    for file in files.repeat(20) {
        scene.write(file, 0, 4 * KIB).call(Op::Fsync, file);
    }
    let diagnosis = scene.end().diagnosis();
    assert_eq!(
        rows(&diagnosis["findings"]).map(|f| &f["cost"]["time_ns"]).collect::<Vec<_>>(),
        [19 * MS; 2]
    );
}

/// `rule` fires after so many `times`, and no rule does after one less.
#[track_caller]
fn assert_needs(times: u64, rule: &str, each: fn(&mut Scene, u64)) {
    assert_eq!(anew(times, each).findings(), [format!("{rule} /d/f")]);
    assert_eq!(anew(times - 1, each).findings(), [""; 0]);
}

#[test]
fn counts_add_up_over_the_files_of_a_path() {
    assert_needs(20, "sync-per-write", |s, file| {
        _ = s.write(file, 0, 8 * KIB).call(Op::Fsync, file);
    });
    assert_needs(20, "small-writes", |s, file| (0..11).for_each(|n| _ = s.write(file, n * 10, 10)));
    assert_needs(5, "reopen-per-write", |s, file| _ = s.write(file, 0, 10));
    assert_needs(3, "redundant-open", |s, file| {
        s.write(file, 0, 8 * KIB);
        for op in [Op::Open, Op::Fsync, Op::Close] {
            s.call(op, file).with(Field::Handle, u64::MAX);
        }
    });
}

#[test]
fn costs_add_up_over_the_files_of_a_path() {
    let rereads = anew(3, |s, file| (0..20).for_each(|_| _ = s.call(Op::Read, file).range(0, 10)));
    assert_eq!(rereads.findings(), ["repeated-sequence /d/f"]);
    assert_eq!(rereads.diagnosis()["findings"][0]["cost"]["time_ns"], 3 * 19 * MS);

    let mut offset = 0;
    let resumes = anew(3, |s, file| {
        s.write(file, 0, 8 * KIB).call(Op::Read, file).range(offset, 100);
        offset += 100;
    });
    assert_eq!(resumes.findings(), ["stale-offset /d/f"]);
    assert_eq!(resumes.diagnosis()["findings"][0]["cost"]["bytes"], 100 + 200);
}

#[test]
fn a_rotated_logs_habit_is_under_the_name_that_it_had() {
    for rotations in [1, 3] {
        let mut scene = Scene::new();
        for _ in 0..rotations {
            let log = scene.file("/log/app.log");
            (0..300).for_each(|n| _ = scene.write(log, n * 80, 80));
            let rotated = scene.rename(log, "/log/app.log.1");
            scene.call(Op::Fsync, rotated);
        }
        let trace = scene.end();
        assert_eq!(trace.findings(), ["small-writes /log/app.log"]);
        assert_eq!(trace.diagnosis()["findings"][0]["evidence"]["all_writes"], 300 * rotations);
    }
}

#[test]
fn the_habit_of_temporary_files_is_under_the_path_that_they_replace() {
    let findings = |times: u64, path: fn(u64) -> String| {
        let mut scene = Scene::new();
        for n in 0..times {
            let file = scene.create(&path(n));
            scene.write(file, 0, 100).call(Op::Fsync, file).call(Op::Close, file);
            scene.rename(file, "/d/state");
        }
        scene.end().findings()
    };
    assert_eq!(findings(20, |n| format!("/d/tmp{n}")), ["sync-per-write /d/state"]);
    assert_eq!(findings(20, |_| "/d/tmp".into()), ["sync-per-write /d/tmp"]);
    assert_eq!(findings(19, |_| "/d/tmp".into()), [""; 0]);
}
