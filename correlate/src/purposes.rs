//! Why each bio was made.

use super::{Correlator, Resolver, calls::Call, fills::UNKNOWN_RANGE, output::Link};
use iotracer_common::{
    capture::sites::Site,
    event::SECTOR_BYTES,
    raw::{Bio, bio, halves},
};
use iotracer_trace::{Cause, Op, Sink};

/// What a bio is for.
#[derive(Default)]
pub(super) struct Purpose {
    pub above: Option<Link>,
    pub cause: Option<Cause>,
    /// The file's key, and the range of it.
    pub place: Option<(u64, (u64, u64))>,
    pub origin: Option<u32>,
}

/// The purpose of a bio of the direct call that a thread is in.
fn of_direct_call(calls: &mut [Call], record: &Bio, writes: bool) -> Option<Purpose> {
    let is_owner =
        |call: &&mut Call| call.access.direct && (!call.is_range() || call.access.writes == writes);
    let call = calls.iter_mut().rfind(is_owner)?;
    let place = (record.vector, record.position);
    let offset = match call.cursor {
        _ if record.end != 0 => record.offset,
        // btrfs sends the same data to each mirror. Any other new bio comes with its offset.
        (_, Some((last, offset))) if last == place => offset,
        (next, _) => next,
    };
    call.cursor = (offset + record.size, Some((place, offset)));
    Some(Purpose {
        above: Some(call.access.link),
        cause: Some(Cause::Direct),
        place: Some((call.access.file, (offset, offset + record.size))),
        origin: None,
    })
}

/// The purpose of a read whose pages tell no range: that of the thread's buffered call on `file`, or
/// on any file if the pages do not tell that either.
#[cold]
fn of_opaque_read(calls: &[Call], file: Option<u64>) -> Option<Purpose> {
    let fills = |call: &&Call| call.moves_data() || call.is_fault() || call.site == Site::Advise;
    let call = calls.iter().filter(fills).rfind(|call| file.is_none_or(|f| f == call.access.file));
    let cause = match call {
        Some(call) if call.is_fault() => Cause::Fault,
        Some(call) if call.site != Site::Advise && (call.access.missed || call.access.writes) => {
            Cause::Demand
        }
        _ => Cause::Readahead,
    };
    let place = Some((file.or(call.map(|call| call.access.file))?, UNKNOWN_RANGE));
    Some(Purpose {
        above: call.map(|call| call.access.link),
        cause: Some(cause),
        place,
        origin: None,
    })
}

