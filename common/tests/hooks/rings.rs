//! The writing end of the rings, and the sets.

use crate::{machine::*, objects::*};
use iotracer_common::{
    abi::{CallKind, Options, Posted},
    hooks::{ring, set::Set, types::IocbFlags},
};
use std::collections::HashSet;

/// Writes a record of 3 words.
fn begin(m: &Machine, kiocb: u64) -> bool {
    ring::begin(m, || Posted { kiocb })
}

#[test]
fn records_survive_many_laps() {
    let m = Machine::new(Options::EMPTY);
    for lap in 0..20 {
        let written: Vec<_> = (0..999).map(|index| Posted { kiocb: lap << 32 | index }).collect();
        assert!(written.iter().all(|record| begin(&m, record.kiocb)));
        assert_eq!(only!(m, Posted), written);
    }
}

#[test]
fn a_filling_ring_drops_beginnings_first_and_counts_what_it_drops() {
    let m = Machine::new(Options::EMPTY);
    let begun = (0..2000).filter(|_| begin(&m, 1)).count();
    let described = (0..2000).filter(|_| ring::describe(&m, Posted { kiocb: 2 })).count();
    (0..2000).for_each(|_| ring::end(&m, || Posted { kiocb: 3 }));
    let ended = only!(m, Posted).len() - begun - described;
    let eighths =
        [begun, described, ended].map(|count| (3 * 8 * count + RING_WORDS / 2) / RING_WORDS);
    assert_eq!(eighths, [6, 1, 1]);
    assert_eq!(m.lost(), [2000 - begun as u64, 2000 - ended as u64, 0]);
}

#[test]
fn an_interrupted_writer_keeps_the_ring_in_order_of_time_or_counts_a_loss() {
    for (interrupts, is_written) in [(3, true), (4, false)] {
        let (m, mut left) = (Machine::new(Options::EMPTY), 0..interrupts);
        m.interrupt.set(Some(Box::new(move |m| _ = left.next().map(|_| begin(m, 2)))));
        assert_eq!(begin(&m, 1), is_written);
        let records = m.timed_records();
        assert!(records.is_sorted_by_key(|record| record.0));
        assert_eq!((records.len(), m.lost()), (4, [(!is_written).into(), 0, 0]));
    }
}

#[test]
fn a_file_that_could_not_be_described_is_described_before_its_next_event() {
    let Scene { m, file, .. } = Scene::new();
    while ring::describe(&m, Posted::default()) {}
    assert!(m.read_file(m.open(file)).is_none());
    // A direct call that is lost still has its bios counted.
    assert!(m.transfer(CallKind::Read, m.kiocb(m.open(file), IocbFlags::DIRECT)).unwrap().busy);
    assert_eq!((only!(m, File).len(), m.lost()), (0, [2, 0, 0]));
    m.read_file(m.open(file));
    assert_eq!(only!(m, File).len(), 1);
}

fn set<const WAYS: usize, const BUCKETS: usize>() -> Box<Set<Shared, WAYS, BUCKETS>> {
    // SAFETY: A set is all `Shared`s, which may be 0.
    unsafe { Box::new_zeroed().assume_init() }
}

#[test]
fn a_set_holds_just_what_it_has_accepted() {
    let (set, mut model, mut refused) = (set::<4, 8>(), HashSet::new(), 0);
    let mut seed = 1_u64;
    for _ in 0..5000 {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let number = 64 * (1 + (seed >> 58));
        if seed >> 40 & 3 == 0 {
            assert_eq!(set.take(number), model.take(&number));
        } else if set.insert(number) {
            model.insert(number);
        } else {
            refused += 1;
        }
        assert_eq!(set.contains(number), model.contains(&number));
    }
    assert!(refused > 0 && model.len() > 16 && !set.contains(0));
}

#[test]
fn a_set_counts_pushes_and_keeps_a_numbers_low_bit() {
    let set = set::<2, 2>();
    assert_eq!([set.push(8), set.push(9), set.push(8)], [true, true, false]);
    set.vacate(set.place(8).unwrap());
    assert_eq!([set.take(8), set.take(8)], [Some(9), None]);
}
