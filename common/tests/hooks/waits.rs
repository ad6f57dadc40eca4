//! The hooks in the scheduler and at locks, and the copying of user-space stacks.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{
        CallFlags, CallKind, Command, LockKind, LockStep, Magic, Options, PidTgid, Record,
        ScheduleStep::{self, *},
        TrafficKind,
    },
    hooks::{
        Memory, Ptr, calls,
        layout::{self as f, Constant},
        probes::Event,
        types::{ContentionFlags, IocbFlags},
    },
};

const OTHER: PidTgid = PidTgid::new(200, 200);
const UNINTERRUPTIBLE: u64 = 2;

fn scene(options: Options) -> Scene {
    let scene = Scene::on(Machine::new(Options::RECORD | options), Magic::EXT);
    scene.m.command(Command::WatchDevices(scene.m.open(scene.data)));
    scene
}

/// The running thread sleeps for so long, is woken by [`OTHER`], and runs again.
fn sleep(m: &Machine, duration_ns: u64) {
    let (thread, own, other) = (m.current(), m.current().address(), m.task(OTHER));
    m.fire(Event::TaskSwitched, &[0, own, other.address(), UNINTERRUPTIBLE]);
    m.run(other, duration_ns);
    m.fire(Event::TaskWoken, &[own]);
    m.fire(Event::TaskSwitched, &[1, other.address(), own, 0]);
    m.run(thread, 0);
}

fn steps(m: &Machine) -> Vec<ScheduleStep> {
    only!(m, Schedule).iter().map(|record| record.step).collect()
}

/// The running thread finds the lock of a file's inode held by [`OTHER`]. Returns its address.
fn contend(m: &Machine, name: Name) -> u64 {
    let inode = m.inode(name);
    let lock = Ptr::new(inode.address() + m.offset(f::I_RWSEM));
    m.set(inode, f::I_DATA_HOST, inode);
    m.set(lock, f::RWSEM_OWNER, m.task(OTHER).address());
    m.fire(Event::ContentionBegun, &[lock.address(), ContentionFlags::WRITE.bits().into()]);
    lock.address()
}

#[test]
fn switches_are_written_only_during_a_watched_call() {
    let Scene { m, file, other, .. } = scene(Options::WAITS);
    assert!(m.read_file(m.open(other)).is_none());
    sleep(&m, 0);
    assert_eq!(steps(&m), []);
    let pending = m.read_file(m.open(file)).unwrap();
    sleep(&m, 0);
    assert_eq!(steps(&m), [Slept, Woken, Resumed]);
    calls::on_return(&m, pending, FRAME, 0, 0);
    sleep(&m, 0);
    assert_eq!(steps(&m), []);
}

#[test]
fn the_stand_ins_of_sync_make_one_call_with_its_waits() {
    let Scene { m, .. } = scene(Options::WAITS);
    let reason = m.constant(Constant::ReasonSync);
    let sleeps_in_call = || (sleep(&m, 0), steps(&m).len() == 3).1;
    // Reclaim wakes the flushers too, and a `sync` may have begun before the recording.
    m.fire(Event::WakingFlushers, &[reason - 1]);
    m.fire(Event::DevicesSynced, &[1]);
    assert!(m.records().is_empty() && !sleeps_in_call());

    // The end of the first is skipped.
    (0..2).for_each(|_| m.fire(Event::WakingFlushers, &[reason]));
    let [_, begin] = only!(m, Begin)[..] else { panic!() };
    assert_eq!(begin.kind, CallKind::SyncAll);
    m.fire(Event::DevicesSynced, &[0]);
    assert!(sleeps_in_call());
    m.fire(Event::DevicesSynced, &[1]);
    let [end] = only!(m, Return)[..] else { panic!() };
    assert_eq!((end.thread, end.frame), (begin.thread, begin.frame));
    assert!(!sleeps_in_call());
}

#[test]
fn only_a_long_sleep_is_worth_a_kernel_stack() {
    let Scene { m, file, .. } = scene(Options::WAITS);
    m.read_file(m.open(file)).unwrap();
    let stacks = |duration_ns| (sleep(&m, duration_ns), only!(m, KernelStack).len()).1;
    assert_eq!([50_000, 200_000].map(stacks), [0, 1]);
}

#[test]
fn a_lock_is_written_with_its_file_and_its_holder() {
    let Scene { m, file, .. } = scene(Options::WAITS);
    m.read_file(m.open(file)).unwrap();
    m.fire(Event::ContentionEnded, &[contend(&m, file), 0]);
    let [awaited, left] = only!(m, Lock)[..] else { panic!() };
    assert_eq!(
        (awaited.step, awaited.kind, left.step),
        (LockStep::Awaited, LockKind::Inode, LockStep::Left)
    );
    assert_eq!((awaited.thread, awaited.holder, awaited.file), (THREAD, OTHER, m.key(file)));
}

#[test]
fn a_wait_for_a_directory_begins_the_call_that_follows_if_that_is_watched() {
    let Scene { m, data, file, other, .. } = scene(Options::WAITS);
    for (name, expected) in
        [(other, &[PreludeBegins, PreludeDropped][..]), (file, &[PreludeBegins])]
    {
        m.fire(Event::ContentionEnded, &[contend(&m, data), 0]);
        m.transfer(CallKind::Write, m.kiocb(m.open(name), IocbFlags::EMPTY));
        let (mut steps, mut has_prelude) = (Vec::new(), false);
        for record in m.records() {
            match record {
                Record::Schedule(record) => steps.push(record.step),
                Record::Begin(begin) => has_prelude = begin.flags.contains(CallFlags::HAS_PRELUDE),
                _ => {}
            }
        }
        assert_eq!((&steps[..], has_prelude), (expected, expected.len() == 1));
    }
}

#[test]
fn the_traffic_of_a_file_that_is_not_watched_is_written_only_for_waits() {
    for options in [Options::WAITS, Options::EMPTY] {
        let Scene { m, other, .. } = scene(options);
        let bio = m.bio(READ, &[m.page(m.inode(other), 0, LOCKED)]);
        m.fire(Event::BioSubmitted, &[bio.address()]);
        let traffic: Vec<_> =
            only!(m, Traffic).iter().map(|it| (it.kind, it.file, it.bytes)).collect();
        let expected =
            (options == Options::WAITS).then_some((TrafficKind::Read, m.key(other), PAGE));
        assert_eq!(traffic, Vec::from_iter(expected));
    }
}

#[test]
fn a_stack_is_copied_up_to_its_top_and_past_pages_that_are_not_there() {
    let Scene { m, file, .. } = scene(Options::STACKS);
    let memory = m.allocate();
    m.set(m.current(), f::TASK_MM, memory);
    m.set(memory, f::MM_START_STACK, 0x7000_2400);
    m.set(m.registers, f::STACK_REGISTER, 0x7000_0c40);
    m.user_memory
        .borrow_mut()
        .extend([0x7000_0800, 0x7000_0c00, 0x7000_2000, 0x7000_2400].map(|it| (it, 0)));
    m.read_file(m.open(file)).unwrap();
    assert!(only!(m, Begin)[0].flags.contains(CallFlags::HAS_STACK));
    assert_eq!(m.stack_chunks.take(), [0x7000_0800, 0x7000_0c00, 0, 0x7000_2000]);
}
