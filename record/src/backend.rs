//! Attaching the hooks of a recording, in either backend.

use anyhow::{Result, ensure};
use iotracer_bpf::{BpfHooks, requirements};
use iotracer_capture::{Config, ModuleHooks, Rings, backend::Backend};
use std::path::Path;

/// Where the module has its tree.
pub const MODULE_ROOT: &str = "/proc/iotracer";

/// Which backend to record with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BackendChoice {
    /// The module if it is loaded, else eBPF.
    #[default]
    Auto,
    /// The kernel module.
    Module,
    /// The eBPF programs.
    Bpf,
}

/// Hooks that have been attached, and where their records come.
pub(crate) struct Attached {
    /// `module` or `bpf`.
    pub backend: &'static str,
    pub hooks: Box<dyn Backend>,
    pub rings: Rings,
}

/// Attaches the hooks that do not depend on a filesystem.
pub(crate) fn attach(choice: BackendChoice, config: &Config) -> Result<Attached> {
    let is_loaded = Path::new(MODULE_ROOT).exists();
    if choice == BackendChoice::Bpf || (choice == BackendChoice::Auto && !is_loaded) {
        let (hooks, rings) = BpfHooks::attach(config)?;
        return Ok(Attached { backend: "bpf", hooks: Box::new(hooks), rings });
    }
    requirements::privileges()?;
    ensure!(is_loaded, "the module is not loaded; load it with `sudo insmod iotracer.ko`");
    let (hooks, rings) = ModuleHooks::attach(config)?;
    Ok(Attached { backend: "module", hooks: Box::new(hooks), rings })
}
