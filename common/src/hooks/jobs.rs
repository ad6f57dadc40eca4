// SPDX-License-Identifier: GPL-2.0-or-later

//! The long parts of the hooks, and the bodies of their loops.
//!
//! The eBPF verifier checks code once for each way of reaching it, and the body of a loop until its
//! variables settle. A function of its own that takes nothing but plain words is checked only once.

use super::{Kernel, anchors, bios, files, paths};

/// What a job works on.
pub type Words = [u64; 4];

/// A part of a hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// Decides about a file.
    Decide,
    /// Describes a file.
    Announce,
    /// Adds a device to those that are watched.
    AddDevice,
    /// Takes a step up from a name, looking for what is watched.
    Climb,
    /// Writes a part of a path.
    WriteName,
    /// Tells whose a bio is from its first page.
    ExaminePage,
    /// Finds where in its file a bio ends.
    EndOfEntry,
    /// Looks at the next bio of a request.
    NextPiece,
    /// Writes the path by which a call has come.
    AnnounceView,
    /// Looks for a watched path among the names above a dentry.
    FindPath,
    /// Takes a step up from a name, counting names.
    Survey,
    /// Takes a step up from a name, following the key of its path.
    StripName,
    /// Takes a step towards the last name of a path.
    LastName,
}

impl Job {
    /// What [`Kernel::perform`] has to call. The body of a loop gives 0 to end it.
    #[inline(always)]
    pub fn run(self, k: impl Kernel, words: &mut Words) -> u64 {
        match self {
            Self::Decide => files::reach_verdict(k, words).map_or(u64::MAX, |v| v as u64),
            Self::Announce => files::describe(k, words).into(),
            Self::AddDevice => (words[0] == 0 || k.state().devices.insert(words[0])).into(),
            Self::Climb => paths::climb(k, words).into(),
            Self::ExaminePage => bios::examine_page(k, words).map_or(u64::MAX, u64::from),
            Self::EndOfEntry => bios::end_of_entry(k, words),
            Self::WriteName => paths::write_name(k, words).into(),
            Self::NextPiece => bios::next_piece(k, words).into(),
            Self::AnnounceView => paths::write_view(k, words).into(),
            Self::FindPath => anchors::find(k, words).unwrap_or(0),
            Self::Survey => anchors::survey_step(k, words).into(),
            Self::StripName => anchors::strip_name(k, words).into(),
            Self::LastName => anchors::last_name(k, words).into(),
        }
    }
}
