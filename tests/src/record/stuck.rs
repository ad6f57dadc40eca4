//! Filesystems that are frozen, and disks that hang.

use crate::support::{
    MIB,
    disk::Device,
    eventually,
    files::{self, file_in},
    hooked,
    shell::{Background, Undo, run, sh},
    trace::{Recorder, Trace, caveats, end_shared, record},
    trials,
};
use libtest_mimic::Trial;
use nix::sys::signal::Signal;
use serde_json::Value;
use std::{fs, thread, time::Duration};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        a_signal_detaches_the_hooks_while_the_trace_cannot_be_written,
        a_recording_starts_on_what_is_stuck_and_tells_what_hangs,
    ]
}

fn is_hooked() -> bool {
    hooked().contains("submit_bio")
}

fn is_asleep(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tD")
}

/// Also: SIGUSR1, and a module that is free to go.
fn a_signal_detaches_the_hooks_while_the_trace_cannot_be_written() {
    end_shared();
    eventually("no other recording is left", || !is_hooked());
    let (mount, path) = (Device::disk().format("ext4"), files::file(0));
    let mut recorder = Recorder::start_into(&format!("{}/t", mount.path), "", &path);
    sh!("fsfreeze -f {}", mount.path);
    let thaw = Undo(format!("fsfreeze -u {}", mount.path));
    let file = files::open(&path, 0);
    files::write(&file, 1, 1);
    let writer = sh!("pgrep -P {}", recorder.process.id()).parse().unwrap();
    eventually("a write of the trace waits", || is_asleep(writer));
    recorder.process.signal(Signal::SIGUSR1);
    files::write(&file, 2, 1);
    assert!(is_hooked());
    recorder.process.signal(Signal::SIGINT);
    eventually("the hooks are gone", || !is_hooked());
    eventually("it says why it waits", || {
        sh!("cat {}", recorder.messages).contains("waiting until")
    });
    assert!(!recorder.process.has_ended() && !is_asleep(recorder.process.id()));
    drop(thaw);
    assert_eq!(recorder.process.wait(), Some(0));
    let trace = Trace::export(&recorder.file).complete();
    let writes = trace.on(&path, "VFS", "write");
    assert_eq!(writes.iter().map(|write| write.range()).collect::<Vec<_>>(), [(1, 1), (2, 1)]);
}

fn a_recording_starts_on_what_is_stuck_and_tells_what_hangs() {
    let (frozen, hung) = (Device::null("").format("ext4"), Device::linear().format("ext4"));
    let (empty, uncached) = (format!("{}/empty", frozen.path), format!("{}/uncached", hung.path));
    sh!(
        "mkdir {empty} {uncached}; touch {uncached}/f
         umount {0}; mount -o noatime {1} {0}",
        hung.path,
        hung.device.path
    );
    let [read, synced] = ["read", "synced"].map(|name| file_in(&hung.path, name, MIB));
    let [reader, syncer] = [files::open(&read, libc::O_DIRECT), files::open(&synced, 0)];
    let _held = files::hold_writeback();
    files::write(&syncer, 0, 4096);
    files::read(&reader, 0, 4096);
    sh!("fsfreeze -f {}; dmsetup suspend --nolockfs {}", frozen.path, hung.device.path);
    let thaw = Undo(format!("fsfreeze -u {}", frozen.path));

    thread::scope(|scope| {
        let _resume = Undo(format!("dmsetup resume {}", hung.device.path));
        // Its path cannot even be looked up.
        let mut waiting =
            Background::start(&format!("exec {} -o /dev/null {uncached}/f 2> /dev/null", record()));
        eventually("the lookup hangs", || {
            run(&format!("pgrep -P {}", waiting.id())).stdout.parse().is_ok_and(is_asleep)
        });
        waiting.signal(Signal::SIGTERM);
        eventually("the recorder can be ended", || waiting.has_ended());

        let recorder = Recorder::start(&format!("{empty} {}", hung.path));
        let file = recorder.file.clone();
        drop(thaw);
        fs::write(format!("{empty}/first"), "abc").unwrap();
        scope.spawn(|| files::read(&reader, 4096, 4096));
        scope.spawn(|| syncer.sync_all().unwrap());
        thread::sleep(Duration::from_secs(2));
        let trace = recorder.stop();
        assert_eq!(trace.on(&format!("{empty}/first"), "VFS", "write")[0].range(), (0, 3));
        for (path, call, bio) in [(&read, "read", "read"), (&synced, "fsync", "write")] {
            for event in [trace.on(path, "VFS", call)[0], trace.on(path, "BLK", bio)[0]] {
                assert!(event.number("pending_ns") > 1_000_000_000 && !event.has("duration_ns"));
            }
        }
        assert!(
            caveats(&file).contains(&format!("{} hangs: it was suspended", hung.device.name()))
        );
        let json = |command| {
            serde_json::from_str::<Value>(&sh!("iotracectl {command} --json {file}")).unwrap()
        };
        let unfinished = json("report")["unfinished"].to_string();
        assert!(unfinished.contains(&read) && unfinished.contains("fsync"), "{unfinished}");
        assert_eq!(json("diagnose")["findings"][0]["rule"], "hung-io");
    });
}
