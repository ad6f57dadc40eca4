//! The BLK level.

use crate::support::{
    KIB, MIB, aio,
    disk::{Device, Mount, NVME, traffic},
    files::{self, Buffer, Extents, file, file_in},
    fio::FIO,
    shell::{Undo, sh},
    trace::{DEVICE, Event, Trace, await_mount, recorded, texts, total},
    trial, trials,
    watch::joined,
};
use libtest_mimic::Trial;
use std::{fs, os::unix::fs::FileExt};

pub(super) fn trials() -> Vec<Trial> {
    let mut trials = trials![
        direct_io_is_the_files_and_not_the_buffers,
        throttled_time_is_time_queued,
        splits_merges_and_refusals_end_once_each,
        stacked_devices_count_once_and_end,
        a_synchronous_write_has_its_flush_apart,
        writeback_names_who_dirtied_the_data,
        slow_and_failing_devices_show,
        a_block_device_is_a_path,
    ];
    for kind in ["ext4", "xfs", "btrfs"] {
        let name = format!("all_traffic_of_{kind}_is_accounted_for");
        trials.push(trial(module_path!(), &name, move || all_traffic_is_accounted_for(kind)));
    }
    trials
}

fn watched(mount: Mount) -> Mount {
    await_mount(&mount.path);
    mount
}

fn ranges(events: &[&Event]) -> Vec<(u64, u64)> {
    joined(events.iter().map(|event| event.range()))
}

/// Checks that each bio is where FIEMAP says, and ended before its call did.
#[track_caller]
fn assert_placed(trace: &Trace, path: &str, bios: &[&Event]) {
    let extents = Extents::of(path);
    assert!(!bios.is_empty());
    for bio in bios {
        assert_eq!(bio.number("sector"), extents.sector(bio.number("offset")), "{bio:?}");
        assert!(
            bio.number("device_ns") > 0 && bio.end_ns() <= trace.parent(bio).end_ns(),
            "{bio:?}"
        );
    }
}

fn direct_io_is_the_files_and_not_the_buffers() {
    let (path, other) = (file(MIB), file(2 * MIB));
    fs::write("/proc/sys/vm/nr_hugepages", "1").unwrap();
    let _undo = Undo("echo 0 > /proc/sys/vm/nr_hugepages".into());
    let (direct, mapped) = (files::open(&path, libc::O_DIRECT), files::open(&other, 0));
    files::read_all(&mapped);
    let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    let trace = recorded(|| {
        for (flags, backing) in [
            (private, None),
            (private | libc::MAP_HUGETLB, None),
            (libc::MAP_SHARED, Some(&mapped)),
        ] {
            direct
                .read_exact_at(&mut Buffer::map(2 * MIB, flags, backing)[..MIB as usize], 0)
                .unwrap();
        }
    });
    let reads = trace.on(&path, "VFS", "read");
    assert!(
        reads.len() == 3 && reads.iter().all(|read| ranges(&trace.children(read)) == [(0, MIB)])
    );
    assert_placed(&trace, &path, &trace.on(&path, "BLK", ""));
    assert!(!trace.on(&other, "VFS", "fault").is_empty());
    assert_eq!(trace.on(&other, "BLK", "read").len(), 0);
}

