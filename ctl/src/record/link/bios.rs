//! The BLK level: why each bio was made, and when it ended.

use super::{Linker, World, calls::Call, flags, output::Link};
use iotracer_common::{
    capture::sites::Site,
    event::SECTOR_BYTES,
    raw::{Bio, Piece, bio, halves, stage},
};
use iotracer_trace::{Cause, Field, Level, Op, Sink};
use smallvec::SmallVec;

/// The kinds of text that this makes, after those of the sites.
const FLAGS: u8 = 200;
const DEVICE: u8 = 201;
const BLK_STS_AGAIN: u32 = 12;
/// The most bios that are followed at once. Beyond that the oldest half are given up.
const MOST_FLIGHTS: usize = 1 << 17;

/// The bios that share a vector. There is nearly always one.
pub(super) type Family = SmallVec<[Flight; 1]>;

/// A bio that has not ended.
pub(super) struct Flight {
    link: Link,
    address: u64,
    position: u64,
    device: u32,
    /// It may still be refused.
    nowait: bool,
    journals: bool,
    status: u32,
    /// The bytes that no request has finished.
    remaining: u64,
    /// Its pieces that have been written and wait for a flush.
    flushing: u32,
    queued_ns: u64,
    issued_ns: Option<u64>,
    /// The file and the range of its cache that it fills.
    fill: Option<(u64, (u64, u64))>,
    /// The id of the event that it is part of.
    owner: u64,
}

/// What a bio is for.
#[derive(Default)]
struct Purpose {
    above: Option<Link>,
    cause: Option<Cause>,
    /// The file's key, and the range of it.
    place: Option<(u64, (u64, u64))>,
    origin: Option<u32>,
}

fn errno(status: u32) -> u32 {
    use libc::{
        EAGAIN, EBADE, EILSEQ, EIO, ENODATA, ENOLINK, ENOMEM, ENOSPC, EOPNOTSUPP, EREMOTEIO,
        ETIMEDOUT,
    };
    let errors = [
        0, EOPNOTSUPP, ETIMEDOUT, ENOSPC, ENOLINK, EREMOTEIO, EBADE, ENODATA, EILSEQ, ENOMEM, EIO,
        EIO, EAGAIN,
    ];
    errors.get(status as usize).unwrap_or(&EIO).unsigned_abs()
}

