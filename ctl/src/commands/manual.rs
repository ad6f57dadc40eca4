//! `iotracectl manual`, which makes the files that a package installs beside the tool.

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;
use std::{fs, path::PathBuf};

#[derive(Debug, Args)]
pub(crate) struct Manual {
    /// Where to write the manual pages and shell completions, laid out as in /usr/share
    directory: PathBuf,
}

impl Manual {
    /// `cli` gives the command line to describe.
    pub(crate) fn run(&self, cli: fn() -> Command) -> Result<()> {
        let make = |below| {
            let directory = self.directory.join(below);
            fs::create_dir_all(&directory).map(|()| directory)
        };
        clap_mangen::generate_to(cli(), make("man/man1")?)?;
        for (shell, directory, name) in [
            (Shell::Bash, "bash-completion/completions", "iotracectl"),
            (Shell::Zsh, "zsh/vendor-completions", "_iotracectl"),
            (Shell::Fish, "fish/vendor_completions.d", "iotracectl.fish"),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut cli(), "iotracectl", &mut script);
            fs::write(make(directory)?.join(name), script)?;
        }
        Ok(())
    }
}
