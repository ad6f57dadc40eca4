//! `iotracectl top`.

mod screen;
mod update;

use super::arguments;
use anyhow::Result;
use clap::Args;
use iotracer_display::{units::display_path, warn_all};
use iotracer_record::{
    BackendChoice, POLL_INTERVAL, Plan, Prepared, Signals, activity::Activity, check_roots,
};
use iotracer_trace::input::device_caveat;
use screen::Screen;
use std::{
    io::{self, Write},
    path::PathBuf,
    time::{Duration, Instant},
};
use update::{Order, Update};

#[derive(Debug, Args)]
pub(crate) struct Top {
    /// The files, directories and block devices to watch
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,

    /// The column to sort by; on a terminal, its first letter changes that
    #[arg(long, value_enum, default_value_t)]
    sort: Order,

    /// How often to update: seconds, or such as 500ms
    #[arg(long, value_name = "TIME", default_value = "1", value_parser = arguments::duration)]
    interval: Duration,

    /// Stop after so many updates
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Stop after so long: seconds, or such as 500ms
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    duration: Option<Duration>,

    /// How many files to show when there is no terminal
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,

    /// Print a line of JSON for each update
    #[arg(long)]
    json: bool,
}

impl Top {
    pub(crate) fn run(&self, backend: BackendChoice) -> Result<()> {
        iotracer_bpf::requirements::privileges()?;
        let roots = check_roots(&self.paths, || {})?;
        let signals = Signals::block()?;
        let prepared = Prepared::new(Plan { backend, roots, ..Plan::default() })?;
        warn_all(&prepared.header.warnings);
        let backend = prepared.header.backend.clone();
        let mut recording = prepared.start(|_| Ok(Activity::default()))?;
        let _ = writeln!(io::stderr(), "Recording {} ({backend} backend)", self.subject());
        let screen = if self.json { None } else { Screen::open()? };
        let (start, mut order, mut updates) = (Instant::now(), self.sort, 0);
        // `origin` is the recording's time 0, which is a little before `start`.
        let (mut since, mut origin, mut update) = (start, start, Update::default());
        while self.count.is_none_or(|count| updates < count)
            && signals.wait(POLL_INTERVAL)?.is_none()
        {
            if let Some(elapsed) = recording.poll()? {
                origin = origin.min(Instant::now() - elapsed);
            }
            let key = screen.as_ref().and_then(Screen::key);
            let is_over = self.duration.is_some_and(|limit| start.elapsed() >= limit);
            // What is left at the end is shown too, unless it is too short to give rates.
            let is_due = since.elapsed() >= self.interval
                || (is_over && (updates == 0 || since.elapsed() >= self.interval / 10));
            if key == Some('q') {
                break;
            }
            if is_due {
                update.files = recording
                    .sink()
                    .take_rows(std::mem::replace(&mut since, Instant::now()).elapsed());
                updates += 1;
            }
            if is_due || key.is_some() {
                order = key.and_then(Order::of_key).unwrap_or(order);
                order.sort(&mut update.files);
                update.unfinished = recording.sink().unfinished(origin.elapsed().as_nanos() as u64);
                (update.events, update.lost) = recording.counts();
                update.time_ns = start.elapsed().as_nanos() as u64;
                match &screen {
                    Some(screen) => screen.draw(&update.headline(), &update, order)?,
                    None => self.print(&mut update)?,
                }
            }
            if screen.is_none() {
                warn_all(recording.take_caveats());
            }
            if is_over {
                break;
            }
        }
        drop(screen);
        let (trailer, checks) = recording.finish()?;
        drop(recording);
        warn_all(trailer.warnings.into_iter().chain(checks.iter().filter_map(device_caveat)));
        Ok(())
    }

    fn subject(&self) -> String {
        match &self.paths[..] {
            [path] => display_path(path),
            paths => format!("{} paths", paths.len()),
        }
    }

    fn print(&self, update: &mut Update) -> Result<()> {
        let out = &mut io::stdout().lock();
        if self.json {
            update.files.truncate(self.limit);
            writeln!(out, "{}", serde_json::to_string(update)?)?;
        } else {
            writeln!(out, "{}", update.headline())?;
            update.write(out, [self.limit.max(1), self.limit], usize::MAX / 2)?;
            writeln!(out)?;
        }
        Ok(())
    }
}
