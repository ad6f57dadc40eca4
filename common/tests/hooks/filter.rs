//! Which files are watched, and how they are described.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{
        self, CallKind, Command, DevT, FileKey, FileMode, Freed, Magic, MarkerKind, Options,
        Record, WatchFlags, WatchKey,
    },
    hooks::{
        Kernel, Memory, Ptr,
        calls::{self, Moved},
        layout as f,
        paths::name_key,
        probes::Event,
        types::FMode,
    },
};

/// Moves a name to another directory, with the hook at the return.
fn rename(m: &Machine, name: Name, to: Name) {
    let data = m.allocate();
    m.set(data, f::RENAME_FROM, name.dentry);
    m.set(data, f::RENAME_TO, m.lookup(to, "target").dentry);
    m.set(name.dentry, f::D_PARENT, to.dentry);
    calls::on_moved(m, Moved::of(m, CallKind::Rename, |_| data.address()));
}

#[test]
fn a_file_is_described_once_before_its_first_event() {
    let Scene { m, file, .. } = Scene::new();
    m.read_file(m.open(file));
    let records = m.records();
    assert_eq!(paths(&records), ["mounts /data/file", "file /data/file"]);
    let [.., Record::Marker(marker), Record::File(described), Record::Begin(_)] = records[..]
    else {
        panic!("{records:?}")
    };
    assert_eq!((marker.kind, marker.value), (MarkerKind::Operations, 0xf0f0));
    let expected = abi::File {
        thread: THREAD,
        file: m.key(file),
        overlay: FileKey::NONE,
        rdev: DevT(0),
        device: DISK,
        inode: m.read(m.inode(file), f::I_INO),
        mode: FileMode(0o100_644),
        generation: 5,
        names: 3,
        magic: Magic::EXT,
    };
    assert_eq!(described, expected);

    m.read_file(m.open(file));
    assert!(matches!(m.records()[..], [Record::Begin(_)]));
    m.command(Command::Invalidate);
    m.read_file(m.open(file));
    assert_eq!(only!(m, File), [expected]);
}

#[test]
fn a_cached_result_takes_no_probe_read() {
    let Scene { m, file, other, .. } = Scene::new();
    for name in [file, other] {
        let open = m.open(name);
        let cost = || (m.probe_reads.set(0), m.read_file(open), m.probe_reads.get()).2;
        assert!(cost() > 0);
        assert_eq!(cost(), 0);
    }
}

#[test]
fn the_file_tree_watches_only_what_is_named_and_gets_no_paths() {
    let Scene { m, file, other, .. } = Scene::on(Machine::new(Options::EMPTY), Magic::EXT);
    assert!(!m.sees(file) && !m.sees(other));
    m.watch(other, WatchFlags::WATCHED);
    m.read_file(m.open(other));
    let [Record::File(described), Record::Begin(begin)] = m.records()[..] else { panic!() };
    assert_eq!((described.names, begin.cgroup), (0, 0));
}

#[test]
fn an_excluded_file_is_left_out_below_a_watched_directory() {
    let Scene { m, data, file, .. } = Scene::new();
    assert!(m.sees(file));
    m.watch(file, WatchFlags::EXCLUDED);
    assert_eq!(m.command(Command::GetFlags(m.key(file).into())), WatchFlags::EXCLUDED.bits());
    assert!(!m.sees(file) && m.sees(m.create(m.mkdir(data, "deeper"), "file")));
}

#[test]
fn a_watched_name_holds_for_whatever_has_it_in_that_directory() {
    let long = "a-name-that-is-longer-than-the-sixty-four-bytes-which-are-hashed-of-it";
    for watched in ["log", "eight-ch", "nine-char", long] {
        let Scene { m, root, .. } = Scene::new();
        m.watch(root, WatchFlags::PARENT);
        let key = name_key(m.key(root).into(), watched.as_bytes());
        m.command(Command::SetFlags(key, WatchFlags::WATCHED));
        assert!(
            m.sees(m.create(root, watched)) && m.sees(m.create(m.mkdir(root, watched), "below"))
        );
        for near in [format!("{watched}x"), format!("{}_", &watched[..watched.len() - 1])] {
            assert!(!m.sees(m.create(root, &near)));
        }
        assert!(!m.sees(m.create(m.mkdir(root, "elsewhere"), watched)));
    }
}

#[test]
fn a_rename_changes_the_result_for_a_file_or_for_all_below_a_directory() {
    let Scene { m, root, data, file, other } = Scene::new();
    let directory = m.mkdir(root, "directory");
    let below = m.create(directory, "below");
    assert_eq!([file, other, below].map(|name| m.sees(name)), [true, false, false]);
    rename(&m, file, root);
    rename(&m, other, data);
    assert_eq!([file, other, below].map(|name| m.sees(name)), [false, true, false]);
    rename(&m, directory, data);
    assert!(m.sees(below));
}

#[test]
fn a_result_is_not_cached_if_the_flags_change_while_it_is_computed() {
    let Scene { m, file, .. } = Scene::new();
    let key = m.key(file).into();
    m.interrupt.set(Some(Box::new(move |m| {
        m.command(Command::SetFlags(key, WatchFlags::EXCLUDED));
    })));
    assert!(m.sees(file));
    m.interrupt.set(None);
    assert!(!m.sees(file));
}

