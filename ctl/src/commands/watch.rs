//! The commands that change and list the watches.

use super::{arguments::capacity_parser, print_json};
use crate::tree::{Tree, WatchState};
use anyhow::{Context, Result, ensure};
use clap::Args;
use iotracer_common::tree::command::LogCommand;
use iotracer_display::{
    notice,
    table::Table,
    units::{count, display_path},
    warn,
};
use iotracer_record::blind_spots;
use std::{
    fs, io,
    path::{Path, PathBuf},
};

#[derive(Debug, Args)]
pub(crate) struct Paths {
    /// The watched files
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Add {
    /// The files to watch
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,

    /// How many events each log holds before the oldest are overwritten
    #[arg(long, value_name = "N", default_value_t = 65_536, value_parser = capacity_parser())]
    max_events: usize,
}

#[derive(Debug, Args)]
pub(crate) struct Reset {
    /// Also count time from now
    #[arg(long)]
    time: bool,

    #[command(flatten)]
    paths: Paths,
}

#[derive(Debug, Args)]
pub(crate) struct List {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Listed {
    id: String,
    paths: Vec<String>,
    #[serde(flatten)]
    state: WatchState,
}

impl Add {
    pub(crate) fn run(&self, tree: &Tree) -> Result<()> {
        let failure = |path| move || format!("cannot watch {}", display_path(path));
        // A typing mistake in one name should not leave the others half done.
        for path in &self.paths {
            check_regular(path).with_context(failure(path))?;
        }
        for path in &self.paths {
            tree.add(path, self.max_events).with_context(failure(path))?;
            for blind_spot in blind_spots::of_log(path) {
                warn(format_args!("{}: {blind_spot}", display_path(path)));
            }
        }
        // Adding a file that is watched already changes nothing.
        for (path, state) in self.paths.iter().zip(tree.states(&self.paths)?) {
            let (Some(state), path) = (state, display_path(path)) else { continue };
            if state.max_events != self.max_events as u64 {
                warn(format_args!(
                    "{path} is already watched, and its log keeps its room for {} events, \
                     not {}; remove it first to change that",
                    count(state.max_events),
                    count(self.max_events as u64)
                ));
            }
            if !state.enabled {
                warn(format_args!(
                    "{path} is already watched, and stays stopped until `iotracectl start`"
                ));
            }
        }
        Ok(())
    }
}

fn check_regular(path: &Path) -> Result<()> {
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a directory");
    ensure!(metadata.is_file(), "it is not a regular file");
    Ok(())
}

impl Paths {
    /// Removes all that it can, so that a clean-up does not stop at the first name that is gone.
    pub(crate) fn remove(&self, tree: &Tree) -> Result<()> {
        let mut outcome = Ok(());
        for path in &self.paths {
            let result =
                tree.remove(path).with_context(|| format!("cannot remove {}", display_path(path)));
            if result.is_err()
                && let Err(earlier) = std::mem::replace(&mut outcome, result)
            {
                notice(format_args!("{earlier:#}"));
            }
        }
        outcome
    }

    pub(crate) fn send(&self, tree: &Tree, command: LogCommand) -> Result<()> {
        let watches: Vec<_> =
            self.paths.iter().map(|path| tree.find(path)).collect::<Result<_>>()?;
        watches.iter().zip(&self.paths).try_for_each(|(watch, path)| {
            watch.warn_if_replaced(path);
            watch.send(command)
        })
    }
}

impl Reset {
    pub(crate) fn run(&self, tree: &Tree) -> Result<()> {
        self.paths.send(tree, if self.time { LogCommand::TimeReset } else { LogCommand::Reset })
    }
}

impl List {
    pub(crate) fn run(&self, tree: &Tree) -> Result<()> {
        let mut watches = Vec::new();
        for watch in tree.watches()? {
            match watch.paths().and_then(|paths| Ok((paths, watch.state()?))) {
                Ok((paths, state)) => {
                    // The table says so of a file that is gone.
                    for path in paths.iter().filter(|_| state.present) {
                        watch.warn_if_replaced(path);
                    }
                    let paths = paths.iter().map(|path| display_path(path)).collect();
                    watches.push(Listed { id: watch.id().to_owned(), paths, state });
                }
                Err(_) if !watch.exists() => {}
                Err(error) => return Err(error),
            }
        }
        if self.json {
            return print_json(&serde_json::json!({ "watches": watches }));
        }
        let mut table =
            Table::new(&["ID", "STATE", "EVENTS>", "CAPACITY>", "OVERWRITTEN>", "MISSED>", "PATH"]);
        for Listed { id, paths, state } in watches {
            let word = match state {
                WatchState { present: false, .. } => "gone",
                WatchState { enabled: true, .. } => "started",
                WatchState { enabled: false, .. } => "stopped",
            };
            let counts = [state.nb_events, state.max_events, state.overwritten, state.missed];
            table.row([&[id, word.into()][..], &counts.map(count), &[paths.join(", ")]].concat());
        }
        Ok(table.write(&mut io::stdout().lock(), "")?)
    }
}
