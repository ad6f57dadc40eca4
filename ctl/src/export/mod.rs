//! The formats of other tools.

pub(crate) mod blktrace;
pub(crate) mod fio;
pub(crate) mod otf2;
pub(crate) mod parquet;
pub(crate) mod perfetto;
pub(crate) mod rows;
pub(crate) mod text;
