//! `iotracectl doctor`.

use super::print_json;
use anyhow::{Result, bail, ensure};
use clap::Args;
use iotracer_bpf::requirements;
use iotracer_display::table::Table;
use iotracer_record::{BackendChoice, MODULE_ROOT, self_test};
use nix::sys::utsname::uname;
use serde::Serialize;
use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

#[derive(Debug, Args)]
pub(crate) struct Doctor {
    /// Where to make the self-test's temporary file; it should be on a disk
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    directory: PathBuf,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

/// The outcome of one check.
#[derive(Serialize)]
pub(crate) struct Finding {
    backend: &'static str,
    check: &'static str,
    status: Status,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Failed,
    Skipped,
}

impl Finding {
    /// `Ok(Err(reason))` is a check that could not be made here.
    fn new(backend: &'static str, check: &'static str, outcome: self_test::Outcome) -> Self {
        let (status, detail) = match outcome {
            Ok(Ok(detail)) => (Status::Ok, detail),
            Ok(Err(reason)) => (Status::Skipped, reason),
            Err(error) => (Status::Failed, format!("{error:#}")),
        };
        Self { backend, check, status, detail }
    }
}

impl Doctor {
    pub(crate) fn run(&self, choice: BackendChoice) -> Result<()> {
        let (mut findings, mut working) = (Vec::new(), Vec::new());
        let for_bpf = [&requirements::FOR_PROGRAMS[..], &[("FUSE", requirements::fuse)]].concat();
        let for_module: [(_, requirements::Check); 2] =
            [("privileges", requirements::privileges), ("loaded", module_is_loaded)];
        for (name, backend, checks) in [
            ("bpf", BackendChoice::Bpf, &for_bpf[..]),
            ("module", BackendChoice::Module, &for_module),
        ] {
            if ![BackendChoice::Auto, backend].contains(&choice) {
                continue;
            }
            let check = |&(what, check): &(_, requirements::Check)| (what, check().map(Ok));
            let mut outcomes: Vec<_> = checks.iter().map(check).collect();
            // Only `serve` needs FUSE.
            if outcomes.iter().all(|(what, outcome)| outcome.is_ok() || *what == "FUSE") {
                outcomes.extend(self_test::run(backend, &self.directory));
            }
            if outcomes.iter().all(|(_, outcome)| outcome.is_ok()) {
                working.push(name);
            }
            findings.extend(outcomes.into_iter().map(|(what, o)| Finding::new(name, what, o)));
        }

        if self.json {
            print_json(&serde_json::json!({ "working": working, "checks": findings }))?;
        } else {
            let mut table = Table::new(&["BACKEND", "CHECK", "STATUS", "DETAIL"]);
            for Finding { backend, check, status, detail } in findings {
                let status = match status {
                    Status::Ok => "ok",
                    Status::Failed => "FAILED",
                    Status::Skipped => "skipped",
                };
                table.row([backend.into(), check.into(), status.into(), detail]);
            }
            let out = &mut io::stdout().lock();
            table.write(out, "")?;
            if !working.is_empty() {
                io::Write::write_fmt(out, format_args!("\nWorking: {}\n", working.join(", ")))?;
            }
        }
        ensure!(!working.is_empty(), "no backend works here; the checks that failed say why");
        Ok(())
    }
}

fn module_is_loaded() -> Result<String> {
    if Path::new(MODULE_ROOT).exists() {
        return Ok(MODULE_ROOT.into());
    }
    let system = uname()?;
    let config = fs::read_to_string(format!("/boot/config-{}", system.release().display()));
    if config.is_ok_and(|config| !config.lines().any(|line| line == "CONFIG_RUST=y")) {
        bail!("no, and this kernel cannot load it, being built without CONFIG_RUST; use eBPF");
    }
    let lookup = Command::new("modinfo").arg("iotracer").stderr(Stdio::null()).output();
    if lookup.is_ok_and(|output| output.status.success()) {
        bail!("no; load it with `sudo modprobe iotracer`");
    }
    bail!("no; build it with `make module` and load it with `sudo insmod iotracer.ko`")
}
