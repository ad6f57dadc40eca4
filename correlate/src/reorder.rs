//! The first stage: merging the records of all CPUs in order of time.
//!
//! Each CPU's ring is in order by itself. This knows nothing of what a ring or a record is, so that
//! records go from the kernel's memory to the next stage without a copy.

use std::{cmp::Reverse, collections::BinaryHeap};

/// A k-way merge of streams, each of which is in order of time.
#[derive(Debug, Default)]
pub struct Reorder {
    /// The time of each stream's next record, and the stream's index.
    fronts: BinaryHeap<Reverse<(u64, usize)>>,
    clock: Clock,
}

/// The time of the merged stream, which never goes back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock(u64);

impl Clock {
    /// The time to give a record that was stamped `time_ns`. The clocks of two CPUs can differ by a
    /// few nanoseconds.
    #[inline(always)]
    pub fn advance(&mut self, time_ns: u64) -> u64 {
        self.0 = self.0.max(time_ns);
        self.0
    }
}

impl Reorder {
    /// Has the records up to `until_ns` passed on in order. Later ones stay in their streams, since
    /// an earlier one may be still to come. Returns a time that no later record is from before.
    ///
    /// `read` is given a stream, a limit and the clock. It passes on that stream's records up to the
    /// limit, each at the time that the clock gives it, and returns the time of the next one.
    #[inline]
    pub fn merge<S, E>(
        &mut self,
        streams: &mut [S],
        until_ns: u64,
        mut read: impl FnMut(&mut S, u64, &mut Clock) -> Result<Option<u64>, E>,
    ) -> Result<u64, E> {
        // No front is known yet, so each is first read only as far as the others allow.
        self.fronts.clear();
        self.fronts.extend((0..streams.len()).map(|index| Reverse((0, index))));
        while let Some(Reverse((_, index))) = self.fronts.pop() {
            let limit_ns = self.fronts.peek().map_or(until_ns, |Reverse(next)| next.0);
            let next_ns = read(&mut streams[index], limit_ns, &mut self.clock)?;
            if let Some(next_ns) = next_ns.filter(|&next_ns| next_ns <= until_ns) {
                self.fronts.push(Reverse((next_ns, index)));
            }
        }
        Ok(self.clock.advance(until_ns))
    }
}
