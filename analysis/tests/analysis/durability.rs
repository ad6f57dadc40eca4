//! What a power cut could have lost.

use crate::scene::{KIB, MS, SECOND, Scene, rows};
use iotracer_analysis::Durability;
use iotracer_trace::{Cause, Field, FileKind, Level, Op, Operation};
use serde_json::Value;
use std::time::Duration;

const EIO: u64 = 5;

fn answer_at(scene: &Scene, at_ns: Option<u64>) -> Value {
    let durability = Durability::from_input(scene.end().input(), at_ns.map(Duration::from_nanos));
    serde_json::to_value(durability.unwrap()).unwrap()
}

/// Each path with its bytes at risk, and a `?` if its name is.
fn risks(scene: &Scene, at_ns: Option<u64>) -> Vec<String> {
    let describe = |row: &Value| {
        let name = if row["name_at_risk"] == true { "?" } else { "" };
        format!("{}{name} {}", row["path"].as_str().unwrap(), row["at_risk_bytes"])
    };
    let mut risks: Vec<_> = rows(&answer_at(scene, at_ns)["files"]).map(describe).collect();
    risks.sort();
    risks
}

/// Those of a recording that goes on for a while.
fn findings(scene: &mut Scene) -> Vec<String> {
    let describe =
        |it: &Value| format!("{} {}", it["rule"].as_str().unwrap(), it["path"].as_str().unwrap());
    rows(&answer_at(scene.pause(SECOND), None)["findings"]).map(describe).collect()
}

fn caveats(scene: &Scene) -> String {
    answer_at(scene, None)["caveats"].to_string()
}

fn sync_directory<'a>(scene: &'a mut Scene, path: &str) -> &'a mut Scene {
    let directory = scene.name(&format!("254:0:{path}"), path, FileKind::Directory);
    scene.call(Op::Fsync, directory)
}

#[test]
fn bytes_are_at_risk_once_each_until_a_sync_has_ended() {
    let scene = &mut Scene::new();
    let file = scene.file("/d/f");
    scene.write(file, 0, 100).write(file, 50, 100).write(file, 1000, 1);
    scene.call(Op::Fdatasync, file).takes(10 * MS).write(file, 0, 7);
    let at = |time_ns| risks(scene, Some(time_ns));
    assert_eq!(
        [at(MS / 2), at(12 * MS), at(13 * MS - 1)],
        [["/d/f 100"], ["/d/f 151"], ["/d/f 151"]]
    );
    assert_eq!(risks(scene, None), ["/d/f 7"]);
    assert_eq!(answer_at(scene, None)["files"][0]["longest_exposure_ns"], 13 * MS);
    assert!(answer_at(scene, Some(SECOND))["caveats"].to_string().contains("ends before --at"));
}

#[test]
fn a_sync_covers_only_the_writes_that_had_ended_when_it_began() {
    let scene = &mut Scene::new();
    let file = scene.file("/d/f");
    scene.write(file, 0, 1).write(file, 10, 20).takes(5 * MS);
    scene.process(2).at(2 * MS).call(Op::Fsync, file).takes(20 * MS);
    assert_eq!(risks(scene.at(3 * MS).write(file, 100, 300).at(30 * MS), None), ["/d/f 320"]);
    assert_eq!(risks(scene.call(Op::Fsync, file).never_ends(), None), ["/d/f 320"]);
}

