//! The formats of other tools.

pub mod blktrace;
pub mod fio;
pub mod otf2;
pub mod output_file;
pub mod parquet;
pub mod perfetto;
pub mod rows;
pub mod scratch;
pub mod ship;
pub mod text;
