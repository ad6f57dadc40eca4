//! Each command's arguments and what it does with them.

pub(crate) mod arguments;
pub(crate) mod diagnose;
pub(crate) mod diff;
pub(crate) mod doctor;
pub(crate) mod durability;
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

use anyhow::{Context, Result};
use iotracer_analysis::Page;
use iotracer_display::{notice, units::display_path};
use iotracer_export::output_file::write_whole;
use std::{
    env,
    io::{self, Write},
    os::unix::net::UnixDatagram,
    path::Path,
};

/// Tells systemd that the service is ready, if that has started it.
fn notify_systemd() -> io::Result<()> {
    if let Some(systemd) = env::var_os("NOTIFY_SOCKET") {
        let _ = UnixDatagram::unbound()?.send_to(b"READY=1", systemd);
    }
    Ok(())
}

/// Writes the page that `make` gives, once it is known that it can be written. Returns the rest.
fn write_page<T>(path: &Path, make: impl FnOnce() -> Result<(Page, T)>) -> Result<T> {
    let mut result = None;
    write_whole(Some(path), |out| {
        let (Page { html, caveats, .. }, rest) = make()?;
        iotracer_display::warn_all(caveats);
        result = Some(rest);
        Ok(out.write_all(html.as_bytes())?)
    })?;
    notice(format_args!("wrote {}", display_path(path)));
    result.context("no page was made")
}

/// Prints `value` as one JSON document.
fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}
