//! A recording: the hooks, the correlator, and the losses between them.

pub mod activity;
mod audit;
mod backend;
pub mod blind_spots;
mod caveats;
mod coverage;
mod devices;
mod layout;
mod limits;
mod machine;
mod mounts;
mod naming;
pub mod probes;
pub mod processes;
mod roots;
mod scope;
pub mod self_test;
mod signals;
pub mod spool;
mod stuck;
mod swap;

use anyhow::Result;
use audit::Audit;
use backend::Attached;
pub use backend::{BackendChoice, MODULE_ROOT};
use iotracer_bpf::Levels;
use iotracer_capture::{Config, Rings, monotonic_ns};
use iotracer_common::abi::{
    self, Command, DevT, FileKey, Options, WatchFlags, WatchKey, ring::Loss,
};
use iotracer_correlate::Correlator;
pub use iotracer_correlate::Filter;
use iotracer_display::units::display_path;
use iotracer_trace::{DeviceCheck, Header, Sink, Trailer};
use machine::Machine;
use probes::Probe;
pub use roots::check_links;
use roots::check_root;
use scope::Scope;
pub use signals::Signals;
use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    thread,
    time::{Duration, SystemTime},
};

/// How often the rings should be read.
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How often the things are looked at that take system calls to look at.
const SLOW_INTERVAL_NS: u64 = 200_000_000;
/// How long the I/O that is in flight at the end is waited for.
const GRACE_NS: u64 = 300_000_000;
/// After so long, an event whose end may have been lost must show that it is still running.
const DOUBT_NS: u64 = 5_000_000_000;

/// Why events are lost, as `docs/recording.md` lists it.
const CAUSES: [&str; 6] =
    ["buffer-full", "end-lost", "table-full", "skipped", "unpaired", "unhooked"];

const SKIPPED: usize = 3;

/// What to record.
#[derive(Default)]
pub struct Plan {
    pub backend: BackendChoice,
    /// What [`check_roots`] gave. If there is none, the files that followed processes use.
    pub roots: Vec<PathBuf>,
    pub pids: Vec<u32>,
    /// The processes that this one starts are followed.
    pub spawns: bool,
    pub filter: Filter,
    pub metadata: bool,
    pub uring: bool,
    pub probes: Vec<Probe>,
    pub buffer: Option<u64>,
}

/// Hooks that are attached, and watch nothing yet.
pub struct Prepared {
    plan: Plan,
    scope: Scope,
    levels: Option<Levels>,
    rings: Rings,
    /// The key of the file that is left out, or 0.
    excluded: u64,
    /// All but what only the caller knows.
    pub header: Header,
}

pub struct Recording<S> {
    correlator: Correlator<S, Machine>,
    levels: Option<Levels>,
    rings: Rings,
    start_ns: u64,
    slow_ns: u64,
    /// How many have been recorded of each of [`CAUSES`].
    lost: [u64; CAUSES.len()],
    /// The hooks that were skipped before the start, which `lost` includes.
    skipped_before: u64,
    /// When the end of an event may last have been lost.
    end_lost_ns: u64,
    hooks: Vec<String>,
    /// Each with the device number of its filesystem, if it is not recorded as a device.
    audits: Vec<(Audit, Option<u32>)>,
    checks: Vec<DeviceCheck>,
}

/// What [`check_root`] gives for each of `paths`. Whatever a recording of them begins by looking up,
/// and the `other_lookups`, will not hang afterwards. It must be called before signals are blocked.
pub fn check_roots(paths: &[PathBuf], other_lookups: impl FnOnce()) -> Result<Vec<PathBuf>> {
    limits::check_paths(paths.len())?;
    let check = || paths.iter().map(|path| check_root(path)).collect::<Result<Vec<_>>>();
    roots::rehearse(|| {
        other_lookups();
        let _ = check().and_then(|roots| scope::look_into(&roots, &[]));
    })?;
    check()
}

