//! `iotracectl log`.

use crate::tree::{Tree, Watch};
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use iotracer_common::tree::event::{Event, Level, Seconds};
use iotracer_display::{
    notice,
    units::{count, csv_escape},
    warn,
};
use std::{
    fs,
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::PathBuf,
    thread,
    time::Duration,
};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, Args)]
pub(crate) struct Log {
    /// The watched file
    path: PathBuf,

    /// Go on printing events as they enter the log, until the watch is removed
    #[arg(short, long)]
    follow: bool,

    /// Print one level only
    #[arg(long, value_enum, ignore_case = true)]
    level: Option<LevelChoice>,

    /// How to print events
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LevelChoice {
    Vfs,
    Blk,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    /// The log's own lines
    #[default]
    Raw,
    /// Comma-separated, with a header
    Csv,
    /// A JSON object on each line
    Jsonl,
}

impl Log {
    pub(crate) fn run(&self, tree: &Tree) -> Result<()> {
        let watch = tree.find(&self.path)?;
        if self.follow {
            ensure!(
                !fs::metadata("/proc/self/fd/1").is_ok_and(|output| watch.is_of(&output)),
                "the output goes to the watched file, so each line would cause another"
            );
        }
        let file = watch.open(if self.follow { "stream" } else { "log" })?;
        let mut is_replaced = watch.warn_if_replaced(&self.path);
        let mut missed = self.warn_of_losses(&watch)?;
        let mut input = BufReader::with_capacity(64 << 10, file);
        let mut out = BufWriter::new(io::stdout().lock());
        if self.format == Format::Csv {
            writeln!(out, "{}", Event::FIELDS.join(","))?;
        }
        let mut line = Vec::new();
        loop {
            line.clear();
            match input.read_until(b'\n', &mut line) {
                Ok(0) if self.follow => {
                    out.flush()?;
                    let now = watch.state().map_or(missed, |state| state.missed);
                    warn_of_missed(now.saturating_sub(missed));
                    missed = now;
                    is_replaced = is_replaced || watch.warn_if_replaced(&self.path);
                    thread::sleep(POLL_INTERVAL);
                }
                Ok(0) => break,
                Ok(_) => self.print(line.trim_ascii_end(), &mut out)?,
                Err(error) if self.follow && error.raw_os_error() == Some(libc::EIO) => {
                    notice("the watch was removed");
                    break;
                }
                Err(error) => return Err(error).context("cannot read the log"),
            }
        }
        Ok(out.flush()?)
    }

    /// Returns the count of missed events.
    fn warn_of_losses(&self, watch: &Watch) -> Result<u64> {
        let state = watch.state()?;
        if state.overwritten > 0 {
            notice(format_args!(
                "{} older events were overwritten; the log holds {}",
                count(state.overwritten),
                count(state.max_events)
            ));
        }
        if self.follow && !state.enabled {
            warn("the watch is stopped, so nothing comes until `iotracectl start`");
        }
        warn_of_missed(state.missed);
        Ok(state.missed)
    }

    fn print(&self, line: &[u8], out: &mut impl Write) -> Result<()> {
        if let Some(note) = line.strip_prefix(b"# ") {
            match String::from_utf8_lossy(note).strip_prefix("lost ") {
                Some(lost) => notice(format_args!("{lost} events were overwritten unread")),
                None => notice("the log was reset"),
            }
            return Ok(());
        }
        let event = Event::parse(line).context("the backend gave a malformed line")?;
        if matches!(
            (self.level, event.level),
            (Some(LevelChoice::Vfs), Level::Blk) | (Some(LevelChoice::Blk), Level::Vfs)
        ) {
            return Ok(());
        }
        let Event { time_ns, address, size, .. } = event;
        let (time, direction, level) =
            (Seconds(time_ns), event.direction.letter(), event.level.name());
        let (comm, pid) = (event.task.comm.to_string(), event.task.pid);
        match self.format {
            Format::Raw => writeln!(out, "{event}")?,
            Format::Csv => {
                let mut row = csv::Writer::from_writer(Vec::new());
                row.serialize((
                    time.to_string(),
                    direction,
                    address,
                    size,
                    level,
                    csv_escape(comm),
                    pid,
                ))?;
                out.write_all(&row.into_inner()?)?;
            }
            Format::Jsonl => writeln!(
                out,
                r#"{{"time":{time},"time_ns":{time_ns},"type":"{direction}","address":{address},"size":{size},"level":"{level}","comm":{},"pid":{pid}}}"#,
                serde_json::Value::from(comm)
            )?,
        }
        Ok(())
    }
}

fn warn_of_missed(missed: u64) {
    if missed > 0 {
        warn(format_args!("the backend may have missed up to {} events", count(missed)));
    }
}
