//! Counts by path, so that a habit shows even if its file is made anew each time.

use super::Call;
use crate::bounded::{Bounded, Weight};
use iotracer_trace::Field;
use rustc_hash::FxHashMap;

/// What a rule counts.
pub(super) trait Tally: Default + Weight {
    fn merge(&mut self, other: &Self);
}

/// A tally stays with the path that the file had. The exception is temporary names, each used once:
/// if several are renamed to one path, their tallies go there.
#[derive(Default)]
pub(super) struct Habits<T> {
    by_path: Bounded<usize, Own<T>>,
    /// By the path that they were renamed to.
    arrivals: Bounded<usize, Arrivals<T>>,
}

#[derive(Default)]
struct Own<T> {
    tally: T,
    /// The identity of the first file with that path, and whether it has been the only one.
    first: Option<(usize, bool)>,
}

#[derive(Default)]
struct Arrivals<T> {
    tally: T,
    files: u64,
    /// The path that the last of them came from.
    source: usize,
}

impl<T: Weight> Weight for Own<T> {
    fn weight(&self) -> u64 {
        self.tally.weight()
    }
}

impl<T: Weight> Weight for Arrivals<T> {
    fn weight(&self) -> u64 {
        self.tally.weight()
    }
}

impl<T: Tally> Habits<T> {
    pub(super) fn of(&mut self, call: &Call<'_>) -> &mut T {
        let own = self.by_path.entry_or_forget(call.path);
        let (first, is_alone) = own.first.get_or_insert((call.file, true));
        *is_alone &= *first == call.file;
        &mut own.tally
    }

    pub(super) fn rename(&mut self, call: &Call<'_>) {
        let target = call.event.get(Field::NewFile).and_then(|name| call.names.path_number(name));
        if let Some((own, target)) = self.by_path.get(call.path).zip(target)
            && own.first == Some((call.file, true))
        {
            let arrivals = self.arrivals.entry_or_forget(target);
            arrivals.tally.merge(&std::mem::take(&mut own.tally));
            (arrivals.files, arrivals.source) = (arrivals.files + 1, call.path);
            own.first = Some((call.file, false));
        }
    }

    pub(super) fn has_evicted(&self) -> bool {
        self.by_path.has_evicted() || self.arrivals.has_evicted()
    }

    /// The tallies, by path.
    pub(super) fn finish(self) -> FxHashMap<usize, T> {
        let mut all: FxHashMap<_, _> =
            self.by_path.into_iter().map(|(path, own)| (path, own.tally)).collect();
        for (target, Arrivals { tally, files, source }) in self.arrivals.into_iter() {
            all.entry(if files > 1 { target } else { source }).or_default().merge(&tally);
        }
        all
    }
}
