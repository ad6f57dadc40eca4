// SPDX-License-Identifier: GPL-2.0-or-later

//! The ids of watches and the names of watched files.

use super::{escape, text::Text};
use core::{fmt::Write, ops::Deref};

/// The name of a watch's directory.
pub type Id = Text<72>;

/// One name of a watched file.
#[derive(Debug)]
pub struct Name<B> {
    /// The absolute path without symbolic links, which is the one shown.
    pub path: B,
    /// What `add` was given, made absolute. `remove` accepts it when it no longer resolves.
    pub typed: B,
}

/// A name that `remove` could mean.
#[derive(Debug)]
pub struct Candidate<'a, B> {
    /// The name.
    pub name: &'a Name<B>,
    /// Whether it is a name of the file that the argument of `remove` resolves to.
    pub of_target: bool,
}

/// How well a name fits the argument of `remove`, best first. Among equals the oldest is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// It is that name of that file.
    Exact,
    /// It is that name, of a file that has been renamed or deleted since.
    SameName,
    /// It is a name that the file had before it was renamed.
    FormerName,
}

/// The first of `DEVICE_INODE`, `DEVICE_INODE.2`, `DEVICE_INODE.3` and so on that is not `taken`.
/// `device` is the superblock's `s_id`, of at most 32 bytes.
pub fn choose_id(device: &[u8], inode: u64, mut taken: impl FnMut(&[u8]) -> bool) -> Id {
    // An id has room for the longest of each part, so no write fails.
    let mut base = Id::default();
    for &byte in device.iter().take(32).take_while(|&&byte| byte != 0) {
        // As in sysfs, `!` stands for what cannot be in a file's name.
        let usable = byte.is_ascii_graphic() && byte != b'/';
        let _ = base.write_char(if usable { byte.into() } else { '!' });
    }
    let _ = write!(base, "_{inode}");
    let (mut id, mut number) = (base, 1u32);
    while taken(id.as_bytes()) {
        (id, number) = (base, number + 1);
        let _ = write!(id, ".{number}");
    }
    id
}

/// Passes `put` the pieces of a watch's line in `ROOT/control`. Paths are as they are, except that
/// control bytes are escaped to keep it one line.
pub fn list<'a, E>(
    id: &Id,
    paths: impl Iterator<Item = &'a [u8]>,
    mut put: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    put(id.as_bytes())?;
    for path in paths {
        put(b" ")?;
        for piece in path.split_inclusive(u8::is_ascii_control) {
            match piece {
                [plain @ .., last] if last.is_ascii_control() => {
                    put(plain)?;
                    put(&escape::octal(*last))?;
                }
                plain => put(plain)?,
            }
        }
    }
    put(b"\n")
}

/// Removes `.`, `..` and repeated slashes from an absolute path by looking at the text alone, and
/// returns the new length.
pub fn normalize(path: &mut [u8]) -> usize {
    let (mut read, mut written) = (1, 0);
    while read < path.len() {
        let length = path[read..].iter().take_while(|&&byte| byte != b'/').count();
        match &path[read..read + length] {
            b"" | b"." => {}
            b".." => written = path[..written].iter().rposition(|&b| b == b'/').unwrap_or(0),
            _ => {
                path.copy_within(read - 1..read + length, written);
                written += 1 + length;
            }
        }
        read += length + 1;
    }
    written.max(1).min(path.len())
}

/// Splits a path into its directory and its last component.
pub fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => path.split_at(slash + 1),
        None => (b".", path),
    }
}

impl<B: Deref<Target = [u8]>> Candidate<'_, B> {
    /// Whether `remove` can mean this name, given the absolute `spellings` of its argument and a
    /// way to tell whether a path still resolves to the same file as the argument.
    pub fn rank(
        &self,
        spellings: &[&[u8]],
        leads_to_target: impl FnOnce(&[u8]) -> bool,
    ) -> Option<Rank> {
        let Name { path, typed } = self.name;
        let spelled = spellings.contains(&&**path) || spellings.contains(&&**typed);
        match (spelled, self.of_target) {
            (true, true) => Some(Rank::Exact),
            (true, false) => Some(Rank::SameName),
            (false, true) => (!leads_to_target(path)).then_some(Rank::FormerName),
            (false, false) => None,
        }
    }
}
