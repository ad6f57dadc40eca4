//! Ways to make a call slow on purpose.

use super::{Episode, Stage};
use crate::support::{
    KIB, MIB,
    disk::Device,
    files::{self, Buffer, file_in, unique},
    process::{Cgroup, Process},
    shell::{Undo, sh},
};
use serde_json::Value;
use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, PermissionsExt},
    thread::sleep,
    time::Duration,
};

/// How long a call is held up.
pub(super) const PAUSE: Duration = Duration::from_millis(400);

/// Who was slow at what, and who is to blame.
pub(super) struct Stall {
    pub victim: u32,
    pub op: &'static str,
    pub culprit: Option<u32>,
    /// The file that the culprit has used.
    pub path: Option<String>,
}

impl Stall {
    pub(super) fn blameless(victim: Process, op: &'static str) -> Self {
        Self { victim: victim.wait(), op, culprit: None, path: None }
    }

    /// What `explain` says of the victim's slowest call.
    pub(super) fn slowest(&self, episode: &Episode) -> Value {
        episode.calls(self.victim, self.op).swap_remove(0)
    }
}

/// Runs what stages some stalls.
pub(super) fn record<T>(stage: impl FnOnce() -> T) -> (T, Episode) {
    let mut stalls = None;
    let episode = Episode::of(|| stalls = Some(stage()));
    (stalls.unwrap(), episode)
}

/// A disk that serves one request at a time, in 20 ms each.
pub(super) fn narrow_disk() -> Device {
    Device::null("irqmode=2 completion_nsec=20000000 hw_queue_depth=1 submit_queues=1")
}

/// Has a device-mapper device hold all I/O until the result is dropped.
pub(super) fn suspend(device: &Device) -> Undo {
    sh!("dmsetup suspend --nolockfs {}", device.path);
    Undo(format!("dmsetup resume {}", device.path))
}

pub(super) fn victim(work: impl FnOnce()) -> Process {
    Process::start("victim", work)
}

fn new_file(directory: &str, size: u64) -> String {
    file_in(directory, &unique("f"), size)
}

/// Uses a filesystem a little, until it is dropped.
pub(super) fn bystander(stage: &Stage) -> Process {
    let path = new_file(&stage.mount.path, 64 * KIB);
    Process::start("bystander", || {
        let (direct, buffered) = (files::open(&path, libc::O_DIRECT), files::open(&path, 0));
        loop {
            files::read(&direct, 0, 4096);
            files::write(&buffered, 32 * KIB, 100);
            sleep(Duration::from_millis(100));
        }
    })
}

/// Some direct reads, one after another.
pub(super) fn direct_reads(stage: &Stage, reads: u64, prepare: impl FnOnce()) -> Stall {
    let file = files::open(&new_file(&stage.path, 64 * KIB), libc::O_DIRECT);
    let reader = victim(|| {
        prepare();
        (0..reads).for_each(|page| assert_eq!(files::read(&file, 4096 * page, 4096), 4096));
    });
    Stall::blameless(reader, "read")
}

/// Direct reads in a cgroup that may make five a second.
pub(super) fn throttled_reads(stage: &Stage, cgroup: &Cgroup) -> Stall {
    let number = sh!("cat /sys/class/block/{}/dev", stage.device().name());
    cgroup.set("io.max", &format!("{number} riops=5"));
    direct_reads(stage, 4, || cgroup.join())
}

/// A direct read on a device that is suspended.
pub(super) fn suspended_read(stage: &Stage) -> Stall {
    let file = files::open(&new_file(&stage.path, 4096), libc::O_DIRECT);
    let suspended = suspend(stage.device());
    let reader = victim(|| assert_eq!(files::read(&file, 0, 4096), 4096));
    reader.await_sleep();
    sleep(PAUSE);
    drop(suspended);
    Stall::blameless(reader, "read")
}

/// Syncs that have only a change of metadata to commit.
pub(super) fn commits(stage: &Stage, count: u32) -> Stall {
    let file = files::open(&new_file(&stage.path, 0), 0);
    let committer = victim(|| {
        for round in 0..count {
            file.set_permissions(Permissions::from_mode(0o600 + round)).unwrap();
            file.sync_all().unwrap();
        }
    });
    Stall::blameless(committer, "fsync")
}

