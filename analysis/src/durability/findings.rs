//! The mistakes that programs make when they mean their data to be durable.

use super::directories::split;
use crate::{
    bounded::{BoundedMap, Weight},
    diagnose::{Cost, Finding},
    events::path_text,
};
use iotracer_display::units::{count, printable};
use iotracer_trace::{Names, profile::CallSite};
use serde_json::json;
use std::cmp::Reverse;

/// The ends of the names of files that their programs make anew after a crash. All but the first two
/// are PostgreSQL's.
const DISPOSABLE: [&str; 5] =
    [".pid", ".lock", "pg_internal.init", "pgstat.stat", "current_logfiles"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mistake {
    RenameWithoutSync,
    MissingDirectorySync,
    SyncRetriedAfterError,
    SyncWithoutFlush,
}

/// By mistake and path.
#[derive(Default)]
pub(super) struct Mistakes(BoundedMap<(Mistake, usize), Tally>);

#[derive(Default)]
struct Tally {
    times: u64,
    /// The chances to make it that were not taken.
    avoided: u64,
    /// The most that were at risk.
    bytes: u64,
    site: Option<CallSite>,
}

impl Weight for Tally {
    fn weight(&self) -> u64 {
        self.times
    }
}

impl Mistake {
    /// Its rule, what has happened, and the remedy.
    fn words(self) -> [&'static str; 3] {
        match self {
            Self::RenameWithoutSync => [
                "rename-without-sync",
                "A new file was renamed to this before its data was synced, so a crash can leave it empty",
                "Call fsync on the file before the rename, and on its directory after it.",
            ],
            Self::MissingDirectorySync => [
                "missing-directory-sync",
                "The file was synced, but its directory was not after it got this name, so a crash can \
                 take the name away",
                "Open the directory and call fsync on it, after the file has been created or renamed.",
            ],
            Self::SyncRetriedAfterError => [
                "sync-retried-after-error",
                "A sync failed, and the next succeeded without the data having been written again. \
                 Linux drops what it could not write, so that success does not cover it",
                "After a failed sync write the data again, or stop and recover from a log.",
            ],
            Self::SyncWithoutFlush => [
                "sync-without-flush",
                "A sync succeeded, but no flush reached the disk, which has a volatile write cache",
                "Mount the filesystem without nobarrier, or turn the disk's write cache off. It is \
                 safe as it is only if that cache outlasts a power cut.",
            ],
        }
    }
}

impl Mistakes {
    pub(super) fn add(
        &mut self,
        mistake: Mistake,
        path: usize,
        bytes: u64,
        site: Option<CallSite>,
    ) {
        let tally = self.0.entry((mistake, path));
        (tally.times, tally.bytes, tally.site) = (tally.times + 1, tally.bytes.max(bytes), site);
    }

    /// A sync has had its flush. One without is then more likely to be a gap in the trace.
    pub(super) fn note_flush(&mut self, path: usize) {
        self.0.entry((Mistake::SyncWithoutFlush, path)).avoided += 1;
    }

    /// The most bytes first.
    pub(super) fn finish(self, names: &Names) -> Vec<Finding> {
        let describe =
            |((mistake, path), Tally { times, avoided, bytes, site }): ((Mistake, _), _)| {
                let whole = names.path_numbered(path)?;
                let is_disposable =
                    matches!(mistake, Mistake::RenameWithoutSync | Mistake::MissingDirectorySync)
                        && DISPOSABLE.iter().any(|end| whole.ends_with(end.as_bytes()));
                if is_disposable || times <= avoided {
                    return None;
                }
                let [rule, what, advice] = mistake.words();
                let repeats = if times > 1 {
                    format!(" That happened {} times.", count(times))
                } else {
                    String::new()
                };
                let mut evidence = json!({ "times": times, "bytes": bytes });
                if mistake == Mistake::MissingDirectorySync {
                    evidence["directory"] = printable(split(&whole)?.0).into();
                }
                Some(Finding {
                    rule,
                    path: path_text(path, names),
                    summary: format!("{what}.{repeats}"),
                    evidence,
                    cost: Cost::at_risk(bytes),
                    advice,
                    stack: site.and_then(|site| names.text_numbered(site.stack.0)).map(printable),
                    source: site.and_then(|site| site.source(names)).map(printable),
                })
            };
        let mut findings: Vec<_> = self.0.into_iter().filter_map(describe).collect();
        findings.sort_by_cached_key(|it| (Reverse(it.cost.bytes), it.rule, it.path.clone()));
        findings
    }
}
