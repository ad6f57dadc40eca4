//! Which files are recorded, and under what names.

use crate::support::{
    MIB,
    disk::Device,
    files::{self, Extents, directory, file, file_in},
    shell::{Undo, sh},
    trace::{Recorder, await_mount, recorded, texts, with_shared},
    trials,
};
use libtest_mimic::Trial;
use std::{fs, os::unix::fs::MetadataExt, thread};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_file_is_one_under_all_its_names,
        a_reused_inode_number_is_another_file,
        a_btrfs_snapshot_is_another_file,
        an_overlay_is_followed_through_copy_up,
        names_stay_text,
        only_what_is_below_the_paths_is_recorded,
        what_is_named_stays_watched_until_it_is_unmounted,
    ]
}

fn write_at(path: &str, offset: u64) {
    files::write(&files::open(path, libc::O_CREAT), offset, 1);
}

fn a_file_is_one_under_all_its_names() {
    let (top, bound) = (directory(), directory());
    let deep = format!("{top}/{}/{}", "long".repeat(60), "d/".repeat(80));
    sh!("mkdir -p {deep}; touch {top}/f; ln {top}/f {deep}link; mount --bind {top} {bound}");
    let _undo = Undo(format!("umount {bound}"));
    let trace = recorded(|| {
        write_at(&format!("{deep}link"), 1);
        write_at(&format!("{bound}/f"), 2);
        sh!("cd {top}; mkdir a; mv f a/g");
        let open = files::open(&format!("{top}/a/g"), 0);
        sh!("cd {top}; mv a b");
        files::write(&open, 3, 1);
    });
    let writes = trace.all("VFS", "write");
    assert_eq!(
        texts(&writes, "path"),
        [format!("{deep}link"), format!("{top}/f"), format!("{top}/b/g")]
    );
    assert_eq!(texts(&writes, "file"), [writes[0].text("file"); 3]);
}

fn a_reused_inode_number_is_another_file() {
    let path = file(0);
    let inode = || fs::metadata(&path).unwrap().ino();
    let trace = recorded(|| {
        // The lowest free number comes back each time.
        let mut numbers = Vec::new();
        while numbers.len() < 2 || numbers[numbers.len() - 2] != numbers[numbers.len() - 1] {
            fs::remove_file(&path).unwrap();
            write_at(&path, 0);
            numbers.push(inode());
            assert!(numbers.len() < 100, "no number came back");
        }
    });
    let identities = texts(&trace.on(&path, "VFS", "write"), "file");
    assert!(identities.len() >= 2 && identities.windows(2).all(|pair| pair[0] != pair[1]));
}

fn a_btrfs_snapshot_is_another_file() {
    let mount = Device::disk().format("btrfs");
    await_mount(&mount.path);
    sh!("btrfs subvolume create {}/live", mount.path);
    let (path, twin) = (file_in(&mount.path, "live/f", MIB), format!("{}/copy/f", mount.path));
    sh!("btrfs subvolume snapshot {0}/live {0}/copy", mount.path);
    let trace = recorded(|| {
        files::read(&files::open(&twin, libc::O_DIRECT), 4096, 4096);
        files::open(&path, 0);
    });
    assert_eq!((trace.on(&path, "VFS", "read").len(), trace.on(&path, "BLK", "").len()), (0, 0));
    let bio = trace.on(&twin, "BLK", "read")[0];
    assert_eq!(bio.range(), (4096, 4096));
    assert_ne!(bio.text("file"), trace.on(&path, "VFS", "open")[0].text("file"));
}

fn an_overlay_is_followed_through_copy_up() {
    let mount = Device::disk().format("ext4");
    fs::create_dir(format!("{}/lower", mount.path)).unwrap();
    let (lower, upper) = (file_in(&mount.path, "lower/f", 4096), format!("{}/upper/f", mount.path));
    let overlay = mount.overlay();
    await_mount(&overlay.merged);
    let path = format!("{}/f", overlay.merged);
    let trace = recorded(|| {
        files::read(&files::open_read_only(&path, 0), 0, 4096);
        let file = files::open(&path, 0);
        files::write(&file, 0, 4096);
        file.sync_all().unwrap();
    });
    assert_eq!(
        texts(&trace.on(&path, "VFS", ""), "op"),
        ["open", "read", "close", "open", "write", "fsync", "close"]
    );
    assert_eq!((trace.all("VFS", "read").len(), trace.all("VFS", "write").len()), (1, 1));
    assert_eq!(trace.on(&path, "VFS", "read")[0].text("cache"), "miss");
    for (op, layer, call) in [("read", &lower, "read"), ("write", &upper, "fsync")] {
        let bio = *trace.on(&path, "BLK", op).last().unwrap();
        assert_eq!(
            (bio.number("sector"), trace.parent(bio).text("op")),
            (Extents::of(layer).sector(0), call)
        );
    }
}

