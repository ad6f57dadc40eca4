//! `iotracectl manual`, which makes the files that a package installs beside the tool.

use crate::Cli;
use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use std::{fs, path::PathBuf};

#[derive(Debug, Args)]
pub(crate) struct Manual {
    /// Where to write the manual pages and shell completions, laid out as in /usr/share
    directory: PathBuf,
}

impl Manual {
    pub(crate) fn run(&self) -> Result<()> {
        let make = |below| {
            let directory = self.directory.join(below);
            fs::create_dir_all(&directory).map(|()| directory)
        };
        clap_mangen::generate_to(Cli::command(), make("man/man1")?)?;
        for (shell, directory, name) in [
            (Shell::Bash, "bash-completion/completions", "iotracectl"),
            (Shell::Zsh, "zsh/vendor-completions", "_iotracectl"),
            (Shell::Fish, "fish/vendor_completions.d", "iotracectl.fish"),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "iotracectl", &mut script);
            fs::write(make(directory)?.join(name), script)?;
        }
        Ok(())
    }
}
