//! What the commands that analyse read: a trace, or a seven-field log.

use crate::{
    commands::arguments,
    progress::StatusLine,
    saved_log::SavedLog,
    tell,
    tree::Watch,
    units::{count, percent, printable, shown},
};
use anyhow::{Context, Result, bail};
use clap::Args;
use iotracer_common::event::{self as line, Direction};
use iotracer_trace::{
    Definition, DeviceCheck, Event, Field, FileKind, FileName, Header, Level, MAGIC, Names, Op,
    Reader, Task,
};
use rustc_hash::FxHashMap;
use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// Progress is shown once the work has taken so long, and then so often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Input {
    /// What messages call it.
    pub name: String,
    source: Source,
    selection: Selection,
    /// The device and inode.
    identity: (u64, u64),
}

/// The arguments that name an input and a part of it.
#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// A trace, a seven-field log, or - for standard input
    pub input: PathBuf,

    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Debug, Default, Args)]
struct Selection {
    /// Only what began so long after the start or later: seconds, or such as 500ms
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    from: Option<Duration>,

    /// Only what began before then
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    to: Option<Duration>,

    /// Only this file, or those below this directory, and what is on no file
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Arguments {
    pub(crate) fn open(&self) -> Result<Input> {
        if self.selection.from.zip(self.selection.to).is_some_and(|(from, to)| from >= to) {
            return Err(arguments::usage("--from must be before --to".into()));
        }
        Ok(Input { selection: self.selection.clone(), ..Input::open(&self.input)? })
    }
}

impl Selection {
    /// A test of whether an event is selected.
    fn test(&self) -> impl FnMut(&Event, &Names) -> bool {
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let (from, to) = (self.from.map_or(0, nanoseconds), self.to.map(nanoseconds));
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let roots: Vec<_> =
            self.paths.iter().flat_map(|path| [absolute(path), path.clone()]).collect();
        // By the number of a file's name.
        let mut verdicts = FxHashMap::default();
        move |event, names| {
            let mut is_below = |number| {
                *verdicts.entry(number).or_insert_with(|| {
                    let path = names
                        .file_numbered(number)
                        .map(|file| Path::new(OsStr::from_bytes(&file.path)));
                    path.is_some_and(|path| roots.iter().any(|root| path.starts_with(root)))
                })
            };
            // A loss is noticed only after it has happened.
            event.time_ns >= from
                && (to.is_none_or(|to| event.time_ns < to) || event.op == Op::Lost)
                && (roots.is_empty()
                    || event.get(Field::File).is_none_or(&mut is_below)
                    || event.get(Field::NewFile).is_some_and(is_below))
        }
    }
}

enum Source {
    /// With the file's length.
    Trace(Box<Reader<File>>, u64),
    /// With the path of the file that it is of, and the events that it is known to lack.
    Log(Box<SavedLog<Box<dyn Read>>>, Vec<u8>, u64),
}

/// What is known once all of an input has been read.
#[derive(Default)]
pub(crate) struct Summary {
    /// There is none for a log.
    pub header: Option<Header>,
    pub names: Names,
    pub duration_ns: u64,
    /// By cause.
    pub lost: BTreeMap<String, u64>,
    /// Why it ends early, if it does.
    pub damage: Option<String>,
    /// What the devices counted, beside what the recorder saw of them.
    pub device_checks: Vec<DeviceCheck>,
}

impl Input {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (name, file) = match path == "-" {
            true => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
            false => (shown(path), File::open(path)),
        };
        let mut file = file.with_context(|| format!("cannot open {name}"))?;
        let (metadata, mut start) = (file.metadata()?, Vec::new());
        let failure = || format!("cannot read {name}");
        // Only a trace begins with a byte like this one, and a stream of the tree gives whole lines.
        (&file).take(4096).read_to_end(&mut start).with_context(failure)?;
        let source = if !start.is_empty()
            && MAGIC.starts_with(&start[..start.len().min(MAGIC.len())])
        {
            if !metadata.is_file() {
                // An event that took long has its end further on, so the reader must look ahead.
                let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
                copy.write_all(&start)
                    .and_then(|()| io::copy(&mut file, &mut copy))
                    .with_context(failure)?;
                file = copy;
            }
            let length = file.metadata()?.len();
            Source::Trace(Box::new(Reader::new(file).with_context(failure)?), length)
        } else if start.starts_with(&MAGIC[..8]) {
            bail!("{name} is a trace whose line endings have been converted; copy it as binary");
        } else if start.contains(&0)
            && !start.starts_with(b"\xff\xfe")
            && !start.starts_with(b"\xfe\xff")
        {
            bail!("{name} is not an iotracer trace, nor a log");
        } else {
            let (mut subject, mut lost) = (name.clone().into_bytes(), 0);
            // A log that is still in its tree has a name and counters beside it.
            if let Some(watch) = Watch::owning(path) {
                let state = watch.state()?;
                lost = state.overwritten + state.missed;
                subject = watch
                    .paths()?
                    .first()
                    .map_or(subject, |path| path.as_os_str().as_bytes().into());
            }
            let text: Box<dyn Read> = Box::new(io::Cursor::new(start).chain(file));
            Source::Log(Box::new(SavedLog::new(text, &name)), subject, lost)
        };
        Ok(Self {
            name,
            source,
            selection: Selection::default(),
            identity: (metadata.dev(), metadata.ino()),
        })
    }

