//! `iotracectl write-trace`, the hidden command that `record` starts to write its trace.

use anyhow::Result;
use clap::Args;
use iotracer_export::output_file::OutputFile;
use iotracer_record::{processes::Identity, spool};
use std::{
    os::unix::{fs::fchown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

#[derive(Debug, Args)]
pub(crate) struct WriteTrace {
    #[arg(long)]
    force: bool,
    #[arg(long, num_args = 2, value_names = ["UID", "GID"])]
    owner: Vec<u32>,
    path: PathBuf,
}

impl WriteTrace {
    /// The command line that runs this command in a copy of this program.
    pub(super) fn command(path: &Path, force: bool, owner: Option<&Identity>) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("iotracer-writer").arg("write-trace").args(force.then_some("--force"));
        if let Some(Identity { uid, gid, .. }) = owner {
            command.args(["--owner", &uid.to_string(), &gid.to_string()]);
        }
        command.arg("--").arg(path);
        command
    }

    pub(crate) fn run(&self) -> Result<()> {
        spool::run_writer(|| {
            let file = OutputFile::check(&self.path, self.force)?.create()?;
            if let (&[uid, gid], true) = (&self.owner[..], file.metadata()?.is_file()) {
                // Some filesystems have no owners.
                let _ = fchown(&file, Some(uid), Some(gid));
            }
            Ok(file)
        })
    }
}
