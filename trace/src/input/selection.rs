//! The part of an input that a command is asked about.

use super::{Input, Observer};
use crate::{Event, Field, Level, Names, Op, View, open_events::OpenEvents};
use anyhow::{Context, Result, bail};
use glob::Pattern;
use iotracer_display::units::{display_path, duration, printable};
use rustc_hash::FxHashSet;
use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

/// The kernel keeps no more of a thread's name.
const MAX_COMM_BYTES: usize = 15;

/// A part of an input. The default is all of it. An event must pass each kind of condition, and any one
/// of several of a kind.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Only what began so long after the start or later.
    pub from: Option<Duration>,
    /// Only what began before then.
    pub to: Option<Duration>,
    /// Only these files, or those below these directories, and what is on no file.
    pub paths: Vec<PathBuf>,
    /// Likewise by shell patterns, in which `*` also matches `/`. One that does not begin with `/` may
    /// begin at any component of a path.
    pub globs: Vec<String>,
    /// Not what these patterns match.
    pub excludes: Vec<String>,
    /// Only what these processes did or caused.
    pub pids: Vec<u32>,
    /// Only what threads with these names did or caused.
    pub comms: Vec<Vec<u8>>,
}

/// A pattern from the start of a path, and from any component.
struct Glob([Pattern; 2]);

/// Tests events by their file and by their process.
pub(super) struct Sieve {
    /// It tests nothing.
    is_open: bool,
    roots: Vec<PathBuf>,
    globs: Vec<Glob>,
    excludes: Vec<Glob>,
    /// By the number of a path: whether it is selected.
    verdicts: Vec<Option<bool>>,
    pids: Vec<u32>,
    comms: Vec<Vec<u8>>,
    /// The processes that have had a selected thread.
    chosen: FxHashSet<u32>,
    /// Whether each event in flight is of such a thread.
    parents: OpenEvents<bool>,
}

/// What a `--path` stands for: itself, as a log is called, and made absolute, as a trace has it.
fn spellings(path: &PathBuf) -> [PathBuf; 2] {
    [std::path::absolute(path).unwrap_or_else(|_| path.clone()), path.clone()]
}

fn is_below(path: &[u8], roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| Path::new(OsStr::from_bytes(path)).starts_with(root))
}

impl Glob {
    fn all(option: &str, patterns: &[String]) -> Result<Vec<Self>> {
        let parse = |text: &String| {
            let own = text.trim_start_matches("./");
            let own = own.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(own);
            let failure = || format!("{option} {} is no pattern", printable(text.as_bytes()));
            Ok(Self([Pattern::new(own).with_context(failure)?, Pattern::new(&format!("*/{own}"))?]))
        };
        patterns.iter().map(parse).collect()
    }

    /// Whether it matches a path or a directory above it.
    fn matches(&self, path: &[u8]) -> bool {
        let path = String::from_utf8_lossy(path);
        let mut ancestors =
            path.match_indices('/').map(|(slash, _)| &path[..slash]).chain([&*path]);
        ancestors.any(|path| self.0.iter().any(|pattern| pattern.matches(path)))
    }
}

