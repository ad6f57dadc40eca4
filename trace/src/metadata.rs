//! What a trace says of its recording as a whole, in its first and last chunks.

use serde::{Deserialize, Serialize};

/// What is known when a recording starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    /// Tells this recording from all others.
    pub recording: String,
    /// The machine's name.
    pub host: String,
    /// The kernel's release.
    pub kernel: String,
    /// `module` or `bpf`.
    pub backend: String,
    /// The wall clock at time 0, in nanoseconds since 1970.
    pub wall_clock_ns: u64,
    /// The functions and tracepoints that were hooked.
    pub hooks: Vec<String>,
    /// What was watched.
    pub paths: Vec<String>,
    /// What was run.
    pub command: Vec<String>,
    /// The options that left events out, as they were typed.
    pub filters: Vec<String>,
    /// One request in so many was kept, if not all were.
    pub sample: Option<u64>,
    /// What the recorder knew that it could not see.
    pub warnings: Vec<String>,
}

/// What is known when a recording ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trailer {
    /// How long it ran.
    pub duration_ns: u64,
    /// The hooks that were attached after the start.
    pub hooks: Vec<String>,
    /// The warnings that arose after the start.
    pub warnings: Vec<String>,
}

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
