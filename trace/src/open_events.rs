//! The events whose children may still come, while a trace is read in order.

/// Something for each event that has not been seen to end. Memory follows what is in flight.
pub struct OpenEvents<T> {
    /// By id: each with the time of its end.
    entries: Vec<(u64, u64, T)>,
    /// Those that have ended are looked for when there are so many.
    limit: usize,
}

impl<T> Default for OpenEvents<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), limit: 0 }
    }
}

impl<T> OpenEvents<T> {
    /// Ids must come in rising order, or some are not found again.
    #[inline]
    pub fn insert(&mut self, id: u64, end_ns: u64, value: T) {
        self.entries.push((id, end_ns, value));
    }

    #[inline]
    pub fn get(&mut self, id: u64) -> Option<&mut T> {
        let index = match self.entries.last() {
            Some(last) if last.0 == id => self.entries.len() - 1,
            _ => self.entries.binary_search_by_key(&id, |entry| entry.0).ok()?,
        };
        Some(&mut self.entries[index].2)
    }

    /// Passes on and forgets those that ended before `now_ns`, though not always at once.
    #[inline]
    pub fn sweep(&mut self, now_ns: u64, mut ended: impl FnMut(&mut T)) {
        if self.entries.len() > self.limit {
            self.entries.retain_mut(|(_, end_ns, value)| {
                if *end_ns < now_ns {
                    ended(value);
                }
                *end_ns >= now_ns
            });
            self.limit = 2 * self.entries.len() + 16;
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.entries.drain(..).map(|entry| entry.2)
    }
}
