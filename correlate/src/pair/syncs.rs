//! The syncs that are in progress, for which other threads submit bios.

use super::Call;
use crate::emit::Span;
use iotracer_common::abi::{DevT, FileKey, PidTgid};

struct PendingSync {
    thread: PidTgid,
    frame: u64,
    span: Span,
    file: FileKey,
    device: DevT,
    awaits_journal: bool,
}

/// The oldest first.
#[derive(Default)]
pub(crate) struct Syncs(Vec<PendingSync>);

impl Syncs {
    /// `device` is that of the file's superblock.
    pub(super) fn begin(&mut self, thread: PidTgid, call: &Call, device: DevT) {
        let (frame, span, file) = (call.frame, call.access.span, call.access.file);
        self.0.push(PendingSync { thread, frame, span, file, device, awaits_journal: false });
    }

    pub(super) fn end(&mut self, thread: PidTgid, call: &Call) {
        self.0.retain(|sync| (sync.thread, sync.frame) != (thread, call.frame));
    }

    pub(crate) fn note_journal_wait(&mut self, thread: PidTgid) {
        let own = self.0.iter_mut().filter(|sync| sync.thread == thread);
        own.for_each(|sync| sync.awaits_journal = true);
    }

    /// The oldest sync of a file.
    pub(crate) fn of_file(&self, file: FileKey) -> Option<Span> {
        self.0.iter().find(|sync| sync.file == file).map(|sync| sync.span)
    }

    /// The id of the oldest sync that waits for the journal on `device`, and began before `bio`.
    pub(crate) fn awaiting_journal(&self, device: DevT, bio: Span) -> Option<u64> {
        let waiting = self.0.iter().filter(|sync| sync.awaits_journal && sync.device == device);
        waiting.map(|sync| sync.span.parent).find(|id| (1..bio.id).contains(id))
    }
}