fn names_stay_text() {
    let directory = directory();
    let paths = ["a b", "log 123", "=cmd()", "<script>", "two\nlines\""]
        .map(|name| format!("{directory}/{name}"));
    let trace = recorded(|| {
        let work = || {
            fs::write("/proc/thread-self/comm", "=a;b\n, ten more€").unwrap();
            paths.iter().for_each(|path| write_at(path, 0));
        };
        thread::scope(|scope| drop(scope.spawn(work)));
    });
    let writes = trace.all("VFS", "write");
    assert_eq!(texts(&writes, "path"), paths);
    assert_eq!(writes[0].text("comm"), "=a;b\n, ten more");
    assert_ne!(writes[0].number("tid"), writes[0].number("pid"));
    let file = with_shared(|recorder| recorder.file.clone());
    let cells =
        sh!("iotracectl export --format csv {file} --path {directory}/'=cmd()' | grep ,VFS,write,");
    assert!(
        cells.contains(",\"\\075a;b\\012, ten more\",") && cells.lines().count() == 1,
        "{cells}"
    );
}

fn only_what_is_below_the_paths_is_recorded() {
    let (inside, outside) = (directory(), directory());
    let (named, early) = (file_in(&outside, "named", 0), file_in(&inside, "early", 0));
    let [arriving, linked, leaving] =
        [(&outside, "arriving"), (&outside, "linked"), (&inside, "leaving")]
            .map(|(directory, name)| files::open(&file_in(directory, name, 0), 0));
    let open_before = files::open(&early, 0);
    let recorder = Recorder::start(&format!(
        "{inside} {named} --level vfs --op write,rename --comm conformance --comm mv"
    ));
    files::write(&open_before, 1, 1);
    for file in [&arriving, &linked, &leaving] {
        files::write(file, 2, 1);
    }
    sh!(
        "cd {inside}; mv {outside}/arriving .; ln {outside}/linked .; mv leaving {outside}; echo >> early"
    );
    for file in [&arriving, &linked, &leaving] {
        files::write(file, 3, 1);
    }
    sh!("rm -r {named} {inside}; mkdir -p {inside}/new");
    for path in [&named, &format!("{inside}/new/f"), &format!("{outside}/other")] {
        write_at(path, 4);
    }
    let trace = recorder.stop();
    let short = |path: &str| {
        path.replace(&format!("{inside}/"), "in/").replace(&format!("{outside}/"), "out/")
    };
    let told =
        trace.events[1..].iter().map(|e| format!("{} {}", short(e.text("path")), e.0["offset"]));
    let expected = [
        "in/early 1",
        "in/leaving 2",
        "out/arriving null",
        "in/leaving null",
        "in/arriving 3",
        "out/linked 3",
        "out/named 4",
        "in/new/f 4",
    ];
    assert_eq!(told.collect::<Vec<_>>(), expected);
}

fn what_is_named_stays_watched_until_it_is_unmounted() {
    let mounts = [(Device::disk(), "ext4"), (Device::null(""), "xfs"), (Device::null(""), "btrfs")]
        .map(|(device, kind)| device.format(kind));
    let tops = mounts.each_ref().map(|mount| mount.path.as_str()).join(" ");
    sh!("for top in {tops}; do cd $top; mkdir -p a/tree b; touch b/named b/other; done");
    let recorder = Recorder::start(&format!(
        "--level vfs --op write $(for top in {tops}; do echo $top/a/tree $top/b/named; done)"
    ));
    let write_all = |offset, names: [&str; 3]| {
        for mount in &mounts {
            names.iter().for_each(|name| write_at(&format!("{}/{name}", mount.path), offset));
        }
    };
    let forget =
        || sh!("sync; echo 3 > /proc/sys/vm/drop_caches; echo 2 > /proc/sys/vm/drop_caches");
    forget();
    write_all(1, ["a/tree/f", "b/named", "b/other"]);
    // Only the files themselves tell now that they were named.
    sh!("for top in {tops}; do cd $top; mv a/tree a/moved; mv b/named b/moved; done");
    forget();
    write_all(2, ["a/moved/f", "b/moved", "b/other"]);
    // A pin would slow down every call on its filesystem. btrfs needs them, for two files and their
    // directories.
    let pins = sh!("grep -hs ^inotify /proc/{}/fdinfo/* | wc -l", recorder.process.id());
    assert_eq!(pins, "4");
    for mount in &mounts {
        sh!("umount {0}; mount {1} {0}", mount.path, mount.device.path);
    }
    write_all(3, ["a/moved/f", "b/moved", "b/other"]);

    let trace = recorder.stop();
    let writes = trace.all("VFS", "write");
    let told = writes.iter().map(|write| format!("{} {}", write.text("path"), write.0["offset"]));
    let expected = [["a/tree/f 1", "b/named 1"], ["a/moved/f 2", "b/moved 2"]].map(|round| {
        mounts.each_ref().map(|mount| round.map(|end| format!("{}/{end}", mount.path)))
    });
    assert_eq!(told.collect::<Vec<_>>(), expected.as_flattened().as_flattened());
}
