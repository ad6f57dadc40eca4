//! `monitor`: its traces and its metrics.

use super::Watching;
use crate::support::{
    KIB, MIB,
    disk::{Device, NVME, SECTORS},
    files::{self, file_in, unique},
    fio::FIO,
    process::{Cgroup, Process},
    shell::{Undo, sh},
    trace::{Event, Trace},
    trials,
};
use libtest_mimic::Trial;
use nix::sys::signal::Signal;
use serde_json::Value;
use std::{collections::BTreeSet, fs, os::unix::fs::FileExt, thread::sleep, time::Duration};

/// Longer than it takes for an incident to be over.
const QUIET: Duration = Duration::from_millis(3200);

pub(super) fn trials() -> Vec<Trial> {
    trials![
        each_of_20_stalls_gives_a_trace,
        it_goes_on_whatever_befalls_its_folder,
        its_counters_equal_those_of_fio
    ]
}

fn traces(directory: &str) -> BTreeSet<String> {
    let paths =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    paths.filter(|path| path.ends_with(".trace")).collect()
}

fn each_of_20_stalls_gives_a_trace() {
    let (mount, folder) = (Device::linear().format("ext4"), unique("/tmp/flights"));
    let [path, steady] = [file_in(&mount.path, "f", MIB), files::file(4 * KIB)];
    let mut monitor = Watching::start(&format!(
        "monitor --dir {folder} --slower 800ms --before 3s {} {steady}",
        mount.path
    ));
    let _steady = Process::start("steady", || {
        let file = files::open(&steady, 0);
        loop {
            files::read(&file, 0, 1);
            sleep(Duration::from_millis(50));
        }
    });
    let direct = files::open(&path, libc::O_DIRECT);
    (0..100).for_each(|page| files::write(&direct, 4096 * page, 4096));
    sleep(QUIET);
    assert!(traces(&folder).is_empty(), "{}", monitor.said());

    for round in 0..20 {
        // Without `--nolockfs` it freezes the filesystem too.
        let (option, op) =
            [("", "open"), ("--nolockfs", "read"), ("", "write"), ("--nolockfs", "write")]
                [round % 4];
        sh!("dmsetup suspend {option} {}", mount.device.path);
        let mut resume = Some(Undo(format!("dmsetup resume {}", mount.device.path)));
        let caller = Process::start("caller", || match op {
            "open" => drop(fs::File::create(format!("{path}{round}")).unwrap()),
            "read" => _ = files::read(&direct, 0, 4096),
            _ => files::write(&direct, 0, 4096),
        });
        let is_hanging = round < 4;
        if !is_hanging {
            caller.await_sleep();
            sleep(Duration::from_millis(900));
            resume.take();
        }
        monitor.await_saying("saved ", round + 1);
        let all = traces(&folder);
        let trace = Trace::export(all.last().unwrap());
        resume.take();
        let pid = caller.wait();

        let is_it = |event: &&Event| event.is("VFS", op) && event.0["pid"] == pid;
        let call = trace
            .events
            .iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("{round}: {}", monitor.said()));
        assert!(
            all.len() == round + 1 && call.text("path").starts_with(&path),
            "{call:?} {}",
            monitor.said()
        );
        assert!(call.number(if is_hanging { "pending_ns" } else { "duration_ns" }) >= 800_000_000);
        let first_ns = trace.on(&steady, "VFS", "read")[0].number("time_ns");
        assert!(
            call.number("time_ns") - first_ns > 2_500_000_000 && !trace.children(call).is_empty()
        );
        assert!(
            monitor.said().contains(&format!("caller (pid {pid}) waited ")),
            "{}",
            monitor.said()
        );
        sleep(QUIET);
    }
    monitor.stop();
    assert_eq!(traces(&folder).len(), 20);
}

