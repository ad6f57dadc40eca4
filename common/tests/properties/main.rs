//! Unit and property tests of what the backends share.

mod backends;
mod commands;
mod frames;
mod lines;
mod logs;
mod names;
mod sorting;
mod timelines;
mod transfers;
mod workloads;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2016), failure_persistence: None, ..Config::default() }
}
