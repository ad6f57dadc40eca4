//! A line for each call as it ends, and for one that goes on and on.

use crate::{Context, Watcher};
use iotracer_display::units::{bytes, count, duration, percent, printable};
use iotracer_export::rows::Row;
use iotracer_trace::{
    Event, Level, Names, Op, View, WaitKind,
    live::{Reference, Renumbering},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    collections::BTreeMap,
    io::Write,
    time::{Duration, SystemTime},
};

/// A call is printed without having ended once it is so old.
const MIN_PENDING_NS: u64 = 1_000_000_000;
/// All waits of a call have come so long after its end.
const WAITS_DUE_NS: u64 = 600_000_000;
/// The names of the calls that have been printed are dropped when they are so many.
const MAX_NAMES: usize = 1 << 12;

/// The titles of the columns.
pub const HEADER: &str = "TIME (UTC)   PROCESS                  OP                   SIZE    LATENCY  WAIT             PATH\n";

/// Which calls are printed, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Those that take at least so long. With `errors`, a call may be either.
    pub slower_ns: Option<u64>,
    /// Those that fail.
    pub errors: bool,
    /// As lines of `export --format jsonl`.
    pub json: bool,
    /// The time since 1970 at the recording's time 0.
    pub wall_clock_ns: u64,
}

type Waited = [u64; WaitKind::ALL.len()];

/// Turns calls into lines.
#[derive(Default)]
pub struct Snoop {
    options: Options,
    /// By id: the calls that have ended, and whose waits have not all come.
    ended: BTreeMap<u64, Event>,
    /// By the id of such a call, or of one that is running: its waits so far.
    waited: FxHashMap<u64, Waited>,
    /// The running calls that have been printed.
    announced: FxHashSet<u64>,
    names: (Names, Renumbering),
    /// The lines that have not been taken.
    pub output: Vec<u8>,
}

impl Watcher for Snoop {
    fn add(&mut self, event: &Event, _: bool, context: &mut Context) {
        let call = match event.parent().filter(|_| event.is_wait()) {
            Some(call) if self.ended.contains_key(&call) || context.is_running(call) => {
                let kind = context.wait_kind(event) as usize;
                self.waited.entry(call).or_default()[kind] += event.duration_ns().unwrap_or(0);
                call
            }
            _ if event.op == Op::Lost => return self.print(event, Waited::default(), context),
            _ if event.level == Level::Vfs && self.wants(event) => {
                self.ended.entry(event.id).or_insert(*event).id
            }
            _ => return,
        };
        let waited_ns: u64 = self.waited.get(&call).into_iter().flatten().sum();
        let is_whole = |call: &Event| {
            call.cpu_ns().is_none_or(|ns| Some(ns + waited_ns) >= call.duration_ns())
        };
        if self.ended.get(&call).is_some_and(is_whole) {
            self.print_ended(call, context);
        }
    }

    fn advance(&mut self, now_ns: u64, context: &mut Context) {
        let overdue = self.ended.values().filter(|call| call.end_ns() + WAITS_DUE_NS < now_ns);
        for call in overdue.map(|call| call.id).collect::<Vec<_>>() {
            self.print_ended(call, context);
        }
        self.waited.retain(|call, _| self.ended.contains_key(call) || context.is_running(*call));
        self.announced.retain(|&call| context.is_running(call));
        if self.options.errors && self.options.slower_ns.is_none() {
            return;
        }
        let (min_ns, waits) =
            (MIN_PENDING_NS.max(self.options.slower_ns.unwrap_or(0)), context.running_waits());
        for call in
            context.running_calls().take_while(|call| now_ns.saturating_sub(call.time_ns) >= min_ns)
        {
            if self.announced.insert(call.id) {
                let (mut pending, mut waited) =
                    (*call, self.waited.get(&call.id).copied().unwrap_or_default());
                pending.set_pending(now_ns - call.time_ns);
                if let Some(wait) = waits.get(&call.id) {
                    waited[context.wait_kind(wait) as usize] += now_ns.saturating_sub(wait.time_ns);
                }
                self.print(&pending, waited, context);
            }
        }
    }

    fn hold(&self, in_use: &mut FxHashSet<Reference>) {
        in_use.extend(self.ended.values().flat_map(Event::references));
    }
}

impl Snoop {
    /// One that has printed nothing.
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// Prints the calls whose waits will now not come.
    pub fn finish(&mut self, context: &Context) {
        while let Some(&call) = self.ended.keys().next() {
            self.print_ended(call, context);
        }
    }

    fn wants(&self, call: &Event) -> bool {
        let Options { slower_ns, errors, .. } = self.options;
        (slower_ns.is_none() && !errors)
            || (errors && call.has_failed())
            || slower_ns.is_some_and(|min_ns| call.duration_ns() >= Some(min_ns))
    }

    fn print_ended(&mut self, id: u64, context: &Context) {
        let waited = self.waited.remove(&id).unwrap_or_default();
        self.ended.remove(&id).iter().for_each(|call| self.print(call, waited, context));
    }

    fn print(&mut self, event: &Event, waited: Waited, context: &Context) {
        if self.names.1.defined() > MAX_NAMES {
            self.names = Default::default();
        }
        let (names, renumbering) = &mut self.names;
        let event =
            renumbering.apply(event, &context.names, |definition| _ = names.define(definition));
        // Writing to memory does not fail.
        let _ = match self.options.json {
            true => Row::new(&event, names).write_json(&mut self.output),
            false => writeln!(
                self.output,
                "{}",
                line(View::new(&event, names), waited, self.options.wall_clock_ns)
            ),
        };
    }
}

fn line(event: View<'_>, waited: Waited, wall_clock_ns: u64) -> String {
    let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(wall_clock_ns + event.time_ns);
    let time = &humantime::format_rfc3339_millis(start).to_string()[11..23];
    if let Some(loss) = event.as_loss() {
        let cause = printable(loss.cause().unwrap_or_default());
        return format!("{time} up to {} events were lost ({cause})", count(loss.count()));
    }
    let process = event
        .task()
        .map_or(String::new(), |task| format!("{} {}", printable(&task.comm), task.pid));
    let size = if event.size() > 0 { bytes(event.size()) } else { "-".into() };
    let pending = event.pending_ns().map(|ns| format!(">{}", duration(ns)));
    let latency = pending.or(event.duration_ns().map(duration)).unwrap_or("-".into());
    let longest =
        WaitKind::ALL.into_iter().zip(waited).max_by_key(|wait| wait.1).filter(|wait| wait.1 > 0);
    let elapsed_ns = event.end_ns() - event.time_ns;
    let wait = longest
        .map_or("-".into(), |(kind, ns)| format!("{} {}", kind.name(), percent(ns, elapsed_ns)));
    let mut path = event.file().map_or(String::new(), |file| printable(&file.path));
    path.extend(
        event
            .as_call()
            .and_then(|call| call.new_file())
            .map(|it| format!(" -> {}", printable(&it.path))),
    );
    path.extend(
        event
            .errno()
            .map(|errno| format!(" = {:?}", nix::errno::Errno::from_raw(errno.cast_signed()))),
    );
    let op = printable(event.op_name());
    format!("{time} {process:<24} {op:<15} {size:>9} {latency:>10}  {wait:<16} {path}")
}
