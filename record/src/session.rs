//! A session from attaching its hooks to its last event.

use crate::{
    audit::{self, Audit},
    backend::{self, Attached},
    layout::Place,
    limits,
    losses::{Counts, Losses},
    missing_hooks,
    plan::Plan,
    probes, processes,
    resolver::SystemResolver,
    scope::Scope,
    stacks::{Answer, Stacks},
    waits::Topology,
};
use anyhow::Result;
use iotracer_bpf::Levels;
use iotracer_capture::{Config, Entry, Rings, monotonic_ns};
use iotracer_common::abi::{
    self, Command, FileKey, Options, Record, WatchFlags, WatchKey, ring::Loss,
};
use iotracer_correlate::{Correlator, Resolver};
use iotracer_display::units::display_path;
use iotracer_trace::{DeviceCheck, Header, Sink, Trailer, live::Reference};
use rustc_hash::FxHashSet;
use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    os::unix::ffi::OsStrExt,
    thread,
    time::{Duration, SystemTime},
};

/// How often [`Recording::poll`] should be called.
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How often to do the checks that take system calls.
const SLOW_INTERVAL_NS: u64 = 200_000_000;
/// How long the I/O that is in flight at the end is waited for.
const GRACE_NS: u64 = 300_000_000;
/// After so long, an event whose end may have been lost must show that it is still running.
const STALE_NS: u64 = 5_000_000_000;
/// At the end, the stacks that are left are cut once none has been unwound for so long.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(30);

/// Hooks that are attached, and watch nothing yet.
pub struct Prepared {
    plan: Plan,
    scope: Scope,
    levels: Option<Levels>,
    rings: Rings,
    stacks: Option<Stacks>,
    /// The keys of the files that are left out.
    excluded: Vec<FileKey>,
    /// The trace's header, to which the caller adds its command and filters.
    pub header: Header,
}

/// A running recording into the sink `S`. Dropping it detaches the hooks.
pub struct Recording<S> {
    correlator: Correlator<S, SystemResolver>,
    levels: Option<Levels>,
    rings: Rings,
    start_ns: u64,
    /// When the checks that take system calls were last done.
    slow_ns: u64,
    losses: Losses,
    /// The hooks that the header names.
    hooks: Vec<String>,
    /// The audits that are running, and the results of those that have ended.
    audits: Vec<Audit>,
    checks: Vec<DeviceCheck>,
}

impl Prepared {
    /// Attaches the hooks that `plan` needs.
    pub fn new(mut plan: Plan) -> Result<Self> {
        let has_levels = plan.uring || !plan.probes.is_empty();
        let follows_processes =
            (plan.roots.is_empty() && !plan.everything) || !plan.pids.is_empty();
        plan.filter.everything = plan.everything;
        plan.filter.only_followed = follows_processes || plan.cgroup.is_some();
        plan.filter.narrowed = !plan.filter.comms.is_empty()
            || plan.cgroup.is_some()
            || !(plan.pids.is_empty() || plan.roots.is_empty());
        let config = Config {
            options: Options::RECORD
                | Options::ANY_FILE.when(plan.roots.is_empty())
                | Options::ONLY_FOLLOWED.when(follows_processes)
                | Options::FOLLOW_SPAWNED.when(plan.spawns),
            scope: if plan.metadata { abi::Scope::Metadata } else { abi::Scope::Record },
            geometry: limits::choose_rings(&plan, 1 + u64::from(has_levels))?,
        };
        let running = follows_processes.then_some(&plan.pids[..]);
        let stacks = plan.stacks.then(|| Stacks::start(running)).transpose()?;
        let options = config.options
            | Options::METADATA.when(plan.metadata)
            | Options::WAITS.when(plan.waits)
            | Options::STACKS.when(plan.stacks)
            | Options::EVERYTHING.when(plan.everything)
            | Options::ONLY_CGROUP.when(plan.cgroup.is_some())
            | Options::DROP_QUICK.when(plan.min_duration_ns.is_some());
        let Attached { backend, hooks, mut rings } =
            backend::attach(plan.backend, &Config { options, ..config })?;
        hooks.command(Command::SetRecorder)?;
        for command in
            [plan.cgroup.map(Command::SetCgroup), plan.min_duration_ns.map(Command::SetMinDuration)]
                .into_iter()
                .flatten()
        {
            hooks.command(command)?;
        }
        let mut scope = Scope::new(hooks, &plan)?;
        let mut names = scope.hooks.names();
        for point in missing_hooks::find(config.scope, &names) {
            let caveat = missing_hooks::caveat(point);
            if missing_hooks::is_left_to_filesystems(point) {
                scope.coverage.if_unlisted.push(caveat);
            } else {
                scope.caveats.add(caveat);
            }
        }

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
        // Loading eBPF programs leaves some 30 MiB free in the middle of the heap.
        #[cfg(target_env = "gnu")]
        // SAFETY: It gives only free pages back to the kernel.
        unsafe {
            libc::malloc_trim(0);
        }
        Ok(Self { plan, scope, levels, rings, stacks, excluded: Vec::new(), header })
    }

