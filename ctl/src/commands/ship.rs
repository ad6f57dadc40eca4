//! `iotracectl ship`.

use super::arguments;
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use iotracer_display::{
    notice,
    units::{count, display_path},
    warn, warn_all,
};
use iotracer_export::{
    rows::{Row, Start, each_row},
    ship::{Server, Shipper},
};
use iotracer_trace::{
    Damage, Names, Reader, View,
    input::{Summary, Unfinished},
};
use std::{
    fs::{self, File},
    path::PathBuf,
    rc::Rc,
    thread,
    time::Duration,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
pub(crate) struct Ship {
    /// A trace, a seven-field log, or - for standard input
    input: PathBuf,

    /// The address of OpenSearch or Elasticsearch
    #[arg(long, value_name = "URL")]
    to: String,

    /// Go on with a trace that is being recorded, until it ends
    #[arg(short, long)]
    follow: bool,

    /// What the index is called, before the recording's date
    #[arg(long, value_name = "NAME", default_value = "iotracer", value_parser = index_name)]
    index: String,

    /// What to call the machine [default: its name in the trace]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,

    /// A file with USER:PASSWORD or an API key [default: the variable IOTRACER_CREDENTIALS]
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,

    /// A PEM file with the authorities to trust instead of the system's
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,

    /// How long to keep trying while the server is down or busy
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = arguments::duration)]
    retry_for: Duration,
}

fn index_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
    let is_valid = is_plain && text.starts_with(|first: char| first.is_ascii_alphanumeric());
    is_valid
        .then(|| text.into())
        .ok_or("expected lower-case letters and digits, with - or _ between them")
}

impl Ship {
    pub(crate) fn run(&self) -> Result<()> {
        let server = Server::new(
            &self.to,
            self.credentials.as_deref(),
            self.ca_cert.as_deref(),
            self.retry_for,
        )?
        .with_observer(Rc::new(super::input::Stderr));
        let shipper = if self.follow {
            self.follow(&server)?
        } else {
            let input = super::input::open(&self.input)?.unsorted_if_piped().with_warnings();
            let mut shipper =
                Shipper::new(&server, &self.index, input.header(), self.host.as_deref())?;
            each_row(input, |row| shipper.add(row))?;
            shipper.flush()?;
            shipper
        };
        notice(format_args!(
            "shipped {} events to index {}",
            count(shipper.shipped),
            shipper.index
        ));
        let (rejected, reason) = &shipper.rejected;
        ensure!(
            *rejected == 0,
            "the server rejected {} events, the first because: {reason}",
            count(*rejected)
        );
        Ok(())
    }

    /// Waits until the recorder has made the file and written its header.
    fn open_growing(&self) -> Result<Reader<File>> {
        let name = display_path(&self.input);
        ensure!(name != "-", "--follow needs a file");
        for round in 0u64.. {
            if fs::metadata(&self.input).is_ok_and(|metadata| metadata.len() > 0) {
                let reader = Reader::new(File::open(&self.input)?)
                    .with_context(|| format!("cannot follow {name}"))?;
                if !reader.header().recording.is_empty() {
                    return Ok(reader);
                }
            }
            if round == 0 {
                notice(format_args!("waiting for {name}"));
            }
            thread::sleep(POLL_INTERVAL);
        }
        unreachable!("the rounds do not end")
    }

    fn follow<'a>(&self, server: &'a Server) -> Result<Shipper<'a>> {
        let mut reader = self.open_growing()?;
        let mut shipper =
            Shipper::new(server, &self.index, Some(reader.header()), self.host.as_deref())?;
        shipper.add(Start::new(reader.header()).row(&Names::default()))?;
        // What the header says is known now, and the end may be far off.
        let (mut summary, mut unfinished) = (Summary::default(), Unfinished::default());
        summary.describe_trace(&reader);
        let printed = summary.caveats();
        warn_all(&printed);
        loop {
            while reader.follow(|event, names| {
                summary.count_loss(event, names);
                unfinished.add(event, names);
                if let Some(loss) = View::new(event, names).as_loss() {
                    warn(format_args!("up to {} events were lost", count(loss.count())));
                }
                shipper.add(Row::new(event, names))
            })? {}
            shipper.flush()?;
            match reader.damage() {
                Some(Damage::Truncated(_)) => thread::sleep(POLL_INTERVAL),
                Some(Damage::Corrupt(_)) | None => break,
            }
        }
        summary.describe_trace(&reader);
        let damage = summary.damage.take();
        warn_all(unfinished.warning());
        for caveat in summary.caveats().iter().filter(|caveat| !printed.contains(caveat)) {
            warn(caveat);
        }
        match damage {
            Some(damage) => bail!("{damage}; all before that has been shipped"),
            None => Ok(shipper),
        }
    }
}
