//! The bios in flight, and which of them a piece belongs to.
//!
//! A bio ends only by its own address, or by pieces that were split from it. A vector can be shared,
//! so the clones that stacking drivers make tell no more than when the bio was issued.

use super::{output::Link, shelf::Shelf};
use iotracer_common::raw::{Piece, halves, stage};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A bio that has not ended.
#[derive(Clone, Copy, Default)]
pub(super) struct Flight {
    pub link: Link,
    pub address: u64,
    pub vector: u64,
    /// The vector is not its own.
    pub borrows: bool,
    pub position: u64,
    pub device: u32,
    /// It may still be refused.
    pub nowait: bool,
    pub journals: bool,
    pub status: u32,
    pub writes: bool,
    /// The bytes that the device counts as read or written.
    pub size: u64,
    /// The bytes that no request has finished.
    pub remaining: u64,
    /// Its pieces that have been written and wait for a flush.
    pub flushing: u32,
    pub queued_ns: u64,
    pub issued_ns: Option<u64>,
    /// The file and the range of its cache that it fills.
    pub fill: Option<(u64, (u64, u64))>,
    /// The id of the event that it is part of.
    pub owner: u64,
}

#[derive(Default)]
pub(super) struct Flights {
    /// By [`Flight::key`]. An empty place has the address 0.
    all: Shelf<Flight>,
    /// By vector and position: the addresses of the bios that borrow it and have not been issued.
    borrowers: FxHashMap<(u64, u64), SmallVec<[u64; 2]>>,
}

impl Flight {
    /// What no other bio has while this one is in flight.
    #[inline(always)]
    pub(super) fn key(&self) -> u64 {
        if self.borrows { self.address } else { self.vector }
    }

    #[inline(always)]
    fn is_made_of(&self, piece: &Piece) -> bool {
        self.vector == piece.vector && (self.address == piece.bio || self.address == piece.parent)
    }

    /// Takes in a piece that it is made of, and returns whether that ends it.
    #[inline(always)]
    fn advance(&mut self, time_ns: u64, piece: &Piece) -> bool {
        let (size, (status, stage)) = (halves(piece.device_size).1, halves(piece.status_stage));
        if stage == stage::ISSUED {
            self.issued_ns.get_or_insert(time_ns);
            return false;
        }
        if status != 0 {
            self.status = status;
        }
        if stage == stage::ENDED {
            return self.address == piece.bio;
        }
        self.remaining = self.remaining.saturating_sub(size.into());
        if stage == stage::WRITTEN {
            self.flushing += 1;
        } else if size == 0 {
            self.flushing = self.flushing.saturating_sub(1);
        }
        self.remaining == 0 && self.flushing == 0
    }
}

impl Flights {
    /// Returns the bio that had its place, and so has ended unseen.
    #[inline(always)]
    pub(super) fn insert(&mut self, flight: Flight) -> Option<Flight> {
        let place = self.all.entry(flight.key());
        let earlier = (place.address != 0).then_some(*place);
        *place = flight;
        if let Some(earlier) = &earlier {
            self.stop_borrowing(earlier);
        }
        if flight.borrows && flight.vector != 0 {
            self.borrowers
                .entry((flight.vector, flight.position))
                .or_default()
                .push(flight.address);
        }
        earlier
    }

    pub(super) fn get(&mut self, key: u64) -> Option<&mut Flight> {
        self.all.get(key)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: u64) -> Option<Flight> {
        let place = self.all.get(key)?;
        let flight = *place;
        place.address = 0;
        self.all.release(key);
        self.stop_borrowing(&flight);
        Some(flight)
    }

    #[inline(always)]
    fn stop_borrowing(&mut self, flight: &Flight) {
        let place = (flight.vector, flight.position);
        if let Some(addresses) = flight.borrows.then(|| self.borrowers.get_mut(&place)).flatten() {
            addresses.retain(|address| *address != flight.address);
            if addresses.is_empty() {
                self.borrowers.remove(&place);
            }
        }
    }

    /// Takes in a piece, and returns the bio that ends with it. `is_above` says whether the first
    /// device passes its bios on to the second.
    #[inline(always)]
    pub(super) fn advance(
        &mut self,
        time_ns: u64,
        piece: &Piece,
        is_above: impl FnMut(u32, u32) -> bool,
    ) -> Option<Flight> {
        let key = match self.all.get(piece.vector) {
            Some(flight) if flight.address == piece.bio => {
                flight.advance(time_ns, piece).then_some(piece.vector)
            }
            _ => self.advance_other(time_ns, piece, is_above),
        };
        self.remove(key?)
    }

