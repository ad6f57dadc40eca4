//! `iotracectl record`: runs a recording and its command, and says how it goes.

mod arguments;

use super::write_trace::WriteTrace;
use anyhow::{Context, Result, anyhow};
pub(crate) use arguments::Record;
use iotracer_display::{
    notice,
    progress::StatusLine,
    units::{bytes, count, display_path, duration, printable},
    warn_all,
};
use iotracer_export::output_file::OutputFile;
use iotracer_record::{
    BackendChoice, POLL_INTERVAL, Prepared, Recording, Signals, check_links,
    processes::{self, Identity},
    spool::Spool,
};
use iotracer_trace::{Writer, input::device_caveat};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    path::PathBuf,
    process::{Child, ExitCode},
    time::{Duration, Instant},
};

/// How long a command gets to end once it has been asked to.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a recording has ended.
enum Ending {
    /// The command has, with this status.
    Status(u8),
    /// The command, if there is one, is to get this signal.
    Stopped(Signal),
}

/// What there is to say once the trace has been written.
struct Summary {
    warnings: Vec<String>,
    last_line: String,
}

impl Record {
    pub(crate) fn run(&self, backend: BackendChoice) -> Result<ExitCode> {
        iotracer_bpf::requirements::privileges()?;
        let (plan, identity) = (self.plan(backend)?, Identity::choose(self.run_as.as_deref())?);
        OutputFile::check(&self.output, self.force)?;
        let (signals, roots) = (Signals::block()?, plan.roots.clone());
        let writer = WriteTrace::command(&self.output, self.force, identity.as_ref());
        let spool = Spool::start(&self.output, writer)?;
        let mut prepared = Prepared::new(plan)?;
        prepared.header.command =
            self.command.iter().map(|word| printable(word.as_bytes())).collect();
        prepared.header.filters = self.filters();
        warn_all(&prepared.header.warnings);
        let backend = prepared.header.backend.clone();

        let failure = || format!("cannot write {}", display_path(&self.output));
        prepared.exclude(&spool.create(&signals).with_context(failure)?)?;
        let mut recording =
            prepared.start(|header| Writer::new(&spool, header).with_context(failure))?;
        spool.wait(&signals).with_context(failure)?;
        let _ = writeln!(
            io::stderr(),
            "Recording {} to {} ({backend} backend)",
            self.subject(),
            display_path(&self.output)
        );

        let (mut child, mut ending) = (None, None);
        if let Some(program) = self.command.first() {
            match processes::spawn(&self.command, identity.as_ref()) {
                Ok(started) => child = Some(started),
                Err(error) => {
                    notice(format_args!("cannot run {}: {error}", printable(program.as_bytes())));
                    ending = Some(Ending::Status(if error.kind() == ErrorKind::NotFound {
                        127
                    } else {
                        126
                    }));
                }
            }
        }
        let ending = ending
            .map_or_else(|| self.follow((&mut recording, &spool), child.as_mut(), &signals), Ok);
        let outcome = ending.and_then(|ending| Ok((ending, self.finish(&mut recording, &roots)?)));
        // Nothing so far has waited for the trace's filesystem, so the hooks go at once.
        drop(recording);
        let outcome = outcome.and_then(|(ending, summary)| {
            // The terminal has sent its SIGINT to the command as well, and a second one may mean more.
            if let (Ending::Stopped(signal), Some(child)) = (&ending, &mut child)
                && !signals.came_from_terminal()
                && child.try_wait()?.is_none()
            {
                kill(Pid::from_raw(child.id().cast_signed()), *signal)?;
            }
            spool.wait(&signals).map_err(|error| self.write_failure(error))?;
            warn_all(&summary.warnings);
            let _ = writeln!(io::stderr(), "{}", summary.last_line);
            Ok(ending)
        });
        drop(spool);
        match (outcome, child) {
            (Ok(Ending::Status(status)), _) => Ok(status.into()),
            (Ok(Ending::Stopped(_)), child) => {
                child.into_iter().try_for_each(|child| await_end(child, &signals))?;
                Ok(ExitCode::SUCCESS)
            }
            (Err(error), Some(mut child)) if processes::is_running(child.id()) => {
                notice(format_args!("{error:#}; the command goes on"));
                signals.unblock()?;
                child.wait()?;
                Ok(ExitCode::FAILURE)
            }
            (Err(error), _) => Err(error),
        }
    }

