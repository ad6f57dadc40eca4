//! Turning the counters of lost events, which only grow, into loss events for the trace.

/// How many events have been lost so far, by cause.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    /// A ring had no room for a beginning.
    pub buffer_full: u64,
    /// A ring had no room for an end.
    pub end_lost: u64,
    /// A table of I/O in flight had no room.
    pub table_full: u64,
    /// The kernel skipped a hook.
    pub skipped: u64,
    /// A record had no partner.
    pub unpaired: u64,
    /// A file was used before its operations were hooked.
    pub unhooked: u64,
}

/// The losses that the trace has.
pub(crate) struct Losses {
    recorded: Counts,
    /// The hooks that were skipped before the start, which `recorded` includes.
    skipped_before: u64,
    /// When the end of an event may last have been lost, or 0.
    end_lost_ns: u64,
}

impl Counts {
    /// Each count with the name that its cause has in a trace and in `docs/recording.md`.
    fn by_cause(&mut self) -> [(&'static str, &mut u64); 6] {
        [
            ("buffer-full", &mut self.buffer_full),
            ("end-lost", &mut self.end_lost),
            ("table-full", &mut self.table_full),
            ("skipped", &mut self.skipped),
            ("unpaired", &mut self.unpaired),
            ("unhooked", &mut self.unhooked),
        ]
    }

    /// The counts of the causes that can leave an event without its end.
    fn of_ends(self) -> [u64; 3] {
        [self.end_lost, self.table_full, self.skipped]
    }
}

impl Losses {
    /// None yet, though the kernel has `skipped` hooks while they were being attached.
    pub(crate) fn new(skipped: u64) -> Self {
        let recorded = Counts { skipped, ..Counts::default() };
        Self { recorded, skipped_before: skipped, end_lost_ns: 0 }
    }

    /// The count of skipped hooks when it was last read.
    pub(crate) fn skipped(&self) -> u64 {
        self.recorded.skipped
    }

    /// When the end of an event may last have been lost, or 0.
    pub(crate) fn end_lost_ns(&self) -> u64 {
        self.end_lost_ns
    }

    /// Notes the time if `counts` show that the end of an event may have been lost.
    pub(crate) fn check_ends(&mut self, counts: Counts, now_ns: u64) {
        if counts.of_ends() != self.recorded.of_ends() {
            self.end_lost_ns = now_ns;
        }
    }

    /// Calls `record` with each cause whose count has grown, and by how much.
    pub(crate) fn update(&mut self, mut counts: Counts, mut record: impl FnMut(&'static str, u64)) {
        let pairs = counts.by_cause().into_iter().zip(self.recorded.by_cause());
        for ((cause, &mut count), (_, recorded)) in pairs {
            if count > *recorded {
                record(cause, count - std::mem::replace(recorded, count));
            }
        }
    }

    /// The causes of the losses since the start.
    pub(crate) fn causes(&self) -> Vec<&'static str> {
        let mut counts = self.recorded;
        counts.skipped -= self.skipped_before;
        counts
            .by_cause()
            .into_iter()
            .filter(|(_, count)| **count > 0)
            .map(|(name, _)| name)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(losses: &mut Losses, counts: Counts, now_ns: u64) -> Vec<(&'static str, u64)> {
        let mut new = Vec::new();
        losses.check_ends(counts, now_ns);
        losses.update(counts, |cause, count| new.push((cause, count)));
        new
    }

    #[test]
    fn each_loss_is_recorded_once_and_none_from_before_the_start() {
        let mut losses = Losses::new(5);
        let mut counts = Counts { skipped: 5, buffer_full: 3, ..Counts::default() };
        assert_eq!(update(&mut losses, counts, 1), [("buffer-full", 3)]);
        assert_eq!(update(&mut losses, counts, 2), []);
        assert_eq!(losses.causes(), ["buffer-full"]);
        (counts.buffer_full, counts.skipped) = (4, 7);
        assert_eq!(update(&mut losses, counts, 3), [("buffer-full", 1), ("skipped", 2)]);
        assert_eq!(losses.causes(), ["buffer-full", "skipped"]);
    }

    #[test]
    fn only_some_causes_can_lose_an_end() {
        let none = Counts::default();
        let end_lost_ns = |counts| {
            let mut losses = Losses::new(0);
            update(&mut losses, counts, 10);
            update(&mut losses, counts, 20);
            losses.end_lost_ns()
        };
        assert_eq!(end_lost_ns(Counts { buffer_full: 1, unpaired: 1, unhooked: 1, ..none }), 0);
        assert_eq!(end_lost_ns(Counts { end_lost: 1, ..none }), 10);
        assert_eq!(end_lost_ns(Counts { table_full: 1, ..none }), 10);
        assert_eq!(end_lost_ns(Counts { skipped: 1, ..none }), 10);
    }
}
