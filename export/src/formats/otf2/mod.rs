//! OTF2, for the viewers of high-performance computing: calls on files' handles and bios on devices'.

mod library;

use crate::scratch::{Scratch, uninterrupted};
use anyhow::{Context, Result, ensure};
use iotracer_display::units::{display_path, printable};
use iotracer_trace::{
    Bio, FileId, Op, TextId, Typed, View,
    input::{Input, Summary},
};
use library::{Archive, NONE};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BinaryHeap, fs, hash::Hash, path::Path};

// The values of the library's enums.
const READ: u8 = 0;
const WRITE: u8 = 1;
const FLUSH: u8 = 2;
const NON_BLOCKING: u32 = 1;
const PROCESS: u8 = 1;
const THREAD: u8 = 1;
const OS_PARADIGM: u32 = 1;
const PRE_CREATED: u32 = 1;
const READ_WRITE: u8 = 2;

/// Things by number, in order of their first use.
struct Numbered<K> {
    numbers: FxHashMap<K, usize>,
    all: Vec<(K, String)>,
}

/// Where operations happen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Location {
    Thread { pid: u32, tid: u32 },
    Device(Option<TextId>),
}

/// What they are done to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Handle {
    File(Option<FileId>),
    Device(Option<TextId>),
}

/// A record whose time has not come. The fields are in the order to sort by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Deferred {
    time_ns: u64,
    /// It is the operation's completion, and not its issue.
    completes: bool,
    location: usize,
    handle: u32,
    id: u64,
    size: u64,
}

struct Export {
    archive: Archive,
    locations: Numbered<Location>,
    handles: Numbered<Handle>,
    deferred: BinaryHeap<Reverse<Deferred>>,
}

impl<K: Copy + Eq + Hash> Numbered<K> {
    fn new() -> Self {
        Self { numbers: FxHashMap::default(), all: Vec::new() }
    }

    fn number(&mut self, key: K, name: impl FnOnce() -> String) -> usize {
        *self.numbers.entry(key).or_insert_with(|| {
            self.all.push((key, name()));
            self.all.len() - 1
        })
    }
}

impl Export {
    fn write_until(&mut self, now_ns: u64) -> Result<()> {
        while let Some(&Reverse(Deferred { time_ns, completes, location, handle, id, size })) =
            self.deferred.peek().filter(|next| next.0.time_ns <= now_ns)
        {
            self.deferred.pop();
            match completes {
                true => self.archive.complete(location, time_ns, handle, size, id)?,
                false => self.archive.issued(location, time_ns, handle, id)?,
            }
        }
        Ok(())
    }

    /// The numbers of an event's location and handle, if it has them.
    fn place(&mut self, event: View<'_>) -> Option<(usize, usize)> {
        match event.typed() {
            Typed::Bio(bio) => {
                let name = || format!("/dev/{}", printable(bio.device().unwrap_or(b"unknown")));
                let location = self.locations.number(Location::Device(bio.device_id()), name);
                Some((location, self.handles.number(Handle::Device(bio.device_id()), name)))
            }
            Typed::Call(call) => {
                let (task, file) = (call.task()?, call.file()?);
                let thread = Location::Thread { pid: task.pid, tid: task.tid };
                let name = || format!("{} {}", printable(&task.comm), task.tid);
                let handle =
                    self.handles.number(Handle::File(call.file_id()), || printable(&file.path));
                Some((self.locations.number(thread, name), handle))
            }
            _ => None,
        }
    }

    fn add(&mut self, event: View<'_>) -> Result<()> {
        let mode = match event.op {
            Op::Read => READ,
            Op::Write => WRITE,
            op if event.operation().is_sync() || op == Op::Flush => FLUSH,
            _ => return Ok(()),
        };
        let Some((location, handle)) = self.place(event) else { return Ok(()) };
        let (time_ns, id, size, handle) = (event.time_ns, event.id, event.size(), handle as u32);
        self.write_until(time_ns)?;
        // A thread can have several in flight, so each is written as non-blocking.
        let requested = event.requested().unwrap_or(size);
        self.archive.begin(location, time_ns, handle, mode, NON_BLOCKING, requested, id)?;

        let mut defer = |time_ns, completes| {
            self.deferred.push(Reverse(Deferred {
                time_ns,
                completes,
                location,
                handle,
                id,
                size,
            }));
        };
        // One that had not ended is never completed, and such a bio may not have been issued.
        let has_ended = event.pending_ns().is_none();
        let queue_ns = event.as_bio().map_or(Some(0), Bio::queue_ns);
        if has_ended || queue_ns.is_some() {
            defer(time_ns.saturating_add(queue_ns.unwrap_or(0)).min(event.end_ns()), false);
        }
        if has_ended {
            defer(event.end_ns(), true);
        }
        Ok(())
    }

