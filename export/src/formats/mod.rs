//! The table of formats.

mod blktrace;
mod csv;
mod fio;
mod folded;
mod jsonl;
mod otf2;
mod parquet;
mod perfetto;
mod pprof;
mod profile;

pub use profile::Weight;

use anyhow::Result;
use iotracer_trace::input::{Input, Summary};
use std::{io::Write, path::Path};

/// Every format, in the order of `iotracectl export --help`.
pub const FORMATS: &[Format] = &[
    Format {
        name: "jsonl",
        help: "A JSON object for each event",
        output: Output::Text(jsonl::write),
    },
    Format {
        name: "csv",
        help: "The same columns, with a header",
        output: Output::Text(csv::write),
    },
    Format {
        name: "parquet",
        help: "The same columns, for DuckDB and the like",
        output: Output::Binary(parquet::write),
    },
    Format {
        name: "perfetto",
        help: "A timeline for Perfetto's viewer",
        output: Output::Binary(perfetto::write),
    },
    Format { name: "fio", help: "An I/O log that fio replays", output: Output::Text(fio::write) },
    Format {
        name: "blktrace",
        help: "The bios, for blkparse and btt",
        output: Output::Binary(blktrace::write),
    },
    Format {
        name: "otf2",
        help: "An archive for Vampir and the like; OUT is a directory or NAME.otf2",
        output: Output::Files { what: "an OTF2 archive", write: otf2::write },
    },
    Format {
        name: "pprof",
        help: "The stacks, for go tool pprof and the like",
        output: Output::Stacks { is_text: false, write: pprof::write },
    },
    Format {
        name: "folded",
        help: "The stacks, for a flame graph",
        output: Output::Stacks { is_text: true, write: folded::write },
    },
];

/// A format that events can be exported in.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Format {
    /// The value of `--format`.
    pub name: &'static str,
    /// A line on what it is for.
    pub help: &'static str,
    /// What it makes.
    pub output: Output,
}

/// What a format makes, with the function that does it.
#[derive(Clone, Copy, Debug)]
pub enum Output {
    /// A stream that is safe to show on a terminal.
    Text(fn(Input, &mut (dyn Write + Send)) -> Result<Summary>),
    /// A stream that is not.
    Binary(fn(Input, &mut (dyn Write + Send)) -> Result<Summary>),
    /// A stream of stacks, each with its weight.
    Stacks {
        /// Whether it is safe to show on a terminal.
        is_text: bool,
        /// Writes it.
        write: fn(Input, Weight, &mut (dyn Write + Send)) -> Result<Summary>,
    },
    /// Several files.
    Files {
        /// What a message calls them.
        what: &'static str,
        /// Writes them at or beside a path, and leaves nothing if it fails. It uses a
        /// [`Scratch`](crate::scratch::Scratch), so the program must have only one thread.
        write: fn(Input, &Path) -> Result<Summary>,
    },
}

impl Format {
    /// The format with that [`Format::name`].
    pub fn named(name: &str) -> Option<Self> {
        FORMATS.iter().find(|format| format.name == name).copied()
    }
}
