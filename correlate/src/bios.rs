//! The BLK level: each bio from its submission to its end.

use super::{
    Correlator, Resolver, WriteCache, fills::UNKNOWN_RANGE, flags, flights::Flight, output::Link,
    purposes::Purpose,
};
use iotracer_common::raw::{Bio, Piece, bio, halves, stage};
use iotracer_trace::{Cause, Field, Level, Op, Sink};

/// The kinds of text that this makes, after those of the sites.
const FLAGS: u8 = 200;
const DEVICE: u8 = 201;
const BLK_STS_AGAIN: u32 = 12;
/// The most bios that are followed at once. Beyond that the newest quarter are given up.
const MAX_FLIGHTS: usize = 1 << 17;

/// The kernel's `blk_status_to_errno`.
fn errno(status: u32) -> u32 {
    let number = match status {
        1 => libc::EOPNOTSUPP,
        2 => libc::ETIMEDOUT,
        3 => libc::ENOSPC,
        4 => libc::ENOLINK,
        5 => libc::EREMOTEIO,
        6 => libc::EBADE,
        7 => libc::ENODATA,
        8 => libc::EILSEQ,
        9 => libc::ENOMEM,
        11 => libc::EREMCHG,
        BLK_STS_AGAIN => libc::EAGAIN,
        13 => libc::EBUSY,
        14 => libc::ETOOMANYREFS,
        15 => libc::EOVERFLOW,
        16 => libc::ENODEV,
        17 => libc::ETIME,
        19 => libc::EINVAL,
        _ => libc::EIO,
    };
    number.unsigned_abs()
}

/// How many flushes a bio with those bits and that size has the device make.
fn flushes(cache: WriteCache, bits: u32, size: u64) -> u64 {
    let before = bits & bio::PREFLUSH != 0 && cache != WriteCache::None;
    let after = bits & bio::FUA != 0 && size > 0 && cache == WriteCache::WithoutFua;
    u64::from(before) + u64::from(after)
}