    /// Leaves a file out, wherever it is.
    pub fn exclude(&mut self, file: &File) -> Result<()> {
        self.excluded.push(self.scope.exclude(file)?);
        Ok(())
    }

    /// Starts watching, into the sink that `sink` makes from the final header. Everything
    /// that begins after this returns is seen.
    pub fn start<S: Sink>(self, sink: impl FnOnce(&Header) -> Result<S>) -> Result<Recording<S>> {
        let Self { plan, mut scope, levels, mut rings, stacks, excluded, mut header } = self;
        // With only some processes, the others' direct I/O is rightly missing.
        let mut audits =
            if plan.filter.only_followed { Vec::new() } else { audit::of_scope(&scope) };
        let start_ns = rings.consume(|_, _| {})?;
        header.wall_clock_ns =
            SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64 - (monotonic_ns() - start_ns);
        let devices = scope.watch()?;
        audits.iter_mut().for_each(Audit::begin);
        processes::follow_all(&plan.pids, |pid| {
            let key = WatchKey::process(pid);
            levels.iter().try_for_each(|levels| {
                levels.command(Command::SetFlags(key, WatchFlags::WATCHED)).map(drop)
            })?;
            scope.hooks.add_watch_flags(key, WatchFlags::WATCHED)
        })?;
        let watched = scope.block_devices();
        let resolver = SystemResolver::new(scope, plan.probes, stacks);
        let mut correlator = Correlator::new(sink(&header)?, resolver, plan.filter, start_ns);
        if plan.waits {
            correlator.record_waits();
            watched.iter().for_each(|device| correlator.resolver.watch_neighbours(device.0));
        }
        for device in devices {
            correlator.add_device(device.keys, device.number, device.path.as_os_str().as_bytes());
        }
        excluded.into_iter().for_each(|file| correlator.exclude(file));
        audits.iter().for_each(|audit| correlator.count_traffic(audit.device.0));
        let mut recording = Recording {
            correlator,
            levels,
            rings,
            start_ns,
            slow_ns: start_ns,
            losses: Losses::new(0),
            hooks: header.hooks,
            audits,
            checks: Vec::new(),
        };
        recording.losses = Losses::new(recording.skipped()?);
        Ok(recording)
    }
}

impl<S: Sink> Recording<S> {
    /// Drains the rings into the sink. About five times a second, it also does the checks that take
    /// system calls, and then returns the time since the start.
    pub fn poll(&mut self) -> Result<Option<Duration>> {
        self.poll_with(None::<fn(&mut S, _)>)
    }

