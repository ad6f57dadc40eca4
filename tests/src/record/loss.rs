//! What is lost is counted, and what was written stays.

use crate::support::{
    MIB, aio,
    disk::{Device, NVME},
    eventually,
    files::{self, directory, file, file_in},
    fio::FIO,
    hooked,
    shell::{Undo, run, sh},
    trace::{Trace, await_mount, end_shared, record, recorded, with_shared},
    trials,
    watch::sorted,
};
use libtest_mimic::Trial;
use nix::sys::signal::Signal;
use serde_json::Value;
use std::{fs, io::Read, os::unix::fs::FileExt, thread};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        many_sleeping_callers_are_all_seen,
        heavy_loads_are_recorded_or_counted,
        a_killed_recorder_leaves_its_events,
        a_full_disk_ends_the_recording_and_not_the_command,
    ]
}

fn many_sleeping_callers_are_all_seen() {
    let mount = Device::linear().format("ext4");
    await_mount(&mount.path);
    let path = file_in(&mount.path, "f", MIB);
    let direct = &files::open(&path, libc::O_DIRECT);
    mount.device.reload(&format!("delay {NVME} 20480 500 {NVME} 20480 0"));
    let (idle, wake) = std::io::pipe().unwrap();
    let trace = recorded(|| {
        thread::scope(|scope| {
            (0..64).for_each(|_| drop(scope.spawn(|| (&idle).read(&mut [0]).unwrap())));
            let readers =
                (0..64).map(|block| scope.spawn(move || files::read(direct, block * 4096, 4096)));
            for reader in readers.collect::<Vec<_>>() {
                assert_eq!(reader.join().unwrap(), 4096);
            }
            drop(wake);
        });
    });
    let bios = trace.on(&path, "BLK", "read");
    assert!(bios.len() == 64 && bios.iter().all(|bio| trace.parent(bio).range() == bio.range()));
    let calls = trace.on(&path, "VFS", "read").iter().map(|call| call.range()).collect();
    assert_eq!(sorted(calls), (0..64).map(|block| (block * 4096, 4096)).collect::<Vec<_>>());
}

/// The reads of a file at both levels, and the events lost, by `report`.
pub(super) fn counts(trace: &str, path: &str) -> [u64; 3] {
    let report: Value =
        serde_json::from_str(&sh!("iotracectl report --json {trace} --path {path}")).unwrap();
    let file = &report["files"][0];
    let reads = |level: &str| file[level]["reads"].as_u64().unwrap_or(0);
    [reads("vfs"), reads("blk"), report["lost"].as_u64().unwrap()]
}

#[track_caller]
fn assert_accounted(done: u64, (calls, bios, lost): (u64, u64, u64)) {
    let is_balanced = calls.max(bios) <= done && calls + bios + lost >= 2 * done;
    assert!(is_balanced && bios > 0, "{calls} calls, {bios} bios and {lost} lost of {done} reads");
}

fn heavy_loads_are_recorded_or_counted() {
    let mount = Device::linear().format("ext4");
    await_mount(&mount.path);
    let [deep, flooded, unseen] = [file(4 * MIB), file_in(&mount.path, "f", 4096), file(1)];
    with_shared(|recorder| {
        let mut lost = counts(&recorder.file, "/")[2];
        let mut after = |path: &str| {
            recorder.settle("/mnt");
            let [calls, bios, so_far] = counts(&recorder.file, path);
            (calls, bios, so_far - std::mem::replace(&mut lost, so_far))
        };

        let size = || fs::metadata(&recorder.file).unwrap().len();
        let before = size();
        sh!(
            "{FIO} --name=job --filename={deep} --ioengine=libaio --direct=1 --rw=randread --bs=4k \
             --iodepth=64 --iodepth_batch=64 --iodepth_batch_complete=64 --gtod_reduce=1 --io_size=800000k"
        );
        let (calls, bios, shortfall) = after(&deep);
        assert_accounted(200_000, (calls, bios, shortfall));
        assert!(size() - before <= 24 * (calls + bios), "{} bytes", size() - before);

        let direct = files::open(&flooded, libc::O_DIRECT);
        sh!("dmsetup suspend --nolockfs {}", mount.device.path);
        let resume = Undo(format!("dmsetup resume {}", mount.device.path));
        aio::flood(&direct, 36_000, || {
            // By then the recorder has had to write them all unfinished.
            recorder.settle("/mnt");
            drop(resume);
        });
        let (calls, bios, shortfall) = after(&flooded);
        assert_accounted(36_000, (calls, bios, shortfall));

        let cached = files::open(&unseen, 0);
        files::read(&cached, 0, 1);
        after(&unseen);
        recorder.process.signal(Signal::SIGSTOP);
        (0..1_000_000).for_each(|_| cached.read_exact_at(&mut [0], 0).unwrap());
        recorder.process.signal(Signal::SIGCONT);
        // A marker would be lost too until there is room again.
        eventually("it has caught up", || counts(&recorder.file, &unseen)[2] > shortfall + 500_000);
        let (calls, _, shortfall) = after(&unseen);
        // The filesystem's own writes meanwhile are lost with them.
        assert!(
            (1_000_000..1_000_500).contains(&(calls - 1 + shortfall)),
            "{calls} and {shortfall}"
        );
        assert!(
            sh!("iotracectl report {} --path {unseen}", recorder.file)
                .contains("Incomplete: up to")
        );
        let memory =
            sh!("awk '/RssAnon/ {{ print $2 }}' /proc/$(pgrep -f '^iotracectl record')/status");
        assert!(memory.parse::<u64>().unwrap() < 128 << 10, "{memory} KiB");
    });
}

fn a_killed_recorder_leaves_its_events() {
    let path = file(0);
    // The ends that the test before made it lose are still being counted, as `unpaired`.
    let seen =
        with_shared(|recorder| recorder.during(|| files::write(&files::open(&path, 0), 7, 1)));
    if seen.on(&path, "VFS", "write").is_empty() {
        seen.complete();
    }
    let trace = with_shared(|recorder| recorder.file.clone());
    assert!(hooked().contains("ext4_file_write_iter"));
    end_shared();
    let exported =
        run(&format!("iotracectl export --format csv {trace} --path {path} | grep -c ,VFS,write,"));
    assert_eq!(exported.stdout, "1");
    assert!(exported.stderr.contains("cut off"), "{}", exported.stderr);
    eventually("the hooks are gone", || {
        !hooked().contains("submit_bio") && !hooked().contains("ext4_file_write_iter")
    });
    fs::remove_file(trace).unwrap();
}

fn a_full_disk_ends_the_recording_and_not_the_command() {
    let (small, path) = (directory(), file(0));
    sh!("mount -t tmpfs -o size=16k small {small}");
    let _undo = Undo(format!("umount {small}"));
    let work =
        format!("dd if=/dev/zero of={path} bs=1 count=20000 status=none; sleep 1; echo done");
    let finished = run(&format!("{} -o {small}/t {path} -- sh -c '{work}'", record()));
    assert_eq!((finished.status, &*finished.stdout), (1, "done"));
    assert!(finished.stderr.contains("No space left"), "{}", finished.stderr);
    let trace = Trace::export(&format!("{small}/t"));
    let writes = trace.on(&path, "VFS", "write");
    assert!(
        writes.len() > 1000
            && (0..).zip(writes).all(|(offset, write)| write.range() == (offset, 1))
    );
}
