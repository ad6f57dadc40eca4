//! The VFS level: every way of reading and writing, once each, with true offsets and sizes.

use crate::support::{
    KIB, MIB, aio,
    disk::Device,
    files::{self, Buffer, file, file_in},
    fio,
    shell::sh,
    trial, trials,
    watch::{Watch, bytes, file_ranges, sorted},
};
use libtest_mimic::Trial;
use nix::{
    fcntl::{SpliceFFlags, copy_file_range, splice},
    sys::{
        sendfile::sendfile64,
        uio::{preadv, pwritev},
    },
};
use std::{
    fs::File,
    io::{IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    process,
};

pub(super) fn trials() -> Vec<Trial> {
    let mut trials = trials![
        plain_positional_and_vectored_calls,
        the_size_is_the_result_and_not_the_request,
        appends_are_at_the_end,
        offsets_have_64_bits,
        a_uring_read_in_several_attempts_is_one_line,
        a_uring_read_that_may_not_wait_ends_short,
        uring_modes_give_each_request_once,
        a_loop_devices_io_is_on_its_file,
        a_loop_device_reads_directly_into_the_cache_above_it,
        a_virtual_machines_io_is_on_its_image,
    ];
    for kind in ["ext4", "xfs", "btrfs", "tmpfs", "overlay"] {
        trials.push(trial(module_path!(), &format!("copies_on_{kind}"), move || copies(kind)));
    }
    trials
}

fn plain_positional_and_vectored_calls() {
    let path = file(64 * KIB);
    let (watch, mut file) = (Watch::add(&path), files::open(&path, 0));
    let (mut first, mut second) = ([0; 10], [0; 20]);
    file.seek(SeekFrom::Start(7)).unwrap();
    file.read_exact(&mut first).unwrap();
    file.write_all(&second).unwrap();
    let mut pieces = [IoSliceMut::new(&mut first), IoSliceMut::new(&mut second)];
    assert_eq!(file.read_vectored(&mut pieces).unwrap(), 30);
    preadv(&file, &mut pieces, 5000).unwrap();
    let pieces = [IoSlice::new(&first), IoSlice::new(&second)];
    assert_eq!(file.write_vectored(&pieces).unwrap(), 30);
    pwritev(&file, &pieces, 6000).unwrap();
    files::read(&file, 9000, 1);
    files::write(&file, 9001, 2);
    let expected = [
        ('R', 7, 10),
        ('W', 17, 20),
        ('R', 37, 30),
        ('R', 5000, 30),
        ('W', 67, 30),
        ('W', 6000, 30),
        ('R', 9000, 1),
        ('W', 9001, 2),
    ];
    assert_eq!(watch.vfs(), expected);
    assert!(watch.lines().iter().all(|line| line.pid == process::id()));
}

fn the_size_is_the_result_and_not_the_request() {
    let path = file(100);
    let watch = Watch::add(&path);
    for flags in [0, libc::O_DIRECT] {
        let file = files::open(&path, flags);
        assert_eq!(files::read(&file, 0, MIB), 100);
        assert_eq!(aio::uring(&file, &[('R', 0, MIB), ('R', MIB, 4096)], 0), [100, 0]);
        assert_eq!(files::read(&file, 4096, 4096), 0);
        assert_eq!(file.write_at(&[], 0).unwrap(), 0);
    }
    files::open(&path, libc::O_DIRECT).write_at(&Buffer::new(4096)[1..100], 3).unwrap_err();
    assert_eq!(watch.vfs(), [('R', 0, 100); 4]);
}

fn appends_are_at_the_end() {
    let path = file(4096);
    let watch = Watch::add(&path);
    files::write(&files::open(&path, libc::O_APPEND), 0, 10);
    assert_eq!(aio::uring(&files::open(&path, 0), &[('W', 0, 4086)], libc::RWF_APPEND), [4086]);
    let direct = files::open(&path, libc::O_APPEND | libc::O_DIRECT);
    assert_eq!(aio::uring(&direct, &[('W', 0, 4096)], 0), [4096]);
    assert_eq!(watch.vfs(), [('W', 4096, 10), ('W', 4106, 4086), ('W', 8192, 4096)]);
}

fn offsets_have_64_bits() {
    let path = file(0);
    let watch = Watch::add(&path);
    files::write(&files::open(&path, 0), 5 << 30, 1);
    assert_eq!(watch.vfs(), [('W', 5_368_709_120, 1)]);
}

/// A file of 64 KiB, open, with only its first page in the cache.
fn partly_cached() -> (String, File) {
    let path = file(64 * KIB);
    let file = files::open(&path, 0);
    nix::fcntl::posix_fadvise(&file, 0, 0, nix::fcntl::PosixFadviseAdvice::POSIX_FADV_RANDOM)
        .unwrap();
    files::read(&file, 0, 4096);
    (path, file)
}

fn a_uring_read_in_several_attempts_is_one_line() {
    let (path, file) = partly_cached();
    let watch = Watch::add(&path);
    assert_eq!(aio::uring(&file, &[('R', 0, 64 * KIB)], 0), [65536]);
    assert_eq!((watch.vfs(), bytes(&watch.blk(), 'R')), (vec![('R', 0, 64 * KIB)], 60 * KIB));
}

fn a_uring_read_that_may_not_wait_ends_short() {
    let (path, file) = partly_cached();
    let watch = Watch::add(&path);
    let [size @ 4096..=65536] = aio::uring(&file, &[('R', 0, 64 * KIB)], libc::RWF_NOWAIT)[..]
    else {
        panic!("the cached page was not read");
    };
    assert_eq!(watch.vfs(), [('R', 0, size as u64)]);
}

fn uring_modes_give_each_request_once() {
    // Workers preempt each other in the hooks, so they get their 256 requests in four short jobs.
    for (mode, jobs) in
        [("--sqthread_poll=1", 1), ("--fixedbufs=1 --registerfiles=1", 1), ("--force_async=1", 4)]
    {
        for direct in [0, 1].repeat(jobs) {
            let path = file(MIB / jobs as u64);
            let watch = Watch::add(&path);
            let options = "--ioengine=io_uring --rw=randrw --bs=4k --iodepth=16";
            let job = [(&*path, format!("{options} --direct={direct} {mode}"))];
            let log = fio::run(&job).remove(0);
            assert_eq!(sorted(watch.vfs()), sorted(log), "{job:?}");
            let calls = watch.lines().into_iter().filter(|line| !line.blk);
            let mut pids: Vec<_> = calls.map(|line| line.pid).collect();
            pids.dedup();
            assert_eq!(pids.len(), 1, "{job:?}");
        }
    }
}

fn a_loop_devices_io_is_on_its_file() {
    // The first round also shows that a driver that is loaded after the watch is followed.
    for options in ["--direct-io=on", ""] {
        let path = file(MIB);
        let watch = Watch::add(&path);
        let device = Device::looped(&path, options);
        let disk = files::open(&device.path, libc::O_DIRECT);
        watch.send("reset");
        files::write(&disk, 8192, 4096);
        files::read(&disk, 65536, 4096);
        disk.sync_all().unwrap();
        assert_eq!(watch.vfs(), [('W', 8192, 4096), ('R', 65536, 4096)], "{options}");
        assert!(bytes(&watch.blk(), 'W') >= 4096);
    }
}

fn a_loop_device_reads_directly_into_the_cache_above_it() {
    let path = file(0);
    let mount = Device::looped(&path, "--direct-io=on").format("ext4");
    let inner = file_in(&mount.path, "f", MIB);
    let (backing, watch) = (Watch::add(&path), Watch::add(&inner));
    files::read_all(&files::open(&inner, 0));
    assert_eq!((bytes(&watch.blk(), 'R'), bytes(&backing.blk(), 'R')), (MIB, MIB));
}

fn a_virtual_machines_io_is_on_its_image() {
    let path = file(MIB);
    let watch = Watch::add(&path);
    sh!("qemu-img bench -q -f raw -w -c 64 -d 8 -s 16k -t none -i native {path}");
    assert_eq!(file_ranges(&watch.vfs(), 'W'), [(0, MIB)]);
    assert_eq!(bytes(&watch.blk(), 'W'), MIB);
}

/// Copies up to `size` bytes at `offset` and returns how many it did.
type Copy = fn(&File, &File, i64, usize) -> usize;

const COPIES: [(&str, Copy); 3] = [
    ("sendfile", |from, to, mut offset, size| {
        sendfile64(to, from, Some(&mut offset), size).unwrap()
    }),
    ("copy_file_range", |from, to, mut offset, size| {
        copy_file_range(from, Some(&mut offset), to, None, size).unwrap()
    }),
    ("splice", |from, to, mut offset, size| {
        let ((output, input), flags) = (nix::unistd::pipe().unwrap(), SpliceFFlags::empty());
        let size = splice(from, Some(&mut offset), input, None, size, flags).unwrap();
        splice(output, None, to, None, size, flags).unwrap()
    }),
];

fn copies(kind: &str) {
    let mount = Device::disk().format(if ["xfs", "btrfs"].contains(&kind) { kind } else { "ext4" });
    let overlay = (kind == "overlay").then(|| mount.overlay());
    let directory = match &overlay {
        Some(overlay) => &overlay.merged,
        None if kind == "tmpfs" => "/tmp",
        None => &mount.path,
    };
    let modes: &[_] = if kind == "tmpfs" { &[0] } else { &[0, libc::O_DIRECT] };
    for (name, copy) in COPIES {
        for &flags in modes {
            let paths = [("from", 2 * MIB), ("to", 0)]
                .map(|(name, size)| file_in(directory, &files::unique(name), size));
            let [source, target] = paths.each_ref().map(|path| Watch::add(path));
            let [from, to] = paths.each_ref().map(|path| files::open(path, flags));
            let mut done = 0;
            while done < MIB {
                done += copy(&from, &to, (MIB + done) as i64, (MIB - done) as usize) as u64;
            }
            let (read, written) = (source.vfs(), target.vfs());
            assert_eq!(file_ranges(&read, 'R'), [(MIB, MIB)], "{name} {flags}");
            assert_eq!(file_ranges(&written, 'W'), [(0, MIB)], "{name} {flags}");
            assert_eq!((bytes(&read, 'W'), bytes(&written, 'R')), (0, 0), "{name} {flags}");

            to.sync_all().unwrap();
            let reflinked = name == "copy_file_range" && ["xfs", "btrfs"].contains(&kind);
            let moved = if reflinked || kind == "tmpfs" { 0 } else { MIB };
            assert_eq!(bytes(&target.blk(), 'W'), moved, "{name} {flags}");
            assert_eq!(bytes(&source.blk(), 'W'), 0, "{name} {flags}");
        }
    }
}
