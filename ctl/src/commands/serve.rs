//! `iotracectl serve`.

use super::arguments::capacity_parser;
use anyhow::{Result, bail};
use clap::Args;
use iotracer_bpf::serve::{ROOT, Server};
use iotracer_common::tree::limits::DEFAULT_EVENTS;
use iotracer_display::notice;
use nix::unistd::{ForkResult, chdir, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};
use std::{
    fs::File,
    io::{self, Read, Write},
    process,
};

/// What the daemon sends its parent instead of an error.
const READY: &str = "ready";

#[derive(Debug, Args)]
pub(crate) struct Serve {
    /// How many events a log holds when `add` names no number
    #[arg(long, value_name = "N", default_value_t = DEFAULT_EVENTS, value_parser = capacity_parser())]
    max_events: usize,

    /// Return once the tree is ready, and serve it in the background
    #[arg(long)]
    daemon: bool,
}

impl Serve {
    pub(crate) fn run(&self) -> Result<()> {
        if self.daemon {
            return self.daemonize();
        }
        let server = Server::start(self.max_events, |error| notice(format_args!("{error:#}")))?;
        notice(format_args!("serving {ROOT}"));
        super::notify_systemd()?;
        server.run()
    }

    fn daemonize(&self) -> Result<()> {
        let (mut reader, mut writer) = io::pipe()?;
        // SAFETY: No other thread has been started, so the child inherits no lock that is held.
        if let ForkResult::Parent { .. } = unsafe { fork() }? {
            drop(writer);
            let mut said = String::new();
            reader.read_to_string(&mut said)?;
            match &*said {
                READY => return Ok(()),
                "" => bail!("the server ended before it was ready"),
                _ => bail!(said),
            }
        }
        drop(reader);
        let start = || {
            setsid()?;
            chdir("/")?;
            let null = File::options().read(true).write(true).open("/dev/null")?;
            [dup2_stdin, dup2_stdout, dup2_stderr].iter().try_for_each(|replace| replace(&null))?;
            Server::start(self.max_events, log)
        };
        let server = start();
        let said = server.as_ref().map_or_else(|error| format!("{error:#}"), |_| READY.into());
        let _ = writer.write_all(said.as_bytes());
        drop(writer);
        process::exit(server.and_then(Server::run).is_err().into());
    }
}

/// A daemon has no terminal. The module's errors are in the kernel's log too.
fn log(error: &anyhow::Error) {
    let _ = std::fs::write("/dev/kmsg", format!("<3>iotracer: {error:#}\n"));
}
