//! Starting and stopping the backend and recorders, and checking that the counters balance.

use super::{Run, faults, readers::PRIVATE};
use crate::support::{
    backend::{Backend, backend},
    eventually,
    files::{self, SHARED},
    shell::{Background, fails, run as run_script, sh},
    trace::{Recorder, record},
    watch::Watch,
    watching::Watching,
};
use fastrand::Rng;
use nix::{
    kmod::{DeleteModuleFlags, ModuleInitFlags, delete_module, finit_module},
    sys::signal::Signal,
};
use serde_json::Value;
use std::{fs::File, sync::atomic::Ordering::Relaxed, thread::sleep, time::Duration};

/// One cycle in so many gets most of the commands, and so ends with hooks attached. Attaching takes
/// an emulated guest many seconds.
pub(super) const LONG_EVERY: u64 = 5;

const METRICS: &str = "127.0.0.1:9469";

/// What recorders record, in turn.
const SUBJECTS: [&str; 4] = ["--all --waits", "/mnt", "--waits --metadata /mnt", "--all"];

pub(super) fn repeat(run: &Run, mut rng: Rng) {
    let (rng, ledger) = (&mut rng, files::file_in(SHARED, PRIVATE, 4096));
    while !run.is_enough() {
        start(run, rng);
        let cycle = run.cycles.fetch_add(1, Relaxed);
        if cycle.is_multiple_of(LONG_EVERY) {
            let (round, step) = (cycle / LONG_EVERY / 4, cycle / LONG_EVERY % 4);
            let subject = |shift| SUBJECTS[(round + shift) as usize % SUBJECTS.len()];
            match step {
                0 => record_and_balance(rng, subject(0), &ledger),
                2 => kill_a_recorder(rng, subject(2), round % 3 == 0),
                3 if round % 2 == 0 => monitor_and_balance(rng, &ledger),
                _ => watch_and_balance(rng, &ledger),
            }
            run.recorders
                .fetch_add(u64::from(step % 2 == 0 || (step, round % 2) == (3, 0)), Relaxed);
            while run.due() < run.share() || run.commands.load(Relaxed) < run.commands_wanted() {
                sleep(Duration::from_millis(20));
            }
        }
        stop(rng);
    }
    // This clears what a server that was killed has left.
    start(run, rng);
    backend().stop();
    run.is_over.store(true, Relaxed);
}

fn start(run: &Run, rng: &mut Rng) {
    if backend() == Backend::Bpf {
        return backend().start(None);
    }
    let module = File::open("/opt/iotracer/iotracer.ko").unwrap();
    let load = || finit_module(&module, c"", ModuleInitFlags::empty());
    let nth = (rng.u8(..4) == 0).then(|| rng.u32(1..1500));
    let (outcome, has_failed) = faults::with_failure(run, nth, load);
    if outcome.is_err() {
        assert!(has_failed && !backend().is_running(), "loading gave {outcome:?}");
        load().unwrap();
    }
}

fn stop(rng: &mut Rng) {
    match backend() {
        // A recorder that was killed lets go of the module a moment after it has ended.
        Backend::Module => eventually("the module unloads", || {
            delete_module(c"iotracer", DeleteModuleFlags::O_NONBLOCK).is_ok()
        }),
        Backend::Bpf if rng.bool() => backend().stop(),
        Backend::Bpf => drop(sh!("kill -9 $(cat /run/iotracer.pid); flock /run/iotracer.pid true")),
    }
}

/// Makes some cached reads, and returns how many.
fn read_some(rng: &mut Rng, path: &str) -> u64 {
    let (file, count) = (files::open(path, 0), rng.u64(1..100));
    (0..count).for_each(|offset| assert_eq!(files::read(&file, offset, 1), 1));
    count
}

fn watch_and_balance(rng: &mut Rng, ledger: &str) {
    read_some(rng, ledger);
    backend().command(format!("add {ledger} 32")).unwrap();
    let line = backend().listing().into_iter().find(|line| line.ends_with(PRIVATE)).unwrap();
    let watch = Watch::listed(backend(), &line, ledger);
    let done = read_some(rng, ledger);
    let [seen, overwritten, missed] = ["seen", "overwritten", "missed"].map(|key| watch.stat(key));
    assert_eq!(seen, watch.held().len() as u64 + overwritten);
    assert!(seen <= done && done <= seen + missed, "{done} reads, {seen} seen, {missed} missed");
}

fn record_and_balance(rng: &mut Rng, subject: &str, ledger: &str) {
    let mut recorder = Recorder::start(subject);
    if backend() == Backend::Module {
        fails(1, "in use", "rmmod iotracer");
    }
    let done = read_some(rng, ledger);
    sleep(Duration::from_millis(rng.u64(..3000)));
    recorder.process.signal(Signal::SIGINT);
    assert_eq!(recorder.process.wait(), Some(0));
    balance(&recorder.file, ledger, done);
}

/// Has a monitor of the whole machine serve its metrics and save a trace, and then ends or kills it.
fn monitor_and_balance(rng: &mut Rng, ledger: &str) {
    let folder = files::unique("/tmp/flights");
    let mut monitor = Watching::start(&format!(
        "monitor --dir {folder} --slower 1h --before 10m --listen {METRICS}"
    ));
    let done = read_some(rng, ledger);
    sleep(Duration::from_millis(rng.u64(1000..3000)));
    let metrics = sh!("busybox wget -qO- http://{METRICS}/metrics");
    assert!(metrics.contains("iotracer_calls_total"), "{metrics}");
    monitor.process.signal(Signal::SIGUSR1);
    monitor.await_saying("saved ", 1);
    if rng.bool() {
        monitor.stop();
    }
    drop(monitor);
    balance(&format!("{folder}/*.trace"), ledger, done);
}

/// Compares a trace with the reads that were `done`, and removes it.
fn balance(file: &str, ledger: &str, done: u64) {
    let report = sh!("iotracectl report --json --path {ledger} {file}; rm {file}");
    let report: Value = serde_json::from_str(&report).unwrap();
    let seen = report["files"][0]["vfs"]["reads"].as_u64().unwrap_or(0);
    let lost = report["lost"].as_u64().unwrap();
    assert!(seen <= done && done <= seen + lost, "{done} reads, {seen} recorded, {lost} lost");
}

/// Kills one at any point, perhaps while it attaches, and perhaps after memory has run out.
fn kill_a_recorder(rng: &mut Rng, subject: &str, is_scarce: bool) {
    let (file, record) = (files::unique("/tmp/trace"), record());
    let limit = if is_scarce { faults::scarcity(rng) } else { "true".into() };
    let recorder =
        Background::start(&format!("{limit}; exec {record} -o {file} {subject} 2>/dev/null"));
    sleep(Duration::from_millis(rng.u64(..15_000)));
    drop(recorder);
    let opened = run_script(&format!("[ ! -s {file} ] || iotracectl report {file}; rm -f {file}"));
    assert_eq!(opened.status, 0, "{}", opened.stderr);
}
