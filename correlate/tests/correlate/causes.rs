//! Why each bio was made, and for which call, file and process.

use crate::support::*;

fn writeback(file: FileKey, offset: u64, size: u64) -> Bio {
    cache_bio(BioOp::Write, file, offset, size)
}

#[test]
fn a_read_is_demand_if_it_overlaps_what_was_asked_for() {
    let mut script = Script::new();
    script.begin(read(A, 4000, 200)).io(cache_bio(BioOp::Read, A, 4096, 4096));
    script.io(cache_bio(BioOp::Read, A, 8192, 4096)).ret(200).run().expect(&[
        "VFS read",
        "BLK read parent=0 path=/data/a offset=4096 cause=demand",
        "BLK read parent=0 path=/data/a offset=8192 cause=readahead",
    ]);
}

#[test]
fn a_partial_write_demands_its_page_and_advice_reads_ahead() {
    let fill = cache_bio(BioOp::Read, A, 0, 4096);
    let mut script = Script::new();
    script.begin(write(A, 10, 10)).io(fill).ret(10);
    script.begin(Begin { detail: 3, ..call(CallKind::Advise, A, 0, 4096) }).io(fill).ret(0);
    script.io(fill.with(BioFlags::RAHEAD)).io(fill).run().expect(&[
        "VFS write",
        "BLK read parent=0 cause=demand",
        "VFS readahead",
        "BLK read parent=2 cause=readahead",
        "BLK read !parent cause=readahead",
        "BLK read !parent cause=demand",
    ]);
}

#[test]
fn compressed_data_has_its_file_but_no_offset() {
    let opaque = own_bio(BioOp::Read, 4096).with(BioFlags::OPAQUE);
    let mut script = Script::new();
    script.begin(read(A, 0, 10)).io(opaque).mark(MarkerKind::CacheMiss, A.0).io(opaque).ret(10);
    script.begin(call(CallKind::Fault, B, 0, 4096));
    script.io(cache_bio(BioOp::Read, B, 0, 4096).with(BioFlags::OPAQUE)).ret(0x200).io(opaque);
    script.run().expect(&[
        "VFS read",
        "BLK read parent=0 path=/data/a cause=readahead !offset",
        "BLK read parent=0 path=/data/a cause=demand !offset",
        "VFS fault",
        "BLK read parent=3 path=/data/b cause=fault !offset",
        "BLK read cause=metadata !path",
    ]);
}

#[test]
fn the_bios_of_a_direct_call_follow_each_other_in_the_file() {
    let part = direct_bio(BioOp::Write, 4096);
    let mut script = Script::new();
    script.begin(direct(write(A, 8192, 1 << 20))).io(part).io(part);
    script.io(Bio { offset: 65536, end: 69632, ..part }).io(part).io(own_bio(BioOp::Read, 4096));
    script.ret(1 << 20).run().expect(&[
        "VFS write flags=O_DIRECT",
        "BLK write parent=0 path=/data/a cause=direct offset=8192 !origin_pid",
        "BLK write parent=0 offset=12288",
        "BLK write parent=0 offset=65536",
        "BLK write parent=0 offset=69632",
        "BLK read parent=0 cause=metadata !path",
    ]);
}

#[test]
fn the_copies_for_two_mirrors_have_one_offset() {
    let copy = Bio { vector: 0x99, ..direct_bio(BioOp::Write, 4096).with(BioFlags::BORROWS) };
    let mut script = Script::new();
    script.begin(direct(write(A, 0, 8192))).io(copy).io(Bio { device: WITH_FUA, ..copy });
    script.io(Bio { position: BvecPosition::new(1, 0), ..copy }).ret(8192);
    assert_eq!(script.run().column("offset")[1..], ["0", "0", "4096"]);
}

#[test]
fn a_direct_copys_bios_go_to_the_side_that_they_are_for() {
    let mut script = Script::new();
    script.begin(direct(call(CallKind::Copy, A, 0, 512))).target(B, 4096);
    script.io(direct_bio(BioOp::Read, 512)).io(direct_bio(BioOp::Write, 512)).ret(512);
    script.run().expect(&[
        "VFS read",
        "VFS write",
        "BLK read parent=0 path=/data/a offset=0",
        "BLK write parent=1 path=/data/b offset=4096",
    ]);
}

#[test]
fn writeback_names_the_last_process_that_wrote_the_data() {
    let mut script = Script::new();
    script.call(write(A, 0, 12288), 12288).on(OTHER).call(write(A, 4096, 4096), 4096);
    script.call(direct(write(A, 16384, 4096)), 4096).on(KWORKER);
    for page in 0..5 {
        script.io(writeback(A, page * 4096, 4096));
    }
    let trace = script.run();
    assert_eq!(trace.column("origin_pid")[3..], ["100", "200", "100", "-", "-"]);
    assert_eq!(trace.select("BLK write cause=writeback pid=7 path=/data/a !parent").len(), 5);
}

