//! The released items of `iotracectl`.

use crate::Auto;
use iotracectl::{Cli, tell};
use std::{
    fmt::{Debug, Display},
    process::ExitCode,
};

implements!(Cli: Debug, clap::Parser, clap::CommandFactory, clap::FromArgMatches, clap::Args, Auto);
const _: fn(Cli) -> anyhow::Result<ExitCode> = Cli::run;

fn call_tell(message: impl Display) {
    tell(message);
}
