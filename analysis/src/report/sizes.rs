//! The distribution of the sizes of accesses.

use iotracer_display::units;
use serde::Serialize;
use smallvec::SmallVec;

/// How many different sizes are counted exactly. Further ones count only in their class.
const MAX_EXACT_SIZES: usize = 32;
/// A typical range of sizes spans at most so many classes.
const MAX_TYPICAL_CLASSES: u32 = 2;

#[derive(Clone, Default)]
pub(super) struct Sizes {
    /// The last accesses, which had one size. Most have the size of the one before, so they are only
    /// counted here until another size comes.
    run: Run,
    earlier: Distribution,
}

#[derive(Clone, Copy, Default)]
struct Run {
    size: u64,
    count: u64,
}

#[derive(Clone, Default)]
pub(super) struct Distribution {
    /// In order of size.
    classes: SmallVec<[Class; 1]>,
    /// Sizes, each with the bytes that were moved in it.
    exact: SmallVec<[(u64, u64); 1]>,
}

/// The accesses of up to `2^power` bytes, and more than half of that.
#[derive(Clone, Copy)]
struct Class {
    power: u32,
    count: u64,
    bytes: u64,
}

/// One bar of the distribution.
#[derive(Serialize)]
pub(super) struct SizeClass {
    pub up_to_bytes: u64,
    pub count: u64,
}

impl Sizes {
    #[inline]
    pub(super) fn add(&mut self, size: u64) {
        if self.run.size != size {
            self.earlier.add_run(self.run);
            self.run = Run { size, count: 0 };
        }
        self.run.count += 1;
    }

    /// Takes in those of another file.
    pub(super) fn merge(&mut self, other: &Self) {
        let other = other.distribution();
        other.classes.iter().for_each(|&class| self.earlier.add_class(class));
        other.exact.iter().for_each(|&(size, bytes)| self.earlier.add_exact(size, bytes));
    }

    pub(super) fn distribution(&self) -> Distribution {
        let mut all = self.earlier.clone();
        all.add_run(self.run);
        all
    }
}

impl Distribution {
    fn add_run(&mut self, Run { size, count }: Run) {
        if count > 0 {
            let power = size.checked_next_power_of_two().map_or(63, u64::ilog2);
            let bytes = size.saturating_mul(count);
            self.add_class(Class { power, count, bytes });
            self.add_exact(size, bytes);
        }
    }

    #[inline]
    fn add_class(&mut self, more: Class) {
        let index = self.classes.iter().take_while(|class| class.power < more.power).count();
        match self.classes.get_mut(index).filter(|class| class.power == more.power) {
            Some(class) => {
                class.count += more.count;
                class.bytes = class.bytes.saturating_add(more.bytes);
            }
            None => self.classes.insert(index, more),
        }
    }

    /// A Misra-Gries summary: exact until there are too many sizes, and after that it still holds
    /// any size that most bytes were moved in.
    #[inline]
    fn add_exact(&mut self, size: u64, mut bytes: u64) {
        if let Some((_, total)) = self.exact.iter_mut().find(|(known, _)| *known == size) {
            *total = total.saturating_add(bytes);
            return;
        }
        if self.exact.len() == MAX_EXACT_SIZES {
            let min = self.exact.iter().fold(bytes, |min, &(_, total)| min.min(total));
            self.exact.retain(|(_, total)| {
                *total -= min;
                *total > 0
            });
            bytes -= min;
        }
        if bytes > 0 {
            self.exact.push((size, bytes));
        }
    }

    pub(super) fn classes(&self) -> Vec<SizeClass> {
        let bar = |class: &Class| SizeClass { up_to_bytes: 1 << class.power, count: class.count };
        self.classes.iter().map(bar).collect()
    }

    /// The size in which most of `all` bytes were moved, or else a narrow range that has nine tenths.
    pub(super) fn typical(&self, all: u64) -> Option<String> {
        if let Some(&(size, _)) = self.exact.iter().find(|&&(_, bytes)| bytes > all / 2) {
            return Some(units::bytes(size));
        }
        (1..=MAX_TYPICAL_CLASSES).find_map(|width| {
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
}
