//! Tasks that are preempted inside a hook, for which the kernel skips an eBPF program.

use super::loss::counts;
use crate::support::{
    MIB,
    backend::{Backend, backend},
    files::{self, file},
    fio::FIO,
    preempt_fully,
    shell::sh,
    trace::{Recorder, Trace, end_shared, with_shared},
    trials,
};
use libtest_mimic::Trial;
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use std::{collections::BTreeMap, os::unix::fs::FileExt, thread};

const READS: u64 = 6000;

pub(super) fn trials() -> Vec<Trial> {
    trials![
        preempted_callers_do_not_mix,
        a_spare_covers_what_is_skipped,
        without_spares_no_call_gets_anothers_result
    ]
}

/// Has so many threads read on one CPU. Each read's size follows from its offset, and is not the last one's.
fn compete(path: &str, threads: u64) {
    let file = &files::open(path, 0);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(move || {
                let mut first = CpuSet::new();
                first.set(0).unwrap();
                sched_setaffinity(Pid::from_raw(0), &first).unwrap();
                for size in (1..=97).cycle().take(READS as usize) {
                    file.read_exact_at(&mut [0; 97][..size], 10 * size as u64).unwrap();
                }
            });
        }
    });
}

/// Checks that each read that has a result has its own, and returns how many do.
fn check_results(trace: &Trace, path: &str) -> u64 {
    let mut reads = trace.on(path, "VFS", "read");
    reads.retain(|read| read.has("size"));
    for read in &reads {
        let size = read.number("requested");
        assert_eq!(read.range(), (10 * size, size), "{read:?}");
    }
    reads.len() as u64
}

/// How often the kernel says that it has skipped the programs at reads.
fn skips() -> u64 {
    let programs = sh!("bpftool prog").to_lowercase();
    let counts = programs.lines().filter(|line| line.contains("read ")).filter_map(|line| {
        line.split_once("recursion_misses ")?.1.split(' ').next()?.parse::<u64>().ok()
    });
    counts.sum()
}

fn a_spare_covers_what_is_skipped() {
    end_shared();
    let (preemption, path) = (preempt_fully(), file(2000));
    let recorder = Recorder::start_under("env IOTRACER_SPARES=auto", &path);
    let must_skip = backend() == Backend::Bpf && preemption.is_some();
    let mut rounds = 0;
    while rounds == 0 || (must_skip && skips() < 500) {
        assert!(rounds < 50, "too few were skipped");
        compete(&path, 2);
        rounds += 1;
    }
    let (done, skips, trace) = (rounds * 2 * READS, skips(), recorder.stop_with_losses());
    let missing = done - check_results(&trace, &path);
    print!("{missing} missing after {skips} skips, ");
    // A call has no result if one copy is skipped at its entry, and the other at its return.
    assert!(missing <= trace.lost() && missing <= skips / 50);
}

/// Also: the returns that are skipped fill no table.
fn without_spares_no_call_gets_anothers_result() {
    end_shared();
    let (preemption, [path, cached, direct, idle]) =
        (preempt_fully(), [2000, MIB, MIB, 1].map(file));
    let recorder = Recorder::start_under("env IOTRACER_SPARES=never", "/mnt");
    let trace = recorder.during(|| compete(&path, 4));
    let (seen, lost) = (check_results(&trace, &path), trace.lost());
    assert!(seen <= 4 * READS && 4 * READS <= seen + lost, "{seen} and {lost}");

    // While the cached reader is preempted in a program, the direct one's calls skip that.
    let selection = recorder.select(|| {
        files::open(&idle, 0);
        sh!("taskset 1 {FIO} --rw=randread --bs=4k --time_based --runtime=4 --invalidate=0 \
             --name=cached --filename={cached} \
             --name=direct --filename={direct} --direct=1 --ioengine=libaio --iodepth=64");
    });
    let mut lost = BTreeMap::<_, u64>::new();
    for loss in Trace::export(&format!("{selection} --path {idle}")).all("META", "lost") {
        *lost.entry(loss.text("cause").to_owned()).or_default() += loss.number("count");
    }
    let [_, bios, all_lost] = counts(&selection, &direct);
    assert!(bios > 0 && all_lost == lost.values().sum::<u64>(), "{bios} bios, {lost:?}");
    let must_skip = backend() == Backend::Bpf && preemption.is_some();
    assert!(!must_skip || lost.contains_key("skipped"), "none was skipped");
    let is_of_no_table =
        |cause: &String| ["skipped", "unpaired", "buffer-full", "end-lost"].contains(&&**cause);
    assert!(lost.keys().all(is_of_no_table), "{lost:?}");
    recorder.interrupt();
}

fn preempted_callers_do_not_mix() {
    let _undo = preempt_fully();
    let path = file(100);
    let reader = |size| {
        format!(
            "taskset 1 python3 -Sc 'import os; f = os.open(\"{path}\", 0)\nfor _ in range(4000): os.pread(f, {size}, {size}0)'"
        )
    };
    let trace = with_shared(|recorder| {
        recorder.during(|| drop(sh!("{} & {}; wait", reader(1), reader(2))))
    });
    let reads: Vec<_> =
        trace.on(&path, "VFS", "read").into_iter().filter(|read| read.has("size")).collect();
    assert!(
        reads.len() <= 8000 && reads.len() as u64 + trace.lost() >= 8000,
        "{} and {}",
        reads.len(),
        trace.lost()
    );
    let first = reads[0];
    for read in reads {
        assert_eq!(read.number("offset"), 10 * read.number("size"));
        assert_eq!(read.number("pid") == first.number("pid"), read.range() == first.range());
    }
}
