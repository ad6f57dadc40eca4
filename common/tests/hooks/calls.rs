//! What each kind of call writes.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{
        AttributeFlags, Begin, CallFlags, CallKind, Complete, Magic, MarkerKind, Options, PidTgid,
        Posted, Record, Return, TaskComm,
    },
    hooks::{
        Memory, Ptr, calls,
        layout::{self as f, Constant},
        probes::Event,
        types::{FMode, IocbFlags, TaskFlags},
    },
};

/// The address of a `struct iattr`.
fn changing(m: &Machine, changed: AttributeFlags) -> u64 {
    let attributes = m.allocate();
    m.set(attributes, f::IA_VALID, changed);
    attributes.address()
}

/// The arguments of a call on `name`, in the order of its C prototype, and the offset, length and
/// detail that they mean.
fn call_on(m: &Machine, kind: CallKind, name: Name) -> (Vec<u64>, (u64, u64, u32)) {
    use CallKind::*;
    let (open, dentry) = (m.open(name), name.dentry.address());
    let (fault, area, path, position) =
        (m.allocate(), m.allocate(), m.allocate(), m.allocate::<u64>());
    m.set(open, f::F_FLAGS, 0o102);
    m.set(area, f::AREA_FILE, open);
    m.set(fault, f::FAULT_AREA, area);
    m.set(fault, f::FAULT_PAGE, 3);
    m.set(fault, f::FAULT_FLAGS, 1);
    m.set(path, f::PATH_MOUNT, name.mount);
    m.set(path, f::PATH_DENTRY, name.dentry);
    m.write(position.address(), &10_u64.to_le_bytes());
    // The high half of a register that holds an `int` is undefined.
    let (file, int) = (open.address(), 0xdead << 32 | 7);
    match kind {
        SpliceRead => (vec![file, position.address(), 1, 20, 1], (10, 20, 0)),
        SpliceWrite => (vec![1, file, position.address(), 20, 1], (10, 20, 0)),
        Sync | SyncRange | Advise => (vec![file, 10, 20, int], (10, 20, 7)),
        Open | Close => (vec![file], (0, 0, 0o102)),
        Truncate => (vec![1, dentry, 10, 1, 0], (10, 0, 0)),
        Fallocate => (vec![file, int, 10, 20], (10, 20, 7)),
        Seek => (vec![file, 10, int], (10, 0, 7)),
        Unlink | Rmdir => (vec![1, 1, dentry], (0, 0, 0)),
        MapPages | Fault | MakeWritable => (vec![fault.address()], (3 * 4096, 4096, 1)),
        Stat => (vec![path.address()], (0, 0, 0)),
        GetXattr | SetXattr | RemoveXattr => (vec![1, dentry], (0, 0, 0)),
        ListXattr | Readlink => (vec![dentry], (0, 0, 0)),
        ReadDirectory => (vec![file], (0, 0, 0)),
        SetAttributes => (vec![1, dentry, changing(m, AttributeFlags::MODE)], (0, 0, 1)),
        Map => (vec![file, 0, 20, 3, 0x8001, 2], (2 * 4096, 20, 0x0080_0103)),
        LockRange => {
            let lock = m.allocate();
            m.set(lock, f::FLOCK_TYPE, 1);
            m.set(lock, f::FLOCK_START, 10);
            m.set(lock, f::FLOCK_LENGTH, 20);
            (vec![1, file, int, lock.address()], (10, 20, 9))
        }
        Read | Write | Copy | Remap | Rename | Link | Mkdir | Symlink | SyncAll
        | SyncFilesystem | LockFile | OpenByName | StatByName | Access | OtherByName => {
            unreachable!()
        }
    }
}

#[test]
fn a_read_and_its_return_are_written_whole() {
    let Scene { m, file, .. } = Scene::new();
    let open = m.open(file);
    let kiocb = m.kiocb(open, IocbFlags::EMPTY);
    let pending = m.transfer(CallKind::Read, kiocb).unwrap();
    calls::on_return(&m, pending, FRAME, 4096, 0);
    let begin = Begin {
        thread: THREAD,
        frame: FRAME,
        kind: CallKind::Read,
        flags: CallFlags::EMPTY,
        detail: 0,
        file: m.key(file),
        handle: open.address(),
        other: kiocb.address(),
        callback: 0,
        offset: 8192,
        length: 4096,
        comm: TaskComm::new(b"a-long-task-nam"),
        cgroup: CGROUP,
    };
    let end = Return { thread: THREAD, frame: FRAME, result: 4096, position: 0 };
    assert_eq!(m.records().last_chunk(), Some(&[begin.into(), end.into()]));
}

