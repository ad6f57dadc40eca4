//! Each command's arguments and what it does with them.

pub(crate) mod arguments;
pub(crate) mod diagnose;
pub(crate) mod doctor;
pub(crate) mod explain;
pub(crate) mod export;
mod input;
mod live;
pub(crate) mod log;
pub(crate) mod manual;
pub(crate) mod monitor;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod serve;
pub(crate) mod ship;
pub(crate) mod snoop;
pub(crate) mod top;
pub(crate) mod watch;
pub(crate) mod write_trace;

use anyhow::Result;
use std::{
    env,
    io::{self, Write},
    os::unix::net::UnixDatagram,
};

/// Tells systemd that the service is ready, if that has started it.
fn notify_systemd() -> io::Result<()> {
    if let Some(systemd) = env::var_os("NOTIFY_SOCKET") {
        let _ = UnixDatagram::unbound()?.send_to(b"READY=1", systemd);
    }
    Ok(())
}

/// Prints `value` as one JSON document.
fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}
