//! JSON Lines: an object for each event.

use crate::rows::each_row;
use anyhow::Result;
use iotracer_trace::input::{Input, Summary};
use std::io::Write;

pub(super) fn write(input: Input, out: &mut (dyn Write + Send)) -> Result<Summary> {
    let mut line = Vec::new();
    each_row(input, |row| {
        line.clear();
        row.write_json(&mut line)?;
        Ok(out.write_all(&line)?)
    })
}
