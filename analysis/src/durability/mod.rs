//! What a power cut could have lost, going by what Linux promises and not by what a filesystem does.
//!
//! [`replay`] applies the calls to a model of the [`files`]. Each has [`data`], and names in
//! [`directories`]. What goes wrong on the way becomes [`findings`].

mod data;
mod directories;
mod files;
mod findings;
mod replay;

use crate::diagnose::{Diagnosis, Finding};
use anyhow::{Result, ensure};
use files::Files;
use findings::Mistake;
use iotracer_display::{
    table::{Table, wrap},
    units::{bytes, count, duration},
};
use iotracer_trace::{
    Header, View,
    input::{Input, Summary},
};
use replay::Replay;
use serde::Serialize;
use std::{
    ffi::OsStr,
    io::{self, Write},
    ops::Not,
    os::unix::ffi::OsStrExt,
    path::Path,
    time::Duration,
};

/// A program may have been about to sync a directory if the recording stopped so soon.
const GRACE_NS: u64 = 100_000_000;

/// What was at risk at one moment, and the mistakes of the whole trace. It serializes as
/// `durability --json`.
#[derive(Serialize)]
pub struct Durability {
    /// The moment.
    at_ns: u64,
    /// The most at risk first. Any sum of folded rows is last.
    files: Vec<Exposure>,
    findings: Vec<Finding>,
    /// What it cannot see, each a sentence.
    caveats: Vec<String>,
}

/// What is at risk under one path.
#[derive(Clone, Default, Serialize)]
struct Exposure {
    path: String,
    at_risk_bytes: u64,
    name_at_risk: bool,
    /// The longest that a byte or the name has been at risk so far.
    longest_exposure_ns: u64,
    #[serde(skip_serializing_if = "Not::not")]
    deleted: bool,
    /// It has had stores through a mapping, which are not counted.
    #[serde(skip_serializing_if = "Not::not")]
    mapped: bool,
    /// It is the sum of so many files.
    #[serde(skip_serializing_if = "Option::is_none")]
    folded: Option<u64>,
}

impl Exposure {
    fn other_files() -> Self {
        Self { path: "(other files)".into(), ..Self::default() }
    }

    fn is_at_risk(&self) -> bool {
        self.at_risk_bytes > 0 || self.name_at_risk
    }
}

/// Whether a sync of a directory would be in the trace.
fn is_recorded(directory: &[u8], header: &Header) -> bool {
    let directory = Path::new(OsStr::from_bytes(directory));
    header.paths.is_empty() || header.paths.iter().any(|root| directory.starts_with(root))
}

/// Adds the names that still lack their directory's sync to the mistakes. Returns whether some are in
/// a directory that was not recorded.
fn judge_names(files: &mut Files, header: &Header, end_ns: u64) -> bool {
    let (settled_ns, mut has_unrecorded) =
        (if header.command.is_empty() { end_ns.saturating_sub(GRACE_NS) } else { end_ns }, false);
    for (_, file) in files.by_inode.iter().filter(|it| it.1.is_selected) {
        for name in file.names.iter().filter(|name| name.is_at_risk()) {
            if !is_recorded(&files.directories.all[name.directory].path, header) {
                has_unrecorded = true;
            } else if let Some(((new, _), (_, _, site))) = name.new.zip(file.last_sync)
                && file.lacks_directory_sync(name)
                && new.end_ns <= settled_ns
            {
                files.mistakes.add(
                    Mistake::MissingDirectorySync,
                    name.path,
                    file.written_bytes,
                    site,
                );
            }
        }
    }
    has_unrecorded
}

impl Durability {
    /// Reads all of `input`, for the moment `at` after its start or else for its end. What the input
    /// has selected narrows the files that are listed; every sync counts.
    ///
    /// # Errors
    ///
    /// Fails if it cannot be read, or is a seven-field log.
    pub fn from_input(input: Input, at: Option<Duration>) -> Result<Self> {
        let header = input.header().cloned();
        ensure!(
            header.is_some(),
            "{} is a seven-field log, which has no syncs; `iotracectl record` has them",
            input.name
        );
        let (header, mut replay, mut rows) = (header.unwrap_or_default(), Replay::default(), None);
        replay.has_all_opens = !header.command.is_empty() && header.paths.is_empty();
        let asked_ns = at.map_or(u64::MAX, |at| at.as_nanos().try_into().unwrap_or(u64::MAX));
        let summary = input.read_renamed(
            |event, names, is_selected| {
                if event.time_ns > asked_ns && rows.is_none() {
                    replay.advance(asked_ns);
                    rows = Some(replay.files.exposures(asked_ns, names));
                }
                replay.advance(event.time_ns);
                replay.add(View::new(event, names), is_selected);
                None
            },
            |_, _| Ok(()),
        )?;
        let at_ns = asked_ns.min(summary.duration_ns);
        let files = rows.unwrap_or_else(|| {
            replay.advance(at_ns);
            replay.files.exposures(at_ns, &summary.names)
        });
        replay.advance(summary.duration_ns);

        let has_unrecorded = judge_names(&mut replay.files, &header, summary.duration_ns);
        let lacks_calls = header.sample.is_some()
            || header.filters.iter().any(|it| {
                it.starts_with("--op") || (it.starts_with("--level") && !it.contains("vfs"))
            });
        let mut caveats = caveats(&summary, &replay, &files);
        let more = [
            (
                lacks_calls,
                "The trace lacks some calls, so these figures can be too high or too low, and no mistakes were looked for.",
            ),
            (
                has_unrecorded,
                "Some names are in directories that were not recorded, whose syncs are not seen. Record the directory, and not only the file.",
            ),
            (
                at.is_some() && asked_ns > at_ns,
                "The trace ends before --at, so this is for its end.",
            ),
        ];
        caveats.extend(more.iter().filter(|it| it.0).map(|it| it.1.to_owned()));
        let findings =
            if lacks_calls { Vec::new() } else { replay.files.mistakes.finish(&summary.names) };
        Ok(Self { at_ns, files, findings, caveats })
    }

