//! What the commands that analyse read: a trace or a seven-field log, from a file or a pipe.
//!
//! [`Input::open`] tells the two apart by their contents, [`Input::select`] narrows either to a time,
//! some paths and some processes, and [`Input::read`] streams its events. The [`Summary`] at the end says what the
//! input lacks. Warnings and progress go to an [`Observer`].
//!
//! ```
//! use iotracer_trace::input::Input;
//!
//! let log = tempfile::NamedTempFile::new()?;
//! std::fs::write(&log, "0.5;R;0;4096;VFS;db;7\n# lost 2\n0.7;W;0;100;VFS;db;7\n")?;
//!
//! let mut bytes = 0;
//! let summary = Input::open(log.path())?.read(|event, _names| {
//!     bytes += event.size();
//!     Ok(())
//! })?;
//! assert_eq!(bytes, 4196);
//! assert_eq!(summary.caveats(), ["Incomplete: up to 2 events were lost (log 2)."]);
//! # anyhow::Ok(())
//! ```

mod log;
mod observer;
mod selection;
mod sort;
mod summary;

use crate::{Event, Field, Header, MAGIC, Names, Reader};
use anyhow::{Context, Result, bail};
use iotracer_display::units::display_path;
use log::Log;
pub use log::LogOrigin;
pub use observer::{Observer, Progress, Silent};
pub use selection::Selection;
use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
    rc::Rc,
};
pub use summary::{Summary, Unfinished, device_caveat};

/// A trace or a log that has been opened, and not yet read.
pub struct Input {
    /// What messages call it.
    pub name: String,
    source: Source,
    selection: Selection,
    /// The device and inode.
    identity: (u64, u64),
    is_regular_file: bool,
    /// Whether a log's lines are put in order of time, which takes all of them.
    sorts: bool,
    /// Whether the caveats go to the observer too.
    warns: bool,
    observer: Rc<dyn Observer>,
}

enum Source {
    /// With the file's length.
    Trace(Box<Reader<File>>, u64),
    Log(Box<Log>),
}

