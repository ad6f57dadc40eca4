//! Generated commands, good and bad.

use super::{Run, faults, filesystems, readers};
use crate::support::backend::backend;
use fastrand::Rng;
use nix::errno::Errno::{self, *};
use std::{fs::File, io::Write, sync::atomic::Ordering::Relaxed, thread::sleep, time::Duration};

type Outcome = Result<(), Errno>;

/// What an open file gives once its watch or its backend has gone.
const GONE: [Errno; 3] = [EIO, ENOTCONN, ECONNABORTED];

fn garbage(rng: &mut Rng) -> Vec<u8> {
    let length = rng.usize(1..200);
    [b'?'].into_iter().chain((0..length).map(|_| rng.u8(..))).collect()
}

/// A command for the root's `control`, and the outcomes that it may have.
fn for_root(run: &Run, rng: &mut Rng) -> (Vec<u8>, &'static [Outcome]) {
    let busy = rng.choice(&run.busy_files).unwrap();
    let any = if rng.bool() { busy.clone() } else { filesystems::some_file(rng) };
    let (command, outcomes): (_, &[_]) = match rng.u32(..100) {
        ..2 => (format!("add {busy} {}\n", rng.u32(1..500)), &[Ok(())]),
        2..5 => (format!(" add {any}\r\n"), &[Ok(()), Err(ENOENT)]),
        5..7 => (format!("remove {any}"), &[Ok(()), Err(ENOENT)]),
        7..20 => (format!("add {busy} 0"), &[Err(EINVAL)]),
        20..30 => (format!("add {busy} {}", rng.u64(1 << 23..)), &[Err(ENOMEM)]),
        30..40 => (format!("add {busy}\0"), &[Err(EINVAL)]),
        40..50 => (format!("add /mnt/{}", rng.u64(..)), &[Err(ENOENT)]),
        50..60 => ("add /mnt".into(), &[Err(EISDIR)]),
        60..65 => ("add /dev/null".into(), &[Err(EINVAL)]),
        65..70 => (format!("add /{}", "x".repeat(rng.usize(4096..10_000))), &[Err(ENAMETOOLONG)]),
        _ => return (garbage(rng), &[Err(EINVAL)]),
    };
    (command.into(), outcomes)
}

/// The same for a watch's `control`.
fn for_watch(rng: &mut Rng) -> (Vec<u8>, &'static [Outcome]) {
    match rng.choice(["start", "start\n", "stop", "reset", "timereset", ""]).unwrap() {
        "" => (garbage(rng), &[Err(EINVAL)]),
        command => (command.into(), &[Ok(())]),
    }
}

pub(super) fn send(run: &Run, mut rng: Rng) {
    let rng = &mut rng;
    while run.goes_on() {
        let watch = readers::some_watch(rng).filter(|_| rng.bool());
        let path = format!("{}/control", watch.as_deref().unwrap_or(backend().root()));
        // The surplus is being sent when the backend is stopped.
        let is_ahead = run.commands.load(Relaxed) > run.commands_wanted() + 100;
        let Some(mut control) = File::options().write(true).open(path).ok().filter(|_| !is_ahead)
        else {
            sleep(Duration::from_millis(50));
            continue;
        };
        for _ in 0..100 {
            let (command, outcomes) =
                if watch.is_some() { for_watch(rng) } else { for_root(run, rng) };
            let fault = outcomes[0].is_ok() && watch.is_none() && rng.u32(..4) == 0;
            let (outcome, has_failed) =
                faults::with_failure(run, fault.then(|| rng.u32(1..30)), || {
                    control.write(&command)
                });
            let outcome = outcome.map(drop).map_err(|error| Errno::try_from(error).unwrap());
            if outcome.is_err_and(|error| GONE.contains(&error)) {
                break;
            }
            // Copying the command in is among what can be made to fail.
            let is_excused = has_failed && matches!(outcome, Err(ENOMEM | EFAULT | EOPNOTSUPP));
            let command = String::from_utf8_lossy(&command);
            assert!(outcomes.contains(&outcome) || is_excused, "{command:.99?} gave {outcome:?}");
            run.commands.fetch_add(1, Relaxed);
        }
    }
}
