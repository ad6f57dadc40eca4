//! The reads and writes of one file at one level: how many, how large, and in what order.

use super::{
    model::Traffic,
    sizes::{SizeClass, Sizes},
};
use serde::{Serialize, Serializer};

pub(crate) struct Accesses {
    pub traffic: Traffic,
    /// The earliest and the latest start. They are in the wrong order while there is none.
    first_ns: u64,
    last_ns: u64,
    sequential_bytes: u64,
    sizes: Sizes,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub operations: u64,
    pub bytes: u64,
    pub sequential: u64,
}

impl Default for Accesses {
    fn default() -> Self {
        let (traffic, sizes) = Default::default();
        Self { traffic, first_ns: u64::MAX, last_ns: 0, sequential_bytes: 0, sizes }
    }
}

impl Totals {
    #[inline]
    pub(super) fn add(&mut self, other: Self) {
        self.operations += other.operations;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.sequential += other.sequential;
    }
}

impl Accesses {
    #[inline]
    pub(super) fn add(&mut self, writes: bool, time_ns: u64, size: u64, is_sequential: bool) {
        self.traffic.add(writes, size, is_sequential);
        if is_sequential {
            self.sequential_bytes = self.sequential_bytes.saturating_add(size);
        }
        self.first_ns = self.first_ns.min(time_ns);
        self.last_ns = self.last_ns.max(time_ns);
        self.sizes.add(size);
    }

    /// Takes in those of another file.
    pub(super) fn merge(&mut self, other: &Self) {
        self.traffic.merge(&other.traffic);
        self.sequential_bytes = self.sequential_bytes.saturating_add(other.sequential_bytes);
        self.first_ns = self.first_ns.min(other.first_ns);
        self.last_ns = self.last_ns.max(other.last_ns);
        self.sizes.merge(&other.sizes);
    }

    pub(super) fn operations(&self) -> u64 {
        self.traffic.reads.operations + self.traffic.writes.operations
    }

    /// The time from the first start to the last.
    pub(super) fn duration_ns(&self) -> u64 {
        self.last_ns.saturating_sub(self.first_ns)
    }

    /// `amount` per second, unless all accesses began at one moment.
    pub(super) fn rate(&self, amount: u64) -> Option<f64> {
        (self.duration_ns() > 0).then(|| amount as f64 * 1e9 / self.duration_ns() as f64)
    }

    pub(super) fn size_classes(&self) -> Vec<SizeClass> {
        self.sizes.distribution().classes()
    }

    /// What is true of most of the bytes, such as `random read, 4 KiB`.
    pub(super) fn profile(&self) -> Option<String> {
        let all = Some(self.traffic.bytes()).filter(|&all| all > 0)?;
        let share = |part: u64| part as f64 / all as f64;
        let order = match share(self.sequential_bytes) {
            0.7.. => "sequential",
            ..=0.3 => "random",
            _ => "partly sequential",
        };
        let direction = match share(self.traffic.reads.bytes) {
            0.9.. => "read",
            ..=0.1 => "write",
            _ => "read/write",
        };
        let size = self.sizes.distribution().typical(all).unwrap_or_else(|| "mixed sizes".into());
        Some(format!("{order} {direction}, {size}"))
    }
}

impl Serialize for Accesses {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json {
            #[serde(flatten)]
            traffic: Traffic,
            duration_ns: u64,
            #[serde(skip_serializing_if = "Option::is_none")]
            iops: Option<f64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            bytes_per_second: Option<f64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            profile: Option<String>,
            sizes: Vec<SizeClass>,
        }

        Json {
            traffic: self.traffic,
            duration_ns: self.duration_ns(),
            iops: self.rate(self.operations()),
            bytes_per_second: self.rate(self.traffic.bytes()),
            profile: self.profile(),
            sizes: self.size_classes(),
        }
        .serialize(serializer)
    }
}
