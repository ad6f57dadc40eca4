//! What is known of an input as a whole, above all what it lacks.

use crate::{DeviceCheck, Event, Header, Names, Reader, Skipped, View};
use iotracer_display::units::{count, duration, printable};
use std::{collections::BTreeMap, fs::File};

/// A caveat lists no more of what was skipped.
const MAX_SKIPPED_LISTED: usize = 20;

/// What is known once all of an input has been read.
#[derive(Default)]
#[non_exhaustive]
pub struct Summary {
    /// The trace's header, with the hooks and warnings of its trailer. A log has none.
    pub header: Option<Header>,
    /// All its definitions.
    pub names: Names,
    /// How long it lasts, whatever was selected.
    pub duration_ns: u64,
    /// How many events were lost, by cause.
    pub lost: BTreeMap<String, u64>,
    /// Why it ends early, if it does.
    pub damage: Option<String>,
    /// What the devices counted, beside what the recorder saw of them.
    pub device_checks: Vec<DeviceCheck>,
    /// What only a later version of this crate can read, whatever was selected.
    pub skipped: Vec<Skipped>,
}

/// The events that were still running at the end of a trace.
#[derive(Default)]
pub struct Unfinished {
    count: u64,
    /// Its age, and what it is.
    oldest: Option<(u64, String)>,
}

impl Summary {
    /// Counts the events that were lost, if `event` is a [`Loss`](crate::Loss).
    #[inline]
    pub fn count_loss(&mut self, event: &Event, names: &Names) {
        if let Some(loss) = View::new(event, names).as_loss() {
            self.add_loss(loss.cause().unwrap_or_default(), loss.count());
        }
    }

    #[cold]
    fn add_loss(&mut self, cause: &[u8], count: u64) {
        let lost = self.lost.entry(printable(cause)).or_default();
        *lost = lost.saturating_add(count);
    }

    /// Copies what `reader` has learnt of its trace so far.
    pub fn describe_trace(&mut self, reader: &Reader<File>) {
        let mut header = reader.header().clone();
        if let Some(trailer) = reader.trailer() {
            self.duration_ns = self.duration_ns.max(trailer.duration_ns);
            header.hooks.extend_from_slice(&trailer.hooks);
            header.warnings.extend_from_slice(&trailer.warnings);
        }
        self.header = Some(header);
        self.device_checks = reader.device_checks().into();
        self.skipped = reader.skipped();
        self.damage = reader.damage().map(|damage| damage.to_string());
    }

    /// How many events were lost, for any cause.
    pub fn total_lost(&self) -> u64 {
        self.lost.values().fold(0, |sum, &lost| sum.saturating_add(lost))
    }

    /// Every reason why the input is incomplete, each a sentence.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        if let Some(damage) = &self.damage {
            caveats.push(format!("Incomplete: {damage}. Everything before that is here."));
        }
        if self.total_lost() > 0 {
            let causes: Vec<_> =
                self.lost.iter().map(|(cause, &lost)| format!("{cause} {}", count(lost))).collect();
            let (lost, causes) = (count(self.total_lost()), causes.join(", "));
            caveats.push(format!("Incomplete: up to {lost} events were lost ({causes})."));
        }
        caveats.extend(skipped_caveat(&self.skipped));
        caveats.extend(self.device_checks.iter().filter_map(device_caveat));
        let Some(header) = &self.header else { return caveats };
        if let Some(every) = header.sample {
            caveats.push(format!(
                "Sampled: one request in {} was kept, and counts are not scaled.",
                count(every)
            ));
        }
        if !header.filters.is_empty() {
            caveats
                .push(format!("Recorded with {}.", printable(header.filters.join(" ").as_bytes())));
        }
        caveats.extend(
            header
                .warnings
                .iter()
                .map(|text| format!("Blind spot: {}.", printable(text.as_bytes()))),
        );
        caveats
    }
}

impl Unfinished {
    /// Counts `event` if it is one of them.
    #[inline]
    pub fn add(&mut self, event: &Event, names: &Names) {
        if let Some(age_ns) = event.pending_ns()
            && !event.is_wait()
        {
            self.add_pending(age_ns, event, names);
        }
    }

    #[cold]
    fn add_pending(&mut self, age_ns: u64, event: &Event, names: &Names) {
        self.count += 1;
        if self.oldest.as_ref().is_none_or(|oldest| age_ns > oldest.0) {
            let mut what = format!("{} {}", event.level.name(), printable(names.op(event)));
            what.extend(names.file(event).map(|file| format!(" of {}", printable(&file.path))));
            what.extend(names.task(event).map(|task| format!(" by process {}", task.pid)));
            self.oldest = Some((age_ns, what));
        }
    }

    /// A sentence on the oldest and how many more there are, if there is any.
    pub fn warning(&self) -> Option<String> {
        let (age_ns, what) = self.oldest.as_ref()?;
        let (age, others) = (duration(*age_ns), count(self.count - 1));
        let others =
            if self.count > 1 { format!(", nor had {others} more") } else { String::new() };
        Some(format!("Unfinished: a {what} had not ended after {age}{others}."))
    }
}

/// A sentence on what only a later iotracectl can read, if there was any.
fn skipped_caveat(skipped: &[Skipped]) -> Option<String> {
    let (listed, rest) = skipped.split_at(skipped.len().min(MAX_SKIPPED_LISTED));
    let mut parts: Vec<_> = listed.iter().map(Skipped::to_string).collect();
    parts.extend((!rest.is_empty()).then(|| "and more".into()));
    let parts = parts.join(", ");
    (!skipped.is_empty()).then(|| format!("Skipped: {parts}. A newer iotracectl reads them."))
}

/// A sentence on how the recording and a device's counters disagree, if they do.
pub fn device_caveat(check: &DeviceCheck) -> Option<String> {
    let mismatches: Vec<_> = [("read", check.read_bytes), ("written", check.write_bytes)]
        .into_iter()
        .filter(|(_, tally)| tally.unexplained().is_some())
        .map(|(direction, tally)| {
            let (counted, seen) = (count(tally.counted), count(tally.seen));
            format!("{counted} bytes {direction} where the recorder saw {seen}")
        })
        .collect();
    let device = printable(check.device.as_bytes());
    (!mismatches.is_empty())
        .then(|| format!("Mismatch: the device {device} counted {}.", mismatches.join(", and ")))
}