#[test]
fn each_of_a_kiocbs_flags_is_passed_on() {
    let Scene { m, file, .. } = Scene::new();
    for (given, expected) in [
        (IocbFlags::DIRECT, CallFlags::DIRECT),
        (IocbFlags::APPEND, CallFlags::APPEND),
        (IocbFlags::NOWAIT, CallFlags::NOWAIT),
        (IocbFlags::DSYNC, CallFlags::DSYNC),
    ] {
        let pending = m.transfer(CallKind::Write, m.kiocb(m.open(file), given)).unwrap();
        assert_eq!(
            (only!(m, Begin)[0].flags, pending.busy),
            (expected, given == IocbFlags::DIRECT)
        );
    }
}

#[test]
fn each_call_takes_its_operands_from_its_own_arguments() {
    use CallKind::*;
    let special = [Read, Write, Copy, Remap, Rename, Link, Mkdir, Symlink, SyncAll, SyncFilesystem];
    let is_plain =
        |&&kind: &&CallKind| !(special.contains(&kind) || kind == LockFile || kind.is_by_name());
    let Scene { m, file, other, .. } = Scene::with_metadata();
    for &kind in CallKind::ALL.iter().filter(is_plain) {
        assert!(m.enter(kind, &call_on(&m, kind, other).0).is_none(), "{kind:?}");
        assert_eq!(m.records(), []);
        let (arguments, expected) = call_on(&m, kind, file);
        assert_eq!(m.enter(kind, &arguments).unwrap().busy, kind == Sync);
        let [begin] = only!(m, Begin)[..] else { panic!("{kind:?}") };
        assert_eq!((begin.kind, begin.file), (kind, m.key(file)));
        assert_eq!((begin.offset, begin.length, begin.detail), expected, "{kind:?}");
        assert_eq!(begin.flags, CallFlags::TARGET.when(kind == SpliceWrite));
    }
}

#[test]
fn sync_is_always_recorded_and_syncfs_for_a_watched_filesystem() {
    let Scene { m, file, .. } = Scene::new();
    let watched = m.read(m.inode(file), f::I_SB);
    assert!(m.enter(CallKind::SyncFilesystem, &[m.allocate::<u64>().address()]).is_none());
    assert!(m.enter(CallKind::SyncFilesystem, &[watched.address()]).is_some());
    assert!(m.enter(CallKind::SyncAll, &[]).is_some());
    assert_eq!(
        Vec::from_iter(only!(m, Begin).iter().map(|begin| (begin.kind, begin.detail))),
        [(CallKind::SyncFilesystem, m.read(watched, f::S_DEV).0), (CallKind::SyncAll, 0)]
    );
}

#[test]
fn a_copy_has_a_record_for_each_side_that_is_watched() {
    let Scene { m, data, file, other, .. } = Scene::new();
    let second = m.create(data, "second");
    let sides = |kind, from, to, flags| {
        let pending =
            m.enter(kind, &[m.open(from).address(), 10, m.open(to).address(), 30, 20, flags]);
        let begins = only!(m, Begin);
        assert_eq!(pending.is_some(), !begins.is_empty());
        begins
            .iter()
            .map(|side| (side.file, side.offset, side.length, side.flags))
            .collect::<Vec<_>>()
    };
    let source = (m.key(file), 10, 20, CallFlags::EMPTY);
    let target = (m.key(second), 30, 20, CallFlags::TARGET);
    for kind in [CallKind::Copy, CallKind::Remap] {
        assert_eq!(sides(kind, file, second, 0), [source, target]);
        assert_eq!(sides(kind, file, other, 0), [source]);
        assert_eq!(sides(kind, other, second, 0), [target]);
        assert_eq!(sides(kind, other, other, 0), []);
    }
    // REMAP_FILE_DEDUP
    assert_eq!(sides(CallKind::Remap, file, second, 1), []);
}

#[test]
fn a_direct_copy_makes_its_thread_busy_once() {
    let Scene { m, file, .. } = Scene::new();
    let open = m.open(file);
    m.set(open, f::F_IOCB_FLAGS, IocbFlags::DIRECT);
    let pending = m.enter(CallKind::Copy, &[open.address(), 0, open.address(), 30, 20, 0]).unwrap();
    assert!(only!(m, Begin).iter().all(|side| side.flags.contains(CallFlags::DIRECT)));
    m.fire(Event::Jbd2Awaited, &[]);
    calls::on_return(&m, pending, FRAME, 20, 0);
    m.fire(Event::Jbd2Awaited, &[]);
    assert!(matches!(m.records()[..], [Record::Marker(_), Record::Return(_)]));
}