#[test]
fn each_call_promises_what_linux_says() {
    let after = |more: fn(&mut Scene, u64) -> &mut Scene| {
        let scene = &mut Scene::new();
        let file = scene.file("/f");
        risks(more(scene.write(file, 0, 8192), file), None).concat()
    };
    assert_eq!(after(|it, f| it.write(f, 8000, 1000).flags("O_DSYNC")), "/f 8000");
    assert_eq!(after(|it, f| it.write(f, 8192, 4096).flags("O_DIRECT")), "/f 12288");
    assert_eq!(after(|it, f| it.call(Op::SyncFileRange, f).write_back(f, 0, 8192)), "/f 8192");
    assert_eq!(
        after(|it, f| it
            .call(Op::Msync, f)
            .with(Field::Offset, 4096u64)
            .with(Field::Requested, 4096u64)),
        "/f 4096"
    );
    assert_eq!(after(|it, f| it.call(Op::Truncate, f).with(Field::Offset, 10u64)), "/f 10");
    assert_eq!(after(|it, f| it.call(Op::Unlink, f)), "/f 0");
    assert_eq!(after(|it, _| it.sync_whole(Operation::Sync, None)), "/f 0");
    assert_eq!(after(|it, _| it.sync_whole(Operation::Syncfs, Some(254 << 20))), "/f 0");
    assert_eq!(after(|it, _| it.sync_whole(Operation::Syncfs, Some(254 << 20 | 1))), "/f 8192");
    assert_eq!(
        after(|it, _| it.sync_whole(Operation::Syncfs, Some(254 << 20)).with(Field::Errno, EIO)),
        "/f 8192"
    );
}

#[test]
fn a_name_needs_its_directory_synced_and_so_does_a_new_directory() {
    let scene = &mut Scene::new();
    let made = scene.name("", "/d/new", FileKind::Directory);
    let file = scene.event(Level::Vfs, Op::Mkdir).with(Field::File, made).create("/d/new/f");
    assert_eq!(risks(scene.call(Op::Fsync, file), None), ["/d/new/f? 0", "/d/new? 0"]);
    assert_eq!(risks(sync_directory(scene, "/d/new"), None), ["/d/new/f? 0", "/d/new? 0"]);
    assert_eq!(risks(sync_directory(scene, "/d"), None), ["/d/new 0", "/d/new/f 0"]);

    let moved = scene.name("", "/e/moved", FileKind::Directory);
    scene.event(Level::Vfs, Op::Rename).with(Field::File, made).with(Field::NewFile, moved);
    assert_eq!(risks(scene, None), ["/e/moved/f? 0", "/e/moved? 0"]);
    assert_eq!(
        risks(scene.sync_whole(Operation::Sync, None), None),
        ["/e/moved 0", "/e/moved/f 0"]
    );
}

#[test]
fn replacing_a_file_takes_both_syncs() {
    let replace = |syncs_file, syncs_directory, name| {
        let scene = &mut Scene::new();
        for _ in 0..2 {
            let file = scene.create("/d/new");
            scene.write(file, 0, 100);
            if syncs_file {
                scene.call(Op::Fsync, file);
            }
            scene.rename(file, name);
            if syncs_directory {
                sync_directory(scene, "/d");
            }
        }
        [findings(scene), risks(scene, None)].concat()
    };
    assert_eq!(replace(true, true, "/d/f"), ["/d/f 0"]);
    assert_eq!(replace(false, true, "/d/f"), ["rename-without-sync /d/f", "/d/f 100"]);
    assert_eq!(replace(true, false, "/d/f"), ["missing-directory-sync /d/f", "/d/f? 0"]);
    assert_eq!(replace(true, false, "/d/f.pid"), ["/d/f.pid? 0"]);
}

#[test]
fn a_directory_sync_that_may_be_unseen_or_still_to_come_is_no_finding() {
    let scene = &mut Scene::new();
    let file = scene.create("/d/f");
    scene.write(file, 0, 1).call(Op::Fsync, file);
    assert_eq!(rows(&answer_at(scene, None)["findings"]).count(), 0);
    assert_eq!(findings(scene), ["missing-directory-sync /d/f"]);
    scene.header.paths = vec!["/d/f".into()];
    assert!(findings(scene).is_empty() && caveats(scene).contains("not recorded"));
    (scene.header.paths, scene.header.sample) = (vec![], Some(10));
    assert!(findings(scene).is_empty() && caveats(scene).contains("lacks some calls"));
}