fn throttled_time_is_time_queued() {
    let (path, group) = (file(256 * KIB), "/sys/fs/cgroup/throttled");
    sh!("echo +io > /sys/fs/cgroup/cgroup.subtree_control; mkdir {group}
         echo $(cat /sys/block/vda/dev) riops=100 > {group}/io.max");
    let _undo = Undo(format!("rmdir {group}"));
    let options = "--ioengine=libaio --iodepth=64 --direct=1 --rw=randread --bs=4k";
    let trace = recorded(|| {
        drop(sh!(
            "echo $$ > {group}/cgroup.procs; exec {FIO} --name=job --filename={path} {options}"
        ));
    });
    let bios = trace.on(&path, "BLK", "read");
    assert_eq!((ranges(&bios), bios[0].text("cgroup")), (vec![(0, 256 * KIB)], "/throttled"));
    assert_placed(&trace, &path, &bios);
    assert!(bios.iter().any(|bio| bio.number("queue_ns") > 200_000_000));
}

fn splits_merges_and_refusals_end_once_each() {
    let mount = watched(Device::partition(2).format("ext4"));
    let paths =
        ["split", "same", "adjacent", "many"].map(|name| file_in(&mount.path, name, 2 * MIB));
    let [split, same, adjacent, many] =
        paths.each_ref().map(|path| files::open(path, libc::O_DIRECT));
    let disk = Device::disk();
    for (scheduler, tags) in [("none", None), ("mq-deadline", Some("4"))] {
        let _settings = [disk.set("scheduler", scheduler), disk.set("max_sectors_kb", "64")];
        let _tags = tags.map(|tags| disk.set("nr_requests", tags));
        let trace = recorded(|| {
            files::write(&split, 0, MIB);
            aio::uring(&same, &[('R', 8192, 4096); 32], 0);
            aio::uring(
                &adjacent,
                &(0..64).map(|block| ('W', block * 4096, 4096)).collect::<Vec<_>>(),
                0,
            );
            aio::uring(
                &many,
                &(0..1000).map(|block| ('R', block % 256 * 8192, 4096)).collect::<Vec<_>>(),
                0,
            );
        });
        let bios = paths.each_ref().map(|path| trace.on(path, "BLK", ""));
        assert_eq!(
            (ranges(&bios[0]), [1, 2, 3].map(|at| bios[at].len())),
            (vec![(0, MIB)], [32, 64, 1000])
        );
        for (path, bios) in paths.iter().zip(&bios) {
            assert_placed(&trace, path, bios);
            assert!(bios.iter().all(|bio| bio.text("device") == "nvme0n1p2" && !bio.has("errno")));
        }
    }
}

fn stacked_devices_count_once_and_end() {
    let minor = "--minor 300 --major $(awk '/device-mapper/{print $1}' /proc/devices)";
    let stacks: [&dyn Fn() -> Device; 3] =
        [&|| Device::mapper(&format!("linear {NVME} 2048"), minor), &Device::mirror, &|| {
            Device::looped(&file_in("/tmp", "looped", 0), "--sector-size 4096")
        }];
    for stack in stacks {
        let mount = watched(stack().format("ext4"));
        let path = file_in(&mount.path, "f", 4 * MIB);
        let direct = files::open(&path, libc::O_DIRECT);
        let trace = recorded(|| {
            files::write(&direct, 0, 4 * MIB);
            aio::uring(
                &direct,
                &(0..1000).map(|block| ('R', block * 4096, 4096)).collect::<Vec<_>>(),
                0,
            );
        });
        let (writes, reads) = (trace.on(&path, "BLK", "write"), trace.on(&path, "BLK", "read"));
        assert_eq!(
            (ranges(&writes), reads.len()),
            (vec![(0, 4 * MIB)], 1000),
            "{} {:?}",
            mount.device.path,
            reads.iter().find(|r| !r.has("device_ns"))
        );
        assert_placed(&trace, &path, &[writes, reads.clone()].concat());
        assert_eq!(reads[0].text("device"), mount.device.name());
    }
    fs::remove_file("/tmp/looped").unwrap();
}

fn a_synchronous_write_has_its_flush_apart() {
    let paths = [file(400 * KIB), file(400 * KIB)];
    let [waited, queued] =
        paths.each_ref().map(|path| files::open(path, libc::O_DIRECT | libc::O_DSYNC));
    let trace = recorded(|| {
        (0..100).for_each(|block| files::write(&waited, block * 4096, 4096));
        (0..100).for_each(|block| drop(aio::uring(&queued, &[('W', block * 4096, 4096)], 0)));
    });
    for path in &paths {
        let (calls, bios) = (trace.on(path, "VFS", ""), trace.on(path, "BLK", ""));
        assert_eq!(
            (texts(&calls, "op"), bios.len(), total(&bios, "size")),
            (vec!["write"; 100], 100, 409_600)
        );
        assert_placed(&trace, path, &bios);
        for call in calls {
            let is_flush =
                |bio: &&Event| bio.text("flags").contains("REQ_PREFLUSH") && bio.has("duration_ns");
            assert!(trace.children(call).iter().any(is_flush), "{:?}", trace.children(call));
        }
    }
}

fn writeback_names_who_dirtied_the_data() {
    let (path, mut pids) = (file(0), Vec::new());
    let trace = recorded(|| {
        for seek in [0, 8] {
            pids.push(sh!(
                "echo $$; exec dd if=/dev/zero of={path} bs=1M count=1 seek={seek} conv=notrunc"
            ));
        }
        sh!("sync");
    });
    let bios = trace.on(&path, "BLK", "write");
    assert_eq!(total(&bios, "size"), 2 * MIB);
    for bio in bios {
        assert_eq!((bio.text("cause"), bio.has("parent")), ("writeback", false));
        assert_eq!(
            bio.number("origin_pid").to_string(),
            pids[usize::from(bio.number("offset") >= MIB)]
        );
    }
}

fn slow_and_failing_devices_show() {
    let mount = watched(Device::linear().format("ext4"));
    let (path, bad) = (file_in(&mount.path, "f", 64 * KIB), file_in(&mount.path, "g", 4096));
    let [slow, failing] = [&path, &bad].map(|path| files::open(path, libc::O_DIRECT));
    let trace = recorded(|| {
        mount.device.reload(&format!("delay {NVME} 20480 50"));
        aio::flood(&slow, 8, || {});
        // This one is written to the trace before it ends.
        mount.device.reload(&format!("delay {NVME} 20480 1200 {NVME} 20480 0"));
        files::read(&slow, 4096, 4096);
        mount.device.reload("error");
        failing.read_at(&mut Buffer::new(4096), 0).unwrap_err();
        mount.device.reload(&format!("linear {NVME} 20480"));
    });
    for level in ["VFS", "BLK"] {
        let reads = trace.on(&path, level, "read");
        // The delay is counted in ticks of 4 ms.
        assert!(
            reads.len() == 9 && reads.iter().all(|read| read.number("duration_ns") > 46_000_000),
            "{reads:?}"
        );
        assert!(reads[8].number("duration_ns") > 1_190_000_000 && reads[8].range() == (4096, 4096));
        let failed = trace.on(&bad, level, "read")[0];
        assert_eq!(["errno", "size", "requested"].map(|field| failed.number(field)), [5, 0, 4096]);
    }
}

fn a_block_device_is_a_path() {
    let trace = recorded(|| {
        files::write(&files::open(DEVICE, libc::O_DIRECT), MIB, 8192);
        let cached = files::open(DEVICE, 0);
        files::write(&cached, 2 * MIB, 4096);
        cached.sync_all().unwrap();
        files::read(&cached, 3 * MIB, 4096);
    });
    let ops = ["open", "write", "close", "open", "write", "fsync", "read", "close"];
    assert_eq!(texts(&trace.on(DEVICE, "VFS", ""), "op"), ops);
    let bios = trace.on(DEVICE, "BLK", "");
    let told = |bio: &&Event| {
        (
            bio.text("cause").to_owned(),
            bio.range(),
            bio.number("sector"),
            trace.parent(bio).text("op").to_owned(),
        )
    };
    let expected = [
        ("direct", MIB, 8192, "write"),
        ("sync", 2 * MIB, 4096, "fsync"),
        ("demand", 3 * MIB, 4096, "read"),
    ];
    let expected = expected
        .map(|(cause, at, size, op)| (cause.to_owned(), (at, size), at / 512, op.to_owned()));
    assert_eq!(bios.iter().map(told).collect::<Vec<_>>(), expected);
}

/// The filesystem's module may be loaded only now, in the middle of the recording.
fn all_traffic_is_accounted_for(kind: &str) {
    let mount = watched(Device::disk().format(kind));
    let (path, log) = (file_in(&mount.path, "f", 8 * MIB), file_in(&mount.path, "log", 0));
    let quiet = || {
        sh!("fsfreeze -f {0}; fsfreeze -u {0}; sync -f {0}", mount.path);
        traffic("nvme0n1")
    };
    let (before, mut after) = (quiet(), (0, 0));
    let trace = recorded(|| {
        files::read_all(&files::open(&path, 0));
        files::write(&files::open(&path, libc::O_DIRECT), MIB, 3 * MIB);
        let appended = files::open(&log, libc::O_APPEND);
        for _ in 0..20 {
            files::write(&appended, 0, 5000);
            appended.sync_all().unwrap();
        }
        drop(appended);
        sh!(
            "cd {}; mkdir d; for n in {{1..50}}; do echo $n > d/$n; done; mv d e; sync; rm e/1*
             echo 3 > /proc/sys/vm/drop_caches; cat e/* > /dev/null",
            mount.path
        );
        after = quiet();
    });
    let on_disk = |op| {
        trace
            .all("BLK", op)
            .into_iter()
            .filter(|bio| bio.text("device") == "nvme0n1")
            .collect::<Vec<_>>()
    };
    let (reads, writes) = (on_disk("read"), on_disk("write"));
    assert_eq!(
        (total(&reads, "size"), total(&writes, "size")),
        (after.0 - before.0, after.1 - before.1)
    );
    for bio in reads.iter().chain(&writes) {
        assert_eq!(
            bio.has("path"),
            !["journal", "metadata"].contains(&bio.text("cause")),
            "{bio:?}"
        );
        assert!(bio.has("duration_ns"), "{bio:?}");
    }
    assert_eq!(ranges(&trace.on(&path, "BLK", "read")), [(0, 8 * MIB)]);
    assert_eq!(ranges(&trace.on(&path, "BLK", "write")), [(MIB, 3 * MIB)]);
    assert_eq!(trace.on(&log, "VFS", "fsync").len(), 20);
    for sync in trace.on(&log, "VFS", "fsync") {
        let causes = texts(&trace.children(sync), "cause");
        assert!(causes.contains(&"sync") && causes.contains(&"journal"), "{causes:?}");
    }
}
