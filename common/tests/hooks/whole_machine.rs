//! Watching everything, narrowing that to a cgroup, and dropping quick calls.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{CallKind, Command, DevT, Magic, Options, Record},
    hooks::{Memory, calls, layout as f},
};

fn scene(options: Options) -> Scene {
    let options = Options::RECORD | Options::ANY_FILE | Options::EVERYTHING | options;
    Scene::on(Machine::new(options), Magic::EXT)
}

#[test]
fn every_file_is_watched_but_those_of_pseudo_filesystems() {
    let Scene { m, root, other, .. } = scene(Options::EMPTY);
    let proc = m.mount(Some(m.mkdir(root, "proc")), m.filesystem(Magic(0x9fa0), DevT(22)));
    assert!(m.sees(other) && !m.sees(m.create(proc, "stat")));
}

#[test]
fn a_mounted_tmpfs_is_watched_and_shared_memory_is_not() {
    let Scene { m, root, .. } = scene(Options::EMPTY);
    let mount =
        |name, device| m.mount(Some(m.mkdir(root, name)), m.filesystem(Magic::TMPFS, DevT(device)));
    let (mounted, internal) = (mount("tmp", 30), mount("internal", 1));
    m.set(m.superblock(internal), f::S_FLAGS, 1 << 22);
    assert!(m.sees(m.create(mounted, "file")) && !m.sees(m.create(internal, "zero")));
}

#[test]
fn a_cgroup_has_those_below_it_and_no_others() {
    let Scene { m, file, .. } = scene(Options::ONLY_CGROUP);
    m.command(Command::SetCgroup(30));
    for (ancestors, is_inside) in [
        (&[1, 20][..], false),
        (&[1, 20, 30, 40], true),
        (&[1, 20, 30], true),
        (&[1, 20, 31], false),
        (&[1], false),
    ] {
        m.cgroups.replace(ancestors.into());
        assert_eq!(m.sees(file), is_inside, "{ancestors:?}");
    }
}

#[test]
fn only_a_quick_read_that_succeeds_with_nothing_behind_it_is_dropped() {
    let Scene { m, file, .. } = scene(Options::DROP_QUICK);
    m.command(Command::SetMinDuration(1000));
    assert!(m.sees(file));
    let calls_left = |duration_ns, result: i64, meanwhile: &dyn Fn()| {
        let pending = m.read_file(m.open(file)).unwrap();
        m.run((&m).current(), duration_ns);
        meanwhile();
        calls::on_return(&m, pending, FRAME, result.cast_unsigned(), 0);
        m.records().iter().filter(|record| matches!(record, Record::Return(_))).count()
    };
    assert_eq!(calls_left(10, 4096, &|| {}), 0);
    assert_eq!([calls_left(1000, 4096, &|| {}), calls_left(10, -5, &|| {})], [1, 1]);
    assert_eq!(calls_left(10, 4096, &|| _ = m.enter(CallKind::SyncAll, &[])), 1);
}