    fn finish(mut self, summary: &Summary) -> Result<()> {
        self.write_until(u64::MAX)?;
        let (counts, archive) = (self.archive.end_events()?, &mut self.archive);
        ensure!(!counts.is_empty(), "there are no reads, writes or syncs to export");
        let header = summary.header.as_ref();
        archive.clock(
            1_000_000_000,
            0,
            summary.duration_ns,
            header.map_or(u64::MAX, |header| header.wall_clock_ns),
        )?;
        let (host, class) = (
            archive.string(&printable(header.map_or("unknown", |h| &h.host).as_bytes()))?,
            archive.string("machine")?,
        );
        archive.node(0, host, class, NONE)?;
        let mut groups = Numbered::new();
        for (number, ((location, name), events)) in (0..).zip(self.locations.all.iter().zip(counts))
        {
            let process = match *location {
                Location::Thread { pid, .. } => Some(pid),
                Location::Device(_) => None,
            };
            let (known, group) = (groups.all.len(), groups.number(process, String::new));
            if group == known {
                let name = archive.string(
                    &process.map_or("block devices".into(), |pid| format!("process {pid}")),
                )?;
                archive.group(group as u32, name, PROCESS, 0, NONE)?;
            }
            let name = archive.string(name)?;
            archive.location(number, name, THREAD, events, group as u32)?;
        }
        for (number, (key, name)) in
            (0..).zip([("POSIX", "POSIX I/O"), ("BLOCK", "Block layer I/O")])
        {
            let (key, name) = (archive.string(key)?, archive.string(name)?);
            archive.paradigm(number, key, name, 0, OS_PARADIGM, 0, None, None, None)?;
        }
        for (number, (handle, name)) in (0..).zip(&self.handles.all) {
            let name = archive.string(name)?;
            archive.file(number, name, 0)?;
            let paradigm = matches!(handle, Handle::Device(_)).into();
            archive.handle(number, name, number, paradigm, PRE_CREATED, NONE, NONE)?;
            archive.handle_state(number, READ_WRITE, 0)?;
        }
        self.archive.close()
    }
}

/// Writes an archive: `NAME.otf2` with `NAME.def` and `NAME/`, or else `traces.otf2` in a directory.
pub(super) fn write(input: Input, output: &Path) -> Result<Summary> {
    let anchor = if output.extension().is_some_and(|e| e == "otf2") {
        output.into()
    } else {
        output.join("traces.otf2")
    };
    let anchor = std::path::absolute(anchor)?;
    let parts = ["", "def", "otf2"].map(|extension| anchor.with_extension(extension));
    if let Some(existing) = parts.iter().find(|part| part.exists()) {
        anyhow::bail!(
            "{} exists; remove it, or choose another name with -o",
            display_path(existing)
        );
    }
    // The archive is made apart, so that a failure or a signal leaves nothing.
    let directory = anchor.parent().context("the output has no directory")?;
    let existing = directory.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(directory);
    let scratch = Scratch::new_in(existing)
        .with_context(|| format!("cannot write in {}", display_path(existing)))?;
    let archive =
        Archive::create(scratch.path(), Path::new(anchor.file_stem().unwrap_or_default()))?;
    let mut export = Export {
        archive,
        locations: Numbered::new(),
        handles: Numbered::new(),
        deferred: BinaryHeap::new(),
    };
    let summary = input.read(|event, names| export.add(View::new(event, names)))?;
    export.finish(&summary)?;
    uninterrupted(|| {
        fs::create_dir_all(directory)?;
        parts.iter().try_for_each(|part| {
            fs::rename(scratch.path().join(part.file_name().unwrap_or_default()), part)
        })
    })?;
    Ok(summary)
}
