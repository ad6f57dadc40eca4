//! `stale-offset`, `repeated-sequence` and `wasted-readahead`.

use crate::scene::{KIB, MIB, MS, Scene, Trace, assert_finds, assert_no_findings, at_risk, wasted};
use iotracer_trace::{Field, FileKind, Op};
use serde_json::json;

/// 26 bytes of `/d/log` are read, and it is deleted. A new file at `path` gets 80 bytes, and from
/// 3 ms on process 200 reads it at these offsets.
fn recreated(path: &str, offsets: &[u64]) -> Trace {
    let mut scene = Scene::new();
    let (old, new) = (scene.file("/d/log"), scene.file(path));
    scene.read(old, 0, 26).call(Op::Unlink, old).write(new, 0, 80).process(200);
    offsets.iter().for_each(|&offset| _ = scene.read(new, offset, 10));
    scene.end()
}

#[test]
fn stale_offset_needs_a_first_read_where_reading_of_the_old_file_ended() {
    let evidence =
        json!({ "pid": 200, "offset": 26, "at_ns": 3 * MS, "files": 1, "skipped_bytes": 26 });
    assert_finds(&recreated("/d/log", &[26, 36]), "stale-offset /d/log", evidence, at_risk(26));

    assert_no_findings(&recreated("/d/other", &[26]));
    assert_no_findings(&recreated("/d/log", &[27]));
    assert_no_findings(&recreated("/d/log", &[16, 26]));
    assert_no_findings(&recreated("/d/log", &[26, 0]));
}

#[test]
fn stale_offset_follows_a_rename_onto_the_path() {
    let replaced = |then: fn(&mut Scene, u64) -> &mut Scene| {
        let mut scene = Scene::new();
        let (old, temporary) = (scene.file("/d/log"), scene.file("/d/tmp"));
        let new = scene.read(old, 0, 26).write(temporary, 0, 80).rename(temporary, "/d/log");
        then(scene.read(new, 26, 54), new).end()
    };
    assert_eq!(replaced(|s, _| s).findings(), ["stale-offset /d/log"]);
    assert_no_findings(&replaced(|s, new| s.call(Op::Fault, new).with(Field::Offset, 0u64)));
}

/// So many rounds of reads at `period` offsets. `then` follows each round.
fn rereads(kind: FileKind, rounds: u64, period: u64, then: fn(&mut Scene, u64, u64)) -> Trace {
    let mut scene = Scene::new();
    let file = scene.name("254:0:9:1", "/d/f", kind);
    for round in 0..rounds {
        (0..period).for_each(|n| _ = scene.read(file, n * 100, 100));
        then(&mut scene, file, round);
    }
    scene.end()
}

#[test]
fn repeated_sequence_needs_20_rounds_of_up_to_16_calls() {
    let plain = |rounds, period| rereads(FileKind::Regular, rounds, period, |_, _, _| {});
    for period in [1, 3, 16] {
        // The first round was needed.
        let (calls, sequence) = (19 * period, vec!["read"; period as usize].join(", "));
        let evidence =
            json!({ "pid": 100, "sequence": sequence, "rounds": 20, "needless_calls": calls });
        assert_finds(&plain(20, period), "repeated-sequence /d/f", evidence, wasted(calls * MS));
        assert_no_findings(&plain(19, period));
    }
    assert_no_findings(&plain(20, 17));
}

#[test]
fn repeated_sequence_needs_one_process_and_a_file_that_does_not_change() {
    let thirty = |then| rereads(FileKind::Regular, 30, 1, then);
    let looks = thirty(|s, file, _| _ = s.call(Op::Stat, file));
    assert_eq!(looks.diagnosis()["findings"][0]["evidence"]["sequence"], "read, stat");
    let maps = thirty(|s, file, _| _ = s.call(Op::Fault, file));
    assert_eq!(maps.findings(), ["repeated-sequence /d/f"]);

    assert_no_findings(&thirty(|s, file, _| _ = s.call(Op::Fault, file).flags("WRITE")));
    assert_no_findings(&thirty(|s, file, round| {
        if round == 15 {
            s.process(200).write(file, 0, 1).process(100);
        }
    }));
    assert_no_findings(&thirty(|s, _, round| _ = s.process(200 + round as u32 % 2)));
    // EAGAIN asks for another try.
    assert_no_findings(&thirty(|s, _, _| _ = s.with(Field::Errno, 11u64)));
    assert_no_findings(&rereads(FileKind::Directory, 30, 1, |_, _, _| {}));
}

/// In so many places a call asks for `asked` bytes, and `ahead` more are read from the device.
fn scattered(op: Op, places: u64, asked: u64, ahead: u64) -> (Scene, u64) {
    let mut scene = Scene::new();
    let file = scene.file("/d/f");
    for offset in (0..places).map(|n| n * 4 * MIB) {
        scene.call(op, file).range(offset, asked).fill(file, offset, asked + ahead);
    }
    (scene, file)
}

#[test]
fn wasted_readahead_needs_a_mib_in_8_places_and_half_of_what_was_read() {
    let reads = |places, asked, ahead| scattered(Op::Read, places, asked, ahead).0.end();
    let evidence = json!({ "unused_bytes": MIB, "read_ahead_bytes": MIB, "asked_bytes": MIB });
    let cost = json!({ "bytes": MIB, "data_at_risk": false });
    assert_finds(&reads(8, 128 * KIB, 128 * KIB), "wasted-readahead /d/f", evidence, cost);

    assert_no_findings(&reads(7, 4 * KIB, MIB));
    assert_no_findings(&reads(8, 4 * KIB, 124 * KIB));
    assert_no_findings(&reads(8, 132 * KIB, 128 * KIB));
    assert_no_findings(&scattered(Op::Fault, 8, 4 * KIB, MIB).0.end());
    let (mut scene, file) = scattered(Op::Read, 8, 128 * KIB, 128 * KIB);
    assert_no_findings(&scene.read(file, 192 * KIB, 1).end());
}
