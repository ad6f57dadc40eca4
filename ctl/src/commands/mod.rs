//! Each command's arguments and what it does with them.

pub(crate) mod doctor;
pub(crate) mod log;
pub(crate) mod report;
pub(crate) mod serve;
pub(crate) mod watch;

use anyhow::Result;
use std::io::{self, Write};

/// Prints `value` as one JSON document.
fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value)?;
    Ok(writeln!(io::stdout(), "{text}")?)
}
