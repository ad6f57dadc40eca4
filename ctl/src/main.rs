//! `iotracectl`, the command-line tool.

#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
mod static_libc;

use clap::{CommandFactory, FromArgMatches};
use iotracectl::{Allocator, Cli};
use std::{
    io::{self, ErrorKind},
    process::ExitCode,
};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    Allocator::prepare();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    static_libc::use_builtin_name_services();
    match run() {
        Ok(status) => status,
        Err(error) if is_of_kind(&error, ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(usage) = error.downcast_ref::<clap::Error>() {
                usage.exit();
            }
            match Allocator::limits().filter(|_| is_of_kind(&error, ErrorKind::OutOfMemory)) {
                Some(limits) => iotracer_display::notice(format_args!("{error:#}; {limits}")),
                None => iotracer_display::notice(format_args!("{error:#}")),
            }
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<ExitCode> {
    let matches = Cli::command().get_matches();
    if matches.subcommand_name() == Some("serve") {
        Allocator::allow_failures()?;
    }
    Cli::from_arg_matches(&matches)?.run()
}

fn is_of_kind(error: &anyhow::Error, kind: ErrorKind) -> bool {
    error.chain().any(|cause| match cause.downcast_ref::<nix::Error>() {
        Some(&errno) => io::Error::from(errno).kind() == kind,
        None => cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == kind),
    })
}