impl Selection {
    /// Fails if no `--path`, or no `--glob`, matches a file of the input, and warns if only some do.
    pub(super) fn check_paths(&self, input: &Input) -> Result<()> {
        let (mut paths, mut globs) = (Vec::new(), Vec::new());
        for path in &self.paths {
            let roots = spellings(path);
            if !input.has_file(|file| is_below(file, &roots))? {
                paths.push(format!("--path {}", display_path(path)));
            }
        }
        for (glob, text) in Glob::all("--glob", &self.globs)?.iter().zip(&self.globs) {
            if !input.has_file(|file| glob.matches(file))? {
                globs.push(format!("--glob {}", printable(text.as_bytes())));
            }
        }
        for (unmatched, all) in [(paths, self.paths.len()), (globs, self.globs.len())] {
            let message = format!(
                "nothing matches {}: {} has no file at or below it",
                unmatched.join(" or "),
                input.name
            );
            match unmatched.len() {
                0 => {}
                count if count == all => bail!(message),
                _ => input.observer.warn(&message),
            }
        }
        Glob::all("--exclude", &self.excludes).map(drop)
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

    pub(super) fn sieve(&self) -> Result<Sieve> {
        let conditions = [
            self.paths.len(),
            self.globs.len(),
            self.excludes.len(),
            self.pids.len(),
            self.comms.len(),
        ];
        Ok(Sieve {
            is_open: conditions == [0; _],
            roots: self.paths.iter().flat_map(spellings).collect(),
            globs: Glob::all("--glob", &self.globs)?,
            excludes: Glob::all("--exclude", &self.excludes)?,
            verdicts: Vec::new(),
            pids: self.pids.clone(),
            comms: self
                .comms
                .iter()
                .map(|comm| comm[..comm.len().min(MAX_COMM_BYTES)].into())
                .collect(),
            chosen: FxHashSet::default(),
            parents: OpenEvents::default(),
        })
    }

    /// Warns if `--from` leaves nothing of an input that ends at `end_ns`, and fails if no process was
    /// the one that is asked for.
    pub(super) fn check_end(
        &self,
        name: &str,
        end_ns: u64,
        sieve: &Sieve,
        observer: &dyn Observer,
    ) -> Result<()> {
        if self.from.is_some_and(|from| from > Duration::from_nanos(end_ns)) {
            let end = duration(end_ns);
            observer.warn(&format!("nothing matches --from: {name} ends after {end}"));
        }
        let pids = self.pids.iter().map(|pid| format!("--pid {pid}"));
        let options: Vec<_> =
            pids.chain(self.comms.iter().map(|it| format!("--comm {}", printable(it)))).collect();
        if !options.is_empty() && sieve.chosen.is_empty() {
            bail!("nothing matches {}: {name} has no event of such a process", options.join(" "));
        }
        Ok(())
    }
}

impl Sieve {
    /// Whether an event is selected. It must get each event, in order.
    #[inline]
    pub(super) fn passes(&mut self, event: &Event, names: &Names) -> bool {
        self.is_open || self.is_by_process(View::new(event, names)) && self.is_on_path(event, names)
    }

    /// Whether an event is on a selected file, or on none.
    fn is_on_path(&mut self, event: &Event, names: &Names) -> bool {
        let mut is_selected = |file| {
            let Some(number) = names.path_number(file) else { return false };
            self.verdicts.resize(self.verdicts.len().max(number + 1), None);
            *self.verdicts[number].get_or_insert_with(|| {
                let path = names.path_numbered(number).unwrap_or_default();
                let matches = |globs: &[Glob]| globs.iter().any(|glob| glob.matches(&path));
                (self.roots.is_empty() || is_below(&path, &self.roots))
                    && (self.globs.is_empty() || matches(&self.globs))
                    && !matches(&self.excludes)
            })
        };
        event.get(Field::File).is_none_or(&mut is_selected)
            || event.get(Field::NewFile).is_some_and(is_selected)
    }

    /// A bio is its call's, or else that of the process that dirtied its data.
    fn is_by_process(&mut self, event: View<'_>) -> bool {
        let thread = event.task_id().and_then(|task| event.names.thread(task));
        let Some((pid, _, comm)) = thread.filter(|_| self.pids.len() + self.comms.len() > 0) else {
            return true;
        };
        let is_own = (self.pids.is_empty() || self.pids.contains(&pid))
            && (self.comms.is_empty() || self.comms.iter().any(|wanted| wanted == comm));
        let parent = event.parent().and_then(|id| self.parents.get(id).copied());
        if is_own {
            self.chosen.insert(pid);
        }
        if event.level == Level::Blk {
            let origin = event.as_bio().and_then(|bio| bio.origin_pid());
            return parent.or(origin.map(|pid| self.chosen.contains(&pid))).unwrap_or(is_own);
        }
        let is_selected = is_own || parent == Some(true);
        self.parents.sweep(event.time_ns, |_| {});
        if self.parents.get(event.id).is_none() {
            self.parents.insert(event.id, event.end_ns(), is_selected);
        }
        is_selected
    }
}