    /// Likewise. If the mounts have changed, `moved` first gets the new [`Recording::places`].
    pub fn poll_with(
        &mut self,
        moved: Option<impl FnOnce(&mut S, Vec<Place>)>,
    ) -> Result<Option<Duration>> {
        if self.correlator.resolver.scope.catch_up()? {
            if let Some(moved) = moved {
                let places = self.places();
                moved(self.sink(), places);
            }
            self.correlator.resolver.topology = Topology::default();
            let layout = self.correlator.resolver.scope.layout();
            let is_gone =
                |audit: &mut Audit| audit.filesystem.is_some_and(|at| !layout.is_mounted(at));
            let unmounted = self.audits.extract_if(.., is_gone).collect();
            self.end_audits(unmounted)?;
        }
        let now_ns = self.drain()?;
        let is_slow_due = now_ns >= self.slow_ns + SLOW_INTERVAL_NS;
        self.count_losses(now_ns, is_slow_due)?;
        if is_slow_due {
            self.slow_ns = now_ns;
            self.abandon_stale(now_ns.saturating_sub(STALE_NS));
            self.correlator.resolver.refresh();
            self.correlator.resolver.scope.hooks.catch_up()?;
        }
        self.correlator.advance(now_ns);
        Ok(is_slow_due.then(|| Duration::from_nanos(now_ns - self.start_ns)))
    }

    /// Abandons the events from before `before_ns` that seem to have ended unseen.
    fn abandon_stale(&mut self, before_ns: u64) {
        if let end_lost_ns @ 1.. = self.losses.end_lost_ns() {
            self.correlator.abandon_stale(before_ns.min(end_lost_ns));
        }
    }

    /// Drains the rings, and compares the traffic with the devices' counters. Returns the time.
    fn end_audits(&mut self, audits: Vec<Audit>) -> Result<u64> {
        let before: Vec<_> = audits.iter().map(|audit| audit.counters()).collect();
        let now_ns = self.drain()?;
        for (audit, before) in audits.iter().zip(before) {
            let (traffic, end) =
                (self.correlator.take_traffic(audit.device.0), before.zip(audit.counters()));
            self.checks.extend(end.and_then(|end| audit.finish(end.into(), traffic)));
        }
        Ok(now_ns)
    }

    #[inline(never)]
    fn drain(&mut self) -> Result<u64> {
        if self.correlator.resolver.stacks.is_some() {
            return self.drain_with_stacks();
        }
        self.rings.consume(
            #[inline(always)]
            |time_ns, record| self.correlator.push(time_ns, record),
        )
    }

    #[inline(never)]
    fn drain_with_stacks(&mut self) -> Result<u64> {
        let correlator = &mut self.correlator;
        let now_ns = self.rings.consume_with_stacks(|time_ns, entry| {
            match (entry, &mut correlator.resolver.stacks) {
                (Entry::Record(Record::UserRegisters(registers)), Some(stacks)) => {
                    stacks.begin_sample(time_ns, registers);
                }
                (Entry::StackChunk { thread, address, words }, Some(stacks)) => {
                    stacks.add_chunk(thread, address, words);
                }
                (Entry::Record(record), _) => correlator.push(time_ns, record),
                (Entry::StackChunk { .. }, None) => {}
            }
        })?;
        correlator.resolver.stacks.iter_mut().for_each(|stacks| stacks.submit(now_ns));
        self.take_stacks(Duration::ZERO);
        Ok(now_ns)
    }

    /// Gives calls their stacks, until none has come for so long.
    fn take_stacks(&mut self, timeout: Duration) {
        while let Some(stacks) = &mut self.correlator.resolver.stacks
            && let Some(Answer { id, stack, source }) = stacks.next_answer(timeout)
        {
            self.correlator.set_stack(id, stack.as_bytes(), source.as_deref().map(str::as_bytes));
        }
    }

    /// The roots, and the filesystems that are in scope now.
    pub fn places(&self) -> Vec<Place> {
        self.correlator.resolver.scope.places()
    }

