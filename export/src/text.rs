//! JSON Lines and CSV.

use super::rows::{COLUMNS, Row, Start, Value};
use anyhow::Result;
use iotracer_display::units::{csv_escape, printable};
use iotracer_trace::{
    Names,
    input::{Input, Summary},
};
use std::io::Write;

/// Passes every row to `take`, beginning with that of the start.
pub fn each_row(input: Input, mut take: impl FnMut(Row<'_>) -> Result<()>) -> Result<Summary> {
    if let Some(start) = input.header().map(Start::new) {
        take(start.row(&Names::default()))?;
    }
    input.read(|event, names| take(Row { event, names, start: None }))
}

pub fn jsonl(input: Input, out: &mut dyn Write) -> Result<Summary> {
    let mut line = vec![b'{'];
    each_row(input, |row| {
        line.truncate(1);
        row.write_members(&mut line, "")?;
        line.extend_from_slice(b"}\n");
        Ok(out.write_all(&line)?)
    })
}

pub fn csv(input: Input, out: &mut dyn Write) -> Result<Summary> {
    // The error of a closed pipe has to stay recognisable.
    let plain = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => anyhow::Error::from(error),
        other => anyhow::anyhow!("{other:?}"),
    };
    let (mut table, mut digits) = (csv::Writer::from_writer(out), itoa::Buffer::new());
    table.write_record(COLUMNS.iter().map(|column| column.name)).map_err(plain)?;
    let summary = each_row(input, |row| {
        for column in &COLUMNS {
            match (column.get)(row) {
                None => table.write_field(""),
                Some(Value::Unsigned(number)) => table.write_field(digits.format(number)),
                Some(Value::Signed(number)) => table.write_field(digits.format(number)),
                Some(Value::Text(name)) => table.write_field(csv_escape(printable(name))),
            }
            .map_err(plain)?;
        }
        table.write_record(None::<&[u8]>).map_err(plain)
    })?;
    table.flush()?;
    Ok(summary)
}