impl<S: Sink, W: Resolver> Correlator<S, W> {
    #[inline(never)]
    pub(super) fn begin_bio(&mut self, time_ns: u64, record: &Bio) {
        let (device, bits) = halves(record.device_flags);
        let op = match bits & bio::OPERATION {
            bio::READ => Op::Read,
            bio::DISCARD => Op::Discard,
            _ if record.size == 0 => Op::Flush,
            _ => Op::Write,
        };
        let cache = (op == Op::Flush || bits & (bio::PREFLUSH | bio::FUA) != 0)
            .then(|| self.resolver.write_cache(iotracer_common::abi::DevT(device)));
        let key = if bits & bio::BORROWS != 0 { record.bio } else { record.vector };
        if op == Op::Flush && cache == Some(WriteCache::None) {
            return self.abandon_bio(key);
        }
        let thread = self.threads.get(record.thread);
        thread.describe(
            [record.comm_start, record.comm_end, record.cgroup],
            &mut self.out,
            &mut self.resolver,
        );
        thread.calls.iter_mut().for_each(|call| call.access.has_bios = true);
        let Some(Purpose { above, cause, place, origin }) = self.purpose(record, op) else {
            return self.abandon_bio(key);
        };

        let (thread, filter) = (self.threads.get(record.thread), &self.out.filter);
        let is_anyones = !filter.narrowed && (!filter.only_followed || place.is_none());
        let is_chosen = thread.admitted && (thread.followed || !filter.only_followed);
        let (task, journals) = (thread.task, cause == Some(Cause::Journal) && above.is_none());
        // Whether the journal is written for a sync is known only when it ends.
        let is_wanted = is_anyones || is_chosen || origin.is_some() || journals;
        let (has_call, by_worker) = (above.is_some(), thread.is_worker);
        let above = above.unwrap_or_else(|| match thread.context() {
            context if is_chosen && context.parent != 0 => context,
            _ if is_wanted => self.out.sample(Link::default()),
            _ => Link::DROPPED,
        });
        let text = flags::of_bio(bits)
            .map(|kept| self.out.derived((FLAGS, kept), || flags::describe_bio(kept)));
        let device_name = self.out.derived((DEVICE, device.into()), || {
            self.resolver.device_name(iotracer_common::abi::DevT(device))
        });
        let name = place.and_then(|(file, _)| self.files.name(file));
        let link = self.out.begin(
            time_ns,
            (Level::Blk, op),
            above,
            #[inline(always)]
            |event| {
                event.set(Field::Task, task);
                event.set(Field::Device, device_name);
                event.set(Field::DeviceNumber, device);
                event.set_some(Field::Flags, text);
                event.set_some(Field::Cause, cause);
                event.set_some(Field::File, name);
                event.set_some(Field::Origin, origin);
                event.set_some(Field::Count, cache.map(|cache| flushes(cache, bits, record.size)));
                if op != Op::Flush {
                    event.set(Field::Sector, record.sector);
                    event.set(Field::Size, record.size);
                    let range =
                        place.map(|(_, range)| range).filter(|&range| range != UNKNOWN_RANGE);
                    event.set_some(Field::Offset, range.map(|(offset, _)| offset));
                }
            },
        );

        let cached = place.filter(|_| cause != Some(Cause::Direct));
        let fill = cached.filter(|_| op == Op::Read);
        if let Some((file, range)) = fill {
            self.fills.begin(file, range);
        }
        if let Some((file, _)) = cached.filter(|_| !link.dropped) {
            let is_explained = if op == Op::Read { has_call } else { origin.is_some() };
            // A sync of a whole filesystem leaves the writing to the flusher.
            let syncs_all =
                cause == Some(Cause::Writeback) && bits & bio::SYNC != 0 && by_worker && !has_call;
            if !is_explained || syncs_all {
                self.note_gap(file, (op, record.size), is_explained, syncs_all);
            }
        }
        let flight = Flight {
            link,
            address: record.bio,
            vector: record.vector,
            borrows: bits & bio::BORROWS != 0,
            position: record.position,
            device,
            nowait: bits & bio::NOWAIT != 0,
            journals,
            status: 0,
            writes: op != Op::Read,
            size: if op == Op::Discard { 0 } else { record.size },
            remaining: record.size,
            flushing: 0,
            queued_ns: time_ns,
            issued_ns: None,
            fill,
            owner: above.parent,
        };
        if let Some((_, traffic)) = self.traffic.iter_mut().find(|(known, _)| *known == device) {
            traffic.submitted[usize::from(flight.writes)] += flight.size;
        }
        if flight.nowait {
            self.last_nowait = (flight.key(), record.bio);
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
        if let Some(earlier) = self.flights.insert(flight) {
            self.land_unseen(&earlier);
        }
    }

    /// A bio of a file's page cache shows that some call is not in the trace.
    #[cold]
    fn note_gap(&mut self, key: u64, (op, size): (Op, u64), is_explained: bool, syncs_all: bool) {
        // A filesystem on a device makes no calls on that, and a thinned trace lacks calls by design.
        let is_thinned = self.out.filter.sample.is_some() || !self.out.filter.comms.is_empty();
        let Some(file) = self.files.get(key).filter(|file| !file.is_device()) else { return };
        if syncs_all {
            self.gaps.synced_with_all.add(size, &file.path);
        }
        match op {
            _ if is_explained || is_thinned => {}
            Op::Read => self.gaps.unasked_reads.add(size, &file.path),
            _ => file.unasked_bytes += size,
        }
    }

    #[inline(always)]
    pub(super) fn advance_bio(&mut self, time_ns: u64, piece: &Piece) {
        if halves(piece.status_stage).1 == stage::REPLACED {
            return self.abandon_bio(if piece.vector == 0 { piece.bio } else { piece.vector });
        }
        let is_above = |upper, lower| {
            self.resolver
                .is_stacked_on(iotracer_common::abi::DevT(upper), iotracer_common::abi::DevT(lower))
        };
        if let Some(flight) = self.flights.advance(time_ns, piece, is_above) {
            self.land(&flight, Some(time_ns));
        }
    }

    /// Gives up on the bio with that key, if there is one.
    #[cold]
    pub(super) fn abandon_bio(&mut self, key: u64) {
        if let Some(flight) = self.flights.remove(key) {
            self.land_unseen(&flight);
        }
    }

    #[cold]
    fn land_unseen(&mut self, flight: &Flight) {
        self.land(flight, None);
    }

    /// Ends a bio's event, at a time if its end was seen.
    #[inline(always)]
    fn land(&mut self, flight: &Flight, time_ns: Option<u64>) {
        let is_refused = flight.nowait
            && flight.issued_ns.is_none()
            && (flight.status == BLK_STS_AGAIN || time_ns.is_none());
        if !is_refused
            && (flight.status == 0 || flight.issued_ns.is_some())
            && let Some((_, traffic)) =
                self.traffic.iter_mut().find(|(known, _)| *known == flight.device)
        {
            traffic.moved[usize::from(flight.writes)] += flight.size;
        }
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
        self.out.end(
            flight.link,
            time_ns,
            #[inline(always)]
            |event| {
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
            },
        );
    }

    /// A device that cannot take bios that may not wait refuses them without a trace, and then
    /// their call fails.
    pub(super) fn withdraw_bio(&mut self, call: Link, (key, address): (u64, u64)) {
        let is_refused = |f: &mut Flight| {
            f.address == address && f.nowait && f.owner == call.parent && f.issued_ns.is_none()
        };
        if self.flights.get(key).is_some_and(is_refused) {
            self.abandon_bio(key);
        }
    }

    /// Keeps the bios that hang, or whose ends are lost, from taking up more and more memory.
    pub(super) fn forget_excess_bios(&mut self) {
        if self.flights.rough_count() < MAX_FLIGHTS {
            return;
        }
        let mut all: Vec<_> = self.flights.iter().map(|bio| (bio.queued_ns, bio.key())).collect();
        let (_, _, newest) = all.select_nth_unstable(MAX_FLIGHTS / 4 * 3);
        newest.iter().for_each(|&(_, key)| self.abandon_bio(key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_status_has_the_kernels_errno() {
        let statuses = [7, 10, 12, 13, 14, 15, 16, 17, 18, 19];
        assert_eq!(statuses.map(errno), [61, 5, 11, 16, 109, 75, 19, 62, 5, 22]);
    }

    #[test]
    fn a_commit_is_two_flushes_only_without_fua() {
        let caches = [WriteCache::None, WriteCache::WithFua, WriteCache::WithoutFua];
        assert_eq!(caches.map(|cache| flushes(cache, bio::PREFLUSH | bio::FUA, 4096)), [0, 1, 2]);
        assert_eq!(caches.map(|cache| flushes(cache, bio::FUA, 4096)), [0, 0, 1]);
        assert_eq!(caches.map(|cache| flushes(cache, bio::PREFLUSH, 0)), [0, 1, 1]);
    }
}
