//! Paths: writing them, and watching them through mounts.

use crate::{machine::*, objects::*};
use iotracer_common::abi::{Command, DevT, Locate, Magic, Options, PathScope};

/// A machine that watches nothing, its root, and its `/srv/db`.
fn namespace() -> (Machine, Name, Name) {
    let m = Machine::new(Options::RECORD);
    let root = m.mount(None, m.filesystem(Magic::EXT, DISK));
    let db = m.mkdir(m.mkdir(root, "srv"), "db");
    (m, root, db)
}

fn watch(m: &Machine, name: Name, scope: PathScope) -> u64 {
    m.command(Command::WatchDevices(m.open(name)));
    m.command(Command::WatchPath(m.open(name), scope))
}

fn tmpfs(m: &Machine, on: Name) -> Name {
    m.mount(Some(on), m.filesystem(Magic(0x0102_1994), DevT::new(0, 30)))
}

#[test]
fn components_of_any_length_are_written_whole() {
    for length in [1, 8, 31, 32, 33, 64, 65, 255] {
        let Scene { m, data, .. } = Scene::new();
        let name: String = ('a'..='z').cycle().take(length).collect();
        m.read_file(m.open(m.create(m.mkdir(data, &name), "file")));
        assert_eq!(paths(&m.records())[1], format!("file /data/{name}/file"));
    }
}

#[test]
fn a_call_through_a_bind_mount_has_both_paths() {
    let Scene { m, root, data, file, .. } = Scene::new();
    let bound = m.mount(Some(m.mkdir(root, "bound")), data.dentry);
    let open = m.open(Name { mount: bound.mount, ..file });
    m.read_file(open);
    assert_eq!(paths(&m.records()), ["mounts /bound/file", "file /data/file"]);
    let located = Locate::ALL.iter().map(|&part| m.command(Command::Locate(open, part)));
    let namespace = m.command(Command::Locate(m.open(root), Locate::Namespace));
    assert_eq!(located.collect::<Vec<_>>(), [namespace, root.dentry.address(), 2]);
    assert_ne!(namespace, 0);
}

#[test]
fn a_mount_in_no_tree_gives_no_path_through_mounts() {
    let Scene { m, data, file, .. } = Scene::new();
    m.read_file(m.open(Name { mount: m.attach(None, data.dentry).mount, ..file }));
    assert_eq!(paths(&m.records()), ["file /data/file"]);
}

#[test]
fn a_dentry_outside_its_mount_has_no_path_through_mounts() {
    let Scene { m, root, file, .. } = Scene::new();
    let open = m.open(Name { mount: tmpfs(&m, root).mount, ..file });
    assert_eq!(m.command(Command::Locate(open, Locate::Namespace)), 0);
    assert_eq!(m.command(Command::WatchPath(open, PathScope::Shared)), 0);
    m.read_file(open);
    assert_eq!(only!(m, MountPath), []);
}

#[test]
fn a_path_is_watched_in_whatever_comes_to_have_its_names() {
    for scope in [PathScope::Filesystem, PathScope::Shared, PathScope::Private] {
        let (m, root, db) = namespace();
        assert_eq!(watch(&m, db, scope), 1);
        let file =
            |path: &[&str]| m.create(path.iter().fold(root, |at, name| m.mkdir(at, name)), "file");
        assert!(m.sees(file(&["srv", "db"])) && m.sees(file(&["srv", "db", "deeper"])));
        for near in
            [&["srv"][..], &["srv", "dbx"], &["db", "srv"], &["var", "db"], &["var", "srv", "db"]]
        {
            assert!(!m.sees(file(near)), "{near:?}");
        }
    }
}

#[test]
fn only_a_path_through_mounts_holds_for_what_is_mounted_there_later() {
    for (scope, expected) in [(PathScope::Filesystem, false), (PathScope::Shared, true)] {
        // In the root filesystem, the two paths would be one.
        let (m, root, _) = namespace();
        let db = m.mkdir(tmpfs(&m, m.mkdir(root, "mnt")), "db");
        watch(&m, db, scope);
        assert_eq!(m.sees(m.create(tmpfs(&m, db), "file")), expected);
        assert_eq!(m.sees(m.create(tmpfs(&m, m.mkdir(db, "below")), "file")), expected);
        assert!(!m.sees(m.create(tmpfs(&m, m.mkdir(root, "tmp")), "file")));
    }
}

#[test]
fn a_private_path_does_not_hold_in_a_copy_of_its_namespace() {
    for (scope, expected) in [(PathScope::Private, false), (PathScope::Shared, true)] {
        let (m, root, db) = namespace();
        watch(&m, tmpfs(&m, db), scope);
        let copy = Name { mount: m.mount(None, root.dentry).mount, ..db };
        assert_eq!(m.sees(m.create(copy, "file")), expected);
        assert!(m.sees(m.create(db, "file")));
    }
}

#[test]
fn the_root_is_a_path_too_but_does_not_include_pseudo_filesystems() {
    let (m, root, db) = namespace();
    watch(&m, root, PathScope::Shared);
    let proc = m.mount(Some(m.mkdir(root, "proc")), m.filesystem(Magic(0x9fa0), DevT::new(0, 22)));
    assert!(m.sees(m.create(tmpfs(&m, db), "file")) && !m.sees(m.create(proc, "stat")));
}

#[test]
fn what_has_had_a_watched_path_has_its_bios_watched_which_come_by_no_mount() {
    let (m, _, db) = namespace();
    watch(&m, db, PathScope::Shared);
    let mounted = m.mount(Some(db), m.filesystem(Magic::XFS, DISK));
    let writeback =
        || m.submit(m.bio(WRITE, &[m.page(m.inode(m.create(mounted, "new")), 0, WRITEBACK)]));
    assert!(writeback().is_none());
    assert!(m.sees(m.create(mounted, "file")));
    assert!(writeback().is_some());
}

#[test]
fn a_path_without_room_is_refused() {
    let (m, _, db) = namespace();
    m.room.set(1);
    assert_eq!(watch(&m, db, PathScope::Shared), 0);
}
