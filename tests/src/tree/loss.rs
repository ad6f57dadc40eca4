//! Loads under which tracers lose events without saying so.

use crate::support::{
    MIB, aio,
    disk::{Device, NVME},
    files::{self, Extents, file, file_in},
    fio::FIO,
    preempt_fully,
    shell::{Undo, sh},
    trials,
    watch::{Watch, sorted},
};
use libtest_mimic::Trial;
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use std::{io::Read, os::unix::fs::FileExt, thread};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        many_sleeping_callers_are_all_seen,
        a_long_deep_run_is_seen_or_counted,
        more_in_flight_than_a_table_holds_is_counted,
        preempted_callers_do_not_mix,
        a_log_holds_a_million_events,
    ]
}

/// Checks that each of `done` events was either seen or counted as missed.
#[track_caller]
fn assert_accounted(watch: &Watch, done: u64) {
    let (seen, missed) = (watch.stat("seen"), watch.stat("missed"));
    assert!(seen <= done && done <= seen + missed, "{seen} seen and {missed} missed of {done}");
    assert!(seen > 0);
}

fn many_sleeping_callers_are_all_seen() {
    let mount = Device::linear().format("ext4");
    let path = file_in(&mount.path, "f", MIB);
    let (watch, direct) = (Watch::add(&path), &files::open(&path, libc::O_DIRECT));
    mount.device.reload(&format!("delay {NVME} 20480 500 {NVME} 20480 0"));
    let (idle, wake) = std::io::pipe().unwrap();
    thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| (&idle).read(&mut [0]).unwrap());
        }
        let readers: Vec<_> = (0..64)
            .map(|block| scope.spawn(move || files::read(direct, block * 4096, 4096)))
            .collect();
        readers.into_iter().for_each(|reader| assert_eq!(reader.join().unwrap(), 4096));
        drop(wake);
    });
    let expected: Vec<_> = (0..64).map(|block| ('R', block * 4096, 4096)).collect();
    assert_eq!(sorted(watch.vfs()), expected);
    let extents = Extents::of(&path);
    let bios = expected.iter().map(|&(kind, offset, size)| (kind, extents.sector(offset), size));
    assert_eq!(sorted(watch.blk()), sorted(bios.collect()));
}

fn a_long_deep_run_is_seen_or_counted() {
    let path = file(4 * MIB);
    let watch = Watch::with_capacity(&path, 10);
    sh!("{FIO} --name=job --filename={path} --ioengine=libaio --direct=1 --rw=randread --bs=4k \
         --iodepth=64 --iodepth_batch=64 --iodepth_batch_complete=64 --gtod_reduce=1 --io_size=800000k");
    assert_accounted(&watch, 2 * 200_000);
}

fn more_in_flight_than_a_table_holds_is_counted() {
    const READS: usize = 36_000;
    let mount = Device::linear().format("ext4");
    let path = file_in(&mount.path, "f", 4096);
    let (watch, direct) = (Watch::add(&path), files::open(&path, libc::O_DIRECT));
    sh!("dmsetup suspend --nolockfs {}", mount.device.path);
    let resume = Undo(format!("dmsetup resume {}", mount.device.path));
    aio::flood(&direct, READS, || drop(resume));
    assert_accounted(&watch, 2 * READS as u64);

    // The tables are empty again.
    watch.send("reset");
    assert_eq!(aio::uring(&direct, &[('R', 0, 4096); 512], 0), [4096; 512]);
    assert_eq!(watch.vfs().len(), 512);
}

fn preempted_callers_do_not_mix() {
    const WRITES: u64 = 10_000;
    let _undo = preempt_fully();

    let path = file_in("/tmp", "preempted", 100);
    let (watch, file) = (Watch::with_capacity(&path, 2 * WRITES), &files::open(&path, 0));
    thread::scope(|scope| {
        for size in [1, 2] {
            let work = move || {
                let mut first = CpuSet::new();
                first.set(0).unwrap();
                sched_setaffinity(Pid::from_raw(0), &first).unwrap();
                for _ in 0..WRITES {
                    file.read_exact_at(&mut [0; 2][..size], 10 * size as u64).unwrap();
                }
            };
            thread::Builder::new().name(size.to_string()).spawn_scoped(scope, work).unwrap();
        }
    });
    assert_accounted(&watch, 2 * WRITES);
    for line in watch.held() {
        assert_eq!((line.address, &line.comm), (10 * line.size, &line.size.to_string()));
    }
}

fn a_log_holds_a_million_events() {
    const CAPACITY: u64 = 1 << 20;
    let path = file_in("/tmp", "million", 0);
    let (watch, file) = (Watch::with_capacity(&path, CAPACITY), files::open(&path, 0));
    file.set_len(1).unwrap();
    while watch.stat("overwritten") == 0 {
        (0..1 << 15).for_each(|_| file.read_exact_at(&mut [0], 0).unwrap());
    }
    assert_eq!(watch.control()[2..], [CAPACITY; 2]);
    assert_eq!(sh!("wc -l < {}", watch.file("log")), CAPACITY.to_string());
}
