//! Rings in plain memory, read as a recording reads the kernel's.

use super::Correlator;
use iotracer_common::abi::Record;
use iotracer_correlate::Reorder;
use std::{collections::VecDeque, convert::Infallible};

/// One CPU's records, each with its time.
pub(crate) type Ring = VecDeque<(u64, Record)>;

/// Deals records out to the rings that `cpus` names, round and round. Those of one instant stay
/// together, since only a ring's own order tells which came first.
pub(crate) fn spread(records: &[(u64, Record)], cpus: &[usize]) -> Vec<Ring> {
    let mut rings = vec![Ring::new(); cpus.iter().max().unwrap() + 1];
    for (instant, &cpu) in records.chunk_by(|a, b| a.0 == b.0).zip(cpus.iter().cycle()) {
        rings[cpu].extend(instant);
    }
    rings
}

/// Reads the rings at each of those times, and then to their end.
pub(crate) fn replay(correlator: &mut Correlator, mut rings: Vec<Ring>, polls: &[u64]) {
    let end_ns = rings.iter().flatten().map(|record| record.0).max();
    let (mut reorder, mut polls) = (Reorder::default(), polls.to_vec());
    polls.sort_unstable();
    for until_ns in polls.into_iter().chain(end_ns) {
        let Ok(now_ns) = reorder.merge(&mut rings, until_ns, |ring, limit_ns, clock| {
            while let Some((time_ns, record)) = ring.pop_front_if(|front| front.0 <= limit_ns) {
                correlator.push(clock.advance(time_ns), record);
            }
            Ok::<_, Infallible>(ring.front().map(|front| front.0))
        });
        correlator.advance(now_ns);
    }
}
