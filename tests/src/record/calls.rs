//! The VFS level.

use crate::support::{
    KIB, MIB, aio,
    disk::Device,
    files::{self, Buffer, Extents, directory, file},
    fio,
    shell::sh,
    trace::{Event, recorded, texts, total},
    trials,
    watch::{joined, sorted},
};
use io_uring::{IoUring, opcode, types::Fd};
use libtest_mimic::Trial;
use nix::{
    fcntl::{
        FallocateFlags, PosixFadviseAdvice, SpliceFFlags, copy_file_range, fallocate,
        posix_fadvise, splice,
    },
    sys::sendfile::sendfile,
};
use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::FileExt},
    process,
};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_files_life_is_told_call_by_call,
        failed_empty_and_short_calls_are_there,
        every_engine_gives_each_request_once,
        copies_count_once_on_each_side,
        every_kind_of_sync_is_seen,
        a_store_is_a_fault_and_no_write,
        reads_say_where_their_data_was,
        a_loop_device_and_a_virtual_machine_are_seen,
    ]
}

fn a_files_life_is_told_call_by_call() {
    let directory = directory();
    let (path, renamed) = (format!("{directory}/f"), format!("{directory}/g"));
    let trace = recorded(|| {
        let file = files::open(&path, libc::O_CREAT | libc::O_APPEND);
        file.set_len(4096).unwrap();
        files::write(&file, 0, 10);
        fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 8192, 4096).unwrap();
        fs::rename(&path, &renamed).unwrap();
        files::write(&files::open(&renamed, 0), 5 << 30, 1);
        fs::remove_file(&renamed).unwrap();
        drop(file);
        File::open(&directory).unwrap().sync_all().unwrap();
    });
    let (before, after) = (trace.on(&path, "VFS", ""), trace.on(&renamed, "VFS", ""));
    assert_eq!(texts(&before, "op"), ["open", "truncate", "write", "fallocate", "rename"]);
    assert_eq!(texts(&after, "op"), ["open", "write", "close", "unlink", "close"]);
    assert_eq!(before[0].text("flags"), "O_RDWR|O_CREAT|O_APPEND|CREATED");
    assert_eq!((before[1].number("offset"), before[2].range()), (4096, (4096, 10)));
    assert_eq!((before[3].number("requested"), before[4].text("new_path")), (4096, &*renamed));
    assert_eq!(after[1].range(), (5_368_709_120, 1));
    let handles =
        [before[0], before[2], after[4], after[0], after[1], after[2]].map(|e| e.number("handle"));
    assert!(
        handles[..3] == [handles[0]; 3]
            && handles[3..] == [handles[3]; 3]
            && handles[0] != handles[3]
    );
    for event in before.iter().chain(&after) {
        assert_eq!(
            (event.text("file"), event.number("pid")),
            (before[0].text("file"), u64::from(process::id()))
        );
        assert_eq!((event.text("comm"), event.text("cgroup")), ("conformance", "/"));
    }
    assert_eq!(trace.on(&directory, "VFS", "fsync").len(), 1);
}

fn failed_empty_and_short_calls_are_there() {
    let path = file(100);
    let (cached, direct) = (files::open(&path, 0), files::open(&path, libc::O_DIRECT));
    let trace = recorded(|| {
        files::read(&cached, 0, MIB);
        files::read(&cached, 4096, 7);
        direct.write_at(&Buffer::new(4096)[1..100], 3).unwrap_err();
        assert_eq!(aio::uring(&cached, &[('R', 0, MIB)], 0), [100]);
    });
    let told = |e: &&Event| (e.range(), e.number("requested"), e.0["errno"].as_i64());
    let told: Vec<_> = trace.on(&path, "VFS", "").iter().map(told).collect();
    let whole = ((0, 100), MIB, None);
    assert_eq!(told, [whole, ((4096, 0), 7, None), ((3, 0), 99, Some(22)), whole]);
}

fn every_engine_gives_each_request_once() {
    each_request_is_given_once(&["psync", "vsync --iodepth=1", "libaio"], MIB);
    for engine in ["posixaio", "io_uring", "io_uring --sqthread_poll=1", "io_uring --fixedbufs=1"] {
        each_request_is_given_once(&[engine], MIB);
    }
    // Workers preempt each other in the hooks, so they get their 256 requests in four short jobs.
    for _ in 0..4 {
        each_request_is_given_once(&["io_uring --force_async=1"], MIB / 4);
    }
}

