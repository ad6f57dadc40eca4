//! The reads and writes of one file at one level: how many, how large, and in what order.

use super::model::Traffic;
use iotracer_display::units;
use serde::{Serialize, Serializer};
use smallvec::SmallVec;

/// How many different sizes are counted exactly. Further ones count only in their class.
const EXACT_SIZES: usize = 32;
/// A profile's range of sizes spans at most so many classes.
const MAX_PROFILE_CLASSES: u32 = 2;

#[derive(Default)]
pub(crate) struct Accesses {
    pub traffic: Traffic,
    /// The earliest and the latest start.
    span_ns: Option<(u64, u64)>,
    sequential_bytes: u64,
    /// In order of size.
    classes: SmallVec<[Class; 1]>,
    /// Sizes, each with the bytes that were moved in it.
    sizes: SmallVec<[(u64, u64); 1]>,
}

/// The accesses of up to `2^power` bytes, and more than half of that.
#[derive(Clone, Copy)]
struct Class {
    power: u32,
    count: u64,
    bytes: u64,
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
    #[inline]
    pub(super) fn add(&mut self, writes: bool, time_ns: u64, size: u64, is_sequential: bool) {
        self.traffic.add(writes, size, is_sequential);
        self.sequential_bytes =
            self.sequential_bytes.saturating_add(size * u64::from(is_sequential));
        let (first, last) = self.span_ns.unwrap_or((time_ns, time_ns));
        self.span_ns = Some((first.min(time_ns), last.max(time_ns)));
        let power = size.checked_next_power_of_two().map_or(63, u64::ilog2);
        self.count_class(Class { power, count: 1, bytes: size });
        self.count_size(size, size);
    }

    /// Takes in those of another file.
    pub(super) fn merge(&mut self, other: &Self) {
        self.traffic.merge(&other.traffic);
        self.sequential_bytes = self.sequential_bytes.saturating_add(other.sequential_bytes);
        self.span_ns = self
            .span_ns
            .into_iter()
            .chain(other.span_ns)
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        other.classes.iter().for_each(|&class| self.count_class(class));
        other.sizes.iter().for_each(|&(size, bytes)| self.count_size(size, bytes));
    }

    #[inline]
    fn count_class(&mut self, more: Class) {
        let index = self.classes.iter().take_while(|class| class.power < more.power).count();
        match self.classes.get_mut(index).filter(|class| class.power == more.power) {
            Some(class) => {
                class.count += more.count;
                class.bytes = class.bytes.saturating_add(more.bytes);
            }
            None => self.classes.insert(index, more),
        }
    }

    /// Misra and Gries's summary: exact until there are too many sizes, and after that it still
    /// holds any size that most bytes were moved in.
    #[inline]
    fn count_size(&mut self, size: u64, mut bytes: u64) {
        if let Some((_, total)) = self.sizes.iter_mut().find(|(known, _)| *known == size) {
            *total = total.saturating_add(bytes);
            return;
        }
        if self.sizes.len() == EXACT_SIZES {
            let least = self.sizes.iter().fold(bytes, |least, &(_, total)| least.min(total));
            self.sizes.retain(|(_, total)| {
                *total -= least;
                *total > 0
            });
            bytes -= least;
        }
        if bytes > 0 {
            self.sizes.push((size, bytes));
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
        self.classes
            .iter()
            .map(|class| SizeClass { up_to_bytes: 1 << class.power, count: class.count })
    }

    /// The size in which most bytes were moved, or else a narrow range that has nine tenths of them.
    fn typical_size(&self) -> Option<String> {
        let all = self.traffic.bytes();
        if let Some(&(size, _)) = self.sizes.iter().find(|&&(_, bytes)| bytes > all / 2) {
            return Some(units::bytes(size));
        }
        (1..=MAX_PROFILE_CLASSES).find_map(|width| {
            let ranges = self.classes.iter().map(|first| {
                let powers = first.power..first.power + width;
                let classes = self.classes.iter().filter(|class| powers.contains(&class.power));
                (classes.fold(0u64, |sum, class| sum.saturating_add(class.bytes)), first.power)
            });
            let (_, power) = ranges.max().filter(|&(bytes, _)| bytes >= all - all / 10)?;
            let [low, high] =
                [(1 << power) / 2, 1 << (power + width - 1).min(63)].map(units::bytes);
            Some(format!("{low} to {high}"))
        })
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
        let size = self.typical_size().unwrap_or_else(|| "mixed sizes".into());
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
