//! Each kind of wait, staged on purpose, gets most of the slow call.

use super::{
    Episode, RECORDED, Stage, share,
    stalls::{self, PAUSE, Stall, record, victim},
    with_shared,
};
use crate::support::{
    MIB,
    disk::Device,
    files::{self, Buffer, file_in, unique},
    kernel,
    process::{Cgroup, Process},
    servers::{Fuse, mount_nfs},
    shell::{Undo, sh},
    trace::total,
    trials,
};
use libtest_mimic::Trial;
use nix::{
    sched::{CpuSet, sched_setaffinity},
    sys::signal::Signal,
    unistd::Pid,
};
use serde_json::Value;
use std::{
    fs,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    thread::sleep,
    time::{Duration, Instant},
};

const ON_DISKS: [&str; 3] = ["ext4", "xfs", "btrfs"];

pub(super) fn trials() -> Vec<Trial> {
    // From 6.18 on, a cgroup is throttled only on the way back to user space, so in no call.
    let under_cpu_max = trials![runqueue_under_cpu_max_names_that].remove(0);
    let mut all = trials![
        device_queue_throttle_and_journal,
        dirty_inode_lock_page_and_freeze,
        runqueue_agrees_with_schedstat,
        reclaim_and_inode_lock_in_tmpfs,
        server_of_fuse,
        server_of_nfs,
        other_has_its_function,
        a_call_that_is_frozen_to_the_end_is_unfinished,
    ];
    all.push(under_cpu_max.with_ignored_flag(!matches!(&*kernel(), "6.1" | "6.12")));
    all
}

/// Stages a stall, and checks that a kind of wait gets 80% of the victim's call. That is the median
/// of its slow ones, because a busy host can hold up any single call.
#[track_caller]
fn check(kind: &str, stage: impl Fn() -> Stall, more: impl Fn(&Stall, &Value, &Episode)) {
    let (stall, episode) = record(&stage);
    let mut calls = episode.calls(stall.victim, stall.op);
    let slowest_ns = calls[0]["duration_ns"].as_u64().unwrap();
    calls.retain(|call| call["duration_ns"].as_u64().unwrap() > slowest_ns / 4);
    calls.sort_by(|a, b| share(a, kind).total_cmp(&share(b, kind)));
    let call = &calls[calls.len() / 2];
    assert!(share(call, kind) >= 0.8, "{kind}: {call:#}");
    print!("{kind} {:.0}%, ", 100.0 * share(call, kind));
    more(&stall, call, &episode);
}

fn is_blamed(stall: &Stall, call: &Value, _: &Episode) {
    assert_eq!(call["blocker"]["pid"].as_u64(), stall.culprit.map(u64::from), "{call:#}");
    assert_eq!(call["blocker"]["path"].as_str(), stall.path.as_deref(), "{call:#}");
}

fn finds(rule: &str) -> impl Fn(&Stall, &Value, &Episode) {
    move |stall, call, episode| {
        is_blamed(stall, call, episode);
        assert!(episode.rules().contains(&rule.into()), "{rule} is not in {:?}", episode.rules());
    }
}

fn device_queue_throttle_and_journal() {
    for kind in ON_DISKS {
        let (stage, cgroup) = (Stage::new(stalls::narrow_disk().format(kind)), Cgroup::new());
        let _scheduler = stage.device().set("scheduler", "none");
        check("device", || stalls::direct_reads(&stage, 9, || {}), is_blamed);
        check("journal", || stalls::commits(&stage, 7), is_blamed);
        // On 6.12, more writers of one btrfs file do not make the queue longer.
        let io = match kind {
            "btrfs" => |file: &_, offset, size| _ = files::read(file, offset, size),
            _ => files::write,
        };
        let flooded =
            || stalls::beside_flood(&stage, io, || stalls::direct_reads(&stage, 7, || {}));
        check("queue", flooded, finds("noisy-neighbour"));
        check(
            "throttle",
            || stalls::throttled_reads(&stage, &cgroup),
            |stall, call, episode| {
                let limit = call["limit"].as_str().unwrap();
                assert!(
                    limit.starts_with(&format!("io.max of {}: ", cgroup.name))
                        && limit.ends_with(" riops=5")
                );
                finds("cgroup-throttling")(stall, call, episode);
            },
        );
    }
}

