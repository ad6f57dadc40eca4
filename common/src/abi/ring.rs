// SPDX-License-Identifier: GPL-2.0-or-later

//! The layout of a ring, of which there is one for each CPU.
//!
//! ```text
//! HEAD  LOST..   TAIL   DATA                                      slack
//! |     |        |      |  header time field..  header time ..   |       |
//! ```
//!
//! A record that begins near the end of the data runs on into the slack instead of wrapping.

/// The word that counts the words reserved so far. User space changes the bits above
/// [`POSITION_MASK`] to make a writer that has read the clock but not yet reserved read it again.
pub const HEAD: usize = 0;
/// The first of the counters of each [`Loss`].
pub const LOST: usize = 1;
/// The word that counts the words consumed so far. It has a cache line of its own.
pub const TAIL: usize = 16;
/// The first word of the records.
pub const DATA: usize = 32;
/// The length of the longest [`Record`](super::Record).
pub const MAX_RECORD_WORDS: usize = 16;
/// The kind of a chunk of a user-space stack, which is too long to be a [`Record`](super::Record).
/// After its header and its time come its thread, its address or else 0, and its data.
pub const STACK_CHUNK: u8 = 0xff;
/// The index of that data.
pub const STACK_CHUNK_DATA: usize = 4;
/// The bytes of that data. Its address is a multiple of this, so it lies in one page.
pub const STACK_CHUNK_BYTES: u64 = 1024;
/// The length of a chunk, and so of the slack.
pub const STACK_CHUNK_WORDS: usize = STACK_CHUNK_DATA + STACK_CHUNK_BYTES as usize / 8;
/// The bits of [`HEAD`] and [`TAIL`] that count.
pub const POSITION_MASK: u64 = (1 << 48) - 1;

/// Why a hook could not write a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The ring had no room for an event.
    Buffer,
    /// The ring had no room for the end of an event.
    Ending,
    /// A table of I/O in flight, of files or of processes had no room.
    Table,
}

/// The words that a ring with `data_words` takes, in whole pages of up to 64 KiB.
pub const fn ring_words(data_words: usize) -> usize {
    (DATA + data_words + STACK_CHUNK_WORDS).next_multiple_of(8192)
}

/// A record's first word, which is written last. It holds the position, salted so that what an
/// earlier record left in that place cannot pass for it.
#[inline(always)]
pub fn header(position: u64, salt: u64, kind: u8, words: usize) -> u64 {
    ((position ^ salt) << 16) | (u64::from(kind) << 8) | words as u64
}

/// The kind and length of the record at `position`, if `word` is its header yet.
#[inline(always)]
pub fn parse_header(word: u64, position: u64, salt: u64) -> Option<(u8, usize)> {
    (word >> 16 == (position ^ salt) & POSITION_MASK)
        .then_some(((word >> 8) as u8, usize::from(word as u8)))
}
