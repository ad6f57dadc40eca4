//! The processes that a recording follows or starts.

use anyhow::{Context, Result, bail, ensure};
use iotracer_display::units::printable;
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
pub struct Identity {
    /// The user.
    pub uid: Uid,
    /// The primary group.
    pub gid: Gid,
    account: Option<User>,
}

impl Identity {
    /// The user with that name or number, or else the one who called sudo, if anyone did.
    pub fn choose(name: Option<&str>) -> Result<Option<Self>> {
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
pub fn spawn(words: &[OsString], identity: Option<&Identity>) -> io::Result<Child> {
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
    // SAFETY: The closure allocates nothing and takes no lock: the groups were looked up before the
    // fork, and it only changes the ids and the signal mask.
    unsafe { command.pre_exec(prepare) }.spawn()
}

fn status_field(pid: u32, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    Some(status.lines().rev().find_map(|line| line.strip_prefix(key))?.trim().to_owned())
}

/// The name of the process that the hooks know by that id, or nothing.
pub(crate) fn name(pid: u32) -> Vec<u8> {
    let line =
        is_in_initial_namespace().then(|| fs::read(format!("/proc/{pid}/comm")).ok()).flatten();
    line.as_deref().and_then(|line| line.strip_suffix(b"\n")).unwrap_or_default().into()
}

/// Whether the hooks know processes by the ids that they have here.
pub(crate) fn is_in_initial_namespace() -> bool {
    fs::metadata("/proc/self/ns/pid").map_or(true, |own| own.ino() == INITIAL_NAMESPACE)
}

/// Whether the letter of a thread's state passes `test`, or cannot be known.
pub(crate) fn may_be_in_state(tid: u32, test: impl FnOnce(char) -> bool) -> bool {
    !is_in_initial_namespace()
        || status_field(tid, "State:").and_then(|state| state.chars().next()).is_some_and(test)
}

pub(crate) fn all() -> io::Result<impl Iterator<Item = u32>> {
    Ok(fs::read_dir("/proc")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

/// A caveat if the command with id `command` has ended and left processes running.
pub(crate) fn check_survivors(
    command: u32,
    mut is_followed: impl FnMut(u32) -> bool,
) -> Option<String> {
    const MAX_NAMED: usize = 5;
    // Inside a PID namespace, all that were started after the command may be its own.
    let is_exact = is_in_initial_namespace();
    let is_its = |&pid: &u32| if is_exact { is_followed(pid) } else { pid > command };
    let pids: Vec<_> = all().ok()?.filter(is_its).filter(|&pid| is_running(pid)).collect();
    let named = pids.iter().take(MAX_NAMED);
    let describe = |pid| format!("{} {pid}", status_field(pid, "Name:").unwrap_or_default());
    let names = named.clone().copied().map(describe).collect::<Vec<_>>().join(", ");
    let (bound, verb) =
        (if is_exact { "" } else { "up to " }, if pids.len() == 1 { "is" } else { "are" });
    let by_id = named.map(u32::to_string).collect::<Vec<_>>().join(",");
    let by_id = if is_exact { format!("`record --pid {by_id}`, or ") } else { String::new() };
    (!pids.is_empty()).then(|| {
        format!(
            "the command has ended, but {bound}{} of its processes {verb} still running ({}), and what \
             they do from now on is missing; to record that, use {by_id}a PATH without a command, or have \
             the command wait",
            pids.len(),
            printable(names.as_bytes())
        )
    })
}

/// Checks that the hooks would know a process by this id.
pub fn check_pid(pid: u32) -> Result<()> {
    ensure!(
        is_in_initial_namespace(),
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

/// Whether a process exists and has a thread that has not exited.
pub fn is_running(pid: u32) -> bool {
    // The first thread is a zombie for as long as others go on after it.
    status_field(pid, "State:").is_some_and(|state| !state.starts_with('Z'))
        || status_field(pid, "Threads:").is_some_and(|count| count != "1")
}

/// Calls `follow` with each of `pids` and their descendants. The hooks see to the children that a
/// process has once it is followed, so the table is read until it shows no others.
pub(crate) fn follow_all(pids: &[u32], mut follow: impl FnMut(u32) -> Result<()>) -> Result<()> {
    let (mut followed, mut found) = (Vec::new(), pids.to_vec());
    for _ in 0..64 {
        if found.is_empty() {
            break;
        }
        found.iter().try_for_each(|&pid| follow(pid))?;
        followed.append(&mut found);
        let parent = |pid| status_field(pid, "PPid:")?.parse().ok();
        found.extend(all()?.filter(|pid| {
            !followed.contains(pid) && parent(*pid).is_some_and(|p| followed.contains(&p))
        }));
    }
    Ok(())
}
