//! The VFS level: synchronous calls, alone and inside each other.

use crate::support::*;

#[test]
fn a_read_has_its_file_range_thread_and_duration() {
    let mut script = Script::new();
    script.begin(read(A, 8192, 4096)).wait(40_000).ret(4096);
    script.run().expect(&["VFS read path=/data/a offset=8192 requested=4096 size=4096 cache=hit \
         duration_ns=41000 pid=100 tid=101 comm=app cgroup=/group1 !errno !flags !parent"]);
}

#[test]
fn a_change_of_attributes_is_named_by_what_changes() {
    let mut script = Script::new();
    // As chmod, utimensat and chown set them. Each has ATTR_CTIME.
    for detail in [0x41, 0x1_01f0, 0x4846] {
        script.call(Begin { detail, ..by_name(CallKind::SetAttributes, A) }, 0);
    }
    script.run().expect(&["VFS chmod path=/data/a", "VFS utimes", "VFS chown"]);
    let filter = Filter { ops: vec!["utimes".into()], ..Filter::default() };
    script.run_with(filter).expect(&["VFS utimes"]);
}

#[test]
fn a_mapping_has_its_range_and_flags_and_its_address_is_no_error() {
    let mut script = Script::new();
    let detail = (libc::MAP_SHARED << 8 | libc::PROT_READ | libc::PROT_WRITE) as u32;
    let map = Begin { detail, ..call(CallKind::Map, A, 8192, 4096) };
    script.call(map, 0x7fff_ffff_f000).call(map, ENOSPC);
    script.run().expect(&[
        "VFS mmap offset=8192 requested=4096 flags=PROT_READ|PROT_WRITE|MAP_SHARED !errno",
        "VFS mmap errno=28",
    ]);
}

#[test]
fn time_counts_from_the_start_of_the_recording() {
    let mut script = Script::new();
    // Six records have announced the two files.
    script.wait(SECOND).call(read(A, 0, 1), 1).run().expect(&["VFS read time_ns=1000007000"]);
}

#[test]
fn failed_empty_and_short_calls_are_events() {
    let mut script = Script::new();
    script.call(write(A, 0, 100), ENOSPC).call(read(A, 0, 100), EIO);
    script.call(read(A, 500, 100), 0).call(read(A, 450, 100), 50);
    script.run().expect(&[
        "VFS write requested=100 size=0 errno=28",
        "VFS read requested=100 size=0 errno=5 !cache",
        "VFS read requested=100 size=0 !errno !cache",
        "VFS read requested=100 size=50 !errno cache=hit",
    ]);
}

#[test]
fn an_append_is_where_the_filesystem_put_it() {
    let mut script = Script::new();
    script.begin(write(A, 0, 10).with(CallFlags::APPEND)).ret_at(10, 5010);
    script.run().expect(&["VFS write offset=5000 size=10 flags=O_APPEND"]);
}

#[test]
fn a_read_has_none_of_the_flags_that_only_writes_heed() {
    let all = CallFlags::DIRECT | CallFlags::APPEND | CallFlags::DSYNC | CallFlags::NOWAIT;
    let mut script = Script::new();
    script.call(write(A, 0, 1).with(all), EAGAIN).call(read(A, 0, 1).with(all), EAGAIN);
    script.run().expect(&[
        "VFS write flags=O_DIRECT|O_APPEND|O_DSYNC|RWF_NOWAIT",
        "VFS read flags=O_DIRECT|RWF_NOWAIT",
    ]);
}

