//! A figure has only what its files caused, and describes most of it.

use crate::scene::{KIB, MIB, MS, Scene, Trace, cells, demo, rows};
use iotracer_trace::{Cause, DeviceCheck, Field, Op};
use serde_json::{Value, json};

/// A log's syncs cause 4 KiB of journal for each 64 KiB. A database's cause much more, and slowly,
/// and the filesystem initialises its inode tables.
fn logger_and_database() -> Trace {
    let mut scene = Scene::new();
    let (log, database) = (scene.file("/log/app.log"), scene.file("/db/shop.db"));
    for round in 0..16 {
        for (file, journal, time_ns) in [(log, 4 * KIB, MS), (database, 256 * KIB, 50 * MS)] {
            scene.write(file, round * 64 * KIB, 64 * KIB).call(Op::Fsync, file).takes(time_ns);
            scene.write_back(file, round * 64 * KIB, 64 * KIB).in_call(0);
            scene.bio(Op::Write, Cause::Journal, journal).in_call(0).takes(time_ns);
        }
        scene.bio(Op::Write, Cause::Metadata, MIB).takes(90 * MS);
    }
    scene.end()
}

#[test]
fn amplification_has_only_the_journal_that_the_files_caused() {
    let text = logger_and_database().only("/log").text();
    assert_eq!(cells(&text, "write "), ["1", "MiB", "1", "MiB", "1.00", "64", "KiB", "1.06"]);
    assert!(text.contains("20 MiB more of journal and metadata was not caused"), "{text}");
    let all = &logger_and_database().report()["amplification"]["write"];
    assert_eq!([&all["overhead_bytes"], &all["unrelated_bytes"]], [16 * 260 * KIB, 16 * MIB]);
}

#[test]
fn the_bios_of_others_are_not_in_the_files_latency() {
    let report = logger_and_database().only("/log").report();
    let writes = |table: &str| {
        let row = rows(&report[table]).find(|row| row["level"] == "BLK").unwrap();
        json!([row["count"], row["max_ns"]])
    };
    assert_eq!(writes("latency"), json!([32, MS]));
    assert_eq!(writes("unrelated_latency"), json!([32, 90 * MS]));
    assert_eq!(report["slowest_bios"][0]["duration_ns"], MS);
    assert_eq!(report["devices"]["vda"]["caused"]["write_bytes"], 64 * KIB);
}

/// The profile of 100 scattered bios of 4 KiB, and then of these in a row.
fn profile(sizes: &[u64]) -> Value {
    let (mut scene, mut offset) = (Scene::new(), 0);
    let file = scene.file("/db/wal");
    (0..100).for_each(|n| _ = scene.write_back(file, (1000 - n) * MIB, 4 * KIB));
    for &size in sizes {
        scene.write_back(file, offset, size);
        offset += size;
    }
    scene.end().report()["files"][0]["blk"]["profile"].take()
}

#[test]
fn a_profile_describes_most_of_the_bytes() {
    assert_eq!(profile(&[4 * MIB; 10]), "sequential write, 4 MiB");
    let uneven: Vec<_> = (1..=40).map(|n| 2 * MIB + n * 8 * KIB).collect();
    assert_eq!(profile(&uneven), "sequential write, 2 MiB to 4 MiB");
    assert_eq!(profile(&[64 * KIB]), "random write, 4 KiB");
}

#[test]
fn flushes_are_one_figure() {
    let mut scene = Scene::new();
    let file = scene.file("/db/shop.db");
    for _ in 0..10 {
        scene.call(Op::Fsync, file);
        scene
            .bio(Op::Flush, Cause::Sync, 0)
            .in_call(0)
            .flags("REQ_PREFLUSH")
            .with(Field::Count, 1u64);
        scene.bio(Op::Write, Cause::Journal, 4 * KIB).in_call(0).flags("REQ_PREFLUSH|REQ_FUA");
        scene.with(Field::Count, 2u64);
        scene.write_back(file, 0, 4 * KIB).in_call(0).flags("REQ_FUA").with(Field::Count, 1u64);
        // This device has no cache.
        scene
            .bio(Op::Write, Cause::Journal, 4 * KIB)
            .flags("REQ_PREFLUSH")
            .with(Field::Count, 0u64);
    }
    scene.checks = vec![DeviceCheck { device: "vda".into(), flushes: 39, ..<_>::default() }];
    let trace = scene.end();
    let (report, text) = (trace.report(), trace.text());
    assert_eq!([&report["devices"]["vda"]["flushes"], &report["syncs"][0]["flushes"]], [40, 40]);
    assert_eq!(report["device_checks"][0]["flushes"], 39);
    assert_eq!(cells(&text, "vda ").last(), Some(&"40"));
    assert_eq!(cells(&text, "fsync ")[2..4], ["flush", "4.0"]);
    assert!(text.contains("vda itself counted 39") && !text.contains("BLK flush"), "{text}");
}

#[test]
fn without_counts_each_preflush_is_a_flush() {
    let trace = demo();
    let asked = trace.events(|event, names| {
        String::from_utf8_lossy(names.text(event, Field::Flags).unwrap_or_default())
            .contains("REQ_PREFLUSH")
    });
    let report = trace.report();
    assert_eq!(report["devices"]["vda"]["flushes"], asked.len());
    assert_eq!(
        report["syncs"][0]["flushes"],
        asked.iter().filter(|bio| bio.get(Field::Parent).is_some()).count()
    );
}
