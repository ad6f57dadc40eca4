//! What had not been written back by the end.

use crate::scene::{KIB, MIB, Scene, cells, rows, section};
use iotracer_trace::{Field, FileKind, Op};
use serde_json::{Value, json};

/// The bytes that are unwritten and discarded, and the ratio, after 32 MiB and then `more`.
fn after(more: impl FnOnce(&mut Scene, u64)) -> Value {
    let mut scene = Scene::new();
    let file = scene.create("/data/f");
    (0..32).for_each(|n| _ = scene.write(file, n * MIB, MIB));
    more(&mut scene, file);
    let all = &scene.end().report()["amplification"];
    json!([all["unwritten_bytes"], all["discarded_bytes"], all["write"]["ratio"]])
}

#[test]
fn dirty_data_is_told_in_place_of_a_ratio() {
    let mut scene = Scene::new();
    let file = scene.create("/data/f");
    let trace = scene.write(file, 0, 32 * MIB).end();
    for text in [trace.text(), trace.page()] {
        assert!(text.contains("32 MiB had not been written back by the end."));
    }
    assert_eq!(cells(&trace.text(), "write "), ["32", "MiB", "0", "B", "-", "0", "B", "-"]);
    let row = &trace.report()["files"][0];
    assert!(row["unwritten_bytes"] == 32 * MIB && row["write_amplification"].is_null());
}

#[test]
fn writeback_and_syncs_clean_pages() {
    assert_eq!(after(|s, file| _ = s.write_back(file, 0, 8 * MIB)), json!([24 * MIB, 0, 1.0]));
    assert_eq!(after(|s, file| _ = s.write_back(file, 0, 32 * MIB)), json!([0, 0, 1.0]));
    // Its data may have gone through the journal.
    assert_eq!(after(|s, file| _ = s.call(Op::Fsync, file)), json!([0, 0, 0.0]));
    let again = |s: &mut Scene, file| _ = s.call(Op::Fsync, file).write(file, 1, 1);
    assert_eq!(after(again), json!([4 * KIB, 0, null]));
    let fails = |s: &mut Scene, file| _ = s.call(Op::Fsync, file).with(Field::Errno, 5u64);
    assert_eq!(after(fails), json!([32 * MIB, 0, null]));
}

#[test]
fn an_overwritten_page_is_dirty_once() {
    assert_eq!(after(|s, file| _ = s.write(file, 0, 32 * MIB)), json!([32 * MIB, 0, null]));
    let both = |s: &mut Scene, file| _ = s.write(file, 0, 32 * MIB).write_back(file, 0, 32 * MIB);
    assert_eq!(after(both), json!([0, 0, 0.5]));
}

#[test]
fn deleted_data_needs_no_writeback() {
    assert_eq!(after(|s, file| _ = s.call(Op::Unlink, file)), json!([0, 32 * MIB, 0.0]));
    let truncate =
        |s: &mut Scene, file| _ = s.call(Op::Truncate, file).with(Field::Offset, MIB + 1);
    assert_eq!(after(truncate), json!([MIB + 4 * KIB, 31 * MIB - 4 * KIB, null]));
    let replace = |s: &mut Scene, _| {
        let other = s.create("/data/g");
        s.rename(other, "/data/f");
    };
    assert_eq!(after(replace), json!([0, 32 * MIB, 0.0]));
    let relink = |s: &mut Scene, file| _ = s.call(Op::Link, file).call(Op::Unlink, file);
    assert_eq!(after(relink), json!([32 * MIB, 0, null]));
}

#[test]
fn holes_truncating_opens_and_unnamed_files_discard_data() {
    let fallocate = |flags| {
        after(|s, file| {
            s.call(Op::Fallocate, file).flags(flags).with(Field::Offset, MIB);
            s.with(Field::Requested, 2 * MIB);
        })
    };
    assert_eq!(
        fallocate("FALLOC_FL_KEEP_SIZE|FALLOC_FL_PUNCH_HOLE"),
        json!([30 * MIB, 2 * MIB, null])
    );
    assert_eq!(fallocate("FALLOC_FL_KEEP_SIZE"), json!([32 * MIB, 0, null]));
    let reopen = |s: &mut Scene, file| _ = s.call(Op::Open, file).flags("O_WRONLY|O_TRUNC");
    assert_eq!(after(reopen), json!([0, 32 * MIB, 0.0]));
    let unnamed = |s: &mut Scene, _| {
        let file = s.file("/data/#12");
        s.call(Op::Open, file).flags("O_RDWR|O_TMPFILE").write(file, 0, MIB);
    };
    assert_eq!(after(unnamed), json!([32 * MIB, MIB, null]));
}

#[test]
fn nothing_is_claimed_where_no_writeback_is_due_or_seen() {
    let report = |identity: &str, flags: &str, filter: Option<&str>| {
        let mut scene = Scene::new();
        scene.header.filters.extend(filter.map(Into::into));
        let file = scene.name(identity, "/data/f", FileKind::Regular);
        scene.write(file, 0, MIB).flags(flags).end().text()
    };
    let claim = "not been written back";
    assert!(report("254:0:12:1", "O_APPEND", None).contains(claim));
    assert!(!report("254:0:12:1", "O_DIRECT", None).contains(claim));
    let (tmpfs, thinned) =
        (report("0:25:12:1", "", None), report("254:0:12:1", "", Some("--level vfs")));
    assert!(tmpfs.contains("1 MiB has had no bio"));
    assert!([tmpfs, thinned].iter().all(|text| !text.contains(claim) && !text.contains("0.00")));
}

#[test]
fn only_the_selected_paths_dirty_data_is_told() {
    let mut scene = Scene::new();
    let [own, other, deleted] = ["/a/f", "/b/f", "/b/g"].map(|path| scene.create(path));
    scene
        .write(own, 0, MIB)
        .write(other, 0, 2 * MIB)
        .write(deleted, 0, MIB)
        .call(Op::Unlink, deleted);
    let all = &scene.end().only("/a").report()["amplification"];
    assert_eq!([&all["unwritten_bytes"], &all["discarded_bytes"]], [MIB, 0]);
}

#[test]
fn a_cgroup_is_charged_with_the_writeback_of_what_it_has_dirtied() {
    let scene = &mut Scene::new();
    let file = scene.file("/f");
    scene.in_cgroup(1, "/system.slice/db.service").write(file, 0, 8 * KIB);
    scene.in_cgroup(2, "/system.slice/db.service").write(file, 8 * KIB, 4 * KIB);
    scene.in_cgroup(3, "/batch").read(file, 0, KIB);
    scene.in_cgroup(9, "/").write_back(file, 0, 8 * KIB).with(Field::Origin, 1u64);
    let (report, text) =
        (scene.end().report(), scene.end().text_by(iotracer_analysis::Grouping::Cgroup, 9));
    let summary = |row: &Value| {
        format!("{} {} {}", row["cgroup"], row["vfs"]["write_bytes"], row["blk"]["write_bytes"])
    };
    assert_eq!(
        Vec::from_iter(rows(&report["cgroups"]).map(summary)),
        [r#""/system.slice/db.service" 12288 8192"#, r#""/batch" 0 0"#]
    );
    assert!(section(&text, "Cgroups")[1].ends_with(" ms db.service"), "{text}");
}