impl Input {
    /// Opens a file, or standard input for `-`. Warnings are dropped.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, Rc::new(Silent), || Ok(None))
    }

    /// Like [`Input::open`], with an observer. If it is a log, `origin` is asked whether that is
    /// still in its tree.
    pub fn open_with(
        path: &Path,
        observer: Rc<dyn Observer>,
        origin: impl FnOnce() -> Result<Option<LogOrigin>>,
    ) -> Result<Self> {
        let (name, file) = match path == "-" {
            true => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
            false => (display_path(path), File::open(path)),
        };
        let file = file.with_context(|| format!("cannot open {name}"))?;
        let (metadata, mut start) = (file.metadata()?, Vec::new());
        let failure = || format!("cannot read {name}");
        // A stream of the tree refuses a read that has no room for a whole line.
        let mut rest = BufReader::with_capacity(64 << 10, file);
        (&mut rest).take(4096).read_to_end(&mut start).with_context(failure)?;
        let source = if !start.is_empty()
            && MAGIC.starts_with(&start[..start.len().min(MAGIC.len())])
        {
            let file = if metadata.is_file() {
                rest.into_inner()
            } else {
                // An event that took long has its end further on, so the reader must look ahead.
                let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
                copy.write_all(&start)
                    .and_then(|()| io::copy(&mut rest, &mut copy))
                    .with_context(failure)?;
                copy
            };
            let length = file.metadata()?.len();
            Source::Trace(Box::new(Reader::new(file).with_context(failure)?), length)
        } else if start.starts_with(&MAGIC[..8]) {
            bail!("{name} is a trace whose line endings have been converted; copy it as binary");
        } else {
            let text = Box::new(io::Cursor::new(start).chain(rest));
            Source::Log(Box::new(Log::open(text, &name, observer.clone(), origin)?))
        };
        Ok(Self {
            name,
            source,
            selection: Selection::default(),
            identity: (metadata.dev(), metadata.ino()),
            is_regular_file: metadata.is_file(),
            sorts: true,
            warns: false,
            observer,
        })
    }

    /// Narrows it to a part. Fails if none of the selected paths is in it.
    pub fn select(self, selection: Selection) -> Result<Self> {
        selection.check_paths(&self)?;
        Ok(Self { selection, ..self })
    }

    /// Has [`Input::read`] warn the observer of the events that had not ended and of the caveats, for
    /// a command whose output has no place for them.
    pub fn with_warnings(self) -> Self {
        Self { warns: true, ..self }
    }

    /// Has a log that comes through a pipe, and so may never end, passed on line by line.
    pub fn unsorted_if_piped(self) -> Self {
        Self { sorts: self.is_regular_file, ..self }
    }

    /// Whether the path of any of its files passes `test`.
    fn has_file(&self, test: impl Fn(&[u8]) -> bool) -> Result<bool> {
        match &self.source {
            Source::Trace(reader, _) => reader
                .has_file(|file| test(&file.path))
                .with_context(|| format!("cannot read {}", self.name)),
            Source::Log(log) => Ok(test(&log.path)),
        }
    }

    /// The observer that it was opened with, for messages about what is made of it.
    pub fn observer(&self) -> Rc<dyn Observer> {
        self.observer.clone()
    }

    /// The trace's header. A log has none.
    pub fn header(&self) -> Option<&Header> {
        match &self.source {
            Source::Trace(reader, _) => Some(reader.header()),
            Source::Log(..) => None,
        }
    }

    /// Refuses an output that would take the input's place.
    pub fn check_output(&self, path: Option<&Path>) -> Result<()> {
        let existing = path.and_then(|path| fs::metadata(path).ok()).filter(fs::Metadata::is_file);
        if existing.is_some_and(|existing| (existing.dev(), existing.ino()) == self.identity) {
            bail!("the output would overwrite the input, {}", self.name);
        }
        Ok(())
    }

    /// Passes every selected event to `take`, in order of time. An error from `take` ends that.
    #[inline]
    pub fn read(self, take: impl FnMut(&Event, &Names) -> Result<()>) -> Result<Summary> {
        self.read_renamed(|_, _, _| None, take)
    }

    /// Like [`Input::read`]. First `rename` gets each event of the selected time, and whether it
    /// is selected. If it returns the number of a name, the event is judged and taken as that.
    #[inline]
    pub fn read_renamed(
        self,
        mut rename: impl FnMut(&Event, &Names, bool) -> Option<u64>,
        mut take: impl FnMut(&Event, &Names) -> Result<()>,
    ) -> Result<Summary> {
        let (mut summary, mut progress) = (Summary::default(), self.observer.progress(&self.name));
        let (is_in_time, mut sieve) = (self.selection.time_test(), self.selection.sieve()?);
        let mut unfinished = Unfinished::default();
        let mut take = |event: &Event, names: &Names| {
            summary.duration_ns = summary.duration_ns.max(event.end_ns());
            if !is_in_time(event) {
                return Ok(());
            }
            let renamed;
            let is_selected = sieve.passes(event, names);
            let (event, is_selected) = match rename(event, names, is_selected) {
                Some(name) if Some(name) != event.get(Field::File) => {
                    renamed = event.with(Field::File, name);
                    (&renamed, sieve.passes(&renamed, names))
                }
                _ => (event, is_selected),
            };
            if !is_selected {
                return Ok(());
            }
            summary.count_loss(event, names);
            unfinished.add(event, names);
            take(event, names)
        };
        match self.source {
            Source::Trace(mut reader, length) => {
                while reader.read_some(&mut take)? {
                    progress(Progress::Bytes { read: reader.offset(), total: length });
                }
                summary.describe_trace(&reader);
                summary.names = reader.into_names();
            }
            Source::Log(log) => summary.names = log.read(self.sorts, &mut *progress, take)?,
        }
        drop(progress);
        self.selection.check_end(&self.name, summary.duration_ns, &sieve, &*self.observer)?;
        if self.warns {
            for warning in unfinished.warning().into_iter().chain(summary.caveats()) {
                self.observer.warn(&warning);
            }
        }
        Ok(summary)
    }
}
