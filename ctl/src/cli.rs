//! The command line.

use crate::{
    commands::{doctor, log, report, serve, watch},
    tree::{BackendChoice, Tree},
};
use anyhow::Result;
use clap::{Parser, Subcommand};
use iotracer_common::command::LogCommand;
use std::process::ExitCode;

/// Shows what happens to a file: each call at the VFS level and each request at the block level.
#[derive(Debug, Parser)]
#[command(name = "iotracectl", version)]
pub struct Cli {
    /// Which backend to use
    #[arg(long, global = true, value_enum, default_value_t, display_order = 100)]
    backend: BackendChoice,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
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
    /// Profile the I/O in a saved log
    Report(report::Report),
}

impl Cli {
    /// Carries the command out.
    pub fn run(self) -> Result<ExitCode> {
        let tree = || Tree::open(self.backend);
        match self.command {
            Command::Add(add) => add.run(&tree()?),
            Command::Remove(paths) => paths.remove(&tree()?),
            Command::List(list) => list.run(&tree()?),
            Command::Start(paths) => paths.send(&tree()?, LogCommand::Start),
            Command::Stop(paths) => paths.send(&tree()?, LogCommand::Stop),
            Command::Reset(reset) => reset.run(&tree()?),
            Command::Log(log) => log.run(&tree()?),
            Command::Serve(serve) => serve.run(),
            Command::Doctor(doctor) => doctor.run(self.backend),
            Command::Report(report) => report.run(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
