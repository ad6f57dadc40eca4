//! What eBPF does about the programs that the kernel skips.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{CallKind, Record},
    hooks::{
        layout as f,
        returns::Returns,
        spares::{Mode, Role, Spares},
        types::IocbFlags,
    },
};

/// The two ways in which the loader attaches a pair, in the order in which they run.
fn pairs() -> [[Role; 2]; 2] {
    [[Role::FIRST, Role::SECOND | Role::SPARE], [Role::FIRST | Role::SPARE, Role::SECOND]]
}

fn spares(mode: Mode) -> Box<Spares<Shared>> {
    // SAFETY: It is all `Shared`s, which may be 0.
    let spares: Box<Spares<Shared>> = unsafe { Box::new_zeroed().assume_init() };
    spares.switch(mode as u64);
    spares
}

fn returns() -> Box<Returns<Shared>> {
    // SAFETY: It is all `Shared`s, which may be 0.
    unsafe { Box::new_zeroed().assume_init() }
}

#[test]
fn no_hook_is_run_twice_and_each_that_is_lost_is_counted() {
    // Every sequence of five hooks at one address, each with either copy skipped, or both, or neither.
    for (roles, sequence) in pairs().into_iter().flat_map(|it| (0..1 << 10).map(move |n| (it, n))) {
        let (spares, mut first_skips, mut lost) = (spares(Mode::On), 0, 0);
        for skipped in (0..5).map(|hook| sequence >> (2 * hook) & 3) {
            let works =
                |copy: &usize| skipped >> copy & 1 == 0 && spares.claim(roles[*copy], FRAME, true);
            let workers = (0..2).filter(works).count() as u64;
            assert!(workers <= 1 && (workers == 1 || skipped & 1 != 0), "{sequence:b}");
            (first_skips, lost) = (first_skips + (skipped & 1), lost + 1 - workers);
        }
        assert_eq!(first_skips - spares.switch(Mode::On as u64), lost, "{sequence:b}");
    }
}

#[test]
fn a_hook_is_run_once_when_the_spares_go_between_its_copies() {
    let modes = [Mode::On, Mode::On, Mode::Draining, Mode::Draining, Mode::Off, Mode::Off];
    for [first, second] in pairs() {
        for modes in modes.windows(2) {
            let spares = spares(modes[0]);
            let has_worked = spares.claim(first, FRAME, true);
            spares.switch(modes[1] as u64);
            assert_ne!(spares.claim(second, FRAME, true), has_worked, "{first:?} {modes:?}");
            assert_eq!(spares.switch(0), 0);
        }
    }
}

#[test]
fn a_return_whose_entry_the_first_copy_has_missed_is_the_seconds() {
    for [first, second] in pairs() {
        let spares = spares(Mode::On);
        let claims =
            [(first, false), (second, true)].map(|(role, able)| spares.claim(role, FRAME, able));
        assert_eq!((claims, spares.switch(Mode::On as u64)), ([false, true], 0));
        // If the second is skipped then, or has missed the entry too, that is a loss.
        assert!(!spares.claim(first, FRAME, false) && !spares.claim(second, FRAME, false));
        assert_eq!(spares.switch(0).cast_signed(), -1);
        assert!(!spares.claim(Role::EMPTY, FRAME, false));
    }
}

#[test]
fn a_return_that_ends_elsewhere_than_its_entry_says_is_dropped() {
    // The call begins at 8192, and moves 100 bytes.
    for (flags, position, is_own) in [
        (IocbFlags::EMPTY, 8292, true),
        (IocbFlags::EMPTY, 8192, true),
        (IocbFlags::EMPTY, 8293, false),
        (IocbFlags::DIRECT, 100, false),
        (IocbFlags::APPEND, 100, true),
    ] {
        let (Scene { m, file, .. }, returns) = (Scene::new(), returns());
        let kiocb = m.kiocb(m.open(file), flags);
        let arguments = Registers(&[kiocb.address(), m.allocate::<u64>().address(), 100]);
        assert!(returns.enter(&m, CallKind::Write, FRAME, &arguments));
        m.set(kiocb, f::KI_POS, position);
        // Nothing is awaited after the first.
        (0..2).for_each(|_| returns.leave(&m, CallKind::Write, FRAME, &arguments));
        let positions: Vec<_> = only!(m, Return).iter().map(|it| it.position).collect();
        assert_eq!(positions, [position][..usize::from(is_own)]);
    }
}

#[test]
fn an_entry_takes_the_place_of_one_whose_return_was_skipped() {
    let (Scene { m, file, other, .. }, returns) = (Scene::new(), returns());
    let kiocbs = [file, other].map(|name| m.kiocb(m.open(name), IocbFlags::DIRECT));
    let arguments = kiocbs.map(|it| [it.address(), m.allocate::<u64>().address(), 0]);
    for _ in 0..10 {
        assert!(returns.enter(&m, CallKind::Read, FRAME, &Registers(&arguments[0])));
    }
    assert!(!returns.enter(&m, CallKind::Read, FRAME, &Registers(&arguments[1])));
    returns.leave(&m, CallKind::Read, FRAME, &Registers(&arguments[1]));
    assert!(!m.records().iter().any(|record| matches!(record, Record::Return(_))));
    assert_eq!(m.lost(), [0; 3]);
}