fn each_request_is_given_once(engines: &[&str], size: u64) {
    let options = engines.iter().map(|engine| {
        [0, 1].map(|direct| {
            format!("--rw=randrw --bs=4k --iodepth=16 --direct={direct} --ioengine={engine}")
        })
    });
    let options: Vec<_> = options.collect();
    let paths: Vec<_> = options.as_flattened().iter().map(|_| file(size)).collect();
    let jobs: Vec<_> =
        paths.iter().map(String::as_str).zip(options.as_flattened().iter().cloned()).collect();
    let mut logs = Vec::new();
    let trace = recorded(|| logs = fio::run(&jobs));
    for (log, job @ (path, options)) in logs.into_iter().zip(&jobs) {
        let calls = [trace.on(path, "VFS", "read"), trace.on(path, "VFS", "write")].concat();
        let access =
            |e: &&Event| (if e.text("op") == "read" { 'R' } else { 'W' }, e.range().0, e.range().1);
        assert_eq!(sorted(calls.iter().map(access).collect()), sorted(log), "{job:?}");
        let fios = trace.on(path, "VFS", "open")[0].number("pid");
        assert!(
            calls.iter().all(|call| call.number("pid") == fios && call.has("duration_ns")),
            "{job:?}"
        );
        if options.contains("direct=0") {
            continue;
        }

        let (bios, extents) = (trace.on(path, "BLK", ""), Extents::of(path));
        assert_eq!(
            sorted(bios.iter().map(|bio| bio.number("parent")).collect()),
            sorted(calls.iter().map(|c| c.number("id")).collect()),
            "{job:?}"
        );
        for bio in bios {
            let call = trace.parent(bio);
            assert_eq!(
                (bio.text("op"), bio.range(), bio.text("cause")),
                (call.text("op"), call.range(), "direct")
            );
            assert_eq!(
                (bio.number("sector"), bio.text("device")),
                (extents.sector(bio.range().0), "vda")
            );
            assert_eq!(bio.number("queue_ns") + bio.number("device_ns"), bio.number("duration_ns"));
            assert!(
                call.number("time_ns") <= bio.number("time_ns") && bio.end_ns() <= call.end_ns()
            );
        }
    }
}

fn copies_count_once_on_each_side() {
    let pairs = [0; 3].map(|_| (file(MIB), file(0)));
    let [first, second, third] =
        pairs.each_ref().map(|(from, to)| (files::open(from, 0), files::open(to, 0)));
    let trace = recorded(|| {
        assert_eq!(sendfile(&first.1, &first.0, None, MIB as usize), Ok(MIB as usize));
        assert_eq!(
            copy_file_range(&second.0, None, &second.1, None, MIB as usize),
            Ok(MIB as usize)
        );
        let ((output, input), flags) = (nix::unistd::pipe().unwrap(), SpliceFFlags::empty());
        while let size @ 1.. = splice(&third.0, None, &input, None, MIB as usize, flags).unwrap() {
            splice(&output, None, &third.1, None, size, flags).unwrap();
        }
    });
    for (from, to) in &pairs {
        for (path, op) in [(from, "read"), (to, "write")] {
            let ranges = trace.on(path, "VFS", op).into_iter().map(Event::range);
            assert_eq!(joined(ranges.filter(|range| range.1 > 0)), [(0, MIB)], "{path}");
        }
        let bios = trace.on(from, "BLK", "read");
        assert_eq!(total(&bios, "size"), MIB);
        assert!(bios.iter().all(|bio| trace.parent(bio).is("VFS", "read")));
    }
}

fn every_kind_of_sync_is_seen() {
    let path = file(8192);
    let file = files::open(&path, 0);
    let mapping = Buffer::map(8192, libc::MAP_SHARED, Some(&file));
    let trace = recorded(|| {
        (0..7).for_each(|_| file.sync_all().unwrap());
        (0..5).for_each(|_| file.sync_data().unwrap());
        (0..3).for_each(|_| mapping.sync());
        let mut ring = IoUring::new(1).unwrap();
        for _ in 0..2 {
            // SAFETY: The request has no buffer.
            unsafe { ring.submission().push(&opcode::Fsync::new(Fd(file.as_raw_fd())).build()) }
                .unwrap();
            ring.submit_and_wait(1).unwrap();
            assert_eq!(ring.completion().next().unwrap().result(), 0);
        }
        files::write(&file, 4096, 1);
        // SAFETY: It takes no pointer.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 4096, 4096, 7) };
        nix::unistd::syncfs(&file).unwrap();
        nix::unistd::syncfs(File::open("/proc").unwrap()).unwrap();
        (0..2).for_each(|_| nix::unistd::sync());
    });
    let (all, one) = (trace.all("VFS", "sync"), trace.all("VFS", "syncfs"));
    assert_eq!((all.len(), texts(&one, "device")), (2, vec!["vda"]));
    assert!(
        all.iter()
            .chain(&one)
            .all(|it| it.has("duration_ns") && !it.has("errno") && !it.has("path"))
    );
    let count = |op| trace.on(&path, "VFS", op).len();
    assert_eq!(["fsync", "fdatasync", "msync", "sync_file_range"].map(count), [9, 5, 3, 1]);
    let bio = trace.on(&path, "BLK", "write")[0];
    assert_eq!((trace.parent(bio).text("op"), bio.text("cause")), ("sync_file_range", "sync"));
}