    /// Writes the `limit` files that are most at risk, and the findings, for a terminal.
    ///
    /// # Errors
    ///
    /// Fails if `out` does.
    pub fn write_text(&self, out: &mut impl Write, limit: usize) -> io::Result<()> {
        let at_risk = || self.files.iter().filter(|file| file.is_at_risk());
        let size = at_risk().fold(0, |sum: u64, file| sum.saturating_add(file.at_risk_bytes));
        let loss = match at_risk().filter(|file| file.name_at_risk).count() as u64 {
            0 if size == 0 => "nothing that calls had written or named".into(),
            0 => format!("{} of data", bytes(size)),
            1 => format!("{} of data and 1 name", bytes(size)),
            names => format!("{} of data and {} names", bytes(size), count(names)),
        };
        writeln!(out, "A power cut at {} could have lost {loss}.", duration(self.at_ns))?;
        self.caveats.iter().try_for_each(|caveat| writeln!(out, "{}", wrap(caveat, "")))?;

        let mut table = Table::new(&["data at risk>", "name", "longest exposure>", "path<"]);
        for file in self.files.iter().take(limit) {
            let data = if file.at_risk_bytes == 0 { "-".into() } else { bytes(file.at_risk_bytes) };
            let name = match (file.deleted, file.name_at_risk) {
                (true, _) => "deleted",
                (false, true) => "at risk",
                (false, false) => "safe",
            };
            let unknown = if file.mapped { " + stores" } else { "" };
            table.row([
                data + unknown,
                name.into(),
                duration(file.longest_exposure_ns),
                file.path.clone(),
            ]);
        }
        table.note_more(self.files.len().saturating_sub(limit));
        if !table.is_empty() {
            writeln!(out)?;
            table.write(out, "  ")?;
        }
        writeln!(out)?;
        Diagnosis { findings: self.findings.clone(), caveats: Vec::new() }.write_text(out)
    }
}

/// What the trace, and the model of it, cannot tell.
fn caveats(summary: &Summary, replay: &Replay, rows: &[Exposure]) -> Vec<String> {
    let (mut caveats, header) = (summary.caveats(), summary.header.clone().unwrap_or_default());
    if let Some(first) = rows.iter().find(|row| row.mapped) {
        caveats.push(format!(
            "Stores through a mapping are not calls, and are not counted. They are at risk until an \
             msync or fsync, in files such as {}.",
            first.path
        ));
    }
    let is_off_device = |device: Option<u32>| {
        device.is_some_and(|it| it >> 20 == 0) && !replay.on_device.contains(&device)
    };
    let more = [
        (
            summary.total_lost() > 0,
            "A lost write makes a file look safer than it was, and a lost sync less safe.",
        ),
        (
            !header.hooks.is_empty()
                && !header.hooks.iter().any(|hook| hook.contains("sync_filesystem")),
            "This trace is from before sync and syncfs were recorded, so what they covered counts as at risk.",
        ),
        (
            replay
                .files
                .by_inode
                .iter()
                .any(|(_, file)| file.is_selected && is_off_device(file.device)),
            "Some files had no bios and may be on no disk. On tmpfs a power cut loses everything, \
             and on NFS or FUSE a sync is as good as its server.",
        ),
        (
            replay.has_coarsened,
            "Folded: there were so many scattered writes that the gaps between some count as at risk.",
        ),
        (
            replay.files.folded.is_some(),
            "Folded: minor files are added up as (other files). They are followed no further, so \
             only a sync of all filesystems makes them safe here.",
        ),
    ];
    caveats.extend(more.iter().filter(|it| it.0).map(|it| it.1.to_owned()));
    caveats
}
