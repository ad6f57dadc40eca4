//! What the eBPF backend needs of a machine. Each failure says what to do about it.

use crate::{btf, features};
use anyhow::{Context, Result, bail, ensure};
use nix::sys::utsname::uname;
use std::{fs, path::Path};

/// A check, and what it says when it passes.
pub type Check = fn() -> Result<String>;

/// What every use of the programs needs, by name.
pub const FOR_PROGRAMS: [(&str, Check); 5] = [
    ("kernel", kernel),
    ("privileges", privileges),
    ("BTF", types),
    ("lockdown", lockdown),
    ("ftrace", ftrace),
];

fn kernel() -> Result<String> {
    let system = uname()?;
    let release = system.release().to_string_lossy();
    let missing = features::missing();
    ensure!(
        missing.is_empty(),
        "the eBPF of kernel {release} lacks {}; use Linux 6.1 or later, or a kernel with its backports",
        missing.join(", ")
    );
    Ok(format!("{release} on {}", system.machine().to_string_lossy()))
}

/// Tracing needs root, whichever backend does it.
pub fn privileges() -> Result<String> {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    let status = fs::read_to_string("/proc/self/status").context("/proc is not mounted")?;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()).unwrap_or(0);
    ensure!(effective & CAP_SYS_ADMIN != 0, "tracing needs root; run this with sudo");
    let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    ensure!(
        users.is_empty() || users.split_whitespace().eq(["0", "0", "4294967295"]),
        "tracing needs the machine's own root, not that of a user namespace or container"
    );
    Ok("root".into())
}

fn types() -> Result<String> {
    let path = Path::new(btf::DIRECTORY).join("vmlinux");
    ensure!(
        path.exists(),
        "the kernel has no BTF ({} is missing); use one built with CONFIG_DEBUG_INFO_BTF",
        path.display()
    );
    Ok(path.display().to_string())
}

fn lockdown() -> Result<String> {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => bail!(LOCKED_DOWN),
        Some(mode) => Ok(mode.into()),
        None => Ok("not reported".into()),
    }
}

pub(crate) const LOCKED_DOWN: &str = "the kernel is in lockdown, which forbids tracing; \
    boot it with lockdown=integrity or without Secure Boot";

fn ftrace() -> Result<String> {
    match fs::read_to_string("/proc/sys/kernel/ftrace_enabled").as_deref().map(str::trim) {
        Ok("0") => bail!("ftrace is switched off; run `sysctl kernel.ftrace_enabled=1`"),
        Ok(_) => Ok("enabled".into()),
        Err(_) => bail!("the kernel has no ftrace; use one built with CONFIG_FUNCTION_TRACER"),
    }
}

/// What `serve` needs as well.
pub fn fuse() -> Result<String> {
    open_fuse().map(|_| "/dev/fuse".into())
}

pub(crate) fn open_fuse() -> Result<fs::File> {
    let opened = fs::File::options().read(true).write(true).open("/dev/fuse");
    opened.map_err(|error| anyhow::anyhow!("cannot open /dev/fuse: {error}; run `modprobe fuse`"))
}
