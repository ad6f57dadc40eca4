//! Totals by directory, checkpoints and `diff`, against what the programs and strace say.

use super::{findings, json, recording};
use crate::support::{
    disk::Device,
    files::{directory, unique},
    shell::{run, sh},
    trials,
};
use libtest_mimic::Trial;
use std::{collections::BTreeMap, fs, path::Path};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        periodic_stall_counts_the_checkpoints_of_sqlite,
        directories_add_up_to_the_sizes_of_their_files,
        diff_gives_the_counts_of_strace,
    ]
}

/// Commits 600 rows, and prints the number of checkpoints that SQLite has put in its log's header.
const COMMITS: &str = r#"
import sqlite3, sys
path, pages, synchronous = sys.argv[1:]
db = sqlite3.connect(path, isolation_level=None)
db.executescript(f"""pragma journal_mode=wal; pragma wal_autocheckpoint={pages};
    pragma synchronous={synchronous}; create table t(a)""")
for _ in range(600):
    db.execute("insert into t values (randomblob(900))")
print(int.from_bytes(open(path + "-wal", "rb").read(16)[12:]))
"#;

fn periodic_stall_counts_the_checkpoints_of_sqlite() {
    let script = unique("/tmp/commits");
    fs::write(&script, COMMITS).unwrap();
    for (pages, synchronous) in [(100, "full"), (200, "normal"), (0, "full")] {
        let top = directory();
        let (trace, said) =
            recording(&top, &format!("python3 -S {script} {top}/db {pages} {synchronous}"));
        let (checkpoints, diagnosis): (u64, _) =
            (said.trim().parse().unwrap(), json(&format!("diagnose {trace}")));
        let mut stalls = diagnosis["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["rule"] == "periodic-stall");
        let counted =
            stalls.next().map_or(0, |finding| finding["evidence"]["stalls"].as_u64().unwrap());
        print!("{counted} of {checkpoints}, ");
        assert!(
            counted == checkpoints && (pages == 0) == (counted == 0) && stalls.next().is_none(),
            "{diagnosis:#}"
        );
    }
}

fn directories_add_up_to_the_sizes_of_their_files() {
    let (mount, archive) = (Device::null("").format("xfs"), unique("/tmp/archive"));
    let top = &mount.path;
    sh!("tar cf {archive} -C /usr include");
    let (trace, _) =
        recording(top, &format!("sh -ec 'tar xf {archive} -C {top}; rm -r {top}/include'"));
    fs::remove_file(archive).unwrap();

    let mut expected = BTreeMap::<_, [u64; 2]>::new();
    for line in sh!("cd /usr; find include -type f -printf '%s %p\\n'").lines() {
        let (size, path) = line.split_once(' ').unwrap();
        for above in Path::new(path).ancestors().skip(1).filter(|above| *above != Path::new("")) {
            let totals = expected.entry(format!("{top}/{}", above.display())).or_default();
            *totals = [totals[0] + size.parse::<u64>().unwrap(), totals[1] + 1];
        }
    }
    let report = json(&format!("report --by directory --sort time {trace}"));
    for (path, [bytes, files]) in &expected {
        let row = report["directories"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["path"] == **path)
            .unwrap();
        assert_eq!(row["vfs"]["write_bytes"], *bytes, "{path}");
        // tar also makes a file to hold the place of some symbolic links.
        assert!(row["creations"].as_u64() >= Some(*files), "{row}");
    }
    print!("{} directories, ", expected.len());
    let rm = report["commands"].as_array().unwrap().iter().find(|row| row["comm"] == "rm").unwrap();
    assert!(rm["deletions"].as_u64().unwrap() >= expected[&format!("{top}/include")][1]);
    sh!("iotracectl report --sort time {trace} | grep -E ' m?s  rm [0-9]+$'");
}

fn diff_gives_the_counts_of_strace() {
    let inserts = "insert into t values (randomblob(200));".repeat(60);
    let record = |mode: &str| {
        let (top, calls) = (directory(), unique("/tmp/calls"));
        let work =
            format!("sqlite3 {top}/db 'pragma journal_mode={mode}; create table t(a); {inserts}'");
        let (trace, _) = recording(&top, &format!("strace -y -o {calls} {work}"));
        let (calls, own) = (fs::read_to_string(calls).unwrap(), format!("<{top}"));
        let count = |names: &[&str]| {
            let is_named =
                |line: &&str| names.iter().any(|name| line.starts_with(&format!("{name}(")));
            calls.lines().filter(is_named).filter(|line| line.contains(&own)).count()
        };
        let names: [&[_]; 4] =
            [&["read", "pread64"], &["write", "pwrite64"], &["fsync", "fdatasync"], &["openat"]];
        (trace, names.map(count))
    };
    let [(rollback, old), (wal, new), (again, _)] = ["delete", "wal", "wal"].map(record);
    let diff = json(&format!("diff {rollback} {wal}"));
    for (index, metric) in ["reads", "writes", "syncs", "opens"].into_iter().enumerate() {
        print!("{metric} {} to {}, ", old[index], new[index]);
        assert_eq!(
            [&diff["totals"][metric]["old"], &diff["totals"][metric]["new"]],
            [old[index], new[index]],
            "{metric}"
        );
    }
    let status = |old, new| run(&format!("iotracectl diff --budget syncs=+10% {old} {new}")).status;
    assert_eq!([status(&rollback, &wal), status(&wal, &rollback)], [0, 3]);
    assert_eq!(
        sh!("iotracectl diff {wal} {again}"),
        "No change.",
        "{:?}",
        findings(&json(&format!("diagnose {wal}")))
    );
}
