//! What a recording saw on a device, beside what the device itself counted.

use serde::{Deserialize, Serialize};

/// The bytes that went to or from a device during a recording, by two accounts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// By the device's own counters.
    pub counted: u64,
    /// By the bios that the recorder saw.
    pub seen: u64,
    /// The most that can have been in flight at the two ends, and so be in only one account.
    pub in_flight: u64,
}

/// The two accounts of a device all of whose I/O a recording should have seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceCheck {
    /// Its name, as in `/sys/class/block`.
    pub device: String,
    /// What was read.
    pub read_bytes: Tally,
    /// What was written.
    pub write_bytes: Tally,
    /// The flushes that the device counted.
    pub flushes: u64,
}

impl Tally {
    /// How far the accounts differ, either way, if that is more than was in flight.
    pub fn unexplained(&self) -> Option<u64> {
        Some(self.counted.abs_diff(self.seen)).filter(|&difference| difference > self.in_flight)
    }
}