fn dirty_inode_lock_page_and_freeze() {
    for kind in ON_DISKS {
        let stage = Stage::new(Device::linear().format(kind));
        check("inode-lock", || stalls::locked_write(&stage, &stage), finds("lock-contention"));
        check("page", || stalls::shared_read(&stage), is_blamed);
        for op in ["write", "open", "unlink"] {
            check("freeze", || stalls::frozen_call(&stage, op), is_blamed);
        }
        let _limit = stalls::limit_dirty_pages();
        check("dirty", || stalls::dirty_writes(&stage, false), finds("dirty-throttling"));
    }
}

fn pin_to_one_cpu() {
    let mut cpus = CpuSet::new();
    cpus.set(0).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus)).unwrap();
}

/// Reads a cached file for some seconds. Writes to `log` how long the kernel says that it has waited.
/// That includes waits before the first read and after the last, which must be a small part.
fn busy_reads(path: &str, log: &str, prepare: impl FnOnce()) -> Stall {
    let reader = victim(|| {
        let (file, mut buffer) = (files::open(path, 0), Buffer::new(16 * MIB));
        let waited_ns = || -> u64 {
            let statistics = fs::read_to_string("/proc/self/schedstat").unwrap();
            statistics.split(' ').nth(1).unwrap().parse().unwrap()
        };
        prepare();
        sleep(Duration::from_millis(200));
        let (before_ns, start) = (waited_ns(), Instant::now());
        while start.elapsed().as_secs() < 8 {
            file.read_exact_at(&mut buffer, 0).unwrap();
        }
        fs::write(log, (waited_ns() - before_ns).to_string()).unwrap();
    });
    Stall::blameless(reader, "read")
}

fn runqueue_agrees_with_schedstat() {
    let (stage, log) = (Stage::in_memory(), unique("/tmp/waited"));
    let path = file_in(&stage.path, "f", 16 * MIB);
    let starve = || {
        let _hog = Process::start("hog", || {
            pin_to_one_cpu();
            loop {
                std::hint::spin_loop();
            }
        });
        busy_reads(&path, &log, || {
            pin_to_one_cpu();
            // SAFETY: The call takes no pointer.
            assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 12) }, 0);
        })
    };
    check("runqueue", starve, |stall, call, episode| {
        let recorded_ns = total(&episode.trace.on(&path, "WAIT", "runqueue"), "duration_ns");
        let ratio = recorded_ns as f64 / sh!("cat {log}").parse::<f64>().unwrap();
        print!("{ratio:.3} of schedstat, ");
        assert!((0.9..=1.1).contains(&ratio) && call["limit"].is_null(), "{ratio} {call:#}");
        finds("cpu-starvation")(stall, call, episode);
    });
}

fn runqueue_under_cpu_max_names_that() {
    let (stage, cgroup) = (Stage::in_memory(), Cgroup::new());
    let path = file_in(&stage.path, "f", 16 * MIB);
    cgroup.set("cpu.max", "5000 100000");
    check(
        "runqueue",
        || busy_reads(&path, "/dev/null", || cgroup.join()),
        |stall, call, episode| {
            assert_eq!(
                call["limit"],
                format!("cpu.max of {}: 5000 100000", cgroup.name),
                "{call:#}"
            );
            finds("cgroup-throttling")(stall, call, episode);
        },
    );
}

fn reclaim_and_inode_lock_in_tmpfs() {
    let (stage, paused) = (Stage::in_memory(), Stage::new(Device::linear().format("ext4")));
    check("inode-lock", || stalls::locked_write(&stage, &paused), is_blamed);
    let overdraw = || {
        let cgroup = Cgroup::new();
        let writer = victim(|| {
            let buffer = Buffer::new(MIB);
            cgroup.join();
            // There is no swap, so none of this can be reclaimed.
            let file = files::open(&file_in(&stage.mount.path, &unique("ballast"), 32 * MIB), 0);
            let own = fs::File::create(unique(&format!("{}/f", stage.path))).unwrap();
            cgroup.set("memory.high", "31M");
            own.write_all_at(&buffer, 0).unwrap();
            file.set_len(0).unwrap();
        });
        Stall::blameless(writer, "write")
    };
    check("reclaim", overdraw, is_blamed);
}