/// Has a neighbour, who is not recorded, keep a device's queue full while `suffer` runs.
pub(super) fn beside_flood(
    stage: &Stage,
    io: fn(&File, u64, u64),
    suffer: impl FnOnce() -> Stall,
) -> Stall {
    const THREADS: u64 = 10;
    let path = new_file(&stage.mount.path, THREADS * 128 * KIB);
    let neighbour = Process::start("neighbour", || {
        let file = &files::open(&path, libc::O_DIRECT);
        std::thread::scope(|scope| {
            for index in 0..THREADS {
                scope.spawn(move || {
                    loop {
                        io(file, index * 128 * KIB, 64 * KIB);
                    }
                });
            }
        });
    });
    sleep(PAUSE / 2);
    Stall { culprit: Some(neighbour.id()), path: Some(path), ..suffer() }
}

/// Lowers the limit of dirty pages, until the result is dropped.
pub(super) fn limit_dirty_pages() -> Undo {
    sh!(
        "sync; cd /proc/sys/vm; echo {} > dirty_background_bytes; echo {} > dirty_bytes",
        12 * MIB,
        24 * MIB
    );
    Undo("cd /proc/sys/vm; echo 20 > dirty_ratio; echo 10 > dirty_background_ratio".into())
}

/// Buffered writes past the limit of dirty pages, which the victim or else a neighbour has reached.
/// The device is suspended meanwhile.
pub(super) fn dirty_writes(stage: &Stage, has_neighbour: bool) -> Stall {
    // They have their blocks, so that writeback holds no lock while it waits for the device.
    let (own, other) = (new_file(&stage.path, 32 * MIB), new_file(&stage.mount.path, 32 * MIB));
    let fill = |path: &str, bytes| {
        let file = files::open(path, 0);
        (0..bytes / (64 * KIB)).for_each(|index| files::write(&file, index * 64 * KIB, 64 * KIB));
    };
    let suspended = suspend(stage.device());
    let neighbour = has_neighbour.then(|| Process::start("neighbour", || fill(&other, 32 * MIB)));
    neighbour.iter().for_each(Process::await_sleep);
    let writer = victim(|| fill(&own, if has_neighbour { MIB } else { 32 * MIB }));
    writer.await_sleep();
    sleep(2 * PAUSE);
    drop(suspended);
    let stall = Stall::blameless(writer, "write");
    let stall = Stall {
        path: has_neighbour.then(|| other.clone()),
        culprit: neighbour.map(Process::wait),
        ..stall
    };
    sh!("rm {own} {other}; sync");
    stall
}

/// A write to a file whose lock another writer holds. That one's buffer is on `paused`, a
/// device-mapper device, and is not in memory.
pub(super) fn locked_write(stage: &Stage, paused: &Stage) -> Stall {
    let (path, source) = (new_file(&stage.path, 0), new_file(&paused.mount.path, 4096));
    let (file, source) = (files::open(&path, 0), files::open(&source, 0));
    let (buffer, suspended) =
        (Buffer::map(4096, libc::MAP_PRIVATE, Some(&source)), suspend(paused.device()));
    let holder = Process::start("holder", || file.write_all_at(&buffer, 0).unwrap());
    holder.await_sleep();
    let writer = victim(|| files::write(&file, 8192, 1));
    writer.await_sleep();
    sleep(PAUSE);
    drop(suspended);
    Stall { culprit: Some(holder.wait()), path: Some(path), ..Stall::blameless(writer, "write") }
}

/// A read of a page that another process's read is still bringing in.
pub(super) fn shared_read(stage: &Stage) -> Stall {
    let file = files::open(&new_file(&stage.path, 4096), 0);
    let (read, suspended) =
        (|| assert_eq!(files::read(&file, 0, 4096), 4096), suspend(stage.device()));
    let first = Process::start("first", read);
    first.await_sleep();
    let second = victim(read);
    second.await_sleep();
    sleep(PAUSE);
    drop(suspended);
    first.wait();
    Stall::blameless(second, "read")
}

/// A write to a frozen filesystem, or the creation of a file in one.
pub(super) fn frozen_call(stage: &Stage, op: &'static str) -> Stall {
    let path = new_file(&stage.path, 0);
    let file = files::open(&path, 0);
    let freezer = sh!("fsfreeze -f {} & wait; echo $!", stage.path).parse().unwrap();
    let thaw = Undo(format!("fsfreeze -u {}", stage.path));
    let caller = victim(|| match op {
        "write" => files::write(&file, 0, 1),
        "unlink" => fs::remove_file(&path).unwrap(),
        _ => drop(File::create(format!("{path}.new")).unwrap()),
    });
    caller.await_sleep();
    sleep(PAUSE);
    drop(thaw);
    Stall { culprit: Some(freezer), ..Stall::blameless(caller, op) }
}
