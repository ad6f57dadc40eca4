//! What `top` shows, and the terminal that it shows it on.

use crate::{
    table::Table,
    units::{bytes, count, duration, printable},
};
use clap::ValueEnum;
use hdrhistogram::Histogram;
use iotracer_trace::{Cache, Definition, Event, Field, Level, Names, Op, Sink};
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr,
};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

/// The most processes that are named for one file.
const MOST_PROCESSES: usize = 8;

nix::ioctl_read_bad!(get_window_size, libc::TIOCGWINSZ, libc::winsize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Order {
    /// Bytes read and written by calls
    #[default]
    Vfs,
    /// Bytes read and written by bios
    Blk,
    /// Calls a second
    Calls,
    /// The lowest hit ratio first
    Hits,
    /// The p99 of calls
    Latency,
    /// The path
    Path,
}

/// Adds up each file's events since the last update.
#[derive(Default)]
pub(crate) struct Activity {
    names: Names,
    files: FxHashMap<Option<usize>, Totals>,
}

#[derive(Default)]
struct Totals {
    name: Option<u64>,
    /// Read and written at VFS, and then at BLK.
    bytes: [u64; 4],
    calls: u64,
    /// The hits, and the reads that could have been hits.
    hits: (u64, u64),
    latencies: Option<Histogram<u32>>,
    processes: Vec<(u32, String)>,
}

/// One file's rates, each for a second.
#[derive(Serialize)]
pub(crate) struct Row {
    path: String,
    vfs_read_bytes: u64,
    vfs_write_bytes: u64,
    blk_read_bytes: u64,
    blk_write_bytes: u64,
    calls: u64,
    hit_ratio: Option<f64>,
    p99_ns: Option<u64>,
    processes: Vec<String>,
}

/// The terminal, while it is `top`'s own.
pub(crate) struct Screen(Termios);

impl Sink for Activity {
    fn define(&mut self, definition: Definition) {
        self.names.define(definition);
    }

    fn event(&mut self, event: &Event, unfinished: bool) {
        if !unfinished {
            self.amend(event);
        }
    }

    fn amend(&mut self, event: &Event) {
        if event.level == Level::Meta {
            return;
        }
        let totals = self.files.entry(self.names.identity(event)).or_default();
        totals.name = event.get(Field::File);
        if matches!(event.op, Op::Read | Op::Write) {
            totals.bytes[2 * usize::from(event.level == Level::Blk)
                + usize::from(event.op == Op::Write)] += event.size();
        }
        if event.level != Level::Vfs {
            return;
        }
        totals.calls += 1;
        if let Some(cache) = event.cache().filter(|&cache| cache != Cache::Direct) {
            totals.hits = (totals.hits.0 + u64::from(cache == Cache::Hit), totals.hits.1 + 1);
        }
        if let Some(duration_ns) = event.get(Field::Duration) {
            // One digit keeps it small, since there may be very many files.
            let new =
                || Histogram::new_with_bounds(64, 1 << 40, 1).expect("these bounds are valid");
            totals.latencies.get_or_insert_with(new).saturating_record(duration_ns);
        }
        if let Some(task) = self.names.task(event)
            && totals.processes.len() < MOST_PROCESSES
            && totals.processes.iter().all(|known| known.0 != task.pid)
        {
            totals.processes.push((task.pid, printable(&task.comm)));
        }
    }
}

impl Activity {
    /// The rates over the time since the last call.
    pub(crate) fn take_rows(&mut self, elapsed: Duration) -> Vec<Row> {
        let rate = |amount: u64| (amount as f64 / elapsed.as_secs_f64()).ceil() as u64;
        let row = |(_, totals): (_, Totals)| {
            let file = totals.name.and_then(|name| self.names.file_numbered(name));
            let [vfs_read_bytes, vfs_write_bytes, blk_read_bytes, blk_write_bytes] =
                totals.bytes.map(rate);
            Row {
                path: file.map_or("(journal and metadata)".into(), |file| printable(&file.path)),
                vfs_read_bytes,
                vfs_write_bytes,
                blk_read_bytes,
                blk_write_bytes,
                calls: rate(totals.calls),
                hit_ratio: (totals.hits.1 > 0).then(|| totals.hits.0 as f64 / totals.hits.1 as f64),
                p99_ns: totals.latencies.map(|latencies| latencies.value_at_quantile(0.99)),
                processes: totals
                    .processes
                    .iter()
                    .map(|(pid, comm)| format!("{comm} {pid}"))
                    .collect(),
            }
        };
        self.files.drain().map(row).collect()
    }
}

impl Order {
    pub(crate) fn of_key(key: char) -> Option<Self> {
        let is_it = |order: &&Self| {
            order.to_possible_value().is_some_and(|value| value.get_name().starts_with(key))
        };
        Self::value_variants().iter().find(is_it).copied()
    }

    pub(crate) fn sort(self, rows: &mut [Row]) {
        let weight = |row: &Row| match self {
            Self::Vfs => row.vfs_read_bytes + row.vfs_write_bytes,
            Self::Blk => row.blk_read_bytes + row.blk_write_bytes,
            Self::Calls => row.calls,
            Self::Hits => row.hit_ratio.map_or(0, |ratio| ((2.0 - ratio) * 1e6) as u64),
            Self::Latency => row.p99_ns.unwrap_or(0),
            Self::Path => 0,
        };
        rows.sort_by(|a, b| (weight(b), &a.path).cmp(&(weight(a), &b.path)));
    }
}

pub(crate) fn table(rows: &[Row], limit: usize) -> Table {
    let mut table = Table::new(&[
        "VFS read/s>",
        "write/s>",
        "BLK read/s>",
        "write/s>",
        "calls/s>",
        "hits>",
        "p99>",
        "process",
        "path<",
    ]);
    for row in rows.iter().take(limit) {
        let rates =
            [row.vfs_read_bytes, row.vfs_write_bytes, row.blk_read_bytes, row.blk_write_bytes];
        let processes = match &row.processes[..] {
            [] => "-".into(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first} +{}", others.len()),
        };
        let hits = row.hit_ratio.map_or("-".into(), |ratio| format!("{:.0}%", ratio * 100.0));
        let rest = [
            count(row.calls),
            hits,
            row.p99_ns.map_or("-".into(), duration),
            processes,
            row.path.clone(),
        ];
        table.row(
            [&rates.map(|rate| if rate == 0 { "-".into() } else { bytes(rate) })[..], &rest]
                .concat(),
        );
    }
    table.note_more(rows.len().saturating_sub(limit));
    table
}

impl Screen {
    /// Takes the terminal over, if there is one.
    pub(crate) fn open() -> io::Result<Option<Self>> {
        if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
            return Ok(None);
        }
        let before = tcgetattr(io::stdin())?;
        let mut settings = before.clone();
        settings.local_flags -= LocalFlags::ICANON | LocalFlags::ECHO;
        settings.control_chars[SpecialCharacterIndices::VMIN as usize] = 0;
        settings.control_chars[SpecialCharacterIndices::VTIME as usize] = 0;
        tcsetattr(io::stdin(), SetArg::TCSANOW, &settings)?;
        let screen = Self(before);
        // The other screen, no cursor, and no wrapping.
        io::stdout().write_all(b"\x1b[?1049h\x1b[?25l\x1b[?7l")?;
        screen.draw("Waiting for the first interval", &[], Order::default())?;
        Ok(Some(screen))
    }

    pub(crate) fn key(&self) -> Option<char> {
        let mut key = [0];
        (nix::unistd::read(io::stdin(), &mut key) == Ok(1)).then_some(key[0].into())
    }

    pub(crate) fn draw(&self, headline: &str, rows: &[Row], order: Order) -> io::Result<()> {
        let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: The request writes this structure.
        let _ = unsafe { get_window_size(libc::STDOUT_FILENO, &raw mut size) };
        let (lines, columns) =
            if size.ws_row == 0 { (24, 100) } else { (size.ws_row.into(), size.ws_col.into()) };
        let order = format!("{order:?}").to_lowercase();
        let mut text =
            format!("\x1b[H\x1b[J{headline}\nBy {order}. Keys: v b c h l p sort, q quits.\n\n")
                .into_bytes();
        table(rows, usize::saturating_sub(lines, 6)).write_within(&mut text, "", columns)?;
        io::stdout().write_all(&text).and_then(|()| io::stdout().flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = io::stdout()
            .write_all(b"\x1b[?7h\x1b[?25h\x1b[?1049l")
            .and_then(|()| io::stdout().flush());
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}
