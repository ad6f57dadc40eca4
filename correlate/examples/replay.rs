//! The events a second that one recorder sustains. `tests/bench/run recorder` runs this.
//!
//! Each fixture is replayed over and over through all that a recorder does with a record: parsing,
//! merging the rings, correlating, and encoding a trace, which is then thrown away.

#![allow(dead_code, reason = "the tests use the rest of the modules that this shares with them")]

#[path = "../tests/correlate/support/fixture.rs"]
mod fixture;
#[path = "../tests/correlate/support/system.rs"]
mod system;

use fixture::{FIXTURES, Fixture};
use iotracer_correlate::{Correlator, Filter, Reorder};
use iotracer_trace::{Header, Writer};
use std::{convert::Infallible, io, process::ExitCode, time::Instant};
use system::{DISK, System};

const TARGET_PER_SECOND: f64 = 5e6;
/// A run is so many polls, each of which reads the fixture so many times.
const POLLS: u64 = 100;
const ROUNDS: u64 = 500;
/// The time from one record to the next, which is about as at the target.
const STEP_NS: u64 = 100;

/// Moves the records of a slow guest together. Returns how long they then take.
fn compress(fixture: &mut Fixture) -> u64 {
    let mut records: Vec<_> = fixture.rings.iter_mut().flatten().collect();
    records.sort_by_key(|record| record.time_ns);
    records.iter_mut().zip(1..).for_each(|(record, rank)| record.time_ns = rank * STEP_NS);
    records.len() as u64 * STEP_NS
}

/// Returns the events a second.
fn run(fixture: &Fixture, round_ns: u64) -> io::Result<f64> {
    let system = System { callbacks: fixture.callbacks.clone(), ..System::default() };
    let trace = Writer::new(io::sink(), &Header::default())?;
    let mut correlator = Correlator::new(trace, system, Filter::default(), 0);
    let (mut reorder, start) = (Reorder::default(), Instant::now());
    for round in 0..POLLS * ROUNDS {
        let (start_ns, end_ns) = (round * round_ns, (round + 1) * round_ns);
        let mut rings: Vec<_> = fixture.rings.iter().map(|ring| ring.iter().peekable()).collect();
        let Ok(now_ns) = reorder.merge(&mut rings, end_ns, |ring, limit_ns, clock| {
            while let Some(raw) = ring.next_if(|raw| start_ns + raw.time_ns <= limit_ns) {
                let time_ns = clock.advance(start_ns + raw.time_ns);
                raw.parse(
                    #[inline(always)]
                    |record| correlator.push(time_ns, record),
                );
            }
            Ok::<_, Infallible>(ring.peek().map(|raw| start_ns + raw.time_ns))
        });
        if (round + 1) % ROUNDS == 0 {
            correlator.advance(now_ns);
        }
    }
    correlator.finish(POLLS * ROUNDS * round_ns);
    correlator.flush();
    correlator.sink().flush()?;
    let seconds = start.elapsed().as_secs_f64();
    assert_eq!((correlator.unpaired(), correlator.evicted()), (0, 0), "events were lost");
    Ok(correlator.counts().0 as f64 / seconds)
}

fn main() -> io::Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    for name in FIXTURES {
        let mut fixture = Fixture::load(name);
        let round_ns = compress(&mut fixture);
        let best =
            (0..3).try_fold(0.0, |best, _| run(&fixture, round_ns).map(|it| it.max(best)))?;
        let verdict = if best < TARGET_PER_SECOND { "MISSED" } else { "ok" };
        println!("{name:<12} {:5.1} million events a second  {verdict}", best / 1e6);
        if best < TARGET_PER_SECOND {
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
