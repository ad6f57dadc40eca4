//! Storage that is more than a filesystem on a disk.

use crate::support::{
    MIB,
    disk::{Device, Mount},
    files::{self, Extents, file_in, unique},
    servers::{Fuse, mount_nfs},
    shell::sh,
    trace::{DEVICE, Trace, await_mount, recorded, total},
    trials,
};
use libtest_mimic::Trial;

pub(super) fn trials() -> Vec<Trial> {
    trials![dm_crypt, lvm_thin, f2fs, nfs, fuse, a_database_on_a_raw_device]
}

/// Writes a file, syncs it and reads it from its storage, with and without the page cache. Checks the
/// calls, and gives the file's path and the trace.
fn write_and_read(top: &str) -> (String, Trace) {
    await_mount(top);
    let path = file_in(top, "f", 0);
    let trace = recorded(|| {
        for (offset, flags) in [(0, 0), (MIB, libc::O_DIRECT)] {
            let file = files::open(&path, flags);
            files::write(&file, offset, MIB);
            file.sync_all().unwrap();
            files::chill(&path);
            files::read(&file, offset, MIB);
        }
    });
    for op in ["write", "read"] {
        let ranges: Vec<_> = trace.on(&path, "VFS", op).iter().map(|call| call.range()).collect();
        assert_eq!(ranges, [(0, MIB), (MIB, MIB)], "{op}");
    }
    (path, trace)
}

/// Also checks that each bio has ended, has a call as its parent, and is where FIEMAP says.
fn check_bios(mount: Mount) {
    let (path, trace) = write_and_read(&mount.path);
    let extents = Extents::of(&path);
    for op in ["write", "read"] {
        let bios = trace.on(&path, "BLK", op);
        assert_eq!(total(&bios, "size"), 2 * MIB, "{bios:?}");
        for bio in bios {
            assert_eq!(bio.number("sector"), extents.sector(bio.number("offset")), "{bio:?}");
            assert!(bio.has("duration_ns") && trace.parent(bio).text("path") == path, "{bio:?}");
        }
    }
}

fn dm_crypt() {
    check_bios(Device::encrypted().format("ext4"));
}

fn lvm_thin() {
    check_bios(Device::thin_volume().format("ext4"));
}

fn f2fs() {
    check_bios(Device::disk().format("f2fs"));
}

fn nfs() {
    let (top, exported) = (unique("/mnt/nfs"), Device::disk().format("ext4"));
    let _nfs = mount_nfs(&exported, &top);
    let (path, trace) = write_and_read(&top);
    assert!(trace.on(&path, "BLK", "").is_empty());
    // The server's file is recorded too.
    assert_eq!(total(&trace.on(&format!("{}/f", exported.path), "BLK", "write"), "size"), 2 * MIB);
}

fn fuse() {
    let top = unique("/mnt/fuse");
    let _fuse = Fuse::mount(&top);
    let (path, trace) = write_and_read(&top);
    assert!(trace.on(&path, "BLK", "").is_empty());
}

/// Like a database that manages its own pages: several threads, direct I/O and a queue.
fn a_database_on_a_raw_device() {
    let mut said = String::new();
    let trace = recorded(|| {
        said = sh!(
            "fio --name=db --filename={DEVICE} --size=64M --direct=1 --ioengine=libaio --iodepth=8 \
                    --rw=randrw --bs=16k --number_ios=200 --numjobs=2 --thread --fdatasync=50 \
                    --group_reporting --output-format=json"
        );
    });
    let report: serde_json::Value = serde_json::from_str(&said).unwrap();
    for op in ["read", "write"] {
        let bytes = report["jobs"][0][op]["io_bytes"].as_u64().unwrap();
        let (calls, bios) = (trace.on(DEVICE, "VFS", op), trace.on(DEVICE, "BLK", op));
        assert_eq!([total(&calls, "size"), total(&bios, "size")], [bytes; 2], "{op}");
        assert!(bios.iter().all(|bio| bio.range() == trace.parent(bio).range()));
    }
}
