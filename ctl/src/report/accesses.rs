//! The reads and writes of one file at one level: how many, how large, and in what order.

use super::model::Traffic;
use crate::units;
use serde::{Serialize, Serializer};

/// How many different sizes are counted exactly. Further ones count only in their class.
const EXACT_SIZES: usize = 32;

#[derive(Default)]
pub(crate) struct Accesses {
    pub traffic: Traffic,
    /// The earliest and the latest start.
    span_ns: Option<(u64, u64)>,
    previous_end: Option<u64>,
    /// By `n`: the accesses of up to `2^n` bytes, and more than half of that.
    classes: Vec<u64>,
    sizes: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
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

impl Totals {
    #[inline]
    pub(super) fn add(&mut self, other: Self) {
        self.operations += other.operations;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.sequential += other.sequential;
    }
}

impl Accesses {
    /// Counts an access at byte `position`, and returns whether it is sequential. They must come in
    /// order of time.
    #[inline]
    pub(super) fn add(&mut self, writes: bool, time_ns: u64, position: u64, size: u64) -> bool {
        let is_sequential = self.previous_end.is_none_or(|end| end == position);
        self.traffic.add(writes, size, is_sequential);
        self.previous_end = Some(position.wrapping_add(size));
        let (first, last) = self.span_ns.unwrap_or((time_ns, time_ns));
        self.span_ns = Some((first.min(time_ns), last.max(time_ns)));

        let class = size.checked_next_power_of_two().map_or(63, u64::ilog2) as usize;
        if class >= self.classes.len() {
            self.classes.resize(class + 1, 0);
        }
        self.classes[class] += 1;
        self.count_size(size);
        is_sequential
    }

    /// Takes in those of another file.
    pub(super) fn merge(&mut self, other: &Self) {
        self.traffic.merge(&other.traffic);
        self.span_ns = self
            .span_ns
            .into_iter()
            .chain(other.span_ns)
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.classes.resize(self.classes.len().max(other.classes.len()), 0);
        self.classes.iter_mut().zip(&other.classes).for_each(|(count, more)| *count += more);
        for &(size, more) in &other.sizes {
            match self.sizes.iter_mut().find(|(known, _)| *known == size) {
                Some((_, count)) => *count += more,
                None => self.sizes.push((size, more)),
            }
        }
        self.sizes.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        self.sizes.truncate(EXACT_SIZES);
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
        self.traffic.reads.operations + self.traffic.writes.operations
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
        let order = match share(self.traffic.reads.sequential + self.traffic.writes.sequential) {
            0.7.. => "sequential",
            ..=0.3 => "random",
            _ => "partly sequential",
        };
        let direction = match share(self.traffic.reads.operations) {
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
            sizes: self.size_classes().collect(),
        }
        .serialize(serializer)
    }
}
