//! Everything that a user can do to a backend, all at once and under fio.
//!
//! The seed fixes what each thread does, but not how the threads interleave.

mod commands;
mod cycles;
mod faults;
mod filesystems;
mod readers;

use crate::support::{
    MIB,
    backend::backend,
    eventually,
    files::{self, file},
    fio::FIO,
    hooked,
    shell::{Background, sh},
};
use fastrand::Rng;
use serde_json::Value;
use std::{
    fs::{self, File},
    panic, process,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

/// The least that a run does.
pub(crate) struct Amount {
    pub seconds: u64,
    pub cycles: u64,
    pub commands: u64,
}

/// What the threads share.
struct Run {
    amount: Amount,
    start: Instant,
    /// The files that fio is using.
    busy_files: [String; 3],
    is_over: AtomicBool,
    commands: AtomicU64,
    cycles: AtomicU64,
    recorders: AtomicU64,
    logs: AtomicU64,
    mounts: AtomicU64,
    failed_allocations: AtomicU64,
}

impl Run {
    fn goes_on(&self) -> bool {
        !self.is_over.load(Relaxed)
    }

    /// The share of the time that has passed.
    fn due(&self) -> f64 {
        self.start.elapsed().as_secs_f64() / self.amount.seconds as f64
    }

    /// The share of the cycles that will have passed before the next long one.
    fn share(&self) -> f64 {
        self.cycles.load(Relaxed).next_multiple_of(cycles::LONG_EVERY) as f64
            / self.amount.cycles as f64
    }

    fn commands_wanted(&self) -> u64 {
        (self.share() * self.amount.commands as f64).ceil() as u64
    }

    fn is_enough(&self) -> bool {
        self.due() >= 1.0
            && self.cycles.load(Relaxed) >= self.amount.cycles
            && self.commands.load(Relaxed) >= self.amount.commands
    }

    fn print(&self) {
        let Self { commands, cycles, recorders, logs, mounts, failed_allocations, .. } = self;
        println!(
            "{:4} s: {commands:?} commands, {cycles:?} cycles, {recorders:?} recorders, {logs:?} logs \
             read, {mounts:?} mounts, {failed_allocations:?} failed allocations",
            self.start.elapsed().as_secs()
        );
    }
}

/// Panics unless the backend, the kernel and fio's data come through.
pub(crate) fn run(seed: u64, amount: Amount) {
    println!("Stressing the {} backend with seed {seed}", backend().name());
    // A thread that fails must end the others, which may be waiting for it.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |failure| {
        report(failure);
        process::exit(1);
    }));
    let _partitions = filesystems::prepare();
    faults::prepare();
    let (hooked_before, busy_files) = (hooked(), [file(MIB), file(MIB), file(MIB)]);
    let (trigger, results) = (files::unique("/tmp/done"), files::unique("/tmp/fio"));
    let [first, second, third] = &busy_files;
    // At full speed, fio would leave an emulated guest no time for the rest.
    let mut fio = Background::start(&format!(
        "exec nice {FIO} --output={results} --output-format=json --rw=randwrite --bs=8k \
         --verify=crc32c --verify_backlog=32 --verify_fatal=1 --verify_state_save=0 --time_based \
         --runtime=1d --iodepth=8 --rate_iops=40 --trigger-file={trigger} --group_reporting \
         --name=a --filename={first} --ioengine=libaio --direct=1 \
         --name=b --filename={second} --ioengine=io_uring --direct=1 \
         --name=c --filename={third} --ioengine=psync --fsync=8"
    ));

    let run = &Run {
        amount,
        start: Instant::now(),
        busy_files,
        is_over: false.into(),
        commands: 0.into(),
        cycles: 0.into(),
        recorders: 0.into(),
        logs: 0.into(),
        mounts: 0.into(),
        failed_allocations: 0.into(),
    };
    let mut seeds = Rng::with_seed(seed);
    let [commands, readers, mounts, cycles] = [(); 4].map(|()| seeds.fork());
    thread::scope(|scope| {
        scope.spawn(|| commands::send(run, commands));
        scope.spawn(|| readers::read_slowly(run, readers));
        scope.spawn(|| filesystems::churn(run, mounts));
        scope.spawn(|| cycles::repeat(run, cycles));
        for second in (1..).take_while(|_| run.goes_on()) {
            thread::sleep(Duration::from_secs(1));
            if second % 60 == 0 {
                run.print();
            }
        }
    });
    run.print();

    File::create(trigger).unwrap();
    assert_eq!(fio.wait(), Some(0), "fio failed: {:?}", fs::read_to_string(&results));
    let results = fs::read_to_string(results).unwrap();
    let results: Value = serde_json::from_str(&results[results.find('{').unwrap()..]).unwrap();
    let (job, logs) = (&results["jobs"][0], run.logs.load(Relaxed));
    let verified = job["read"]["total_ios"].as_u64().unwrap();
    assert!(job["error"] == 0 && verified > 0 && logs > 0, "{job}");
    eventually("nothing is attached", || hooked() == hooked_before);
    // The debug kernel has no bpf(2), and so neither this setting nor any program.
    if backend().name() == "bpf" || fs::exists("/proc/sys/kernel/bpf_stats_enabled").unwrap() {
        eventually("no eBPF program is left", || sh!("bpftool prog").is_empty());
    }
    faults::assert_no_leak();
    println!("fio verified {verified} blocks, and nothing is left behind");
}
