//! `--level`, `--op`, `--comm`, `--pid` and `--sample`.

use crate::support::*;
use iotracer_trace::Level;

/// A function that reads from the device, and writes.
fn workload() -> Script {
    let mut script = Script::new();
    script.push(user(UserStep::Entered, 1, 0, 0));
    script.begin(read(A, 0, 4096)).io(cache_bio(BioOp::Read, A, 0, 4096)).ret(4096);
    script.call(write(A, 0, 1), 1).push(user(UserStep::Returned, 0, 0, 0));
    script
}

fn ops(names: &[&str]) -> Filter {
    Filter { ops: names.iter().map(|&name| name.into()).collect(), ..Filter::default() }
}

fn comm(name: &str) -> Filter {
    Filter { comms: vec![name.into()], narrowed: true, ..Filter::default() }
}

#[test]
fn a_child_of_what_is_left_out_gets_its_grandparent() {
    let filter = Filter { levels: vec![Level::User, Level::Blk], ..Filter::default() };
    workload().run_with(filter).expect(&["USER save", "BLK read parent=0 cause=demand"]);
}

#[test]
fn leaving_bios_out_does_not_change_what_a_read_says() {
    let filter = Filter { levels: vec![Level::Vfs], ..Filter::default() };
    workload().run_with(filter).expect(&["VFS read cache=miss !parent", "VFS write"]);
}

#[test]
fn ops_are_chosen_by_name_on_every_level() {
    workload().run_with(ops(&["read"])).expect(&["VFS read !parent", "BLK read parent=0"]);
    workload().run_with(ops(&["save", "write"])).expect(&["USER save", "VFS write parent=0"]);
}

#[test]
fn a_thread_name_keeps_its_calls_and_the_writeback_of_its_data() {
    let mut script = workload();
    script.on(OTHER).begin(read(B, 0, 1)).io(cache_bio(BioOp::Read, B, 0, 4096)).ret(1);
    script.call(write(B, 0, 1), 1).push(uring(UringStep::Wait, 0, 1, 0));
    script.on(KWORKER).io(own_bio(BioOp::Write, 512)).io(cache_bio(BioOp::Write, B, 0, 4096));
    script.io(cache_bio(BioOp::Write, A, 0, 4096));
    assert_eq!(script.run().rows.len(), 11);
    script.run_with(comm("app")).expect(&[
        "USER save",
        "VFS read",
        "BLK read",
        "VFS write",
        "BLK write path=/data/a origin_pid=100",
    ]);
}

#[test]
fn a_narrowed_trace_has_only_the_journal_writes_that_its_syncs_wait_for() {
    let commit = own_bio(BioOp::Write, 4096);
    let mut script = Script::new();
    script.on(JBD2).io(commit).on(APP).begin(fsync(A)).mark(MarkerKind::JournalWait, 0);
    script.on(JBD2).io(commit).on(APP).ret(0);
    assert_eq!(script.run().rows.len(), 3);
    script.run_with(comm("app")).expect(&["VFS fsync", "BLK write parent=0 cause=journal"]);
}

#[test]
fn a_command_has_the_filesystems_own_bios_but_not_those_of_others_data() {
    let mut script = Script::new();
    script.call(write(A, 0, 1), 1).io(cache_bio(BioOp::Read, B, 0, 4096));
    script.on(KWORKER).io(own_bio(BioOp::Write, 512));
    script.io(cache_bio(BioOp::Write, B, 0, 4096)).io(cache_bio(BioOp::Write, A, 0, 4096));
    script.run_with(Filter { only_followed: true, ..Filter::default() }).expect(&[
        "VFS write",
        "BLK read pid=100",
        "BLK write cause=metadata",
        "BLK write path=/data/a",
    ]);
}

#[test]
fn a_sample_is_one_request_in_so_many_whole_with_its_children() {
    let mut script = Script::new();
    script.call(open(A, 0), 0);
    for request in (1..=9).map(|number| number << 12) {
        script.push(uring(UringStep::Submit, request, 22, request));
        script.begin(for_request(direct(read(A, request, 512)), request));
        script.io(direct_bio(BioOp::Read, 512)).ret(512);
        script.push(uring(UringStep::Complete, request, 512, 0));
    }
    let trace = script.run_with(Filter { sample: Some(3), ..Filter::default() });
    assert_eq!(trace.column("level")[1..], ["URING", "VFS", "BLK"].repeat(3));
    assert_eq!(trace.column("parent"), ["-", "-", "1", "2", "-", "4", "5", "-", "7", "8"]);
    assert_eq!((trace.column("op")[0], trace.unpaired), ("open", 0));
}

#[test]
fn calls_and_bios_without_a_parent_are_sampled_too() {
    let (mut calls, mut bios) = (Script::new(), Script::new());
    for _ in 0..12 {
        calls.call(read(A, 0, 1), 1);
        bios.io(own_bio(BioOp::Write, 512));
    }
    let filter = Filter { sample: Some(4), ..Filter::default() };
    calls.run_with(filter.clone()).expect(&["VFS read"; 3]);
    bios.run_with(filter).expect(&["BLK write"; 3]);
}
