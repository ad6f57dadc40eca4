//! The bytes that go to and from a device, to be compared with its own counters.

use crate::pair::InflightBio;
use iotracer_common::abi::DevT;

/// The bytes of a device's bios: those read, and those written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Of all bios.
    pub submitted: [u64; 2],
    /// Of the bios that are over, and that the device has had.
    pub moved: [u64; 2],
}

/// By device, for the few that are to be checked.
#[derive(Default)]
pub(crate) struct TrafficMeter(Vec<(DevT, Traffic)>);

impl TrafficMeter {
    pub(crate) fn start(&mut self, device: DevT) {
        self.0.push((device, Traffic::default()));
    }

    pub(crate) fn stop(&mut self, device: DevT) -> Traffic {
        self.0.extract_if(.., |(known, _)| *known == device).next().unwrap_or_default().1
    }

    #[inline(always)]
    fn of(&mut self, device: DevT) -> Option<&mut Traffic> {
        self.0.iter_mut().find(|(known, _)| *known == device).map(|(_, traffic)| traffic)
    }

    #[inline(always)]
    pub(super) fn note_submitted(&mut self, bio: &InflightBio) {
        if let Some(traffic) = self.of(bio.device) {
            traffic.submitted[usize::from(bio.writes)] += u64::from(bio.size);
        }
    }

    #[inline(always)]
    pub(super) fn note_completed(&mut self, bio: &InflightBio) {
        // One that fails before it is issued never reaches the device's counters.
        if (bio.status == 0 || bio.issued_ns.is_some())
            && let Some(traffic) = self.of(bio.device)
        {
            traffic.moved[usize::from(bio.writes)] += u64::from(bio.size);
        }
    }
}