fn a_store_is_a_fault_and_no_write() {
    let path = file(MIB);
    let mut mapping = Buffer::map(MIB, libc::MAP_SHARED, Some(&files::open(&path, 0)));
    let trace = recorded(|| {
        mapping[600_000] = 1;
        mapping.sync();
        std::hint::black_box(mapping[590_000]);
    });
    let calls = trace.on(&path, "VFS", "");
    assert_eq!(texts(&calls, "op")[..2], ["fault", "msync"]);
    assert_eq!((calls[0].number("offset"), calls[0].text("flags")), (598_016, "WRITE"));
    let covers = |bio: &&Event| (bio.range().0..bio.range().0 + bio.range().1).contains(&600_000);
    let bios: Vec<_> = trace.on(&path, "BLK", "").into_iter().filter(covers).collect();
    assert_eq!(
        (texts(&bios, "op"), texts(&bios, "cause")),
        (vec!["read", "write"], vec!["fault", "sync"])
    );
    assert_eq!([bios[0], bios[1]].map(|bio| trace.parent(bio).text("op")), ["fault", "msync"]);
    assert_eq!(bios[1].number("origin_pid"), u64::from(process::id()));
}

fn reads_say_where_their_data_was() {
    let (path, partly) = (file(8 * MIB), file(64 * KIB));
    let (file, other) = (files::open(&path, 0), files::open(&partly, 0));
    file.set_len(128 * MIB).unwrap();
    posix_fadvise(&other, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM).unwrap();
    let ahead = files::file(MIB);
    let trace = recorded(|| {
        for (offset, size) in [(0, 8 * MIB), (0, 8 * MIB), (100 * MIB, MIB)] {
            files::read(&file, offset, size);
        }
        files::read(&files::open(&path, libc::O_DIRECT), 0, 4096);
        files::read(&other, 0, 4096);
        files::read(&other, 0, 8192);
        aio::uring(&other, &[('R', 16 * KIB, 4096)], 0);
        files::read_all(&files::open(&ahead, 0));
    });
    let reads = trace.on(&path, "VFS", "read");
    assert_eq!(texts(&reads, "cache"), ["miss", "hit", "hole", "direct"]);
    let fetched: Vec<_> = reads.iter().map(|read| total(&trace.children(read), "size")).collect();
    assert_eq!(fetched, [8 * MIB, 0, 0, 4096]);
    assert_eq!(texts(&trace.on(&partly, "VFS", "read"), "cache"), ["miss", "partial", "miss"]);

    let bios = trace.on(&ahead, "BLK", "read");
    for bio in &bios {
        let ((offset, size), call) = (bio.range(), trace.parent(bio));
        let overlaps = offset < call.number("offset") + call.number("requested")
            && call.number("offset") < offset + size;
        assert_eq!(bio.text("cause"), if overlaps { "demand" } else { "readahead" });
        assert_eq!(bio.number("sector"), Extents::of(&ahead).sector(offset));
    }
    assert!(texts(&bios, "cause").contains(&"readahead") && total(&bios, "size") == MIB);
}

fn a_loop_device_and_a_virtual_machine_are_seen() {
    let (backing, image) = (file(MIB), file(MIB));
    let device = Device::looped(&backing, "--direct-io=on");
    let disk = files::open(&device.path, libc::O_DIRECT);
    // A driver that has just been loaded takes a moment to be hooked.
    crate::support::trace::await_mount("/mnt");
    let trace = recorded(|| {
        files::write(&disk, 8192, 4096);
        sh!("qemu-img bench -q -f raw -w -c 64 -d 8 -s 16k -t none -i native {image}");
    });
    let bio = trace.on(&backing, "BLK", "write")[0];
    assert_eq!((bio.range(), trace.parent(bio).range()), ((8192, 4096), (8192, 4096)));
    assert_eq!(
        ["VFS", "BLK"].map(|level| total(&trace.on(&image, level, "write"), "size")),
        [MIB; 2]
    );
}
