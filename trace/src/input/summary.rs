//! What there is to say of an input as a whole: above all, why it is not the whole story.

use super::device_caveat;
use crate::{DeviceCheck, Event, Field, Header, Names, Op, Reader};
use iotracer_display::{
    units::{count, duration, printable},
    warn,
};
use std::{collections::BTreeMap, fs::File};

/// What is known once all of an input has been read.
#[derive(Default)]
pub struct Summary {
    /// There is none for a log.
    pub header: Option<Header>,
    pub names: Names,
    pub duration_ns: u64,
    /// By cause.
    pub lost: BTreeMap<String, u64>,
    /// Why it ends early, if it does.
    pub damage: Option<String>,
    /// What the devices counted, beside what the recorder saw of them.
    pub device_checks: Vec<DeviceCheck>,
}

/// The events that were still running at the end of a trace.
#[derive(Default)]
pub struct Unfinished {
    count: u64,
    /// Its age, and what it is.
    oldest: Option<(u64, String)>,
}

impl Summary {
    /// Counts an event's losses, if it tells of any.
    #[inline]
    pub fn count_loss(&mut self, event: &Event, names: &Names) {
        if event.op == Op::Lost {
            let cause = printable(names.text(event, Field::Name).unwrap_or_default());
            let lost = self.lost.entry(cause).or_default();
            *lost = lost.saturating_add(event.get(Field::Count).unwrap_or(0));
        }
    }

    /// Takes in what a trace has said of itself so far.
    pub fn describe_trace(&mut self, reader: &Reader<File>) {
        let mut header = reader.header().clone();
        if let Some(trailer) = reader.trailer() {
            self.duration_ns = self.duration_ns.max(trailer.duration_ns);
            header.hooks.extend_from_slice(&trailer.hooks);
            header.warnings.extend_from_slice(&trailer.warnings);
        }
        self.header = Some(header);
        self.device_checks = reader.device_checks().into();
        self.damage = reader.damage().map(|damage| damage.to_string());
    }

    pub fn total_lost(&self) -> u64 {
        self.lost.values().fold(0, |sum, &lost| sum.saturating_add(lost))
    }

    /// Every reason why the input is not the whole story, each a sentence.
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

    /// Prints the caveats, for a command whose output has no place for them.
    pub fn warn(&self) {
        iotracer_display::warn_all(self.caveats());
    }
}

impl Unfinished {
    #[inline]
    pub fn add(&mut self, event: &Event, names: &Names) {
        let Some(age_ns) = event.pending_ns() else { return };
        self.count += 1;
        if self.oldest.as_ref().is_none_or(|oldest| age_ns > oldest.0) {
            let mut what = format!("{} {}", event.level.name(), printable(names.op(event)));
            what.extend(names.file(event).map(|file| format!(" of {}", printable(&file.path))));
            what.extend(names.task(event).map(|task| format!(" by process {}", task.pid)));
            self.oldest = Some((age_ns, what));
        }
    }

    pub fn warn(&self) {
        let Some((age_ns, what)) = &self.oldest else { return };
        let (age, others) = (duration(*age_ns), count(self.count - 1));
        let others =
            if self.count > 1 { format!(", nor had {others} more") } else { String::new() };
        warn(format_args!("Unfinished: a {what} had not ended after {age}{others}."));
    }
}
