//! `iotracectl export`.

use super::arguments::usage;
use super::input;
use anyhow::Result;
use clap::{Args, ValueEnum};
use iotracer_export as export;
use iotracer_export::output_file::write_whole;
use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

#[derive(Debug, Args)]
pub(crate) struct Export {
    #[command(flatten)]
    input: input::Arguments,

    /// What to convert it to
    #[arg(long, value_enum)]
    format: Format,

    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A JSON object for each event
    Jsonl,
    /// The same columns, with a header
    Csv,
    /// The same columns, for DuckDB and the like
    Parquet,
    /// A timeline for Perfetto's viewer
    Perfetto,
    /// An I/O log that fio replays
    Fio,
    /// The bios, for blkparse and btt
    Blktrace,
    /// An archive for Vampir and the like; OUT is a directory or NAME.otf2
    Otf2,
}

impl Export {
    pub(crate) fn run(&self) -> Result<()> {
        let (input, output) = (self.input.open()?.with_warnings(), self.output.as_deref());
        input.check_output(output)?;
        if self.format == Format::Otf2 {
            let output = output.filter(|output| *output != "-");
            let output = output
                .ok_or_else(|| usage("an OTF2 archive is several files; name it with -o".into()))?;
            return export::otf2::write(input, output).map(drop);
        }
        let is_binary =
            matches!(self.format, Format::Parquet | Format::Perfetto | Format::Blktrace);
        if is_binary && output.is_none() && io::stdout().is_terminal() {
            return Err(usage("this format is not text; name a file with -o".into()));
        }
        write_whole(output, |out| {
            match self.format {
                Format::Jsonl => export::text::jsonl(input, out),
                Format::Csv => export::text::csv(input, out),
                Format::Parquet => export::parquet::write(input, out),
                Format::Perfetto => export::perfetto::write(input, out),
                Format::Fio => export::fio::write(input, out),
                Format::Blktrace => export::blktrace::write(input, out),
                Format::Otf2 => unreachable!("it was written above"),
            }
            .map(drop)
        })
    }
}
