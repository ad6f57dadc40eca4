//! `iotracectl top`.

mod screen;
mod update;

use super::{arguments, live::Subject};
use anyhow::Result;
use clap::{Args, ValueEnum};
use iotracer_display::warn_all;
use iotracer_live::{
    Live,
    activity::{self, Activity, Grouping},
};
use iotracer_record::{BackendChoice, POLL_INTERVAL, Signals};
use screen::Screen;
use std::{
    io::{self, Write},
    time::{Duration, Instant},
};
use update::{Order, Update};

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum By {
    #[default]
    File,
    Process,
    Cgroup,
    Device,
}

impl From<By> for Grouping {
    fn from(by: By) -> Self {
        match by {
            By::File => Self::File,
            By::Process => Self::Process,
            By::Cgroup => Self::Cgroup,
            By::Device => Self::Device,
        }
    }
}

#[derive(Debug, Args)]
pub(crate) struct Top {
    #[command(flatten)]
    subject: Subject,

    /// What there is a row for
    #[arg(long, value_enum, default_value_t)]
    by: By,

    /// The column to sort by; on a terminal, its first letter changes that
    #[arg(long, value_enum, default_value_t)]
    sort: Order,

    /// How often to update: seconds, or such as 500ms
    #[arg(long, value_name = "TIME", default_value = "1", value_parser = arguments::duration)]
    interval: Duration,

    /// Stop after so many updates
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// How many rows to show when there is no terminal
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,

    /// Print a line of JSON for each update
    #[arg(long)]
    json: bool,
}

impl Top {
    pub(crate) fn run(&self, backend: BackendChoice) -> Result<()> {
        let (plan, signals, by) = (self.subject.plan(backend)?, Signals::block()?, self.by.into());
        let mut session =
            self.subject.start((plan, &signals), |_| Ok(Live::new(Activity::new(by))))?;
        let screen = if self.json { None } else { Screen::open()? };
        let (mut since, mut order, mut updates) = (Instant::now(), self.sort, 0);
        let mut update = Update { by, ..Update::default() };
        while self.count.is_none_or(|count| updates < count)
            && signals.wait(POLL_INTERVAL)?.is_none()
        {
            session.poll()?;
            let (key, is_over) = (screen.as_ref().and_then(Screen::key), session.is_over());
            // What is left at the end is shown too, unless it is too short to give rates.
            let is_due = since.elapsed() >= self.interval
                || (is_over && (updates == 0 || since.elapsed() >= self.interval / 10));
            if key == Some('q') {
                break;
            }
            if is_due {
                let interval = std::mem::replace(&mut since, Instant::now()).elapsed();
                update.rows = session.live().watcher.take_rows(interval);
                updates += 1;
            }
            if is_due || key.is_some() {
                order = key.and_then(Order::of_key).unwrap_or(order);
                order.sort(&mut update.rows);
                let now_ns = session.recording.now_ns();
                update.unfinished = activity::unfinished(&session.live().context, now_ns);
                (update.events, update.lost) = session.recording.counts();
                update.time_ns = session.elapsed().as_nanos() as u64;
                match &screen {
                    Some(screen) => screen.draw(&update.headline(), &update, order)?,
                    None => self.print(&mut update)?,
                }
            }
            if screen.is_none() {
                warn_all(session.take_caveats());
            }
            if is_over {
                break;
            }
        }
        drop(screen);
        let (_, caveats) = session.finish()?;
        drop(session);
        warn_all(caveats);
        Ok(())
    }

    fn print(&self, update: &mut Update) -> Result<()> {
        let out = &mut io::stdout().lock();
        if self.json {
            update.rows.truncate(self.limit);
            writeln!(out, "{}", serde_json::to_string(update)?)?;
        } else {
            writeln!(out, "{}", update.headline())?;
            update.write(out, [self.limit.max(1), self.limit], usize::MAX / 2)?;
            writeln!(out)?;
        }
        Ok(())
    }
}
