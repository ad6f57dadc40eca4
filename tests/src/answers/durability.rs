//! `durability` finds the mistake of each broken program, and none in its corrected twin.

use super::{findings, json, recording};
use crate::support::{
    disk::{Device, NVME, SECTORS},
    files::{self, directory, file_in},
    shell::sh,
    trace::Recorder,
    trials,
};
use libtest_mimic::Trial;

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_file_is_replaced_safely_or_not,
        a_failed_sync_is_not_made_good_by_the_next,
        a_sync_without_a_flush_leaves_the_data_at_risk,
        sqlite_makes_no_mistake,
    ]
}

/// Each finding's rule, and the bytes at risk in all files.
fn verdict(trace: &str) -> (Vec<String>, u64) {
    let answer = json(&format!("durability {trace}"));
    let files = answer["files"].as_array().unwrap();
    assert!(!files.is_empty());
    (findings(&answer), files.iter().map(|file| file["at_risk_bytes"].as_u64().unwrap()).sum())
}

fn a_file_is_replaced_safely_or_not() {
    for (sync, then, rules, at_risk) in [
        ("pass", "sync .", &["rename-without-sync"][..], 5000),
        ("os.fsync(f)", ":", &["missing-directory-sync"], 0),
        ("os.fsync(f)", "sync .", &[], 0),
        ("pass", "sync -f .", &["rename-without-sync"], 0),
    ] {
        let top = directory();
        // One process must both sync and rename, or else either may count on the other.
        let work = format!(
            "import os; f = os.open('new', os.O_WRONLY | os.O_CREAT); os.write(f, bytes(5000)); \
             {sync}; os.rename('new', 'config')"
        );
        let (trace, _) =
            recording(&top, &format!("sh -ec \"cd {top}; python3 -S -c \\\"{work}\\\"; {then}\""));
        assert_eq!(
            verdict(&trace),
            (rules.iter().map(|&it| it.into()).collect(), at_risk),
            "{sync} {then}"
        );
    }
}

fn a_failed_sync_is_not_made_good_by_the_next() {
    let mount = Device::linear().format("ext4");
    let path = file_in(&mount.path, "f", 4096);
    let (file, sector) = (files::open(&path, 0), files::Extents::of(&path).sector(0));
    let swap = |table: &str| {
        sh!("dmsetup reload {0} <<< $'{table}'; dmsetup resume --nolockfs {0}", mount.device.path)
    };
    for writes_again in [false, true] {
        let recorder = Recorder::start(&mount.path);
        let (rest, length) = (sector + 8, SECTORS - sector - 8);
        swap(&format!(
            "0 {sector} linear {NVME} 20480\\n{sector} 8 error\\n{rest} {length} linear {NVME} {}",
            20480 + rest
        ));
        files::write(&file, 0, 4096);
        file.sync_all().unwrap_err();
        swap(&format!("0 {SECTORS} linear {NVME} 20480"));
        if writes_again {
            files::write(&file, 0, 4096);
        }
        file.sync_all().unwrap();
        let trace = recorder.file.clone();
        recorder.stop();
        let expected = if writes_again {
            (vec![], 0)
        } else {
            (vec!["sync-retried-after-error".into()], 4096)
        };
        assert_eq!(verdict(&trace), expected);
    }
}

fn a_sync_without_a_flush_leaves_the_data_at_risk() {
    for (cache, options, is_safe) in
        [(8, "nobarrier", false), (8, "", true), (0, "nobarrier", true)]
    {
        let mount = Device::null(&format!("cache_size={cache}")).format_with("ext4", "", options);
        let path = file_in(&mount.path, "f", 4096);
        let (trace, _) = recording(
            &mount.path,
            &format!("dd if=/dev/zero of={path} bs=4k count=1 conv=notrunc,fsync"),
        );
        let expected =
            if is_safe { (vec![], 0) } else { (vec!["sync-without-flush".into()], 4096) };
        assert_eq!(verdict(&trace), expected, "{cache} {options}");
    }
}

fn sqlite_makes_no_mistake() {
    let inserts = "insert into t values (randomblob(2000));".repeat(20);
    for mode in ["delete", "truncate", "wal"] {
        let top = directory();
        let work = format!(
            "pragma journal_mode={mode}; pragma synchronous=extra; create table t(a); {inserts}"
        );
        assert_eq!(
            verdict(&recording(&top, &format!("sqlite3 {top}/db '{work}'")).0),
            (vec![], 0),
            "{mode}"
        );
    }
}
