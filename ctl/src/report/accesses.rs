//! The reads and writes of one file at one level: how many, how large, and in what order.

use crate::units;
use iotracer_common::event::Direction;
use serde::{Serialize, Serializer};

/// How many different sizes are counted exactly. Further ones count only in their class.
const EXACT_SIZES: usize = 32;

#[derive(Default)]
pub(super) struct Accesses {
    pub reads: Totals,
    pub writes: Totals,
    /// The earliest and the latest start.
    span_ns: Option<(u64, u64)>,
    previous_end: Option<u64>,
    /// By `n`: the accesses of up to `2^n` bytes, and more than half of that.
    classes: Vec<u64>,
    sizes: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub operations: u64,
    pub bytes: u64,
    pub sequential: u64,
}

/// One bar of the size distribution.
#[derive(Serialize)]
pub(super) struct SizeClass {
    pub up_to_bytes: u64,
    pub count: u64,
}

impl Accesses {
    /// Counts an access at byte `position`. They must come in order of time.
    pub(super) fn add(&mut self, direction: Direction, time_ns: u64, position: u64, size: u64) {
        let totals = match direction {
            Direction::Read => &mut self.reads,
            Direction::Write => &mut self.writes,
        };
        totals.operations += 1;
        totals.bytes = totals.bytes.saturating_add(size);
        totals.sequential += u64::from(self.previous_end.is_none_or(|end| end == position));
        self.previous_end = Some(position.wrapping_add(size));
        let (first, last) = self.span_ns.unwrap_or((time_ns, time_ns));
        self.span_ns = Some((first.min(time_ns), last.max(time_ns)));

        let class = size.checked_next_power_of_two().map_or(63, u64::ilog2) as usize;
        if class >= self.classes.len() {
            self.classes.resize(class + 1, 0);
        }
        self.classes[class] += 1;
        self.count_size(size);
    }

    /// Misra and Gries's summary: exact until there are too many sizes, and after that it still
    /// holds any size that most accesses have.
    fn count_size(&mut self, size: u64) {
        if let Some((_, count)) = self.sizes.iter_mut().find(|(known, _)| *known == size) {
            *count += 1;
        } else if self.sizes.len() < EXACT_SIZES {
            self.sizes.push((size, 1));
        } else {
            self.sizes.retain_mut(|(_, count)| {
                *count -= 1;
                *count > 0
            });
        }
    }

    pub(super) fn operations(&self) -> u64 {
        self.reads.operations + self.writes.operations
    }

    /// The time from the first start to the last.
    pub(super) fn duration_ns(&self) -> u64 {
        self.span_ns.map_or(0, |(first, last)| last - first)
    }

    /// `amount` per second, unless all accesses began at one moment.
    pub(super) fn rate(&self, amount: u64) -> Option<f64> {
        (self.duration_ns() > 0).then(|| amount as f64 * 1e9 / self.duration_ns() as f64)
    }

    pub(super) fn size_classes(&self) -> impl Iterator<Item = SizeClass> {
        let classes = self.classes.iter().enumerate().filter(|&(_, &count)| count > 0);
        classes.map(|(power, &count)| SizeClass { up_to_bytes: 1 << power, count })
    }

    /// Such as `random read, 4 KiB`.
    pub(super) fn profile(&self) -> Option<String> {
        let all = Some(self.operations()).filter(|&all| all > 0)?;
        let share = |part: u64| part as f64 / all as f64;
        let order = match share(self.reads.sequential + self.writes.sequential) {
            0.7.. => "sequential",
            ..=0.3 => "random",
            _ => "partly sequential",
        };
        let direction = match share(self.reads.operations) {
            0.9.. => "read",
            ..=0.1 => "write",
            _ => "read/write",
        };
        let size = match self.sizes.iter().find(|&&(_, count)| share(count) > 0.5) {
            Some(&(size, _)) => units::bytes(size),
            None => "mixed sizes".into(),
        };
        Some(format!("{order} {direction}, {size}"))
    }
}

impl Serialize for Accesses {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json {
            read_bytes: u64,
            write_bytes: u64,
            reads: u64,
            writes: u64,
            sequential_reads: u64,
            sequential_writes: u64,
            random_reads: u64,
            random_writes: u64,
            duration_ns: u64,
            #[serde(skip_serializing_if = "Option::is_none")]
            iops: Option<f64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            bytes_per_second: Option<f64>,
            #[serde(skip_serializing_if = "Option::is_none")]
            profile: Option<String>,
            sizes: Vec<SizeClass>,
        }

        let Self { reads, writes, .. } = self;
        Json {
            read_bytes: reads.bytes,
            write_bytes: writes.bytes,
            reads: reads.operations,
            writes: writes.operations,
            sequential_reads: reads.sequential,
            sequential_writes: writes.sequential,
            random_reads: reads.operations - reads.sequential,
            random_writes: writes.operations - writes.sequential,
            duration_ns: self.duration_ns(),
            iops: self.rate(self.operations()),
            bytes_per_second: self.rate(reads.bytes.saturating_add(writes.bytes)),
            profile: self.profile(),
            sizes: self.size_classes().collect(),
        }
        .serialize(serializer)
    }
}
