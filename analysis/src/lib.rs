//! Turns a trace, or a seven-field log, into answers: who did the I/O, where the time went, and what
//! is wrong with it.
//!
//! | Type | Is | Command |
//! |---|---|---|
//! | [`Report`] | totals by file, process and thread, latency, amplification | `iotracectl report` |
//! | [`Explanation`] | what single calls waited for, and who is to blame | `iotracectl explain` |
//! | [`Diagnosis`] | the [`Finding`]s of a list of rules | `iotracectl diagnose` |
//! | [`Diff`] | what has changed between two runs | `iotracectl diff` |
//! | [`Durability`] | what a power cut could have lost | `iotracectl durability` |
//! | [`Page`] | the report and the findings with charts, as HTML | `iotracectl report --html` |
//!
//! Each is made in one pass over an [`Input`](iotracer_trace::input::Input). Memory follows the I/O in
//! flight and a bounded number of rows, not the length of the trace. `docs/analysis.md` specifies the
//! figures, the JSON and the rules.
//!
//! # Example
//!
//! A program appends 300 lines of 80 bytes to its log, with one `write` for each:
//!
//! ```
//! use iotracer_analysis::{Diagnosis, Report};
//! use iotracer_trace::{
//!     Definition, Event, Field, FileKind, FileName, Header, Level, Op, Sink, Trailer, Writer,
//!     input::Input,
//! };
//!
//! let trace = tempfile::NamedTempFile::new()?;
//! let mut writer = Writer::new(trace.as_file(), &Header::default())?;
//! let (identity, path) = ("254:0:12:1".into(), "/var/log/app.log".into());
//! writer.define(Definition::File(FileName { identity, path, kind: FileKind::Regular }));
//! for line in 0..300 {
//!     let write = Event::new(line + 1, line * 10_000, Level::Vfs, Op::Write)
//!         .with(Field::File, 0u64)
//!         .with(Field::Offset, line * 80)
//!         .with(Field::Size, 80u64)
//!         .with(Field::Duration, 2_000u64);
//!     writer.event(&write, false);
//! }
//! writer.finish(&Trailer::default())?;
//!
//! let report = serde_json::to_value(Report::from_input(Input::open(trace.path())?)?)?;
//! assert_eq!(report["files"][0]["vfs"]["write_bytes"], 24_000);
//!
//! let diagnosis = Diagnosis::from_input(Input::open(trace.path())?)?;
//! assert_eq!(diagnosis.findings[0].rule, "small-writes");
//! diagnosis.write_text(&mut std::io::stdout())?;
//! # anyhow::Ok(())
//! ```
//!
//! # Layout
//!
//! Imports point one way: `html` uses `diff`, `diff` and `durability` use `diagnose`, `diagnose` and
//! `explain` use `report`, that uses `cache`, and all use `bounded`, `events`, `histogram` and `waits`.
//! To add a rule, see `diagnose/rules/mod.rs`.

#![forbid(unsafe_code)]

mod bounded;
mod cache;
mod diagnose;
mod diff;
mod durability;
mod events;
mod explain;
mod histogram;
mod html;
mod report;
mod waits;

pub use diagnose::{Cost, Diagnosis, Finding};
pub use diff::{Budget, Diff, Run};
pub use durability::Durability;
pub use explain::{Explanation, Question};
pub use html::Page;
pub use report::{Grouping, Order, Report, ReportOptions};
