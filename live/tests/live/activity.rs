//! The rows of `top`.

use crate::feed::*;
use iotracer_live::activity::{Activity, Grouping, unfinished};
use iotracer_trace::{Field, FileId, Op};
use serde_json::json;
use std::{collections::BTreeMap, time::Duration};

/// By row: the bytes written at both levels.
fn written(feed: &mut Feed<Activity>) -> BTreeMap<String, [u64; 2]> {
    let rows = feed.live.watcher.take_rows(Duration::from_secs(1));
    let all: BTreeMap<_, _> = rows
        .iter()
        .map(|it| (it.subject.label(), [it.vfs_write_bytes, it.blk_write_bytes]))
        .collect();
    assert_eq!(all.len(), rows.len(), "something has two rows");
    all
}

#[test]
fn writeback_is_charged_to_who_dirtied_the_data_in_each_grouping() {
    for (by, label) in [
        (Grouping::File, "/data/log"),
        (Grouping::Process, "db 7"),
        (Grouping::Cgroup, "db.service"),
        (Grouping::Device, "vda"),
    ] {
        let feed = &mut Feed::new(Activity::new(by));
        // It is rotated.
        let files = [feed.file("/data/log"), feed.file("/data/log")];
        files.iter().for_each(|&file| _ = feed.write(file, 10, MS));
        let bio = feed.process(9, "kworker", "/").write_back(files[0], 4096, 7);
        feed.send(bio);
        assert_eq!(written(feed), [(label.into(), [20, 4096])].into());
    }
}

#[test]
fn what_hangs_is_listed_with_its_wait_until_it_ends() {
    let feed = &mut Feed::new(Activity::default());
    let file = feed.file("/data/db");
    let [sync, placeholder] = [Op::Fsync, Op::Named].map(|op| feed.call(op, file));
    let wait = feed.wait(&sync, "journal");
    [sync, placeholder, wait].into_iter().for_each(|event| _ = feed.send(event));
    let expected = json!([{
        "op": "fsync", "path": "/data/db", "pid": 7, "pending_ns": SECOND, "level": "VFS", "comm": "db", "wait": "journal",
    }]);
    assert_eq!(json!(unfinished(&feed.live.context, SECOND)), expected);
    assert!(unfinished(&feed.live.context, 499 * MS).is_empty());

    feed.pass(2 * SECOND);
    [wait, sync].into_iter().for_each(|event| feed.end(event));
    let row = &feed.live.watcher.take_rows(Duration::from_secs(4))[0];
    assert_eq!((row.time_ns, row.waits["journal"]), (SECOND / 2, SECOND / 2));
    assert!(unfinished(&feed.live.context, 9 * SECOND).is_empty());
}

#[test]
fn short_lived_files_leave_nothing_and_push_out_no_idle_one() {
    const FILES: u64 = 30_000;
    let feed = &mut Feed::new(Activity::default());
    let [idle, busy] = ["/idle", "/busy"].map(|path| feed.file(path));
    feed.write(busy, 1 << 20, MS);
    for number in 0..FILES {
        let file = feed.file(&format!("/{number}"));
        let write = feed.call(Op::Write, file).with(Field::Size, 1u64).with(Field::Duration, 1u64);
        feed.send(write);
        feed.pass(if number % 100 == 0 { 100 * MS } else { 0 });
    }
    let kept = (0..FILES).filter(|&number| feed.live.context.names.file(FileId(number)).is_some());
    assert!(kept.count() < 5000);
    let rows = written(feed);
    assert_eq!(
        (rows["/busy"][0], rows.values().map(|it| it[0]).sum::<u64>()),
        (1 << 20, (1 << 20) + FILES)
    );
    assert!(rows.len() <= 4096 && rows["(other files)"][0] > FILES - 4096);
    feed.write(idle, 5, MS);
    assert_eq!(written(feed), [("/idle".into(), [5, 0])].into());
}