#[test]
fn a_hard_link_is_watched_by_any_of_its_names() {
    let Scene { m, root, file, other, .. } = Scene::new();
    let link = |name| {
        let new = m.lookup(root, "link");
        m.instantiate(new.dentry, m.inode(name));
        new
    };
    assert!(m.sees(link(file)) && !m.sees(link(other)));
}

#[test]
fn hard_links_that_are_not_in_the_dentry_cache_are_reported_for_data_files() {
    for (links, mode, is_reported) in
        [(2, 0o100_644, true), (1, 0o100_644, false), (2, 0o100_755, false)]
    {
        let Scene { m, root, .. } = Scene::new();
        let name = m.mknod(root, "linked", FileMode(mode));
        m.set(m.inode(name), f::I_NLINK, links);
        m.read_file(m.open(name));
        let markers: Vec<_> =
            only!(m, Marker).iter().map(|marker| (marker.kind, marker.value)).collect();
        assert_eq!(
            markers,
            Vec::from_iter(is_reported.then_some((MarkerKind::OtherNames, 8 << 20 | 1)))
        );
    }
}

#[test]
fn any_file_means_files_and_directories_with_data() {
    let Scene { m, root, other, .. } =
        Scene::on(Machine::new(Options::RECORD | Options::ANY_FILE), Magic::EXT);
    let proc = m.mount(Some(m.mkdir(root, "proc")), m.filesystem(Magic(0x9fa0), DevT::new(0, 22)));
    assert!(m.sees(other) && m.sees(root));
    assert!(!m.sees(m.create(proc, "stat")) && !m.sees(m.mknod(root, "fifo", FileMode(0o010_644))));
    assert_eq!(m.lost(), [0, 0, 0]);
    m.room.set(0);
    assert!(m.sees(m.create(root, "one too many")));
    assert_eq!(m.lost(), [0, 0, 1]);
}

#[test]
fn a_freed_inode_passes_nothing_on_to_the_next_at_its_address() {
    let Scene { m, root, file, other, .. } = Scene::new();
    let unwatched = m.create(root, "unwatched");
    m.watch(other, WatchFlags::WATCHED);
    assert!(m.sees(file) && m.sees(other) && !m.sees(unwatched));
    for name in [file, other, unwatched] {
        m.fire(Event::InodeFreed, &[m.inode(name).address()]);
    }
    assert_eq!(only!(m, Freed), [file, other].map(|name| Freed { file: m.key(name) }));
    assert!(!m.sees(other));
}

#[test]
fn a_persistent_key_outlasts_the_inode_but_not_the_mount() {
    let Scene { m, root, other, .. } = Scene::new();
    let key = WatchKey(m.command(Command::PersistentKey(m.open(other))));
    m.command(Command::SetFlags(key, WatchFlags::WATCHED));
    let read_again = |generation| {
        let name = m.create(root, "other");
        m.set(m.inode(name), f::I_INO, m.read(m.inode(other), f::I_INO));
        m.set(m.inode(name), f::I_GENERATION, generation);
        name
    };
    m.fire(Event::InodeFreed, &[m.inode(other).address()]);
    assert!(m.sees(read_again(5)) && !m.sees(read_again(6)));
    m.fire(Event::InodeFreed, &[m.inode(root).address()]);
    assert!(!m.sees(read_again(5)));
    m.room.set(0);
    assert_eq!(m.command(Command::PersistentKey(m.open(other))), 0);
}

#[test]
fn the_file_below_a_watched_overlay_has_its_bios_and_faults_watched_but_not_its_calls() {
    let Scene { m, root, other: lower, .. } = Scene::new();
    let overlay =
        m.mount(Some(m.mkdir(root, "merged")), m.filesystem(Magic::OVERLAY, DevT::new(0, 40)));
    let backing = |above: Name, below| {
        let file = m.open(below);
        m.set(file, f::F_MODE, FMode::MAYBE_BACKING);
        m.set(file.cast(), f::USER_DENTRY, above.dentry);
        file
    };
    let (watched, unwatched) = (m.create(overlay, "watched"), m.create(overlay, "unwatched"));
    m.watch(watched, WatchFlags::WATCHED);
    let spare = m.create(root, "spare");
    m.read_file(backing(unwatched, spare));
    assert_eq!((m.records(), m.watch_flags(m.key(spare))), (vec![], WatchFlags::EMPTY));

    let file = backing(watched, lower);
    assert!(m.read_file(file).is_none());
    let [layer] = only!(m, File)[..] else { panic!() };
    assert_eq!((layer.file, layer.overlay), (m.key(lower), m.key(watched)));
    assert!(m.submit(m.bio(READ, &[m.page(m.inode(lower), 0, LOCKED)])).is_some());
    let (fault, area) = (m.allocate(), m.allocate());
    m.set(fault, f::FAULT_AREA, area);
    m.set(area, f::AREA_FILE, file);
    assert!(m.enter(CallKind::Fault, &[fault.address()]).is_some());
}

#[test]
fn a_dentry_that_dangles_or_loops_is_not_watched() {
    let Scene { m, root, .. } = Scene::new();
    let (dangling, directory) = (m.create(root, "dangling"), m.mkdir(root, "directory"));
    let looping = m.create(directory, "looping");
    m.set(dangling.dentry, f::D_PARENT, Ptr::new(0xdead_0000));
    m.set(directory.dentry, f::D_PARENT, looping.dentry);
    assert!(!m.sees(dangling) && !m.sees(looping));
}
