//! The processes that a recording follows or starts.

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::SigSet,
    unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid},
};
use std::{
    env,
    ffi::{CString, OsString},
    fs, io,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::{Child, Command},
};

/// The inode number of the initial PID namespace.
const INITIAL_NAMESPACE: u64 = 0xefff_fffc;

/// Whom a command runs as, and who owns the trace.
#[derive(Clone)]
pub(crate) struct Identity {
    pub uid: Uid,
    pub gid: Gid,
    account: Option<User>,
}

impl Identity {
    /// The user with that name or number, or else the one who called sudo, if anyone did.
    pub(crate) fn choose(name: Option<&str>) -> Result<Option<Self>> {
        let number = |variable| env::var(variable).ok()?.parse().ok();
        let Some(name) = name else {
            let Some((uid, gid)) = number("SUDO_UID").zip(number("SUDO_GID")) else {
                return Ok(None);
            };
            let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
            return Ok(Some(Self { uid, gid, account: User::from_uid(uid)? }));
        };
        let by_number = || User::from_uid(Uid::from_raw(name.parse().ok()?)).ok()?;
        let account = User::from_name(name)?.or_else(by_number);
        let account = account.with_context(|| format!("there is no user {name}"))?;
        Ok(Some(Self { uid: account.uid, gid: account.gid, account: Some(account) }))
    }
}

/// Starts a command with no signal blocked.
pub(crate) fn spawn(words: &[OsString], identity: Option<&Identity>) -> io::Result<Child> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let mut groups = Vec::new();
    if let Some(Identity { gid, account: Some(account), .. }) = identity {
        groups = getgrouplist(&CString::new(&*account.name)?, *gid)?;
        command.env("HOME", &account.dir).env("USER", &account.name).env("LOGNAME", &account.name);
    }
    let ids = identity.map(|identity| (identity.uid, identity.gid));
    let prepare = move || {
        if let Some((uid, gid)) = ids {
            setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(uid))?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: It only makes system calls.
    unsafe { command.pre_exec(prepare) }.spawn()
}

fn status_field(pid: u32, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    Some(status.lines().rev().find_map(|line| line.strip_prefix(key))?.trim().to_owned())
}

/// Checks that the hooks would know a process by this id.
pub(crate) fn check_pid(pid: u32) -> Result<()> {
    ensure!(
        fs::metadata("/proc/self/ns/pid").map_or(true, |own| own.ino() == INITIAL_NAMESPACE),
        "--pid does not work inside a PID namespace; give a command, or run this outside"
    );
    match status_field(pid, "Tgid:") {
        None => bail!("there is no process {pid}"),
        Some(process) if process != pid.to_string() => {
            bail!("{pid} is a thread of process {process}")
        }
        Some(_) => Ok(()),
    }
}

pub(crate) fn is_running(pid: u32) -> bool {
    // The first thread is a zombie for as long as others go on after it.
    status_field(pid, "State:").is_some_and(|state| !state.starts_with('Z'))
        || status_field(pid, "Threads:").is_some_and(|count| count != "1")
}

/// Calls `follow` with each of `pids` and their descendants. The hooks see to the children that a
/// process has once it is followed, so the table is read until it shows no others.
pub(super) fn follow_all(pids: &[u32], mut follow: impl FnMut(u32) -> Result<()>) -> Result<()> {
    let (mut followed, mut found) = (Vec::new(), pids.to_vec());
    for _ in 0..64 {
        if found.is_empty() {
            break;
        }
        found.iter().try_for_each(|&pid| follow(pid))?;
        followed.append(&mut found);
        let all =
            fs::read_dir("/proc")?.flatten().filter_map(|e| e.file_name().to_str()?.parse().ok());
        let parent = |pid| status_field(pid, "PPid:")?.parse().ok();
        found.extend(all.filter(|pid| {
            !followed.contains(pid) && parent(*pid).is_some_and(|p| followed.contains(&p))
        }));
    }
    Ok(())
}
