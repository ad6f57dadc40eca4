//! Converts a trace, or a seven-field log, for other tools.
//!
//! [`FORMATS`] has a row for each format. Each streams an [`Input`](iotracer_trace::input::Input)
//! in one pass, and sends its messages to that input's observer. To add one, write a file in
//! `formats/` with a function `write`, and give it a row. The command line and its help follow.
//!
//! ```
//! use iotracer_export::{Format, Output};
//! use iotracer_trace::input::Input;
//!
//! let log = tempfile::NamedTempFile::new()?;
//! std::fs::write(&log, "0.5;R;8192;4096;VFS;db;7\n")?;
//!
//! let Output::Text(write) = Format::named("jsonl").unwrap().output else { unreachable!() };
//! let mut line = Vec::new();
//! write(Input::open(log.path())?, &mut line)?;
//! assert!(String::from_utf8(line)?.contains(r#""offset":8192,"size":4096,"pid":7"#));
//! # anyhow::Ok(())
//! ```
//!
//! | Module | Holds |
//! |---|---|
//! | [`rows`] | The columns that the tabular formats and [`ship`] share |
//! | [`ship`] | Sending events to OpenSearch or Elasticsearch |
//! | [`output_file`] | Output files that replace an older one only when they are complete |
//! | [`scratch`] | The temporary directory behind those, which is removed even after `kill -9` |

mod formats;
pub mod output_file;
pub mod rows;
pub mod scratch;
pub mod ship;

pub use formats::{FORMATS, Format, Output, Weight};
