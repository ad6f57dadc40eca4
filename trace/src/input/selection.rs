//! The part of an input that a command is asked about.

use super::{Input, Observer};
use crate::{Event, Field, Names, Op};
use anyhow::{Result, bail};
use iotracer_display::units::{display_path, duration};
use rustc_hash::FxHashMap;
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

/// A part of an input. The default is all of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Only what began so long after the start or later.
    pub from: Option<Duration>,
    /// Only what began before then.
    pub to: Option<Duration>,
    /// Only these files, or those below these directories, and what is on no file.
    pub paths: Vec<PathBuf>,
}

/// What a `--path` stands for: itself, as a log is called, and made absolute, as a trace has it.
fn spellings(path: &PathBuf) -> [PathBuf; 2] {
    [std::path::absolute(path).unwrap_or_else(|_| path.clone()), path.clone()]
}

fn is_below(path: &[u8], roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| Path::new(OsStr::from_bytes(path)).starts_with(root))
}

impl Selection {
    /// Fails if no `--path` matches a file of the input, and warns if only some do.
    pub(super) fn check_paths(&self, input: &Input) -> Result<()> {
        let mut unmatched = Vec::new();
        for path in &self.paths {
            let roots = spellings(path);
            if !input.has_file(|file| is_below(file, &roots))? {
                unmatched.push(format!("--path {}", display_path(path)));
            }
        }
        if unmatched.is_empty() {
            return Ok(());
        }
        let message = format!(
            "nothing matches {}: {} has no file at or below it",
            unmatched.join(" or "),
            input.name
        );
        if unmatched.len() == self.paths.len() {
            bail!(message);
        }
        input.observer.warn(&message);
        Ok(())
    }

    /// A test of whether an event is in the selected time.
    pub(super) fn time_test(&self) -> impl Fn(&Event) -> bool {
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let (from, to) = (self.from.map_or(0, nanoseconds), self.to.map(nanoseconds));
        // A loss is noticed only after it has happened.
        move |event| {
            event.time_ns >= from
                && (to.is_none_or(|to| event.time_ns < to) || event.op == Op::Lost)
        }
    }

    /// A test of whether an event is on a selected file, or on none.
    pub(super) fn path_test(&self) -> impl FnMut(&Event, &Names) -> bool {
        let roots: Vec<_> = self.paths.iter().flat_map(spellings).collect();
        // By the number of a file's name: whether it is selected.
        let mut cache = FxHashMap::default();
        move |event, names| {
            let mut is_selected = |number| {
                *cache.entry(number).or_insert_with(|| {
                    let path = names.path_number(number).and_then(|path| names.path_numbered(path));
                    path.is_some_and(|path| is_below(&path, &roots))
                })
            };
            roots.is_empty()
                || event.get(Field::File).is_none_or(&mut is_selected)
                || event.get(Field::NewFile).is_some_and(is_selected)
        }
    }

    /// Warns if `--from` leaves nothing of an input that ends at `end_ns`.
    pub(super) fn check_end(&self, name: &str, end_ns: u64, observer: &dyn Observer) {
        if self.from.is_some_and(|from| from > Duration::from_nanos(end_ns)) {
            let end = duration(end_ns);
            observer.warn(&format!("nothing matches --from: {name} ends after {end}"));
        }
    }
}