    /// There is none for a log.
    pub(crate) fn header(&self) -> Option<&Header> {
        match &self.source {
            Source::Trace(reader, _) => Some(reader.header()),
            Source::Log(..) => None,
        }
    }

    /// Refuses an output that would take the input's place.
    pub(crate) fn check_output(&self, path: Option<&Path>) -> Result<()> {
        let existing = path.and_then(|path| fs::metadata(path).ok()).filter(fs::Metadata::is_file);
        if existing.is_some_and(|existing| (existing.dev(), existing.ino()) == self.identity) {
            bail!("the output would overwrite the input, {}", self.name);
        }
        Ok(())
    }

    /// Passes every event to `take`, in order of time.
    #[inline]
    pub(crate) fn read(
        self,
        mut take: impl FnMut(&Event, &Names) -> Result<()>,
    ) -> Result<Summary> {
        let (mut summary, mut progress) = (Summary::default(), Progress::new(&self.name));
        let mut is_selected = self.selection.test();
        let mut take = |event: &Event, names: &Names| {
            summary.duration_ns = summary.duration_ns.max(event.end_ns());
            if !is_selected(event, names) {
                return Ok(());
            }
            if event.op == Op::Lost {
                let cause = printable(names.text(event, Field::Name).unwrap_or_default());
                let lost = summary.lost.entry(cause).or_default();
                *lost = lost.saturating_add(event.get(Field::Count).unwrap_or(0));
            }
            take(event, names)
        };
        match self.source {
            Source::Trace(mut reader, length) => {
                while reader.read_some(&mut take)? {
                    progress.show(|| percent(reader.offset(), length));
                }
                let mut header = reader.header().clone();
                if let Some(trailer) = reader.trailer() {
                    summary.duration_ns = summary.duration_ns.max(trailer.duration_ns);
                    header.hooks.extend_from_slice(&trailer.hooks);
                    header.warnings.extend_from_slice(&trailer.warnings);
                }
                summary.device_checks = reader.device_checks().into();
                summary.damage = reader.damage().map(|damage| damage.to_string());
                (summary.header, summary.names) = (Some(header), reader.into_names());
            }
            Source::Log(log, path, lost) => {
                summary.names = read_log(*log, path, lost, &mut progress, take)?;
            }
        }
        Ok(summary)
    }
}