impl Prepared {
    pub fn new(mut plan: Plan) -> Result<Self> {
        let has_levels = plan.uring || !plan.probes.is_empty();
        plan.filter.only_followed = plan.roots.is_empty() || !plan.pids.is_empty();
        plan.filter.narrowed =
            !plan.filter.comms.is_empty() || !(plan.pids.is_empty() || plan.roots.is_empty());
        let config = Config {
            options: Options::RECORD
                | Options::ANY_FILE.when(plan.roots.is_empty())
                | Options::ONLY_FOLLOWED.when(plan.filter.only_followed)
                | Options::FOLLOW_SPAWNED.when(plan.spawns),
            scope: if plan.metadata { abi::Scope::Metadata } else { abi::Scope::Record },
            geometry: limits::choose_rings(plan.buffer, 1 + u64::from(has_levels))?,
        };
        let Attached { backend, hooks, mut rings } = backend::attach(plan.backend, &config)?;
        hooks.command(Command::SetRecorder)?;
        let mut scope = Scope::new(hooks, plan.roots.clone(), &plan.pids)?;
        let mut names = scope.hooks.names();

        let mut levels = None;
        if has_levels {
            let (mut upper, more) = Levels::attach(&config)?;
            rings.join(more);
            upper.command(Command::SetRecorder)?;
            if plan.uring {
                upper.hook_uring()?;
            }
            for caveat in probes::attach(&mut upper, &plan.probes)? {
                scope.caveats.add(caveat);
            }
            names.extend(
                upper.names().into_iter().chain(plan.probes.iter().map(|p| p.name.clone())),
            );
            levels = Some(upper);
        }

        let system = nix::sys::utsname::uname()?;
        let header = Header {
            recording: format!("{:016x}", RandomState::new().hash_one(SystemTime::now())),
            host: system.nodename().to_string_lossy().into_owned(),
            kernel: system.release().to_string_lossy().into_owned(),
            backend: backend.into(),
            hooks: names,
            paths: plan.roots.iter().map(|root| display_path(root)).collect(),
            sample: plan.filter.sample,
            warnings: scope.caveats.take_new(),
            ..Header::default()
        };
        Ok(Self { plan, scope, levels, rings, excluded: 0, header })
    }

    /// Leaves a file out, wherever it is.
    pub fn exclude(&mut self, file: &File) -> Result<()> {
        self.excluded = self.scope.exclude(file)?;
        Ok(())
    }

    /// Starts watching. Everything that begins after this returns is seen.
    pub fn start<S: Sink>(self, sink: impl FnOnce(&Header) -> Result<S>) -> Result<Recording<S>> {
        let Self { plan, mut scope, levels, mut rings, excluded, mut header } = self;
        // With only some processes, the others' direct I/O is rightly missing.
        let mut audits =
            if plan.filter.only_followed { Vec::new() } else { audit::of_scope(&scope) };
        let start_ns = rings.drain(|_, _| {})?;
        header.wall_clock_ns =
            SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64 - (monotonic_ns() - start_ns);
        let devices = scope.watch()?;
        audits.iter_mut().for_each(|(audit, _)| audit.begin());
        processes::follow_all(&plan.pids, |pid| {
            let key = WatchKey::process(pid);
            levels.iter().try_for_each(|levels| {
                levels.command(Command::SetFlags(key, WatchFlags::WATCHED)).map(drop)
            })?;
            scope.hooks.add_watch_flags(key, WatchFlags::WATCHED)
        })?;
        let mut correlator = Correlator::new(
            sink(&header)?,
            Machine::new(scope, plan.probes),
            plan.filter,
            start_ns,
        );
        for device in devices {
            correlator.add_device(
                device.keys,
                DevT(device.number),
                device.path.as_os_str().as_bytes(),
            );
        }
        correlator.exclude(FileKey(excluded));
        audits.iter().for_each(|(audit, _)| correlator.count_traffic(DevT(audit.device.0)));
        let (lost, hooks) = ([0; CAUSES.len()], header.hooks);
        let mut recording = Recording {
            correlator,
            levels,
            rings,
            start_ns,
            slow_ns: start_ns,
            lost,
            skipped_before: 0,
            end_lost_ns: 0,
            hooks,
            audits,
            checks: Vec::new(),
        };
        recording.skipped_before = recording.skipped()?;
        recording.lost[SKIPPED] = recording.skipped_before;
        Ok(recording)
    }
}

impl<S: Sink> Recording<S> {
    /// Passes on what has happened. Returns the time since the start, every so often.
    pub fn poll(&mut self) -> Result<Option<Duration>> {
        if self.correlator.resolver.scope.catch_up()? {
            let layout = self.correlator.resolver.scope.layout();
            let is_gone =
                |audit: &mut (_, Option<u32>)| audit.1.is_some_and(|at| !layout.is_mounted(at));
            let unmounted = self.audits.extract_if(.., is_gone).collect();
            self.end_audits(unmounted)?;
        }
        let now_ns = self.drain()?;
        let is_slow_due = now_ns >= self.slow_ns + SLOW_INTERVAL_NS;
        self.count_losses(now_ns, is_slow_due)?;
        if is_slow_due {
            self.slow_ns = now_ns;
            self.give_up_ended(now_ns.saturating_sub(DOUBT_NS));
            self.correlator.resolver.refresh();
            self.correlator.resolver.scope.hooks.catch_up()?;
        }
        self.correlator.advance(now_ns);
        Ok(is_slow_due.then(|| Duration::from_nanos(now_ns - self.start_ns)))
    }

    /// Gives up on the events from before `before_ns` that seem to have ended unseen.
    fn give_up_ended(&mut self, before_ns: u64) {
        if self.end_lost_ns != 0 {
            self.correlator.abandon_stale(before_ns.min(self.end_lost_ns));
        }
    }

