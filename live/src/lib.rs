//! What is made of a recording while it runs, for as long as it runs, in bounded memory.
//!
//! [`Live`] is the [`Sink`] that such a recording goes to. It keeps what every view needs in a
//! [`Context`], and passes each event that has ended to a [`Watcher`]:
//!
//! | Watcher | Keeps | Command |
//! |---|---|---|
//! | [`activity::Activity`] | rates by file, process, cgroup or device | `iotracectl top` |
//! | [`snoop::Snoop`] | calls until their waits are known, and then a line for each | `iotracectl snoop` |
//! | [`flight::FlightRecorder`] | the last seconds, and when to save them | `iotracectl monitor --dir` |
//! | [`metrics::Metrics`] | Prometheus's counters | `iotracectl monitor --listen` |
//!
//! Nothing here needs root or a kernel, so all is tested on the host.
//!
//! ```
//! use iotracer_live::{Live, activity::Activity};
//! use iotracer_trace::{Event, Field, Level, Op, Sink};
//! use std::time::Duration;
//!
//! let mut live = Live::new(Activity::default());
//! live.event(&Event::new(2, 0, Level::Blk, Op::Write).with(Field::Size, 8192u64), false);
//! assert_eq!(live.watcher.take_rows(Duration::from_secs(2))[0].blk_write_bytes, 4096);
//! ```

#![forbid(unsafe_code)]

pub mod activity;
mod context;
pub mod flight;
pub mod metrics;
pub mod snoop;

pub use context::{Context, Volume};
use iotracer_trace::{
    Definition, Event, Sink,
    live::{Reference, Released},
};
use rustc_hash::FxHashSet;

/// A view of a running recording.
pub trait Watcher {
    /// Takes an event that has ended. They come in order of their start, but for one that `is_late`:
    /// it has been among the [running](Context::running) ones.
    fn add(&mut self, event: &Event, is_late: bool, context: &mut Context);

    /// Is called a few times a second, with the time on the recording's clock.
    fn advance(&mut self, _now_ns: u64, _context: &mut Context) {}

    /// Adds the definitions that it will still look up.
    fn hold(&self, _in_use: &mut FxHashSet<Reference>) {}

    /// Hears of the definitions that have been dropped.
    fn release(&mut self, _released: &mut Released) {}
}

/// The sink of a recording that need not end.
pub struct Live<W> {
    /// What it passes events to.
    pub watcher: W,
    /// What that is given with them.
    pub context: Context,
}

impl<W: Watcher> Live<W> {
    /// One that knows no names yet.
    pub fn new(watcher: W) -> Self {
        Self { watcher, context: Context::default() }
    }

    /// Is to be called a few times a second.
    pub fn advance(&mut self, now_ns: u64) {
        self.watcher.advance(now_ns, &mut self.context);
    }

    /// Drops the definitions that neither this nor the recording has `in_use`. That is worth doing when
    /// [`Context::names`] says so.
    pub fn sweep(&mut self, mut in_use: FxHashSet<Reference>) {
        self.watcher.hold(&mut in_use);
        self.watcher.release(&mut self.context.sweep(in_use));
    }
}

impl<W: Watcher> Sink for Live<W> {
    fn define(&mut self, definition: Definition) {
        self.context.names.define(definition);
    }

    #[inline]
    fn event(&mut self, event: &Event, unfinished: bool) {
        if self.context.admit(event, unfinished) && !unfinished {
            self.watcher.add(event, false, &mut self.context);
        }
    }

    fn amend(&mut self, event: &Event) {
        if self.context.end(event) {
            self.watcher.add(event, true, &mut self.context);
        }
    }
}

/// Each of the two that is there.
impl<A: Watcher, B: Watcher> Watcher for (Option<A>, Option<B>) {
    #[inline]
    fn add(&mut self, event: &Event, is_late: bool, context: &mut Context) {
        self.0.iter_mut().for_each(|it| it.add(event, is_late, context));
        self.1.iter_mut().for_each(|it| it.add(event, is_late, context));
    }

    fn advance(&mut self, now_ns: u64, context: &mut Context) {
        self.0.iter_mut().for_each(|it| it.advance(now_ns, context));
        self.1.iter_mut().for_each(|it| it.advance(now_ns, context));
    }

    fn hold(&self, in_use: &mut FxHashSet<Reference>) {
        self.0.iter().for_each(|it| it.hold(in_use));
        self.1.iter().for_each(|it| it.hold(in_use));
    }

    fn release(&mut self, released: &mut Released) {
        self.0.iter_mut().for_each(|it| it.release(released));
        self.1.iter_mut().for_each(|it| it.release(released));
    }
}