/// Checks a sync below `top` while its server is stopped.
fn check_server(top: &str, stop: impl Fn(&fs::File), resume: impl Fn()) {
    with_shared(|recorder| recorder.settle(top));
    let stage = || {
        let file = files::open(&file_in(top, &unique("f"), 4096), 0);
        stop(&file);
        let syncer = victim(|| file.sync_all().unwrap());
        sleep(2 * PAUSE);
        resume();
        Stall::blameless(syncer, "fsync")
    };
    check("server", stage, is_blamed);
}

fn server_of_fuse() {
    let top = unique(&format!("{RECORDED}/fuse"));
    let fuse = with_shared(|_| Fuse::mount(&top));
    check_server(
        &top,
        |_| fuse.server.signal(Signal::SIGSTOP),
        || fuse.server.signal(Signal::SIGCONT),
    );
}

fn server_of_nfs() {
    let (top, exported) = (unique(&format!("{RECORDED}/nfs")), Device::linear().format("ext4"));
    let _nfs = with_shared(|_| mount_nfs(&exported, &top));
    // Each close writes back and waits, also a new child's. So no command is run after the write.
    let stop = |file: &fs::File| {
        let device = &exported.device.path;
        sh!(
            "dmsetup suspend --nolockfs {device}; (sleep 2; dmsetup resume {device}) &> /dev/null &"
        );
        files::write(file, 0, 4096);
    };
    check_server(&top, stop, || {});
}

/// Has every use of `memory` wait until the result is dropped.
fn withhold(memory: &[u8]) -> OwnedFd {
    const UFFDIO_API: libc::c_ulong = 0xc018_aa3f;
    const UFFDIO_REGISTER: libc::c_ulong = 0xc020_aa00;
    // SAFETY: The descriptor is new, and the arrays are a `uffdio_api` and a `uffdio_register`.
    unsafe {
        let faults = OwnedFd::from_raw_fd(libc::syscall(libc::SYS_userfaultfd, 0) as i32);
        assert_eq!(libc::ioctl(faults.as_raw_fd(), UFFDIO_API, &mut [0xaa_u64, 0, 0]), 0);
        let range = &mut [memory.as_ptr() as u64, memory.len() as u64, 1, 0];
        assert_eq!(libc::ioctl(faults.as_raw_fd(), UFFDIO_REGISTER, range), 0);
        faults
    }
}

fn other_has_its_function() {
    let stage = Stage::in_memory();
    let file = files::open(&file_in(&stage.path, "f", 0), 0);
    let fault = || {
        let writer = victim(|| {
            let buffer = Buffer::map(4096, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, None);
            let faults = withhold(&buffer);
            std::thread::spawn(|| (sleep(PAUSE), drop(faults)));
            file.write_all_at(&buffer, 0).unwrap();
        });
        Stall::blameless(writer, "write")
    };
    check("other", fault, |_, call, _| {
        assert!(call["summary"].as_str().unwrap().ends_with(", in handle_userfault"), "{call:#}");
    });
}

fn a_call_that_is_frozen_to_the_end_is_unfinished() {
    let stage = Stage::new(Device::null("").format("ext4"));
    let path = file_in(&stage.path, "f", 0);
    let file = files::open(&path, 0);
    let freezer: u32 = sh!("fsfreeze -f {} & wait; echo $!", stage.path).parse().unwrap();
    let (mut writer, thaw) = (None, Undo(format!("fsfreeze -u {}", stage.path)));
    let episode = Episode::of(|| {
        writer.insert(victim(|| files::write(&file, 0, 1))).await_sleep();
        sleep(2 * PAUSE);
    });
    let call = episode.json("explain")["calls"][0].take();
    drop(thaw);
    assert_eq!((&call["op"], &call["path"]), (&"write".into(), &path.into()), "{call:#}");
    assert!(call["pending_ns"].is_u64() && share(&call, "freeze") > 0.8, "{call:#}");
    assert_eq!(
        (&call["pid"], &call["blocker"]["pid"]),
        (&writer.unwrap().wait().into(), &freezer.into())
    );
}
