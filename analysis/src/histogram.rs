//! The histogram that the percentiles of each operation come from.

/// The values below `2^EXACT_BITS` have a bucket each. Each further power of two has half as many
/// buckets, which makes them exact to 1%. This is HdrHistogram's layout for two significant digits.
const EXACT_BITS: u32 = 8;
const BUCKETS_PER_DOUBLING: usize = 1 << (EXACT_BITS - 1);

/// Durations in nanoseconds.
///
/// Recording is on every event's path, so it only increments a count. `hdrhistogram`, which does more
/// for each value, answers the questions after [`Histogram::to_hdr`].
#[derive(Default)]
pub(crate) struct Histogram {
    counts: Vec<u64>,
}

fn empty_hdr() -> hdrhistogram::Histogram<u64> {
    hdrhistogram::Histogram::new_with_bounds(1, 1 << 46, 2).expect("these bounds are valid")
}

impl Histogram {
    #[inline]
    pub(crate) fn record(&mut self, value: u64) {
        let shift = (value >> (EXACT_BITS - 1) | 1).ilog2();
        let bucket = shift as usize * BUCKETS_PER_DOUBLING + (value >> shift) as usize;
        match self.counts.get_mut(bucket) {
            Some(count) => *count += 1,
            None => self.record_in_new_bucket(bucket),
        }
    }

    #[cold]
    fn record_in_new_bucket(&mut self, bucket: usize) {
        self.counts.resize(bucket, 0);
        self.counts.push(1);
    }

    pub(crate) fn to_hdr(&self) -> hdrhistogram::Histogram<u64> {
        let mut hdr = empty_hdr();
        for (bucket, &count) in self.counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let shift = (bucket / BUCKETS_PER_DOUBLING).saturating_sub(1);
            hdr.saturating_record_n(
                ((bucket - shift * BUCKETS_PER_DOUBLING) as u64) << shift,
                count,
            );
        }
        hdr
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_what_hdrhistogram_would_have_recorded() {
        let around_powers =
            (0..64).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
        let scattered = (0..5000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 64));
        let (mut all, mut expected) = (Histogram::default(), empty_hdr());
        for value in (0..600).chain(around_powers).chain(scattered).chain([u64::MAX]) {
            all.record(value);
            expected.saturating_record(value);
        }
        assert_eq!(all.to_hdr(), expected);
    }
}
