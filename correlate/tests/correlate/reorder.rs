//! The merge of the CPUs' rings, alone.

use iotracer_correlate::Reorder;
use std::collections::VecDeque;

/// The times that come out, and the time that is returned.
fn merge(reorder: &mut Reorder, rings: &mut [VecDeque<u64>], until_ns: u64) -> (Vec<u64>, u64) {
    let mut times = Vec::new();
    let now_ns = reorder.merge(rings, until_ns, |ring, limit_ns, clock| {
        while let Some(time_ns) = ring.pop_front_if(|time_ns| *time_ns <= limit_ns) {
            times.push(clock.advance(time_ns));
        }
        Ok::<_, ()>(ring.front().copied())
    });
    (times, now_ns.unwrap())
}

#[test]
fn a_record_waits_until_no_earlier_one_can_come() {
    let (reorder, mut rings) =
        (&mut Reorder::default(), [[1, 4, 9].into(), [].into(), [2, 3].into()]);
    assert_eq!(merge(reorder, &mut rings, 5), (vec![1, 2, 3, 4], 5));
    rings[1].push_back(7);
    assert_eq!(merge(reorder, &mut rings, 9), (vec![7, 9], 9));
}

#[test]
fn time_does_not_go_back_for_a_cpu_whose_clock_is_behind() {
    let reorder = &mut Reorder::default();
    assert_eq!(merge(reorder, &mut [[8].into()], 10), (vec![8], 10));
    assert_eq!(merge(reorder, &mut [[9, 11].into()], 12), (vec![10, 11], 12));
    assert_eq!(merge(reorder, &mut [], 11), (vec![], 12));
}

#[test]
fn an_error_stops_the_merge() {
    assert_eq!(Reorder::default().merge(&mut [1, 2], 9, |ring, _, _| Err(*ring)), Err(1));
}
