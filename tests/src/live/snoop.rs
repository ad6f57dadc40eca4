//! `snoop`.

use super::Watching;
use crate::support::{
    disk::Device,
    eventually,
    files::{self, file_in},
    process::Process,
    shell::{Undo, sh},
    trials,
};
use libtest_mimic::Trial;
use nix::sys::signal::Signal;
use serde_json::Value;
use std::os::unix::fs::FileExt;

pub(super) fn trials() -> Vec<Trial> {
    trials![
        slow_and_failed_calls_are_printed_and_the_rest_dropped,
        its_own_output_does_not_feed_back
    ]
}

fn slow_and_failed_calls_are_printed_and_the_rest_dropped() {
    let mount = Device::linear().format("ext4");
    let path = file_in(&mount.path, "f", 8192);
    let (cached, direct) = (files::open(&path, 0), files::open(&path, libc::O_DIRECT));
    files::read(&cached, 0, 1);
    let mut snoop = Watching::start(&format!(
        "snoop --json --slower 700ms --errors --buffer 2M {}",
        mount.path
    ));

    // Their records would fill the buffer twice over, and nobody empties it.
    snoop.process.signal(Signal::SIGSTOP);
    (0..40_000).for_each(|_| assert_eq!(cached.read_at(&mut [0], 0).unwrap(), 1));
    snoop.process.signal(Signal::SIGCONT);
    direct.read_at(&mut [0], 1).unwrap_err();

    sh!("dmsetup suspend --nolockfs {}", mount.device.path);
    let resume = Undo(format!("dmsetup resume {}", mount.device.path));
    let reader = Process::start("reader", || _ = files::read(&direct, 4096, 4096));
    eventually("the read is printed while it hangs", || {
        snoop.lines().iter().any(|it| it["pending_ns"].is_u64())
    });
    drop(resume);
    let pid = reader.wait();
    snoop.stop();

    let mut lines = snoop.lines();
    // The kernel counts the hooks that it skips on any file.
    lines.retain(|line| line["cause"] != "skipped");
    let has =
        |line: &Value| ["errno", "pending_ns", "duration_ns"].map(|field| line[field].is_u64());
    assert_eq!(
        Vec::from_iter(lines.iter().map(has)),
        [[true, false, true], [false, true, false], [false, false, true]],
        "{lines:?}"
    );
    assert!(lines.iter().all(|line| line["path"] == *path && line["op"] == "read"));
    assert!(lines[1]["id"] == lines[2]["id"] && lines[2]["pid"] == pid);
}

fn its_own_output_does_not_feed_back() {
    let path = files::file(1);
    let mut snoop = Watching::start_with(|backend, output| {
        format!(
            "trap : TERM; iotracectl --backend {backend} snoop --json | (trap '' TERM; cat | tee {output}.copy > {output})"
        )
    });
    eventually("a call elsewhere is printed", || {
        files::read(&files::open(&path, 0), 0, 1);
        // Reading the output is a call on it.
        std::thread::sleep(std::time::Duration::from_secs(1));
        snoop.lines().iter().any(|line| line["path"] == *path && line["op"] == "read")
    });
    snoop.stop();
    let is_own = |line: &&Value| {
        line["path"]
            .as_str()
            .is_some_and(|it| it.starts_with(&snoop.output) || it == snoop.messages)
    };
    assert_eq!(snoop.lines().iter().find(is_own), None);
}