fn read_log(
    mut log: SavedLog<Box<dyn Read>>,
    path: Vec<u8>,
    lost: u64,
    progress: &mut Progress<'_>,
    mut take: impl FnMut(&Event, &Names) -> Result<()>,
) -> Result<Names> {
    let (mut names, mut tasks) = (Names::default(), FxHashMap::default());
    let file = names.define(Definition::File(FileName {
        identity: String::new(),
        path,
        kind: FileKind::Regular,
    }));
    let mut event = Event::new(0, 0, Level::Meta, Op::Lost);
    for line in &mut log {
        let line::Event { time_ns, direction, address, size, level, task } = line?;
        let (level, place) = match level {
            line::Level::Vfs => (Level::Vfs, Field::Offset),
            line::Level::Blk => (Level::Blk, Field::Sector),
        };
        event.reuse(
            event.id + 1,
            time_ns,
            level,
            if direction == Direction::Read { Op::Read } else { Op::Write },
        );
        let define = || {
            Definition::Task(Task {
                pid: task.pid,
                comm: task.comm.as_bytes().into(),
                ..Task::default()
            })
        };
        event.set(
            Field::Task,
            *tasks.entry((task.pid, task.comm.0)).or_insert_with(|| names.define(define())),
        );
        event.set(Field::File, file);
        event.set(Field::Size, size);
        event.set(place, address);
        take(&event, &names)?;
        if event.id.is_multiple_of(1 << 16) {
            progress.show(|| format!("{} events", count(event.id)));
        }
    }
    if let lost @ 1.. = lost.saturating_add(log.lost()) {
        let cause = names.define(Definition::Text(b"log".into()));
        let event = Event::new(event.id + 1, event.time_ns, Level::Meta, Op::Lost);
        take(&event.with(Field::Count, lost).with(Field::Name, cause), &names)?;
    }
    Ok(names)
}

struct Progress<'a> {
    line: StatusLine,
    name: &'a str,
    last: Instant,
}

impl<'a> Progress<'a> {
    fn new(name: &'a str) -> Self {
        Self { line: StatusLine::new(), name, last: Instant::now() }
    }

    fn show(&mut self, how_far: impl FnOnce() -> String) {
        if self.last.elapsed() > PROGRESS_INTERVAL {
            self.line.show(|| format!("Reading {}: {}", self.name, how_far()));
            self.last = Instant::now();
        }
    }
}

/// A sentence on how the recording and a device's counters disagree, if they do.
pub(crate) fn device_caveat(check: &DeviceCheck) -> Option<String> {
    let mismatches: Vec<_> = [("read", check.read_bytes), ("written", check.write_bytes)]
        .into_iter()
        .filter(|(_, tally)| tally.unexplained().is_some())
        .map(|(direction, tally)| {
            let (counted, seen) = (count(tally.counted), count(tally.seen));
            format!("{counted} bytes {direction} where the recorder saw {seen}")
        })
        .collect();
    let device = printable(check.device.as_bytes());
    (!mismatches.is_empty())
        .then(|| format!("Mismatch: the device {device} counted {}.", mismatches.join(", and ")))
}

impl Summary {
    pub(crate) fn total_lost(&self) -> u64 {
        self.lost.values().fold(0, |sum, &lost| sum.saturating_add(lost))
    }

    /// Every reason why the input is not the whole story, each a sentence.
    pub(crate) fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        if let Some(damage) = &self.damage {
            caveats.push(format!("Incomplete: {damage}. Everything before that is here."));
        }
        if self.total_lost() > 0 {
            let causes: Vec<_> =
                self.lost.iter().map(|(cause, &lost)| format!("{cause} {}", count(lost))).collect();
            let (lost, causes) = (count(self.total_lost()), causes.join(", "));
            caveats.push(format!("Incomplete: up to {lost} events were lost ({causes})."));
        }
        caveats.extend(self.device_checks.iter().filter_map(device_caveat));
        let Some(header) = &self.header else { return caveats };
        if let Some(every) = header.sample {
            caveats.push(format!(
                "Sampled: one request in {} was kept, and counts are not scaled.",
                count(every)
            ));
        }
        if !header.filters.is_empty() {
            caveats
                .push(format!("Recorded with {}.", printable(header.filters.join(" ").as_bytes())));
        }
        caveats.extend(
            header
                .warnings
                .iter()
                .map(|text| format!("Blind spot: {}.", printable(text.as_bytes()))),
        );
        caveats
    }

    /// Prints the caveats, for a command whose output has no place for them.
    pub(crate) fn warn(&self) {
        self.caveats().iter().for_each(|caveat| tell(format_args!("warning: {caveat}")));
    }
}