    fn write_failure(&self, error: impl Display) -> anyhow::Error {
        anyhow!(
            "cannot write {}: {error}; it holds the events until then",
            display_path(&self.output)
        )
    }

    fn follow(
        &self,
        (recording, spool): (&mut Recording<Writer<&Spool>>, &Spool),
        mut child: Option<&mut Child>,
        signals: &Signals,
    ) -> Result<Ending> {
        let start = Instant::now();
        let (mut status_line, mut last) = (StatusLine::new(), (Duration::ZERO, 0));
        loop {
            spool.pump().map_err(|error| self.write_failure(error))?;
            // While the trace cannot be written, the kernel counts what it has no room for.
            if let Some(elapsed) = if spool.is_full() { None } else { recording.poll()? } {
                recording.sink().flush().map_err(|error| self.write_failure(error))?;
                let (events, lost) = recording.counts();
                let rate = (events - last.1) as f64 / (elapsed - last.0).as_secs_f64();
                status_line.show(|| {
                    format!(
                        "{} events, {}/s, {} lost",
                        count(events),
                        count(rate as u64),
                        count(lost)
                    )
                });
                last = (elapsed, events);
                if child.is_none()
                    && !self.pid.is_empty()
                    && !self.pid.iter().any(|&p| processes::is_running(p))
                {
                    return Ok(Ending::Status(0));
                }
            }
            if self.duration.is_some_and(|limit| start.elapsed() >= limit) {
                return Ok(Ending::Stopped(Signal::SIGTERM));
            }
            match (signals.wait(POLL_INTERVAL)?, &mut child) {
                (Some(Signal::SIGCHLD), Some(child)) => {
                    if let Some(status) = child.try_wait()? {
                        recording.check_survivors(child.id());
                        let code = status.code().or(status.signal().map(|signal| 128 + signal));
                        return Ok(Ending::Status(code.unwrap_or(1) as u8));
                    }
                }
                (Some(Signal::SIGCHLD) | None, _) => {}
                (Some(signal), _) => return Ok(Ending::Stopped(signal)),
            }
        }
    }

    fn finish(
        &self,
        recording: &mut Recording<Writer<&Spool>>,
        roots: &[PathBuf],
    ) -> Result<Summary> {
        let moved = self.paths.iter().zip(roots).filter_map(|(path, root)| check_links(path, root));
        moved.for_each(|caveat| recording.add_caveat(caveat));
        let (trailer, checks) = recording.finish()?;
        recording
            .sink()
            .finish_checked(&trailer, &checks)
            .map_err(|error| self.write_failure(error))?;
        let mismatches: Vec<_> = checks.iter().filter_map(device_caveat).collect();
        let ((events, lost), size) = (recording.counts(), bytes(recording.sink().written()));
        let losses = match lost {
            0 if mismatches.is_empty() => "none lost".into(),
            0 => "but the device's own counters differ".into(),
            _ => format!("up to {} LOST ({})", count(lost), recording.causes().join(", ")),
        };
        let (events, time, name) =
            (count(events), duration(trailer.duration_ns), display_path(&self.output));
        Ok(Summary {
            warnings: [trailer.warnings, mismatches].concat(),
            last_line: format!("Recorded {events} events in {time} to {name} ({size}), {losses}"),
        })
    }
}

/// Waits for a command that has been asked to end. One that does not is left alone, because it may be
/// saving its data.
fn await_end(mut child: Child, signals: &Signals) -> Result<()> {
    let start = Instant::now();
    while child.try_wait()?.is_none() {
        if start.elapsed() > COMMAND_TIMEOUT {
            notice(format_args!("the command is still running, as process {}", child.id()));
            break;
        }
        signals.wait(POLL_INTERVAL)?;
    }
    Ok(())
}
