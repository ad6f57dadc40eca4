//! The flight recorder: it keeps the last seconds, and saves them when something goes wrong.
//!
//! ```text
//!          a slow call       more       none for 2 s
//! quiet ────────┬─────────────┬───┬───────────┬──────► quiet
//!               └─ 1.5 s ─► save              └─► save again, under the same name
//! ```
//!
//! | Module | Does | In |
//! |---|---|---|
//! | this | keeps the window, and decides when to save it | the recorder's thread, which never waits |
//! | [`saver`] | makes a trace of it, and says what happened | threads of their own |
//! | [`folder`] | writes that, and deletes the oldest | another process, which a hung disk can hold |

pub mod folder;
pub mod saver;

use crate::{Context, Watcher};
use iotracer_trace::{
    Event, Level,
    live::{Released, Snapshot, Window},
};
use std::mem;

/// The memory for events and the names that only they refer to.
const WINDOW_BYTES: usize = 32 << 20;
/// A trace is saved so long after its trigger. Events come up to half a second late.
const AFTER_NS: u64 = 1_500_000_000;
/// An incident is over when nothing has been slow or failed for so long.
const QUIET_NS: u64 = 2_000_000_000;
/// Its trace ends no later than this after its trigger.
const MAX_TRACED_NS: u64 = 60_000_000_000;
/// One that never lets up gets another trace after so long.
const MAX_INCIDENT_NS: u64 = 600_000_000_000;
/// The errors of calls that tell of a device or a filesystem in trouble.
const IO_ERRORS: [i32; 4] = [libc::EIO, libc::EUCLEAN, libc::EBADMSG, libc::EREMOTEIO];
/// Those of bios that do not.
const REFUSALS: [i32; 2] = [libc::EAGAIN, libc::EOPNOTSUPP];

/// Why a trace is saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The call with that id was slow.
    Slow(u64),
    /// The call or bio with that id has failed.
    Error(u64),
    /// Somebody has asked.
    Signal,
}

/// A trace to save.
pub struct Dump {
    /// What it holds.
    pub snapshot: Snapshot,
    /// Why.
    pub trigger: Trigger,
    /// When that was noticed, which names the trace.
    pub time_ns: u64,
    /// When it is to begin.
    pub from_ns: u64,
    /// It replaces the earlier trace of its incident.
    pub is_update: bool,
}

/// A trigger, and all that follow it closely.
struct Incident {
    trigger: Trigger,
    time_ns: u64,
    from_ns: u64,
    /// When something was last slow, or failed.
    last_ns: u64,
    /// What `last_ns` was when it was last saved, and when that was.
    saved: Option<[u64; 2]>,
}

/// Keeps the last seconds of events.
pub struct FlightRecorder {
    window: Window,
    slower_ns: u64,
    before_ns: u64,
    incident: Option<Incident>,
    /// When a trace has been asked for.
    asked_ns: Option<u64>,
    /// Running calls up to this id have been noticed.
    noticed: u64,
    now_ns: u64,
    dumps: Vec<Dump>,
}

impl Watcher for FlightRecorder {
    #[inline]
    fn add(&mut self, event: &Event, is_late: bool, _: &mut Context) {
        self.window.add(event, is_late);
        let errno = event.errno().map(u32::cast_signed);
        match (event.level, errno) {
            (Level::Vfs, Some(errno)) if IO_ERRORS.contains(&errno) => {
                self.note(Trigger::Error(event.id), event, event.end_ns());
            }
            (Level::Blk, Some(errno)) if !REFUSALS.contains(&errno) => {
                self.note(Trigger::Error(event.id), event, event.end_ns());
            }
            (Level::Vfs, _) if event.duration_ns() >= Some(self.slower_ns) => {
                self.note(Trigger::Slow(event.id), event, event.end_ns());
            }
            _ => {}
        }
    }

