//! The command line.

use crate::{
    commands::{
        arguments::Backend, diagnose, diff, doctor, durability, explain, export, log, manual,
        monitor, record, report, serve, ship, snoop, top, watch, write_trace,
    },
    tree::Tree,
};
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use iotracer_common::tree::command::LogCommand;
use std::process::ExitCode;

/// Shows what happens to a file: each call at the VFS level and each request at the block level.
#[derive(Debug, Parser)]
#[command(name = "iotracectl", version)]
pub struct Cli {
    /// Which backend to use
    #[arg(long, global = true, value_enum, default_value_t, display_order = 100)]
    backend: Backend,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Record the I/O of files, directories, block devices or a command to a trace
    Record(Box<record::Record>),
    /// Say why the slowest calls were slow, and who is to blame
    Explain(explain::Explain),
    /// Say who did what I/O, and where the time went
    Report(report::Report),
    /// Name wasteful or dangerous patterns, with evidence
    Diagnose(diagnose::Diagnose),
    /// Show what has changed between two runs, and hold the new one to budgets
    Diff(diff::Diff),
    /// Say what a power cut could have lost
    Durability(durability::Durability),
    /// Show live who uses the disks
    Top(top::Top),
    /// Print each call as it ends
    Snoop(snoop::Snoop),
    /// Keep watching: save a trace when a call is slow, and serve metrics
    Monitor(monitor::Monitor),
    /// Convert a trace or a log for other tools
    Export(export::Export),
    /// Send events to OpenSearch or Elasticsearch
    Ship(ship::Ship),
    /// Watch files
    Add(watch::Add),
    /// Stop watching files and discard their logs
    Remove(watch::Paths),
    /// List the watched files
    List(watch::List),
    /// Let events into the logs of watched files again
    Start(watch::Paths),
    /// Keep events out of the logs of watched files
    Stop(watch::Paths),
    /// Empty the logs of watched files
    Reset(watch::Reset),
    /// Print the log of a watched file
    Log(log::Log),
    /// Mount the eBPF backend's tree at /run/iotracer
    Serve(serve::Serve),
    /// Say which backends work on this machine, and prove it with a little I/O
    Doctor(doctor::Doctor),
    /// Write the manual pages and shell completions
    #[command(hide = true)]
    Manual(manual::Manual),
    /// Write a trace for `record`
    #[command(hide = true)]
    WriteTrace(write_trace::WriteTrace),
    /// Write the traces of `monitor`
    #[command(hide = true)]
    KeepTraces(monitor::KeepTraces),
}

impl Cli {
    /// Carries the command out.
    pub fn run(self) -> Result<ExitCode> {
        let backend = self.backend.into();
        let tree = || Tree::open(backend);
        match self.command {
            Command::Record(record) => return record.run(backend),
            Command::Explain(explain) => explain.run(),
            Command::Diagnose(diagnose) => diagnose.run(),
            Command::Diff(diff) => return diff.run(),
            Command::Durability(durability) => durability.run(),
            Command::Top(top) => top.run(backend),
            Command::Snoop(snoop) => snoop.run(backend),
            Command::Monitor(monitor) => monitor.run(backend),
            Command::KeepTraces(writer) => writer.run(),
            Command::Ship(ship) => ship.run(),
            Command::Manual(manual) => manual.run(Self::command),
            Command::WriteTrace(writer) => writer.run(),
            Command::Export(export) => export.run(),
            Command::Add(add) => add.run(&tree()?),
            Command::Remove(paths) => paths.remove(&tree()?),
            Command::List(list) => list.run(&tree()?),
            Command::Start(paths) => paths.send(&tree()?, LogCommand::Start),
            Command::Stop(paths) => paths.send(&tree()?, LogCommand::Stop),
            Command::Reset(reset) => reset.run(&tree()?),
            Command::Log(log) => log.run(&tree()?),
            Command::Serve(serve) => serve.run(),
            Command::Doctor(doctor) => doctor.run(backend),
            Command::Report(report) => report.run(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
