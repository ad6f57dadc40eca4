//! `iotracectl top`.

use super::arguments;
use crate::{
    live::{Activity, Order, Screen},
    record::{self, POLL_INTERVAL, Plan, Prepared},
    signals::Signals,
    tell,
    tree::BackendChoice,
    units::{count, duration},
};
use anyhow::Result;
use clap::Args;
use std::{
    io::{self, Write},
    path::PathBuf,
    time::{Duration, Instant},
};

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
        let roots =
            self.paths.iter().map(|path| record::check_root(path)).collect::<Result<_>>()?;
        let signals = Signals::block()?;
        let prepared = Prepared::new(Plan { backend, roots, ..Plan::default() })?;
        prepared
            .header
            .warnings
            .iter()
            .for_each(|warning| tell(format_args!("warning: {warning}")));
        let mut recording = prepared.start(|_| Ok(Activity::default()))?;
        let screen = if self.json { None } else { Screen::open()? };
        let (start, mut order, mut updates) = (Instant::now(), self.sort, 0);
        let (mut since, mut rows) = (start, Vec::new());
        while self.count.is_none_or(|most| updates < most) && signals.wait(POLL_INTERVAL)?.is_none()
        {
            recording.poll()?;
            let key = screen.as_ref().and_then(Screen::key);
            let is_due = since.elapsed() >= self.interval;
            if key == Some('q') {
                break;
            }
            if is_due {
                rows = recording
                    .sink()
                    .take_rows(std::mem::replace(&mut since, Instant::now()).elapsed());
                updates += 1;
            } else if key.is_none() {
                continue;
            }
            order = key.and_then(Order::of_key).unwrap_or(order);
            order.sort(&mut rows);
            let ((events, lost), time_ns) = (recording.counts(), start.elapsed().as_nanos() as u64);
            let headline =
                format!("{}: {} events, {} lost", duration(time_ns), count(events), count(lost));
            let out = &mut io::stdout().lock();
            if let Some(screen) = &screen {
                screen.draw(&headline, &rows, order)?;
            } else if self.json {
                let files = &rows[..rows.len().min(self.limit)];
                writeln!(
                    out,
                    "{}",
                    serde_json::json!({ "time_ns": time_ns, "events": events, "lost": lost, "files": files })
                )?;
            } else {
                writeln!(out, "{headline}")?;
                crate::live::table(&rows, self.limit).write_within(out, "", usize::MAX / 2)?;
                writeln!(out)?;
            }
        }
        Ok(())
    }
}
