//! The events whose children may still come, while a trace is read in order.

/// A value for each event in flight, by id, so that a child can find its parent's.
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
    /// Keeps `value` for an event until it ends. Ids must come in rising order, or some are not
    /// found again.
    #[inline]
    pub fn insert(&mut self, id: u64, end_ns: u64, value: T) {
        self.entries.push((id, end_ns, value));
    }

    /// The value for an event, unless it has been swept.
    #[inline]
    pub fn get(&mut self, id: u64) -> Option<&mut T> {
        let index = match self.entries.last() {
            Some(last) if last.0 == id => self.entries.len() - 1,
            _ => self.entries.binary_search_by_key(&id, |entry| entry.0).ok()?,
        };
        Some(&mut self.entries[index].2)
    }

    /// Calls `ended` for, and removes, those that ended before `now_ns`, though not always at once.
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

    /// Removes and gives all that are left, in order of their ids.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.entries.drain(..).map(|entry| entry.2)
    }
}