#[test]
fn a_files_life_is_told_call_by_call() {
    let flags = libc::O_RDWR | libc::O_CREAT | libc::O_SYNC;
    let punch = (libc::FALLOC_FL_KEEP_SIZE | libc::FALLOC_FL_PUNCH_HOLE).cast_unsigned();
    let mut script = Script::new();
    script.call(open(A, flags).with(CallFlags::CREATED), 0).call(write(A, 0, 10), 10);
    script.call(call(CallKind::Truncate, A, 7, 0), 0);
    script.call(Begin { detail: punch, ..call(CallKind::Fallocate, A, 4096, 8192) }, 0);
    script.begin(Begin { detail: libc::O_RDWR.cast_unsigned(), ..close(A) });
    script.call(by_name(CallKind::Unlink, A), 0);
    script.run().expect(&[
        "VFS open handle=1 flags=O_RDWR|O_CREAT|O_DSYNC|O_SYNC|CREATED !offset !errno",
        "VFS write handle=1",
        "VFS truncate handle=1 offset=7 !requested",
        "VFS fallocate offset=4096 requested=8192 flags=FALLOC_FL_KEEP_SIZE|FALLOC_FL_PUNCH_HOLE",
        "VFS close handle=1 flags=O_RDWR !duration_ns",
        "VFS unlink path=/data/a duration_ns=1000 !handle",
    ]);
}

#[test]
fn an_open_names_its_flags() {
    let mut script = Script::new();
    let cases = [
        (libc::O_RDONLY | libc::O_CLOEXEC, "O_RDONLY"),
        (libc::O_WRONLY | libc::O_TRUNC | libc::O_EXCL, "O_WRONLY|O_EXCL|O_TRUNC"),
        (libc::O_ACCMODE | libc::O_NONBLOCK | libc::O_NOATIME, "O_ACCMODE|O_NONBLOCK|O_NOATIME"),
        (libc::O_DIRECT | libc::O_DSYNC | libc::O_APPEND, "O_RDONLY|O_APPEND|O_DSYNC|O_DIRECT"),
        (libc::O_DIRECTORY | libc::O_NOFOLLOW, "O_RDONLY|O_DIRECTORY|O_NOFOLLOW"),
        (libc::O_RDWR | libc::O_TMPFILE, "O_RDWR|O_DIRECTORY|O_TMPFILE"),
    ];
    for (flags, _) in cases {
        script.call(open(A, flags), 0);
    }
    assert_eq!(script.run().column("flags"), cases.map(|case| case.1));
}

#[test]
fn only_the_low_half_of_an_int_result_counts() {
    let mut script = Script::new();
    script.call(fsync(A), 0xffff_fffb).call(fsync(A), 0x1234_0000_0000);
    script.run().expect(&["VFS fsync errno=5", "VFS fsync !errno"]);
}

#[test]
fn each_kind_of_sync_has_its_own_op() {
    let (data, part) = (Begin { detail: 1, ..fsync(A) }, call(CallKind::Sync, A, 4096, 12287));
    let part = Begin { detail: 1, ..part };
    let mut script = Script::new();
    script
        .call(fsync(A), 0)
        .call(data, 0)
        .call(part, 0)
        .call(part.with(CallFlags::URING_THREAD), 0);
    script.call(Begin { detail: 7, ..call(CallKind::SyncRange, A, 0, 512) }, 0);
    script.run().expect(&[
        "VFS fsync !offset !requested",
        "VFS fdatasync !offset",
        "VFS msync offset=4096 requested=8192",
        "VFS fdatasync offset=4096 requested=8192",
        "VFS sync_file_range offset=0 requested=512 \
         flags=SYNC_FILE_RANGE_WAIT_BEFORE|SYNC_FILE_RANGE_WRITE|SYNC_FILE_RANGE_WAIT_AFTER",
    ]);
}

#[test]
fn metadata_calls_are_events() {
    let seek = |whence| Begin { detail: whence, ..call(CallKind::Seek, A, 3, 0) };
    let advise = |advice| Begin { detail: advice, ..call(CallKind::Advise, A, 0, 8192) };
    let mut script = Script::new();
    script.call(seek(2), 1 << 40).call(seek(0), 3).call(seek(3), -6).call(seek(9), -22);
    script.call(advise(3), 0).call(advise(4), 0).call(advise(0), 0).call(advise(9), -22);
    script.call(by_name(CallKind::Stat, A), 0).call(by_name(CallKind::GetXattr, A), -61);
    script.call(by_name(CallKind::SetXattr, A), 0).call(by_name(CallKind::ListXattr, A), 12);
    script.call(by_name(CallKind::RemoveXattr, A), 0);
    script.run().expect(&[
        "VFS lseek flags=SEEK_END offset=1099511627776",
        "VFS lseek flags=SEEK_SET offset=3",
        "VFS lseek flags=SEEK_DATA errno=6 !offset",
        "VFS lseek flags=9 errno=22",
        "VFS readahead flags=POSIX_FADV_WILLNEED requested=8192",
        "VFS fadvise flags=POSIX_FADV_DONTNEED",
        "VFS fadvise !flags",
        "VFS fadvise flags=9 errno=22",
        "VFS stat",
        "VFS getxattr errno=61",
        "VFS setxattr",
        "VFS listxattr !errno",
        "VFS removexattr",
    ]);
}