#[test]
fn an_open_says_whether_it_created_the_file_and_o_path_is_left_out() {
    let Scene { m, file, .. } = Scene::new();
    let open = m.open(file);
    m.set(open, f::F_MODE, FMode::CREATED);
    let flags = |kind| m.enter(kind, &[open.address()]).map(|_| only!(m, Begin)[0].flags);
    assert_eq!(flags(CallKind::Open), Some(CallFlags::CREATED));
    assert_eq!(flags(CallKind::Close), Some(CallFlags::EMPTY));
    m.set(open, f::F_FLAGS, 0o10_000_000);
    assert_eq!([flags(CallKind::Open), flags(CallKind::Close)], [None, None]);
}

#[test]
fn a_kernel_without_backing_files_gives_an_open_its_inode() {
    let mut m = Machine::new(Options::RECORD);
    m.layout.set(Constant::USER_DENTRY, 0);
    let Scene { m, data, file, .. } = Scene::on(m, Magic::EXT);
    let real = m.create(data, "real");
    m.enter(CallKind::Open, &[m.open(file).address(), m.inode(real).address()]);
    assert_eq!(only!(m, Begin)[0].file, m.key(real));
}

#[test]
fn a_sync_says_what_kind_of_thread_makes_it() {
    let Scene { m, file, .. } = Scene::new();
    for (task, expected) in [
        (TaskFlags::KTHREAD, CallFlags::KERNEL_THREAD),
        (TaskFlags::IO_WORKER, CallFlags::URING_THREAD),
    ] {
        m.set(m.current(), f::TASK_FLAGS, task);
        m.enter(CallKind::Sync, &[m.open(file).address(), 0, 0, 0]);
        assert_eq!(only!(m, Begin)[0].flags, expected);
    }
}

#[test]
fn only_the_thread_that_syncs_waits_for_the_journal() {
    let Scene { m, file, .. } = Scene::new();
    m.enter(CallKind::Sync, &[m.open(file).address(), 0, 0, 0]);
    m.records();
    m.fire(Event::XfsLogAwaited, &[]);
    m.switch_to(PidTgid::new(100, 102));
    m.fire(Event::XfsLogAwaited, &[]);
    let [marker] = only!(m, Marker)[..] else { panic!() };
    assert_eq!((marker.thread, marker.kind), (THREAD, MarkerKind::JournalWait));
}

#[test]
fn a_new_directory_or_symbolic_link_is_recorded_by_where_it_is_made() {
    for kind in [CallKind::Mkdir, CallKind::Symlink] {
        let Scene { m, root, data, .. } = Scene::new();
        let make = |parent| m.enter(kind, &[1, 1, m.lookup(parent, "new").dentry.address()]);
        m.fire(Event::MountUsed, &[root.mount.address()]);
        assert!(make(root).is_none() && make(data).is_some());
        let records = m.records();
        assert_eq!(paths(&records), ["mounts /data/new", "file /data/new"]);
        let [.., Record::File(name), Record::Begin(begin)] = records[..] else { panic!() };
        assert_eq!((name.file, name.mode.0), (begin.file, 0));
    }
}

#[test]
fn attributes_that_the_kernel_changes_unasked_and_anonymous_mappings_are_no_calls() {
    let Scene { m, file, .. } = Scene::with_metadata();
    let change = |changed| {
        m.enter(CallKind::SetAttributes, &[1, file.dentry.address(), changing(&m, changed)])
    };
    assert!(change(AttributeFlags::FORCE).is_none());
    assert!(m.enter(CallKind::Map, &[0, 0, 4096, 3, 0x22, 0]).is_none());
    assert_eq!(m.records(), []);
    assert!(change(AttributeFlags::TIMES).is_some());
}

