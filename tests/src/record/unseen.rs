//! What cannot be seen is a caveat in the trace, and compressed reads are seen.

use crate::support::{
    KIB, MIB,
    disk::{Device, NVME, traffic},
    files::{self, Buffer, directory, file_in, unique},
    shell::{Undo, sh},
    squashfs,
    trace::{Event, Recorder, caveats, texts, total},
    trials,
};
use libtest_mimic::Trial;
use nix::{
    fcntl::{PosixFadviseAdvice, posix_fadvise},
    sys::signal::Signal,
};
use serde_json::Value;
use std::fs;

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_whole_filesystem_agrees_with_its_device_and_its_reads_are_told_truly,
        each_blind_spot_that_applies_is_a_caveat,
    ]
}

fn report(trace: &str) -> Value {
    serde_json::from_str(&sh!("iotracectl report --json {trace}")).unwrap()
}

/// Also: a trace on the filesystem that it is of, flushes, and mappings on tmpfs.
fn a_whole_filesystem_agrees_with_its_device_and_its_reads_are_told_truly() {
    let (source, memory) = (unique("/tmp/source"), unique("/tmp/memory"));
    let text: Vec<u8> =
        (0..70_000).flat_map(|number| format!("{:014}\n", number * 7919u64).into_bytes()).collect();
    let text = &text[..MIB as usize];
    sh!("mkdir {source} {memory}");
    fs::write(format!("{source}/f"), text).unwrap();
    let mapped = file_in(&memory, "f", 0);

    let packed = ["squashfs", "erofs"].map(|kind| {
        let device = Device::null("");
        match kind {
            "squashfs" => fs::write(&device.path, squashfs::image(text)).unwrap(),
            _ => drop(sh!(
                "mkfs.erofs --quiet -zlz4 {source}.img {source}; cat {source}.img > {}",
                device.path
            )),
        }
        device.mount(kind, "ro")
    });
    let btrfs = Device::null("").format("btrfs");
    sh!("cd {}; touch f; btrfs property set f compression zstd; cat {source}/f > f", btrfs.path);
    let ext4 = Device::linear().format_with("ext4", "-O inline_data", "");
    let inline = [&btrfs, &ext4].map(|mount| file_in(&mount.path, "inline", 50));
    let (synced, sparse) = (file_in(&ext4.path, "f", 0), file_in(&ext4.path, "sparse", 0));
    sh!("truncate -s 1M {sparse} {mapped}; sync; echo 3 > /proc/sys/vm/drop_caches");
    let compressing = [&packed[0], &packed[1], &btrfs];
    let tops = compressing.map(|mount| &*mount.path).join(" ");
    let recorder = Recorder::start_into(
        &format!("{}/t", ext4.path),
        "",
        &format!("{tops} {} {memory}", ext4.path),
    );

    let read_bytes = compressing.map(|mount| {
        let file = files::open_read_only(&format!("{}/f", mount.path), 0);
        let before = traffic(mount.device.name()).0;
        files::read(&file, 0, MIB);
        files::read(&file, 0, MIB);
        traffic(mount.device.name()).0 - before
    });
    for path in inline.iter().chain([&sparse]) {
        files::read(&files::open(path, 0), 0, 4096);
    }
    Buffer::map(MIB, libc::MAP_SHARED, Some(&files::open(&mapped, 0)))[8192] = 1;
    let flushes = || sh!("awk '{{ print $16 }}' /sys/block/nvme0n1/stat").parse::<u64>().unwrap();
    let (file, before) = (files::open(&synced, 0), flushes());
    for block in 0..10 {
        files::write(&file, block * 4096, 4096);
        file.sync_all().unwrap();
    }
    let flushes = flushes() - before;
    files::open(&recorder.file, 0).sync_all().unwrap();

    let (file, trace) = (recorder.file.clone(), recorder.stop());
    for (mount, bytes) in compressing.iter().zip(read_bytes) {
        let path = format!("{}/f", mount.path);
        let (reads, bios) = (trace.on(&path, "VFS", "read"), trace.on(&path, "BLK", "read"));
        assert_eq!(texts(&reads, "cache"), ["miss", "hit"], "{path}");
        // Its extents are looked up meanwhile.
        let is_during = |bio: &&Event| bio.0["parent"] == reads[0].0["id"];
        let all: Vec<_> = trace.all("BLK", "read").into_iter().filter(is_during).collect();
        assert_eq!(total(&all, "size"), bytes, "{path}");
        assert!(
            bytes - total(&bios, "size") <= 32 * KIB && bytes > 64 * KIB,
            "{path}: {bios:?} of {bytes}"
        );
    }
    let caches = [&inline[0], &inline[1], &sparse]
        .map(|path| trace.on(path, "VFS", "read")[0].text("cache"));
    assert_eq!(caches, ["miss", "miss", "hole"]);
    assert_eq!(trace.on(&mapped, "VFS", "fault")[0].number("offset"), 8192);
    let syncs = trace.on(&synced, "VFS", "fsync");
    let flushing =
        syncs.iter().flat_map(|sync| trace.children(sync)).filter(|bio| bio.has("count"));
    assert_eq!((total(&flushing.collect::<Vec<_>>(), "count"), flushes >= 10), (flushes, true));
    assert_eq!(trace.on(&file, "BLK", "").len() + trace.on(&file, "VFS", "").len(), 0);

    let report = report(&file);
    assert_eq!(report["caveats"], serde_json::json!([]));
    let checks = report["device_checks"].as_array().unwrap();
    let check = checks.iter().find(|check| check["device"] == ext4.device.name()).unwrap();
    assert!(
        checks.len() == 4 && check["write_bytes"]["seen"].as_u64().unwrap() > 40 * KIB,
        "{checks:?}"
    );
}

