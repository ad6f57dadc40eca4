//! Whose calls are recorded.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{CallKind, Command, Magic, Options, PidTgid},
    hooks::probes::Event,
};

const CHILD: PidTgid = PidTgid::new(200, 200);

fn scene(options: Options) -> Scene {
    Scene::on(Machine::new(Options::RECORD | Options::ONLY_FOLLOWED | options), Magic::EXT)
}

fn fork(m: &Machine, child: PidTgid) {
    m.fire(Event::TaskForked, &[0, m.task(child).address()]);
    m.switch_to(child);
}

#[test]
fn the_recorders_own_calls_are_left_out() {
    let Scene { m, file, .. } = Scene::new();
    assert_eq!(m.command(Command::SetRecorder), 100);
    assert!(!m.sees(file));
    m.switch_to(CHILD);
    assert!(m.sees(file));
}

#[test]
fn a_followed_process_passes_that_on_until_its_last_thread_is_freed() {
    let Scene { m, file, .. } = scene(Options::EMPTY);
    assert!(!m.sees(file) && m.enter(CallKind::ListXattr, &[file.dentry.address()]).is_none());
    m.follow_process(THREAD.tgid());
    fork(&m, CHILD);
    let thread = PidTgid::new(200, 201);
    fork(&m, thread);
    m.fire(Event::TaskFreed, &[m.task(thread).address()]);
    assert!(m.sees(file));
    m.fire(Event::TaskFreed, &[m.task(CHILD).address()]);
    assert!(!m.sees(file));
}

#[test]
fn the_recorders_children_are_followed_only_if_it_spawns_the_command() {
    for option in [Options::EMPTY, Options::FOLLOW_SPAWNED] {
        let Scene { m, file, .. } = scene(option);
        m.command(Command::SetRecorder);
        fork(&m, CHILD);
        assert_eq!(m.sees(file), !option.is_empty());
    }
}

#[test]
fn a_reused_process_id_is_not_followed() {
    let Scene { m, file, .. } = scene(Options::FOLLOW_SPAWNED);
    m.follow_process(CHILD.tgid());
    fork(&m, CHILD);
    assert!(!m.sees(file));
}

#[test]
fn a_child_without_room_is_counted() {
    let Scene { m, .. } = scene(Options::EMPTY);
    m.follow_process(THREAD.tgid());
    m.room.set(0);
    fork(&m, CHILD);
    assert_eq!(m.lost(), [0, 0, 1]);
}
