//! Profile identification: fio does a known thing, and the log and the report must say so.

use crate::support::{
    KIB, MIB,
    files::{Extents, file},
    fio,
    shell::sh,
    trial,
    watch::{Watch, bytes, device_ranges, sorted},
};
use libtest_mimic::Trial;
use serde_json::Value;

/// Each engine, and a queue depth. `vsync` would join adjacent requests at a depth above one.
const ENGINES: [(&str, u32); 7] = [
    ("libaio", 8),
    ("posixaio", 8),
    ("sync", 1),
    ("psync", 1),
    ("vsync", 1),
    ("pvsync", 1),
    ("io_uring", 8),
];

/// fio's name, the profile's name, the type of its lines, and a block size in KiB.
const PATTERNS: [(&str, &str, char, u64); 4] = [
    ("read", "sequential read", 'R', 16),
    ("write", "sequential write", 'W', 8),
    ("randread", "random read", 'R', 4),
    ("randwrite", "random write", 'W', 4),
];

pub(super) fn trials() -> Vec<Trial> {
    let of_engine =
        |(engine, depth)| trial(module_path!(), engine, move || identify(engine, depth));
    ENGINES.into_iter().map(of_engine).collect()
}

fn identify(engine: &str, depth: u32) {
    let cases: Vec<_> = PATTERNS.iter().flat_map(|&pattern| [(pattern, 0), (pattern, 1)]).collect();
    let paths: Vec<_> = cases.iter().map(|_| file(MIB)).collect();
    let watches: Vec<_> = paths.iter().map(|path| Watch::add(path)).collect();
    let options = cases.iter().map(|((rw, _, _, kib), direct)| {
        format!("--ioengine={engine} --iodepth={depth} --rw={rw} --bs={kib}k --direct={direct} --end_fsync=1")
    });
    let jobs: Vec<_> = paths.iter().map(String::as_str).zip(options).collect();

    for (index, log) in fio::run(&jobs).into_iter().enumerate() {
        let ((_, name, kind, kib), direct) = cases[index];
        let (watch, job) = (&watches[index], &jobs[index]);
        let (vfs, blk) = (watch.vfs(), watch.blk());
        assert_eq!(log.len() as u64, MIB / (kib * KIB), "{job:?}");
        if depth == 1 {
            assert_eq!(vfs, log, "{job:?}");
        } else {
            assert_eq!(sorted(vfs), sorted(log), "{job:?}");
        }
        assert_eq!(bytes(&blk, 'R') + bytes(&blk, 'W'), MIB, "{job:?}");
        assert_eq!(device_ranges(&blk, kind), Extents::of(job.0).device_ranges(), "{job:?}");

        let report = sh!("exec iotracectl report --json - < {}", watch.file("log"));
        let profile = &serde_json::from_str::<Value>(&report).unwrap()["files"][0];
        assert_eq!(profile["vfs"]["profile"], format!("{name}, {kib} KiB"), "{job:?}");
        // io_uring leaves some writes to its workers, so they reach the device out of order.
        if direct == 1 && (engine, kind) != ("io_uring", 'W') {
            assert_eq!(profile["blk"]["profile"], profile["vfs"]["profile"], "{job:?}");
        }
    }
}