    #[inline(never)]
    fn advance_other(
        &mut self,
        time_ns: u64,
        piece: &Piece,
        mut is_above: impl FnMut(u32, u32) -> bool,
    ) -> Option<u64> {
        for key in [piece.bio, piece.parent, piece.vector] {
            if let Some(flight) = self.all.get(key).filter(|flight| flight.is_made_of(piece)) {
                return flight.advance(time_ns, piece).then_some(key);
            }
        }
        if halves(piece.status_stage).1 != stage::ISSUED {
            return None;
        }
        let device = halves(piece.device_size).0;
        let borrowers = self.borrowers.get(&(piece.vector, piece.position)).into_iter().flatten();
        let mut origins = borrowers.filter(|&&address| {
            self.all.get(address).is_some_and(|flight| is_above(flight.device, device))
        });
        let key = match (origins.next(), origins.next()) {
            (None, _) => piece.vector,
            (Some(&only), None) => only,
            // It could be a clone of either, so neither gets a time.
            (Some(_), Some(_)) => return None,
        };
        self.all.get(key)?.issued_ns.get_or_insert(time_ns);
        None
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.all.values()
    }

    /// How many there are, but for a few hundred.
    pub(super) fn rough_count(&self) -> usize {
        self.all.overflow()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotracer_common::raw::pair;

    const VECTOR: u64 = 0x9000;
    /// A stacked device, the disk below it, and another disk.
    const STACKED: u32 = 1;
    const BELOW: u32 = 2;
    const OTHER: u32 = 3;

    fn flights(bios: &[(u64, u32, bool)]) -> Flights {
        let mut flights = Flights::default();
        for &(address, device, borrows) in bios {
            let flight = Flight {
                address,
                vector: VECTOR,
                borrows,
                device,
                remaining: 8192,
                ..Flight::default()
            };
            assert!(flights.insert(flight).is_none());
        }
        flights
    }

    /// Gives a piece at a time, and returns the address, issue time and status of the bio that ends.
    fn give(
        flights: &mut Flights,
        time_ns: u64,
        [bio, parent]: [u64; 2],
        (device, size): (u32, u64),
        (stage, status): (u32, u64),
    ) -> Option<(u64, Option<u64>, u32)> {
        let (device_size, status_stage) = (pair(device.into(), size), pair(status, stage.into()));
        let piece = Piece { bio, vector: VECTOR, position: 0, parent, device_size, status_stage };
        let ended =
            flights.advance(time_ns, &piece, |upper, lower| (upper, lower) == (STACKED, BELOW));
        ended.map(|flight| (flight.address, flight.issued_ns, flight.status))
    }

    const ISSUED: (u32, u64) = (stage::ISSUED, 0);
    const DONE: (u32, u64) = (stage::DONE, 0);
    const ENDED: (u32, u64) = (stage::ENDED, 0);

    #[test]
    fn another_bio_with_the_same_vector_neither_issues_nor_ends_it() {
        let flights = &mut flights(&[(0x10, STACKED, true)]);
        for device in [OTHER, STACKED] {
            assert_eq!(give(flights, 1, [0x20, 0], (device, 8192), ISSUED), None);
            assert_eq!(give(flights, 2, [0x20, 0], (device, 8192), DONE), None);
            assert_eq!(give(flights, 2, [0x20, 0], (device, 0), (stage::ENDED, 10)), None);
        }
        assert_eq!(give(flights, 50, [0x30, 0], (BELOW, 8192), ISSUED), None);
        assert_eq!(give(flights, 51, [0x30, 0], (BELOW, 8192), DONE), None);
        assert_eq!(give(flights, 52, [0x10, 0], (STACKED, 0), ENDED), Some((0x10, Some(50), 0)));
        assert_eq!((flights.iter().count(), flights.borrowers.len()), (0, 0));
    }

    #[test]
    fn a_clone_of_either_of_two_gives_neither_a_time() {
        let flights = &mut flights(&[(0x10, STACKED, true), (0x20, STACKED, true)]);
        give(flights, 1, [0x30, 0], (BELOW, 8192), ISSUED);
        assert_eq!(give(flights, 2, [0x20, 0], (STACKED, 0), ENDED), Some((0x20, None, 0)));
        assert_eq!(give(flights, 3, [0x10, 0], (STACKED, 0), ENDED), Some((0x10, None, 0)));
    }

    #[test]
    fn a_bio_ends_with_the_last_of_its_splits_on_whatever_device() {
        for borrows in [false, true] {
            let flights = &mut flights(&[(0x10, STACKED, borrows)]);
            give(flights, 1, [0x20, 0x10], (BELOW, 4096), ISSUED);
            assert_eq!(give(flights, 2, [0x10, 0], (BELOW, 4096), DONE), None);
            let ended = give(flights, 3, [0x20, 0x10], (BELOW, 4096), (stage::DONE, 7));
            assert_eq!(ended, Some((0x10, Some(1), 7)));
        }
    }

    #[test]
    fn a_bio_that_borrows_anothers_own_vector_ends_apart_from_it() {
        let flights = &mut flights(&[(0x10, BELOW, false), (0x20, BELOW, true)]);
        assert_eq!(give(flights, 1, [0x20, 0x10], (BELOW, 8192), DONE), Some((0x20, None, 0)));
        assert_eq!(give(flights, 2, [0x10, 0], (BELOW, 8192), DONE), Some((0x10, None, 0)));
    }
}