#[test]
fn a_change_of_size_is_a_truncation_and_no_other_change_is_a_call_without_metadata() {
    let Scene { m, file, .. } = Scene::new();
    m.enter(
        CallKind::SetAttributes,
        &[1, file.dentry.address(), changing(&m, AttributeFlags::MODE)],
    );
    let new = changing(&m, AttributeFlags::SIZE | AttributeFlags::FORCE);
    m.set(Ptr::new(new), f::IA_SIZE, 10);
    m.set(Ptr::new(new), f::IA_FILE, Ptr::new(0xbad));
    m.enter(CallKind::SetAttributes, &[1, file.dentry.address(), new]);
    let [begin] = only!(m, Begin)[..] else { panic!() };
    assert_eq!((begin.kind, begin.offset, begin.handle), (CallKind::Truncate, 10, 0));
}

#[test]
fn a_link_into_a_watched_directory_describes_both_names() {
    let Scene { m, root, data, other, .. } = Scene::new();
    let link = |parent| {
        m.enter(
            CallKind::Link,
            &[other.dentry.address(), 1, 1, m.lookup(parent, "new").dentry.address()],
        )
    };
    assert!(link(root).is_none() && link(data).is_some());
    let records = m.records();
    assert_eq!(paths(&records), ["file /data/new", "file /other"]);
    let new =
        records.iter().find_map(|r| if let Record::File(new) = r { Some(new.file) } else { None });
    let Some(&Record::Begin(begin)) = records.last() else { panic!() };
    assert_eq!((begin.file, begin.other), (m.key(other), new.unwrap().0));
}

#[test]
fn an_asynchronous_call_completes_once_and_an_io_uring_request_until_it_is_posted() {
    let Scene { m, file, other, .. } = Scene::new();
    let queue = |name| {
        let kiocb = m.kiocb(m.open(name), IocbFlags::EMPTY);
        m.set(kiocb, f::KI_COMPLETE, Ptr::new(0xc0de));
        m.transfer(CallKind::Read, kiocb);
        assert!(only!(m, Begin).iter().all(|begin| begin.callback == 0xc0de));
        kiocb.address()
    };
    let (aio, uring, unwatched) = (queue(file), queue(file), queue(other));
    for _ in 0..2 {
        m.fire(Event::CallCompleted, &[aio, 4096]);
        m.fire(Event::CallCompleted, &[unwatched, 4096]);
        m.fire(Event::AttemptCompleted, &[uring, -11_i64 as u64]);
    }
    for request in [0, unwatched, uring, uring] {
        m.fire(Event::ResultPosted, &[1, request]);
    }
    m.fire(Event::AttemptCompleted, &[uring, 1]);
    let complete = |kiocb, result| Record::from(Complete { kiocb, result, position: 8192 });
    let (again, posted) = (complete(uring, -11), Posted { kiocb: uring }.into());
    assert_eq!(m.records(), [complete(aio, 4096), again, again, posted]);
}

#[test]
fn a_cache_miss_says_whether_the_file_may_be_inline() {
    use MarkerKind::{CacheMiss, MaybeInline};
    for (magic, size, expected) in [
        (Magic::EXT, 4095, &[CacheMiss, MaybeInline][..]),
        (Magic::EXT, 4096, &[CacheMiss]),
        (Magic::BTRFS, 4096, &[CacheMiss, MaybeInline]),
        (Magic::BTRFS, 4097, &[CacheMiss]),
    ] {
        let Scene { m, file, other, .. } = Scene::on(Machine::new(Options::RECORD), magic);
        assert!(m.sees(file) && !m.sees(other));
        for name in [file, other] {
            let readahead = m.allocate();
            m.set(m.inode(name), f::I_SIZE, size);
            m.set(readahead, f::READAHEAD_MAPPING, mapping(m.inode(name)));
            m.fire(Event::CacheMissed, &[readahead.address()]);
        }
        let markers = only!(m, Marker);
        assert!(markers.iter().all(|marker| marker.value == m.key(file).0));
        assert_eq!(markers.iter().map(|marker| marker.kind).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn only_a_call_that_is_known_to_be_unwatched_needs_no_hook() {
    for (options, expected) in [(Options::EMPTY, [true, false]), (Options::WAITS, [true, true])] {
        let Scene { m, file, other, .. } =
            Scene::on(Machine::new(Options::RECORD | options), Magic::EXT);
        let kiocbs = [file, other].map(|name| m.kiocb(m.open(name), IocbFlags::EMPTY));
        assert_eq!(kiocbs.map(|kiocb| calls::may_want(&m, kiocb)), [true, true]);
        assert_eq!([file, other].map(|name| m.sees(name)), [true, false]);
        assert_eq!(kiocbs.map(|kiocb| calls::may_want(&m, kiocb)), expected);
    }
}
