//! The totals of directories and extensions, which each file's row is added to when it is final.

use super::{model::File, usage::Tally};
use iotracer_display::units::printable;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, ops::Not};

/// With more, the quieter half of the directories count only in those above them.
const MAX_DIRECTORIES: usize = 1 << 14;
/// Further extensions or commands are added up in one row.
const MAX_NAMES: usize = 1 << 12;

/// What a row of several files or processes is of.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub(crate) enum Group {
    /// With all that is below it.
    Directory {
        path: String,
    },
    /// What follows the last dot of a file's name. It is empty for the names without one.
    Extension {
        extension: String,
    },
    Command {
        comm: String,
    },
}

#[derive(Serialize)]
pub(crate) struct GroupRow {
    #[serde(flatten)]
    pub group: Group,
    #[serde(flatten)]
    pub tally: Tally,
    /// It is the sum of minor ones.
    #[serde(skip_serializing_if = "Not::not")]
    pub folded: bool,
    /// It is a directory that has nothing but what one directory in it has.
    #[serde(skip)]
    pub is_passage: bool,
}

#[derive(Default)]
pub(super) struct FileGroups {
    /// Each has the files that are directly in it, and the directories that were folded into it.
    directories: FxHashMap<Vec<u8>, Tally>,
    pub has_folded_directories: bool,
    extensions: ByName,
}

/// A bounded number of rows, and the sum of the rest.
#[derive(Default)]
pub(super) struct ByName {
    rows: FxHashMap<Vec<u8>, Tally>,
    pub rest: Tally,
}

/// The directory that a path is in. A log's file may have none.
fn parent(path: &[u8]) -> Option<&[u8]> {
    let slash = path.iter().rposition(|&byte| byte == b'/').filter(|_| path != b"/")?;
    Some(&path[..slash.max(1)])
}

fn extension(path: &[u8]) -> &[u8] {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let dot = name.iter().rposition(|&byte| byte == b'.').filter(|&dot| dot > 0);
    dot.map_or(b"", |dot| &name[dot + 1..])
}

/// Looks a row up, without a copy of its key unless it is new.
fn add_to(rows: &mut FxHashMap<Vec<u8>, Tally>, key: &[u8], tally: &Tally) {
    match rows.get_mut(key) {
        Some(row) => row.merge(tally),
        None => _ = rows.insert(key.into(), tally.clone()),
    }
}

fn busiest_first(mut rows: Vec<GroupRow>) -> Vec<GroupRow> {
    rows.sort_by(|a, b| b.tally.load().cmp(&a.tally.load()).then_with(|| a.group.cmp(&b.group)));
    rows
}

impl GroupRow {
    fn new(group: Group, tally: Tally) -> Self {
        Self { group, tally, folded: false, is_passage: false }
    }

    /// What a table calls it.
    pub(crate) fn label(&self) -> String {
        match &self.group {
            Group::Extension { extension } if extension.is_empty() => "(none)".into(),
            Group::Extension { extension } if !self.folded => format!(".{extension}"),
            Group::Directory { path: text }
            | Group::Extension { extension: text }
            | Group::Command { comm: text } => text.clone(),
        }
    }

    /// How many directories down from the root it is.
    pub(super) fn depth(&self) -> usize {
        self.label().split('/').filter(|name| !name.is_empty()).count()
    }
}

impl ByName {
    pub(super) fn add(&mut self, name: &[u8], tally: &Tally) {
        if self.rows.len() < MAX_NAMES || self.rows.contains_key(name) {
            add_to(&mut self.rows, name, tally);
        } else {
            self.rest.merge(tally);
        }
    }

    /// The busiest first, and last any rest under the name `others`.
    pub(super) fn finish(self, group: fn(String) -> Group, others: &str) -> Vec<GroupRow> {
        let row = |(name, tally): (Vec<u8>, _)| GroupRow::new(group(printable(&name)), tally);
        let mut rows = busiest_first(self.rows.into_iter().map(row).collect());
        if self.rest.usage.calls > 0 || self.rest.bytes() > 0 {
            rows.push(GroupRow { folded: true, ..GroupRow::new(group(others.into()), self.rest) });
        }
        rows
    }
}

impl FileGroups {
    pub(super) fn add(&mut self, path: &[u8], file: &File) {
        let tally = file.tally();
        if !file.is_directory {
            self.extensions.add(extension(path), &tally);
        }
        let directory = if file.is_directory { Some(path) } else { parent(path) };
        add_to(&mut self.directories, directory.unwrap_or(b"."), &tally);
        if self.directories.len() > MAX_DIRECTORIES {
            self.fold_directories();
        }
    }

    #[cold]
    fn fold_directories(&mut self) {
        self.has_folded_directories = true;
        let mut rows: Vec<_> = self.directories.drain().collect();
        rows.select_nth_unstable_by_key(MAX_DIRECTORIES / 4, |(_, tally)| Reverse(tally.load()));
        let mut quiet = rows.split_off(MAX_DIRECTORIES / 4);
        // Each round takes the quiet ones a level up, where they meet.
        while quiet.len() > MAX_DIRECTORIES / 4 {
            let mut above = FxHashMap::default();
            for (path, tally) in &quiet {
                add_to(&mut above, parent(path).unwrap_or(b"/"), tally);
            }
            quiet = above.into_iter().collect();
        }
        self.directories.extend(rows);
        quiet.iter().for_each(|(path, tally)| add_to(&mut self.directories, path, tally));
    }

    /// The directories and the extensions, the busiest first.
    pub(super) fn finish(self) -> [Vec<GroupRow>; 2] {
        // With how many parts each has. A directory sorts before those in it, so it is taken after them.
        let mut open: BTreeMap<_, _> =
            self.directories.into_iter().map(|(path, tally)| (path, (tally, 2))).collect();
        let mut directories = Vec::new();
        while let Some((path, (tally, parts))) = open.pop_last() {
            if let Some(parent) = parent(&path) {
                let above = open.entry(parent.into()).or_default();
                above.0.merge(&tally);
                above.1 += 1;
            }
            let row = GroupRow::new(Group::Directory { path: printable(&path) }, tally);
            directories.push(GroupRow { is_passage: parts == 1, ..row });
        }
        let of_extension = |extension| Group::Extension { extension };
        [busiest_first(directories), self.extensions.finish(of_extension, "(other extensions)")]
    }
}
