//! The BLK level: each bio from its submission to its end.

use super::{Linker, World, flags, output::Link, purposes::Purpose};
use iotracer_common::raw::{Bio, Piece, bio, halves, stage};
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
#[derive(Clone, Copy)]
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

/// The index of the bio that a piece is likeliest to be part of.
#[inline(never)]
fn closest(family: &[Flight], piece: Piece) -> usize {
    let distance = |flight: &Flight| {
        let is_other = (flight.address != piece.bio, flight.address != piece.parent);
        let is_below = flight.device != halves(piece.device_size).0;
        (is_other, is_below, piece.position.wrapping_sub(flight.position))
    };
    (0..family.len()).min_by_key(|&index| distance(&family[index])).unwrap_or(0)
}

impl<S: Sink, W: World> Linker<S, W> {
    #[inline(never)]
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
                if op != Op::Flush {
                    event.set(Field::Sector, record.sector);
                    event.set(Field::Size, record.size);
                    event.set_some(Field::Offset, place.map(|(_, (offset, _))| offset));
                }
            },
        );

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
        let family = self.flights.entry(key);
        let earlier = family.iter().position(|known| known.address == record.bio);
        family.push(flight);
        if let Some(index) = earlier {
            let earlier = family.remove(index);
            self.abandon_bio(&earlier);
        }
    }

    #[inline(always)]
    pub(super) fn advance_bio(&mut self, time_ns: u64, piece: &Piece) {
        let ((device, size), (status, stage)) =
            (halves(piece.device_size), halves(piece.status_stage));
        let key = match piece.vector {
            0 if self.flights.get(piece.bio).is_some() => piece.bio,
            0 => piece.parent,
            vector => vector,
        };
        let Some(family) = self.flights.get(key) else { return };
        let index = if family.len() == 1 { 0 } else { closest(family, *piece) };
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
            let flight = *flight;
            if family.len() == 1 {
                family.clear();
                self.flights.release(key);
            } else {
                family.remove(index);
            }
            self.land(&flight, Some(time_ns));
        }
    }

    #[cold]
    fn abandon_bio(&mut self, flight: &Flight) {
        self.land(flight, None);
    }

    /// Ends a bio's event, at a time if its end was seen.
    #[inline(always)]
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
        let Some(family) = self.flights.get(key) else { return };
        let is_refused = |f: &Flight| {
            f.address == address && f.nowait && f.owner == call.parent && f.issued_ns.is_none()
        };
        if let Some(index) = family.iter().position(is_refused) {
            let flight = family.remove(index);
            if family.is_empty() {
                self.flights.release(key);
            }
            self.abandon_bio(&flight);
        }
    }

    /// Keeps the bios whose ends are lost from taking up more and more memory.
    pub(super) fn forget_old_bios(&mut self) {
        let flights = self.flights.overflow();
        if flights.len() < MOST_FLIGHTS {
            return;
        }
        let mut times: Vec<_> = flights.values().map(|family| family[0].queued_ns).collect();
        let median_ns = *times.select_nth_unstable(MOST_FLIGHTS / 2).1;
        let old: Vec<_> =
            flights.extract_if(|_, family| family[0].queued_ns <= median_ns).collect();
        old.iter().flat_map(|(_, family)| family).for_each(|flight| self.abandon_bio(flight));
    }
}
