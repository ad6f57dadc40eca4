//! The trace file, as `docs/trace-format.md` specifies it.
//!
//! A file is a sequence of checksummed chunks ([`chunk`]). They hold JSON, [`definitions`], or
//! delta-encoded events ([`codec`]), the last two made of [`varint`]s. What a later writer has added
//! is stepped over, and counted in [`skipped`].

mod chunk;
pub(crate) mod codec;
mod definitions;
mod reader;
mod skipped;
pub(crate) mod varint;
mod writer;

use crate::{DeviceCheck, Header, Trailer, schema::Schema};
pub use reader::{Damage, Error, Reader, Source};
use serde::{Deserialize, Serialize};
pub use skipped::{Skipped, Unknown};
pub use writer::{Sink, Writer};

/// How a trace file begins. The first byte is not text, and the rest show a changed line ending.
pub const MAGIC: &[u8; 12] = b"\x89IOTRACE\r\n\x1a\n";
/// The version of the format that is written. It follows [`MAGIC`] as a little-endian `u32`. Every
/// version from 1 up to this is read.
pub const VERSION: u32 = 2;

/// The contents of a trace's first chunk.
#[derive(Default, Serialize, Deserialize)]
struct HeaderChunk {
    #[serde(flatten)]
    header: Header,
    #[serde(default)]
    schema: Schema,
}

/// The contents of a trace's last chunk.
#[derive(Serialize, Deserialize)]
struct TrailerChunk {
    #[serde(flatten)]
    trailer: Trailer,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<DeviceCheck>,
}
