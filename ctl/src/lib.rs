//! The parts of `iotracectl`. Its stable interface is the command line, not this library.

mod backend;
mod blind_spots;
mod cli;
mod commands;
mod diagnose;
mod export;
mod input;
mod live;
mod memory;
mod mounts;
mod open_events;
mod output_file;
mod progress;
mod record;
mod report;
mod saved_log;
mod scratch;
mod self_test;
mod ship;
mod signals;
mod spool;
mod table;
mod tree;
mod units;

pub use cli::Cli;
pub use memory::Allocator;
use std::{
    fmt,
    io::{self, Write},
};

/// Prints a message on standard error. Unlike `eprintln!`, it does not mind if that is closed.
pub fn tell(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "iotracectl: {message}");
}

fn warn(warnings: impl IntoIterator<Item: fmt::Display>) {
    warnings.into_iter().for_each(|warning| tell(format_args!("warning: {warning}")));
}
