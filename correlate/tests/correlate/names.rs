//! The files, open files and threads that events name.

use crate::support::*;
use std::path::PathBuf;

const DENTRY: FileKey = FileKey(0xde << 32);

fn touch(script: &mut Script, file: FileKey) -> &mut Script {
    script.call(read(file, 0, 1), 1)
}

#[test]
fn a_path_comes_whole_out_of_its_records() {
    let paths = [31, 32, 33, 64, 255].map(|length| format!("/dir/{}/end", "x".repeat(length)));
    let mut script = Script::new();
    for path in &paths {
        touch(script.announce(regular(C), path), C);
    }
    touch(script.announce(File { mode: FileMode::DIRECTORY, ..regular(C) }, ""), C);
    let trace = script.run();
    assert_eq!(trace.column("path")[..5], paths.map(|path| format!("/data{path}")));
    assert_eq!(trace.column("path")[5], "/data");
}

#[test]
fn two_threads_can_announce_at_once() {
    let mut script = Script::new();
    let names = script.spell("/mine");
    script.on(OTHER).announce(regular(B), "/theirs").on(APP).push(File { names, ..regular(C) });
    assert_eq!(
        touch(touch(&mut script, B), C).run().column("path"),
        ["/data/theirs", "/data/mine"]
    );
}

#[test]
fn a_file_has_its_kind() {
    let mut script = Script::new();
    for mode in [0o100_600, 0o040_755, 0o010_644] {
        script.announce(File { mode: FileMode(mode), ..regular(C) }, "/c").call(open(C, 0), 0);
        script.push(Freed { file: C });
    }
    assert_eq!(script.run().column("kind"), ["file", "directory", "other"]);
}

