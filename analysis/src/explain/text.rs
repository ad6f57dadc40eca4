//! The stories for a terminal.

use super::{
    Explanation,
    story::{ExplainedCall, Step},
};
use crate::events::describe_place;
use iotracer_display::{
    table::{Table, wrap},
    units::{bytes, count, duration, percent},
};
use std::io::{self, Write};

/// The columns that a call's duration is drawn in.
const BAR_WIDTH: u64 = 30;

impl Explanation {
    /// Each call's story in one line.
    pub fn sentences(&self) -> impl Iterator<Item = String> {
        self.calls.iter().map(|call| {
            let ExplainedCall { comm, pid, summary, .. } = call;
            format!("{}; {comm} (pid {pid}) {summary}.", call.headline())
        })
    }

    /// Writes the caveats and the stories. Each piece of advice comes once.
    ///
    /// # Errors
    ///
    /// Fails if `out` does.
    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.caveats.iter().try_for_each(|caveat| writeln!(out, "{}", wrap(caveat, "")))?;
        if self.calls.is_empty() {
            writeln!(out, "No call was that slow.")?;
        }
        let mut given = Vec::new();
        for (index, call) in self.calls.iter().enumerate() {
            if index > 0 || !self.caveats.is_empty() {
                writeln!(out)?;
            }
            call.write(out)?;
            if let Some(advice) = call.advice.filter(|advice| !given.contains(advice)) {
                writeln!(out, "{}", wrap(&format!("Remedy: {advice}"), "  "))?;
                given.push(advice);
            }
        }
        Ok(())
    }
}

impl ExplainedCall {
    fn headline(&self) -> String {
        let size = if self.size > 0 { format!(" {}", bytes(self.size)) } else { String::new() };
        let (op, path, time) =
            (&self.op, self.path.as_deref().unwrap_or("(no file)"), duration(self.duration_ns));
        let outcome = match (self.pending_ns, self.errno) {
            (Some(_), _) => format!("had not ended after {time}"),
            (None, Some(errno)) => format!(
                "failed after {time}: {}",
                io::Error::from_raw_os_error(errno.cast_signed())
            ),
            (None, None) => format!("took {time}"),
        };
        format!("{op}{size} of {path} {outcome}")
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", self.headline())?;
        let (comm, pid, at, id) = (&self.comm, self.pid, duration(self.time_ns), self.id);
        writeln!(out, "  By {comm} (pid {pid}), {at} into the trace; id {id}.")?;
        if let Some(stack) = &self.stack {
            let place = describe_place(stack, self.source.as_deref());
            writeln!(out, "{}", wrap(&format!("From {place}."), "  "))?;
        }
        writeln!(out, "{}", wrap(&format!("It {}.", self.summary), "  "))?;
        if self.timeline.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(&["after>", "for>", "", "wait", "in<"]);
        for step in &self.timeline {
            let times =
                if step.count > 1 { format!(" x{}", count(step.count)) } else { String::new() };
            table.row([
                duration(step.offset_ns),
                duration(step.duration_ns),
                self.bar(step),
                format!("{}{times}", step.kind),
                step.function.clone().unwrap_or_default(),
            ]);
        }
        table.write(out, "    ")?;
        let waits = self.waits.ranked().into_iter().map(|(kind, time_ns)| (kind.name(), time_ns));
        let parts = waits.chain(self.cpu_ns.map(|cpu_ns| ("CPU", cpu_ns)));
        let shares =
            parts.map(|(name, time_ns)| format!("{name} {}", percent(time_ns, self.duration_ns)));
        writeln!(
            out,
            "{}",
            wrap(&format!("In all: {}.", shares.collect::<Vec<_>>().join(", ")), "  ")
        )
    }

    /// Where in the call a step lies.
    fn bar(&self, step: &Step) -> String {
        let column = |ns: u64| {
            (u128::from(ns) * u128::from(BAR_WIDTH) / u128::from(self.duration_ns.max(1))) as u64
        };
        let first = column(step.offset_ns).min(BAR_WIDTH - 1);
        let last = column(step.offset_ns + step.duration_ns).max(first);
        (0..BAR_WIDTH).map(|at| if (first..=last).contains(&at) { '#' } else { '.' }).collect()
    }
}