fn each_blind_spot_that_applies_is_a_caveat() {
    let (whole, _table) = (Device::null("").format("ext4"), Device::partition(1));
    let (inside, outside) = (directory(), directory());
    let (swap, linked) = (file_in(&whole.path, "swap", MIB), file_in(&inside, "linked", 1));
    let [dirty, advised] = ["dirty", "advised"].map(|name| file_in(&inside, name, MIB));
    let late = format!("{inside}/late");
    sh!("mkdir {late}; chmod 600 {swap}; mkswap -q {swap}; ln {linked} {outside}/link
         sync; echo 3 > /proc/sys/vm/drop_caches");
    let recorder = {
        // A store to a page that is dirty already causes no fault.
        let _held = files::hold_writeback();
        let mut mapping = Buffer::map(MIB, libc::MAP_SHARED, Some(&files::open(&dirty, 0)));
        mapping[0] = 1;
        let recorder = Recorder::start(&format!("{} {inside} {NVME}", whole.path));
        mapping[0] = 2;
        recorder
    };
    sh!("swapon {swap}; sync");
    let _undo = Undo(format!("swapoff {swap}"));
    // Only the second pass of a sync marks its bios, so something must be dirty again by then.
    sh!("sync -f {inside}");
    files::read(&files::open(&whole.device.path, libc::O_DIRECT), 0, 16 * MIB);
    files::write(&files::open(&format!("{outside}/link"), 0), 0, 1);
    let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
    posix_fadvise(files::open(&advised, 0), 0, 8192, advice).unwrap();

    // No hook is ready for this kind of filesystem, whose file is opened while the recorder sleeps.
    recorder.process.signal(Signal::SIGSTOP);
    sh!("mount -t hugetlbfs late {late}; touch {late}/f");
    let _unmount = Undo(format!("umount {late}"));
    recorder.process.signal(Signal::SIGCONT);
    recorder.settle(&inside);
    let (file, trace) = (recorder.file.clone(), recorder.stop_with_losses());
    assert!(texts(&trace.all("META", "lost"), "cause").contains(&"unhooked"));

    let commands = ["report", "diagnose", "export --format csv -o /dev/null"];
    let said = commands.map(|command| sh!("iotracectl {command} {file} 2>&1 | tr '\\n' ' '"));
    for words in [
        format!("{swap} is a swap file"),
        format!("the device {} counted", whole.device.name()),
        format!("{NVME}: I/O through its partitions"),
        format!("several hard links were used on the filesystem of {inside}"),
        format!("written back to files such as {dirty}"),
        format!("8 KiB that was read of files such as {advised}"),
        format!("the filesystem of {late}/f was hooked only from"),
    ] {
        assert!(
            said.iter().all(|said| said.contains(&words)),
            "no `{words}` in {}",
            caveats(&file)
        );
    }
}