impl<S: Sink, W: Resolver> Correlator<S, W> {
    #[inline(always)]
    pub(super) fn purpose(&mut self, record: &Bio, op: Op) -> Option<Purpose> {
        let (device, bits) = halves(record.device_flags);
        let thread = self.threads.get(record.thread);
        let whole =
            (bits & bio::OWNER == bio::OF_DEVICE).then(|| self.files.device(device)).flatten();
        let start = record.sector.wrapping_mul(SECTOR_BYTES);
        match (bits & bio::OWNER, whole) {
            (bio::OF_FILE, _) if record.file == self.files.excluded => {
                Some(Purpose { above: Some(Link::DROPPED), ..Purpose::default() })
            }
            (bio::OF_FILE, _) => {
                let file = self.files.outer(record.file)?;
                if bits & bio::OPAQUE != 0 {
                    return of_opaque_read(&thread.calls, Some(file));
                }
                Some(self.of_cache(record, file, (record.offset, record.end)))
            }
            (bio::OF_CALL, _) => {
                // The thread's call is known to the hooks, so it was lost on the way here.
                self.out.missing += u64::from(thread.calls.is_empty() && !self.out.closed);
                of_direct_call(&mut thread.calls, record, op == Op::Write)
            }
            (bio::OF_DEVICE, Some(file)) => {
                let (range, innermost) =
                    ((start, start.wrapping_add(record.size)), thread.calls.last().copied());
                let direct =
                    innermost.filter(|call| call.access.direct && call.access.file == file);
                let is_direct = direct.is_some()
                    || bits & (bio::SYNC | bio::IDLE | bio::META) == bio::SYNC | bio::IDLE;
                let (above, place) = (innermost.map(|call| call.access.link), Some((file, range)));
                Some(match op {
                    Op::Flush => Purpose { above, cause: Some(Cause::Sync), place, origin: None },
                    Op::Discard => Purpose { above, cause: None, place, origin: None },
                    _ if is_direct => {
                        Purpose { above, cause: Some(Cause::Direct), place, origin: None }
                    }
                    _ => self.of_cache(record, file, range),
                })
            }
            (bio::OF_DEVICE, None) => None,
            _ => {
                if bits & bio::OPAQUE != 0
                    && let Some(purpose) = of_opaque_read(&thread.calls, None)
                {
                    return Some(purpose);
                }
                let in_sync = thread.calls.iter().any(|call| call.site == Site::Sync);
                if op == Op::Read && bits & bio::META == 0 {
                    thread.calls.iter_mut().for_each(|call| call.access.read_blindly = true);
                }
                let all = bio::META | bio::SYNC | bio::IDLE;
                // btrfs writes its log inside the sync. Its number is no device's.
                let is_own = |call: &Call| {
                    self.files.get(call.access.file).is_some_and(|f| f.device >> 20 == 0)
                };
                let is_log = in_sync && op == Op::Write && thread.calls.iter().any(is_own);
                let cause = match op {
                    Op::Read | Op::Discard => Cause::Metadata,
                    _ if thread.journals || bits & all == all || is_log => Cause::Journal,
                    Op::Flush => Cause::Sync,
                    _ => Cause::Metadata,
                };
                let above = thread.calls.last().map(|call| call.access.link);
                Some(Purpose { above, cause: Some(cause), ..Purpose::default() })
            }
        }
    }

    /// The purpose of a bio that fills or cleans a range of a file's page cache.
    #[inline(never)]
    fn of_cache(&mut self, record: &Bio, file: u64, range: (u64, u64)) -> Purpose {
        let bits = halves(record.device_flags).1;
        let call =
            self.threads.get(record.thread).calls.iter().rfind(|call| call.access.file == file);
        let (mut above, place) = (call.map(|call| call.access.link), Some((file, range)));
        if bits & bio::OPERATION == bio::READ {
            let overlaps = |call: &Call| {
                call.access.offset < range.1
                    && range.0 < call.access.offset.saturating_add(call.access.length)
            };
            let cause = match call {
                Some(call) if call.site == Site::Advise => Cause::Readahead,
                Some(call) if call.is_fault() && overlaps(call) => Cause::Fault,
                Some(call) if call.is_fault() || (call.moves_data() && !call.access.writes) => {
                    if overlaps(call) {
                        Cause::Demand
                    } else {
                        Cause::Readahead
                    }
                }
                None if bits & bio::RAHEAD != 0 => Cause::Readahead,
                _ => Cause::Demand,
            };
            return Purpose { above, cause: Some(cause), place, origin: None };
        }

        let mut syncs = call.is_some_and(|call| matches!(call.site, Site::Sync | Site::SyncRange));
        // A filesystem may leave the writes of a sync to a worker.
        if call.is_none()
            && bits & bio::SYNC != 0
            && let Some(sync) = self.syncs.iter().find(|sync| sync.file == file)
        {
            (above, syncs) = (Some(sync.link), true);
        }
        // A write that syncs has not ended, so it is not yet among the file's writers.
        let calls = &self.threads.get(record.thread).calls;
        let own = calls
            .iter()
            .find(|call| call.access.writes && !call.access.direct && call.access.file == file);
        let origin = own.filter(|call| !call.access.link.dropped).map(|call| call.access.pid);
        let origin = origin.or_else(|| self.files.get(file)?.writers.origin(range.0, range.1));
        Purpose {
            above,
            cause: Some(if syncs { Cause::Sync } else { Cause::Writeback }),
            place,
            origin,
        }
    }
}