/// The purpose of a bio of the direct call that a thread is in.
fn of_direct_call(calls: &mut [Call], record: &Bio, writes: bool) -> Option<Purpose> {
    let is_owner =
        |call: &&mut Call| call.access.direct && (!call.is_range() || call.access.writes == writes);
    let call = calls.iter_mut().rfind(is_owner)?;
    let place = (record.vector, record.position);
    let offset = match call.cursor {
        // btrfs sends the same data to each mirror. Any other bio has a landmark before it.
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

impl<S: Sink, W: World> Linker<S, W> {
    #[inline]
    pub(super) fn begin_bio(&mut self, time_ns: u64, record: &Bio) {
        let (device, bits) = halves(record.device_flags);
        let op = match bits & bio::OPERATION {
            bio::READ => Op::Read,
            bio::DISCARD => Op::Discard,
            _ if record.size == 0 => Op::Flush,
            _ => Op::Write,
        };
        // The block layer drops the flushes of a device that has no cache.
        if op == Op::Flush && !self.world.has_write_cache(device) {
            return;
        }
        let thread = self.threads.get(record.thread);
        thread.describe(
            [record.comm_start, record.comm_end, record.cgroup],
            &mut self.out,
            &mut self.world,
        );
        let Some(Purpose { above, cause, place, origin }) = self.purpose(record, op) else {
            return;
        };

        let (thread, filter) = (self.threads.get(record.thread), &self.out.filter);
        let is_anyones = !filter.narrowed && (!filter.only_followed || place.is_none());
        let is_chosen = thread.admitted && (thread.followed || !filter.only_followed);
        let (task, journals) = (thread.task, cause == Some(Cause::Journal) && above.is_none());
        // Whether the journal is written for a sync is known only when it ends.
        let is_wanted = is_anyones || is_chosen || origin.is_some() || journals;
        let above = above.unwrap_or_else(|| match thread.context() {
            context if is_chosen && context.parent != 0 => context,
            _ if is_wanted => self.out.sample(Link::default()),
            _ => Link::DROPPED,
        });
        let text = flags::of_bio(bits)
            .map(|kept| self.out.derived((FLAGS, kept), || flags::describe_bio(kept)));
        let device_name =
            self.out.derived((DEVICE, device.into()), || self.world.device_name(device));
        let name = place.and_then(|(file, _)| Some(self.files.get(file)?.name));
        let link = self.out.begin(time_ns, (Level::Blk, op), above, |event| {
            event.set(Field::Task, task);
            event.set(Field::Device, device_name);
            event.set(Field::DeviceNumber, device);
            event.set_some(Field::Flags, text);
            event.set_some(Field::Cause, cause);
            event.set_some(Field::File, name);
            event.set_some(Field::Origin, origin);
            if op != Op::Flush {
                event.set(Field::Sector, record.sector);
                event.set(Field::Size, record.size);
                event.set_some(Field::Offset, place.map(|(_, (offset, _))| offset));
            }
        });

        let fill = place.filter(|_| op == Op::Read && cause != Some(Cause::Direct));
        if let Some((file, range)) = fill {
            self.fills.begin(file, range);
        }
        let flight = Flight {
            link,
            address: record.bio,
            position: record.position,
            device,
            nowait: bits & bio::NOWAIT != 0,
            journals,
            status: 0,
            remaining: record.size,
            flushing: 0,
            queued_ns: time_ns,
            issued_ns: None,
            fill,
            owner: above.parent,
        };
        let key = if record.vector != 0 { record.vector } else { record.bio };
        if flight.nowait {
            self.last_nowait = (key, record.bio);
            let kiocb = self
                .threads
                .get(record.thread)
                .calls
                .iter()
                .map(|call| call.kiocb)
                .find(|&k| k != 0);
            if let Some(pending) = kiocb.and_then(|kiocb| self.transfers.get_mut(&kiocb)) {
                pending.last_nowait = self.last_nowait;
            }
        }
        let family = self.flights.entry(key).or_default();
        let earlier =
            family.iter().position(|known| known.address == record.bio).map(|at| family.remove(at));
        family.push(flight);
        if let Some(earlier) = earlier {
            self.land(&earlier, None);
        }
    }

    #[inline]
    fn purpose(&mut self, record: &Bio, op: Op) -> Option<Purpose> {
        let (device, bits) = halves(record.device_flags);
        let thread = self.threads.get(record.thread);
        let whole = self.files.device(device);
        let start = record.sector.wrapping_mul(SECTOR_BYTES);
        match (bits & bio::OWNER, whole) {
            (bio::OF_FILE, _) => {
                let file = self.files.outer(record.file)?;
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

    #[inline]
    pub(super) fn advance_bio(&mut self, time_ns: u64, piece: &Piece) {
        let ((device, size), (status, stage)) =
            (halves(piece.device_size), halves(piece.status_stage));
        let is_own = piece.vector != 0 || self.flights.contains_key(&piece.bio);
        let key = match piece.vector {
            0 if is_own => piece.bio,
            0 => piece.parent,
            vector => vector,
        };
        let Some(family) = self.flights.get_mut(&key) else { return };
        let distance = |flight: &Flight| {
            let is_other = (flight.address != piece.bio, flight.address != piece.parent);
            (is_other, flight.device != device, piece.position.wrapping_sub(flight.position))
        };
        let index = match family.len() {
            1 => 0,
            count => (0..count).min_by_key(|&index| distance(&family[index])).unwrap_or(0),
        };
        let flight = &mut family[index];
        // What a stacking driver has sent further down only tells when the device got it.
        let is_itself = flight.address == piece.bio;
        let is_over = match stage {
            stage::ISSUED => {
                flight.issued_ns.get_or_insert(time_ns);
                false
            }
            stage::ENDED => is_itself,
            _ if !is_itself && flight.device != device => false,
            _ => {
                flight.remaining = flight.remaining.saturating_sub(size.into());
                if stage == stage::WRITTEN {
                    flight.flushing += 1;
                } else if size == 0 {
                    flight.flushing = flight.flushing.saturating_sub(1);
                }
                flight.remaining == 0 && flight.flushing == 0
            }
        };
        if status != 0 && (is_itself || flight.device == device) {
            flight.status = status;
        }
        if is_over {
            let flight = family.remove(index);
            if family.is_empty() {
                self.flights.remove(&key);
            }
            self.land(&flight, Some(time_ns));
        }
    }

    /// Ends a bio's event, at a time if its end was seen.
    #[inline]
    fn land(&mut self, flight: &Flight, time_ns: Option<u64>) {
        let is_refused = flight.nowait
            && flight.issued_ns.is_none()
            && (flight.status == BLK_STS_AGAIN || time_ns.is_none());
        if let Some((file, range)) = flight.fill {
            self.fills.end(file, range, time_ns.filter(|_| !is_refused));
        }
        let is_waiting = |sync: &&super::calls::Sync| {
            sync.awaits_journal
                && sync.device == flight.device
                && (1..flight.link.id).contains(&sync.link.parent)
        };
        let sync = flight
            .journals
            .then(|| self.syncs.iter().find(is_waiting))
            .flatten()
            .map(|s| s.link.parent);
        if is_refused || (flight.journals && sync.is_none() && self.out.filter.narrowed) {
            return self.out.cancel(flight.link);
        }
        let Some(time_ns) = time_ns else { return self.out.give_up(flight.link) };
        self.out.end(flight.link, time_ns, |event| {
            event.set_some(Field::Parent, sync);
            if let Some(issued_ns) = flight.issued_ns {
                event.set(Field::Queue, issued_ns - flight.queued_ns);
                event.set(Field::InDevice, time_ns - issued_ns);
            }
            if flight.status != 0 {
                event.set(Field::Errno, errno(flight.status));
                event.set_some(Field::Requested, event.get(Field::Size));
                event.set(Field::Size, 0u64);
            }
        });
    }

    /// A device that cannot take bios that may not wait refuses them without a trace, and then
    /// their call fails.
    pub(super) fn withdraw_bio(&mut self, call: Link, (key, address): (u64, u64)) {
        let Some(family) = self.flights.get_mut(&key) else { return };
        let is_refused = |f: &Flight| {
            f.address == address && f.nowait && f.owner == call.parent && f.issued_ns.is_none()
        };
        if let Some(index) = family.iter().position(is_refused) {
            let flight = family.remove(index);
            if family.is_empty() {
                self.flights.remove(&key);
            }
            self.land(&flight, None);
        }
    }

    /// Keeps the bios whose ends are lost from taking up more and more memory.
    pub(super) fn forget_old_bios(&mut self) {
        if self.flights.len() < MOST_FLIGHTS {
            return;
        }
        let mut times: Vec<_> = self.flights.values().map(|family| family[0].queued_ns).collect();
        let median_ns = *times.select_nth_unstable(MOST_FLIGHTS / 2).1;
        let old: Vec<_> =
            self.flights.extract_if(|_, family| family[0].queued_ns <= median_ns).collect();
        old.iter().flat_map(|(_, family)| family).for_each(|flight| self.land(flight, None));
    }
}