    /// Takes in all records so far, and compares them with the devices' counters. Returns the time.
    fn end_audits(&mut self, audits: Vec<(Audit, Option<u32>)>) -> Result<u64> {
        let before: Vec<_> = audits.iter().map(|(audit, _)| audit.device.counters()).collect();
        let now_ns = self.drain()?;
        for ((audit, _), before) in audits.iter().zip(before) {
            let (traffic, end) = (
                self.correlator.take_traffic(DevT(audit.device.0)),
                before.zip(audit.device.counters()),
            );
            self.checks.extend(end.and_then(|end| audit.finish(end.into(), traffic)));
        }
        Ok(now_ns)
    }

    #[inline(never)]
    fn drain(&mut self) -> Result<u64> {
        self.rings.drain(
            #[inline(always)]
            |time_ns, record| self.correlator.push(time_ns, record),
        )
    }

    /// Keeps a caveat for the trace.
    pub fn add_caveat(&mut self, caveat: String) {
        self.correlator.resolver.scope.caveats.add(caveat);
    }

    /// The caveats that have arisen since the start, or since the last time.
    pub fn take_caveats(&mut self) -> Vec<String> {
        self.correlator.resolver.scope.caveats.take_new()
    }

    /// The command, whose process had that id, has ended.
    pub fn check_survivors(&mut self, command: u32) {
        let hooks = &self.correlator.resolver.scope.hooks;
        let flags = |pid| hooks.watch_flags(WatchKey::process(pid));
        let caveat = processes::check_survivors(command, |pid| {
            flags(pid).is_ok_and(|flags| !flags.is_empty())
        });
        caveat.into_iter().for_each(|caveat| self.add_caveat(caveat));
    }

    fn skipped(&self) -> Result<u64> {
        Ok(self.correlator.resolver.scope.hooks.skipped()?
            + self.levels.as_ref().map_or(Ok(0), Levels::skipped)?)
    }

    fn count_losses(&mut self, now_ns: u64, thoroughly: bool) -> Result<()> {
        let [buffer, ending, table] =
            [Loss::Buffer, Loss::Ending, Loss::Table].map(|l| self.rings.lost(l));
        let table = table + self.correlator.evicted();
        let skipped = if thoroughly { self.skipped()? } else { self.lost[SKIPPED] };
        if [ending, table, skipped] != self.lost[1..=SKIPPED] {
            self.end_lost_ns = now_ns;
        }
        if thoroughly {
            self.correlator.count_hidden_calls(self.end_lost_ns);
        }
        let counts = [
            buffer,
            ending,
            table,
            skipped,
            self.correlator.unpaired(),
            self.correlator.resolver.scope.coverage.missed,
        ];
        for ((cause, count), recorded) in CAUSES.iter().zip(counts).zip(&mut self.lost) {
            if count > *recorded {
                self.correlator.record_loss(
                    now_ns,
                    cause,
                    count - std::mem::replace(recorded, count),
                );
            }
        }
        Ok(())
    }

    /// The events written so far, and those lost.
    pub fn counts(&self) -> (u64, u64) {
        self.correlator.counts()
    }

    /// Why events have been lost.
    pub fn causes(&self) -> Vec<&str> {
        let counts = self
            .lost
            .iter()
            .enumerate()
            .map(|(at, &lost)| lost - if at == SKIPPED { self.skipped_before } else { 0 });
        CAUSES.into_iter().zip(counts).filter(|cause| cause.1 > 0).map(|cause| cause.0).collect()
    }

    pub fn sink(&mut self) -> &mut S {
        self.correlator.sink()
    }

    /// Takes in what has begun, waits a moment for it to end, and passes everything on.
    pub fn finish(&mut self) -> Result<(Trailer, Vec<DeviceCheck>)> {
        self.poll()?;
        let audits = std::mem::take(&mut self.audits);
        let end_ns = self.end_audits(audits)?;
        self.count_losses(end_ns, true)?;
        while self.correlator.close() && monotonic_ns() < end_ns + GRACE_NS {
            thread::sleep(POLL_INTERVAL);
            let now_ns = self.drain()?;
            self.correlator.advance(now_ns);
        }
        if self.correlator.close() {
            // The end of what is left may have been lost during the wait.
            self.count_losses(end_ns, true)?;
            self.give_up_ended(end_ns + 1);
            self.count_losses(end_ns, false)?;
        }
        let (gaps, other_names) = (self.correlator.finish(), self.correlator.hard_link_devices());
        let other_names: Vec<_> = other_names.iter().map(|device| device.0).collect();
        let scope = &mut self.correlator.resolver.scope;
        gaps.into_iter().for_each(|gap| scope.caveats.add(gap));
        scope.finish([self.start_ns, end_ns], &other_names);
        let hooks =
            scope.hooks.names().into_iter().filter(|name| !self.hooks.contains(name)).collect();
        let trailer =
            Trailer { duration_ns: end_ns - self.start_ns, hooks, warnings: self.take_caveats() };
        Ok((trailer, std::mem::take(&mut self.checks)))
    }
}
