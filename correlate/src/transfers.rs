//! The ends of reads and writes, which for some come after several attempts or after their call.

use super::{Correlator, Resolver, calls::Access, fields::set_error, output::Link};
use iotracer_common::{
    errno::{EAGAIN, EOPNOTSUPP},
    raw::Complete,
    transfer::{QUEUED, Transfer},
};
use iotracer_trace::{Cache, Field, Sink};

/// A read or write that can outlast its call.
pub(super) struct Pending {
    pub transfer: Transfer,
    pub access: Access,
    pub syncs: bool,
    /// The key and the address of its last bio that may not wait.
    pub last_nowait: (u64, u64),
    /// The result of its last attempt.
    pub result: i64,
}

impl<S: Sink, W: Resolver> Correlator<S, W> {
    #[inline]
    pub(super) fn note_writer(&mut self, access: &Access, bytes: u64) {
        if let Some(file) = self.files.get(access.file).filter(|_| !access.link.dropped) {
            file.writers.note(access.pid, access.offset, access.offset.saturating_add(bytes));
        }
    }

    #[inline(always)]
    pub(super) fn finish_access(&mut self, access: &Access, result: i64, time_ns: u64) {
        let bytes = u64::try_from(result).unwrap_or(0);
        let cache = if access.writes {
            if bytes > 0 && !access.direct {
                self.note_writer(access, bytes);
            }
            None
        } else if access.direct {
            Some(Cache::Direct)
        } else {
            (bytes > 0).then(|| self.classify_read(access, bytes))
        };
        self.out.end(
            access.link,
            time_ns,
            #[inline(always)]
            |event| {
                event.set(Field::Offset, access.offset);
                event.set(Field::Size, bytes);
                event.set_some(Field::Cache, cache);
                set_error(event, result);
            },
        );
    }

    #[inline(always)]
    fn classify_read(&mut self, access: &Access, bytes: u64) -> Cache {
        let end = access.offset.saturating_add(bytes);
        match self.fills.classify(access.file, access.time_ns, access.offset, end) {
            Some(waited) => waited,
            None if !access.missed => Cache::Hit,
            None if access.read_blindly => Cache::Miss,
            None if self.files.get(access.file).is_some_and(|file| file.shows_holes) => Cache::Hole,
            None => Cache::Miss,
        }
    }

    /// An attempt is over, by its return or by its completion.
    pub(super) fn end_attempt(&mut self, time_ns: u64, end: &Complete) {
        let Some(pending) = self.transfers.get_mut(&end.kiocb) else { return };
        pending.result = end.result.cast_signed();
        let (link, bio, result) = (pending.access.link, pending.last_nowait, pending.result);
        if pending.transfer.end_attempt(result, end.position).finished {
            self.post(time_ns, end.kiocb);
        }
        if result < 0 {
            self.withdraw_refused(link, bio, result);
        }
    }

    /// There will be no more attempts.
    pub(super) fn post(&mut self, time_ns: u64, kiocb: u64) {
        if let Some(pending) = self.transfers.remove(&kiocb) {
            self.finish_transfer(&pending, Some(time_ns));
        }
    }

    pub(super) fn finish_transfer(&mut self, pending: &Pending, time_ns: Option<u64>) {
        let Pending { transfer, access, result, .. } = pending;
        match (transfer.event(), time_ns) {
            (_, None) => self.out.give_up(access.link),
            (Some(moved), Some(time_ns)) => {
                let access = Access { offset: moved.address, ..*access };
                self.finish_access(&access, moved.size.cast_signed(), time_ns);
            }
            (None, Some(time_ns)) if *result == QUEUED => {
                self.out.end(access.link, time_ns, |_| {});
            }
            (None, Some(time_ns)) => self.finish_access(access, *result, time_ns),
        }
    }

    pub(super) fn withdraw_refused(&mut self, link: Link, bio: (u64, u64), result: i64) {
        if result == -i64::from(EAGAIN) || result == -i64::from(EOPNOTSUPP) {
            self.withdraw_bio(link, bio);
        }
    }
}
