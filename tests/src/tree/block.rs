//! The BLK level: which bios are the file's.

use crate::support::{
    KIB, MIB, aio,
    disk::{Device, NVME, traffic},
    files::{self, Buffer, Extents, file, file_in},
    fio::FIO,
    shell::{Undo, sh},
    trials,
    watch::{Watch, bytes, device_ranges, sorted},
};
use libtest_mimic::Trial;
use std::{fs, os::unix::fs::FileExt};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_mapping_gives_bios_and_no_calls,
        direct_io_is_the_files_and_not_the_buffers,
        a_direct_call_does_not_own_the_metadata_it_reads,
        throttled_direct_io_is_still_the_files,
        a_split_bio_counts_once,
        concurrent_and_merging_bios_count_once_each,
        refused_bios_do_not_count,
        synchronous_writes_leave_out_flushes_and_journal,
        a_cold_read_of_large_folios_is_whole,
        writeback_by_another_process_is_the_files,
        a_failed_read_has_no_call,
        hits_and_holes_have_no_bios,
    ]
}

fn a_mapping_gives_bios_and_no_calls() {
    let path = file(MIB);
    let watch = Watch::add(&path);
    let mut mapping = Buffer::map(MIB, libc::MAP_SHARED, Some(&files::open(&path, 0)));
    mapping[600_000] = 1;
    mapping.sync();
    assert_eq!(watch.vfs(), []);
    let byte = Extents::of(&path).sector(600_000) * 512;
    for kind in ['R', 'W'] {
        let ranges = device_ranges(&watch.blk(), kind);
        assert!(
            ranges.iter().any(|&(start, size)| (start..start + size).contains(&byte)),
            "{kind}"
        );
    }
    files::read(&files::open(&path, 0), 0, 1);
    assert_eq!(watch.vfs(), [('R', 0, 1)]);
}

fn direct_io_is_the_files_and_not_the_buffers() {
    let (path, other) = (file(MIB), file(2 * MIB));
    fs::write("/proc/sys/vm/nr_hugepages", "1").unwrap();
    let _undo = Undo("echo 0 > /proc/sys/vm/nr_hugepages".into());
    let mapped = files::open(&other, 0);
    files::read_all(&mapped);
    let (watch, buffers_watch) = (Watch::add(&path), Watch::add(&other));
    let (direct, extents) = (files::open(&path, libc::O_DIRECT), Extents::of(&path));
    for (flags, backing) in [
        (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, None),
        (libc::MAP_SHARED | libc::MAP_ANONYMOUS, None),
        (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB, None),
        (libc::MAP_SHARED, Some(&mapped)),
    ] {
        let mut buffer = Buffer::map(2 * MIB, flags, backing);
        watch.send("reset");
        direct.write_all_at(&buffer[..MIB as usize], 0).unwrap();
        direct.read_exact_at(&mut buffer[..MIB as usize], 0).unwrap();
        for kind in ['R', 'W'] {
            assert_eq!(device_ranges(&watch.blk(), kind), extents.device_ranges(), "{flags:#x}");
        }
    }
    assert_eq!(buffers_watch.lines(), []);

    // A fault on a cold buffer reads the buffer's file in the middle of the direct call.
    files::chill(&other);
    buffers_watch.send("reset");
    watch.send("reset");
    direct.write_all_at(&Buffer::map(MIB, libc::MAP_SHARED, Some(&mapped)), 0).unwrap();
    assert_eq!((bytes(&watch.blk(), 'R'), bytes(&watch.blk(), 'W')), (0, MIB));
    assert!(bytes(&buffers_watch.blk(), 'R') >= MIB);
    assert_eq!(bytes(&buffers_watch.blk(), 'W'), 0);
}

fn a_direct_call_does_not_own_the_metadata_it_reads() {
    for kind in ["ext2", "ext4", "xfs", "btrfs"] {
        // With its usual nodes, btrfs would have all the extents in the one that it reads to mount.
        let mount =
            Device::disk().format_with(kind, if kind == "btrfs" { "-n 4k" } else { "" }, "");
        let path = file_in(&mount.path, "f", 0);
        let direct = files::open(&path, libc::O_DIRECT);
        (0..300).for_each(|block| files::write(&direct, block * 64 * KIB, 4096));
        drop(direct);
        sh!("umount {0}; mount -o noatime {NVME} {0}", mount.path);
        let (watch, direct) = (Watch::add(&path), files::open(&path, libc::O_DIRECT));
        let before = traffic("nvme0n1").0;
        (0..300).for_each(|block| assert_eq!(files::read(&direct, block * 64 * KIB, 4096), 4096));
        assert!(traffic("nvme0n1").0 - before > 300 * 4096, "{kind} read no metadata");
        assert_eq!(bytes(&watch.blk(), 'R'), 300 * 4096, "{kind}");
    }
}

