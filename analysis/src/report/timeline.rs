//! A small picture of when the I/O was, as lines of text.

use iotracer_display::{
    table::Table,
    units::{bytes, duration},
};
use serde::Serialize;

const MAX_COLUMNS: usize = 64;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Steps of equal length, from the first event on. An event counts in the one in which it began.
#[derive(Default, Serialize)]
pub(crate) struct Timeline {
    start_ns: u64,
    step_ns: u64,
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Step {
    pub read_bytes: u64,
    pub write_bytes: u64,
    pub blk_read_bytes: u64,
    pub blk_write_bytes: u64,
    /// The longest call.
    pub max_ns: u64,
}

impl Step {
    #[inline(always)]
    pub(super) fn add_bytes(&mut self, is_bio: bool, writes: bool, size: u64) {
        let total = match (is_bio, writes) {
            (false, false) => &mut self.read_bytes,
            (false, true) => &mut self.write_bytes,
            (true, false) => &mut self.blk_read_bytes,
            (true, true) => &mut self.blk_write_bytes,
        };
        *total = total.saturating_add(size);
    }

    fn merged(mut self, other: Self) -> Self {
        self.add_bytes(false, false, other.read_bytes);
        self.add_bytes(false, true, other.write_bytes);
        self.add_bytes(true, false, other.blk_read_bytes);
        self.add_bytes(true, true, other.blk_write_bytes);
        Self { max_ns: self.max_ns.max(other.max_ns), ..self }
    }
}

impl Timeline {
    /// The step of an event. They come in order of time, so that is the last one.
    #[inline(always)]
    pub(super) fn at(&mut self, time_ns: u64) -> &mut Step {
        let length_ns = self.step_ns.saturating_mul(self.steps.len() as u64);
        if time_ns.saturating_sub(self.start_ns) >= length_ns {
            self.extend_to(time_ns);
        }
        self.steps.last_mut().expect("there is one by now")
    }

    #[cold]
    fn extend_to(&mut self, time_ns: u64) {
        if self.steps.is_empty() {
            (self.start_ns, self.step_ns) = (time_ns, 1000);
        }
        while (time_ns - self.start_ns) / self.step_ns >= MAX_COLUMNS as u64 {
            let merged = |pair: &[Step]| pair.iter().copied().fold(Step::default(), Step::merged);
            self.steps = self.steps.chunks(2).map(merged).collect();
            self.step_ns *= 2;
        }
        self.steps.resize(((time_ns - self.start_ns) / self.step_ns) as usize + 1, Step::default());
    }

    pub(super) fn title(&self) -> String {
        format!(
            "Over time, from {} in steps of {}",
            duration(self.start_ns),
            duration(self.step_ns)
        )
    }

    pub(super) fn table(&self) -> Table {
        let mut table = Table::new(&["", "", "at most>"]);
        let rate = |size| format!("{}/s", bytes((size as f64 * 1e9 / self.step_ns as f64) as u64));
        let mut line = |name: &str, value: fn(&Step) -> u64, show: &dyn Fn(u64) -> String| {
            let max = self.steps.iter().map(value).max().unwrap_or(0);
            let bar = |value: u64| match value {
                0 => ' ',
                _ => BARS[(u128::from(value - 1) * BARS.len() as u128 / u128::from(max)) as usize],
            };
            if max > 0 && self.steps.len() > 1 {
                table.row([
                    name.into(),
                    self.steps.iter().map(value).map(bar).collect(),
                    show(max),
                ]);
            }
        };
        line("VFS read", |step| step.read_bytes, &rate);
        line("VFS written", |step| step.write_bytes, &rate);
        line("BLK read", |step| step.blk_read_bytes, &rate);
        line("BLK written", |step| step.blk_write_bytes, &rate);
        line("slowest call", |step| step.max_ns, &duration);
        table
    }
}
