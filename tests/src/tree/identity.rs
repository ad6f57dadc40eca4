//! Which file, and which process.

use crate::support::{
    MIB,
    backend::backend,
    disk::Device,
    files::{self, Extents, directory, file, file_in},
    shell::{Undo, sh},
    trials,
    watch::{Watch, device_ranges},
};
use libtest_mimic::Trial;
use std::{fs, os::unix::fs::MetadataExt};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        every_name_leads_to_one_log,
        a_log_goes_with_its_last_name,
        a_watch_outlasts_the_inode_cache,
        a_reused_inode_number_is_another_file,
        an_unlinked_file_is_followed_while_it_is_open,
        a_btrfs_snapshot_is_another_file,
        an_overlay_is_followed_through_copy_up,
        a_file_without_a_device_has_calls_only,
        pids_are_those_of_the_initial_namespace,
    ]
}

fn inode(path: &str) -> u64 {
    fs::metadata(path).unwrap().ino()
}

fn write_at(path: &str, offset: u64) {
    files::write(&files::open(path, 0), offset, 1);
}

fn every_name_leads_to_one_log() {
    let (directory, bound) = (directory(), directory());
    let watch = Watch::add(&file_in(&directory, "f", 0));
    sh!("cd {directory}; ln f link; mount --bind . {bound}; mv f renamed");
    let _undo = Undo(format!("umount {bound}"));
    write_at(&format!("{directory}/link"), 1);
    write_at(&format!("{bound}/renamed"), 2);
    write_at(&format!("{directory}/renamed"), 3);
    write_at(&file_in(&directory, "f", 0), 4);
    assert_eq!(watch.vfs(), [('W', 1, 1), ('W', 2, 1), ('W', 3, 1)]);
}

fn a_log_goes_with_its_last_name() {
    let first = file(0);
    let (watch, second) = (Watch::add(&first), format!("{first}.link"));
    fs::hard_link(&first, &second).unwrap();
    write_at(&first, 0);
    backend().command(format!("add {second} 5")).unwrap();
    assert_eq!(backend().listing(), [format!("{} {first} {second}", watch.id)]);
    assert_eq!(watch.read("paths"), format!("{first}\n{second}\n"));

    backend().command(format!("remove {first}")).unwrap();
    write_at(&first, 1);
    assert_eq!(backend().listing(), [format!("{} {second}", watch.id)]);
    assert_eq!(watch.vfs(), [('W', 0, 1), ('W', 1, 1)]);
    backend().command(format!("remove {second}")).unwrap();
    assert_eq!(backend().listing(), [""; 0]);
}

fn a_watch_outlasts_the_inode_cache() {
    let path = file(0);
    let watch = Watch::add(&path);
    for _ in 0..2 {
        fs::write("/proc/sys/vm/drop_caches", "2").unwrap();
    }
    write_at(&path, 0);
    assert_eq!(watch.vfs(), [('W', 0, 1)]);
}

fn a_reused_inode_number_is_another_file() {
    let mount = Device::disk().format("ext4");
    let path = file_in(&mount.path, "f", 0);
    let (old, number) = (Watch::add(&path), inode(&path));
    write_at(&path, 7);
    files::chill(&path);
    assert_eq!(old.vfs(), [('W', 7, 1)]);
    let before = old.lines();
    fs::remove_file(&path).unwrap();
    let mut successors = (0..1000).map(|n| file_in(&mount.path, &n.to_string(), 10));
    let successor = successors.find(|path| inode(path) == number).expect("it never came back");
    let new = Watch::add(&successor);
    write_at(&successor, 0);
    assert_eq!((old.lines(), old.stat("present")), (before, 0));
    assert_eq!((new.vfs(), new.stat("present")), (vec![('W', 0, 1)], 1));
    assert_eq!(new.id, format!("{}.2", old.id));
}

