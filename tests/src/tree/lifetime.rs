//! Starting, stopping, unmounting and deleting, also in the middle of I/O.

use crate::support::{
    MIB,
    backend::{Backend, Stopped, backend},
    disk::{Device, NVME},
    eventually,
    files::{self, file, file_in},
    fio::FIO,
    hooked,
    shell::{Background, fails, run, sh},
    trials,
    watch::{Line, Watch},
};
use libtest_mimic::Trial;
use nix::sys::statvfs::statvfs;
use std::{
    fs::{self, File},
    io::Read,
};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_watch_does_not_keep_a_filesystem_busy,
        a_watch_does_not_keep_deleted_blocks,
        removing_and_stopping_during_io_harms_nothing,
        the_default_capacity_is_a_parameter,
        with_nothing_watched_nothing_is_attached,
    ]
}

fn a_watch_does_not_keep_a_filesystem_busy() {
    for kind in ["ext4", "xfs", "btrfs"] {
        let mount = Device::disk().format(kind);
        let path = file_in(&mount.path, "f", 0);
        let old = Watch::add(&path);
        files::write(&files::open(&path, 0), 0, 4096);
        let mut log = File::open(old.file("log")).unwrap();
        sh!("umount {}", mount.path);
        // An exclusive open succeeds only when the filesystem has really let go of the device.
        files::open(NVME, libc::O_EXCL);
        assert_eq!((old.vfs().len(), old.blk().len(), old.stat("present")), (1, 1, 0));
        assert!(log.read(&mut [0; 100]).unwrap() > 0);

        sh!("mount -o noatime {NVME} {}", mount.path);
        let new = Watch::add(&path);
        files::read(&files::open(&path, 0), 0, 1);
        assert_eq!((old.vfs().len(), new.vfs()), (1, vec![('R', 0, 1)]));
    }
}

fn a_watch_does_not_keep_deleted_blocks() {
    let mount = Device::disk().format("ext4");
    let free = || statvfs(mount.path.as_str()).unwrap().blocks_free();
    let empty = free();
    let path = file_in(&mount.path, "f", 4 * MIB);
    let watch = Watch::add(&path);
    files::read(&files::open(&path, 0), 0, 1);
    assert!(free() < empty);
    fs::remove_file(&path).unwrap();
    sh!("sync");
    assert_eq!((free(), watch.vfs()), (empty, vec![('R', 0, 1)]));
}

fn removing_and_stopping_during_io_harms_nothing() {
    let paths = [file(MIB), file(MIB), file(MIB)];
    let done = files::unique("/tmp/done");
    let mut fio = Background::start(&format!(
        "exec {FIO} --output=/dev/null --rw=randwrite --bs=8k --verify=crc32c --verify_backlog=16 \
         --verify_state_save=0 --time_based --runtime=600 --iodepth=8 --trigger-file={done} \
         --name=a --filename={} --ioengine=libaio --direct=1 \
         --name=b --filename={} --ioengine=io_uring --direct=1 \
         --name=c --filename={} --ioengine=psync --fsync=8",
        paths[0], paths[1], paths[2]
    ));
    let watch_all = || {
        let watches = paths.each_ref().map(|path| Watch::with_capacity(path, 100));
        eventually("there is I/O", || watches.iter().all(|watch| watch.stat("overwritten") > 0));
        let logs = watches.each_ref().map(|watch| File::open(watch.file("log")).unwrap());
        (watches, logs)
    };
    let assert_whole_or_refused = |logs: [File; 3]| {
        for mut log in logs {
            let mut text = String::new();
            assert!(log.read_to_string(&mut text).is_err() || Line::parse_log(&text).len() == 100);
        }
    };

    let (watches, logs) = watch_all();
    drop(watches);
    assert_whole_or_refused(logs);

    let (_watches, logs) = watch_all();
    fs::remove_file(&paths[2]).unwrap();
    let _stopped = Stopped::new();
    assert_whole_or_refused(logs);

    File::create(done).unwrap();
    assert_eq!(fio.wait(), Some(0));
}

fn the_default_capacity_is_a_parameter() {
    let _stopped = Stopped::new();
    fails(1, "iotracectl serve --daemon", &format!("iotracectl add {}", file(0)));
    for bad in [0, 1 << 23] {
        assert_ne!(run(&backend().start_command(Some(bad))).status, 0);
        assert!(!backend().is_running());
    }
    backend().start(Some(100));
    if backend() == Backend::Module {
        assert_eq!(sh!("cat /sys/module/iotracer/parameters/MAX_EVENTS"), "100");
    }
    let path = file(0);
    sh!(
        "echo add {path} > {}/control; dd if=/dev/zero of={path} bs=8k count=10000",
        backend().root()
    );
    let watch = Watch::newest(backend(), &path);
    assert!(watch.read("control").ends_with(" 100 100\n"));
    assert_eq!(watch.held().len(), 100);
    fs::remove_file(&path).unwrap();
}

fn with_nothing_watched_nothing_is_attached() {
    let _stopped = Stopped::new();
    let before = hooked();
    backend().start(None);
    assert_eq!(hooked(), before);
    let path = file(0);
    let watch = Watch::add(&path);
    files::write(&files::open(&path, 0), 0, 1);
    assert!(hooked().contains("ext4_file_write_iter"));
    assert_eq!(watch.vfs().len(), 1);
    drop(watch);
    eventually("the hooks are gone", || hooked() == before);
}
