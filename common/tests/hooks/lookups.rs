//! Calls by name, and locks on files.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{CallKind, FileKey, LockFlags, Magic, MarkerKind, Options, Record},
    hooks::{Ptr, calls, layout as f, probes::Event, types::FileLock},
};

fn scene() -> Scene {
    Scene::on(Machine::new(Options::RECORD | Options::METADATA), Magic::EXT)
}

/// Fires an event of a walk that is at `name`, with `rest` to go.
fn walk(m: &Machine, event: Event, name: Name, rest: &str) {
    let (walk, text) = (m.allocate(), m.allocate());
    m.write(text.address(), &[rest.as_bytes(), b"\0what follows in memory"].concat());
    m.set(walk, f::WALK_DENTRY, name.dentry);
    m.set(walk, f::WALK_MOUNT, name.mount);
    m.set(walk, f::WALK_LAST, text);
    m.fire(event, &[walk.address()]);
}

/// The file and the rest of the path of each walk's end.
fn ends(m: &Machine) -> Vec<(FileKey, String)> {
    let (mut text, mut ends) = (Vec::new(), Vec::new());
    for record in m.records() {
        match record {
            Record::Name(name) => {
                text.truncate(32 * name.index as usize);
                text.extend(name.bytes.iter().flat_map(|word| word.to_ne_bytes()));
            }
            Record::Walked(end) => {
                let rest = text[..32 * end.names as usize].iter().take_while(|&&byte| byte != 0);
                ends.push((end.file, rest.map(|&byte| char::from(byte)).collect()));
            }
            _ => {}
        }
    }
    ends
}

fn enter(m: &Machine, kind: CallKind) -> calls::Pending {
    m.enter(kind, &[0, 0, m.allocate::<u64>().address()]).unwrap()
}

#[test]
fn a_lookup_elsewhere_leaves_nothing_in_the_ring() {
    let Scene { m, root, .. } = scene();
    let pending = enter(&m, CallKind::OpenByName);
    walk(&m, Event::WalkTerminated, root, "missing");
    calls::on_return(&m, pending, FRAME, -2_i64 as u64, 0);
    assert_eq!(m.records(), []);
}

#[test]
fn a_lookup_that_user_space_may_have_seen_is_not_taken_back() {
    let Scene { m, .. } = scene();
    for is_consumed in [false, true] {
        m.looks_while_writing.set(!is_consumed);
        let pending = enter(&m, CallKind::OpenByName);
        let mut records = if is_consumed { m.records() } else { Vec::new() };
        calls::on_return(&m, pending, FRAME, 3, 0);
        records.extend(m.records());
        assert!(matches!(records[..], [Record::Begin(_), Record::Return(_)]), "{records:?}");
    }
}

#[test]
fn a_failure_below_a_watched_directory_has_the_rest_of_its_path() {
    let Scene { m, data, .. } = scene();
    for length in [1, 7, 8, 31, 32, 33, 64, 300] {
        let (pending, rest) = (enter(&m, CallKind::StatByName), "a/".repeat(150));
        walk(&m, Event::WalkTerminated, data, &rest[..length]);
        calls::on_return(&m, pending, FRAME, -2_i64 as u64, 0);
        assert_eq!(ends(&m), [(m.key(data), rest[..length].into())]);
    }
    walk(&m, Event::WalkTerminated, data, "in no such call");
    assert_eq!(m.records(), []);
}

#[test]
fn only_the_last_walk_counts() {
    let Scene { m, root, data, other, .. } = scene();
    let expected = [(m.key(data), "link".into()), (FileKey::NONE, String::new())];
    enter(&m, CallKind::OpenByName);
    walk(&m, Event::WalkTerminated, data, "link");
    walk(&m, Event::WalkTerminated, root, "missing");
    assert_eq!(ends(&m), expected);

    walk(&m, Event::WalkTerminated, data, "link");
    m.enter(CallKind::Open, &[m.open(other).address()]);
    walk(&m, Event::WalkTerminated, data, "opened");
    assert_eq!(ends(&m), expected);
}

#[test]
fn only_access_reports_the_file_that_it_reaches() {
    let Scene { m, file, .. } = scene();
    for kind in [CallKind::StatByName, CallKind::OtherByName, CallKind::Access] {
        enter(&m, kind);
        walk(&m, Event::WalkCompleted, file, "file");
    }
    assert_eq!(ends(&m), [(m.key(file), String::new())]);
}

fn lock(m: &Machine, name: Name, pid: u32, blocker: Ptr<FileLock>) -> Ptr<FileLock> {
    let lock = m.allocate();
    m.set(lock, f::LOCK_FILE, m.open(name));
    m.set(lock, f::LOCK_PID, pid);
    m.set(lock, f::LOCK_BLOCKER, blocker);
    lock
}

#[test]
fn flock_is_a_call_unless_a_close_makes_it() {
    let Scene { m, file, .. } = scene();
    let request = lock(&m, file, 1, Ptr::NULL);
    m.set(request, f::LOCK_TYPE, 1);
    // FL_POSIX, FL_FLOCK with FL_CLOSE, with FL_SLEEP, and alone.
    for flags in [1, 66, 130, 2] {
        m.set(request, f::LOCK_FLAGS, flags);
        m.enter(CallKind::LockFile, &[0, request.address()]);
    }
    let asked = only!(m, Begin).into_iter().map(|begin| LockFlags::from_bits(begin.detail));
    assert_eq!(
        Vec::from_iter(asked),
        [LockFlags::EXCLUSIVE, LockFlags::EXCLUSIVE | LockFlags::NOWAIT]
    );
}

#[test]
fn the_holder_is_named_and_not_whoever_waits_in_front() {
    let Scene { m, file, other, .. } = scene();
    assert!(m.sees(file) && !m.sees(other));
    for (name, result) in [(file, 0), (other, 1), (file, 1)] {
        let waiter = lock(&m, name, 8, lock(&m, name, 7, Ptr::NULL));
        m.fire(Event::LockAttempted, &[0, lock(&m, name, 9, waiter).address(), result]);
    }
    let markers = only!(m, Marker).into_iter().filter(|marker| marker.kind == MarkerKind::LockHeld);
    assert_eq!(Vec::from_iter(markers.map(|marker| marker.value)), [7]);
}
