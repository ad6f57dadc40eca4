//! OTF2, for the viewers of high-performance computing: calls on files' handles and bios on devices'.

mod library;

use crate::scratch::{Scratch, uninterrupted};
use anyhow::{Context, Result, ensure};
use iotracer_display::units::{display_path, printable};
use iotracer_trace::{
    Event, Field, Level, Names, Op,
    input::{Input, Summary},
};
use library::{Archive, NONE};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BinaryHeap, fs, hash::Hash, path::Path};

// The values of the library's enums.
const NON_BLOCKING: u32 = 1;
const PROCESS: u8 = 1;
const THREAD: u8 = 1;
const OF_THE_SYSTEM: u32 = 1;
const PRE_CREATED: u32 = 1;
const READ_WRITE: u8 = 2;

/// Things by number, in order of their first use.
struct Numbered<K> {
    numbers: FxHashMap<K, usize>,
    all: Vec<(K, String)>,
}

/// Something that is still to happen: when, in which order, where, on which handle, to which
/// operation, and its result if it is the completion.
type Later = (u64, bool, usize, u32, u64, u64);

struct Export {
    archive: Archive,
    /// By process and thread. A device has no process.
    locations: Numbered<(Option<u32>, u64)>,
    /// By whether it is a device's, and the number of the name.
    handles: Numbered<(bool, u64)>,
    later: BinaryHeap<Reverse<Later>>,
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
    fn catch_up(&mut self, now_ns: u64) -> Result<()> {
        while let Some(&Reverse((time_ns, ends, location, handle, id, result))) =
            self.later.peek().filter(|next| next.0.0 <= now_ns)
        {
            self.later.pop();
            match ends {
                true => self.archive.complete(location, time_ns, handle, result, id)?,
                false => self.archive.issued(location, time_ns, handle, id)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, event: &Event, names: &Names) -> Result<()> {
        let mode = match event.op {
            Op::Read => 0,
            Op::Write => 1,
            op if op.is_sync() || op == Op::Flush => 2,
            _ => return Ok(()),
        };
        let (location, handle) = match (event.level, names.task(event), names.file(event)) {
            (Level::Blk, ..) => {
                let number = event.get(Field::Device).unwrap_or(u64::MAX);
                let name = || {
                    format!("/dev/{}", printable(names.text_numbered(number).unwrap_or(b"unknown")))
                };
                (
                    self.locations.number((None, number), name),
                    self.handles.number((true, number), name),
                )
            }
            (Level::Vfs, Some(task), Some(file)) => (
                self.locations.number((Some(task.pid), task.tid.into()), || {
                    format!("{} {}", printable(&task.comm), task.tid)
                }),
                self.handles
                    .number((false, event.get(Field::File).unwrap_or(0)), || printable(&file.path)),
            ),
            _ => return Ok(()),
        };
        self.catch_up(event.time_ns)?;
        // A thread can have several under way, so each is told as one that does not block.
        let (handle, requested) =
            (handle as u32, event.get(Field::Requested).unwrap_or(event.size()));
        self.archive.begin(
            location,
            event.time_ns,
            handle,
            mode,
            NON_BLOCKING,
            requested,
            event.id,
        )?;
        let issued_ns =
            event.time_ns.saturating_add(event.get(Field::Queue).unwrap_or(0)).min(event.end_ns());
        // One that had not ended is never completed, and such a bio may not have been issued.
        let has_ended = event.pending_ns().is_none();
        let is_issued = has_ended || event.level != Level::Blk || event.get(Field::Queue).is_some();
        let steps =
            [is_issued.then_some((issued_ns, false)), has_ended.then_some((event.end_ns(), true))];
        self.later.extend(steps.into_iter().flatten().map(|(time_ns, ends)| {
            Reverse((time_ns, ends, location, handle, event.id, event.size()))
        }));
        Ok(())
    }

    fn finish(mut self, summary: &Summary) -> Result<()> {
        self.catch_up(u64::MAX)?;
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
        for (number, (((process, _), name), events)) in
            (0..).zip(self.locations.all.iter().zip(counts))
        {
            let (known, group) = (groups.all.len(), groups.number(*process, String::new));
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
            archive.paradigm(number, key, name, 0, OF_THE_SYSTEM, 0, None, None, None)?;
        }
        for (number, ((is_device, _), name)) in (0..).zip(&self.handles.all) {
            let name = archive.string(name)?;
            archive.file(number, name, 0)?;
            archive.handle(number, name, number, (*is_device).into(), PRE_CREATED, NONE, NONE)?;
            archive.handle_state(number, READ_WRITE, 0)?;
        }
        self.archive.close()
    }
}

/// Writes an archive: `NAME.otf2` with `NAME.def` and `NAME/`, or else `traces.otf2` in a directory.
pub fn write(input: Input, output: &Path) -> Result<Summary> {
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
        later: BinaryHeap::new(),
    };
    let summary = input.read(|event, names| export.add(event, names))?;
    export.finish(&summary)?;
    uninterrupted(|| {
        fs::create_dir_all(directory)?;
        parts.iter().try_for_each(|part| {
            fs::rename(scratch.path().join(part.file_name().unwrap_or_default()), part)
        })
    })?;
    Ok(summary)
}