#[test]
fn what_a_failed_sync_has_dropped_stays_at_risk_until_it_is_written_again() {
    let retry = |rewritten| {
        let scene = &mut Scene::new();
        let file = scene.file("/f");
        scene.write(file, 0, 100).call(Op::Fsync, file).with(Field::Errno, EIO);
        scene.write(file, 0, rewritten).call(Op::Fsync, file);
        [findings(scene), risks(scene, None)].concat()
    };
    assert_eq!(retry(40), ["sync-retried-after-error /f", "/f 60"]);
    assert_eq!(retry(100), ["/f 0"]);

    let scene = &mut Scene::new();
    let file = scene.file("/f");
    scene
        .write(file, 0, 8 * KIB)
        .write_back(file, 0, 0)
        .with(Field::Requested, 4 * KIB)
        .with(Field::Errno, EIO);
    assert_eq!(risks(scene.sync_whole(Operation::Sync, None), None), ["/f 4096"]);
}

#[test]
fn a_volatile_cache_needs_a_flush() {
    let sync = |is_volatile, flags, flushes: u64| {
        let scene = &mut Scene::new();
        let file = scene.file("/f");
        scene.write(file, 0, 100).call(Op::Fsync, file).takes(9 * MS);
        scene
            .write_back(file, 0, 4096)
            .flags(flags)
            .in_call(MS)
            .last()
            .set_volatile_cache(is_volatile);
        scene.bio(Op::Flush, Cause::Sync, 0).with(Field::Count, flushes).in_call(3 * MS);
        [findings(scene), risks(scene, None)].concat()
    };
    assert_eq!(sync(true, "", 0), ["sync-without-flush /f", "/f 100"]);
    assert_eq!([sync(true, "", 1), sync(true, "REQ_FUA", 0), sync(false, "", 0)], [["/f 0"]; 3]);
}

#[test]
fn a_link_keeps_a_file_and_an_unnamed_one_is_not_listed() {
    let scene = &mut Scene::new();
    let [kept, unnamed] = ["/d/tmp", "/d/#12"].map(|path| scene.file(path));
    scene.call(Op::Open, unnamed).flags("O_RDWR|O_TMPFILE").write(unnamed, 0, 9).write(kept, 0, 5);
    scene.rename(kept, "/d/mail");
    scene.last().op = Op::Link;
    assert_eq!(risks(scene.call(Op::Unlink, kept), None), ["/d/mail? 5", "/d/tmp 0"]);
}

#[test]
fn it_says_what_it_cannot_see() {
    let scene = &mut Scene::new();
    let [mapped, in_memory] =
        [scene.file("/m"), scene.name("0:31:5:1", "/tmp/f", FileKind::Regular)];
    assert_eq!(caveats(scene.write(mapped, 0, 1)), "[]");
    assert!(caveats(scene.call(Op::Fault, mapped).flags("WRITE")).contains("through a mapping"));
    assert!(caveats(scene.write(in_memory, 0, 1)).contains("tmpfs"));
    assert!(
        caveats(scene.event(Level::Meta, Op::Lost).with(Field::Count, 2u64))
            .contains("A lost write")
    );

    let mut text = Vec::new();
    Durability::from_input(crate::scene::demo().input(), None)
        .unwrap()
        .write_text(&mut text, 9)
        .unwrap();
    let text = String::from_utf8(text).unwrap();
    assert!(
        text.contains("could have lost nothing") && text.contains("before sync and syncfs"),
        "{text}"
    );
    let log = crate::scene::Trace::of(b"0.5;R;0;4096;VFS;db;7\n");
    assert!(
        Durability::from_input(log.input(), None).err().unwrap().to_string().contains("no syncs")
    );
}

#[test]
fn very_many_files_are_folded_and_their_bytes_kept() {
    let scene = &mut Scene::new();
    for index in 0..66_000 {
        let file = scene.file(&format!("/d/{index}"));
        scene.write(file, 0, 3);
    }
    let answer = answer_at(scene, None);
    let all: u64 = rows(&answer["files"]).map(|row| row["at_risk_bytes"].as_u64().unwrap()).sum();
    assert!(all == 3 * 66_000 && answer["caveats"].to_string().contains("Folded"));
}
