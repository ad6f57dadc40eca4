//! The arguments of `record`, and the plan that they make.

use crate::commands::arguments::{self, LevelChoice};
use anyhow::Result;
use clap::{ArgGroup, Args};
use iotracer_display::units::{display_path, printable};
use iotracer_export::output_file::OutputFile;
use iotracer_record::{BackendChoice, Filter, Plan, cgroup_id, check_roots, probes, processes};
use std::{ffi::OsString, os::unix::ffi::OsStrExt, path::PathBuf, time::Duration};

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("subject").args(["paths", "all", "cgroup", "pid", "command"]).required(true).multiple(true)))]
#[command(group(ArgGroup::new("processes").args(["pid", "command"]).multiple(true)))]
pub(crate) struct Record {
    /// The files, directories and block devices to record; by default the files that COMMAND or
    /// --pid uses
    #[arg(value_name = "PATH")]
    pub(super) paths: Vec<PathBuf>,

    /// Record every process, on every filesystem and block device
    #[arg(long, conflicts_with_all = ["paths", "pid"])]
    all: bool,

    /// Only this cgroup and those below it; without a PATH, on all files
    #[arg(long, value_name = "PATH", conflicts_with = "pid")]
    cgroup: Option<PathBuf>,

    /// The trace file to write
    #[arg(short, long, value_name = "FILE", default_value = "iotracer.trace")]
    pub(super) output: PathBuf,

    /// Overwrite that file if it exists
    #[arg(long)]
    pub(super) force: bool,

    /// Stop after so long: seconds, or such as 500ms or 2m
    #[arg(long, value_name = "D", value_parser = arguments::duration)]
    pub(super) duration: Option<Duration>,

    /// Only this process and its children
    #[arg(long, value_delimiter = ',')]
    pub(super) pid: Vec<u32>,

    /// Only the threads with this name
    #[arg(long, value_name = "NAME")]
    comm: Vec<OsString>,

    /// Only these levels
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    level: Vec<LevelChoice>,

    /// Only these operations, such as write,fsync
    #[arg(long, value_delimiter = ',')]
    op: Vec<String>,

    /// Keep one request in N, whole with its children
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    sample: Option<u64>,

    /// Add the calls that move no data, such as stat, readdir, mkdir, chmod, lseek and mmap
    #[arg(long)]
    metadata: bool,

    /// Add what each call waited for, and who is to blame
    #[arg(long)]
    waits: bool,

    /// Add the user-space stack that made each call
    #[arg(long)]
    stacks: bool,

    /// Add io_uring's requests
    #[arg(long)]
    uring: bool,

    /// Add the C library's file calls
    #[arg(long, requires = "processes")]
    libc: bool,

    /// Add a function of a program or library
    #[arg(long, value_name = "BINARY:SYMBOL", requires = "processes")]
    probe: Vec<String>,

    /// The size of the kernel's buffers, such as 64M [default: 16M for each CPU, at most 256M]
    #[arg(long, value_name = "SIZE", value_parser = arguments::size)]
    buffer: Option<u64>,

    /// Whom COMMAND runs as, and who owns the trace [default: the user who called sudo]
    #[arg(long, value_name = "USER")]
    pub(super) run_as: Option<String>,

    /// The command to run; the recording ends with it
    #[arg(last = true, value_name = "COMMAND")]
    pub(super) command: Vec<OsString>,
}

impl Record {
    /// Checks the arguments, and looks up the paths and functions that they name.
    pub(super) fn plan(&self, backend: BackendChoice) -> Result<Plan> {
        self.pid.iter().try_for_each(|&pid| processes::check_pid(pid))?;
        let mut probes: Vec<_> =
            self.probe.iter().map(|probe| probes::named(probe)).collect::<Result<_>>()?;
        if self.libc {
            probes.extend(probes::of_libc(self.pid.first().copied())?);
        }
        let is_known = |op: &&String| {
            self.uring
                || iotracer_trace::Operation::ALL.iter().any(|o| o.name() == *op)
                || probes.iter().any(|p| p.name == **op)
        };
        if let Some(op) = self.op.iter().find(|op| !is_known(op)) {
            return Err(arguments::usage(format!("--op: there is no operation {op}")));
        }
        let has_calls = self.level.is_empty() || self.level.contains(&LevelChoice::Vfs);
        if (self.waits || self.stacks) && !has_calls {
            return Err(arguments::usage(
                "--waits and --stacks are of calls; add vfs to --level".into(),
            ));
        }
        // The kernel keeps only so much of a name.
        let comms = self.comm.iter().map(|comm| comm.as_bytes().iter().take(15).copied().collect());
        Ok(Plan {
            backend,
            roots: check_roots(&self.paths, || {
                drop(OutputFile::check(&self.output, self.force));
            })?,
            everything: self.is_everything(),
            cgroup: self.cgroup.as_deref().map(cgroup_id).transpose()?,
            pids: self.pid.clone(),
            spawns: !self.command.is_empty(),
            filter: Filter {
                levels: self.level.iter().map(|&level| level.into()).collect(),
                ops: self.op.clone(),
                comms: comms.collect(),
                sample: self.sample.filter(|&every| every > 1),
                ..Filter::default()
            },
            metadata: self.metadata,
            uring: self.uring,
            waits: self.waits,
            stacks: self.stacks,
            probes,
            buffer: self.buffer,
            ..Plan::default()
        })
    }

    /// The filters as the trace's header lists them.
    pub(super) fn filters(&self) -> Vec<String> {
        let pids = self.pid.iter().map(|pid| format!("--pid {pid}"));
        let comms = self.comm.iter().map(|comm| format!("--comm {}", printable(comm.as_bytes())));
        let levels = self.level.iter().map(|level| format!("--level {level:?}").to_lowercase());
        pids.chain(comms)
            .chain(self.cgroup.iter().map(|path| format!("--cgroup {}", display_path(path))))
            .chain(levels)
            .chain(self.op.iter().map(|op| format!("--op {op}")))
            .collect()
    }

    /// What is recorded, for the first line of output.
    pub(super) fn subject(&self) -> String {
        match (self.is_everything() || !self.paths.is_empty(), self.command.first()) {
            (true, _) => arguments::describe_subject(&self.paths, self.cgroup.as_deref()),
            (false, Some(program)) => format!("the files of {}", printable(program.as_bytes())),
            (false, None) => format!("the files of process {}", self.pid[0]),
        }
    }

    fn is_everything(&self) -> bool {
        self.all || (self.cgroup.is_some() && self.paths.is_empty())
    }
}
