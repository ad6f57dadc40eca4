//! `iotracectl monitor`, and the hidden command that it starts to write its traces.

use super::{arguments, live::Subject, notify_systemd};
use anyhow::{Context, Result};
use clap::{Args, builder::RangedU64ValueParser};
use iotracer_display::units::count;
use iotracer_live::{
    Live,
    flight::{
        FlightRecorder,
        folder::{self, Folder},
        saver::Saver,
    },
    metrics::{self, Metrics},
};
use iotracer_record::{BackendChoice, POLL_INTERVAL, Signals, spool};
use nix::sys::{prctl, signal::Signal};
use std::{
    net::{SocketAddr, TcpListener},
    os::unix::{net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

/// The kernel's buffer for each CPU, unless there is `--buffer`.
const BUFFER_BYTES: u64 = 4 << 20;
const DEFAULT_SLOWER: Duration = Duration::from_secs(1);
/// How long the end waits for traces that are being saved.
const SAVE_TIMEOUT: Duration = Duration::from_secs(10);
/// Losses are told at most so often.
const LOSS_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Args)]
pub(crate) struct Monitor {
    #[command(flatten)]
    subject: Subject,

    /// Save a trace there when a call is slow, on an I/O error and on SIGUSR1
    #[arg(long)]
    dir: Option<PathBuf>,

    /// How long a slow call takes: seconds, or such as 200ms [default: 1s]
    #[arg(long, value_name = "D", value_parser = arguments::duration)]
    slower: Option<Duration>,

    /// How much of the time before it a trace has
    #[arg(long, value_name = "D", default_value = "30s", value_parser = arguments::duration)]
    before: Duration,

    /// How many of its traces to keep; the oldest are deleted
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    keep: usize,

    /// Serve Prometheus's metrics at /metrics there, such as 127.0.0.1:9469
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,

    /// How many series get their own path and cgroup
    #[arg(long, value_name = "N", default_value_t = 4000)]
    max_series: usize,
}

#[derive(Debug, Args)]
pub(crate) struct KeepTraces {
    keep: usize,
    directory: PathBuf,
}

impl Monitor {
    pub(crate) fn run(&self, backend: BackendChoice) -> Result<()> {
        // Or khugepaged fills the heap's holes, which doubles the memory of a monitor that uses eBPF.
        prctl::set_thp_disable(true).context("cannot turn transparent huge pages off")?;
        let mut plan = self.subject.plan(backend)?;
        plan.buffer_per_cpu = Some(BUFFER_BYTES);
        let listen = |address| {
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
        };
        let listener = self.listen.map(listen).transpose()?;
        let directory = self.dir.as_deref().map(folder::prepare).transpose()?;
        let signals = Signals::block_with(Some(Signal::SIGUSR1))?;
        let writer =
            |directory: &PathBuf| anyhow::Ok((directory.clone(), self.start_writer(directory)?));
        let saver = Saver::start(directory.as_ref().map(writer).transpose()?)?;

        let metrics = listener.as_ref().map(|_| Metrics::new(self.max_series)).transpose()?;
        if let Some((listener, metrics)) = listener.zip(metrics.as_ref()) {
            metrics::serve(listener, metrics.registry())?;
        }
        let [slower_ns, before_ns] =
            [self.slower.unwrap_or(DEFAULT_SLOWER), self.before].map(arguments::nanoseconds);
        let only_counts = self.listen.is_some() && self.dir.is_none() && self.slower.is_none();
        let mut live =
            Live::new(((!only_counts).then(|| FlightRecorder::new(slower_ns, before_ns)), metrics));
        if let Some(directory) = directory {
            live.context
                .ignore(move |path| path.parent() == Some(&directory) && folder::is_own(path));
        }
        let mut session = self.subject.start((plan, &signals), |_| Ok(live))?;
        notify_systemd()?;

        let mut told = (0, None::<Instant>);
        while !session.is_over() {
            match (signals.wait(2 * POLL_INTERVAL)?, &mut session.live().watcher.0) {
                (Some(Signal::SIGUSR1), Some(flight)) => flight.ask(),
                (Some(Signal::SIGUSR1 | Signal::SIGCHLD) | None, _) => {}
                (Some(_), _) => break,
            }
            session.poll()?;
            session
                .take_caveats()
                .into_iter()
                .for_each(|caveat| saver.log().say(format!("warning: {caveat}")));
            for dump in session
                .live()
                .watcher
                .0
                .as_mut()
                .map(FlightRecorder::take_dumps)
                .unwrap_or_default()
            {
                saver.save(dump, &session.header);
            }
            let (_, lost) = session.recording.counts();
            if lost > told.0 && told.1.is_none_or(|last| last.elapsed() >= LOSS_INTERVAL) {
                saver
                    .log()
                    .say(format!("warning: up to {} events have been lost so far", count(lost)));
                told = (lost, Some(Instant::now()));
            }
        }
        let (end_ns, caveats) = session.finish()?;
        let Live { watcher: (flight, _), context } = session.live();
        flight.iter_mut().for_each(|flight| flight.finish(end_ns, context));
        for dump in flight.as_mut().map(FlightRecorder::take_dumps).unwrap_or_default() {
            saver.save(dump, &session.header);
        }
        drop(session);
        caveats.into_iter().for_each(|caveat| saver.log().say(format!("warning: {caveat}")));
        saver.finish(SAVE_TIMEOUT);
        Ok(())
    }

    fn start_writer(&self, directory: &Path) -> Result<UnixStream> {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("iotracer-writer")
            .args(["keep-traces", &self.keep.to_string()])
            .arg(directory);
        spool::start_writer(command)
    }
}

impl KeepTraces {
    pub(crate) fn run(self) -> Result<()> {
        folder::serve(
            &spool::writer_socket()?,
            &Folder { directory: self.directory, keep: self.keep },
        )
    }
}