#[test]
fn a_sync_is_the_parent_of_what_it_or_a_worker_writes_back_for_it() {
    let urgent = |file| writeback(file, 0, 4096).with(BioFlags::SYNC);
    let mut script = Script::new();
    script.call(write(A, 0, 10), 10).on(OTHER).begin(fsync(A)).io(urgent(A));
    script.on(KWORKER).io(urgent(A)).io(urgent(B)).io(writeback(A, 0, 4096));
    script.on(OTHER).io(flush()).ret(0).on(KWORKER).io(urgent(A)).run().expect(&[
        "VFS write",
        "VFS fsync",
        "BLK write parent=1 cause=sync origin_pid=100",
        "BLK write parent=1 cause=sync pid=7",
        "BLK write !parent cause=writeback",
        "BLK write !parent cause=writeback",
        "BLK flush parent=1 cause=sync",
        "BLK write !parent cause=writeback",
    ]);
}

#[test]
fn a_journal_write_is_for_the_oldest_sync_that_waits_when_it_ends() {
    let commit = own_bio(BioOp::Write, 4096).with(BioFlags::SYNC);
    let third = Thread::new(300, 300, "third");
    let mut script = Script::new();
    script.begin(fsync(A)).on(OTHER).begin(fsync(B)).on(third).begin(fsync(B));
    script.on(JBD2).io(commit);
    let bio = script.submit(commit);
    script.on(third).mark(MarkerKind::JournalWait, 0).on(OTHER).mark(MarkerKind::JournalWait, 0);
    script.serve(&bio).on(JBD2).io(Bio { device: WITH_FUA, ..commit });
    script.on(APP).ret(0).on(OTHER).ret(0).on(third).ret(0).run().expect(&[
        "VFS fsync pid=100",
        "VFS fsync pid=200",
        "VFS fsync pid=300",
        "BLK write cause=journal !parent !path",
        "BLK write cause=journal parent=1",
        "BLK write cause=journal !parent",
    ]);
}

#[test]
fn a_log_that_a_sync_writes_itself_is_the_journal() {
    let plain = own_bio(BioOp::Write, 4096);
    let mut script = Script::new();
    script.announce(File { device: ANONYMOUS, magic: Magic::BTRFS, ..regular(C) }, "/c");
    script.begin(fsync(A)).io(plain.with(BioFlags::META | BioFlags::SYNC | BioFlags::IDLE));
    script.io(plain).ret(0).begin(fsync(C)).io(plain).ret(0).run().expect(&[
        "VFS fsync",
        "BLK write parent=0 cause=journal",
        "BLK write parent=0 cause=metadata",
        "VFS fsync",
        "BLK write parent=3 cause=journal",
    ]);
}

#[test]
fn a_block_device_is_a_file_whose_offsets_are_its_own() {
    const NODE: FileKey = FileKey(0xd << 32);
    let raw = |op, size| Bio { attribution: Attribution::Device, sector: 8, ..own_bio(op, size) };
    let mut script = Script::new();
    script.control(|correlator, _| correlator.add_device([C, NODE], DISK, b"/dev/vda"));
    script.announce(regular(NODE), "/vda").call(Begin { handle: 9, ..open(NODE, 0) }, 0);
    script.begin(Begin { handle: 9, ..direct(read(C, 4096, 512)) }).io(raw(BioOp::Read, 512));
    script.ret(512).begin(read(C, 4096, 10)).io(raw(BioOp::Read, 4096)).ret(10).on(KWORKER);
    script.io(raw(BioOp::Write, 4096)).io(raw(BioOp::Discard, 4096));
    script.io(raw(BioOp::Write, 512).with(BioFlags::SYNC | BioFlags::IDLE));
    script.io(raw(BioOp::Write, 0).with(BioFlags::PREFLUSH));
    script.io(Bio { device: WITH_FUA, ..raw(BioOp::Write, 512) });
    let trace = script.run();
    trace.expect(&[
        "VFS open handle=1",
        "VFS read handle=1 cache=direct",
        "BLK read parent=1 offset=4096 cause=direct",
        "VFS read cache=miss",
        "BLK read parent=3 offset=4096 cause=demand",
        "BLK write cause=writeback",
        "BLK discard !cause",
        "BLK write cause=direct",
        "BLK flush cause=sync !offset",
    ]);
    assert_eq!(trace.select("path=/dev/vda kind=device file=254:0").len(), 9);
    assert_eq!(trace.caveats, [""; 0]);
}
