//! The frame around each piece of a trace file.

use crate::event::listed;

/// How a trace file begins. The first byte is not text, and the rest show a changed line ending.
pub const MAGIC: &[u8; 12] = b"\x89IOTRACE\r\n\x1a\n";
/// The format's version, which follows as a little-endian `u32`.
pub const VERSION: u32 = 1;

pub(crate) const FRAME_BYTES: usize = 13;
/// No chunk is longer.
pub(crate) const MOST_BYTES: usize = 16 << 20;

listed! {
    /// What a chunk holds.
    Kind {
        Header = "header",
        Definitions = "definitions",
        Events = "events",
        Amendments = "amendments",
        Trailer = "trailer",
    }
}

/// What comes before a chunk's contents.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub kind: Kind,
    pub length: usize,
    checksum: u32,
}

impl Frame {
    pub(crate) fn around(kind: Kind, contents: &[u8]) -> [u8; FRAME_BYTES] {
        let mut frame = [kind as u8; FRAME_BYTES];
        frame[1..5].copy_from_slice(&(contents.len() as u32).to_le_bytes());
        frame[5..9].copy_from_slice(&crc32fast::hash(contents).to_le_bytes());
        let own = crc32fast::hash(&frame[..9]);
        frame[9..].copy_from_slice(&own.to_le_bytes());
        frame
    }

    pub(crate) fn parse(frame: &[u8; FRAME_BYTES]) -> Option<Self> {
        let number = |at: usize| frame[at..].first_chunk().copied().map(u32::from_le_bytes);
        let (length, checksum) = (number(1)? as usize, number(5)?);
        let is_sound = number(9)? == crc32fast::hash(&frame[..9]) && length <= MOST_BYTES;
        Kind::numbered(frame[0].into()).filter(|_| is_sound).map(|kind| Self {
            kind,
            length,
            checksum,
        })
    }

    pub(crate) fn matches(&self, contents: &[u8]) -> bool {
        crc32fast::hash(contents) == self.checksum
    }
}