fn an_unlinked_file_is_followed_while_it_is_open() {
    let path = file(0);
    let (watch, file) = (Watch::add(&path), files::open(&path, 0));
    // Losing a last name that is not the open one makes fsnotify think that the file is gone.
    sh!("ln {path} {path}.link; rm {path} {path}.link");
    files::write(&file, 0, 1);
    assert_eq!((watch.vfs(), watch.stat("present")), (vec![('W', 0, 1)], 1));
    drop(file);
    assert_eq!((watch.vfs().len(), watch.stat("present")), (1, 0));
}

fn a_btrfs_snapshot_is_another_file() {
    let mount = Device::disk().format("btrfs");
    sh!("btrfs subvolume create {}/live", mount.path);
    let (path, twin) = (file_in(&mount.path, "live/f", MIB), format!("{}/copy/f", mount.path));
    sh!("btrfs subvolume snapshot {0}/live {0}/copy", mount.path);
    assert_eq!(inode(&path), inode(&twin));
    let (watch, twins) = (Watch::add(&path), Watch::add(&twin));
    assert_eq!(twins.id, format!("{}.2", watch.id));
    files::read(&files::open(&twin, libc::O_DIRECT), 0, 4096);
    files::read(&files::open(&twin, 0), 0, 4096);
    assert_eq!((watch.lines(), twins.vfs().len()), (vec![], 2));
    assert_eq!(
        sh!("iotracectl log {twin} --level vfs | wc -l; iotracectl log {path} | wc -l"),
        "2\n0"
    );
    files::read(&files::open(&path, libc::O_DIRECT), 0, 4096);
    assert_eq!((watch.vfs().len(), watch.blk().len(), twins.vfs().len()), (1, 1, 2));
}

fn an_overlay_is_followed_through_copy_up() {
    let mount = Device::disk().format("ext4");
    fs::create_dir(format!("{}/lower", mount.path)).unwrap();
    let (lower, upper) = (file_in(&mount.path, "lower/f", 4096), format!("{}/upper/f", mount.path));
    let overlay = mount.overlay();
    let path = format!("{}/f", overlay.merged);
    let watch = Watch::add(&path);
    files::read(&files::open_read_only(&path, 0), 0, 4096);
    let file = files::open(&path, 0);
    files::write(&file, 0, 4096);
    file.sync_all().unwrap();
    assert_eq!(watch.vfs(), [('R', 0, 4096), ('W', 0, 4096)]);
    assert_eq!(device_ranges(&watch.blk(), 'R'), Extents::of(&lower).device_ranges());
    assert_eq!(device_ranges(&watch.blk(), 'W'), Extents::of(&upper).device_ranges());

    watch.send("reset");
    let direct = files::open(&path, libc::O_DIRECT);
    assert_eq!(crate::support::aio::uring(&direct, &[('R', 0, 4096)], 0), [4096]);
    assert_eq!(watch.vfs(), [('R', 0, 4096)]);
    assert_eq!(watch.blk(), [('R', Extents::of(&upper).sector(0), 4096)]);
}

fn a_file_without_a_device_has_calls_only() {
    let path = file_in("/tmp", "no-device", 0);
    let watch = Watch::add(&path);
    assert_eq!(watch.id, format!("tmpfs_{}", inode(&path)));
    write_at(&path, 0);
    files::chill(&path);
    assert_eq!((watch.vfs(), watch.blk()), (vec![('W', 0, 1)], vec![]));
}

fn pids_are_those_of_the_initial_namespace() {
    let path = file(0);
    sh!("cd $(dirname {path}); unshare -pf --mount-proc iotracectl add f");
    let watch = Watch::newest(backend(), &path);
    let pids = sh!(
        "unshare -pf bash -c 'echo >> {path}; read -r outer _ < /proc/self/stat; echo $$ $outer'"
    );
    assert_eq!(pids, format!("1 {}", watch.lines()[0].pid));
    let inside = sh!("unshare -pf --mount-proc iotracectl log {path} --level vfs");
    assert!(inside.ends_with(&format!(";{}", watch.lines()[0].pid)), "{inside}");
}
