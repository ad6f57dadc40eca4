//! Prometheus's metrics of a recording, with a bounded number of series.

mod server;

use crate::{Context, Watcher};
use iotracer_display::units::printable;
use iotracer_trace::{Cause, Event, Field, Level, Op, Operation, TaskId, WaitKind, live::Released};
use prometheus::{
    Counter, CounterVec, Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec,
    Opts, Registry, core::Collector,
};
use rustc_hash::FxHashMap;
pub use server::serve;
use std::{cell::Cell, rc::Rc};

/// The value of `path` and `cgroup` for what has no room of its own.
const OTHER: &str = "(other)";
/// That of a label which is not known.
const UNKNOWN: &str = "(none)";
/// The upper bounds of a call's duration, in seconds.
const BUCKETS: [f64; 10] = [1e-5, 1e-4, 1e-3, 0.004, 0.016, 0.064, 0.25, 1.0, 4.0, 16.0];
/// A call's labels have the buckets, one for infinity, a sum, a count and two counters.
const SERIES_OF_CALLS: usize = BUCKETS.len() + 5;
/// When there is no room, series make way that have not changed for so long.
const IDLE_NS: u64 = 600_000_000_000;
/// The cache in front of the labels is emptied after so long.
const CACHE_NS: u64 = 5_000_000_000;

/// The series with one set of labels.
struct Series {
    bytes: IntCounter,
    /// Only those of calls have these.
    calls: Option<(IntCounter, Histogram)>,
    used_ns: Cell<u64>,
}

/// What decides an event's labels: its level, operation, file, owner, device and cause.
type Key = (Level, Operation, Option<u64>, Option<TaskId>, Option<u64>, Option<Cause>);

/// Counts events.
pub struct Metrics {
    registry: Registry,
    calls: IntCounterVec,
    call_bytes: IntCounterVec,
    durations: HistogramVec,
    block_bytes: IntCounterVec,
    /// By [`WaitKind`].
    waits: [Counter; WaitKind::ALL.len()],
    oldest: Gauge,
    lost: IntCounter,
    /// By the values of their labels.
    series: FxHashMap<Vec<String>, Rc<Series>>,
    cache: FxHashMap<Key, Rc<Series>>,
    /// How many more series may have labels of their own.
    room: usize,
    now_ns: u64,
    cached_ns: u64,
}

