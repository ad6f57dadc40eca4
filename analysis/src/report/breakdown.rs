//! Where the time of a call goes: above the block layer, in its queues, or in the device.

use crate::events::Span;
use iotracer_trace::{Bio, Cause, Op};
use serde::Serialize;

/// The length of the union of intervals that come roughly in order of their start.
#[derive(Clone, Copy, Default)]
struct BusyTime {
    length_ns: u64,
    until_ns: u64,
}

/// When a bio was submitted, issued to the device, and completed.
#[derive(Clone, Copy)]
pub(crate) struct BioTimes {
    submit_ns: u64,
    pub issue_ns: u64,
    pub complete_ns: u64,
}

/// The time during one call in which any of its bios was in flight, and in the device.
#[derive(Clone, Copy, Default)]
pub(crate) struct BlockTime {
    in_flight: BusyTime,
    in_device: BusyTime,
}

/// A duration in three parts.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Breakdown {
    /// While none of its bios was in flight: copying, locks, and waiting for others.
    pub above_ns: u64,
    pub queue_ns: u64,
    pub device_ns: u64,
}

/// The bios of one sync, or of all syncs by one operation.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct SyncBreakdown {
    pub op: &'static str,
    pub count: u64,
    pub duration_ns: u64,
    pub data: SyncPart,
    pub journal: SyncPart,
    pub metadata: SyncPart,
    /// Flushes of the device's cache, with the writes that carry one.
    pub flush: SyncPart,
    /// How many flushes those bios made.
    pub flushes: u64,
}

/// One kind of bio inside syncs.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct SyncPart {
    pub bios: u64,
    pub bytes: u64,
    /// The sum of each sync's `busy`.
    pub time_ns: u64,
    #[serde(skip)]
    busy: BusyTime,
}

impl BusyTime {
    #[inline]
    fn add(&mut self, start_ns: u64, end_ns: u64) {
        self.length_ns += end_ns.saturating_sub(start_ns.max(self.until_ns));
        self.until_ns = self.until_ns.max(end_ns);
    }
}

impl BioTimes {
    /// A bio that was never in a request, as a flush is not, counts as being in the device.
    #[inline]
    pub(crate) fn of(bio: Bio<'_>) -> Self {
        let (submit_ns, complete_ns) = (bio.time_ns, bio.end_ns());
        let issue_ns = submit_ns.saturating_add(bio.queue_ns().unwrap_or(0)).min(complete_ns);
        Self { submit_ns, issue_ns, complete_ns }
    }

    #[inline]
    pub(super) fn breakdown(self) -> Breakdown {
        Breakdown {
            above_ns: 0,
            queue_ns: self.issue_ns - self.submit_ns,
            device_ns: self.complete_ns - self.issue_ns,
        }
    }
}

impl BlockTime {
    /// Counts the part of a bio's time that lies within the call's.
    #[inline]
    pub(crate) fn add(&mut self, bio: BioTimes, call: Span) {
        let end_ns = bio.complete_ns.min(call.end_ns);
        self.in_flight.add(bio.submit_ns.max(call.start_ns), end_ns);
        self.in_device.add(bio.issue_ns.max(call.start_ns), end_ns);
    }

    #[inline]
    pub(crate) fn breakdown(&self, duration_ns: u64) -> Breakdown {
        let (in_flight_ns, device_ns) = (self.in_flight.length_ns, self.in_device.length_ns);
        Breakdown {
            above_ns: duration_ns.saturating_sub(in_flight_ns),
            queue_ns: in_flight_ns.saturating_sub(device_ns),
            device_ns,
        }
    }

    /// When the last of the bios so far ends.
    #[inline]
    pub(super) fn busy_until_ns(&self) -> u64 {
        self.in_flight.until_ns
    }
}

impl Breakdown {
    #[inline]
    pub(super) fn merge(&mut self, other: Self) {
        self.above_ns = self.above_ns.saturating_add(other.above_ns);
        self.queue_ns = self.queue_ns.saturating_add(other.queue_ns);
        self.device_ns = self.device_ns.saturating_add(other.device_ns);
    }

    pub(crate) fn total_ns(&self) -> u64 {
        self.above_ns.saturating_add(self.queue_ns).saturating_add(self.device_ns)
    }
}

impl SyncBreakdown {
    /// Adds a bio to one sync.
    pub(super) fn add_bio(&mut self, bio: Bio<'_>, flushes: u64) {
        self.flushes = self.flushes.saturating_add(flushes);
        let part = match bio.cause() {
            _ if flushes > 0 || bio.op == Op::Flush => &mut self.flush,
            Some(Cause::Journal) => &mut self.journal,
            Some(Cause::Metadata) => &mut self.metadata,
            _ => &mut self.data,
        };
        part.bios += 1;
        part.bytes = part.bytes.saturating_add(bio.size());
        part.busy.add(bio.time_ns, bio.end_ns());
    }

    /// Adds one sync to the totals.
    pub(super) fn add_sync(&mut self, sync: &Self, duration_ns: u64) {
        self.count += 1;
        self.duration_ns = self.duration_ns.saturating_add(duration_ns);
        self.flushes = self.flushes.saturating_add(sync.flushes);
        for (total, part) in [
            (&mut self.data, sync.data),
            (&mut self.journal, sync.journal),
            (&mut self.metadata, sync.metadata),
            (&mut self.flush, sync.flush),
        ] {
            total.bios += part.bios;
            total.bytes = total.bytes.saturating_add(part.bytes);
            total.time_ns = total.time_ns.saturating_add(part.busy.length_ns);
        }
    }
}
