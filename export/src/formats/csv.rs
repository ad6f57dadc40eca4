//! CSV: a header, and a record for each event.

use crate::rows::{COLUMNS, Value, each_row};
use anyhow::Result;
use iotracer_display::units::{csv_escape, printable};
use iotracer_trace::input::{Input, Summary};
use std::io::Write;

pub(super) fn write(input: Input, out: &mut (dyn Write + Send)) -> Result<Summary> {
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
