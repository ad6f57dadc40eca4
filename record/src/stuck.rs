//! Devices that were stuck before the recording began. No hook has seen what waits for them.

use crate::devices::{BlockDevice, Counters};
use iotracer_display::units::{count, printable};

/// A device that finishes nothing for so long is stuck.
const MIN_STUCK_NS: u64 = 1_000_000_000;

/// What a device says of itself at one moment.
#[derive(Clone, Copy)]
struct State {
    is_suspended: bool,
    counters: Counters,
}

/// The states of the recorded devices at the start.
#[derive(Default)]
pub(crate) struct StuckDevices(Vec<(BlockDevice, State)>);

impl State {
    fn of(device: BlockDevice) -> Self {
        Self {
            is_suspended: device.is_suspended(),
            counters: device.counters().unwrap_or_default(),
        }
    }

    /// How the device has been stuck from this state until `end`, if it has.
    fn stuck_until(self, end: Self, duration_ns: u64) -> Option<String> {
        let progress = |counters: Counters| (counters.bytes, counters.flushes);
        let waiting = self.counters.in_flight.min(end.counters.in_flight);
        let is_still =
            progress(self.counters) == progress(end.counters) && duration_ns >= MIN_STUCK_NS;
        if self.is_suspended && end.is_suspended {
            return Some("was suspended".into());
        }
        (waiting > 0 && is_still)
            .then(|| format!("finished none of its {} requests in flight", count(waiting)))
    }
}

impl StuckDevices {
    pub(crate) fn new(devices: impl IntoIterator<Item = BlockDevice>) -> Self {
        Self(devices.into_iter().map(|device| (device, State::of(device))).collect())
    }

    pub(crate) fn caveats(&self, duration_ns: u64) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(move |&(device, start)| {
            let how = start.stuck_until(State::of(device), duration_ns)?;
            Some(format!(
                "the device {} hangs: it {how} from before the recording until its end, and the \
                 calls that were waiting for it already are missing",
                printable(device.name().as_bytes())
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(written: u64, in_flight: u64) -> State {
        State {
            is_suspended: false,
            counters: Counters { bytes: [0, written], flushes: 0, in_flight },
        }
    }

    #[test]
    fn a_device_is_stuck_if_it_has_requests_and_finishes_none() {
        let stuck = busy(512, 2).stuck_until(busy(512, 3), MIN_STUCK_NS);
        assert_eq!(stuck.unwrap(), "finished none of its 2 requests in flight");
        assert_eq!(busy(512, 2).stuck_until(busy(1024, 3), MIN_STUCK_NS), None);
        assert_eq!(busy(512, 0).stuck_until(busy(512, 3), MIN_STUCK_NS), None);
        assert_eq!(busy(512, 2).stuck_until(busy(512, 2), MIN_STUCK_NS - 1), None);
    }
}
