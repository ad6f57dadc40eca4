//! The histogram that every percentile comes from.

/// Durations in nanoseconds.
pub(crate) type Histogram = hdrhistogram::Histogram<u64>;

/// An empty histogram that is exact to 1%.
pub(crate) fn histogram() -> Histogram {
    Histogram::new_with_bounds(1, 1 << 46, 2).expect("these bounds are valid")
}
