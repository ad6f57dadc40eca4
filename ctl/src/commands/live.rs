//! What `top`, `snoop` and `monitor` share: their subject, and a recording that need not end.

use super::arguments;
use anyhow::Result;
use clap::Args;
use iotracer_display::{units::display_path, warn_all};
use iotracer_live::{Live, Volume, Watcher};
use iotracer_record::{
    BackendChoice, Place, Plan, Prepared, Recording, Signals, cgroup_id, check_roots, own_outputs,
};
use iotracer_trace::{Definition, Event, Header, Sink, input::device_caveat};
use std::{
    any::Any,
    io::{self, Write},
    marker::PhantomData,
    path::PathBuf,
    time::{Duration, Instant},
};

#[derive(Debug, Args)]
pub(crate) struct Subject {
    /// The files, directories and block devices to watch [default: the whole machine]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Only this cgroup and those below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,

    /// Stop after so long: seconds, or such as 500ms
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    duration: Option<Duration>,

    /// The size of the kernel's buffers, such as 64M
    #[arg(long, value_name = "SIZE", value_parser = arguments::size)]
    buffer: Option<u64>,
}

/// A recording into a [`Watcher`].
pub(super) struct Session<'a, W> {
    pub recording: Recording<AnyLive>,
    /// With the caveats so far.
    pub header: Header,
    subject: &'a Subject,
    start: Instant,
    watcher: PhantomData<W>,
}

/// A [`Live`] of any kind. The correlator is large, and is compiled anew for each type of sink.
pub(super) struct AnyLive(Box<dyn AnySink>);

trait AnySink: Sink + Any {}

impl<S: Sink + Any> AnySink for S {}

impl AnyLive {
    fn get<W: 'static>(&mut self) -> &mut Live<W> {
        let sink: &mut dyn Any = &mut *self.0;
        sink.downcast_mut().expect("a session knows its kind of watcher")
    }
}

impl Sink for AnyLive {
    fn define(&mut self, definition: Definition) {
        self.0.define(definition);
    }

    fn event(&mut self, event: &Event, unfinished: bool) {
        self.0.event(event, unfinished);
    }

    fn amend(&mut self, event: &Event) {
        self.0.amend(event);
    }
}

impl Subject {
    /// Checks the arguments. It must be called before any thread is started.
    pub(super) fn plan(&self, backend: BackendChoice) -> Result<Plan> {
        iotracer_bpf::requirements::privileges()?;
        Ok(Plan {
            backend,
            cgroup: self.cgroup.as_deref().map(cgroup_id).transpose()?,
            roots: check_roots(&self.paths, || {})?,
            everything: self.paths.is_empty(),
            waits: true,
            buffer: self.buffer,
            ..Plan::default()
        })
    }

    /// Attaches the hooks, and says so. Signals must have been blocked.
    pub(super) fn start<W: Watcher + 'static>(
        &self,
        (plan, _): (Plan, &Signals),
        make: impl FnOnce(&Header) -> Result<Live<W>>,
    ) -> Result<Session<'_, W>> {
        let mut prepared = Prepared::new(plan)?;
        prepared
            .header
            .filters
            .extend(self.cgroup.iter().map(|it| format!("--cgroup {}", display_path(it))));
        own_outputs().iter().try_for_each(|file| prepared.exclude(file))?;
        warn_all(&prepared.header.warnings);
        let mut header = Header::default();
        let mut recording = prepared.start(|own| {
            header.clone_from(own);
            Ok(AnyLive(Box::new(make(own)?)))
        })?;
        let volumes = self.volumes(recording.places());
        recording.sink().get::<W>().context.set_volumes(volumes);
        let what = arguments::describe_subject(&self.paths, self.cgroup.as_deref());
        let _ = writeln!(io::stderr(), "Recording {what} ({} backend)", header.backend);
        Ok(Session {
            recording,
            header,
            subject: self,
            start: Instant::now(),
            watcher: PhantomData,
        })
    }

    fn volumes(&self, places: Vec<Place>) -> Vec<Volume> {
        let volume = |Place { path, root, devices }| Volume {
            label: display_path(root.map_or(&path, |index| &self.paths[index])).into(),
            path,
            devices: devices.into_iter().map(Into::into).collect(),
        };
        places.into_iter().map(volume).collect()
    }
}

impl<W: Watcher + 'static> Session<'_, W> {
    pub(super) fn live(&mut self) -> &mut Live<W> {
        self.recording.sink().get()
    }

    /// The time since the hooks went live.
    pub(super) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Whether `--duration` is up.
    pub(super) fn is_over(&self) -> bool {
        self.subject.duration.is_some_and(|limit| self.elapsed() >= limit)
    }

    /// Passes on what has happened since the last time.
    pub(super) fn poll(&mut self) -> Result<()> {
        let moved = |live: &mut AnyLive, places| {
            live.get::<W>().context.set_volumes(self.subject.volumes(places));
        };
        if let Some(elapsed) = self.recording.poll_with(Some(moved))? {
            self.live().advance(elapsed.as_nanos() as u64);
            if self.live().context.names.is_sweep_due() {
                let in_use = self.recording.definitions_in_use();
                self.live().sweep(in_use);
            }
        }
        Ok(())
    }

    /// The caveats that have arisen since the last time.
    pub(super) fn take_caveats(&mut self) -> Vec<String> {
        let caveats = self.recording.take_caveats();
        self.header.warnings.extend_from_slice(&caveats);
        caveats
    }

    /// Passes on the last events. Returns the time of the end, and the last caveats.
    pub(super) fn finish(&mut self) -> Result<(u64, Vec<String>)> {
        let (trailer, checks) = self.recording.finish()?;
        let caveats = trailer.warnings.into_iter().chain(checks.iter().filter_map(device_caveat));
        Ok((trailer.duration_ns, caveats.collect()))
    }
}