impl Metrics {
    /// Beyond `max_series`, what is counted has [`OTHER`] as its path and cgroup.
    pub fn new(max_series: usize) -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            new: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            new.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        }
        let (registry, of_calls) =
            (Registry::new_custom(Some("iotracer".into()), None)?, ["op", "path", "cgroup"]);
        let counters = |name, help, labels: &[&str]| {
            add(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let durations = HistogramOpts::new("call_duration_seconds", "How long VFS calls took.")
            .buckets(BUCKETS.into());
        let waits = Opts::new("wait_seconds_total", "The time that VFS calls spent off the CPU.");
        let waits = add(&registry, CounterVec::new(waits, &["reason"]))?;
        Ok(Self {
            calls: counters("calls_total", "VFS calls that have ended.", &of_calls)?,
            call_bytes: counters("call_bytes_total", "Bytes that VFS calls moved.", &of_calls)?,
            durations: add(&registry, HistogramVec::new(durations, &of_calls))?,
            block_bytes: counters(
                "block_bytes_total",
                "Bytes of bios, charged to who caused them.",
                &["op", "path", "cgroup", "device", "cause"],
            )?,
            waits: WaitKind::ALL.map(|kind| waits.with_label_values(&[kind.name()])),
            oldest: add(
                &registry,
                Gauge::new(
                    "oldest_call_seconds",
                    "The age of the oldest VFS call that is running.",
                ),
            )?,
            lost: add(
                &registry,
                IntCounter::new("lost_events_total", "Events that could not be recorded."),
            )?,
            registry,
            series: FxHashMap::default(),
            cache: FxHashMap::default(),
            room: max_series,
            now_ns: 0,
            cached_ns: 0,
        })
    }

    /// What [`serve`] serves.
    pub fn registry(&self) -> Registry {
        self.registry.clone()
    }

    #[inline(never)]
    fn find(&mut self, event: &Event, owner: Option<TaskId>, context: &mut Context) -> Rc<Series> {
        let or_unknown =
            |text: Option<String>| text.filter(|it| !it.is_empty()).unwrap_or(UNKNOWN.into());
        let path = context.volume(event).map(|volume| volume.label.to_string());
        let cgroup =
            owner.and_then(|owner| context.names.task(owner)).map(|task| printable(&task.cgroup));
        let mut labels =
            vec![event.operation().name().into(), or_unknown(path), or_unknown(cgroup)];
        let is_call = event.level == Level::Vfs;
        if !is_call {
            let (device, cause) =
                (context.device(event).map(printable), event.cause().map(|it| it.name().into()));
            labels.extend([device, cause].map(or_unknown));
        }
        if !self.series.contains_key(&labels) {
            match self.room.checked_sub(if is_call { SERIES_OF_CALLS } else { 1 }) {
                Some(room) => self.room = room,
                None => labels[1..3].fill(OTHER.into()),
            }
        }
        let series = self.series.entry(labels).or_insert_with_key(|labels| {
            Rc::new(Series {
                bytes: if is_call { &self.call_bytes } else { &self.block_bytes }
                    .with_label_values(labels),
                calls: is_call.then(|| {
                    (self.calls.with_label_values(labels), self.durations.with_label_values(labels))
                }),
                used_ns: Cell::default(),
            })
        });
        series.used_ns.set(self.now_ns);
        series.clone()
    }

    /// Removes the series that have been idle for long.
    fn make_room(&mut self) {
        let is_idle = |labels: &Vec<String>, series: &mut Rc<Series>| {
            labels[1] != OTHER && series.used_ns.get() + IDLE_NS < self.now_ns
        };
        for (labels, series) in self.series.extract_if(is_idle) {
            // They are there, since nothing else removes them.
            let _ = match series.calls {
                Some(_) => (self.calls.remove_label_values(&labels))
                    .and(self.call_bytes.remove_label_values(&labels))
                    .and(self.durations.remove_label_values(&labels)),
                None => self.block_bytes.remove_label_values(&labels),
            };
            self.room += if series.calls.is_some() { SERIES_OF_CALLS } else { 1 };
        }
    }
}

fn seconds(time_ns: u64) -> f64 {
    time_ns as f64 / 1e9
}

impl Watcher for Metrics {
    #[inline]
    fn add(&mut self, event: &Event, _: bool, context: &mut Context) {
        let duration_ns = event.duration_ns();
        match event.level {
            Level::Meta if event.is_wait() => {
                return self.waits[context.wait_kind(event) as usize]
                    .inc_by(seconds(duration_ns.unwrap_or(0)));
            }
            Level::Meta if event.op == Op::Lost => {
                return self.lost.inc_by(event.get(Field::Count).unwrap_or(0));
            }
            Level::Vfs => {}
            Level::Blk if event.size() > 0 => {}
            _ => return,
        }
        let owner = context.owner(event);
        let key = (
            event.level,
            event.operation(),
            event.get(Field::File),
            owner,
            event.get(Field::Device),
            event.cause(),
        );
        let series = self.cache.get(&key).cloned().unwrap_or_else(|| {
            let series = self.find(event, owner, context);
            self.cache.entry(key).or_insert(series).clone()
        });
        series.bytes.inc_by(event.size());
        if let Some((calls, durations)) = &series.calls {
            calls.inc();
            duration_ns.into_iter().for_each(|time_ns| durations.observe(seconds(time_ns)));
        }
    }

    fn advance(&mut self, now_ns: u64, context: &mut Context) {
        self.now_ns = now_ns;
        let oldest = context.running_calls().next();
        self.oldest.set(oldest.map_or(0.0, |call| seconds(now_ns.saturating_sub(call.time_ns))));
        if now_ns >= self.cached_ns + CACHE_NS {
            (self.cache, self.cached_ns) = (FxHashMap::default(), now_ns);
            if self.room < SERIES_OF_CALLS {
                self.make_room();
            }
        }
    }

    fn release(&mut self, _: &mut Released) {
        self.cache.clear();
    }
}
