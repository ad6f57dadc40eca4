//! `iotracectl snoop`.

use super::{arguments, live::Subject};
use anyhow::Result;
use clap::Args;
use iotracer_display::{units::count, warn, warn_all};
use iotracer_live::{
    Live,
    snoop::{HEADER, Options, Snoop as Lines},
};
use iotracer_record::{BackendChoice, POLL_INTERVAL, Signals};
use iotracer_trace::Level;
use std::{
    io::{self, Write},
    mem,
    sync::mpsc::{self, TrySendError},
    thread,
    time::Duration,
};

/// While so much output is waiting, the kernel keeps the events, and counts those that it cannot.
const MAX_BACKLOG: usize = 4 << 20;

#[derive(Debug, Args)]
pub(crate) struct Snoop {
    #[command(flatten)]
    subject: Subject,

    /// Only calls that take at least so long: seconds, or such as 10ms
    #[arg(long, value_name = "D", value_parser = arguments::duration)]
    slower: Option<Duration>,

    /// Only calls that fail; with --slower, those that do either
    #[arg(long)]
    errors: bool,

    /// Print each as a line of `export --format jsonl`
    #[arg(long)]
    json: bool,
}

impl Snoop {
    pub(crate) fn run(&self, backend: BackendChoice) -> Result<()> {
        let (mut plan, slower_ns) =
            (self.subject.plan(backend)?, self.slower.map(arguments::nanoseconds));
        plan.filter.levels = vec![Level::Vfs];
        plan.min_duration_ns = slower_ns.or(self.errors.then_some(u64::MAX));
        let signals = Signals::block()?;
        let mut session = self.subject.start((plan, &signals), |header| {
            let (errors, json, wall_clock_ns) = (self.errors, self.json, header.wall_clock_ns);
            Ok(Live::new(Lines::new(Options { slower_ns, errors, json, wall_clock_ns })))
        })?;
        if !self.json {
            session.live().watcher.output.extend_from_slice(HEADER.as_bytes());
        }
        // A pager may take no more for long, and a signal must detach the hooks all the same.
        let (lines, to_print) = mpsc::sync_channel::<Vec<u8>>(1);
        let printer = thread::spawn(|| {
            to_print.into_iter().try_for_each(|lines| io::stdout().write_all(&lines))
        });
        while !session.is_over() && !printer.is_finished() && signals.wait(POLL_INTERVAL)?.is_none()
        {
            if session.live().watcher.output.len() < MAX_BACKLOG {
                session.poll()?;
            }
            let output = &mut session.live().watcher.output;
            if !output.is_empty()
                && let Err(TrySendError::Full(unsent)) = lines.try_send(mem::take(output))
            {
                *output = unsent;
            }
            warn_all(session.take_caveats());
        }
        let (_, caveats) = session.finish()?;
        let Live { watcher, context } = session.live();
        watcher.finish(context);
        let (rest, (_, lost)) = (mem::take(&mut watcher.output), session.recording.counts());
        drop(session);
        signals.unblock()?;
        drop((lines.send(rest), lines));
        printer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        warn_all(caveats);
        if lost > 0 {
            warn(format_args!("up to {} events were lost", count(lost)));
        }
        Ok(())
    }
}
