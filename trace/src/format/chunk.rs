//! The checksummed chunks that a trace file consists of.

use crate::schema::listed;

pub(super) const CHUNK_HEADER_BYTES: usize = 13;
pub(super) const MAX_CHUNK_BYTES: usize = 16 << 20;

listed! {
    /// What a chunk holds.
    pub(super) ChunkKind {
        Header = "header",
        Definitions = "definitions",
        Events = "events",
        Amendments = "amendments",
        Trailer = "trailer",
    }
}

/// What comes before a chunk's contents.
#[derive(Clone, Copy)]
pub(super) struct ChunkHeader {
    pub kind_number: u8,
    /// That of the contents.
    pub length: usize,
    checksum: u32,
}

impl ChunkHeader {
    pub(super) fn encode(kind: ChunkKind, contents: &[u8]) -> [u8; CHUNK_HEADER_BYTES] {
        let mut bytes = [kind as u8; CHUNK_HEADER_BYTES];
        bytes[1..5].copy_from_slice(&(contents.len() as u32).to_le_bytes());
        bytes[5..9].copy_from_slice(&crc32fast::hash(contents).to_le_bytes());
        let own = crc32fast::hash(&bytes[..9]);
        bytes[9..].copy_from_slice(&own.to_le_bytes());
        bytes
    }

    /// `None` if it is corrupt.
    pub(super) fn decode(bytes: &[u8; CHUNK_HEADER_BYTES]) -> Option<Self> {
        let number = |at: usize| bytes[at..].first_chunk().copied().map(u32::from_le_bytes);
        let (length, checksum) = (number(1)? as usize, number(5)?);
        let is_valid = number(9)? == crc32fast::hash(&bytes[..9]) && length <= MAX_CHUNK_BYTES;
        is_valid.then_some(Self { kind_number: bytes[0], length, checksum })
    }

    /// `None` for a kind that a later writer has added.
    pub(super) fn kind(&self) -> Option<ChunkKind> {
        ChunkKind::numbered(self.kind_number.into())
    }

    /// How far on the next chunk begins.
    pub(super) fn span(&self) -> u64 {
        (CHUNK_HEADER_BYTES + self.length) as u64
    }

    pub(super) fn matches(&self, contents: &[u8]) -> bool {
        crc32fast::hash(contents) == self.checksum
    }
}
