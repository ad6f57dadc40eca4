//! JSON Lines: an object for each event.

use crate::rows::each_row;
use anyhow::Result;
use iotracer_trace::input::{Input, Summary};
use std::io::Write;

pub(super) fn write(input: Input, out: &mut (dyn Write + Send)) -> Result<Summary> {
    let mut line = vec![b'{'];
    each_row(input, |row| {
        line.truncate(1);
        row.write_members(&mut line, "")?;
        line.extend_from_slice(b"}\n");
        Ok(out.write_all(&line)?)
    })
}