    /// The definitions that later events may still refer to.
    pub fn definitions_in_use(&mut self) -> FxHashSet<Reference> {
        let mut in_use = FxHashSet::default();
        self.correlator.visit_definitions(|reference| _ = in_use.insert(reference));
        in_use
    }

    /// The time on the trace's clock.
    pub fn now_ns(&self) -> u64 {
        monotonic_ns() - self.start_ns
    }

    /// Keeps a caveat for the trace.
    pub fn add_caveat(&mut self, caveat: String) {
        self.correlator.resolver.scope.caveats.add(caveat);
    }

    /// The caveats that have arisen since the start, or since the last time.
    pub fn take_caveats(&mut self) -> Vec<String> {
        self.correlator.resolver.scope.caveats.take_new()
    }

    /// Adds a caveat if the command that had that process id has left processes running.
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

    /// Writes the new losses to the trace. Only `thoroughly` makes system calls.
    fn count_losses(&mut self, now_ns: u64, thoroughly: bool) -> Result<()> {
        let mut counts = Counts {
            buffer_full: self.rings.lost(Loss::Buffer),
            end_lost: self.rings.lost(Loss::Ending),
            table_full: self.rings.lost(Loss::Table) + self.correlator.evicted(),
            skipped: if thoroughly { self.skipped()? } else { self.losses.skipped() },
            ..Counts::default()
        };
        self.losses.check_ends(counts, now_ns);
        if thoroughly {
            self.correlator.count_hidden_calls(self.losses.end_lost_ns());
        }
        counts.unpaired = self.correlator.unpaired();
        counts.unhooked = self.correlator.resolver.scope.coverage.missed;
        self.losses
            .update(counts, |cause, count| self.correlator.record_loss(now_ns, cause, count));
        Ok(())
    }

    /// The events written so far, and those lost.
    pub fn counts(&self) -> (u64, u64) {
        self.correlator.counts()
    }

    /// Why events have been lost.
    pub fn causes(&self) -> Vec<&str> {
        self.losses.causes()
    }

    /// Where the events go.
    pub fn sink(&mut self) -> &mut S {
        self.correlator.sink()
    }

    /// Stops taking new events, waits a moment for those in flight, and flushes all to the sink.
    /// Returns what ends the trace: its trailer, and the comparisons with the devices' counters.
    pub fn finish(&mut self) -> Result<(Trailer, Vec<DeviceCheck>)> {
        self.poll()?;
        let audits = std::mem::take(&mut self.audits);
        let end_ns = self.end_audits(audits)?;
        self.count_losses(end_ns, true)?;
        let mut now_ns = end_ns;
        while self.correlator.close() && monotonic_ns() < end_ns + GRACE_NS {
            thread::sleep(POLL_INTERVAL);
            now_ns = self.drain()?;
            self.correlator.advance(now_ns);
        }
        if self.correlator.close() {
            // The end of what is left may have been lost during the wait.
            self.count_losses(end_ns, true)?;
            self.abandon_stale(end_ns + 1);
            self.count_losses(end_ns, false)?;
        }
        let (gaps, hard_linked) =
            (self.correlator.finish(now_ns), self.correlator.hard_link_devices());
        let scope = &mut self.correlator.resolver.scope;
        gaps.into_iter().for_each(|gap| scope.caveats.add(gap));
        scope.finish([self.start_ns, end_ns], &hard_linked);
        let hooks =
            scope.hooks.names().into_iter().filter(|name| !self.hooks.contains(name)).collect();
        if self.correlator.resolver.stacks.is_some() {
            self.correlator.resolver.scope.hooks.detach()?;
            self.take_stacks(UNWIND_TIMEOUT);
        }
        self.correlator.flush();
        let trailer =
            Trailer { duration_ns: end_ns - self.start_ns, hooks, warnings: self.take_caveats() };
        Ok((trailer, std::mem::take(&mut self.checks)))
    }
}
