//! Scripts of raw records, a fake system to run them on, and the events that come out.

mod fixture;
mod records;
mod rings;
mod script;
mod system;
mod trace;

pub(crate) use fixture::{FIXTURES, Fixture, RawRecord};
pub(crate) use iotracer_common::abi::*;
pub(crate) use iotracer_correlate::Filter;
use proptest::test_runner::{Config, RngSeed};
pub(crate) use records::*;
pub(crate) use rings::{Ring, replay, spread};
pub(crate) use script::{Correlator, Script, Step};
pub(crate) use system::*;
pub(crate) use trace::{Collector, Row, Trace};

pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;

// The results of calls.
pub(crate) const EIO: i64 = -5;
pub(crate) const EAGAIN: i64 = -11;
pub(crate) const ENOSPC: i64 = -28;
pub(crate) const EIOCBQUEUED: i64 = -529;

/// The same so many cases of a property every time.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