/// Also: SIGUSR1, an I/O error, and `--keep`.
fn it_goes_on_whatever_befalls_its_folder() {
    let mount = Device::linear().format("ext4");
    let (folder, path) = (format!("{}/flights", mount.path), file_in(&mount.path, "f", MIB));
    sh!("mkdir {folder}; echo mine > {folder}/notes.trace; tune2fs -m 0 {}", mount.device.path);
    let mut monitor =
        Watching::start(&format!("monitor --dir {folder} --slower 1m --keep 2 {}", mount.path));
    let (pid, direct) = (monitor.process.id(), files::open(&path, libc::O_DIRECT));
    let ask = || sh!("kill -USR1 {pid}");
    for round in 1..=3 {
        ask();
        monitor.await_saying("saved ", round);
    }
    assert!(traces(&folder).len() == 3 && traces(&folder).last().unwrap().ends_with("notes.trace"));

    sh!("sync; dd if=/dev/zero of={folder}/../filler bs=1M 2> /dev/null || true; sync
         dd if=/dev/zero of={folder}/../rest bs=4k oflag=sync 2> /dev/null || true");
    ask();
    monitor.await_saying("No space left on device", 1);
    sh!("rm {folder}/../filler; sync");

    let sector = files::Extents::of(&path).sector(0);
    sh!("dmsetup reload {0} <<< $'0 {sector} linear {NVME} 20480\\n{sector} 8 error\\n{1} {2} linear {NVME} {3}'
         dmsetup resume --nolockfs {0}", mount.device.path, sector + 8, SECTORS - sector - 8, 20480 + sector + 8);
    direct.read_at(&mut files::Buffer::new(4096), 0).unwrap_err();
    monitor.await_saying("saved ", 4);
    assert!(monitor.said().contains("Input/output error"), "{}", monitor.said());
    let trace = Trace::export(traces(&folder).iter().nth_back(1).unwrap());
    assert!(trace.on(&path, "BLK", "read")[0].has("errno"));
    assert!(trace.events.iter().all(|event| !event.text("path").contains("iotracer-")));

    sh!("dmsetup suspend {}", mount.device.path);
    let _resume = Undo(format!("dmsetup resume {}", mount.device.path));
    for round in 1..=2 {
        ask();
        monitor.await_saying("asked for a trace", 4 + round);
    }
    monitor.await_saying("can be written; still watching", 1);
    monitor.process.signal(Signal::SIGINT);
    assert_eq!(monitor.process.wait(), Some(0));
}

fn its_counters_equal_those_of_fio() {
    let mut monitor = Watching::start("monitor --listen 127.0.0.1:9469");
    let scrape = || sh!("busybox wget -qO- http://127.0.0.1:9469/metrics");
    let sum = |text: &str, name: &str, labels: &[&str]| -> f64 {
        let is_it =
            |line: &&str| line.starts_with(name) && labels.iter().all(|label| line.contains(label));
        text.lines()
            .filter(is_it)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    };
    let _stalled = std::net::TcpStream::connect("127.0.0.1:9469").unwrap();
    let (path, group, lost) =
        (files::file(8 * MIB), Cgroup::new(), sum(&scrape(), "iotracer_lost", &[]));
    let said = sh!("echo 0 > /sys/fs/cgroup{}/cgroup.procs
                        {FIO} --output-format=json --name=job --filename={path} --rw=randrw --bs=16k --direct=1", group.name);
    let job = serde_json::from_str::<Value>(&said).unwrap()["jobs"][0].take();
    sleep(Duration::from_secs(2));
    let text = scrape();
    assert_eq!(sum(&text, "iotracer_lost", &[]), lost, "events were lost");
    let [cgroup, volume] =
        [format!("cgroup=\"{}\"", group.name), format!("path=\"{}\"", files::SHARED)];
    for op in ["read", "write"] {
        let labels = [&*cgroup, &volume, &format!("op=\"{op}\"")];
        let own = ["calls_total", "call_duration_seconds_count", "call_bytes_total"];
        let own = own.map(|name| sum(&text, &format!("iotracer_{name}"), &labels));
        let bios = sum(
            &text,
            "iotracer_block_bytes_total",
            &[&labels[..], &["device=\"vda\"", "cause=\"direct\""]].concat(),
        );
        let [calls, bytes] = ["total_ios", "io_bytes"].map(|name| job[op][name].as_f64().unwrap());
        assert_eq!((own, bios), ([calls, calls, bytes], bytes), "{text}");
    }
    monitor.stop();
}