#[test]
fn a_file_is_one_under_all_its_names() {
    let moving = |kind| Begin { other: DENTRY.0, ..by_name(kind, A) };
    let mut script = Script::new();
    touch(touch(&mut script, A), A)
        .announce(dentry(DENTRY), "/new")
        .call(moving(CallKind::Rename), 0);
    touch(script.announce(regular(A), "/new"), A);
    script.announce(dentry(DENTRY), "/link").call(moving(CallKind::Link), 0);
    let trace = script.run();
    trace.expect(&[
        "VFS read path=/data/a",
        "VFS read path=/data/a",
        "VFS rename path=/data/a new_path=/data/new",
        "VFS read path=/data/new",
        "VFS link path=/data/new new_path=/data/link",
    ]);
    assert!(trace.column("file").windows(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn a_new_directory_or_symbolic_link_is_named_by_its_dentry() {
    let mut script = Script::new();
    script.announce(dentry(DENTRY), "/dir").call(by_name(CallKind::Mkdir, DENTRY), 0);
    script.announce(dentry(DENTRY), "/link").call(by_name(CallKind::Symlink, DENTRY), 0);
    let expected =
        ["VFS mkdir path=/data/dir kind=directory", "VFS symlink path=/data/link kind=other"];
    script.run().expect(&expected);
}

#[test]
fn files_with_one_inode_number_are_told_apart() {
    let are_one = |[first, second]: [File; 2], second_path| {
        let mut script = Script::new();
        touch(script.announce(first, "/c"), first.file).push(Freed { file: first.file });
        let trace = touch(script.announce(second, second_path), second.file).run();
        trace.rows[0].get("file") == trace.rows[1].get("file")
    };
    let reloaded = |file| [file, File { file: FileKey(0xf << 32), ..file }];
    assert!(are_one(reloaded(regular(C)), "/renamed"));
    assert!(!are_one([regular(C), File { generation: 2, ..regular(C) }], "/c"));
    assert!(!are_one(reloaded(File { generation: 0, ..regular(C) }), "/c"));
    let btrfs = File { magic: Magic::BTRFS, ..regular(C) };
    assert!(are_one(reloaded(btrfs), "/c"));
    assert!(!are_one(reloaded(btrfs), "/snapshot/c"));
}

#[test]
fn a_path_follows_the_mount_that_a_call_came_by() {
    let mut script = Script::new();
    touch(script.mount_path("/bound/a").announce(regular(A), "/a"), A);
    // Writeback announces a file too, and knows no mount.
    touch(script.announce(regular(A), "/a"), A);
    assert_eq!(script.run().column("path"), ["/bound/a"; 2]);
}

#[test]
fn a_file_without_a_whole_path_is_named_by_its_inode() {
    let mut script = Script::new();
    let names = script.spell("/dir/c");
    touch(script.lost().push(File { names, ..regular(C) }), C);
    touch(script.announce(regular(C), "/c"), C).push(regular(C));
    assert_eq!(touch(&mut script, C).run().column("path"), ["(inode 12)", "/data/c", "/data/c"]);
}

#[test]
fn each_open_has_a_handle_of_its_own() {
    let second = |call| Begin { handle: 0x999, ..call };
    let mut script = Script::new();
    touch(script.call(open(A, 0), 0).call(second(open(A, 0)), 0), A).call(second(read(A, 0, 1)), 1);
    touch(script.begin(close(A)).call(open(A, 0), 0), A);
    // A failed open frees its `struct file`, which an open from before the start may then have.
    script.call(second(open(B, 0)), -13).call(second(read(B, 0, 1)), 1);
    assert_eq!(script.run().column("handle"), ["1", "2", "1", "2", "1", "3", "3", "4", "5"]);
}

#[test]
fn a_thread_has_the_name_and_cgroup_that_it_had_then() {
    let mut script = Script::new();
    touch(&mut script, A);
    touch(script.on(Thread { comm: "fifteen-letters", ..APP }), A);
    touch(script.on(Thread { cgroup: 5, ..APP }), A).run().expect(&[
        "VFS read tid=101 comm=app cgroup=/group1",
        "VFS read tid=101 comm=fifteen-letters cgroup=/group1",
        "VFS read tid=101 comm=app cgroup=/group5",
    ]);
}

#[test]
fn the_io_below_an_overlay_is_the_overlays_files() {
    let mut script = Script::new();
    script.announce(File { device: ANONYMOUS, magic: Magic::OVERLAY, ..regular(C) }, "/merged");
    script.announce(File { overlay: C, ..regular(A) }, "/a");
    script.begin(read(C, 0, 4096)).begin(Begin { other: 0x99, ..read(A, 0, 4096) });
    script.mark(MarkerKind::CacheMiss, A.0).io(cache_bio(BioOp::Read, A, 0, 4096));
    script.ret(4096).ret(4096).begin(read(C, 4096, 1)).mark(MarkerKind::CacheMiss, A.0).ret(1);
    script.call(call(CallKind::MapPages, A, 0, 4096), 0x100).begin(close(C)).begin(close(A));
    let trace = script.run();
    trace.expect(&[
        "VFS read cache=miss",
        "BLK read parent=0 cause=demand",
        "VFS read cache=hole",
        "VFS fault",
        "VFS close",
    ]);
    assert_eq!(trace.column("path"), ["/tmp/merged"; 5]);
}

#[test]
fn a_containers_overlay_is_named_by_the_layer_that_holds_the_file() {
    let mut script = Script::new();
    script.announce(File { device: CONTAINER, magic: Magic::OVERLAY, ..regular(C) }, "/c");
    touch(&mut script, C).begin(open(C, 0)).mount_path("/nowhere");
    script.announce(File { overlay: C, ..regular(A) }, "/upper/c").ret(0);
    let trace = touch(&mut script, C).run();
    assert_eq!(trace.column("path"), ["/proc/100/root/c", "/data/upper/c", "/data/upper/c"]);
}

#[test]
fn the_resolver_hears_of_each_regular_files_operations() {
    let mut script = Script::new();
    script
        .mark(MarkerKind::Operations, 0xf09)
        .announce(regular(C), "/c")
        .announce(regular(B), "/b");
    script.control(|correlator, _| {
        assert_eq!(correlator.resolver.uses, [(0xf09, PathBuf::from("/data/c"))]);
    });
    touch(&mut script, C).run().expect(&["VFS read path=/data/c"]);
}
