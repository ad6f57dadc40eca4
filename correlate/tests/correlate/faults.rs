//! Page faults, which the hooks see in up to three stages.

use crate::support::*;

const VM_FAULT_SIGBUS: i64 = 2;
const VM_FAULT_NOPAGE: i64 = 0x100;
const VM_FAULT_LOCKED: i64 = 0x200;
const VM_FAULT_RETRY: i64 = 0x400;

fn load(kind: CallKind, offset: u64) -> Begin {
    call(kind, A, offset, 4096)
}

fn store(kind: CallKind, offset: u64) -> Begin {
    Begin { detail: 1, ..load(kind, offset) }
}

#[test]
fn a_fault_on_a_cached_page_has_one_stage() {
    let mut script = Script::new();
    script.call(load(CallKind::MapPages, 8192), VM_FAULT_NOPAGE);
    script.call(load(CallKind::MapPages, 8192), VM_FAULT_NOPAGE);
    script.run().expect(&["VFS fault offset=8192 requested=4096 duration_ns=1000 !flags"; 2]);
}

#[test]
fn a_major_fault_is_one_event_with_its_bios() {
    let mut script = Script::new();
    script.call(load(CallKind::MapPages, 0), 0).begin(load(CallKind::Fault, 0));
    script.io(cache_bio(BioOp::Read, A, 0, 4096)).io(cache_bio(BioOp::Read, A, 4096, 4096));
    script.ret(VM_FAULT_RETRY).call(load(CallKind::MapPages, 0), VM_FAULT_NOPAGE);
    script.run().expect(&[
        "VFS fault duration_ns=11000",
        "BLK read parent=0 cause=fault",
        "BLK read parent=0 cause=readahead",
    ]);
}

#[test]
fn a_store_is_a_fault_and_the_origin_of_its_page() {
    let mut script = Script::new();
    script.call(store(CallKind::Fault, 4096), VM_FAULT_LOCKED);
    script.call(store(CallKind::MakeWritable, 4096), VM_FAULT_LOCKED);
    script.on(KWORKER).io(cache_bio(BioOp::Write, A, 4096, 4096));
    script.run().expect(&["VFS fault flags=WRITE duration_ns=3000", "BLK write origin_pid=100"]);
}

#[test]
fn a_filesystems_own_part_of_a_store_is_no_second_fault() {
    let mut script = Script::new();
    script.begin(store(CallKind::MakeWritable, 4096));
    script.call(store(CallKind::MakeWritable, 4096), VM_FAULT_LOCKED).ret(VM_FAULT_LOCKED);
    script.run().expect(&["VFS fault flags=WRITE duration_ns=3000"]);
}

#[test]
fn a_fault_that_fails_has_an_errno() {
    let mut script = Script::new();
    script.call(store(CallKind::Fault, 0), VM_FAULT_SIGBUS).run().expect(&["VFS fault errno=14"]);
}

#[test]
fn a_fault_is_over_when_its_next_stage_does_not_come() {
    // A store to a private mapping has no second stage.
    let private = store(CallKind::Fault, 0);
    let mut script = Script::new();
    script.call(private, VM_FAULT_LOCKED).call(store(CallKind::Fault, 4096), VM_FAULT_LOCKED);
    script.call(read(A, 0, 1), 1).call(private, VM_FAULT_LOCKED).wait(SECOND).poll();
    script.call(private, VM_FAULT_LOCKED).run().expect(&[
        "VFS fault offset=0 duration_ns=1000",
        "VFS fault offset=4096 duration_ns=1000",
        "VFS read",
        "VFS fault offset=0 duration_ns=1000",
        "VFS fault offset=0 duration_ns=1000",
    ]);
}

#[test]
fn a_fault_on_a_calls_buffer_is_an_event_of_its_own() {
    let mut script = Script::new();
    script.begin(write(B, 0, 10)).call(load(CallKind::MapPages, 0), VM_FAULT_NOPAGE).ret(10);
    script.run().expect(&["VFS write path=/data/b size=10", "VFS fault path=/data/a"]);
}