fn throttled_direct_io_is_still_the_files() {
    let path = file(256 * KIB);
    let (watch, group) = (Watch::add(&path), "/sys/fs/cgroup/slow");
    sh!("echo +io > /sys/fs/cgroup/cgroup.subtree_control; mkdir {group}
         echo $(cat /sys/block/vda/dev) riops=100 > {group}/io.max");
    let _undo = Undo(format!("rmdir {group}"));
    let options = "--ioengine=libaio --iodepth=64 --direct=1 --rw=randread --bs=4k";
    sh!("echo $$ > {group}/cgroup.procs; exec {FIO} --name=job --filename={path} {options}");
    assert_eq!(device_ranges(&watch.blk(), 'R'), Extents::of(&path).device_ranges());
    assert_eq!(watch.vfs().len(), 64);
}

fn a_split_bio_counts_once() {
    let mount = Device::disk().format("ext4");
    let path = file_in(&mount.path, "f", MIB);
    let (watch, _limit) = (Watch::add(&path), mount.device.set("max_sectors_kb", "64"));
    files::write(&files::open(&path, libc::O_DIRECT), 0, MIB);
    assert_eq!(device_ranges(&watch.blk(), 'W'), Extents::of(&path).device_ranges());
}

fn concurrent_and_merging_bios_count_once_each() {
    let path = file(MIB);
    let (watch, direct) = (Watch::add(&path), files::open(&path, libc::O_DIRECT));
    let extents = Extents::of(&path);
    let same_block = vec![('R', 8192, 4096); 32];
    let adjacent: Vec<_> = (0..64).map(|block| ('W', block * 4096, 4096)).collect();
    for accesses in [same_block, adjacent] {
        watch.send("reset");
        assert!(aio::uring(&direct, &accesses, 0).iter().all(|&result| result == 4096));
        let bios =
            accesses.iter().map(|&(kind, offset, size)| (kind, extents.sector(offset), size));
        assert_eq!(sorted(watch.blk()), sorted(bios.collect()));
        assert_eq!(sorted(watch.vfs()), accesses);
    }
}

/// With more requests than the device has tags, a bio that may not wait is refused and sent again.
fn refused_bios_do_not_count() {
    let mount = Device::disk().format("ext4");
    let path = file_in(&mount.path, "f", 2 * MIB);
    let _scheduler = mount.device.set("scheduler", "mq-deadline");
    let _tags = mount.device.set("nr_requests", "4");
    let (watch, direct) = (Watch::add(&path), files::open(&path, libc::O_DIRECT));
    let reads: Vec<_> = (0..256).map(|block| ('R', block * 8192, 4096)).collect();
    let before = traffic("nvme0n1").0;
    assert_eq!(aio::uring(&direct, &reads, 0), [4096; 256]);
    assert_eq!(bytes(&watch.blk(), 'R'), traffic("nvme0n1").0 - before);
    assert_eq!(sorted(watch.vfs()), reads);
}

fn synchronous_writes_leave_out_flushes_and_journal() {
    let path = file(0);
    let (watch, direct) = (Watch::add(&path), files::open(&path, libc::O_DIRECT | libc::O_DSYNC));
    (0..100).for_each(|block| files::write(&direct, block * 4096, 4096));
    assert_eq!((watch.vfs().len(), watch.blk().len()), (100, 100));
    assert_eq!(device_ranges(&watch.blk(), 'W'), Extents::of(&path).device_ranges());
}

fn a_cold_read_of_large_folios_is_whole() {
    let mount = Device::disk().format("xfs");
    let path = file_in(&mount.path, "f", 0);
    let direct = files::open(&path, libc::O_DIRECT);
    let buffer = Buffer::new(4 * MIB);
    (0..16).for_each(|piece| direct.write_all_at(&buffer, piece * 4 * MIB).unwrap());
    let watch = Watch::add(&path);
    files::read_all(&files::open(&path, 0));
    assert_eq!(bytes(&watch.blk(), 'R'), 64 * MIB);
    assert_eq!(device_ranges(&watch.blk(), 'R'), Extents::of(&path).device_ranges());
}

fn writeback_by_another_process_is_the_files() {
    let path = file(0);
    let watch = Watch::add(&path);
    sh!("head -c 1M /dev/zero >> {path}");
    assert_eq!(bytes(&watch.vfs(), 'W'), MIB);
    sh!("sync");
    assert_eq!(device_ranges(&watch.blk(), 'W'), Extents::of(&path).device_ranges());
}

fn a_failed_read_has_no_call() {
    let mount = Device::linear().format("ext4");
    let path = file_in(&mount.path, "f", 4096);
    let (watch, direct) = (Watch::add(&path), files::open(&path, libc::O_DIRECT));
    mount.device.reload("error");
    let error = direct.read_at(&mut Buffer::new(4096), 0).unwrap_err();
    let results = aio::uring(&direct, &[('R', 0, 4096)], 0);
    mount.device.reload(&format!("linear {NVME} 20480"));
    assert_eq!((error.raw_os_error(), results), (Some(libc::EIO), vec![-libc::EIO]));
    assert_eq!(watch.vfs(), []);
    files::read(&direct, 0, 4096);
    assert_eq!(watch.vfs(), [('R', 0, 4096)]);
}

fn hits_and_holes_have_no_bios() {
    let path = file(8 * MIB);
    let (watch, file) = (Watch::add(&path), files::open(&path, 0));
    files::read_all(&file);
    assert_eq!(bytes(&watch.blk(), 'R'), 8 * MIB);
    watch.send("reset");
    file.set_len(9 * MIB).unwrap();
    files::read_all(&file);
    assert_eq!((bytes(&watch.vfs(), 'R'), watch.blk()), (9 * MIB, vec![]));
}