#[test]
fn the_calls_of_two_threads_do_not_mix() {
    let mut script = Script::new();
    script.begin(read(A, 0, 10)).on(OTHER).begin(read(A, 100, 20));
    script.on(APP).ret(10).on(OTHER).wait(5000).ret(20);
    script.run().expect(&[
        "VFS read pid=100 size=10 duration_ns=2000",
        "VFS read pid=200 size=20 duration_ns=7000",
    ]);
}

#[test]
fn the_sync_inside_a_synchronous_write_is_part_of_it() {
    let mut script = Script::new();
    script.begin(write(A, 0, 10).with(CallFlags::DSYNC));
    script.begin(Begin { detail: 1, ..call(CallKind::Sync, A, 0, 9) });
    script.io(cache_bio(BioOp::Write, A, 0, 4096).with(BioFlags::SYNC)).io(flush()).ret(0).ret(10);
    script.run().expect(&[
        "VFS write flags=O_DSYNC size=10",
        "BLK write parent=0 cause=sync origin_pid=100",
        "BLK flush parent=0 cause=sync",
    ]);
}

#[test]
fn a_helper_with_the_same_kiocb_is_no_second_read() {
    let mut script = Script::new();
    script.begin(read(A, 0, 10)).call(read(A, 0, 10), 10).ret(10);
    script.run().expect(&["VFS read size=10 duration_ns=3000"]);
}

#[test]
fn a_copy_counts_once_on_each_side() {
    for (kind, flag) in [(CallKind::Copy, "COPY"), (CallKind::Remap, "REFLINK")] {
        let mut script = Script::new();
        script.begin(call(kind, A, 0, 8192)).target(B, 4096).ret(8192);
        script.run().expect(&[
            &format!("VFS read path=/data/a offset=0 size=8192 flags={flag}"),
            &format!("VFS write path=/data/b offset=4096 size=8192 flags={flag}"),
        ]);
    }
}

#[test]
fn a_splice_is_an_event_unless_a_read_carries_it_out() {
    let splice = call(CallKind::SpliceRead, A, 0, 100);
    let mut script = Script::new();
    script.call(splice, 100).begin(splice).call(read(A, 0, 60), 60).call(read(A, 60, 40), 40);
    script.ret(100).run().expect(&[
        "VFS read size=100 flags=SPLICE",
        "VFS read size=60 !flags !parent",
        "VFS read size=40 !flags !parent",
    ]);
}

#[test]
fn the_calls_that_carry_a_copy_out_are_its_events() {
    let mut script = Script::new();
    script.begin(call(CallKind::Copy, A, 0, 100)).target(B, 0);
    script.call(call(CallKind::SpliceRead, A, 0, 100), 100);
    script.begin(call(CallKind::SpliceWrite, B, 0, 100).with(CallFlags::TARGET));
    script.call(write(B, 0, 100), 100).ret(100).ret(100);
    script.run().expect(&[
        "VFS read path=/data/a size=100 flags=SPLICE",
        "VFS write path=/data/b size=100 !flags",
    ]);
}

#[test]
fn sync_and_syncfs_are_calls_on_no_file() {
    let whole = |kind, detail| Begin { kind, detail, ..Begin::default() };
    let mut script = Script::new();
    // What is left in the register of a function that returns nothing is no error.
    script.call(whole(CallKind::SyncAll, 0), -5);
    script.call(whole(CallKind::SyncFilesystem, DISK.0), -5);
    script.run().expect(&["VFS sync", "VFS syncfs errno=5"]);
}
