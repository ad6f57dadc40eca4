//! Numbers, names, tables and messages as people read them.

#![forbid(unsafe_code)]

pub mod progress;
pub mod table;
pub mod units;

use std::{
    fmt,
    io::{self, Write},
};

/// Prints a message on standard error. Unlike `eprintln!`, it does not mind if that is closed.
pub fn tell(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "iotracectl: {message}");
}

/// Prints each as a warning.
pub fn warn(warnings: impl IntoIterator<Item: fmt::Display>) {
    warnings.into_iter().for_each(|warning| tell(format_args!("warning: {warning}")));
}
