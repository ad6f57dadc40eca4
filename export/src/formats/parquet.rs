//! Parquet, with the columns of the other tables.

use crate::rows::{COLUMNS, Kind, Value, as_text, each_row};
use anyhow::{Context, Result};
use iotracer_trace::input::{Input, Summary};
use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType, Int64Type},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use std::{io::Write, sync::Arc};

const ROWS_PER_GROUP: usize = 1 << 16;

/// One column's part of a row group.
#[derive(Default)]
struct Cells {
    /// For each row, 1 if it has a value.
    present: Vec<i16>,
    numbers: Vec<i64>,
    texts: Vec<ByteArray>,
}

fn write_group(
    file: &mut SerializedFileWriter<&mut (dyn Write + Send)>,
    all: &mut [Cells],
) -> Result<()> {
    let mut group = file.next_row_group()?;
    for (column, cells) in COLUMNS.iter().zip(all) {
        let Cells { present, numbers, texts } = std::mem::take(cells);
        let mut writer = group.next_column()?.context("the schema lacks a column")?;
        match column.kind {
            Kind::Text => writer.typed::<ByteArrayType>().write_batch(&texts, Some(&present), None),
            _ => writer.typed::<Int64Type>().write_batch(&numbers, Some(&present), None),
        }?;
        writer.close()?;
    }
    Ok(group.close().map(drop)?)
}

pub(super) fn write(input: Input, out: &mut (dyn Write + Send)) -> Result<Summary> {
    let fields = COLUMNS.iter().map(|column| match column.kind {
        Kind::Unsigned => format!("optional int64 {} (INTEGER(64, false));", column.name),
        Kind::Signed => format!("optional int64 {};", column.name),
        Kind::Text => format!("optional binary {} (STRING);", column.name),
    });
    let schema =
        parse_message_type(&format!("message event {{ {} }}", fields.collect::<String>()))?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
    let (mut all, mut scratch) = (COLUMNS.map(|_| Cells::default()), String::new());
    let summary = each_row(input, |row| {
        for (column, cells) in COLUMNS.iter().zip(&mut all) {
            let value = (column.get)(row);
            cells.present.push(value.is_some().into());
            match value {
                None => {}
                Some(Value::Unsigned(number)) => cells.numbers.push(number.cast_signed()),
                Some(Value::Signed(number)) => cells.numbers.push(number),
                Some(Value::Text(name)) => {
                    let text = as_text(name, &mut scratch);
                    let recent = cells
                        .texts
                        .iter()
                        .rev()
                        .take(2)
                        .find(|last| last.data() == text.as_bytes());
                    cells.texts.push(recent.cloned().unwrap_or_else(|| text.into()));
                }
            }
        }
        if all[0].present.len() == ROWS_PER_GROUP {
            write_group(&mut file, &mut all)
        } else {
            Ok(())
        }
    })?;
    if !all[0].present.is_empty() {
        write_group(&mut file, &mut all)?;
    }
    file.close()?;
    Ok(summary)
}