    fn advance(&mut self, now_ns: u64, context: &mut Context) {
        self.now_ns = now_ns;
        let slower_ns = self.slower_ns;
        for call in context
            .running_calls()
            .take_while(|call| now_ns.saturating_sub(call.time_ns) >= slower_ns)
        {
            if call.id > self.noticed {
                self.noticed = call.id;
                self.note(Trigger::Slow(call.id), call, now_ns);
            } else if let Some(incident) = &mut self.incident {
                // A call that never ends must not hide all later trouble.
                if call.time_ns >= incident.from_ns && now_ns < incident.time_ns + MAX_TRACED_NS {
                    incident.last_ns = now_ns;
                }
            }
        }
        self.save_what_is_due(false, context);
        let traced = self
            .incident
            .as_ref()
            .filter(|it| it.saved.is_none_or(|[_, at_ns]| at_ns < it.time_ns + MAX_TRACED_NS));
        let oldest_ns = context
            .running_calls()
            .map(|call| call.time_ns)
            .find(|&ns| now_ns < ns.saturating_add(slower_ns));
        let from_ns = oldest_ns.unwrap_or(now_ns).saturating_sub(self.before_ns + AFTER_NS);
        self.window
            .advance(traced.map_or(from_ns, |incident| incident.from_ns.min(from_ns)), now_ns);
    }

    fn release(&mut self, released: &mut Released) {
        self.window.release(mem::take(released));
    }
}

impl FlightRecorder {
    /// One that saves `before_ns` before each call that takes `slower_ns`.
    pub fn new(slower_ns: u64, before_ns: u64) -> Self {
        let (window, dumps) = (Window::new(WINDOW_BYTES), Vec::new());
        Self {
            window,
            slower_ns,
            before_ns,
            incident: None,
            asked_ns: None,
            noticed: 0,
            now_ns: 0,
            dumps,
        }
    }

    /// Has a trace saved shortly, whatever else is going on.
    pub fn ask(&mut self) {
        self.asked_ns.get_or_insert(self.now_ns);
    }

    /// Saves at once what was about to be saved.
    pub fn finish(&mut self, now_ns: u64, context: &Context) {
        self.now_ns = now_ns;
        self.save_what_is_due(true, context);
    }

    /// The traces that are to be saved now.
    pub fn take_dumps(&mut self) -> Vec<Dump> {
        mem::take(&mut self.dumps)
    }

    #[cold]
    fn note(&mut self, trigger: Trigger, event: &Event, time_ns: u64) {
        match &mut self.incident {
            Some(incident) => incident.last_ns = incident.last_ns.max(time_ns),
            // It has had its trace, and has only now ended.
            None if event.id <= self.noticed
                && event.duration_ns().is_some_and(|ns| ns > MAX_TRACED_NS) => {}
            None => {
                let from_ns = event.time_ns.saturating_sub(self.before_ns);
                self.incident =
                    Some(Incident { trigger, time_ns, from_ns, last_ns: time_ns, saved: None });
            }
        }
    }

    fn save_what_is_due(&mut self, is_ending: bool, context: &Context) {
        let now_ns = self.now_ns;
        let mut save = |trigger, time_ns, from_ns, is_update| {
            let snapshot =
                self.window.snapshot(&context.names, context.running().copied().collect(), now_ns);
            self.dumps.push(Dump { snapshot, trigger, time_ns, from_ns, is_update });
        };
        if let Some(time_ns) =
            self.asked_ns.take_if(|asked_ns| is_ending || now_ns >= *asked_ns + AFTER_NS / 2)
        {
            save(Trigger::Signal, time_ns, time_ns.saturating_sub(self.before_ns), false);
        }
        let Some(incident) = &mut self.incident else { return };
        let (limit_ns, is_quiet) =
            (incident.time_ns + MAX_TRACED_NS, now_ns >= incident.last_ns + QUIET_NS);
        let is_due = match incident.saved {
            None => is_ending || now_ns >= incident.time_ns + AFTER_NS,
            Some([last_ns, at_ns]) => {
                last_ns < incident.last_ns
                    && at_ns < limit_ns
                    && (is_ending || is_quiet || now_ns >= limit_ns)
            }
        };
        if is_due {
            save(incident.trigger, incident.time_ns, incident.from_ns, incident.saved.is_some());
            incident.saved = Some([incident.last_ns, now_ns]);
        }
        self.incident.take_if(|incident| is_quiet || now_ns >= incident.time_ns + MAX_INCIDENT_NS);
    }
}
