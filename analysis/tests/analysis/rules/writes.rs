//! `small-writes`, `sync-per-write`, `read-modify-write` and `rename-without-sync`.

use crate::scene::{KIB, MIB, MS, Scene, Trace, assert_finds, assert_no_findings, at_risk, wasted};
use iotracer_trace::{Field, Op};
use serde_json::json;

/// So many writes of one size, each `gap` bytes after the one before, and then some large ones.
fn appends(writes: u64, size: u64, gap: u64, large: u64) -> Trace {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    (0..writes).for_each(|n| _ = scene.write(file, n * (size + gap), size));
    (0..large).for_each(|n| _ = scene.write(file, n * MIB, MIB));
    scene.end()
}

#[test]
fn small_writes_needs_200_that_continue_another_and_half_of_all() {
    // The first continues none.
    let evidence = json!({ "small_writes": 200, "all_writes": 400, "bytes": 200 * 1023 });
    assert_finds(&appends(201, 1023, 0, 199), "small-writes /d/f", evidence, wasted(200 * MS));

    assert_no_findings(&appends(200, 1023, 0, 0));
    assert_no_findings(&appends(201, 1024, 0, 0));
    assert_no_findings(&appends(201, 1023, 1, 0));
    assert_no_findings(&appends(201, 1023, 0, 200));
}

#[test]
fn small_writes_cannot_be_joined_across_a_sync_or_another_handle() {
    let findings = |after_each: fn(&mut Scene, u64, u64)| {
        let mut scene = Scene::new();
        let file = scene.file("/d/f");
        (0..300).for_each(|n| after_each(scene.write(file, n * 10, 10), file, n));
        scene.end().findings()
    };
    assert_eq!(findings(|_, _, _| {}), ["small-writes /d/f"]);
    assert_eq!(findings(|s, _, n| _ = s.with(Field::Handle, n % 2)), [""; 0]);
    assert_eq!(findings(|s, file, _| _ = s.call(Op::Fsync, file)), ["sync-per-write /d/f"]);
    assert_eq!(findings(|s, _, _| _ = s.flags("O_DSYNC")), ["sync-per-write /d/f"]);
}

/// So many syncs of 2 ms that each cover writes of these sizes, and then some of 1 MiB each.
fn commits(syncs: u64, sizes: &[u64], large: u64) -> Trace {
    let mut scene = Scene::new();
    let file = scene.file("/d/db");
    for sizes in (0..syncs).map(|_| sizes).chain((0..large).map(|_| &[MIB][..])) {
        sizes.iter().for_each(|&size| _ = scene.write(file, 0, size));
        scene.call(Op::Fdatasync, file).takes(2 * MS);
    }
    scene.end()
}

#[test]
fn sync_per_write_needs_20_syncs_of_one_or_two_writes_and_half_of_all() {
    for sizes in [&[64 * KIB][..], &[32 * KIB; 2]] {
        let evidence = json!({ "small_syncs": 20, "all_syncs": 40, "time_in_syncs_ns": 40 * MS });
        // One sync would remain.
        assert_finds(&commits(20, sizes, 20), "sync-per-write /d/db", evidence, wasted(38 * MS));
    }

    assert_no_findings(&commits(19, &[64 * KIB], 0));
    assert_no_findings(&commits(20, &[64 * KIB + 1], 0));
    assert_no_findings(&commits(20, &[KIB; 3], 0));
    assert_eq!(commits(20, &[KIB], 21).findings(), ["sync-bound /d/db"]);
}

#[test]
fn sync_per_write_is_one_finding_for_a_database_and_its_journal() {
    for suffix in ["-journal", "-wal", ".journal", ".wal"] {
        let mut scene = Scene::new();
        let files = ["", suffix].map(|suffix| scene.file(&format!("/d/db{suffix}")));
        for file in files.repeat(20) {
            scene.write(file, 0, KIB).call(Op::Fsync, file);
        }
        let evidence = json!({
            "small_syncs": 20, "all_syncs": 20, "related_syncs": 20, "time_in_syncs_ns": 40 * MS,
        });
        assert_finds(&scene.end(), "sync-per-write /d/db", evidence, wasted(38 * MS));
    }
}

/// So many scattered calls, of which the first `reads` each read a page from the device for 1 ms.
fn partial_pages(op: Op, calls: u64, reads: u64) -> Trace {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    for n in 0..calls {
        scene.call(op, file).range(n * MIB, 2000);
        if n < reads {
            scene.fill(file, n * MIB, 4 * KIB);
        }
    }
    scene.end()
}

#[test]
fn read_modify_write_needs_10_reads_and_one_for_every_10_writes() {
    let evidence = json!({ "writes": 100, "reads_for_them": 10, "read_bytes": 40 * KIB });
    let cost = json!({ "time_ns": 10 * MS, "bytes": 40 * KIB, "data_at_risk": false });
    assert_finds(&partial_pages(Op::Write, 100, 10), "read-modify-write /d/f", evidence, cost);

    assert_no_findings(&partial_pages(Op::Write, 9, 9));
    assert_no_findings(&partial_pages(Op::Write, 110, 10));
    assert_no_findings(&partial_pages(Op::Read, 100, 10));
}

/// `/d/tmp` is opened with `flags`, gets 8 KiB, and after `then` is renamed to `/d/config`.
fn replacement(flags: &str, then: fn(&mut Scene, u64) -> &mut Scene) -> Scene {
    let mut scene = Scene::new();
    let file = scene.file("/d/tmp");
    scene.call(Op::Open, file).flags(flags).write(file, 0, 8 * KIB);
    then(&mut scene, file).rename(file, "/d/config");
    scene
}

#[test]
fn rename_without_sync_needs_a_new_file_with_data_that_is_only_in_memory() {
    const NEW: &str = "O_WRONLY|O_CREAT|CREATED";
    for scene in [
        replacement(NEW, |s, _| s),
        replacement("O_WRONLY|O_TRUNC", |s, _| s),
        replacement(NEW, |s, file| s.write_back(file, 0, 4 * KIB)),
        replacement(NEW, |s, file| s.call(Op::Fsync, file).with(Field::Errno, 5u64)),
        replacement(NEW, |s, file| s.call(Op::SyncFileRange, file)),
    ] {
        let evidence = json!({ "renames": 1, "from": "/d/tmp", "unsynced_bytes": 8 * KIB });
        assert_finds(&scene.end(), "rename-without-sync /d/config", evidence, at_risk(8 * KIB));
    }

    assert_no_findings(&replacement("O_WRONLY|O_CREAT", |s, _| s).end());
    assert_no_findings(&replacement(NEW, |s, file| s.call(Op::Fsync, file)).end());
    assert_no_findings(&replacement(NEW, |s, _| s.flags("O_DSYNC")).end());
    assert_no_findings(&replacement(NEW, |s, file| s.write_back(file, 0, 8 * KIB)).end());
    assert_no_findings(&replacement(NEW, |s, _| s).with(Field::Errno, 18u64).end());
}
