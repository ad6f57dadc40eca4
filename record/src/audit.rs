//! Comparing what a recording has seen of a device with the device's own counters.

use crate::{
    devices::{BlockDevice, Counters},
    scope::Scope,
};
use iotracer_common::abi::DevT;
use iotracer_correlate::Traffic;
use iotracer_trace::{DeviceCheck, Tally};

/// The counters of a device whose every bio is watched.
///
/// Watching does not begin or end at one moment, so the counters are read on both sides of each.
pub(crate) struct Audit {
    pub device: BlockDevice,
    /// The superblock's device number, unless the device itself is watched.
    pub filesystem: Option<DevT>,
    name: String,
    /// The most bytes that it takes in one request.
    max_request: u64,
    has_iostats: bool,
    start: [Counters; 2],
}

/// The audits of a recording. It is called before anything is watched.
pub(crate) fn of_scope(scope: &Scope) -> Vec<Audit> {
    let named = scope.devices.iter().map(|&(device, _)| (device, None));
    let mounted = scope.layout().whole_devices().into_iter().map(|(device, at)| (device, Some(at)));
    let every = scope.is_everything.then(|| scope.block_devices()).into_iter().flatten();
    let mut all: Vec<_> = named.chain(mounted).chain(every.map(|device| (device, None))).collect();
    all.sort_by_key(|(device, _)| device.0);
    all.dedup_by_key(|(device, _)| *device);
    all.into_iter().filter_map(|(device, at)| Audit::new(device, at)).collect()
}

impl Audit {
    fn new(device: BlockDevice, filesystem: Option<DevT>) -> Option<Self> {
        // A stacked device counts bios, which can be larger than its requests.
        const MAX_BIO: u64 = 4 << 20;
        let limit_kib: u64 = device.queue_setting("max_sectors_kb")?.parse().ok()?;
        let max_request = MAX_BIO.max(limit_kib << 10);
        let (name, has_iostats) = (device.name(), device.has_iostats());
        Some(Self {
            device,
            filesystem,
            name,
            max_request,
            has_iostats,
            start: [device.counters()?; 2],
        })
    }

    /// Is called once it is watched.
    pub(crate) fn begin(&mut self) {
        self.start[1] = self.device.counters().unwrap_or(self.start[0]);
    }

    /// The counters now, unless they have been turned on or off since the start.
    pub(crate) fn counters(&self) -> Option<Counters> {
        self.device.counters().filter(|_| self.device.has_iostats() == self.has_iostats)
    }

    /// `end` is the counters from before and after the last records that are in `traffic`.
    pub(crate) fn finish(&self, end: [Counters; 2], traffic: Traffic) -> Option<DeviceCheck> {
        let [first, watched] = self.start;
        let has_counted = self.has_iostats || end[1].bytes != first.bytes;
        if !has_counted {
            return None;
        }
        let tally = |way: usize| {
            // They start again if the device is removed and another gets its number.
            let since = |from: Counters, to: Counters| to.bytes[way].checked_sub(from.bytes[way]);
            let at_start = since(first, watched)? + watched.in_flight * self.max_request;
            let at_end = since(end[0], end[1])? + traffic.submitted[way] - traffic.moved[way];
            Some(Tally {
                counted: since(first, end[1])?,
                seen: traffic.moved[way],
                in_flight: at_start + at_end,
            })
        };
        Some(DeviceCheck {
            device: self.name.clone(),
            read_bytes: tally(0)?,
            write_bytes: tally(1)?,
            flushes: end[1].flushes.checked_sub(first.flushes)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(bytes: u64, in_flight: u64) -> Counters {
        Counters { bytes: [0, bytes], flushes: 0, in_flight }
    }

    fn audit(has_iostats: bool, start: [Counters; 2]) -> Audit {
        let (device, name) = (BlockDevice(DevT(0)), String::new());
        Audit { device, filesystem: None, name, max_request: 100, has_iostats, start }
    }

    #[test]
    fn a_device_without_iostats_is_checked_only_if_it_counts() {
        let traffic = Traffic { submitted: [0, 500], moved: [0, 500] };
        let finish =
            |end| audit(false, [written(1000, 0); 2]).finish([written(end, 0); 2], traffic);
        assert!(finish(1000).is_none());
        assert_eq!(finish(1500).unwrap().write_bytes.counted, 500);
    }

    fn unexplained(
        start: [Counters; 2],
        end: [u64; 2],
        [submitted, moved]: [u64; 2],
    ) -> Option<u64> {
        let audit = audit(true, start);
        let traffic = Traffic { submitted: [0, submitted], moved: [0, moved] };
        audit.finish(end.map(|bytes| written(bytes, 0)), traffic).unwrap().write_bytes.unexplained()
    }

    #[test]
    fn only_what_was_in_flight_at_the_ends_may_differ() {
        let idle = [written(1000, 0); 2];
        assert_eq!(unexplained(idle, [1500; 2], [500; 2]), None);
        assert_eq!(unexplained(idle, [1501; 2], [500; 2]), Some(1));
        assert_eq!(unexplained(idle, [1499; 2], [500; 2]), Some(1));
        assert_eq!(unexplained(idle, [1500, 1510], [520, 500]), None);
        let busy = [written(1000, 0), written(1030, 2)];
        assert_eq!(unexplained(busy, [1730; 2], [500; 2]), None);
        assert_eq!(unexplained(busy, [1731; 2], [500; 2]), Some(231));
    }
}
